"""From a tolerance to a design, for the Burgers networks whose budgets are proved."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.circuits.relu.gadgets import UNIT
from branchwork.construct.burgers.estimated.frame import from_initial, is_forced, starts_at_zero
from branchwork.construct.burgers.proved import upsampling
from branchwork.construct.burgers.proved.flow import Flow
from branchwork.construct.design import Design, Request
from branchwork.construct.planning import sensing
from branchwork.construct.planning.tolerance import ToleranceSplit, economical, fewest
from branchwork.model.trunks import nodal as trunks
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet

MOST_TIMES = 2**10  # of the outputs: each needs a window and a bound of its own
TIME_SHARE = 3  # the trunk's error over a span of time, as a multiple of that in space alone

# `branch(flow, request, purse, nodes, times)` spends its parts of the budget. It returns the
# network for the (flow.kept(nodes), times) values at even nodes of a period, and some details.
Made = tuple[Callable[[Wire], Wire], dict[str, int]]
Branch = Callable[[Flow, Request, ToleranceSplit, int, Array], Made]


def is_covered(problem: Problem) -> bool:
    """Unforced 1D Burgers at times after 0, periodic or held at 0 on both sides."""
    if not from_initial(problem) or problem.dimension != 1:
        return False
    held = [
        isinstance(side, Dirichlet) and problem.slots[name].constant == 0
        for name, side in problem.sides.items()
    ]
    closed = problem.space[0].periodic or held == [True, True]
    return closed and not is_forced(problem) and not starts_at_zero(problem)


def is_periodic(problem: Problem) -> bool:
    """Such a problem that is periodic, and has its output at one time."""
    return is_covered(problem) and not problem.sides and not isinstance(problem.time, tuple)


@dataclass(frozen=True, eq=False)
class Trunk:
    """Hats on `places` even nodes in space, and on at most `most_times` nodes in time."""

    flow: Flow
    places: int
    most_times: int = MOST_TIMES

    @classmethod
    def of_size(cls, flow: Flow, p: int) -> "Trunk":
        """The one with about p functions."""
        if not flow.until:
            return cls(flow, p)
        places = fewest(lambda n: p / (n * len(cls(flow, n).times)), 1, 2)
        return cls(flow, places, max(p // places, 2))

    @property
    def cells(self) -> int:
        """In one period."""
        return 2 * (self.places - 1) if self.flow.mirrored else self.places

    @property
    def step(self) -> float:
        return self.flow.period / self.cells

    def _quadratic(self, times: Array) -> tuple[Array, Array, Array]:
        """Hats err by (a + 2bτ + cτ²)/8 on a cell that starts at each time and lasts for τ."""
        (xx, xt, tt), drift = self.flow.second_derivatives(times), abs(self.flow.centre)
        return xx * self.step**2, (xx * drift + xt) * self.step, (xx * drift + 2 * xt) * drift + tt

    @cached_property
    def times(self) -> Array:
        """So spaced that all cells err alike."""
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
        flow = self.flow
        space = Line.even(self.places, flow.line.low, flow.line.high, not flow.mirrored, "linear")
        return (space, Line(self.times, flow.time, flow.until)) if flow.until else (space,)

    @cached_property
    def joining_error(self) -> float:
        """From joining exact values at the nodes."""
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
        """The nodes in a period to interpolate from, and the error of that and of the hats."""
        flow, joining = self.flow, self.joining_error
        sizes = flow.period, flow.viscosity, flow.time, flow.reach, flow.spread
        strip = upsampling.Upsampling.of(*sizes)
        if (nodes := strip.nodes(self.cells, joining / 4)) == self.cells:
            return nodes, joining
        rounded = upsampling.rounding(nodes, flow.inputs.largest)
        return nodes, joining + strip.error(nodes // 2) + rounded


def plan(
    request: Request,
    branch: Branch,
    splits: Sequence[Mapping[str, float]],
    centred: bool,
    tied: Callable[[Flow], float] | None = None,
) -> Design:
    """The design with this branch.

    If the inner grid is that of the sensors, as in the paper, `tied(flow)` is its error. Otherwise
    the branch's nodes may be fewer than the trunk's.
    """
    problem, mirrored = request.problem, bool(request.problem.sides)
    own = problem.inputs["initial"].sensors is not None
    time, until = problem.time if isinstance(problem.time, tuple) else (problem.time, 0.0)

    def flow_on(m: int) -> Flow:
        inputs = sensing.admissible(problem.slots["initial"], m)
        return Flow(problem.viscosity, time, inputs, centred and not mirrored, mirrored, until)

    def error_of(m: int) -> float:
        flow = flow_on(m)
        return flow.sensor_error() + (tied(flow) if tied and not own else 0)

    def settled(trunk: Trunk) -> tuple[int, float]:
        return (trunk.cells, trunk.joining_error) if tied else trunk.upsampled()

    def design(m: int, purse: ToleranceSplit) -> Design:
        flow = flow_on(m)
        purse.spend("sensors", flow.sensor_error())
        if tied and not own:
            purse.spend("discretisation", tied(flow))
        if request.p or not request.tol:
            trunk = Trunk.of_size(flow, request.p or max(m, 2))
        else:
            allowed = purse.allowance("trunk")
            trunk = Trunk(flow, fewest(lambda n: settled(Trunk(flow, n))[1], allowed, 2))
        nodes, error = settled(trunk)
        purse.spend("trunk", error)
        with _enlarged(purse, upsampling.lebesgue(nodes) if nodes < trunk.cells else 1) as at_nodes:
            nodal, details = branch(flow, request, at_nodes, nodes, trunk.times)
        limits = flow.centre - flow.reach, flow.centre + flow.reach

        def values(readings: Wire) -> Wire:
            means = rec.clip(nodal(readings), *limits).reshape(flow.kept(nodes), -1)
            if nodes < trunk.cells:
                places = np.arange(trunk.places) / trunk.cells
                means = rec.clip(upsampling.upsampled(means, nodes, places), *limits)
            return means.reshape(-1)

        graph, lines = rec.trace(values, flow.inputs.shape), trunk.lines
        inputs, details = {"initial": flow.inputs}, details | {"nodes": flow.kept(nodes)}
        return Design(graph, trunks.hats(lines), lines, inputs, purse.budget(), details)

    if centred:
        _ = flow_on(request.m or 2**12).depth
    if request.tol is None and request.m is None and not own:
        request = replace(request, m=request.p)
    return economical(request, error_of, design, splits)


@contextmanager
def _enlarged(purse: ToleranceSplit, factor: float) -> Iterator[ToleranceSplit]:
    """A purse for errors that will grow by `factor` before they are spent from the given one."""
    inner = ToleranceSplit(purse.tol and purse.tol / factor, purse.shares)
    inner.spent = {part: error / factor for part, error in purse.spent.items()}
    yield inner
    for part in inner.spent.keys() - purse.spent.keys():
        purse.spend(part, factor * inner.spent[part])


def inner_cells(flow: Flow, request: Request) -> int | None:
    """The cells in a period that the request asks for: by its m, if the sensors are the user's."""
    return request.m * (1 + flow.mirrored) if request.m and flow.inputs.interpolant else None
