"""The `Branch` protocol: what `fit` and `study` ask of a branch, and what they get back.

A `Branch` is a kind of network. Started on a `Task` it gives a `Candidate`, which trains in rounds.
Each round is given an `Effort` and ends with a `Surrogate`, which the race scores.
"""

from __future__ import annotations

import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from branchwork.circuits.backends import eager
from branchwork.data.pairs import Pairs
from branchwork.numerics.arrays import Array
from branchwork.train.mesh_domain import MeshGeometry
from branchwork.train.optimise import devices
from branchwork.train.prepare.task import Task
from branchwork.train.rolling import rolled_errors
from branchwork.train.trunks import TrunkBasis

LARGE_MESH = 20_000  # nodes. Beyond them NumPy is as quick as JAX, in a fraction of the memory.


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A fitted branch network with its trunk, in the scaled units of a task.

    It predicts u(y) = Σ_k branch(inputs)_k · trunk_k(y).

    Args:
        name: The name of its `Branch`.
        branch: A function from one (batch, m, c) wire for each input to (batch, p, c) coefficients.
        trunk: The p functions of position.
        weights: The values of the named weights in `branch`, if it has any.
        details: Plain facts for `model.details`, such as the form that the branch chose.
        geometry: On meshes, the arrays of each sample's that `branch` takes after the inputs.
    """

    name: str
    branch: eager.Batched
    trunk: TrunkBasis
    weights: dict[str, Array] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    geometry: MeshGeometry | None = None
    # The errors of each window of a task that has been rolled out, by the window's first row.
    _rolled: dict[Task, dict[int, Array]] = field(default_factory=dict, init=False, repr=False)

    def predict(self, task: Task, rows: Array, inputs: Sequence[Array] | None = None) -> Array:
        """Return the scaled (n, q, c) outputs of some samples, from their inputs or from others."""
        if inputs is None and self.geometry and task.truth.shape[1] > LARGE_MESH:
            samples = (task.arguments(row, self.geometry) for row in rows[:, None])
            found = eager.in_turn(self.branch, samples, self.weights)
        else:
            inputs = task.arguments(rows, self.geometry) if inputs is None else inputs
            found = eager.run(self.branch, inputs, self.weights)
        return self.trunk.combine(task, found[0], rows)

    def errors(self, task: Task, rows: Array) -> Array:
        """Return each sample's relative L2 error. The race and the budget use no other score.

        A step in time is fed its own predictions, as it will be in use.
        """
        if isinstance(task.data, Pairs):
            return rolled_errors(self, task, rows, self._rolled.setdefault(task, {}))
        return task.errors(self.predict(task, rows), rows)

    def error(self, task: Task, rows: Array) -> float:
        """Return the mean of `errors`."""
        return float(self.errors(task, rows).mean())


@dataclass(frozen=True, eq=False)
class Effort:
    """The effort for one round of training: an amount of work, or else the time until a deadline.

    Args:
        work: Nominal seconds of one core. A cost model counts them and the clock does not, so that
            a fit without `seconds` can be repeated exactly.
        deadline: A time of `devices.now`. If it is given, it counts in place of `work`, which
            is then the seconds that were planned.
        cancelled: Set by Ctrl-C, after which the round should end soon with what it has.
        notify: Told the fraction of the round that is done.

    >>> Effort(work=8.0).meter()(2.0)
    0.25
    """

    work: float = math.inf
    deadline: float | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    notify: Callable[[float], None] = lambda fraction: None

    def meter(self, most: float = math.inf) -> Callable[[float], float]:
        """Return a function from the work done since now to the fraction of the effort used.

        The round should end once that reaches 1. Work beyond `most` would be wasted.
        """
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
    """A branch in training on one task. It is `finished` when more effort would not improve it.

    It may change its form or its optimiser from round to round, as the race keeps its best result.
    """

    finished: bool

    def advance(self, effort: Effort, /) -> Surrogate:
        """Train on from where the last round ended, and return the result so far."""


@dataclass(eq=False)
class Solved:
    """A candidate that one call of `solve` completes, as least squares does."""

    solve: Callable[[Effort], Surrogate]
    finished: bool = True

    def advance(self, effort: Effort, /) -> Surrogate:
        """Return the solution."""
        return self.solve(effort)


@dataclass(frozen=True, eq=False)
class Brief:
    """What a branch is told when it starts, so that it can choose its size and its form.

    Args:
        baseline: The least validation error of the branches before it.
        work: The nominal seconds that it will train for in all, if it stays in the race. This grows
            in proportion to `seconds`. A larger network pays when it is large.
        base: Returns the best direct branch's fit to the same training rows, for a branch that
            learns what that leaves. It is None for the first branch.
        raced: The race's own candidate, when the winner is fitted again to other rows. Its form
            may be reused. Its weights may not, as they have seen the rows that are now held out.
        stopped: Says that the time for all training is up, or that Ctrl-C has come. A long `start`
            should ask it now and then.
    """

    baseline: float = 1.0
    work: float = 40.0
    base: Callable[[], Surrogate] | None = None
    raced: Candidate | None = None
    stopped: Callable[[], bool] = lambda: False


@runtime_checkable
class Branch(Protocol):
    """A kind of branch network. Subclass it, and pass an instance as `fit(data, branch=...)`.

    Only `name` and `start` are required. An instance keeps no state of a fit, because several fits
    use it at the same time.

    Attributes:
        name: What results and model files call it.
        direct: Whether one solve of about a second fits it. Direct branches run first, one by one,
            and are cross-validated on many folds. The others train side by side in rounds.
        least_work: The nominal seconds that it needs before its error says anything. Its first
            round is at least that long.
        floor: The relative error below which it cannot get. It is not started if another branch is
            already there. The default is that of gradient descent in single precision.
        supervised: Whether it learns from the outputs. If not, all the samples measure it.
        scalable: Whether its size follows `task.sized`, so that `study` can sweep it.
        most_samples: The number of training samples beyond which it uses no more, if there is one.
    """

    name: str
    direct: bool = False
    least_work: float = 0.0
    floor: float = 2e-5
    supervised: bool = True
    scalable: bool = True
    most_samples: int | None = None

    def why_unsuitable(self, task: Task) -> str | None:
        """Return why the branch cannot fit this task, as in "it needs a grid", or else None."""
        return None if task.aligned else "it needs meshes that share their cells"

    @abstractmethod
    def start(self, task: Task, brief: Brief) -> Candidate:
        """Return an untrained candidate, which learns from the rows `task.split.training` alone."""
