"""What the steady problems on an interval share: the source, the end values and the design."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.relu.gadgets import UNIT
from branchwork.construct.design import Design
from branchwork.construct.planning import sensing
from branchwork.construct.planning.planner import Nodal, Planner
from branchwork.construct.scans import total_variation
from branchwork.construct.steady.coefficients import PanelTable
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet
from branchwork.problems.equations import AdvectionDiffusion

MOST_KNOTS = 4096  # of a function that is joined by hinges


def is_linear_and_steady(problem: Problem) -> bool:
    """Tell whether the problem is linear, steady and 1D, with a condition on each side."""
    return (
        isinstance(problem, AdvectionDiffusion)
        and problem.dimension == 1
        and problem.time is None
        and problem.nonlinearity is None
        and bool(problem.sides)
    )


def is_dirichlet_with(problem: Problem, name: str) -> bool:
    """Tell whether it also has Dirichlet sides and no reaction, and its only input is `name`."""
    return (
        is_linear_and_steady(problem)
        and list(problem.inputs) == [name]
        and problem.slots["reaction"].constant == 0
        and all(isinstance(side, Dirichlet) for side in problem.sides.values())
    )


def nodes_through(jumps: Array, p: int) -> Array:
    """Return p nodes that span `jumps`: with one at each if p is enough, and otherwise even."""
    if p < len(jumps):
        return np.linspace(jumps[0], jumps[-1], p)
    spare = (jumps - jumps[0]) / np.ptp(jumps) * (p - len(jumps))
    return np.interp(np.arange(p), np.arange(len(spare)) + spare.round(), jumps)


def nodal_design(
    planner: Planner,
    inputs: dict[str, Admissible],
    nodal: Nodal,
    nodes: Array,
    limits: tuple[float, float],
    cells: int,
    levels: int,
) -> Design:
    """Return the design with hats at `nodes`, whose values are clipped to the solution's limits."""
    problem, note = planner.request.problem, ""
    fixed = (name for name in problem.slots if name not in inputs and problem.slots[name].variables)
    if sampled := " and ".join(name for name in fixed if not PanelTable.of(problem, name).proved):
        planner.estimated.add("discretisation")
        note = f"All is proved for a table of the {sampled}, whose error is estimated."
    lines, details = (Line(nodes, *problem.domain),), {"inner_cells": cells, "levels": levels}
    return planner.design(lambda x: rec.clip(nodal(x), *limits), inputs, lines, details, note=note)


@dataclass(frozen=True)
class SteadyProblem1D:
    """The fixed data of a problem, with the source f divided by `scale`."""

    problem: Problem
    scale: float = 1.0

    @property
    def length(self) -> float:
        """L, the length of the interval."""
        return self.problem.space[0].length

    @property
    def farthest(self) -> float:
        """The size of the coordinates, on which their rounding depends."""
        return max(map(abs, self.problem.domain))

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The values u(0) and u(L)."""
        return float(self.problem.slots["left"]()), float(self.problem.slots["right"]())

    @property
    def rise(self) -> float:
        """The difference u(L) − u(0)."""
        return self.ends[1] - self.ends[0]

    def edges(self, cells: int) -> Array:
        """Return the (cells + 1,) edges of equal cells."""
        return np.linspace(self.problem.domain[0], self.problem.domain[1], cells + 1)

    @cached_property
    def source(self) -> PanelTable:
        """The table of the source, divided by `scale`."""
        f = PanelTable.of(self.problem, "source")
        names = "corners", "low", "high", "misfit"
        return replace(f, **{name: getattr(f, name) / self.scale for name in names})

    def hat_integrals(self, cells: int) -> Array:
        """Return the (cells − 1,) integrals of f times the hats at the inner nodes."""
        twice = self.source.polynomial.antiderivative(2)(self.edges(cells))
        return np.diff(twice, 2) * cells / self.length

    def hat_rounding(self, size: float, step: float) -> float:
        """Bound the rounding in hats of width `step` whose values are at most `size`."""
        return 64 * UNIT * size * (1 + self.farthest / step)


@dataclass(frozen=True)
class Roughness:
    """Bounds on a coefficient's span, slope and total variation. A jump has infinite slope."""

    span: float
    slope: float
    variation: float

    @classmethod
    def of_input(cls, bounds: Admissible, length: float, scale: float = 1.0) -> "Roughness":
        """Return the bounds for an admissible input itself, divided by `scale`."""
        wide = bounds.widened()
        return cls((wide.high - wide.low) / scale, wide.slope / scale, wide.slope / scale * length)

    @classmethod
    def of_interpolant(cls, bounds: Admissible, scale: float = 1.0) -> "Roughness":
        """Return the bounds for the interpolant of its readings, divided by `scale`."""
        if not bounds.lines:
            return cls(0.0, 0.0, 0.0)
        slope, variation = sensing.steepest(bounds), total_variation(bounds)
        wide = bounds.widened()
        slope = np.inf if bounds.lines[0].level else slope
        return cls((wide.high - wide.low) / scale, slope / scale, variation / scale)

    def oscillation(self, step: float) -> float:
        """Bound max − min within one cell."""
        return min(self.span, self.slope * step)

    def antiderivative_error(self, step: float) -> float:
        """Bound the change in the antiderivative, if each cell takes its mean."""
        return min(self.span * step / 4, self.slope * step**2 / 8)

    def integrated_error(self, step: float) -> float:
        """Bound the integral of that change."""
        return self.variation * step**2 / 8
