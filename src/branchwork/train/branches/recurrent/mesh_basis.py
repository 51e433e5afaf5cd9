"""The stepper's modes on a mesh: all the eigenfunctions of the Laplacian of linear elements."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from branchwork.numerics.arrays import Array
from branchwork.numerics.simplices import Simplices
from branchwork.train.branches.recurrent import algebra
from branchwork.train.branches.recurrent.bases import Orders


@dataclass(frozen=True, eq=False)
class MeshBasis:
    """A mesh's counterpart of `BoxBasis`. Fields and amplitudes are both (batch, nodes).

    Orders have an entry for each axis, and a last one that is 2 for Δ and 4 for Δ². No flux crosses
    the boundary, except at the `held` nodes. Each of those adds a harmonic function to the modes.
    The mass matrix is `lumped` or consistent, whichever the data is nearer to.
    """

    elements: Simplices
    held: Array | None
    lumped: bool = False

    fine, finer, periodic = 1.0, None, (False,)

    @property
    def coarse(self) -> MeshBasis:
        """The same modes, as a mesh is never refined."""
        return self

    @cached_property
    def alternative(self) -> MeshBasis:
        """The modes of the other mass matrix."""
        return replace(self, lumped=not self.lumped)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes."""
        return (len(self.elements.nodes),)

    @property
    def cost(self) -> float:
        """The nominal seconds of one transform of one field."""
        return 2e-10 * self.shape[0] ** 2

    @cached_property
    def spacings(self) -> Array:
        """The unit of length for each entry of the orders, which is the size of a typical cell."""
        d = self.elements.dimension
        return np.full(d + 1, np.median(self.elements.weights) ** (1 / d))

    @property
    def derivatives(self) -> list[Orders]:
        """The orders in the library: none, the slopes, Δ and Δ²."""
        *slopes, last = np.eye(len(self.spacings), dtype=int)
        return [tuple(x.tolist()) for x in (0 * last, *slopes, 2 * last, 4 * last)]

    @property
    def edges(self) -> list[Array]:
        """For each part of the boundary, the rate that a unit of flux through it causes."""
        rates = self.elements.part_weights / self.elements.weights
        return [x / x.max() for x in rates if x.any()]

    def _assembled(self, local: Array) -> Any:
        """The sparse matrix of (cells, corners, corners) entries, each times its cell's volume."""
        cells, local = self.elements.cells, local * self.elements.volumes[:, None, None]
        rows, columns, local = np.broadcast_arrays(cells[:, :, None], cells[:, None], local)
        return sparse.csr_array((local.ravel(), (rows.ravel(), columns.ravel())), self.shape * 2)

    @cached_property
    def _modes(self) -> tuple[Array, Array, Array]:
        """The eigenvalues, and the maps from amplitudes to values and back."""
        gradients, k = self.elements.gradients * self.spacings[0], len(self.spacings)
        stiffness = self._assembled(gradients @ gradients.mT).toarray()
        local = np.eye(k) / k if self.lumped else (np.eye(k) + 1) / (k * (k + 1))
        free = np.ones(self.shape, bool) if self.held is None else self.held == 0
        inner, count = np.ix_(free, free), int(np.sum(~free))
        squares, vectors = linalg.eigh(stiffness[inner], self._assembled(local).toarray()[inner])
        values = np.zeros(self.shape * 2)
        values[free, count:] = vectors * np.sqrt(self.elements.volumes.sum())
        if count:
            values[~free, :count] = np.eye(count)
            values[free, :count] = -(vectors / squares) @ (vectors.T @ stiffness[free][:, ~free])
        squares = np.r_[np.zeros(count), squares * (squares > 1e-12 * squares[-1])]
        return squares, values, np.linalg.inv(values)

    @cached_property
    def _slopes(self) -> list[Any]:
        """For each axis, the map from values to the mean slope of the cells round each node."""
        scale = self.spacings[0] / (len(self.spacings) * self.elements.weights[:, None])
        gradients = np.moveaxis(self.elements.gradients, -1, 0)
        return [sparse.csr_array(self._assembled(x[:, None]) * scale) for x in gradients]

    @property
    def squares(self) -> Array:
        """The eigenvalues of −Δ."""
        return self._modes[0]

    def below(self, share: float) -> Array:
        """Return 1 for every mode, as none is cut off."""
        return np.ones(self.shape)

    def is_diagonal(self, orders: Orders) -> bool:
        """Say whether a derivative only multiplies each mode by its `symbol`."""
        return not any(orders[:-1])

    def symbol(self, orders: Orders) -> Any:
        """Return the factor on each mode, leaving a slope to `synthesise`."""
        return (-self.squares) ** (orders[-1] // 2)

    def analyse(self, values: Any) -> Any:
        """Return the amplitudes of fields."""
        return algebra.as_complex(algebra.along(self._modes[2], values, 1))

    def synthesise(self, amplitudes: Any, orders: Orders = ()) -> Any:
        """Return fields, from amplitudes times the `symbol` of `orders`."""
        values = algebra.along(self._modes[1], amplitudes.real, 1)
        return algebra.along(self._slopes[orders.index(1)], values, 1) if 1 in orders else values

    def inner(self, frames: Any) -> Any:
        """Return fields as they are, since the inner nodes are the frames' own."""
        return frames

    outer = inner
