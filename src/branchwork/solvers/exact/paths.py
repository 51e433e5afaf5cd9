"""Linear transport with no diffusion, along the paths of the flow.

Along dx/dt = velocity the equation is du/dt = source − rate·u, where the rate is the reaction, plus
the flow's divergence in the conservative form. Each target's path is traced back to t = 0, or to
the Dirichlet side through which it came. Kinks and jumps in those data therefore cost nothing.
"""

import functools
import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import issparse

from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.stencils import rowwise_kron, stencil_matrix
from branchwork.problems.boundaries import SIDES, Dirichlet, Neumann
from branchwork.solvers.elements import meshing, transport
from branchwork.solvers.functions import KnownFunction, ProblemBatch, Series, SlotFunction, peak
from branchwork.solvers.refinement import FADED, Level, Levels
from branchwork.solvers.targets import Targets

MAX_WORK = 1e8  # Points times steps, at one level.
OVERHEAD = 2000  # A step costs as much as so many more points.
BLOCK = 2**14  # Points times panels, on which the source is evaluated at once.
FIRST_STEPS = 8  # At most, for a flow that is an input: its many slight kinks need no step each.
TIGHTEST = 1e-4  # Below this tolerance, elements are quicker for such a flow in 1D.
DIGITS = 12  # Kept of where a path starts, so that rounding does not move it across a jump.


class _Paths(NamedTuple):
    """Where the targets' paths start, and what they gather from the source.

    A path's state is its coordinates, its time, and the logarithm of the share of u that arrives.
    """

    states: Array
    sides: Array  # The name of the slot that gives u at each start.
    gathered: Any  # The (n or 1, q) values, or the sparse map to them from the source's readings.


# The paths that all samples share, by their steps and panels. They last as long as their targets.
_SHARED: WeakKeyDictionary[Targets, dict[tuple[int, int], _Paths]] = WeakKeyDictionary()


def suit(batch: ProblemBatch) -> bool:
    """Return whether the problem is linear transport with no diffusion.

    A flow that is an input is traced sample by sample. That pays if it has kinks, or is a number.
    """
    problem = batch.problem
    unknown = set(problem.velocities) & set(problem.inputs)  # Their divergence is not at hand.
    return (
        batch.is_zero("diffusion")
        and problem.nonlinearity is None
        and problem.mask is None
        and not (problem.conservative and any(batch[k].variables for k in unknown))
        and all(len(one.breaks("x")) or not one.variables for one in _own_flows(batch))
        and all(
            isinstance(side, Dirichlet) or (isinstance(side, Neumann) and batch.is_zero(name))
            for name, side in problem.sides.items()
        )
        and not any(
            one.features or (len(one.breaks("t")) and not isinstance(one, Series))
            for one in integrated(batch)
        )
    )


def integrated(batch: ProblemBatch) -> list[SlotFunction]:
    """Return the functions that are integrated along a path."""
    return [batch[name] for name in (*batch.problem.velocities, "reaction", "source")]


def _own_flows(batch: ProblemBatch) -> list[SlotFunction]:
    """Return the velocities and the reaction that are inputs, and so differ between samples."""
    names = "reaction", *batch.problem.velocities
    return [batch[name] for name in names if name in batch.problem.inputs]


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield solutions with ever more Runge–Kutta steps, each with some panels for the source."""
    kinked = any(one.variables for one in _own_flows(batch))
    if kinked and tol < TIGHTEST and batch.problem.dimension == 1:
        return (yield from transport.spectral(batch, targets, tol))
    *flow, source = (_needed_steps(batch, function, tol) for function in integrated(batch))
    count = len(targets.points)
    steps = min(max(flow), FIRST_STEPS) if _own_flows(batch) else max(flow)
    steps = max(steps, math.ceil(source / max(BLOCK // count, 4)))
    panels = math.ceil(source / steps)
    while steps * (count * panels + OVERHEAD) <= MAX_WORK:
        groups = np.split(np.arange(batch.count), batch.count if _own_flows(batch) else 1)
        values = np.vstack([_values(batch.take(rows), targets, steps, panels) for rows in groups])
        scale = peak(values)
        for name in ("initial", *batch.problem.sides):
            if isinstance(data := batch[name], Series):
                scale = np.maximum(scale, FADED * peak(data.weights))
        keep = yield Level(values, scale, doubt=scale / 10 ** (DIGITS + 1))
        batch, steps = batch.take(keep), 2 * steps


def _values(batch: ProblemBatch, targets: Targets, steps: int, panels: int) -> Array:
    """Return the (n, q) solutions of samples that have the same paths."""
    shared = {} if _own_flows(batch) else _SHARED.setdefault(targets, {})
    paths = shared.get((steps, panels)) or _traced(_Flow(batch, panels), targets, steps)
    if "source" not in batch.problem.inputs or issparse(paths.gathered):
        shared[steps, panels] = paths
    values = np.zeros((batch.count, len(targets.points)))
    for name in ("initial", *batch.problem.sides):
        if len(columns := np.flatnonzero(paths.sides == name)) and not batch.is_zero(name):
            states = paths.states[:, columns]
            values[:, columns] = batch[name].at(**_place(batch, states)) * np.exp(states[-1])
    if issparse(paths.gathered) and isinstance(source := batch["source"], Series):
        return values + source.weights.reshape(len(source.weights), -1) @ paths.gathered.T
    return values + paths.gathered


def _needed_steps(batch: ProblemBatch, function: SlotFunction, tol: float) -> int:
    """Return how many steps put about two between any two cuts or kinks of a function."""
    problem, rate = batch.problem, 0.0
    speeds = [np.abs(meshing.scan(batch, name)).max() for name in problem.velocities]
    for axis, speed in zip(problem.axes, [*speeds, 1], strict=True):
        if axis.name in function.variables:
            cuts = np.union1d(function.edges(axis, tol), function.breaks(axis.name))
            rate = max(rate, 2 * speed * (len(cuts) - 1) / axis.length)
    return max(math.ceil(rate * problem.axes[-1].high), 1)


def _traced(flow: "_Flow", targets: Targets, steps: int) -> _Paths:
    """Trace each path back in equal steps. One that would pass a side ends with a shorter step."""
    problem, times = flow.batch.problem, targets.times
    states = np.vstack([targets.points.T[: problem.dimension], times, 0 * times])
    sizes, gathered = times / steps, 0
    passed = np.zeros((len(flow.sides), len(times)), bool)
    for _ in range(steps):
        ahead, slopes = flow.step(states, sizes)
        passed |= flow.depths(ahead) < -(10.0**-DIGITS)
        stopped = passed.any(axis=0)
        sizes = np.where(stopped, 0, sizes)
        gathered = gathered + flow.gathered(states, slopes, sizes)
        states = np.where(stopped, states, ahead)
    sides = np.full(len(times), "initial")
    if len(out := np.flatnonzero(stopped)):
        from scipy.optimize.elementwise import find_root  # It is slow to import.

        def depths(size: Array, i: Array) -> Array:
            return np.where(passed[:, i], flow.depths(flow.step(states[:, i], size)[0]), np.inf)

        bracket, close = (0, times[out] / steps), {"fatol": 10.0**-DIGITS}
        root = find_root(lambda *x: depths(*x).min(axis=0), bracket, args=(out,), tolerances=close)
        sizes[out] = np.nan_to_num(root.x)  # There is no root if a path is on the side already.
        sides[out] = np.array(flow.sides)[depths(sizes[out], out).argmin(axis=0)]
        ahead, slopes = flow.step(states, sizes * stopped)
        states, gathered = ahead, gathered + flow.gathered(states, slopes, sizes * stopped)
    lengths = np.array([[axis.length] for axis in problem.axes])
    states[:-1] = (states[:-1] / lengths).round(DIGITS + 1) * lengths
    return _Paths(states, sides, gathered)


class _Flow:
    """Steps backwards along the paths of a batch, for states of the shape (d + 2, q)."""

    def __init__(self, batch: ProblemBatch, panels: int) -> None:
        problem, self.batch = batch.problem, batch
        self.rule = polynomials.panels(np.linspace(0, 1, panels + 1), 2)
        self.sides = [name for name, side in problem.sides.items() if isinstance(side, Dirichlet)]
        self.rates = [batch["reaction"]] + [
            KnownFunction(problem.slots[name].derivative(axis.name))
            for name, axis in zip(problem.velocities, problem.space, strict=True)
            if problem.conservative and axis.name in batch[name].variables
        ]

    def step(self, states: Array, sizes: Array) -> tuple[Array, list[Array]]:
        """Return the states after a classical Runge–Kutta step, and its slopes k₁, k₂ + k₃, k₄."""
        first = self._slopes(states)
        second = self._slopes(states - sizes / 2 * first)
        third = self._slopes(states - sizes / 2 * second)
        middle, last = second + third, self._slopes(states - sizes * third)
        return states - sizes / 6 * (first + 2 * middle + last), [first, middle, last]

    def gathered(self, states: Array, slopes: list[Array], sizes: Array) -> Any:
        """Return what arrives of the source over one step, by Gauss's rule on its dense output."""
        if self.batch.is_zero("source"):
            return 0
        source, (s, weights) = self.batch["source"], map(np.ravel, self.rule)
        shares = np.array([s - 1.5 * s**2, s**2, -0.5 * s**2]) + np.outer([1, -1, 1], s**3 / 1.5)
        inner = states[..., None] - np.stack(slopes, -1) @ shares * sizes[:, None]
        weights = np.outer(sizes, weights) * np.exp(inner[-1])
        place = _place(self.batch, inner.reshape(len(inner), -1))
        rule = stencil_matrix(np.arange(weights.size).reshape(weights.shape), weights, weights.size)
        bases = source.bases if isinstance(source, Series) else {}
        if bases and all(isinstance(x, Line) and x.kind == "linear" for x in bases.values()):
            matrices = (line.matrix(place[name]) for name, line in bases.items())
            return rule @ functools.reduce(rowwise_kron, matrices)
        values = source.at(**place)
        return np.broadcast_to(values, (len(values), weights.size)) @ rule.T

    def depths(self, states: Array) -> Array:
        """Return how far inside each Dirichlet side the states lie, as shares of its axis."""
        space, depths = self.batch.problem.space, np.empty((len(self.sides), states.shape[1]))
        for row, (k, end) in zip(depths, map(SIDES.__getitem__, self.sides), strict=True):
            row[:] = ((states[k] - space[k].low) / space[k].length - end) * (1 - 2 * end)
        return depths

    def _slopes(self, states: Array) -> Array:
        slopes, place = np.ones_like(states), _place(self.batch, states)
        for k, name in enumerate(self.batch.problem.velocities):
            slopes[k] = self.batch[name].at(**place)[0]
        slopes[-1] = sum(rate.at(**place)[0] for rate in self.rates)
        return slopes


def _place(batch: ProblemBatch, states: Array) -> dict[str, Array]:
    """Return the states' coordinates in the domain. At a Neumann side a path stays on the side."""
    place = {"t": states[-2].clip(min=0)}
    for a, x in zip(batch.problem.space, states, strict=False):
        turns = np.floor((x - a.low) / a.length)
        place[a.name] = x - turns * a.length if a.periodic else x.clip(a.low, a.high)
    return place
