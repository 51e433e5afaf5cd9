from dataclasses import replace

import numpy as np
import pytest
from containing import operator_of, read
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import assert_is_relu_network, run_layers
from reference import CASES, problem_of
from scipy.linalg import solve_banded

import branchwork as bw
from branchwork.circuits import direct, recording
from branchwork.construct.steady.divergence import ShallowReciprocal

METHODS = ["integrating-factor", "cyclic-reduction", "rational", "reciprocal"]
X = np.linspace(0, 1, 401)


def exact(diffusion=1, velocity=0, source=1, ends=(0, 0), domain=(0, 1)):
    """At `X` along the domain, by linear elements that share nothing with the product."""
    nodes, step = np.linspace(*domain, 24_001, retstep=True)
    d, a, f = (
        np.broadcast_to(g(nodes[1:] - step / 2) if callable(g) else g, len(nodes) - 1)
        for g in (diffusion, velocity, source)
    )
    left, right = d[:-1] / step + a[:-1] / 2, d[1:] / step - a[1:] / 2
    bands = [np.r_[0, 0, -right], np.r_[1, left + right, 1], np.r_[-left, 0, 0]]
    return solve_banded((1, 1), bands, np.r_[ends[0], (f[1:] + f[:-1]) * step / 2, ends[1]])[::60]


def slot_of(method):
    return "diffusion" if method == "reciprocal" else "velocity"


def rod(method, spec, domain=(0, 1), **fixed):
    return bw.AdvectionDiffusion(domain, **{"source": 1, slot_of(method): spec} | fixed)


def predicted(counted, readings, x=X):
    """With its gadgets, by NumPy: that spares compiling a network that runs once."""
    readings = np.reshape(readings, counted.branch.graph.inputs[0].shape)
    (branch,) = direct.values(counted.branch.graph, [readings], gadgets=True)
    return run_layers(counted.trunk.layers(), x[:, None]) @ branch


def front(low, high, slope, place):
    return lambda x: np.clip((low + high) / 2 + slope * (x - place), low, high)


@pytest.mark.parametrize(
    ("name", "method", "tol", "diffusion", "inputs"),
    [
        ("drift-1d", "integrating-factor", 1e-3, 1, ["0", "2", "1 + sin(6*x)"]),
        ("boundary-layer", "cyclic-reduction", 2e-2, 0.01, ["0.6", "1", "0.8 + 0.2*cos(3*x)"]),
        ("darcy-1d", "reciprocal", 1e-3, None, ["1", "3", "1.25 + 0.25*sin(12*x)"]),
    ],
)
def test_bound_is_proved_holds_and_is_within_forty_times_the_error(
    name, method, tol, diffusion, inputs
):
    counted, slot, errors = bw.count(name, tol, m=100), slot_of(method), []
    assert (counted.method, counted.budget.kind) == (method, "proved")
    for formula in inputs:
        g = rod(method, formula).slots[slot]
        truth = exact(**{"diffusion": diffusion, slot: lambda x, g=g: g(x=x)})
        errors.append(abs(predicted(counted, g(x=np.linspace(0, 1, 100))) - truth).max())
    assert counted.budget.total / 40 <= max(errors) <= counted.budget.total <= tol


@pytest.mark.parametrize("method", METHODS)
def test_each_is_a_relu_network_of_the_counted_size(method):
    counted = bw.count(rod(method, bw.Input(0.5, 2, slope=3)), method=method, p=7)
    assert (counted.m, counted.p) == (7, 7)
    assert_is_relu_network(counted.branch, [np.random.default_rng(0).uniform(0.5, 2, (3, 7))])


@settings(max_examples=12)
@given(
    method=st.sampled_from(METHODS),
    kind=st.sampled_from(["linear", "constant", "average", "fourier"]),
    values=st.lists(st.sampled_from([0.0, 1.0, 0.3]), min_size=3, max_size=3),
    low=st.floats(-1.5, 1),
    ends=st.sampled_from([(0, 0), (1, -0.5)]),
    source=st.sampled_from([0, -2, lambda x: np.cos(4 * x)]),
)
def test_bound_holds_for_the_users_own_sensors(method, kind, values, low, ends, source):
    low, domain, slot = abs(low) + 0.5 if method == "reciprocal" else low, (2, 3.5), slot_of(method)
    spec = bw.Input(low, low + 1.7, sensors=3, interpolation=kind)
    sides = {"left": bw.Dirichlet(ends[0]), "right": bw.Dirichlet(ends[1])}
    problem = rod(method, spec, domain, source=source, boundary=sides)
    counted = bw.count(problem, method=method, m=64 if method == "rational" else 16, p=17)
    readings, (line,) = low + 0.35 + np.array(values), problem.slots[slot].lines()
    truth = exact(
        source=source, ends=ends, domain=domain, **{slot: lambda x: line.matrix(x) @ readings}
    )
    assert counted.budget.parts["sensors"] == 0
    assert (
        abs(predicted(counted, readings, 2 + 1.5 * X) - truth).max() <= counted.budget.total + 1e-9
    )


@pytest.mark.parametrize(
    ("method", "order"),
    [("integrating-factor", 2), ("cyclic-reduction", 2), ("paper", 1), ("reciprocal", 2)],
)
def test_few_sensors_with_an_inner_grid_that_converges_at_its_order(method, order):
    problem = rod(method, bw.Input(1, 3, sensors=3))
    truth = exact(**{slot_of(method): lambda x: np.interp(x, [0, 0.5, 1], [1, 3, 2])})[::100]
    networks = (bw.count(problem, method=method, m=m, p=5, levels=12) for m in (16, 64))
    coarse, fine = (abs(predicted(one, [1, 3, 2], X[::100]) - truth).max() for one in networks)
    assert np.log2(coarse / fine) / 2 == pytest.approx(order, abs=0.15)


def test_averaging_sensors_admit_a_velocity_that_jumps_anywhere():
    counted = bw.count(rod("auto", bw.Input(-2, 3, interpolation="average")), 5e-3, m=1400)
    readings = 3 - 5 * np.clip(np.arange(1, counted.m + 1) - 0.37 * counted.m, 0, 1)
    truth = exact(velocity=lambda x: np.where(x < 0.37, 3, -2))
    assert abs(predicted(counted, readings) - truth).max() <= counted.budget.total <= 5e-3


@pytest.mark.parametrize("method", ["integrating-factor", "reciprocal"])
def test_sensors_that_read_means_over_balls(method):
    counted = bw.count(rod(method, bw.Input(1, 2, slope=4, radius=0.01)), method=method, m=50)
    steep, places = front(1, 2, -4, 0.4), np.linspace(0, 1, counted.m)
    readings = [steep(np.linspace(max(x - 0.01, 0), min(x + 0.01, 1))).mean() for x in places]
    error = abs(predicted(counted, readings) - exact(**{slot_of(method): steep})).max()
    points = bw.count(rod(method, bw.Input(1, 2, slope=4)), method=method, m=50)
    assert error <= counted.budget.total < 0.1
    assert counted.budget.parts["sensors"] > points.budget.parts["sensors"]


def test_a_scalar_velocity():
    counted = bw.count(rod("auto", bw.Input(-1, 2, over="scalar")), 2e-3)
    assert abs(predicted(counted, [1.5]) - exact(velocity=1.5)).max() <= counted.budget.total


@pytest.mark.parametrize("name", ["advection_diffusion_1d/1", "divergence_1d/3"])
def test_reference_cases_to_one_per_cent(name, tmp_path):
    case = next(x for x in CASES if x["id"] == f"reference/{name}")
    problem, tol = problem_of(case), max(case["values"]) / 100
    bw.build(operator_of(problem), tol).save(tmp_path / "rod.bw")
    model = bw.load(tmp_path / "rod.bw")
    found = model.predict(read(model, problem), np.array(case["points"]))
    assert abs(found - case["values"]).max() <= model.budget.total <= tol
    assert model.budget.kind == "proved"


def test_auto_is_far_smaller_than_the_paper_at_one_bound():
    auto, paper = bw.count("drift-1d", 1e-3, m=40), bw.count("drift-1d", 1e-3, "paper", m=4000)
    assert 10 * auto.size < paper.size


@given(st.floats(0.01, 1), st.floats(1.1, 50), st.integers(1, 30))
def test_the_shallow_reciprocal_attains_its_bound(low, ratio, cells):
    gadget, x = ShallowReciprocal(low, low * ratio, cells), np.geomspace(low, low * ratio, 4001)
    body = recording.trace(lambda d: gadget(1.0, d), ()).outputs[0].body
    error = abs(direct.values(body, [1.0, x])[0] - 1 / x).max()
    assert 0.99 * gadget.error < error <= gadget.error


WIDE = bw.Input(-200, 200, slope=1)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ("boundary-layer", {"method": "paper"}, "Péclet number 100 .*cyclic-reduction"),
        (rod("auto", WIDE), {"method": "cyclic-reduction"}, "bounds of one sign"),
        (rod("auto", replace(WIDE, low=0, high=9)), {"method": "paper", "m": 4}, "m = 10"),
        (rod("auto", bw.Input(0, 1)), {"method": "cyclic-reduction"}, "`slope`"),
        (rod("reciprocal", bw.Input(1, 2, interpolation="average")), {"method": "paper"}, "layers"),
    ],
)
def test_refusals_name_the_remedy(problem, options, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.count(problem, **{"p": 16} | options)
