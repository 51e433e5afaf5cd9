"""A mesh as a branch's `Domain`, and the way in which each sample's mesh reaches a branch's graph.

On one shared mesh the geometry is constant. Otherwise the arrays that a branch names follow its
inputs as further arguments: padded to one size in training, and at their own sizes in a model.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire, wire
from branchwork.model.meshes.geometry import AXES, geometry_array
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh
from branchwork.numerics.simplices import Simplices
from branchwork.train.domain import BoundaryPart

ALWAYS = "nodes", "weights", "real"
MOST_MODES = 256  # of a mesh, unless a branch gives their number


@dataclass(frozen=True, eq=False)
class MeshDomain:
    """A batch of b meshes of simplices, where b is 1 if all samples share one.

    Its attributes are the arrays of `Simplices` with that axis in front, as NumPy arrays or wires:
    `nodes`, `weights`, `real`, `cells`, `volumes`, `gradients`, `facets`, `facet_parts`,
    `facet_normals`, `part_weights`, `distances`, `directions`, `eigenvalues` and `eigenvectors`.
    Padding is 0 throughout, but −1 in `facet_parts`. Fields are wires of shape (..., batch, N).

    Args:
        array: Returns one of those arrays by name, given the number of modes that is wanted.
        parts: The names of the parts of the boundary.
        length: The typical extent of a mesh.
    """

    array: Callable[[str, int], Any]
    parts: tuple[str, ...]
    length: float

    @classmethod
    def of(cls, mesh: Mesh | Simplices, modes: int = 0) -> MeshDomain:
        """Return the domain of one mesh, whose arrays are constants and are made on demand."""
        elements = mesh if isinstance(mesh, Simplices) else Simplices(mesh, tuple(mesh.parts))

        def array(name: str, count: int) -> Array:
            return geometry_array(elements, name, modes or count)[None]

        return cls(array, tuple(elements.parts), float(np.ptp(elements.nodes, axis=0).max()))

    def __getattr__(self, name: str) -> Any:
        if name not in AXES:
            raise AttributeError(name)
        return self.array(name, MOST_MODES)

    @property
    def dimension(self) -> int:
        return int(self.nodes.shape[2])

    @property
    def periodic(self) -> tuple[bool, ...]:
        return (False,) * self.dimension

    @property
    def boundaries(self) -> dict[str, BoundaryPart]:
        pairs = enumerate(self.parts)
        return {x: BoundaryPart(self.part_weights[:, k], self.distances[:, k], 0) for k, x in pairs}

    def integral(self, fields: Wire) -> Wire:
        """Return the (..., batch) integrals of fields."""
        return (fields * self.weights).sum()

    def at_corners(self, fields: Any) -> Wire:
        """Return the (..., batch, C, k) values of fields at the corners of each cell."""
        fields = wire(fields)
        if self.cells.shape[0] == 1:
            return rec.gather(fields, self.cells[0], -1)
        return rec.gather(fields.reshape(*fields.shape[:-2], -1), self._numbers(), -1)

    def assemble(self, shares: Any) -> Wire:
        """Add up (..., batch, C, k) shares at the nodes, as (..., batch, N)."""
        shares, (batch, count) = wire(shares), self.weights.shape
        index, total = (self.cells[0], count) if batch == 1 else (self._numbers(), batch * count)
        rest = shares.ndim - index.ndim
        moved = shares.transpose(*range(rest, shares.ndim), *range(rest))
        sums = rec.segment_sum(moved, index, total).transpose(*range(1, rest + 1), 0)
        return sums.reshape(*shares.shape[:-2], count)

    def slopes(self, fields: Wire, per_cell: bool = False) -> list[Wire]:
        """Return ∂u/∂x for each axis: at a node, the mean over its cells by their volumes."""
        corners, masses = self.at_corners(fields), wire(self.weights + (1 - self.real))
        factor = rec.exp(rec.log(masses) / self.dimension) / masses if per_cell else 1 / masses
        shares = self.volumes / (self.dimension + 1)
        means = ((corners * self.gradients[..., j]).sum() * shares for j in range(self.dimension))
        return [
            self.assemble(rec.broadcast_to(x[..., None], corners.shape)) * factor for x in means
        ]

    def solve(self, local: Wire, diagonal: Any, side: Wire) -> Wire:
        """Solve (A + diag) x = side, for (batch, C, k, k) cell matrices and (batch, N) fields."""
        (batch, _), k = side.shape, self.dimension + 1
        # Each node of the padding gets the equation x = side.
        diagonal = rec.broadcast_to(wire(diagonal) + (1 - self.real), side.shape)
        if batch == 1:
            local, cells, nodal = local[0], self.cells[0], (diagonal[0], side[0])
        else:
            local, cells = local.reshape(-1, k, k), self._numbers(batch).reshape(-1, k)
            nodal = diagonal.reshape(-1), side.reshape(-1)
        found = rec.element_solve(local[:, :, None, :, None], cells, *(x[:, None] for x in nodal))
        return found.reshape(*side.shape)

    def modes(self, most: int) -> _MeshModes:
        """Return the modes that the geometry was given, or else about `most` along each axis."""
        count = min(most**self.dimension, MOST_MODES)
        return _MeshModes(self, self.array("eigenvalues", count), self.array("eigenvectors", count))

    def _numbers(self, batch: int | None = None) -> Any:
        """The cells' nodes, numbered on from one sample of the batch to the next."""
        batch, count = batch or self.cells.shape[0], self.weights.shape[1]
        return self.cells if batch == 1 else self.cells + count * np.arange(batch)[:, None, None]


@dataclass(frozen=True, eq=False)
class _MeshModes:
    """The `Modes` of a batch of meshes: (b, K) `values` and (b, K, N) `vectors`."""

    domain: MeshDomain
    values: Any
    vectors: Any

    @property
    def eigenvalues(self) -> Any:
        return self.values if isinstance(self.values, Wire) else self.values[0]

    @property
    def wavenumbers(self) -> Any:
        root = rec.sqrt if isinstance(self.values, Wire) else np.sqrt
        return root(self.eigenvalues)[None] * (self.domain.length / math.pi)

    def analyse(self, fields: Wire) -> Wire:
        weights = self.domain.weights
        return self._product("n", "k", fields * (weights / weights.sum(-1)[:, None]))

    def synthesise(self, amplitudes: Wire, slope: int | None = None) -> Wire:
        if slope is None:
            return self._product("k", "n", amplitudes)
        sizes = rec.sqrt(self.values + self.domain.length**-2)
        return self.domain.slopes(self._product("k", "n", amplitudes / sizes))[slope]

    def _product(self, old: str, new: str, x: Wire) -> Wire:
        lead = "pqrs"[: x.ndim - 2] + "b"
        if self.vectors.shape[0] == 1:
            return rec.einsum(f"{lead}{old},kn->{lead}{new}", x, self.vectors[0])
        x = rec.broadcast_to(x, (*x.shape[:-2], self.vectors.shape[0], x.shape[-1]))
        return rec.einsum(f"{lead}{old},bkn->{lead}{new}", x, self.vectors)


@dataclass(frozen=True, eq=False)
class MeshGeometry:
    """The arrays of each sample's mesh that one branch needs. `Task.geometry` makes it.

    Attributes:
        elements: Each sample's mesh.
        names: The arrays that follow the branch's inputs. On one shared mesh there are none.
        modes: The number of `eigenvalues` and `eigenvectors`.
    """

    elements: Sequence[Simplices]
    names: tuple[str, ...]
    modes: int

    @classmethod
    def needing(
        cls, elements: Sequence[Simplices], names: Sequence[str], modes: int
    ) -> MeshGeometry:
        """Return the geometry with these arrays, those that all need, and any modes."""
        names = (*ALWAYS, *names, *("eigenvalues", "eigenvectors") * (modes > 0))
        shared = all(x is elements[0] for x in elements)
        return cls(elements, () if shared else tuple(dict.fromkeys(names)), modes)

    @cached_property
    def length(self) -> float:
        """The typical extent of a mesh."""
        return self.of(0).length

    @property
    def centre(self) -> Array:
        """The (d,) middle of a typical mesh."""
        nodes = self.elements[0].nodes
        return np.asarray(nodes.min(axis=0) + nodes.max(axis=0)) / 2

    def of(self, row: int) -> MeshDomain:
        """Return one sample's domain, with every array, in NumPy and without padding."""
        return MeshDomain.of(self.elements[row], self.modes)

    def arrays(self, rows: Array) -> list[Array]:
        """Return the named arrays of some samples, padded to the largest mesh of the task."""
        return list(map(partial(self._padded, rows), self.names))

    def opened(self, *wires: Wire) -> tuple[MeshDomain, tuple[Wire, ...]]:
        """Return the domain that the last of these wires describe, and the wires before them."""
        first, split = self.of(0), len(wires) - len(self.names)
        if not self.names:
            return first, wires
        given = dict(zip(self.names, wires[split:], strict=True))

        def array(name: str, _: int) -> Wire:
            if name not in given:
                raise ValueError(f"the branch uses {name!r}, so name it in task.geometry()")
            return given[name]

        return MeshDomain(array, first.parts, first.length), wires[:split]

    def _padded(self, rows: Array, name: str) -> Array:
        arrays = [geometry_array(self.elements[row], name, self.modes) for row in rows]
        shape = [
            max(len(getattr(x, axis)) for x in self.elements) if axis else size
            for axis, size in zip(AXES[name], arrays[0].shape, strict=True)
        ]
        padded = np.full((len(rows), *shape), -float(name == "facet_parts"))
        for whole, x in zip(padded, arrays, strict=True):
            whole[tuple(map(slice, x.shape))] = x
        return padded
