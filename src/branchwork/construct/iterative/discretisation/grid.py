"""A tensor grid as finite volumes: a cell round each node, and links between neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems import masks
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import SIDES, Dirichlet

SUBSAMPLES = 8  # along each axis of a cell that a mask may cut


def link_edges(line: Line) -> Array:
    """Return the ends of the links along a line: its nodes, and its far end if it is periodic."""
    return np.append(line.nodes, line.high) if line.periodic else line.nodes


def cell_edges(line: Line) -> Array:
    """Return the edges of the cells round a line's nodes, which lie halfway between those."""
    ends = link_edges(line)
    middles = (ends[1:] + ends[:-1]) / 2
    if line.periodic:
        return np.r_[middles[-1] - line.length, middles]
    return np.r_[line.low, middles, line.high]


@dataclass(frozen=True, eq=False)
class VolumeGrid:
    """The geometry of the finite volumes on a tensor grid, as cut by the problem's mask.

    Arrays over the nodes, or over the links along one axis, are flat and in C order.
    """

    problem: Problem
    lines: tuple[Line, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(len(line.nodes) for line in self.lines)

    @property
    def size(self) -> int:
        """The number of nodes."""
        return math.prod(self.shape)

    @cached_property
    def points(self) -> Array:
        """The (size, d) coordinates of the nodes."""
        return grids.flatten([line.nodes for line in self.lines])

    @property
    def pinned(self) -> bool:
        """Whether there is a mask with values given on its edge."""
        return isinstance(self.problem.sides.get("cut"), Dirichlet)

    def edges(self, along: int | None = None) -> tuple[Array, ...]:
        """Return the edges of the nodes' cells, or of the boxes round the links `along` an axis."""
        return tuple(
            link_edges(line) if k == along else cell_edges(line)
            for k, line in enumerate(self.lines)
        )

    def on(self, side: str) -> Array:
        """Tell for each node whether it lies on a side of the box."""
        axis, end = SIDES[side]
        return self.points[:, axis] == self.lines[axis].nodes[-end]

    def ends(self, axis: int) -> tuple[Array, Array]:
        """Return the first and the second node of each link along an axis."""
        numbers = np.arange(self.size).reshape(self.shape)
        first = np.arange(len(link_edges(self.lines[axis])) - 1)
        return numbers.take(first, axis).ravel(), numbers.take(first + 1, axis, mode="wrap").ravel()

    def across(self, axis: int, first: float | Array, second: float | Array) -> sparse.csr_array:
        """Return the (links, nodes) matrix that weighs each link's `first` and `second` node."""
        eye = sparse.eye_array(self.size, format="csr")
        near, far = (eye[end] for end in self.ends(axis))
        return (near * np.reshape(first, (-1, 1)) + far * np.reshape(second, (-1, 1))).tocsr()

    def lengths(self, axis: int) -> Array:
        """Return the length of each link along an axis."""
        widths = [np.diff(edges) for edges in self.edges(axis)]
        return _outer([w if k == axis else np.ones_like(w) for k, w in enumerate(widths)])

    def areas(self, axis: int) -> Array:
        """Return the open area of the face that each link along an axis crosses."""
        edges = self.edges(axis)
        widths = [np.ones(len(e) - 1) if k == axis else np.diff(e) for k, e in enumerate(edges)]
        counts = [1 if k == axis else 4 * SUBSAMPLES for k in range(len(edges))]
        return _outer(widths) * self._open(edges, counts)

    @cached_property
    def volumes(self) -> Array:
        """The open volume of each node's cell, and at least a thousandth of the whole cell."""
        share = self._open(self.edges(), [SUBSAMPLES] * len(self.lines))
        return _outer([np.diff(edges) for edges in self.edges()]) * np.maximum(share, 1e-3)

    @cached_property
    def inside(self) -> Array:
        """Which nodes the mask keeps."""
        if self.problem.mask is None:
            return np.ones(self.size, bool)
        return masks.keeps(self.problem, self.points.T)

    @property
    def kept(self) -> Array:
        """The same in the shape of the grid, to index (*nodes, ...) values with."""
        return self.inside.reshape(self.shape)

    @cached_property
    def active(self) -> Array:
        """Which nodes have a value. At an open edge, those are all whose cells reach inside."""
        if self.pinned or self.problem.mask is None:
            return self.inside
        return np.any([self.areas(k) @ self.across(k, 1, 1) for k in range(len(self.lines))], 0)

    def crossings(self, axis: int) -> tuple[Array, Array, Array]:
        """Return the links that the mask cuts, the fraction of each at which, and the points."""
        first, second = self.ends(axis)
        cut = np.flatnonzero(self.inside[first] != self.inside[second])
        start = self.points[first[cut]].T
        stride = np.outer(np.eye(len(self.lines))[axis], self.lengths(axis)[cut])
        part = masks.crossing(self.problem, start, stride, 16)
        return cut, part.clip(1e-4, 1 - 1e-4), (start + part * stride).T

    def _open(self, edges: Sequence[Array], counts: Sequence[int]) -> Array | float:
        """Return the share of each box that lies inside a mask with a Neumann or Robin edge."""
        if self.pinned or self.problem.mask is None:
            return 1.0
        return masks.open_fraction(self.problem, *map(masks.cell_samples, edges, counts)).ravel()


def _outer(factors: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, factors).ravel()
