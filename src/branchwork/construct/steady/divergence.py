"""−(a·u′)′ = f on an interval, by reciprocals and prefix sums (Remark 4.12 of the paper).

With b = 1/a and F = ∫f, the solution is u(0) + ∫b·(c − F), where c gives u its far end value.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import SLACK, UNIT, Product, Quotient, square_error
from branchwork.circuits.graph import Wire, node
from branchwork.construct import scans
from branchwork.construct.design import Construction, Design, Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.planner import Planner, proved
from branchwork.construct.steady.interval import (
    MOST_KNOTS,
    Roughness,
    SteadyProblem1D,
    is_dirichlet_with,
    nodes_through,
)
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem

SPLITS = [{"trunk": a, "discretisation": 1, "gadgets": 0.6} for a in (0.3, 1)]


def is_divergence(problem: Problem) -> bool:
    """Tell whether the problem is −(a·u′)′ = f, with the diffusion a as its input."""
    return is_dirichlet_with(problem, "diffusion") and problem.slots["velocity"].constant == 0


@dataclass(frozen=True)
class ShallowReciprocal:
    """A gadget for 1/D, low ≤ D ≤ high, in one layer of hinges at knots with even 1/√D.

    A chord from a to b errs by at most (1/√a − 1/√b)².
    """

    low: float
    high: float
    cells: int

    @property
    def error(self) -> float:
        """A bound on its error, with rounding."""
        rounding = 64 * UNIT * self.cells * self.high / self.low**2
        return ((self.low**-0.5 - self.high**-0.5) / self.cells) ** 2 + rounding

    def __call__(self, one: float, denominator: Wire) -> Wire:
        knots = np.linspace(self.low**-0.5, self.high**-0.5, self.cells + 1) ** -2
        body = rec.trace(lambda _, x: rec.polyline(x, knots, 1 / knots), (), ())
        return node("divide", one, denominator, body=body)


def reciprocal_within(low: float, high: float, error: float) -> ShallowReciprocal | Quotient:
    """Return the smaller of the two gadgets that give 1/D within `error`."""
    deep = Quotient.within(low, high, 1 / low, error)
    cells = math.ceil((low**-0.5 - high**-0.5) / math.sqrt(error))
    smaller = cells <= min(26 * deep.levels * deep.steps / 3, MOST_KNOTS)
    return ShallowReciprocal(low, high, cells) if smaller else deep


class DiffusionGadgets(NamedTuple):
    """The gadgets for b, for c and for its product with ∫b, and how far they move u."""

    reciprocal: ShallowReciprocal | Quotient
    ratio: Quotient
    scaling: Product
    error: float


class DiffusionBounds(SteadyProblem1D):
    """The bounds for a problem, which hold for every diffusion that its sensors admit."""

    @cached_property
    def range(self) -> tuple[float, float]:
        """The least and the largest diffusion."""
        wide = self.inputs.widened()
        if wide.low <= 0:
            raise Unsuitable("the diffusion comes too near 0 beside its largest value. Raise `low`")
        return wide.low, wide.high

    @cached_property
    def flux(self) -> float:
        """Φ, the largest |a·u′|. It bounds c too."""
        return self.source.norm + abs(self.rise) * self.range[1] / self.length + 1e-100

    @property
    def green(self) -> float:
        """K = L/4a, the largest value of the Green's function."""
        return self.length / (4 * self.range[0])

    @cached_property
    def jumps(self) -> Array | None:
        """The edges of the cells on which the interpolant is constant, or None if it is not."""
        if not self.inputs.lines:
            return self.edges(1)
        return self.inputs.lines[0].breaks if self.inputs.lines[0].level else None

    def averaging_error(self, rough: Roughness, cells: int) -> float:
        """Bound the error from replacing a by its means over equal cells."""
        step, low = self.length / cells, self.range[0]
        oscillation, largest, integral = rough.in_cells(step)
        linear = integral * self.source.largest + largest * self.flux
        quadratic = self.flux * step * oscillation * rough.variation / (4 * low)
        return min((linear + quadratic) / low**2, self.span)

    @property
    def sensor_error(self) -> float:
        """The error from what the sensors miss: Φ·L/a² times the change in a."""
        bounds, length = self.inputs, self.length
        if not sensing.averages(bounds):
            change = sensing.interpolation_error("diffusion", bounds)
            return min(self.flux * length * change / self.range[0] ** 2, self.span)
        if bounds.slope == math.inf:
            raise Unsuitable(
                "the means of a diffusion do not fix its solution, as thin layers may hide between "
                'them. Give the Input a `slope`, or fix its `sensors` with interpolation="constant"'
            )
        rounded = self.flux * length * bounds.noise / self.range[0] ** 2
        return self.averaging_error(self.roughness(interpolant=False), bounds.shape[0]) + rounded

    def nodes(self, p: int) -> Array:
        """Return the trunk's p nodes: even, or if there are enough, with one at each jump."""
        return self.edges(p - 1) if self.jumps is None else nodes_through(self.jumps, p)

    def trunk_error(self, p: int) -> float:
        """Bound the error of p hats through the exact values for the interpolant."""
        (low, high), step = self.range, np.diff(self.nodes(p)).max()
        kinks = self.flux * (1 / low - 1 / high) * step / 4
        if self.jumps is None:
            kinks = min(kinks, self.flux * sensing.steepest(self.inputs) * (step / low) ** 2 / 8)
        elif p >= len(self.jumps):
            kinks = 0
        joining = min(kinks + self.source.largest * step**2 / (8 * low), self.span)
        return joining + self.hat_rounding(step)

    def gadgets(self, levels: int, terms: int) -> DiffusionGadgets:
        """Return the gadgets with these levels, where a sum has at most `terms` terms."""
        (low, high), length = self.range, self.length
        rounding = 16 * UNIT * terms * (1 + self.farthest / length)
        wanted = 16 * square_error(levels) / low
        reciprocal = reciprocal_within(low * (1 - 1e-6), high * (1 + 1e-6), wanted)
        totals = length / high / SLACK, SLACK * length / low
        ratio = Quotient.within(*totals, SLACK * self.flux, wanted * low * self.flux / 4)
        scaling = Product(SLACK**2 * self.flux, totals[1], levels)
        change = reciprocal.error + rounding * high / low**2
        error = self.flux * length * change + totals[1] * ratio.error + scaling.error
        error += 8 * UNIT * self.size
        valid = change * high < 1 - 1 / SLACK and ratio.error < (SLACK - 1) * self.flux
        error = min(error, self.span) if valid else self.span
        return DiffusionGadgets(reciprocal, ratio, scaling, error)

    def nodal(self, edges: Array, gadgets: DiffusionGadgets, readings: Wire, p: int) -> Wire:
        """Return u at the trunk's p nodes, from the diffusion's means between `edges`."""
        (reciprocal, ratio, scaling, _), nodes = gadgets, self.nodes(p)
        b = reciprocal(1.0, scans.integrals(self.inputs.lines, readings, edges) / np.diff(edges))
        cuts = np.union1d(edges, nodes)
        places = tuple(np.searchsorted(x, cuts[:-1], side="right") - 1 for x in (nodes, edges))
        resistance, drop = (
            rec.pad(rec.along(coo_array((np.diff(measure), places)), b).cumsum(), 1, 0)
            for measure in (cuts, self.source.polynomial.antiderivative(2)(cuts))
        )
        c = ratio(drop[-1] + self.rise, resistance[-1])
        return scaling(c, resistance) - drop + self.ends[0]


def design(medium: DiffusionBounds, planner: Planner) -> Design:
    """Choose the trunk, and an inner grid unless the diffusion is constant on cells already."""
    bounds, edges = medium.inputs, medium.jumps
    p = planner.choose_trunk(medium.trunk_error)
    if edges is None:
        error = partial(medium.averaging_error, medium.roughness(interpolant=True))
        cells = planner.choose_grid(lambda n: error(n) + medium.source_error, bounds.shape[0] - 1)
        edges = medium.edges(cells)
    else:
        planner.spend("discretisation", medium.source_error)
    terms = len(edges) + p + math.prod(bounds.shape)
    levels = planner.choose_levels(lambda n: medium.gadgets(n, terms).error)
    nodal = partial(medium.nodal, edges, medium.gadgets(levels, terms))
    return medium.design(planner, nodal, p, len(edges) - 1, levels)


# The paper's construction is the sharp one too.
CONSTRUCTION = Construction("reciprocal", is_divergence, proved(DiffusionBounds.on, design, SPLITS))
CONSTRUCTIONS = CONSTRUCTION, replace(CONSTRUCTION, paper=True)
