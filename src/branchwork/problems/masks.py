"""The geometry of a mask on a grid: which points it keeps, and where it cuts links and cells."""

from collections.abc import Sequence

import numpy as np

from branchwork.numerics import roots
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem


def keeps(problem: Problem, coordinates: Sequence[Array] | Array) -> Array:
    """Return whether the mask keeps the points whose x and y these are.

    The mask is read just within the box, so that the nodes of a side count as inside.
    """
    within = []
    for x, axis in zip(coordinates, problem.space, strict=True):
        x = axis.low + (x - axis.low) % axis.length if axis.periodic else x
        within.append(x.clip(axis.low + 1e-9 * axis.length, axis.high - 1e-9 * axis.length))
    return problem.inside(*within)


def crossing(problem: Problem, start: Array, stride: Array, halvings: int) -> Array:
    """Return the fraction of each link at which it crosses the mask's edge, found by bisection.

    The links run from `start` to `start + stride`, both (2, links), and have one end inside.
    """
    before = keeps(problem, start)

    def is_past(fraction: Array) -> Array:
        return keeps(problem, start + fraction * stride) != before

    return roots.bisect(is_past, np.zeros(len(before)), np.ones(len(before)), halvings)


def cell_samples(edges: Array, count: int) -> Array:
    """Return the midpoints of `count` equal parts of each cell, as (cells, count)."""
    return edges[:-1, None] + np.outer(np.diff(edges), np.arange(0.5, count) / count)


def open_fraction(problem: Problem, x: Array, y: Array) -> Array:
    """Return the share of each box that the mask keeps, as (boxes along x, boxes along y).

    Both `x` and `y` are (boxes, samples): see `cell_samples`. A face has one sample across it.
    """
    kept = keeps(problem, np.ix_(x.ravel(), y.ravel()))
    return kept.reshape(*x.shape, *y.shape).mean(axis=(1, 3))
