"""Colour maps of values on a mesh, on a grid or at scattered points, and on cuts through them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh

MOST_OUTLINED = 6000  # With more triangles, their edges would hide the colours.
MOST_STRETCH = 8  # A grid that is longer than this for its height has axes of different kinds.
SLAB = 0.05  # The share of their extent within which scattered points count as on a cut.
# The edges on which a plane cuts a tetrahedron whose first 1, 2 or 3 corners lie below it.
CROSSINGS = {
    1: [[(0, 1), (0, 2), (0, 3)]],
    2: [[(0, 2), (0, 3), (1, 3)], [(0, 2), (1, 3), (1, 2)]],
    3: [[(0, 3), (1, 3), (2, 3)]],
}


@dataclass(frozen=True, eq=False)
class Section:
    """A `Section` is a plane of k points, with the values of q points carried to it.

    Attributes:
        points: (k, 2).
        sources: (k, j) the points whose values are averaged, or (t, 1) one for each triangle.
        weights: Their weights, in the same shape.
        triangles: (t, 3) rows of `points`, on a mesh.
        flat: Whether the values belong to the triangles, and not to the points.
    """

    points: Array
    sources: Array
    weights: Array
    triangles: Array | None = None
    flat: bool = False

    @classmethod
    def of(cls, points: Array, mesh: Mesh | None, shown: list[int], through: Array) -> "Section":
        """Return the plane of the two `shown` axes through a point. In 2D it is everything."""
        hidden = [k for k in range(points.shape[1]) if k not in shown]
        if mesh is None:
            reach = 0 if grids.axes_of(points) else SLAB * np.ptp(points[:, hidden], axis=0)
            rows = np.flatnonzero((abs(points - through)[:, hidden] <= reach).all(axis=1))
            return cls(points[rows][:, shown], rows[:, None], np.ones((len(rows), 1)))
        ends, shares = np.arange(len(mesh.points))[:, None], np.ones((len(mesh.points), 1))
        triangles, cells = mesh.simplices, mesh.parents
        if hidden:
            ends, shares, cells = _cut(mesh, hidden[0], through[hidden[0]])
            triangles = np.arange(len(ends)).reshape(-1, 3)
        places = np.einsum("kj,kjd->kd", shares, mesh.points[ends])[:, shown]
        if flat := not np.array_equal(points, mesh.points):
            ends, shares = cells[:, None], np.ones((len(cells), 1))
        return cls(places, ends, shares, triangles, flat)

    @property
    def aspect(self) -> float | None:
        """The height over the width, or None if the axes are not to be drawn to one scale."""
        width, height = np.ptp(self.points, axis=0)
        alike = self.triangles is not None or max(width, height) < MOST_STRETCH * min(width, height)
        return float(height / width) if alike else None

    def carried(self, values: Array) -> Array:
        """Return (q,) values at the section's points, or in its triangles."""
        return np.asarray((values[self.sources] * self.weights).sum(axis=1))

    def draw(self, frame: Any, values: Array, edges: bool = False, **colours: Any) -> Any:
        """Draw (q,) values in a frame of Matplotlib, with the mesh's `edges` if they are few."""
        values, colours = self.carried(values), colours | {"rasterized": True}
        frame.set(aspect="equal" if self.aspect else "auto")
        if self.triangles is None:
            if axes := grids.axes_of(self.points):
                return frame.pcolormesh(*axes, values.reshape(*map(len, axes)).T, **colours)
            return frame.scatter(*self.points.T, c=values, s=12, **colours)
        frame.margins(0)
        if edges and len(self.triangles) <= MOST_OUTLINED:
            frame.triplot(*self.points.T, self.triangles, color="w", lw=0.3, alpha=0.5, zorder=2)
        where: Any = (*self.points.T, self.triangles)
        if self.flat:
            return frame.tripcolor(*where, facecolors=values, **colours)
        return frame.tripcolor(*where, values, shading="gouraud", **colours)


def _cut(mesh: Mesh, axis: int, level: float) -> tuple[Array, Array, Array]:
    """Cut tetrahedra by a plane, into t triangles.

    Returns:
        The (3t, 2) ends of the edge on which each corner lies, their weights, and the (t,) cells.
    """
    heights = mesh.points[:, axis] - level
    below = heights < 0 if heights.min() < 0 else heights <= 0
    corners = np.take_along_axis(mesh.simplices, np.argsort(~below[mesh.simplices], axis=1), 1)
    counts, ends, cells = below[corners].sum(axis=1), [], []
    for count, triangles in CROSSINGS.items():
        ends.append(corners[counts == count][:, triangles].reshape(-1, 2))
        cells.append(np.repeat(mesh.parents[counts == count], len(triangles)))
    distances = abs(heights[np.vstack(ends)])
    return np.vstack(ends), 1 - distances / distances.sum(axis=1, keepdims=True), np.hstack(cells)
