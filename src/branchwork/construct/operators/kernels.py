"""What a linear operator's kernel makes of admissible inputs, and of what their sensors miss."""

import math
from dataclasses import astuple, dataclass, replace

import numpy as np

from branchwork.construct.planning import sensing
from branchwork.construct.planning.estimation import Margin
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.slots import Slot


@dataclass(frozen=True)
class KernelNorms:
    """Norms of the kernel k in (Gu)(y) = ∫k(x, y)·u(x) dx, each at its worst output point y.

    `mass` is ∫|k| dx, the operator's norm, of which `peaked` lies within a cell or so. `variation`
    is the total variation of k in x, with each axis of the input scaled to unit length. `a | b`
    takes the larger of each.
    """

    mass: float = 0.0
    peaked: float = 0.0
    variation: float = 0.0

    @classmethod
    def of(cls, responses: Array) -> "KernelNorms":
        """Estimate the norms, from below, from the (*sensors, points) unit responses."""
        *shape, points = responses.shape
        mass = abs(responses).reshape(-1, points).sum(axis=0)
        changes = np.zeros((len(shape), points))
        for k in range(len(shape)):
            changes[k] = abs(np.diff(responses, axis=k)).reshape(-1, points).sum(axis=0)
        peaked = np.minimum(mass, changes.sum(axis=0))
        return cls(mass.max(), peaked.max(), (shape @ changes).max())

    def __or__(self, other: "KernelNorms") -> "KernelNorms":
        return KernelNorms(*map(max, astuple(self), astuple(other)))

    def blur(self, found: Admissible) -> float:
        """Return the sensors' error that comes from their radius, whatever their number."""
        moved = found.radius and len(found.lines) * found.slope * found.radius
        return Margin.SENSORS * self.mass * moved

    def sensor_error(self, slot: Slot, found: Admissible) -> float:
        """Estimate the output's error from reading the input only at the sensors of `found`."""
        if found.interpolant:
            return 0.0
        if found.lines[0].kind == "average":
            # A cell's mean loses only what the kernel varies within the cell.
            half_range = (found.high - found.low) / 2
            if found.slope < math.inf:
                half_range = min(half_range, sensing.interpolation_error(slot.name, found))
            return Margin.SENSORS * half_range * self.variation / (2 * min(found.shape))
        if found.radius and slot.value.curvature is not None:
            # Means over cut balls need not keep to the curvature, but the input does.
            found = replace(found, curvature=slot.value.curvature)
        # A smooth kernel feels the error's mean over a cell: a tent's, or a parabola's.
        mean = 1 if found.radius else 1 / 2 if found.curvature == math.inf else 2 / 3
        felt = mean * self.mass + (1 - mean) * self.peaked
        return Margin.SENSORS * felt * sensing.interpolation_error(slot.name, found)


def functional_range(weights: Array, found: Admissible) -> tuple[Array, Array]:
    """Bound Σ weight·reading over the admissible inputs, for (n, *shape) weights.

    The result is the (n,) centres and the (n,) radii of intervals that hold the sums.
    """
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
