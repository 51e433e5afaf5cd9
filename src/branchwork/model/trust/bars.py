"""Error bars: a built model's bound, or conformal quantiles of a fitted model's errors.

A fitted model's half-width adds independent sources of error in quadrature. Each is one function in
`SOURCES`, which gives a half-width that broadcasts to the (n, q, c) values.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model.inputs.filling import DRAWS
from branchwork.model.parts import ModelParts
from branchwork.model.prediction import InputBatch, Prediction, predict
from branchwork.numerics.arrays import Array


def typical_errors(model: ModelParts, found: Prediction) -> Array:
    """Return what a calibrated model's scores are relative to, as (n, q, c) or (n, 1, c)."""
    calibration, batch, points = model.calibration, found.batch, found.points
    assert calibration is not None
    if calibration.difficulty is None:
        return _by_size(model, batch) * model.region.interpolate(calibration.scale, points)
    difficulty, inputs = calibration.difficulty, list(batch.values.values())
    if found.hats and model.branch.graph.free:
        rest = calibration.scale, calibration.sizes
        each = enumerate(found.hats.patterns())
        scales = (difficulty.scales([x[k, None] for x in inputs], y[None], *rest) for k, y in each)
        return found.hats.carried([x[0] for x in scales])
    values = found.values if len(difficulty.linear) else None
    if values is not None and found.hats:
        values = np.array(found.hats.nodal)[:, : len(model.points)]
    elif values is not None and points is not None:
        values = predict(model, replace(batch, doubts={}), None, True, as_fitted=True).values
    own = difficulty.scales(inputs, values, calibration.scale, calibration.sizes)
    if points is None or own.shape[1] == 1:
        return own
    if found.hats:
        return found.hats.carried(own)
    if points.ndim == 3:
        return np.stack([model.region.interpolate(*pair) for pair in zip(own, points, strict=True)])
    moved = model.region.interpolate(np.hstack(list(own)), points)
    return moved.reshape(len(points), len(own), own.shape[2]).transpose(1, 0, 2)


def _by_size(model: ModelParts, batch: InputBatch) -> Array:
    """Return the (n, 1, 1) factors of version 1, in which larger inputs err more."""
    squares = [
        ((values.reshape(len(batch), len(known.mean)) - known.mean) ** 2).mean(axis=1)
        / known.deviation**2
        for name, values in batch.values.items()
        if (known := model.inputs[name].statistics) and known.deviation
    ]
    return (1 + np.mean(squares or np.ones((1, len(batch))), axis=0))[:, None, None] / 2


def interval(
    model: ModelParts, found: Prediction, coverage: float, whole: bool
) -> tuple[Array, Array]:
    """Return the (n, q, c) ends of the error bars, for single values or for `whole` outputs."""
    half = half_width(model, found, coverage, whole)
    low = found.values - half
    return low.clip(min=0) if model.positive else low, found.values + half


def available(model: ModelParts, coverage: float) -> bool:
    """Return whether the model can give error bars of this coverage."""
    if model.built:
        return model.budget.norm == "sup"
    return model.calibration is not None and len(model.calibration.worst) >= _needed(coverage)


def check_available(model: ModelParts, coverage: float) -> None:
    """Refuse a coverage for which the model can give no error bars."""
    if not isinstance(coverage, float | int | np.number) or not 0 < coverage <= 1:
        raise BranchworkError(f"Got coverage={coverage!r}. Give a share, such as 0.95.")
    if available(model, coverage):
        return
    if model.built:
        raise BranchworkError(
            f"This model's bound of {model.budget.total:.3g} is in the {model.budget.norm} norm, "
            "and says nothing about single points, so it has no error bars. See `model.budget`."
        )
    count = len(model.calibration.worst) if model.calibration else 0
    lower = f"Ask for a coverage of at most {count * 1000 // (count + 1) / 1000}, or fit"
    raise BranchworkError(
        f"A coverage of {coverage:g} needs {_needed(coverage):,} held-out runs, and the "
        f"model has too few: {count}. {lower if count else 'Fit'} to more runs.{_grouping(model)}"
    )


def _grouping(model: ModelParts) -> str:
    """Return the cause and the remedy, if the runs are few because samples were counted as one."""
    data = str(model.details.get("data", ""))
    if " groups, " not in data:
        return ""
    return (
        f" The data were {data}. A group counts as one run, since samples that share a shape, a "
        "field or a run say little about a new one. To predict only for those same ones, fit again "
        "with `groups=np.arange(n)` in the Dataset, or with `--groups` and a label for each sample."
    )


def half_width(model: ModelParts, found: Prediction, coverage: float, whole: bool) -> Array:
    """Return the half-width of the bars for single values, or for `whole` outputs."""
    check_available(model, coverage)
    if model.built or not found.values.size:
        return np.full(found.values.shape, model.budget.total)
    widths = (source(model, found, coverage, whole) for source in SOURCES)
    return functools.reduce(np.hypot, (x for x in widths if x is not None))


def _held_out(model: ModelParts, found: Prediction, coverage: float, whole: bool) -> Array:
    """Return the conformal quantile of the held-out scores, times each value's typical error."""
    assert model.calibration is not None
    return model.calibration.quantile(coverage, whole) * typical_errors(model, found)


def _between(model: ModelParts, found: Prediction, coverage: float, whole: bool) -> Array | None:
    """Return what the trunk adds away from the model's own points."""
    if found.hats:
        return found.hats.half_width(coverage, whole)
    if (error := model.support.trunk_error) is None or found.points is None:
        return None
    return error.half_width(model.region, found.points, coverage, whole)


def _filled(model: ModelParts, found: Prediction, coverage: float, whole: bool) -> Array | None:
    """Return what filling gaps in the inputs adds: Student's quantile for the `DRAWS` draws."""
    if found.doubt is None:
        return None
    from scipy.special import stdtrit

    return -stdtrit(DRAWS, (1 - coverage) / 2 / (DRAWS if whole else 1)) * found.doubt


SOURCES = _held_out, _between, _filled


def _needed(coverage: float) -> float:
    """Return the fewest held-out runs that give a conformal quantile of this coverage."""
    return math.ceil(coverage / (1 - coverage) - 1e-9) if coverage < 1 else math.inf
