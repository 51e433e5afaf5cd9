"""How large a linear combination of an admissible input's readings can be."""

import math

import numpy as np

from branchwork.construct.planning import sensing
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line


def reach(weights: Array, found: Admissible) -> tuple[Array, Array]:
    """For (n, *shape) weights, a centre and a radius within which each Σ weight·reading lies."""
    known: Array | float = 0.0
    if pinned := found.pinned:
        # Weight put on a known reading is free, so let it cancel the total, and the tilt if it can.
        powers = np.vander(found.lines[0].nodes - found.lines[0].low, len(pinned))
        moved = weights @ powers @ np.linalg.pinv(powers[list(pinned)])
        weights, known = weights.copy(), moved @ list(pinned.values())
        weights[:, list(pinned)] -= moved
    total = weights.reshape(len(weights), -1).sum(axis=1)
    return known + total * (found.low + found.high) / 2, _deviation(weights, found)


def _deviation(weights: Array, found: Admissible, axis: int = 0) -> Array:
    """Bounds on |Σ weight·(reading − the middle of the range)|.

    Summing by parts turns weights on the values into weights on slopes, and those into weights on
    curvatures. The least of the three bounds is taken, one axis after another.
    """
    by_values = (found.high - found.low) / 2 * _mass(weights)
    if axis == len(found.lines) or found.shape[axis] < 3:
        return by_values
    weights, steps = _unwrapped(weights, found.lines[axis])
    slope = sensing.steepest(found, axis)
    total, tails = _by_parts(weights)
    varying = slope * _mass(tails * steps)
    if found.curvature < math.inf:
        tilt, bends = _by_parts(tails * steps)
        bending = found.curvature * _mass(bends * (steps[:, 1:] + steps[:, :-1]) / 2)
        varying = np.minimum(varying, slope * _mass(tilt) + bending)
    return np.minimum(by_values, varying + _deviation(total, found, axis + 1))


def _mass(weights: Array, kept: int = 1) -> Array:
    return abs(weights).sum(axis=tuple(range(kept, weights.ndim)))


def _by_parts(weights: Array) -> tuple[Array, Array]:
    """Along axis 1, the weight on the value at the median place, and those on the differences."""
    sums, masses = weights.cumsum(axis=1), _mass(weights, 2).cumsum(axis=1)
    beyond = masses[:, :-1] >= masses[:, -1:] / 2
    beyond = beyond.reshape(beyond.shape + (1,) * (weights.ndim - 2))
    return sums[:, -1], beyond * sums[:, -1:] - sums[:, :-1]


def _unwrapped(weights: Array, line: Line) -> tuple[Array, Array]:
    """The weights, with a periodic axis cut opposite the heaviest, and the steps between them."""
    count, trailing = len(line.nodes), (1,) * (weights.ndim - 2)
    order = np.arange(count)[None]
    if line.periodic:
        order = (order + _mass(weights, 2).argmax(axis=1)[:, None] - count // 2) % count
        weights = np.take_along_axis(weights, order.reshape(order.shape + trailing), axis=1)
    steps = np.diff(line.knots()[0])[1:][order[:, :-1]]
    return weights, steps.reshape(steps.shape + trailing)
