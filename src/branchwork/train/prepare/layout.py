"""The outputs' grid, and where on it each input lies. All of it is read from the samples."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from branchwork.data.field import Field
from branchwork.model.domain import Box
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line, along
from branchwork.train.prepare import geometry

COVERING_NODES = {1: 96, 2: 32, 3: 16, 4: 8}  # for each axis of a grid laid over scattered points
NEAR_END = 0.1  # the share of an axis by which irregular points may fall short of its end


@dataclass(frozen=True, eq=False)
class Placement:
    """An input's axes, as lines in the outputs' coordinates, and the output axis of each.

    Scattered sensors have no lines, and lie in the outputs' coordinates as they are.
    """

    axes: tuple[int, ...]
    lines: tuple[Line, ...] = ()


@dataclass(frozen=True, eq=False)
class Layout:
    """A grid: the outputs' own, or one that covers their scattered points.

    `active` are the coordinates that vary, one for each line. `corner` is the first point, which
    supplies the others.
    """

    lines: tuple[Line, ...]
    active: tuple[int, ...]
    corner: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(line.nodes) for line in self.lines)

    @property
    def domain(self) -> Box:
        return Box.of(self._all(self.lines))

    def nodes(self, lines: tuple[Line, ...] | None = None) -> Array:
        """The points of the grid, or of other lines over it, with all their coordinates."""
        return grids.flatten([line.nodes for line in self._all(lines or self.lines)])

    def unit(self, points: Any) -> Any:
        """Points, or a wire of them, with the domain mapped to the unit box."""
        low, high = self.domain.low, self.domain.high
        return (points - low) / np.where(high > low, high - low, 1)

    def _all(self, lines: tuple[Line, ...]) -> list[Line]:
        varying = dict(zip(self.active, lines, strict=True))
        return [varying.get(k, Line(np.array([x]), x, x)) for k, x in enumerate(self.corner)]


def layout_of(output: Field, values: Array) -> Layout:
    """The layout of an output field, some of whose samples are the (n, q, c) `values`."""
    assert output.points is not None
    points = output.points.reshape(-1, output.points.shape[-1])
    active = tuple(np.flatnonzero(np.ptp(points, axis=0)).tolist())
    if output.axes is None:
        lines = tuple(_covering(points[:, k], COVERING_NODES[len(active)]) for k in active)
    else:
        values = values.reshape(len(values), *map(len, output.axes), -1)
        lines = tuple(
            geometry.line_of(output.axes[k], geometry.traces(values, k), k in output.defaulted)
            for k in active
        )
    return Layout(lines, active, points[0])


def _covering(x: Array, count: int) -> Line:
    """Random points fall short of the edges, so the line reaches as far as new ones may."""
    low, high = float(x.min()), float(x.max())
    margin = (high - low) * min(0.05, 8 / len(x))
    low, high = low - margin * (np.sum(x == low) < 2), high + margin * (np.sum(x == high) < 2)
    return Line.even(count, low, high, False, "linear")


def with_ends_of(
    inputs: Sequence[tuple[Field, Array]], layout: Layout, outputs: Array, output: Field
) -> Layout:
    """The layout of irregular points, with the ends and the period of inputs that span the same.

    `inputs` come with (n, m, c) readings, and `outputs` are (n, *grid, c) samples of `output`.
    """
    lines, points, covering = list(layout.lines), output.points, output.axes is None
    assert points is not None
    for field, readings in inputs:
        axes = field.axes or ()
        readings = readings.reshape(len(readings), *map(len, axes), -1)
        for j, k in enumerate(layout.active):
            old = lines[j]
            if k >= len(axes) or len(axes[k]) < 2 or old.periodic:
                continue
            own = geometry.line_of(axes[k], geometry.traces(readings, k), k in field.defaulted)
            short = np.array([old.nodes[0] - own.low, own.high - old.nodes[-1]]) / own.length
            if short.max() > NEAR_END or short.min() < (-NEAR_END if covering else 0):
                continue
            periodic = own.periodic and geometry.ends_alike(geometry.traces(outputs, j))
            periodic &= np.ptp(points[..., k]) <= own.length * (1 + 1e-6)
            if covering and periodic:
                lines[j] = Line.even(len(old.nodes), own.low, own.high, True, "linear")
            elif covering:
                ends = min(old.low, own.low), max(old.high, own.high)
                lines[j] = Line.even(len(old.nodes), *ends, False, "linear")
            elif not geometry.is_even(old.nodes):
                lines[j] = Line(old.nodes, own.low, own.high, periodic)
    return replace(layout, lines=tuple(lines))


def place(field: Field, readings: Array, layout: Layout, outputs: Array) -> Placement | None:
    """The output axes that an input lies along, from its coordinates and from what it explains.

    `readings` are (n, m, c) and `outputs` (n, *grid, c). A scalar lies along no axis, and an input
    in coordinates of its own has no placement.
    """
    if field.points is None:
        return Placement(())
    if field.axes is None:
        same = field.points.shape[1] == len(layout.corner) == len(layout.lines) > 1
        return Placement(tuple(range(len(layout.lines)))) if same else None
    own = [(k, nodes) for k, nodes in enumerate(field.axes) if len(nodes) > 1]
    readings = readings.reshape(len(readings), *(len(nodes) for _, nodes in own), -1)
    options = []
    for axes in itertools.permutations(range(len(layout.lines)), len(own)):
        lines = tuple(
            _on(layout.lines[axis], nodes, k in field.defaulted, geometry.traces(readings, j))
            for j, (axis, (k, nodes)) in enumerate(zip(axes, own, strict=True))
        )
        if all(map(_overlap, lines, (layout.lines[axis] for axis in axes))):
            options.append(Placement(axes, lines))
    if len(options) < 2:
        return next(iter(options), None)
    return max(options, key=lambda option: _merit(option, readings[..., 0], layout, outputs))


def _on(target: Line, nodes: Array, defaulted: bool, curves: Array) -> Line:
    """An input's axis, if it lies along `target`. Default coordinates are stretched over that."""
    if not defaulted:
        inside = target.periodic and np.ptp(nodes) <= target.length * (1 + 1e-6)
        return replace(target, nodes=nodes, periodic=inside)
    if len(nodes) == len(target.nodes):
        return target
    own = geometry.line_of(nodes, curves, True)
    whole = own.periodic or not geometry.is_even(target.nodes)
    start, end = (target.low, target.high) if whole else target.nodes[[0, -1]]
    end = start + target.length if target.periodic else end
    periodic = own.periodic and target.periodic
    return replace(target, nodes=start + (end - start) * own.nodes, periodic=periodic)


def _overlap(line: Line, target: Line) -> bool:
    """Whether sensors reach about as far as the outputs do. Time may start before they are kept."""
    return bool(
        line.nodes[0] < target.low + 0.3 * target.length
        and line.nodes[-1] > target.high - 0.3 * target.length
        and np.ptp(line.nodes) < 1.5 * target.length
    )


def _merit(option: Placement, readings: Array, layout: Layout, outputs: Array) -> float:
    """The share of the outputs explained node by node. Equal grids and axes in order break ties."""
    merit = 0.05 * (list(option.axes) == sorted(option.axes)) - 0.001 * sum(option.axes)
    for j, (axis, line) in enumerate(zip(option.axes, option.lines, strict=True)):
        target = layout.lines[axis]
        readings = along(line.matrix(target.nodes), readings, j + 1)
        merit += 0.1 * (len(line.nodes) == len(target.nodes))
        merit += 0.1 * (abs(np.ptp(line.nodes) / np.ptp(target.nodes) - 1) < 0.02)
    outputs = np.moveaxis(outputs, np.add(option.axes, 1), range(1, len(option.axes) + 1))
    return merit + geometry.likeness(readings.reshape(len(readings), -1), outputs)


def time_axis(layout: Layout, placements: list[Placement], outputs: Array) -> int | None:
    """The first or last axis, if the outputs look as though they evolve along it.

    They do if they start at rest there, or if an input lies along all the other axes only.
    """
    count = len(layout.lines)
    ends = [k for k in (count - 1, 0) if count > 1 and not layout.lines[k].periodic]
    ends = [k for k in ends if layout.shape[k] >= 4]
    at_rest = [k for k in ends if geometry.starts_at_rest(geometry.traces(outputs, k))]
    across = [k for k in ends if any({*x.axes} == {*range(count)} - {k} for x in placements)]
    return next(iter(at_rest + across), None)
