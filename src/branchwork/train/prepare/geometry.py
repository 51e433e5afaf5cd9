"""What the samples show about their axes: periods, boundary conditions, time, and where inputs lie.

Each of the first three is a guess that gives way to a statement in `Dataset.structure`. The tests
work on `traces`, the curves along one axis less their mean over the samples.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from branchwork.data.field import Field
from branchwork.data.structure import StatedAxes
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along
from branchwork.numerics.modes import RIGID
from branchwork.train.domain import GridDomain

COVERING_NODES = {1: 96, 2: 32, 3: 16, 4: 8}  # for each axis of a grid laid over scattered points
NEAR_END = 0.1  # the share of an axis by which irregular points may fall short of its end
FAINT = 0.2  # An end that varies less than this share of a usual node is taken to be held fixed.
# Where the data hardly favours one placement of an input, these break the tie. They are in units
# of the share of the outputs' variance that the input explains.
IN_ORDER, SAME_NODES, SAME_SPAN, EARLIER_AXIS = 0.05, 0.1, 0.1, 0.001


@dataclass(frozen=True, eq=False)
class Placement:
    """Where an input lies: the output axis of each of its axes, and its lines in those coordinates.

    Scattered sensors have no lines, and lie in the outputs' coordinates as they are.
    """

    axes: tuple[int, ...]
    lines: tuple[Line, ...] = ()


def traces(values: Array, axis: int) -> Array:
    """Return (n, *grid, c) values as (nodes of one axis, the rest), less the samples' mean."""
    moved = np.moveaxis(values - values.mean(axis=0), axis + 1, 0)
    return moved.reshape(len(moved), -1)


def is_even(nodes: Array) -> bool:
    """Say whether nodes are evenly spaced, up to the rounding of a text file."""
    gaps = np.diff(nodes)
    return bool(np.ptp(gaps) < 1e-3 * gaps.mean())


def looks_transposed(table: Array) -> bool:
    """Say whether (n, m) values run smoothly down the rows, and at random across the columns."""
    if table.ndim != 2 or len(table) < 16 or table.shape[1] < 32:
        return False
    table = np.asarray(table[:512, :512], float)
    table = table - table.mean(axis=1, keepdims=True)
    down, across = (np.linalg.norm(np.diff(table, axis=k)) for k in range(2))
    return bool(down < 0.4 * np.linalg.norm(table) < across / 3)


def grid_of(output: Field, values: Array, stated: StatedAxes) -> GridDomain:
    """Return the outputs' own grid, or one that covers their points. `values` are (n, q, c)."""
    assert output.points is not None
    points = output.points.reshape(-1, output.points.shape[-1])
    active = tuple(np.flatnonzero(np.ptp(points, axis=0)).tolist())

    def line(k: int) -> Line:
        if output.axes is None:
            return _covering(points[:, k], COVERING_NODES[len(active)], bool(stated.is_periodic(k)))
        return _line_of(output, values, k, stated.is_periodic(k))

    return GridDomain(tuple(map(line, active)), active, points[0])


def _covering(x: Array, count: int, periodic: bool) -> Line:
    """Random points fall short of the edges, so the line reaches as far as new ones may."""
    low, high = float(x.min()), float(x.max())
    margin = (high - low) * min(0.05, 8 / len(x))
    low, high = low - margin * (np.sum(x == low) < 2), high + margin * (np.sum(x == high) < 2)
    return Line.even(count, low, high, periodic, "linear")


def _line_of(field: Field, values: Array, axis: int, periodic: bool | None = None) -> Line:
    """One axis of a field with (n, m, c) values. A periodic axis may store both of its ends.

    Default coordinates become j/s on a periodic axis. Cell centres reach out to the cells' edges.
    """
    assert field.axes is not None
    nodes = field.axes[axis]
    curves = traces(values.reshape(len(values), *map(len, field.axes), -1), axis)
    sizes, even = np.linalg.norm(curves, axis=1), is_even(nodes)
    seam, beside = np.linalg.norm(curves[0] - curves[[-1, 1]], axis=1)
    lively = len(nodes) >= 8 and min(sizes[0], sizes[-1]) > FAINT * np.median(sizes) > 0
    if periodic or (periodic is None and lively):
        if seam < beside / 4 if periodic else seam < 1e-4 * sizes[0] and _joins(curves[:-1]):
            return Line(nodes, float(nodes[0]), float(nodes[-1]), True)
        if periodic or (even and _joins(curves)):
            nodes = np.arange(len(nodes)) / len(nodes) if axis in field.defaulted else nodes
            period = (nodes[-1] - nodes[0]) * len(nodes) / (len(nodes) - 1)
            low = 0.0 if _centred(nodes) else float(nodes[0])
            return Line(nodes, low, low + float(period), True)
    margin = float(nodes[0]) if even and _centred(nodes) else 0.0
    return Line(nodes, float(nodes[0]) - margin, float(nodes[-1]) + margin)


def _centred(nodes: Array) -> bool:
    return bool(np.isclose(2 * nodes[0], nodes[1] - nodes[0], rtol=1e-4, atol=0))


def _joins(curves: Array) -> bool:
    """Whether differences across the seam are like those beside it, and the two ends are alike."""
    for order in (1, 2, 3):
        wrapped = np.r_[curves[-order:], curves[:order]]
        seam, inside = (np.abs(np.diff(x, order, axis=0)).mean(axis=1) for x in (wrapped, curves))
        # The frames of a few runs are alike, so their differences vary much from place to place.
        usual = max(np.quantile(inside, 0.9), inside[0], inside[-1])
        if seam.max() > 1.5 * usual + 1e-6 * np.abs(curves).mean():
            return False
    return bool(np.sum(curves[0] * curves[-1]) > 0.2 * np.sum(curves[0] ** 2))


def with_ends_of(
    field: Field,
    readings: Array,
    grid: GridDomain,
    output: Field,
    values: Array,
    stated: StatedAxes,
) -> GridDomain:
    """Give a grid of irregular points the ends and the period of an input that spans the same.

    `readings` are (n, m, c) samples of the input `field`, and `values` (n, *grid, c) of `output`.
    """
    lines, points, covering = list(grid.lines), output.points, output.axes is None
    assert points is not None
    for j, k in enumerate(grid.active):
        old, told, axes = lines[j], stated.is_periodic(k), field.axes or ()
        if k >= len(axes) or len(axes[k]) < 2 or (old.periodic and not told):
            continue
        own = _line_of(field, readings, k, told)
        short = np.array([old.nodes[0] - own.low, own.high - old.nodes[-1]]) / own.length
        periodic = own.periodic and bool(told or _ends_alike(traces(values, j)))
        periodic &= bool(np.ptp(points[..., k]) <= own.length * (1 + 1e-6))
        if short.max() > NEAR_END or short.min() < -NEAR_END * covering or (told and not periodic):
            continue
        if covering:
            ends = (own.low, own.high)
            ends = ends if periodic else (min(old.low, own.low), max(old.high, own.high))
            lines[j] = Line.even(len(old.nodes), *ends, periodic, "linear")
        elif not is_even(old.nodes):
            lines[j] = Line(old.nodes, own.low, own.high, periodic)
    return replace(grid, lines=tuple(lines))


def _ends_alike(curves: Array) -> bool:
    """Whether the first and last of these traces vary, and go together as neighbours would."""
    first, last = np.linalg.norm(curves[[0, -1]], axis=1)
    usual = np.median(np.linalg.norm(curves, axis=1))
    return bool(min(first, last) > FAINT * usual and curves[0] @ curves[-1] > 0.6 * first * last)


def with_conditions(grid: GridDomain, values: Array, stated: StatedAxes) -> GridDomain:
    """Give each end of a grid its stated condition, or the one that (n, *grid, c) values obey.

    An end that the grid already pins stays so, as values fitted to coarser nodes only near 0.
    """
    robin = []
    for axis, line in enumerate(grid.lines):
        curves, (low, high) = traces(values, axis), stated.ends(grid.active[axis])
        first = _robin(low, curves, line.nodes - line.low)
        last = _robin(high, curves[::-1], line.high - line.nodes[::-1])
        pinned = np.equal(grid.robin[axis], RIGID) if grid.robin else (False, False)
        robin.append((RIGID if pinned[0] else first, RIGID if pinned[1] else last))
    return replace(grid, robin=tuple(robin))


def _robin(stated: str | None, u: Array, depths: Array) -> float:
    """The β·h of ∂u/∂n + βu = 0, by least squares on traces at these depths from the boundary."""
    if stated:  # A line through the first two nodes that vanishes at the boundary has β = 1/depth.
        gap = depths[1] - depths[0]
        return 0.0 if stated == "neumann" else float(gap / max(depths[0], gap / RIGID))
    size = u[0] @ u[0]
    only_noise = size < u[1] @ u[1] and (u[0] @ u[1]) ** 2 < 0.02 * size * (u[1] @ u[1])
    if only_noise or size <= 1e-8 * (u[1] @ u[1]):
        return RIGID
    inward = 2 * u[1] - 1.5 * u[0] - 0.5 * u[2] if len(u) > 2 else u[1] - u[0]
    return float(np.clip(inward @ u[0] / size, 0, RIGID))


def place(field: Field, readings: Array, grid: GridDomain, outputs: Array) -> Placement | None:
    """Find the output axes that an input lies along, from its coordinates and what it explains.

    `readings` are (n, m, c) and `outputs` (n, *grid, c). A scalar lies along no axis, and an input
    in coordinates of its own has no placement.
    """
    if field.points is None:
        return Placement(())
    if field.axes is None:
        same = field.points.shape[1] == len(grid.corner) == grid.dimension > 1
        return Placement(tuple(range(grid.dimension))) if same else None
    own, options = [k for k, nodes in enumerate(field.axes) if len(nodes) > 1], []
    for axes in itertools.permutations(range(grid.dimension), len(own)):
        targets = [grid.lines[axis] for axis in axes]
        lines = tuple(_on(x, field, readings, k) for x, k in zip(targets, own, strict=True))
        if all(map(_overlap, lines, targets)):
            options.append(Placement(axes, lines))
    if len(options) < 2:
        return next(iter(options), None)
    first = readings[..., 0].reshape(len(readings), *(len(field.axes[k]) for k in own))
    return max(options, key=lambda option: _merit(option, first, grid, outputs))


def _on(target: Line, field: Field, readings: Array, axis: int) -> Line:
    """An input's axis, if it lies along `target`. Default coordinates are stretched over that."""
    nodes = (field.axes or ())[axis]
    if axis not in field.defaulted:
        inside = target.periodic and np.ptp(nodes) <= target.length * (1 + 1e-6)
        return replace(target, nodes=nodes, periodic=inside)
    if len(nodes) == len(target.nodes):
        return target
    own = _line_of(field, readings, axis)
    whole = own.periodic or not is_even(target.nodes)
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


def _merit(option: Placement, readings: Array, grid: GridDomain, outputs: Array) -> float:
    """The share of the outputs' variance that the input explains by regression at each node."""
    merit = IN_ORDER * (list(option.axes) == sorted(option.axes)) - EARLIER_AXIS * sum(option.axes)
    for j, (axis, line) in enumerate(zip(option.axes, option.lines, strict=True)):
        target = grid.lines[axis]
        readings = along(line.matrix(target.nodes), readings, j + 1)
        merit += SAME_NODES * (len(line.nodes) == len(target.nodes))
        merit += SAME_SPAN * (abs(np.ptp(line.nodes) / np.ptp(target.nodes) - 1) < 0.02)
    outputs = np.moveaxis(outputs, np.add(option.axes, 1), range(1, len(option.axes) + 1))
    x = (readings - readings.mean(axis=0)).reshape(len(readings), -1)
    y = (outputs - outputs.mean(axis=0)).reshape(*x.shape, -1)
    explained = (np.einsum("nj,njr->jr", x, y) ** 2).sum(axis=1) / ((x**2).sum(axis=0) + 1e-300)
    return merit + float(explained.sum() / ((y**2).sum() + 1e-300))


def time_axis(
    grid: GridDomain, placements: Sequence[Placement | None], outputs: Array, stated: StatedAxes
) -> int | None:
    """Return the stated time axis, or else the first or last axis if the outputs evolve along it.

    They are taken to if all samples start alike there and end differently, or if an input lies
    along all other axes.
    """
    if stated.time_axis is not None:
        return grid.active.index(stated.time_axis) if stated.time_axis in grid.active else None
    every = {*range(grid.dimension)}
    ends = [k for k in (grid.dimension - 1, 0) if len(every) > 1 and not grid.periodic[k]]
    ends = [k for k in ends if grid.shape[k] >= 4 and not any(stated.ends(grid.active[k]))]
    spreads = {k: np.linalg.norm(traces(outputs, k), axis=1) for k in ends}
    # Between two fixed ends, the spreads there are those of rounding, and their ratio is chance.
    at_rest = [k for k, x in spreads.items() if x[0] < 1e-4 * x[-1] and x[-1] > 1e-5 * x.max()]
    across = [k for k in ends if any(x and {*x.axes} == every - {k} for x in placements)]
    return next(iter(at_rest + across), None)


def structure(grid: GridDomain, time: int | None, stated: StatedAxes) -> dict[str, Any]:
    """Return what holds on each axis, for `model.details`, and which of it the user stated."""
    boundaries: list[list[str] | None] = [None] * len(grid.corner)
    for axis, ends in enumerate(grid.robin):
        if axis != time and not grid.periodic[axis]:
            k = grid.active[axis]
            # Beyond β·h = 1 the solution vanishes within a cell of the outer node.
            guessed = ("dirichlet" if x > 1 else "robin" if x > 0.01 else "neumann" for x in ends)
            boundaries[k] = [a or b for a, b in zip(stated.ends(k), guessed, strict=True)]
    return {
        "periodic": grid.box.periodic.tolist(),
        "time_axis": None if time is None else grid.active[time],
        "boundaries": boundaries,
        "stated": [name for name, value in vars(stated).items() if value is not None],
    }


def described(details: Mapping[str, Any]) -> str:
    """Put a `structure` into one line, such as "axis 0 periodic, axis 1 time (guessed)"."""
    if "mesh" in details:
        return f"{details['mesh']}, with the boundaries {', '.join(details['boundary_parts'])}"
    axes = [
        f"axis {k} " + ("periodic" if periodic else "/".join(ends) if ends else "time")
        for k, (periodic, ends) in enumerate(
            zip(details["periodic"], details["boundaries"], strict=True)
        )
        if periodic or ends or k == details["time_axis"]
    ]
    stated = ", ".join(details["stated"]).replace("_", " ")
    source = f"stated: {stated}; anything else guessed" if stated else "guessed"
    return f"{', '.join(axes)} ({source})" if axes else "a single point"
