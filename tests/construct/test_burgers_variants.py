import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from containing import operator_of, read
from hypothesis import given
from hypothesis import strategies as st
from plain import assert_is_relu_network
from reference import CASES, problem_of

import branchwork as bw
from branchwork.circuits import direct
from branchwork.construct.burgers import data, kernel
from branchwork.construct.burgers.estimated import feynman_kac
from branchwork.construct.burgers.proved.upsampling import lebesgue
from branchwork.construct.planning import sensing
from branchwork.numerics.axes import Line

GENTLE = bw.Input(-0.5, 0.5, slope=1, curvature=2, mean=0)
ANY_MEAN = replace(GENTLE, mean=None)
WAVE, HUMP = "0.3*sin(x + 1) + 0.2*cos(2*x)", "0.5*sin(pi*x/2)"
GRADIENT = {"initial_x": "0.3*sin(x) + 0.15*cos(x + 2*y)", "initial_y": "0.3*cos(x + 2*y)"}
SIDES = {"left": bw.Dirichlet("0.5*sin(3*t)"), "right": bw.Dirichlet(0)}

# Each problem, with inputs that no probe resembles.
PROBLEMS = {
    "dirichlet": (bw.Burgers(0.2, 0.4, ANY_MEAN, "x*t", (0, 2), SIDES), {"initial": HUMP}),
    "dirichlet in time": (bw.Burgers(0.3, (0, 0.4), ANY_MEAN, 0, (0, 2), SIDES), {"initial": HUMP}),
    "forced": (bw.Burgers(0.5, 1.0, ANY_MEAN, "t*cos(x)"), {"initial": "0.2 + 0.3*sin(x)"}),
    "forcing": (
        bw.Burgers(0.5, (0, 0.5), WAVE, replace(ANY_MEAN, over="space-time")),
        {"forcing": "0.1 + 0.4*sin(2*x - t)"},
    ),
    "line": (
        bw.Burgers(0.3, 0.5, ANY_MEAN, bw.Input(0, 1, over="scalar"), (-1, 2), "open"),
        {"initial": "-0.5*tanh(2*x)", "forcing": 0.8},
    ),
    "in time": (bw.Burgers(0.4, (0, 1), GENTLE), {"initial": WAVE}),
    "2d": (bw.Burgers(0.5, 0.5, (GENTLE, GENTLE)), GRADIENT),
}
PROBLEMS["2d in time"] = replace(PROBLEMS["2d"][0], time=(0, 0.3)), PROBLEMS["2d"][1]
ROUGH = replace(PROBLEMS["2d"][0], initial=(replace(GENTLE, curvature=None),) * 2)
METHODS = {
    "dirichlet": ["shared-exp", "windowed", "rational"],
    "dirichlet in time": ["shared-exp"],
    "forced": ["strang", "quasi-monte-carlo"],
    "forcing": ["strang"],
    "line": ["strang", "monte-carlo"],
    "in time": ["shared-exp", "windowed", "rational"],
    "2d": ["bilinear", "windowed", "rational"],
    "2d in time": ["bilinear"],
}


def nodal(counted, *readings):
    """The branch's values with its gadgets, by NumPy, which spares compiling."""
    return direct.values(counted.branch.graph, readings, gadgets=True)[0]


def error_of(model, problem):
    """At random points, and at the domain's corners."""
    low, high = model.domain.low, model.domain.high
    points = np.r_[np.random.default_rng(0).uniform(low, high, (60, len(low))), [low, high]]
    points[:, -1] = points[:, -1].round(1).clip(low[-1], high[-1])  # few times, for the solver
    return abs(model.predict(read(model, problem), points) - bw.solve(problem, points, 1e-4)).max()


@cache
def built(name, method):
    return bw.build(PROBLEMS[name][0], 0.1 if "2d" in name else 0.04, method)


@pytest.mark.parametrize(("name", "method"), [(k, x) for k in METHODS for x in METHODS[k]])
def test_each_is_a_relu_network_that_keeps_its_budget_on_unseen_inputs(name, method):
    (problem, values), model = PROBLEMS[name], built(name, method)
    assert (model.method, model.budget.kind) == (method, "estimated")
    error = error_of(model, problem.substitute(**values))
    assert model.budget.total / 50 < error <= model.budget.total <= 0.1

    sizes = {"m": 49 if "2d" in name else 12, "p": 9, "paths": 8 if "carlo" in method else None}
    small, rng = bw.count(problem, 10, method, **sizes), np.random.default_rng(1)
    readings = [rng.uniform(0, 0.3, (1, *x.shape)) for x in small.branch.graph.inputs]
    fused = nodal(small, *(x[0] for x in readings))
    assert_is_relu_network(small.branch, readings, fused, atol=1e-8)


@pytest.mark.parametrize("name", ["dirichlet/3", "forced/2", "2d/1"])
def test_reference_cases_to_one_per_cent(name):
    case = next(x for x in CASES if x["id"] == f"reference/burgers_{name}")
    problem, tol = problem_of(case), abs(np.array(case["values"])).max() / 100
    model = bw.build(operator_of(problem), tol)
    found = model.predict(read(model, problem), np.array(case["points"]))
    assert abs(found - case["values"]).max() <= model.budget.total <= tol


def test_averaging_sensors_admit_an_initial_value_that_jumps_anywhere():
    problem = replace(PROBLEMS["dirichlet"][0], initial=bw.Input(0, 0.5, interpolation="average"))
    counted = bw.count(problem, 0.02)
    readings = 0.5 * np.clip(0.37 * counted.m - np.arange(counted.m), 0, 1)
    step = problem.substitute(initial=bw.Piecewise([0.74], [0.5, 0]))
    truth = bw.solve(step, np.linspace(0, 2, counted.p), 1e-3)
    assert abs(nodal(counted, readings) - truth).max() <= counted.budget.total <= 0.02


def test_sensors_that_read_means_over_balls():
    problem = replace(PROBLEMS["forced"][0], initial=replace(ANY_MEAN, radius=0.01))
    counted = bw.count(problem, 0.08)
    x, nodes = (np.linspace(-np.pi, np.pi, n, endpoint=False) for n in (counted.m, counted.p))
    readings = 0.5 * np.sin(2 * x) * np.sinc(0.02 / np.pi)
    truth = bw.solve(problem.substitute(initial="0.5*sin(2*x)"), nodes, 1e-3)
    assert abs(nodal(counted, readings) - truth).max() <= counted.budget.total <= 0.08


@pytest.mark.parametrize("method", ["bilinear", "windowed"])
def test_with_no_bound_on_the_curvature_a_curl_in_the_readings_is_removed(method):
    problem, values = PROBLEMS["2d"]
    counted = bw.count(ROUGH, method=method, m=64**2, p=8**2)
    x, y = np.meshgrid(*[np.linspace(-np.pi, np.pi, 64, endpoint=False)] * 2, indexing="ij")
    field = problem.substitute(**values)
    u, v = (field.slots[name](x=x, y=y) for name in values)
    found, swirled = nodal(counted, u, v), nodal(counted, u + np.sin(y) / 9, v - np.cos(x) / 9)
    truth = bw.solve(field, (x[::8, 0], y[0, ::8]), 1e-4)
    assert abs(found - truth).max() < 0.05
    assert abs(found - swirled).max() < 1e-12


@pytest.mark.parametrize(("method", "order", "m"), [("paper", 1, 64), ("shared-exp", 2, 16)])
def test_few_sensors_with_an_inner_grid_that_converges_at_its_order(method, order, m):
    sides = dict.fromkeys(SIDES, bw.Dirichlet(0.1))
    problem = bw.Burgers(0.2, 0.3, bw.Input(0, 1, sensors=3), 0, (0, 1), sides)
    points = np.linspace(0, 1, 5)
    truth = bw.solve(problem.substitute(initial="1 - 0.9*abs(2*x - 1)"), points, 1e-7)
    networks = (bw.count(problem, method=method, m=n, p=5, levels=20) for n in (m, 4 * m))
    coarse, fine = (abs(nodal(one, np.array([0.1, 1, 0.1])) - truth).max() for one in networks)
    assert np.log2(coarse / fine) / 2 == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(
    ("forcing", "impulse"),
    [("0.13 + 0.5*cos(64*pi*t)", 0.13), ("100*exp(-((t - 0.2345)/0.003)^2)", 0.3 * np.sqrt(np.pi))],
)
def test_a_fixed_forcing_is_averaged_over_each_step(forcing, impulse):
    counted = bw.count(bw.Burgers(0.5, 1.0, replace(ANY_MEAN, sensors=4), forcing), 0.02)
    assert abs(nodal(counted, np.full(4, 0.1)) - (0.1 + impulse)).max() <= counted.budget.total


def test_a_square_wave_with_one_period_in_each_inner_cell_is_charged():
    steps = bw.Input(-0.8, 0.8, sensors=80, interpolation="constant")
    problem = bw.Burgers(0.05, 0.05, steps, 0, (0, 1), dict.fromkeys(SIDES, bw.Dirichlet(0.1)))
    coarse, fine = (bw.count(problem, method="shared-exp", m=m, p=257) for m in (40, 320))
    wave = np.tile([0.8, -0.8], 40) * np.repeat([1, -1], 40)
    error = abs(nodal(coarse, wave) - nodal(fine, wave)).max()
    assert 0.02 < error <= coarse.budget.parts["discretisation"]


def test_shared_exp_in_the_plane_is_proved():
    # Along a diagonal, a wave solves the 1D equation at twice the time.
    spec = bw.Input(0, 0.8, slope=0.4, curvature=0.4, mean=0.4)
    counted = bw.count(bw.Burgers(0.5, 0.5, (spec, spec)), 0.05, "shared-exp")
    m, p = math.isqrt(counted.m // 2), math.isqrt(counted.p)
    sensors, nodes = (np.linspace(-np.pi, np.pi, n, endpoint=False) for n in (m, p))
    wave = 0.4 + 0.4 * np.sin(sensors[:, None] + sensors)
    sums = (nodes[:, None] + nodes + np.pi).ravel() % (2 * np.pi) - np.pi
    truth = bw.solve(bw.Burgers(0.5, 1.0, "0.4 + 0.4*sin(x)"), sums, 1e-6)[:, None]
    assert counted.budget.kind == "proved"
    branch = counted.budget.total - counted.budget.parts["trunk"]
    assert abs(nodal(counted, wave, wave) - truth).max() <= branch <= 0.05


def test_fast_dirichlet_data_are_not_aliased():
    sides = {"left": bw.Dirichlet("0.4*cos(40*pi*t)"), "right": bw.Dirichlet(0)}
    problem = bw.Burgers(0.2, 0.4, bw.Input(0, 0.4, sensors=2), 0, (0, 1), sides)
    counted = bw.count(problem, 0.02)
    truth = bw.solve(problem.substitute(initial="0.4*(1 - x)"), np.linspace(0, 1, counted.p), 2e-3)
    assert abs(nodal(counted, np.array([0.4, 0])) - truth).max() <= counted.budget.total


def test_growth_is_that_of_a_flow_which_a_forcing_holds_in_compression():
    # u = −qx is steady under f = q²x, and a change in it grows as exp(qt).
    problem = bw.Burgers(1e-3, 0.5, bw.Input(-1, 1, slope=1), "sin(2*x)/2")
    inputs = {"initial": sensing.admissible(problem.slots["initial"], 8)}
    assert np.exp(0.5) < data.growth(problem, inputs, 1.25) < 1.6 * np.exp(0.5)


def test_a_field_with_a_curl_is_refused_also_after_saving(tmp_path):
    built("2d", "bilinear").save(tmp_path / "plane.bw")
    model = bw.load(tmp_path / "plane.bw")
    problem, values = PROBLEMS["2d"]
    good = read(model, problem.substitute(**values))
    swirl = read(model, problem.substitute(initial_x="0.05*sin(y)", initial_y=0))
    np.testing.assert_array_equal(model.predict(good), built("2d", "bilinear").predict(good))
    both = {name: np.array([good[name], swirl[name]]) for name in good}
    assert model.unfamiliar(both).tolist() == [False, True]
    with pytest.raises(bw.BranchworkError, match=r"Sample 1 .* curl"):
        model.predict(both)


def test_an_initial_value_that_misses_the_boundary_data_is_refused_if_time_starts_at_zero():
    model = built("dirichlet in time", "shared-exp")
    with pytest.raises(bw.BranchworkError, match=r"left end value is 0\.2.* starts later"):
        model.predict(np.full(model.m, 0.2))


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (bw.Burgers(0.5, 1, (replace(GENTLE, sensors=8),) * 2), {}, "trigonometric"),
        (bw.Burgers(0.5, 1, (ANY_MEAN,) * 2), {"method": "bilinear"}, "fixed mean"),
        (bw.Burgers(0.01, 1, (GENTLE,) * 2), {"method": "paper"}, "viscosity above"),
        (bw.Burgers(1, (0, 1), bw.Input(0, 1, sensors=4, interpolation="constant")), {}, "later"),
        (bw.Burgers(1, (0, 1), bw.Input(1, 2, 1), boundary="dirichlet"), {}, "solution jumps"),
        (PROBLEMS["dirichlet"][0], {"method": "paper", "m": 2}, "too coarse"),
        (PROBLEMS["line"][0], {"method": "monte-carlo", "tol": 0.04, "paths": 2}, "of 2 paths"),
    ],
)
def test_refusals_name_the_remedy(problem, options, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.count(problem, **options or {"p": 16})


@pytest.mark.parametrize("name", ["dirichlet", "forced", "line", "2d", "space-time"])
def test_named_problems_have_networks(name):
    assert bw.count(f"burgers-{name}", 0.05).budget.total <= 0.05


@given(st.floats(0.01, 3), st.floats(-9, 9), st.integers(3, 40))
def test_kernel_weights_sum_to_one_and_hats_keep_the_first_moment(width, place, cells):
    offsets = (np.arange(cells) / cells * 40 - place + 20) % 40 - 20
    hats = kernel.over_hats(offsets, 40, width)
    assert kernel.over_cells(offsets, 40, width).sum() == pytest.approx(1)
    assert hats.sum() == pytest.approx(1)
    assert cells < 8 or hats @ offsets == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("quasi", [False, True])
def test_paths_have_the_covariance_of_brownian_motion(quasi):
    paths, times = feynman_kac.brownian(2**14, 5, quasi), np.linspace(0, 1, 6)
    covariance = np.minimum.outer(times, times)
    np.testing.assert_allclose(np.cov(paths.T), covariance, atol=0.002 if quasi else 0.04)


@pytest.mark.parametrize("nodes", [3, 11, 101])
def test_interpolation_enlarges_errors_by_no_more_than_its_bound(nodes):
    weights = Line.even(nodes, 0, 1, True, "fourier").matrix(np.linspace(0, 1 / nodes, 101))
    assert lebesgue(nodes) - 1.1 < abs(weights).sum(axis=1).max() <= lebesgue(nodes)
