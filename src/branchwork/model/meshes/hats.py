"""From values at a mesh's nodes to the points that were asked for, with the error of that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.data import ragged
from branchwork.errors import BranchworkError
from branchwork.model.meshes.meshing import MeshBatch, Meshing, by_hats, nodes_of
from branchwork.model.scoring.metric import normal_half_width
from branchwork.numerics.arrays import Array
from branchwork.numerics.simplices import Simplices

WHOLE_MARGIN = 4.0  # Slopes at the boundary are one-sided, and show half the curvature or less.


@dataclass(frozen=True, eq=False)
class Hats:
    """The hats of a batch's meshes at its points. A list of one entry serves every sample.

    Attributes:
        elements: The meshes on which the branch gives its values.
        located: The (q, 2, k) located points, or None for the places at which outputs are given.
        points: The (q, d) or (n, q, d) points, or None if they are the model's own.
        counts: Each sample's number of points, if the results are lists.
        nodal: Each sample's (N, c) values, once they are known.
    """

    elements: list[Simplices]
    located: list[Array] | None
    points: Array | None
    counts: list[int]
    nodal: Any = ()

    @classmethod
    def of(
        cls,
        meshing: Meshing,
        given: MeshBatch | None,
        points: Array | None,
        counts: list[int],
        samples: int,
        extrapolate: bool,
    ) -> Hats:
        """Find the points, or else the given meshes' places. Refuse a point outside its mesh."""
        elements = given.elements if given and meshing.own else [meshing.elements]
        theirs, listed = given.elements if given else elements, bool(given and given.listed)
        if points is None:
            places = [x.given.places(meshing.on_cells) for x in theirs]
            counts = list(map(len, places)) * listed
            if meshing.same_cells or (not meshing.own and set(theirs) == set(elements)):
                return cls(elements, None, None, counts)
            points, extrapolate = ragged.padded(places, "the meshes") if listed else places[0], True
            if meshing.own:
                return cls(elements, None, points, counts)
        located: list[Array] = []
        for mesh, where in _paired(elements, points if points.ndim == 3 else [points]):
            found, inside = mesh.locate(where)
            if not (extrapolate or inside.all()):
                k = int(np.argmin(inside))
                raise BranchworkError(
                    f"Point {k}, at ({', '.join(f'{x:.7g}' for x in where[k])}), lies in a hole of "
                    f"the mesh{f' of sample {len(located)}' * (len(elements) > 1)}, or outside it. "
                    "Move it inside, or pass extrapolate=True."
                )
            located.append(found)
        return cls(elements, located, points, counts or [points.shape[-2]] * samples * listed)

    def values(self, nodal: Any) -> Array:
        """Return the (n, q, c) values of each sample's (N, c) nodal ones."""
        if self.located is not None:
            return np.array([by_hats(*pair) for pair in _paired(self.located, nodal)])
        if isinstance(nodal, np.ndarray):
            return nodal[:, : self.elements[0].count]
        own = [values[: mesh.count] for mesh, values in _paired(self.elements, nodal)]
        slots = np.arange(self.points.shape[-2] if self.points is not None else len(own[0]))
        return np.array([x[slots % len(x)] for x in own])

    def patterns(self) -> list[Array]:
        """Return for each sample a (count, c) guess at where its error lies: where it is rough.

        The root tempers it, because an error spreads from where it is made.
        """
        pairs = _paired(self.elements, self.nodal)
        return [np.sqrt(mesh.roughness(values)[: mesh.count]) for mesh, values in pairs]

    def carried(self, fields: Any) -> Array:
        """Carry each sample's (count, c) field, at the places of its outputs, to the points."""
        if self.located is None:
            return self.values(fields)
        found = []
        for points, field in _paired(self.located, fields):
            nodes = nodes_of(points)
            shares = (points[:, 0] + 1e-9) * (nodes < len(field))
            found.append(np.einsum("qk,qkc->qc", shares, field.take(nodes, 0, mode="clip")))
            found[-1] /= shares.sum(axis=1, keepdims=True)
        return np.array(found)

    def half_width(self, coverage: float, whole: bool) -> Array | None:
        """Estimate the (n, q, c) half-width of bars for the error of the hats between the nodes.

        A quadratic differs from its hats by Σ λᵢλⱼ (gᵢ − gⱼ)·(xᵢ − xⱼ) / 2 over the edges ij, where
        λ are the hats and g its gradients. The largest edge's term stands for each, and that sum is
        taken for the standard deviation of a normal error.
        """
        if self.located is None:
            return None
        found = []
        for mesh, points, values in _paired(self.elements, self.located, self.nodal):
            nodes = nodes_of(points)
            slopes, places = mesh.slopes(values)[nodes], mesh.nodes[nodes]
            changes, edges = (x[:, :, None] - x[:, None] for x in (slopes, places))
            bends = np.abs(np.einsum("qijdc,qijd->qijc", changes, edges)).max(axis=(1, 2))
            found.append(bends * (1 - np.sum(points[:, 0] ** 2, axis=1, keepdims=True)) / 4)
        factor = normal_half_width(coverage) * (WHOLE_MARGIN if whole else 1)
        return factor * np.array(found)


def _paired(*lists: Sequence[Any] | Array) -> Iterator[tuple[Any, ...]]:
    """Zip lists, of which those with one entry repeat it."""
    return (tuple(x[k % len(x)] for x in lists) for k in range(max(map(len, lists))))
