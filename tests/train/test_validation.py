"""The error that a fit states is the error on new runs, however few and related its samples are."""

import numpy as np
import pytest
from exercises import RING, Waves, X, error, growth

import branchwork as bw
from branchwork.cli.summary import describe
from branchwork.data import lazy
from branchwork.train.prepare import sources

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")


def assert_honest(model, test):
    found, (low, high) = bw.evaluate(model, test, extrapolate=True), model.budget.range
    assert low <= found.relative_l2 <= min(high, 3 * model.budget.total)
    assert 0.88 < found.coverage < 0.995


def frames(runs, seed):
    u = Waves(runs, seed, modes=3).carried(RING, np.linspace(0, 0.05, 8))
    u = np.random.default_rng(seed).permutation(np.vstack(u.transpose(0, 2, 1)))
    return bw.Dataset(u, np.exp(np.cumsum(u, axis=1) / 8), RING, RING)


def strengths(fields, each, seed):
    data = growth(fields, seed)[np.repeat(np.arange(fields), each)]
    strength = np.random.default_rng(seed).uniform(1, 2, len(data))
    return bw.Dataset({"u": data.inputs, "strength": strength}, data.outputs * strength[:, None])


def test_frames_of_one_run_count_once():
    model = bw.fit(frames(24, 0), branch="kernel")
    assert_honest(model, frames(100, 1))
    assert model.budget.runs == len(model.calibration.worst) == 24
    text = describe(model.summary())
    assert "192 samples in 24 groups" in text
    assert "{:.1e} to {:.1e}  from 24 held-out runs".format(*model.budget.range) in text


def test_one_field_at_many_strengths_counts_once():
    assert_honest(bw.fit(strengths(30, 4, 0), branch="kernel"), strengths(300, 1, 1))


@pytest.mark.parametrize("branch", ["linear", "kernel"])
def test_twenty_runs_give_bars_and_all_of_them_train(branch, tmp_path):
    bw.fit(growth(20), branch=branch).save(tmp_path / "m.bw")
    model = bw.load(tmp_path / "m.bw")
    assert_honest(model, growth(300, 1))
    assert model.details["samples"]["training"] == model.budget.runs == 20


def test_twenty_runs_give_bars_for_a_trained_branch(rounds):
    rounds(0.05)
    model = bw.fit(growth(20), branch="mlp")
    assert_honest(model, growth(300, 1))
    assert model.details["samples"]["training"] == model.budget.runs == 20


def test_a_study_measures_new_runs():
    options = {"methods": "kernel", "variables": "samples", "seeds": 1}
    (sweep,) = bw.study(frames(24, 0), **options).sweeps
    assert sweep.error[-1] > error(bw.fit(frames(24, 0), branch="kernel"), frames(100, 1)) / 3


def well(count, seed):
    p = np.random.default_rng(seed).uniform([0.2, 1], [0.8, 3], (count, 2))
    return bw.Dataset(p, 4 - p[:, 1:] / np.hypot(1, (RING - p[:, :1]) / 0.04), RING)


def test_bars_follow_a_moving_well():
    model, test = bw.fit(well(40, 0), branch="kernel"), well(400, 1)
    low, high = model.interval(test.inputs)
    at_well = np.arange(400), test.outputs.argmin(axis=1)
    assert ((low <= test.outputs) & (test.outputs <= high))[at_well].mean() > 0.8  # Fixed: 0.7
    assert (high - low)[at_well].mean() > 1.5 * (high - low).mean()


def test_bars_are_wider_where_the_errors_are_larger():
    model, test = bw.fit(growth(80), branch="kernel"), growth(500, 1)
    low, high = model.interval(test.inputs)
    easiest, *_, hardest = np.split(np.argsort(bw.evaluate(model, test).errors), 5)
    assert (high - low)[hardest].mean() > 5 * (high - low)[easiest].mean()
    assert ((low <= test.outputs) & (test.outputs <= high))[hardest].mean() > 0.85


def test_bars_cover_a_combination_far_from_all_that_were_tried():
    def wave(p):
        return np.exp(-p[:, :1] * X) * np.cos(p[:, 1:] * X)

    random = np.random.default_rng(0)
    tried = random.uniform(1, 5, (100, 1)) * (1 + 0.02 * random.normal(size=(100, 2)))
    model, new = (
        bw.fit(bw.Dataset(tried, wave(tried)), branch="kernel"),
        random.uniform(1, 5, (200, 2)),
    )
    new = new[np.abs(new[:, 0] - new[:, 1]) > 1.5]
    low, high = model.interval(new, simultaneous=True)
    assert ((low <= wave(new)) & (wave(new) <= high)).all(axis=1).mean() > 0.9


@pytest.mark.parametrize("labelled", [False, True])
def test_a_streamed_file_is_split_by_run(labelled, tmp_path, monkeypatch):
    runs = np.repeat(np.arange(24), 10)
    u = np.vstack(Waves(24, modes=3).carried(RING, np.linspace(0, 0.05, 10)).transpose(0, 2, 1))
    bw.Dataset(u, np.exp(u), groups=runs if labelled else None).save(tmp_path / "d.h5")
    monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(sources, "BASE_BYTES", 2e9 - 25_000 * sources.VALUE_BYTES)
    monkeypatch.setattr(sources, "BATCH_VALUES", 2**11)
    model = bw.fit(bw.read(tmp_path / "d.h5"), branch="linear")
    assert model.details["streamed"]["in_memory"] == 240
    assert model.budget.runs == len(model.calibration.worst) == 24
