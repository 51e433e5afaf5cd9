"""Each scheme on its own, with the refinement held fixed."""

import numpy as np
import pytest

import branchwork as bw
from branchwork.numerics import interpolation
from branchwork.numerics.elements import SpectralMesh
from branchwork.solvers.elements.galerkin import Galerkin
from branchwork.solvers.elements.steady import steady
from branchwork.solvers.exact import characteristics, cole_hopf, cole_hopf_2d, green
from branchwork.solvers.functions import ProblemBatch
from branchwork.solvers.stepping import fourier
from branchwork.solvers.stepping.exponential import Exponential
from branchwork.solvers.stepping.radau import Radau
from branchwork.solvers.targets import Targets
from branchwork.solvers.volumes import finite_volumes
from branchwork.solvers.volumes.cut_cells import CutCells

X = np.linspace(0, 1, 1001)
CIRCLE = np.linspace(-3, 3, 500)


def assert_order(errors, order, ratio=2, within=0.15):
    observed = -np.polyfit(np.arange(len(errors)) * np.log(ratio), np.log(errors), 1)[0]
    assert abs(observed - order) < within, f"order {observed:.2f} from {errors}"


def first_levels(method, problem, points, count):
    levels = method(ProblemBatch.of(problem), Targets.of(problem, points), 1e-8)
    later = (levels.send(np.arange(1)) for _ in range(count - 1))
    return np.concatenate([level.values for level in (next(levels), *later)])


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_elements_have_order_one_above_their_degree(degree):
    source = "exp(x)*(2 + x)*(1 + x) - exp(x)*(2 + x)"
    sides = {"left": bw.Dirichlet(1), "right": bw.Robin(1, 2 * np.e)}
    problem = bw.AdvectionDiffusion((0, 1), "1 + x", "1 + x", "(1 + x)^2", source, boundary=sides)
    errors = []
    for count in (8, 16, 32):
        meshes = (SpectralMesh.of(np.linspace(0, 1, count + 1), degree, False),)
        u = steady(Galerkin(ProblemBatch.of(problem), meshes), None, 1e-14)
        errors.append(
            np.abs(interpolation.at_points(meshes, u[:, 0], X[:, None]) - np.exp(X)).max()
        )
    assert_order(errors, degree + 1)


def test_cut_cells_have_order_two_on_a_disc():
    problem = bw.AdvectionDiffusion(((-1, 1),) * 2, source=4, mask="x^2 + y^2 < 0.81")
    points = np.random.default_rng(0).uniform(-0.6, 0.6, (2000, 2))
    errors = []
    for count in (16, 32, 64, 128):
        meshes = (SpectralMesh.of(np.linspace(-1, 1, count + 1), 1, False),) * 2
        u = steady(CutCells(ProblemBatch.of(problem), meshes), None, 1e-10)
        exact = 0.81 - (points**2).sum(axis=1)
        errors.append(np.abs(interpolation.at_points(meshes, u[:, 0], points) - exact).max())
    assert_order(errors, 2)


def test_greens_integrals_have_an_order_above_eight():
    problem = bw.AdvectionDiffusion((0, 1), 1, 300, source=300)
    x = np.linspace(0, 1, 65)
    errors = np.abs(first_levels(green.levels, problem, x, 2) - x + np.exp(300 * (x - 1)))
    assert 1e-4 > errors[0].max() > 2**8 * errors[1].max()


@pytest.mark.parametrize("scheme", [Radau, Exponential])
@pytest.mark.parametrize("stages", [2, 3])
def test_time_steps_have_order_twice_the_stages_less_one(scheme, stages):
    problem = bw.AdvectionDiffusion(
        (0, 1), reaction=-1, nonlinearity="u^2", initial=0.1, time=2, boundary="neumann"
    )
    space, errors = Galerkin(ProblemBatch.of(problem), (SpectralMesh.of(X[::1000], 2, False),)), []
    for count in (16, 32, 64):
        stepper = scheme(space, np.array([2.0]), stages, 1e-13, np.ones(1))
        stepper.inside, stepper.most = (0, 2), 40
        with np.errstate(all="ignore"):
            for _ in range(count):
                stepper.accept(stepper.attempt(2 / count), 2 / count)
        errors.append(np.abs(stepper.u - 1 / (1 + 9 * np.exp(-2))).max())
    assert_order(errors, 2 * stages - 1)


def test_cole_hopf_converges_faster_than_any_power():
    # u = −2ν v_x / v for the heat solution v = 1.2 + exp(−νt) cos x.
    problem = bw.Burgers(0.5, 1, "sin(x)/(1.2 + cos(x))")
    exact = np.sin(CIRCLE) / (1.2 * np.exp(0.5) + np.cos(CIRCLE))
    errors = np.abs(first_levels(cole_hopf.levels, problem, CIRCLE, 5) - exact).max(axis=1)
    gains = errors[:-1] / errors[1:]
    assert gains[-1] > gains[0] > 10, errors
    assert errors[-1] < 1e-9


def test_cole_hopf_in_the_plane_converges_faster_than_any_power():
    # The same, with v = 1.05 + exp(−2νt) cos(x + y).
    problem = bw.Burgers(0.5, 1, ("sin(x + y)/(1.05 + cos(x + y))",) * 2)
    points = np.c_[CIRCLE, 0.3 * CIRCLE]
    exact = np.sin(1.3 * CIRCLE) / (1.05 * np.e + np.cos(1.3 * CIRCLE))
    values = first_levels(cole_hopf_2d.levels, problem, points, 4)
    errors = np.abs(values - exact[:, None]).max(axis=(1, 2))
    gains = errors[:-1] / errors[1:]
    assert gains[-1] > gains[0] > 10, errors


def test_fourier_steps_have_order_four():
    forcing = "3*cos(x + 3*t) + sin(2*x + 6*t)/2 + sin(x + 3*t)/2"
    problem = bw.Burgers(0.5, 1, "sin(x)", forcing)
    batch, targets = ProblemBatch.of(problem), Targets.of(problem, CIRCLE)
    levels = (fourier._march(batch, targets, 32, np.array([steps])) for steps in (16, 32, 64))
    assert_order([np.abs(level.values - np.sin(CIRCLE + 3)).max() for level in levels], 4)


def _before_the_shock(time):
    u = np.zeros_like(CIRCLE)
    for _ in range(100):
        u = np.sin(CIRCLE - time * u)
    return u


def test_characteristics_have_order_two():
    values = first_levels(
        characteristics.levels, bw.ConservationLaw("u^2/2", 0.5, np.sin), CIRCLE, 3
    )
    assert_order(np.abs(values - _before_the_shock(0.5)).max(axis=1), 2, ratio=4)


def test_finite_volumes_have_order_two_where_smooth_and_one_at_shocks():
    values = first_levels(
        finite_volumes.levels, bw.ConservationLaw("u^2/2", 0.3, np.sin), CIRCLE, 5
    )
    assert_order(np.abs(values - _before_the_shock(0.3))[2:].mean(axis=1), 2)
    x = np.linspace(-3, 3, 20000)
    values = first_levels(finite_volumes.levels, bw.ConservationLaw("u^2/2", 1, "x < 0"), x, 4)
    assert_order(np.abs(values - np.minimum(x + np.pi, x < 0.5)).mean(axis=1), 1)
