"""A fit on many nodes: the search runs on few of them, and deferred correction ends it.

Let F(w) be the outputs on all the nodes for weights w, and C(w) those of the coarse problem. Each
pass fits C(w) to C(w₀) + u − F(w₀) at the coarse nodes, from the last weights w₀. The errors of the
two discretisations cancel in it, so the weights tend to those that suit F. The large problem is
only solved, once for each of a few runs in a pass, and is never differentiated.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from branchwork.train.branches.implicit.equation import CORRECTION, ELASTIC
from branchwork.train.branches.implicit.setting import Setting, is_field
from branchwork.train.candidate import Brief, Candidate, Effort, Surrogate
from branchwork.train.prepare.decimation import Decimated, decimated
from branchwork.train.prepare.task import Task

if TYPE_CHECKING:
    from branchwork.train.branches.implicit.search import FormSearch

FEWEST_ROWS, ROWS_PER_INPUT = 6, 2  # of a pass, which must fix the weights of every scalar
PASSES, STEPS = 2, 8  # the most, and the Gauss–Newton steps in each
GAINING = 0.7  # A pass, or the hidden layers, must leave less than this share of the error.
SMALL_ERROR = 1e-4  # which single precision hardly allows a pass to lower
FORM_ERROR, HIDDEN_ROWS = 1e-3, 16  # Above this error, hidden layers are tried on so many runs.


def started(task: Task, brief: Brief, search: Callable[[Task, Brief], FormSearch]) -> Candidate:
    """Return the `search` on the task itself or, if that is large, on a coarse one."""
    if isinstance(raced := brief.raced, DeferredCorrection):
        small = search(raced.coarse.task.with_split(task.split), replace(brief, raced=raced.search))
        return DeferredCorrection(task, raced.setting, raced.coarse, small)
    if raced or not (coarse := decimated(task)):
        return search(task, brief)
    small = replace(search(coarse.task, brief), coarse=True)
    return DeferredCorrection(task, _FineSetting(task, small.setting), coarse, small)


@dataclass(frozen=True, eq=False)
class _FineSetting(Setting):
    """Scales the inputs as the `coarse` setting does, so that weights mean the same in both."""

    coarse: Setting

    @property
    def _statistics(self) -> Any:
        return self.coarse._statistics

    @property
    def placed(self) -> Any:
        return self.coarse.placed


@dataclass(eq=False)
class DeferredCorrection:
    """The candidate on a large task, with its `setting`, whose `search` runs on a `coarse` one."""

    task: Task
    setting: Setting
    coarse: Decimated
    search: FormSearch
    finished: bool = field(default=False, init=False)
    _steps: Iterator[float] | None = field(default=None, init=False)

    def advance(self, effort: Effort, /) -> Surrogate:
        """Fit to the end, as scoring a round is dear. Only the clock or Ctrl-C stops it sooner."""
        effort = replace(effort, work=math.inf)
        used = effort.meter()
        self.search.advance(effort)
        if self.search.finished and used(0) < 1:
            self._steps = self._steps or self._finishing()
            self.finished = all(used(0) < 1 for _ in self._steps)
        return self.search.surrogate(self.setting)

    def _finishing(self) -> Iterator[float]:
        """Correct the weights, and try the hidden layers if the form's own error is not small."""
        search = self.search
        error = yield from self._corrected()
        if search.given is None and error > FORM_ERROR and ELASTIC not in search.terms:
            plain = search.terms, search.weights, search.error
            search.terms = [*search.terms, CORRECTION]
            rows = self.task.split.training[:HIDDEN_ROWS]
            yield from search._fitted(None, search.setting.samples(search.task, rows))
            if (yield from self._corrected()) > GAINING * error:
                search.terms, search.weights, search.error = plain

    def _corrected(self) -> Generator[float, None, float]:
        """Make the passes, and return the least error of the large problem that they measured."""
        task, search = self.task, self.search
        inputs = enumerate(task.inputs[: len(task.fields)])
        count = sum(x[0, : 1 if is_field(task, k) else None].size for k, x in inputs)
        rows = task.split.training[: max(FEWEST_ROWS, ROWS_PER_INPUT * count)]
        arguments, *arrays = zip(*search.setting.samples(search.task, rows), strict=True)
        truth, factors = map(np.array, arrays)
        best, kept = math.inf, (search.weights, search.error)
        for _ in range(PASSES):
            predicted = search.surrogate(self.setting).predict(task, rows)
            misses = truth - predicted[np.c_[: len(rows)], self.coarse.picks[rows]]
            error = float(np.linalg.norm(misses * factors, axis=(1, 2)).mean())
            if not error < best:
                break
            best, kept = error, (search.weights, error)
            if error < SMALL_ERROR:
                break
            targets = search.surrogate(search.setting).predict(search.task, rows) + misses
            shifted = list(zip(arguments, targets.astype(np.float32), factors, strict=True))
            yield from search._fitted(None, shifted, STEPS)
            if search.error > GAINING * error:  # Few runs would only be fitted more closely.
                break
        else:
            return best
        search.weights, search.error = kept
        return best
