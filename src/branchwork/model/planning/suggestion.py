"""Which runs to make next: what a fitted model knows, in the form that `design` chooses from."""

from dataclasses import replace
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model import prediction
from branchwork.model.inputs.embedding import nearest_rows, thinned
from branchwork.model.inputs.statistics import MOST_PARAMETERS
from branchwork.model.meshes.meshing import SHAPE, MeshBatch, nearest_values
from branchwork.model.parts import ModelParts
from branchwork.model.planning import design
from branchwork.model.planning.drawing import check_steady, check_whole
from branchwork.model.prediction import InputBatch
from branchwork.model.trust.difficulty import Difficulty
from branchwork.numerics.arrays import Array, slices
from branchwork.numerics.principal import principal_axes
from branchwork.runtime import resources

MOST_RUNS = 1000  # in one call. Long before that, fitting again tells more than choosing on.
POOL = 2000  # random candidates take part, or twice the count. More hardly improve the choice.
REFERENCES, PREDICTED_VALUES = (64, 600), 2**21  # candidates that are predicted, and their outputs
MOST_READINGS, SCORES = 2048, 48  # of a field that are compared, and its principal coordinates
OWN_LENGTHS = 4  # So many of those have a length each, and the others share one.
SKETCH = 64  # Larger outputs are compared by so many random sums.


def suggest(model: ModelParts, candidates: Any, count: int, sensors: Any, mesh: Any) -> Array:
    """Return the indices of `count` candidates, with the most useful first."""
    known = check(model, count)
    batch = prediction.gather(model, candidates, sensors, mesh=mesh)
    rows = _new_rows(model, batch, max(POOL, 2 * count))
    if len(rows) < count:
        raise BranchworkError(
            f"Got count={count}, but only {len(rows):,} of the {len(batch):,} candidates differ "
            "from each other and from the runs already made. Give more candidates, with new values."
        )
    outputs = len(model.points) * sum(model.components)
    values = _predicted(model, batch, rows[: np.clip(PREDICTED_VALUES // outputs, *REFERENCES)])
    others = nearest_rows(known.trained[:, :-1], known.held_out[:, :-1], 1)[0][:, 0] > 1e-10
    runs = np.vstack([known.held_out, known.trained[others]])[:, :-1]
    with resources.one_blas_thread():
        places, groups = _coordinates(model, known, runs, batch, rows)
        made, new = np.split(places, [len(runs)])
        return np.asarray(
            rows[design.chosen(made, np.exp(known.levels), new, values, groups, count)]
        )


def check(model: ModelParts, count: int) -> Difficulty:
    """Return the model's record of its runs and their errors, or refuse to suggest so many."""
    check_whole("count", count, 1, MOST_RUNS)
    check_steady(model)
    if model.built:
        raise BranchworkError(
            "A built model takes no runs. To lower its error, build it with a smaller `tol`."
        )
    if not (model.experience and model.calibration and model.calibration.difficulty):
        raise BranchworkError(
            "The model has no record of its runs and their errors, as in a file of format version "
            "1 or a fit without labels. Fit it again to the runs."
        )
    return model.calibration.difficulty


def _new_rows(model: ModelParts, batch: InputBatch, most: int) -> Array:
    """Return up to `most` random candidates that are no training runs and no duplicates."""
    assert model.experience
    order, found = np.random.default_rng(0).permutation(len(batch)), dict[int, int]()
    for part in slices(len(order), model.m + 2**10, 2**21):
        some = {name: x[order[part]] for name, x in batch.values.items()}
        flat = np.hstack([x.reshape(len(x), -1) for x in some.values()]) + 0.0  # no -0.0
        for k in np.flatnonzero(~model.experience.recognises(model.guarded, some)):
            found.setdefault(hash(flat[k].tobytes()), order[part][k])
        if len(found) >= most:
            break
    return np.array(list(found.values())[:most], int)


def _predicted(model: ModelParts, batch: InputBatch, rows: Array) -> Array:
    """Return (len(rows), k) numbers that differ between candidates as their outputs do."""
    assert model.calibration

    def taken(each: list[Any]) -> list[Any]:
        return [each[k % len(each)] for k in rows]

    meshes = None
    if batch.meshes and model.meshing and model.meshing.own:
        fields = {name: taken(x) for name, x in batch.meshes.fields.items()}
        meshes = MeshBatch(taken(batch.meshes.elements), fields, listed=True)
    inputs = {name: x[rows] for name, x in batch.values.items()}
    some = replace(batch, values=inputs, doubts={}, meshes=meshes)
    found = prediction.predict(model, some, None, extrapolate=True, as_fitted=True)
    values = found.values
    if meshes and found.hats:
        places = model.points[:: -(-len(model.points) // MOST_READINGS)]
        pairs = zip(meshes.elements, found.hats.nodal, strict=True)
        values = np.array([nearest_values(*pair, places) for pair in pairs])
    values = np.nan_to_num(values / model.calibration.sizes).clip(-1e6, 1e6).reshape(len(rows), -1)
    if values.shape[1] <= SKETCH:
        return values
    return np.asarray(values @ np.random.default_rng(0).normal(size=(values.shape[1], SKETCH)))


def _coordinates(
    model: ModelParts, known: Difficulty, runs: Array, batch: InputBatch, rows: Array
) -> tuple[Array, Array]:
    """Return coordinates of the embedded runs and then the candidates, and each one's group.

    A parameter is one coordinate, and a logarithm if that spreads it more evenly. A field or a
    shape gives its principal scores. Each parameter and each field has a variance of 1.
    """
    embedding, start, columns, groups = known.embedding, 0, [], [-1]
    for name, readings in zip(batch.values, thinned(list(batch.values.values())), strict=True):
        size, stride = readings.shape[1], -(-readings.shape[1] // MOST_READINGS) | 1
        own, start = slice(start, start + size, stride), start + size
        mean, scales = embedding.mean[own], embedding.scales[own]
        made, new = runs @ embedding.axes[:, own], readings[rows, ::stride]
        if size <= MOST_PARAMETERS and name != SHAPE:
            spread = model.inputs[name].statistics
            assert spread is not None
            made = (mean + made / np.where(scales, scales, np.inf)).clip(spread.low, spread.high)
            found = np.column_stack(list(map(_evened, np.vstack([made, new]).T)))
            lengths = np.arange(size)
        else:
            found = np.vstack([made, (new - mean) * scales])
            found = found @ principal_axes(found[:: -(-len(found) // 400)], SCORES, quick=True)[0].T
            found /= np.linalg.norm(found.std(axis=0)) or 1.0
            lengths = np.minimum(np.arange(found.shape[1]), OWN_LENGTHS)
        columns.append(found)
        groups += list(groups[-1] + 1 + lengths)
    return np.hstack(columns), np.array(groups[1:])


def _evened(values: Array) -> Array:
    """Standardise a parameter or its logarithm, whichever has its median nearer the middle."""
    low, middle, high = np.quantile(values, [0.02, 0.5, 0.98])
    if values.min() > 0 and middle < (np.sqrt(low * high) + (low + high) / 2) / 2:
        values = np.log(values)
    varies = values.std() > 1e-9 * np.abs(values).max()
    return np.asarray((values - values.mean()) / (values.std() if varies else np.inf))
