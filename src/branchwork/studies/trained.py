"""The sweeps of trained networks: each kind of branch against m, p, its size and the samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.data.thinning import thinned_field
from branchwork.errors import BranchworkError, unknown
from branchwork.model.budget import Budget
from branchwork.model.trust.support import Support
from branchwork.numerics.grouping import dealt
from branchwork.runtime.checkpoints import fingerprint
from branchwork.solvers.solve import single_threaded
from branchwork.studies.sweeps import Plan, Point, counts
from branchwork.train.assembly import assemble, with_trunk
from branchwork.train.branches.kernel import MOST_CENTRES
from branchwork.train.calibrate.diagnosis import Circumstances, diagnose, noise
from branchwork.train.calibrate.validation import Fold, Verdict
from branchwork.train.candidate import Brief, Effort, Surrogate
from branchwork.train.prepare.sources import prepare
from branchwork.train.prepare.split import split
from branchwork.train.prepare.task import Task, spread
from branchwork.train.race import BRANCHES, TRAINED

FEWEST_SAMPLES, MOST_SAMPLES, MOST_VALUES = 20, 4096, 2**26
FEWEST_TRAINED, FEWEST_SENSORS = 6, 4  # in a training set, and along an axis
RUNGS = 4, 3  # below the full size in each sweep: for a solved branch, and for a trained one
TRUNKS = 2, 4, 8, 16, 32, 64


@dataclass(frozen=True, eq=False)
class Samples:
    """The data under study, in memory."""

    data: Dataset
    name: str

    @classmethod
    def of(cls, data: Dataset, name: str) -> "Samples":
        if len(data) < FEWEST_SAMPLES:
            raise BranchworkError(
                f"Too few samples: found {len(data)}, and a study needs {FEWEST_SAMPLES} to tell "
                "how the error falls with their number. Give more, along the first axis."
            )
        most = MOST_VALUES // data.values_per_sample
        rows = np.arange(len(data)) if data.groups is None else dealt(data.groups)
        kept = np.sort(rows[: int(np.clip(most, FEWEST_SAMPLES, MOST_SAMPLES))])
        return cls(data[kept].loaded(), name)

    @cached_property
    def key(self) -> str:
        sides = self.data.input_fields, self.data.output_fields
        fields = [[(x.values, x.points, x.defaulted) for x in y.values()] for y in sides]
        return fingerprint([*fields, self.task.split.groups])

    @cached_property
    def task(self) -> Task:
        return prepare(self.data, 0)

    @cached_property
    def strides(self) -> list[int]:
        """The powers of 2 by which the sensors can be thinned, the largest first."""
        longest = max(max(_sides(x)) for x in self.task.data.input_fields.values())
        return [
            2**k for k in range(longest.bit_length(), 0, -1) if longest >= FEWEST_SENSORS * 2**k
        ]

    def thinned(self, stride: int) -> Dataset:
        data = self.task.data
        inputs = set(data.input_fields.values())
        return data.mapped(lambda x: _thinned(x, stride) if x in inputs and stride > 1 else x)


def _sides(field: Field) -> list[int]:
    """The sensors along each axis, or about as many where they are scattered."""
    if field.axes or field.points is None:
        return [len(nodes) for nodes in field.axes or [[0]]]
    return [round(field.count ** (1 / field.points.shape[1]))] * field.points.shape[1]


def _thinned(field: Field, stride: int) -> Field:
    steps = [max(min(stride, side // FEWEST_SENSORS), 1) for side in _sides(field)]
    if field.axes or field.points is None:
        return thinned_field(field, steps)
    kept = spread(field.count, field.count // math.prod(steps))
    return Field(field.flat[:, kept], field.points[kept])


@dataclass(frozen=True)
class Fit:
    """The task for one fit. The one with everything full also tries smaller trunks.

    It has a `share` of the groups, every `stride`-th sensor, and a branch scaled by `capacity`.
    """

    samples: Samples
    branch: str
    effort: float
    seed: int
    stride: int = 1
    share: float = 1.0
    capacity: float = 1.0

    @property
    def options(self) -> Point:
        return {
            "seed": self.seed,
            "stride": self.stride,
            "share": self.share,
            "capacity": self.capacity,
        }

    @property
    def settings(self) -> Any:
        return [self.samples.key, self.branch, self.effort * (self.branch in TRAINED), self.options]

    def measure(self) -> Point:
        data = self.samples.thinned(self.stride)
        whole = self.samples.task
        rows = split(whole.data, self.seed, whole.split.groups).with_share_trained_on(self.share)
        task = Task(data, rows, self.seed, capacity=self.capacity)
        with single_threaded():
            linear = BRANCHES["linear"].start(task, Brief()).advance(Effort(math.inf))
            model = linear if self.branch == "linear" else self._trained(task, linear)
            point = _point(task, model) | {"rung": f"{self.stride} {self.share} {self.capacity}"}
            if (self.stride, self.capacity) == (1, 1):
                verdict = Verdict(task, model, [Fold(task, model)])
                point["parts"] = diagnose(verdict, Circumstances(unfinished=True)).parts
                point["noise"] = noise(task, rows.held_out)
            if (self.stride, self.share, self.capacity) == (1, 1, 1):
                sizes = sorted({min(p, len(task.pod[1])) for p in TRUNKS})
                smaller = (with_trunk(task, model, "pod", p, Effort(math.inf)) for p in sizes)
                point["trunks"] = [_point(task, one) | {"seed": self.seed} for one in smaller]
        return point

    def _trained(self, task: Task, linear: Surrogate) -> Surrogate:
        kind, baseline = BRANCHES[self.branch], linear.error(task, task.split.validation)
        if reason := kind.why_unsuitable(task):
            raise BranchworkError(f"the {self.branch} branch does not suit this data: {reason}")
        work = self.effort if self.branch in TRAINED else math.inf
        return kind.start(task, Brief(baseline, work)).advance(Effort(work))


def _point(task: Task, model: Surrogate) -> Point:
    """The error is that of samples which took no part in training or in any choice."""
    made = assemble(task, model, Budget({}), {}, positive=False, support=Support())
    error = model.error(task, task.split.held_out)
    sizes = counts(made.branch, made.trunk)
    return sizes | {"m": sizes["readings"], "samples": len(task.split.training), "error": error}


def branches(samples: Samples, names: Sequence[str]) -> list[str]:
    """Those named, or else all that suit the data."""
    for name in names:
        if name not in BRANCHES:
            raise unknown("branch", name, BRANCHES)
        if reason := BRANCHES[name].why_unsuitable(samples.task):
            raise BranchworkError(f"The {name} branch does not suit this data: {reason}.")
    suited = (name for name, kind in BRANCHES.items() if not kind.why_unsuitable(samples.task))
    return list(dict.fromkeys(names or suited))


def plans(samples: Samples, branch: str, seeds: Sequence[int], effort: float) -> Iterator[Plan]:
    """One size at a time, with the others full."""
    rungs, parts = RUNGS[branch in TRAINED], samples.task.split
    training = parts.count(parts.training)
    halves = [2.0**-k for k in range(rungs, 0, -1)]
    ladders: dict[str, list[dict[str, Any]]] = {
        "m": [{"stride": stride} for stride in samples.strides[:rungs]],
        "p": [],
        "size": [{"capacity": share} for share in halves],
        "samples": [{"share": share} for share in halves if share * training >= FEWEST_TRAINED],
    }
    if not ladders["m"]:
        del ladders["m"]
    if branch == "rational":  # its form fixes the number of its weights
        del ladders["size"]
    for variable, ladder in ladders.items():
        fits = tuple(Fit(samples, branch, effort, s, **x) for x in [*ladder, {}] for s in seeds)
        plan = Plan(
            samples.name,
            branch,
            variable,
            fits,
            norm="relative L2",
            figure=samples.name,
            label=branch,
        )
        if branch == "kernel":
            plan = replace(plan, facts={"most_samples": MOST_CENTRES})
        yield replace(plan, read=lambda result: result["trunks"]) if variable == "p" else plan
