"""How often a user's own function is called."""

import numpy as np
import pytest

import branchwork as bw
from branchwork.runtime import progress


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, u, points):
        self.calls += 1
        return self.function(u, points[:, 0])


def linear(**bounds):
    function = Counted(lambda u, x: u(x / 2) + u(x / 3))
    return bw.Operator(function, bw.Input(0, 1, **bounds), (0, 1), linear=True)


def holder(sensors, constant=0.5):
    function = Counted(lambda u, x: np.sqrt(1 + u(x)))
    return bw.Operator(function, bw.Input(0, 1, sensors=sensors), (0, 1), holder=(constant, 1))


@pytest.mark.parametrize("n", [1, 40, 53])
def test_generate_calls_it_once_for_each_sample(n):
    problem = holder(3)
    bw.generate(problem, n)
    assert problem.function.calls == n


@pytest.mark.parametrize(
    ("problem", "tol", "most"), [(holder(4), 1e-3, 0), (linear(slope=400), 1e-3, 57)]
)
def test_a_refusal_for_size_comes_before_the_dear_calls(problem, tol, most):
    with pytest.raises(bw.BranchworkError, match="tolerance that can be met"):
        bw.build(problem, tol=tol)
    assert problem.function.calls <= most


@pytest.mark.parametrize("make", [lambda: holder(3), lambda: linear(slope=4, curvature=16)])
def test_build_keeps_to_the_calls_that_count_announces(make):
    counted, built, stages = make(), make(), []
    announced = bw.count(counted, tol=5e-2).details["calls"]
    with progress.listening(lambda stage, _: stages.append(stage)):
        bw.build(built, tol=5e-2)
    assert counted.function.calls <= 57
    assert counted.function.calls < built.function.calls <= announced
    assert any(stage.startswith("Calling the operator's function") for stage in stages)


def test_a_built_network_follows_a_narrow_fixed_source():
    source = "(abs(x - 0.3371) < 1e-6)/2e-6"
    sides = {"left": bw.Dirichlet(bw.Input(0, 1)), "right": "dirichlet"}
    problem = bw.AdvectionDiffusion((0, 1), 1e-3, reaction=1e3, source=source, boundary=sides)
    model, x = bw.build(problem, tol=2e-2, method="linear"), 0.3371 + np.linspace(-3e-3, 3e-3, 13)
    error = model.predict(0.0, x) - np.exp(-1e3 * abs(x - 0.3371)) / 2
    assert abs(error).max() <= model.budget.total <= 2e-2
