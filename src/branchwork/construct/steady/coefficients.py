"""The coefficients of a problem on an interval: a fixed function as a table, or an input.

Both kinds say how far they lie from the function that they stand for, and how much they vary
within the cells of a grid. The bounds in docs/theory/steady.md need nothing else of them.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import PPoly

from branchwork.circuits.gadgets import UNIT
from branchwork.circuits.graph import Wire, wire
from branchwork.construct import scans
from branchwork.construct.planning import sensing
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.estimation import Margin
from branchwork.construct.planning.planner import Readings
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems import intervals
from branchwork.problems.base import Problem
from branchwork.problems.slots import Piecewise, Slot

PANELS = 2**13  # with which a table starts
MISFIT = 1e-7  # the L¹ error that a table aims at, relative to the function's own L¹ norm
# A table is refined in so many rounds, each of which cuts so many panels into so many parts. That
# is enough to close in on a jump to 1e-12 of the length, and keeps a table below 10⁵ panels.
ROUNDS, MOST_CUT, PARTS = 9, 1024, 8


def snap_distance(axis: Axis) -> float:
    """Return the distance within which a jump counts as lying on a node. The bounds pay for it."""
    return 1e-11 * axis.length + 64 * UNIT * max(-axis.low, axis.high)


@dataclass(frozen=True, eq=False)
class PanelTable:
    """A fixed function as a straight line on each panel, with the (panels, 2) values `corners`.

    Table and function lie between `low` and `high`, and at most `misfit` apart in L¹. That is
    `proved` for formulas. A Python function is known by its samples only.
    """

    slot: Slot
    axis: Axis
    edges: Array
    corners: Array
    low: float
    high: float
    misfit: float = 0.0
    proved: bool = True

    missed = missed_at_ends = 0.0  # no sensor reads it

    @classmethod
    def of(cls, problem: Problem, name: str, scale: float = 1.0) -> "PanelTable":
        """Return the table of a problem's slot, divided by a positive `scale`."""
        slot, axis = problem.slots[name], problem.space[0]
        if slot.constant is not None:
            value = slot.constant / scale
            return cls(slot, axis, np.r_[axis.low, axis.high], np.full((1, 2), value), value, value)
        return cached_on_problem(problem, (name, scale), lambda: cls._refined(slot, axis, scale))

    @classmethod
    def _refined(cls, slot: Slot, axis: Axis, scale: float) -> "PanelTable":
        """Cut the panels that err most, until they are good enough or the rounds are spent."""
        breaks = np.r_[axis.low, slot.breaks("x"), axis.high]
        edges = polynomials.subdivide(breaks, axis.length / PANELS)
        panels = _panels(slot, edges[:-1], edges[1:])
        for _ in range(ROUNDS):
            start, end, first, last, error = panels[:5]
            misfits, norm = error * (end - start), (abs(first) + abs(last)) @ (end - start) / 2
            wide = end - start > snap_distance(axis)
            poor = np.flatnonzero((misfits > MISFIT * norm / PANELS) & wide)
            if not poor.size:
                break
            poor = poor[np.argsort(misfits[poor])[-MOST_CUT:]]
            cuts = np.linspace(start[poor], end[poor], PARTS + 1)
            finer = _panels(slot, cuts[:-1].ravel(), cuts[1:].ravel())
            panels = np.c_[np.delete(panels, poor, axis=1), finer]
        panels[2:7] /= scale
        start, end, first, last, error, low, high, proved = panels[:, np.argsort(panels[0])]
        edges, misfit = np.r_[start, axis.high], float(error @ (end - start))
        return cls(slot, axis, edges, np.c_[first, last], min(low), max(high), misfit, all(proved))

    @cached_property
    def polynomial(self) -> PPoly:
        """The table as a piecewise linear function."""
        slopes = np.diff(self.corners)[:, 0] / np.diff(self.edges)
        return PPoly([slopes, self.corners[:, 0]], self.edges)

    @cached_property
    def masses(self) -> Array:
        """Bounds on the integrals of the positive and the negative part, for the function too."""
        parts = np.array([self.corners, -self.corners]).clip(min=0)
        return parts.mean(axis=2) @ np.diff(self.edges) + self.misfit

    @property
    def norm(self) -> float:
        """A bound on the integral of the absolute value."""
        return self.masses.sum()

    @property
    def peaks(self) -> Array:
        """The (2,) largest values of the positive and the negative part."""
        return np.array([self.high, -self.low]).clip(min=0)

    @property
    def largest(self) -> float:
        """The largest absolute value."""
        return max(self.high, -self.low)

    @cached_property
    def _climb(self) -> Array:
        """The variation from the left end up to each corner."""
        return np.r_[0, abs(np.diff(self.corners.ravel())).cumsum()]

    @property
    def variation(self) -> float:
        """The total variation of the table."""
        return float(self._climb[-1])

    @property
    def terms(self) -> int:
        """The most terms in the sum for one mean."""
        return len(self.edges)

    @cached_property
    def jumps(self) -> Array:
        """The places where the function may jump."""
        return self.slot.breaks("x")

    def oscillations(self, edges: Array) -> tuple[float, float]:
        """Return the largest oscillation (max − min) in a cell, and the variation within all."""
        places, margin = np.repeat(self.edges, 2)[1:-1], snap_distance(self.axis)
        start, end = (
            np.interp(x, places, self._climb) for x in (edges[:-1] + margin, edges[1:] - margin)
        )
        inside = np.maximum(end - start, 0)
        return min(inside.max(), self.high - self.low), inside.sum()

    def cell_means(self, edges: Array) -> Array:
        """Return the (cells,) means between `edges`."""
        cuts = np.union1d(edges, self.edges)
        pieces = self.polynomial((cuts[1:] + cuts[:-1]) / 2) * np.diff(cuts)
        return np.add.reduceat(pieces, np.searchsorted(cuts, edges[:-1])) / np.diff(edges)

    def means(self, readings: Readings, edges: Array) -> Wire:
        """Return those means as a constant of the network."""
        return wire(self.cell_means(edges).clip(self.low, self.high))

    def at_ends(self, readings: Readings) -> Wire:
        """Return the (2,) limits of the function itself at the ends of the interval."""
        ends = np.array([self.axis.low, self.axis.high])
        return wire(self.slot(x=np.nextafter(ends, ends[::-1])).clip(self.low, self.high))


def _panels(slot: Slot, start: Array, end: Array) -> Array:
    """The line through the two Gauss points of each panel, and how far the function lies from it.

    The eight rows are the panel's ends, the line's values there, its largest error, the range of
    line and function together, and whether error and range are proved.
    """
    if isinstance(slot.value, Piecewise):
        owner = np.searchsorted(slot.value.breaks, (start + end) / 2, side="right")
        panels = np.empty((8, len(start)))
        for k in np.unique(owner):
            piece, own = replace(slot, value=slot.value.pieces[k]), owner == k
            panels[:, own] = _panels(piece, start[own], end[own])
        return panels
    middle, half = (start + end) / 2, (end - start) / 2
    gauss = middle + np.outer([-1, 1], half / math.sqrt(3))
    values = slot(x=gauss)
    level, rise = values.mean(axis=0), (values[1] - values[0]) * math.sqrt(3) / 2
    low, high = np.outer([-np.inf, np.inf], np.ones(len(start)))
    error = high
    if formula := slot.formula:
        box = {**slot.fixed, "x": (start, end)}
        low, high = intervals.enclose(formula, **box)
        curvature = intervals.slope(formula.derivative("x"), "x", **box).magnitude
        # The line errs by |f″|·half²/3. The rest covers the rounding of the points and the values.
        points = intervals.Interval(np.nextafter(gauss, -np.inf), np.nextafter(gauss, np.inf))
        rounding = 4 * intervals.enclose(formula, **{**box, "x": points}).width.max(axis=0)
        error = np.where(intervals.may_jump(formula, **box), np.inf, curvature * half**2 / 3)
        error = error + rounding
        # A line across a jump would overshoot, so the table is level where that errs less.
        rise = np.where(error < high - low, rise, 0)
        error = np.minimum(error, high - low)
    proved = np.isfinite(error)
    error = np.where(proved, error, Margin.PROBES * abs(slot(x=middle) - level))
    least, most = level - abs(rise), level + abs(rise)
    low, high = np.clip(low, least - error, least), np.clip(high, most, most + error)
    return np.array([start, end, level - rise, level + rise, error, low, high, proved])


@dataclass(frozen=True, eq=False)
class SensedInput:
    """An input as the interpolant of its readings, with the same attributes as a `PanelTable`."""

    name: str
    axis: Axis
    bounds: Admissible

    misfit, proved = 0.0, True

    @property
    def low(self) -> float:
        """A lower bound on the interpolant."""
        return self.bounds.widened().low

    @property
    def high(self) -> float:
        """An upper bound on the interpolant."""
        return self.bounds.widened().high

    @property
    def missed(self) -> float:
        """The largest distance from the input to the interpolant."""
        return sensing.interpolation_error(self.name, self.bounds)

    @property
    def missed_at_ends(self) -> float:
        """That distance at the ends, where point sensors read the input but for rounding."""
        pointwise = not self.bounds.radius and not self._level
        return min(self.missed, self.bounds.noise) if pointwise else self.missed

    @property
    def masses(self) -> Array:
        """Bounds on the integrals of the positive and the negative part."""
        return np.array([self.high, -self.low]).clip(min=0) * self.axis.length

    @property
    def variation(self) -> float:
        """A bound on the total variation."""
        return scans.total_variation(self.bounds) if self.bounds.lines else 0.0

    @property
    def terms(self) -> int:
        """The most terms in the sum for one mean."""
        return math.prod(self.bounds.shape)

    @property
    def _level(self) -> bool:
        return any(line.level for line in self.bounds.lines)

    @property
    def jumps(self) -> Array:
        """The places where the interpolant may jump."""
        return self.bounds.lines[0].breaks[1:-1] if self._level else np.empty(0)

    def oscillations(self, edges: Array) -> tuple[float, float]:
        """Bound the oscillation (max − min) in one cell, and the variation within all cells."""
        span = self.high - self.low
        if self.bounds.lines and not self._level:
            return min(span, sensing.steepest(self.bounds) * np.diff(edges).max()), self.variation
        after = np.searchsorted(edges, self.jumps)
        gaps = np.minimum(edges[after] - self.jumps, self.jumps - edges[after - 1])
        return (span, self.variation) if (gaps > snap_distance(self.axis)).any() else (0.0, 0.0)

    def means(self, readings: Readings, edges: Array) -> Wire:
        """Return the interpolant's (cells,) means between `edges`."""
        return scans.integrals(self.bounds.lines, readings[self.name], edges) / np.diff(edges)

    def at_ends(self, readings: Readings) -> Wire:
        """Return its (2,) values at the ends of the interval."""
        if not self.bounds.lines:
            return readings[self.name] * np.ones(2)
        ends = np.array([self.axis.low, self.axis.high])
        return scans.sampled(self.bounds.lines[0], ends, readings[self.name])


Coefficient = PanelTable | SensedInput
