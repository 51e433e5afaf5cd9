"""Plans of sweeps, and running their points: each once, on any executor, and kept when finished."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, geometric_mean
from typing import Any, Protocol

from branchwork.errors import BranchworkError
from branchwork.model.sizes import NetworkPair
from branchwork.runtime import progress, workers
from branchwork.runtime.checkpoints import Checkpoint
from branchwork.runtime.files import PathLike
from branchwork.studies.slopes import TOO_FEW, Claim, Slope, fit_slope

Point = dict[str, Any]
"""Plain facts about one network: its sizes and its `error`, or why it `failed`."""

SIZES = "size", "width", "depth"
RESOLVED = 3  # the factor by which an error must exceed the uncertainty of its measurement


def counts(model: NetworkPair) -> Point:
    """Return the sizes of a model, and of its branch alone."""
    return {
        "readings": model.m,
        **{name: getattr(model, name) for name in ("p", *SIZES)},
        **{f"branch_{name}": getattr(model.branch, name) for name in SIZES},
    }


class Measurement(Protocol):
    """The measurement of one point. Equal ones are run once."""

    @property
    def options(self) -> Point:
        """What is known of the point before it is measured."""

    @property
    def settings(self) -> Any:
        """All that fixes the result, as plain values, or None if those cannot say it."""

    def measure(self) -> Point:
        """Build or fit the network, and return its sizes and its error."""


@dataclass(frozen=True, eq=False)
class Plan:
    """A sweep of `quantity` against `variable`. `spare` tasks are run while its slope is unsure.

    `figure` names the picture that it shares with others, in which `label` tells it apart. `read`
    gives the points in a task's result.
    """

    problem: str
    method: str
    variable: str
    tasks: tuple[Measurement, ...]
    claim: Claim | None = None
    spare: tuple[Measurement, ...] = ()
    quantity: str = "error"
    norm: str = ""
    figure: str = ""
    label: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    noisy: bool = False
    read: Callable[[Point], list[Point]] = lambda result: [result]

    @property
    def axes(self) -> tuple[str, str]:
        """The entries of a point that are x and y. Sizes there are the branch's alone."""
        x, y = (f"branch_{k}" if k in SIZES else k for k in (self.variable, self.quantity))
        return x, y


@dataclass(frozen=True, eq=False)
class Sweep:
    """A plan's points, and the slope that they show."""

    plan: Plan
    results: list[Point]

    @cached_property
    def failed(self) -> list[Point]:
        return [result for result in self.results if "failed" in result]

    @cached_property
    def points(self) -> list[Point]:
        """The points in order of x. Repeats with other seeds are merged into `errors`."""
        groups, x = defaultdict(list), self.plan.axes[0]
        for result in self.results:
            for point in () if "failed" in result else self.plan.read(result):
                groups[point.get("rung", point[x])].append(point)
        merged = {point[x]: point for point in map(_merged, groups.values())}
        return [{"x": key} | merged[key] for key in sorted(merged)]

    @cached_property
    def slope(self) -> Slope | None:
        """The power law through the points that stand clear of their own uncertainty."""
        falling, y = self.plan.quantity == "error", self.plan.axes[1]
        least = RESOLVED * falling
        used = [p for p in self.points if p[y] > least * p.get("uncertainty", 0) and p["x"] > 0]
        values = [p.get("errors", [p[y]]) if falling else [p[y]] for p in used]
        return fit_slope([p["x"] for p in used], values, falling, self.plan.noisy)

    @property
    def verdict(self) -> str:
        if self.slope is None:
            return TOO_FEW
        return self.slope.verdict(self.plan.claim) if self.plan.claim else "no claim"

    def column(self, name: str) -> list[Any]:
        """Return one entry of every point."""
        return [point.get(name) for point in self.points]

    def summary(self) -> dict[str, Any]:
        """Return the sweep as it stands in results.json."""
        plan, slope = self.plan, self.slope
        values = ("error", "bound", *SIZES) if plan.quantity == "error" else ()
        return {
            "problem": plan.problem,
            "method": plan.method,
            "variable": plan.variable,
            "quantity": plan.quantity,
            "x": self.column("x"),
            **{name: self.column(name) for name in values},
            plan.quantity: self.column(plan.axes[1]),
            "claimed": plan.claim and plan.claim.order,
            "source": plan.claim and plan.claim.source,
            "observed": slope and slope.order,
            "interval": slope and list(slope.interval),
            "fitted": slope and [slope.first, slope.last],
            "floor": slope and slope.floor,
            "verdict": self.verdict,
            "norm": plan.norm,
            "figure": plan.figure,
            "label": plan.label,
            **plan.facts,
            "points": self.points,
            "failed": self.failed,
        }


def _merged(repeats: list[Point]) -> Point:
    point = {k: x for k, x in repeats[0].items() if k not in ("seed", "trunks", "rung")}
    if "seed" not in repeats[0]:
        return point
    errors = [max(one["error"], 1e-17) for one in repeats]
    point |= {"error": geometric_mean(errors), "errors": errors}
    for name in point.keys() & {"p", *SIZES, *(f"branch_{k}" for k in SIZES)}:
        point[name] = round(fmean(one[name] for one in repeats))
    if "parts" in point:
        point["parts"] = {k: fmean(one["parts"][k] for one in repeats) for k in point["parts"]}
    return point


def run(plans: Sequence[Plan], folder: PathLike | None, executor: Executor | None) -> list[Sweep]:
    """Measure every plan. A point that fails is recorded as that, and is tried again next time."""
    kept, done = Checkpoint(folder, "study"), dict[Measurement, Point]()
    stage = "Measuring"
    while True:
        _measure([task for plan in plans for task in plan.tasks], done, kept, executor, stage)
        sweeps = [Sweep(plan, [done[task] for task in plan.tasks]) for plan in plans]
        longer = list(map(_extended, sweeps))
        if all(a is b for a, b in zip(plans, longer, strict=True)):
            return sweeps
        plans, stage = longer, "Extending the sweeps whose slope is unsure"


def _extended(sweep: Sweep) -> Plan:
    plan, slope, last = sweep.plan, sweep.slope, sweep.results[-1]
    if slope and slope.floor:  # two level points may be chance
        sure = sum(error < 2 * slope.floor for error in sweep.column("error")) > 2
    else:
        sure = bool(slope and slope.settled)
    if sure or not plan.spare:
        return plan
    if "failed" in last:
        hopeless = bool(sweep.points)  # and otherwise the grids may all have been too coarse
    else:
        hopeless = last.get("costly") or last["error"] <= RESOLVED * last.get("uncertainty", 0)
    if hopeless:
        return plan
    return replace(plan, tasks=(*plan.tasks, plan.spare[0]), spare=plan.spare[1:])


def _measure(
    tasks: list[Measurement],
    done: dict[Measurement, Point],
    kept: Checkpoint,
    executor: Executor | None,
    stage: str,
) -> None:
    for task in dict.fromkeys(tasks).keys() - done.keys():
        if task.settings is not None and (result := kept.load(task.settings)):
            done[task] = result
    left = [task for task in dict.fromkeys(tasks) if task not in done]
    results: Any = workers.results(_attempt, left, executor)
    with closing(results):  # which cancels what is waiting, after an interruption
        for count, task in enumerate(left):
            progress.report(stage, count / len(left))
            done[task] = next(results)
            if task.settings is not None and "failed" not in done[task]:
                kept.save(task.settings, done[task])


def _attempt(task: Measurement) -> Point:
    try:
        with progress.listening(None):
            point = task.options | task.measure()
        if not math.isfinite(point.get("error", 0)):
            raise BranchworkError("the network's output is not finite")
    except Exception as error:
        kind = "" if isinstance(error, BranchworkError) else f"{type(error).__name__}: "
        return task.options | {"failed": f"{kind}{error}"}
    return point
