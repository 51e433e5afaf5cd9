"""The shapes, units and faults of data. The branches here are solved, not trained."""

import numpy as np
import pytest
from exercises import RING, Waves, X, error, growth, integrals
from hypothesis import given, settings
from hypothesis import strategies as st

import branchwork as bw
from branchwork.train.prepare.split import split
from branchwork.train.prepare.task import Task

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")
U, V = Waves(120, 0, period=2.7), Waves(120, 1, period=2.7)
RANDOM = np.random.default_rng(0)


def task_of(data):
    return Task(data, split(data, 0), 0)


def test_a_linear_operator_is_exact_between_its_points_and_after_loading(tmp_path):
    bw.fit(integrals(60)).save(tmp_path / "m.bw")
    model, u, points = bw.load(tmp_path / "m.bw"), Waves(5, 9, period=2.7), RANDOM.random(40)
    assert model.details["validation_errors"].keys() == {"linear"}
    np.testing.assert_allclose(model.predict(u(X)), u.integral(X), atol=1e-9)
    np.testing.assert_allclose(model.predict(u(X), points), u.integral(points), atol=1e-3)


@pytest.mark.parametrize("trunk", ["pod", "spline", "hat", "fourier", "mlp"])
def test_predictions_are_branch_times_trunk(trunk):
    model, test = bw.fit(integrals(60), trunk=trunk), integrals(4, 1)
    points = RANDOM.random((9, 1))
    (coefficients,) = model.branch.run([test.inputs])
    functions, *indices = model.trunk.run([points])
    product = (coefficients[:, indices[0]] if indices else coefficients[:, None]) * functions
    np.testing.assert_allclose(model.predict(test.inputs, points), product.sum(axis=2), atol=1e-9)
    assert model.details["trunk"] == trunk
    assert error(model, test) < (1e-2 if trunk == "mlp" else 1e-7)


@settings(max_examples=5)
@given(*[st.integers(-9, 9)] * 3)
def test_units_do_not_matter(inputs, outputs, length):
    def fitted(a, b, c):
        data = growth(90)
        data = bw.Dataset(a * data.inputs, b * data.outputs, c * X, c * X)
        return error(bw.fit(data[:70], branch="kernel"), data[70:])

    assert fitted(10.0**inputs, 10.0**outputs, 10.0**length) < 2 * fitted(1, 1, 1) < 1e-2


def test_named_inputs_on_their_own_sensors_give_named_outputs():
    gauges, gain = np.sort(RANDOM.random(15)), RANDOM.uniform(5, 50, 120)
    data = bw.Dataset(
        {"u": 1e-6 * U(X), "v": V(gauges) + 300, "gain": gain},
        {"sum": 1e-9 * (U(X) + gain[:, None]), "flux": np.dstack([U.integral(X), V(X)])},
        points=2000 * X,
        sensors={"u": 2000 * X, "v": 2000 * gauges},
    )
    found = bw.fit(data[:100]).predict(data[100:].inputs)
    np.testing.assert_allclose(found["sum"], data[100:].outputs["sum"], rtol=1e-4)
    np.testing.assert_allclose(found["flux"], data[100:].outputs["flux"], atol=1e-4)


@pytest.mark.parametrize("shape", [(150, 1), (150, 2), (120, 60, 1), (120, 150, 2)])
def test_scattered_points_predict_elsewhere(shape):
    def truth(points):
        return U.integral(points[..., 0]) * (1 + points[..., 1:].sum(axis=-1))

    points, others = RANDOM.random(shape), RANDOM.uniform(0.1, 0.9, (30, shape[-1]))
    model = bw.fit(bw.Dataset(U(X), truth(points), points, X)[:100], branch="linear")
    np.testing.assert_allclose(model.predict(U(X)[100:], others), truth(others)[100:], atol=1e-2)


def test_a_grid_in_another_order_keeps_that_order():
    x, y = (mesh.ravel() for mesh in np.meshgrid(X[::2], X[::3]))
    data = bw.Dataset(U(X)[:, ::-1], U.integral(x) * y, np.c_[x, y], X[::-1])
    found = bw.fit(data[:100]).predict(data[100:].inputs)
    np.testing.assert_allclose(found, data[100:].outputs, atol=1e-8)


def test_a_short_last_axis_without_sensors_is_a_vector():
    data = bw.Dataset(np.dstack([U(X), V(X)]), U.integral(X) - V(X))
    model = bw.fit(data[:100])
    assert model.sensors.shape == (len(X), 1)
    assert error(model, data[100:]) < 1e-8


def test_numbers_alone_can_be_inputs_and_outputs():
    a, b = RANDOM.random((2, 120))
    data = bw.Dataset({"a": a, "b": b}, np.exp(a * b))
    assert error(bw.fit(data[:100], branch="kernel"), data[100:]) < 1e-3


@pytest.mark.parametrize(
    ("x", "period", "periodic"),
    [
        (RING, 1, True),
        (np.linspace(0, 1, 33), 1, True),
        (RING + 1 / 64, 1, True),
        (np.random.default_rng(0).random(80), 1, True),
        (RING, 1.3, False),
        (np.random.default_rng(0).random(80), 1.6, False),
    ],
)
def test_periodicity_is_read_from_the_samples(x, period, periodic):
    u = Waves(80, period=period)
    model = bw.fit(bw.Dataset(u(RING), u(x, 1 / u.k), x, RING))
    assert model.details["periodic"] == [periodic]
    if periodic:
        np.testing.assert_allclose(model.predict(u(RING), [0, 1]), u([0, 0], 1 / u.k), atol=2e-3)


def test_inputs_are_placed_along_space_or_time():
    t, u = np.linspace(0, 1, 11), Waves(80)
    field = u.carried(RING, t)
    assert task_of(bw.Dataset(u(RING), field)).time == 1
    assert task_of(bw.Dataset(u(RING), field.transpose(0, 2, 1))).time == 0
    inputs, sensors = {"u": u(X), "f": V(t)[:80]}, {"u": 2000 * X, "f": 60 * t}
    task = task_of(bw.Dataset(inputs, field, (2000 * RING, 60 * t), sensors))
    assert [placement.axes for placement in task.placements] == [(0,), (1,)]


def test_constant_columns_booleans_and_zero_outputs_work():
    flags = RANDOM.random((120, 6)) < 0.5
    inputs = {"flags": flags, "wall": np.ones((120, 5)), "nothing": np.zeros(120)}
    data = bw.Dataset(inputs, np.c_[np.zeros(120), flags.cumsum(axis=1) + 1])
    assert bw.evaluate(bw.fit(data), data, include_training=True).relative_l2 < 1e-8
    model = bw.fit(bw.Dataset(U(X), np.zeros((120, 7))))
    assert not model.predict(V(X)).any()
    assert model.budget.total == 0


@given(st.lists(st.integers(0, 39), max_size=60), st.integers(0, 9))
def test_equal_inputs_never_straddle_the_split(repeats, seed):
    rows = np.r_[np.arange(40), repeats].astype(int)
    noise = np.random.default_rng(seed).integers(2, size=(len(rows), 1))
    parts = split(bw.Dataset(U(X)[rows], V(X)[rows] + noise), seed)
    kinds = [set(rows[part]) for part in (parts.training, parts.validation)]
    assert all(kinds)
    assert sorted(row for kind in kinds for row in kind) == list(range(40))


def test_calibration_samples_take_no_part():
    data = growth(300)
    changed = data.outputs.copy()
    changed[split(data, 0).calibration] *= 3
    first, second = (
        bw.fit(bw.Dataset(data.inputs, outputs, X, X), branch="kernel")
        for outputs in (data.outputs, changed)
    )
    np.testing.assert_array_equal(first.predict(data.inputs), second.predict(data.inputs))
    assert second.budget.measured > 10 * first.budget.measured


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (integrals(4), {}, "Too few samples: found 4"),
        (integrals(3)[[0, 1, 2] * 9], {}, "the other 24 repeat them"),
        (bw.Dataset(U(X).T, U.integral(X).T), {}, "axes look swapped"),
        (np.ones((9, 9)), {}, "takes a Dataset"),
        (growth(20), {"seconds": 0}, "positive number"),
        (growth(20), {"seed": 0.5}, "whole number"),
        (growth(20), {"branch": "unroled"}, "Did you mean 'unrolled'"),
        (growth(20), {"trunk": "tree"}, "Unknown trunk"),
        (bw.Dataset(U(X), U(X[:3]), X[:3], X), {"branch": "recurrent"}, "space axes of 8"),
    ],
)
def test_a_bad_request_names_its_cause(data, options, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.fit(data, **options)


def test_the_command_fits_reports_and_guards_its_input(cli, tmp_path):
    integrals(60).save(tmp_path / "train.npz")
    assert "A linear model's error" in cli("fit", "train.npz", "-o", "m.bw")
    assert error(bw.load(tmp_path / "m.bw"), integrals(9, 1)) < 1e-8
    assert cli("fit", "train.npz", "-o", "m.bw", "--json")["budget"]["kind"] == "estimated"
    assert "also read" in cli("fit", "train.npz", "-o", "train.npz", fails=True)
