"""Samples that belong together are found, and samples that do not are left apart."""

import numpy as np
import pytest
from exercises import RING, Waves, X

import branchwork as bw
from branchwork.numerics import grouping
from branchwork.train.prepare.groups import groups_of
from branchwork.train.prepare.split import split

RANDOM = np.random.default_rng(0)
FIELDS = Waves(30, modes=6)(RING)


def frames(count, end):
    """Thirty runs of a drifting, diffusing field, as (run, frame, x)."""
    return Waves(30, modes=6).carried(RING, np.linspace(0, end, count)).transpose(0, 2, 1)


def well(places, strengths=1.0):
    return np.exp(-(((RING - places[:, None]) / 0.15) ** 2)) * np.reshape(strengths, (-1, 1))


def grid(*counts):
    axes = np.meshgrid(*(np.linspace(0.2, 0.8, k) for k in counts), indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, len(counts))


def found(inputs):
    count = len(inputs["field"] if isinstance(inputs, dict) else inputs)
    return groups_of(bw.Dataset(inputs, np.arange(3.0 * count).reshape(count, 3)))


def assert_same_groups(labels, truth):
    np.testing.assert_array_equal(grouping.numbered(labels), grouping.numbered(truth))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "runs",
    [
        frames(20, 0.2),
        FIELDS[:, None] + 0.02 * RANDOM.normal(size=(30, 2, 32)),
        FIELDS[:, None] + 0.02 * RANDOM.normal(size=(30, 15, 32)),
        (FIELDS[:, None] * np.linspace(0.1, 2, 6)[:, None]).astype(np.float32),
        np.dstack([np.repeat(RANDOM.random((30, 1, 3)), 9, 1), np.tile(X[:9], (30, 1))]),
    ],
    ids=["frames", "two repeats", "many repeats", "strengths", "parameters and time"],
)
def test_relatives_are_found_in_any_order(runs, shuffled):
    inputs, truth = np.vstack(runs), np.repeat(np.arange(30), runs.shape[1])
    order = np.random.default_rng(1).permutation(len(truth)) if shuffled else slice(None)
    assert_same_groups(found(inputs[order]), truth[order])


def test_one_field_at_many_values_of_a_scalar_is_one_group():
    truth = RANDOM.permutation(np.repeat(np.arange(30), 4))
    assert_same_groups(found({"field": FIELDS[truth], "rate": RANDOM.random(120)}), truth)


def test_runs_of_unequal_length_are_found_in_order():
    runs = [x[: 5 + k % 11] for k, x in enumerate(frames(16, 0.3))]
    assert_same_groups(found(np.vstack(runs)), np.repeat(np.arange(30), list(map(len, runs))))


def test_pairs_of_frames_are_chained_however_far_apart_they_lie():
    runs, order = frames(5, 6.0), RANDOM.permutation(120)
    data = bw.Dataset(np.vstack(runs[:, :-1]), np.vstack(runs[:, 1:]))[order]
    assert_same_groups(groups_of(data), order // 4)


@pytest.mark.parametrize(
    "inputs",
    [
        Waves(20)(X),
        Waves(500)(X) * 10 ** RANDOM.uniform(-4, 0, (500, 1)),
        RANDOM.random(300),
        10 ** RANDOM.uniform(-4, 0, (300, 2)),
        grid(6, 60),
        grid(6, 7, 8),
        well(np.sort(RANDOM.random(300))),
        well(*RANDOM.uniform(0.2, 0.8, (2, 300))),
        well(*grid(20, 20).T),
        {"field": well(grid(30, 12)[:, 0]), "rate": grid(30, 12)[:, 1]},
        {"field": Waves(400)(X), "setting": RANDOM.integers(25, size=400)},
    ],
)
def test_independent_samples_and_sweeps_stay_apart(inputs):
    labels = found(inputs)
    assert len(set(labels)) == len(labels)


@pytest.mark.parametrize("count", [23, 400])
def test_given_groups_stay_on_one_side_of_every_split(count):
    labels = RANDOM.permutation(np.arange(3 * count) % count).astype(str)
    parts = split(bw.Dataset(Waves(3 * count)(X), np.ones((3 * count, 2)), groups=labels), 0)
    folds = parts.folds(7)
    for part in (parts, *folds):
        sides = [set(labels[getattr(part, name)]) for name in part.PARTS]
        assert sum(map(len, sides)) == len(set.union(*sides)) == count
    assert sum(len(x.validation) for x in folds) + len(parts.calibration) == 3 * count
    assert set(parts.folds()[0].validation) >= set(parts.validation)


def test_too_few_given_groups_are_named():
    with pytest.raises(bw.BranchworkError, match="Too few groups: the samples come from 3"):
        bw.fit(bw.Dataset(FIELDS, FIELDS, groups=np.arange(30) % 3))


def test_left_out_residuals_are_those_of_fitting_again():
    terms, values = RANDOM.normal(size=(30, 4)), RANDOM.normal(size=(30, 2))
    groups, basis = RANDOM.integers(9, size=30), np.linalg.qr(terms)[0]
    residuals = values - basis @ basis.T @ values
    left_out = grouping.left_out_residuals(basis, residuals, grouping.blocks(groups))
    for out in (groups == k for k in set(groups)):
        weights = np.linalg.lstsq(terms[~out], values[~out])[0]
        np.testing.assert_allclose(left_out[out], values[out] - terms[out] @ weights)
