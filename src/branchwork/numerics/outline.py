"""The boundary of a mesh: its facets, the parts that they form, and like parts of two meshes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from branchwork.numerics import cells
from branchwork.numerics.arrays import Array

CORNER_DEGREES = 35  # A circle of 11 segments is still smooth, and a chamfer of 45° is a corner.
MOST_PARTS = 16  # A staircase has a corner at each step, and each part costs a branch weights.
SIDES = {
    1: ("left", "right"),
    2: ("left", "right", "bottom", "top"),
    3: ("left", "right", "front", "back", "bottom", "top"),
}
REST = "rest"


@dataclass(frozen=True, eq=False)
class Outline:
    """The boundary facets of a mesh of simplices: points in 1D, segments in 2D, triangles in 3D.

    Attributes:
        facets: (f, d) nodes.
        simplices: (f,) the simplex that each bounds.
        centres: (f, d).
        normals: (f, d) of unit length, pointing out of the mesh.
        areas: (f,) lengths in 2D, and ones in 1D.
    """

    facets: Array
    simplices: Array
    centres: Array
    normals: Array
    areas: Array

    @classmethod
    def of(cls, points: Array, simplices: Array, volumes: Array, rows: Array) -> "Outline":
        """Return the outline that consists of these `rows` of `cells.sides(simplices)`."""
        d, index = points.shape[1], np.arange(len(rows))
        owners, facing = np.divmod(rows, d + 1)
        # The hat of the corner that faces a facet falls towards it, by 1 over the height.
        inward = cells.hat_gradients(points, simplices[owners])[index, facing]
        steepness = np.linalg.norm(inward, axis=1)
        facets = cells.sides(simplices[owners])[index * (d + 1) + facing]
        normals, areas = -inward / steepness[:, None], d * volumes[owners] * steepness
        return cls(facets, owners, points[facets].mean(axis=1), normals, areas)

    @cached_property
    def holes(self) -> Array:
        """For each facet, the number of the hole that it bounds, from 1, or 0 on the outside."""
        loops = self._joined[0]
        flux = np.sum((self.centres - self.centres[0]) * self.normals, axis=1) * self.areas
        inner = (np.bincount(loops, flux) < 0) & (self.facets.shape[1] > 1)  # d times the volume
        return (np.cumsum(inner) * inner)[loops]

    @cached_property
    def parts(self) -> dict[str, Array]:
        """The facets of each hole, and of each stretch of the outside between corners.

        A stretch is named for the side that it faces, or "wall" if it curves a long way round.
        """
        found = []
        for member, mean in zip(*(x[:MOST_PARTS] for x in self._stretches), strict=True):
            rows, (centre, normal) = np.flatnonzero(member), np.split(mean[:-1], 2)
            axis = int(np.argmax(abs(normal).round(6)))
            side = SIDES[len(normal)][2 * axis + int(normal[axis] > 0)]
            name = "hole" if self.holes[rows[0]] else side if normal @ normal > 0.25 else "wall"
            found.append((name, tuple(centre.round(6)), rows))
        parts: dict[str, Array] = {}
        for name, _, rows in sorted(found, key=lambda part: part[:2]):
            earlier = sum(other.split()[0] == name for other in parts)
            parts[f"{name} {earlier + 1}" if earlier else name] = rows
        return self.completed(parts)

    def completed(self, parts: dict[str, Array]) -> dict[str, Array]:
        """Return the parts with one more, "rest", if some facets belong to none."""
        rest = np.flatnonzero(~self._members(parts).any(axis=0))
        return parts | {REST: np.union1d(rest, parts.get(REST, rest))} if len(rest) else parts

    def parts_like(self, other: "Outline", theirs: dict[str, Array]) -> dict[str, Array]:
        """Return the facets that correspond to each part of another outline, which may be none.

        If corners and holes cut both outlines into as many stretches, these are paired by their
        place and direction. A facet then takes the parts of the most similar one in its partner.
        """
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial import KDTree

        (own, here), (partners, there) = self._stretches, other._stretches
        if len(own) != len(partners):
            (own, here), (partners, there) = (
                x._with_means(np.ones((1, len(x.facets)), bool)) for x in (self, other)
            )
        nearest, members = np.zeros(len(self.facets), int), other._members(theirs)
        for i, j in zip(*linear_sum_assignment(((here[:, None] - there) ** 2).sum(2)), strict=True):
            rows = partners[j].nonzero()[0]
            nearest[own[i]] = rows[0]
            if (members[:, rows] != members[:, rows[:1]]).any():
                tree = KDTree(other._traits[rows] - there[j])
                nearest[own[i]] = rows[tree.query(self._traits[own[i]] - here[i])[1]]
        return {name: x.nonzero()[0] for name, x in zip(theirs, members[:, nearest], strict=True)}

    @cached_property
    def _stretches(self) -> tuple[Array, Array]:
        """The holes and the smooth stretches `_with_means`: the largest first, then the rest."""
        labels = np.where(self.holes, self.holes.max() - self.holes, self._joined[1])
        ranks = np.argsort(np.argsort(-np.bincount(labels, self.areas), kind="stable"))
        ranks = np.minimum(ranks[labels], MOST_PARTS)
        return self._with_means(ranks == np.arange(ranks.max() + 1)[:, None])

    def _with_means(self, members: Array) -> tuple[Array, Array]:
        """Return the (sets, f) flags of some sets of facets, and the mean `_traits` of each."""
        weights = members * self.areas
        return members, weights @ self._traits / weights.sum(axis=1, keepdims=True)

    def _members(self, parts: dict[str, Array]) -> Array:
        """(parts, f) flags for the facets of each part."""
        return np.array([np.bincount(x, minlength=len(self.facets)) > 0 for x in parts.values()])

    @cached_property
    def _traits(self) -> Array:
        """Each facet's place in the bounding box, its normal, and a weighty mark for holes."""
        place = (self.centres - self.centres.min(axis=0)) / np.ptp(self.centres, axis=0)
        return np.hstack([place, self.normals, 4.0 * (self.holes[:, None] > 0)])

    @cached_property
    def _joined(self) -> Array:
        """(2, f) labels of the sets of facets that hang together: at all, and without a corner.

        One search finds both, in two copies of the facets. So the second labels follow the first.
        """
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        count, d = self.facets.shape
        if d == 1:
            return np.arange(2 * count).reshape(2, count)
        pairs = np.array(cells.twins(cells.sides(self.facets))) // d
        cosines = np.einsum("fd,fd->f", *self.normals[pairs])
        smooth = cosines >= np.cos(np.radians(CORNER_DEGREES)) - 1e-9
        pairs = np.hstack([pairs, pairs[:, smooth] + count])
        first, second = pairs[:, pairs[0].argsort()].astype(np.int32, "C")
        starts = first.searchsorted(np.arange(2 * count + 1)).astype(np.int32)
        links = csr_array((np.ones(len(first)), second, starts), (2 * count,) * 2)
        return np.asarray(connected_components(links, directed=False)[1].reshape(2, count))
