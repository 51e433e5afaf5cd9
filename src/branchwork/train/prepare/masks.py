"""Complete arrays for the branches, from samples with masked or missing cells.

A cell that is NaN in every sample is masked: it lies outside the domain. One that is NaN in some
samples only is missing. Both get values here, so that grids and direct solves can work on whole
arrays. Neither counts in the metric, or in the loss of a trained branch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from branchwork.data.field import Field
from branchwork.errors import BranchworkError
from branchwork.model.scoring import metric
from branchwork.numerics.arrays import Array
from branchwork.numerics.completion import completed
from branchwork.numerics.scattered import transfer

FEWEST_SENSORS = 9  # Fewer readings are taken for separate parameters, which no others replace.


def readings_of(field: Field) -> Array:
    """Return a field's values as (n, m, c), with NaN in its gaps."""
    return field.flat.reshape(len(field.values), field.count, -1)


def without_leak(given: Array, whole: Array, rows: Array, fill: Callable[[Array], Array]) -> Array:
    """Return `whole`, which is `fill(given)`, with the training `rows` filled by themselves alone.

    An estimate draws on every row that `fill` sees, and held-out samples must not shape a model.
    """
    if len(rows) == len(given) or not np.isnan(given).any():
        return whole
    whole = whole.copy()
    whole[rows] = fill(given[rows])
    return whole


def masked_cells(values: Array) -> Array | None:
    """Return the (q, c) cells that are NaN in all (n, q, c) samples, or None if there are none."""
    masked = np.isnan(values[0])
    masked[masked] = np.isnan(values[:, masked]).all(axis=0)
    return masked if masked.any() else None


def whole_outputs(values: Array, points: Any) -> Array:
    """Estimate the missing cells of (n, q, c) outputs, and continue them into the masked ones.

    Where each sample has its own (n, q, d) points, a cell is interpolated within its sample.
    """
    if points.ndim == 3:
        pairs = zip(values, points, strict=True)
        return np.vstack([continued(x[None], np.isnan(x), where) for x, where in pairs])
    masked = masked_cells(values)
    values = completed(values.reshape(len(values), -1)).reshape(values.shape)
    return values if masked is None else continued(values, masked, points)


def continued(values: Array, masked: Array, points: Array) -> Array:
    """Interpolate the (q, c) masked cells of (n, q, c) values from the nearest other cells."""
    values = np.where(masked, 0.0, values)
    for channel, gaps in enumerate(masked.T):
        if gaps.any() and not gaps.all():
            matrix = transfer(points[~gaps], points[gaps], 1, np.zeros(points.shape[1]))
            values[:, gaps, channel] = (matrix @ values[:, ~gaps, channel].T).T
    return values


def checked_readings(name: str, field: Field) -> Array:
    """Return an input as (n, m, c), and refuse a sample whose gaps nothing could fill."""
    gaps = np.isnan(readings := readings_of(field))
    lacking = (gaps & ~gaps.all(axis=0)).any(axis=1) if field.count < FEWEST_SENSORS else False
    _refuse_empty(np.asarray(gaps.all(axis=1) | lacking), f"the input {name!r}")
    return readings


def whole_readings(readings: Array) -> Array:
    """Estimate the missing ones of (n, m, c) readings, and give masked ones the input's mean."""
    if not (gaps := np.isnan(readings)).any():
        return readings
    mean = metric.mean_known(readings, axis=(0, 1))
    sizes = metric.typical_sizes(metric.rms(readings - mean))
    filled = completed((readings / sizes).reshape(len(readings), -1)).reshape(readings.shape)
    return np.where(gaps.all(axis=0), mean, np.where(gaps, filled * sizes, readings))


def check_outputs(values: Array) -> None:
    """Refuse (n, q, c) outputs in which a sample, or a channel, has no value at all."""
    empty = np.asarray(np.isnan(values).all(axis=1))
    _refuse_empty(empty & (empty.all(axis=1, keepdims=True) | empty.all(axis=0)), "an output")


def _refuse_empty(empty: Array, what: str) -> None:
    if empty.any():
        raise BranchworkError(
            f"Sample {np.argmax(empty.any(axis=1))} lacks {what}: it is NaN, masked or a fill "
            "value. Supply it, or leave the sample out."
        )
