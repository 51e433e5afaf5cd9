"""Complete arrays for the branches, from samples with masked or missing cells.

A cell that is NaN in every sample is masked: it lies outside the domain. One that is NaN in some
samples only is missing. Both get values here, so that layouts, grids and direct solves can work on
whole arrays. Neither counts in the metric, or in the loss of a trained branch.
"""

import numpy as np

from branchwork.data.field import Field
from branchwork.errors import BranchworkError
from branchwork.model.scoring import metric
from branchwork.numerics.arrays import Array
from branchwork.numerics.completion import completed
from branchwork.numerics.scattered import transfer

FEWEST_SENSORS = 9  # Fewer readings are taken for separate parameters, which no others replace.


def masked_cells(values: Array) -> Array | None:
    """The (q, c) cells that are NaN in all of the (n, q, c) samples, or None if there are none."""
    masked = np.isnan(values[0])
    masked[masked] = np.isnan(values[:, masked]).all(axis=0)
    return masked if masked.any() else None


def whole_outputs(values: Array, points: Array) -> Array:
    """(n, q, c) outputs with missing cells estimated, and continued into the masked ones.

    Where each sample has its own (n, q, d) points, a cell is interpolated within its sample.
    """
    if points.ndim == 3:
        pairs = zip(values, points, strict=True)
        return np.vstack([continued(x[None], np.isnan(x), where) for x, where in pairs])
    masked = masked_cells(values)
    values = completed(values.reshape(len(values), -1)).reshape(values.shape)
    return values if masked is None else continued(values, masked, points)


def continued(values: Array, masked: Array, points: Array) -> Array:
    """(n, q, c) values, with the (q, c) masked cells interpolated from the nearest others."""
    values = np.where(masked, 0.0, values)
    for channel, gaps in enumerate(masked.T):
        if gaps.any() and not gaps.all():
            matrix = transfer(points[~gaps], points[gaps], 1, np.zeros(points.shape[1]))
            values[:, gaps, channel] = (matrix @ values[:, ~gaps, channel].T).T
    return values


def whole_readings(name: str, field: Field) -> Array:
    """An input as (n, m, c). Missing readings are estimated, and masked ones take its mean."""
    readings = field.flat.reshape(len(field.values), field.count, -1)
    gaps = np.isnan(readings)
    if not gaps.any():
        return readings
    masked = gaps.all(axis=0)
    lacking = (gaps & ~masked).any(axis=1) if field.count < FEWEST_SENSORS else False
    _refuse_empty(np.asarray(gaps.all(axis=1) | lacking), f"the input {name!r}")
    mean = metric.mean_known(readings, axis=(0, 1))
    sizes = metric.typical_sizes(metric.rms(readings - mean))
    filled = completed((readings / sizes).reshape(len(readings), -1)).reshape(readings.shape)
    return np.where(masked, mean, np.where(gaps, filled * sizes, readings))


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
