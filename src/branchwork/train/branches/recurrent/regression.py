"""Sparse least squares: choosing a few of many columns, by adding and dropping them one by one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from branchwork.numerics.arrays import Array

CHANCE = 20.0  # A column must explain this many times what chance would: 4.5 standard errors.
RIDGE = 1e-12  # on columns of unit length, against rounding
NEW = 1e-8  # the least squared share of a column that the chosen ones must leave unexplained


class Regression:
    """The problem of minimising |y − Σ θⱼ xⱼ|², for (k, ...) columns x that may be complex.

    A column is kept only if it lowers the sum by the share `worth`.
    """

    def __init__(self, columns: Array, y: Array, worth: float) -> None:
        flat = np.ascontiguousarray(columns, complex).reshape(len(columns), y.size).view(float)
        side = np.ascontiguousarray(y, complex).ravel().view(float)
        gram = flat @ flat.T
        self.lengths = np.sqrt(np.diag(gram)) + 1e-150
        self.gram = gram / np.outer(self.lengths, self.lengths)
        self.moments, self.total = flat @ side / self.lengths, float(side @ side)
        self.worth = max(worth, CHANCE / y.size)

    def _inverse(self, chosen: Sequence[int], damping: float = 0.0) -> Array:
        ridge = (RIDGE + damping) * np.eye(len(chosen))
        return np.linalg.inv(self.gram[np.ix_(chosen, chosen)] + ridge)

    def solved(self, chosen: Sequence[int]) -> tuple[Array, float]:
        """Return the coefficients of some columns, and the sum of squares that they leave."""
        moments = self.moments[list(chosen)]
        found = self._inverse(chosen) @ moments
        left = max(self.total - found @ moments, 1e-12 * self.total)
        return found / self.lengths[list(chosen)], left

    def grown(self, chosen: Sequence[int], most: int) -> list[int]:
        """Add up to `most` columns, the most useful first. Of equal ones the earlier is taken."""
        chosen, preference = list(chosen), 1 - 1e-6 * np.arange(len(self.gram))
        for _ in range(most):
            cross = self.gram[:, chosen]
            explained = cross @ self._inverse(chosen)
            new = np.diag(self.gram) - np.sum(explained * cross, axis=1)
            gains = (self.moments - explained @ self.moments[chosen]) ** 2 / np.maximum(new, NEW)
            gains = gains * (new > NEW) * preference
            if not gains.max() > self.worth * self.solved(chosen)[1]:
                break
            chosen.append(int(gains.argmax()))
        return chosen

    def pruned(
        self,
        chosen: Sequence[int],
        start: Array | float = 0.0,
        damping: float = 0.0,
        barred: Sequence[int] = (),
    ) -> dict[int, float]:
        """Return the coefficients of those of some columns that are worth keeping.

        With `start`, y is the residual at those coefficients, and the result is the end of a
        Gauss–Newton step from them, with Levenberg–Marquardt `damping`. The `barred` columns are
        dropped first, whatever that costs.
        """
        kept, left = np.array(chosen, int), self.solved(chosen)[1]
        inverse = self._inverse(chosen, damping)
        found = start * self.lengths[kept] + inverse @ self.moments[kept]
        while len(kept):
            losses = found**2 / np.diag(inverse)
            k = int(np.where(np.isin(kept, barred), -1, losses).argmin())
            if losses[k] > self.worth * left and kept[k] not in barred:
                break
            others, pull = np.arange(len(kept)) != k, inverse[k] / inverse[k, k]
            found, left = (found - pull * found[k])[others], left + losses[k]
            inverse, kept = (inverse - np.outer(pull, inverse[k]))[others][:, others], kept[others]
        return dict(zip(kept.tolist(), (found / self.lengths[kept]).tolist(), strict=True))

    def sparse(self, most: int) -> list[int]:
        """Return the better choice of columns: by adding from none, or by dropping from all."""
        starts = self.grown([], most), list(range(len(self.gram)))
        choices = [list(self.pruned(self.grown(list(self.pruned(x)), 4))) for x in starts]
        short = [x for x in choices if len(x) <= most] or [choices[0]]
        return min(short, key=lambda x: self.solved(x)[1] * (1 + self.worth) ** len(x))


def balancing(residual: Array, floor: float | None = None) -> Array:
    """Return weights for a (samples, modes) residual, so that no mode or sample rules the sum.

    A mode's weight is 1/√(its variance + a floor). The floor is the mean variance, or a quantile.
    """
    squares = np.abs(residual) ** 2 + 1e-60
    by_mode = squares.mean(axis=0)
    by_mode = by_mode + (by_mode.mean() if floor is None else np.quantile(by_mode, floor))
    by_sample = np.mean(squares / by_mode, axis=1, keepdims=True)
    return np.asarray((by_mode * (by_sample + np.median(by_sample))) ** -0.5)
