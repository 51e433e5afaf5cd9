"""The iteration on the inputs that are hardest for it, before `build` has checked or refined it."""

import numpy as np
import pytest
from numpy import exp, pi, sin
from scipy.integrate import quad
from scipy.special import erfc

import branchwork as bw
from branchwork.construct.build import assemble
from branchwork.construct.choice import choose
from branchwork.construct.design import Request
from branchwork.construct.iterative.discretisation.sites import GAMMA, TimeStages
from branchwork.construct.iterative.runs import SchemeRuns
from branchwork.model.domain import Box, Mask
from branchwork.numerics.axes import Line

X = np.linspace(0, 1, 33)
BOX = ((-1, 1), (-1, 1))
RATE = bw.Input(0, 2, over="scalar")


def designed(problem, tol, method="iteration"):
    return assemble(problem, *choose(Request(problem, tol), method)[0])


def assert_within(model, readings, points, truth):
    assert abs(model.predict(readings, points) - truth).max() <= model.budget.total


def test_barriers_of_a_free_flow_are_those_of_the_flow_that_spreads():
    """The largest solution of −u″ + v·u′ = 1 over |v| ≤ 6 has v = 6·sign(x − ½) against it."""
    problem = bw.AdvectionDiffusion((0, 1), velocity=bw.Input(-6, 6, slope=1), source=1)
    barriers = SchemeRuns.of(problem, False).barriers
    highest = (exp(3) - 1 - 3) / 36
    assert barriers.extent[1] == pytest.approx(highest, rel=0.01)
    assert barriers.stability("source") == pytest.approx(highest, rel=0.01)


@pytest.mark.parametrize(("sides", "rate"), [("neumann", 4), ("dirichlet", 4 - 0.3 * pi**2)])
def test_stability_is_gronwalls_less_what_the_sides_take(sides, rate):
    initial = bw.Input(0, 1, sensors=3)
    problem = bw.AdvectionDiffusion(
        (0, 1), 0.3, nonlinearity="-4*u*(1 - u)", boundary=sides, initial=initial, time=1
    )
    assert (
        exp(rate) <= SchemeRuns.of(problem, False).barriers.stability("initial") < 1.5 * exp(rate)
    )


def test_stages_keep_each_steps_integral_and_are_exact_for_lines():
    line, stages = Line.even(41, 0, 2, False, "linear"), TimeStages(2.0, 5)
    readings = np.random.default_rng(0).random(41)
    first, second = (stages.from_readings(line) @ readings).reshape(5, 2).T
    means = (readings[1:] + readings[:-1]).reshape(5, 8).mean(axis=1) / 2
    np.testing.assert_allclose((1 - GAMMA) * first + GAMMA * second, means)
    times, weights = stages.from_values(np.array([0.3]))
    np.testing.assert_allclose(
        weights @ times, 0.4 * np.add.outer(range(5), [GAMMA, 1]).ravel(), 1e-7
    )


def test_a_rate_that_waves_in_time_does_not_alias():
    rate = bw.Input(0, 1, over="time", slope=30)
    problem = bw.AdvectionDiffusion((0, 1), 0.05, reaction=rate, initial="sin(pi*x)", time=1.0)
    model = designed(problem, 3e-2)
    periods = np.c_[[*range(1, 41), model.details["steps"]]]
    heights = np.minimum(0.47, 29 / (2 * pi * periods))
    waves = 0.47 - heights * sin(2 * pi * periods * model.sensors[:, 0])
    assert_within(model, waves, [0.5], exp(-0.05 * pi**2 - 0.47))


def test_a_side_that_zigzags_within_the_steps():
    """Duhamel's sum over the kinks, on a half-line: the far side is too far to matter."""
    sides = {"left": bw.Dirichlet(bw.Input(0, 1, over="time", slope=5)), "right": "neumann"}
    model = designed(bw.AdvectionDiffusion((0, 1), 0.05, 0, RATE, boundary=sides, time=1), 3e-2)
    t, x = np.linspace(0, 1, 2001), np.geomspace(1e-3, 0.3, 20)
    periods = np.c_[np.geomspace(0.5, 8, 24)] / model.details["steps"]
    waves = 5 * abs((t + periods / 2) % periods - periods / 2)
    kinks, age = np.diff(np.diff(waves) / t[1], prepend=0), np.c_[1 - t[:-1]]
    z = x / np.sqrt(0.2 * age)
    truth = kinks @ (age * ((1 + 2 * z**2) * erfc(z) - 2 * z * exp(-(z**2)) / pi**0.5))
    readings = [np.interp(model.sensors["left"][:, 0], t, wave) for wave in waves]
    assert_within(model, {"left": readings, "reaction": np.zeros(24)}, x, truth)


def test_a_flow_that_spreads_from_any_place():
    flow = bw.Input(-15, 15, sensors=6, interpolation="constant")
    source = "100*exp(-((x - 0.3)/0.05)^2)"
    problem = bw.AdvectionDiffusion((0, 1), velocity=flow, reaction=1, source=source)
    flows = np.where(np.arange(6) < np.c_[1:6], -15.0, 15.0)
    pieces = (bw.Piecewise(np.arange(1, 6) / 6, list(v)) for v in flows)
    truth = [bw.solve(problem.substitute(velocity=v), X, 1e-5) for v in pieces]
    assert_within(designed(problem, 0.1), flows, X, truth)


def test_one_insulating_layer_anywhere_in_a_wall():
    layers = bw.Input(1, 100, sensors=12, interpolation="constant")
    sides = {"left": bw.Dirichlet(1), "right": bw.Robin(10)}
    model = designed(bw.AdvectionDiffusion((0, 1), layers, boundary=sides), 1e-2)
    walls = np.r_[100 - 99 * np.eye(12), 1 + 99 * np.eye(12)]
    resistance = np.c_[np.zeros(24), np.cumsum(1 / (12 * walls), axis=1)]
    truth = 1 - resistance / (resistance[:, -1:] + 1 / (10 * walls[:, -1:]))
    assert_within(model, walls, np.linspace(0, 1, 13), truth)


def test_a_conservative_flow_that_jumps_puts_a_kink_in_the_solution():
    """The flux 8u − u′ on the left is the flux −u′ on the right."""
    sides = {"left": bw.Dirichlet(bw.Input(0, 1)), "right": "dirichlet"}
    flow = bw.Piecewise([0.3], [8, 0])
    problem = bw.AdvectionDiffusion((0, 1), velocity=flow, boundary=sides, conservative=True)
    x, flux = np.linspace(0, 1, 1001), exp(2.4) / (0.7 + np.expm1(2.4) / 8)
    truth = np.where(x < 0.3, flux / 8 + (1 - flux / 8) * exp(8 * x), flux * (1 - x))
    assert_within(designed(problem, 1e-2), np.array(1.0), x, truth)


def test_the_budget_of_a_constant_solution_covers_rounding():
    diffusion = bw.Input(0.05, 0.75, sensors=3)
    problem = bw.AdvectionDiffusion((0, 3), diffusion, 0, 0.016, 0.044, boundary="periodic")
    assert_within(designed(problem, 1e-2), [0.05, 0.75, 0.3], X, 2.75)


def growing(nonlinearity, low):
    initial = bw.Input(low, 1, slope=2, curvature=4)
    return bw.AdvectionDiffusion(
        (0, 1), 0.01, nonlinearity=nonlinearity, time=1, boundary="neumann", initial=initial
    )


@pytest.mark.parametrize(("rate", "tol"), [(3, 1e-2), (8, 5e-2)])
def test_logistic_growth_from_small_constants(rate, tol):
    model, c = designed(growing(f"-{rate}*u*(1 - u)", 0), tol), np.c_[np.geomspace(1e-6, 1, 31)]
    assert_within(model, c * np.ones(model.m), [0.5], c / (c + (1 - c) * exp(-rate)))


def test_growth_from_an_unstable_state_inside_the_range():
    model = designed(growing("4*((u - 0.1)^3 - (u - 0.1))", -0.9), 5e-2)
    c = np.c_[np.outer([-1, 1], np.geomspace(1e-5, 0.9, 16)).ravel()]
    truth = 0.1 + c / np.sqrt(c**2 + (1 - c**2) * exp(-8))
    assert_within(model, 0.1 + c * np.ones(model.m), [0.5], truth)


def test_a_source_far_narrower_than_the_cells():
    source = "1e4/sqrt(pi)*exp(-((x - 0.3373)/1e-4)^2)"
    model = designed(bw.AdvectionDiffusion((0, 1), reaction=RATE, source=source), 1e-3)
    x = np.r_[X, 0.3373]
    assert_within(model, np.array(0.0), x, np.minimum(x * (1 - 0.3373), 0.3373 * (1 - x)))


def test_a_short_pulse_is_followed_or_refused():
    def heated(width):
        source = f"exp(-((t - 0.337)/{width})^2)/{width}"
        return bw.AdvectionDiffusion((0, 1), 1, 0, RATE, source, boundary="neumann", time=1)

    truth = quad(lambda t: exp(2 * (t - 1) - ((t - 0.337) / 0.01) ** 2) / 0.01, 0.2, 0.5)[0]
    assert_within(designed(heated(0.01), 2e-2), np.array(2.0), [0.5], truth)
    with pytest.raises(bw.BranchworkError, match=r"narrow.*t = 0\.337"):
        bw.count(heated(1e-6), 2e-2)


def test_an_unreachable_tolerance_is_refused_with_one_that_can_be_met():
    with pytest.raises(bw.BranchworkError, match="tolerance that can be met"):
        bw.count("reaction-2d", 1e-5, "iteration")


@pytest.mark.parametrize(("size", "squeeze"), [(1, 1), (0.5, 1), (1, 9)])
def test_poisson_on_an_ellipse_up_to_its_edge(size, squeeze):
    mask, source = f"{size} - x^2 - {squeeze}*y^2", bw.Input(0, 4, sensors=2)
    model = designed(bw.AdvectionDiffusion(BOX, mask=mask, source=source), 1e-2, "auto")
    points = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    height = size - points**2 @ [1, squeeze]
    assert_within(
        model, np.full(4, 4.0), points[height > 0], 2 * height[height > 0] / (1 + squeeze)
    )


def test_a_saved_model_answers_only_inside_its_mask(tmp_path):
    problem = bw.AdvectionDiffusion(BOX, reaction=RATE, source=4, mask="x^2 + y^2 < 0.81")
    designed(problem, 5e-2).save(tmp_path / "disc.bw")
    model, rate = bw.load(tmp_path / "disc.bw"), np.array(0.0)
    assert_within(model, rate, [[0, 0], [0.9, 0]], [0.81, 0])
    with pytest.raises(bw.BranchworkError, match=r"Point 1, at \(0.8, 0.8\), is outside"):
        model.predict(rate, [[0, 0], [0.8, 0.8]])
    outside = (model.points**2).sum(axis=1) > 0.81 + 1e-5
    np.testing.assert_array_equal(np.isnan(model.predict(rate)).ravel(), outside)


@pytest.mark.parametrize(
    "mask", ["x < 0 or y > 0", lambda x, y: (x < 0) | (y > 0), [[1, 1], [0, 1]]]
)
def test_every_kind_of_mask_keeps_its_inside_and_its_edge(mask):
    problem = bw.AdvectionDiffusion(BOX, source=1, mask=mask, time=(0, 1))
    domain = Box.of(problem.output_axes, Mask.of(problem))
    points = [[-1, -1, 0], [0, -0.5, 1], [1, 0, 1], [0.5, 0.5, 1], [0.01, -0.01, 1], [1, -1, 0]]
    assert domain.keeps(points).tolist() == [True] * 4 + [False] * 2
