"""Stencils: for each of q points, the few nodes that it depends on and their weights."""

import numpy as np

from branchwork.numerics.arrays import Array, Matrix

SAME = 1e-6  # Coordinates within this share of an axis's length differ only by rounding.
DENSE_PAYS = 24  # A dense product is quicker than a sparse one down to one entry in this many.


def stencil_matrix(nodes: Array, weights: Array, size: int) -> Matrix:
    """Return the sparse (q, size) matrix with (q, k) `weights` in the (q, k) columns `nodes`."""
    from scipy.sparse import csr_array

    starts = np.arange(len(nodes) + 1) * nodes.shape[1]
    return csr_array((weights.ravel(), nodes.ravel(), starts), shape=(len(nodes), size))


def quickest(matrix: Matrix) -> Matrix:
    """Return a matrix in the form, dense or sparse, in which it is quicker to apply."""
    full = hasattr(matrix, "nnz") and matrix.shape[0] * matrix.shape[1] <= DENSE_PAYS * matrix.nnz
    return matrix.toarray() if full else matrix


def rowwise_kron(first: Matrix, second: Matrix) -> Matrix:
    """Return the (q, m·n) matrix whose rows are the Kronecker products of a (q, m) and a (q, n).

    If each factor interpolates along one axis, the product interpolates on their tensor grid.
    """
    paired = second[np.repeat(np.arange(first.shape[0]), np.diff(first.indptr))]
    counts, width = np.diff(paired.indptr), second.shape[1]
    columns = first.indices.astype(int).repeat(counts) * width + paired.indices
    entries = first.data.repeat(counts) * paired.data, columns, paired.indptr[first.indptr]
    return type(first)(entries, shape=(first.shape[0], first.shape[1] * width))


def snapped(weights: Array, distances: Array, rounding: float) -> Array:
    """Return (q, k) weights in which a point within `rounding` of a node takes that node alone."""
    nearest = distances.argmin(axis=1)[:, None] == np.arange(distances.shape[1])
    return np.where(distances.min(axis=1, keepdims=True) <= rounding, nearest, weights)
