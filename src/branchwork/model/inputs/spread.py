"""How a fitted model's training inputs were spread: their range, mean and covariance."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.principal import principal_axes

MOST_MODES = 256
MOST_STORED = 2**20  # entries of the modes, unless that leaves fewer than eight of them
QUIET = 1e-4  # of the variance at a sensor: modes below this are taken to show noise
NOISE = 0.03  # of the standard deviation at a sensor: this much noise is never a novelty
MOST_PARAMETERS = 16  # An input of no more numbers is a set of parameters, and not a field.
LEARNED, FAINTEST = 1.0, (1e-6, 0.03)  # a learned mode's size over the error, and its limits
SIGNS = ("its shape is unusual", "it is rougher or noisier", "it varies more")


@dataclass(frozen=True, eq=False)
class InputStatistics:
    """The statistics of one input, whose m readings are flattened.

    The covariance is `modes`ᵀ·diag(`variances`)·`modes` + `rest`·I, with (r, m) orthonormal modes.
    `least_peak` is the smallest max|u| of any sample, and `count` the number of samples. A sample
    is unfamiliar if one of its `scores`, which use the first `tested` modes, passes its limit.
    """

    low: float
    high: float
    least_peak: float
    count: int
    mean: Array
    modes: Array
    variances: Array
    rest: float
    tested: int
    limits: Array

    def __post_init__(self) -> None:
        if self.modes.shape != (*self.variances.shape, *self.mean.shape) or self.count < 1:
            raise ValueError("an input's modes do not fit its mean")
        if self.limits.shape != (len(SIGNS),) or not 0 <= self.tested <= len(self.modes):
            raise ValueError("an input's limits do not fit its modes")

    @classmethod
    def of(cls, samples: Array, extremes: Array, false_alarms: float) -> InputStatistics:
        """From some (n, m) samples, and the lowest and highest value of every sample as (N, 2).

        Each half of the samples is scored against the other. The limits are set so that about
        `false_alarms` of all ordinary samples pass one of them.
        """
        spread = cls.unlimited(samples, extremes, len(samples) // 8)
        keys = samples @ np.random.default_rng(0).normal(size=samples.shape[1])
        distinct = samples[np.sort(np.unique(keys, return_index=True)[1])]
        if len(distinct) < 8 or samples.shape[1] == 1:
            return spread
        scores, rests = [], []
        for known, new in (distinct[::2], distinct[1::2]), (distinct[1::2], distinct[::2]):
            half = cls.unlimited(known, extremes, spread.tested)
            scores.append(half.scores(new))
            away = new - half.mean
            rests.append(np.mean((away - away @ half.modes.T @ half.modes) ** 2))
        limits = _tail_quantiles(np.vstack(scores), false_alarms / len(SIGNS))
        limits[1] = max(limits[1], NOISE * spread.deviation)
        return replace(spread, rest=float(np.mean(rests)), limits=limits)

    @classmethod
    def unlimited(cls, samples: Array, extremes: Array, tested: int) -> InputStatistics:
        """The range, the mean and the covariance alone."""
        mean = samples.mean(axis=0)
        modes, sizes = principal_axes(samples - mean, _most_modes(len(mean)), quick=True)
        ranges = extremes.min(), extremes.max(), np.abs(extremes).max(axis=1).min()
        low, high, peak = map(float, ranges)
        tested, limits = min(max(tested, 1), len(modes)), np.full(len(SIGNS), np.inf)
        return cls(low, high, peak, len(extremes), mean, modes, sizes**2, 0.0, tested, limits)

    @property
    def deviation(self) -> float:
        """The standard deviation at a typical sensor."""
        return math.sqrt(self.variances.sum() / len(self.mean) + self.rest)

    def span(self, error: float) -> Array | None:
        """The modes along which a model with this relative error has learned the response.

        An error e in the outputs becomes e/s in the slope along a mode of relative size s, so the
        faint modes are left out. The result is None if nothing is left out, or if the training
        inputs spanned more than the modes that are kept.
        """
        sizes = np.sqrt(self.variances / (self.variances[0] or 1))
        kept = sizes > np.clip(LEARNED * error, *FAINTEST)
        truncated = len(self.modes) >= _most_modes(len(self.mean))
        whole = kept.all() and (truncated or len(self.modes) == len(self.mean))
        return None if whole or len(self.mean) <= MOST_PARAMETERS else self.modes[kept]

    def scores(self, samples: Array) -> Array:
        """For (n, m) samples, one column for each of `SIGNS`.

        They are the Mahalanobis distance, the size of what lies where the training inputs hardly
        varied, and the whole size. The second serves as the sample's noise level in the first, so
        that rounded readings do not count as far away.
        """
        away, size = samples - self.mean, len(self.mean)
        variances, variance = self.variances[: self.tested], self.deviation**2
        parts, whole = (away @ self.modes[: self.tested].T) ** 2, (away**2).sum(axis=1)
        loud = variances > QUIET * variance
        quiet = np.maximum(whole - parts @ loud, 0)
        noise = 4 * quiet / max(size - loud.sum(), 1) + max(QUIET**2 * variance, 1e-100)
        distance = (parts / (variances + noise[:, None])).sum(axis=1)
        return np.sqrt(np.stack([distance, quiet / size, whole / size], axis=1))


def _most_modes(size: int) -> int:
    return min(MOST_MODES, max(8, MOST_STORED // size))


def _tail_quantiles(scores: Array, share: float) -> Array:
    """What each column exceeds in `share` of all cases, by a power law fitted to its top tenth."""
    top = max(len(scores) // 10, 4)
    logs = np.log(np.sort(scores, axis=0)[-top - 1 :].clip(min=1e-300))
    rate = (logs[1:] - logs[0]).mean(axis=0).clip(max=1)
    return np.maximum(np.exp(logs[0]) * (top / len(scores) / share) ** rate, np.exp(logs[-2]))
