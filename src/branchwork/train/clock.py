"""The time, the cores and the Ctrl-C of one fit, which all its stages share."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from branchwork.runtime import progress, resources
from branchwork.train.candidate import Effort
from branchwork.train.optimise import devices

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Clock:
    """When a stage must end, how many jobs it may run at once, and whether Ctrl-C has come.

    `deadline` is a time of `devices.now`. Without one, jobs do a fixed amount of work.
    """

    deadline: float | None = None
    lanes: int = field(default_factory=lambda: devices.lanes(resources.cores()))
    cancelled: threading.Event = field(default_factory=threading.Event)

    def left(self) -> float:
        """Return the seconds until the deadline."""
        return math.inf if self.deadline is None else self.deadline - devices.now()

    def is_up(self) -> bool:
        """Return whether the deadline has passed or Ctrl-C has come."""
        return self.cancelled.is_set() or self.left() < 0

    def sooner(self, seconds: float) -> Clock:
        """Return the clock whose deadline, if there is one, comes this much sooner."""
        return self if self.deadline is None else replace(self, deadline=self.deadline - seconds)

    def share(self, share: float) -> Clock:
        """Return the clock that has only this share of the time left."""
        return self if share == 1 else self.sooner((1 - share) * self.left())

    def efforts(self, stage: str, works: Sequence[float]) -> list[Effort]:
        """Return an effort for each job of a stage. The jobs of one lane share its time equally."""
        efforts, left = [], self.left()
        for place, work in enumerate(works):
            turn, turns = place // self.lanes + 1, len(works[place % self.lanes :: self.lanes])
            until = self.sooner(left * (1 - turn / turns)).deadline
            work = work if until is None else work / turns
            efforts.append(Effort(work, until, notify=partial(progress.report, stage)))
        progress.report(stage, 0)
        return efforts

    def map(self, job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return the results of jobs that must all be done, `lanes` at a time."""
        with ThreadPoolExecutor(self.lanes) as pool:
            contexts = [copy_context() for _ in items]
            return list(pool.map(lambda context, x: context.run(job, x), contexts, items))

    def run(self, job: Callable[[int], None], efforts: Sequence[Effort]) -> None:
        """Call `job(k)` for the k-th effort, in order and `lanes` at a time.

        Ctrl-C sets `cancelled`, here and in each effort, and waits for the jobs that have begun.
        """

        def unless_cancelled(place: int) -> None:
            if not efforts[place].cancelled.is_set():
                job(place)

        with ThreadPoolExecutor(self.lanes) as pool:
            try:
                places = range(len(efforts))
                futures = [pool.submit(copy_context().run, unless_cancelled, k) for k in places]
                for future in as_completed(futures):
                    future.result()
            except KeyboardInterrupt:
                self.cancelled.set()
            finally:
                for effort in efforts:
                    effort.cancelled.set()
