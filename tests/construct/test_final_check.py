"""The final check against constructions that are made to be wrong, and the advice of refusals."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import branchwork as bw
from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import Square
from branchwork.circuits.network import Network
from branchwork.construct import choice, verification
from branchwork.construct.design import Construction, Design, OutOfReach
from branchwork.construct.planning import probes, sensing
from branchwork.construct.planning.adversary import Adversary
from branchwork.model.budget import Budget
from branchwork.model.trunks import nodal as trunks
from branchwork.numerics.axes import Line

CELLS = 12
LAYERS = bw.Input(0, 1, sensors=CELLS, interpolation="constant")
INTEGRAL = bw.Operator("antiderivative", LAYERS, (0, 1))


def integrating(flaw):
    """A construction of the exact integral plus `flaw(readings, request)`, which it keeps quiet."""

    def design(request):
        found = sensing.admissible(request.problem.slots["input"], CELLS)
        lines = (Line.even(CELLS + 1, 0, 1, False, "linear"),)
        graph = rec.trace(lambda a: rec.pad(a.cumsum(), 1, 0) / CELLS + flaw(a, request), [CELLS])
        budget = Budget({"discretisation": request.tol or 0.01})
        return Design(Network(graph, graph), trunks.hats(lines), lines, {"input": found}, budget)

    return (Construction("flawed", lambda _: True, design),)


def lone_end_cell(a):
    """1 where the first or the last cell stands at one bound and all the others at the other."""
    gaps = [abs(a[0] - a[1:].mean()), abs(a[-1] - a[:-1].mean())]
    return rec.relu(100 * rec.stack(gaps).max() - 99)


def small_constant(a):
    """1 for constants from 1e-4 to 0.1, and 0 for a constant at either bound."""
    return rec.clip(rec.minimum(1e4 * a.min(), 2 - 10 * a.max()), 0, 1)


@pytest.mark.parametrize(
    ("where", "worst"), [(lone_end_cell, np.eye(CELLS)[0]), (small_constant, np.full(CELLS, 0.01))]
)
def test_a_hidden_error_is_found_and_refined_away(monkeypatch, where, worst):
    flawed = integrating(lambda a, request: 5 * request.tol * where(a))
    monkeypatch.setattr(choice, "CONSTRUCTIONS", flawed)
    model = bw.build(INTEGRAL, tol=1e-2)
    error = abs(model.predict(worst, [1.0]) - worst.mean()).max()
    assert 1e-3 < error <= model.budget.total <= 1e-2 * (1 + 1e-9)
    assert "first estimate" in model.budget.note


def test_an_error_that_stays_is_refused_with_a_remedy_that_works(monkeypatch):
    monkeypatch.setattr(choice, "CONSTRUCTIONS", integrating(lambda a, _: 0.05 * a[0]))
    with pytest.raises(bw.BranchworkError, match="Give `m` and `p` in place of `tol`"):
        bw.build(INTEGRAL, tol=1e-2)
    budget = bw.build(INTEGRAL, m=CELLS, p=CELLS + 1).budget
    assert budget.measured == pytest.approx(0.05)
    assert budget.total > 0.06


def test_a_range_that_is_left_is_widened_and_a_sample_beyond_it_is_refused(monkeypatch):
    def flaw(a, request):
        return 1e-6 * Square(0.3 * request.headroom, 8)(a[0])

    monkeypatch.setattr(choice, "CONSTRUCTIONS", integrating(flaw))
    model, readings = bw.build(INTEGRAL, tol=1e-2), np.array([[0.1] * CELLS, [1.0] * CELLS])
    np.testing.assert_allclose(model.predict(readings, [1.0])[:, 0], [0.1, 1], atol=1e-5)
    (construction,) = choice.CONSTRUCTIONS
    narrow = construction.design(choice.Request(INTEGRAL, 1e-2))
    with pytest.raises(bw.BranchworkError, match=r"Sample 1 .* outside the range of its gadget"):
        replace(model, branch=narrow.branch).predict(readings)


def test_the_check_calls_a_simulator_no_more_than_it_says(monkeypatch):
    calls = []

    def integral(u, points):
        calls.append(1)
        edges = np.arange(CELLS + 1) / CELLS
        return np.interp(points[:, 0], edges, np.r_[0, u(edges[1:] - 0.5 / CELLS).cumsum()] / CELLS)

    monkeypatch.setattr(choice, "CONSTRUCTIONS", integrating(lambda *_: 0))
    bw.build(bw.Operator(integral, LAYERS, (0, 1)), tol=1e-2)
    assert 0 < len(calls) <= verification.SIMULATOR_EFFORT.total


def test_a_refusal_names_a_later_start_and_a_tolerance(monkeypatch):
    def design(request):
        if request.problem.time[0] == 0 and request.tol < 0.2:
            raise OutOfReach("the first instants are too sharp")
        return integrating(lambda *_: 0)[0].design(replace(request, problem=INTEGRAL))

    monkeypatch.setattr(choice, "CONSTRUCTIONS", (Construction("sharp", lambda _: True, design),))
    with pytest.raises(bw.BranchworkError, match=r"time=\(0.2, 2\)\.\n.* about 2.\de-01"):
        bw.count(bw.Burgers(0.1, (0, 2), LAYERS), tol=1e-2)


@given(
    st.integers(0, 2**16),
    st.booleans(),
    st.sampled_from([{"slope": 3}, {"slope": 9, "curvature": 60}, {"interpolation": "average"}]),
    st.sampled_from([None, 0.5]),
)
def test_the_adversary_keeps_to_the_admissible_set(seed, periodic, bounds, mean):
    spec = bw.Input(-1, 2, mean=mean, **bounds)
    problem = bw.Operator("antiderivative", spec, (0, 2), periodic=periodic)
    found = sensing.admissible(problem.slots["input"], 17)
    lines = probes.finer(found)
    sets = {"input": replace(found, lines=lines, interpolant=True)}
    adversary = Adversary(sets, {"input": [16]}, np.random.default_rng(seed))
    starts = adversary.starts(12)
    values = (starts + adversary.variations(starts, 12)).values["input"]
    found.check("input", probes.read(found, lines, values))
    slopes = abs(np.diff(values)).max() / lines[0].least_step
    assert min(found.slope / 2, 9) < slopes <= found.slope * (1 + 1e-9)


@pytest.mark.parametrize("periodic", [False, True])
def test_sensors_read_the_means_over_their_balls(periodic):
    spec = bw.Input(-1, 1, slope=7, radius=0.2)
    problem = bw.Operator("antiderivative", spec, (0, 1), periodic=periodic)
    found = sensing.admissible(problem.slots["input"], 9)
    fine = Line.even(2000, 0, 1, periodic, "linear")
    readings = probes.read(found, (fine,), 1 + np.cos(2 * np.pi * fine.nodes)[None])
    ends = found.lines[0].nodes + np.array([[-0.2], [0.2]])
    ends = 2 * np.pi * (ends if periodic else ends.clip(0, 1))
    exact = 1 + np.diff(np.sin(ends), axis=0) / np.diff(ends, axis=0)
    np.testing.assert_allclose(readings, exact, atol=1e-5)
