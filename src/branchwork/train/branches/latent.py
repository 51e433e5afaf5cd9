"""The latent grid, on which a structured branch works, and the inputs as fields on it.

It is the coarsest that holds the samples well enough, since the cost of a step grows with it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along_axes, on_grid
from branchwork.numerics.resampling import distinct, refined, resampling, spline_matrix
from branchwork.numerics.scattered import radial_matrix
from branchwork.train.domain import GridDomain
from branchwork.train.prepare import geometry
from branchwork.train.prepare.task import MOST_CENTRES, Task, spread
from branchwork.train.trunks import on_axes

# The nodes that an axis may have. Steps of about a quarter keep the search short.
COUNTS = 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384, 512
INPUT_SLACK = 20  # Operators smooth, so the inputs may be held this much less well.
UNPLACED_SCORES = 8  # principal components of an input that lies along no axis, as constant fields
WALL_LAYERS = 0.7, 3  # in cells: the widths of the position fields that mark a boundary
CHANCE = 8  # A mean's shape is real if its variance is this many times that of sampling error.
FALSE_ALARM = 1e-4  # the probability with which a level mean is taken to hold a faint wave
FAINTEST = 1e-3  # of the outputs' spread; a solver's own grid leaves traces below this
# A positive input comes with its logarithm if, over its largest reading, it is skewed, spans most
# of (0, 1] and yet stays clear of 0, as a log-normal coefficient does.
LOG_SKEWNESS, LOG_SPAN, LOG_LEAST, LOG_TENTH = 0.5, 0.8, 1e-5, 1e-3


def why_unsuitable(task: Task) -> str | None:
    """Say why the inputs cannot be put on a grid with the outputs, or return None."""
    if not task.placed_axes:
        return "no input lies along an axis of the outputs"
    if min(task.domain.shape[axis] for axis in task.placed_axes) < 4:
        return "the outputs have under four nodes on an axis"
    return None


@dataclass(frozen=True, eq=False)
class LatentGrid:
    """A grid with one line for each axis of the task's domain, and the maps to and from it."""

    task: Task
    lines: tuple[Line, ...]

    @classmethod
    def of(
        cls, task: Task, tolerance: float, limits: Sequence[tuple[Sequence[int], int]]
    ) -> LatentGrid:
        """Return the coarsest grid within a relative error. A limit caps the nodes of some axes."""
        counts = [_needed(task, axis, tolerance) for axis in range(task.domain.dimension)]
        for axes, most in limits:
            while math.prod(counts[axis] for axis in axes) > most:
                longest = max(axes, key=counts.__getitem__)
                counts[longest] = max(k for k in (4, 6, 8, *COUNTS) if k < counts[longest])
        return cls(task, tuple(map(refined, task.domain.lines, counts)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(len(line.nodes) for line in self.lines)

    def down(self, values: Wire) -> Wire:
        """Carry (batch, nodes, c) values from the task's grid to this one, by least squares."""
        return on_axes(self._down, values)

    def up(self, values: Wire) -> Wire:
        """Carry (batch, nodes, c) values from this grid to the task's, by splines."""
        pairs = zip(self.lines, self.task.domain.lines, strict=True)
        return on_axes([spline_matrix(own, line.nodes).round(13) for own, line in pairs], values)

    @cached_property
    def _down(self) -> list[Array]:
        return list(map(resampling, self.task.domain.lines, self.lines))

    @cached_property
    def outputs(self) -> Array:
        """Some training outputs on this grid, as (n, *shape, c)."""
        return np.asarray(along_axes(self._down, self.task.grid_values(self.task.probe)))

    @cached_property
    def known(self) -> Array:
        """For `outputs`, the share of the nearby cells that are neither masked nor missing."""
        task = self.task
        if not (task.has_gaps and task.on_grid):
            return np.broadcast_to(1.0, self.outputs.shape)
        known = ~np.isnan(task.truth[task.probe]).reshape(-1, *task.domain.shape, task.channels)
        return on_grid(task.domain.lines, known * 1.0, [line.nodes for line in self.lines])

    @cached_property
    def domain(self) -> GridDomain:
        """This grid as a domain, with the boundary conditions that the outputs obey on it."""
        grid = replace(self.task.domain, lines=self.lines)
        return geometry.with_conditions(grid, self.outputs, self.task.data.structure)

    @cached_property
    def mean(self) -> Array:
        """The mean output, made level along each periodic axis where chance explains its shape.

        A branch is then told nothing of position there, and so commutes with shifts.
        """
        mean = self.outputs.mean(axis=0)
        chance = self.outputs.var(axis=0).mean() / len(self.outputs)
        for axis, line in enumerate(self.lines):
            small = line.periodic and mean.var(axis=axis).mean() < CHANCE * chance
            if small and not self._has_fixed_wave(axis):
                mean = np.broadcast_to(mean.mean(axis=axis, keepdims=True), mean.shape)
        return mean

    def _has_fixed_wave(self, axis: int) -> bool:
        """Whether the outputs share a wave along a periodic axis that the inputs do not explain.

        Each Fourier amplitude of the outputs is regressed on the inputs' amplitudes of the same
        wavenumber, and its intercept gets an F-test. This finds a fixed source or coefficient that
        is far too faint to show in the plain mean.
        """

        def waves(values: Array, axis: int) -> Array:
            spectrum = np.moveaxis(np.fft.rfft(values, axis=axis), axis, 0)[1:]
            return spectrum.reshape(len(spectrum), len(values), -1)

        fields = eager.run(self.fields, [x[self.task.probe] for x in self.task.inputs])
        y, count = waves(self.outputs, axis + 1), len(self.outputs)
        x = np.dstack([y[..., :0], *(waves(f, axis + 2) for f in fields if f.shape[axis + 2] > 1)])
        x = np.dstack([x[..., spread(x.shape[2], min(count // 4, 32))], np.ones((len(y), count))])
        q, freedom = np.linalg.qr(x)[0], count - x.shape[2]
        parts = q.conj().mT @ (y := y[..., spread(y.shape[2], 256)])
        fixed, left = (np.sum(np.abs(z) ** 2, axis=(1, 2)) for z in (parts[:, -1:], y - q @ parts))
        significant = fixed > left * ((len(y) / FALSE_ALARM) ** (1 / max(freedom, 1)) - 1)
        return bool(np.any(significant & (fixed > FAINTEST**2 * np.sum(np.abs(y) ** 2))))

    @cached_property
    def spread(self) -> Array:
        """The outputs' size about their mean, as (*shape, c): zero where they never vary."""
        spreads = self.outputs.std(axis=0)
        sizes = np.sqrt(np.mean(spreads**2, axis=tuple(range(len(self.lines)))))
        return sizes * (spreads > 1e-7 * sizes)

    def places(self, axes: Sequence[int]) -> Array:
        """Return fields of position over some axes, as (count, *their lengths). The first is 1."""
        shape = [self.shape[axis] for axis in axes]
        others = tuple(k for k in range(len(self.lines) + 1) if k not in axes)
        fields = [np.ones(shape)]
        for axis, index in zip(axes, np.indices(shape), strict=True):
            fields += [profile[index] for profile in self._profiles(axis)]
        for whole in self.mean, self.spread > 0, self.known.max(axis=0):
            field = whole.mean(axis=others)
            if field.std() > 1e-6:
                fields.append((field - field.mean()) / np.ptp(field) * 2)
        return np.stack(fields)

    def _profiles(self, axis: int) -> list[Array]:
        line = self.lines[axis]
        x = (line.nodes - line.low) / line.length
        if not line.periodic:
            near = [np.exp(-np.arange(len(x)) / cells) for cells in WALL_LAYERS]
            return [2 * x - 1, *near, *(profile[::-1] for profile in near)]
        level = np.ptp(self.mean, axis=axis).max() == 0
        return [] if level else [np.cos(2 * np.pi * x), np.sin(2 * np.pi * x)]

    def fields(self, *inputs: Wire) -> tuple[Wire, ...]:
        """Return each input at unit size, as (batch, c, *shape), with 1 for axes it lacks."""
        found = []
        for k, (x, placement) in enumerate(zip(inputs, self.task.placements, strict=True)):
            if placement is None:
                components = self.task.components.leading(UNPLACED_SCORES, 1e-3)
                x = components.each(*inputs)[k][:, None] * 2.0
            else:
                x = standardised(x, self.task.inputs[k][self.task.probe])
            found.append(self.placed(k, x))
        return tuple(found)

    def placed(self, index: int, readings: Wire) -> Wire:
        """Put one input's (batch, m, c) readings on this grid, in the form of `fields`."""
        placement, (batch, _, channels) = self.task.placements[index], readings.shape
        axes = placement.axes if placement else ()
        values = on_axes(self._from_sensors[index], readings) if axes else readings
        values = values.reshape(batch, *(self.shape[axis] for axis in axes), channels)
        values = values.transpose(0, len(axes) + 1, *(1 + np.argsort(axes)).tolist())
        lengths = (length if axis in axes else 1 for axis, length in enumerate(self.shape))
        return values.reshape(batch, channels, *lengths)

    @cached_property
    def _from_sensors(self) -> list[list[Array]]:
        matrices = []
        for field, placement in zip(self.task.fields.values(), self.task.placements, strict=True):
            if placement and placement.axes and not placement.lines and field.points is not None:
                some = spread(field.count, MOST_CENTRES)
                matrix = np.zeros((math.prod(self.shape), field.count))
                matrix[:, some] = radial_matrix(field.points[some], self.domain.nodes)
                matrices.append([matrix])
            else:
                pairs = zip(placement.lines, placement.axes, strict=True) if placement else ()
                matrices.append([resampling(line, self.lines[axis]) for line, axis in pairs])
        return matrices

    def evenly(self, axis: int) -> LatentGrid:
        """Return the same grid with even nodes on one axis."""
        line = self.lines[axis]
        nodes = line.nodes
        nodes = nodes if line.periodic else np.linspace(nodes[0], nodes[-1], len(nodes))
        lines = (*self.lines[:axis], replace(line, nodes=nodes), *self.lines[axis + 1 :])
        return replace(self, lines=lines)


def standardised(x: Wire, known: Array) -> Wire:
    """Readings of unit size. Those that span orders of magnitude come with their logarithms."""
    known = known[:, :: max(1, known.shape[1] // 1024)]
    size = np.abs(known).max(axis=(0, 1)) + 1e-300
    flat = known.reshape(-1, known.shape[-1]) / size
    parts, samples = [x / size], [flat]
    skewed = np.mean((flat - flat.mean(axis=0)) ** 3, axis=0) > LOG_SKEWNESS * flat.std(axis=0) ** 3
    wide = skewed.all() and np.ptp(flat, axis=0).min() > LOG_SPAN
    if wide and flat.min() > LOG_LEAST and np.quantile(flat, 0.1) > LOG_TENTH:
        parts.append(rec.log(rec.maximum(parts[0], flat.min() / 3)))
        samples.append(np.log(flat))
    flat = np.hstack(samples)
    spreads = np.where(flat.std(axis=0) > 1e-12, flat.std(axis=0), np.inf)
    return (rec.concatenate(parts, axis=2) - flat.mean(axis=0)) / spreads


def nodes_for_outputs(task: Task, axes: Sequence[int], tolerance: float) -> int:
    """Return the fewest nodes over some axes that hold the outputs, whatever the inputs need."""
    return math.prod(_needed(task, axis, tolerance, math.inf) for axis in axes)


def _needed(task: Task, axis: int, tolerance: float, slack: float = INPUT_SLACK) -> int:
    """The fewest nodes on one axis that hold the outputs and the inputs along it."""
    line, rows = task.domain.lines[axis], task.probe[:48]
    outputs = task.grid_values(rows)
    if task.on_grid and task.masked is not None:  # Their estimates have kinks that no data has.
        outputs = np.where(task.masked.reshape(outputs.shape[1:]), np.nan, outputs)
    demands = [(line, np.moveaxis(outputs, axis + 1, 0), tolerance)]
    for readings, placement in zip(task.inputs, task.placements, strict=True):
        if placement and placement.lines and axis in placement.axes and slack < math.inf:
            j, lengths = placement.axes.index(axis), (len(x.nodes) for x in placement.lines)
            values = readings[rows].reshape(len(rows), *lengths, -1)
            curves = geometry.traces(values, j)
            demands.append((placement.lines[j], curves, slack * tolerance))
    total = len(distinct(line))
    for count in (k for k in COUNTS if k < 0.85 * total):
        if all(_holds(refined(line, count), *demand) for demand in demands):
            return count
    return min(total, COUNTS[-1])


def _holds(coarse: Line, line: Line, values: Array, tolerance: float) -> bool:
    curves = values.reshape(len(values), -1)
    rows = spread(len(curves), 1024)
    most = 32 if np.isnan(curves).any() else 512  # Each pattern of gaps costs a solve.
    curves = curves[rows][:, spread(curves.shape[1], most)]
    basis = np.linalg.qr(spline_matrix(coarse, line.nodes[rows]))[0]
    known, curves = ~np.isnan(curves), np.nan_to_num(curves)
    misses = curves - basis @ (basis.T @ curves)
    for kept in np.unique(known[:, ~known.all(axis=0)].T, axis=0):  # Fit these without their gaps.
        alike = (kept == known.T).all(axis=1)
        own, part = basis * kept[:, None], curves[:, alike]
        misses[:, alike] = part - own @ np.linalg.lstsq(own, part, 1e-3)[0]
    return bool(np.linalg.norm(misses) <= tolerance * np.linalg.norm(curves))
