"""The range, mean and covariance of a fitted model's training inputs, and the tests on them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from branchwork.data.field import Field
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array, require
from branchwork.numerics.completion import completed
from branchwork.numerics.principal import principal_axes
from branchwork.runtime.resources import batch_size

MOST_SAMPLES, MOST_VALUES = 2000, 2**23  # More would add little to a covariance but its cost.
MOST_MODES, MOST_STORED = 256, 2**20  # The file keeps at most so many modes, and entries of them.
# The file keeps the readings of at most so many samples. Of large ones it keeps fewer.
MOST_KEPT, KEPT_VALUES, FEWEST_KEPT = 512, 2**18, 24
FAR = 10  # An input that reaches this many times as far as the training range is refused.
FAINT = 30  # An input this much weaker than every training input is unfamiliar.
QUIET = 1e-4  # Modes below this share of the variance at a sensor are taken to show noise.
NOISE = 0.03  # Noise up to this share of the standard deviation at a sensor is never a novelty.
MOST_PARAMETERS = 16  # An input of no more numbers is a set of parameters, and not a field.
FAINTEST = 1e-6, 0.03  # The relative size of the faintest learned mode is kept within these limits.
SIGNS = ("its shape is unusual", "it is rougher or noisier", "it varies more")


@dataclass(frozen=True, eq=False)
class InputStatistics:
    """The statistics of one input, whose m readings are flattened.

    The covariance is `modes`ᵀ·diag(`variances`)·`modes` + `rest`·I, with (r, m) orthonormal modes.
    `least_peak` is the smallest max|u| of any sample, and `count` the number of samples. A sample
    is unfamiliar if one of its `scores`, which use the first `tested` modes, passes its limit.
    `samples` holds the (k, m) readings of some random samples, in the same order for every input.
    A file of version 1 has none.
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
    samples: Array | None = None

    def __post_init__(self) -> None:
        fits = self.modes.shape == self.variances.shape + self.mean.shape and self.count > 0
        require(fits and 0 <= self.tested <= len(self.modes), "an input's modes and its mean")
        require(self.limits.shape == (len(SIGNS),), "an input's limits and its scores")
        kept = self.samples is None or (
            len(self.samples) and self.samples.shape[1:] == self.mean.shape
        )
        require(kept, "an input's samples and its mean")

    @classmethod
    def of_field(cls, field: Field, false_alarms: float) -> Self:
        """Measure a data set's field, a batch at a time. Missing readings are estimated."""
        count, size = len(field.values), field.count * field.components
        stride = -(-count // max(min(MOST_SAMPLES, MOST_VALUES // size), 8))
        step = stride * batch_size(size * stride)
        parts, extremes = [], []
        turns = np.random.default_rng(0).permutation(count)
        kept = np.empty((min(count, kept_count(size)), size))
        for start in range(0, count, step):
            part = field.take(slice(start, start + step)).flat.reshape(-1, size)
            parts.append(part[::stride].copy())
            extremes.append(np.column_stack(_extremes(part)))
            places = turns[start : start + step]
            kept[places[places < len(kept)]] = part[places < len(kept)]
        samples = _filled(np.vstack(parts))
        found = cls.of(samples, np.vstack(extremes), false_alarms)
        kept = samples[np.argsort(turns)[: len(kept)]] if stride == 1 else _filled(kept)
        return replace(found, samples=kept.clip(found.low, found.high))

    @classmethod
    def of(cls, samples: Array, extremes: Array, false_alarms: float) -> Self:
        """Measure some (n, m) samples, given every sample's lowest and highest value as (N, 2).

        Each half of the samples is scored against the other. The limits are set so that about
        `false_alarms` of all ordinary samples pass one of them.
        """
        plain = cls.unlimited(samples, extremes, len(samples) // 8)
        keys = samples @ np.random.default_rng(0).normal(size=samples.shape[1])
        distinct = samples[np.sort(np.unique(keys, return_index=True)[1])]
        if len(distinct) < 8 or samples.shape[1] == 1:
            return plain
        scores, rests = [], []
        for known, new in (distinct[::2], distinct[1::2]), (distinct[1::2], distinct[::2]):
            half = cls.unlimited(known, extremes, plain.tested)
            scores.append(half.scores(new))
            away = new - half.mean
            rests.append(np.mean((away - away @ half.modes.T @ half.modes) ** 2))
        limits = _tail_quantiles(np.vstack(scores), false_alarms / len(SIGNS))
        limits[1] = max(limits[1], NOISE * plain.deviation)
        return replace(plain, rest=float(np.mean(rests)), limits=limits)

    @classmethod
    def unlimited(cls, samples: Array, extremes: Array, tested: int) -> Self:
        """Measure the range, the mean and the covariance alone, with no limits on the scores."""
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
        """Return the (r, m) modes along which a model of this relative error knows the response.

        An error e in the outputs becomes e/s in the slope along a mode of relative size s, so the
        faint modes are left out. The result is None if nothing is left out, or if the training
        inputs spanned more than the modes that are kept.
        """
        sizes = np.sqrt(self.variances / (self.variances[0] or 1))
        kept = sizes > np.clip(error, *FAINTEST)
        truncated = len(self.modes) >= _most_modes(len(self.mean))
        whole = kept.all() and (truncated or len(self.modes) == len(self.mean))
        return None if whole or len(self.mean) <= MOST_PARAMETERS else self.modes[kept]

    def check(self, name: str, readings: Array, first: int = 0) -> None:
        """Refuse (n, *shape) readings far out of range. Samples count from `first`."""
        low, high = _extremes(readings)
        middle = (self.low + self.high) / 2
        reach = FAR * max(self.high - middle, abs(middle) / 100)
        least = max(self.low, -self.high)  # positive if no training input came near zero
        far = np.maximum(high - middle, middle - low) > reach
        far |= np.maximum(high, -low) < least / FAR**2
        if far.any():
            k = int(np.argmax(far))
            raise BranchworkError(
                f"Sample {first + k} of the input {name!r} is far outside the training range: it "
                f"runs from {low[k]:.3g} to {high[k]:.3g}, and the training inputs ran from "
                f"{self.low:.3g} to {self.high:.3g}. Check its units, or pass extrapolate=True."
            )

    def signs(self, readings: Array) -> dict[str, Array]:
        """Return each sign of novelty in words, with flags for the samples that show it."""
        low, high = _extremes(readings)
        margin = (self.high - self.low) * max(0.03, 4 / self.count) + 1e-6 * abs(self.high)
        outside = (low < self.low - margin) | (high > self.high + margin)
        signs = {f"it leaves their range of {self.low:.3g} to {self.high:.3g}": outside}
        if readings[0].size > 1:
            signs["it is much weaker"] = np.maximum(high, -low) < self.least_peak / FAINT
            passed = self.scores(readings.reshape(len(readings), -1)) > self.limits
            signs |= dict(zip(SIGNS, passed.T, strict=True))
        return signs

    def scores(self, samples: Array) -> Array:
        """Return the (n, 3) scores of (n, m) samples, with one column for each of `SIGNS`.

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


def kept_count(size: int) -> int:
    """Return the most samples that a model keeps of an input with `size` readings."""
    return min(MOST_KEPT, max(FEWEST_KEPT, KEPT_VALUES // size))


def _filled(samples: Array) -> Array:
    """Return (n, m) samples with an estimate for each missing reading."""
    if not (gaps := np.isnan(samples)).any():
        return samples
    return np.where(gaps.all(axis=0), np.nanmean(samples), completed(samples))


def _extremes(readings: Array) -> tuple[Array, Array]:
    """Return the lowest and the highest reading of each sample, leaving out missing ones."""
    flat = readings.reshape(len(readings), -1)
    return np.fmin.reduce(flat, axis=1), np.fmax.reduce(flat, axis=1)


def _most_modes(size: int) -> int:
    return min(MOST_MODES, max(8, MOST_STORED // size))


def _tail_quantiles(scores: Array, share: float) -> Array:
    """What each column exceeds in `share` of all cases, by a power law fitted to its top tenth."""
    top = max(len(scores) // 10, 4)
    logs = np.log(np.sort(scores, axis=0)[-top - 1 :].clip(min=1e-300))
    rate = (logs[1:] - logs[0]).mean(axis=0).clip(max=1)
    return np.maximum(np.exp(logs[0]) * (top / len(scores) / share) ** rate, np.exp(logs[-2]))
