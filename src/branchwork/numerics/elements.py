"""Continuous piecewise polynomials on an interval, held as their values at Lobatto nodes.

Each element has degree + 1 *local* nodes. Neighbours share one, so there are fewer *global* nodes.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along
from branchwork.numerics.stencils import quickest, stencil_matrix


@dataclass(frozen=True, eq=False)
class SpectralMesh:
    """Spectral elements of one `degree` between increasing `edges`."""

    edges: Array
    degree: int
    periodic: bool = False

    @classmethod
    def of(cls, edges: Array, degree: int, periodic: bool) -> SpectralMesh:
        """Return a mesh that shares its matrices with an equal one made lately."""
        return _shared(edges.tobytes(), degree, periodic)

    @cached_property
    def widths(self) -> Array:
        """The width of each element."""
        return np.diff(self.edges)

    @property
    def size(self) -> int:
        """The number of global nodes."""
        return len(self.widths) * self.degree + (not self.periodic)

    @cached_property
    def index(self) -> Array:
        """The global node of each local one, as (elements, degree + 1)."""
        starts = self.degree * np.arange(len(self.widths))
        return (starts[:, None] + np.arange(self.degree + 1)) % self.size

    @cached_property
    def local(self) -> Array:
        """The local nodes, drawn a hair into their element so that a jump is read from its side."""
        nodes = self.edges[:-1, None] + self.widths[:, None] * polynomials.lobatto(self.degree)[0]
        hair = np.minimum(margin(self.edges[0], self.edges[-1]), self.widths / 8)
        nodes[:, 0] += hair
        nodes[:, -1] -= hair
        return nodes.ravel()

    @cached_property
    def weights(self) -> Array:
        """The quadrature weights of the local nodes."""
        return np.outer(self.widths, polynomials.lobatto(self.degree)[1]).ravel()

    @cached_property
    def mass(self) -> Array:
        """The lumped mass of each global node."""
        return np.bincount(self.index.ravel(), self.weights)

    @cached_property
    def unit_slope(self) -> Array:
        """The (degree + 1, degree + 1) differentiation matrix of an element of width 1."""
        return polynomials.differentiation(polynomials.lobatto(self.degree)[0])

    @cached_property
    def slope(self) -> Any:
        """The matrix from global values to slopes at the local nodes."""
        weights = self.unit_slope / self.widths[:, None, None]
        index = self.index.repeat(self.degree + 1, axis=0)
        return quickest(stencil_matrix(index, weights, self.size))

    def slopes(self, values: Array, axis: int) -> Array:
        """Return the slopes at the local nodes of global values along `axis`."""
        if not self._by_element(axis):
            return along(self.slope, values, axis)
        cells = along(self.unit_slope, values.take(self.index, -1), -1)
        return cells.reshape(*values.shape[:-1], -1) * self._stretch

    def against_slopes(self, values: Array, axis: int) -> Array:
        """Apply the transpose of `slopes`, from local values to global ones."""
        if not self._by_element(axis):
            return along(self._slope_transposed, values, axis)
        cells = (values * self._stretch).reshape(-1, self.degree + 1) @ self.unit_slope
        return self.assemble(cells.reshape(values.shape), -1)

    def weak_slopes(self, values: Array) -> Array:
        """Return the integrals of the slope along the last axis against each node's function."""
        if not self._by_element(-1):
            return along(self._weak_slope, values, -1)
        return self.assemble(self.weights * self.slopes(values, -1), -1)

    def _by_element(self, axis: int) -> bool:
        """Whether one small matrix for all the elements is quicker than the whole mesh's."""
        return axis == -1 and self.size > 160 and self.degree > 3

    @cached_property
    def _stretch(self) -> Array:
        return 1 / self.widths.repeat(self.degree + 1)

    @cached_property
    def _slope_transposed(self) -> Any:
        return self.slope.T

    @cached_property
    def _weak_slope(self) -> Any:
        weighted = stencil_matrix(self.index.reshape(-1, 1), self.weights, self.size)
        return weighted.T @ self.slope

    def gather(self, values: Array, axis: int) -> Array:
        """Return global values at the local nodes along `axis`."""
        return values if self.index.size == self.size else values.take(self.index.ravel(), axis)

    def assemble(self, values: Array, axis: int) -> Array:
        """Sum local values at the global nodes. `axis` counts from the end."""
        if self.index.size == self.size:
            return values
        before, after = values.shape[:axis], values.shape[values.ndim + axis + 1 :]
        cells = values.reshape(-1, *self.index.shape, math.prod(after))
        total = np.zeros((len(cells), len(self.widths) * self.degree + 1, cells.shape[-1]))
        total[:, :-1] = cells[:, :, :-1].reshape(len(cells), -1, cells.shape[-1])
        total[:, self.degree :: self.degree] += cells[:, :, -1]
        if self.periodic:
            total[:, 0] += total[:, -1]
        return total[:, : self.size].reshape(*before, self.size, *after)

    def matrix(self, x: Array) -> csr_array:
        """Return the sparse (len(x), size) matrix from global values to values at `x`."""
        owner, weights = self._shape_functions(x)
        return stencil_matrix(self.index[owner], weights, self.size)

    def _shape_functions(self, x: Array) -> tuple[Array, Array]:
        """Return each point's element, and the (len(x), degree + 1) local functions there."""
        owner = np.searchsorted(self.edges, x, side="right").clip(1, len(self.widths)) - 1
        place = (x - self.edges[owner]) / self.widths[owner]
        nodes = polynomials.lobatto(self.degree)[0]
        return owner, polynomials.interpolation(nodes, place)

    def moments(self, line: Line) -> Any:
        """Return the matrix from readings to the local values with their function's exact moments.

        Unlike point values, these lose nothing that lies between the nodes.
        """
        cuts = np.union1d(self.edges, line.breaks if line.kind != "fourier" else line.nodes)
        order = self.degree // 2 + (6 if line.kind == "fourier" else 2)
        x, weights = map(np.ravel, polynomials.panels(cuts.clip(*self.edges[[0, -1]]), order))
        owner, values = self._shape_functions(x)
        local = owner[:, None] * (self.degree + 1) + np.arange(self.degree + 1)
        shares = values * weights[:, None] / self.weights[local]
        return stencil_matrix(local, shares, self.index.size).T @ line.matrix(x)

    def tails(self, values: Array, axis: int) -> Array:
        """Return the size of the last two Legendre terms on each element, over all of `values`."""
        cells = np.moveaxis(values, axis, -1)[..., self.index].reshape(-1, self.degree + 1)
        last = _to_legendre(self.degree)[max(self.degree - 1, min(self.degree, 2)) :]
        return np.abs(last @ cells.T).reshape(-1, len(self.widths)).max(axis=0)


def margin(low: float, high: float) -> float:
    """Return a distance just above the uncertainty of where a break in an interval lies."""
    return max(2e-11 * (high - low), 8 * math.ulp(max(abs(low), abs(high))))


@functools.lru_cache(maxsize=32)
def _shared(edges: bytes, degree: int, periodic: bool) -> SpectralMesh:
    return SpectralMesh(np.frombuffer(edges), degree, periodic)


@functools.cache
def _to_legendre(degree: int) -> Array:
    return polynomials.to_legendre(polynomials.lobatto(degree)[0])
