"""Advection and diffusion on an interval as in the paper (Theorems 2.7 and 4.11).

It takes rectangle sums and linearises each exponential, so its error is of first order.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

from branchwork.circuits.gadgets import SLACK, UNIT
from branchwork.circuits.graph import Wire
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design, OutOfReach, Request
from branchwork.construct.planning.planner import Planner, plan
from branchwork.construct.scans import ProductScan
from branchwork.construct.steady.drift import DEEPEST, AdvectionBounds, is_drift
from branchwork.construct.steady.sums import NestedSums, gentle_drift

SPLITS = [{"trunk": 0.1, "discretisation": 1, "gadgets": 0.02}]


@dataclass(frozen=True)
class FactorProducts:
    """The running products of 1 ± ∫a over equal cells, which stand for exp(±P)."""

    drift: AdvectionBounds
    cells: int

    @property
    def step(self) -> float:
        """The width of a cell."""
        return self.drift.length / self.cells

    @property
    def peclet(self) -> float:
        """s, the largest distance of a factor from 1."""
        return self.drift.fastest * self.step

    @cached_property
    def scans(self) -> tuple[ProductScan, ProductScan]:
        """The scans for exp(P) and for exp(−P)."""
        fall, rise = (abs(x) / self.cells for x in self.drift.exponents)
        return ProductScan(self.cells, rise, fall), ProductScan(self.cells, fall, rise)

    @property
    def deficit(self) -> float:
        """How far the logarithm of a product may fall below that of the exponentials."""
        return self.scans[0].deficit

    def error(self, relative: float = 0.0) -> float:
        """Bound the nodal error, if the running products err by a factor within exp(±relative)."""
        exponent = 4 * (self.peclet + relative) + 3 * self.deficit
        shifted = self.step * self.drift.source.norm * math.exp(min(exponent + self.peclet, 2))
        return self.drift.reweighted(exponent) + shifted

    def sums(self, levels: int) -> NestedSums:
        """Return the nested sums that take the products."""
        return NestedSums(self.drift, self.cells, levels, self.deficit)

    def gadget_error(self, levels: int) -> float:
        """Bound the error of the gadgets in the products and in the sums."""
        relative = max(scan.error(levels) for scan in self.scans)
        relative += self.drift.rounding(self.cells) / (1 - self.peclet) + 8 * self.cells * UNIT
        error = self.error(SLACK * relative) - self.error() + self.sums(levels).error
        return min(error if SLACK * relative < math.log(SLACK) else math.inf, self.drift.span)

    def nodal(self, levels: int, readings: Wire, p: int) -> Wire:
        """Return u at p even nodes, from the readings of the velocity."""
        s, (rising, falling) = self.drift.steps(readings, self.cells), self.scans
        loads = falling(1 - s, levels) * (self.drift.source_means(self.cells) * self.step)
        return self.sums(levels).nodal(rising(1 + s, levels), loads, p)


def grid_error(drift: AdvectionBounds, cells: int, p: int | None = None) -> float:
    """Bound the error of the rational function at p even nodes, or with no p at any."""
    joining = drift.joining_error(cells) if p is None else drift.resampling_error(cells, p)
    return min(FactorProducts(drift, cells).error() + joining + drift.source_error, drift.span)


def _tied_cells(drift: AdvectionBounds) -> int:
    """Return the cells between the sensors, which are the inner grid, or 0 for the user's own."""
    return 0 if drift.inputs.interpolant else len(drift.inputs.lines[0].breaks) - 1


def design(request: Request) -> Design:
    """Plan the paper's network, in which m decides the error of the inner grid too."""

    def error_of(m: int) -> float:
        cells = _tied_cells(drift := gentle_drift(request.problem, m))
        return drift.sensor_error + (grid_error(drift, cells) if cells else 0)

    def attempt(m: int, planner: Planner) -> Design:
        drift = gentle_drift(request.problem, m)
        planner.spend("sensors", drift.sensor_error)
        if cells := _tied_cells(drift):
            planner.spend("discretisation", grid_error(drift, cells, request.p))
        p = planner.choose_trunk(lambda p: drift.joining_error(p - 1))
        cells = cells or planner.choose_grid(lambda n: grid_error(drift, n, p), p - 1)
        factors, peclet = FactorProducts(drift, cells), drift.fastest * drift.length
        if factors.deficit > DEEPEST / 2:
            raise OutOfReach(
                f"its linearised factors nearly vanish on {cells} cells. It needs more, "
                f"m = {math.ceil(peclet**2 + 2 * peclet) + 1} or so"
            )
        levels = planner.choose_levels(factors.gadget_error)
        return drift.design(planner, partial(factors.nodal, levels), p, cells, levels)

    return plan(request, error_of, attempt, SPLITS)


CONSTRUCTION = Construction("rational", is_drift, design, paper=True, theorem=theorems.advection)
