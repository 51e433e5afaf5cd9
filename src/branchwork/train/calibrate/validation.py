"""Measuring the race's winner on groups that it has not seen, and fitting it to all the others.

Many groups spare some for calibration. Few are cross-validated: the branch is fitted again without
each fold of them, and last to all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from branchwork.data.pairs import Pairs
from branchwork.model.budget import STEEPEST
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress
from branchwork.train.candidate import Effort, Surrogate
from branchwork.train.clock import Clock
from branchwork.train.optimise import devices
from branchwork.train.prepare.split import FOLDS, MOST_MEASURED, Split
from branchwork.train.prepare.task import Task
from branchwork.train.race import SHORTEST, Entrant, Race, first_best

FOR_BARS = 19  # The fewest held-out groups that give 95 % bars.
ENOUGH = 24  # Held-out groups, after which no dear fit is spent on more.
MOST_FOLDS = 20  # The models of these folds lack only a twentieth of the groups.
# What all the folds of a direct branch may take together, which comes to a few seconds.
CHEAP_GROUPS, CHEAP_ROWS, CHEAP_VALUES = 1500, 5000, 2**23
CLOSE = 3.0  # A few validation groups cannot rank branches whose errors are within this factor.
REFIT_SHARE = 0.7  # The share of the race's time that its winner needs to train again by itself.
REFIT_WORK = 256.0  # Nominal seconds for all refits: a default fit then ends in two minutes.
STEP_SHARE = 0.5  # The least share of the time for the race between steps in time.
WORSE = 1.1  # A last fit that errs this much more than the first fold's model has gone astray.
ASTRAY = 4.0  # So has a fold that errs this much more than the last fit on its own training runs.
LARGE_STEP = 2**12  # values; such steps are probed in few runs, as each run is rolled out whole
PROBES, PROBED_VALUES = (4, 32), 2**20  # training samples on which a fit is checked, and their size


@dataclass(frozen=True, eq=False)
class Fold:
    """A model, and its task, whose held-out samples took no part in training it."""

    task: Task
    model: Surrogate

    @property
    def rows(self) -> Array:
        """The held-out rows that are measured."""
        return self.task.split.held_out[:MOST_MEASURED]

    @cached_property
    def errors(self) -> Array:
        """The relative L2 error of each of `rows`."""
        return self.model.errors(self.task, self.rows)

    @cached_property
    def training_error(self) -> float:
        """The mean error on the task's `probed` rows."""
        return self.model.error(self.task, probed(self.task))


@dataclass(frozen=True, eq=False)
class Validated:
    """The model to keep with its task, and the folds that measure its error.

    `halving()` gives the factor by which half the training groups raise the error, if that can be
    afforded. `trained` says that the models come from an optimiser, so that no two are alike.
    """

    task: Task
    model: Surrogate
    folds: list[Fold]
    halving: Callable[[], float | None] = lambda: None
    trained: bool = False

    @classmethod
    def of(cls, fold: Fold) -> Validated:
        """Return a fold's own model, measured by that fold alone."""
        return cls(fold.task, fold.model, [fold])

    @property
    def evidence(self) -> tuple[Array, float]:
        """The group of each held-out row, and the share of the model's groups that a fold had."""
        split, first = self.task.split, self.folds[0]
        share = split.count(first.task.split.training) / split.count(split.training)
        rows = np.hstack([x.rows for x in self.folds])
        return split.groups[rows], 1.0 if first.model is self.model else share

    def order(self) -> float | None:
        """Return the power of the number of groups by which the error falls, if it is known.

        Half the groups may be too few to show anything, so a steeper fall is not extrapolated.
        """
        return (growth := self.halving()) and min(math.log2(growth), STEEPEST)

    def ratio(self, gain: float = 1.0) -> float:
        """Return the likely ratio of the model's error to its folds'.

        A fold's squared error is that on its own training runs, plus what new runs add. The first
        part depends on where its optimiser stopped, so the model's own takes its place. More
        training groups lower only the second part, by the factor `gain`.
        """
        share, change = self._training_errors
        return math.sqrt(share * change**2 + (1 - share) * gain**2)

    def gain(self) -> float:
        """Return the `ratio` with what the model gains from having more groups than its folds."""
        share = self.evidence[1]
        return self.ratio(1.0 if share == 1 else share ** max(self.order() or 0.0, 0.0))

    @cached_property
    def _training_errors(self) -> tuple[float, float]:
        """The share of the folds' squared error that training runs show, and model over folds."""
        if not self.trained:
            return 0.0, 1.0
        each = np.hstack([probed(x.task) for x in self.folds])
        rows, places = np.unique(each, return_inverse=True)
        own = float(self.model.errors(self.task, rows)[places].mean())
        theirs = float(np.mean([x.training_error for x in self.folds]))
        if not 0 < own * theirs < math.inf:
            return 0.0, 1.0
        return (theirs / max(mean_error(self.folds), theirs)) ** 2, own / theirs

    def changed(self, change: Callable[[Task, Surrogate], Surrogate]) -> Validated:
        """Return a copy with `change` applied once to each of the models."""
        model = change(self.task, self.model)
        folds = [
            Fold(x.task, model if x.model is self.model else change(x.task, x.model))
            for x in self.folds
        ]
        return replace(self, model=model, folds=folds)


def share_for_race(task: Task, clock: Clock) -> float:
    """Return the share of the time that the race may take, so that its winner can be refitted.

    A short time all goes to the race, provided that its own fold gives the error bars. For a step
    in time it always does, so the race takes most of a short time, and fewer folds follow.
    """
    fits, short = len(_dear_folds(task.split)), clock.left() < 6 * SHORTEST
    if len(task.split.calibration) or (fits == 1 and short):
        return 1.0
    share = 1 / (1 + REFIT_SHARE * math.ceil(fits / clock.lanes))
    return max(share, STEP_SHARE) if isinstance(task.data, Pairs) else share


def validated(race: Race, dear: bool = False) -> Validated:
    """Measure the race's winner, and fit it for good. After Ctrl-C nothing dear is started.

    `dear` says that each fold costs much, so that even a direct branch should have few.
    """
    leader, task = race.leader, race.task
    assert leader.best
    raced = Fold(task, leader.best)
    if not leader.branch.supervised:  # Folds only keep each sample from being its own neighbour.
        whole = task.split.with_all_trained_on()
        folds = [Fold(task.with_split(x), raced.model) for x in whole.folds()]
        return Validated(task.with_split(whole), raced.model, folds)
    if len(task.split.calibration):
        return _held_out(leader, raced, race.clock)
    if not leader.branch.direct:
        return _trained_again(race, raced)
    close = [x for x in race.contenders if x.branch.direct and x.error < CLOSE * leader.error]
    return _solved_again(close or [leader], task, race.clock, dear)


def mean_error(folds: Sequence[Fold]) -> float:
    """Return the mean relative L2 error of all the folds' held-out samples."""
    return float(np.hstack([x.errors for x in folds]).mean())


def has_large_steps(task: Task) -> bool:
    """Return whether the samples are steps in time, so large that each prediction counts."""
    return isinstance(task.data, Pairs) and task.data.values_per_sample >= LARGE_STEP


def probed(task: Task) -> Array:
    """Return a few training rows, and the fewer the larger a sample is."""
    rows = task.split.training
    if has_large_steps(task):
        rows = np.sort(rows)
    return rows[: np.clip(PROBED_VALUES // task.data.values_per_sample, *PROBES)]


def _held_out(leader: Entrant, raced: Fold, clock: Clock) -> Validated:
    """Many groups need no folds. Time allowing, a direct branch takes in the validation samples."""
    if not leader.branch.direct or clock.cancelled.is_set() or clock.left() < SHORTEST:
        return Validated.of(raced)
    fold = _refitted(leader, raced.task.with_split(raced.task.split.with_validation_trained_on()))
    return Validated(fold.task, fold.model, [fold], partial(_halving, leader, [fold], clock))


def _solved_again(finalists: list[Entrant], task: Task, clock: Clock, dear: bool) -> Validated:
    """Cross-validate direct branches on the same folds, and fit the best one to all the groups."""
    split, rows = task.split, min(CHEAP_ROWS, CHEAP_VALUES // task.data.values_per_sample)
    values = len(task.data) * task.data.values_per_sample
    count = min(CHEAP_GROUPS // split.count(), rows // len(task.data), MOST_FOLDS)
    splits = _dear_folds(split) if dear or values > CHEAP_VALUES else split.folds(max(count, FOLDS))
    results: list[list[Fold]] = [[] for _ in finalists]
    needed, start = len(_enough(splits, ENOUGH)), devices.now()
    for done, part in enumerate(splits):
        progress.report("Cross-validating", done / len(splits))
        if done >= needed and clock.left() < 2 * (devices.now() - start) / done:
            break
        same, other = np.array_equal(part.validation, split.validation), task.with_split(part)
        for x, folds in zip(finalists, results, strict=True):
            folds.append(Fold(task, x.best) if same and x.best else _refitted(x, other))
    best = first_best(list(map(mean_error, results)))
    last = _refitted(finalists[best], task.with_split(split.with_validation_trained_on()))
    halving = cache(partial(_halving, finalists[best], results[best], clock))
    return Validated(last.task, last.model, results[best], halving)


def _trained_again(race: Race, first: Fold) -> Validated:
    """The race's own result is the first fold. Its model stays if the last fit turns out worse."""
    task, split, leader = first.task, first.task.split, race.leader
    splits, clock = _dear_folds(split)[1:], race.clock.sooner(race.closing)
    if isinstance(task.data, Pairs) and clock.deadline is not None:
        turns = int(max(clock.left(), 0) / (REFIT_SHARE * leader.training + race.closing))
        if not turns:
            return Validated.of(first)
        splits = splits[: turns * clock.lanes - 1]
    if clock.cancelled.is_set() or (not splits and clock.left() < 1):
        return Validated.of(first)
    count, unhurried = len(splits), clock.deadline is None
    clock = clock.sooner(min(race.closing * count / clock.lanes, clock.left() / 2))
    splits += [split.with_validation_trained_on(), *[split.with_share_trained_on(0.5)] * unhurried]
    work = REFIT_WORK / len(splits) if unhurried else math.inf
    efforts = clock.efforts(f"Cross-validating, {len(splits)} more fits", [work] * len(splits))
    results: list[Fold | None] = [None] * (count + 2)

    def refit(place: int) -> None:
        other = task.with_split(splits[place])
        model = leader.refit(other, efforts[place])
        results[place] = None if efforts[place].cancelled.is_set() else Fold(other, model)

    clock.run(refit, efforts)
    *others, last, half = results
    if isinstance(task.data, Pairs) and not clock.cancelled.is_set():
        # Roll-outs are dear and serial, so they are made here side by side. The models keep them.
        jobs = [(x, first.rows if x is last else x.rows) for x in results if x]
        jobs += [(x, probed(x.task)) for x in (first, *others, last) if x]
        clock.map(lambda job: job[0].model.errors(job[0].task, job[1]), jobs)
    if last is None or not last.model.error(last.task, first.rows) <= WORSE * mean_error([first]):
        last = first
    folds = _converged([first, *filter(None, others)], last)
    halving = cache(lambda: _ratio([half], [first]) if half and first in folds else None)
    return Validated(last.task, last.model, folds, halving, trained=True)


def _converged(folds: list[Fold], last: Fold) -> list[Fold]:
    """Leave out folds whose training failed where the last fit's did not, if they can be spared.

    Their errors say nothing of the last fit. No held-out error takes part in this choice.
    """
    if len(folds) < 3:
        return folds
    usual = max(last.training_error, float(np.median([x.training_error for x in folds])))
    kept = [x for x in folds if x.training_error <= ASTRAY * usual]
    left, had = (sum(x.task.split.count(x.rows) for x in some) for some in (kept, folds))
    return kept if left >= (FOR_BARS if had >= FOR_BARS else 3) else folds


def _refitted(entrant: Entrant, task: Task) -> Fold:
    return Fold(task, entrant.refit(task, Effort()))


def _halving(entrant: Entrant, folds: list[Fold], clock: Clock) -> float | None:
    if clock.left() < 0.5:
        return None
    folds = folds[: len(_enough([x.task.split for x in folds], ENOUGH))]
    tasks = [x.task.with_split(x.task.split.with_share_trained_on(0.5)) for x in folds]
    return _ratio([_refitted(entrant, x) for x in tasks], folds)


def _ratio(worse: Sequence[Fold], better: Sequence[Fold]) -> float:
    """Return the geometric mean of the ratios of the samples' errors, which no single one sways."""
    first, second = (np.hstack([x.errors for x in folds]) + 1e-300 for folds in (worse, better))
    return float(np.exp(np.mean(np.log(first / second))))


def _dear_folds(split: Split) -> list[Split]:
    """Return as few folds as give error bars, of which the first is the split itself."""
    return _enough(split.folds(), ENOUGH if split.count() >= FOR_BARS else FOLDS)


def _enough(splits: list[Split], groups: int) -> list[Split]:
    """Return the first splits, until they hold out this many groups."""
    counts = np.cumsum([x.count(x.held_out) for x in splits])
    return splits[: np.searchsorted(counts, groups) + 1]
