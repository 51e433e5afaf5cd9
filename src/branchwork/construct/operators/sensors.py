"""Where an operator's sensors go, and what a linear one loses between them."""

import math
from dataclasses import astuple, dataclass, replace

import numpy as np

from branchwork.construct.planning import sensing
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.problems.slots import Slot

GAIN_MARGIN = 1.25  # the sensors' responses approach the kernel's mass from below


def spread(slot: Slot, total: int, kind: str = "linear") -> Admissible:
    """The admissible set on the Input's own sensors, or on about `total` with like steps."""
    lengths = [axis.length for axis in slot.input_axes]
    density = (total / math.prod(lengths)) ** (1 / max(len(lengths), 1))
    return sensing.admissible(slot, tuple(max(round(density * x), 2) for x in lengths), kind)


@dataclass(frozen=True)
class Gain:
    """What a linear operator's kernel makes of an error in the input, at the worst output point.

    `mass` is the operator's norm, of which `peaked` lies within a cell or so. `variation` is the
    kernel's, with each axis of the input scaled to unit length.
    """

    mass: float = 0.0
    peaked: float = 0.0
    variation: float = 0.0

    @classmethod
    def of(cls, responses: Array) -> "Gain":
        """From the (*sensors, points) responses."""
        *shape, points = responses.shape
        mass, changes = (
            abs(responses).reshape(-1, points).sum(axis=0),
            np.zeros((len(shape), points)),
        )
        for k in range(len(shape)):
            changes[k] = abs(np.diff(responses, axis=k)).reshape(-1, points).sum(axis=0)
        peaked = np.minimum(mass, changes.sum(axis=0))
        return cls(mass.max(), peaked.max(), (shape @ changes).max())

    def __or__(self, other: "Gain") -> "Gain":
        return Gain(*map(max, astuple(self), astuple(other)))

    def blur(self, found: Admissible) -> float:
        """The part of the sensor error that comes from their radius, which no number removes."""
        return (
            found.radius and GAIN_MARGIN * self.mass * len(found.lines) * found.slope * found.radius
        )

    def sensor_error(self, slot: Slot, found: Admissible) -> float:
        """On any sensors."""
        if found.interpolant:
            return 0.0
        if found.lines[0].kind == "average":
            # A cell's mean loses only what the kernel varies within the cell.
            swing = (found.high - found.low) / 2
            if found.slope < math.inf:
                swing = min(swing, sensing.interpolation_error(slot.name, found))
            return GAIN_MARGIN * swing * self.variation / (2 * min(found.shape))
        if found.radius and slot.value.curvature is not None:
            # Means over cut balls need not keep to the curvature, but the input does.
            found = replace(found, curvature=slot.value.curvature)
        # A smooth kernel feels the error's mean over a cell: a tent's, or a parabola's.
        mean = 1 if found.radius else 1 / 2 if found.curvature == math.inf else 2 / 3
        felt = mean * self.mass + (1 - mean) * self.peaked
        return GAIN_MARGIN * felt * sensing.interpolation_error(slot.name, found)
