"""What samples on a grid show about their axes: periodicity, boundary conditions and time."""

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.numerics.modes import RIGID


def traces(values: Array, axis: int) -> Array:
    """(n, *grid, c) values as (nodes of one axis, the rest), without their mean over samples."""
    moved = np.moveaxis(values - values.mean(axis=0), axis + 1, 0)
    return moved.reshape(len(moved), -1)


def line_of(nodes: Array, curves: Array, defaulted: bool) -> Line:
    """The axis that these `traces` lie on. A periodic one may store both of its ends.

    Default coordinates become j/s on a periodic axis. Cell centres reach out to the cells' edges.
    """
    sizes, even = np.linalg.norm(curves, axis=1), is_even(nodes)
    if len(nodes) >= 8 and min(sizes[0], sizes[-1]) > 0.2 * np.median(sizes) > 0:
        repeated = np.linalg.norm(curves[0] - curves[-1]) < 1e-4 * sizes[0]
        if repeated and _joins_smoothly(curves[:-1]):
            return Line(nodes, float(nodes[0]), float(nodes[-1]), True)
        if even and _joins_smoothly(curves):
            nodes = np.arange(len(nodes)) / len(nodes) if defaulted else nodes
            period = (nodes[-1] - nodes[0]) * len(nodes) / (len(nodes) - 1)
            low = 0.0 if _centred(nodes) else float(nodes[0])
            return Line(nodes, low, low + float(period), True)
    margin = float(nodes[0]) if even and _centred(nodes) else 0.0
    return Line(nodes, float(nodes[0]) - margin, float(nodes[-1]) + margin)


def is_even(nodes: Array) -> bool:
    gaps = np.diff(nodes)
    return bool(np.ptp(gaps) < 1e-3 * gaps.mean())


def ends_alike(curves: Array) -> bool:
    """Whether the first and last of these `traces` vary, and go together as neighbours would."""
    first, last = np.linalg.norm(curves[[0, -1]], axis=1)
    usual = np.median(np.linalg.norm(curves, axis=1))
    return bool(min(first, last) > 0.2 * usual and curves[0] @ curves[-1] > 0.6 * first * last)


def _centred(nodes: Array) -> bool:
    return bool(np.isclose(2 * nodes[0], nodes[1] - nodes[0], rtol=1e-4, atol=0))


def _joins_smoothly(curves: Array) -> bool:
    """Whether differences across the seam are like those beside it, and neighbours are alike."""
    for order in (1, 2, 3):
        wrapped = np.r_[curves[-order:], curves[:order]]
        seam, inside = (np.abs(np.diff(x, order, axis=0)).mean(axis=1) for x in (wrapped, curves))
        usual = max(np.median(inside), inside[0], inside[-1])
        if seam.max() > 1.5 * usual + 1e-6 * np.abs(curves).mean():
            return False
    return bool(np.sum(curves[0] * curves[-1]) > 0.2 * np.sum(curves[0] ** 2))


def robin(curves: Array) -> tuple[float, float]:
    """For each end, the β·h with which ∂u/∂n + βu = 0 best describes these `traces`."""

    def at_start(u: Array) -> float:
        size = u[0] @ u[0]
        only_noise = size < u[1] @ u[1] and (u[0] @ u[1]) ** 2 < 0.02 * size * (u[1] @ u[1])
        if only_noise or size <= 1e-8 * (u[1] @ u[1]):
            return RIGID
        inward = 2 * u[1] - 1.5 * u[0] - 0.5 * u[2] if len(u) > 2 else u[1] - u[0]
        return float(np.clip(inward @ u[0] / size, 0, RIGID))

    return at_start(curves), at_start(curves[::-1])


def likeness(given: Array, found: Array) -> float:
    """How much of (n, nodes, ...) outputs the (n, nodes) inputs explain, node by node."""
    found = found.reshape(*given.shape, -1)
    given, found = given - given.mean(axis=0), found - found.mean(axis=0)
    explained = (np.einsum("nj,njr->jr", given, found) ** 2).sum(axis=1)
    return float(
        (explained / ((given**2).sum(axis=0) + 1e-300)).sum() / ((found**2).sum() + 1e-300)
    )


def looks_transposed(table: Array) -> bool:
    """Whether (n, m) values run smoothly from row to row, and at random from column to column."""
    if table.ndim != 2 or len(table) < 16 or table.shape[1] < 32:
        return False
    table = np.asarray(table[:512, :512], float)
    table = table - table.mean(axis=1, keepdims=True)
    down, across = (np.linalg.norm(np.diff(table, axis=k)) for k in range(2))
    return bool(down < 0.4 * np.linalg.norm(table) < across / 3)


def starts_at_rest(curves: Array) -> bool:
    """Whether the first slice is the same in all samples, and the last is not."""
    first, last = np.linalg.norm(curves[[0, -1]], axis=1)
    return bool(first < 1e-4 * last)
