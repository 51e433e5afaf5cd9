"""Linear finite elements on triangles and tetrahedra: hats, their integrals, and their modes.

There are N nodes in d dimensions, and C cells with k = d + 1 corners each. The hat of a node is 1
there, 0 at all other nodes, and linear in each cell. Every array is computed on first use.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array, Matrix, slices
from branchwork.numerics.cells import hat_gradients, sides, twins
from branchwork.numerics.mesh import Mesh

# A point this share of a cell's width outside it still counts as inside. The nodes of a finer mesh
# lie about so far beyond the chords of a curved boundary that turns by 45° at each node.
OVERHANG = 0.1
CANDIDATES = 4, 32, 256  # The cells with the nearest centres, tried in turn to find a point.
MOST_PAIRS = 2**18  # of a point and a cell, tested at once
DENSE_NODES = 300  # Up to here a dense eigensolver is the quicker.


@dataclass(frozen=True, eq=False)
class Simplices:
    """The linear elements of a mesh.

    Args:
        given: The mesh.
        parts: The names of the P parts of its boundary, in the order that arrays follow.
        centred: Make the centre of each cell a node, so that data on cells is data on nodes. The
            centres are the first nodes, and each is joined to the facets of its cell.
    """

    given: Mesh
    parts: tuple[str, ...] = ()
    centred: bool = False

    @cached_property
    def mesh(self) -> Mesh:
        """The mesh whose nodes and simplices these are."""
        mesh, count = self.given, self.count
        if not self.centred:
            return mesh
        faces, owners = sides(mesh.simplices), mesh.parents.repeat(mesh.dimension + 1)
        first, second = twins(faces)
        inner = np.r_[first, second][np.tile(owners[first] == owners[second], 2)]
        cones = np.delete(np.c_[owners, faces + count], inner, axis=0)
        parts = {name: nodes + count for name, nodes in mesh.boundaries.items()}
        return Mesh(np.r_[mesh.centres, mesh.points], cones, parts)

    @property
    def count(self) -> int:
        """The number of nodes, from the first, at which outputs are given."""
        return len(self.given.places(self.centred))

    @property
    def nodes(self) -> Array:
        """The (N, d) coordinates."""
        return self.mesh.points

    @property
    def cells(self) -> Array:
        """The (C, k) corners."""
        return self.mesh.simplices

    @property
    def volumes(self) -> Array:
        """The (C,) areas or volumes of the cells."""
        return self.mesh.volumes

    @property
    def dimension(self) -> int:
        """The number d of coordinates."""
        return int(self.nodes.shape[1])

    @property
    def real(self) -> Array:
        """(N,) ones, which tell the nodes from any padding that follows them."""
        return np.ones(len(self.nodes))

    @property
    def gradients(self) -> Array:
        """The (C, k, d) gradient of each corner's hat within each cell. They are large to keep."""
        return hat_gradients(self.nodes, self.cells)

    @cached_property
    def weights(self) -> Array:
        """The (N,) integrals of the hats, which are the lumped masses."""
        return self._lumped(self.cells, self.volumes)

    @property
    def facets(self) -> Array:
        """The (F, d) nodes of the edges or triangles that make up the boundary."""
        return self.mesh.outline.facets

    @cached_property
    def facet_normals(self) -> Array:
        """The (F, d) inward normals, each as long as its facet is large."""
        return np.asarray(-self.mesh.outline.normals * self.mesh.outline.areas[:, None])

    @property
    def part_facets(self) -> list[Array]:
        """The rows of `facets` in each part."""
        return [self.mesh.parts.get(name, np.zeros(0, int)) for name in self.parts]

    @cached_property
    def facet_parts(self) -> Array:
        """The (F,) place in `parts` of the smallest part that has each facet, or else −1."""
        found = np.full(len(self.facets), -1)
        for place, rows in sorted(enumerate(self.part_facets), key=lambda x: -len(x[1])):
            found[rows] = place
        return found

    @cached_property
    def part_weights(self) -> Array:
        """The (P, N) integrals of the hats over each part of the boundary."""
        areas = self.mesh.outline.areas
        return np.array([self._lumped(self.facets[x], areas[x]) for x in self.part_facets])

    @property
    def pairs(self) -> Array:
        """The (Q, 2) ends of the unknowns of quadratic elements: nodes twice over, then edges."""
        return np.stack(np.divmod(self._pair_numbers[0], len(self.nodes)), 1)[:, ::-1].cumsum(1)

    @property
    def cell_pairs(self) -> Array:
        """The (C, k (k + 1) / 2) rows of `pairs` in each cell: its corners, then its edges."""
        return np.c_[self.cells, self._pair_numbers[1]]

    @property
    def pair_areas(self) -> Array:
        """The (P, Q) area of the facets of each part that meet at each edge. It is 0 at a node."""
        known, d = self._pair_numbers[0], self.dimension
        rows = np.searchsorted(known, self._edge_keys(self.facets))
        areas = self.mesh.outline.areas[:, None].repeat(d * (d - 1) // 2, 1)
        return np.array(
            [np.bincount(rows[x].ravel(), areas[x].ravel(), len(known)) for x in self.part_facets]
        )

    @cached_property
    def _pair_numbers(self) -> tuple[Array, Array]:
        """The sorted keys of the nodes and the edges, and the place of each cell's edges there."""
        keys, places = np.unique(self._edge_keys(self.cells), return_inverse=True)
        return np.r_[np.arange(len(self.nodes)), keys], places + len(self.nodes)

    def _edge_keys(self, corners: Array) -> Array:
        """The edge between nodes i < j has the key (j − i) N + i."""
        i, j = (corners[:, x].astype(np.int64) for x in np.triu_indices(corners.shape[1], 1))
        return np.asarray(abs(j - i) * len(self.nodes) + np.minimum(i, j))

    @property
    def distances(self) -> Array:
        """The (P, N) distance of each node from each part."""
        return np.asarray(np.linalg.norm(self._offsets, axis=1))

    @property
    def directions(self) -> Array:
        """The (P, d, N) unit vectors away from each part. On it they are its inward normals."""
        vectors = self._offsets.copy()
        for part, rows in zip(vectors, self.part_facets, strict=True):
            part += [self._lumped(self.facets[rows], x) for x in self.facet_normals[rows].T]
        return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300))

    @cached_property
    def _offsets(self) -> Array:
        """(P, d, N) vectors to each node from its foot on the facet with the nearest centre."""
        from scipy.spatial import KDTree

        offsets = np.zeros((len(self.parts), *self.nodes.T.shape))
        for place, rows in enumerate(self.part_facets):
            if not len(rows):
                continue
            corners = self.nodes[self.facets[rows]]
            duals = np.linalg.pinv(corners[:, 1:] - corners[:, :1])
            near = KDTree(corners.mean(axis=1)).query(self.nodes)[1]
            along = np.einsum("nd,ndk->nk", self.nodes - corners[near, 0], duals[near])
            shares = _within(np.c_[1 - along.sum(axis=1), along])
            away = self.nodes - np.einsum("nk,nkd->nd", shares, corners[near])
            offsets[place] = away.T * (self.part_weights[place] == 0)
        return offsets

    def modes(self, count: int) -> tuple[Array, Array]:
        """Return the (count,) lowest λ of −Δφ = λφ with no flux, and the φ as (count, N).

        Each φ has a mean square of 1. A mesh with too few nodes gets zeros for the rest.
        """
        if count not in self._modes:
            from scipy import linalg, sparse
            from scipy.sparse.linalg import eigsh

            size, root = len(self.nodes), np.sqrt(self.weights + 1e-300)
            scaled = self.gradients / root[self.cells, None]
            local = np.einsum("cid,cjd->cij", scaled * self.volumes[:, None, None], scaled)
            rows, columns = np.broadcast_arrays(self.cells[:, :, None], self.cells[:, None])
            matrix = sparse.csc_array((local.ravel(), (rows.ravel(), columns.ravel())), (size,) * 2)
            if size <= max(DENSE_NODES, 2 * count):
                wanted = 0, min(count, size) - 1
                values, vectors = linalg.eigh(matrix.toarray(), subset_by_index=wanted)
            else:
                shift, start = -(np.ptp(self.nodes) ** -2.0), np.cos(np.arange(size) ** 2.0)
                values, vectors = eigsh(matrix, count, sigma=shift, v0=start, tol=1e-6)
            vectors, lacking = vectors.T / root * np.linalg.norm(root), (0, count - len(values))
            values = np.pad(values.clip(min=0), lacking, "edge")
            self._modes[count] = values, np.pad(vectors, (lacking, (0, 0)))
        return self._modes[count]

    @cached_property
    def _modes(self) -> dict[int, tuple[Array, Array]]:
        return {}

    def to_nodes(self, on_cells: bool) -> Matrix | None:
        """Return the sparse map to all nodes from the given mesh's cells or nodes, if needed.

        A corner takes the mean of its cells by their volumes, and a centre that of its corners.
        """
        from scipy import sparse

        if not (on_cells or self.centred):
            return None
        mesh, k = self.given, self.dimension + 1
        places = mesh.simplices.ravel(), mesh.parents.repeat(k)
        touching = sparse.csr_array((mesh.volumes.repeat(k), places))
        means = touching if on_cells else touching.T.sign()
        means = sparse.diags_array(1 / means.sum(axis=1)) @ means
        blocks = [sparse.eye_array(means.shape[1])] * self.centred + [means]
        return sparse.vstack(blocks if on_cells else blocks[::-1], format="csr")

    def at_nodes(self, values: Array, on_cells: bool) -> Array:
        """Return (places, c) values as (N, c). Any padding after the places is dropped."""
        values, matrix = values[: len(self.given.places(on_cells))], self.to_nodes(on_cells)
        return values if matrix is None else np.asarray(matrix @ values)

    def slopes(self, values: Array) -> Array:
        """Return the (N, d, c) gradients of (N, c) values: the cells' means, by their volumes."""
        inner = np.einsum("ckd,ckv->dvc", self.gradients, values[self.cells]) * self.volumes
        sums = [[self._lumped(self.cells, x) for x in row] for row in inner]
        return np.asarray(sums / self.weights).transpose(2, 0, 1)

    def roughness(self, values: Array) -> Array:
        """Return the (N, c) size of what planes with the smoothed `slopes` miss round each node."""
        corners, places = values[self.cells], self.nodes[self.cells]
        slopes = self.slopes(values)[self.cells].mean(axis=1)
        misses = (corners - (places - places[:, :1]) @ slopes).std(axis=1).T * self.volumes
        return np.asarray([self._lumped(self.cells, x) / self.weights for x in misses]).T

    @cached_property
    def located_nodes(self) -> Array:
        """The nodes as `locate` would give them."""
        found = np.zeros((len(self.nodes), 2, self.dimension + 1))
        found[:, 0, 0], found[:, 1] = 1, np.arange(len(found))[:, None]
        return found

    def locate(self, points: Array) -> tuple[Array, Array]:
        """Return (q, d) points as (q, 2, k) located ones, and whether each is inside the mesh.

        A located point is the values of the k hats that are not zero there, and their nodes. A
        point outside the mesh takes those of a point on the boundary nearby.
        """
        hats, cells = np.zeros((len(points), self.dimension + 1)), np.zeros(len(points), int)
        beyond, pending = np.full(len(points), np.inf), np.arange(len(points))
        for most in (*CANDIDATES, len(self.cells)):
            most = min(most, len(self.cells))
            for rows in (pending[x] for x in slices(len(pending), most, MOST_PAIRS)):
                near = self._centres.query(points[rows], range(1, most + 1))[1]
                away = points[rows, None] - self.nodes[self.cells[near, 0]]
                slopes = hat_gradients(self.nodes, self.cells[near.ravel()])
                found = np.einsum(
                    "qckd,qcd->qck", slopes.reshape(*near.shape, *slopes.shape[1:]), away
                )
                found[..., 0] += 1
                feet = np.einsum("qck,qckd->qcd", _within(found), self.nodes[self.cells[near]])
                gaps = np.linalg.norm(points[rows, None] - feet, axis=2)
                best = np.arange(len(rows)), gaps.argmin(axis=1)
                hats[rows], cells[rows] = _within(found[best]), near[best]
                beyond[rows] = gaps[best] / self._widths[near[best]]
            # Only a cell far larger than its neighbours can have escaped the last of CANDIDATES.
            pending = pending[beyond[pending] > (OVERHANG if most > CANDIDATES[0] else 1e-9)]
            if most >= CANDIDATES[-1] and len(pending) * len(self.cells) > 16 * MOST_PAIRS:
                break
        return np.stack([hats, self.cells[cells]], axis=1), beyond <= OVERHANG

    @cached_property
    def _centres(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.nodes[self.cells].mean(axis=1), balanced_tree=False)

    @cached_property
    def _widths(self) -> Array:
        return np.asarray(np.ptp(self.nodes[self.cells], axis=1).max(axis=1))

    def _lumped(self, corners: Array, amounts: Array) -> Array:
        """Share each of some amounts equally among its corners, and add them up at the nodes."""
        count = corners.shape[1]
        return np.bincount(corners.ravel(), amounts.repeat(count) / count, len(self.nodes))


def _within(hats: Array) -> Array:
    """Make barycentric coordinates those of a point of the simplex."""
    hats = hats.clip(min=0)
    return np.asarray(hats / hats.sum(axis=-1, keepdims=True))
