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
from branchwork.numerics.interpolation import Line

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
        return self._admitted(
            [
                {k: self._level(found) for k, found in self.sets.items()} | {name: x}
                for name, x in special
            ]
        )

    def variations(self, parents: ProbeSet, count: int) -> ProbeSet:
        """Return `count` probes, each of which is a parent with one of its inputs changed."""
        samples = []
        for k in range(count):
            sample = {name: x[k % len(x)] for name, x in parents.values.items()}
            chosen = list(sample)[self.rng.integers(len(sample))]
            samples.append(sample | {chosen: self._varied(chosen, sample[chosen])})
        return self._admitted(samples)

    def _varied(self, name: str, values: Array) -> Array:
        found, move = self.sets[name], self.rng.random()
        if move < 0.25 or not found.lines:  # nearer to a bound, or farther from it
            bound = (
                found.low if values.mean() - found.low < found.high - values.mean() else found.high
            )
            return bound + (values - bound) * 3 ** self.rng.uniform(-1, 1)
        if move < 0.45:  # moved along an axis
            axis = self.rng.integers(values.ndim)
            size, mode = values.shape[axis], "wrap" if found.lines[axis].periodic else "clip"
            shift = self.rng.choice([-1, 1]) * math.ceil(size / 6 * self.rng.random() ** 2)
            return values.take(np.arange(size) + shift, axis, mode=mode)  # type: ignore[call-overload]
        box = [self._run(line, 0.3 * self.rng.random() ** 2) for line in found.lines]
        return pushed(found, values, box)

    def _level(self, found: Admissible) -> Array:
        return np.full(found.shape, self.rng.choice([found.low, found.high]))

    def _small(self, name: str) -> Array:
        """A constant just beside a bound or 0, where an unstable state may lie."""
        found = self.sets[name]
        nearest_zero = float(np.clip(0, found.low, found.high))
        level = self.rng.choice([nearest_zero, nearest_zero, found.low, found.high])
        inwards = 1 if level < found.high else -1
        distance = (found.high - found.low) * SMALLEST ** self.rng.random()
        return np.full(found.shape, level + inwards * distance)

    def _waves(self) -> Iterator[tuple[str, Array]]:
        """For each grid a wave that it sees as a slow one, and then waves that it sees as level."""
        passes = (BEAT, 0.0), (0, 0.0), (0, np.pi / 2), (0, np.pi)
        for (beat, phase), (name, found) in itertools.product(passes, self.sets.items()):
            for axis, line in enumerate(found.lines):
                most = max(len(line.nodes) // 2, 1)
                for periods in dict.fromkeys(min(n + beat, most) for n in self.grids[name] if n):
                    yield name, self._wave(found, axis, periods, phase)

    def _wave(self, found: Admissible, axis: int, periods: int, phase: float) -> Array:
        """As high as the bounds allow: square if the input may jump, and otherwise a cosine."""
        line, span = found.lines[axis], found.high - found.low
        k = 2 * np.pi * periods / line.length
        wave = np.cos(k * (line.nodes - line.low) + phase)
        wave = np.sign(wave) if found.slope == math.inf else wave
        height = min(span, 2 * found.slope / k, 2 * found.curvature / k**2)
        values = found.low + (span - height) * self.rng.integers(3) / 2 + height * (1 - wave) / 2
        return np.broadcast_to(_on_axis(values, axis, len(found.lines)), found.shape)

    def _end_cell(self, name: str) -> Array:
        found = self.sets[name]
        box = [(x, x) for x in (line.nodes[self.rng.choice([0, -1])] for line in found.lines)]
        return pushed(found, self._level(found), box)

    def _cell(self, name: str) -> Array:
        found = self.sets[name]
        return pushed(found, self._level(found), [self._run(line, 0) for line in found.lines])

    def _step(self, name: str) -> Array:
        found = self.sets[name]
        box, axis = [(x.low, x.high) for x in found.lines], self.rng.integers(len(found.lines))
        box[axis] = found.lines[axis].low, self.rng.choice(found.lines[axis].nodes)
        return pushed(found, self._level(found), box)

    def _corner(self, name: str) -> Array:
        """A corner of the box of readings, or as near to one as the slope allows."""
        found = self.sets[name]
        if found.slope == math.inf:
            # Blocks of any width, since a network feels only the mean of very narrow ones.
            widths = (math.ceil((n / 8) ** self.rng.random()) for n in found.shape)
            blocks = np.ix_(*(np.arange(n) // w for n, w in zip(found.shape, widths, strict=True)))
            return self.rng.choice([found.low, found.high], found.shape)[blocks]
        values = self._level(found)
        for _ in range(4):
            values = pushed(found, values, [self._run(line, 0.1) for line in found.lines])
        return values

    def _run(self, line: Line, share: float) -> tuple[float, float]:
        """An interval round a random node, which reaches this share of the line either way."""
        centre = self.rng.choice(line.nodes)
        return centre - share * line.length, centre + share * line.length

    def _admitted(self, samples: list[dict[str, Array]]) -> ProbeSet:
        admitted = {}
        for name, found in self.sets.items():
            values = np.array([sample[name] for sample in samples]).clip(found.low, found.high)
            if found.gradient:  # Components that vary along their own axes alone have no curl.
                own = found.gradient.index(name)
                alone = replace(found, lines=found.lines[own : own + 1])
                row = made_admissible(alone, values.take(0, axis=2 - own))
                admitted[name] = np.broadcast_to(np.expand_dims(row, 2 - own), values.shape)
            else:
                admitted[name] = made_admissible(found, values)
        return ProbeSet(self.sets, admitted)


def pushed(found: Admissible, values: Array, box: Sequence[tuple[float, float]]) -> Array:
    """Take one sample to the farther bound inside a box, with flanks as steep as allowed."""
    span = found.high - found.low or 1.0
    rise, turn = blurs(found, span) or (0.0, 0.0)
    distance = np.zeros(found.shape)
    for axis, (line, (start, end)) in enumerate(zip(found.lines, box, strict=True)):
        offset = abs(line.nodes - (start + end) / 2)
        offset = np.minimum(offset, abs(line.length - offset)) if line.periodic else offset
        beyond = offset - (end - start + turn) / 2 - 1e-9 * line.length
        distance = np.maximum(distance, _on_axis(beyond, axis, len(box)))
    fall = span * distance / rise if rise else np.where(distance > 0, span, 0)
    if values[distance == distance.min()].mean() < found.low + span / 2:
        values = np.maximum(values, found.high - fall)
    else:
        values = np.minimum(values, found.low + fall)
    for axis, line in enumerate(found.lines):
        if (width := math.ceil(turn / line.least_step)) > 1:
            mode = "wrap" if line.periodic else "nearest"
            values = uniform_filter1d(values, min(width, len(line.nodes)), axis, mode=mode)
    return values


def _on_axis(values: Array, axis: int, axes: int) -> Array:
    return values.reshape(-1, *[1] * (axes - 1 - axis))
