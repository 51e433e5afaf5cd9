"""Advection and diffusion on an interval as in the paper (Theorems 2.7 and 4.11).

It takes rectangle sums and linearises each exponential, so its error is of first order.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from branchwork.circuits.graph import Wire
from branchwork.circuits.relu.gadgets import MOST_LEVELS, SLACK, UNIT
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design, OutOfReach, Request
from branchwork.construct.planning.tolerance import ToleranceSplit
from branchwork.construct.scans import Scan
from branchwork.construct.steady.drift import DEEPEST, Drift, is_drift, rod_of
from branchwork.construct.steady.rod import plan
from branchwork.construct.steady.sums import NestedSums, require_gentle

SPLITS = [{"trunk": 0.1, "discretisation": 1, "gadgets": 0.02}]


@dataclass(frozen=True)
class Factors:
    """The running products of 1 ± ∫a over equal cells, which stand for exp(±P)."""

    drift: Drift
    cells: int

    @property
    def step(self) -> float:
        return self.drift.rod.length / self.cells

    @property
    def peclet(self) -> float:
        """s, the largest distance of a factor from 1."""
        return self.drift.fastest * self.step

    @cached_property
    def scans(self) -> tuple[Scan, Scan]:
        fall, rise = (abs(x) / self.cells for x in self.drift.exponents)
        return Scan(self.cells, rise, fall), Scan(self.cells, fall, rise)

    @property
    def sag(self) -> float:
        """How far the logarithm of a product may fall below that of the exponentials."""
        return self.scans[0].drift

    def error(self, relative: float = 0.0) -> float:
        """At the nodes, if the running products err by a factor within exp(±relative)."""
        exponent = 4 * (self.peclet + relative) + 3 * self.sag
        shifted = self.step * self.drift.rod.masses.sum() * math.exp(min(exponent + self.peclet, 2))
        return self.drift.reweighted(exponent) + shifted

    def sums(self, levels: int) -> NestedSums:
        return NestedSums(self.drift, self.cells, levels, self.sag)

    def gadget_error(self, levels: int) -> float:
        relative = max(scan.error(levels) for scan in self.scans)
        relative += self.drift.rounding(self.cells) / (1 - self.peclet) + 8 * self.cells * UNIT
        error = self.error(SLACK * relative) - self.error() + self.sums(levels).error
        return min(error if SLACK * relative < math.log(SLACK) else math.inf, self.drift.span)

    def nodal(self, readings: Wire, levels: int, p: int) -> Wire:
        s, (rising, falling) = self.drift.steps(readings, self.cells), self.scans
        loads = falling(1 - s, levels) * (self.drift.rod.cell_means(self.cells) * self.step)
        return self.sums(levels).nodal(rising(1 + s, levels), loads, p)


def grid_error(drift: Drift, cells: int, p: int | None = None) -> float:
    """With no p, for any trunk."""
    joining = drift.joining_error(cells) if p is None else drift.resampling_error(cells, p)
    return min(Factors(drift, cells).error() + joining + drift.source_error, drift.span)


def design(request: Request) -> Design:
    rod = rod_of(request.problem)
    require_gentle(Drift.on(rod, 2))

    def tied_cells(drift: Drift) -> int:
        """The cells between the sensors, unless those are the user's."""
        return 0 if drift.inputs.interpolant else len(drift.inputs.lines[0].breaks) - 1

    def error_of(m: int) -> float:
        cells = tied_cells(drift := Drift.on(rod, m))
        return drift.sensor_error() + (grid_error(drift, cells) if cells else 0)

    def attempt(m: int, purse: ToleranceSplit) -> Design:
        drift = Drift.on(rod, m)
        purse.spend("sensors", drift.sensor_error())
        if cells := tied_cells(drift):
            purse.spend("discretisation", grid_error(drift, cells, request.p))
        given = request.p or (None if request.tol else max(m, 2))
        p = purse.choose("trunk", lambda p: drift.joining_error(p - 1), given)
        if not cells:
            given = request.m or (None if request.tol else p - 1)
            cells = purse.choose("discretisation", lambda n: grid_error(drift, n, p), given)
        factors, peclet = Factors(drift, cells), drift.fastest * rod.length
        if factors.sag > DEEPEST / 2:
            raise OutOfReach(
                f"its linearised factors nearly vanish on {cells} cells. It needs more, "
                f"m = {math.ceil(peclet**2 + 2 * peclet) + 1} or so"
            )
        levels = purse.choose("gadgets", factors.gadget_error, request.levels, 1, MOST_LEVELS)
        return drift.design(lambda a: factors.nodal(a, levels, p), p, purse, cells, levels)

    return plan(request, error_of, attempt, SPLITS)


CONSTRUCTION = Construction("rational", is_drift, design, paper=True, theorem=theorems.advection)
