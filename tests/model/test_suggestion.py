"""Suggested runs are judged by an interpolator that is not the model's, and by their places."""

from pathlib import Path

import meshing
import numpy as np
import pytest
import toys
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist, pdist

import branchwork as bw

X = np.linspace(0, 1, 8)


def ridge(p):
    return 2 + np.exp(-(((p[:, :1] - 0.75) / 0.1) ** 2)) * np.cos(5 * p[:, 1:] + X)


def named(p):
    return {"a": p[:, 0], "b": p[:, 1]}


def uniform(count, seed):
    return np.random.default_rng(seed).uniform(size=(count, 2))


RUNS = uniform(30, 0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("suggestion") / "m.bw"
    bw.fit(bw.Dataset(named(RUNS), ridge(RUNS), X), branch="kernel").save(path)
    return bw.load(path)


def test_suggested_runs_beat_random_and_evenly_spread_ones(model):
    def error(more):
        runs, test = np.r_[RUNS, more], uniform(2000, 9)
        return abs(RBFInterpolator(runs, ridge(runs), kernel="cubic")(test) - ridge(test)).mean()

    candidates = uniform(100_000, 1)
    chosen = candidates[model.suggest(named(candidates), 30)]
    even = RUNS
    for _ in range(30):
        even = np.r_[even, candidates[None, cdist(candidates[:2000], even).min(axis=1).argmax()]]
    assert error(chosen) < min(error(even[30:]), *(error(uniform(30, k)) for k in range(2, 12)))
    assert np.mean(abs(chosen[:, 0] - 0.75) < 0.2) > 0.5
    assert min(pdist(chosen).min(), cdist(chosen, RUNS).min()) > 0.02


def test_no_run_is_made_twice(model):
    new = uniform(4, 1)
    candidates = np.r_[RUNS, new, RUNS.astype(np.float32), new, new]
    chosen = candidates[model.suggest(named(candidates), 4)]
    assert sorted(chosen.tolist()) == sorted(new.tolist())
    assert model.suggest(named(np.r_[RUNS, new[:1]]), 1).tolist() == [30]
    with pytest.raises(bw.BranchworkError, match="only 4 of the 72 candidates"):
        model.suggest(named(candidates), 5)


@pytest.mark.parametrize("count", [0, -3, 2.0, None, 1001])
def test_a_bad_count_is_refused(model, count):
    with pytest.raises(bw.BranchworkError, match="whole number from 1 to 1,000"):
        model.suggest(named(RUNS), count)


@pytest.mark.parametrize(("name", "remedy"), [("kernel-pod", "Fit it"), ("built-fourier", "tol")])
def test_a_model_without_a_record_of_runs_is_refused(name, remedy):
    model = bw.load(Path(__file__).parent / "fixtures" / f"{name}.bw")
    with pytest.raises(bw.BranchworkError, match=remedy):
        model.suggest(model.draw(9), 2)


def test_fields_unlike_the_runs_come_first_and_twins_are_not_both_taken():
    u = toys.waves(25, 0)
    model = bw.fit(bw.Dataset(u, toys.operator(u), toys.X, toys.X), branch="linear")
    new = toys.waves(5, 1)
    rows = model.suggest(np.r_[1.001 * u, new, 1.001 * new], 5)
    assert rows.min() >= 25
    assert sorted(rows % 5) == [0, 1, 2, 3, 4]


def test_shapes_go_to_the_gap_between_the_runs():
    def plate(length, cells):
        points, triangles = meshing.triangles(cells, 3)
        return bw.Mesh(points * [length, 1], triangles)

    lengths = np.r_[np.linspace(1, 1.2, 5), np.linspace(1.8, 2, 5)]
    meshes = [plate(x, 4 + k % 2) for k, x in enumerate(lengths)]
    outputs = [1 + x.points[:, 0] * (x.points[:, 0].max() - x.points[:, 0]) for x in meshes]
    data = bw.Dataset({}, outputs, mesh=meshes)
    model = bw.fit(data, branch="linear")
    tried = np.linspace(1, 2, 21)
    (row,) = model.suggest({}, 1, mesh=[plate(x, 4) for x in tried])
    assert 1.3 < tried[row] < 1.7
    with pytest.raises(bw.BranchworkError, match="cannot make up a mesh"):
        model.draw(3)
