"""Which nodes of a large data set's grids to keep, so that more of its samples fit in memory.

Axes are halved one at a time, the smoothest first. The error of splines through the nodes
that stay is measured, and weighed against the samples that it makes room for.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import make_interp_spline

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.resampling import distinct
from branchwork.train.prepare.geometry import Placement
from branchwork.train.prepare.split import Split
from branchwork.train.prepare.task import Task, order_of

FEWEST_NODES = 16  # Along a thinned axis. With fewer, a spline's error is no guide.
INPUT_SLACK = 5  # Operators smooth, so an error in the inputs counts this much less.
INPUT_WEIGHT = 2  # A fit takes this much more memory for an input's value than for an output's.
CURVES = 256  # along an axis, on which the error is measured


def tolerance(samples: float) -> float:
    """Return the relative interpolation error allowed when memory holds only this many samples.

    It is 2 % at 512 and 1e-6 at 14,000, as more samples soon gain less than a finer grid.
    """
    return 0.02 * (512 / samples) ** 3


@dataclass(frozen=True, eq=False)
class ThinnedAxis:
    """One axis of a grid, with some (nodes, count) curves along it and the stride that thins it."""

    line: Line
    curves: Array
    stride: int = 1

    @cached_property
    def picks(self) -> Array:
        """The nodes that stay: evenly spaced ones if a stride near this one allows that."""
        cells = len(distinct(self.line)) - (not self.line.periodic)
        near = range(math.ceil(self.stride / 1.4), int(self.stride * 1.4) + 1)
        even = [step for step in near if cells % step == 0]
        step = min(even, key=lambda x: abs(x - self.stride), default=self.stride)
        picks = np.linspace(0, cells, -(-cells // step) + 1).round().astype(int)
        return picks[picks < len(self.line.nodes)]

    @cached_property
    def kept(self) -> Line:
        """The line of the nodes that stay."""
        return replace(self.line, nodes=self.line.nodes[self.picks])

    @cached_property
    def halved(self) -> ThinnedAxis:
        """The axis with twice the stride."""
        return replace(self, stride=2 * self.stride)

    @cached_property
    def error(self) -> float:
        """The relative error of splines through the nodes that stay."""
        if self.stride == 1:
            return 0.0
        if len(self.picks) < FEWEST_NODES:
            return math.inf
        spline = make_interp_spline(self.kept.nodes, self.curves[self.picks])
        inside = slice(self.picks[-1] + 1)
        misses = spline(self.line.nodes[inside]) - self.curves[inside]
        return float(np.linalg.norm(misses) / (np.linalg.norm(self.curves) + 1e-300))


class Coarsening:
    """The nodes to keep so that `samples` like those of `probe` take at most `room` values.

    `grids` holds the axes of each input, and then those of the outputs. Scattered points have none,
    and all stay. `probe` has worked out where each grid lies, and the coarse task is told the same.
    """

    def __init__(self, probe: Task, samples: int, room: int) -> None:
        self.probe = probe
        inputs = zip(probe.fields.values(), probe.placements, probe.inputs, strict=True)
        self.grids = [_axes(lines_of(field, placement), x) for field, placement, x in inputs]
        self.grids.append(_axes(probe.domain.lines if probe.on_grid else (), probe.values))
        while (fitting := room / self.load) < samples:
            options = [
                (axis.halved.error / (1 if axes is self.grids[-1] else INPUT_SLACK), j, k)
                for j, axes in enumerate(self.grids)
                for k, axis in enumerate(axes)
                if self._size(j) > self.load / (4 * len(self.grids))
            ]
            error, j, k = min(options, default=(math.inf, 0, 0))
            if error > tolerance(fitting):
                return
            self.grids[j][k] = self.grids[j][k].halved

    @classmethod
    def by_stride(cls, task: Task, stride: int) -> Coarsening:
        """Return the coarsening that keeps about one node in `stride` along each long axis."""
        found = cls(task, samples=0, room=0)
        for axes in found.grids:
            longest = (max(len(x.line.nodes) // FEWEST_NODES, 1) for x in axes)
            axes[:] = [
                replace(x, stride=min(stride, k)) for x, k in zip(axes, longest, strict=True)
            ]
        return found

    @property
    def load(self) -> int:
        """The room that one sample takes."""
        return sum(map(self._size, range(len(self.grids))))

    @property
    def error(self) -> float:
        """The relative error of the outputs, interpolated from the nodes that stay."""
        return math.hypot(*(axis.error for axis in self.grids[-1]))

    def of(self, data: Dataset) -> Dataset:
        """Return samples in memory, at the nodes that stay."""
        fields = [*data.input_fields.values(), *data.output_fields.values()]
        numbers = {field: min(k, len(self.grids) - 1) for k, field in enumerate(fields)}

        def coarse(field: Field) -> Field:
            if (nodes := self.nodes[numbers[field]]) is None:
                return field
            index, points = nodes
            values = np.reshape(field.values, (len(data), field.count, -1))[:, index]
            return replace(field, values=values, points=points, axes=grids.axes_of(points))

        return data.mapped(coarse)

    @cached_property
    def nodes(self) -> list[tuple[Array, Array] | None]:
        """For each grid: the numbers of the points that stay, and their coordinates."""
        data = self.probe.data
        return list(map(_staying, [*data.input_fields.values(), data.output], self.grids))

    def picked(self, number: int) -> Array | slice:
        """Return the points of a grid that stay, counted in the order that a task puts them in."""
        return _flat(self.grids[number]) if self.grids[number] else slice(None)

    def task(self, data: Dataset, split: Split) -> Task:
        """Return the task of coarse samples, which lie where the probe's do."""
        probe, (*inputs, outputs) = self.probe, [tuple(x.kept for x in y) for y in self.grids]
        placements = [
            replace(placement, lines=lines) if placement and placement.lines else placement
            for placement, lines in zip(probe.placements, inputs, strict=True)
        ]
        if not probe.on_grid:
            return Task(data, split, probe.seed)
        domain = replace(probe.domain, lines=outputs)
        return Task(data, split, probe.seed, fixed_domain=domain, fixed_placements=placements)

    def _size(self, number: int) -> int:
        _, count, channels = [*self.probe.inputs, self.probe.values][number].shape
        axes = self.grids[number]
        channels *= 1 if axes is self.grids[-1] else INPUT_WEIGHT
        return channels * (math.prod(len(axis.picks) for axis in axes) if axes else count)


def lines_of(field: Field, placement: Placement | None) -> Sequence[Line]:
    """Return the axes of an input's grid, which has none if its sensors are scattered."""
    if placement and placement.lines:
        return placement.lines
    return [Line(x, x[0], x[-1]) for x in field.axes or () if len(x) > 1]


def _axes(lines: Sequence[Line], values: Array) -> list[ThinnedAxis]:
    """The axes of (n, nodes, c) values on a grid."""
    axes = []
    for k, line in enumerate(lines, 1):
        gridded = values.reshape(len(values), *(len(x.nodes) for x in lines), -1)
        curves = np.moveaxis(gridded, k, 0).reshape(len(line.nodes), -1)
        some = np.random.default_rng(0).permutation(curves.shape[1])[:CURVES]
        axes.append(ThinnedAxis(line, curves[:, some]))
    return axes


def _flat(axes: list[ThinnedAxis]) -> Array:
    shape = [len(axis.line.nodes) for axis in axes]
    return np.ravel_multi_index(np.ix_(*(axis.picks for axis in axes)), shape).ravel()


def _staying(field: Field, axes: list[ThinnedAxis]) -> tuple[Array, Array] | None:
    if not axes or field.points is None:
        return None
    order = order_of(field)
    index = _flat(axes) if order is None else order[_flat(axes)]
    return index, field.points[index]
