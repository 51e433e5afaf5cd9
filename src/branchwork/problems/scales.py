"""The lengths that a grid must resolve: the widths of layers, and where coefficients jump."""

import math

import numpy as np

from branchwork.numerics import roots
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems.base import Problem


def layer_width(
    diffusion: float, speed: float = 0.0, rate: float = 0.0, time: float = math.inf
) -> float:
    """Return the width of the thinnest boundary layer or front that diffusion allows.

    A flow balances a diffusion D over the length D/speed. A reaction, and a start from rough data
    a `time` ago, balance it over √(D/(rate + 1/time)). The smaller length is returned, which is
    infinite if nothing opposes the diffusion. A negative speed leaves the wall and makes no layer.
    """
    steepness = max(speed / diffusion, math.sqrt((max(rate, 0) + 1 / time) / diffusion))
    return 1 / steepness if steepness else math.inf


def jumps(problem: Problem, axis: Axis) -> Array:
    """Return the places on an axis where the flux's coefficients may jump, so that u has a kink.

    Those coefficients are the diffusion, and the velocity along that axis if it is conservative.
    """
    names = ["diffusion", problem.velocities[problem.space.index(axis)]]
    places = [_slot_jumps(problem, name, axis) for name in names[: 1 + problem.conservative]]
    return roots.distinct(np.concatenate(places), axis.low, axis.high)[1:-1]


def _slot_jumps(problem: Problem, name: str, axis: Axis) -> Array:
    slot = problem.slots[name]
    if name not in problem.inputs or axis not in slot.input_axes:
        return slot.breaks(axis.name)
    if slot.value.sensors is None:
        return np.empty(0)
    line = slot.lines()[slot.input_axes.index(axis)]
    return line.breaks[1:-1] if line.level else np.empty(0)
