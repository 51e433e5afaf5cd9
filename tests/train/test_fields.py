"""Scales, masks, scattered points and the space between points, each against its known answer."""

import copy
import pickle

import jax
import numpy as np
import pytest

import branchwork as bw
from branchwork.circuits.backends import eager
from branchwork.model.scoring import metric
from branchwork.numerics import grids
from branchwork.numerics.completion import completed
from branchwork.numerics.fills import without_fills
from branchwork.train.branches import mlp, rational, recurrent, unrolled
from branchwork.train.candidate import Brief
from branchwork.train.prepare.split import Split
from branchwork.train.prepare.task import Task

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")
X = np.linspace(0, 1, 33)
K = np.arange(1, 9)[:, None]
rng = np.random.default_rng


def sines(weights, x):
    return weights @ (np.sin(np.pi * K * x) / K)


def ripples(weights, points):
    return weights @ (np.sin(K * points[:, 0] + K**2) * np.cos((9 - K) * points[:, 1]) / K)


def pairs(count, seed):
    """A field, and a linear response to it."""
    a = sines(rng(seed).normal(size=(count, 8)), X)
    return a, 1 + np.cumsum(a, axis=1) / 32


def linear(*data, **options):
    return bw.fit(bw.Dataset(*data), branch="linear", **options)


def test_the_metric_is_the_plain_relative_error_above_its_floor():
    true = np.ones((3, 4, 1)) * np.array([2, 1e-9, 0])[:, None, None]
    errors = metric.relative_l2(true + 1e-3, true, np.ones(1))
    np.testing.assert_allclose(errors, [1e-3 / 2, 1e-3 / 1e-2, 1e-3])
    true[0, 0] = np.nan
    assert metric.relative_l2(np.full_like(true, 3), true)[0] == pytest.approx(0.5)
    assert metric.relative_l2(np.full_like(true, np.nan), true)[0] == np.inf


def test_the_budget_and_evaluate_agree_where_outputs_decay_to_nothing():
    def decay(count, seed):
        p = rng(seed).random((count, 2)) * [4, 1]
        return bw.Dataset(p, np.exp(-5 * p[:, :1] * p[:, 1:]) * np.sin(np.pi * X), X)

    model = bw.fit(decay(200, 0), branch="kernel")
    assert 1 / 4 < bw.evaluate(model, decay(400, 1)).relative_l2 / model.budget.total < 4


def test_a_small_component_is_fitted_and_reported_at_its_own_scale():
    a = sines(rng(0).normal(size=(200, 8)) * (K.T <= 4), X)
    both = np.stack([1e5 + 1e3 * np.cumsum(a, 1) / 32, 0.1 * np.tanh(a)], -1)
    model = bw.fit(bw.Dataset(a[:160], both[:160], X, X), branch="kernel")
    misses = model.predict(a[160:], extrapolate=True) - both[160:]
    speed = np.mean(
        np.linalg.norm(misses[..., 1], axis=1) / np.linalg.norm(both[160:, :, 1], axis=1)
    )
    assert speed < 3e-2
    found = bw.evaluate(model, bw.Dataset(a[160:], both[160:], X, X))
    assert found.outputs["output[1]"].relative_l2 == pytest.approx(speed)
    assert found.relative_l2 == pytest.approx(speed / 2, rel=0.01)
    pressure = found.outputs["output[0]"]
    assert pressure.rms == pytest.approx(np.sqrt(np.mean(misses[..., 0] ** 2)))
    assert pressure.rms_of_mean == pytest.approx(np.sqrt(both[160:, :, 0].var(axis=0).mean()))


@pytest.mark.parametrize("count", [200, 3500])
def test_the_trunk_reproduces_its_values_on_graded_points(count):
    points, a = rng(0).random((count, 2)) ** [1, 3], rng(1).uniform(1, 2, (50, 2))
    u = a @ [np.exp(-points[:, 1] / 0.002) * (points[:, 0] > 0.5), points[:, 0] / 10]
    assert abs(linear(a[:40], u[:40], points).predict(a[40:]) - u[40:]).max() < 1e-11


def test_a_scattered_trunk_has_slopes_at_its_own_points_and_exports(tmp_path):
    points, a = rng(0).random((600, 2)), rng(1).normal(size=(30, 2))
    model = linear(a, a @ points.T, points)
    slopes = jax.vmap(jax.grad(lambda y: model(a[0], y)[0]))(points[:20])
    np.testing.assert_allclose(slopes, np.tile(a[0], (20, 1)), atol=2e-3)
    assert model.export(tmp_path / "m.onnx")["difference"] < 1e-7


LINE = np.linspace(0, 1, 21)[:, None]


@pytest.mark.parametrize(
    ("points", "trunk"),
    [
        (LINE, "auto"),
        (LINE**2, "auto"),
        (LINE, "fourier"),
        (grids.flatten([X[::2], X[::4]])[::-1], "auto"),
        (rng(0).random((500, 2)), "auto"),
    ],
)
def test_bars_between_the_points_include_the_trunks_error(points, trunk):
    flat = points.shape[1] == 1
    field = (lambda a, x: sines(a, x[:, 0])) if flat else ripples
    a, new = rng(1).normal(size=(300, 8)), rng(2).uniform(0.02, 0.98, (200, points.shape[1]))
    model = linear(a[:200], field(a[:200], points), points, trunk=trunk)
    (low, high), truth = model.interval(a[200:], new), field(a[200:], new)
    assert np.mean((low <= truth) & (truth <= high)) > 0.9
    assert np.mean(high - low) / 2 < 3 * np.sqrt(
        np.mean((model.predict(a[200:], new) - truth) ** 2)
    )
    assert np.max(np.subtract(*model.interval(a[200:], points)[::-1])) < 1e-8


def test_bars_along_a_curve_stay_narrow():
    turns, a = np.linspace(0, 6, 401), rng(1).normal(size=(40, 8))
    points = np.c_[np.cos(turns), np.sin(turns)]
    model = linear(a, ripples(a, points[::2]), points[::2])
    low, high = model.interval(a, points[1::2])
    assert np.mean(abs(ripples(a, points[1::2]) - (low + high) / 2) <= (high - low) / 2) > 0.9
    assert np.mean(high - low) < 1e-2


def test_a_point_in_a_hole_is_refused(tmp_path):
    points, a = rng(0).uniform(-1, 1, (4000, 2)), rng(1).normal(size=(30, 8))
    points = points[np.hypot(*points.T) > 0.4]
    linear(a, ripples(a, points[:500]), points[:500]).save(tmp_path / "m.bw")
    model = bw.load(tmp_path / "m.bw")
    assert np.isfinite(model.predict(a[0], 0.99 * points[500:])).all()
    with pytest.raises(bw.BranchworkError, match=r"Point 1, at \(0, 0\), .* in a hole"):
        model.predict(a[0], [[0.5, 0.5], [0, 0]])
    assert np.isfinite(model.predict(a[0], [[0, 0]], extrapolate=True))


def test_the_gaps_of_a_boundary_layer_are_no_holes():
    points, a = grids.flatten([X[::8], np.linspace(0, 1, 120)])[1:], rng(1).normal(size=(30, 2))
    new = rng(2).random((200, 2))
    np.testing.assert_allclose(
        linear(a, a @ points.T, points).predict(a, new), a @ new.T, atol=1e-4
    )


@pytest.mark.parametrize("fill", [np.nan, -9999.0, np.float32(1e20)])
def test_masked_cells_are_outside_the_domain(fill, tmp_path):
    (a, u), (b, v), land = pairs(60, 0), pairs(9, 1), (X > 0.15) & (X < 0.27)
    a[:, land] = u[:, land] = fill
    linear(a, u, X, X).save(tmp_path / "m.bw")
    model = bw.load(tmp_path / "m.bw")
    for given in b, np.where(land, fill, b):
        np.testing.assert_allclose(model.predict(given), np.where(land, np.nan, v), atol=1e-8)
        np.testing.assert_allclose(np.asarray(model(given[0]))[~land], v[0, ~land], atol=1e-4)
        assert bw.evaluate(model, bw.Dataset(given, np.where(land, fill, v), X, X)).worst < 1e-8
    assert np.isnan(model.interval(b[0], [0.2, 0.7])[0]).tolist() == [True, False]
    assert model.budget.total < 1e-8


def test_cells_missing_in_some_samples_do_no_harm():
    (a, u), (b, v) = pairs(120, 0), pairs(9, 1)
    a[rng(2).random(a.shape) < 0.02], u[rng(3).random(u.shape) < 0.1] = np.nan, -9999
    model = linear(a, u, X, X)
    assert abs(model.predict(b) - v).max() < 1e-3
    assert np.isfinite(model.interval(b)).all()


def test_a_sample_with_nothing_in_it_is_named():
    a, u = pairs(30, 0)
    with pytest.raises(bw.BranchworkError, match="Sample 7 lacks the input 'k'"):
        linear({"a": a, "k": np.where(np.arange(30) == 7, np.nan, a[:, 3])}, u)
    u[4] = np.nan
    with pytest.raises(bw.BranchworkError, match="Sample 4 lacks an output"):
        linear(a, u)


def test_data_that_only_resembles_a_fill_is_kept():
    kept = [[0, 1e20, 1e20]], [[3e19, 1e20, 5e18]], [[20.0, 9999, 7000]], [[-999.0, -998, 5]]
    for values in map(np.array, kept):
        assert without_fills(values) is values
    deep = np.array([[-2e4, -9999, 3], [-1.5e4, -9999, 8]])
    assert np.isnan(without_fills(deep)).tolist() == [[False, True, False]] * 2


def test_a_table_of_low_rank_is_completed():
    table = rng(0).normal(size=(60, 4)) @ rng(1).normal(size=(4, 50))
    holed = np.where(rng(2).random(table.shape) < 0.2, np.nan, table)
    np.testing.assert_allclose(completed(holed), table, atol=1e-4)


def task_of(*data):
    data, rows = bw.Dataset(*data), np.arange(len(data[0]))
    return Task(data, Split(rows, rows[:0], rows[:0], rows), 0)


def first_loss(descent):
    loop = descent.loop
    batch = jax.tree.map(lambda x: x[: loop.batch], loop.data)
    return float(jax.jit(loop.loss)(loop.state.weights, batch, 0))


def with_gaps(u):
    u = np.where(rng(1).random(u.shape) < 0.1, np.nan, u)
    u[:, 5:9] = np.nan
    return u


@pytest.mark.parametrize("branch", [mlp, unrolled, recurrent])
def test_the_loss_of_each_trained_branch_is_the_error_of_the_known_cells(branch):
    a, u = pairs(8, 0)
    task = task_of(a, with_gaps(u[..., None] * np.exp(-X[::8])), (X, X[::8]), X)
    descent = branch.BRANCH.start(task, Brief(0.1))
    design = descent.design
    found = design.trunk.combine(task, eager.run(design.branch, task.inputs)[0], np.arange(8))
    squares = np.nanmean((found - task.truth) ** 2, axis=1) / np.nanmean(task.truth**2, axis=1)
    assert first_loss(descent) == pytest.approx(np.sqrt(squares).mean(), rel=1e-3)


def test_the_rational_branch_learns_from_known_cells_only():
    a, u = pairs(20, 0)
    task = task_of(a, with_gaps(u), X, X)
    values = rational.RationalFit(task, 0.1)._examples[2]
    assert abs(values[:, None] - task.truth[~np.isnan(task.truth)]).min(axis=1).max() < 1e-9


def test_training_at_points_does_not_depend_on_the_origin_of_time():
    a, x = rng(0).normal(size=(8, 8)), rng(1).random((8, 20))
    u = np.stack(list(map(sines, a, x)))
    tasks = (task_of(a, u, (start + 320 * x)[..., None]) for start in (0, 1.7e9))
    near, far = (first_loss(mlp.BRANCH.start(task, Brief())) for task in tasks)
    assert far == pytest.approx(near, rel=1e-5)


def test_a_call_keeps_the_digits_of_unix_times_and_offsets():
    (a, u), times = pairs(60, 0), 1.7e9 + 320 * X
    model = linear(1e7 + a, u, times, times)
    np.testing.assert_allclose(model(1e7 + a[0], times[[4, 8, 16]]), u[0, [4, 8, 16]], atol=1e-4)


def test_a_model_is_copied_pickled_and_inverted_after_use():
    (a, u), points = pairs(60, 0), X[:, None].copy()
    model = linear(a, u, X, X)
    first = model.predict(a[:3])
    jax.jit(jax.grad(lambda v: model(v, points).sum()))(a[0])
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(other.predict(a[:3]), first, rtol=1e-14)
    np.testing.assert_allclose(
        model.invert("input", u[0], points, noise=1e-5).mean, a[0], atol=0.01
    )


def test_the_gradient_for_a_field_is_the_true_sensitivity_within_the_training_span():
    x, k = np.linspace(0, 1, 100), np.arange(20)[:, None]
    a = rng(0).normal(size=(201, 20)) @ (0.2 * np.cos(np.pi * k * x) * np.exp(-((k / 5) ** 2)))
    u = np.cumsum(np.exp(a), axis=1) / 100
    model = linear(a[:200], u[:200], x, x)
    found = jax.grad(lambda v: model(v, x[50]))(a[200])
    assert np.corrcoef(found, np.exp(a[200]) * (x <= x[50]))[0, 1] > 0.9
