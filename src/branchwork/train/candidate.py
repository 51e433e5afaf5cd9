"""What the race asks of a branch, and what it gets back."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from branchwork.circuits.backends import eager
from branchwork.numerics.arrays import Array
from branchwork.train.optimise import devices
from branchwork.train.prepare.task import Task
from branchwork.train.trunks import Trunk


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A branch with its weights, and its trunk.

    The branch maps a batch of each input, as (batch, m, c), to scaled coefficients (batch, p, c).
    """

    name: str
    branch: eager.Batched
    trunk: Trunk
    weights: dict[str, Array] = field(default_factory=dict)

    def predict(self, task: Task, rows: Array, inputs: Sequence[Array] | None = None) -> Array:
        """The scaled outputs of some samples at their points, from their inputs or from others."""
        inputs = [x[rows] for x in task.inputs] if inputs is None else inputs
        return self.trunk.combine(task, eager.run(self.branch, inputs, self.weights)[0], rows)

    def error(self, task: Task, rows: Array) -> float:
        """The mean relative L2 error of some samples."""
        return float(task.errors(self.predict(task, rows), rows).mean())


@dataclass(frozen=True, eq=False)
class Effort:
    """The effort for one round: an amount of work, or else the time until a deadline.

    Work is counted in nominal seconds of one core, by a cost model and never by the clock.
    """

    work: float
    deadline: float | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    notify: Callable[[float], None] = lambda fraction: None

    def meter(self, most: float = float("inf")) -> Callable[[float], float]:
        """From the work done since now to the fraction used. Work beyond `most` would be wasted."""
        start = devices.now()

        def used(work: float) -> float:
            if self.deadline is None:
                fraction = work / min(self.work, most)
            else:
                now = devices.now()
                fraction = 1.0 if now >= self.deadline else (now - start) / (self.deadline - start)
            self.notify(fraction)
            return 1.0 if self.cancelled.is_set() else fraction

        return used


class Candidate(Protocol):
    """A branch in training. It is `finished` when more effort would not improve it."""

    finished: bool

    def advance(self, allowance: Effort) -> Surrogate:
        """Go on from where the last round ended."""


@dataclass(eq=False)
class Solved:
    """A candidate that one solve completes."""

    solve: Callable[[Effort], Surrogate]
    finished: bool = True

    def advance(self, allowance: Effort) -> Surrogate:
        return self.solve(allowance)
