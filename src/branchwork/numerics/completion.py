"""Estimating the missing entries of a table from its principal axes.

Axes and entries are found in turn, with more and more axes. Some known entries are hidden, and the
number of axes that restores them best is kept, as in DINEOF (Beckers and Rixen 2003).
"""

import numpy as np

from branchwork.numerics.arrays import Array

RANKS = 1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64
SWEEPS, MOST_ROUNDS = 2, 24  # in a round, and at one rank
PROGRESS = 0.9  # the factor by which a round must lower the error for another to follow
HIDDEN = 0.03  # the share of the known entries that judges the rank
PATIENCE = 2  # ranks with no gain


def completed(table: Array) -> Array:
    """Return the (n, m) table with an estimate for each NaN. A column with no entry becomes 0."""
    missing, random = np.isnan(table), np.random.default_rng(0)
    some = ~missing.all(axis=0)
    if not some.all():
        whole = np.zeros_like(table)
        whole[:, some] = completed(table[:, some]) if some.any() else 0
        return whole
    if not missing.any():
        return table
    hidden = ~missing & (random.random(table.shape) < HIDDEN)
    hidden &= (~missing & ~hidden).any(axis=0)
    gaps = missing | hidden
    filled = np.where(gaps, np.mean(table, axis=0, where=~gaps), table)
    axes = np.empty((table.shape[1], 0))
    errors, best = [float(np.linalg.norm((filled - table)[hidden]))], (filled, axes)
    for rank in (k for k in RANKS if k < min(table.shape)):
        axes = np.c_[axes, random.normal(size=(len(axes), rank - axes.shape[1]))]
        error = np.inf
        for _ in range(MOST_ROUNDS):
            filled, axes = _swept(filled, gaps, axes, SWEEPS)
            before, error = error, float(np.linalg.norm((filled - table)[hidden]))
            if error >= PROGRESS * before:
                break
        errors.append(error)
        best = (filled, axes) if errors[-1] == min(errors) else best
        if len(errors) - np.argmin(errors) > PATIENCE:
            break
    filled, axes = best
    return _swept(np.where(missing, filled, table), missing, axes, 6 * SWEEPS)[0]


def _swept(filled: Array, gaps: Array, axes: Array, sweeps: int) -> tuple[Array, Array]:
    """Improve the (m, k) axes by a step of subspace iteration, and then the entries in the gaps.

    A row's scores are the most probable ones given its known entries, as in probabilistic PCA.
    """
    rows, rank = np.flatnonzero(gaps.any(axis=1)), axes.shape[1]
    for _ in range(sweeps if rank else 0):
        mean = filled.mean(axis=0)
        away = filled - mean
        axes = np.linalg.qr(away.T @ np.linalg.qr(away @ axes)[0])[0]
        scores = away @ axes
        moments = scores.T @ scores / len(scores)
        noise = np.mean((away - scores @ axes.T) ** 2) + 1e-16 * np.trace(moments) + 1e-300
        grams = np.stack([np.eye(rank) - (part := axes[gaps[k]]).T @ part for k in rows])
        seen = np.where(gaps[rows], 0, away[rows]) @ axes @ moments
        scores = np.linalg.solve(moments @ grams + noise * np.eye(rank), seen[..., None])[..., 0]
        filled = filled.copy()
        filled[rows] = np.where(gaps[rows], mean + scores @ axes.T, filled[rows])
    return filled, axes
