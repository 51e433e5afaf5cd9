"""Interpolation on lines and on their tensor grids, as matrices from nodal values to values."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from branchwork.numerics.arrays import Array, Matrix
from branchwork.numerics.axes import Line
from branchwork.numerics.stencils import SAME, quickest, rowwise_kron, snapped, stencil_matrix

BLOCK = 4096  # Points are interpolated so many at a time, which bounds the stencils' memory.
LONG_ROWS = 8  # From this size of the later axes, a batched product beats moving the axis.


class AxisBasis(Protocol):
    """Functions along one axis, such as those of a `Line`, of elements or of spectral nodes."""

    def matrix(self, x: Array) -> Matrix:
        """Return the dense or sparse (len(x), functions) matrix of their values at `x`."""


def along(matrix: Matrix, values: Any, axis: int) -> Any:
    """Apply an (r, m) matrix along an axis of length m, which then has length r.

    NumPy values take a dense or a sparse matrix. JAX values take a dense one, and keep their
    precision. For wires, see `circuits.recording.along`.
    """
    if not isinstance(values, np.ndarray):
        xp = values.__array_namespace__()
        # By default a GPU would round the factors to ten bits.
        product = xp.tensordot(values, matrix.astype(values.dtype), (axis, 1), precision="highest")
        return xp.moveaxis(product, -1, axis)
    axis %= values.ndim
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if isinstance(matrix, np.ndarray) and math.prod(after) == 1:
        product = values.reshape(math.prod(before), values.shape[axis]) @ matrix.T
        return product.reshape(*before, len(matrix), *after)
    if isinstance(matrix, np.ndarray) and math.prod(after) >= LONG_ROWS:
        product = matrix @ values.reshape(*before, values.shape[axis], math.prod(after))
        return product.reshape(*before, len(matrix), *after)
    product = matrix @ np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    return np.moveaxis(product.reshape(len(product), *before, *after), 0, axis)


def along_axes(matrices: Iterable[Matrix], values: Any, first: int = 1) -> Any:
    """Apply each matrix along its own axis of the values, from the axis `first` on."""
    for axis, matrix in enumerate(matrices, first):
        values = along(matrix, values, axis)
    return values


def on_grid(bases: Sequence[AxisBasis], values: Array, axes: Sequence[Array]) -> Array:
    """Interpolate (n, *nodes, ...) values to a tensor grid, as (n, *axis lengths, ...)."""
    for k in reversed(range(len(bases))):
        values = along(quickest(bases[k].matrix(axes[k])), values, k + 1)
    return values


def at_points(bases: Sequence[AxisBasis], values: Array, points: Array) -> Array:
    """Interpolate (n, *nodes) values to scattered (q, d) points, as (n, q)."""
    columns, parts = np.ascontiguousarray(values.reshape(len(values), -1).T), []
    for block in np.split(points, range(BLOCK, len(points), BLOCK)):
        matrices = [basis.matrix(x) for basis, x in zip(bases, block.T, strict=True)]
        if not any(isinstance(matrix, np.ndarray) for matrix in matrices):
            parts.append((functools.reduce(rowwise_kron, matrices) @ columns).T)
            continue
        part = along(matrices[0], values, 1)
        for matrix in matrices[1:]:
            dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
            part = np.einsum("nqj...,qj->nq...", part, dense)
        parts.append(part)
    return np.concatenate(parts, axis=1)


def lagrange_nodes(line: Line, degree: int) -> tuple[Array, Array]:
    """Return the positions and the numbers of the degree + 1 nodes nearest to each cell.

    The cells are those between the nodes of `line.extended(1)`, and both results have the shape
    (cells, degree + 1). A line with ends and too few nodes gives all that it has.
    """
    knots, numbers = line.extended(degree + 1)
    degree = min(degree, len(knots) - 1)
    cells = np.arange(max(len(line.extended(1)[0]) - 1, 1)) + degree * line.periodic
    first = np.clip(cells - (degree - 1) // 2, 0, len(knots) - degree - 1)
    near = first[:, None] + np.arange(degree + 1)
    return knots[near], numbers[near]


def nearest_nodes(line: Line, x: Array, degree: int) -> tuple[Array, Array]:
    """Return the offsets xₖ − x and the numbers of the degree + 1 nodes nearest to each x's cell.

    Both have the shape (len(x), degree + 1). A periodic line may store both its ends.
    """
    if line.periodic:
        first, length = line.nodes[0], line.length
        x = first + (x - first) % length
        line = Line(line.nodes[line.nodes < first + length * (1 - SAME)], line.low, line.high, True)
    knots, numbers = lagrange_nodes(line, degree)
    cell = (np.searchsorted(line.extended(1)[0], x) - 1).clip(0, len(knots) - 1)
    return knots[cell] - x[:, None], numbers[cell]


def lagrange_matrix(line: Line, x: Array, degree: int) -> Matrix:
    """Return the sparse (len(x), nodes) matrix of local Lagrange interpolation.

    Each x takes the polynomial through its degree + 1 nearest nodes, with the weights
    Πₖ (x − xₖ)/(xⱼ − xₖ). Beyond the outer nodes of a line with ends, a polynomial of degree 2 or
    more is continued for one spacing, and the result is level from there on.
    """
    nodes = line.nodes
    if not line.periodic:
        reach = np.diff(nodes)[[0, -1]] if min(degree, len(nodes) - 1) > 1 else (0, 0)
        x = x.clip(nodes[0] - reach[0], nodes[-1] + reach[1])
    offsets, near = nearest_nodes(line, x, degree)
    weights = np.ones(near.shape)
    for k in range(near.shape[1]):
        others = np.arange(near.shape[1]) != k
        weights[:, others] *= offsets[:, [k]] / (offsets[:, [k]] - offsets[:, others])
    rounding = SAME * (line.length if line.periodic else np.ptp(nodes))
    return stencil_matrix(near, snapped(weights, np.abs(offsets), rounding), len(nodes))
