"""Any linear steady problem on an interval, by centred differences and Gaussian elimination.

Row j reads t·u = λ·u₋ + ρ·u₊ + F, and its entries are affine in the readings. Eliminating every
other node keeps that form. Each row is divided by the largest value of its t, and u by its size,
so that all gadgets work within ±1.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import SLACK, UNIT, Product, Quotient
from branchwork.circuits.graph import Wire, wire
from branchwork.construct.design import Construction, Design, OutOfReach
from branchwork.construct.planning.planner import Planner, Readings, proved
from branchwork.construct.steady.coefficients import SensedInput, snap_distance
from branchwork.construct.steady.divergence import is_divergence
from branchwork.construct.steady.drift import is_drift
from branchwork.construct.steady.green import FIELDS, SIDES, GreenBounds
from branchwork.construct.steady.interval import is_linear_and_steady, nodal_design, nodes_through
from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet

SPLITS = [{"trunk": 0.5, "discretisation": 1, "gadgets": 0.1}]
MOST_CELLS = 2**16  # on more, float64 rounding in the rows outweighs what the grid gains
MOST_RELATIVE_ERROR = 0.04  # keeps every operand within the SLACK of its range


def applies(problem: Problem) -> bool:
    """Tell whether a coefficient is an input, and no special construction covers the problem."""
    if not is_linear_and_steady(problem) or is_drift(problem) or is_divergence(problem):
        return False
    sides = problem.sides.items()
    betas = {name: side.beta for name, side in sides if not isinstance(side, Dirichlet)}
    return (
        not problem.inputs.keys().isdisjoint(FIELDS[:3])
        and min(betas.values(), default=0) >= 0
        and not (problem.conservative and problem.slots["velocity"].variables)
        # The flux D·g through a side would be a product of two inputs.
        and not ("diffusion" in problem.inputs and betas.keys() & problem.inputs.keys())
    )


class EliminationStage(NamedTuple):
    """One halving: the range of its scaled pivots, and the gains of the rows that go and stay.

    A gain is the most that u moves if each of those scaled rows has a residual of 1.
    """

    pivots: tuple[float, float]
    going: float
    staying: float


@dataclass(frozen=True, eq=False)
class DifferenceEquations:
    """The difference equations on the cells between `edges`.

    The unknowns lie between two known nodes. Those are the Dirichlet ends, or else ghosts with the
    value 0 to which no row is coupled.
    """

    green: GreenBounds
    edges: Array

    @cached_property
    def unknown(self) -> slice:
        """The edges at which u is not given."""
        left, right = (beta == math.inf for beta in self.green.betas)
        return slice(int(left), len(self.edges) - right)

    @cached_property
    def robin(self) -> Array:
        """β at each end, or 0 where u is given."""
        return np.nan_to_num(self.green.betas, posinf=0)

    @cached_property
    def scales(self) -> Array:
        """The largest t of each row."""
        green, steps = self.green, np.diff(self.edges)
        cells = green.diffusions[1] / steps + (green.fastest + green.rates[1] * steps) / 2
        left, right = green.diffusions[1] * self.robin
        return (np.r_[left, cells] + np.r_[cells, right])[self.unknown]

    @cached_property
    def stages(self) -> list[EliminationStage]:
        """The halvings, the finest first."""
        green, stages = self.green, []
        places = self.edges[self.unknown] - self.edges[0]
        gains, scales = self.scales * green.diagonal(places, places), self.scales
        while len(places):
            gaps = np.diff(np.r_[0, places, green.length]).clip(min=0)
            least, most = green.pivots(gaps)
            least, most = np.maximum(least / scales, 1 / gains), np.minimum(most / scales, 1)
            pivots = least[::2].min() / SLACK, SLACK * most[::2].max()
            stages.append(EliminationStage(pivots, gains[::2].sum(), gains[1::2].sum()))
            places, gains, scales = places[1::2], gains[1::2], scales[1::2]
        return stages

    def quotients(self, levels: int) -> list[Quotient]:
        """Return the gadget that divides by the pivots in each halving."""
        return [Quotient.at(*stage.pivots, SLACK, levels) for stage in self.stages]

    def gadget_error(self, levels: int) -> float:
        """Bound the gadgets' error. Each changes an entry of the matrix, which G carries to u."""
        product, change = Product(SLACK, SLACK, levels).error, 0.0
        for quotient, stage in zip(self.quotients(levels), self.stages, strict=True):
            change += stage.going * (3 * quotient.high * quotient.error + 32 * UNIT)
            change += stage.staying * (6 * product + 16 * UNIT)
        relative = change + len(self.stages) * (2 * product + 8 * UNIT)
        if relative > MOST_RELATIVE_ERROR:
            return self.green.span
        return self.green.size * relative / (1 - change)

    def _rows(self, readings: Readings) -> tuple[Wire, Wire]:
        """The scaled (3, unknowns) entries λ, ρ and F, and the scaled t."""
        green, given, steps = self.green, self.green.given, np.diff(self.edges)
        d, a, c, f = (given[name].means(readings, self.edges) for name in FIELDS)
        if given["reaction"].low < 0:
            c = rec.relu(c)
        walls = given["diffusion"].at_ends(readings)
        fluxes = rec.stack([walls[k] * self._side(readings, k) for k in (0, 1)])

        def lumped(cells: Wire, ends: Wire) -> Wire:
            halves = cells * (steps / 2)
            return rec.concatenate([ends[:1], halves]) + rec.concatenate([halves, ends[1:]])

        before, after = rec.pad(d / steps + a / 2, 1, 0), rec.pad(d / steps - a / 2, 0, 1)
        rows = rec.stack([before, after, lumped(f, fluxes) / green.size])
        diagonal = before + after + lumped(c, walls * self.robin)
        return rows[:, self.unknown] / self.scales, diagonal[self.unknown] / self.scales

    def _side(self, readings: Readings, side: int, known: bool = False) -> Wire | float:
        """The value on a Dirichlet side if `known`, or else on another side. Otherwise it is 0."""
        name = SIDES[side]
        if known != (self.green.betas[side] == math.inf):
            return 0.0
        return readings.get(name, self.green.given[name].low)

    def solve(self, readings: Readings, levels: int) -> Wire:
        """Return u at the edges, by elimination and back substitution."""
        (rows, diagonal), product = self._rows(readings), Product(SLACK, SLACK, levels)
        eliminated = []
        for quotient in self.quotients(levels):
            weights = quotient(rows[:, ::2], diagonal[::2])
            eliminated.append(weights)
            if kept := diagonal.size // 2:
                # Beyond the last row stands a copy of the known end.
                beside = rec.concatenate([weights, np.array([[0.0], [1.0], [0.0]])], 1)
                left = product(rows[0, 1::2], beside[:, :kept])
                right = product(rows[1, 1::2], beside[:, 1 : kept + 1])
                rows = rec.stack([left[0], right[1], rows[2, 1::2] + left[2] + right[2]])
                diagonal = diagonal[1::2] - left[1] - right[0]
        ends = [wire(self._side(readings, k, known=True)) for k in (0, 1)]
        u = rec.stack(ends) / self.green.size
        for weights in reversed(eliminated):
            count = weights.shape[1]
            pulls = product(weights[:2], rec.stack([u[:count], u[1 : count + 1]]))
            order = np.argsort(np.r_[np.arange(u.size), np.arange(count) + 0.5])
            u = rec.concatenate([u, pulls.sum(0) + weights[2]])[order]
        first = 1 - self.unknown.start
        return u[first : first + len(self.edges)] * self.green.size


def _jumps(green: GreenBounds) -> Array:
    """The ends of the interval, and the places between them where a coefficient may jump."""
    axis = green.problem.space[0]
    inner = np.unique(np.concatenate([green.given[name].jumps for name in FIELDS]))
    apart = np.minimum(np.diff(inner, prepend=axis.low), axis.high - inner) > snap_distance(axis)
    return np.r_[axis.low, inner[apart], axis.high]


def design(green: GreenBounds, planner: Planner) -> Design:
    """Choose a trunk with a node at each jump, and an inner grid that holds all its nodes."""
    request, jumps = planner.request, _jumps(green)
    sensed = (green.given[name] for name in green.problem.inputs)
    inputs = {x.name: x.bounds for x in sensed if isinstance(x, SensedInput)}
    p = planner.choose_trunk(lambda n: green.trunk_error(nodes_through(jumps, n)), most=MOST_CELLS)
    nodes, least = nodes_through(jumps, p), math.floor(green.length / green.longest_step) + 2
    if max(least, p - 1) > MOST_CELLS:
        raise OutOfReach(f"it takes at most {MOST_CELLS:,} cells, and needs {max(least, p):,}")
    given = request.given_cells or (None if request.tol else max((request.m or p) - 1, 1))
    limits = given and max(given, least), least, MOST_CELLS

    def grid(cells: int) -> Array:
        return polynomials.subdivide(nodes, green.length / cells)

    cells = planner.choose("discretisation", lambda n: green.grid_error(grid(n)), *limits)
    system = DifferenceEquations(green, edges := grid(cells))
    levels = planner.choose_levels(system.gadget_error)

    def nodal(readings: Readings) -> Wire:
        return system.solve(readings, levels)[np.searchsorted(edges, nodes)]

    details = {"inner_cells": len(edges) - 1, "levels": levels}
    return nodal_design(planner, inputs, nodal, nodes, green.envelope[:2], details)


CONSTRUCTION = Construction("elimination", applies, proved(GreenBounds.on, design, SPLITS))
