"""The sweeps of trained networks: each kind of branch against m, p, its size and the samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.data.pairs import Pairs
from branchwork.data.thinning import sensors_per_axis, with_fewer_sensors
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.sizes import NetworkPair
from branchwork.model.trust.support import Support
from branchwork.numerics.grouping import dealt
from branchwork.runtime import progress, resources
from branchwork.runtime.checkpoints import fingerprint
from branchwork.studies.sweeps import Plan, Point, counts
from branchwork.train.assembly import assemble, with_trunk
from branchwork.train.branches import catalogue
from branchwork.train.calibrate.diagnosis import diagnose, noise
from branchwork.train.calibrate.validation import Fold, Validated
from branchwork.train.candidate import Branch, Effort, Surrogate
from branchwork.train.clock import Clock
from branchwork.train.prepare.mesh_task import task_for
from branchwork.train.prepare.sources import prepare
from branchwork.train.prepare.split import split
from branchwork.train.prepare.task import Task
from branchwork.train.race import Race

FEWEST_SAMPLES, MOST_SAMPLES, MOST_VALUES = 20, 4096, 2**26
FEWEST_TRAINED, FEWEST_SENSORS = 6, 4  # in a training set, and along an axis
HALVINGS = 3, 4  # Of the full size in each sweep: for a trained branch, and for a direct one.
TRUNKS = 2, 4, 8, 16, 32, 64


def pairs_of(data: Trajectories, seed: int) -> Pairs:
    """Return the steps of as many runs as a study uses."""
    most = min(MOST_VALUES // 4, MOST_SAMPLES * data.values_per_sample // data.frames)
    return data.stretches(most, seed).pairs(data.past or 1)


@dataclass(frozen=True, eq=False)
class Samples:
    """The data under study, in memory."""

    data: Dataset
    name: str

    @classmethod
    def of(cls, data: Dataset, name: str) -> "Samples":
        """Return as many of the samples as a study needs, from all of their groups."""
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
        """A fingerprint of the samples, under which finished points are kept."""
        sides = self.data.input_fields, self.data.output_fields
        fields = [[(x.values, x.points, x.defaulted) for x in y.values()] for y in sides]
        return fingerprint([*fields, self.task.split.groups])

    @cached_property
    def task(self) -> Task:
        """The samples, prepared as `fit` prepares them."""
        return prepare(self.data, 0)

    @cached_property
    def strides(self) -> list[int]:
        """The powers of 2 by which the sensors can be thinned, the largest first."""
        if isinstance(self.data, Pairs):  # A step must read all that it predicts.
            return []
        fields = [x for x in self.task.data.input_fields.values() if not x.mesh]
        longest = max((max(sensors_per_axis(x)) for x in fields), default=1)
        return [
            2**k for k in range(longest.bit_length(), 0, -1) if longest >= FEWEST_SENSORS * 2**k
        ]

    def thinned(self, stride: int) -> Dataset:
        """Return the data with only every `stride`-th sensor along each axis."""
        data = self.task.data
        inputs = {x for x in data.input_fields.values() if stride > 1 and not x.mesh}
        return data.mapped(
            lambda x: with_fewer_sensors(x, stride, FEWEST_SENSORS) if x in inputs else x
        )


@dataclass(frozen=True)
class TrainedPoint:
    """One fit of a sweep. The one with everything full also tries smaller trunks.

    It has a `share` of the groups, every `stride`-th sensor, and a branch scaled by `capacity`.
    """

    samples: Samples
    branch: Branch
    effort: float
    seed: int
    stride: int = 1
    share: float = 1.0
    capacity: float = 1.0

    @property
    def options(self) -> Point:
        return {name: getattr(self, name) for name in ("seed", "stride", "share", "capacity")}

    @property
    def settings(self) -> Any:
        name, effort = self.branch.name, self.effort * (not self.branch.direct)
        # The code of a user's branch may have changed since, so its points are not kept.
        return (
            [self.samples.key, name, effort, self.options] if name in catalogue.BRANCHES else None
        )

    def measure(self) -> Point:
        """Race the branch alone for one round, and return its sizes and its held-out error."""
        data = self.samples.thinned(self.stride)
        whole = self.samples.task
        rows = split(whole.data, self.seed, whole.split.groups).with_share_trained_on(self.share)
        task = task_for(data, rows, self.seed, self.capacity)
        race = Race(task, Clock(lanes=1), catalogue.suited(task, [self.branch]))
        with resources.one_blas_thread(), progress.listening(None):
            model = race.run(rounds=[self.effort])
            if race.clock.cancelled.is_set():  # A point that was cut short must not be kept.
                raise KeyboardInterrupt
            point = _point(task, model) | {"rung": f"{self.stride} {self.share} {self.capacity}"}
            if (self.stride, self.capacity) == (1, 1):
                point["parts"] = diagnose(Validated.of(Fold(task, model))).parts
                point["noise"] = noise(task, rows.held_out)
            if (self.stride, self.share, self.capacity) == (1, 1, 1) and task.aligned:
                sizes = sorted({min(p, len(task.pod[1])) for p in TRUNKS})
                smaller = (with_trunk(task, model, "pod", p, Effort()) for p in sizes)
                point["trunks"] = [_point(task, one) | {"seed": self.seed} for one in smaller]
        return point


def _point(task: Task, model: Surrogate) -> Point:
    """The error is that of samples which took no part in training or in any choice."""
    made = assemble(task, model, Budget({}), {}, positive=False, support=Support())
    error = model.error(task, task.split.held_out)
    sizes = counts(NetworkPair(made.typical_branch, made.trunk))
    return sizes | {"m": made.m, "samples": len(task.split.training), "error": error}


def branches(samples: Samples, chosen: Sequence[str | Branch]) -> list[Branch]:
    """Return the chosen branches, or else all that suit the data."""
    return catalogue.suited(samples.task, map(catalogue.resolved, chosen))


def plans(samples: Samples, branch: Branch, seeds: Sequence[int], effort: float) -> Iterator[Plan]:
    """Yield a branch's sweeps, each of which varies one size and keeps the others full."""
    halvings, parts = HALVINGS[branch.direct], samples.task.split
    training = parts.count(parts.training)
    fewest = 1 if isinstance(samples.data, Pairs) else FEWEST_TRAINED  # A run has many steps.
    halves = [2.0**-k for k in range(halvings, 0, -1)]
    sweeps: dict[str, list[dict[str, Any]]] = {
        "m": [{"stride": stride} for stride in samples.strides[:halvings]],
        "p": [],
        "size": [{"capacity": share} for share in halves],
        "samples": [{"share": share} for share in halves if share * training >= fewest],
    }
    if not sweeps["m"]:
        del sweeps["m"]
    if not samples.task.aligned:  # The trunk is each mesh's own hats.
        del sweeps["p"]
    if not branch.scalable or (branch is catalogue.BASELINE and not samples.task.aligned):
        del sweeps["size"]
    for variable, steps in sweeps.items():
        fits = tuple(
            TrainedPoint(samples, branch, effort, s, **x) for x in [*steps, {}] for s in seeds
        )
        facts = {"most_samples": branch.most_samples} if branch.most_samples else {}
        plan = Plan(samples.name, branch.name, variable, fits, norm="relative L2", facts=facts)
        plan = replace(plan, figure=samples.name, label=branch.name)
        yield replace(plan, read=lambda result: result["trunks"]) if variable == "p" else plan
