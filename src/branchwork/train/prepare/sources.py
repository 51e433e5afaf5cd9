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
from branchwork.data.dataset import Dataset
from branchwork.data.io import storage
from branchwork.data.lazy import BATCH_VALUES
from branchwork.errors import BranchworkError
from branchwork.model.deeponet import DeepONet
from branchwork.model.meshes.drift import Drift
from branchwork.model.scoring.evaluation import evaluate
from branchwork.model.trust.calibration import HeldOutFold, cross_calibrated
from branchwork.model.trust.support import Support
from branchwork.numerics.arrays import Array
from branchwork.numerics.grouping import dealt
from branchwork.numerics.principal import enough
from branchwork.numerics.sketching import sketched_axes
from branchwork.runtime import progress
from branchwork.train import trunks
from branchwork.train.calibrate.validation import Fold, Validated, has_large_steps, mean_error
from branchwork.train.candidate import Surrogate
from branchwork.train.clock import Clock
from branchwork.train.prepare.coarsening import INPUT_WEIGHT, Coarsening
from branchwork.train.prepare.geometry import looks_transposed
from branchwork.train.prepare.groups import FEWEST, groups_of
from branchwork.train.prepare.mesh_task import prepared_on_meshes
from branchwork.train.prepare.split import Split, split
from branchwork.train.prepare.task import Task, with_vector_inputs
from branchwork.train.race import Race

Assemble = Callable[..., DeepONet]  # from a task and a surrogate, and perhaps a `support`

BASE_BYTES, VALUE_BYTES = 0.7e9, 48  # A fit's memory: whatever its data, and for an output value.
MEMORY_LANES = 2  # The lanes with which those were measured. Each holds a copy of the samples.
WHOLE_VALUES = 2**27  # Up to this many values that are in memory already are all used.
# Values on the full grid, some 100 MB each: to read the domain from, in a POD, and held out.
PROBE_VALUES, MODE_VALUES, HELD_OUT_VALUES = 2**23, 2**23, 2**24
FEWEST_HELD_OUT, FEWEST_KEPT = 20, 48  # Samples, whatever their size: enough for error bars.
SPREAD_SAMPLES, SPREAD_VALUES = (150, 2000), 2**22  # From these the guards learn the inputs' range.
READING, REFINING, CLOSING = 0.25, 0.1, 0.1  # Shares of `seconds`: for each pass, and for the bars.
STEPS_OF_A_RUN = 6  # Large steps that set the bars of one step. More of one run add little.
TOO_COARSE = "The coarser grid on which the samples were held sets the error: give more `memory`."


def room_in(memory: float) -> int:
    """Return the number of output values that a fit can hold in `memory` gigabytes."""
    if not (isinstance(memory, numbers.Real) and 1 <= memory < math.inf):
        raise BranchworkError(f"Got memory={memory!r}. Give a number of gigabytes, at least 1.")
    return int((memory * 1e9 - BASE_BYTES) / VALUE_BYTES)


def source_of(data: Dataset, seed: int, clock: Clock, memory: float) -> Source:
    """Return the source for a fit that may take about `memory` gigabytes."""
    room = room_in(memory)
    if data.mesh is not None:
        return Source(prepare(data, seed), clock)
    fields = [*data.input_fields.values(), *data.output_fields.values()]
    if not data.on_disk and all(
        x.defaulted and looks_transposed(np.asarray(x.values)) for x in fields
    ):
        raise BranchworkError(
            "The axes look swapped: the values run smoothly from sample to sample, and at random "
            "from point to point. Samples come first, so transpose the arrays. If they are right "
            "as they are, give the points' coordinates."
        )
    values = len(data) * data.values_per_sample
    if values > (room / INPUT_WEIGHT if data.on_disk else max(room, WHOLE_VALUES)):
        return StreamedSource(with_vector_inputs(data), seed, clock, room)
    return Source(prepare(data, seed), clock)


def prepare(data: Dataset, seed: int) -> Task:
    """Return the task of samples that fit in memory, as both `fit` and `study` see it."""
    data = with_vector_inputs(data.loaded())
    if data.mesh is not None:
        return prepared_on_meshes(data, seed)
    drift, outputs = None, set(data.output_fields.values())
    if data.output.scattered_by_sample and data.points.shape[2] > 1:
        drift = Drift.found([x.flat for x in data.input_fields.values()], data.points)
    if drift:
        mean = data.points.mean(axis=0)
        data = data.mapped(lambda x: replace(x, points=mean) if x in outputs else x)
    return Task(data, split(data, seed), seed, drift=drift)


class Source:
    """Samples in memory. `task` is raced on by the `clock`.

    `used` are the samples that take part in the fit, and `groups` are theirs. `dear` says that
    measuring a fold takes long, whatever its branch.
    """

    dear = False

    def __init__(self, task: Task, clock: Clock) -> None:
        self.task, self.clock = task, clock
        self.used, self.groups = task.data, task.split.groups

    def widened(self, task: Task, model: Surrogate) -> tuple[Task, Surrogate]:
        """Return what to assemble, for the sensors and points of the whole data set."""
        return task, model

    def with_more_past(self, race: Race, entered: Callable[[Task, Clock], Race]) -> Source | None:
        """Return a source whose samples hold more past frames, if they have any and it pays."""
        return None

    def refined(self, winner: Validated, assemble: Assemble) -> Validated:
        """Return the winner with a better trunk, if the whole data set gives one."""
        return winner

    def calibrated(self, model: DeepONet, winner: Validated, assemble: Assemble) -> DeepONet:
        """Return the winner's assembled `model` with its error bars."""
        rows = winner.task.split.training
        model = cross_calibrated(model, self.samples(rows), self._trials(winner, assemble, rows))
        assert model.calibration
        bars, gain = model.calibration, winner.gain()
        bars = replace(bars, worst=gain * bars.worst, scores=gain * bars.scores)
        return replace(model, calibration=bars)

    def _trials(self, winner: Validated, assemble: Assemble, training: Array) -> list[HeldOutFold]:
        def trial(fold: Fold) -> HeldOutFold:
            rows, groups = fold.rows, fold.task.split.groups
            if has_large_steps(fold.task):
                rows = rows[dealt(groups[rows], STEPS_OF_A_RUN)]
            return HeldOutFold(
                assemble(fold.task, fold.model, Support()),
                self.samples(rows),
                groups[self._in_order(rows)],
                np.flatnonzero(~np.isin(self._in_order(training), fold.task.split.training)),
            )

        return list(map(trial, winner.folds))

    def _in_order(self, rows: Array) -> Array:
        """Some rows of the task, in the order in which `samples` gives them."""
        return rows

    def samples(self, rows: Array) -> Dataset:
        """Return some rows of the task as the user gave them."""
        return self.task.data[rows]


class StreamedSource(Source):
    """An excerpt of a large data set. `rows` says which samples it has."""

    dear = True

    def __init__(self, data: Dataset, seed: int, clock: Clock, room: int) -> None:
        self.data, self.random = data, np.random.default_rng(seed)
        self.seconds = clock.left()
        reading = clock.sooner((1 - READING) * self.seconds)
        order = self.random.permutation(len(data))
        few = order[: int(np.clip(PROBE_VALUES // data.values_per_sample, FEWEST, 256))]
        self.probe = _task_of(data[np.sort(few)].loaded(), seed)
        self.coarse = Coarsening(self.probe, len(data), room)
        wanted = order[: max(room // self.coarse.load, FEWEST_KEPT)]
        blocks = self._pass("Reading the data", wanted, reading)
        rows, batches = zip(*((some, self.coarse.of(x)) for some, x in blocks), strict=True)
        self.rows = np.concatenate(rows)
        excerpt = storage.concatenate(list(batches), len(self.rows))
        in_order = np.argsort(self.rows)  # Runs are easier to find in the file's order.
        parts = split(excerpt, seed, groups_of(excerpt[in_order])[np.argsort(in_order)])
        parts = replace(parts, calibration=parts.calibration[: self._most_held_out])
        racing = clock.sooner((REFINING + CLOSING) * self.seconds)
        racing = replace(racing, lanes=min(clock.lanes, MEMORY_LANES))
        super().__init__(self.coarse.task(excerpt, parts), racing)
        self.used, self.groups = data[self.rows[in_order]], parts.groups[in_order]

    def widened(self, task: Task, model: Surrogate) -> tuple[Task, Surrogate]:
        def branch(*inputs: Wire) -> Wire:
            return model.branch(*(x[:, self.coarse.picked(k)] for k, x in enumerate(inputs)))

        return self._whole(task, self.probe.data), replace(model, branch=branch)

    def refined(self, winner: Validated, assemble: Assemble) -> Validated:
        error, rows = mean_error(winner.folds), self.task.split.validation[: self._most_held_out]
        if self._sketch(winner.task, error) is None:
            return winner

        def first_error(rival: Validated) -> float:
            """The first fold's error on the full grid, on the samples that decided the race."""
            model = assemble(rival.folds[0].task, rival.folds[0].model, Support())
            return float(_errors(model, self.samples(rows)).mean())

        widen = partial(self._with_full_pod, error=error, share=len(winner.folds))
        return min(winner, winner.changed(widen), key=first_error)

    def calibrated(self, model: DeepONet, winner: Validated, assemble: Assemble) -> DeepONet:
        """Measure the budget too on the full grid. What the coarse one loses is the trunk's."""
        progress.report("Calibrating on the full grid")
        count = np.clip(SPREAD_VALUES // sum(x[0].size for x in self.probe.inputs), *SPREAD_SAMPLES)
        training, coarse = winner.task.split.training[:count], model.budget
        trials = self._trials(winner, assemble, training)
        errors = np.hstack([_errors(x.model, x.samples) for x in trials])
        squares = {name: part * coarse.total for name, part in coarse.parts.items()}
        squares["trunk"] += max(float(errors.mean()) ** 2 - coarse.total**2, 0)
        note = TOO_COARSE if errors.mean() > 1.5 * coarse.total else coarse.note
        held, total = len(self.rows), len(self.data)
        note += f" The fit held {held:,} of the {total:,} samples in `memory`." * (held < total)
        budget = replace(coarse, parts=squares, note=note)
        budget = budget.measured_on(
            errors, np.hstack([x.groups for x in trials]), winner.evidence[1]
        )
        used = {"samples": total, "in_memory": held, "grid": list(self.task.domain.shape)}
        model = replace(model, budget=budget, details=model.details | {"streamed": used})
        return cross_calibrated(model, self.samples(training), trials)

    def _pass(self, stage: str, rows: Array, clock: Clock) -> Iterator[tuple[Array, Dataset]]:
        """These rows, read in blocks. The blocks come in random order, since time may run out."""
        wanted = np.isin(np.arange(len(self.data)), rows)
        size = max(1, BATCH_VALUES // 2 // self.data.values_per_sample)
        starts, count = self.random.permutation(range(0, len(self.data), size)), 0
        for done, start in enumerate(starts):
            progress.report(stage, done / len(starts))
            if count >= FEWEST_KEPT and clock.left() < 0:
                return
            if len(some := np.flatnonzero(wanted[start : start + size])):
                count += len(some)
                yield start + some, self.data[start : start + size].loaded()[some]

    def _sketch(self, task: Task, error: float) -> Array | None:
        """The coarse POD's leading axes, if that many on the full grid could lower the error."""
        (axes, sizes), lost = task.pod, self.coarse.error
        most = MODE_VALUES // len(self.probe.points)
        if lost <= error / 4 or enough(sizes, lost) > most:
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
            clock = self.clock.sooner(self.clock.left() - REFINING * self.seconds / share)
            for _, batch in self._pass("Finding the POD on the full grid", rows, clock):
                part = self._whole(task, batch)
                scaled = np.divide(part.values, part.norms[:, None, None], out=part.values)
                full = scaled.transpose(0, 2, 1).reshape(-1, scaled.shape[1])
                yield full[:, self.coarse.picked(-1)] @ sketch, full

        axes, _, lift = sketched_axes(curves())

        def branch(*inputs: Wire) -> Wire:
            found = model.branch(*inputs)
            sketched = model.trunk.matrix(task.points, found.shape[1]).T @ sketch
            return rec.along((sketched @ lift).T, found, 1)

        trunk = trunks.pod(self._whole(task, self.probe.data), axes=axes)
        return replace(model, branch=branch, trunk=trunk)

    def _whole(self, task: Task, data: Dataset) -> Task:
        """A task of samples on the full grid, scaled as `task` is."""
        return replace(
            _task_of(data, task.seed),
            fixed_scales=task.scales,
            fixed_domain=(self.probe if task.on_grid else task).domain,
            fixed_placements=self.probe.placements,
        )

    @property
    def _most_held_out(self) -> int:
        """Each held-out sample is predicted on the full grid, several times."""
        return max(HELD_OUT_VALUES // self.data.values_per_sample, FEWEST_HELD_OUT)

    def _in_order(self, rows: Array) -> Array:
        return rows[np.argsort(self.rows[rows])]

    def samples(self, rows: Array) -> Dataset:
        """Return some rows of the task on the full grid."""
        return self.data[np.sort(self.rows[rows])]


def _errors(model: DeepONet, data: Dataset) -> Array:
    with progress.listening(None):
        return evaluate(model, data, extrapolate=True).errors


def _task_of(data: Dataset, seed: int) -> Task:
    return Task(data, Split.whole(len(data)), seed)
