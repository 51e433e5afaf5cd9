"""Studies of built networks: the rates, the search for the worst input, and the norms."""

import math
from dataclasses import replace

import numpy as np
import pytest

import branchwork as bw
from branchwork.construct.choice import candidates
from branchwork.construct.design import Request
from branchwork.problems.loading import as_problem
from branchwork.studies.constructions import built, paper
from branchwork.studies.constructions.comparison import SolverComparison
from branchwork.studies.constructions.worst import climb, worst

MILD = as_problem("burgers", ["viscosity=0.5", "time=0.5"])


def comparison_of(problem, method, part, q=math.inf, **sizes):
    request = Request(problem, **sizes)
    return SolverComparison(problem, candidates(request, method)[0].design(request), part, q)


@pytest.fixture(scope="module")
def burgers():
    return bw.study(MILD, methods="paper,shared-exp", variables="m", smoothness=True, name="b")


def test_the_paper_has_order_one_and_kinks_cost_the_sharper_network_its_second(burgers):
    found = {(x.problem, x.method): (x.observed, x.verdict) for x in burgers.sweeps}
    kinked = "b, kinked inputs"
    orders = {("b", "paper"): 1, ("b", "shared-exp"): 2, (kinked, "shared-exp"): 1}
    for key, order in orders.items():
        assert found[key] == (pytest.approx(order, abs=0.1), "agrees")


def test_errors_keep_their_bounds_and_the_other_parts_are_negligible(burgers):
    for sweep in burgers.sweeps:
        for point in sweep.points:
            assert point["before_ascent"] <= point["error"] <= point["bound"]
            assert point["error"] <= 1.001 * sum(point["parts"].values())
            assert max(point["parts"]["gadgets"], point["uncertainty"]) < point["error"] / 10


def test_sizes_are_those_of_count_and_grow_as_the_network_does(burgers):
    point = burgers.sweeps[0].points[2]
    counted = bw.count(MILD, method="paper", m=point["m"], p=point["p"])
    assert [point[k] for k in ("size", "width", "depth")] == [
        counted.size,
        counted.width,
        counted.depth,
    ]
    width = next(x for x in burgers.growth if (x.method, x.quantity) == ("paper", "width"))
    assert width.observed == pytest.approx(1, abs=0.05)


def test_a_refused_point_is_reported_and_the_rest_go_on(burgers, monkeypatch):
    assert not any(sweep.failed for sweep in burgers.sweeps)
    monkeypatch.setattr(built, "LONG", ((1, 8, 16, 32), ()))
    named = bw.study("burgers", methods="paper", variables="m")
    (failed,) = named.sweeps[0].failed
    assert failed["m"] == 32
    assert "linearised factors" in failed["failed"]
    assert "linearised factors" in repr(named)
    assert named.sweeps[0].observed == pytest.approx(1, abs=0.1)


def test_an_error_is_what_predict_and_solve_give_for_that_input():
    problem = as_problem("drift-1d")
    comparison = comparison_of(problem, "paper", "branch", m=17, p=17)
    vector = comparison.inputs.starts(0)[3]
    (error,) = comparison.first_errors(vector[None])
    model, x = bw.build(problem, method="paper", m=17, p=17), np.linspace(0, 1, 17)

    def velocity(y):
        return np.interp(y, np.linspace(0, 1, len(vector)), vector)

    truth = bw.solve(replace(problem, velocity=velocity), x, 1e-6)
    assert error == pytest.approx(abs(model.predict(velocity(x), x) - truth).max(), rel=0.02)


@pytest.mark.parametrize(("q", "share"), [(math.inf, 1), (1, 2 / 3), (2, math.sqrt(8 / 15))])
def test_hats_err_by_the_known_amount_in_each_norm(q, share):
    """The worst source of −w″ = u is 1, which leaves a parabola of height H²/8 in each cell."""
    problem = bw.Operator("poisson", bw.Input(-1, 1, sensors=5), (0, 1))
    found = worst(comparison_of(problem, "linear", "trunk", q, p=17), 0)
    assert found["error"] == pytest.approx(share / 16**2 / 8, rel=0.02)


@pytest.mark.parametrize(("name", "m"), [("burgers", 16), ("drift-1d", 17), ("advection-2d", 25)])
def test_ascent_from_a_mild_input_nears_the_worst_and_stays_admissible(name, m):
    problem = MILD if name == "burgers" else as_problem(name)
    comparison = comparison_of(problem, "paper", "branch", m=m, p=m)
    starts = comparison.inputs.starts(0)
    errors, middle = comparison.first_errors(starts), starts.mean(axis=0)
    mild = (starts[errors.argmax()] + 3 * middle) / 4
    (before,) = comparison.errors(mild[None])
    vector, error = climb(comparison, mild, before, middle, 3)
    assert error > max(1.3 * before, 0.8 * errors.max())
    for key, values in comparison.inputs.values(np.r_[starts, vector[None]]).items():
        comparison.inputs.functions[key].exact.check(key, values)


def test_gradient_fields_are_searched_without_a_curl():
    comparison = comparison_of(as_problem("burgers-2d"), "bilinear", "branch", m=64, p=64)
    found = worst(comparison, 0)
    assert 0 < found["before_ascent"] <= found["error"] <= comparison.design.budget.total


def test_the_bochner_riesz_error_follows_the_modulus_of_continuity():
    plan = paper.plans(["bochner-riesz"], None, 0)[0]
    coarse, fine = (plan.tasks[k].measure() for k in (1, 3))
    assert math.log(coarse["error"] / fine["error"], 4) == pytest.approx(1, abs=0.1)
    assert all(0.4 < x["error"] / x["modulus"] < 1 for x in (coarse, fine))


def test_every_topic_of_the_paper_has_its_plans():
    plans = paper.plans([], None, 0)
    assert {plan.figure for plan in plans} == set(paper.TOPICS)
    assert all(task.settings for plan in plans for task in plan.tasks)


def test_a_target_is_met_by_the_network_that_it_suggests():
    result = bw.study("darcy-1d", variables="m", target=2e-7)
    need = result.target["needs"]["m"]
    assert not need["measured"]
    assert need["range"][0] <= need["estimate"] <= need["range"][1]
    comparison = comparison_of(as_problem("darcy-1d"), "paper", "branch", m=need["estimate"])
    assert worst(comparison, 0)["error"] == pytest.approx(1e-7, rel=0.3)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {}, "Give a problem or data"),
        (("burgers",), {"paper": True}, "not both"),
        ((3,), {}, "a problem, a Dataset"),
        (("burgers-fno",), {}, "--trained"),
        (("burgers",), {"norm": 0.5}, "at least 1"),
        (("burgers",), {"norm": "nan"}, "at least 1"),
        (("burgers",), {"target": -1}, "positive"),
        (("burgers",), {"methods": "windowd"}, "windowed"),
        (("drift-1d",), {"variables": "paths"}, "Nothing here varies"),
        (("burgers",), {"samples": 50}, "no use for `samples`"),
        (("holder",), {"smoothness": True}, "curvature"),
        ((), {"paper": True, "methods": "burger"}, "Did you mean"),
    ],
)
def test_bad_requests_are_refused(arguments, options, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.study(*arguments, **options)
