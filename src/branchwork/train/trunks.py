"""The trunks of fitted models: POD, splines, hats and Fourier."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.circuits.network import Network
from branchwork.model.trunks import nodal as trunks
from branchwork.model.trunks import trunk as trunk_types
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line, along
from branchwork.numerics.resampling import distinct, refined
from branchwork.train.prepare.task import Task

MOST_WAVES = 4096


@dataclass(frozen=True, eq=False)
class Trunk:
    """A trunk's network, and how to find the coefficients of a known function.

    `project` takes values (batch, count, c) at the grid's nodes if `gridded`, and otherwise at the
    task's points, and gives (batch, p, c). `modes` are the functions at the task's points, as
    (q, p), where that matrix is at hand. A `nodal` trunk's coefficients are the values on the grid.
    """

    name: str
    network: Network
    project: Callable[[Wire], Wire]
    gridded: bool = True
    modes: Array | None = None
    nodal: bool = False

    def known(self, task: Task) -> Array:
        """The outputs where `project` reads them."""
        return task.gridded if self.gridded else task.values

    def coefficients(self, task: Task, rows: Array) -> Array:
        return eager.run(self.project, [self.known(task)[rows]])[0]

    def matrix(self, points: Array, functions: int) -> Any:
        """The functions at (count, d) points, as a dense or sparse (count, p) matrix."""
        return trunk_types.Trunk(self.network, functions).matrix(points)

    def combine(self, task: Task, coefficients: Array, rows: Array) -> Array:
        """From the (n, p, c) coefficients of some samples to their values at their points."""
        count, functions, _ = coefficients.shape
        if self.nodal and task.on_grid:
            return coefficients
        if task.points.ndim == 2:
            modes = self.matrix(task.points, functions) if self.modes is None else self.modes
            return along(modes, coefficients, 1)
        each = task.points.shape[1]
        matrix = self.matrix(task.points[rows].reshape(count * each, -1), functions)
        return np.stack([matrix[k * each : (k + 1) * each] @ x for k, x in enumerate(coefficients)])


def on_axes(matrices: list[Any], values: Wire) -> Wire:
    """Apply a matrix along each axis of (batch, nodes, c) values on a grid."""
    batch, _, channels = values.shape
    values = values.reshape(batch, *(matrix.shape[1] for matrix in matrices), channels)
    for axis, matrix in enumerate(matrices, 1):
        if not (len(matrix) == matrix.shape[1] and np.array_equal(matrix, np.eye(len(matrix)))):
            values = rec.along(matrix, values, axis)
    return values.reshape(batch, -1, channels)


def splines(task: Task) -> Trunk:
    """Cubic pieces through the values on the grid."""
    network = _over(task, trunks.piecewise, task.domain.lines)
    return Trunk("spline", network, lambda values: values, nodal=True)


def nodal(task: Task, name: str, most: int | None) -> Trunk:
    """ReLU hats or cubic pieces, on the grid or on a coarser one."""
    make, lines = trunks.hats if name == "hat" else trunks.piecewise, task.domain.lines
    if most is None or most >= math.prod(task.domain.shape):
        return replace(splines(task), name=name, network=_over(task, make, lines))
    counts = _shared_out(most, task.domain.shape)
    coarse = tuple(refined(line, max(count, 2)) for line, count in zip(lines, counts, strict=True))
    inverses = []
    for line, fine in zip(coarse, lines, strict=True):
        matrix = trunk_types.Trunk(make([line]), len(line.nodes)).matrix(fine.nodes[:, None])
        inverses.append(np.linalg.pinv(matrix.toarray()))
    return Trunk(name, _over(task, make, coarse), lambda values: on_axes(inverses, values))


def fourier(task: Task, most: int | None) -> Trunk:
    """Products of waves: whole ones along a periodic axis, and cosines along any other."""
    lines = task.domain.lines
    counts = _shared_out(most or MOST_WAVES, tuple(len(distinct(line)) for line in lines))
    waves = [_waves(line, count) for line, count in zip(lines, counts, strict=True)]
    inverses = [
        np.linalg.pinv(np.cos(np.outer(line.nodes, rate) + phase), 1e-8)
        for line, (rate, phase) in zip(lines, waves, strict=True)
    ]

    def trunk(point: Wire) -> Wire:
        pairs = zip(task.domain.active, waves, strict=True)
        factors = [rec.cos(point[k] * rate + phase) for k, (rate, phase) in pairs]
        return reduce(lambda a, b: (a[:, None] * b).reshape(-1), factors, point[:1] * 0 + 1)

    network = Network(rec.trace(trunk, task.domain.corner.shape))
    return Trunk("fourier", network, lambda values: on_axes(inverses, values))


def pod(task: Task, count: int | None = None, axes: Array | None = None) -> Trunk:
    """Return the trunk of the outputs' POD, or of other (p, q) `axes`, joined between points."""
    modes = np.ascontiguousarray((task.pod[0] if axes is None else axes)[:count].T)
    analysis = modes.T if task.masked is None else modes.T * task.inside
    gridded = task.on_grid or task.points.ndim == 3
    if gridded:
        network = trunks.combined(splines(task).network, modes)
    else:
        merged = task.patches.merged(modes)
        network = trunks.combined(trunks.scattered(task.patches), merged)
        modes = merged[task.patches.numbers]
    return Trunk(
        "pod",
        network,
        lambda values: rec.along(analysis, values, 1),
        gridded,
        modes if task.points.ndim == 2 else None,
    )


def _over(task: Task, make: Callable[..., Network], lines: tuple[Line, ...]) -> Network:
    """A nodal trunk on lines, as a function of all the coordinates."""
    # A periodic axis that stores both its ends needs no wrapping.
    lines = tuple(
        replace(x, periodic=len(distinct(x)) == len(x.nodes) and x.periodic) for x in lines
    )
    # Measured from the first nodes, coordinates keep their digits in single precision.
    origin = np.array([x.nodes[0] for x in lines])
    lines = tuple(
        replace(x, nodes=x.nodes - start, low=x.low - start, high=x.high - start)
        for x, start in zip(lines, origin, strict=True)
    )

    def trunk(point: Wire) -> Any:
        if not lines:
            return point[:1] * 0 + 1, np.zeros(1, np.int32)
        return rec.call(make(lines).graph, point[np.array(task.domain.active)] - origin)

    return Network(rec.trace(trunk, task.domain.corner.shape))


def _shared_out(total: int, shape: tuple[int, ...]) -> list[int]:
    """Counts for the axes, within their lengths, whose product is at most `total`."""
    counts = list(shape)
    while math.prod(counts) > total:
        counts[int(np.argmax(counts))] -= 1
    return counts


def _waves(line: Line, count: int) -> tuple[Array, Array]:
    """The rates and phases of the lowest cos(rate·x + phase)."""
    order = np.arange(count)
    rates = np.pi / line.length * (2 * ((order + 1) // 2) if line.periodic else order)
    sine = line.periodic & (order > 0) & (order % 2 == 0)
    return rates, -rates * (line.nodes[0] if line.periodic else line.low) - sine * np.pi / 2
