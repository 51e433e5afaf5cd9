import dataclasses

import numpy as np
import pytest
import toys

import branchwork as bw
from branchwork.model.scoring import comparison
from branchwork.model.trust.calibration import calibrated

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_bars_cover_what_was_asked_on_average_over_splits(coverage):
    training, test, found = toys.samples(100, 0), toys.samples(1500, 1), []
    for seed in range(2, 42):
        model = calibrated(toys.fitted(), training, toys.samples(59, seed))
        shares = []
        for whole in (False, True):
            low, high = model.interval(test.inputs, coverage=coverage, simultaneous=whole)
            inside = (low <= test.outputs) & (test.outputs <= high)
            shares.append(inside.all(axis=1).mean() if whole else inside.mean())
        found.append(shares)
    assert np.all(np.abs(np.mean(found, axis=0) - coverage - 0.01) < 0.03), np.mean(found, axis=0)
    reported = bw.evaluate(model, test, coverage)
    assert [reported.coverage, reported.simultaneous_coverage] == pytest.approx(found[-1])


def test_bars_at_a_point_do_not_depend_on_the_other_points():
    model, inputs = toys.several(), toys.plume(3, 4).inputs
    (low, high), (few, _) = model.interval(inputs), model.interval(inputs, [[500, 720]])
    np.testing.assert_allclose(few["depth"][:, 0], low["depth"][:, 2, 1])
    assert np.all(high["depth"] - low["depth"] < 1e-6)
    assert np.all(high["flux"] > low["flux"])


def test_too_few_samples_for_a_coverage_are_said_to_be_so():
    u = toys.waves(1, 0)
    with pytest.raises(bw.BranchworkError, match=r"needs 99 held-out runs.*60.*0\.983"):
        toys.fitted().interval(u, coverage=0.99)
    bare = toys.linear(toys.samples(50, 0))
    with pytest.raises(bw.BranchworkError, match="needs 19 held-out runs"):
        bare.interval(u)
    assert bw.evaluate(bare, toys.samples(5, 1)).coverage is None
    for wrong in (95, 0, "all", np.nan):
        with pytest.raises(bw.BranchworkError, match="Give a share"):
            toys.fitted().interval(u, coverage=wrong)


def test_samples_with_their_own_points_calibrate_too():
    def scattered(count, seed):
        u, picks = toys.waves(count, seed), np.random.default_rng(seed).integers(0, 40, (count, 6))
        return bw.Dataset(u, np.take_along_axis(toys.operator(u), picks, 1), toys.X[picks])

    model = calibrated(toys.fitted(), scattered(100, 0), scattered(200, 1))
    assert 0.92 < bw.evaluate(model, scattered(300, 2)).coverage < 0.98


def test_calibration_does_not_depend_on_the_size_of_the_batches(monkeypatch):
    monkeypatch.setattr(comparison, "BATCH_VALUES", 1000)
    model, u = (
        calibrated(toys.fitted(), toys.samples(300, 0), toys.samples(60, 1)),
        toys.waves(3, 9),
    )
    np.testing.assert_allclose(model.interval(u), toys.fitted().interval(u), atol=1e-12)


def test_a_built_model_returns_its_bound():
    model = toys.built()
    low, high = model.interval(np.sin(model.sensors[:, 0]), np.linspace(-3, 3, 50), 0.999)
    exact = bw.solve(bw.Burgers(1.0, 1.0, "sin(x)"), np.linspace(-3, 3, 50))
    np.testing.assert_allclose(high - low, 2 * model.budget.total)
    assert np.all((low <= exact) & (exact <= high))
    averaged = dataclasses.replace(model, budget=dataclasses.replace(model.budget, norm="l1"))
    with pytest.raises(bw.BranchworkError, match="says nothing about single points"):
        averaged.interval(np.sin(model.sensors[:, 0]))


@pytest.mark.parametrize("count", [19, 25])
def test_few_calibration_samples_cover_no_more_than_they_must(count):
    training, test = toys.samples(300, 0), toys.samples(400, 99)
    models = [calibrated(toys.fitted(), training, toys.samples(count, k)) for k in range(1, 21)]
    assert 0.93 < np.mean([bw.evaluate(model, test).coverage for model in models]) < 0.98
