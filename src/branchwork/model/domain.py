"""Where a model answers: a box, less what lies outside a mask, in a hole or in a masked cell.

`Box`, `Mask` and `Cloud` are kept in the model's file. `Region` joins them, and is the one place
that prediction, the error bars and the scoring ask about points.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array, require
from branchwork.numerics.scattered import nearest_points, transfer
from branchwork.numerics.stencils import SAME
from branchwork.problems.formulas import parse
from branchwork.problems.slots import Interpolant

PIXELS = 512  # A mask that is a Python function cannot be stored, and becomes an image this wide.
NEAREST = 8  # Of so many nearest training points, one must have a new point within its reach.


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
        """Return the problem's mask, if it has one. A function keeps each pixel it touches."""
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
        """Return which (..., 2) points of the rectangle lie inside, or within `margin` of it."""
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


@dataclass(frozen=True, eq=False)
class Box:
    """An interval along each of d axes: `low`, `high` and `periodic` have the shape (d,).

    A `mask` cuts the first two axes.
    """

    low: Array
    high: Array
    periodic: Array
    mask: Mask | None = None

    def __post_init__(self) -> None:
        fits = (self.low.size,) == self.low.shape == self.high.shape == self.periodic.shape
        require(fits and self.periodic.dtype == bool and (self.low <= self.high).all(), "the ends")
        require(not self.mask or self.dimension > 1, "the mask and the axes")

    @classmethod
    def of(cls, axes: Any, mask: Mask | None = None) -> "Box":
        """Return the box of some axes, each of which has a `low`, a `high` and a `periodic`."""
        low, high, periodic = zip(*((x.low, x.high, x.periodic) for x in axes), strict=True)
        return cls(np.array(low, float), np.array(high, float), np.array(periodic, bool), mask)

    @property
    def dimension(self) -> int:
        """The number d of coordinates."""
        return len(self.low)

    @property
    def periods(self) -> Array:
        """The (d,) period of each axis, or 0 for an axis with ends."""
        return (self.high - self.low) * self.periodic

    def check(self, points: Array) -> None:
        """Refuse any of the (..., d) points that lies outside the box or its mask."""
        margin = SAME * (self.high - self.low)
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
        """Return which (..., d) points of the box the mask keeps. Its edge counts as inside."""
        points = np.asarray(points, float)
        if not self.mask:
            return np.ones(points.shape[:-1], bool)
        low, high, plane = self.low[:2], self.high[:2], points[..., :2].reshape(-1, 2)
        return self.mask.keeps(plane, low, high, SAME * (high - low)).reshape(points.shape[:-1])

    def periods_of(self, sensors: Array) -> Array:
        """Return for each axis of (m, d) sensors the period that it goes round, or else 0."""
        periods = np.zeros(sensors.shape[1])
        for k, nodes in enumerate(map(np.unique, sensors.T)):
            widest = np.diff(nodes).max(initial=0)
            for period in self.periods[self.periodic]:
                if -SAME * period <= period - np.ptp(nodes) <= widest + SAME * period:
                    periods[k] = period
        return periods * self.periodic if len(periods) == self.dimension else periods

    def wrapped(self, points: Any) -> Any:
        """Return NumPy or JAX points, brought into the first period of each periodic axis."""
        low, periods = self.low.astype(points.dtype), self.periods.astype(points.dtype)
        return points - (points - low) // np.where(self.periodic, periods, 1) * periods


@dataclass(frozen=True, eq=False)
class Cloud:
    """Scattered training points, as (k, d) `centres` in coordinates multiplied by `stretch`.

    Each vouches for the ball of radius `reach` around it. What no ball covers is a hole.
    """

    centres: Array
    stretch: Array
    reach: Array

    def __post_init__(self) -> None:
        require(self.centres.shape == self.reach.shape + self.stretch.shape, "the cloud's arrays")

    def check(self, points: Array) -> None:
        """Refuse any of the (..., q, d) points that lies in a hole."""
        ranks = range(1, min(NEAREST, len(self.centres)) + 1)
        distances, near = self._tree.query(points * self.stretch, ranks)
        if (far := (distances > self.reach[near]).all(axis=-1)).any():
            place = np.unravel_index(np.argmax(far), far.shape)
            raise BranchworkError(
                f"Point {place[-1]}, at ({', '.join(f'{x:.7g}' for x in points[place])}), is far "
                "from every point that the model was fitted at: it lies in a hole, or outside the "
                "domain. Move it inside, or pass extrapolate=True."
            )

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.centres)


@dataclass(frozen=True, eq=False)
class Region:
    """The places at which a model answers.

    Attributes:
        box: The bounds of each axis, with a built model's mask.
        points: The model's own (q, d) points. Where a method takes points, None stands for these.
        masked: The (q, c) cells in which a fitted model's training outputs had no values.
        cloud: The reach of a fitted model's scattered training points.
    """

    box: Box
    points: Array
    masked: Array | None = None
    cloud: Cloud | None = None

    def check(self, points: Array) -> None:
        """Refuse any of the (..., d) points that lies outside the box or the mask, or in a hole."""
        self.box.check(points)
        if self.cloud:
            self.cloud.check(points)

    def blank(self, values: Array, points: Array | None, extrapolate: bool = False) -> None:
        """Write NaN into the (n, q, c) values wherever there is no solution.

        That is where the nearest of the model's points is masked and, unless `extrapolate` is set,
        at those of its own points that lie outside the box's mask.
        """
        if points is None and self.box.mask and not extrapolate:
            values[:, ~self.box.keeps(self.points)] = np.nan
        if self.masked is not None and points is None:
            np.copyto(values, np.nan, where=self.masked)
        elif self.masked is not None:
            near = nearest_points(self.points, self.box.wrapped(points), 1)[1][..., 0]
            np.copyto(values, np.nan, where=self.masked[near])

    def interpolate(self, field: Array, points: Array | None) -> Array:
        """Carry a (q, c) field linearly to (..., d) points. A (1, c) field is a constant."""
        if points is None or len(field) == 1:
            return field
        matrix = transfer(self.points, points.reshape(-1, points.shape[-1]), 1, self.box.periods)
        return (matrix @ field).reshape(*points.shape[:-1], field.shape[1])
