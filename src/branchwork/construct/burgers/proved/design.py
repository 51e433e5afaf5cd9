"""From a tolerance to a design, for the Burgers networks whose budgets are proved."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import UNIT
from branchwork.circuits.graph import Wire
from branchwork.construct import theorems
from branchwork.construct.burgers.case import from_initial, is_forced, starts_at_zero
from branchwork.construct.burgers.proved import upsampling
from branchwork.construct.burgers.proved.flow import PeriodicFlow
from branchwork.construct.burgers.proved.quadrature import fewest_cells
from branchwork.construct.design import Construction, Design, Request, Sweeps, Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.planner import Planner, Readings, Splits, fewest, plan
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet

MOST_TIMES = 2**10  # of the outputs: each needs a window and a bound of its own
MANY_SENSORS = 2**12  # on which the readings' limits are nearly those of the input
TIME_SHARE = 3  # the trunk's error over a span of time, as a multiple of that in space alone

# `branch(flow, planner, nodes, times)` spends its parts of the budget. It returns the
# network for the (flow.kept(nodes), times) values at even nodes of a period, and some details.
NodalBranch = tuple[Callable[[Wire], Wire], dict[str, Any]]
BranchMaker = Callable[[PeriodicFlow, Planner, int, Array], NodalBranch]


def is_covered(problem: Problem) -> bool:
    """Tell whether it is unforced 1D Burgers after t = 0, periodic or held at 0 on both sides."""
    if not from_initial(problem) or problem.dimension != 1:
        return False
    held = [
        isinstance(side, Dirichlet) and problem.slots[name].constant == 0
        for name, side in problem.sides.items()
    ]
    closed = problem.space[0].periodic or held == [True, True]
    return closed and not is_forced(problem) and not starts_at_zero(problem)


def is_periodic(problem: Problem) -> bool:
    """Tell whether such a problem is periodic, and has its output at one time."""
    return is_covered(problem) and not problem.sides and not isinstance(problem.time, tuple)


@dataclass(frozen=True, eq=False)
class HatGrid:
    """A trunk of hats on `places` even nodes in space, and at most `most_times` nodes in time."""

    flow: PeriodicFlow
    places: int
    most_times: int = MOST_TIMES

    @classmethod
    def of_size(cls, flow: PeriodicFlow, p: int) -> "HatGrid":
        """Return the grid with about p nodes."""
        if not flow.until:
            return cls(flow, p)
        places = fewest(lambda n: p / (n * len(cls(flow, n).times)), 1, 2)
        return cls(flow, places, max(p // places, 2))

    @property
    def cells(self) -> int:
        """The number of cells in one period."""
        return 2 * (self.places - 1) if self.flow.mirrored else self.places

    @property
    def step(self) -> float:
        """The width of a cell."""
        return self.flow.period / self.cells

    def _quadratic(self, times: Array) -> tuple[Array, Array, Array]:
        """Hats err by (a + 2bτ + cτ²)/8 on a cell that starts at each time and lasts for τ."""
        (xx, xt, tt), drift = self.flow.second_derivatives(times), abs(self.flow.centre)
        return xx * self.step**2, (xx * drift + xt) * self.step, (xx * drift + 2 * xt) * drift + tt

    @cached_property
    def times(self) -> Array:
        """The nodes in time, which are so spaced that all cells err alike."""
        flow = self.flow
        if not flow.until:
            return np.array([flow.time])
        fine = np.geomspace(flow.time, flow.until, 65)
        a, b, c = self._quadratic(fine)
        room = TIME_SHARE * a[0] - a + 1e-300
        rates = (b + np.sqrt(b**2 + c * room)) / room
        steps = np.r_[0, np.cumsum(rates[:-1] * np.diff(fine))]
        count = int(np.clip(np.ceil(steps[-1]) + 1, 2, self.most_times))
        inner = np.interp(np.linspace(0, steps[-1], count)[1:-1], steps, fine)
        return np.r_[flow.time, inner, flow.until]

    @property
    def lines(self) -> tuple[Line, ...]:
        """The nodes along each axis of the output."""
        flow = self.flow
        space = Line.even(self.places, flow.line.low, flow.line.high, not flow.mirrored, "linear")
        return (space, Line(self.times, flow.time, flow.until)) if flow.until else (space,)

    @cached_property
    def joining_error(self) -> float:
        """A bound on the error of interpolating exact values at the nodes."""
        flow, fineness = self.flow, self.flow.farthest / self.step
        if flow.until:
            (a, b, c), spans = self._quadratic(self.times[:-1]), np.diff(self.times)
            joining = (a + 2 * b * spans + c * spans**2).max() / 8
            fineness += flow.until / spans.min() + self.places + len(spans)
        else:
            by_slope = flow.reach * flow.spread * self.step / (4 * flow.viscosity)
            joining = min(self._quadratic(self.times)[0][0] / 8, by_slope)
        return min(joining, 2 * flow.reach) + 64 * UNIT * flow.inputs.largest * (1 + fineness)

    def upsampled(self) -> tuple[int, float]:
        """Return the nodes in a period to interpolate from, and the error of that and the hats."""
        nodes, error = upsampling.fewest_nodes(self.flow, self.cells, self.joining_error / 4)
        return nodes, self.joining_error + error


def flow_of(problem: Problem, centred: bool, m: int = MANY_SENSORS) -> PeriodicFlow:
    """Return a problem's flow on m sensors. `centred` is as in `PeriodicFlow`."""
    time, until = problem.time if isinstance(problem.time, tuple) else (problem.time, 0.0)
    inputs, mirrored = sensing.admissible(problem.slots["initial"], m), bool(problem.sides)
    return PeriodicFlow(problem.viscosity, time, inputs, centred and not mirrored, mirrored, until)


def design_with(
    branch: BranchMaker,
    splits: Splits,
    request: Request,
    centred: bool = True,
    tied: Callable[[PeriodicFlow], float] | None = None,
) -> Design:
    """Plan the sensors and the trunk round a branch. `centred` is as in `PeriodicFlow`.

    If the inner grid is that of the sensors, as in the paper, `tied(flow)` is its error. Otherwise
    the branch's nodes may be fewer than the trunk's.
    """
    own, flow_on = request.own_sensors, partial(flow_of, request.problem, centred)

    def error_of(m: int) -> float:
        flow = flow_on(m)
        return flow.sensor_error + (tied(flow) if tied and not own else 0)

    def settled(trunk: HatGrid) -> tuple[int, float]:
        return (trunk.cells, trunk.joining_error) if tied else trunk.upsampled()

    def design(m: int, planner: Planner) -> Design:
        flow = flow_on(m)
        planner.spend("sensors", flow.sensor_error)
        if tied and not own:
            planner.spend("discretisation", tied(flow))
        if request.given_p:
            trunk = HatGrid.of_size(flow, request.given_p)
        else:
            allowed = planner.allowance("trunk")
            trunk = HatGrid(flow, fewest(lambda n: settled(HatGrid(flow, n))[1], allowed, 2))
        nodes, error = settled(trunk)
        planner.spend("trunk", error)
        lebesgue = upsampling.lebesgue(nodes) if nodes < trunk.cells else 1
        with planner.magnified(lebesgue) as at_nodes:
            nodal, details = branch(flow, at_nodes, nodes, trunk.times)
        limits = flow.centre - flow.reach, flow.centre + flow.reach

        def values(readings: Readings) -> Wire:
            means = rec.clip(nodal(readings["initial"]), *limits).reshape(flow.kept(nodes), -1)
            if nodes < trunk.cells:
                places = np.arange(trunk.places) / trunk.cells
                means = rec.clip(upsampling.upsampled(means, nodes, places), *limits)
            return means.reshape(-1)

        inputs, details = {"initial": flow.inputs}, details | {"nodes": flow.kept(nodes)}
        return planner.design(values, inputs, trunk.lines, details)

    if centred:
        _ = flow_on(request.m or MANY_SENSORS).depth  # refuses too small a viscosity at once
    return plan(request, error_of, design, splits)


def inner_cells(flow: PeriodicFlow, planner: Planner, allowed: float) -> int:
    """Return the cells in a period: those asked for, or the fewest within the allowed error."""
    return (planner.request.given_cells or 0) * (1 + flow.mirrored) or fewest_cells(flow, allowed)


def construction(
    name: str,
    branch: BranchMaker,
    splits: Splits,
    refinement: Callable[[PeriodicFlow], int] | None = None,
    **options: Any,
) -> Construction:
    """Return the construction round a branch, with the options of `design_with`.

    One whose grid is `tied` is the paper's, which covers only periodic problems at one time.
    `refinement` is as in `Sweeps`, for a flow with a fixed mean.
    """

    def refined(problem: Problem) -> int:
        with suppress(Unsuitable):  # A sweep reports that at each of its points.
            if refinement and (flow := flow_of(problem, centred=True)).depth:
                return refinement(flow)
        return 1

    design, paper = partial(design_with, branch, splits, **options), "tied" in options
    applies = is_periodic if paper else is_covered
    sweeps = Sweeps(refinement=refined)
    return Construction(name, applies, design, paper, theorem=theorems.burgers, sweeps=sweeps)
