"""Conservation laws with a convex or concave flux, by the Lax–Oleinik minimum.

The antiderivative of u is min over y of U₀(y) + t·f*((x − y)/t). On a grid of y that is a minimum
of affine functions of the readings, which a ReLU network computes with no gadget.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import UNIT
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct import scans, theorems
from branchwork.construct.design import Construction, Design, OutOfReach, Request, Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.planner import MOST, Planner, Readings, fewest, plan
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics import roots
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems import intervals
from branchwork.problems.base import Problem
from branchwork.problems.equations import ConservationLaw
from branchwork.problems.slots import Slot

SPLITS = [{"trunk": 1, "discretisation": 1, "gadgets": 0.01}]
PROBE_CELLS = 509  # of the rough inputs that check a network
STATES = 4097  # at which the flux is examined
SHARPNESS = 1e-3  # of the search for the extremes of f″, relative to the largest
SAMPLED_SHARE = 0.9  # of the least f″ that samples show, which is taken for the least of all


def has_fixed_flux(problem: Problem) -> bool:
    """Tell whether this is a conservation law on a line whose one input is the initial function."""
    return (
        isinstance(problem, ConservationLaw)
        and problem.dimension == 1
        and list(problem.inputs) == ["initial"]
        and bool(problem.slots["initial"].input_axes)
    )


@dataclass(frozen=True)
class ConvexFlux:
    """A flux f that is convex or concave from `low` to `high`."""

    slot: Slot
    low: float
    high: float

    def speed(self, u: Array) -> Array:
        """Return the characteristic speed f′(u)."""
        return self.slot.derivative("u")(u=u)

    @cached_property
    def speeds(self) -> Array:
        """The speeds at `STATES` even states, in increasing order."""
        return self._speeds[:: self.sign]

    @property
    def fastest(self) -> float:
        """The largest |f′|."""
        return float(abs(self.speeds).max())

    @cached_property
    def _speeds(self) -> Array:
        return self.speed(np.linspace(self.low, self.high, STATES))

    @cached_property
    def _bounds(self) -> tuple[float, float] | None:
        """Proved limits of f″, from the text of a formula with no kink. Samples prove nothing."""
        if not (formula := self.slot.formula):
            return None
        if (powers := formula.polynomial("u")) is not None and len(powers) <= 3:
            return (2 * float(powers[2:].sum()),) * 2
        speed, box = formula.derivative("u"), {"u": (self.low, self.high)}
        if intervals.may_jump(formula, **box) or intervals.may_jump(speed, **box):
            return None
        limits = intervals.extremes(speed.derivative("u"), SHARPNESS, "u", self.low, self.high)
        return limits if np.isfinite(limits).all() else None

    @property
    def proved(self) -> bool:
        """Whether the formula shows that f″ keeps its sign."""
        return self._bounds is not None and not self._bounds[0] < 0 < self._bounds[1]

    @cached_property
    def _curvatures(self) -> tuple[float, float]:
        """The least and the largest f″, in which a wrong sign within the search's error is 0."""
        if self._bounds:
            limits = np.array(self._bounds)
            noise = 0 if self.proved else 2 * SHARPNESS * abs(limits).max()
        else:
            step = (self.high - self.low) / (STATES - 1)
            rises = SAMPLED_SHARE * np.diff(self._speeds) / step
            limits = np.array([rises.min(), rises.max()])
            noise = 1e-9 * abs(self._speeds).max() / step
        least, most = np.where(abs(limits) <= noise, 0, limits)
        if not (least >= 0 or most <= 0) or not np.isfinite(self._speeds).all():
            raise Unsuitable(
                f"the flux is not convex or concave, with finite speeds, from {self.low:.3g} to "
                f"{self.high:.3g}. Narrow the bounds of the initial value, or use `fit`"
            )
        return least, most

    @property
    def sign(self) -> int:
        """The sign of f″: 1 if the flux is convex, and −1 if it is concave."""
        return 1 if self._curvatures[0] >= 0 else -1

    @property
    def convexity(self) -> float:
        """The least |f″|."""
        return min(map(abs, self._curvatures))

    def cost(self, distances: Array, times: Array) -> Array:
        """Return t·f*(distance/t): the largest sign·(distance·u − t·f(u)) over the states."""
        low, high = (np.broadcast_arrays(x, distances, times)[0] for x in (self.low, self.high))
        u = roots.bisect(lambda u: self.sign * (times * self.speed(u) - distances) > 0, low, high)
        return self.sign * (distances * u - times * self.slot(u=u))


@dataclass(frozen=True)
class LaxOleinik:
    """The Lax–Oleinik network's errors and its branch, for one set of initial values.

    The output runs from the `first` to the `last` time, and has `columns` cells in space. The
    minimum is taken on a grid that cuts each column in `split` cells. All errors are in L¹, over
    time too if the output spans any.
    """

    flux: ConvexFlux
    first: float
    last: float
    inputs: Admissible

    @classmethod
    def on(cls, problem: Problem, m: int) -> "LaxOleinik":
        """Set up the network for m sensors, or for the Input's own."""
        found = sensing.admissible(problem.slots["initial"], m)
        low, high = found.low, found.high + 1e-9 * (found.largest or 1) * (found.low == found.high)
        if found.lines[0].kind == "fourier":
            low, high = found.widened().low, found.widened().high
        flux = cached_on_problem(
            problem, "flux", lambda: ConvexFlux(problem.slots["flux"], low, high)
        )
        first, last = np.broadcast_to(problem.time, 2).tolist()
        return cls(flux, first, last, found)

    @property
    def line(self) -> Line:
        """The sensors' line."""
        return self.inputs.lines[0]

    @property
    def duration(self) -> float:
        """The length of the output's span of time, or 1 for a single time."""
        return self.last - self.first or 1.0

    @property
    def span(self) -> float:
        """The width of the range of u."""
        return self.flux.high - self.flux.low

    @property
    def rough(self) -> bool:
        """Whether the input is any bounded function, of which the sensors read the cells' means."""
        found = self.inputs
        return self.line.kind == "average" and not found.interpolant and found.slope == math.inf

    @cached_property
    def variation(self) -> float:
        """A bound on the output's total variation.

        It never exceeds the initial value's, nor Oleinik's 2L/(t·min|f″|).
        """
        start = math.inf if self.rough else scans.total_variation(self.inputs)
        spreading = self.first * self.flux.convexity
        found = min(start, 2 * self.line.length / spreading if spreading else math.inf)
        if found == math.inf:
            raise Unsuitable(
                "nothing bounds the variation of the output. Give the initial value a `slope` or "
                "fix its `sensors`, or start after t = 0 with a strictly convex flux"
            )
        return found

    def frames(self, columns: int) -> int:
        """Return the number of output times with which time errs as much as the columns do."""
        travel = (self.last - self.first) * self.flux.fastest * columns / self.line.length
        return 1 + max(math.ceil(travel / 1.5), self.last > self.first)

    def sensor_error(self, columns: int) -> float:
        """Bound what the sensors miss.

        The solution operator is a contraction: in L¹, and on antiderivatives in the sup norm.
        """
        if self.rough:
            change = columns * self.span / (2 * len(self.line.nodes))
        else:
            change = sensing.interpolation_error("initial", self.inputs)
        # Readings a little out of range are clipped.
        return self.duration * self.line.length * (change + self.inputs.noise)

    def trunk_error(self, columns: int) -> float:
        """Bound the error of interpolating the columns' means in space, and the frames in time."""
        step = (self.last - self.first) / max(self.frames(columns) - 1, 1)
        moved = self.line.length / columns / 2 + self.flux.fastest * step / 3
        return self.duration * self.variation * moved

    def grid_error(self, columns: int, split: int) -> float:
        """Bound the error of taking the minimum over y on a grid only."""
        step = self.line.length / (columns * split)
        slope = sensing.steepest(self.inputs)
        if self.line.level:
            slope = 0 if self._has_breaks_on(columns * split) else math.inf
        times = np.linspace(self.first, self.last, self.frames(columns))
        with np.errstate(divide="ignore"):
            bending = slope + 1 / (times * self.flux.convexity)
        missed = np.minimum(bending * step**2 / 8, self.span * step / 2)
        errors = np.minimum(columns * missed, 1.5 * step * scans.total_variation(self.inputs))
        return float(np.trapezoid(errors, times) if len(times) > 1 else errors[0])

    def _has_breaks_on(self, cells: int) -> bool:
        places = (self.line.breaks - self.line.low) / self.line.length * cells
        return bool(abs(places - places.round()).max() <= 1e-14 * cells)

    def shifts(self, cells: int) -> range:
        """Return the values of x − y, in cells, that the characteristics span, largest first."""
        reach = np.outer(self.flux.speeds[[0, -1]], [self.first, self.last])
        reach *= cells / self.line.length
        return range(math.ceil(reach.max()), math.floor(reach.min()) - 1, -1)

    def rounding(self, columns: int, cells: int) -> float:
        """Bound the rounding in float64 of the running sums, as magnified by their differences."""
        shifts, sensors = self.shifts(cells), len(self.line.nodes)
        turns = 1 + (len(shifts) + abs(shifts[0])) / cells
        extent = turns * self.line.length + max(-self.line.low, self.line.high)
        flux = abs(self.flux.slot(u=np.linspace(self.flux.low, self.flux.high, 33))).max()
        summed = (cells + len(shifts) + sensors + 64) * self.inputs.largest * extent
        return 16 * UNIT * self.duration * columns * (summed + self.last * flux)

    def means(self, readings: Wire, columns: int, split: int) -> Wire:
        """Record the means of u over each column in each frame, as (columns·frames,)."""
        flux, cells, frames = self.flux, columns * split, self.frames(columns)
        shifts, step = self.shifts(cells), self.line.length / cells
        edges = np.linspace(self.line.low, self.line.high, cells + 1)
        steps = scans.integrals(self.inputs.lines, rec.clip(readings, flux.low, flux.high), edges)
        span = cells + len(shifts)
        tiled = Deferred((span,), lambda: (np.arange(span) - 1 - shifts[0]) % cells)
        antiderivative = (steps * flux.sign)[tiled].cumsum()
        starts = rec.window(antiderivative, np.arange(columns + 1) * split, len(shifts))
        times = np.linspace(self.first, self.last, frames)[:, None]
        costs = Deferred((frames, len(shifts)), lambda: flux.cost(np.array(shifts) * step, times))
        least = (starts[:, None] + costs).min()
        means = (least[1:] - least[:-1]) * (flux.sign / (split * step))
        return rec.clip(means, flux.low, flux.high).reshape(-1)

    def lines(self, columns: int) -> tuple[Line, ...]:
        """Return the trunk's nodes: the middles of the columns, and the frames if several."""
        middles = replace(self.cells(columns), kind="linear")
        if self.first == self.last:
            return (middles,)
        return middles, Line.even(self.frames(columns), self.first, self.last, False, "linear")

    def cells(self, count: int) -> Line:
        """Return the line of so many even cells, on which a function is piecewise constant."""
        return Line.even(count, self.line.low, self.line.high, True, "constant")


def _least(error: Callable[[int], float], allowed: float, unit: int, most: int) -> int:
    """Return the least count that is allowed.

    Multiples of `unit` do better: they hold the jumps.
    """
    multiple = unit * fewest(lambda k: error(k * unit), allowed, 1, max(most // unit, 1))
    return min(fewest(error, allowed, 1, most), multiple)


def _columns(request: Request, law: LaxOleinik) -> int:
    """Return the columns that p asks for, or else the fewest that meet the tolerance."""
    m = len(law.line.nodes)
    if p := request.p:
        return fewest(lambda n: p / (n * law.frames(n)), 1, 2)
    if law.rough:  # More columns magnify the sensors' error.
        return max(round(math.sqrt(law.variation * m / law.span)), 2)
    if not request.tol:
        return max(request.m or 2, 2)

    def error(n: int) -> float:
        return law.trunk_error(n) + law.grid_error(n, 1) + law.rounding(n, n)

    return max(_least(error, 0.99 * (request.tol - law.sensor_error(1)), m, MOST), 2)


def _for_rough(request: Request, law: LaxOleinik) -> Request:
    """Fix m and p, with sensors that split the columns evenly and err half as much as those."""
    if request.p:
        columns = _columns(request, law)
    else:
        columns = fewest(law.trunk_error, 0.65 * (request.tol or 0), 2)
    error = law.trunk_error(columns)
    allowed = 0.95 * (request.tol - error) if request.tol and request.tol > error else error / 2
    split = math.ceil(law.duration * law.line.length * law.span / (2 * allowed))
    return replace(request, m=min(columns * split, MOST), p=columns * law.frames(columns))


def design(request: Request) -> Design:
    """Design the network, with a budget in L¹ that is proved where the flux's convexity is."""
    problem, law = request.problem, LaxOleinik.on(request.problem, 2)
    if request.m is None and law.rough:
        request = _for_rough(request, law)
    elif request.m is None and request.tol is None:
        request = replace(request, m=_columns(request, law))
    return plan(request, lambda m: LaxOleinik.on(problem, m).sensor_error(1), _attempt, SPLITS)


def _attempt(m: int, planner: Planner) -> Design:
    request, law = planner.request, LaxOleinik.on(planner.request.problem, m)
    proved, sensors = law.flux.proved, len(law.line.nodes)
    columns = _columns(request, law)
    planner.spend("sensors", law.sensor_error(columns))
    planner.spend("trunk", law.trunk_error(columns), proved)
    error, split = partial(law.grid_error, columns), math.ceil(m / columns)
    if request.tol and not (request.m and law.inputs.interpolant):
        unit, most = math.lcm(sensors, columns) // columns, max(MOST // columns, 1)
        split = _least(error, planner.allowance("discretisation"), unit, most)
    planner.spend("discretisation", error(split), proved)
    if (window := len(law.shifts(columns * split))) > 16 * MOST:
        raise OutOfReach(f"it needs a minimum over {window:.2g} points for each output")
    planner.spend("gadgets", law.rounding(columns, columns * split))
    lines, details = law.lines(columns), {"inner_cells": columns * split, "window": window}

    def means(readings: Readings) -> Wire:
        return law.means(readings["initial"], columns, split)

    made = planner.design(means, {"initial": law.inputs}, lines, details, norm="l1")
    return replace(made, probe_lines={"initial": (law.cells(PROBE_CELLS),)}) if law.rough else made


CONSTRUCTION = Construction("lax-oleinik", has_fixed_flux, design, theorem=theorems.continuous)
