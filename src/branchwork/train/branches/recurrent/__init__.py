"""The recurrent branch, or stepper, which has the shape of a time integrator.

It learns u_t = Lu + N(u) from a library of terms, and steps that in the modes of the domain. The
method is in docs/theory/stepper.md.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from branchwork.data.pairs import Pairs
from branchwork.train import trunks
from branchwork.train.branches import latent
from branchwork.train.branches.recurrent import equation, stencils, transitions
from branchwork.train.branches.recurrent.search import EXACT, Search
from branchwork.train.branches.recurrent.transitions import Evolution
from branchwork.train.candidate import Branch, Brief, Candidate, Effort, Surrogate
from branchwork.train.optimise.descent import Descent
from branchwork.train.prepare.task import Task

LEAST_WORK = 16.0  # nominal seconds of a round on trajectories; a half-found equation loses races
GUESSES = 3  # of which input is the initial value
TRIAL = 1.0  # nominal seconds in which it must beat the baseline on plain pairs, or give up
ASTRAY = 4.0  # times the race's error; other rows alone change it by up to half of this
FAR_BETTER = 0.01  # of the baseline's error; stencils do about as well on outputs over time


class RecurrentBranch(Branch):
    """The recurrent branch, for trajectories and for pairs that an evolution in time relates."""

    name = "recurrent"

    def why_unsuitable(self, task: Task) -> str | None:
        """Return why the outputs cannot be reached by stepping through time, or else None."""
        return None if _has_stencils(task) else transitions.why_unsuitable(task)

    def start(self, task: Task, brief: Brief) -> Candidate:
        """Return the search for an equation or, for outputs over time that obey none, stencils."""
        if not _has_stencils(task):
            return StepperFit(task, brief)
        if not (
            transitions.why_unsuitable(task) or task.has_gaps or isinstance(brief.raced, Descent)
        ):
            fit = StepperFit(task, brief)
            if brief.raced or fit.error < FAR_BETTER * brief.baseline:
                return fit
        return Descent(stencils.design(task, brief), task)


BRANCH = RecurrentBranch()


def _has_stencils(task: Task) -> bool:
    return not latent.why_unsuitable(task) and stencils.suits(task)


class StepperFit:
    """The `Candidate` that carries a `Search` on from round to round."""

    def __init__(self, task: Task, brief: Brief) -> None:
        self.task, self.baseline, self.finished = task, brief.baseline, False
        self.stopped = brief.stopped
        raced = brief.raced if isinstance(brief.raced, StepperFit) else None
        self.evolution: Evolution = Evolution(task, raced.evolution.guess if raced else 0)
        names = [[x.name for x in fit.evolution.variables] for fit in (self, raced or self)]
        form = raced.search if raced and names[0] == names[1] else None
        self.search: Search = Search(self.evolution, task.split.training, form)
        self._pauses = self.search.run(self.stopped)
        if not (raced or isinstance(task.data, Pairs)):
            self._try_guesses()

    @property
    def error(self) -> float:
        """About the error of the outputs, if that of each step adds to it."""
        time = self.task.time
        return self.search.error * (1 if time is None else self.task.domain.shape[time] / 2)

    def _try_guesses(self) -> None:
        """Search briefly from each likely initial value, and give up unless one beats the rest."""
        tried = []
        for guess in range(1, GUESSES + 1):
            self._go_on(Effort(TRIAL))
            tried.append((self.error, self.evolution, self.search, self._pauses, self.finished))
            settled = self.error < FAR_BETTER * self.baseline or self.task.time is not None
            if (
                settled
                or guess == GUESSES
                or self.stopped()
                or not self.evolution.has_initial_value
            ):
                break
            self.evolution, self.finished = Evolution(self.task, guess), False
            self.search = Search(self.evolution, self.task.split.training)
            self._pauses = self.search.run(self.stopped)
        error, self.evolution, self.search, self._pauses, done = min(tried, key=lambda x: x[0])
        self.finished = done or error > self.baseline

    def _go_on(self, effort: Effort) -> None:
        used, start = effort.meter(), self.search.work
        pauses = (used(self.search.work - start) >= 1 or self.stopped() for _ in self._pauses)
        self.finished = not any(pauses)

    def _start_again(self, effort: Effort) -> None:
        """Search the whole library, if a refit in the race's form has ended far short of it."""
        first, raced = self.search, self.search.raced
        if raced and self.finished and first.error > ASTRAY * max(raced.error, EXACT):
            self.search = Search(self.evolution, self.task.split.training)
            self._pauses = self.search.run(self.stopped)
            self._go_on(effort)
            if first.error < self.search.error:
                self.search, self.finished = first, True

    def advance(self, effort: Effort, /) -> Surrogate:
        """Search for one round, and return the best stepper so far."""
        if isinstance(self.task.data, Pairs):
            effort = replace(effort, work=max(effort.work, LEAST_WORK))
        if not self.finished:
            self._go_on(effort)
            self._start_again(effort)
        best, split = self.search.best, self.task.split
        rows = split.validation if len(split.validation) else split.training
        scheme = {"steps": best.steps, "order": best.order, "grid": list(best.basis.shape)}
        details = {"stepper": scheme} | equation.described(self.search, self.evolution, rows)
        branch = partial(self.evolution.branch, best.tamed(*self.search.steps, self.search.error))
        return Surrogate("recurrent", branch, trunks.splines(self.task), details=details)
