"""Advection and diffusion on an interval by cyclic reduction, at any Péclet number.

With a and f constant on cells, the nodes obey u = p·u₋ + q·u₊ + r exactly, where q = 1 − p.
Removing every other node keeps that form. The network holds r in units of its largest value.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, exprel

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import UNIT, Product, Quotient, square_error
from branchwork.circuits.graph import Wire, wire
from branchwork.construct import scans, theorems
from branchwork.construct.design import Construction, Design
from branchwork.construct.planning.planner import Planner, fewest, proved
from branchwork.construct.steady.drift import AdvectionBounds, is_drift
from branchwork.construct.steady.interval import MOST_KNOTS
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line

SPLITS = [{"trunk": a, "discretisation": 1, "gadgets": 0.05} for a in (2, 1, 6)]
MOST_HALVINGS = 18


@dataclass(frozen=True)
class ReductionStage:
    """One grid of the reduction, with its nodes `step` apart."""

    drift: AdvectionBounds
    cells: int

    @property
    def step(self) -> float:
        """The distance between nodes."""
        return self.drift.length / self.cells

    @cached_property
    def weights(self) -> Array:
        """The least and the largest p. The network clips p to them."""
        return expit(np.array(self.drift.speeds) * self.step)

    @cached_property
    def gain(self) -> float:
        """T, the norm of the inverse matrix: a random walk's visits to all the nodes together."""
        (low, high), distances = self.drift.speeds, np.arange(self.cells - 1) * self.step
        left, right = (np.exp((a * distances).clip(max=500)).cumsum() for a in (-low, high))
        p = self.weights[:, None]
        return float((1 / (p / left + (1 - p) / right[::-1]).min(axis=0)).sum())

    @property
    def pivots(self) -> Array:
        """The least and the largest p·p₋ + q·q₊."""
        p = self.weights[:, None]
        pivots = p * self.weights + (1 - p) * (1 - self.weights[::-1])
        return np.array([pivots.min(), pivots.max()])

    def reach(self, margin: float) -> float:
        """Return R, the largest change in u between nodes if u errs by `margin`. It bounds r."""
        return min(self.step * self.drift.slope, self.drift.span) + 2 * margin


@dataclass(frozen=True)
class CyclicReduction:
    """The network on these stages, finest first. Its ranges allow for errors of `margin` in u."""

    stages: tuple[ReductionStage, ...]
    levels: int
    margin: float = 0.0

    @property
    def drift(self) -> AdvectionBounds:
        """The bounds of the problem."""
        return self.stages[0].drift

    @cached_property
    def knots(self) -> Array:
        """The knots at which B(s) = s/(exp(s) − 1) and C(s) = (1 − B)/s are joined."""
        low, high = np.array(self.drift.speeds) * self.stages[0].step
        cells = math.ceil((high - low) / math.sqrt(48 * square_error(self.levels)))
        return np.linspace(low, high, min(cells, MOST_KNOTS) + 1)

    @cached_property
    def divisions(self) -> list[tuple[Quotient, float]]:
        """For each stage, the quotient that gives p and r/R, and the error in those."""
        first, knots = self.stages[0], self.knots
        joined = (knots[1] - knots[0]) ** 2 / 48 + 2048 * UNIT * (1 + abs(knots).max())
        joined += 16 * UNIT * len(knots)
        load = first.step**2 * self.drift.source.largest / first.reach(self.margin)
        sums = 1 / exprel(-knots[[0, -1]]) + 1 / exprel(knots[[-1, 0]])
        error = square_error(self.levels) + 16 * UNIT
        return [
            self._division(sums, joined * max(1, load)),
            *(self._division(stage.pivots, error) for stage in self.stages[:-1]),
        ]

    def _division(self, limits: Array, error: float) -> tuple[Quotient, float]:
        """Numerator and denominator each hold two terms that err by `error`."""
        low, high = limits[0] - 2 * error, limits[1] + 2 * error
        moved = 4 * error / low if low > 0 else math.inf
        quotient = Quotient.at(max(low, UNIT), high, 1 + min(moved, 1), self.levels)
        return quotient, moved + quotient.error if moved < 1 else math.inf

    @cached_property
    def error(self) -> float:
        """The gadgets' error in the nodal values, provided that it is within the margin."""
        total, back = 0.0, 2 * square_error(self.levels)
        for stage, (_, error) in zip(self.stages, self.divisions, strict=True):
            total += (3 * stage.gain * error + back) * stage.reach(self.margin)
        return total + 8 * UNIT * self.drift.size * len(self.stages)

    def settled(self) -> tuple["CyclicReduction", float]:
        """Return the network whose margin covers its error, and that error."""
        network = self
        for _ in range(6):
            if not network.error < self.drift.span:
                break
            network = CyclicReduction(self.stages, self.levels, 1.2 * network.error)
            if network.error <= network.margin:
                return network, network.error
        return self, self.drift.span

    def nodal(self, readings: Wire, p: int) -> Wire:
        """Reduce to one node, and substitute back until the grid holds the trunk's nodes."""
        rows, fraction = [], self._first(readings)
        for k, stage in enumerate(self.stages):
            both = self.divisions[k][0](*fraction)
            rows.append((rec.clip(both[0], *stage.weights), both[1]))
            if stage.cells > 2:
                scale = stage.reach(self.margin) / self.stages[k + 1].reach(self.margin)
                fraction = self._halved(*rows[-1], scale)
        u = wire(np.array(self.drift.ends))
        for stage, (left, rest) in zip(self.stages[::-1], rows[::-1], strict=True):
            reach = stage.reach(self.margin)
            pull = Product(1, 2 * reach, self.levels)(left[::2], u[:-1] - u[1:])
            u = scans.interleaved(u, u[1:] + pull + rest[::2] * reach)
            if stage.cells % (p - 1) == 0:
                break
        cells = u.size - 1
        if cells % (p - 1) == 0:
            return u[:: cells // (p - 1)]
        return scans.sampled(Line(np.arange(cells + 1.0), 0, cells), np.linspace(0, cells, p), u)

    def _first(self, readings: Wire) -> tuple[Wire, Wire]:
        """The numerators of p and r/R on the finest grid, and their denominator."""
        stage, knots = self.stages[0], self.knots
        s = self.drift.steps(readings, stage.cells)
        b = rec.polyline(s, knots, 1 / exprel(knots))
        c = rec.polyline(s, knots, _share(knots))
        load = self.drift.source_means(stage.cells) * stage.step**2 / stage.reach(self.margin)
        upstream = rec.polyline(s[:-1], knots, 1 / exprel(-knots))
        rest = (1 - c[:-1]) * load[:-1] + c[1:] * load[1:]
        return rec.stack([upstream, rest]), upstream + b[1:]

    def _halved(self, p: Wire, r: Wire, scale: float) -> tuple[Wire, Wire]:
        """The same for every other node, whose r is then in units 1/`scale` times as large."""
        own, before, after = slice(1, None, 2), slice(0, -1, 2), slice(2, None, 2)
        product = Product(1, 1, self.levels)
        left = product(p[own], rec.stack([p[before], r[before]]))
        right = product(1 - p[own], rec.stack([1 - p[after], r[after]]))
        return rec.stack([left[0], (r[own] + left[1] + right[1]) * scale]), left[0] + right[0]


def _share(s: Array) -> Array:
    """C(s), the share of a cell's source that goes to its left end."""
    small = abs(s) < 0.02
    series = 1 / 2 - s / 12 + s**3 / 720 - s**5 / 30240
    return np.where(small, series, (1 - 1 / exprel(s)) / np.where(small, 1, s))


def grid_error(drift: AdvectionBounds, cells: int, p: int) -> float:
    """Bound the error at the trunk's p nodes from taking the means of a and f over the cells."""
    step = drift.length / cells
    source = drift.source.variation * step**2 / 8 * (1 + drift.fastest * drift.green)
    return min(drift.cell_error(cells, p) + source, drift.span)


def design(drift: AdvectionBounds, planner: Planner) -> Design:
    """Choose a trunk and a grid whose cells are powers of 2, so that they share their nodes."""
    request, allowed = planner.request, planner.allowance("trunk")
    p = request.given_p
    p = p or 2 ** fewest(lambda k: drift.joining_error(2**k), allowed, 1, MOST_HALVINGS) + 1
    planner.spend("trunk", drift.joining_error(p - 1))
    cells = request.given_cells or (None if request.tol else max(p, request.m or 0) - 1)
    limits = cells and _halvings(cells), _halvings(p - 1), MOST_HALVINGS
    halvings = planner.choose("discretisation", lambda k: grid_error(drift, 2**k, p), *limits)
    stages = tuple(ReductionStage(drift, 2**k) for k in range(halvings, 0, -1))
    levels = planner.choose_levels(lambda n: CyclicReduction(stages, n).settled()[1])
    network = CyclicReduction(stages, levels).settled()[0]
    return drift.design(planner, network.nodal, p, 2**halvings, levels)


def _halvings(cells: int) -> int:
    """Return the fewest halvings that give so many cells, and at least one."""
    return max(cells - 1, 1).bit_length()


_planned = proved(AdvectionBounds.on, design, SPLITS)
CONSTRUCTION = Construction("cyclic-reduction", is_drift, _planned, theorem=theorems.advection)
