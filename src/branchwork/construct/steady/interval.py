"""What the steady problems on an interval share: the source, the end values and the design."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import UNIT
from branchwork.construct.design import Design
from branchwork.construct.planning import sensing
from branchwork.construct.planning.planner import Nodal, Planner
from branchwork.construct.scans import total_variation
from branchwork.construct.steady.coefficients import PanelTable
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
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
    details: dict[str, int],
) -> Design:
    """Return the design with hats at `nodes`, whose values are clipped to the solution's limits."""
    problem, note = planner.request.problem, ""
    fixed = (name for name in problem.slots if name not in inputs and problem.slots[name].variables)
    if sampled := " and ".join(name for name in fixed if not PanelTable.of(problem, name).proved):
        planner.estimated.add("discretisation")
        note = f"All is proved for a table of the {sampled}, whose error is estimated."
    lines = (Line(nodes, *problem.domain),)
    return planner.design(lambda x: rec.clip(nodal(x), *limits), inputs, lines, details, note=note)


class Roughness(NamedTuple):
    """Bounds on a coefficient's span, slope and total variation. A jump has infinite slope."""

    span: float
    slope: float
    variation: float

    def in_cells(self, step: float) -> tuple[float, float, float]:
        """Bound what is lost if each cell takes the coefficient's mean.

        Returns max − min in a cell, the largest change in the antiderivative, and the integral of
        that change.
        """
        change = min(self.span * step / 4, self.slope * step**2 / 8)
        return min(self.span, self.slope * step), change, self.variation * step**2 / 8


@dataclass(frozen=True)
class SteadyProblem1D(ABC):
    """A problem with Dirichlet sides, whose one input is a coefficient in the set `inputs`.

    The equation is divided by `scale`. A subclass bounds its Green's function G, and the limits of
    u follow from that.
    """

    problem: Problem
    inputs: Admissible
    scale: float

    @classmethod
    def on(cls, problem: Problem, m: int) -> Self:
        """Return the bounds for m sensors. A fixed diffusion is divided out."""
        (name,) = problem.inputs
        scale = 1.0 if name == "diffusion" else problem.slots["diffusion"].constant or 1.0
        return cls(problem, sensing.admissible(problem.slots[name], m), scale)

    @property
    @abstractmethod
    def green(self) -> float:
        """K, the largest G."""

    @cached_property
    def lifts(self) -> Array:
        """How far the source can raise u above its end values, and lower it below them."""
        return self.green * self.source.masses

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the largest u."""
        return min(self.ends) - self.lifts[1], max(self.ends) + self.lifts[0]

    @cached_property
    def span(self) -> float:
        """U, the width of the limits. No error exceeds it, as the outputs are clipped."""
        return float(self.lifts.sum() + abs(self.rise)) or 1e-100

    @property
    def size(self) -> float:
        """The largest |u|."""
        return max(map(abs, self.limits))

    @property
    def source_error(self) -> float:
        """The error from the table that stands for the source."""
        return self.green * self.source.misfit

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
        return PanelTable.of(self.problem, "source", self.scale)

    def source_means(self, cells: int) -> Array:
        """Return the (cells,) means of the source over equal cells."""
        return self.source.cell_means(self.edges(cells))

    def roughness(self, interpolant: bool) -> Roughness:
        """Return the roughness of the input itself, or of the interpolant of its readings."""
        bounds, wide = self.inputs, self.inputs.widened()
        if not bounds.lines:
            return Roughness(0.0, 0.0, 0.0)
        slope, variation = wide.slope, wide.slope * self.length
        if interpolant:
            slope = np.inf if bounds.lines[0].level else sensing.steepest(bounds)
            variation = total_variation(bounds)
        return Roughness(*(x / self.scale for x in (wide.high - wide.low, slope, variation)))

    def nodes(self, p: int) -> Array:
        """Return the p nodes of the trunk."""
        return self.edges(p - 1)

    def hat_rounding(self, step: float) -> float:
        """Bound the rounding in hats of width `step`."""
        return 64 * UNIT * self.size * (1 + self.farthest / step)

    def design(self, planner: Planner, nodal: Callable, p: int, cells: int, levels: int) -> Design:
        """Return the design whose values at `self.nodes(p)` are `nodal(readings, p)`."""
        (name,), details = self.problem.inputs, {"inner_cells": cells, "levels": levels}
        trunk = self.nodes(p), self.limits, details
        return nodal_design(planner, {name: self.inputs}, lambda x: nodal(x[name], p), *trunk)
