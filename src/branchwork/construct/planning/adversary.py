"""Admissible inputs on which an estimate is most likely to fail, and variations of the worst."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from branchwork.construct.planning.probes import ProbeSet, blurs, made_admissible
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line

SMALLEST = 1e-4  # of the range: the least distance of a small constant from 0 or from a bound
BEAT = 3  # periods more than a grid has cells


@dataclass(frozen=True)
class Adversary:
    """Makes probes on the lines of `sets`, which are those of a `ProbeSet`.

    `grids` counts, for each input, the cells of the grids that may misread it: its sensors', the
    network's inner one and the time steps. A wave with so many periods looks level on that grid.
    """

    sets: Mapping[str, Admissible]
    grids: Mapping[str, Sequence[int]]
    rng: np.random.Generator

    def starts(self, count: int) -> ProbeSet:
        """Return `count` probes, in each of which one input is special and the rest at a bound.

        Up to a third are waves. The others are single cells, small constants, steps and corners.
        """
        kinds = self._end_cell, self._small, self._step, self._corner, self._cell
        special = list(itertools.islice(self._waves(), max(count // 3, 1)))
        turns = itertools.cycle(itertools.product(kinds, self.sets))
        for kind, name in itertools.islice(turns, count - len(special)):
            special.append((name, (kind if self.sets[name].lines else self._small)(name)))
        levels = ({k: self._level(bounds) for k, bounds in self.sets.items()} for _ in special)
        return self._admitted([next(levels) | {name: x} for name, x in special])

    def variations(self, parents: ProbeSet, count: int) -> ProbeSet:
        """Return `count` probes, each of which is a parent with one of its inputs changed."""
        samples = []
        for k in range(count):
            sample = {name: x[k % len(x)] for name, x in parents.values.items()}
            chosen = list(sample)[self.rng.integers(len(sample))]
            samples.append(sample | {chosen: self._varied(chosen, sample[chosen])})
        return self._admitted(samples)

    def _varied(self, name: str, values: Array) -> Array:
        bounds, move = self.sets[name], self.rng.random()
        if move < 0.25 or not bounds.lines:  # nearer to a bound, or farther from it
            bound = min(bounds.low, bounds.high, key=lambda end: abs(end - values.mean()))
            return bound + (values - bound) * 3 ** self.rng.uniform(-1, 1)
        if move < 0.45:  # moved along an axis
            axis = self.rng.integers(values.ndim)
            size, mode = values.shape[axis], "wrap" if bounds.lines[axis].periodic else "clip"
            shift = self.rng.choice([-1, 1]) * math.ceil(size / 6 * self.rng.random() ** 2)
            return values.take(np.arange(size) + shift, axis, mode=mode)  # type: ignore[call-overload]
        box = [self._run(line, 0.3 * self.rng.random() ** 2) for line in bounds.lines]
        return pushed(bounds, values, box)

    def _level(self, bounds: Admissible) -> Array:
        return np.full(bounds.shape, self.rng.choice([bounds.low, bounds.high]))

    def _small(self, name: str) -> Array:
        """A constant just beside a bound or 0, where an unstable state may lie."""
        bounds = self.sets[name]
        nearest_zero = float(np.clip(0, bounds.low, bounds.high))
        level = self.rng.choice([nearest_zero, nearest_zero, bounds.low, bounds.high])
        inwards = 1 if level < bounds.high else -1
        distance = (bounds.high - bounds.low) * SMALLEST ** self.rng.random()
        return np.full(bounds.shape, level + inwards * distance)

    def _waves(self) -> Iterator[tuple[str, Array]]:
        """For each grid a wave that it sees as a slow one, and then waves that it sees as level."""
        passes = (BEAT, 0.0), (0, 0.0), (0, np.pi / 2), (0, np.pi)
        for (beat, phase), (name, bounds) in itertools.product(passes, self.sets.items()):
            for axis, line in enumerate(bounds.lines):
                most = max(len(line.nodes) // 2, 1)
                for periods in dict.fromkeys(min(n + beat, most) for n in self.grids[name] if n):
                    yield name, self._wave(bounds, axis, periods, phase)

    def _wave(self, bounds: Admissible, axis: int, periods: int, phase: float) -> Array:
        """As high as the bounds allow: square if the input may jump, and otherwise a cosine."""
        line, span = bounds.lines[axis], bounds.high - bounds.low
        k = 2 * np.pi * periods / line.length
        wave = np.cos(k * (line.nodes - line.low) + phase)
        wave = np.sign(wave) if bounds.slope == math.inf else wave
        height = min(span, 2 * bounds.slope / k, 2 * bounds.curvature / k**2)
        values = bounds.low + (span - height) * self.rng.integers(3) / 2 + height * (1 - wave) / 2
        return np.broadcast_to(_on_axis(values, axis, len(bounds.lines)), bounds.shape)

    def _end_cell(self, name: str) -> Array:
        bounds = self.sets[name]
        box = [(x, x) for x in (line.nodes[self.rng.choice([0, -1])] for line in bounds.lines)]
        return pushed(bounds, self._level(bounds), box)

    def _cell(self, name: str) -> Array:
        bounds = self.sets[name]
        return pushed(bounds, self._level(bounds), [self._run(line, 0) for line in bounds.lines])

    def _step(self, name: str) -> Array:
        bounds = self.sets[name]
        box, axis = [(x.low, x.high) for x in bounds.lines], self.rng.integers(len(bounds.lines))
        box[axis] = bounds.lines[axis].low, self.rng.choice(bounds.lines[axis].nodes)
        return pushed(bounds, self._level(bounds), box)

    def _corner(self, name: str) -> Array:
        """A corner of the box of readings, or as near to one as the slope allows."""
        bounds = self.sets[name]
        if bounds.slope == math.inf:
            # Blocks of any width, since a network feels only the mean of very narrow ones.
            widths = (math.ceil((n / 8) ** self.rng.random()) for n in bounds.shape)
            blocks = np.ix_(*(np.arange(n) // w for n, w in zip(bounds.shape, widths, strict=True)))
            return self.rng.choice([bounds.low, bounds.high], bounds.shape)[blocks]
        values = self._level(bounds)
        for _ in range(4):
            values = pushed(bounds, values, [self._run(line, 0.1) for line in bounds.lines])
        return values

    def _run(self, line: Line, share: float) -> tuple[float, float]:
        """An interval round a random node, which reaches this share of the line either way."""
        centre = self.rng.choice(line.nodes)
        return centre - share * line.length, centre + share * line.length

    def _admitted(self, samples: list[dict[str, Array]]) -> ProbeSet:
        admitted = {}
        for name, bounds in self.sets.items():
            values = np.array([sample[name] for sample in samples]).clip(bounds.low, bounds.high)
            if bounds.gradient:  # Components that vary along their own axes alone have no curl.
                own = bounds.gradient.index(name)
                alone = replace(bounds, lines=bounds.lines[own : own + 1])
                row = made_admissible(alone, values.take(0, axis=2 - own))
                admitted[name] = np.broadcast_to(np.expand_dims(row, 2 - own), values.shape)
            else:
                admitted[name] = made_admissible(bounds, values)
        return ProbeSet(self.sets, admitted)


def pushed(bounds: Admissible, values: Array, box: Sequence[tuple[float, float]]) -> Array:
    """Take one sample to the farther bound inside a box, with flanks as steep as allowed."""
    span = bounds.high - bounds.low or 1.0
    rise, turn = blurs(bounds, span) or (0.0, 0.0)
    distance = np.zeros(bounds.shape)
    for axis, (line, (start, end)) in enumerate(zip(bounds.lines, box, strict=True)):
        offset = abs(line.nodes - (start + end) / 2)
        offset = np.minimum(offset, abs(line.length - offset)) if line.periodic else offset
        beyond = offset - (end - start + turn) / 2 - 1e-9 * line.length
        distance = np.maximum(distance, _on_axis(beyond, axis, len(box)))
    fall = span * distance / rise if rise else np.where(distance > 0, span, 0)
    if values[distance == distance.min()].mean() < bounds.low + span / 2:
        values = np.maximum(values, bounds.high - fall)
    else:
        values = np.minimum(values, bounds.low + fall)
    for axis, line in enumerate(bounds.lines):
        if (width := math.ceil(turn / line.least_step)) > 1:
            mode = "wrap" if line.periodic else "nearest"
            values = uniform_filter1d(values, min(width, len(line.nodes)), axis, mode=mode)
    return values


def _on_axis(values: Array, axis: int, axes: int) -> Array:
    return values.reshape(-1, *[1] * (axes - 1 - axis))
