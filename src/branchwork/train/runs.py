"""Fitting to trajectories: the `Source` of their pairs of frames, and the bars of a roll-out.

The pairs go through the same race and cross-validation as any samples. What is added here is the
search for the number of past frames, and the roll-outs of each fold's model on the runs it lacked.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from branchwork.data.pairs import Pairs, StepLayout
from branchwork.data.trajectories import Trajectories
from branchwork.model.deeponet import DeepONet
from branchwork.model.scoring import metric
from branchwork.model.scoring.forecasts import followed
from branchwork.model.trust.calibration import HeldOutFold, cross_calibrated
from branchwork.model.trust.growth import LEVELS, Stepping
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh
from branchwork.runtime import progress
from branchwork.train.calibrate.diagnosis import noise
from branchwork.train.calibrate.validation import Validated
from branchwork.train.clock import Clock
from branchwork.train.prepare.mesh_task import task_for
from branchwork.train.prepare.sources import Assemble, Source, room_in
from branchwork.train.prepare.split import split
from branchwork.train.prepare.task import Task
from branchwork.train.race import ROUNDS, Race
from branchwork.train.rolling import WORST

MOST_PAST = 4  # frames that a step may be found to need
POOR = 1e-2  # A roll-out error above this, and above the noise, may be due to hidden state.
PAST_GAIN = 2.0  # One more frame must divide the error by this. Averaging noise gives only √2.
TRIAL_SHARE = 0.2  # of the seconds left, for the trial of one more frame
STARTS = 3  # frames of each held-out run from which it is rolled out
MOST_RUNS, MOST_VALUES, KEPT_VALUES = 60, 2**24, 512  # held out; and errors kept of one frame
STANDARD_ERRORS = 2.0  # by which the bars are widened, since few runs miss the hard ones
LEAST_SPREAD = 0.35  # of log(error) between runs, however alike the held-out ones happen to be
ROUNDING = 2e-7  # of a field's size in each step: single precision's, below which errors are chance
CONSERVED = 1e-5  # of a field's size: the drift in its mean that rounding explains
# An equation is borne out if its roll-outs leave at most this share of the error of persistence,
# beyond the noise, over so many steps.
BORNE_OUT, EQUATION_STEPS = 0.2, 10


def task_of(runs: Trajectories, seed: int, past: int | None = None) -> Task:
    """Return the task of learning one step from `Trajectories.stretches`."""
    pairs = runs.pairs(past or runs.past or 1)
    return task_for(pairs, split(pairs, seed), seed)


class RunsSource(Source):
    """The pairs of frames of trajectories. `runs` are the stretches that are held in memory."""

    def __init__(self, data: Trajectories, seed: int, clock: Clock, memory: float) -> None:
        self.data, self.runs = data, data.stretches(room_in(memory) // 2, seed)
        super().__init__(task_of(self.runs, seed), clock)

    @property
    def layout(self) -> StepLayout:
        """Which inputs of the task are which frames."""
        assert isinstance(self.task.data, Pairs)
        return self.task.data.layout

    def with_more_past(self, race: Race, entered: Callable[[Task, Clock], Race]) -> Source | None:
        """Return a source with more past frames, if short races show that each of them pays."""
        best, error, clock = None, race.leader.error, self.clock
        least = max(POOR, 3 * noise(self.task, self.task.probe[:32]))
        most = 0 if self.runs.past else min(MOST_PAST, self.runs.frames // 2)
        for past in range(2, most + 1):
            if error < least or clock.cancelled.is_set() or clock.left() < 0:
                break
            other = copy.copy(self)
            Source.__init__(other, task_of(self.runs, self.task.seed, past), clock)
            trial = entered(other.task, clock.share(TRIAL_SHARE))
            trial.run(rounds=ROUNDS[:1])
            if clock.cancelled.is_set() or trial.leader.error > error / PAST_GAIN:
                break
            best, error = other, trial.leader.error
        return best

    def calibrated(self, model: DeepONet, winner: Validated, assemble: Assemble) -> DeepONet:
        """Return the model with the bars of one step, and the errors of held-out roll-outs."""
        rows, task = winner.task.split.training, winner.task
        folds = self._trials(winner, assemble, rows)
        model = cross_calibrated(model, self.samples(rows), folds)
        states = _in_own_order(task)
        masses = _masses(task, states, self.groups)
        held = _HeldOutRuns(model, self.layout, masses, self.runs, folds)
        others = states[np.random.default_rng(0).permutation(len(states))[:64]]
        spread = np.sqrt(metric.mean_known((others - metric.mean_known(states, 0)) ** 2, (0, 1)))
        ceiling = np.nanquantile(np.abs(np.diff(others, axis=0)), LEVELS, axis=(0, 1))
        stepping = Stepping(self.layout, held.widths(), held.errors(), spread, ceiling, masses)
        details = model.details | self._details(stepping)
        if not held.bear_out(noise(task, task.probe[:32])):
            details = {k: x for k, x in details.items() if k not in ("equation", "unexplained")}
        budget = model.budget.measured_on(held.relative, held.numbers, winner.evidence[1])
        note = f"These are errors of roll-outs of {stepping.horizon:,} steps. {budget.note}"
        return replace(model, stepping=stepping, details=details, budget=replace(budget, note=note))

    def _details(self, stepping: Stepping) -> dict[str, str | int | float]:
        data, runs, lost = self.data, self.runs, stepping.useless_from
        cut = (len(runs), runs.frames) != (len(data), data.frames)
        used = f", used as {len(runs):,} stretches of {runs.frames:,}" * cut
        guess = "about " * ((lost or 0) > stepping.horizon)
        return {
            "data": f"{len(data):,} run{'s' * (len(data) > 1)} of {data.frames:,} frames{used}",
            "time_step": stepping.layout.interval,
            "past_frames": stepping.layout.past,
            "horizon": stepping.horizon,
            "forecast": f"no better than the mean from {guess}step {lost:,}" if lost else "lasts",
            "conserved": "mass" if stepping.masses.any() else "nothing found",
        }


class _HeldOutRuns:
    """Each fold's roll-outs of the runs that it did not train on, from several of their frames.

    Attributes:
        misses: For each start, a sample of the absolute errors, as (runs, steps, values, c).
        numbers: The number of each run.
        relative: Each run's mean relative L2 error, from its first frames to its last.
        early: The same over the first steps, and that of persistence, as (2, runs).
    """

    def __init__(
        self,
        model: DeepONet,
        layout: StepLayout,
        masses: Array,
        runs: Trajectories,
        folds: list[HeldOutFold],
    ) -> None:
        assert model.calibration
        self.sizes, steps = model.calibration.sizes, runs.frames - layout.past
        most = int(np.clip(MOST_VALUES // (steps * KEPT_VALUES), 5, MOST_RUNS))
        groups = [np.unique(x.groups)[: -(-most // len(folds))] for x in folds]
        self.numbers, self.misses = np.hstack(groups), []
        count = min(len(model.points), KEPT_VALUES)
        self.ranks = (np.arange(count) + 0.5) / count
        for place, start in enumerate(np.unique(steps * np.arange(STARTS) // STARTS)):
            progress.report("Rolling out the held-out runs", place / STARTS)
            tried = (replace(x.model, inputs=model.inputs, support=model.support) for x in folds)
            found = [
                self._rolled(fold, layout, masses, runs[some, start:])
                for fold, some in zip(tried, groups, strict=True)
            ]
            misses, relative = map(np.concatenate, zip(*found, strict=True))
            self.misses.append(misses)
            if not start:
                self.relative = metric.mean_known(relative[..., 0], axis=1)
                self.early = metric.mean_known(relative[:, :EQUATION_STEPS], axis=1).T

    def _rolled(
        self, model: DeepONet, layout: StepLayout, masses: Array, runs: Trajectories
    ) -> tuple[Array, Array]:
        run, frames = followed(model, layout, masses, runs)
        first, misses, relative = run.state, [], []
        for found, truth in frames:
            # An infinite error would leave no bars at all.
            miss = np.abs(metric.misses(found, truth)).clip(max=WORST * self.sizes)
            # The quantiles of a frame's errors stand for all of them.
            quantile = np.nanquantile if np.isnan(miss).any() else np.quantile
            misses.append(quantile(miss, self.ranks, axis=1).transpose(1, 0, 2).astype(np.float32))
            both = (
                metric.relative_l2(x, truth, self.sizes, components=model.components)
                for x in (found, first)
            )
            relative.append(np.stack(list(both), axis=1).clip(max=WORST))
        return np.stack(misses, axis=1), np.stack(relative, axis=1)

    def errors(self) -> Array:
        """Return the (steps, c) root mean square errors, from the start that errs most."""
        each = [np.sqrt(metric.mean_known(x.astype(float) ** 2, (0, 2))) for x in self.misses]
        return self._largest_so_far(each)

    def widths(self) -> Array:
        """Return the (steps, levels, c) half-widths of the bars.

        They are the quantiles of the errors of all runs together, at each step. Values of one run
        are alike, so they are widened by the standard error of the mean of log(error) over runs.
        """
        each = []
        for misses in self.misses:
            logs = np.log(misses.mean(axis=2, dtype=float) + 1e-16 * self.sizes)
            doubt = np.sqrt(metric.mean_known(logs.var(axis=0, ddof=1), 0) + LEAST_SPREAD**2)
            doubt /= math.sqrt(len(logs))
            quantiles = np.nanquantile(misses, LEVELS, axis=(0, 2)).transpose(1, 0, 2)
            each.append(quantiles * np.exp(STANDARD_ERRORS * np.minimum(doubt, 1)))
        return self._largest_so_far(each)

    def bear_out(self, noise: float) -> bool:
        """Say whether the roll-outs explain nearly all the change that noise does not."""
        error, change = self.early.mean(axis=1)
        return bool(error <= BORNE_OUT * change + math.sqrt(2) * noise)

    def _largest_so_far(self, each: list[Array]) -> Array:
        """The largest of the starts' values at each step or before it. Later starts have fewer."""
        growth = np.arange(1, len(each[0]) + 1).reshape(-1, *[1] * (each[0].ndim - 1))
        largest = np.full(each[0].shape, ROUNDING) * growth * self.sizes
        for values, shorter in zip(each, [*each[1:], each[-1]], strict=True):
            first, last = len(shorter), len(values)
            largest[:last] = np.fmax(largest[:last], values)
            # The starts in between end in the last frame too, and their errors lie between these.
            ends = np.linspace(shorter[-1], values[-1], last - first + 1)
            largest[first - 1 : last] = np.fmax(largest[first - 1 : last], ends)
        return np.maximum.accumulate(largest, axis=0)


def _in_own_order(task: Task) -> Array:
    """The (n, q, c) outputs at the points as the user ordered them."""
    return np.concatenate([np.atleast_3d(x.flat) for x in task.data.output_fields.values()], 2)


def _masses(task: Task, states: Array, groups: Array) -> Array:
    """The (q, c) weights under which each channel's sum stays constant in every run, or zeros.

    The nodes may be the domain's own, or the centres of equal cells.
    """
    masses, known = np.zeros(states.shape[1:]), ~np.isnan(states).any(axis=0)
    states, first = np.where(known, states, 0), np.searchsorted(groups, groups)
    change = np.sqrt(np.mean((states - states[first]) ** 2, axis=(0, 1)))
    least = CONSERVED * np.minimum(task.scales, 100 * change)
    own, mesh = np.ravel(task.domain.weights), task.data.mesh
    if isinstance(mesh, Mesh) and task.output.on_cells:
        own = np.bincount(mesh.parents, mesh.volumes)
    for weights in np.ones(len(masses)), own:
        if len(weights) == len(masses):
            weights = known * weights[:, None] / weights.sum()
            sums = np.einsum("nqc,qc->nc", states, weights)
            drift = np.sqrt(np.mean((sums - sums[first]) ** 2, axis=0))
            masses, least = np.where(drift < least, weights, masses), np.minimum(drift, least)
    return masses
