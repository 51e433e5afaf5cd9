"""The stepper's modes on a mesh: the eigenfunctions of the Laplacian of linear elements.

A small mesh has all of them. A large one has the lowest, and keeps the rest of a field at its
nodes, where that is treated as if it had a single eigenvalue.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh, splu

from branchwork.numerics.arrays import Array
from branchwork.numerics.simplices import Simplices
from branchwork.train.branches.recurrent import algebra
from branchwork.train.branches.recurrent.bases import Orders

SMALL = 2048  # nodes, up to which a dense solver finds all the modes in a few seconds
LOWEST, MOST_ENTRIES = 320, 2**23  # modes of a large mesh, and those times its nodes
REST = 2.0  # the eigenvalue of the rest over the highest mode's; a smooth rest lies just above that


@dataclass(frozen=True, eq=False)
class MeshBasis:
    """A mesh's counterpart of `BoxBasis`. Fields are (batch, nodes).

    Orders have an entry for each axis, and a last one that is 2 for Δ and 4 for Δ². No flux crosses
    the boundary, except at the `held` nodes. Each of those adds a harmonic function to the modes.
    The mass matrix is `lumped` or consistent, whichever the data is nearer to.
    """

    elements: Simplices
    held: Array | None
    lumped: bool = False

    fine, finer, periodic, own_walls = 1.0, None, (False,), ()

    def of(self, variable: int) -> MeshBasis:
        """Return the modes of one variable, which are those of all."""
        return self

    @property
    def coarse(self) -> MeshBasis:
        """The same modes, as a mesh is never refined."""
        return self

    @cached_property
    def alternative(self) -> MeshBasis | None:
        """The modes of the other mass matrix, unless only the lowest are kept, which are alike."""
        return None if self._is_large else replace(self, lumped=not self.lumped)

    @property
    def _is_large(self) -> bool:
        return self.shape[0] > SMALL

    @property
    def exact_modes(self) -> int:
        """The number of amplitudes that belong to eigenfunctions. The rest's values follow them."""
        return len(self._modes[2])

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes."""
        return (len(self.elements.nodes),)

    @property
    def cost(self) -> float:
        """The nominal seconds of one transform of one field."""
        return 2e-10 * self.shape[0] * self.exact_modes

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
        local = np.eye(k) / k if self.lumped else (np.eye(k) + 1) / (k * (k + 1))
        held = np.zeros(self.shape, bool) if self.held is None else self.held > 0
        rows, count = self._assembled(gradients @ gradients.mT)[~held], int(held.sum())
        stiffness, mass = rows[:, ~held], self._assembled(local)[~held][:, ~held]
        if self._is_large:
            lowest = min(LOWEST, MOST_ENTRIES // len(held), mass.shape[0] // 2)
            start = np.random.default_rng(0).normal(size=mass.shape[0])
            squares, vectors = eigsh(stiffness, lowest, mass, sigma=-1 / len(held), v0=start)
        else:
            squares, vectors = linalg.eigh(stiffness.toarray(), mass.toarray())
        size, values = np.sqrt(mass.sum()), np.zeros((len(held), count + len(squares)))
        values[~held, count:], analysis = vectors * size, np.zeros(values.shape[::-1])
        analysis[count:, ~held] = (mass @ vectors).T / size
        if count:
            values[held, :count] = analysis[:count, held] = np.eye(count)
            values[~held, :count] = -splu(stiffness.tocsc()).solve(rows[:, held].toarray())
            analysis[count:, held] = -analysis[count:] @ values[:, :count]
        rest = np.full(len(held) * self._is_large, REST * squares.max())
        squares = np.r_[np.zeros(count), squares * (squares > 1e-12 * squares.max()), rest]
        return squares, values, analysis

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
        return np.ones(self.squares.shape)

    def is_diagonal(self, orders: Orders) -> bool:
        """Say whether a derivative only multiplies each mode by its `symbol`."""
        return not any(orders[:-1])

    def symbol(self, orders: Orders) -> Any:
        """Return the factor on each mode, leaving a slope to `synthesise`."""
        return (-self.squares) ** (orders[-1] // 2)

    def analyse(self, values: Any) -> Any:
        """Return the amplitudes of fields."""
        amplitudes = algebra.along(self._modes[2], values, 1)
        if self._is_large:
            rest = values - algebra.along(self._modes[1], amplitudes, 1)
            amplitudes = algebra.side_by_side(amplitudes, rest)
        return algebra.as_complex(amplitudes)

    def synthesise(self, amplitudes: Any, orders: Orders = ()) -> Any:
        """Return fields, from amplitudes times the `symbol` of `orders`."""
        values = algebra.along(self._modes[1], amplitudes.real[:, : self.exact_modes], 1)
        if self._is_large:
            values = values + amplitudes.real[:, self.exact_modes :]
        return algebra.along(self._slopes[orders.index(1)], values, 1) if 1 in orders else values

    def inner(self, frames: Any) -> Any:
        """Return fields as they are, since the inner nodes are the frames' own."""
        return frames

    outer = inner
