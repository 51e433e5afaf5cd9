import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

import branchwork as bw
from branchwork.model.inputs import filling
from branchwork.numerics import grids
from branchwork.numerics.scattered import transfer

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")


def error(model, truth, *inputs, **options):
    misses = model.predict(*inputs, **options) - truth
    return np.mean(np.linalg.norm(misses, axis=1) / np.linalg.norm(truth, axis=1))


def test_a_tenth_of_the_readings_missing_costs_almost_nothing():
    model, u = toys.fitted(), toys.waves(100, 5)
    gaps = np.random.default_rng(0).random(u.shape) < 0.1
    holed, truth = np.where(gaps, np.nan, u), toys.operator(u)
    assert error(model, truth, holed) < 1.02 * error(model, truth, u)
    np.testing.assert_array_equal(model.predict(np.ma.array(u, mask=gaps)), model.predict(holed))
    np.testing.assert_allclose(model.predict(holed[7]), model.predict(holed)[7], atol=1e-12)
    assert np.isnan(holed).sum() == gaps.sum()


@pytest.mark.parametrize(
    "x", [np.linspace(0, 1, 15), np.linspace(1, 0, 333), (np.arange(20) + 0.5) / 20, toys.X[::-1]]
)
def test_other_sensors_give_the_same_answer(x):
    model, u = toys.fitted(), toys.waves(50, 5)
    assert error(model, model.predict(u), toys.waves(50, 5, x), sensors=x) < 1e-3


def test_noise_in_sparse_readings_is_not_amplified():
    model, x = toys.fitted(), np.linspace(0, 1, 17) ** 1.3
    noisy = toys.waves(50, 5, x) + 0.01 * np.random.default_rng(0).normal(size=(50, 17))
    assert error(model, model.predict(toys.waves(50, 5)), noisy, sensors=x) < 0.02


def test_wide_gaps_are_refused_and_lesser_ones_widen_the_bars():
    model, u = toys.fitted(), toys.waves(400, 5)
    holed = np.where(toys.X > 0.15, np.nan, u)
    with pytest.raises(bw.BranchworkError, match=r"gaps in the readings of 'u'.*too large"):
        model.predict(holed)
    x = np.linspace(0, 1, 6)
    low, high = model.interval(toys.waves(400, 5, x), sensors=x, extrapolate=True)
    assert np.mean(high - low) > 5 * np.mean(np.diff(model.interval(u), axis=0))
    assert np.mean((low <= toys.operator(u)) & (toys.operator(u) <= high)) > 0.85


def test_the_doubt_of_a_gap_stays_within_the_values_that_an_input_takes():
    phases = np.where(toys.waves(80, 0) > 0, 12.0, 3.0)
    model = bw.fit(bw.Dataset({"k": phases}, np.cumsum(1 / phases, axis=1)), branch="linear")
    spec, holed = model.inputs["k"], phases[:20, :, None].copy()
    holed[:, 4:9] = np.nan
    values, doubts = filling.conditioned("k", spec, holed, spec.sensors, model.domain)
    assert doubts.std() > 0.1
    np.testing.assert_allclose([(values + doubts).min(), (values + doubts).max()], [3, 12], 1e-6)


@pytest.mark.parametrize(
    ("sensors", "message"),
    [
        (2 * np.pi * np.linspace(0, 1, 20), "Check the units"),
        (np.linspace(0, 1, 21), "for 21 sensors"),
        (np.r_[0, np.linspace(0, 1, 19)], "coincide"),
        ({"v": np.linspace(0, 1, 20)}, "Unknown input"),
    ],
)
def test_bad_sensors_are_named(sensors, message):
    with pytest.raises(bw.BranchworkError, match=message):
        toys.fitted().predict(np.ones((2, 20)), sensors=sensors)


def test_a_vector_input_on_a_periodic_grid_is_filled_from_scattered_readings():
    def field(count, points):
        x, y = 2 * np.pi * points.T
        shapes = [np.sin(x), np.cos(x + y), np.sin(y), np.cos(2 * y)]
        weights = np.random.default_rng(0).normal(size=(count, 4, 2))
        return np.einsum("nkc,kq->nqc", weights, shapes)

    axes = (np.arange(12) / 12,) * 2
    flow = field(60, grids.flatten(axes))
    data = bw.Dataset(flow, flow[..., 0] - flow[..., 1], axes, axes)
    model, points = toys.linear(data, periodic=True), np.random.default_rng(1).random((40, 2))
    readings = field(3, points)
    readings[0, 5, 1] = np.nan
    found = model.predict(readings, sensors=points)
    np.testing.assert_allclose(found.reshape(3, -1), data.outputs[:3], atol=0.02)


@given(st.integers(1, 5), st.integers(0, 1000))
def test_stencils_reproduce_polynomials_on_shuffled_grids(degree, seed):
    random = np.random.default_rng(seed)
    axes = [np.cumsum(random.uniform(0.5, 1, 7)) / 5 for _ in range(2)]
    source = random.permutation(grids.flatten(axes))
    targets = random.uniform(source.min(axis=0), source.max(axis=0), (9, 2))
    found = transfer(source, targets, degree, np.zeros(2)) @ (source**degree).prod(axis=1)
    np.testing.assert_allclose(found, (targets**degree).prod(axis=1), atol=1e-11)


def test_stencils_on_scattered_points_are_accurate_for_smooth_values():
    source, targets = np.split(np.random.default_rng(0).random((500, 2)), [400])
    found = transfer(source, targets, 5, np.zeros(2)) @ np.sin(3 * source.sum(axis=1))
    assert np.median(np.abs(found - np.sin(3 * targets.sum(axis=1)))) < 1e-4


def test_a_built_model_takes_readings_that_include_its_own():
    model = toys.built()
    own = model.sensors[:, 0]
    finer = np.r_[own[1:] - np.diff(own) / 3, own]
    readings = np.sin(finer)
    readings[0] = np.nan
    np.testing.assert_array_equal(
        model.predict(readings, sensors=finer), model.predict(np.sin(own))
    )
    with pytest.raises(bw.BranchworkError, match="bound does not cover"):
        model.predict(np.sin(own[::2]), sensors=own[::2])


@pytest.mark.parametrize("count", [5, 24])
def test_a_built_model_takes_other_readings_of_the_same_interpolant(count):
    model, x = toys.built(8, "fourier"), np.linspace(-np.pi, np.pi, count, endpoint=False)
    expected = model.predict(0.5 * np.sin(2 * model.sensors[:, 0]))
    np.testing.assert_allclose(model.predict(0.5 * np.sin(2 * x), sensors=x), expected, atol=1e-12)
    with pytest.raises(bw.BranchworkError, match="bound does not cover"):
        model.predict(0.01 * np.sin(7 * x), sensors=x if count > 8 else 0.9 * x)
