"""The kinds of cell in a mesh, their split into simplices, and the facets of those."""

import math
from typing import Any, NamedTuple

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

FLAT = 1e-12  # A simplex is flat if its volume is below this share of its edges' product.


class CellKind(NamedTuple):
    """A kind of cell, with its corners in VTK's order.

    Attributes:
        name: What meshio calls it.
        faces: The corners of each face, in turn round it. A simplex needs none.
        orders: How to bring the corners of other codes (FEniCS, scikit-fem) into VTK's order.
    """

    name: str
    faces: tuple[str, ...] = ()
    orders: tuple[str, ...] = ()


KINDS = {  # By dimension and number of corners.
    (1, 2): CellKind("line"),
    (2, 3): CellKind("triangle"),
    (2, 4): CellKind("quad", ("01", "12", "23", "30"), ("0132",)),
    (3, 4): CellKind("tetra"),
    (3, 5): CellKind("pyramid", ("0321", "014", "124", "234", "304")),
    (3, 6): CellKind("wedge", ("021", "345", "0143", "1254", "2035")),
    (3, 8): CellKind(
        "hexahedron", ("0321", "4567", "0154", "1265", "2376", "3047"), ("01324576", "03621574")
    ),
}


def in_vtk_order(points: Array, block: Array) -> Array:
    """Return (cells, k) corners in VTK's order: the known order with the shortest edges."""
    kind = KINDS[points.shape[1], block.shape[1]]
    if not kind.orders:
        return block
    edges = np.array([(int(f[i - 1]), int(f[i])) for f in kind.faces for i in range(len(f))])
    orders = [np.arange(block.shape[1]), *(np.array(list(x), int) for x in kind.orders)]
    some = points[block[:: len(block) // 100 + 1]]
    lengths = [np.linalg.norm(np.diff(some[:, x[edges]], axis=2), axis=-1).sum() for x in orders]
    return block[:, orders[np.argmin(lengths)]]


def split(points: Array, block: Array) -> tuple[Array, Array]:
    """Return the simplices that fill a block of cells, and the cell that each belongs to.

    Each face is cut from its lowest-numbered node, and each cell is the cone from its own
    lowest-numbered node over its faces. So two neighbours cut their common face alike.
    """
    faces, rows = KINDS[points.shape[1], block.shape[1]].faces, np.arange(len(block))
    if not faces:
        return block, rows
    apex = block.min(axis=1)
    if points.shape[1] == 2:  # A quadrilateral that is not convex is cut from its inward corner.
        threes = (np.roll(block, 1 - k, 1)[:, :3] for k in range(4))
        turns = np.stack([determinants(edges_of(points, x)) for x in threes])
        turns *= np.sign(turns.sum(axis=0))
        apex = np.where(turns.min(axis=0) <= 0, block[rows, turns.argmin(axis=0)], apex)
    pieces = []
    for corners in faces:
        face = block[:, list(map(int, corners))]
        if len(corners) == 4:
            face = np.take_along_axis(face, (face.argmin(1)[:, None] + np.arange(4)) % 4, 1)
        for base in [face[:, :3], face[:, [0, 2, 3]]] if len(corners) == 4 else [face]:
            pieces.append(np.c_[apex, base])
    cones = np.stack(pieces, axis=1)
    whole: Any = np.diff(np.sort(cones, axis=2), axis=2).all(axis=2)
    whole[~whole.any(axis=1), 0] = True  # A collapsed cell keeps one piece, which is refused.
    return cones[whole], np.nonzero(whole)[0]


def edges_of(points: Array, simplices: Array) -> Array:
    """Return the edges from each simplex's first corner, as (edges, coordinates, simplices)."""
    corners = points.T.take(simplices.T, axis=1)
    return np.asarray(corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)


def cofactors(edges: Array) -> Array:
    """Return the (d, d, s) cofactors of `edges_of`, which are quicker than LAPACK's inverses."""
    if len(edges) < 3:
        return edges[::-1, ::-1] * [[[1], [-1]], [[-1], [1]]] if edges[1:].size else edges**0
    turns = (1, 2), (2, 0), (0, 1)
    rows = ((edges[i], edges[j]) for i, j in turns)
    return np.array([[a[i] * b[j] - a[j] * b[i] for i, j in turns] for a, b in rows])


def determinants(edges: Array) -> Array:
    """Return d! times the signed volume of each simplex, from its `edges_of`."""
    return np.asarray((edges[0] * cofactors(edges)[0]).sum(axis=0))


def hat_gradients(points: Array, simplices: Array) -> Array:
    """Return the (s, d + 1, d) gradient of each corner's hat. In memory s is the last axis."""
    edges = edges_of(points, simplices)
    others = cofactors(edges)
    others /= (edges[0] * others[0]).sum(axis=0)
    whole = np.empty((len(edges), len(edges) + 1, len(simplices))).swapaxes(0, 1)
    whole[0], whole[1:] = -others.sum(axis=0), others
    return whole.transpose(2, 0, 1)


def oriented(points: Array, simplices: Array, parents: Array) -> tuple[Array, Array]:
    """Return the simplices with their corners in positive order, and their volumes."""
    edges = edges_of(points, simplices)
    signed = determinants(edges)
    flat = abs(signed) <= FLAT * np.linalg.norm(edges, axis=1).prod(axis=0)
    if flat.any():
        raise BranchworkError(
            f"Cell {parents[flat.argmax()]} of the mesh is flat: it has no "
            f"{('length', 'area', 'volume')[points.shape[1] - 1]}. Mend or remove it."
        )
    if (signed < 0).any():  # Otherwise the simplices go on sharing the memory of the cells.
        turned = simplices[:, [1, 0, *range(2, simplices.shape[1])]]
        simplices = np.where(signed[:, None] < 0, turned, simplices)
    return simplices, abs(signed) / math.factorial(points.shape[1])


def sides(simplices: Array) -> Array:
    """Return the (simplices · k, k - 1) facets. That at row i·k + j faces corner j of simplex i."""
    k = simplices.shape[1]
    others = np.array([[i for i in range(k) if i != j] for j in range(k)], int)
    return simplices[:, others].reshape(len(simplices) * k, k - 1)


def twins(rows: Array) -> tuple[Array, Array]:
    """Return the pairs of rows, of up to three nodes, that are alike. Three give two pairs."""
    columns, count = np.ascontiguousarray(rows.T, np.int64), int(rows.max(initial=0)) + 1
    keys = [columns.min(axis=0) * count + columns.max(axis=0), columns.sum(axis=0)]
    if 3 * count**3 < 2**63:  # One key sorts several times quicker than two.
        keys = [keys[0] * (3 * count) + keys[1]]
    order = np.lexsort(keys) if keys[1:] else keys[0].argsort()
    same = np.all([np.diff(key[order]) == 0 for key in keys], axis=0)
    return order[:-1][same], order[1:][same]


def open_sides(simplices: Array, parents: Array, volumes: Array) -> Array:
    """Return the rows of `sides` that lie on the boundary, and refuse cells that overlap.

    Two positive simplices lie on opposite sides of their common facet just if they run round it in
    opposite senses. That finds an inverted cell, in whichever sense the user listed its corners.
    """
    facets, k = sides(simplices), simplices.shape[1]
    swaps = sum(facets[:, i] > facets[:, j] for j in range(k - 1) for i in range(j))
    sense = (swaps + np.arange(len(facets)) % k) % 2
    first, second = twins(facets)
    uses = np.bincount(np.r_[first, second], minlength=len(facets))
    wrong = (sense[first] == sense[second]) | (uses[first] > 1)
    if wrong.any():
        suspects, faults = np.unique(np.r_[first[wrong], second[wrong]] // k, return_counts=True)
        worst = suspects[np.lexsort([volumes[suspects], -faults])[0]]
        raise BranchworkError(
            f"Cell {parents[worst]} of the mesh is inverted or listed twice: it overlaps a "
            "neighbour. Mend the mesh there, and list each cell's corners in VTK's order."
        )
    return np.flatnonzero(uses == 0)
