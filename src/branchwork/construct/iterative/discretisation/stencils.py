"""The (2d + 1)-point finite-volume scheme, as a sum of terms out · (coefficient ∘ operand · state).

The state holds the unknowns, and after them the boundary data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from branchwork.construct.iterative.discretisation.grid import VolumeGrid
from branchwork.construct.iterative.discretisation.sites import CoefficientSites
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import SPACE
from branchwork.problems.boundaries import SIDES, Dirichlet

BAND = 3  # cells beyond a mask's edge into which the solution is continued


def diagonal(values: Array) -> Any:
    """Return the sparse diagonal matrix with these values."""
    return sparse.diags_array(np.asarray(values, float), format="csr")


@dataclass(frozen=True, eq=False)
class StencilTerm:
    """One term out · (coefficient ∘ operand · state) of the scheme.

    The coefficient is the slot `name` at `sites`. `operand` is a sparse (sites, state) matrix and
    `out` a sparse (unknowns, sites) one. `kind` is an axis for a diffusive flux, or else "links",
    "walls" or "cells".
    """

    name: str
    kind: str
    sites: CoefficientSites
    operand: Any
    out: Any

    @property
    def key(self) -> tuple[str, str]:
        """The name and the kind, which identify the term on every grid."""
        return self.name, self.kind


class Stencils:
    """The scheme's `terms` on one grid.

    `free` lists the nodes that are unknowns, and `cells` are their sites. `data` gives the sites of
    each side's values, in the state's order. `nodal` is the (nodes, state) map to the value at
    every node. The terms are first written for a full state, with a value of the solution and one
    of every side's data at each node, and then cut down to what is used.
    """

    def __init__(self, grid: VolumeGrid) -> None:
        self.grid, self.problem = grid, grid.problem
        self._blocks = ["solution", *self.problem.sides]
        free, self._values = grid.active, 0 * self._block("solution")
        for side, condition in self.problem.sides.items():
            if side in SIDES and isinstance(condition, Dirichlet):
                self._values += diagonal(free & grid.on(side)) @ self._block(side)
                free = free & ~grid.on(side)
        self._values += diagonal(free) @ self._block("solution")
        self.free = np.flatnonzero(free)
        self.cells = CoefficientSites(grid.edges(), True, self.free)

        terms = [term for term in self._terms() if self.problem.slots[term.name].constant != 0]
        terms, nodal = [self._on_free_nodes(term) for term in terms], self._continued()
        readers = sparse.vstack([nodal, *(term.operand for term in terms)])
        used = (abs(readers).sum(axis=0) > 0).reshape(len(self._blocks), -1)
        used[0] = free
        nonzero = [self.problem.slots[side].constant != 0 for side in self.problem.sides]
        used[1:] &= np.array(nonzero, bool)[:, None]
        self.data = {
            side: self._at_nodes(np.flatnonzero(where))
            for side, where in zip(self.problem.sides, used[1:], strict=True)
            if where.any()
        }
        self.nodal = nodal[:, used.ravel()]
        terms = [replace(term, operand=term.operand[:, used.ravel()]) for term in terms]
        self.terms = [self._on_free_nodes(term, again=True) for term in terms if term.operand.nnz]

    def _terms(self) -> Iterator[StencilTerm]:
        grid, every = self.grid, np.arange(self.grid.size)
        cells, per_volume = CoefficientSites(grid.edges(), True, every), diagonal(1 / grid.volumes)
        nodes, identity = self._at_nodes(every), diagonal(np.ones(grid.size))
        for k, flow in enumerate(self.problem.velocities):
            out = per_volume @ grid.across(k, -1, 1).T @ diagonal(grid.areas(k))
            links = CoefficientSites(grid.edges(k), True, np.arange(out.shape[1]))
            slopes = self._slopes(k)
            yield StencilTerm("diffusion", SPACE[k], replace(links, series=k), slopes, out)
            if self.problem.conservative:
                values = self._values + diagonal(~grid.inside) @ self._edge_values
                yield StencilTerm(flow, "links", links, grid.across(k, 0.5, 0.5) @ values, -out)
                walls = per_volume @ diagonal(self._normals[k])
                yield StencilTerm(flow, "walls", nodes, values, walls)
            else:
                yield StencilTerm(flow, "cells", cells, self._centred(k, slopes), identity)
        yield StencilTerm("reaction", "cells", cells, self._values, identity)
        if walls := {side: self._wall(side) for side in self._open}:
            total = np.sum(list(walls.values()), axis=0)
            loss = sum(
                diagonal(-area / total.clip(1e-300)) @ self._outward(side)
                for side, area in walls.items()
            )
            yield StencilTerm("diffusion", "walls", nodes, loss, per_volume @ diagonal(total))

    @property
    def _open(self) -> dict[str, float]:
        """The β of each Neumann or Robin side."""
        return {k: x.beta for k, x in self.problem.sides.items() if not isinstance(x, Dirichlet)}

    @cached_property
    def _normals(self) -> list[Array]:
        """The outward normal times the size of the boundary in each cell, axis by axis."""
        return [
            self.grid.areas(k) @ self.grid.across(k, -1, 1) for k in range(len(self.grid.lines))
        ]

    @property
    def _edge_values(self) -> Any:
        return self._block("cut") if self.grid.pinned else 0 * self._values

    def _block(self, name: str) -> Any:
        size = self.grid.size
        offset = size * self._blocks.index(name)
        return sparse.eye_array(size, size * len(self._blocks), k=offset, format="csr")

    def _at_nodes(self, picks: Array) -> CoefficientSites:
        return CoefficientSites(tuple(line.nodes for line in self.grid.lines), False, picks)

    def _wall(self, side: str) -> Array:
        """The size of a side in each cell."""
        if side in SIDES:
            return abs(self._normals[SIDES[side][0]]) * self.grid.on(side)
        normals = [normal.copy() for normal in self._normals]
        for other in SIDES.keys() & self.problem.sides:
            normals[SIDES[other][0]][self.grid.on(other)] = 0
        return np.linalg.norm(normals, axis=0)

    def _outward(self, side: str) -> Any:
        """The normal derivative that a Neumann or Robin condition gives."""
        return self._block(side) - self._open[side] * self._values

    def _slopes(self, axis: int) -> Any:
        """Return the slope along each link, which ends at a Dirichlet edge (Shortley–Weller)."""
        grid, lengths = self.grid, self.grid.lengths(axis)
        slopes = grid.across(axis, -1 / lengths, 1 / lengths)
        if not grid.pinned:
            return slopes @ self._values
        cut, part, _ = grid.crossings(axis)
        kept = np.ones(len(lengths))
        kept[cut] = np.where(grid.inside[grid.ends(axis)[0][cut]], part, 1 - part)
        excess = diagonal(grid.inside) @ (self._values - self._edge_values)
        return slopes @ self._edge_values + diagonal(1 / kept) @ slopes @ excess

    def _centred(self, axis: int, slopes: Any) -> Any:
        """The derivative at the nodes: from the links on both sides, or a side's condition."""
        grid = self.grid
        weights = grid.across(axis, 1, 1).T @ diagonal(grid.areas(axis) / grid.lengths(axis))
        centred = diagonal(1 / weights.sum(axis=1).clip(1e-300)) @ weights @ slopes
        for side, (along, end) in SIDES.items():
            if along == axis and side in self._open:
                given = diagonal(grid.on(side) * (2 * end - 1)) @ self._outward(side)
                centred = diagonal(~grid.on(side)) @ centred + given
        return centred

    def _on_free_nodes(self, term: StencilTerm, again: bool = False) -> StencilTerm:
        """The term's rows for the unknowns, with only the places that those need."""
        out = term.out.tocsr() if again else term.out.tocsr()[self.free]
        kept = np.flatnonzero((abs(out).sum(axis=0) > 0) & (abs(term.operand).sum(axis=1) > 0))
        places = replace(term.sites, picks=term.sites.picks[kept])
        return replace(term, sites=places, operand=term.operand.tocsr()[kept], out=out[:, kept])

    def _continued(self) -> Any:
        """The value at every node. Just outside a mask it lies on a plane fitted within."""
        grid = self.grid
        if grid.active.all() or not grid.active.any():
            return self._values
        points, values = [grid.points[grid.active]], [self._values[grid.active]]
        for k in range(len(grid.lines) * grid.pinned):
            cut, part, where = grid.crossings(k)
            first, second = (self._edge_values[end[cut]] for end in grid.ends(k))
            points.append(where)
            values.append(diagonal(1 - part) @ first + diagonal(part) @ second)
        step = [np.diff(line.nodes).max() for line in grid.lines]
        known, wanted = np.concatenate(points) / step, grid.points / step
        distance, near = KDTree(known).query(wanted, range(1, min(8, len(known)) + 1))
        band = np.flatnonzero(~grid.active & (distance[:, 0] <= BAND))
        centres = known[near[band]].mean(axis=1, keepdims=True)
        tilt = (wanted[band, None] - centres) @ np.linalg.pinv(known[near[band]] - centres, 0.05)
        weights = (tilt[:, 0] + 1 / near.shape[1]).ravel()
        places = band.repeat(near.shape[1]), near[band].ravel()
        planes = sparse.csr_array((weights, places), (grid.size, len(known)))
        return self._values + planes @ sparse.vstack(values)
