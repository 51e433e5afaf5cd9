"""Model files of every kind, kept as they were first written, with what they then predicted.

They pin the format: add a file for a new kind, and never write an old one again.
"""

from pathlib import Path

import jax
import numpy as np
import pytest

import branchwork as bw
from branchwork.model import prediction

FOLDER = Path(__file__).parent / "fixtures"
NAMES = sorted(path.stem for path in FOLDER.glob("*.bw"))
pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")


def opened(name):
    model = bw.load(FOLDER / f"{name}.bw")
    model.branch.run.expect(10)
    with np.load(FOLDER / "predictions.npz") as file:
        kept = {key.removeprefix(f"{name}/"): file[key] for key in file if key.startswith(name)}
    return model, {key: kept[key] for key in model.inputs}, kept


def flat(outputs):
    return np.hstack([x.ravel() for x in jax.tree.leaves(outputs)])


@pytest.mark.parametrize("name", NAMES)
def test_an_old_file_predicts_as_it_did_and_exports(name, tmp_path):
    model, inputs, kept = opened(name)
    close = {"rtol": 0, "atol": 1e-9 * np.abs(kept["values"]).max()}
    np.testing.assert_allclose(flat(model.predict(inputs, kept["points"])), kept["values"], **close)
    high = model.interval(inputs, kept["points"], coverage=0.5)[1]
    np.testing.assert_allclose(flat(high), kept["high"], **close)
    assert model.export(tmp_path / "m.onnx")["difference"] < 1e-9


def test_large_batches_of_heavy_models_round_far_below_their_error(monkeypatch):
    model = bw.load(FOLDER / "unrolled-spline.bw")
    u = model.inputs["input"].examples(75)
    exact = model.predict(u)
    monkeypatch.setattr(prediction, "ROUGH_WORK", 0)
    assert 1e-12 < np.abs(model.predict(u) - exact).max() / np.abs(exact).max() < 1e-5
    np.testing.assert_allclose(model.predict(u[:5]), exact[:5], atol=1e-13)


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_has_gradients_in_single_precision(name):
    model, inputs, kept = opened(name)
    model.branch.run_exactly.expect(10)

    def total(sample, points):
        return sum(x.sum() for x in jax.tree.leaves(model(sample, points)))

    slopes = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (0, None)))(inputs, kept["points"])

    def stretched(factor):
        moved = {key: factor * x for key, x in inputs.items()}
        return flat(model.predict(moved, factor * kept["points"], extrapolate=True)).sum()

    terms = flat(jax.tree.map(np.multiply, slopes, (inputs, kept["points"])))
    expected = (stretched(1 + 1e-6) - stretched(1 - 1e-6)) / 2e-6
    assert terms.sum() == pytest.approx(expected, abs=1e-3 * np.abs(terms).sum())
