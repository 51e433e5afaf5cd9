"""The race: cheap branches first, then short rounds for the rest, and the last for the best."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from branchwork.errors import BranchworkError
from branchwork.runtime import progress
from branchwork.train.branches.catalogue import BRANCHES
from branchwork.train.calibrate import validation
from branchwork.train.calibrate.validation import LANES, MOST_MEASURED, Finalist, Fold, Verdict
from branchwork.train.candidate import Brief, Candidate, Effort, Surrogate
from branchwork.train.optimise import devices
from branchwork.train.prepare.task import Task

TRAINED = {name: x for name, x in BRANCHES.items() if not x.direct}

ROUNDS = 3.5, 7.0, 32.0  # nominal seconds of work for each candidate in a round
GROWTH = 3.5  # from round to round, by the clock
TRAINED_FLOOR = 2e-5  # Training in single precision gets no error below this.
FIRST_ROUND_GAIN = 8.0  # the most by which later rounds are likely to divide an error
AGREEMENT = 1.15  # Unlike branches whose errors are within this factor have met a common floor.
MANY = 100  # samples, with which a trained branch usually beats a kernel
SHORTEST = 3.0  # seconds in which a branch compiles and learns something
CLOSE = 3.0  # A few validation groups cannot rank branches whose errors are within this factor.
REFIT_SHARE = 0.7  # of the race's time, which its winner needs to train again by itself


@dataclass(eq=False)
class Entry:
    """A branch in the race, with its validation error after each round and its best result.

    `baseline` is the least error of any branch when it entered.
    """

    name: str
    baseline: float
    candidate: Candidate | None = None
    errors: list[float] = field(default_factory=list)
    best: Surrogate | None = None

    @property
    def error(self) -> float:
        return min(self.errors, default=math.inf)

    @property
    def outlook(self) -> float:
        """The error that the remaining rounds are likely to reach."""
        if self.candidate is None or self.candidate.finished:
            return self.error
        if len(self.errors) == 1:
            return self.error / FIRST_ROUND_GAIN
        return self.error * min(max(self.errors[-1] / self.errors[-2], 0.3), 1.0) ** 1.3


class Race:
    """Races branches on a task until `deadline`, a time of `devices.now`, or for a fixed work.

    `branch` is "auto" or the one branch that may win; the linear one always runs, as the baseline.
    `improved` is called with each result that takes the lead, and its validation error.
    """

    def __init__(
        self,
        task: Task,
        branch: str,
        deadline: float | None,
        improved: Callable[[Surrogate, float], None],
    ) -> None:
        self.task, self.branch, self.deadline, self.improved = task, branch, deadline, improved
        self.end = deadline  # While branches train, `deadline` leaves time to cross-validate.
        self.entries: dict[str, Entry] = {}
        self.cancelled = threading.Event()
        self.hurried = False  # whether the clock kept trained branches out
        self.hopeful: list[str] = []  # the branches that another round would go to

    @property
    def leader(self) -> Entry:
        """The best entry. An earlier one keeps the lead against a gain that is only chance."""
        ranked = [x for x in self.entries.values() if x.best]
        ranked = [x for x in ranked if x.name == self.branch] or ranked
        least = min(x.error for x in ranked)
        return next(x for x in ranked if x.error <= 1.01 * least + 1e-12)

    @property
    def unfinished(self) -> bool:
        """Whether more time is likely to help: it was still helping, and no branches agree."""
        leader = self.leader
        if len(leader.errors) > 1:
            gaining = leader.errors[-1] <= 0.9 * leader.errors[-2]
        else:
            gaining = leader.name in TRAINED or self._cut_short
        return gaining and not self._agreed

    @property
    def enough_data(self) -> bool:
        """Whether samples are not what is lacking, however well the leader fits its own.

        That is so if plentiful samples bring unlike branches to one error, or if the leader only
        stands in for branches that had no time to train.
        """
        stand_in = self._cut_short and self.leader.name not in TRAINED
        many = len(self.task.split.training) >= MANY
        return (self._agreed and self.task.plentiful) or (stand_in and many)

    @property
    def _cut_short(self) -> bool:
        """Whether the clock or Ctrl-C stopped branches that might yet have taken the lead."""
        rivals = self.deadline is not None and set(self.hopeful) - {self.leader.name}
        return self.hurried or self.cancelled.is_set() or bool(rivals)

    @property
    def _near(self) -> set[str]:
        """The leader, and the branches whose errors are about as small."""
        return {x.name for x in self.entries.values() if x.error < AGREEMENT * self.leader.error}

    @property
    def _agreed(self) -> bool:
        near = self._near
        trained = bool(near & TRAINED.keys()) and not self._cut_short
        return len(near) > 1 and (self.task.plentiful or trained)

    def run(self) -> None:
        """Run the race to its end, or until Ctrl-C."""
        names = self._suited()
        try:
            self._round("Fitting", ["linear"], math.inf, self.deadline)
            if "kernel" in names and self._worth_trying(1e-9, 0.3):
                self._round("Fitting", ["kernel"], math.inf, self.deadline)
            share = self._share_of_time()
            if self._worth_trying(TRAINED_FLOOR, SHORTEST / share):
                if self.deadline is not None:
                    self.deadline -= (1 - share) * self._left()
                self._train([name for name in names if name in TRAINED])
        except KeyboardInterrupt:
            self.cancelled.set()
            if not any(x.best for x in self.entries.values()):
                raise

    def verdict(self, dear: bool = False) -> Verdict:
        """The winner, with the folds that measure it. `dear` says that each fold costs much."""
        leader = self.leader
        close = [x for x in self.entries.values() if x.error < CLOSE * leader.error]
        entries = [leader] if leader.name in TRAINED or self.branch != "auto" else close or [leader]
        finalists = [
            Finalist(Fold(self.task, x.best), partial(self._refit, x), x.name in TRAINED)
            for x in entries
            if x.best and (x is leader or x.name not in TRAINED)
        ]
        if len(self.task.split.calibration):
            finalists = [x for x in finalists if x.raced.model is leader.best]
        return validation.judged(finalists, self.end, self.cancelled, dear)

    @staticmethod
    def _refit(entry: Entry, task: Task, allowance: Effort) -> Surrogate:
        """Fit an entry's branch to another task, in as many rounds as it had in the race."""
        candidate, start = BRANCHES[entry.name].start(task, Brief(entry.baseline)), devices.now()
        if entry.name not in TRAINED:
            return candidate.advance(allowance)
        lengths, end = ROUNDS[: len(entry.errors)], allowance.deadline
        for done, work in enumerate(lengths, 1):
            until = end and start + (end - start) * sum(lengths[:done]) / sum(lengths)
            model = candidate.advance(replace(allowance, work=work, deadline=until))
        return model

    def _share_of_time(self) -> float:
        """The share of the time left that the race may take, if a trained winner is to be refitted.

        A short time all goes to the race, provided that its own fold gives the error bars.
        """
        fits = len(validation.dear_folds(self.task.split))
        if len(self.task.split.calibration) or (fits == 1 and self._left() < 6 * SHORTEST):
            return 1.0
        return 1 / (1 + REFIT_SHARE * math.ceil(fits / devices.lanes(LANES)))

    def _suited(self) -> list[str]:
        if self.branch == "auto":
            return [name for name, kind in BRANCHES.items() if not kind.why_unsuitable(self.task)]
        if reason := BRANCHES[self.branch].why_unsuitable(self.task):
            raise BranchworkError(
                f"The {self.branch} branch does not suit this data: {reason}. "
                "Leave the branch at 'auto'."
            )
        return [self.branch]

    def _worth_trying(self, floor: float, seconds: float) -> bool:
        """Whether to start branches that cannot get below `floor`, and take `seconds` at least."""
        if self.branch != "auto":
            return True
        self.hurried = self.leader.error > floor and self._left() < seconds
        return self.leader.error > floor and not self.hurried

    def _left(self) -> float:
        return math.inf if self.deadline is None else self.deadline - devices.now()

    def _train(self, names: list[str]) -> None:
        lengths = ROUNDS if self.deadline is None else _clocked(self._left(), len(names))
        for number, length in enumerate(lengths, 1):
            if not names or (number > 1 and self._left() < 0.5):
                return
            deadline = None
            if self.deadline is not None:
                share = length / sum(lengths[number - 1 :])
                deadline = devices.now() + self._left() * share
            self._round(f"Round {number} of {len(lengths)}", names, length, deadline)
            names = self.hopeful = self._survivors(names)

    def _survivors(self, names: list[str]) -> list[str]:
        """Those likely to beat the leader with more effort, and not far behind each other."""
        if self._near > {"linear", "kernel"}:  # Training too has found nothing beyond a linear map.
            return []
        entries = [x for name, x in self.entries.items() if name in names]
        going = [x for x in entries if x.candidate and not x.candidate.finished]
        going.sort(key=lambda x: x.outlook)
        leader = self.leader
        bar = min(0.9 * leader.error, (3 if len(leader.errors) == 1 else 1.5) * leader.outlook)
        hopeful = [x for x in going if x is leader or x.outlook < bar]
        return [x.name for x in hopeful if leader.error > TRAINED_FLOOR / 4][:LANES]

    def _round(self, stage: str, names: Sequence[str], work: float, deadline: float | None) -> None:
        """Advance some branches side by side. Their results do not depend on the order.

        If the first gets below what training can reach, the others are stopped and forgotten.
        """
        stage = f"{stage}: {', '.join(names)}"
        progress.report(stage, 0)
        baseline = min((x.error for x in self.entries.values()), default=1.0)
        entries = [self.entries.setdefault(name, Entry(name, baseline)) for name in names]
        lanes, start = devices.lanes(LANES), devices.now()
        stop, exact = threading.Event(), threading.Event()

        def advance(place: int) -> tuple[Entry, Surrogate, float] | None:
            entry, turn = entries[place], place // lanes + 1
            share = turn / len(entries[place % lanes :: lanes])
            until = None if deadline is None else start + (deadline - start) * share
            if stop.is_set() or (turn > 1 and self._left() < SHORTEST):
                return None
            allowance = Effort(work, until, stop, partial(progress.report, stage))
            entry.candidate = entry.candidate or BRANCHES[entry.name].start(
                self.task, Brief(baseline)
            )
            result = entry.candidate.advance(allowance)
            error = result.error(self.task, self.task.split.validation[:MOST_MEASURED])
            if place == 0 and error < TRAINED_FLOOR / 4:
                exact.set()
                stop.set()
            return None if place and exact.is_set() else (entry, result, error)

        with ThreadPoolExecutor(lanes) as pool:
            waiting = {pool.submit(copy_context().run, advance, k) for k in range(len(names))}
            try:
                self._collect(waiting)
            except KeyboardInterrupt:
                stop.set()
                self._collect(waiting)
                raise
            finally:
                stop.set()
        for name in names[1:] if exact.is_set() else ():
            del self.entries[name]

    def _collect(self, waiting: set[Future[Any]]) -> None:
        for future in as_completed(set(waiting)):
            waiting.remove(future)
            if outcome := future.result():
                entry, result, error = outcome
                better = error < entry.error or entry.best is None
                entry.best = result if better else entry.best
                entry.errors.append(error)
                if better and entry is self.leader:
                    self.improved(result, error)


def _clocked(seconds: float, entrants: int) -> list[float]:
    """Rounds that grow to fill the time, of which the first is the shortest that is useful."""
    first, lengths = SHORTEST * (1 + entrants / 4), [max(seconds, 1e-3)]
    while lengths[0] > 2 * first:
        earlier = max(lengths[0] / (1 + GROWTH), first)
        lengths[:1] = earlier, lengths[0] - earlier
    return lengths
