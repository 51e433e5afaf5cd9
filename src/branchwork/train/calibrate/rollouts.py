"""The errors of held-out roll-outs, from which a forecast's bars and its budget come."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise

import numpy as np
from scipy.special import stdtrit

from branchwork.data.pairs import StepLayout
from branchwork.data.trajectories import Trajectories
from branchwork.model.deeponet import DeepONet
from branchwork.model.scoring import metric
from branchwork.model.scoring.forecasts import followed
from branchwork.model.trust.calibration import HeldOutFold
from branchwork.model.trust.growth import LEVELS, pattern
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress
from branchwork.train.clock import Clock
from branchwork.train.rolling import WORST

STARTS = 3  # frames of each held-out run from which it is rolled out
MOST_RUNS, MOST_VALUES, KEPT_VALUES = 60, 2**24, 512  # held out; and errors kept of one frame
CONFIDENCE = 0.975  # that the held-out runs were no easier than the bars allow for
# Before any run is seen, log(error) is taken to deviate so much between runs, as if from so many.
PRIOR_DEVIATION, PRIOR_RUNS = 0.5, 2
MOST_ALLOWANCE = 3.0  # Runs that call for more differ so much that the hardest sets the quantile.
BLOWN_UP = 1e3  # of a field's size: stands for an infinite error, which would leave no bars at all
ROUNDING = 2e-7  # of a field's size in each step: single precision's, below which errors are chance
EXACT = 1e-12  # the same for the stated errors, whose growth a higher floor would hide
NOISE_DOUBT = 1.25  # The noise may be this much larger than it was estimated from the frames.
# An equation is borne out if its roll-outs leave at most this share of the error of persistence,
# beyond the noise, over so many steps.
BORNE_OUT, EQUATION_STEPS = 0.2, 10


@dataclass(frozen=True, eq=False)
class _Rolled:
    """Some roll-outs from one frame of their runs. Each array begins with (runs, steps).

    Attributes:
        scores: Evenly ranked values of |error| / `pattern`, as (..., values, c).
        squares: The (..., c) mean square errors.
        relative: The (..., 2) relative L2 errors of the forecast and of persistence.
    """

    scores: Array
    squares: Array
    relative: Array


class HeldOutRuns:
    """Each fold's roll-outs of the runs that it did not train on, whose `numbers` are kept."""

    def __init__(
        self,
        model: DeepONet,
        layout: StepLayout,
        masses: Array,
        runs: Trajectories,
        folds: list[HeldOutFold],
    ) -> None:
        assert model.calibration
        self.layout, self.masses, self.sizes = layout, masses, model.calibration.sizes
        self.steps = runs.frames - layout.past
        most = int(np.clip(MOST_VALUES // (self.steps * KEPT_VALUES), 5, MOST_RUNS))
        groups = [np.unique(x.groups)[: -(-most // len(folds))] for x in folds]
        self.numbers, self.runs, self.clock = np.hstack(groups), runs, Clock()
        tried = (replace(x.model, inputs=model.inputs, support=model.support) for x in folds)
        self.folds = list(zip(tried, groups, strict=True))

    @cached_property
    def _starts(self) -> list[_Rolled]:
        starts, count = np.unique(self.steps * np.arange(STARTS) // STARTS), len(self.folds)
        progress.report("Rolling out the held-out runs")
        jobs = [(model, self.runs[some, start:]) for start in starts for model, some in self.folds]
        each = self.clock.map(lambda job: self._rolled(*job), jobs)
        by_start = (each[k : k + count] for k in range(0, len(each), count))
        return [_Rolled(*map(np.concatenate, zip(*x, strict=True))) for x in by_start]

    def _rolled(self, model: DeepONet, runs: Trajectories) -> list[Array]:
        run, frames = followed(model, self.layout, self.masses, runs)
        first = before = run.state
        count, steps = min(len(model.points), KEPT_VALUES), []
        for found, truth in frames:
            miss = np.abs(metric.misses(found, truth)).clip(max=BLOWN_UP * self.sizes)
            quantile = np.nanquantile if np.isnan(miss).any() else np.quantile
            scores = quantile(miss / pattern(before, found), (np.arange(count) + 0.5) / count, 1)
            both = [
                metric.relative_l2(x, truth, self.sizes, components=model.components)
                for x in (found, first)
            ]
            scores, before = scores.transpose(1, 0, 2).astype(np.float32), found
            steps.append((scores, metric.rms(miss) ** 2, np.stack(both, axis=1).clip(max=WORST)))
        return [np.stack(x, axis=1) for x in zip(*steps, strict=True)]

    @property
    def relative(self) -> Array:
        """Each run's mean relative L2 error, from its first frames to its last."""
        return metric.mean_known(self._starts[0].relative[..., 0], axis=1)

    def errors(self) -> Array:
        """Return the (steps, c) root mean square errors, from the start that errs most."""
        each = [np.sqrt(metric.mean_known(x.squares, 0)) for x in self._starts]
        return self._largest_so_far(each, EXACT)

    def widths(self) -> Array:
        """Return the (steps, levels, c) half-widths: the scores' quantiles, with an allowance."""
        each = []
        for scores in (x.scores for x in self._starts):
            quantiles = np.nanquantile(scores, LEVELS, axis=(0, 2)).transpose(1, 0, 2)
            typical = scores.mean(axis=2, dtype=float) + 1e-16 * self.sizes
            each.append(quantiles * _allowance(np.log(typical))[:, None])
        return self._largest_so_far(each, ROUNDING)

    def bear_out(self, noise: float) -> bool:
        """Say whether the roll-outs explain nearly all the change that noise does not."""
        error, change = metric.mean_known(self._starts[0].relative[:, :EQUATION_STEPS], (0, 1))
        return bool(error <= BORNE_OUT * change + math.sqrt(2) * noise)

    def without_noise(self, noise: float) -> float:
        """Estimate the relative L2 error that would be left if the frames had no white `noise`.

        Two roll-outs of a run start from different frames. Their errors in consecutive frames share
        the model's error and none of the noise, so the mean of their product is its square. An
        error that changes from frame to frame shows only in the product for one frame, above the
        noise. Two standard errors are added, as a much smaller error cannot be told from zero.
        """
        past = self.layout.past
        if self.steps < past + 3:
            return math.inf

        def products(fold: tuple[DeepONet, Array]) -> Array:
            early, late = (self._misses(fold[0], self.runs[fold[1], k:]) for k in (0, past))
            steps = zip(pairwise(islice(early, past, None)), late, strict=False)
            return np.hstack(
                [[metric.mean_known(own * x, (1, 2)) for x in pair[::-1]] for pair, own in steps]
            )

        both = np.hstack(self.clock.map(products, self.folds))
        apart, together = both[:, ~np.isnan(both[0])]
        square = max(apart.mean(), together.mean() - (NOISE_DOUBT * noise) ** 2, 0)
        return math.sqrt(square + 2 * apart.std() / math.sqrt(len(apart)))

    def _misses(self, model: DeepONet, runs: Trajectories) -> Iterator[Array]:
        """The (n, q, c) errors of each step, relative to the frame's size."""
        for found, truth in followed(model, self.layout, self.masses, runs)[1]:
            sizes = metric.denominators(metric.rms(truth), self.sizes)[:, None]
            yield (metric.misses(found, truth) / sizes).clip(-BLOWN_UP, BLOWN_UP)

    def _largest_so_far(self, each: list[Array], least: float) -> Array:
        """The largest of the starts' values at each step or before it. Later starts have fewer."""
        growth = np.arange(1, len(each[0]) + 1).reshape(-1, *[1] * (each[0].ndim - 1))
        largest = np.full(each[0].shape, least) * growth * self.sizes
        for values, shorter in zip(each, [*each[1:], each[-1]], strict=True):
            first, last = len(shorter), len(values)
            largest[:last] = np.fmax(largest[:last], values)
            # The starts in between end in the last frame too, and their errors lie between these.
            ends = np.linspace(shorter[-1], values[-1], last - first + 1)
            largest[first - 1 : last] = np.fmax(largest[first - 1 : last], ends)
        return np.maximum.accumulate(largest, axis=0)


def _allowance(logs: Array) -> Array:
    """Return the (steps, c) factors for having seen few runs, from their (n, steps, c) log(error).

    The values of a run are alike, so only runs count as evidence. The factor is Student's upper
    confidence limit for the mean of log(error) over runs, exp(t · s / √n), and it tends to 1.
    """
    count = np.sum(~np.isnan(logs), axis=0).clip(min=1)
    variance = np.nansum((logs - metric.mean_known(logs, 0)) ** 2, 0) / (count - 1).clip(min=1)
    variance, freedom = np.maximum(variance, variance.mean(axis=0)), count - 1 + PRIOR_RUNS
    variance = ((count - 1) * variance + PRIOR_RUNS * PRIOR_DEVIATION**2) / freedom
    factor = np.exp(stdtrit(freedom, CONFIDENCE) * np.sqrt(variance / count))
    return np.asarray(np.fmin(factor, MOST_ALLOWANCE))
