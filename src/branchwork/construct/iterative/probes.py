"""The probes that are particular to transport: hard flows, and data near unstable states."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from branchwork.construct.iterative.discretisation.scheme import BatchReadings, bounds
from branchwork.construct.planning import sensing
from branchwork.construct.planning.adversary import Adversary
from branchwork.construct.planning.corners import meeting_neighbours
from branchwork.construct.planning.probes import ProbeSet, made_admissible
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem, scan
from branchwork.problems.boundaries import Dirichlet

SENSORS = (0, 65, 33, 9, 5)  # along each axis of an input with so many axes
CENTRES, STARTS = 6, 36  # of the flows, and of the adversary's inputs, among the search's starts
NEAR = np.geomspace(1e-6, 0.3, 11)  # growth by more than 1e6 leaves no tolerance within reach


def admissible(problem: Problem, name: str, counts: int | tuple[int, ...]) -> Admissible:
    """Return an input's set on `counts` sensors, with the end values that its neighbours fix."""
    return meeting_neighbours(problem, name, sensing.admissible(problem.slots[name], counts))


def standard(problem: Problem) -> ProbeSet:
    """Return the probes of every estimate: the hardest flows, stripes, and the usual ones."""
    counts = {name: SENSORS[len(problem.slots[name].input_axes)] for name in problem.inputs}
    inputs = {name: admissible(problem, name, count) for name, count in counts.items()}
    usual, middle = ProbeSet.draw(problem, inputs, 12 if problem.end else 15), np.full(3, 0.5)

    def hardest(name: str, found: Admissible) -> Array:
        return np.concatenate([_corners(problem, name, found, middle), _alternating(found)])

    return _like(usual, hardest) + usual


def as_batch(probes: ProbeSet) -> BatchReadings:
    """Return the probes as the scheme reads them: each input's lines and (*nodes, n) values."""
    return {k: (probes.lines[k], np.moveaxis(x, 0, -1)) for k, x in probes.values.items()}


def starts(problem: Problem, known: ProbeSet, adversary: Adversary) -> ProbeSet:
    """Return the inputs from which the search for the worst starts, the `known` probes first.

    The others are the adversary's, flows that spread or gather off the middle of the domain, and
    data near constant states that may be unstable.
    """
    pool, rng = known + adversary.starts(STARTS), adversary.rng
    if any(name.startswith("velocity") for name in problem.inputs):
        shares = np.tile(np.linspace(0.1, 0.9, CENTRES), (problem.dimension, 1))
        for centre in rng.permuted(shares, axis=1).T:
            pool += _like(known, partial(_corners, problem, centre=centre))[:2]
    if "nonlinearity" in problem.slots:
        pool += _like(known, lambda k, found: _near_rest(problem, k, found, known.values[k], rng))
    return pool


def _like(known: ProbeSet, sample: Callable[[str, Admissible], Array]) -> ProbeSet:
    """Return probes on the lines of `known`, from the (n, *shape) values `sample(name, set)`."""
    values = {k: made_admissible(found, sample(k, found)) for k, found in known.sets.items()}
    return ProbeSet(known.sets, values)


def _column(values: Array, found: Admissible) -> Array:
    """Shape one number for each sample so that it multiplies (n, *shape) readings."""
    return values.reshape(-1, *[1] * len(found.lines))


def _near_rest(
    problem: Problem, name: str, found: Admissible, values: Array, rng: np.random.Generator
) -> Array:
    """Return data that lie off a state of rest by ever smaller shares of the way to other data.

    Growth from an unstable state magnifies every error, but only for data this near to it. A
    coefficient takes ends of its range.
    """
    states = _states_of_rest(problem)
    samples = 3 * len(NEAR) * len(states)
    if name not in ("initial", "source", *problem.sides):
        return np.multiply.outer(rng.choice([found.low, found.high], samples), np.ones(found.shape))
    way, share, state = (x.ravel() for x in np.meshgrid(np.arange(3), NEAR, states))
    far = values[rng.integers(len(values), size=samples)]
    far[way == 0], far[way == 1] = found.low, found.high
    if name == "source" or not isinstance(problem.sides.get(name, Dirichlet()), Dirichlet):
        state = 0 * state
    rest = _column(state.clip(found.low, found.high), found)
    return rest + _column(share, found) * (far - rest)


def _states_of_rest(problem: Problem) -> Array:
    """Return 0, and constants near the initial values at which φ(u) + r·u − f falls through 0."""
    states = [0.0]
    if "initial" in problem.inputs:
        low, high = problem.inputs["initial"].range
        u = np.linspace(low - (high - low) / 8, high + (high - low) / 8, 4096)
        loss = problem.slots["nonlinearity"](u=u) + bounds(problem.slots["reaction"])[0] * u
        loss = loss - np.clip(0, *bounds(problem.slots["source"]))
        for k in np.flatnonzero((loss[:-1] > 0) & (loss[1:] <= 0))[:3]:
            root = np.interp(0, -loss[k : k + 2], u[k : k + 2])
            states += [root] * int(abs(root) > u[1] - u[0])
    return np.array(states)


def _corners(problem: Problem, name: str, found: Admissible, centre: Any) -> Array:
    """Return one input's part of five joint cases, in which most is put in and least is lost.

    The flow spreads from a `centre`, given as a share of each axis, gathers there, turns round it,
    and runs fastest either way.
    """
    axes = [axis.name for axis in problem.slots[name].input_axes]
    low, high = np.full(found.shape, found.low), np.full(found.shape, found.high)
    if name.startswith("velocity"):
        k = problem.velocities.index(name)
        own, other = problem.space[k].name, problem.space[k - 1].name if problem.space[1:] else ""
        rising = {
            axis: low + (high - low) * _ramp(found, k, line.low + centre[k] * line.length)
            for k, (axis, line) in enumerate(zip(axes, found.lines, strict=True))
            if axis != "t"
        }
        spreading, turning = rising.get(own, high), rising.get(other, high)
        turning = turning if own == "x" else low + high - turning
        return np.array([spreading, low + high - spreading, turning, high, low])
    if name in ("diffusion", "reaction"):
        return np.array([low, high, low, low, low])
    larger, smaller = (high, low) if found.high >= -found.low else (low, high)
    return np.array([larger, smaller, larger, larger, larger])


def _alternating(found: Admissible) -> Array:
    """Return stripes and a chequerboard that alternate from one node to the next."""
    index = np.indices(found.shape)
    return np.where(np.array([index[:1].sum(axis=0), index.sum(axis=0)]) % 2, found.high, found.low)


def resolving_cells(problem: Problem) -> float:
    """Return the cells along an axis at which no datum crosses its whole range within one cell."""
    cells = [0.0]
    for name, slot in problem.slots.items():
        if name in problem.inputs:
            found = admissible(problem, name, 256 if len(slot.input_axes) < 4 else 64)
            axes = [k for k, axis in enumerate(slot.input_axes) if axis.name != "t"]
            span = found.high - found.low
            rises = [sensing.steepest(found, k) * found.lines[k].length for k in axes]
        else:
            values = np.nan_to_num(scan(slot, 2**16), posinf=0, neginf=0)
            span, axes = np.ptp(values), list(range(len(slot.variables - {"t", "u"})))
            rises = [abs(np.diff(values, axis=k)).max() * values.shape[k] for k in axes]
        cells += [rise / span for rise in rises if span]
    return max(cells)


def _ramp(found: Admissible, axis: int, place: float) -> Array:
    """Return a rise from 0 to 1 at a place on an axis, as steep as the input may be."""
    line, half = found.lines[axis], (found.high - found.low) / 2 or 1e-300
    rate = min(found.slope / half, math.sqrt(found.curvature / half), 1e6 / line.length)
    values = (1 + np.sin((rate * (line.nodes - place)).clip(-math.pi / 2, math.pi / 2))) / 2
    return np.broadcast_to(values.reshape(-1, *[1] * (len(found.lines) - 1 - axis)), found.shape)
