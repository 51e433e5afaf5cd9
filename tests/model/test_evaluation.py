import numpy as np
import pytest
import toys

import branchwork as bw
from branchwork.model.scoring import comparison, plots


def test_the_figures_are_those_of_the_predictions():
    model, data = toys.fitted(), toys.samples(31, 3)
    misses = model.predict(data.inputs, extrapolate=True) - data.outputs
    errors = np.linalg.norm(misses, axis=1) / np.linalg.norm(data.outputs, axis=1)
    found = bw.evaluate(model, data)
    np.testing.assert_allclose(found.errors, errors)
    assert (
        found.relative_l2,
        found.median,
        found.worst,
        found.max_abs,
        found.rms,
    ) == pytest.approx(
        (
            errors.mean(),
            np.median(errors),
            errors.max(),
            abs(misses).max(),
            np.mean(misses**2) ** 0.5,
        )
    )
    assert errors[found.median_sample] == np.median(errors)


def test_outputs_of_different_units_count_equally():
    model, data = toys.several(), toys.plume(5, 0)
    spoilt = data.outputs | {"depth": 2 * data.outputs["depth"]}
    found = bw.evaluate(model, bw.Dataset(data.inputs, spoilt, data.points, data.sensors))
    assert found.by_output["depth"] == pytest.approx(0.5, abs=0.02)
    assert found.relative_l2 == pytest.approx(0.25, abs=0.01)


def test_an_output_of_zeros_is_measured_against_the_others():
    u = toys.waves(4, 3) * [[1], [0], [1], [1]]
    assert bw.evaluate(toys.fitted(), bw.Dataset(u, toys.operator(u))).worst < 0.05
    assert bw.evaluate(toys.fitted(), bw.Dataset(0 * u, 0 * u)).worst < 0.05


@pytest.mark.parametrize("periodic", [False, True])
def test_data_without_coordinates_spans_the_models_grid_at_any_resolution(periodic):
    def pairs(count):
        x = np.linspace(0, 50, count, endpoint=not periodic)
        turn, (a, b) = 2 * np.pi * x / 50, np.random.default_rng(0).normal(size=(2, 30, 1))
        return a * np.sin(turn) + b * np.cos(2 * turn), a * np.cos(turn) + b, x

    u, s, x = pairs(32)
    model = toys.linear(bw.Dataset(u, s, x, x), periodic=periodic)
    for count in (32, 19, 100):
        assert bw.evaluate(model, bw.Dataset(*pairs(count)[:2])).worst < 2e-4


def test_data_on_disk_is_streamed_and_errors_name_the_right_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("branchwork.data.lazy.IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(comparison, "BATCH_VALUES", 800)
    data = toys.samples(45, 3)
    data.save(tmp_path / "d.h5")
    lazy = bw.read(tmp_path / "d.h5")
    assert lazy.on_disk
    np.testing.assert_allclose(*(bw.evaluate(toys.fitted(), x).errors for x in (lazy, data)))
    data.inputs[33] *= 1000
    with pytest.raises(bw.BranchworkError, match="Sample 33 "):
        bw.evaluate(toys.fitted(), data)
    assert bw.evaluate(toys.fitted(), data, extrapolate=True).worst_sample == 33


def test_data_for_another_model_is_refused():
    with pytest.raises(bw.BranchworkError, match="no output 'depth'"):
        bw.evaluate(toys.several(), toys.samples(3, 0))
    with pytest.raises(bw.BranchworkError, match="has 2 coordinates"):
        bw.evaluate(toys.fitted(), bw.Dataset(toys.waves(3, 0), np.ones((3, 4, 5))))


def test_the_plot_shows_the_median_and_the_worst_sample(tmp_path):
    data = toys.samples(9, 3)
    result = bw.evaluate(toys.fitted(), data)
    plots.draw_samples(tmp_path / "p.svg", toys.fitted(), data, result, False)
    text = (tmp_path / "p.svg").read_text()
    assert f"Median: sample {result.median_sample}," in text
    assert f"Worst: sample {result.worst_sample}," in text
