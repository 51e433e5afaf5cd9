"""Steady problems on an interval with a reaction, Robin sides, varying data or several inputs."""

import numpy as np
import pytest
from plain import assert_is_relu_network
from scipy.linalg import solve_banded

import branchwork as bw
from branchwork.circuits import direct
from branchwork.construct.steady.coefficients import PanelTable
from branchwork.construct.steady.green import FIELDS, GreenBounds

CELLS = 12_000
X = np.linspace(0, 1, CELLS + 1)
MIDDLES = (X[1:] + X[:-1]) / 2
DEFAULTS = {"diffusion": 1, "velocity": 0, "reaction": 0, "source": 0}


def exact(sides, **fields):
    """At `X`, by fine linear elements. The fields are values at `MIDDLES`, or numbers."""
    d, a, c, f = (np.broadcast_to((DEFAULTS | fields)[name], CELLS) for name in FIELDS)
    h, bands, load = 1 / CELLS, np.zeros((3, CELLS + 1)), np.convolve(f, [0.5, 0.5]) / CELLS
    bands[0, 1:], bands[2, :-1] = -d / h + a / 2 + c * h / 6, -d / h - a / 2 + c * h / 6
    bands[1] = np.r_[d / h - a / 2 + c * h / 3, 0] + np.r_[0, d / h + a / 2 + c * h / 3]
    for end, side in zip((0, -1), sides, strict=True):
        weight, beta = (1e30, 1) if isinstance(side, bw.Dirichlet) else (d[end], side.beta)
        bands[1, end] += weight * beta
        load[end] += weight * side.value
    scale = bands[1].copy()  # of the rows, so that pivoting is not misled by the penalty
    bands[0, 1:] /= scale[:-1]
    bands[2, :-1] /= scale[1:]
    bands[1] = 1
    return solve_banded((1, 1), bands, load / scale)


def problem_of(sides, **fields):
    return bw.AdvectionDiffusion(
        (0, 1), boundary=dict(zip(("left", "right"), sides, strict=True)), **fields
    )


def predicted(counted, *readings):
    """At `X`, with the gadgets, by NumPy: that spares compiling a network that runs once."""
    (values,) = direct.values(counted.branch.graph, readings, gadgets=True)
    return np.interp(X, np.linspace(0, 1, counted.p), values)


def layers(values):
    return np.repeat(values, CELLS // len(values))


def test_a_flow_that_spreads_from_any_of_its_cells():
    sides, flow = [bw.Dirichlet()] * 2, bw.Input(-15, 15, sensors=6, interpolation="constant")
    problem = problem_of(sides, velocity=flow, reaction=1, source="100*exp(-((x-0.3)/0.05)^2)")
    counted, source = bw.count(problem, 0.1, p=301), 100 * np.exp(-(((MIDDLES - 0.3) / 0.05) ** 2))
    assert (counted.method, counted.budget.kind) == ("elimination", "proved")
    for k in range(1, 6):
        v = np.where(np.arange(6) < k, -15.0, 15.0)
        truth = exact(sides, velocity=layers(v), reaction=1, source=source)
        assert abs(predicted(counted, v) - truth).max() <= counted.budget.total <= 0.1


def test_a_wall_whose_last_layer_insulates():
    wall = bw.Input(1, 100, sensors=12, interpolation="constant")
    counted = bw.count(problem_of([bw.Dirichlet(1), bw.Robin(10)], diffusion=wall), 1e-2)
    a = np.r_[[100.0] * 11, 1]
    resistance = np.r_[0, np.cumsum(1 / (12 * a))]
    error = predicted(counted, a)[::1000] - (1 - resistance / (resistance[-1] + 1 / 10))
    assert (counted.p, counted.budget.kind) == (13, "proved")
    assert abs(error).max() <= counted.budget.total <= 1e-2


def random_case(seed):
    """Sides, and for each field its limits and whether it is an input. One coefficient is."""
    rng = np.random.default_rng(seed)
    kinds = [bw.Dirichlet, bw.Neumann, lambda g: bw.Robin(0.2, g), lambda g: bw.Robin(300, 300 * g)]
    sides = [kinds[k](float(rng.choice([0, 1, -2]))) for k in rng.integers(4, size=2)]
    limits = {
        "diffusion": [(1, 1), (0.3, 1), (0.2, 6)][rng.integers(3)],
        "velocity": [(0, 0), (-2, 1), (1, 4), (-3, -3)][rng.integers(4)],
        "reaction": [(0, 0), (0, 5), (2, 3), (40, 60)][rng.integers(4)],
        "source": [(0, 0), (1, 1), (-3, 8)][rng.integers(3)],
    }
    if all(isinstance(side, bw.Neumann) for side in sides):
        limits["reaction"] = 2, 3
    inputs = {name for name in FIELDS if rng.random() < 0.4} | {FIELDS[rng.integers(3)]}
    return rng, sides, limits, inputs | {"reaction"} if len(inputs) < 2 else inputs


def check_random_case(seed, samples=3):
    """The largest ratio of error to budget, on inputs at the corners of their box."""
    rng, sides, limits, inputs = random_case(seed)
    kind, fields = ["constant", "linear"][seed % 2], {}
    for name, (low, high) in limits.items():
        fields[name] = f"{low} + {high - low}*" + ["(x < 0.5)", "sin(4*x)^2"][rng.integers(2)]
        if name in inputs:
            fields[name] = bw.Input(low, high, sensors=4, interpolation=kind)
    problem = problem_of(sides, **fields)
    sizes = {"m": int(rng.choice([8, 60, 300])), "p": int(rng.choice([5, 41, 201]))}
    counted, ratio = bw.count(problem, method="elimination", **sizes), 0
    green = GreenBounds.on(problem, 4)
    assert counted.budget.kind == "proved"
    for _ in range(samples):
        readings = {name: rng.choice(limits[name], 4).astype(float) for name in problem.inputs}
        values = {
            name: slot.lines()[0].matrix(MIDDLES) @ readings[name]
            if name in readings
            else slot(x=MIDDLES)
            for name, slot in problem.slots.items()
            if name in FIELDS
        }
        truth, slack = exact(sides, **values), 1e-6 * max(green.size, 1)
        assert (
            green.envelope.low - slack <= truth.min() <= truth.max() <= green.envelope.high + slack
        )
        assert abs(np.diff(truth)).sum() <= green.envelope.variation + slack
        assert abs(np.diff(truth)).max() * CELLS <= green.slope + slack
        error = abs(predicted(counted, *readings.values()) - truth).max()
        ratio = max(ratio, error / (counted.budget.total + slack))
    return ratio


@pytest.mark.parametrize("seed", range(12))
def test_every_bound_holds_at_corners_of_the_input_box(seed):
    assert check_random_case(seed) <= 1


@pytest.mark.parametrize("sides", [(bw.Dirichlet(), bw.Neumann()), (bw.Robin(2), bw.Dirichlet())])
def test_the_bound_on_the_greens_function_is_attained(sides):
    fields = {"velocity": bw.Input(-3, 2, slope=1), "reaction": bw.Input(0, 1, slope=1)}
    green, peaks = GreenBounds.on(problem_of(sides, **fields), 2), []
    for place in range(50, CELLS, 700):
        spreading, point = np.where(np.arange(CELLS) < place, -3, 2), np.arange(CELLS) == place
        peaks.append(exact(sides, velocity=spreading, source=CELLS * point).max())
    assert 0.85 * green.peak < max(peaks) <= green.peak


def test_point_sensors_and_a_side_that_is_an_input():
    rate = bw.Input(0, 10, slope=20, curvature=200)
    problem = problem_of([bw.Dirichlet(bw.Input(0, 1)), bw.Robin(1)], reaction=rate, source="3*x")
    counted = bw.count(problem, 1e-2, m=60)
    readings = {"reaction": 5 + 4 * np.sin(5 * np.linspace(0, 1, 60)), "left": np.array(0.7)}
    found = predicted(counted, *map(readings.get, problem.inputs))
    fields = {"reaction": 5 + 4 * np.sin(5 * MIDDLES), "source": 3 * MIDDLES}
    error = abs(found - exact([bw.Dirichlet(0.7), bw.Robin(1)], **fields)).max()
    assert counted.budget.kind == "proved"
    assert counted.budget.total / 100 < error <= counted.budget.total <= 1e-2


def test_it_is_a_relu_network_of_the_counted_size():
    problem = problem_of([bw.Neumann(1), bw.Dirichlet()], reaction=bw.Input(0, 2, sensors=3))
    counted = bw.count(problem, m=6, p=4, levels=8)
    assert counted.method == "elimination"
    assert_is_relu_network(counted.branch, [np.random.default_rng(0).uniform(0, 2, (2, 3))])


@pytest.mark.parametrize(
    ("source", "integral"),
    [
        ("1 + 1e6*exp(-((x - 0.61237)/1e-6)^2)", 1 + np.sqrt(np.pi)),
        ("1e7*(abs(x - 0.3001) < 5e-8)", 1),
        ("sqrt(x)", 2 / 3),
        (bw.Piecewise([0.25], ["x^2", 2]), 1.5 + 1 / 192),
    ],
)
def test_a_table_finds_what_lies_between_its_first_points(source, integral):
    table = PanelTable.of(bw.AdvectionDiffusion((0, 1), source=source), "source")
    assert table.proved
    assert abs(table.cell_means(np.array([0.0, 1]))[0] - integral) <= table.misfit + 1e-9 < 1e-3


def test_a_python_function_is_known_by_its_samples_only():
    problem = bw.AdvectionDiffusion((0, 1), 1, bw.Input(0, 1, sensors=2), source=np.cos)
    budget = bw.count(problem, 1e-2).budget
    assert budget.kinds["discretisation"] == "estimated"
    assert "source" in budget.note
