"""The part of a rectangle in which a built model's budget holds."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.problems.formulas import parse
from branchwork.problems.slots import Interpolant

PIXELS = 512  # along each axis, for a mask that is a Python function and so cannot be stored


@dataclass(frozen=True, eq=False)
class Mask:
    """A `formula` in x and y that is positive inside, or an `image` that is true inside.

    The image has x along its first axis, and its pixels cover the domain's rectangle evenly.
    """

    formula: str | None = None
    image: Array | None = None

    def __post_init__(self) -> None:
        if self.image is None:
            parse(self.formula or "", ("x", "y"))
        elif self.image.ndim != 2 or not self.image.size or self.image.dtype != bool:
            raise ValueError("the mask's image is not a table of booleans")

    @classmethod
    def of(cls, problem: Any) -> "Mask | None":
        """The problem's mask, if it has one. A function keeps each pixel with a corner inside."""
        if getattr(problem, "mask", None) is None:
            return None
        value = problem.region.value
        if isinstance(value, str):
            return cls(formula=value)
        if isinstance(value, Interpolant) and value is not problem.mask:
            return cls(image=value.readings > 0)
        corners = problem.inside(
            *np.ix_(*(np.linspace(axis.low, axis.high, PIXELS + 1) for axis in problem.space))
        )
        rows = corners[1:] | corners[:-1]
        return cls(image=rows[:, 1:] | rows[:, :-1])

    def keeps(self, points: Array, low: Array, high: Array, margin: Array) -> Array:
        """Which (..., 2) points of the rectangle lie inside, or within `margin` of the edge."""
        kept = self._holds(points, low, high)
        for way in itertools.product((-1, 0, 1), repeat=2):
            kept[~kept] = self._holds(points[~kept] + margin * way, low, high)
        return kept

    def _holds(self, points: Array, low: Array, high: Array) -> Array:
        if self.image is None:
            values = parse(self.formula or "", ("x", "y"))(x=points[..., 0], y=points[..., 1])
            return np.broadcast_to(values, points.shape[:-1]) > 0
        counts = np.array(self.image.shape)
        pixels = ((points - low) / (high - low) * counts).astype(int).clip(0, counts - 1)
        return self.image[pixels[..., 0], pixels[..., 1]]
