"""The `Mesh`: nodes, the cells between them, and the named parts of their boundary."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array, as_numbers
from branchwork.numerics.cells import KINDS, in_vtk_order, open_sides, oriented, split
from branchwork.numerics.outline import Outline

CONSTANT = 1e-12  # A coordinate that varies by less than this share of the mesh's size is constant.


class Mesh:
    """A mesh of triangles or quadrilaterals in a plane, or of tetrahedra or hexahedra in space.

    Args:
        points: (nodes, d) coordinates. A constant column is dropped.
        cells: (cells, corners) node indices, from 0. A mesh of several kinds is a list with one
            such array for each, and may also hold wedges and pyramids. Segments make a mesh in 1D.
        boundaries: The node indices of each part of the boundary, by name. What they leave over is
            called "rest". If they are left out, each hole is a part, and so is each stretch of the
            outside between corners.

    Attributes:
        blocks: The cells as one array for each kind. Cells are numbered through all of them.
        simplices: (s, d + 1) triangles or tetrahedra that fill the cells, positively oriented.
        parents: (s,) the cell that each simplex belongs to, in increasing order.
        volumes: (s,) the area or volume of each simplex.
        outline: The boundary facets of the simplices, with their normals and areas.
        dropped: The value of each constant column of the given points, by its index.
        named: Whether the boundaries were given, and not found.

    Example:
        >>> import branchwork as bw
        >>> square = bw.Mesh([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1, 2], [0, 2, 3]])
        >>> square
        <Mesh of 4 nodes and 2 cells (triangle) in 2D>
        >>> square.boundaries["left"]
        array([0, 3])
    """

    def __init__(
        self, points: Any, cells: Any, boundaries: Mapping[str, Any] | None = None
    ) -> None:
        self.points, self.dropped = _as_points(points)
        self.blocks = _as_blocks(cells, self.points)
        pieces = [split(self.points, block) for block in self.blocks]
        starts = np.cumsum([0, *map(len, self.blocks)])
        self.parents = np.concatenate([x[1] + k for x, k in zip(pieces, starts, strict=False)])
        simplices = np.concatenate([x[0] for x in pieces]) if pieces[1:] else pieces[0][0]
        self.simplices, self.volumes = oriented(self.points, simplices, self.parents)
        rows = open_sides(self.simplices, self.parents, self.volumes)
        self.outline = Outline.of(self.points, self.simplices, self.volumes, rows)
        if not isinstance(boundaries, Mapping | None):
            raise BranchworkError("Give the boundaries as a dict of node indices by name.")
        self.named = bool(boundaries)
        self._given = {
            str(name): _as_nodes(nodes, len(self.points), f"the boundary {name!r}")
            for name, nodes in (boundaries or {}).items()
        }

    @property
    def dimension(self) -> int:
        """The number of coordinates."""
        return self.points.shape[1]

    @property
    def cells(self) -> Any:
        """The cells as (cells, corners), or a list of such arrays if there are several kinds."""
        return self.blocks[0] if len(self.blocks) == 1 else list(self.blocks)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kind of each block, as meshio names it: "triangle", "quad", "tetra" and so on."""
        return tuple(KINDS[self.dimension, block.shape[1]].name for block in self.blocks)

    @cached_property
    def centres(self) -> Array:
        """The (cells, d) mean of each cell's corners, where data on cells is taken to lie."""
        return np.concatenate([self.points[block].mean(axis=1) for block in self.blocks])

    @cached_property
    def parts(self) -> dict[str, Array]:
        """The rows of `outline.facets` in each part of the boundary, by name.

        A facet belongs to a given part if all its nodes do. Every facet is in some part.
        """
        if not self._given:
            return self.outline.parts
        flags = {k: np.bincount(x, minlength=len(self.points)) for k, x in self._given.items()}
        inside = {k: x[self.outline.facets].all(axis=1) for k, x in flags.items()}
        return self.outline.completed({k: np.flatnonzero(inside[k]) for k in sorted(inside)})

    @cached_property
    def boundaries(self) -> dict[str, Array]:
        """The nodes of each part of the boundary, by name. Parts share the nodes between them."""
        return {k: np.unique(self.outline.facets[x]) for k, x in self.parts.items()} | self._given

    def places(self, on_cells: bool) -> Array:
        """Return where data lies: the centres of the cells, or the nodes."""
        return self.centres if on_cells else self.points

    def shares_cells(self, other: Mesh) -> bool:
        """Return whether another mesh has the same cells, though its nodes may lie elsewhere."""
        alike = self.kinds == other.kinds
        return alike and all(map(np.array_equal, self.blocks, other.blocks))

    def same_as(self, other: Mesh) -> bool:
        """Return whether another mesh has the same nodes and the same cells."""
        return self is other or (
            np.array_equal(self.points, other.points) and self.shares_cells(other)
        )

    def matched(self, reference: Mesh) -> Mesh:
        """Return this mesh with the parts of `reference`, under the same names and in that order.

        Names that both meshes were given are trusted. Otherwise parts are matched by their place
        and direction. A part that has no counterpart here is empty.
        """
        if self.dimension != reference.dimension:
            raise BranchworkError(
                f"A mesh in {self.dimension}D is among meshes in {reference.dimension}D. "
                "Give meshes of one dimension."
            )
        if self.named and reference.named:
            if self.parts.keys() != reference.parts.keys():
                raise BranchworkError(
                    f"A mesh has the boundaries {', '.join(self.parts)}, where others have "
                    f"{', '.join(reference.parts)}. Name the boundaries of all meshes alike."
                )
            return self
        if self.same_as(reference):
            return reference
        if self.shares_cells(reference):
            return self.with_boundaries(reference.boundaries, reference.named)
        parts = self.outline.parts_like(reference.outline, reference.parts)
        nodes = {name: np.unique(self.outline.facets[rows]) for name, rows in parts.items()}
        return self.with_boundaries(nodes, reference.named)

    def with_boundaries(self, nodes: dict[str, Array], named: bool = True) -> Mesh:
        """Return this mesh with other parts, given by their sorted nodes."""
        other = copy.copy(self)
        for cached in "parts", "boundaries":
            vars(other).pop(cached, None)
        other._given, other.named = nodes, named
        return other

    def __repr__(self) -> str:
        return (
            f"<Mesh of {len(self.points):,} nodes and {sum(map(len, self.blocks)):,} cells "
            f"({', '.join(dict.fromkeys(self.kinds))}) in {self.dimension}D>"
        )


def matched(meshes: Sequence[Mesh], names: Sequence[str] = ()) -> tuple[Mesh, ...]:
    """Return the meshes with the same parts, those of a typical one. Errors use their `names`."""
    names = names or [f"The mesh of sample {k}" for k in range(len(meshes))]
    usual = np.bincount([mesh.dimension for mesh in meshes]).argmax()
    pool = [mesh for mesh in meshes if mesh.dimension == usual]
    pool = [mesh for mesh in pool if mesh.named] or pool
    fewest = min(mesh.outline.holes.max() for mesh in pool)  # So that no part is empty.
    pool = sorted((x for x in pool if x.outline.holes.max() == fewest), key=lambda x: len(x.parts))
    reference = next(x for x in pool if len(x.parts) == len(pool[len(pool) // 2].parts))
    found = []
    for name, mesh in zip(names, meshes, strict=True):
        try:
            found.append(mesh if mesh is reference else mesh.matched(reference))
        except BranchworkError as error:
            raise BranchworkError(f"{name} does not fit. {error}") from None
    return tuple(found)


def packed(meshes: Sequence[Mesh]) -> tuple[list[Any], Array, Array]:
    """Return meshes for a file: a layout that JSON can hold, all coordinates, and all indices."""
    layout = [
        {
            "points": mesh.points.shape,
            "cells": [block.shape for block in mesh.blocks],
            "boundaries": [(name, len(nodes)) for name, nodes in mesh.boundaries.items()],
            "named": mesh.named,
            "dropped": list(mesh.dropped.items()),
        }
        for mesh in meshes
    ]
    indices = [x.ravel() for mesh in meshes for x in (*mesh.blocks, *mesh.boundaries.values())]
    coordinates = np.concatenate([mesh.points.ravel() for mesh in meshes])
    return layout, coordinates, np.concatenate(indices).astype(np.int32)


def unpacked(layout: Sequence[Any], coordinates: Array, indices: Array) -> list[Mesh]:
    """Return the meshes that `packed` was given. They are checked as new ones are."""
    left, meshes = [coordinates, indices], []

    def take(source: int, *shape: int) -> Array:
        taken, left[source] = np.split(left[source], [math.prod(shape)])
        return taken.reshape(shape)

    for entry in layout:
        points, blocks = take(0, *entry["points"]), [take(1, *shape) for shape in entry["cells"]]
        mesh = Mesh(points, blocks, {name: take(1, count) for name, count in entry["boundaries"]})
        mesh.named, mesh.dropped = bool(entry["named"]), dict(entry["dropped"])
        meshes.append(mesh)
    return meshes


def _as_points(given: Any) -> tuple[Array, dict[int, float]]:
    points = as_numbers(given, "the points of the mesh")
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not 1 <= points.shape[1] <= 3 or len(points) < 2:
        raise BranchworkError(
            f"The points of the mesh have shape {points.shape}. Give them as (nodes, d), with d "
            "up to 3. If each row is a coordinate, transpose them, and the cells too."
        )
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        raise BranchworkError(f"Node {finite.argmin()} of the mesh is NaN or infinite. Mend it.")
    spans = np.ptp(points, axis=0)
    constant = spans <= CONSTANT * spans.max()
    dropped = {int(k): float(points[0, k]) for k in np.flatnonzero(constant)}
    return np.ascontiguousarray(points[:, ~constant]), dropped


def _as_blocks(cells: Any, points: Array) -> tuple[Array, ...]:
    listed = isinstance(cells, list | tuple) and len(cells) and np.ndim(cells[0]) == 2
    d, blocks = points.shape[1], []
    for given in cells if listed else [cells]:
        block = _as_indices(given, len(points), "the cells")
        if block.ndim != 2 or not len(block) or (d, block.shape[1]) not in KINDS:
            kinds = ", ".join(f"{k} for a {x.name}" for (n, k), x in KINDS.items() if n == d)
            raise BranchworkError(
                f"The cells have shape {block.shape}, and the points span {d} dimensions. Give one "
                f"row of corners for each cell ({kinds or 'and distinct points'}). Cells must fill "
                "a region: a curved surface, or cells of mixed dimensions, make no mesh."
            )
        blocks.append(in_vtk_order(points, block))
    used = np.bincount(np.concatenate(blocks, axis=None), minlength=len(points))
    if not used.all():
        raise BranchworkError(
            f"Node {used.argmin()} of the mesh belongs to no cell. Remove such nodes, and their "
            "values, and number the others from 0."
        )
    return tuple(blocks)


def _as_nodes(given: Any, count: int, what: str) -> Array:
    mask = np.shape(given) == (count,) and np.asarray(given).dtype == bool
    return np.flatnonzero(given) if mask else np.unique(_as_indices(given, count, what))


def _as_indices(given: Any, count: int, what: str) -> Array:
    numbers = as_numbers(given, what)
    wrong = ~((numbers >= 0) & (numbers < count) & (numbers == numbers.round()))
    if wrong.any():
        raise BranchworkError(
            f"Found the index {numbers[wrong][0]:.15g} in {what}, and the mesh has {count} nodes. "
            f"Give whole numbers from 0 to {count - 1}; if they count from 1, subtract 1."
        )
    return numbers.astype(np.int64)
