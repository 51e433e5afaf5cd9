"""A task that is limited by one thing gets a budget that names it."""

import numpy as np
import pytest
from exercises import Waves, X, error, growth, integrals, ring

import branchwork as bw
from branchwork.train.calibrate.diagnosis import noise as noise_level
from branchwork.train.runs import task_of

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")


def check(model, part, advice):
    budget = model.budget
    assert max(budget.parts, key=budget.parts.get) == part
    assert advice in budget.note
    assert (budget.kind, budget.norm) == ("estimated", "relative_l2")
    assert budget.total == pytest.approx(budget.measured)


@pytest.mark.parametrize("operator", [lambda x: x, np.exp])
def test_too_few_sensors(operator, stopped_clock):
    u = Waves(400, modes=30, decay=0.5, period=2.7)
    data = bw.Dataset(u(X[::4]), operator(3 * u.integral(X)), X, X[::4])
    check(bw.fit(data, seconds=2), "sensors", "more sensors")


def test_too_few_trunk_functions():
    models = [bw.fit(integrals(100), trunk="hat", p=5), bw.fit(integrals(100), p=10)]
    check(models[0], "trunk", "more trunk functions")
    assert error(models[1], integrals(50, 1)) < error(models[0], integrals(50, 1)) / 2


def test_more_trunk_functions_are_not_advised_beyond_those_that_the_runs_give():
    u = Waves(12, modes=12)(X)
    model = bw.fit(bw.Dataset(u, u**2), branch="kernel", p=100)
    assert "trunk" not in model.budget.note


def test_too_little_training(rounds):
    rounds(0.1)
    check(bw.fit(ring(300), branch="unrolled"), "optimisation", "more time")


def test_no_time_to_train(stopped_clock):
    check(bw.fit(ring(300), seconds=2), "optimisation", "more time")


def test_a_solved_branch_is_told_to_give_way_and_not_to_train_on():
    check(bw.fit(growth(300), branch="linear"), "optimisation", "Leave the branch at 'auto'")


def test_an_error_that_nothing_explains_is_not_blamed_on_the_inputs(monkeypatch):
    monkeypatch.setattr(bw.Branch, "floor", np.inf)  # No branch is worth training.
    p = np.random.default_rng(0).random((300, 2))
    model = bw.fit(bw.Dataset(p, np.sin(1e4 * p[:, :1] * p[:, 1:] + X)))
    assert "cause of the error is unknown" in model.budget.note


def test_the_runs_that_are_advised_about_halve_the_error():
    gains, test = [], growth(300, 99)
    for seed in range(3):
        model = bw.fit(growth(30, seed), branch="kernel")
        check(model, "data", "more would halve the error")
        more = int(model.budget.note.split("about ")[1].split()[0])
        gains.append(
            error(model, test) / error(bw.fit(growth(30 + more, seed), branch="kernel"), test)
        )
    assert 1.5 < np.exp(np.mean(np.log(gains))) < 3


def test_noisy_outputs():
    data = integrals(200)
    noise = 0.01 * np.random.default_rng(0).normal(size=data.outputs.shape)
    model = bw.fit(bw.Dataset(data.inputs, data.outputs + noise), branch="linear")
    check(model, "data", "noisy")


def test_the_budget_foretells_the_test_error_beside_the_linear_baseline():
    model, test = bw.fit(growth(300), branch="kernel"), growth(200, 1)
    linear = float(model.budget.note.split("error is ")[1].split(". ")[0])
    assert 1 / 3 < model.budget.total / error(model, test) < 3
    assert linear == pytest.approx(error(bw.fit(growth(300), branch="linear"), test), rel=0.4)


@pytest.mark.parametrize(("growth", "expected"), [(1, 0.01), (100, 0)])
def test_roughness_that_only_late_frames_have_is_no_noise(growth, expected):
    random, x = np.random.default_rng(0), 2 * np.pi * np.arange(64) / 64
    smooth = np.sqrt(2) * np.sin(x + random.uniform(0, 7, (5, 12, 1)))
    rough = 0.01 * np.geomspace(1 / growth, 1, 12)[:, None] * random.normal(size=smooth.shape)
    task = task_of(bw.Trajectories(smooth + rough), 0)
    assert noise_level(task, task.probe) == pytest.approx(expected, rel=0.25)
