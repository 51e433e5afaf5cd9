"""Inputs to test a network with: random ones, and ones at the edge of what is admissible.

Estimates, the final check and `study` all start from `ProbeSet.draw`. The `Adversary` adds inputs
that are aimed at one network's grids, and varies the worst.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line, along
from branchwork.problems.base import Problem
from branchwork.runtime import progress
from branchwork.solvers.sampling import draws
from branchwork.solvers.solve import solve_batch

SEED = 1  # of the estimates. The final check has others, and therefore meets other inputs
WAVES = (1, 2, 3, 5, 0.5, 16)  # the periods along an axis of the extreme probes
GRADIENT_NODES = 49  # along each axis of the trigonometric polynomials that probe a gradient

Sets = Mapping[str, Admissible]
Lines = Mapping[str, tuple[Line, ...]]


@dataclass(frozen=True, eq=False)
class ProbeSet:
    """n samples of a problem's inputs. Sets can be joined by `+`, and indexed by sample.

    Each input is the interpolant of its (n, *shape) `values` on the lines of its entry in `sets`.
    """

    sets: Sets
    values: Mapping[str, Array]

    @classmethod
    def draw(
        cls,
        problem: Problem,
        inputs: Sets,
        count: int = 18,
        seed: int = SEED,
        lines: Lines | None = None,
    ) -> "ProbeSet":
        """Draw `count` admissible probes on `lines`, which are by default `finer` than the sensors.

        Two thirds are extreme and come first, and the rest are random. Of a gradient there are
        always the eleven of `gradients`.
        """
        lines = lines or {name: finer(found) for name, found in inputs.items()}
        sets = {k: replace(found, lines=lines[k], interpolant=True) for k, found in inputs.items()}
        if any(found.gradient for found in sets.values()):
            return cls(sets, gradients(problem, sets, seed))
        rng, values = np.random.default_rng(seed), {}
        smooth = _random(problem, sets, count, seed)
        for order, (name, found) in enumerate(sets.items()):
            edge = _extremes(found, rng)
            edge = rng.permutation(edge) if order else edge
            samples = np.concatenate([edge[: count - count // 3], smooth[name]])
            values[name] = made_admissible(found, samples[:count])
        return cls(sets, values)

    @property
    def lines(self) -> dict[str, tuple[Line, ...]]:
        """The lines on which each input is defined."""
        return {name: found.lines for name, found in self.sets.items()}

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def __getitem__(self, samples: Array | slice) -> "ProbeSet":
        return ProbeSet(self.sets, {name: x[samples] for name, x in self.values.items()})

    def __add__(self, other: "ProbeSet") -> "ProbeSet":
        return ProbeSet(self.sets, {k: np.r_[x, other.values[k]] for k, x in self.values.items()})

    def readings(self, inputs: Sets) -> dict[str, Array]:
        """Return what the sensors of `inputs` read from the probes, as (n, *sensors) by name."""
        return {k: read(found, self.sets[k].lines, self.values[k]) for k, found in inputs.items()}

    def solve(self, problem: Problem, points: Any, tol: float, **more: Any) -> tuple[Array, Any]:
        """Return the reference solver's solutions and their accuracy, as `solve_batch` does."""
        with progress.listening(None):
            return solve_batch(problem, self.values, self.lines, points, tol, **more)


def finer(found: Admissible) -> tuple[Line, ...]:
    """Return lines for a probe that varies between the sensors, unless those define the input."""
    if found.interpolant:
        return found.lines
    if found.gradient:
        return tuple(Line.even(GRADIENT_NODES, x.low, x.high, True, "fourier") for x in found.lines)
    factor = 4 if len(found.lines) == 1 and found.shape[0] <= 2**10 else 2
    refined = []
    for line in found.lines:
        cells = len(line.nodes) - (not line.periodic and not line.level)
        kind = "constant" if found.slope == math.inf else "linear"
        count = factor * cells + (not line.periodic and kind == "linear")
        refined.append(Line.even(count, line.low, line.high, line.periodic, kind))
    return tuple(refined)


def read(found: Admissible, lines: tuple[Line, ...], values: Array) -> Array:
    """Return what the sensors of `found` read from (n, *shape) values on `lines`."""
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


def _random(problem: Problem, sets: Sets, count: int, seed: int) -> dict[str, Array]:
    """Draw smooth random fields on the lines of `sets`."""
    lines = {name: found.lines for name, found in sets.items()}
    specs = {
        k: replace(x, interpolation=lines[k][0].kind) for k, x in problem.inputs.items() if lines[k]
    }
    with progress.listening(None):
        return draws.admissible(problem.substitute(**specs), lines, count, seed)


def draw(
    problem: Problem, inputs: Sets, lines: Lines, count: int, seed: int = 0
) -> dict[str, Array]:
    """Return only the values of `ProbeSet.draw`."""
    return dict(ProbeSet.draw(problem, inputs, count, seed, lines).values)


def gradients(problem: Problem, sets: Sets, seed: int, strict: bool = True) -> dict[str, Array]:
    """Return gradients on trigonometric lines: six straight waves, two oblique, and three random.

    Unless they are `strict`, straight waves keep to the bounds at the nodes only, and reach them.
    """
    smooth, oblique, values = _random(problem, sets, 3, seed), _oblique(list(sets.values())), {}
    for k, (name, found) in enumerate(sets.items()):
        line = found.lines[k] if strict else replace(found.lines[k], kind="linear")
        alone = replace(found, lines=(line,), interpolant=True)
        waves = made_admissible(alone, _extremes(alone, np.random.default_rng(seed))[:6])
        waves[abs(waves) < found.noise / 1e6] = 0  # rounding alone would be all curl
        planar = np.broadcast_to(np.expand_dims(waves, 2 - k), (len(waves), *found.shape))
        values[name] = np.r_[planar, oblique[k], smooth[name]]
    return values


def _oblique(sets: list[Admissible]) -> Array:
    """Return the largest sines along the two diagonals, as (components, 2, *sensors)."""
    lines = sets[0].lines
    k = np.array([2 * np.pi / line.length for line in lines])
    levels = [(x.low + x.high) / 2 if x.mean is None else x.mean for x in sets]
    heights = [
        min(x.high - level, level - x.low, x.slope / k.max(), x.curvature / k.max() ** 2)
        for x, level in zip(sets, levels, strict=True)
    ]
    sizes = k * min(heights / k) * (min(sets[0].shape) > 2)
    x, y = np.ix_(*(wave * line.nodes for wave, line in zip(k, lines, strict=True)))
    rising, falling = np.sin(x + y), np.sin(x - y)
    waves = np.array([[rising, falling], [rising, -falling]])
    return np.reshape(levels, (2, 1, 1, 1)) + sizes.reshape(2, 1, 1, 1) * waves


def made_admissible(found: Admissible, values: Array) -> Array:
    """Bend (n, *shape) samples towards any fixed end values, and flatten them into the set."""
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
    """Return the widths of two running means that make a step of height `span` about admissible."""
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
