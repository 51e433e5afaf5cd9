"""Error bars: a built model's bound, or conformal quantiles of a fitted model's errors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model.trust.difficulty import Difficulty
from branchwork.numerics.arrays import Array

if TYPE_CHECKING:
    from branchwork.model.deeponet import DeepONet
    from branchwork.model.prediction import Batch, Prediction


@dataclass(frozen=True, eq=False)
class Calibration:
    """The errors of n groups of samples, each measured on a model that had not trained on it.

    A score is an error divided by the typical error of that sample at that point.

    Attributes:
        sizes: The root mean square of each of the c output channels.
        scale: The typical error at the model's points as (q, c), or as (1, c) if it has no map.
        modes: (k, q, c) fields whose outer products add up to most of the errors' second moment.
        worst: The n ranked largest scores of one random sample of each group, averaged over draws.
        scores: The same for one random value of each group.
        difficulty: How `scale` changes with the inputs. In a file of version 1 there is none, and
            the errors grow with the inputs' distance from their mean.
    """

    sizes: Array
    scale: Array
    modes: Array
    worst: Array
    scores: Array
    difficulty: Difficulty | None = None

    def __post_init__(self) -> None:
        fits = self.scale.shape[1:] == self.sizes.shape and self.modes.shape[1:] == self.scale.shape
        if not fits or self.worst.ndim != 1 or self.scores.shape != self.worst.shape:
            raise ValueError("the calibration's arrays do not fit together")

    def fits(self, points: int, channels: int) -> bool:
        linear = self.difficulty.linear if self.difficulty else ()
        shapes = (1, channels), (points, channels)
        return self.scale.shape in shapes and all(x.shape == shapes[1] for x in linear)

    def quantile(self, coverage: float, simultaneous: bool) -> float:
        """The score that a new sample stays within, at each point or at all of them."""
        rank = max(math.ceil(coverage * (len(self.worst) + 1) - 1e-9), 1)
        return float((self.worst if simultaneous else self.scores)[rank - 1])


def typical_errors(model: DeepONet, prediction: Prediction) -> Array:
    """Return what a calibrated model's scores are relative to, as (n, q, c) or (n, 1, c)."""
    from branchwork.model.prediction import predict

    calibration, batch, points = model.calibration, prediction.batch, prediction.points
    assert calibration is not None
    if calibration.difficulty is None:
        return _by_size(model, batch) * at_points(model, calibration.scale, points)
    values = prediction.values if len(calibration.difficulty.linear) else None
    if values is not None and points is not None:
        values = predict(model, replace(batch, doubts={}), None, extrapolate=True).values
    inputs = list(batch.values.values())
    own = calibration.difficulty.scales(inputs, values, calibration.scale, calibration.sizes)
    if points is None or own.shape[1] == 1:
        return own
    if points.ndim == 3:
        return np.stack([at_points(model, *pair) for pair in zip(own, points, strict=True)])
    moved = at_points(model, np.hstack(list(own)), points)
    return moved.reshape(len(points), len(own), own.shape[2]).transpose(1, 0, 2)


def _by_size(model: DeepONet, batch: Batch) -> Array:
    """Return the (n, 1, 1) factors of version 1, in which larger inputs err more."""
    squares = [
        ((values.reshape(len(batch), len(spread.mean)) - spread.mean) ** 2).mean(axis=1)
        / spread.deviation**2
        for name, values in batch.values.items()
        if (spread := model.inputs[name].spread) and spread.deviation
    ]
    return (1 + np.mean(squares or np.ones((1, len(batch))), axis=0))[:, None, None] / 2


def interval(
    model: DeepONet, prediction: Prediction, coverage: float, simultaneous: bool
) -> tuple[Array, Array]:
    """The (n, q, c) ends of the error bars around a prediction."""
    half = half_width(model, prediction, coverage, simultaneous)
    low = prediction.values - half
    return low.clip(min=0) if model.positive else low, prediction.values + half


def available(model: DeepONet, coverage: float) -> bool:
    """Whether the model can give error bars of this coverage."""
    if model.built:
        return model.budget.norm == "sup"
    return model.calibration is not None and len(model.calibration.worst) >= _needed(coverage)


def check_available(model: DeepONet, coverage: float) -> None:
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
        f"model has too few: {count}. {lower if count else 'Fit'} to more runs."
    )


def half_width(
    model: DeepONet, prediction: Prediction, coverage: float, simultaneous: bool
) -> Array:
    check_available(model, coverage)
    values, calibration = prediction.values, model.calibration
    if model.built or not values.size:
        return np.full(values.shape, model.budget.total)
    assert calibration is not None
    half = calibration.quantile(coverage, simultaneous) * typical_errors(model, prediction)
    half = np.hypot(half, model.support.between(model, prediction.points, coverage, simultaneous))
    if prediction.doubt is None:
        return half
    from scipy.special import stdtrit

    from branchwork.model.inputs.filling import DRAWS

    misses = (1 - coverage) / 2 / (DRAWS if simultaneous else 1)
    return np.hypot(half, stdtrit(DRAWS, misses) * prediction.doubt)


def at_points(model: DeepONet, field: Array, points: Array | None) -> Array:
    """A (q, c) field on the model's points, interpolated linearly to others."""
    from branchwork.numerics.scattered import transfer

    if points is None or len(field) == 1:
        return field
    periods = (model.domain.high - model.domain.low) * model.domain.periodic
    matrix = transfer(model.points, points.reshape(-1, points.shape[-1]), 1, periods)
    return (matrix @ field).reshape(*points.shape[:-1], field.shape[1])


def _needed(coverage: float) -> float:
    return math.ceil(coverage / (1 - coverage) - 1e-9) if coverage < 1 else math.inf
