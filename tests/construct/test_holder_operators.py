import re

import numpy as np
import pytest
from plain import assert_is_relu_network

import branchwork as bw

X = np.linspace(0, 1, 101)
METHODS = ["grid", "kolmogorov-arnold", "bit-extraction"]


def root(u, points):
    """√|u|, which has holder=(1, ½)."""
    return np.sqrt(abs(u(points[:, 0])))


def swing(u, points):
    return np.sin(u(points[:, 0]) + u(1 - points[:, 0]) / 2)


@pytest.mark.parametrize("method", METHODS)
def test_the_named_problem_keeps_its_budget(method, tmp_path):
    bw.build("holder", 3e-2, method).save(tmp_path / "model.bw")
    model = bw.load(tmp_path / "model.bw")
    readings = np.r_[np.random.default_rng(0).random((200, 2)), [[0, 1], [1, 0], [0.5, 0.25]]]
    start, rise = readings[:, :1], np.diff(readings)
    truth = np.exp(-start) * -np.expm1(-rise * X) / rise
    assert abs(model.predict(readings, X) - truth).max() <= model.budget.total <= 3e-2
    assert bw.count("holder", 3e-2, method).size == model.size


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("m", [1, 2, 3, 4])
def test_each_is_a_relu_network_within_its_budget(method, m):
    problem = bw.Operator(swing, bw.Input(0, 1, sensors=m), (0, 1), holder=(1.5, 1))
    model = bw.build(problem, method=method, p=7, levels=2)
    readings = np.random.default_rng(m).random((20, m))
    assert_is_relu_network(model.branch, [readings], atol=1e-8)
    truth = [
        swing(lambda x, y=y: np.interp(x, model.sensors[:, 0], y), X[:, None]) for y in readings
    ]
    assert abs(model.predict(readings, X) - truth).max() <= model.budget.total


@pytest.mark.parametrize("method", METHODS[:2])
def test_the_error_falls_at_the_holder_exponent(method):
    problem = bw.Operator(root, bw.Input(0, 1, over="scalar"), (0, 1), holder=(1, 0.5))
    u, errors = np.linspace(0, 0.25, 2001) ** 2, []
    for levels in 4, 8:
        model = bw.build(problem, method=method, p=2, levels=levels)
        errors.append(abs(model.predict(u, [0.3])[:, 0] - np.sqrt(u)).max())
        assert model.budget.total / 3 <= errors[-1] <= model.budget.total
    assert np.log2(errors[0] / errors[1]) / 4 == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("method", "domain", "periodic"),
    [("grid", (0, 1), False), ("paper", (0, 1), True), ("bochner-riesz", [(0, 1), (0, 1)], False)],
)
def test_the_bochner_riesz_trunk_keeps_its_budget(method, domain, periodic):
    def ripple(u, points):
        level = u(np.full((1, points.shape[1]), 0.5).squeeze())
        return np.sin(np.ravel(level)[0] + np.cos(2 * np.pi * points).mean(axis=1))

    problem = bw.Operator(ripple, bw.Input(0, 1, sensors=1), domain, False, (1, 1), periodic)
    model = bw.build(problem, 0.3, method, trunk="bochner-riesz")
    rng = np.random.default_rng(0)
    readings, points = rng.random((20, 1)), rng.random((200, np.ndim(domain)))
    truth = np.sin(readings + np.cos(2 * np.pi * points).mean(axis=1))
    found = model.predict(readings.reshape(20, *model.branch.graph.inputs[0].shape), points)
    assert abs(found - truth).max() <= model.budget.total <= 0.3
    assert model.budget.parts["gadgets"] > 0
    assert_is_relu_network(
        model.branch, [readings.reshape(20, *model.branch.graph.inputs[0].shape)]
    )


def test_up_to_four_sensors_are_chosen_for_a_smooth_input():
    problem = bw.Operator(swing, bw.Input(0, 1, 1, 2), (0, 1), holder=(1.5, 1))
    model = bw.build(problem, 0.45)
    found = model.predict(model.sensors[:, 0] * (1 - model.sensors[:, 0]), X)
    assert model.m <= 4
    assert abs(found - np.sin(1.5 * X * (1 - X))).max() <= model.budget.total <= 0.45


@pytest.mark.parametrize("method", METHODS[:2])
def test_more_sensors_are_refused_with_the_size_needed(method):
    problem = bw.Operator(swing, bw.Input(0, 1, sensors=20), (0, 1), holder=(1.5, 1))
    with pytest.raises(bw.BranchworkError, match="limited to 4 readings") as refusal:
        bw.build(problem, 0.1, method)
    cells, power = re.search(r"(\d+) cells .* 10\^(\d+) weights", str(refusal.value)).groups()
    assert 15 <= int(cells) <= 30
    assert int(power) == int(np.log10(20.0 * (int(cells) + 1) ** 20))


@pytest.mark.parametrize(
    ("holder", "tol", "message"),
    [
        (None, 0.1, "Declare linear=True or holder"),
        ((0.1, 1), 0.1, "breaks holder"),
        ((1.5, 1), 1e-4, r"65,536 rows(?s:.*)best tolerance"),
    ],
)
def test_refusals_name_the_cause(holder, tol, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.build(bw.Operator(swing, bw.Input(0, 1, sensors=2), (0, 1), holder=holder), tol)
