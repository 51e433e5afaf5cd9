"""Solutions continued smoothly past the edge of a mask, so that the hats on the edge fit them."""

import math
from functools import reduce

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from branchwork.numerics.arrays import Array

BAND = 4  # test points: two cells
STRAIGHT = 0.01  # the weight of second differences, which decide where the mask is too thin
DAMPING = 1e-12  # settles values that nothing else does


def extend(batches: list[Array], grid: tuple[Array, ...], inside: Array) -> None:
    """Overwrite (n, *grid) values just outside with those whose third differences are least.

    That continues the solution's curvature. A straight continuation would hide it from the test
    points of a cell that the edge cuts, and the cell would never be refined.
    """
    if inside.all() or not inside.any():
        return
    known = inside.reshape(*inside.shape[:2], -1)[..., 0]
    near = ndimage.binary_dilation(known, np.ones((3, 3)), BAND)
    band = np.flatnonzero(near & ~known)
    bends = sparse.vstack([_bends(grid, near, 3), STRAIGHT * _bends(grid, near, 2)], "csc")
    free = bends[:, band]
    normal = splu((free.T @ free + DAMPING * sparse.eye_array(len(band))).tocsc())
    pull = free.T @ bends[:, known.ravel()]
    rows, columns = np.unravel_index(band, known.shape)
    for values in batches:
        given = np.moveaxis(values[:, known], 0, 1)
        found = -normal.solve(pull @ given.reshape(len(given), math.prod(given.shape[1:])))
        values[:, rows, columns] = np.moveaxis(found.reshape(-1, *given.shape[1:]), 0, 1)


def touching(inside: Array) -> Array:
    """Mark the test points inside a mask and next to those, where a cut cell's error shows."""
    neighbours = np.ones((3, 3, *[1] * (inside.ndim - 2)))
    return inside if inside.all() else ndimage.binary_dilation(inside, neighbours)


def _bends(grid: tuple[Array, ...], near: Array, order: int) -> sparse.csr_array:
    """The mixed differences of an order that need only `near` points, each scaled to size 1."""
    x, y = grid[:2]
    mixed = [sparse.kron(_differences(x, k), _differences(y, order - k)) for k in range(order + 1)]
    bends = sparse.vstack(mixed, "csr")
    bends = bends[abs(bends) @ ~near.ravel() == 0]
    return sparse.diags_array(1 / abs(bends).sum(axis=1)) @ bends


def _differences(x: Array, order: int) -> sparse.csr_array:
    """Divided differences on a line."""

    def step(matrix: sparse.csr_array, k: int) -> sparse.csr_array:
        return sparse.diags_array(1 / (x[k:] - x[:-k])) @ (matrix[1:] - matrix[:-1])

    return reduce(step, range(1, order + 1), sparse.eye_array(len(x), format="csr"))
