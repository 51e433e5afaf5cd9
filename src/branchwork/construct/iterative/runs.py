"""A problem's scheme run on its probes, on ever finer grids. Every estimate is read from these."""

import contextlib
import math
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from branchwork.construct.design import Unsuitable
from branchwork.construct.iterative import probes
from branchwork.construct.iterative.barriers import Barriers
from branchwork.construct.iterative.discretisation import sweeps
from branchwork.construct.iterative.discretisation.arithmetic import NO_CONTRACTION, ArrayArithmetic
from branchwork.construct.iterative.discretisation.grid import VolumeGrid, link_edges
from branchwork.construct.iterative.discretisation.scheme import (
    BatchReadings,
    Diverges,
    NonlinearRemainder,
    SplitScheme,
    bounds,
    factored,
)
from branchwork.construct.iterative.discretisation.spacing import NodeSpacing
from branchwork.construct.iterative.discretisation.stencils import Stencils, diagonal
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.probes import SEED, ProbeSet
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems import features
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet
from branchwork.problems.features import Features
from branchwork.problems.scales import jumps, layer_width
from branchwork.runtime import progress

PERTURBATION = 0.002  # the relative change from which a response is measured
ROOM = 0.2  # of the solutions' range, added at each end of the nonlinearity's
MOST_COARSE = 2**14  # cells in all of the coarse grid, on which the barriers take many LU factors


class GridLimits(NamedTuple):
    """The limits of the cells along an axis, and of the time steps.

    `coarse` is the grid for sensitivities and the search. Errors are `measured` up to the second
    count and extrapolated beyond it, up to the most `cells` or `steps` that a network may have.
    """

    coarse: int
    measured: int
    cells: int
    measured_steps: int = 0
    steps: int = 0


# By the dimension, and whether the problem evolves.
LIMITS = {
    (1, False): GridLimits(64, 2**11, 2**14),
    (2, False): GridLimits(16, 64, 256),
    (3, False): GridLimits(8, 16, 100),
    (1, True): GridLimits(32, 256, 2**11, 128, 2**11),
    (2, True): GridLimits(16, 32, 160, 32, 256),
    (3, True): GridLimits(8, 8, 48, 32, 128),
}


class SchemeRuns:
    """The scheme's solutions for a set of probes, on any grid of one `NodeSpacing`.

    Three methods are cached: `run(cells, steps)` gives the probes' states, `sensitivity(name)` the
    change of the solution for a unit error in a slot, and `blur(axis)` the least distance over
    which the solution feels an input.
    """

    def __init__(self, problem: Problem, spacing: NodeSpacing, known: ProbeSet) -> None:
        self.problem, self.limits = problem, _limits(problem)
        self.spacing, self.probes, self.batch = spacing, known, probes.as_batch(known)
        self.run, self.sensitivity = cache(self._run), cache(self._sensitivity)
        self.blur = cache(self._blur)

    @classmethod
    def of(cls, problem: Problem, fitted: bool) -> "SchemeRuns":
        """Return the runs of the standard probes, which are kept with the problem.

        With `fitted`, the nodes follow jumps and boundary layers. Otherwise they are even.
        """

        def make() -> SchemeRuns:
            _require_anchor(problem)
            most = _limits(problem).measured
            spacing = NodeSpacing.fitted(problem, most) if fitted else NodeSpacing.even(problem)
            return cls(problem, spacing, probes.standard(problem))

        return cached_on_problem(problem, ("runs", fitted), make)

    def stencils(self, cells: int) -> Stencils:
        """Return the stencils on the grid with so many cells along each axis."""
        grid = VolumeGrid(self.problem, self.spacing.lines(cells))
        return cached_on_problem(self.problem, (self.spacing, cells), lambda: Stencils(grid))

    @cached_property
    def rough(self) -> bool:
        """Whether the solution has kinks: at a mask's edge, or where the diffusion jumps."""
        problem = self.problem
        return problem.mask is not None or any(len(jumps(problem, x)) for x in problem.space)

    def refined(self, cells: int) -> int:
        """Return the cells of the grid against which this one's error is measured.

        That grid resolves the data, since two grids that both miss a detail would agree.
        """
        problem = self.problem
        detail = cached_on_problem(problem, "detail", lambda: probes.resolving_cells(problem))
        while (cells < detail or self.missed(cells)) and 2 * cells <= self.limits.measured:
            cells *= 2
        return 2 * cells

    def missed(self, cells: int) -> Features | None:
        """Return the data's features that are narrower than the cells around them, if any."""
        pairs = zip(self.problem.space, self.spacing.lines(cells), strict=True)
        return features.missed(self.problem.features, {a.name: link_edges(x) for a, x in pairs})

    def first_cells(self, least: int = 8) -> int:
        """Return the fewest cells, from `least` up, that follow the jumps and see all the data."""
        cells = self.spacing.unit
        while found := self.missed(cells):
            cells *= 2
            if cells > 2 * self.limits.measured or cells**self.problem.dimension > MOST_COARSE:
                raise _too_narrow(found)
        while cells < least or (
            self.problem.mask is not None and len(self.stencils(cells).free) < 9
        ):
            if (cells := 2 * cells) > 2 * max(self.limits.measured, least):
                raise Unsuitable("the mask keeps too little of the box. Make the domain fit it")
        return cells

    @cached_property
    def coarse(self) -> SplitScheme:
        """The scheme on a coarse grid, with a nonlinearity whose range holds the barriers.

        The barriers ignore slopes and means. If they lie so far out that the sweeps would not
        contract, the range stays that of the probes.
        """
        scheme = self._settling
        if nonlinear := scheme.nonlinear:
            low, high = self.barriers.extent
            room = ROOM / 2 * (high - low)
            nonlinear = replace(
                nonlinear, low=min(nonlinear.low, low - room), high=max(nonlinear.high, high + room)
            )
            with contextlib.suppress(Diverges):
                if nonlinear.high - nonlinear.low > scheme.nonlinear.high - scheme.nonlinear.low:
                    self.numbers(wider := replace(scheme, nonlinear=nonlinear)).frames(self.batch)
                    return wider
        return scheme

    @cached_property
    def _settling(self) -> SplitScheme:
        """The scheme on a coarse grid, with the fewest steps at which the probes' sweeps settle."""
        problem, stencils, counts = self.problem, self.stencils(self.coarse_cells), [0]
        if problem.end:
            most = {"t": np.linspace(0, problem.end, self.limits.steps // 2 + 1)}
            if found := features.missed(problem.features, most):
                raise _too_narrow(found)
            least = min(features.even_count(problem.features, problem.axes[-1]), self.limits.steps)
            counts = sorted({max(least, steps) for steps in (8, 32, 128, 512)})
        for steps in counts:
            with contextlib.suppress(Diverges):
                if (scheme := self._with_nonlinearity(SplitScheme(stencils, steps))).steps:
                    self.numbers(scheme).frames(self.batch)
                return scheme
        raise Unsuitable(NO_CONTRACTION)

    @cached_property
    def barriers(self) -> Barriers:
        """The bounds on all solutions that the comparison principle gives on the coarse grid."""
        scheme = self._settling
        return Barriers(scheme, self.batch, self.numbers(scheme).frames(self.batch))

    @cached_property
    def coarse_cells(self) -> int:
        """The cells along each axis of the coarse grid."""
        return self.first_cells(self.limits.coarse)

    def scheme(self, cells: int, steps: int) -> SplitScheme:
        """Return the scheme on any grid, with the coarse scheme's nonlinear remainder."""
        return replace(self.coarse, stencils=self.stencils(cells), steps=steps)

    def numbers(self, scheme: SplitScheme, **options: Any) -> ArrayArithmetic:
        """Return the arithmetic that solves a scheme, with a cautious acceleration."""
        shares = (0.2, 0.5) if scheme.steps else (0.6, 0.6)
        return ArrayArithmetic(scheme, Chebyshev.around(scheme, *shares), **options)

    def values(self, cells: int, steps: int, times: int) -> Array:
        """Return the probes' solutions at the nodes, as (*nodes, times, probes)."""
        scheme = self.scheme(cells, steps)
        return sweeps.on_nodes(scheme, self.numbers(scheme), self.run(cells, steps), times)

    @cached_property
    def green(self) -> Array:
        """The Green function of the coarse reference operator, as (unknowns, up to 256 nodes).

        For an evolving problem it is that of one step over the whole time.
        """
        scheme = replace(self.coarse, steps=min(self.coarse.steps, 1))
        # The shift of so long a step may not outweigh the growth, which `sensitivity` holds.
        growth = np.full(scheme.unknowns, scheme.steps and min(scheme.floor, 0))
        matrix = scheme.matrix - diagonal(growth)
        nodes = np.random.default_rng(SEED).permutation(scheme.unknowns)[:256]
        return factored(matrix.T)(1.0 * (np.arange(scheme.unknowns)[:, None] == nodes))

    def _worst_signs(self, name: str, kind: str | None) -> dict[tuple[str, str], Array]:
        """Return, term by term, the signs of errors in a coefficient that add up most at a node."""
        states = self.run(self.coarse_cells, self.coarse.steps)[-1]
        effects, total = {}, np.zeros(self.green.shape[1])
        for term in self.coarse.varying:
            counted = term.name == name and kind in (None, term.kind)
            effects[term.key] = term.out.T @ self.green * counted
            total += abs(term.operand @ states).max(axis=1) @ abs(effects[term.key])
        return {key: np.sign(effect[:, [total.argmax()]]) for key, effect in effects.items()}

    @cached_property
    def pace(self) -> float:
        """One over the shortest time in which reaction, diffusion or flow changes all of u."""
        problem, length = self.problem, min(axis.length for axis in self.problem.space)
        spreading = problem.dimension * math.pi**2 * bounds(problem.slots["diffusion"])[1]
        return self._rate + spreading / length**2 + self._speed / length + 1 / problem.axes[-1].high

    @property
    def _rate(self) -> float:
        nonlinear, reaction = self.coarse.nonlinear, self.problem.slots["reaction"]
        return np.abs(bounds(reaction)).max() + (np.abs(nonlinear.slopes).max() if nonlinear else 0)

    @property
    def _speed(self) -> float:
        return np.abs([bounds(self.problem.slots[name]) for name in self.problem.velocities]).max()

    def _blur(self, axis: Axis) -> float:
        """Return the least distance along an axis over which the solution feels an input."""
        problem = self.problem
        diffusion = max(bounds(problem.slots["diffusion"])[0], 1e-100)
        time = max(np.min(problem.time or math.inf), 1e-100)
        reach = layer_width(diffusion, self._speed, self._rate, time)
        reach = min(reach, *(one.length / 2 for one in problem.space))
        return min(reach**2 / diffusion, axis.length / 2) if axis.name == "t" else reach

    def _sensitivity(self, name: str, kind: str | None = None) -> float:
        """Return how far the solution moves for each unit of error in a slot.

        For data it is the barriers' stability constant, unless a probe moves further. An error in a
        coefficient acts through the solution, so that response is measured on the probes: in all of
        its terms, or in those of one `kind`.
        """
        if half_range := self.coarse.half_range(name):
            signs, step = self._worst_signs(name, kind), PERTURBATION * half_range
            found = self._moved(self.batch, perturbation=lambda t, x: step * abs(x) * signs[t.key])
            return found / step
        if name == "source":
            moved = self._moved(self.batch, push=self.push) / self.push
        else:
            lines, values = self.batch[name]
            if not (change := PERTURBATION * np.ptp(values)):
                return 0.0
            moved = self._moved({**self.batch, name: (lines, values + change)}) / change
        return max(moved, self.barriers.stability(name) or 0)

    @cached_property
    def push(self) -> float:
        """A change of the source that moves the solution by about `PERTURBATION` of its size."""
        change = PERTURBATION * (self.size or 1.0)
        return change * abs(self.coarse.least_rate) / max(self.coarse.steps, 1)

    @cached_property
    def size(self) -> float:
        """The largest value that a probe's solution takes."""
        return float(abs(self.run(self.coarse_cells, self.coarse.steps)).max())

    def _moved(self, batch: BatchReadings, **errors: Any) -> float:
        before = self.run(self.coarse_cells, self.coarse.steps)
        return float(abs(self.numbers(self.coarse, **errors).frames(batch) - before).max())

    def _run(self, cells: int, steps: int) -> Array:
        """Return the probes' states, as (frames, entries, probes)."""
        progress.report("Refining the grid")
        return self.numbers(self.scheme(cells, steps)).frames(self.batch)

    def _with_nonlinearity(self, scheme: SplitScheme) -> SplitScheme:
        """Widen the nonlinearity's range until it holds the solutions that it gives."""
        if "nonlinearity" not in self.problem.slots:
            return scheme
        slot, (low, high) = self.problem.slots["nonlinearity"], self._seed(scheme)
        for _ in range(40):
            scheme = replace(scheme, nonlinear=NonlinearRemainder(slot, low, high))
            numbers = self.numbers(scheme)
            numbers.frames(self.batch)
            (least, most), span = numbers.extent, high - low
            room = ROOM * (most - least or abs(most))
            if low <= least - 0.8 * room and most + 0.8 * room <= high:
                return scheme
            low = float(np.clip(least - room, low - span, low))
            high = float(np.clip(most + room, high, high + span))
        raise Diverges(NO_CONTRACTION)

    def _seed(self, scheme: SplitScheme) -> tuple[float, float]:
        """Return a first range for u: the initial values', or an eighth of a damped solution's."""
        length = min(axis.length for axis in self.problem.space)
        rate = bounds(self.problem.slots["diffusion"])[1] / length**2 + scheme.shift
        damped = replace(scheme, nonlinear=NonlinearRemainder(lambda u: rate * u, -1, 1))
        numbers = self.numbers(damped)
        tables = sweeps.tables(damped, numbers, self.batch)
        stages = (sweeps.stage(damped, numbers, tables, k) for k in range(2 * scheme.steps or 1))
        driven = [damped.solve(stage.load(damped, numbers)) / 8 for stage in stages]
        if scheme.steps:
            cells = scheme.stencils.cells
            driven.append(scheme.sampled("initial", cells, self.batch, numbers.along))
        low, high = min(x.min() for x in driven), max(x.max() for x in driven)
        return low, max(high, low + 1e-3 * abs(low), low + 1e-100)


def _too_narrow(found: Features) -> Unsuitable:
    return Unsuitable(
        f"the {found}, which its grid cannot resolve. Widen it, keeping its total strength or "
        "resistance, or make the domain or the time smaller"
    )


def _limits(problem: Problem) -> GridLimits:
    limits = LIMITS[problem.dimension, problem.end is not None]
    if problem.dimension == 3 and problem.features:  # Those show their order only on finer grids.
        return limits._replace(measured=2 * limits.measured)
    return limits


def _require_anchor(problem: Problem) -> None:
    sides = problem.sides.values()
    held = any(isinstance(side, Dirichlet) or side.beta for side in sides)
    open_ended = not held and problem.end is None and problem.nonlinearity is None
    if open_ended and "reaction" in problem.inputs and bounds(problem.slots["reaction"])[0] <= 0:
        raise Unsuitable(
            "with only Neumann or periodic sides, the solution has no bound as the reaction falls "
            "to 0. Give the reaction a positive `low`"
        )
