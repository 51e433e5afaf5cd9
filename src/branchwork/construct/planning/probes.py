"""Inputs to test a network with: random ones, and ones at the edge of what is admissible."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line, along
from branchwork.problems.base import Problem
from branchwork.solvers.sampling import draws

WAVES = (1, 2, 3, 5, 0.5, 16)  # periods along an axis


def finer(found: Admissible) -> tuple[Line, ...]:
    """Lines on which a probe is defined: between the sensors too, unless they define the input."""
    if found.interpolant:
        return found.lines
    factor = 4 if len(found.lines) == 1 and found.shape[0] <= 2**10 else 2
    refined = []
    for line in found.lines:
        cells = len(line.nodes) - (not line.periodic and not line.level)
        kind = "constant" if found.slope == math.inf else "linear"
        count = factor * cells + (not line.periodic and kind == "linear")
        refined.append(Line.even(count, line.low, line.high, line.periodic, kind))
    return tuple(refined)


def read(found: Admissible, lines: tuple[Line, ...], values: Array) -> Array:
    """What the sensors of `found` read from functions given on `lines`."""
    if found.interpolant:
        return values
    for axis, (fine, line) in enumerate(zip(lines, found.lines, strict=True), 1):
        if line.kind == "average":
            widths = np.diff(line.breaks).reshape(-1, *[1] * (values.ndim - axis - 1))
            values = along(fine.integrals(line.breaks), values, axis) / widths
        elif found.radius:
            means = _ball_means(fine, line.nodes, found.radius, np.moveaxis(values, axis, -1))
            values = np.moveaxis(means, -1, axis)
        else:
            values = along(fine.matrix(line.nodes), values, axis)
    return values


def _ball_means(line: Line, centres: Array, radius: float, values: Array) -> Array:
    """Along the last axis, the means of values on a line around each centre, within the domain."""
    ends = centres + np.array([[-1], [1]]) * min(radius, line.length / 2)
    ends = ends if line.periodic else ends.clip(line.low, line.high)
    turns = (ends - line.low) // line.length * line.periodic
    within = (ends - turns * line.length).clip(line.low, line.high)
    edges = np.union1d(within, [line.low, line.high])
    pieces = along(line.integrals(edges), values, -1)
    sums = np.insert(pieces.cumsum(axis=-1), 0, 0, axis=-1)
    at_ends = sums[..., np.searchsorted(edges, within)] + turns * sums[..., -1:, None]
    return (at_ends[..., 1, :] - at_ends[..., 0, :]) / (ends[1] - ends[0])


def draw(
    problem: Problem,
    inputs: Mapping[str, Admissible],
    lines: Mapping[str, tuple[Line, ...]],
    count: int,
    seed: int = 0,
) -> dict[str, Array]:
    """`count` admissible samples of each input on its `lines`: extreme ones first, then random."""
    rng, probes = np.random.default_rng(seed), {}
    plain = {
        k: replace(spec, interpolation=lines[k][0].kind)
        for k, spec in problem.inputs.items()
        if lines[k]
    }
    smooth = draws.admissible(problem.substitute(**plain), lines, count, seed)
    for order, (name, found) in enumerate(inputs.items()):
        exact = replace(found, lines=lines[name], interpolant=True)
        edge = _extremes(exact, rng)
        edge = rng.permutation(edge) if order else edge
        values = np.concatenate([edge[: count - count // 3], smooth[name]])[:count]
        probes[name] = made_admissible(exact, values)
    return probes


def made_admissible(found: Admissible, values: Array) -> Array:
    """Samples bent towards any fixed end values, which keeps them in range, and then flattened."""
    span = found.high - found.low or 1.0
    for end, value in found.pinned.items():
        (line,) = found.lines
        rate = min(found.slope / span, math.sqrt(found.curvature / span), 50 / line.length)
        angle = np.minimum(rate * abs(line.nodes - line.nodes[end]), math.pi / 2)
        values = value + (values - value) * np.sin(angle)
    return found.pulled_in(values)


def _extremes(found: Admissible, rng: np.random.Generator) -> Array:
    """Square waves with edges as steep as allowed, the two constants, and noise."""
    ends = [np.full(found.shape, end) for end in (found.low, found.high)]
    if not found.lines:
        return np.resize(ends, 2 * len(WAVES))
    waves = []
    for k, periods in enumerate(WAVES * 2):
        shapes = [_wave(found, line, periods, rng.random() if k else 0) for line in found.lines]
        grid = np.ix_(*shapes)
        unit = (
            np.broadcast_to(grid[k % len(grid)], found.shape) if k < len(WAVES) else math.prod(grid)
        )
        waves.append(
            found.low + (found.high - found.low) * (1 + (-1) ** (k // len(WAVES)) * unit) / 2
        )
    noise = rng.choice([found.low, found.high], found.shape)
    return np.array([waves[0], *(ends if found.mean is None else []), *waves[1:], noise])


def blurs(found: Admissible, span: float) -> tuple[float, ...]:
    """The widths of the running means that make a step of height `span` about admissible."""
    slope = min(found.slope, math.sqrt(span * found.curvature))
    return (span / slope, slope / found.curvature) if 0 < slope < math.inf else ()


def _wave(found: Admissible, line: Line, periods: float, phase: float) -> Array:
    """A wave in [−1, 1], blurred twice so that its slope and its curvature are about admissible."""
    span, count = found.high - found.low or 1.0, 4096
    periods = math.ceil(periods) if line.periodic else periods
    duty = 0.5 if found.mean is None else (found.mean - found.low) / span
    square = np.where((np.arange(count) + 0.5) / count < duty, 1.0, -1.0)
    for width in blurs(found, span):
        cells = min(math.ceil(width * periods / line.length * count), count)
        square = uniform_filter1d(square, max(cells, 1), mode="wrap")
    place = (line.nodes - line.low) / line.length * periods + phase
    return np.interp(place, np.arange(count) / count, square, period=1)
