"""Advection and diffusion on an interval by its integrating factor, at mild Péclet numbers.

These are the paper's nested sums, made second order: exp(P) is read at the cells' middles and
exp(−P) at their ends, each by one layer of hinges, and the source is weighted by hats.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import SLACK, UNIT
from branchwork.circuits.graph import Wire
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design
from branchwork.construct.planning.planner import MOST, Planner, fewest, proved
from branchwork.construct.scans import hinged
from branchwork.construct.steady.drift import AdvectionBounds, is_drift
from branchwork.construct.steady.interval import MOST_KNOTS
from branchwork.construct.steady.sums import NestedSums, gentle_drift
from branchwork.numerics.arrays import Array

SPLITS = [{"trunk": 1, "discretisation": 1, "gadgets": 0.8}]


@dataclass(frozen=True)
class IntegratingFactors:
    """The gadgets for exp(±P), each joined at even knots, and the sums that use them."""

    sums: NestedSums

    @cached_property
    def knots(self) -> Array:
        """The knots, which are so close that they err about as much as the other gadgets do."""
        drift = self.sums.drift
        fall, rise = drift.exponents
        relative = min(self.sums.error / drift.span / 2, 0.02)
        cells = math.ceil((rise - fall) / math.sqrt(8 * relative + UNIT))
        return np.linspace(fall, rise, min(cells, MOST_KNOTS) + 1)

    @property
    def error(self) -> float:
        """The error of all gadgets. A chord over d lies above exp by a factor up to exp(d²/8)."""
        drift, knots = self.sums.drift, self.knots
        rounding = 64 * UNIT * len(knots) * math.exp(np.ptp(knots))
        relative = (knots[1] - knots[0]) ** 2 / 8 + rounding
        error = _reweighted(drift, 2 * relative) + self.sums.error
        return min(error if relative < math.log(SLACK) else math.inf, drift.span)

    def nodal(self, readings: Wire, p: int) -> Wire:
        """Return u at p even nodes, from the readings of the velocity."""
        drift, cells = self.sums.drift, self.sums.cells
        ends = rec.pad(drift.steps(readings, cells).cumsum(), 1, 0)
        rising = hinged("exp", np.exp, self.knots, (ends[1:] + ends[:-1]) / 2)
        falling = hinged("exp", np.exp, -self.knots[::-1], -ends[1:-1])
        twice = drift.source.polynomial.antiderivative(2)(drift.edges(cells))
        loads = falling * (np.diff(twice, 2) * cells / drift.length)  # ∫f times each inner hat
        return self.sums.nodal(rising, rec.pad(loads, 1, 0), p)


def _reweighted(drift: AdvectionBounds, exponent: float) -> float:
    """As `AdvectionBounds.reweighted`, for a source that acts at the nodes only."""
    return math.expm1(min(exponent, 1)) * (drift.green * drift.source.norm + abs(drift.rise))


def grid_error(drift: AdvectionBounds, cells: int, p: int) -> float:
    """Bound the error of the midpoint rule in W, and of joining G between the inner nodes."""
    step, fastest, mass = drift.length / cells, drift.fastest, drift.source.norm
    midpoints = _reweighted(drift, (fastest * step) ** 2 / 24)
    joined = mass * fastest * (1 + fastest * drift.green) * step**2 / 8
    rounding = 16 * UNIT * cells * (cells + drift.source.terms) * mass * drift.green
    return min(drift.cell_error(cells, p) + midpoints + joined + rounding, drift.span)


def design(drift: AdvectionBounds, planner: Planner) -> Design:
    """Choose the trunk, and an inner grid that cuts each of its cells into equal parts."""

    def joint_error(cells: int) -> float:
        return drift.joining_error(cells) + grid_error(drift, cells, cells + 1)

    request, both = planner.request, sum(map(planner.allowance, ("trunk", "discretisation")))
    p = request.given_p or 1 + fewest(joint_error, both, 2)
    planner.spend("trunk", drift.joining_error(p - 1))
    parts = 1 if request.tol else math.ceil(((request.m or p) - 1) / (p - 1))
    if request.tol and request.p:
        allowed = planner.allowance("discretisation")
        parts = fewest(lambda k: grid_error(drift, k * (p - 1), p), allowed, 1, MOST // p + 1)
    cells = max(request.given_cells or parts * (p - 1), 2)
    planner.spend("discretisation", grid_error(drift, cells, p))
    levels = planner.choose_levels(lambda n: IntegratingFactors(NestedSums(drift, cells, n)).error)
    network = IntegratingFactors(NestedSums(drift, cells, levels))
    return drift.design(planner, network.nodal, p, cells, levels)


_planned = proved(gentle_drift, design, SPLITS)
CONSTRUCTION = Construction("integrating-factor", is_drift, _planned, theorem=theorems.advection)
