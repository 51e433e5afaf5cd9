from functools import cache

import numpy as np
import pytest
from plain import assert_is_relu_network
from scipy.special import ndtr

import branchwork as bw
from branchwork.circuits import direct
from branchwork.construct.burgers.proved.flow import PeriodicFlow
from branchwork.construct.choice import choose
from branchwork.construct.design import Request
from branchwork.construct.planning import sensing

NAMED = bw.Input(-1, 1, slope=2, curvature=4, mean=0)
KINKED = bw.Input(-1, 1, slope=2, mean=0)


def exact(initial, viscosity, time, x, domain=(-np.pi, np.pi), largest=2):
    """Cole–Hopf by a fine midpoint sum, sharing nothing with the product."""
    (low, high), cells = domain, 2**14
    step = (high - low) / cells
    reach = int((largest * time + 14 * np.sqrt(viscosity * time)) / step)
    edges = low + step * np.arange(-reach, cells + reach + 1)
    middles = low + (edges[1:] - step / 2 - low) % (high - low)
    potential = np.r_[0, np.cumsum(initial(middles)) * step][::4]
    speeds = (x[:, None] - edges[::4]) / time
    z = -potential / (2 * viscosity) - speeds**2 * time / (4 * viscosity)
    weights = np.exp(z - z.max(axis=1, keepdims=True))
    return (weights * speeds).sum(axis=1) / weights.sum(axis=1)


def steepest_front(x):
    """From 1 down to −1 across x = 0.3, at slope 2 and curvature 4, and back on the far side."""
    angle = (x - 0.3 + np.pi) % (2 * np.pi) - np.pi
    s = np.minimum(abs(angle), np.pi - abs(angle))
    return -np.sign(angle) * np.where(s < 0.25, 2 * s, 1 - 2 * np.maximum(0.75 - s, 0) ** 2)


def random_waves(seed):
    k, (amplitude, phase) = np.arange(1, 5), np.random.default_rng(seed).random((2, 4))
    amplitude /= max(amplitude.sum(), amplitude @ k / 2, amplitude @ k**2 / 4)
    return lambda x: np.sin(np.outer(x, k) + 2 * np.pi * phase) @ amplitude


def sawtooth(teeth):
    return lambda x: min(1, np.pi / teeth) * 2 / np.pi * np.arcsin(np.sin(teeth * x + 0.1))


def worst_error(model, viscosity, inputs, time=1.0):
    nodes = model.points[:, 0]
    middles = nodes + (nodes[1] - nodes[0]) / 2
    x = np.union1d(middles[:: len(nodes) // 40 + 1], middles[np.argsort(abs(middles - 0.3))[:40]])
    found = model.predict([f(model.sensors[:, 0]) for f in inputs], x)
    return abs(found - [exact(f, viscosity, time, x) for f in inputs]).max()


@cache
def built(viscosity, initial=NAMED, **options):
    return bw.build(bw.Burgers(viscosity, 1.0, initial), **options)


@pytest.mark.parametrize(
    ("viscosity", "method"), [(1, "shared-exp"), (0.1, "shared-exp"), (0.01, "windowed")]
)
def test_bound_is_proved_holds_and_is_within_thirty_times_the_worst_error(viscosity, method):
    model = built(viscosity, tol=1e-2)
    assert (model.method, model.budget.kind) == (method, "proved")
    error = worst_error(model, viscosity, [steepest_front, np.sin, *map(random_waves, range(2))])
    assert model.budget.total / 30 <= error <= model.budget.total <= 1e-2
    assert model.budget.measured <= model.budget.total


@pytest.mark.parametrize("viscosity", [1, 0.1, 0.01])
def test_bound_holds_for_sawteeth_also_at_the_sensors_spacing(viscosity):
    model = built(viscosity, KINKED, tol=0.1)
    inputs = [sawtooth(teeth) for teeth in (1, 3, 20, model.m // 2, model.m)]
    assert worst_error(model, viscosity, inputs) <= model.budget.total <= 0.1


@pytest.mark.parametrize("method", ["paper", "shared-exp", "windowed"])
def test_each_network_is_a_relu_network_of_the_counted_size(method):
    model = built(1, method=method, m=9, p=5)
    readings = np.array([random_waves(seed)(model.sensors[:, 0]) for seed in range(3)])
    assert_is_relu_network(model.branch, [readings], model.predict(readings))
    counted = bw.count(bw.Burgers(1, 1.0, NAMED), method=method, m=9, p=5)
    assert (counted.size, counted.width, counted.depth) == (model.size, model.width, model.depth)
    assert counted.budget.parts == model.budget.parts


def test_the_papers_products_are_formed_by_logarithms_only_where_they_must_be():
    assert "products" not in built(1, method="paper", m=9, p=5).details
    model = built(0.1, method="paper", m=256, p=4)
    assert (model.details["products"], model.budget.kind) == ("formed by logarithms", "proved")
    # Fronts anywhere, which make the products span the most.
    x = model.sensors[:, 0]
    readings = np.array([steepest_front(x + shift) for shift in np.arange(8) * np.pi / 4])
    readings -= readings.mean(axis=1, keepdims=True)
    fused, true = (
        np.array([direct.values(model.branch.graph, [one], gadgets)[0] for one in readings])
        for gadgets in (True, False)
    )
    assert abs(fused - true).max() <= model.budget.parts["gadgets"]
    assert_is_relu_network(model.branch, [readings], fused, atol=1e-6)

    # The paper's formula, with the plain products.
    h, outputs = x[1] - x[0], model.points[:, 0]
    v = np.cumprod(1 - h * (readings + np.roll(readings, -1, 1)) / (4 * 0.1), axis=1)
    v = np.c_[np.ones(8), v[:, :-1], np.ones(8)]
    edges = np.r_[x, x[-1] + h] - outputs[:, None]
    mass = sum(np.diff(ndtr((edges + 2 * np.pi * k) / np.sqrt(0.2))) for k in (-1, 0, 1))
    formula = -2 * 0.1 / h * (np.diff(v) @ mass.T) / (v[:, :-1] @ mass.T)
    np.testing.assert_allclose(true, formula.clip(-1, 1), atol=1e-3)


def test_the_papers_network_is_of_first_order():
    models = [built(1, method="paper", m=m, p=128, levels=16) for m in (64, 128)]
    errors = [worst_error(model, 1, [np.sin]) for model in models]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(1, abs=0.1)
    assert errors[1] < models[1].budget.total


@pytest.mark.parametrize(("mean", "method"), [(None, "auto"), (1.5, "shared-exp"), (1.5, "paper")])
def test_any_interval_and_mean(mean, method):
    def initial(x):
        return 1.5 + 0.3 * np.sin(np.pi * x)

    problem = bw.Burgers(0.2, 0.4, bw.Input(1, 1.9, 1, 3, mean), domain=(10, 12))
    model, x = bw.build(problem, 2e-2, method), np.linspace(10, 12, 23)
    found = model.predict(initial(model.sensors[:, 0]), x)
    assert abs(found - exact(initial, 0.2, 0.4, x, (10, 12))).max() <= model.budget.total <= 2e-2


@pytest.mark.parametrize("kind", ["fourier", "linear", "constant"])
def test_the_users_own_sensors_define_the_input(kind):
    problem = bw.Burgers(0.02, 0.5, bw.Input(-1, 1, sensors=8, interpolation=kind), domain=(0, 1))
    model, x = bw.build(problem, 3e-2), np.linspace(0, 1, 41)
    nodes = model.sensors[:, 0]

    def wave(x):
        return 0.2 + 0.4 * np.sin(2 * np.pi * x) + 0.3 * np.cos(8 * np.pi * x)

    initial = {
        "fourier": wave,
        "linear": lambda x: np.interp(x, nodes, wave(nodes), period=1),
        "constant": lambda x: wave(nodes)[(8 * x).astype(int)],
    }[kind]
    assert model.budget.parts["sensors"] == 0
    error = abs(model.predict(wave(nodes), x) - exact(initial, 0.02, 0.5, x, (0, 1))).max()
    assert error <= model.budget.total


def test_takes_the_fewest_sensors_within_one_and_a_half_times_the_least_size():
    def size(m=None):
        return bw.count("burgers", 1e-2, "windowed", m).size

    m = bw.count("burgers", 1e-2, "windowed").m
    least = min(size(factor * m) for factor in (2, 4, 8))
    assert size() <= 1.55 * least < 1.1 * size(int(0.9 * m))


def test_counts_what_could_never_be_built():
    counted = bw.count(bw.Burgers(0.002, 1.0, NAMED), m=20_000, p=1_000_000)
    assert counted.size > 1e12
    assert counted.budget.total < 1e-4


def test_true_arithmetic_differs_from_the_gadgets_by_no_more_than_their_part():
    import jax

    model, x = built(1, tol=1e-2), np.linspace(-3, 3, 50)
    readings = steepest_front(model.sensors[:, 0])
    with jax.enable_x64(True):
        true = np.asarray(model(readings, x))
    assert 0 < abs(true - model.predict(readings, x)).max() <= model.budget.parts["gadgets"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda x: 1.5 * np.sin(x), r"Sample 1 .* value is -?1\.49.* between -1 and 1"),
        (lambda x: 0.5 * np.sin(6 * x), r"Sample 1 .* slope is -?2\.9.* between -2 and 2"),
        (lambda x: 0.2 * np.sin(6 * x), r"Sample 1 .* curvature is -?7\.1.* between -4 and 4"),
        (lambda x: 0.1 + 0 * x, r"Sample 1 .* mean is 0\.1"),
        (lambda x: np.where(x > 3, np.nan, 0), r"NaN .* sample 1"),
    ],
)
def test_inadmissible_inputs_are_refused_with_sample_value_and_limit(bad, message):
    model = built(1, tol=1e-2)
    x = model.sensors[:, 0]
    with pytest.raises(bw.BranchworkError, match=message):
        model.predict([np.sin(x), bad(x)])


def test_inputs_at_the_limits_pass_in_float32():
    model = built(1, tol=1e-2)
    readings = steepest_front(model.sensors[:, 0])
    rounded = model.predict(readings.astype(np.float32), np.float32([-np.pi, np.pi]))
    np.testing.assert_allclose(rounded, model.predict(readings, [-np.pi, np.pi]), atol=1e-4)


def test_an_impossible_tolerance_is_refused_with_one_that_is_possible():
    problem = bw.Burgers(0.002, 1.0, NAMED)
    with pytest.raises(bw.BranchworkError, match="tolerance that can be met") as refusal:
        bw.build(problem, tol=1e-6)
    best = float(str(refusal.value).rstrip(".").split()[-1])
    assert 1e-6 < best < 1e-2


@pytest.mark.parametrize(
    ("initial", "options", "message"),
    [
        (bw.Input(slope=1), {}, "needs `low` and `high`"),
        (bw.Input(-1, 1), {}, "`slope`"),
        ("sin(x)", {}, "no Input"),
        (NAMED, {"method": "papr"}, "Did you mean 'paper'"),
        (NAMED, {"method": "paper"}, "viscosity above"),
        (NAMED, {"tol": -1}, "positive"),
        (NAMED, {"m": 8}, "more sensors"),
    ],
)
def test_requests_that_cannot_be_met_name_the_cause(initial, options, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.build(bw.Burgers(0.01, 1.0, initial), **{"tol": 1e-2} | options)


def test_build_info_and_predict_on_the_command_line(cli, tmp_path):
    options = "burgers", "--set", "viscosity=1", "--tol", "1e-2"
    text = cli("build", *options, "-o", "b.bw", "--plot", "b.png")
    assert all(word in text for word in ("sensors", "gadgets", "proved", "measured", "depth"))
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    model = built(1, tol=1e-2)
    assert cli("info", "b.bw", "--json")["size"] == model.size
    assert cli("build", *options, "--count", "--json")["size"] == model.size
    np.save(tmp_path / "in.npy", np.sin(model.sensors.T))
    cli("predict", "b.bw", "in.npy", "-o", "out.npy")
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), model.predict(np.sin(model.sensors.T))
    )
    assert "does not exist" in cli("build", "burgers", "-o", "no/b.bw", fails=True)


def nodal(counted, readings):
    """The branch's values with its gadgets, by NumPy, which spares compiling."""
    return direct.values(counted.branch.graph, [readings], gadgets=True)[0]


def test_a_mean_at_the_edge_of_what_the_guard_admits_is_charged():
    problem = bw.Burgers(2.0, 0.3, bw.Input(29, 31, mean=30, sensors=4))
    counted = bw.count(problem, method="shared-exp", m=10_000, p=20_000)
    error = abs(nodal(counted, np.full(4, 30 + 7.3e-6)) - (30 + 7.3e-6)).max()
    assert counted.budget.total / 3 < error <= counted.budget.total


@pytest.mark.parametrize(("viscosity", "time"), [(0.5, 0.2), (0.05, 1.0), (0.1, 2.0)])
def test_second_derivatives_keep_their_bounds_after_a_jump(viscosity, time):
    steps = bw.Input(-1, 1, sensors=2, interpolation="constant")
    flow = PeriodicFlow(
        viscosity, time, sensing.admissible(bw.Burgers(1, 1, steps).slots["initial"], 2)
    )
    (x, h), tau = np.linspace(-np.pi, np.pi, 200, retstep=True), time / 20
    for initial in (lambda x: -np.sign(x), lambda x: np.where(abs(x) < 0.4, 1.0, -1)):
        u = np.array([exact(initial, viscosity, time + k * tau, x) for k in range(3)])
        xx, xt, tt = flow.second_derivatives(np.array(time))
        assert xx / 30 < abs(np.diff(u, 2)).max() / h**2 <= xx
        assert abs(np.diff(np.diff(u), axis=0)).max() / (h * tau) <= xt
        assert abs(np.diff(u, 2, axis=0)).max() / tau**2 <= tt


@pytest.mark.parametrize("method", ["shared-exp", "windowed"])
@pytest.mark.parametrize("kind", ["linear", "constant"])
def test_zero_dirichlet_data_are_proved_even_where_the_input_misses_them(method, kind):
    gauges = bw.Input(-0.2, 1, sensors=3, interpolation=kind)
    problem = bw.Burgers(0.1, 0.3, gauges, domain=(2, 3), boundary="dirichlet")
    counted, (line,) = bw.count(problem, 1e-2, method), problem.slots["initial"].lines()
    assert counted.budget.kind == "proved"
    x = np.linspace(2, 3, 81)
    for readings in np.array([[1.0, 1, 1], [1, -0.2, 1], [-0.2, 1, -0.2]]):

        def odd(x, readings=readings):
            return np.sign(3 - x) * (line.matrix(3 - abs(3 - x)) @ readings)

        found = np.interp(x, np.linspace(2, 3, counted.p), nodal(counted, readings))
        assert abs(found - exact(odd, 0.1, 0.3, x, (2, 4))).max() <= counted.budget.total <= 1e-2


@pytest.mark.parametrize(
    ("method", "boundary"),
    [("shared-exp", "periodic"), ("windowed", "periodic"), ("shared-exp", "dirichlet")],
)
def test_a_span_of_time_after_zero_is_proved(method, boundary):
    spec = bw.Input(0.5, 1.5, slope=4, curvature=30, mean=1)
    problem = bw.Burgers(0.3, (0.1, 0.4), spec, domain=(0, 1), boundary=boundary)
    (_, design), *_ = choose(Request(problem, 5e-2), method)
    (space, times), sensors = design.lines, design.inputs["initial"].lines[0].nodes
    assert design.budget.kind == "proved"

    def wave(x):
        return 1 + 0.5 * np.sin(2 * np.pi * x + 1)

    def initial(x):
        return np.sign(1 - x) * wave(1 - abs(1 - x)) if boundary == "dirichlet" else wave(x)

    values = nodal(design, wave(sensors)).reshape(len(space.nodes), -1)
    domain, parts = (0, 1 + (boundary == "dirichlet")), design.budget.parts
    for k in 0, len(times.nodes) // 2, len(times.nodes) - 2:
        # At a node only the branch errs. The middle of a cell's diagonal adds the hats.
        truth = exact(initial, 0.3, times.nodes[k + 1], space.nodes, domain)
        assert abs(values[:, k + 1] - truth).max() <= design.budget.total - parts["trunk"] / 2
        middles = (space.nodes[1:] + space.nodes[:-1]) / 2
        truth = exact(initial, 0.3, times.nodes[k : k + 2].mean(), middles, domain)
        assert abs((values[:-1, k] + values[1:, k + 1]) / 2 - truth).max() <= design.budget.total
