"""The points at which a solution is wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems import checks
from branchwork.problems.base import Problem
from branchwork.problems.sampling import MAX_POINTS, Sampling
from branchwork.solvers.functions import SlotFunction

FEW = 32


@dataclass(frozen=True, eq=False)
class Targets:
    """Targets are (count, d) points in the `output_axes`. The first `wanted` were asked for.

    The others are spread over the domain, so that a few points cannot seem converged by chance.
    """

    problem: Problem
    points: Array
    wanted: int

    @classmethod
    def of(cls, problem: Problem, given: Any) -> Targets:
        """Check the points that a user gave, and add some more if those are few."""
        axes = problem.output_axes
        if isinstance(given, tuple) and np.prod([float(np.size(x)) for x in given]) > MAX_POINTS:
            raise BranchworkError(f"The grid has more than {MAX_POINTS:,} points. Ask for fewer.")
        points = grids.as_points(given, len(axes))
        if points.ndim != 2 or not 0 < len(points) <= MAX_POINTS:
            raise BranchworkError(
                f"The points have shape {points.shape}. Give from 1 to {MAX_POINTS:,} of them, as "
                f"(count, {len(axes)}) with the coordinates {', '.join(a.name for a in axes)}."
            )
        points = np.stack([_inside(axis, x) for axis, x in zip(axes, points.T, strict=True)], 1)
        if len(points) >= FEW:
            return cls(problem, points, len(points))
        spread = (np.arange(1, FEW + 1)[:, None] * np.sqrt([2, 3, 5])[: problem.dimension]) % 1
        probes = np.tile(points.max(axis=0), (FEW, 1))
        for k, axis in enumerate(problem.space):
            probes[:, k] = axis.low + axis.length * (0.02 + 0.96 * spread[:, k])
        return cls(problem, np.concatenate([points, probes]), len(points))

    @cached_property
    def grid(self) -> tuple[Array, ...] | None:
        """Return the axes of the grid that the points form, if they do."""
        return (self.points[:, 0],) if self.points.shape[1] == 1 else grids.axes_of(self.points)

    @cached_property
    def times(self) -> Array:
        """Return the time of each point, which is infinite in a steady problem."""
        if self.points.shape[1] > self.problem.dimension:
            return self.points[:, -1]
        return np.full(len(self.points), self.problem.end or math.inf)

    @cached_property
    def later(self) -> Array:
        """Return the distinct times after the start, in order."""
        return np.unique(self.times[self.times > 0])

    @cached_property
    def start(self) -> Array:
        """Return the indices of the points at t = 0."""
        return np.flatnonzero(self.times == 0)

    def by_time(self) -> Iterator[tuple[float, Array, Array]]:
        """Yield each time after the start, with its points' indices and their places in space."""
        order = np.argsort(self.times, kind="stable")
        starts = np.searchsorted(self.times[order], self.later)
        for time, columns in zip(self.later, np.split(order, starts)[1:], strict=True):
            yield float(time), columns, self.points[columns, : self.problem.dimension]

    def sample(self, function: SlotFunction, columns: Any = slice(None)) -> Array:
        """Return a function's values at some of the points, as (n or 1, count or 1)."""
        places = zip((axis.name for axis in self.problem.space), self.points.T, strict=False)
        return function.at(**{name: x[columns] for name, x in places}, t=self.times[columns])


def usual_nodes(axis: Axis, axes: int) -> int:
    """Return the default count of nodes along one axis of a grid that has so many `axes`."""
    return 128 if axes == 1 else (32 if axes < 4 else 16) + (not axis.periodic)


def default_grid(problem: Problem, counts: Any = None) -> tuple[Array, ...]:
    """Return an even grid over the output's axes, with `counts` nodes along all or along each."""
    axes = problem.output_axes
    if counts is None:
        counts = [usual_nodes(axis, len(axes)) for axis in axes]
    counts = Sampling(points=counts).points
    counts *= len(axes) if len(counts) == 1 else 1
    if len(counts) != len(axes) or math.prod(counts) > MAX_POINTS:
        names = ", ".join(axis.name for axis in axes)
        rule = f"one count, or one for each of {names}, that make at most {MAX_POINTS:,} points"
        raise checks.got("points", counts, rule)
    pairs = zip(axes, counts, strict=True)
    return tuple(grids.axis(a.low, a.high, count, a.periodic) for a, count in pairs)


def _inside(axis: Axis, x: Array) -> Array:
    """Wrap a periodic coordinate, and refuse any other that lies outside by more than rounding."""
    if axis.periodic:
        outside = (x < axis.low) | (x >= axis.high)
        return np.where(outside, axis.low + (x - axis.low) % axis.length, x)
    clipped = x.clip(axis.low, axis.high)
    if (gap := np.abs(x - clipped)).max() > 1e-6 * axis.length:
        raise BranchworkError(
            f"A point has {axis.name} = {x[gap.argmax()]:g}, outside the problem's "
            f"{axis.low:g} ≤ {axis.name} ≤ {axis.high:g}. Move or remove it."
        )
    return clipped
