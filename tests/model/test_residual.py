import dataclasses

import numpy as np
import pytest
import toys

import branchwork as bw
from branchwork.model.equations.resolution import resolved
from branchwork.model.equations.terms import ProblemOnSensors
from branchwork.model.inputs.specs import InputSpec

SCALAR = bw.Input(over="scalar")
FLOW = {"domain": (0, 2), "diffusion": "1 + x", "velocity": "x", "reaction": 2.0}
SIDES = {"left": bw.Dirichlet("cos(y)"), "right": bw.Neumann("exp(1)*cos(y)")}
SIDES |= {"bottom": "neumann", "top": bw.Robin(np.tan(1.0))}

# Each problem with a solution derived by hand, for an input that is 1.
SOLVED = [
    (
        bw.AdvectionDiffusion(
            **FLOW,
            source="4*x^2 - 4*x - 2",
            boundary={"left": "neumann", "right": bw.Robin(-0.75, SCALAR)},
        ),
        lambda x: x**2,
    ),
    (
        bw.AdvectionDiffusion(
            **FLOW,
            source="5*x^2 - 4*x + 1",
            conservative=True,
            boundary={"left": bw.Dirichlet(SCALAR), "right": bw.Neumann(4.0)},
        ),
        lambda x: x**2 + 1,
    ),
    (
        bw.AdvectionDiffusion(
            ((0, 1), (0, 1)), velocity=(-1.0, 0.0), reaction=SCALAR, boundary=SIDES
        ),
        lambda x, y: np.exp(x) * np.cos(y),
    ),
    (
        bw.AdvectionDiffusion(
            (0, 1), SCALAR, nonlinearity="u^2", boundary="neumann", initial=1.0, time=(0, 1)
        ),
        lambda x, t: 1 / (1 + t),
    ),
    (
        bw.AdvectionDiffusion(
            (0, 2 * np.pi), 0.5, SCALAR, boundary="periodic", initial="sin(x)", time=(0, 1)
        ),
        lambda x, t: np.exp(-t / 2) * np.sin(x - t),
    ),
    (
        bw.Burgers(1.0, (0, 1), "2*sin(x)/(3 + cos(x))", forcing=bw.Input(over="scalar")),
        lambda x, t: t + 2 * np.sin(x - t**2 / 2) / (3 * np.exp(t) + np.cos(x - t**2 / 2)),
    ),
]


@pytest.mark.parametrize(("problem", "solution"), SOLVED)
def test_the_residual_vanishes_on_solutions_and_is_the_size_of_an_error(problem, solution):
    readings = dict.fromkeys(problem.inputs, np.ones(1))
    residual = resolved(
        ProblemOnSensors(problem, dict.fromkeys(readings, InputSpec(()))), readings, 1.5
    )
    nodes, terms = np.meshgrid(*residual.grid.values(), indexing="ij"), residual.terms(readings)
    exact = solution(*nodes)[None]
    np.testing.assert_allclose(residual.imposed(exact, terms), exact, atol=1e-14)
    assert residual.norms(residual.correction(np, exact, terms)) < 1e-6
    wrong = residual.imposed(exact + 0.01 * np.sin(3 * nodes[0]), terms)
    ratio = residual.norms(residual.correction(np, wrong, terms)) / residual.norms(wrong - exact)
    assert 0.3 < ratio < 3


def test_a_model_without_an_equation_or_a_history_says_so():
    u = toys.waves(2, 0)
    with pytest.raises(bw.BranchworkError, match="knows no equation"):
        toys.fitted().residual(u)
    with pytest.raises(bw.BranchworkError, match="at all times from 0"):
        toys.built().residual(np.sin(toys.built().sensors[:, 0]))
    poisson = bw.AdvectionDiffusion((0, 1), source=bw.Input())
    assert np.all(toys.fitted().residual(u, poisson) > 0.5)
    with pytest.raises(bw.BranchworkError, match="that it was made for"):
        toys.fitted().residual(u, dataclasses.replace(poisson, domain=(0, 2)))
