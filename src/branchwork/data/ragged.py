"""Samples with unequal numbers of points, evened out to one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

MOST_GROWTH, FREE_POINTS = 20, 10**6  # Padding may multiply the points by so much, or add so many.


def lengths(samples: Any) -> list[int]:
    """Return the length of each array in a list, if they differ. For anything else, nothing."""
    listed = isinstance(samples, list) or (
        isinstance(samples, np.ndarray) and samples.dtype == object and samples.ndim == 1
    )
    if not listed or not all(isinstance(x, list | tuple) or getattr(x, "ndim", 0) for x in samples):
        return []
    counts = [len(sample) for sample in samples]
    return counts if len(set(counts)) > 1 else []


def check_padding(size: int, given: int, what: str, remedy: str) -> None:
    """Refuse to pad `given` points to a `size` that is out of all proportion."""
    limits.check(size, MOST_GROWTH * given + FREE_POINTS, what, remedy)


def slots(counts: Array) -> Array:
    """Return (n, most) indices into the joined samples, by which shorter ones repeat points."""
    if not counts.all():
        raise BranchworkError(f"Sample {np.argmin(counts)} has no points. Leave it out.")
    what, remedy = "points after evening out the samples", "Give each sample about as many points."
    check_padding(len(counts) * int(counts.max()), int(counts.sum()), what, remedy)
    return (np.cumsum(counts) - counts)[:, None] + np.arange(counts.max()) % counts[:, None]


def padded(samples: Sequence[Any], what: str) -> Array:
    """Stack arrays of unequal length to the shape (n, most, ...), repeating the shorter ones."""
    indices = slots(np.array([len(sample) for sample in samples]))
    try:
        joined = np.ma.concatenate([np.ma.asarray(sample) for sample in samples])
    except ValueError:
        raise BranchworkError(
            f"The samples of {what} differ in more than their length. Give each as (points, ...)."
        ) from None
    return (joined if np.ma.is_masked(joined) else joined.data)[indices]


def filled(runs: Any, what: str, repeat: bool = False) -> Any:
    """Stack runs of unequal length, with NaN after the end of each, or else a `repeat` of its last.

    Anything but such a list is returned as it is.
    """
    if not (counts := lengths(runs)):
        return runs
    values, frames = padded(runs, what), np.arange(max(counts))
    ends = np.array(counts)[:, None]
    values = values[np.arange(len(counts))[:, None], np.minimum(frames, ends - 1)]
    if not repeat:
        values = values.astype(np.result_type(values, np.float32))
        values[frames >= ends] = np.nan
    return values


def repeats(points: Array) -> Array:
    """Return which of (n, q, d) points only repeat their sample's, as `slots` makes them."""
    index = np.arange(points.shape[1])
    again = (points == points[:, :1]).all(axis=2) & (index > 0)
    counts = np.where(again.any(axis=1), again.argmax(axis=1), len(index))[:, None]
    cycled = np.take_along_axis(points, (index % counts)[..., None], axis=1)
    return (index >= counts) & (cycled == points).all(axis=(1, 2))[:, None]
