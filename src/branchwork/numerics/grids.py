"""Points and grids. Coordinate k belongs to array axis k, and grids flatten in C order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array, as_numbers


def axis(low: float, high: float, count: int, periodic: bool = False) -> Array:
    """Return evenly spaced nodes. A periodic axis leaves out the far end, a repeat of the near."""
    return np.linspace(low, high, count, endpoint=not periodic)


def flatten(axes: Sequence[Array]) -> Array:
    """Return the nodes of a tensor grid as (count, d). An axis may be (q, k) scattered points."""
    indices = np.indices([len(nodes) for nodes in axes]).reshape(len(axes), -1)
    return np.column_stack([np.asarray(x)[k] for x, k in zip(axes, indices, strict=True)])


def axes_of(points: Array) -> tuple[Array, ...] | None:
    """Return the axes of the tensor grid that flattens to the (q, d) points, or None."""
    axes = tuple(column[np.sort(np.unique(column, return_index=True)[1])] for column in points.T)
    if np.prod([float(len(nodes)) for nodes in axes]) != len(points):
        return None
    return axes if np.array_equal(flatten(axes), points) else None


def as_points(points: Any, dimension: int | None = None, what: str = "points") -> Array:
    """Return given coordinates as (count, d), or as (n, count, d) where each sample has its own.

    They may also be a number or a plain vector in 1D, or a tuple of axis vectors for a grid.
    (times, (q, d)) is every time at each of q scattered points.
    """
    if isinstance(points, tuple) and {np.ndim(nodes) for nodes in points} in ({1}, {1, 2}):
        array = flatten([as_numbers(nodes, f"the {what}") for nodes in points])
    else:
        array = as_numbers(points, f"the {what}")
        if array.ndim < 2:
            single = dimension is not None and array.size == dimension
            array = array.reshape((1, -1) if single else (-1, 1))
    if array.ndim > 3 or dimension not in (None, array.shape[-1]):
        raise BranchworkError(
            f"The {what} have shape {array.shape}. Give them as (count, {dimension or 'd'}), "
            "or as a tuple with one vector for each axis of a grid."
        )
    if not np.isfinite(array).all():
        raise BranchworkError(f"The {what} hold NaN or infinite coordinates. Remove those.")
    return array
