"""Advection and diffusion on an interval by nested prefix sums.

With P = ∫a, W = ∫exp(P) and J = ∫exp(P)∫exp(−P)f, the solution is J(L)·W/W(L) − J.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import SLACK, UNIT, Product, Quotient
from branchwork.circuits.graph import Wire
from branchwork.construct.design import Unsuitable
from branchwork.construct.scans import integrated
from branchwork.construct.steady.drift import DEEPEST, AdvectionBounds
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem


def gentle_drift(problem: Problem, m: int) -> AdvectionBounds:
    """Return the bounds for m sensors, unless exp(Péclet number) is too large for nested sums."""
    drift = AdvectionBounds.on(problem, m)
    if (peclet := drift.fastest * drift.length) > DEEPEST / 2:
        raise Unsuitable(
            f"at Péclet number {peclet:.0f} it subtracts terms of size exp({peclet:.0f}), which "
            'gadgets cannot do in float64. "cyclic-reduction" takes any Péclet number'
        )
    return drift


@dataclass(frozen=True)
class NestedSums:
    """The gadgets for W and J on equal cells, whose exp(±P) may be low by exp(−`deficit`)."""

    drift: AdvectionBounds
    cells: int
    levels: int
    deficit: float = 0.0

    @cached_property
    def integrand(self) -> Product:
        """The gadget for exp(P) times the inner integral."""
        fall, rise = self.drift.exponents
        load = SLACK * math.exp(-fall) * self.drift.source.norm + 1e-100
        return Product(SLACK * math.exp(rise), load, self.levels)

    @cached_property
    def quotient(self) -> Quotient:
        """The gadget for J(L)/W(L), which is the inner integral's mean plus the rise's share."""
        drift, integrand = self.drift, self.integrand
        least = math.exp(self.drift.exponents[0] - self.deficit) / SLACK
        ratio = integrand.second + (abs(drift.rise) / drift.length + integrand.error) / least
        totals = least * drift.length, integrand.first * drift.length
        return Quotient.within(*totals, ratio, 4 * Product(1, ratio, self.levels).error)

    @property
    def scaling(self) -> Product:
        """The gadget for that ratio's product with W."""
        return Product(SLACK * self.quotient.bound, self.quotient.high, self.levels)

    @property
    def error(self) -> float:
        """A bound on the error of these gadgets, with the rounding of the sums."""
        quotient = self.quotient
        if not quotient.error < (SLACK - 1) * quotient.bound:
            return math.inf
        error = 2 * self.drift.length * self.integrand.error + quotient.high * quotient.error
        terms = self.cells * (1 + self.drift.farthest / self.drift.length)
        rounding = 8 * UNIT * (terms * quotient.high * quotient.bound + self.drift.size)
        return error + self.scaling.error + rounding

    def nodal(self, rising: Wire, loads: Wire, p: int) -> Wire:
        """Return u at p even nodes, from exp(P) in each cell and exp(−P)·source at its left end."""
        drift, (low, high) = self.drift, self.drift.problem.domain
        cells = Line.even(self.cells, low, high, False, "constant")
        w, j = (
            rec.pad(integrated(cells, drift.edges(p - 1), x).cumsum(), 1, 0)
            for x in (rising, self.integrand(rising, loads.cumsum()))
        )
        return self.scaling(self.quotient(j[-1] + drift.rise, w[-1]), w) - j + drift.ends[0]
