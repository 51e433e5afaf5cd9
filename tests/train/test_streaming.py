"""Fits to data that is larger than the room for it, which is made small here."""

import numpy as np
import pytest

import branchwork as bw
from branchwork.data import lazy
from branchwork.model.scoring import comparison
from branchwork.numerics.sketching import sketched_axes
from branchwork.train.prepare import sources


@pytest.fixture
def streamed(tmp_path, monkeypatch):
    """Save a data set, and read it back so that it stays on disk with room for few values."""

    def read(data, room):
        monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(sources, "BASE_BYTES", 2e9 - room * sources.VALUE_BYTES)
        monkeypatch.setattr(sources, "BATCH_VALUES", 2**17)
        data.save(tmp_path / "data.h5")
        back = bw.read(tmp_path / "data.h5")
        assert back.on_disk
        return back

    return read


def heat(count, nodes, times, seed):
    """Periodic heat flow as (count, times, nodes), with no coordinates."""
    k, x, t = np.arange(1, 4), np.arange(nodes) / nodes, np.linspace(0, 0.02, times)
    weights = np.random.default_rng(seed).normal(size=(count, 3, 2)) @ [1, 1j]
    decay = np.exp(-((2 * np.pi * k) ** 2) * t[:, None])
    u = np.einsum("nk,tk,kx->ntx", weights, decay, np.exp(2j * np.pi * np.outer(k, x))).real
    return bw.Dataset(u[:, 0], u)


def test_the_sketched_pod_is_the_pod_of_all_rows():
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 6)) * 0.2 ** np.arange(6) @ random.normal(size=(6, 90))
    sketches = rows @ random.normal(size=(90, 9))
    axes, sizes, lift = sketched_axes(zip(np.split(sketches, 10), np.split(rows, 10), strict=True))
    _, true_sizes, true_axes = np.linalg.svd(rows, full_matrices=False)
    np.testing.assert_allclose(sizes, true_sizes[:6] / 300**0.5, rtol=1e-6)
    np.testing.assert_allclose(abs(axes @ true_axes[:6].T), np.eye(6), atol=1e-6)
    np.testing.assert_allclose(sketches @ lift @ axes, rows, atol=1e-7)


def test_smooth_data_is_all_held_on_a_coarser_grid_and_predicted_on_the_full_one(streamed):
    data, test, seen = streamed(heat(100, 256, 38, 0), 100 * 1500), heat(5, 256, 38, 1), []
    model = bw.fit(data, branch="linear", watch=seen.append)
    assert model.details["streamed"]["in_memory"] == 100
    assert np.prod(model.details["streamed"]["grid"]) <= 1500
    assert model.details["periodic"] == [False, True]
    np.testing.assert_allclose(model.sensors[:, 0], np.arange(256) / 256)
    np.testing.assert_allclose(model.predict(test.inputs), test.outputs, atol=1e-7)
    np.testing.assert_allclose(seen[0].predict(test.inputs), test.outputs, atol=2e-2)
    assert model.budget.measured < 1e-7


def test_rough_outputs_get_the_pod_of_the_full_grid(streamed):
    random = np.random.default_rng(0)
    shapes, mix = random.normal(size=(4, 2, 600)), random.normal(size=(320, 4))
    x = np.linspace(0, 1, 600)
    outputs = {"p": 1e5 * mix @ shapes[:, 0], "q": mix @ shapes[:, 1]}
    data = bw.Dataset({"a": mix[:, :3], "b": mix[:, 3]}, outputs, x[::-1])
    model = bw.fit(streamed(data[:300], 20_000), branch="linear")
    assert model.details["streamed"]["grid"][0] < 100
    assert bw.evaluate(model, data[300:]).relative_l2 < 1e-7


def test_scattered_data_is_sampled_from_the_whole_file(streamed):
    random = np.random.default_rng(0)
    points, mix = random.random((150, 2)), random.normal(size=(2000, 2))
    mix[:1000, 1] = 0  # The first half says nothing of the second input.
    data = bw.Dataset(mix, mix @ np.sin(3 * points.T), points)
    model = bw.fit(streamed(data, 154 * 200), branch="linear")
    assert model.details["streamed"]["in_memory"] == 200
    assert bw.evaluate(model, data[-50:], extrapolate=True).relative_l2 < 1e-6


def test_the_budget_counts_what_the_coarse_grid_loses(streamed):
    random = np.random.default_rng(0)
    x, place = np.linspace(0, 1, 2001), random.uniform(0.2, 0.8, 260)
    data = bw.Dataset(place, np.tanh((x - place[:, None]) * 300), x)
    model = bw.fit(streamed(data[:200], 200 * 40), branch="kernel")
    assert model.budget.total == pytest.approx(model.budget.measured)
    assert model.budget.total == pytest.approx(
        bw.evaluate(model, data[200:], extrapolate=True).relative_l2, rel=0.3
    )
    assert max(model.budget.parts, key=model.budget.parts.get) == "trunk"
    assert "coarser grid" in model.budget.note


def test_a_streamed_fit_never_holds_most_of_the_outputs(streamed, monkeypatch):
    data, counts, read = streamed(heat(400, 64, 20, 0), 400 * 300), [], lazy.LazyArray.__array__

    def counted(self, *arguments, **options):
        counts.append(len(self) * (self.ndim == 3))
        return read(self, *arguments, **options)

    monkeypatch.setattr(lazy.LazyArray, "__array__", counted)
    monkeypatch.setattr(sources, "PROBE_VALUES", 2**16)
    monkeypatch.setattr(comparison, "BATCH_VALUES", 2**16)
    bw.fit(data, branch="linear")
    assert 0 < max(counts) <= 200
