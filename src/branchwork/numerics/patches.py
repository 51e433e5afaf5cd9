"""Interpolation of scattered points, by a cubic radial function on each cell of a k-d tree.

Each cell holds a few points, and its interpolant passes through those and the points around them.
The cost therefore grows in proportion to the points, and a mesh may be graded as steeply as it
likes. Interpolants of neighbouring cells differ on their common side by about their error.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import along
from branchwork.numerics.scattered import cubic_radial, radial_coefficients, radial_system, spans

ONE_CELL = 256  # Up to this many points share one interpolant, which is smooth everywhere.
CELL_POINTS, STENCIL_PER_AXIS = 14, 24
TILT = 1e-3 * np.sqrt([2, 3, 5, 7])  # Each cut is tilted, to pass between a mesh's rows of points.
LINE_POINTS, FLAT = 6, 0.15  # Neighbours lie on a line if their width is this share of its length.
ACROSS = 0.7  # the cosine below which a point lies beside a line, and not further round a curve
DIGITS = 10  # Points of the unit box that agree to this many digits are one point.


@dataclass(frozen=True, eq=False)
class Patches:
    """The interpolant through q points in d dimensions, whose box is `low` + [0, `sides`].

    Attributes:
        centres: The (u, d) distinct points in the unit box. `numbers` says which each of the q is.
        cuts: For each level of the tree, (2^level, d + 1) planes. From node k a point x goes on to
            node 2k + 1 if (x, 1) · plane ≥ 0, and otherwise to node 2k.
        cells: The cell of each centre.
        stencils: The (cells, K) centres through which each cell's interpolant passes.
        origins: The (cells, d) origins, and `radii` the units, of each cell's own coordinates.
        eigenvalues: Those of each cell's `radial_system`, with its eigenvectors in `vectors`.
            Unlike an inverse, they put rounding errors where smooth values hardly feel them.
    """

    low: Array
    sides: Array
    centres: Array
    numbers: Array
    cuts: list[Array]
    cells: Array
    stencils: Array
    origins: Array
    radii: Array
    eigenvalues: Array
    vectors: Array

    @classmethod
    def of(cls, points: Array) -> Patches:
        """Build the tree and each cell's interpolant for (q, d) points, which may repeat."""
        low, sides = points.min(axis=0), spans(points)
        points = (points - low) / sides
        _, firsts, numbers = np.unique(points.round(DIGITS), True, True, axis=0)
        centres = points[firsts]
        count = len(centres)
        levels = 0 if count <= ONE_CELL else math.ceil(math.log2(count / CELL_POINTS))
        cuts, cells, boxes = _tree(centres, levels)
        stencils = _stencils(centres, cells, boxes) if levels else np.arange(count)[None]
        origins = centres[stencils].mean(axis=1)
        local = centres[stencils] - origins[:, None]
        radii = np.abs(local).max(axis=(1, 2)) + 10.0**-DIGITS
        systems = np.stack([radial_system(x) for x in local / radii[:, None, None]])
        tables = cuts, cells, stencils, origins, radii, *np.linalg.eigh(systems)
        return cls(low, sides, centres, numbers.ravel(), *tables)

    def merged(self, values: Array, axis: int = 0) -> Array:
        """Carry values at the q points along an axis to the centres, averaging repeats."""
        shares = 1 / np.bincount(self.numbers)[self.numbers]
        return along(sparse.csr_array((shares, (self.numbers, range(len(shares))))), values, axis)

    def left_out(self) -> tuple[sparse.csr_array, Array]:
        """Return the (u, u) map from values to the error at each centre if it is left out.

        That error is the centre's coefficient over its own weight in it (Rippa 1999). Where its
        neighbours lie on a line, as in a boundary layer, the gaps are beside the line, and so the
        whole line is left out. The second result is the distance to the nearest centre that
        remains.
        """
        each, columns = np.arange(len(self.centres)), self.stencils[self.cells]
        places = (columns == each[:, None]).argmax(axis=1)
        inverses = (self.vectors / self.eigenvalues[:, None]) @ self.vectors.mT
        rows = inverses[self.cells, places, : columns.shape[1]]
        rows = rows / rows[each, places, None]
        away = self.centres[columns] - self.centres[:, None]
        distances = np.linalg.norm(away, axis=2)
        close = np.argsort(distances, axis=1)[:, : LINE_POINTS + 1]
        flat, directions = on_a_line(away[each[:, None], close])
        distances[each, places] = np.inf
        for k in np.flatnonzero(flat):
            cosines = np.abs(away[k] @ directions[k]) / distances[k]
            beside = (cosines < 1 - FLAT**2) & (columns[k] != k)
            nearest = np.argmin(np.where(beside, distances[k], np.inf))
            if beside.sum() > away.shape[2] and cosines[nearest] < ACROSS:
                others = away[k, beside] / self.radii[self.cells[k]]
                weights = radial_coefficients(others, np.eye(len(others)))
                rows[k], distances[k, ~beside] = columns[k] == k, np.inf
                rows[k, beside] = -(cubic_radial(0 * others[:1], others) @ weights)[0]
        entries = rows.ravel(), columns.ravel(), np.r_[each, len(each)] * columns.shape[1]
        return sparse.csr_array(entries, (len(each),) * 2), distances.min(axis=1)


def on_a_line(offsets: Array) -> tuple[Array, Array]:
    """Return whether (n, k, d) offsets to neighbours lie on a line, and its (n, d) direction."""
    squares, directions = np.linalg.eigh(offsets.mT @ offsets)
    return squares[:, :-1].sum(axis=1) < FLAT**2 * squares[:, -1], directions[..., -1]


def _tree(points: Array, levels: int) -> tuple[list[Array], Array, Array]:
    """Halve each node across its longest side. Gives the cuts, the cells and their boxes."""
    count, dimension = points.shape
    cuts, nodes = [], np.zeros(count, int)
    boxes = np.stack([points.min(axis=0), points.max(axis=0)])[None]
    for _ in range(levels):
        sizes = np.bincount(nodes)
        starts, grouped = np.cumsum(sizes) - sizes, points[np.argsort(nodes)]
        low, high = (f.reduceat(grouped, starts) for f in (np.minimum, np.maximum))
        each, axes = np.arange(len(sizes)), np.argmax(high - low, axis=1)
        normals = np.eye(dimension)[axes] + TILT[:dimension]
        heights = np.einsum("qd,qd->q", points, normals[nodes])
        order = np.lexsort((heights, nodes))
        middle = order[starts + sizes // 2 - [[1], [0]]]
        cuts.append(np.c_[normals, -heights[middle].mean(axis=0)])
        ranks = np.argsort(order) - starts[nodes]
        nodes, boxes = 2 * nodes + (ranks >= sizes[nodes] // 2), np.repeat(boxes, 2, axis=0)
        boxes[2 * each, 1, axes] = boxes[2 * each + 1, 0, axes] = points[middle, axes].mean(axis=0)
    return cuts, nodes, boxes


def _stencils(points: Array, cells: Array, boxes: Array) -> Array:
    """The points of each cell, their nearest neighbours, and some beyond each of its sides.

    The last matter in a boundary layer, where all near neighbours lie on one line.
    """
    tree, dimension = KDTree(points), points.shape[1]
    size, found = STENCIL_PER_AXIS * dimension, []
    members = np.split(points[np.argsort(cells)], np.cumsum(np.bincount(cells))[:-1])
    for own, box in zip(members, boxes, strict=True):
        centre = own.mean(axis=0)
        images = centre + 2 * (box - centre)[:, None] * np.eye(dimension)
        by_rank = tree.query(np.r_[own, images.reshape(-1, dimension)], size)[1].T.ravel()
        found.append(by_rank[np.sort(np.unique(by_rank, return_index=True)[1])[:size]])
    return np.stack(found)
