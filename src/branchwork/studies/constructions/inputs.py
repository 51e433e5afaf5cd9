"""The admissible inputs of a design, as vectors among which to look for the worst."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from branchwork.construct.planning import probes
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem
from branchwork.problems.equations import Operator

PROBES = (12, 6, 6)  # by the dimension: two thirds are extreme, and the rest random
BUMPS = (1, 8, 3, 2, 2)  # along each axis of an input with so many axes
FEW_READINGS, MIXTURES = 4, 200  # an operator of so few is tried on many means of the probes too
SMOOTH_CELLS = {2: 8, 3: 4, 4: 3}  # along an axis, or half of a periodic one, by an input's axes


@dataclass(frozen=True)
class SearchedInput:
    """One input of the search, as its values on `lines`. `found` has its bounds and sensors.

    With several axes the values are those of a trigonometric polynomial, as kinks there would cost
    the solver dearly. An axis with ends is mirrored for that.
    """

    found: Admissible

    @property
    def smooth(self) -> bool:
        """Whether the values are those of a trigonometric polynomial."""
        found = self.found
        return len(found.lines) > 1 and not found.interpolant and found.slope < math.inf

    @cached_property
    def lines(self) -> tuple[Line, ...]:
        if not self.smooth:
            return probes.finer(self.found)
        cells = SMOOTH_CELLS[len(self.found.lines)]
        counts = cells + 1, 2 * cells + 1
        return tuple(
            Line.even(counts[x.periodic], x.low, x.high, x.periodic, "linear")
            for x in self.found.lines
        )

    @cached_property
    def exact(self) -> Admissible:
        """The set of the interpolants of `unfolded` values."""
        lines = tuple(map(_trigonometric, self.lines)) if self.smooth else self.lines
        return replace(self.found, lines=lines, interpolant=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(line.nodes) for line in self.lines)

    @property
    def span(self) -> float:
        return self.found.high - self.found.low

    def unfolded(self, values: Array) -> Array:
        """Return rows of values as readings on the lines of `exact`."""
        ends = [(0, a - b) for a, b in zip(self.exact.shape, self.shape, strict=True)]
        return np.pad(values.reshape(-1, *self.shape), [(0, 0), *ends], "reflect")

    def pulled_in(self, values: Array) -> Array:
        """Return rows of values, flattened until they are admissible."""
        inside = self.exact.pulled_in(self.unfolded(values))
        return inside[(slice(None), *map(slice, self.shape))].reshape(len(inside), -1)

    def ripples(self) -> Array:
        """Return waves that the sensors cannot see, or a chequer if the readings are the input."""
        if self.lines and self.found.interpolant and not self.found.gradient:
            chequer = np.indices(self.shape).sum(axis=0) % 2
            return self.pulled_in(self.found.low + self.span * chequer)
        if len(self.lines) != 1:
            return np.empty((0, math.prod(self.shape)))
        (line,), (sensors,) = self.lines, self.found.lines
        start = sensors.low if sensors.kind == "average" else sensors.nodes[0]
        cells = (line.nodes - start) / sensors.least_step
        angle = 2 * np.pi * cells
        ripple = np.sin(angle) if sensors.kind == "average" else 1 - np.cos(angle)
        signs = np.where(cells < len(sensors.nodes) // 2, 1, -1)
        middle = (self.found.low + self.found.high) / 2
        return self.pulled_in(middle + self.span / 2 * np.array([ripple, signs * ripple]))

    def fronts(self) -> Array:
        """Return the longest square waves of a fixed mean, with an edge at each quarter period.

        They make the strongest shocks. A network may err most when one lies where its sums start.
        """
        if len(self.lines) != 1 or self.found.mean is None or not self.lines[0].periodic:
            return np.empty((0, math.prod(self.shape)))
        turns = (self.lines[0].nodes - self.lines[0].low) / self.lines[0].length
        return np.array(
            [self.farthest_along(np.sin(2 * np.pi * (turns - k / 4))) for k in range(4)]
        )

    def bumps(self, only: int | None = None) -> Array:
        """Return coarse hats that keep the mean and the ends, along all axes or `only` one."""
        bumps: Array = np.ones((1, 1))
        for axis, line in enumerate(self.lines):
            count = min(BUMPS[len(self.lines)] + 3 * (only is not None), len(line.nodes))
            count = count if only in (None, axis) else 1
            coarse = Line.even(count, line.low, line.high, line.periodic, "linear")
            bumps = np.kron(bumps, coarse.matrix(line.nodes).T @ np.eye(len(line.nodes)))
        if self.found.ends:
            return bumps[1:-1]
        return bumps if self.found.mean is None else bumps - bumps.mean(axis=1, keepdims=True)

    def farthest_along(self, direction: Array) -> Array:
        """Return an extreme input that is high where `direction` is, with the steepest edges."""
        found = self.found
        direction = np.round(direction / (abs(direction).max() or 1), 9)  # ties must stay ties
        duty = 0 if found.mean is None else (found.mean - found.low) / (self.span or 1)
        threshold = 0 if found.mean is None else np.quantile(direction, 1 - duty)
        values = np.where(direction > threshold, found.high, found.low).reshape(self.shape)
        for axis, line in enumerate(self.lines):
            for width in probes.blurs(found, self.span):
                cells = min(math.ceil(width / line.least_step), 4 * len(line.nodes))
                mode = "wrap" if line.periodic else "nearest"
                values = uniform_filter1d(values, max(cells, 1), axis, mode=mode)
        return self.pulled_in(values)[0]


def _trigonometric(line: Line) -> Line:
    if line.periodic:
        return replace(line, kind="fourier")
    return Line.even(2 * len(line.nodes) - 2, line.low, line.low + 2 * line.length, True, "fourier")


class SearchSpace:
    """A problem's admissible inputs as a convex set of vectors, each with all their values."""

    def __init__(self, problem: Problem, sets: Mapping[str, Admissible]) -> None:
        self.problem, self.sets = problem, sets
        self.functions = {name: SearchedInput(found) for name, found in sets.items()}
        self.lines = {name: x.exact.lines for name, x in self.functions.items()}
        ends = np.cumsum([0, *(math.prod(x.shape) for x in self.functions.values())])
        self.columns = dict(zip(sets, map(slice, ends, ends[1:]), strict=False))

    def values(self, vectors: Array) -> dict[str, Array]:
        """Return what the solver takes for (n, size) vectors: each input's values on `lines`."""
        return {k: x.unfolded(vectors[:, self.columns[k]]) for k, x in self.functions.items()}

    def readings(self, vectors: Array) -> dict[str, Array]:
        """Return what the network takes for (n, size) vectors: each input's readings."""
        return {
            name: probes.read(self.sets[name], self.lines[name], values)
            for name, values in self.values(vectors).items()
        }

    def starts(self, seed: int) -> Array:
        """Return the probes, the fronts, and ripples alone and on the first probe."""
        key = SearchSpace, seed, *((x.shape, x.smooth) for x in self.functions.values())
        drawn = cached_on_problem(self.problem, key, lambda: self._drawn(seed))
        rows = [drawn]
        for name, function in self.functions.items():
            rippled = self._replaced(drawn[0], name, function.ripples())
            shocked = self._replaced(drawn[0], name, function.fronts())
            rows += [rippled, (rippled + drawn[0]) / 2, shocked]
        return np.concatenate(rows)

    def _replaced(self, vector: Array, name: str, rows: Array) -> Array:
        """Copies of a vector, in which one input takes each of the `rows` of values."""
        vectors = np.tile(vector, (len(rows), 1))
        vectors[:, self.columns[name]] = rows
        return vectors

    def _drawn(self, seed: int) -> Array:
        problem, functions = self.problem, self.functions
        gradient = any(found.gradient for found in self.sets.values())
        lines = self.lines if gradient else {name: x.lines for name, x in functions.items()}
        count = PROBES[problem.dimension - 1]
        drawn = probes.ProbeSet.draw(problem, self.sets, count, seed, lines).values
        if gradient:  # Pulling each component in by itself would give the field a curl.
            return np.hstack([drawn[k].reshape(len(drawn[k]), -1) for k in functions])
        vectors = np.hstack([x.pulled_in(drawn[k]) for k, x in functions.items()])
        if vectors.shape[1] > FEW_READINGS or not isinstance(problem, Operator):
            return vectors
        shares = np.random.default_rng(seed).dirichlet([0.1] * len(vectors), MIXTURES)
        return np.r_[vectors, shares @ vectors]

    @cached_property
    def directions(self) -> Array:
        """Bumps as high as each input's range. A gradient's components vary on their own axes."""
        blocks, zero = [], np.zeros(max(x.stop for x in self.columns.values()))
        for name, function in self.functions.items():
            pair = function.found.gradient
            bumps = function.bumps(pair.index(name) if pair else None)
            blocks.append(self._replaced(zero, name, function.span * bumps))
        return np.concatenate(blocks)

    def farthest_along(self, direction: Array) -> Array:
        """Return an admissible vector that lies about as far along `direction` as any."""
        return np.concatenate(
            [x.farthest_along(direction[self.columns[k]]) for k, x in self.functions.items()]
        )
