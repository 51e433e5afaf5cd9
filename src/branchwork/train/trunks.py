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
from branchwork.model.trunks.trunk import Trunk
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.bases import fourier_waves
from branchwork.numerics.interpolation import along
from branchwork.numerics.resampling import distinct, refined
from branchwork.train.prepare.task import Task

MOST_WAVES = 4096  # of a Fourier trunk, which is dense, so that each costs time at every point


@dataclass(frozen=True, eq=False)
class TrunkBasis:
    """A trunk of p functions of position, with the projection of a known function onto them.

    Attributes:
        name: What results and model files call it.
        network: Maps a point (d,) to the functions there.
        project: Maps (batch, count, c) values, given where `known` has them, to (batch, p, c).
        gridded: Whether `project` reads values at the domain's nodes, or at the task's points.
        modes: The functions at the task's points, as (q, p), where that matrix is at hand.
        nodal: Whether the coefficients are the values at the domain's nodes.
    """

    name: str
    network: Network
    project: Callable[[Wire], Wire]
    gridded: bool = True
    modes: Array | None = None
    nodal: bool = False

    def known(self, task: Task) -> Array:
        """Return all the outputs where `project` reads them, as (n, count, c)."""
        return task.gridded if self.gridded else task.values

    def coefficients(self, task: Task, rows: Array) -> Array:
        """Return the (n, p, c) coefficients of some samples' true outputs."""
        return eager.run(self.project, [self.known(task)[rows]])[0]

    def matrix(self, points: Array, functions: int) -> Any:
        """Return the functions at (count, d) points, as a dense or sparse (count, p) matrix."""
        return Trunk(self.network, functions).matrix(points)

    def combine(self, task: Task, coefficients: Array, rows: Array) -> Array:
        """Return Σ_k coefficient_k · trunk_k at some samples' points: (n, p, c) to (n, q, c)."""
        count, functions, _ = coefficients.shape
        if self.nodal and (task.on_grid or task.on_mesh):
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


def splines(task: Task) -> TrunkBasis:
    """Return the trunk of cubic pieces through the values on the grid, or else a mesh's hats."""
    if task.on_mesh:
        return TrunkBasis("hat", trunks.mesh_hats(task.domain.dimension), lambda x: x, nodal=True)
    network = _over(task, trunks.piecewise, task.domain.lines)
    return TrunkBasis("spline", network, lambda values: values, nodal=True)


def nodal(task: Task, name: str, most: int | None) -> TrunkBasis:
    """Return ReLU hats or cubic pieces, on the grid or on one of at most `most` nodes."""
    make, lines = trunks.hats if name == "hat" else trunks.piecewise, task.domain.lines
    if most is None or most >= math.prod(task.domain.shape):
        return replace(splines(task), name=name, network=_over(task, make, lines))
    counts = _shared_out(most, task.domain.shape)
    coarse = tuple(refined(line, max(count, 2)) for line, count in zip(lines, counts, strict=True))
    inverses = []
    for line, fine in zip(coarse, lines, strict=True):
        matrix = Trunk(make([line]), len(line.nodes)).matrix(fine.nodes[:, None])
        inverses.append(np.linalg.pinv(matrix.toarray()))
    return TrunkBasis(name, _over(task, make, coarse), lambda values: on_axes(inverses, values))


def fourier(task: Task, most: int | None) -> TrunkBasis:
    """Return products of waves: whole ones along a periodic axis, and cosines along any other."""
    lines = task.domain.lines
    counts = _shared_out(most or MOST_WAVES, tuple(len(distinct(line)) for line in lines))
    waves = []
    for line, count in zip(lines, counts, strict=True):
        rates, phases = fourier_waves(count, line.length, line.periodic)
        waves.append((rates, -rates * (line.nodes[0] if line.periodic else line.low) - phases))
    inverses = [
        np.linalg.pinv(np.cos(np.outer(line.nodes, rate) + phase), 1e-8)
        for line, (rate, phase) in zip(lines, waves, strict=True)
    ]

    def trunk(point: Wire) -> Wire:
        pairs = zip(task.domain.active, waves, strict=True)
        factors = [rec.cos(point[k] * rate + phase) for k, (rate, phase) in pairs]
        return reduce(lambda a, b: (a[:, None] * b).reshape(-1), factors, point[:1] * 0 + 1)

    network = Network(rec.trace(trunk, task.domain.corner.shape))
    return TrunkBasis("fourier", network, lambda values: on_axes(inverses, values))


def pod(task: Task, count: int | None = None, axes: Array | None = None) -> TrunkBasis:
    """Return the trunk of the outputs' POD, or of other (p, q) `axes`, joined between points."""
    modes = np.ascontiguousarray((task.pod[0] if axes is None else axes)[:count].T)
    analysis = modes.T if task.masked is None else modes.T * task.inside
    gridded = task.on_grid or task.points.ndim == 3
    if gridded or task.on_mesh:
        network = trunks.combined(splines(task).network, modes)
    else:
        merged = task.patches.merged(modes)
        network = trunks.combined(trunks.scattered(task.patches), merged)
        modes = merged[task.patches.numbers]
    at_points = modes if task.points.ndim == 2 else None
    return TrunkBasis("pod", network, lambda x: rec.along(analysis, x, 1), gridded, at_points)


def _over(task: Task, make: Callable[..., Network], lines: tuple[Line, ...]) -> Network:
    """A nodal trunk on lines, as a function of all the coordinates."""
    # Measured from the first nodes, coordinates keep their digits in single precision.
    origin = np.array([x.nodes[0] for x in lines])
    # A periodic axis that stores both its ends needs no wrapping.
    wraps = [x.periodic and len(distinct(x)) == len(x.nodes) for x in lines]
    lines = tuple(
        Line(x.nodes - start, x.low - start, x.high - start, periodic)
        for x, start, periodic in zip(lines, origin, wraps, strict=True)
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
