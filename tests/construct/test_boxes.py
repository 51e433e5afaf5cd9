"""The grid networks in 3D, against closed forms and a general sparse solver."""

import numpy as np
import pytest
from scipy.sparse.linalg import spsolve

import branchwork as bw
from branchwork.construct.iterative.discretisation.grid import VolumeGrid
from branchwork.construct.iterative.discretisation.scheme import SplitScheme
from branchwork.construct.iterative.discretisation.spacing import NodeSpacing
from branchwork.construct.iterative.discretisation.stencils import Stencils

BOX = (0, 1), (0, 2), (-1, 0.5)
POINTS = np.random.default_rng(0).random((50, 3))
OPEN = {"left": "neumann", "right": bw.Robin(3), "front": "dirichlet", "back": bw.Robin(1)}
RING = {"bottom": "periodic", "top": "periodic"}


def mode(rate):
    """The solution of reaction-3d for a constant rate."""
    return 30 * np.sin(np.pi * POINTS).prod(axis=1) / (3 * np.pi**2 + rate)


@pytest.mark.parametrize("cells", [2, 7])
@pytest.mark.parametrize(
    "keys",
    [
        {"velocity": (1, 0, "30 + z"), "reaction": "1 + x*y"},
        {"velocity": (0, 9, 1), "boundary": OPEN | RING, "conservative": True},
        {"diffusion": "1 + 9*(y > 0.7)", "reaction": "y", "velocity": (5, 0, 0)},
        {"diffusion": "1 + x", "boundary": OPEN | RING},
    ],
)
def test_the_reference_separates_whatever_the_coefficients(keys, cells):
    problem = bw.AdvectionDiffusion(BOX, source=bw.Input(0, 1), **keys)
    lines = NodeSpacing.fitted(problem, 8).lines(cells)
    scheme = SplitScheme(Stencils(VolumeGrid(problem, lines)))
    load = np.random.default_rng(0).normal(size=scheme.unknowns)
    assert scheme.solve(load) == pytest.approx(spsolve(scheme.matrix.tocsc(), load), abs=1e-11)


def test_a_varying_reaction_builds_to_two_per_cent_and_keeps_its_budget():
    model = bw.build("reaction-3d", tol=0.02)
    assert model.method == "iteration"
    assert model.budget.total <= 0.02
    assert abs(model.predict(np.full(model.m, 10.0), POINTS) - mode(10)).max() < model.budget.total
    varying = bw.AdvectionDiffusion(
        [(0, 1)] * 3, reaction="5 + 5*x*y - 4*z^2", source="30*sin(pi*x)*sin(pi*y)*sin(pi*z)"
    )
    x, y, z = model.sensors.T
    error = model.predict(5 + 5 * x * y - 4 * z**2, POINTS) - bw.solve(varying, POINTS, 1e-5)
    assert abs(error).max() < model.budget.total
    with pytest.raises(bw.BranchworkError, match="reaction"):
        model.predict(np.full(model.m, 11.0), POINTS)


def test_the_papers_network_runs_small_and_is_counted_large():
    model = bw.build("reaction-3d", m=5**3, method="paper")
    centre = model.predict(np.full(model.m, 4.0), [[0.5] * 3])
    # The seven-point scheme keeps the mode, with this eigenvalue, and averages it over each cell.
    truth = 30 * np.sinc(1 / 8) ** 3 / (3 * 64 * np.sin(np.pi / 8) ** 2 + 4)
    assert centre == pytest.approx(truth, abs=model.budget.parts["gadgets"] + 1e-5)
    counted = bw.count("reaction-3d", m=17**3, method="paper")
    assert counted.size > (counted.details["stages"] / 27) ** 3 * model.branch.size / 10


def test_the_residual_tells_the_error_in_a_box():
    model = bw.build("reaction-3d", m=7**3)
    rate = np.full(model.m, 3.0)
    error = np.linalg.norm(model.predict(rate, POINTS) - mode(3)) / np.linalg.norm(mode(3))
    assert model.residual(rate) == pytest.approx(error, rel=0.3)
