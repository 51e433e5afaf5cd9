"""The box in which a model predicts, and the part of it that a mask keeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model.mask import Mask
from branchwork.numerics.arrays import Array

MARGIN = 1e-6  # of an axis's length, so that ends which were rounded to float32 still pass


@dataclass(frozen=True, eq=False)
class Box:
    """The ends of each axis, and whether it is periodic, as arrays of length d.

    A `mask` cuts the first two axes.
    """

    low: Array
    high: Array
    periodic: Array
    mask: Mask | None = None

    def __post_init__(self) -> None:
        fits = (self.low.size,) == self.low.shape == self.high.shape == self.periodic.shape
        if not fits or self.periodic.dtype != bool or not (self.low <= self.high).all():
            raise ValueError("the domain's ends do not fit together")
        if self.mask and self.dimension < 2:
            raise ValueError("a mask needs two axes")

    @classmethod
    def of(cls, axes: Any, mask: Mask | None = None) -> "Box":
        """From anything for each axis that has a `low`, a `high` and a `periodic`."""
        low, high, periodic = zip(*((x.low, x.high, x.periodic) for x in axes), strict=True)
        return cls(np.array(low, float), np.array(high, float), np.array(periodic, bool), mask)

    @property
    def dimension(self) -> int:
        return len(self.low)

    def check(self, points: Array) -> None:
        """Refuse a point that lies outside."""
        margin = MARGIN * (self.high - self.low)
        outside = (points < self.low - margin) | (points > self.high + margin)
        if outside.any():
            *point, axis = np.unravel_index(np.argmax(outside), outside.shape)
            raise BranchworkError(
                f"Point {point[-1]} is outside the model's domain: its coordinate {axis} is "
                f"{points[*point, axis]:.7g}, and the domain runs from {self.low[axis]:.7g} to "
                f"{self.high[axis]:.7g}. Move it inside, or pass extrapolate=True."
            )
        if self.mask and not (kept := self.keeps(points)).all():
            index = np.unravel_index(np.argmin(kept), kept.shape)
            x, y = points[index][:2]
            raise BranchworkError(
                f"Point {index[-1]}, at ({x:.7g}, {y:.7g}), is outside the model's mask, where the "
                "problem has no solution. Leave it out (`model.domain.keeps(points)` tells which "
                "are inside), or pass extrapolate=True."
            )

    def keeps(self, points: Array) -> Array:
        """Which (..., d) points of the box the mask keeps. Those on its edge count as inside."""
        points = np.asarray(points, float)
        if not self.mask:
            return np.ones(points.shape[:-1], bool)
        low, high, plane = self.low[:2], self.high[:2], points[..., :2].reshape(-1, 2)
        return self.mask.keeps(plane, low, high, MARGIN * (high - low)).reshape(points.shape[:-1])

    def periods_of(self, sensors: Array) -> Array:
        """The period of each axis of (m, d) sensors that goes round a periodic axis, or else 0."""
        periods = np.zeros(sensors.shape[1])
        for k, nodes in enumerate(map(np.unique, sensors.T)):
            widest = np.diff(nodes).max(initial=0)
            for period in (self.high - self.low)[self.periodic]:
                if -MARGIN * period <= period - np.ptp(nodes) <= widest + MARGIN * period:
                    periods[k] = period
        if len(periods) == self.dimension:
            return periods * self.periodic
        return periods

    def wrapped(self, points: Any) -> Any:
        """NumPy or JAX points, brought into the first period of each periodic axis."""
        low, period = (x.astype(points.dtype) for x in (self.low, self.high - self.low))
        return points - (points - low) // np.where(self.periodic, period, 1) * (
            period * self.periodic
        )
