"""The joint distribution of a few numbers, estimated from runs as a mixture of Gaussian copulas.

A Gaussian copula keeps each column's own distribution and the correlations between their ranks.
Where the runs depend on each other in another way, as on a curve or with a range for each material,
they are split into clusters that get a copula each.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from branchwork.numerics.arrays import Array

FEWEST, CUTS = 7, 32  # runs in a cluster, and places at which each column may be split
SPLIT_GAIN = 13.0  # in log-likelihood. Independent columns reach it in about one test of 10⁴.
CHANCE = 0.01  # An order of two columns that is less likely than this by chance is a rule.
ROUNDING = 1e-5  # A relation that holds to this share of the columns' deviations is exact.


@dataclass(frozen=True, eq=False)
class Copula:
    """The distribution of the (n, d) `runs`. Columns marked `discrete` take only tried values."""

    runs: Array
    discrete: Array

    @cached_property
    def clusters(self) -> list[Array]:
        """The rows of each cluster."""
        return _clusters(self.runs, np.arange(len(self.runs)))

    def mixed(self, rows: Array, normal: Array) -> Array:
        """Turn (count, len(rows)) standard normal numbers into draws from the cluster `rows`."""
        runs = self.runs[rows]
        shares = ndtr(normal @ _ranks(runs) / np.sqrt(len(rows)))
        knots = np.r_[0, np.arange(1.5, len(rows) - 1) / len(rows), 1][: len(rows)]
        found = np.empty(shares.shape)
        for k, column in enumerate(np.sort(runs, axis=0).T):
            if self.discrete[k]:
                found[:, k] = np.quantile(column, shares[:, k], method="inverted_cdf")
            else:
                found[:, k] = np.interp(shares[:, k], knots, column)
        return found

    def snapped(self, values: Array) -> Array:
        """Move (count, d) values onto the runs' exact relations, whole numbers and settings.

        A relation is linear in the columns, as for fractions that add up to 1, or in their
        logarithms, as for a Reynolds number beside its factors.
        """
        runs, values = self.runs, _projected(values, self.runs)
        logs = (runs > 0).all(axis=0)
        moved = np.log(values[:, logs].clip(min=runs[:, logs].min(axis=0) / 2))
        values[:, logs] *= np.exp(_projected(moved, np.log(runs[:, logs])) - moved)
        for k in np.flatnonzero(self.discrete):
            settings = np.unique(runs[:, k])
            values[:, k] = settings[np.searchsorted(settings[1:] + settings[:-1], 2 * values[:, k])]
        return np.where((runs == runs.round()).all(axis=0), values.round(), values)

    def possible(self, values: Array) -> Array:
        """Return whether each row is within the runs' ranges, and in any order that they kept."""
        slack, (less, more) = ROUNDING * np.abs(self.runs).min(axis=0), self._orders
        inside = (values >= self.runs.min(axis=0) - slack) & (
            values <= self.runs.max(axis=0) + slack
        )
        return np.asarray(inside.all(axis=1) & (values[:, less] < values[:, more]).all(axis=1))

    @cached_property
    def _orders(self) -> Array:
        """The (2, count) columns of which the first was always less, as an inner radius is."""
        runs = self.runs
        always = np.argwhere((runs[:, :, None] < runs[:, None]).all(axis=0))
        chances = [np.mean(runs[:, less, None] < runs[:, more]) for less, more in always]
        return np.asarray(always[np.array(chances) ** len(runs) < CHANCE].T)


def _ranks(runs: Array) -> Array:
    """Return each column's ranks, scaled to a mean of 0 and a variance of 1."""
    scores = rankdata(runs, axis=0)
    return np.asarray((scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-12))


def _projected(values: Array, runs: Array) -> Array:
    """Remove from the values what breaks a linear relation that all the runs meet."""
    if not 0 < runs.shape[1] < len(runs) - 1:
        return values.copy()
    mean, units = runs.mean(axis=0), runs.std(axis=0) + 1e-300
    _, sizes, axes = np.linalg.svd((runs - mean) / units, full_matrices=False)
    fixed = axes[sizes < ROUNDING * np.sqrt(len(runs))]
    return np.asarray(values - (values - mean) / units @ fixed.T @ fixed * units)


def _clusters(runs: Array, rows: Array) -> list[Array]:
    """Split the rows at a value of one column, while another's regression on it differs by side.

    This is Chow's test, on ranks.
    """
    best, halves = SPLIT_GAIN, []
    scores = _ranks(runs[rows])
    for k, column in enumerate(runs[rows].T if len(rows) >= 2 * FEWEST else ()):
        ordered = np.sort(column)
        even = np.arange(CUTS) * len(rows) // CUTS
        for cut in np.unique(ordered[np.r_[even, np.argmax(np.diff(ordered))]]):
            sides = column <= cut, column > cut
            if min(x.sum() for x in sides) >= FEWEST:
                gains = _misfits(scores, k) - sum(_misfits(scores[x], k) for x in sides)
                if gains.max() > best:
                    best, halves = gains.max(), [rows[x] for x in sides]
    return [x for half in halves for x in _clusters(runs, half)] or [rows]


def _misfits(scores: Array, k: int) -> Array:
    """Return minus the log-likelihood of each column's linear regression on column k."""
    away = scores - scores.mean(axis=0)
    explained = (away[:, k] @ away) ** 2 / (away[:, k] @ away[:, k] + 1e-12)
    variances = (np.sum(away**2, axis=0) - explained) / (len(away) - 2)
    # The floor keeps a side on which a column is constant by chance from deciding.
    return np.asarray(len(away) / 2 * np.log(variances + 0.02))
