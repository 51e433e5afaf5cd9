"""Roll-outs that leave the training range or outlast the horizon, and bars that groups rule out."""

import numpy as np
import pytest
import skfem
from scipy.integrate import solve_ivp

import branchwork as bw
from branchwork.model.inputs.guards import UnfamiliarInput
from branchwork.numerics.axes import Line
from branchwork.train.branches.recurrent.bases import BoxBasis
from branchwork.train.branches.recurrent.integrator import Integrator
from branchwork.train.branches.recurrent.library import Factor, Monomial, Variable

X, K = np.arange(32) / 32, np.arange(17)


def uptake(peaks):
    """Bumps of these heights that spread, and are taken up by Monod's kinetics."""

    def rate(_, u):
        u = u.reshape(-1, 32)
        return (np.fft.irfft(-0.05 * K**2 * np.fft.rfft(u)) - u / (0.5 + u)).ravel()

    first = 0.2 + np.outer(peaks, np.exp(np.cos(2 * np.pi * X) - 1))
    found = solve_ivp(
        rate, (0, 0.6), first.ravel(), t_eval=np.arange(13) / 20, rtol=1e-9, atol=1e-9
    )
    return found.y.reshape(-1, 32, 13).transpose(0, 2, 1)


@pytest.fixture(scope="module")
def model():
    return bw.fit(bw.Trajectories(uptake([1.5, 3, 2, 3.5, 2.5]), past=1), branch="recurrent")


def test_a_run_just_outside_the_range_is_flagged(model):
    flags = model.rollout(uptake([2.2, 3.4, 3.6])[:, :1], 12, extrapolate=True).unfamiliar
    assert flags.any(axis=1).tolist() == [False, False, True]


def test_far_outside_the_kinetics_stay_tame_and_the_bars_widen(model):
    runs = uptake([3, 5, 8, 15])
    with pytest.warns(UnfamiliarInput, match="3 of 4 runs leave the training range"):
        found = model.rollout(runs[:, :1], 12)
    misses, half = abs(found.values - runs[:, 1:]), found.high - found.values
    assert (misses.max(axis=(1, 2)) < 0.05 * runs.max(axis=(1, 2))).all()
    assert (misses <= half).mean(axis=(1, 2)).min() > 0.8
    assert half[2].mean() > 5 * half[0].mean()


def test_the_budgets_range_holds_new_runs_that_reach_further(model):
    new = uptake(np.random.default_rng(0).uniform(0.7, 5, 40))
    error = bw.evaluate(model, bw.Trajectories(new)).relative_l2
    assert model.budget.range[0] < error < model.budget.range[1]


def drifting(speeds, precision=float):
    first = np.random.default_rng(0).normal(size=(len(speeds), 1, 17, 2)) @ [1, 1j] * (K < 5)
    turns = np.multiply.outer(np.outer(speeds, np.arange(13)), K)
    return np.fft.irfft(first * np.exp(-1j * turns)).astype(precision)


def test_a_parameter_outside_its_range_is_flagged():
    speeds = np.linspace(0.1, 0.2, 5)
    runs = drifting(speeds)
    model = bw.fit(bw.Trajectories(runs, inputs={"c": speeds}, past=1), branch="linear")
    found = model.rollout(runs[:2, :1] / 2, 1, {"c": [0.19, 0.205]}, extrapolate=True)
    assert found.unfamiliar[:, 0].tolist() == [False, True]


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_an_exact_step_lasts(precision):
    runs = drifting([0.2] * 5, precision)
    found = bw.fit(bw.Trajectories(runs), branch="linear").rollout(runs[:, :1] / 2, 500)
    assert (found.useless_from or np.inf) > 10**5
    assert (found.high - found.low).max() < 1e-2 * runs.std()


def test_a_diffusivity_that_is_negative_at_some_nodes_is_barred():
    basis = BoxBasis((Line(X, 0, 1, True),) * 2, (None, None))
    u, nu, bend = Factor(0, (0, 0)), Factor(1, (0, 0)), Factor(0, (2, 0))
    plain, scaled = (0, Monomial((nu, bend))), (0, Monomial((u, bend)))
    variables = Variable("u", 1, "state"), Variable("nu", 1, "fixed", uniform=True)
    step = Integrator(variables, basis, {plain: 1.0, scaled: -0.5})
    states, nus = np.broadcast_to(X, (3, 32, 32)), np.reshape([1.0, 2, 3], (3, 1, 1))
    assert step.ill_posed([1.9 * states, nus]) is None
    assert step.ill_posed([2.5 * states, nus]) == scaled


def test_repeated_shapes_are_named_as_the_reason_for_no_bars():
    random, square = (
        np.random.default_rng(0),
        skfem.MeshTri.init_tensor(*[np.linspace(0, 1, 5)] * 2),
    )
    shapes = [
        bw.Mesh(square.p.T @ (np.eye(2) + x), square.t.T) for x in random.random((9, 2, 2)) / 3
    ]
    meshes, slopes = [shapes[k % 9] for k in range(24)], random.uniform(1, 3, 24)
    outputs = [3 + s * x.points[:, 1] for s, x in zip(slopes, meshes, strict=True)]

    def bars(groups):
        data = bw.Dataset({"slope": slopes}, outputs, mesh=meshes, groups=groups)
        return bw.fit(data, branch="linear").interval(2.0, mesh=shapes[0])

    with pytest.raises(bw.BranchworkError, match=r"24 samples in 9 groups.*groups=np\.arange"):
        bars(None)
    low, high = bars(np.arange(24))
    assert (low < high).all()
