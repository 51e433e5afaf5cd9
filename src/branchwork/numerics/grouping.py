"""Samples in groups: their numbers, their order, and least squares with a group left out."""

import numpy as np

from branchwork.numerics.arrays import Array


def numbered(labels: Array) -> Array:
    """Return numbers from 0 for any labels, in the order in which they first appear."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def places(groups: Array) -> Array:
    """Return for each sample how many earlier samples are of its group."""
    order = np.argsort(groups, kind="stable")
    found = np.empty(len(groups), int)
    found[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return found


def dealt(groups: Array, most_each: int | None = None) -> Array:
    """Return rows that go round the groups in turn, with their members in a fixed random order.

    So the first rows stand for all of them. No group gives more than `most_each`.
    """
    shuffled = np.random.default_rng(0).permutation(len(groups))
    turns = places(groups[shuffled])[np.argsort(shuffled)]
    order = np.lexsort((numbered(groups), turns))
    return order if most_each is None else order[turns[order] < most_each]


def blocks(groups: Array) -> list[Array]:
    """Return, for each size that groups have, their rows as (count, size)."""
    groups = numbered(groups)
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def left_out_residuals(basis: Array, residuals: Array, rows_by_size: list[Array]) -> Array:
    """Return the (n, c) residuals that a linear fit would have if each group were left out.

    With the hat matrix H = basis · basisᵀ, those of the group g are (I − H_gg)⁻¹ residuals_g. They
    are infinite if the other groups do not determine the fit.
    """
    found = np.empty_like(residuals)
    for rows in rows_by_size:
        part = basis[rows]
        free = np.eye(rows.shape[1]) - part @ part.mT
        if np.linalg.eigvalsh(free).min() <= 1e-9:
            return np.full_like(residuals, np.inf)
        found[rows] = np.linalg.inv(free) @ residuals[rows]
    return found
