"""A quick part of benchmarks/budgets.py, and the trust that its truth and its search deserve."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import branchwork as bw


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")


@pytest.mark.parametrize("seed", [2, 4, 5, 7, 11, 12, 18, 156, 196])
def test_no_input_that_the_search_finds_breaks_a_budget(seed):
    row = import_module("budgets").trial(seed, effort=(12, 1))
    assert row["outcome"] == "held", row
    assert row["error"] > row["budget"] / 1000


def test_the_search_finds_a_budget_that_is_too_low():
    rate = bw.Input(0, 5, sensors=4, interpolation="constant")
    problem = bw.AdvectionDiffusion((0, 1), reaction=rate, source=8)
    model = bw.build(problem)
    halved = replace(model.budget, parts={"all": model.budget.measured / 2})
    search = import_module("budget_search").Search(problem, replace(model, budget=halved), 0)
    worst = search.run(16, 2)
    assert worst.error - worst.doubt > halved.total


X, ONE = np.linspace(0, 1, 11), bw.Input(0, 2, over="scalar")
SIDES = {"left": bw.Dirichlet(ONE), "right": bw.Robin(2)}
FLOW = {"velocity": 1, "boundary": "periodic", "initial": "sin(2*pi*x)", "time": 0.25}


@pytest.mark.parametrize(
    ("problem", "exact"),
    [
        (bw.AdvectionDiffusion((0, 1), boundary=SIDES), 1 - 2 * X / 3),
        (
            bw.AdvectionDiffusion((0, 1), 0.1, reaction=ONE, **FLOW),
            np.exp(-0.25 - 0.1 * np.pi**2) * np.sin(2 * np.pi * (X - 0.25)),
        ),
    ],
)
def test_the_truth_meets_exact_solutions(problem, exact):
    (name,), solutions = problem.inputs, import_module("budget_truth").solutions
    (found,) = solutions(problem, {name: ()}, {name: np.ones(1)}, (X,), 1)
    np.testing.assert_allclose(found, exact, atol=1e-4)
