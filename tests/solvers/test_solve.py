"""`bw.solve` against reference values and closed forms."""

import numpy as np
import pytest
from reference import CASES, problem_of
from scipy.integrate import quad, solve_ivp
from scipy.special import erf, erfc, i0, i1

import branchwork as bw
from branchwork.numerics.grids import as_points
from branchwork.solvers.exact import green
from branchwork.solvers.functions import ProblemBatch
from branchwork.solvers.refinement import NotConverged

Transport = bw.AdvectionDiffusion
X = np.linspace(0, 1, 41)
CIRCLE = np.linspace(-3.1, 3.1, 40)
SQUARE, GRID = ((0, 1), (0, 1)), (X[::2], X[::2])
DISC = "(x - 0.5)^2 + (y - 0.5)^2 < 0.16"


def assert_solves(problem, points, exact, within=1e-8, tol=None):
    values, truth = bw.solve(problem, points, tol), exact(*as_points(points).T)
    assert values.shape == truth.shape
    assert np.abs(values - truth).max() <= within * np.abs(truth).max()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reference_values(case):
    values, truth = bw.solve(problem_of(case), case["points"]), np.array(case["values"])
    assert values.shape == truth.shape
    assert np.abs(values - truth).max() <= 1e-8 * np.abs(truth).max()


@pytest.mark.parametrize("peclet", [100, 1e5])
def test_boundary_layer(peclet):
    problem, points = Transport((0, 1), velocity=peclet, source=peclet), np.r_[X, 1 - 1 / peclet]
    assert_solves(problem, points, lambda x: x - np.exp(peclet * (x - 1)))


@pytest.mark.parametrize("conservative", [False, True])
def test_a_flow_that_holds_things_in(conservative):
    # The matrix of either form has a condition number near exp(100).
    speed = 100 - 200 * conservative
    problem = Transport((-1, 1), 1, f"{speed}*sign(x)", source=100, conservative=conservative)

    def exact(x):
        gone = 1 - np.abs(x)
        if conservative:
            return 0.99 * np.exp(100 * gone) - np.abs(x) + 0.01
        return (np.exp(100) - np.exp(100 * np.abs(x))) / 100 - gone

    assert_solves(problem, np.r_[2 * X - 1, 0.003, 0.99], exact)


@pytest.mark.parametrize("conservative", [False, True])
def test_greens_function_agrees_with_elements_where_both_serve(conservative):
    ends = {"left": bw.Dirichlet(30), "right": bw.Dirichlet(-20)}
    flow = f"{(-1) ** conservative} * 70*(x - 0.55)*(1 + x)"
    keys = {"source": "cos(3*x)", "boundary": ends, "conservative": conservative}
    problem, matrix = (Transport((0, 1), "1/2 + x/2", flow, r, **keys) for r in (0, 1e-30))
    assert green.suits(ProblemBatch.of(problem))
    assert_solves(problem, X, lambda x: bw.solve(matrix, x, 1e-7), 1e-7)


def test_interior_layer():
    ends = {"left": bw.Dirichlet(-1), "right": bw.Dirichlet(1)}
    problem = Transport((-1, 1), diffusion=1e-4, velocity="-x", boundary=ends)
    assert_solves(problem, np.linspace(-1, 1, 401), lambda x: erf(x / np.sqrt(2e-4)))


@pytest.mark.parametrize(
    "diffusion",
    [bw.Piecewise([1 / 3], [1, 100]), "1 + 99*(x > 1/3)", lambda x: np.where(x < 1 / 3, 1, 100)],
)
@pytest.mark.parametrize("dimension", [1, 2])
def test_contrast_off_the_grid(diffusion, dimension):
    sides = {"left": "dirichlet", "right": bw.Dirichlet(1)}
    sides |= {"bottom": "neumann", "top": "neumann"} if dimension == 2 else {}
    problem = Transport(SQUARE[:dimension], diffusion, boundary=sides)
    assert_solves(
        problem, GRID[:dimension], lambda x, *_: np.interp(x, [0, 1 / 3, 1], [0, 50 / 51, 1])
    )


def test_a_narrow_source_is_not_overlooked():
    problem = Transport((0, 1), source="exp(-((x - 0.31)/5e-4)^2)/(5e-4*sqrt(pi))")
    assert_solves(problem, X, lambda x: np.minimum(0.69 * x, 0.31 * (1 - x)))


def test_a_short_pulse_is_not_overlooked():
    problem = Transport((0, 1), source="exp(-((t - 0.37)/0.002)^2)", time=1, boundary="neumann")
    assert_solves(problem, X, lambda x: 0.002 * np.sqrt(np.pi) + 0 * x)


def test_units_do_not_matter():
    problem = Transport((1e6, 1e6 + 2000), diffusion=1e-9, source=1e-20)
    assert_solves(problem, 1e6 + 2000 * X, lambda x: 5e-12 * (x - 1e6) * (1e6 + 2000 - x))


def test_a_nonlinearity_that_is_flat_at_the_first_guess():
    problem = Transport((0, 1), nonlinearity=lambda u: u**3, source=8, boundary="neumann")
    assert_solves(problem, X, lambda x: 2 + 0 * x)


def test_a_step_spreads():
    problem = Transport((-5, 5), 0.1, initial="x < 0.123", time=(0, 1), boundary="neumann")
    points = 4 * X - 2, np.linspace(0.01, 1, 12)
    assert_solves(problem, points, lambda x, t: erfc((x - 0.123) / np.sqrt(0.4 * t)) / 2)
    assert bw.solve(problem, [[0.12, 0], [0.13, 0]]).tolist() == [1, 0]


def test_a_front_enters_at_peclet_400():
    sides = {"left": bw.Dirichlet(1), "right": "neumann"}

    def ogata_banks(x, t):
        spread = np.sqrt(0.02 * t)
        return (erfc((x - t) / spread) + np.exp(200 * x) * erfc((x + t) / spread)) / 2

    scattered = np.random.default_rng(0).uniform(0.05, 1, (40, 2))
    assert_solves(Transport((0, 2), 0.005, 1, time=(0, 1), boundary=sides), scattered, ogata_banks)


def test_coefficients_that_vary_in_time():
    problem = Transport(
        (0, "2*pi"), "0.1 + t", "cos(t)", initial=np.sin, time=2, boundary="periodic"
    )
    assert_solves(problem, 9 * X, lambda x: np.exp(-2.2) * np.sin(x - np.sin(2)))


def test_a_fisher_wave_with_moving_boundary_data():
    wave = "(1 + exp(x/sqrt(6) - 5*t/6))^-2"
    problem = Transport(
        (-5, 15), nonlinearity="u^2 - u", initial=wave, time=5, boundary=bw.Dirichlet(wave)
    )
    assert_solves(problem, 20 * X - 5, lambda x: (1 + np.exp(x / 6**0.5 - 25 / 6)) ** -2)


def test_a_stiff_reaction():
    problem = Transport(
        (0, 1), nonlinearity="1e6*(u^3 - 1)", source="1e6*t", initial="2 + x", time=1,
        boundary="neumann",
    )  # fmt: skip
    ode = solve_ivp(lambda t, u: 1e6 * (1 + t - u**3), (0, 1), [2], "Radau", rtol=1e-10, atol=0)
    assert_solves(problem, X, lambda x: ode.y[0, -1] + 0 * x)


def test_every_kind_of_side_at_once():
    u = "exp(x)*sin(2*y) + 2"
    sides = {
        "left": bw.Dirichlet(u),
        "right": bw.Neumann("exp(x)*sin(2*y)"),
        "bottom": bw.Robin(3, "6 - 2*exp(x)"),
        "top": bw.Dirichlet(u),
    }
    source = f"(6 + x)*exp(x)*sin(2*y) + 2*exp(x)*cos(2*y) + {u}"
    problem = Transport(SQUARE, 2, ("x", 1), source=source, boundary=sides, conservative=True)
    assert_solves(problem, GRID, lambda x, y: np.exp(x) * np.sin(2 * y) + 2)


def test_singular_corners():
    def torsion(x, y):
        k = np.pi * np.arange(1, 20001, 2)[:, None]
        decay = (np.exp(-k * y) + np.exp(-k * (1 - y))) / (1 + np.exp(-k))
        return x * (1 - x) / 2 - (4 / k**3 * np.sin(k * x) * decay).sum(axis=0)

    assert_solves(Transport(SQUARE, source=1), (np.array([0.001, 0.02, 0.5]),) * 2, torsion)


def test_peclet_100_in_the_plane():
    layers = "exp(100*(x - 1))*exp(50*(y - 1))"
    problem = Transport(SQUARE, velocity=(100, 50), boundary=bw.Dirichlet(layers))
    assert_solves(problem, (1 - X**3,) * 2, lambda x, y: np.exp(100 * (x - 1) + 50 * (y - 1)))


@pytest.mark.parametrize("speed", [0, 1])
def test_the_plane_in_time(speed):
    problem = Transport(
        SQUARE, 0.02, (speed, 0), initial="sin(2*pi*(x + y))", time=(0, 0.3), boundary="periodic"
    )

    def wave(x, y, t):
        return np.exp(-0.16 * np.pi**2 * t) * np.sin(2 * np.pi * (x + y - speed * t))

    assert_solves(problem, (*GRID, np.array([0.3, 0, 0.1])), wave)


@pytest.mark.parametrize(
    ("keys", "exact"),
    [
        ({"source": 4}, lambda r, x, y: 0.16 - r**2),
        ({"source": 4, "time": 1}, lambda r, x, y: 0.16 - r**2),
        ({"boundary": bw.Dirichlet("x*y")}, lambda r, x, y: x * y),
        ({"source": 4, "boundary": bw.Robin(2)}, lambda r, x, y: 0.56 - r**2),
        ({"reaction": 4, "boundary": bw.Neumann(2)}, lambda r, x, y: i0(2 * r) / i1(0.8)),
    ],
)
def test_a_disc(keys, exact):
    points = as_points(GRID)[np.hypot(*as_points(GRID).T - 0.5) < 0.399]
    problem = Transport(SQUARE, mask=DISC, **keys)
    assert_solves(problem, points, lambda x, y: exact(np.hypot(x - 0.5, y - 0.5), x, y), 1e-2)


def test_an_image_as_a_mask_and_zero_outside_it():
    problem = Transport(((0, 2), (0, 1)), source="2*pi^2*sin(pi*x)*sin(pi*y)", mask=[[1], [0]])
    points = 2 * X, X
    assert_solves(
        problem, points, lambda x, y: (x < 1) * np.sin(np.pi * x) * np.sin(np.pi * y), 1e-2
    )


def test_a_round_inclusion():
    # A uniform gradient around an inclusion that conducts 100 times better.
    u = "x*(1 - 99/101*0.25/max(x^2 + y^2, 0.25))"
    problem = Transport(((-1, 1),) * 2, "1 + 99*(x^2 + y^2 < 0.25)", boundary=bw.Dirichlet(u))

    def exact(x, y):
        return x * (1 - 99 / 101 * 0.25 / np.maximum(x**2 + y**2, 0.25))

    assert_solves(problem, (2 * X - 1,) * 2, exact, 1e-2)


def test_sharp_burgers_against_adaptive_quadrature():
    def cole_hopf(x):
        def exponent(y):
            return (np.cos(y) - 0.3 * y - (x - y) ** 2 / 3) / 0.004

        y = np.linspace(x - 4, x + 4, 801)
        top, options = exponent(y).max(), {"points": y[::8], "limit": 500, "epsabs": 1e-14}
        total = quad(lambda y: np.exp(exponent(y) - top), y[0], y[-1], **options)[0]
        moment = quad(lambda y: (x - y) * np.exp(exponent(y) - top), y[0], y[-1], **options)[0]
        return moment / total / 1.5

    points = np.array([-2.7, -2.692, -2.69, 0, 3])
    assert_solves(bw.Burgers(0.002, 1.5, "sin(x) + 0.3"), points, np.vectorize(cole_hopf))


def test_two_methods_agree_on_sharp_burgers():
    walls = bw.Burgers(0.01, 1, "sin(pi*x)", domain=(0, 1), boundary="dirichlet")
    reflected = bw.Burgers(0.01, 1, "sin(pi*x)", domain=(-1, 1))
    assert_solves(walls, 1 - X**2, lambda x: bw.solve(reflected, x, 1e-11))


@pytest.mark.parametrize("forcing", ["cos(x)*sin(t)", "x/3", "sin(x)*exp(-((t - 0.7)/0.01)^2)"])
def test_forced_burgers_at_a_loose_tolerance_agrees_with_elements(forcing):
    problem, points = bw.Burgers(0.05, (0, 1), "sin(x)", forcing), (CIRCLE, X[::20])
    assert_solves(problem, points, lambda *_: bw.solve(problem, points), 1e-5, 1e-5)


def test_a_front_travels_along_the_open_line():
    problem = bw.Burgers(0.1, 1, "0.5 - tanh(5*x)", domain=(-3, 3), boundary="open")
    assert_solves(problem, 6 * X - 3, lambda x: 0.5 - np.tanh(5 * (x - 0.5)), 1e-6, 1e-6)


def test_sharp_2d_burgers_separates():
    along = [bw.Burgers(0.002, 1.5, text) for text in ("2*sin(x) + 0.2", "cos(x)/2")]
    problem = bw.Burgers(0.002, 1.5, ("2*sin(x) + 0.2", "cos(y)/2"))
    points = np.c_[CIRCLE, CIRCLE[::-1]][::8]
    assert_solves(problem, points, lambda *at: np.stack(list(map(bw.solve, along, at)), axis=1))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shock_and_a_fan(sign):
    problem = bw.ConservationLaw(f"{sign}*u^2/2", 1, bw.Piecewise([0], [sign, 0]))
    assert_solves(problem, CIRCLE, lambda x: sign * np.minimum(x + np.pi, x < 0.5))


def test_a_point_on_a_shock_gets_the_mean_of_its_sides():
    assert bw.solve(bw.ConservationLaw("u^2/2", 2, "-sin(x)"), [0]) == pytest.approx([0], abs=1e-8)


def test_a_flux_that_is_not_convex():
    # For u³ a jump from 1 to −1 is a shock to −1/2 at speed 3/4, with a fan attached.
    def wave(x):
        return np.where(x < 0.375, 1, -np.sqrt((x / 1.5).clip(0, 1)))

    x = np.linspace(-np.pi, np.pi, 2000, endpoint=False)
    values = bw.solve(bw.ConservationLaw("u^3", 0.5, "-sign(x)"), x)
    assert np.abs(values - np.where(x < -1, -wave(x + np.pi), wave(x))).mean() < 2e-3


@pytest.mark.parametrize(("time", "within"), [(0.3, 1e-8), (0.7, 1e-2)])
def test_a_conservation_law_in_the_plane(time, within):
    points = np.random.default_rng(0).uniform(-3, 3, (500, 2))
    values = bw.solve(bw.ConservationLaw(("u^2/2", "u^2/2"), time, "sin(x + y)"), points)
    along = bw.solve(bw.ConservationLaw("u^2", time, "sin(x)"), points.sum(axis=1))
    assert np.abs(values - along).mean() < within


def test_a_jump_carried_across_the_plane_stays_sharp():
    problem = bw.ConservationLaw(("u", "u/2"), 1, "x^2 + y^2 < 1")
    assert_solves(problem, (CIRCLE, CIRCLE), lambda x, y: 1.0 * (np.hypot(x - 1, y - 0.5) < 1))


@pytest.mark.parametrize(
    "function",
    [
        lambda u, points: 1 - np.cos(points[:, 0]) + 0 * u(0.5),
        lambda u, points: [quad(u, 0, float(x))[0] for x in points],
        {"name": "antiderivative", "transform": "abs(u)"},
    ],
)
def test_operators(function):
    assert_solves(bw.Operator(function, "sin(x)", (0, 1)), X, lambda x: 1 - np.cos(x))


def test_a_missed_tolerance_is_an_error_with_the_accuracy_reached():
    with pytest.raises(NotConverged, match="reached an accuracy of") as caught:
        bw.solve(Transport(SQUARE, source=4, mask=DISC), GRID, tol=1e-8)
    assert 1e-8 < caught.value.accuracy < 0.1


@pytest.mark.parametrize(
    ("problem", "points", "message"),
    [
        (
            Transport((0, 1), nonlinearity="-u^2", initial=2, time=1, boundary="neumann"),
            X,
            "blows up.* t = 0.[45]",
        ),
        (Transport((0, 1), nonlinearity="-4*exp(u)"), X, "steady"),
        (Transport((0, 1), reaction="-pi^2", source=1), X, "converge"),
        (Transport((0, 1), source="log(x - 0.5)"), X, "source is nan at x"),
        (Transport((0, 1), source=lambda x: x[:3]), X, "one value for each"),
        (Transport((0, 1), source=1), [1.5], "outside"),
        (Transport((0, 1), source=1), [np.nan], "NaN"),
        (Transport(SQUARE, source=1), X, "shape"),
        (bw.Burgers(0.1, 1, ("sin(y)", 0)), GRID, "not a gradient"),
        (bw.ConservationLaw("u^2/2", 1e12, "sin(x)"), X, "too large"),
        ("burgers", X, "initial is an Input"),
    ],
)
def test_what_cannot_be_solved_is_named(problem, points, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.solve(problem, points)


@pytest.mark.parametrize(
    "problem",
    [
        bw.Burgers(0.5, 1.0, 0, forcing="0.5*cos(64*pi*t)"),
        bw.AdvectionDiffusion((0, 1), source="cos(4*pi*t)", boundary="neumann", time=1),
    ],
)
def test_a_driven_solution_that_returns_to_zero_converges(problem):
    assert abs(bw.solve(problem, [0.3], tol=3e-4)).max() < 1e-10
