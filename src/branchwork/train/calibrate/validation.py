"""Measuring a branch on groups that it has not seen, and fitting it to all that can be spared.

Few groups are cross-validated: the branch is fitted again without each fold of them, and last to
all. A branch is known here only by how to fit it again and by whether that is dear.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.runtime import progress
from branchwork.train.candidate import Effort, Surrogate
from branchwork.train.optimise import devices
from branchwork.train.prepare.split import FOLDS, Split
from branchwork.train.prepare.task import Task

FOR_BARS = 19  # the fewest held-out groups that give 95 % bars
ENOUGH = 24  # held-out groups, after which no dear fit is spent on more
MOST_FOLDS = 20  # The models of these folds lack only a twentieth of the groups.
# What all the folds of a cheap branch may take together, which comes to a few seconds.
CHEAP_GROUPS, CHEAP_ROWS, CHEAP_VALUES = 1500, 5000, 2**23
MOST_MEASURED = 2000  # held-out rows of one fold
LANES = 2  # branches that train at the same time


@dataclass(frozen=True, eq=False)
class Fold:
    """A model, and its task, whose held-out samples took no part in training it."""

    task: Task
    model: Surrogate

    @property
    def rows(self) -> Array:
        return self.task.split.held_out[:MOST_MEASURED]

    @cached_property
    def errors(self) -> Array:
        """The relative L2 error of each of `rows`."""
        return self.task.errors(self.model.predict(self.task, self.rows), self.rows)


@dataclass(frozen=True, eq=False)
class Finalist:
    """A branch's result in the race, and how to fit it to another task with the same effort."""

    raced: Fold
    refit: Callable[[Task, Effort], Surrogate]
    dear: bool


@dataclass(frozen=True, eq=False)
class Verdict:
    """The model to keep with its task, and the folds that measure its error.

    `halving()` gives the factor by which half the training groups raise the error, if that can be
    afforded.
    """

    task: Task
    model: Surrogate
    folds: list[Fold]
    halving: Callable[[], float | None] = lambda: None

    @property
    def evidence(self) -> tuple[Array, float]:
        """The group of each held-out row, and the share of the model's groups that a fold had."""
        split, first = self.task.split, self.folds[0].task.split
        rows = np.hstack([x.rows for x in self.folds])
        return split.groups[rows], first.count(first.training) / split.count(split.training)

    def changed(self, change: Callable[[Task, Surrogate], Surrogate]) -> Verdict:
        """Return the verdict with `change` applied once to each of its models."""
        model = change(self.task, self.model)
        folds = [
            Fold(x.task, model if x.model is self.model else change(x.task, x.model))
            for x in self.folds
        ]
        return replace(self, model=model, folds=folds)


def dear_folds(split: Split) -> list[Split]:
    """Return as few folds as give error bars, of which the first is the split itself."""
    if len(split.calibration):
        return [split]
    return _enough(split.folds(), ENOUGH if split.count() >= FOR_BARS else FOLDS)


def judged(
    finalists: Sequence[Finalist], deadline: float | None, cancelled: threading.Event, dear: bool
) -> Verdict:
    """Measure the finalists, and fit the best one for good. The earlier one wins a tie.

    There are several only if all are cheap and the groups are few.
    `dear` says that even a cheap branch should have few folds. After Ctrl-C, which sets
    `cancelled`, nothing dear is started.
    """
    leader, split = finalists[0], finalists[0].raced.task.split
    if len(split.calibration):
        return _held_out(leader, deadline, cancelled)
    if leader.dear:
        return _cross_validated_dearly(leader, deadline, cancelled)
    task = leader.raced.task
    rows = min(CHEAP_ROWS, CHEAP_VALUES // task.data.values_per_sample)
    count = min(CHEAP_GROUPS // split.count(), rows // len(task.data), MOST_FOLDS)
    splits = dear_folds(split) if dear else split.folds(max(count, FOLDS))
    results: dict[Finalist, list[Fold]] = {x: [] for x in finalists}
    needed, start = len(_enough(splits, ENOUGH)), devices.now()
    for done, part in enumerate(splits):
        progress.report("Cross-validating", done / len(splits))
        if done >= needed and _left(deadline) < 2 * (devices.now() - start) / done:
            break
        same = np.array_equal(part.validation, split.validation)
        other = task if same else task.with_split(part)
        for x, folds in results.items():
            folds.append(x.raced if same else Fold(other, x.refit(other, Effort(math.inf))))
    least = min(map(mean_error, results.values()))
    best = next(x for x, folds in results.items() if mean_error(folds) <= 1.01 * least + 1e-12)
    whole = task.with_split(split.with_validation_trained_on())
    halving = partial(_halving, best, results[best], deadline)
    return Verdict(whole, best.refit(whole, Effort(math.inf)), results[best], halving)


def mean_error(folds: Sequence[Fold]) -> float:
    """Return the mean relative L2 error of all the folds' held-out samples."""
    return float(np.hstack([x.errors for x in folds]).mean())


def _held_out(leader: Finalist, deadline: float | None, cancelled: threading.Event) -> Verdict:
    """Many groups need no folds. Time allowing, a cheap branch takes in the validation samples."""
    fold = leader.raced
    if leader.dear or cancelled.is_set() or _left(deadline) < 3:
        return Verdict(fold.task, fold.model, [fold])
    task = fold.task.with_split(fold.task.split.with_validation_trained_on())
    fold = Fold(task, leader.refit(task, Effort(math.inf)))
    return Verdict(task, fold.model, [fold], partial(_halving, leader, [fold], deadline))


def _cross_validated_dearly(
    leader: Finalist, deadline: float | None, cancelled: threading.Event
) -> Verdict:
    """The race's own result is the first fold. Its model stays if the last fit turns out worse."""
    first, task = leader.raced, leader.raced.task
    splits = dear_folds(task.split)[1:]
    if cancelled.is_set() or (not splits and _left(deadline) < 1):
        return Verdict(task, first.model, [first])
    splits.append(task.split.with_validation_trained_on())
    splits += [task.split.with_share_trained_on(0.5)] if deadline is None else []
    results = _side_by_side(leader, [task.with_split(x) for x in splits], deadline, cancelled)
    half = results.pop() if deadline is None else None
    last, folds = results.pop(), [first, *filter(None, results)]
    if last is None or not last.model.error(last.task, first.rows) <= 1.1 * mean_error([first]):
        last = first
    return Verdict(last.task, last.model, folds, lambda: _ratio([half], [first]) if half else None)


def _side_by_side(
    finalist: Finalist, tasks: list[Task], deadline: float | None, cancelled: threading.Event
) -> list[Fold | None]:
    """Fit to each task, sharing out the time. Ctrl-C leaves None for those that did not finish."""
    lanes, start = devices.lanes(LANES), devices.now()
    turns = math.ceil(len(tasks) / lanes)

    def fitted(place: int) -> Fold | None:
        turn = place // lanes
        until = None if deadline is None else start + (deadline - start) * (turn + 1) / turns
        notify = partial(progress.report, f"Cross-validating, fit {turn + 1} of {turns}")
        if cancelled.is_set():
            return None
        model = finalist.refit(tasks[place], Effort(math.inf, until, cancelled, notify))
        return None if cancelled.is_set() else Fold(tasks[place], model)

    with ThreadPoolExecutor(lanes) as pool:
        futures = [pool.submit(copy_context().run, fitted, k) for k in range(len(tasks))]
        try:
            return [x.result() for x in futures]
        except KeyboardInterrupt:
            cancelled.set()
            return [x.result() for x in futures]


def _halving(finalist: Finalist, folds: list[Fold], deadline: float | None) -> float | None:
    if _left(deadline) < 0.5:
        return None
    folds = folds[: len(_enough([x.task.split for x in folds], ENOUGH))]
    tasks = [x.task.with_split(x.task.split.with_share_trained_on(0.5)) for x in folds]
    return _ratio([Fold(x, finalist.refit(x, Effort(math.inf))) for x in tasks], folds)


def _ratio(worse: Sequence[Fold], better: Sequence[Fold]) -> float:
    """The geometric mean of the ratios of the samples' errors, which no single one sways."""
    first, second = (np.hstack([x.errors for x in folds]) + 1e-300 for folds in (worse, better))
    return float(np.exp(np.mean(np.log(first / second))))


def _enough(splits: list[Split], groups: int) -> list[Split]:
    """Return the first splits, until they hold out this many groups."""
    counts = np.cumsum([x.count(x.held_out) for x in splits])
    return splits[: np.searchsorted(counts, groups) + 1]


def _left(deadline: float | None) -> float:
    return math.inf if deadline is None else deadline - devices.now()
