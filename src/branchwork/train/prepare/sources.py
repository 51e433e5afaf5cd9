"""Where a fit's samples come from: memory, or a data set too large for it, which is streamed.

One pass over a large data set gathers an excerpt, on which the branches race: all of its samples on
a coarser grid or, where that would do harm, a random share of them. If the coarse grid then limits
the winner, a second pass finds the POD of every sample on the full grid.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.data.dataset import BATCH_VALUES, Dataset
from branchwork.data.io import storage
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.scoring.evaluation import evaluate
from branchwork.model.trust.calibration import Trial, cross_calibrated
from branchwork.model.trust.support import Support
from branchwork.numerics.arrays import Array
from branchwork.numerics.principal import enough
from branchwork.numerics.sketching import sketched_axes
from branchwork.runtime import progress
from branchwork.train import trunks
from branchwork.train.calibrate.validation import Verdict, mean_error
from branchwork.train.candidate import Surrogate
from branchwork.train.optimise import devices
from branchwork.train.prepare.coarsening import INPUT_WEIGHT, Coarsening
from branchwork.train.prepare.groups import FEWEST, groups_of
from branchwork.train.prepare.split import Split, split
from branchwork.train.prepare.task import Task, with_vector_inputs

Assemble = Callable[..., DeepONet]  # from a task and a surrogate, and perhaps a `support`

MEMORY = 2.0  # gigabytes, by default
BASE_BYTES, VALUE_BYTES = 0.7e9, 48  # of a fit: whatever its data, and for each output value
WHOLE_VALUES = 2**27  # Up to this many values that are in memory already are all used.
PROBE_VALUES, MODE_VALUES, HELD_OUT_VALUES = 2**23, 2**23, 2**24
FEWEST_HELD_OUT, FEWEST_KEPT = 20, 48
SPREAD_SAMPLES, SPREAD_VALUES = (150, 2000), 2**22  # from which the guards learn the inputs' range
READING, REFINING, CLOSING = 0.25, 0.1, 0.1  # shares of a budget by the clock
TOO_COARSE = "The coarser grid on which the samples were held sets the error: give more `memory`."


def source_of(data: Dataset, seed: int, deadline: float | None, memory: float = MEMORY) -> Source:
    """The source for a fit that may take about `memory` gigabytes."""
    if not (isinstance(memory, numbers.Real) and 1 <= memory < math.inf):
        raise BranchworkError(f"Got memory={memory!r}. Give a number of gigabytes, at least 1.")
    room = int((memory * 1e9 - BASE_BYTES) / VALUE_BYTES)
    values = len(data) * data.values_per_sample
    if values > (room / INPUT_WEIGHT if data.on_disk else max(room, WHOLE_VALUES)):
        return Streamed(with_vector_inputs(data), seed, deadline, room)
    return Source(prepare(data, seed), deadline)


def prepare(data: Dataset, seed: int) -> Task:
    """Return the task of samples that fit in memory, as both `fit` and `study` see it."""
    data = with_vector_inputs(data.loaded())
    return Task(data, split(data, seed), seed)


class Source:
    """Samples in memory. `task` is raced on until `deadline`.

    `used` are the samples that take part in the fit, and `groups` are theirs. `dear` says that
    measuring a fold takes long, whatever its branch.
    """

    dear = False

    def __init__(self, task: Task, deadline: float | None) -> None:
        self.task, self.deadline = task, deadline
        self.used, self.groups = task.data, task.split.groups

    def widened(self, task: Task, model: Surrogate) -> tuple[Task, Surrogate]:
        """What to assemble, for the sensors and points of the whole data set."""
        return task, model

    def finished(self, verdict: Verdict, assemble: Assemble, free: bool) -> DeepONet:
        """The winner, assembled and calibrated. If it is `free`, its trunk may change."""
        result, rows = assemble(verdict.task, verdict.model), verdict.task.split.training
        return cross_calibrated(result, self._samples(rows), self._trials(verdict, assemble, rows))

    def _trials(self, verdict: Verdict, assemble: Assemble, training: Array) -> list[Trial]:
        return [
            Trial(
                assemble(*self.widened(x.task, x.model), support=Support()),
                self._samples(x.rows),
                x.task.split.groups[self._in_order(x.rows)],
                np.flatnonzero(~np.isin(self._in_order(training), x.task.split.training)),
            )
            for x in verdict.folds
        ]

    def _in_order(self, rows: Array) -> Array:
        """Some rows of the task, in the order in which `_samples` gives them."""
        return rows

    def _samples(self, rows: Array) -> Dataset:
        return self.task.data[rows]


class Streamed(Source):
    """An excerpt of a large data set. `rows` says which samples it has."""

    dear = True

    def __init__(self, data: Dataset, seed: int, deadline: float | None, room: int) -> None:
        self.data, self.random = data, np.random.default_rng(seed)
        start = devices.now()
        self.seconds = math.inf if deadline is None else deadline - start
        order = self.random.permutation(len(data))
        few = order[: int(np.clip(PROBE_VALUES // data.values_per_sample, FEWEST, 256))]
        self.probe = _task_of(data[np.sort(few)].loaded(), seed)
        self.coarse = Coarsening(self.probe, len(data), room)
        wanted = order[: max(room // self.coarse.load, FEWEST_KEPT)]
        rows, batches = [], []
        for some, batch in self._pass("Reading the data", wanted, start + READING * self.seconds):
            rows.append(some)
            batches.append(self.coarse.of(batch))
        self.rows = np.concatenate(rows)
        excerpt = storage.concatenate(batches, len(self.rows))
        in_order = np.argsort(self.rows)  # Runs are easier to find in the file's order.
        parts = split(excerpt, seed, groups_of(excerpt[in_order])[np.argsort(in_order)])
        parts = replace(parts, calibration=parts.calibration[: self._most_held_out])
        task = self.coarse.task(excerpt, parts)
        super().__init__(task, deadline and deadline - (REFINING + CLOSING) * self.seconds)
        self.used, self.groups = data[self.rows[in_order]], parts.groups[in_order]

    def widened(self, task: Task, model: Surrogate) -> tuple[Task, Surrogate]:
        def branch(*inputs: Wire) -> Wire:
            return model.branch(*(x[:, self.coarse.picked(k)] for k, x in enumerate(inputs)))

        return self._whole(task, self.probe.data), replace(model, branch=branch)

    def finished(self, verdict: Verdict, assemble: Assemble, free: bool) -> DeepONet:
        if free and self._sketch(verdict.task, error := mean_error(verdict.folds)) is not None:
            rival = verdict.changed(
                partial(self._with_full_pod, error=error, share=len(verdict.folds))
            )
            verdict = min(verdict, rival, key=lambda x: self._first_error(x, assemble))
        progress.report("Calibrating on the full grid")
        result = assemble(*self.widened(verdict.task, verdict.model))
        count = np.clip(SPREAD_VALUES // sum(x[0].size for x in self.probe.inputs), *SPREAD_SAMPLES)
        training = verdict.task.split.training[:count]
        trials = self._trials(verdict, assemble, training)
        errors = np.hstack([_errors(x.model, x.samples) for x in trials])
        budget = _with_coarse_grid(result.budget, float(errors.mean()))
        groups = np.hstack([x.groups for x in trials])
        budget = budget.measured_on(errors, groups, verdict.evidence[1])
        if len(self.rows) < len(self.data):
            held = f"The fit held {len(self.rows):,} of the {len(self.data):,} samples in `memory`."
            budget = replace(budget, note=f"{budget.note} {held}")
        used = {
            "samples": len(self.data),
            "in_memory": len(self.rows),
            "grid": list(self.task.layout.shape),
        }
        result = replace(result, budget=budget, details=result.details | {"streamed": used})
        return cross_calibrated(result, self._samples(training), trials)

    def _first_error(self, verdict: Verdict, assemble: Assemble) -> float:
        """The first fold's error on the full grid, on the samples that decided the race."""
        first, rows = verdict.folds[0], self.task.split.validation[: self._most_held_out]
        model = assemble(*self.widened(first.task, first.model), support=Support())
        return float(_errors(model, self._samples(rows)).mean())

    def _pass(self, stage: str, rows: Array, deadline: float) -> Iterator[tuple[Array, Dataset]]:
        """These rows, read in blocks. The blocks come in random order, since time may run out."""
        wanted = np.isin(np.arange(len(self.data)), rows)
        size = max(1, BATCH_VALUES // 2 // self.data.values_per_sample)
        starts, count = self.random.permutation(range(0, len(self.data), size)), 0
        for done, start in enumerate(starts):
            progress.report(stage, done / len(starts))
            if count >= FEWEST_KEPT and devices.now() > deadline:
                return
            if len(some := np.flatnonzero(wanted[start : start + size])):
                count += len(some)
                yield start + some, self.data[start : start + size].loaded()[some]

    def _sketch(self, task: Task, error: float) -> Array | None:
        """The coarse POD's leading axes, if that many on the full grid could lower the error."""
        (axes, sizes), harm = task.pod, self.coarse.harm
        most = MODE_VALUES // len(self.probe.points)
        if harm <= error / 4 or enough(sizes, harm) > most:
            return None
        count = min(enough(sizes, error / 10), most)
        return axes[:count].T / sizes[:count]

    def _with_full_pod(self, task: Task, model: Surrogate, error: float, share: int) -> Surrogate:
        """The model on the POD of the full grid, found in one part in `share` of the time for it.

        Samples outside the excerpt join in, unless they may be relatives of held-out ones.
        """
        if (sketch := self._sketch(task, error)) is None:
            return model
        rows = self.rows[task.split.training]
        if task.split.count() == len(self.rows):
            rows = np.r_[rows, np.setdiff1d(np.arange(len(self.data)), self.rows)]

        def curves() -> Iterator[tuple[Array, Array]]:
            deadline = devices.now() + REFINING * self.seconds / share
            for _, batch in self._pass("Finding the POD on the full grid", rows, deadline):
                part = self._whole(task, batch)
                scaled = np.divide(part.values, part.norms[:, None, None], out=part.values)
                full = scaled.transpose(0, 2, 1).reshape(-1, scaled.shape[1])
                yield full[:, self.coarse.picked(-1)] @ sketch, full

        axes, sizes, lift = sketched_axes(curves())
        whole = self._whole(task, self.probe.data)
        vars(whole).update(pod=(axes, sizes))

        def branch(*inputs: Wire) -> Wire:
            found = model.branch(*inputs)
            sketched = model.trunk.matrix(task.points, found.shape[1]).T @ sketch
            return rec.along((sketched @ lift).T, found, 1)

        return replace(model, branch=branch, trunk=trunks.pod(whole))

    def _whole(self, task: Task, data: Dataset) -> Task:
        """A task of samples on the full grid, scaled as `task` is."""
        whole, laid_out = _task_of(data, task.seed), self.probe if task.on_grid else task
        vars(whole).update(scales=task.scales, layout=laid_out.layout)
        vars(whole).update(placements=self.probe.placements)
        return whole

    @property
    def _most_held_out(self) -> int:
        """Each held-out sample is predicted on the full grid, several times."""
        return max(HELD_OUT_VALUES // self.data.values_per_sample, FEWEST_HELD_OUT)

    def _in_order(self, rows: Array) -> Array:
        return rows[np.argsort(self.rows[rows])]

    def _samples(self, rows: Array) -> Dataset:
        return self.data[np.sort(self.rows[rows])]


def _errors(model: DeepONet, data: Dataset) -> Array:
    with progress.listening(None):
        return evaluate(model, data, extrapolate=True).errors


def _task_of(data: Dataset, seed: int) -> Task:
    return Task(data, Split.whole(len(data)), seed)


def _with_coarse_grid(budget: Budget, error: float) -> Budget:
    """The budget's shares of the error on the full grid. The coarse grid adds to the trunk's."""
    squares = {name: part * budget.total for name, part in budget.parts.items()}
    squares["trunk"] += max(error**2 - budget.total**2, 0)
    note = TOO_COARSE if error > 1.5 * budget.total else budget.note
    return replace(budget, parts=squares, note=note)
