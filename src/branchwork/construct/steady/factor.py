"""Advection and diffusion on an interval by its integrating factor, at mild Péclet numbers.

These are the paper's nested sums, made second order: exp(P) is read at the cells' middles and
exp(−P) at their ends, each by one layer of hinges, and the source is weighted by hats.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire, node
from branchwork.circuits.relu.gadgets import MOST_LEVELS, SLACK, UNIT
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design, Request
from branchwork.construct.planning.tolerance import MOST, ToleranceSplit, fewest
from branchwork.construct.steady.drift import Drift, is_drift, rod_of
from branchwork.construct.steady.rod import MOST_KNOTS, plan
from branchwork.construct.steady.sums import NestedSums, require_gentle
from branchwork.numerics.arrays import Array

SPLITS = [{"trunk": 1, "discretisation": 1, "gadgets": 0.8}]


@dataclass(frozen=True)
class Factors:
    """exp(±P), each joined at even knots."""

    sums: NestedSums

    @cached_property
    def knots(self) -> Array:
        """So close that they err about as much as the other gadgets do."""
        drift = self.sums.drift
        fall, rise = drift.exponents
        relative = min(self.sums.error / drift.span / 2, 0.02)
        cells = math.ceil((rise - fall) / math.sqrt(8 * relative + UNIT))
        return np.linspace(fall, rise, min(cells, MOST_KNOTS) + 1)

    @property
    def error(self) -> float:
        """A chord over d lies above exp by a factor of at most exp(d²/8)."""
        drift, knots = self.sums.drift, self.knots
        rounding = 64 * UNIT * len(knots) * math.exp(np.ptp(knots))
        relative = (knots[1] - knots[0]) ** 2 / 8 + rounding
        error = _reweighted(drift, 2 * relative) + self.sums.error
        return min(error if relative < math.log(SLACK) else math.inf, drift.span)

    def nodal(self, readings: Wire, p: int) -> Wire:
        drift, cells = self.sums.drift, self.sums.cells
        ends = rec.pad(drift.steps(readings, cells).cumsum(), 1, 0)
        rising = _exp((ends[1:] + ends[:-1]) / 2, self.knots)
        loads = _exp(-ends[1:-1], -self.knots[::-1]) * drift.rod.hat_integrals(cells)
        return self.sums.nodal(rising, rec.pad(loads, 1, 0), p)


def _reweighted(drift: Drift, exponent: float) -> float:
    """As `Drift.reweighted`, for a source that acts at the nodes only."""
    rod = drift.rod
    return math.expm1(min(exponent, 1)) * (drift.green * rod.masses.sum() + abs(rod.rise))


def _exp(x: Wire, knots: Array) -> Wire:
    return node("exp", x, body=rec.trace(lambda z: rec.polyline(z, knots, np.exp(knots)), ()))


def grid_error(drift: Drift, cells: int, p: int) -> float:
    """From the midpoint rule in W, and from joining G between the nodes under the source."""
    step, fastest, mass = drift.rod.length / cells, drift.fastest, drift.rod.masses.sum()
    midpoints = _reweighted(drift, (fastest * step) ** 2 / 24)
    joined = mass * fastest * (1 + fastest * drift.green) * step**2 / 8
    rounding = 16 * UNIT * cells * (cells + drift.rod.table.terms) * mass * drift.green
    return min(drift.cell_error(cells, p) + midpoints + joined + rounding, drift.span)


def _grids(request: Request, drift: Drift, purse: ToleranceSplit, m: int) -> tuple[int, int]:
    """p, on which the trunk's part is spent, and the inner cells: a multiple of its own."""

    def joint_error(cells: int) -> float:
        return drift.joining_error(cells) + grid_error(drift, cells, cells + 1)

    p = request.p or max(m, 2)
    if request.tol and not request.p:
        p = 1 + fewest(joint_error, purse.allowance("trunk") + purse.allowance("discretisation"), 2)
    purse.spend("trunk", drift.joining_error(p - 1))
    if drift.inputs.interpolant and request.m:
        return p, max(request.m, 2)
    parts = 1 if request.tol else math.ceil((m - 1) / (p - 1))
    if request.tol and request.p:
        allowed = purse.allowance("discretisation")
        parts = fewest(lambda k: grid_error(drift, k * (p - 1), p), allowed, 1, MOST // p + 1)
    return p, max(parts * (p - 1), 2)


def design(request: Request) -> Design:
    rod = rod_of(request.problem)
    require_gentle(Drift.on(rod, 2))

    def attempt(m: int, purse: ToleranceSplit) -> Design:
        drift = Drift.on(rod, m)
        purse.spend("sensors", drift.sensor_error())
        p, cells = _grids(request, drift, purse, m)
        purse.spend("discretisation", grid_error(drift, cells, p))

        def factors(levels: int) -> Factors:
            return Factors(NestedSums(drift, cells, levels))

        levels = purse.choose("gadgets", lambda n: factors(n).error, request.levels, 1, MOST_LEVELS)
        return drift.design(lambda a: factors(levels).nodal(a, p), p, purse, cells, levels)

    return plan(request, lambda m: Drift.on(rod, m).sensor_error(), attempt, SPLITS)


CONSTRUCTION = Construction("integrating-factor", is_drift, design, theorem=theorems.advection)
