import numpy as np
import pytest
from plain import assert_is_relu_network

import branchwork as bw

CELLS = 2000
X = (np.arange(CELLS) + 0.5) / CELLS
HALVES = bw.Input(0, 1, sensors=2, interpolation="average")


def rusanov(flux, u, time, speed):
    """A first-order monotone scheme on [0, 1], for speeds within ±`speed`: it shares nothing."""
    steps = int(time * speed * len(u)) + 1
    for _ in range(steps):
        right = np.roll(u, -1)
        through = (flux(u) + flux(right) - speed * (right - u)) / 2
        u = u - time / steps * len(u) * (through - np.roll(through, 1))
    return u


def distance(model, readings, truth):
    return abs(model.predict(readings, X) - truth).mean()


def wave(x):
    return 0.2 + 0.6 * np.sin(2 * np.pi * x)


@pytest.mark.parametrize(
    ("formula", "flux", "kind"),
    [
        ("u^2/2", lambda u: u**2 / 2, "proved"),
        ("u*(1-u)", lambda u: u * (1 - u), "proved"),
        ("-u", lambda u: -u, "proved"),
        ("exp(u)", np.exp, "proved"),
        ("abs(u)", abs, "estimated"),
    ],
)
def test_lax_oleinik_keeps_its_budget_past_the_shock(formula, flux, kind):
    model = bw.build(bw.ConservationLaw(formula, 0.4, bw.Input(-0.4, 0.8, 4, 24), (0, 1)), 3e-2)
    assert (model.method, model.budget.norm, model.budget.kind) == ("lax-oleinik", "l1", kind)
    error = distance(model, wave(model.sensors[:, 0]), rusanov(flux, wave(X), 0.4, 2.3))
    assert error <= model.budget.total <= 3e-2


def test_the_bound_is_sharp_for_a_standing_shock_and_of_first_order():
    problem = bw.ConservationLaw(
        "u^2/2", 0.1, bw.Input(-1, 1, sensors=2, interpolation="average"), (0, 1)
    )
    truth = np.clip(np.where(X < 0.5, X, X - 1) / 0.1, -1, 1)
    models = [bw.build(problem, p=p) for p in (41, 81)]
    errors = [distance(model, [1, -1], truth) for model in models]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(1, abs=0.1)
    assert models[1].budget.parts["trunk"] / 2.1 < errors[1] <= models[1].budget.total


@pytest.mark.parametrize("kind", ["linear", "constant", "fourier"])
def test_the_users_own_sensors_define_the_input(kind):
    gauges = bw.Input(-1, 1, sensors=5, interpolation=kind)
    model = bw.build(bw.ConservationLaw("u^2/2", 0.3, gauges, (0, 1)), 3e-2)
    nodes = model.sensors[:, 0]
    initial = {
        "linear": np.interp(X, nodes, wave(nodes), period=1),
        "constant": wave(nodes).repeat(CELLS // 5),
        "fourier": wave(X),
    }[kind]
    error = distance(model, wave(nodes), rusanov(lambda u: u**2 / 2, initial, 0.3, 1))
    assert error <= model.budget.total <= 3e-2


def test_averaging_sensors_take_any_bounded_input():
    rough = bw.Input(0, 1, interpolation="average")
    model = bw.build(bw.ConservationLaw("u^2/2", 0.5, rough, (0, 1)), 6e-2)
    initial = np.random.default_rng(0).integers(2, size=40).repeat(CELLS // 40) * 1.0
    totals = np.interp(
        np.linspace(0, CELLS, model.m + 1), range(CELLS + 1), np.r_[0, initial.cumsum()]
    )
    means = np.diff(totals) * model.m / CELLS
    assert model.budget.kind == "proved"
    error = distance(model, means, rusanov(lambda u: u**2 / 2, initial, 0.5, 1))
    assert error <= model.budget.total <= 6e-2


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_over_space_and_time(method):
    model = bw.build(bw.ConservationLaw("u^2/2", (0, 0.4), HALVES, (0, 1)), 6e-2, method)
    x, t = np.random.default_rng(0).random((2, 4000)) * [[1], [0.4]]
    truth = np.where(x < 0.5 + t * 0.45, np.minimum(x / t, 0.9), 0)
    assert 0.4 * abs(model.predict([0.9, 0], np.c_[x, t]) - truth).mean() <= model.budget.total


@pytest.mark.parametrize(("method", "time"), [("auto", 0.3), ("auto", (0, 0.3)), ("paper", 0.3)])
def test_each_is_a_relu_network_that_is_saved_and_counted(method, time, tmp_path):
    problem = bw.ConservationLaw("u*(1-u)", time, bw.Input(0, 1, 2), (0, 1))
    bw.build(problem, method=method, m=2 if method == "paper" else 9, p=12, levels=1).save(
        tmp_path / "m.bw"
    )
    model = bw.load(tmp_path / "m.bw")
    readings = 0.5 + 0.1 * np.random.default_rng(0).uniform(-1, 1, (4, model.m))
    assert_is_relu_network(model.branch, [readings])
    assert bw.count(problem, method=method, m=model.m, p=12, levels=1).size == model.size


def test_a_flux_that_is_not_convex_goes_through_the_table():
    model = bw.build(bw.ConservationLaw("(2*u-1)^3/6", 0.1, HALVES, (0, 1)), 0.12)
    truth = rusanov(lambda u: (2 * u - 1) ** 3 / 6, np.repeat([0.93, 0.1], CELLS // 2), 0.1, 1)
    assert model.method == "grid"
    assert distance(model, [0.93, 0.1], truth) <= model.budget.total <= 0.12


def test_the_flux_may_be_the_input():
    step = bw.Piecewise([0.5], [1, 0])
    model = bw.build(bw.ConservationLaw(bw.Input(0, 0.5, sensors=3), 0.1, step, (0, 1)), 0.12)
    fluxes = [0.03, 0.41, 0.17]
    truth = rusanov(lambda u: np.interp(u, [0, 0.5, 1], fluxes), 1.0 * (X < 0.5), 0.1, 1)
    assert distance(model, fluxes, truth) <= model.budget.total <= 0.12


def test_the_flux_and_the_initial_value_may_both_be_inputs():
    model = bw.build(bw.ConservationLaw(bw.Input(0, 0.5, sensors=2), 0.1, HALVES, (0, 1)), 0.45)
    truth = np.where((X - 0.03) % 1 < 0.5, 0.9, 0.2)
    assert distance(model, {"flux": [0.1, 0.4], "initial": [0.9, 0.2]}, truth) <= model.budget.total


@pytest.mark.parametrize(
    ("flux", "time", "initial", "message"),
    [
        ("u^3", 1, bw.Input(-1, 1, 1), r"not convex or concave(?s:.*)10\^\d+ weights"),
        ("u^2/2", 1, bw.Input(-1, 1), "`slope`"),
        ("u^2/2", (0, 1), bw.Input(-1, 1, interpolation="average"), "nothing bounds the variation"),
        (bw.Input(0, 1, sensors=2, interpolation="constant"), 1, "sin(x)", "continuous function"),
    ],
)
def test_refusals_name_the_cause(flux, time, initial, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.build(bw.ConservationLaw(flux, time, initial), 0.1)


def test_the_named_problems_on_the_command_line(cli):
    assert (
        cli("build", "riemann", "--tol", "2e-2", "-o", "r.bw", "--json")["method"] == "lax-oleinik"
    )
    assert bw.count("inviscid-burgers", 1e-3).size > 1e9


def test_the_shape_of_the_flux_is_read_from_its_formula_and_not_from_samples():
    def counted(flux):
        steps = bw.Input(0, 1, sensors=4, interpolation="constant")
        return bw.count(bw.ConservationLaw(flux, 0.2, steps, (0, 1)), 5e-3, "lax-oleinik")

    # At 4,097 even states this one has the speeds of a parabola.
    with pytest.raises(bw.BranchworkError, match="flux is not convex"):
        counted("u^2/2 + 1e-5*sin(8192*pi*u)")
    assert counted(lambda u: u**2 / 2).budget.kind == "estimated"
    assert counted("(u - 1)*(u + 1)/2").budget.kind == "proved"
