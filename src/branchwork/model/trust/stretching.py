"""What a step in time errs beyond its training range, and how much that adds for new runs.

No truth is known there. But the folds' models and the last fit differ about as much as they err,
so they are compared on training states that have been stretched past each end of the range.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri, stdtrit

from branchwork.data.dataset import Dataset
from branchwork.data.pairs import StepLayout
from branchwork.model import prediction
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.scoring import comparison, metric
from branchwork.model.trust.growth import EXCESSES, Stepping, peaks, variables
from branchwork.numerics.arrays import Array
from branchwork.runtime.resources import batch_size

MOST_FOLDS = 5  # that are compared with the last fit
LEAST_GROWTH = 4.0  # of a step's own error for each width, even if all the models agree
DRAWS = 200  # quantiles of a new run's peak
DOUBT = 0.025  # the chance that the peaks of new runs scatter more than the budget's range allows
NOTABLE = 0.5  # of the held-out error: a smaller gain outside the range gets no part of the budget


class Stretching:
    """The training steps of a model, whose (n, v, 2) `peaks` have their largest in `ends`."""

    def __init__(self, model: DeepONet, layout: StepLayout, steps: Dataset, runs: Array) -> None:
        self.model, self.layout, self.steps, self.runs = model, layout, steps, runs
        size = batch_size(max(model.m, 1))
        each = (comparison.gathered(model, steps[k : k + size]) for k in range(0, len(steps), size))
        self.peaks = np.concatenate([peaks(layout, model.inputs, x) for x in each])
        self.ends = self.peaks.max(axis=0)

    def doubts(self, folds: Sequence[DeepONet], error: Array, most: Array) -> Array:
        """Return `Stepping.doubts`, from the (c,) usual and `most` error that a step adds."""
        model, found = self.model, []
        others = [replace(x, inputs=model.inputs, support=model.support) for x in folds]
        for place, (keys, component) in enumerate(variables(self.layout, model.inputs)):
            batch = self._stretched(place, keys, component)
            with np.errstate(all="ignore"):
                own, *theirs = (
                    prediction.predict(x, batch, None, extrapolate=True).values
                    for x in (model, *others[:MOST_FOLDS])
                )
                gaps = np.fmin([metric.rms(x - own) for x in theirs], most)
            gaps = gaps.reshape(len(theirs), 2, len(EXCESSES), -1)
            found.append(np.sqrt(np.mean(np.maximum(gaps - gaps[:, :, :1], 0) ** 2, axis=0)))
        least = LEAST_GROWTH * np.outer(EXCESSES, error)
        return np.maximum.accumulate(np.maximum(found, least), axis=2)

    def is_linear(self, error: Array) -> bool:
        """Say whether the step is linear in the stretch of each state, to within a (c,) `error`."""
        for place, (keys, component) in enumerate(variables(self.layout, self.model.inputs)):
            if place < len(error):
                batch = self._stretched(place, keys, component)
                found = prediction.predict(self.model, batch, None, extrapolate=True).values
                first, *_, middle, last = found[len(EXCESSES) :]
                bend = middle - first - EXCESSES[-2] / EXCESSES[-1] * (last - first)
                if not (metric.rms(bend[None]) <= error).all():
                    return False
        return True

    def _stretched(self, place: int, keys: list[str], component: int) -> prediction.InputBatch:
        """The steps that hold a variable's two ends, with it stretched away from the other end."""
        rows = self.peaks[:, place].argmax(axis=0)
        pair = [comparison.gathered(self.model, self.steps[k : k + 1]) for k in rows]
        readings = {k: np.concatenate([x[k] for x in pair]) for k in pair[0]}
        readings = {k: np.repeat(x, len(EXCESSES), axis=0) for k, x in readings.items()}
        anchors = np.repeat(self.ends[place, ::-1] * [1, -1], len(EXCESSES))[:, None]
        for key in keys:
            shape, components = readings[key].shape, self.model.inputs[key].components
            values = readings[key].reshape(shape[0], -1, components).astype(float)
            values[..., component] += np.tile(EXCESSES, 2)[:, None] * (
                values[..., component] - anchors
            )
            readings[key] = values.reshape(shape)
        return prediction.InputBatch(readings, {}, False, 0)

    def allowed_for(self, budget: Budget, stepping: Stepping, sizes: Array) -> Budget:
        """Return the budget with what new runs lose outside the range, for states of (c,) `sizes`.

        A new run's peak follows Student's predictive distribution, from the peaks of the n runs.
        The high end takes the upper confidence limit of their deviation.
        """
        count, levels = len(np.unique(self.runs)), (np.arange(DRAWS) + 0.5) / DRAWS
        quantiles = stdtrit(count - 1, levels) * np.sqrt(1 + 1 / count)
        widest = np.sqrt((count - 1) / chdtri(count - 1, 1 - DOUBT))
        likely, most = (
            float(np.mean(self._expected(stepping, x) / sizes))
            for x in (quantiles, widest * quantiles)
        )
        span = budget.range and (budget.range[0], budget.range[1] + most)
        if likely < NOTABLE * budget.total:
            return replace(budget, range=span)
        note = f"Runs that leave the training range err most: give more runs. {budget.note}"
        return replace(
            budget, parts=budget.parts | {"extrapolation": likely}, range=span, note=note
        )

    def _expected(self, stepping: Stepping, quantiles: Array) -> Array:
        """Return the (c,) error that new runs gain by leaving the range, as a mean over the steps.

        Their peaks lie at these `quantiles`, in deviations of the training runs' peaks from their
        mean. Each has the course in time of one of those runs.
        """
        courses = [self.peaks[self.runs == x] for x in np.unique(self.runs)]
        tops, count = np.array([x.max(axis=0) for x in courses]), len(courses)
        new = tops.mean(axis=0) + tops.std(axis=0, ddof=1) * quantiles[:, None, None]
        errors = []
        for k, top in enumerate(new):
            doubts = stepping.doubt(stepping.excess(courses[k % count] - tops[k % count] + top))
            errors.append(np.fmin(doubts.cumsum(axis=0), stepping.spread).mean(axis=0))
        return np.asarray(np.mean(errors, axis=0))
