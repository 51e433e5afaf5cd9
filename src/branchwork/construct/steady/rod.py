"""What the steady problems on an interval share: the source, the end values and the design."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import PPoly

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.circuits.relu.gadgets import UNIT
from branchwork.construct.design import Design, Request
from branchwork.construct.planning import sensing
from branchwork.construct.planning.tolerance import ToleranceSplit, economical
from branchwork.construct.scans import total_variation
from branchwork.construct.steady.coefficients import Table
from branchwork.model.inputs.admissible import Admissible
from branchwork.model.trunks import nodal as trunks
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet
from branchwork.problems.equations import AdvectionDiffusion

MOST_KNOTS = 4096  # of a function that is joined by hinges
Nodal = Callable[[Wire], Wire]


def is_linear_and_steady(problem: Problem) -> bool:
    """Linear, steady and 1D, with a condition on each side."""
    return (
        isinstance(problem, AdvectionDiffusion)
        and problem.dimension == 1
        and problem.time is None
        and problem.nonlinearity is None
        and bool(problem.sides)
    )


def is_rod(problem: Problem, name: str) -> bool:
    """Such a problem, held at both ends and with no reaction, whose only input is `name`."""
    return (
        is_linear_and_steady(problem)
        and list(problem.inputs) == [name]
        and problem.slots["reaction"].constant == 0
        and all(isinstance(side, Dirichlet) for side in problem.sides.values())
    )


def plan(
    request: Request,
    sensor_error: Callable[[int], float],
    attempt: Callable[[int, ToleranceSplit], Design],
    splits: Sequence[Mapping[str, float]],
) -> Design:
    """As `economical`. With no tolerance, p stands for m too."""
    free = any(spec.sensors is None for spec in request.problem.inputs.values())
    if request.tol is None and request.m is None and free:
        request = replace(request, m=request.p)
    return economical(request, sensor_error, attempt, splits)


def nodes_through(jumps: Array, p: int) -> Array:
    """p nodes from the first of `jumps` to the last: one at each if p is enough, or else even."""
    if p < len(jumps):
        return np.linspace(jumps[0], jumps[-1], p)
    spare = (jumps - jumps[0]) / np.ptp(jumps) * (p - len(jumps))
    return np.interp(np.arange(p), np.arange(len(spare)) + spare.round(), jumps)


def nodal_design(
    problem: Problem,
    inputs: dict[str, Admissible],
    nodal: Callable[..., Wire],
    nodes: Array,
    limits: tuple[float, float],
    purse: ToleranceSplit,
    details: dict[str, Any],
) -> Design:
    """Hats at `nodes`, with the values `nodal(*readings)` clipped to the solution's `limits`."""
    graph = rec.trace(lambda *x: rec.clip(nodal(*x), *limits), *(x.shape for x in inputs.values()))
    lines, note = (Line(nodes, *problem.domain),), ""
    fixed = (name for name in problem.slots if name not in inputs and problem.slots[name].variables)
    if sampled := [name for name in fixed if not Table.of(problem, name).proved]:
        purse.estimated.add("discretisation")
        note = (
            f"All is proved for a table of the {' and '.join(sampled)}, whose error is estimated."
        )
    budget = replace(purse.budget(), note=note)
    return Design(graph, trunks.hats(lines), lines, inputs, budget, details)


@dataclass(frozen=True)
class Rod:
    """The fixed data of a problem, with the source f divided by `scale`."""

    problem: Problem
    scale: float = 1.0

    @property
    def length(self) -> float:
        return self.problem.space[0].length

    @property
    def farthest(self) -> float:
        """The size of the coordinates, on which their rounding depends."""
        return max(map(abs, self.problem.domain))

    @cached_property
    def ends(self) -> tuple[float, float]:
        return float(self.problem.slots["left"]()), float(self.problem.slots["right"]())

    @property
    def rise(self) -> float:
        return self.ends[1] - self.ends[0]

    def edges(self, cells: int) -> Array:
        return np.linspace(self.problem.domain[0], self.problem.domain[1], cells + 1)

    @cached_property
    def table(self) -> Table:
        """That of the source, before it is divided."""
        return Table.of(self.problem, "source")

    @cached_property
    def source(self) -> PPoly:
        return PPoly(self.table.polynomial.c / self.scale, self.table.edges)

    @property
    def misfit(self) -> float:
        """The integral of the distance between f and its table."""
        return self.table.misfit / self.scale

    @property
    def peaks(self) -> Array:
        """The largest values of f's positive and negative parts."""
        return np.array([max(self.table.high, 0), max(-self.table.low, 0)]) / self.scale

    @property
    def masses(self) -> Array:
        """Bounds on their integrals."""
        return self.table.masses / self.scale

    @property
    def variation(self) -> float:
        return self.table.variation / self.scale

    def cell_means(self, cells: int) -> Array:
        return self.table.cell_means(self.edges(cells)) / self.scale

    def hat_integrals(self, cells: int) -> Array:
        """Those of f times the hats at the inner nodes."""
        return np.diff(self.source.antiderivative(2)(self.edges(cells)), 2) * cells / self.length

    def hat_rounding(self, size: float, step: float) -> float:
        return 64 * UNIT * size * (1 + self.farthest / step)


@dataclass(frozen=True)
class Roughness:
    """Bounds on a coefficient's span, slope and total variation. A jump has infinite slope."""

    span: float
    slope: float
    variation: float

    @classmethod
    def of_input(cls, found: Admissible, length: float, scale: float = 1.0) -> "Roughness":
        wide = found.widened()
        return cls((wide.high - wide.low) / scale, wide.slope / scale, wide.slope / scale * length)

    @classmethod
    def of_interpolant(cls, found: Admissible, scale: float = 1.0) -> "Roughness":
        if not found.lines:
            return cls(0.0, 0.0, 0.0)
        slope, variation = sensing.steepest(found), total_variation(found)
        wide = found.widened()
        slope = np.inf if found.lines[0].level else slope
        return cls((wide.high - wide.low) / scale, slope / scale, variation / scale)

    def swing(self, step: float) -> float:
        """Within one cell."""
        return min(self.span, self.slope * step)

    def lag(self, step: float) -> float:
        """The largest change in the antiderivative, if each cell takes its mean."""
        return min(self.span * step / 4, self.slope * step**2 / 8)

    def total_lag(self, step: float) -> float:
        """The integral of that change."""
        return self.variation * step**2 / 8
