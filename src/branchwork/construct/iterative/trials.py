"""A transport problem's input sets, and its probes: the usual ones and the hardest flows."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from branchwork.construct.iterative.discretisation.scheme import Readings, bounds
from branchwork.construct.planning import sensing
from branchwork.construct.planning.corners import meeting_neighbours
from branchwork.construct.planning.estimation import Trial
from branchwork.construct.planning.probes import made_admissible
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem, scan
from branchwork.problems.boundaries import Dirichlet

SENSORS = (0, 65, 33, 9)  # along each axis of an input with so many axes
CENTRES, PATCHED = 6, 24  # of the flows, and of the corners, among the search's starts
NEAR = np.geomspace(1e-6, 0.3, 11)  # growth by more than 1e6 leaves no tolerance within reach


def admissible(problem: Problem, name: str, counts: int | tuple[int, ...]) -> Admissible:
    return meeting_neighbours(problem, name, sensing.admissible(problem.slots[name], counts))


def probes(problem: Problem) -> Readings:
    slots = {name: problem.slots[name] for name in problem.inputs}
    inputs = {k: admissible(problem, k, SENSORS[len(x.input_axes)]) for k, x in slots.items()}
    trial, readings = Trial(problem, inputs, 12 if problem.end else 15), {}
    for name, lines in trial.lines.items():
        exact = _exact(problem, name, lines)
        hard = [_corners(problem, name, exact, (0.5, 0.5)), _alternating(exact)]
        values = np.concatenate([made_admissible(exact, np.concatenate(hard)), trial.values[name]])
        readings[name] = lines, np.moveaxis(values, 0, -1)
    return readings


def count(inputs: Readings) -> int:
    return next(iter(inputs.values()))[1].shape[-1]


def picked(inputs: Readings, samples: Array) -> Readings:
    return {name: (lines, values[..., samples]) for name, (lines, values) in inputs.items()}


def together(first: Readings, second: Readings) -> Readings:
    return {k: (lines, np.concatenate([x, second[k][1]], -1)) for k, (lines, x) in first.items()}


def starts(problem: Problem, known: Readings, rng: np.random.Generator) -> Readings:
    """Where the search for the worst inputs starts, besides the `known` probes.

    These are flows that spread or gather off the middle, corners of the inputs' box with and
    without one patch at the other end of the range, and inputs near states that may be unstable.
    """
    centres = np.c_[np.linspace(0.1, 0.9, CENTRES), rng.permutation(np.linspace(0.1, 0.9, CENTRES))]

    def sample(name: str, found: Admissible, values: Array) -> Array:
        parts = []
        if any(k.startswith("velocity") for k in known):
            parts += [_corners(problem, name, found, centre)[[0, 1]] for centre in centres]
        ends = _at_ends(found, rng, PATCHED)
        patches = _patches(found, rng, PATCHED) * _column(np.arange(PATCHED) % 4 > 0, found)
        parts.append(ends + patches * (found.low + found.high - 2 * ends))
        if "nonlinearity" in problem.slots:
            parts.append(_near_rest(problem, name, found, values, rng))
        return np.concatenate(parts)

    return _mapped(problem, known, sample)


def varied(
    problem: Problem, parents: Readings, pool: Readings, rng: np.random.Generator
) -> Readings:
    """Each parent with a patch set to an end of the range, or moved towards one of the `pool`."""
    children = count(parents)
    mates = picked(pool, rng.integers(count(pool), size=children))

    def sample(name: str, found: Admissible, values: Array) -> Array:
        patched = _patches(found, rng, children) * (_at_ends(found, rng, children) - values)
        part = _column(10 ** rng.uniform(-3, 0, children), found)
        moved = part * (np.moveaxis(mates[name][1], -1, 0) - values)
        changes = _column(rng.random(children) < 2 / (1 + len(parents)), found)
        blends = _column(np.arange(children) % 3 == 0, found)
        return values + changes * np.where(blends, moved, patched)

    return _mapped(problem, parents, sample)


def _exact(problem: Problem, name: str, lines: tuple[Line, ...]) -> Admissible:
    """The admissible inputs that are interpolants on these lines."""
    found = admissible(problem, name, SENSORS[len(lines)])
    return replace(found, lines=lines, interpolant=True)


def _mapped(problem: Problem, inputs: Readings, sample: Callable[..., Array]) -> Readings:
    """`sample(name, set, values)` for each input, made admissible. It has samples first."""
    mapped = {}
    for name, (lines, values) in inputs.items():
        found = _exact(problem, name, lines)
        values = made_admissible(found, sample(name, found, np.moveaxis(values, -1, 0)))
        mapped[name] = lines, np.moveaxis(values, 0, -1)
    return mapped


def _column(values: Array, found: Admissible) -> Array:
    """One number for each sample, shaped to multiply (n, *shape) readings."""
    return values.reshape(-1, *[1] * len(found.lines))


def _at_ends(found: Admissible, rng: np.random.Generator, samples: int) -> Array:
    return _column(rng.choice([found.low, found.high], samples), found)


def _patches(found: Admissible, rng: np.random.Generator, samples: int) -> Array:
    """Functions that are 1 in a random box and 0 around it, with edges as steep as allowed.

    A box is from one node to the whole axis wide, and one in three lies at an end of the axis.
    """
    patches = np.ones((samples, *found.shape))
    for patch, (axis, line) in itertools.product(patches[:, None], enumerate(found.lines)):
        node = line.nodes[int(np.clip(rng.uniform(-0.25, 1.25), 0, 0.999) * len(line.nodes))]
        half = 0.7 * line.length * max(1 / len(line.nodes), 1 / 32) ** rng.random()
        patch *= _ramp(found, axis, node - half) * (1 - _ramp(found, axis, node + half))
    return patches


def _near_rest(
    problem: Problem, name: str, found: Admissible, values: Array, rng: np.random.Generator
) -> Array:
    """Data that lie off a state of rest by ever smaller shares of the way to an end or a probe.

    Growth from an unstable state magnifies every error, but only for data this near to it. A
    coefficient takes ends of its range.
    """
    states = _states_of_rest(problem)
    samples = 3 * len(NEAR) * len(states)
    if name not in ("initial", "source", *problem.sides):
        return np.broadcast_to(_at_ends(found, rng, samples), (samples, *found.shape))
    way, share, state = (x.ravel() for x in np.meshgrid(np.arange(3), NEAR, states))
    far = values[rng.integers(len(values), size=samples)]
    far[way == 0], far[way == 1] = found.low, found.high
    if name == "source" or not isinstance(problem.sides.get(name, Dirichlet()), Dirichlet):
        state = 0 * state
    rest = _column(state.clip(found.low, found.high), found)
    return rest + _column(share, found) * (far - rest)


def _states_of_rest(problem: Problem) -> Array:
    """0, and the constants near the initial values at which φ(u) + r·u − f falls through 0."""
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
    """Five cases that the inputs make together, in which most is put in and least is lost.

    The flow spreads from a `centre`, given as shares of x and y, gathers there, turns round it,
    and runs fastest either way.
    """
    axes = [axis.name for axis in problem.slots[name].input_axes]
    low, high = np.full(found.shape, found.low), np.full(found.shape, found.high)
    if name.startswith("velocity"):
        own, other = "yx" if name.endswith("y") else "xy"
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
    """Stripes and a chequerboard, from one node to the next."""
    index = np.indices(found.shape)
    return np.where(np.array([index[:1].sum(axis=0), index.sum(axis=0)]) % 2, found.high, found.low)


def detail(problem: Problem) -> float:
    """The cells along an axis at which no datum can cross its whole range within one cell."""
    cells = [0.0]
    for name, slot in problem.slots.items():
        if name in problem.inputs:
            found = admissible(problem, name, 256)
            axes = [k for k, axis in enumerate(slot.input_axes) if axis.name != "t"]
            span = found.high - found.low
            rises = [sensing.steepest(found, k) * found.lines[k].length for k in axes]
        else:
            values = np.nan_to_num(scan(slot, 2**16), posinf=0, neginf=0)
            span, axes = np.ptp(values), list(range(len(slot.variables & {"x", "y"})))
            rises = [abs(np.diff(values, axis=k)).max() * values.shape[k] for k in axes]
        cells += [rise / span for rise in rises if span]
    return max(cells)


def _ramp(found: Admissible, axis: int, place: float) -> Array:
    """A rise from 0 to 1 at a place on an axis, as steeply as the input may cross its range."""
    line, half = found.lines[axis], (found.high - found.low) / 2 or 1e-300
    rate = min(found.slope / half, math.sqrt(found.curvature / half), 1e6 / line.length)
    values = (1 + np.sin((rate * (line.nodes - place)).clip(-math.pi / 2, math.pi / 2))) / 2
    return np.broadcast_to(values.reshape(-1, *[1] * (len(found.lines) - 1 - axis)), found.shape)
