import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain import assert_is_relu_network
from scipy.optimize import linprog

import branchwork as bw
from branchwork.construct.operators.kernels import functional_range
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.axes import Line

X = np.linspace(0, 1, 301)
SQUARE = (0, 1), (0, 1)
PLANE = np.random.default_rng(0).random((400, 2))
SMOOTH = bw.Input(-1, 1, slope=4, curvature=20)


def assert_within_budget(model, readings, points, truth, tol=np.inf):
    assert abs(model.predict(readings, points) - truth).max() <= model.budget.total <= tol


def bump(x, y):
    return np.sin(np.pi * x) * np.sin(np.pi * y)


@pytest.mark.parametrize(
    ("method", "trunk"), [("auto", None), ("linear", "fourier"), ("paper", None)]
)
def test_each_trunk_keeps_its_budget_and_is_a_relu_network(method, trunk, tmp_path):
    built = bw.build("poisson-1d", 2e-3, method, trunk=trunk)
    built.save(tmp_path / "model.bw")
    model = bw.load(tmp_path / "model.bw")
    x = model.sensors[:, 0]
    readings = np.array([np.cos(4 * x), 1 + 0 * x])
    truth = [(np.cos(4 * X) - 1 + X * (1 - np.cos(4))) / 16, X * (1 - X) / 2]
    assert_within_budget(model, readings, X, truth, 2e-3)
    assert model.budget.total < 10 * model.budget.measured
    assert_is_relu_network(model.branch, [readings])
    if model.details["trunk"] != "hat":
        assert_is_relu_network(model.trunk, [X[::20, None]], atol=1e-8)
    assert bw.count("poisson-1d", 2e-3, method, trunk=trunk).size == model.size


def test_bochner_riesz_is_held_to_second_order_and_the_taper_is_not():
    def error(p, **options):
        problem = bw.Operator({"name": "heat", "diffusion": 0.01}, waves, (0, 1))
        model = bw.build(problem, p=p, levels=22, **options)
        found = model.predict(np.sin(2 * np.pi * model.sensors[:, 0]), X)
        return abs(found - np.exp(-0.04 * np.pi**2) * np.sin(2 * np.pi * X)).max()

    waves = bw.Input(-1, 1, sensors=4, interpolation="fourier")
    coarse, fine = error(7, method="paper"), error(15, method="paper")
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.05)
    assert error(7, trunk="fourier") < 1e-5


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_source_in_the_plane(method):
    problem = bw.AdvectionDiffusion(SQUARE, source=bw.Input(0, 1, slope=4, curvature=10))
    model = bw.build(problem, 1e-2, method)
    truth = bump(*PLANE.T) / (2 * np.pi**2)
    assert_within_budget(model, bump(*model.sensors.T), PLANE, truth, 1e-2)
    if method == "paper":
        assert_is_relu_network(model.trunk, [PLANE[:5]], atol=1e-8)


def test_hats_follow_the_edge_of_a_mask():
    disc = "0.2 - (x - 0.5)^2 - (y - 0.5)^2"
    problem = bw.AdvectionDiffusion(SQUARE, source=bw.Input(0, 1, over="scalar"), mask=disc)
    model, truth = bw.build(problem, 2e-3), (0.2 - ((PLANE - 0.5) ** 2).sum(axis=1)) / 4
    assert_within_budget(model, 1.0, PLANE[truth > 0], truth[truth > 0], 2e-3)
    assert model.p < 600


def test_hats_crowd_into_a_boundary_layer():
    sides = {"left": bw.Dirichlet(bw.Input(-1, 1)), "right": bw.Dirichlet(2)}
    problem = bw.AdvectionDiffusion(
        (0, 1), 1e-3, 1, source=bw.Input(0, 1, over="scalar"), boundary=sides
    )
    model, x = bw.build(problem, 1e-3), 1 - X**4
    truth = -1 + 0.5 * x + 2.5 * np.exp(1e3 * (x - 1))
    assert_within_budget(model, {"left": -1.0, "source": 0.5}, x, truth, 1e-3)
    assert model.p < 400  # even hats would need 20,000


def test_an_initial_value_over_space_and_time_must_meet_the_sides():
    model = bw.build(bw.AdvectionDiffusion((0, 1), 0.1, initial=SMOOTH, time=(0, 1)), 3e-2)
    x, t = PLANE.T
    truth = np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2 * t**3)
    assert_within_budget(model, np.sin(np.pi * model.sensors[:, 0]), np.c_[x, t**3], truth, 3e-2)
    with pytest.raises(bw.BranchworkError, match=r"left end value is 1.* starts later"):
        model.predict(np.cos(model.sensors[:, 0]))


def test_boundary_data_over_time_are_pinned_at_the_start_only(tmp_path):
    sides = {"left": bw.Dirichlet(bw.Input(0, 2, 1, 1, over="time")), "right": "neumann"}
    problem = bw.AdvectionDiffusion((0, 1), initial="1 - x + x^2/2", boundary=sides, time=(0, 1))
    bw.build(problem, 5e-2).save(tmp_path / "model.bw")
    model, (x, t) = bw.load(tmp_path / "model.bw"), PLANE.T
    assert_within_budget(model, 1 + model.sensors[:, 0], PLANE, 1 - x + x**2 / 2 + t, 5e-2)


def running_mean(u, points):
    return u(points * (np.arange(512) + 0.5) / 512).mean(axis=1)


def test_the_users_own_function():
    model = bw.build(bw.Operator(running_mean, SMOOTH, (0, 1), linear=True), 1e-2)
    assert model.budget.kind == "estimated"
    assert_within_budget(model, np.cos(4 * model.sensors[:, 0]), X, np.sinc(4 * X / np.pi), 1e-2)


@pytest.mark.parametrize("kind", ["linear", "constant", "average", "fourier"])
def test_the_users_own_sensors_define_the_input(kind):
    gauges = bw.Input(-1, 1, sensors=6, interpolation=kind)
    model = bw.build(bw.Operator("antiderivative", gauges, (0, 1)), 5e-3)
    nodes, fine = model.sensors[:, 0], (np.arange(6000) + 0.5) / 6000
    readings = 0.2 + 0.7 * np.sin(4 * np.pi * nodes)
    u = {
        "linear": np.interp(fine, nodes, readings),
        "fourier": 0.2 + 0.7 * np.sin(4 * np.pi * fine),
    }.get(kind, readings.repeat(1000))
    assert model.budget.parts["sensors"] == 0
    assert_within_budget(model, readings, X, np.r_[0, u.cumsum()][::20] / 6000, 5e-3)


def test_averaging_sensors_take_an_input_with_jumps():
    rough = bw.Input(-1, 1, interpolation="average")
    model = bw.build(bw.Operator("antiderivative", rough, (0, 1)), 2e-2)
    means = np.diff(abs(np.linspace(0, 1, model.m + 1) - 0.31)) * model.m
    assert_within_budget(model, means, X, abs(X - 0.31) - 0.31, 2e-2)


def test_sensors_that_average_over_balls():
    balls = bw.Input(-1, 1, slope=2, curvature=4, radius=0.004)
    model = bw.build(bw.Operator("antiderivative", balls, (0, 1)), 2e-2)
    low, high = ((model.sensors[:, 0] + shift).clip(0, 1) for shift in (-0.004, 0.004))
    means = (np.sin(2 * high) - np.sin(2 * low)) / 2 / (high - low)
    assert_within_budget(model, means, X, np.sin(2 * X) / 2, 2e-2)


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([None, (0.2, None), (0.2, -0.1)]))
def test_reach_holds_the_extremes_of_a_linear_programme(seed, periodic, ends):
    rng, n = np.random.default_rng(seed), 9
    line = Line.even(n, 0, 1, periodic and not ends, "linear")
    found = Admissible((line,), -1, 0.5, *rng.uniform(0.5, [5, 30]), ends=ends)
    weights = np.diff(rng.normal(size=n + (order := rng.integers(3))), order)
    ring = np.eye(n)[np.arange(n + 2 * line.periodic) % n]
    limits = (1, found.slope), (2, found.curvature)
    rows = np.vstack([np.diff(ring, k, 0) / line.least_step**k / most for k, most in limits])
    bounds = np.tile([-1, 0.5], (n, 1))
    for k, value in found.pinned.items():
        bounds[k] = value
    (centre,), (radius,) = functional_range(weights[None], found)
    for sign in -1, 1:
        best = linprog(sign * weights, np.r_[rows, -rows], np.ones(2 * len(rows)), bounds=bounds)
        assert abs(sign * best.fun - centre) <= radius * (1 + 1e-4) + 1e-6


def itself(u, points):
    return u(points[:, 0])


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (bw.Operator(lambda u, y: itself(u, y) ** 2, SMOOTH, (0, 1), True), "linear and is not"),
        (bw.Operator("poisson", bw.Input(-1, 1), (0, 1)), "`slope`"),
        (bw.Operator("poisson", bw.Input(-1, 1, 2, radius=0.1), (0, 1)), "smaller `radius`"),
        (bw.Operator("poisson", bw.Input(-1, 1, 1e4), (0, 1)), r"8,192 sensors(?s:.*)best tol"),
        (
            bw.Operator(itself, bw.Input(0, 1, sensors=2, interpolation="constant"), (0, 1), True),
            r"jump near x = 0\.5",
        ),
        (bw.AdvectionDiffusion(SQUARE, boundary=bw.Dirichlet(SMOOTH)), "differ where they meet"),
        (
            bw.AdvectionDiffusion((0, 1), initial=bw.Input(1, 2, 1), time=(0, 1)),
            "no admissible initial meets",
        ),
    ],
)
@pytest.mark.parametrize("method", ["linear", "paper"])
def test_refusals_name_the_cause(problem, message, method):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.build(problem, 1e-2, method)


def test_counts_more_sensors_than_could_be_solved_for():
    counted = bw.count("poisson-1d", m=100_000, p=1000)
    assert counted.branch.size >= 10**8
    assert counted.budget.total < 1e-6


def test_iteration_takes_a_side_with_more_sensors_than_the_solver_resolves():
    top = bw.Dirichlet(bw.Input(0, 1, slope=7, curvature=170))
    sides = {"left": "neumann", "right": "neumann", "bottom": "dirichlet", "top": top}
    problem = bw.AdvectionDiffusion(((0, 1), (0, 1)), boundary=sides)
    with pytest.raises(bw.BranchworkError, match=r"sensors on the top side.*`curvature`"):
        bw.build(problem, tol=1e-2, method="linear", trunk="hat")
    model = bw.build(problem, tol=1.2e-2)
    assert model.method == "iteration"

    # The side's values have a slope at both corners. Their cosine series gives the solution.
    x, y = np.mgrid[0:1:21j, 0:0.999:21j].reshape(2, -1)
    k = np.pi * np.arange(1, 4000, 2)[:, None]
    decay = np.exp(k * (y - 1)) * (1 - np.exp(-2 * k * y)) / (1 - np.exp(-2 * k))
    exact = y / 2 - (4 / k**2 * np.cos(k * x) * decay).sum(axis=0)
    predicted = model.predict(model.sensors[:, 0], np.c_[x, y])
    assert abs(predicted - exact).max() <= model.budget.total <= 1.2e-2


def test_waves_at_a_mask_are_refused_from_their_first_error():
    problem = bw.AdvectionDiffusion(
        ((0, 1), (0, 1)), source=bw.Input(0, 8, over="scalar"), mask="1.3 - x - y"
    )
    with pytest.raises(bw.BranchworkError, match="waves to follow the boundary"):
        bw.build(problem, tol=1e-3, method="bochner-riesz")
