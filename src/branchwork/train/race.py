"""The race between branches, by successive halving (Jamieson and Talwalkar 2016).

The direct branches are solved first. The others train side by side in rounds that grow longer, and
after each round only those go on that may yet take the lead. The score is the validation error.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate

import numpy as np

from branchwork.data.pairs import Pairs
from branchwork.errors import BranchworkError
from branchwork.train.branches.catalogue import BASELINE
from branchwork.train.candidate import Branch, Brief, Candidate, Effort, Surrogate
from branchwork.train.clock import Clock
from branchwork.train.optimise import devices
from branchwork.train.prepare.split import MOST_MEASURED
from branchwork.train.prepare.task import Task

# Without `seconds`: each candidate's nominal seconds in each round, about half a minute in all.
ROUNDS = 3.5, 7.0, 32.0
GROWTH = 3.5  # With `seconds`, a round is this much longer than all before it.
SHORTEST = 3.0  # Seconds in which a trained branch compiles and learns something.
SHORTEST_SOLVE = 0.3  # Seconds that a direct branch needs, or one more round of a compiled one.
FIRST_ROUND_GAIN = 8.0  # Later rounds seldom divide the first one's error by more.
BEST_RATIO = 0.3  # A round that lowered the error by more has left a plateau, and will not again.
TREND = 1.3  # The next round is longer than the last, so its gain is this power of the last one's.
GAINING = 0.9  # An error must fall to this share to be worth another round.
LAG = 3.0, 1.5  # How far an outlook may trail the leader's: after its first round, and when surer.
AGREEMENT = 1.15  # Unlike branches whose errors are within this factor have met a common floor.
BELOW_FLOOR = 0.25  # A branch stops once some error is this share of its floor, which is rough.
SPARE = 0.25  # Branches that were left out may spare this share of a round, which is worth using.
# Measuring a model and its bars takes so many times as long as scoring it: or, for a step in time
# whose runs are rolled out from several frames, so many.
SCORINGS, STEP_SCORINGS = 4, 6
TIE = 1.01  # A later branch must be this much better to win, as less is chance.
# Beyond so many points in space, each start is dear. So the first two branches run alone, and no
# others start if one of them leaves less than this share of the direct branches' error.
MANY_POINTS, OPENERS, DECISIVE = 2**14, 2, 0.02


@dataclass(eq=False)
class Entrant:
    """A branch in the race, with the work and the validation error of each of its rounds.

    `base` is the best direct entrant when it entered, and `baseline` its error. `training` is the
    seconds that all its rounds took, and `scoring` those in which the last one was scored.
    """

    branch: Branch
    baseline: float
    base: Entrant | None
    candidate: Candidate | None = None
    works: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    best: Surrogate | None = None
    training: float = 0.0
    scoring: float = 0.0

    @property
    def error(self) -> float:
        """The validation error of `best`."""
        return min(self.errors, default=math.inf)

    @property
    def going(self) -> bool:
        """Whether it has a result that more effort may improve."""
        return bool(self.errors and self.candidate and not self.candidate.finished)

    @property
    def outlook(self) -> float:
        """The error that the remaining rounds are likely to reach."""
        if not self.going:
            return self.error
        if len(self.errors) == 1:
            return self.error / FIRST_ROUND_GAIN
        return self.error * min(max(self.errors[-1] / self.errors[-2], BEST_RATIO), 1.0) ** TREND

    def started(self, task: Task, work: float, stopped: Callable[[], bool] = bool) -> Candidate:
        """Return a new candidate, for the race or, once it has raced, for other training rows."""
        base, raced = self.base, self.candidate
        fitted = None
        if base and (best := base.best):
            fitted = cache(lambda: base.refit(task, Effort()) if raced else best)
        return self.branch.start(task, Brief(self.baseline, work, fitted, raced, stopped))

    def refit(self, task: Task, effort: Effort) -> Surrogate:
        """Fit the branch to other rows in the rounds that it raced, shortened to fit `effort`."""
        if self.branch.direct:
            return replace(self.started(task, math.inf).advance(effort), name=self.branch.name)
        total, end = sum(self.works), effort.deadline
        scale = min(1.0, effort.work / total)
        candidate = self.started(task, scale * total, Clock(end, 1, effort.cancelled).is_up)
        start = devices.now()
        for work, done in zip(self.works, accumulate(self.works), strict=True):
            until = end and start + (end - start) * done / total
            model = candidate.advance(replace(effort, work=scale * work, deadline=until))
        return replace(model, name=self.branch.name)


@dataclass(eq=False)
class Race:
    """Branches competing on a task. A linear baseline runs first, and wins only if it is entered.

    Attributes:
        task: The samples.
        clock: The time and the cores.
        required: Branches that start whatever the time and the errors so far.
        optional: Branches that start if they have the time, and a chance to do better.
        improved: Called with each result that takes the lead, and its validation error.
        entrants: The branches that have started, by name.
        hurried: Whether the clock kept a branch out.
        hopeful: The branches that another round would go to.
    """

    task: Task
    clock: Clock
    required: Sequence[Branch]
    optional: Sequence[Branch] = ()
    improved: Callable[[Surrogate, float], None] = lambda model, error: None
    entrants: dict[str, Entrant] = field(default_factory=dict, init=False)
    hurried: bool = field(default=False, init=False)
    hopeful: list[Branch] = field(default_factory=list, init=False)

    @property
    def contenders(self) -> list[Entrant]:
        """The entrants that may win. The baseline stands in while none has a result."""
        names = {x.name for x in (*self.required, *self.optional)}
        scored = [x for x in self.entrants.values() if x.best]
        return [x for x in scored if x.branch.name in names] or scored

    @property
    def leader(self) -> Entrant:
        """The best contender."""
        return self.contenders[first_best([x.error for x in self.contenders])]

    @property
    def level(self) -> list[Entrant]:
        """The leader, and the entrants whose errors are about as small."""
        return [x for x in self.entrants.values() if x.error < AGREEMENT * self.leader.error]

    @property
    def cut_short(self) -> bool:
        """Whether the clock or Ctrl-C stopped branches that might yet have taken the lead."""
        rivals = any(x is not self.leader.branch for x in self.hopeful)
        stopped = self.hurried or self.clock.cancelled.is_set()
        return stopped or (rivals and self.clock.deadline is not None)

    @property
    def closing(self) -> float:
        """The seconds in which one fit of the leader is likely to be measured and calibrated."""
        scorings = STEP_SCORINGS if isinstance(self.task.data, Pairs) else SCORINGS
        return scorings * self.leader.scoring if self.contenders else 0.0

    def run(self, share: float = 1.0, rounds: Sequence[float] | None = None) -> Surrogate:
        """Race to the end or until Ctrl-C, and return the leader's best result.

        Training takes this `share` of the time left. Without a deadline, `rounds` are its works.
        """
        branches = [*self.required, *self.optional]
        supervised = any(x.supervised for x in branches)
        direct = {x.name: x for x in [BASELINE] * supervised + branches if x.direct}
        with contextlib.suppress(KeyboardInterrupt):
            for branch in direct.values():
                if self._worth_starting(branch, SHORTEST_SOLVE):
                    self._round("Fitting", [branch], [math.inf], self.clock)
            trained = [x for x in branches if not x.direct]
            if trained := [x for x in trained if self._worth_starting(x, SHORTEST / share)]:
                self._train(trained, share, rounds or ROUNDS)
            return self._winner()
        self.clock.cancelled.set()
        return self._winner()

    def _winner(self) -> Surrogate:
        if not self.contenders:  # Ctrl-C came before the first result.
            raise KeyboardInterrupt
        leader = self.leader
        if leader.best is None or leader.error == math.inf:
            raise BranchworkError(
                f"The {leader.branch.name} branch predicts values that are not finite. Check its "
                "network for logarithms, roots and divisions, or leave the branch at 'auto'."
            )
        return leader.best

    def _worth_starting(self, branch: Branch, seconds: float) -> bool:
        if self.clock.cancelled.is_set():
            return False
        if branch in self.required or not self.contenders:
            return True
        promising = self.leader.error > branch.floor
        late = promising and self.clock.left() < seconds
        self.hurried |= late
        return promising and not late

    def _train(self, branches: list[Branch], share: float, lengths: Sequence[float]) -> None:
        clock = whole = self.clock.share(share)
        clocked = clock.deadline is not None
        if clocked:
            # Choosing among the results of several rounds would be learning from the outputs.
            least = max(x.least_work if x.supervised else math.inf for x in branches)
            lengths = _clocked(clock.left(), len(branches), least)
        for done, length in enumerate(lengths):
            later = sum(lengths[done + 1 :])
            works = [length if done or clocked else max(length, x.least_work) for x in branches]
            stage = f"Round {done + 1} of {len(lengths)}"
            if done or clocked or not self._large:
                self._round(stage, branches, works, clock.share(length / (length + later)), later)
            else:
                branches = self._opened(stage, branches, works, later)
            if clock.cancelled.is_set():
                return
            branches = self.hopeful = self._survivors(branches)
            clock = whole.sooner(share * self.closing)
            if not branches or (left := clock.left()) < SHORTEST_SOLVE:
                return
        if clocked and left > SPARE * lengths[-1]:
            self._round("Last round", branches, [left] * len(branches), clock)

    @property
    def _large(self) -> bool:
        frames = 1 if (time := self.task.time) is None else self.task.domain.shape[time]
        return self.task.data.output.count > MANY_POINTS * frames

    def _opened(
        self, stage: str, branches: list[Branch], works: list[float], later: float
    ) -> list[Branch]:
        """Run the first round of a large task in two stages. Return the branches that started."""
        goal = DECISIVE * min((x.error for x in self.entrants.values()), default=0.0)
        self._round(stage, branches[:OPENERS], works[:OPENERS], self.clock, later)
        if len(branches) <= OPENERS or self.clock.cancelled.is_set():
            return branches[:OPENERS]
        if self.leader.error < goal and not set(branches[OPENERS:]) & set(self.required):
            return branches[:OPENERS]
        self._round(stage, branches[OPENERS:], works[OPENERS:], self.clock, later)
        return branches

    def _survivors(self, branches: list[Branch]) -> list[Branch]:
        """Return those likely to beat the leader with more effort: one for each lane, or two."""
        leader, level = self.leader, set(self.level)
        direct = {x for x in self.entrants.values() if x.branch.direct}
        if len(direct) > 1 and level > direct:  # Training has found nothing beyond a linear map.
            return []
        bar = min(GAINING * leader.error, LAG[len(leader.errors) > 1] * leader.outlook)
        ranked = sorted((self.entrants[x.name] for x in branches), key=lambda x: x.outlook)
        hopeful = [x.branch for x in ranked if x.going and (x is leader or x.outlook < bar)]
        return [x for x in hopeful if leader.error > BELOW_FLOOR * x.floor][
            : max(self.clock.lanes, 2)
        ]

    def _round(
        self, stage: str, branches: list[Branch], works: list[float], clock: Clock, later: float = 0
    ) -> None:
        """Advance some branches side by side. `later` is the work of the rounds to come.

        A result far below the floor of a branch after it stops that one, and discards its round.
        Those before it run on, so the outcome does not depend on which thread is quicker.
        """
        direct = [x for x in self.entrants.values() if x.branch.direct and x.best]
        base = min(direct, key=lambda x: x.error, default=None)
        baseline = base.error if base else 1.0
        entrants = [self.entrants.setdefault(x.name, Entrant(x, baseline, base)) for x in branches]
        efforts = clock.efforts(f"{stage}: {', '.join(x.name for x in branches)}", works)
        results: dict[int, tuple[Surrogate, float]] = {}
        outdone: set[int] = set()

        def advance(place: int) -> None:
            entrant, effort, branch = entrants[place], efforts[place], branches[place]
            if place >= clock.lanes and branch in self.optional and clock.left() + later < SHORTEST:
                self.hurried |= not entrant.errors
                return

            def stopped() -> bool:
                cancelled = effort.cancelled.is_set() and not entrant.errors  # in its first round
                return cancelled or clock.left() + later < 0

            start, work = devices.now(), effort.work + later
            entrant.candidate = entrant.candidate or entrant.started(self.task, work, stopped)
            model = replace(entrant.candidate.advance(effort), name=branch.name)
            trained = devices.now()
            error = model.error(self.task, self.task.split.validation[:MOST_MEASURED])
            entrant.training += trained - start
            entrant.scoring = devices.now() - trained
            results[place] = model, math.inf if math.isnan(error) else error
            for other in range(place + 1, len(branches)):
                if error < BELOW_FLOOR * branches[other].floor:
                    outdone.add(other)
                    efforts[other].cancelled.set()

        clock.run(advance, efforts)
        for place in sorted(results.keys() - outdone):
            entrant, (model, error) = entrants[place], results[place]
            better = error < entrant.error or entrant.best is None
            entrant.best = model if better else entrant.best
            entrant.works.append(efforts[place].work)
            entrant.errors.append(error)
            if better and entrant is self.leader:
                self.improved(model, error)


def first_best(errors: Sequence[float]) -> int:
    """Return the place of the least error, or of an earlier one that ties with it."""
    return int(np.argmax(np.array(errors) <= TIE * min(errors) + 1e-12))


def _clocked(seconds: float, entrants: int, least: float = 0.0) -> list[float]:
    """Return rounds that grow to fill the time. The first is the shortest that is useful."""
    first, lengths = max(SHORTEST * (1 + entrants / 4), least), [max(seconds, 1e-3)]
    while lengths[0] > 2 * first:
        earlier = max(lengths[0] / (1 + GROWTH), first)
        lengths[:1] = earlier, lengths[0] - earlier
    return lengths
