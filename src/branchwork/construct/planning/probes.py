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

from branchwork.construct.planning import sensing
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along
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
        lines = lines or {name: finer(bounds) for name, bounds in inputs.items()}
        sets = {k: replace(x, lines=lines[k], interpolant=True) for k, x in inputs.items()}
        if any(bounds.gradient for bounds in sets.values()):
            return cls(sets, gradients(problem, sets, seed))
        rng, values = np.random.default_rng(seed), {}
        smooth = _random(problem, sets, count, seed)
        for order, (name, bounds) in enumerate(sets.items()):
            edge = _extremes(bounds, rng)
            edge = rng.permutation(edge) if order else edge
            samples = np.concatenate([edge[: count - count // 3], smooth[name]])
            values[name] = made_admissible(bounds, samples[:count])
        return cls(sets, values)

    @property
    def lines(self) -> dict[str, tuple[Line, ...]]:
        """The lines on which each input is defined."""
        return {name: bounds.lines for name, bounds in self.sets.items()}

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def __getitem__(self, samples: Array | slice) -> "ProbeSet":
        return ProbeSet(self.sets, {name: x[samples] for name, x in self.values.items()})

    def __add__(self, other: "ProbeSet") -> "ProbeSet":
        return ProbeSet(self.sets, {k: np.r_[x, other.values[k]] for k, x in self.values.items()})

    def readings(self, inputs: Sets) -> dict[str, Array]:
        """Return what the sensors of `inputs` read from the probes, as (n, *sensors) by name."""
        return {k: read(bounds, self.sets[k].lines, self.values[k]) for k, bounds in inputs.items()}

    def solve(self, problem: Problem, points: Any, tol: float, **more: Any) -> tuple[Array, Any]:
        """Return the reference solver's solutions and their accuracy, as `solve_batch` does."""
        with progress.listening(None):
            return solve_batch(problem, self.values, self.lines, points, tol, **more)


def finer(bounds: Admissible) -> tuple[Line, ...]:
    """Return lines for a probe that varies between the sensors, unless those define the input."""
    if bounds.interpolant:
        return bounds.lines
    if bounds.gradient:
        ends = ((line.low, line.high) for line in bounds.lines)
        return tuple(Line.even(GRADIENT_NODES, *pair, True, "fourier") for pair in ends)
    factor = 4 if len(bounds.lines) == 1 and bounds.shape[0] <= 2**10 else 2
    refined = []
    for line in bounds.lines:
        kind = "constant" if bounds.slope == math.inf else "linear"
        count = factor * sensing.cells(line) + (not line.periodic and kind == "linear")
        refined.append(Line.even(count, line.low, line.high, line.periodic, kind))
    return tuple(refined)


def read(bounds: Admissible, lines: tuple[Line, ...], values: Array) -> Array:
    """Return what the sensors of `bounds` read from (n, *shape) values on `lines`."""
    if bounds.interpolant:
        return values
    for axis, (fine, line) in enumerate(zip(lines, bounds.lines, strict=True), 1):
        if line.kind == "average":
            widths = np.diff(line.breaks).reshape(-1, *[1] * (values.ndim - axis - 1))
            values = along(fine.integrals(line.breaks), values, axis) / widths
        elif bounds.radius:
            means = _ball_means(fine, line.nodes, bounds.radius, np.moveaxis(values, axis, -1))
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
    lines = {name: bounds.lines for name, bounds in sets.items()}
    kinds = {name: x[0].kind for name, x in lines.items() if x}
    specs = {k: replace(problem.inputs[k], interpolation=kind) for k, kind in kinds.items()}
    with progress.listening(None):
        return draws.admissible(problem.substitute(**specs), lines, count, seed)


def gradients(problem: Problem, sets: Sets, seed: int, strict: bool = True) -> dict[str, Array]:
    """Return gradients on trigonometric lines: six straight waves, two oblique, and three random.

    Unless they are `strict`, straight waves keep to the bounds at the nodes only, and reach them.
    """
    smooth, oblique, values = _random(problem, sets, 3, seed), _oblique(list(sets.values())), {}
    for k, (name, bounds) in enumerate(sets.items()):
        line = bounds.lines[k] if strict else replace(bounds.lines[k], kind="linear")
        alone = replace(bounds, lines=(line,), interpolant=True)
        waves = made_admissible(alone, _extremes(alone, np.random.default_rng(seed))[:6])
        waves[abs(waves) < bounds.noise / 1e6] = 0  # rounding alone would be all curl
        planar = np.broadcast_to(np.expand_dims(waves, 2 - k), (len(waves), *bounds.shape))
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


def made_admissible(bounds: Admissible, values: Array) -> Array:
    """Bend (n, *shape) samples towards any fixed end values, and flatten them into the set."""
    span = bounds.high - bounds.low or 1.0
    for end, value in bounds.pinned.items():
        (line,) = bounds.lines
        rate = min(bounds.slope / span, math.sqrt(bounds.curvature / span), 50 / line.length)
        angle = np.minimum(rate * abs(line.nodes - line.nodes[end]), math.pi / 2)
        values = value + (values - value) * np.sin(angle)
    return bounds.pulled_in(values)


def _extremes(bounds: Admissible, rng: np.random.Generator) -> Array:
    """Square waves with edges as steep as allowed, the two constants, and noise."""
    ends = [np.full(bounds.shape, end) for end in (bounds.low, bounds.high)]
    if not bounds.lines:
        return np.resize(ends, 2 * len(WAVES))
    waves = []
    for k, periods in enumerate(WAVES * 2):
        shapes = [_wave(bounds, line, periods, rng.random() if k else 0) for line in bounds.lines]
        grid = np.ix_(*shapes)
        unit = grid[k % len(grid)] if k < len(WAVES) else -math.prod(grid)
        waves.append(ends[0] + (bounds.high - bounds.low) * (1 + unit) / 2)
    noise = rng.choice([bounds.low, bounds.high], bounds.shape)
    return np.array([waves[0], *(ends if bounds.mean is None else []), *waves[1:], noise])


def blurs(bounds: Admissible, span: float) -> tuple[float, ...]:
    """Return the widths of two running means that make a step of height `span` about admissible."""
    slope = min(bounds.slope, math.sqrt(span * bounds.curvature))
    return (span / slope, slope / bounds.curvature) if 0 < slope < math.inf else ()


def _wave(bounds: Admissible, line: Line, periods: float, phase: float) -> Array:
    """A wave in [−1, 1], blurred twice so that its slope and its curvature are about admissible."""
    span, count = bounds.high - bounds.low or 1.0, 4096
    periods = math.ceil(periods) if line.periodic else periods
    duty = 0.5 if bounds.mean is None else (bounds.mean - bounds.low) / span
    square = np.where((np.arange(count) + 0.5) / count < duty, 1.0, -1.0)
    for width in blurs(bounds, span):
        cells = min(math.ceil(width * periods / line.length * count), count)
        square = uniform_filter1d(square, max(cells, 1), mode="wrap")
    place = (line.nodes - line.low) / line.length * periods + phase
    return np.interp(place, np.arange(count) / count, square, period=1)
