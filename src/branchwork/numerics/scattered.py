"""Interpolation between sets of points that need not form a grid.

`transfer` is local and sparse, and `radial_matrix` is global and dense. For many points with a
smooth interpolant, see `patches`.
"""

import functools

import numpy as np

from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, Matrix
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import lagrange_matrix
from branchwork.numerics.stencils import SAME, rowwise_kron, snapped, stencil_matrix


def transfer(source: Array, targets: Array, degree: int, periods: Array) -> Matrix:
    """Return the sparse (q, m) matrix that interpolates from (m, d) points to (q, d) points.

    A source that is a grid, in any order, takes the product of each axis's `lagrange_matrix`.
    Scattered values are averaged by inverse distance (Shepard) if the degree is 1, and otherwise
    joined by local multiquadrics. `periods` has each axis's period, or 0 for an axis with ends.
    """
    order = np.lexsort(source.T[::-1])
    if axes := grids.axes_of(source[order]):
        lines = [Line(x, 0, period, period > 0) for x, period in zip(axes, periods, strict=True)]
        factors = (lagrange_matrix(*pair, degree) for pair in zip(lines, targets.T, strict=True))
        matrix = functools.reduce(rowwise_kron, factors)
        matrix = type(matrix)((matrix.data, order[matrix.indices], matrix.indptr), matrix.shape)
    else:
        matrix = stencil_matrix(*_nearest_weights(source, targets, degree), len(source))
    matrix.eliminate_zeros()
    return matrix


def spans(points: Array) -> Array:
    """Return the (d,) extents of (q, d) points, with 1 for an axis along which they do not vary."""
    extents = np.ptp(points, axis=0)
    return np.where(extents > 0, extents, 1)


def nearest_points(source: Array, targets: Array, count: int) -> tuple[Array, Array]:
    """Return the distances to each target's `count` nearest source points, and their rows.

    The (..., d) targets give two arrays of shape (..., count), or fewer if the source has fewer.
    Each axis is measured in units of the source's `spans`.
    """
    from scipy.spatial import KDTree

    unit = spans(source)
    return KDTree(source / unit).query(targets / unit, range(1, min(count, len(source)) + 1))


def _nearest_weights(source: Array, targets: Array, degree: int) -> tuple[Array, Array]:
    """Return each target's 2·d·degree nearest source points, and their weights."""
    distances, near = nearest_points(source, targets, 2 * source.shape[1] * degree)
    if degree == 1:
        weights = np.maximum(distances, SAME) ** -2.0
    else:
        width = 2 * distances[:, -1:] + SAME
        stencils = (source / spans(source))[near]
        apart = np.linalg.norm(stencils[:, :, None] - stencils[:, None], axis=-1)
        kernel = np.hypot(1, apart / width[..., None]) - 1e-12 * np.eye(near.shape[1])
        weights = np.linalg.solve(kernel, np.hypot(1, distances / width)[..., None])[..., 0]
    return near, snapped(weights / weights.sum(axis=1, keepdims=True), distances, SAME)


def cubic_radial(points: Array, centres: Array) -> Array:
    """Return the (q, m + 1 + d) values at q points of |x − centre|³ for m centres, 1 and x."""
    from scipy.spatial.distance import cdist

    return np.c_[cdist(points, centres) ** 3, np.ones(len(points)), points]


def radial_system(centres: Array) -> Array:
    """Return the symmetric matrix of the conditions on the coefficients of `cubic_radial`."""
    rows, free = cubic_radial(centres, centres), centres.shape[1] + 1
    system = np.r_[rows, np.c_[rows[:, -free:].T, np.zeros((free, free))]]
    # A trace of smoothing admits repeated centres, and too few of them to fix a plane.
    return system + np.diag(np.r_[np.full(len(centres), 1e-10), -1e-12, np.full(free - 1, -1e-6)])


def radial_coefficients(centres: Array, values: Array) -> Array:
    """Return the coefficients of `cubic_radial` that interpolate (m, ...) values at the centres."""
    zeros = np.zeros((centres.shape[1] + 1, *values.shape[1:]))
    return np.linalg.solve(radial_system(centres), np.r_[values, zeros])


def radial_matrix(centres: Array, points: Array) -> Array:
    """Return the dense (q, m) map from values at m centres to their cubic radial interpolant."""
    low, span = centres.min(axis=0), spans(centres)
    centres, points = (centres - low) / span, (points - low) / span
    return cubic_radial(points, centres) @ radial_coefficients(centres, np.eye(len(centres)))
