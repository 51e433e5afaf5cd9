"""Affine maps from the readings to the exponent −U/2κ and the forcing's part of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from branchwork.circuits import direct
from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Graph, Wire, wire
from branchwork.construct.burgers.case import BurgersCase, initial_names, is_rough
from branchwork.construct.burgers.data import samples
from branchwork.construct.planning.planner import Readings
from branchwork.construct.scans import integrated, sampled
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line

Tabulated = tuple[tuple[Line, ...], Wire]  # a function, as values on the nodes of some lines


def folded(x: Wire) -> Wire:
    """Return a wire that depends on no input as one constant, and any other as it is."""
    graph = Graph((), (x,))
    if any(node.op == "input" for node in graph.nodes):
        return x
    return wire(Deferred(x.shape, lambda: direct.values(graph, [])[0]))


@dataclass(frozen=True)
class CellGrid:
    """Even cells on an axis, and `margin` more that repeat them beyond each end.

    Its nodes are the cells' right edges.
    """

    axis: Axis
    cells: int
    margin: int = 0

    @property
    def step(self) -> float:
        """The width of a cell."""
        return self.axis.length / self.cells

    @property
    def size(self) -> int:
        """The number of cells, with both margins."""
        return self.cells + 2 * self.margin

    @property
    def edges(self) -> Array:
        """The (cells + 1,) edges, without the margins."""
        return np.linspace(self.axis.low, self.axis.high, self.cells + 1)

    def tiled(self, x: Wire, axis: int = 0) -> Wire:
        """Continue values for each cell periodically into the margins."""
        picks = Deferred((self.size,), lambda: (np.arange(self.size) - self.margin) % self.cells)
        return x[(*[slice(None)] * axis, picks)] if self.margin else x

    def integrals(self, line: Line, x: Wire, axis: int = 0) -> Wire:
        """Return the integrals over each cell of the interpolant of x on `line`."""
        return self.tiled(integrated(line, self.edges, x, axis), axis)

    def values(self, line: Line, x: Wire, axis: int = 0) -> Wire:
        """Return the values at each node of the interpolant of x on `line`."""
        return self.tiled(sampled(line, self.edges[1:], x, axis), axis)


def tabulated(case: BurgersCase, readings: Readings, name: str, *counts: int) -> Tabulated:
    """Return a slot on all its axes: its readings, or a fixed function on about `counts` cells."""
    slot = case.problem.slots[name]
    axes = slot.axes
    if name in readings:
        own = dict(zip((a.name for a in slot.input_axes), case.inputs[name].lines, strict=True))
        lines = tuple(own.get(a.name) or Line.even(1, *a[1:], "linear") for a in axes)
        return lines, readings[name].reshape(*(len(line.nodes) for line in lines))
    counts = tuple(
        (samples(case.problem, a.name, n) if a.name in slot.variables else n) + (not a.periodic)
        for n, a in zip(counts, axes, strict=True)
    )
    lines = tuple(Line.even(n, *a[1:], "linear") for n, a in zip(counts, axes, strict=True))
    nodes = dict(zip((a.name for a in axes), np.ix_(*(x.nodes for x in lines)), strict=True))
    return lines, wire(Deferred(counts, lambda: slot(**nodes)))


def increments(
    case: BurgersCase, readings: Readings, grids: Sequence[CellGrid], speeds: Array
) -> list[Wire]:
    """Return the changes −∫(u₀ − speed)/2κ of the exponent across the cells.

    The first array runs along x. In 2D it follows the lower edge, and a second, (nx, ny), runs up
    from its nodes.
    """
    parts = [
        tabulated(case, readings, name, *(4 * grid.cells for grid in grids))
        for name in initial_names(case.problem)
    ]
    if len(grids) == 1:
        steps = [grids[0].integrals(parts[0][0][0], parts[0][1])]
    else:
        steps = _planar_steps(parts, grids, is_rough(case.inputs["initial_x"]))
    return [
        folded((change - speed * grid.step) / (-2 * case.viscosity))
        for change, speed, grid in zip(steps, speeds, grids, strict=True)
    ]


def _planar_steps(parts: Sequence[Tabulated], grids: Sequence[CellGrid], rough: bool) -> list[Wire]:
    """The potential's changes. The errors of `rough` readings would pile up along these paths."""
    ((along_x, along_y), u), (_, v), (x, y) = *parts, grids
    up = integrated(along_y, y.edges, sampled(along_x, x.edges[1:], v), 1)
    lowest = (-y.margin - 1) % y.cells
    if rough:
        across = integrated(along_x, x.edges, sampled(along_y, y.edges[1:], u, 1))
        across, up = _without_curl(across, up)
        edge = across[:, lowest]
    else:
        edge = integrated(along_x, x.edges, sampled(along_y, y.edges[[lowest + 1]], u, 1)[:, 0])
    return [x.tiled(edge), y.tiled(x.tiled(up), 1)]


def _hartley(angles: Array) -> Array:
    """(cos + sin)/√2, which makes every symmetric circulant matrix diagonal."""
    return np.sin(np.outer(angles, range(len(angles))) + np.pi / 4)


def _without_curl(*steps: Wire) -> list[Wire]:
    """The nearest changes along x and y that come from a potential, by a Hartley transform."""
    angles = [2 * np.pi * np.arange(n) / n for n in steps[0].shape]

    def transformed(x: Wire) -> Wire:
        for axis, angle in enumerate(angles):
            x = rec.along(Deferred(angle.shape * 2, partial(_hartley, angle)), x, axis)
        return x

    def inverse() -> Array:
        laplacian = 4 - 2 * np.add.outer(*map(np.cos, angles))
        laplacian[0, 0] = 1  # the constant drops out of every change
        return 4 / laplacian.size / laplacian

    load = steps[0] - rec.roll(steps[0], -1, 0) + steps[1] - rec.roll(steps[1], -1, 1)
    potential = transformed(transformed(load) * Deferred(load.shape, inverse))
    return [
        potential - rec.roll(potential, 1, axis) + x.reshape(-1).mean()
        for axis, x in enumerate(steps)
    ]


def exponent(changes: Sequence[Wire]) -> Wire:
    """Return the exponent at the nodes, as the running sums of its `increments`."""
    edge, *across = (change.cumsum() for change in changes)
    return edge[:, None] + across[0] if across else edge


def impulses(forcing: Tabulated, edges: Sequence[Array]) -> Wire:
    """Return the (nodes in x, spans) integrals of the forcing between each array's times."""
    (_, time), values = forcing
    return rec.along(sparse.vstack([sparse.csr_array(time.integrals(e)) for e in edges]), values, 1)
