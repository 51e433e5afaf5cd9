"""Sparse maps from values at one set of points to values at another."""

import numpy as np
from scipy import sparse

from branchwork.numerics import grids
from branchwork.numerics.arrays import Array

SAME = 1e-6  # of an axis's length: coordinates this close differ only by rounding


def transfer(source: Array, targets: Array, degree: int, periods: Array) -> sparse.csr_array:
    """The (targets, source) matrix that interpolates, for points given as (count, d).

    On a grid, in any order, it uses the polynomial of this degree through the nearest nodes, and
    extends it by at most one spacing. Scattered values are averaged by inverse distance if the
    degree is 1, and otherwise joined by multiquadrics. `periods` is 0 for an axis with ends.
    """
    order = np.lexsort(source.T[::-1])
    if axes := grids.axes_of(source[order]):
        columns, weights = np.zeros((len(targets), 1), int), np.ones((len(targets), 1))
        for nodes, x, period in zip(axes, targets.T, periods, strict=True):
            near, shares = _along_axis(nodes, x, degree, period)
            columns = (columns[:, :, None] * len(nodes) + near[:, None]).reshape(len(x), -1)
            weights = (weights[:, :, None] * shares[:, None]).reshape(len(x), -1)
        columns = order[columns]
    else:
        columns, weights = _scattered(source, targets, degree)
    starts = np.arange(len(targets) + 1) * weights.shape[1]
    shape = len(targets), len(source)
    matrix = sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape)
    matrix.eliminate_zeros()
    return matrix


def _along_axis(nodes: Array, x: Array, degree: int, period: float) -> tuple[Array, Array]:
    """For each x, the numbers of the nearest nodes and their Lagrange weights."""
    numbers, rounding = np.arange(len(nodes)), SAME * (period or np.ptp(nodes))
    if period:
        x, count = nodes[0] + (x - nodes[0]) % period, (nodes < nodes[0] + period - rounding).sum()
        turns, numbers = np.divmod(np.arange(-degree, count + degree + 1), count)
        nodes = nodes[numbers] + turns * period
    degree = min(degree, len(nodes) - 1)
    reach = np.diff(nodes)[[0, -1]] if degree > 1 else (0, 0)
    x = x.clip(nodes[0] - reach[0], nodes[-1] + reach[1])
    first = (np.searchsorted(nodes, x) - (degree + 1) // 2).clip(0, len(nodes) - degree - 1)
    near = first[:, None] + np.arange(degree + 1)
    knots, weights = nodes[near], np.ones(near.shape)
    for j in range(degree + 1):
        others = np.arange(degree + 1) != j
        weights[:, others] *= (x[:, None] - knots[:, [j]]) / (knots[:, others] - knots[:, [j]])
    return numbers[near], _snapped(weights, np.abs(x[:, None] - knots), rounding)


def _scattered(source: Array, targets: Array, degree: int) -> tuple[Array, Array]:
    from scipy.spatial import KDTree

    lengths = np.ptp(source, axis=0)
    source, targets = (points / np.where(lengths, lengths, 1) for points in (source, targets))
    count = min(len(source), source.shape[1] * 2 * degree)
    distances, near = KDTree(source).query(targets, range(1, count + 1))
    if degree == 1:
        weights = np.maximum(distances, SAME) ** -2.0
    else:
        width = 2 * distances[:, -1:] + SAME
        apart = np.linalg.norm(source[near][:, :, None] - source[near][:, None], axis=-1)
        kernel = np.hypot(1, apart / width[..., None]) - 1e-12 * np.eye(count)
        weights = np.linalg.solve(kernel, np.hypot(1, distances / width)[..., None])[..., 0]
    return near, _snapped(weights / weights.sum(axis=1, keepdims=True), distances, SAME)


def _snapped(weights: Array, distances: Array, rounding: float) -> Array:
    """A target that lies on a source point takes its value alone."""
    nearest = distances.argmin(axis=1)[:, None] == np.arange(distances.shape[1])
    return np.where(distances.min(axis=1, keepdims=True) <= rounding, nearest, weights)
