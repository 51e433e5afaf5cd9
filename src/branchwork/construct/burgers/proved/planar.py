"""Periodic Burgers in 2D with a proved budget: `shared-exp`, along one axis after the other.

Along each line of the plane the weighted mean is a 1D flow, so the 1D bounds do most of the work.
The network is several times larger than `bilinear`, so it is built only when it is asked for.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import UNIT
from branchwork.circuits.graph import Deferred, Wire, wire
from branchwork.construct import theorems
from branchwork.construct.burgers.case import (
    BurgersCase,
    admissible_sets,
    from_initial,
    is_rough,
    output_lines,
)
from branchwork.construct.burgers.potentials import CellGrid, exponent, increments
from branchwork.construct.burgers.proved import shared_exp
from branchwork.construct.burgers.proved.flow import PeriodicFlow, depth_of, require_shallow
from branchwork.construct.burgers.proved.quadrature import TrapezoidWindow
from branchwork.construct.design import Construction, Design, Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.planner import Planner, Readings, proved
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem

SPLITS = [{"trunk": 0.7, "discretisation": 1, "gadgets": 0.2}]
DEVIATION = 1.25  # times σ + R: the mean of |ξ − u| in the sums, to which the grid must keep
TAIL = 1e-12  # of σ: what the windows may leave out. Their width costs no weights
MOST_NODES = 2**24


def applies(problem: Problem) -> bool:
    """Tell whether it is 2D Burgers from its initial field, with its output at one time."""
    return from_initial(problem) and problem.dimension == 2 and not isinstance(problem.time, tuple)


@dataclass(frozen=True, eq=False)
class PlanarFlow:
    """The bounds for a 2D problem on given sensors. Each array has an entry for each axis."""

    problem: Problem
    inputs: dict[str, Admissible]

    @classmethod
    def on(cls, problem: Problem, m: int) -> "PlanarFlow":
        """Return the bounds for about m sensors of each component."""
        inputs = admissible_sets(problem, dict.fromkeys(problem.inputs, m))
        if any(bounds.interpolant or is_rough(bounds) for bounds in inputs.values()):
            raise Unsuitable("its proof needs Inputs with a `curvature`, and with no `sensors`")
        return cls(problem, inputs)

    @cached_property
    def offsets(self) -> Array:
        """How far the mean of an input that the guard admits may lie from the stated one."""
        return np.array([2 * bounds.mean_slack + bounds.noise for bounds in self.inputs.values()])

    @cached_property
    def flows(self) -> list[PeriodicFlow]:
        """The 1D flow of each component along its own axis, once it is moved to its mean."""
        along = (
            replace(x, lines=x.lines[k : k + 1], low=x.low - offset, high=x.high + offset)
            for k, (x, offset) in enumerate(zip(self.inputs.values(), self.offsets, strict=True))
        )
        return [PeriodicFlow(self.problem.viscosity, self.problem.time, bounds) for bounds in along]

    def each(self, name: str) -> Array:
        """Return the (2,) values of an attribute of those flows."""
        return np.array([getattr(flow, name) for flow in self.flows])

    @property
    def slopes(self) -> Array:
        """σ/2κ: times a component's R, it bounds that component's slope along each axis."""
        return self.each("spread") / (2 * self.problem.viscosity)

    @property
    def deviations(self) -> Array:
        """Bounds on the mean of |ξ − u| in the sums."""
        return DEVIATION * (self.each("spread") + self.each("reach"))

    @cached_property
    def exponent_error(self) -> float:
        """The largest error in the exponent, as the readings' errors add up along x and y."""
        errors = [sensing.interpolation_error(*item) for item in self.inputs.items()]
        return float(self.each("period") / [4, 2] @ errors) / (2 * self.problem.viscosity)

    @cached_property
    def sensor_error(self) -> float:
        """The sensors' error: they reweight the mean, and an offset carries u along."""
        carried = self.each("reach") * self.problem.time * (self.offsets @ self.slopes)
        change = math.expm1(min(self.exponent_error, 1))
        reweighted = self.deviations * change / (1 - change) if change < 1 else math.inf
        return float(np.max(reweighted + self.offsets + carried))

    def counts(self, nodes: int) -> tuple[int, ...]:
        """Share about so many nodes between the two axes."""
        return sensing.even_counts(self.each("period").tolist(), nodes)

    def trunk_error(self, p: int) -> float:
        """Return a bound on the error of about p hats through exact values."""
        steps, reach = self.each("period") / self.counts(p), self.each("reach").max()
        rounding = 64 * UNIT * (1 + (self.each("farthest") / steps).sum())
        largest = max(bounds.largest for bounds in self.inputs.values())
        return min(reach * (steps @ self.slopes) ** 2 / 4, 2 * reach) + rounding * largest

    def windows(self, nodes: int) -> list[TrapezoidWindow]:
        """Return the trapezoid rule along each axis, for an inner grid of about so many nodes."""
        pairs = zip(self.flows, self.counts(nodes), strict=True)
        return [TrapezoidWindow.within(x, x.period / n, TAIL * x.spread) for x, n in pairs]

    def grid_error(self, nodes: int) -> float:
        """Bound those rules' error: in each axis's sums, their masses, and the other's sums."""
        windows, errors = self.windows(nodes), []
        for own, other, allowed in zip(windows, windows[::-1], self.deviations, strict=True):
            flow, masses = own.flow, (own.mass_error, other.mass_error)
            if max(masses) >= 1 or own.deviation + flow.reach + 2 * own.error > allowed:
                return math.inf
            reweighted, across = (mass / (1 - mass) for mass in masses)
            error = own.error + flow.reach * reweighted + flow.spread * across
            left_out = shared_exp.leverage([own], error) * other.cut_mass / (1 - masses[1])
            errors.append(error + left_out)
        return max(errors)


def design(plane: PlanarFlow, planner: Planner) -> Design:
    """Choose the trunk and the inner grid, and sum the shared weights along each axis in turn."""
    problem = plane.problem
    p = planner.choose_trunk(plane.trunk_error, least=4, most=MOST_NODES)
    nodes = planner.choose_grid(plane.grid_error, least=4, most=MOST_NODES)
    places, cells, windows = plane.counts(p), plane.counts(nodes), plane.windows(nodes)
    depths = (depth_of(x.period, x.reach, x.mean - x.centre, x.viscosity) for x in plane.flows)
    depth = require_shallow(sum(depths), problem.viscosity) + 2 * plane.exponent_error
    error = plane.sensor_error + planner.spent["discretisation"]
    exp, quotient = shared_exp.gadgets(planner, windows, depth, error, stages=2)
    lines, (middle, reach) = output_lines(problem, places), map(plane.each, ("centre", "reach"))

    def nodal(readings: Readings) -> Wire:
        case = BurgersCase(problem, plane.inputs, lines, np.array([problem.time]))
        grids = [CellGrid(axis, n) for axis, n in zip(problem.space, cells, strict=True)]
        changes = increments(case, readings, grids, np.zeros(2))
        z = exponent([change - change.mean()[..., None] for change in changes])
        across, up = (
            wire(Deferred((2, *shape), partial(shared_exp.kernels, window, *shape)))
            for window, *shape in zip(windows, places, cells, strict=True)
        )
        partly = rec.einsum("kpi,ij->kpj", across, exp(z - z.reshape(-1).max()))
        mass, *moments = (
            rec.einsum("pj,qj->pq", partly[i], up[j]).reshape(-1)
            for i, j in ((0, 0), (1, 0), (0, 1))
        )
        means = quotient(rec.stack(moments, 1), mass[:, None]) + plane.each("mean")
        return rec.clip(means, middle - reach, middle + reach)

    details = {"inner_cells": math.prod(cells), "exp_weights": exp.size, "levels": quotient.levels}
    return planner.design(nodal, plane.inputs, lines, details)


_planned = proved(PlanarFlow.on, design, SPLITS, least=4)
CONSTRUCTION = Construction("shared-exp", applies, _planned, by_name=True, theorem=theorems.burgers)
