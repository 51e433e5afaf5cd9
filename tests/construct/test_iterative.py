"""Transport networks against manufactured solutions, which share nothing with any solver."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import cos, exp, pi, sin
from plain import assert_is_relu_network
from reference import CASES, problem_of, with_readings
from scipy import sparse

import branchwork as bw
from branchwork.circuits import recording as rec
from branchwork.circuits.network import Network
from branchwork.construct.build import as_request, assemble
from branchwork.construct.choice import choose
from branchwork.construct.iterative.discretisation import dissection
from branchwork.construct.planning import probes
from branchwork.construct.planning.estimation import RefinementEstimate
from branchwork.problems.loading import as_problem

SQUARE = ((0, 1), (0, 1))
BUMP = "10*sin(pi*x)*sin(pi*y)"


def smooth(low, high, **options):
    return bw.Input(low, high, slope=2 * (high - low), curvature=8 * (high - low), **options)


def wavy(low, high, phase=0.0):
    """A function of the plane that `smooth` admits."""
    return lambda x, y: low + (high - low) * (1 + sin(3 * x - 2 * y + phase)) / 2


def slope(f, axis):
    def derivative(*at):
        before, after = ([x + d * (k == axis) for k, x in enumerate(at)] for d in (-1e-4, 1e-4))
        return (f(*after) - f(*before)) / 2e-4

    return derivative


def source_for(u, diffusion=lambda x, y: 1, **known):
    """The source that makes `u` the steady solution, with coefficients named as their slots."""

    def source(x, y):
        total = known["reaction"](x, y) * u(x, y) if "reaction" in known else 0
        for axis, flow in enumerate(("velocity_x", "velocity_y")):
            du = slope(u, axis)
            total = total - slope(lambda x, y, du=du: diffusion(x, y) * du(x, y), axis)(x, y)
            total = total + (known[flow](x, y) * du(x, y) if flow in known else 0)
        return total

    return source


def robin_sides(u, beta, domain):
    sides = {}
    for name, axis, end in ("left", 0, 0), ("right", 0, 1), ("bottom", 1, 0), ("top", 1, 1):

        def value(s, axis=axis, end=end):
            at = [s, domain[axis][end] + 0 * s][:: 2 * axis - 1]
            return (2 * end - 1) * slope(u, axis)(*at) + beta * u(*at)

        sides[name] = bw.Robin(beta, value) if beta else bw.Neumann(value)
    return sides


def hill(x, y):
    return sin(pi * x) * sin(pi * y) * (1 + x) / 2


def slant(x, y):
    return cos(x + y) + x * y / 2


def cap(x, y):
    return (0.2 - (x - 0.5) ** 2 - (y - 0.5) ** 2) * 4 * exp(x - 1)


FLOW = {"velocity_x": (-1, 1), "velocity_y": (0, 2)}
WIDE = ((0, 2), (0, 1))
STEADY = {
    "reaction": (hill, {"reaction": (0, 10)}, {}),
    "advection": (hill, FLOW, {}),
    "neumann": (slant, {"reaction": (2, 4)}, {"boundary": robin_sides(slant, 0, SQUARE)}),
    "robin": (
        slant,
        FLOW | {"reaction": (1, 3)},
        {"domain": WIDE, "boundary": robin_sides(slant, 2, WIDE)},
    ),
    "disc": (cap, {"reaction": (0, 10)}, {"mask": "(x - 0.5)^2 + (y - 0.5)^2 < 0.2"}),
    "divergence": (hill, {"diffusion": (1, 2)}, {}),
}


@cache
def manufactured(name):
    """The problem, the inputs for which its solution is known, and that solution."""
    u, ranges, options = STEADY[name]
    known = {slot: wavy(*ends, phase=k) for k, (slot, ends) in enumerate(ranges.items())}
    fixed = {"domain": SQUARE, "reaction": 1, "source": source_for(u, **known)} | options
    inputs = {"reaction": 0} | {slot: smooth(*ends) for slot, ends in ranges.items()}
    return bw.AdvectionDiffusion(**fixed).substitute(**inputs), known, u


def readings(model, known):
    sensors = model.sensors if len(known) > 1 else dict.fromkeys(known, model.sensors)
    return {name: f(*sensors[name].T) for name, f in known.items()}


def scattered(problem, count=2000):
    low, high = zip(*((axis.low, axis.high) for axis in problem.output_axes), strict=True)
    points = np.random.default_rng(0).uniform(low, high, (count, len(low)))
    return points if problem.mask is None else points[problem.inside(*points.T[:2])]


def error_of(model, problem, known, u):
    points = scattered(problem)
    return abs(model.predict(readings(model, known), points) - u(*points.T)).max()


def unchecked(problem, method="iteration", tol=None, m=None, p=None, levels=None):
    """The model before `build` has compared it with the solver, and samples of its inputs."""
    request = as_request(problem, tol, m, p, levels, None, None)
    name, design = choose(request, method)[0]
    lines = {k: found.lines for k, found in design.inputs.items()}
    samples = probes.ProbeSet.draw(request.problem, design.inputs, 3, 0, lines).values
    return assemble(request.problem, name, design), samples


@pytest.mark.parametrize("name", STEADY)
def test_iteration_keeps_its_budget_without_wasting_it(name):
    problem, known, u = manufactured(name)
    model = unchecked(problem, "auto", tol=2e-2)[0]
    assert (model.method, model.budget.kind) == ("iteration", "estimated")
    assert 2e-2 / 30 < error_of(model, problem, known, u) <= model.budget.total <= 2e-2


@pytest.mark.parametrize("name", ["reaction", "neumann", "robin", "disc", "divergence"])
def test_sherman_morrison_keeps_its_budget(name):
    problem, known, u = manufactured(name)
    model = unchecked(problem, "paper", m=81, p=625)[0]
    assert model.method == "sherman-morrison"
    assert error_of(model, problem, known, u) <= model.budget.total < 0.25


@pytest.mark.parametrize("name", ["robin", "divergence"])
def test_both_networks_solve_the_same_equations(name):
    problem, known, _ = manufactured(name)
    models = [unchecked(problem, method, m=25, levels=20)[0] for method in ("paper", "iteration")]
    paper, iterated = (model.predict(readings(model, known)) for model in models)
    stopped = models[1].budget.parts["discretisation"] - models[0].budget.parts["discretisation"]
    assert abs(paper - iterated).max() <= stopped < 1e-2


def test_the_scheme_is_of_second_order():
    problem, known, u = manufactured("advection")
    errors = [error_of(unchecked(problem, m=n * n)[0], problem, known, u) for n in (9, 17)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "iteration") for name in ("disc", "tiles", "semilinear-2d")),
        *((name, "iteration") for name in ("growth-1d", "heating-2d")),
        *((name, "paper") for name in ("disc", "divergence-2d")),
        *(("advection-reaction-2d", method) for method in ("iteration", "paper")),
    ],
)
def test_expanded_layers_give_the_fused_values(name, method):
    problem = as_problem(name)
    m = {"advection-reaction-2d": 9, "divergence-2d": 16, "growth-1d": 6}.get(name, 25)
    levels = 3 if method == "iteration" else 8
    model, samples = unchecked(
        problem, method, m=m, p=27 if name == "heating-2d" else 25, levels=levels
    )
    assert_is_relu_network(model.branch, list(samples.values()), atol=1e-9)
    if name in ("tiles", "heating-2d"):
        points = scattered(problem, 20)
        values, numbers = model.trunk.run([points])
        hats = np.zeros((len(points), model.p))
        np.add.at(hats, (np.arange(len(points))[:, None], numbers), values)
        assert_is_relu_network(model.trunk, [points], hats)


def test_few_sensors_on_layers_with_jumps_get_a_fine_inner_grid():
    """Between insulated walls the flux through layers is constant."""
    sides = {"left": "dirichlet", "right": bw.Dirichlet(1), "bottom": "neumann", "top": "neumann"}
    layers = bw.Input(1, 5, sensors=(4, 1), interpolation="constant")
    problem = bw.AdvectionDiffusion(SQUARE, diffusion=layers, boundary=sides)
    model = bw.build(problem, tol=5e-3)
    assert (model.m, model.budget.parts["sensors"]) == (4, 0)
    assert model.details["inner_cells"] >= 64
    conductivity, points = np.array([5, 1, 2.5, 5]), scattered(problem)
    resistance = np.r_[0, np.cumsum(1 / conductivity)]
    exact = np.interp(points[:, 0], np.linspace(0, 1, 5), resistance / resistance[-1])
    assert abs(model.predict(conductivity, points) - exact).max() <= model.budget.total <= 5e-3


@pytest.mark.parametrize("radius", [None, 0.01])
def test_the_budget_covers_what_hides_between_the_sensors(radius):
    """Pyramids that stand between the sensors are the most that a slope can hide from them."""
    problem = bw.AdvectionDiffusion(
        SQUARE, reaction=bw.Input(0, 10, 20, radius=radius), source=BUMP
    )
    model = unchecked(problem, m=81, p=2500)[0]
    x, y = (abs(s - np.round(8 * s) / 8) for s in np.ix_(*[np.linspace(0, 1, 65)] * 2))
    lines = {"reaction": problem.slots["reaction"].lines(65)}
    truth = bw.solve(with_readings(problem, {"reaction": 20 * (x + y)}, lines), [[0.5, 0.5]], 1e-3)
    error = abs(model.predict(np.full(81, 20 * (radius or 0)), [[0.5, 0.5]]) - truth).max()
    assert model.budget.total / 4 < error <= model.budget.total


def test_nodes_gather_at_a_reentrant_corner():
    def harmonic(x, y):
        turn = np.arctan2(y - 0.5, x - 0.5) % (2 * pi)
        return np.hypot(x - 0.5, y - 0.5) ** (2 / 3) * sin(2 / 3 * turn) * (turn <= 1.5 * pi)

    problem = bw.AdvectionDiffusion(
        SQUARE,
        reaction=bw.Input(0, 1, sensors=2),
        boundary=dict.fromkeys(["left", "right", "bottom", "top"], bw.Dirichlet(harmonic)),
        mask="(x < 0.5) | (y > 0.5)",
    )
    model = unchecked(problem, tol=0.04)[0]
    points = np.r_[scattered(problem), 0.5 + np.outer(np.geomspace(1e-5, 0.1, 30), [-1, 1])]
    assert abs(model.predict(np.zeros(4), points) - harmonic(*points.T)).max() <= model.budget.total
    assert model.details["inner_cells"] <= 48**2


def test_averaging_sensors_need_no_slope():
    def patch(x, y):
        return 10.0 * ((x > 0.3) & (y > 0.45))

    rate = bw.Input(0, 10, interpolation="average")
    problem = bw.AdvectionDiffusion(SQUARE, reaction=rate, source=source_for(hill, reaction=patch))
    model, points = unchecked(problem, m=256, p=900)[0], scattered(problem)
    x, y = ((np.arange(1, 17) - 16 * edge).clip(0, 1) for edge in (0.3, 0.45))
    error = abs(model.predict(10 * np.outer(x, y), points) - hill(*points.T)).max()
    assert error <= model.budget.total < 0.1


def test_a_mean_flow_costs_no_sweeps():
    def layer(x, y):
        return (x - np.expm1(50 * x) / np.expm1(50)) * sin(pi * y)

    known = {"velocity_x": wavy(45, 55)}
    flow = (smooth(45, 55), 0)
    problem = bw.AdvectionDiffusion(SQUARE, velocity=flow, source=source_for(layer, **known))
    model = unchecked(problem, tol=0.05)[0]
    assert model.details["sweeps"] <= 6
    assert error_of(model, problem, known, layer) <= model.budget.total


def test_acceleration_settles_a_strong_reaction():
    """Plain sweeps contract by 0.96, and would need some 200."""
    problem = bw.AdvectionDiffusion(SQUARE, reaction=bw.Input(0, 1000, sensors=3), source=BUMP)
    model = unchecked(problem, tol=1e-2)[0]
    assert model.details["sweeps"] <= 40
    for rate in 0, 1000:
        value = model.predict(np.full(9, rate), [[0.5, 0.5]])
        assert value == pytest.approx(10 / (2 * pi**2 + rate), abs=model.budget.total)


def test_a_front_travels_over_space_and_time():
    """The wave of Ablowitz and Zeppetella, with its own values at the two ends."""

    def wave(x, t):
        return (1 + exp(x / 6**0.5 - 5 * t / 6)) ** -2.0

    sides = {"left": bw.Dirichlet(wave), "right": bw.Dirichlet(wave)}
    initial = bw.Input(0, 1, slope=0.3, curvature=0.2)
    problem = bw.AdvectionDiffusion(
        (-5, 5), nonlinearity="u^2 - u", boundary=sides, initial=initial, time=(0, 2)
    )
    model = bw.build(problem, tol=1e-2)
    assert error_of(model, problem, {"initial": lambda x: wave(x, 0)}, wave) <= model.budget.total
    assert model.budget.measured > model.budget.total / 30
    with pytest.raises(bw.BranchworkError, match="end value"):
        model.predict(np.full(model.m, 0.5))


def test_a_plate_cools_over_space_and_time():
    def u(x, y, t):
        return hill(x, y) * exp(-t)

    rate = wavy(0, 2)
    steady = source_for(hill, lambda x, y: 0.2, reaction=lambda x, y: rate(x, y) - 1)
    problem = bw.AdvectionDiffusion(
        SQUARE, 0.2, 0, smooth(0, 2), lambda x, y, t: steady(x, y) * exp(-t), None, "dirichlet",
        hill, (0.1, 0.5),
    )  # fmt: skip
    model = unchecked(problem, tol=0.05)[0]
    assert 0.05 / 30 < error_of(model, problem, {"reaction": rate}, u) <= model.budget.total <= 0.05


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("semilinear_2d/1", {"source": bw.Input(0, 30, slope=95, curvature=300)}),
        ("divergence_2d/1", {"diffusion": bw.Input(1, 1.5, slope=0.5)}),
    ],
)
def test_reference_cases_to_one_percent(name, inputs):
    case = next(case for case in CASES if case["id"].endswith("/" + name))
    fixed, tol = problem_of(case), 0.01 * max(case["values"])
    model = bw.build(fixed.substitute(**inputs), tol)
    known = {k: lambda x, y, k=k: fixed.slots[k](x=x, y=y) for k in inputs}
    error = abs(model.predict(readings(model, known), case["points"]) - case["values"]).max()
    assert max(error, model.budget.measured) <= model.budget.total <= tol


def test_the_command_builds_what_count_counts(cli, tmp_path):
    cli("build", "reaction-2d", "--method", "paper", "--m", 25, "-o", "plate.bw")
    model, counted = bw.load(tmp_path / "plate.bw"), bw.count("reaction-2d", method="paper", m=25)
    assert (model.method, model.size, model.depth) == (counted.method, counted.size, counted.depth)
    value = model.predict(np.full(25, 4), [[0.5, 0.5]])
    source, eigenvalue = 10 * np.sinc(1 / 8) ** 2, 64 * (1 - cos(pi / 4))  # on 4×4 cells
    assert value == pytest.approx(source / (eigenvalue + 4), abs=1e-3)


def test_iteration_is_far_smaller_than_the_papers_network():
    problem = as_problem("reaction-2d")
    auto, paper = (bw.count(problem, 1e-3, method).size for method in ("auto", "paper"))
    assert paper > 1000 * auto


INSULATED = {"boundary": "neumann", "source": 1}
JUMP_AT_START = {"domain": (0, 1), "reaction": smooth(0, 1), "time": (0, 1), "initial": 1}


@pytest.mark.parametrize(
    ("slots", "options", "message"),
    [
        ({"reaction": bw.Input(0, 1)}, {}, "`slope`"),
        ({"reaction": smooth(-30, 0)}, {}, "does not contract.*Narrow the bounds"),
        ({"velocity": smooth(-30, 30)}, {}, "(?s)does not contract.*float64"),
        ({"nonlinearity": "-exp(u)", "source": smooth(0, 30)}, {}, "does not contract"),
        ({"reaction": smooth(0, 1)} | INSULATED, {}, "positive `low`"),
        ({"velocity": (smooth(19, 21), 0)}, {"method": "paper", "m": 25}, "Péclet.*m = 144"),
        ({"reaction": smooth(0, 9)}, {"method": "paper", "tol": 1e-4}, "(?s)operations.*best tol"),
        ({"reaction": smooth(0, 1)}, {"m": 10**6}, "at most 65,536 cells"),
        (
            {"diffusion": bw.Input(1, 2, sensors=2, interpolation="constant")},
            {"method": "paper"},
            "no jumps",
        ),
        (JUMP_AT_START | {"source": 0}, {"tol": 0.01}, "has a jump.*later than 0"),
    ],
)
def test_refusals_name_the_limit_and_the_remedy(slots, options, message):
    problem = bw.AdvectionDiffusion(**{"domain": SQUARE, "source": BUMP} | slots)
    with pytest.raises(bw.BranchworkError, match=message):
        bw.build(problem, **options or {"tol": 0.1})


@pytest.mark.parametrize("shape", [(70,), (19, 13)])
def test_dissection_inverts_any_matrix_on_a_grid_with_holes(shape):
    rng = np.random.default_rng(0)
    index = np.argwhere(rng.random(shape) < 0.9)
    near = abs(index[:, None] - index).sum(axis=2) == 1
    matrix = 4.1 * np.eye(len(index)) - near * rng.random(near.shape)
    graph = rec.trace(dissection.inverse(sparse.csr_array(matrix), index), [len(index), 1])
    load = rng.normal(size=(len(index), 1))
    np.testing.assert_allclose(matrix @ Network(graph).run([load[None]])[0][0], load, atol=1e-12)


@given(st.floats(0.5, 2), st.floats(1e-4, 0.1), st.integers(1, 4))
def test_a_ladder_finds_the_least_count_for_a_power_law(order, allowed, unit):
    refinement = RefinementEstimate(lambda count: count**-order, 8 * unit, 64 * unit)
    count = refinement.fewest(allowed, 10**9, unit)
    assert count**-order <= allowed * (1 + 1e-9)
    assert count == 8 * unit or (count - unit) ** -order > allowed * (1 - 1e-9)
