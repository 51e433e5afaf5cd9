"""From a user's inputs and points to guarded values."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from branchwork.circuits.backends.runner import Runner
from branchwork.data import ragged
from branchwork.data.io.model_inputs import unlabelled
from branchwork.errors import BranchworkError
from branchwork.model.inputs import filling, guards
from branchwork.model.inputs.admissible import check_answered
from branchwork.model.inputs.specs import by_name, common_count, sensors_by_name
from branchwork.model.trunks.trunk import Trunk, TrunkValues, pieces
from branchwork.numerics.arrays import Array, check_finite
from branchwork.numerics.grids import as_points
from branchwork.runtime import progress, resources

if TYPE_CHECKING:
    from branchwork.model.deeponet import DeepONet

MOST_INPUT_DOUBT = 0.5  # of an input's standard deviation
MOST_OUTPUT_DOUBT = 0.05  # of the output, or three times the model's own error if that is more
NOTABLE_DOUBT = 0.002
# From this batch, work for a sample and error of the model, float32 saves time and costs nothing.
ROUGH_SAMPLES, ROUGH_WORK, ROUGH_ERROR = 32, 2**20, 1e-3


@dataclass(frozen=True)
class Batch:
    """Inputs at the model's sensors, as (n, *shape), whose samples count from `first`.

    `single` says that they came with no leading axis. For each input that had to be filled in,
    `doubts` holds draws of the error in doing so.
    """

    values: dict[str, Array]
    doubts: dict[str, Array]
    single: bool
    first: int

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))


@dataclass(frozen=True)
class Prediction:
    """(n, q, c) values at `points`, which are None on the model's own grid.

    `doubt` is the standard deviation that filling in the inputs adds to each value. Where the
    samples have unequal numbers of points, `counts` has those, and the rest is padding.
    """

    batch: Batch
    points: Array | None
    values: Array
    doubt: Array | None
    counts: tuple[int, ...] = ()


def gather(model: DeepONet, inputs: Any, sensors: Any = None, first: int = 0) -> Batch:
    """The inputs as the branch takes them. A lone sample of one serves the others' whole batch."""
    places = {}
    if model.legend.coordinates or model.legend.units:
        shapes = {name: port.shape for name, port in model.inputs.items()}
        inputs, places = unlabelled(inputs, shapes, model.legend)
    places = sensors_by_name(model.inputs, places) | sensors_by_name(model.inputs, sensors)
    values, doubts, counts = dict[str, Array](), dict[str, Array](), dict[str, int]()
    for name, given in by_name(model.inputs, inputs).items():
        given = model.legend.real_input(name, given, model.inputs[name].shape)
        readings, single = model.inputs[name].batched(name, given, places.get(name))
        values[name], doubt = _at_own_sensors(model, name, readings, places.get(name), first)
        doubts |= {name: doubt} if doubt is not None and doubt.any() else {}
        counts |= {} if single else {name: len(readings)}
    count = common_count(counts)
    values = {name: np.broadcast_to(x, (count, *x.shape[1:])) for name, x in values.items()}
    return Batch(values, doubts, not counts, first)


def predict(
    model: DeepONet, batch: Batch, points: Any, extrapolate: bool, warn: bool = True
) -> Prediction:
    """The values, after the guards unless `extrapolate` lifts them."""
    if not extrapolate:
        guards.refuse(model.inputs, batch.values, batch.first)
    if counts := ragged.lengths(points):
        points = np.atleast_3d(ragged.padded(points, "the points"))
    if points is not None:
        points = as_points(points, model.domain.dimension)
        if not extrapolate:
            model.domain.check(points)
            model.support.check(points)
    branch = _runner(model, len(batch), extrapolate)
    trunk = Trunk(model.trunk, model.p, exact=model.built and extrapolate)
    basis, count = _basis(model, trunk, points, len(batch))

    def run(inputs: Mapping[str, Array]) -> Array:
        values = _contract(branch, list(inputs.values()), basis, count)
        return values.clip(min=0, out=values) if model.positive else values

    values, doubt = run(batch.values), None
    if batch.doubts:
        doubt = np.zeros_like(values)
        for draw in range(filling.DRAWS):
            moved = {name: batch.values[name] + x[draw] for name, x in batch.doubts.items()}
            doubt += (run(batch.values | moved) - values) ** 2 / filling.DRAWS
        if not extrapolate:
            _check_gaps(model, batch, values, doubt, warn)
        doubt = np.sqrt(doubt)
    if not extrapolate:
        _check_values(model, values, batch.first)
        if points is None and model.domain.mask:
            values[:, ~model.domain.keeps(model.points)] = np.nan
        if warn:
            # Once woken, BLAS's threads spin, and would slow the next compiled batch.
            with resources.one_blas_thread() if branch.rough else nullcontext():
                guards.warn(model.inputs, batch.values, batch.first, model.experience)
    model.support.blank(model, values, points)
    return Prediction(batch, points, values, doubt, tuple(counts))


def shaped(model: DeepONet, prediction: Prediction, values: Array) -> Any:
    """(n, q, c) values in the shapes, and under the names, that the caller expects."""
    if prediction.points is None:
        values = values.reshape(len(values), *model.grid, values.shape[-1])
    if prediction.counts:
        samples = [model.as_given(x[:k]) for x, k in zip(values, prediction.counts, strict=True)]
        several = len(model.outputs) > 1
        return {name: [x[name] for x in samples] for name in model.outputs} if several else samples
    return model.as_given(values[0] if prediction.batch.single else values)


def _check_values(model: DeepONet, values: Array, first: int) -> None:
    """Refuse samples that left a gadget's range, or on which the model overflowed."""
    if model.built:
        check_answered(values, first)
    check_finite(values, "the prediction", "The model overflows on this input.", first)


def _runner(model: DeepONet, count: int, extrapolate: bool) -> Runner:
    """How to run the branch and the trunk."""
    branch = model.branch
    if model.built:
        return branch.run_exactly if extrapolate else branch.run
    heavy = count >= ROUGH_SAMPLES and branch.graph.work >= ROUGH_WORK
    rough = heavy and model.budget.total >= ROUGH_ERROR and not branch.run.interpreted
    return branch.run_roughly if rough else branch.run


def _at_own_sensors(
    model: DeepONet, name: str, readings: Array, sensors: Array | None, first: int
) -> tuple[Array, Array | None]:
    port, what = model.inputs[name], f"the input {name!r}"
    if sensors is None and np.isfinite(readings).all():
        return readings, None
    if port.admissible and sensors is not None:
        readings = filling.exactly(name, port, readings, sensors)
    if port.spread is None or port.sensors is None:
        if readings.shape[1:] != port.shape or (sensors is not None and not port.admissible):
            raise BranchworkError(f"The model takes {what} at `model.sensors` only.")
        remedy = filling.NO_GAPS if model.built and port.shape else "Supply a value."
        check_finite(readings, what, remedy, first)
        return readings, None
    check_finite(np.where(np.isnan(readings), 0, readings), what, "Mark it as NaN.", first)
    sensors = port.sensors if sensors is None else sensors
    readings = readings.reshape(len(readings), len(sensors), port.components)
    if (empty := np.all(np.isnan(readings).any(axis=2), axis=1)).any():
        raise BranchworkError(
            f"Sample {first + np.argmax(empty)} of {what} has no readings: all are missing (NaN). "
            "Supply some, or leave the sample out."
        )
    return filling.conditioned(name, port, readings, sensors, model.domain)


def _basis(model: DeepONet, trunk: Trunk, points: Array | None, samples: int) -> tuple[Any, int]:
    """The trunk at the points, or a function that gives it for each sample, and their count."""

    def at(points: Array) -> TrunkValues:
        return trunk.at(model.domain.wrapped(points))

    if points is None or points.ndim == 2:
        points = model.points if points is None else points
        known, basis = model.recent.get(("trunk", trunk.exact), (None, None))
        if known is None or not np.array_equal(known, points):
            basis = at(points := points.copy())
            model.recent["trunk", trunk.exact] = points, basis
        return basis, len(points)
    if len(points) != samples:
        raise BranchworkError(
            f"Got points for {len(points)} samples and inputs for {samples}. Give one set of "
            "points for all samples, or one for each."
        )
    return lambda sample: at(points[sample]), points.shape[1]


def _check_gaps(model: DeepONet, batch: Batch, values: Array, squares: Array, warn: bool) -> None:
    """Refuse gaps that leave an input, or the output, too uncertain."""
    if not values.size:
        return
    unknown = {}
    for name, doubts in batch.doubts.items():
        spread = model.inputs[name].spread
        assert spread is not None
        shares = doubts.reshape(*doubts.shape[:2], -1) / (spread.deviation + 1e-30)
        unknown[name] = np.broadcast_to(np.sqrt((shares**2).mean(axis=(0, 2))), len(batch))
    typical = model.calibration.sizes**2 / 100 if model.calibration else 0
    sizes = np.maximum((values**2).mean(axis=1), typical) + 1e-300
    effect = np.sqrt((squares.mean(axis=1) / sizes).mean(axis=1))
    own = 3 * model.budget.total
    wide = np.max(list(unknown.values()), axis=0) > MOST_INPUT_DOUBT
    wide |= effect > max(MOST_OUTPUT_DOUBT, own)
    k = int(np.argmax(wide if wide.any() else effect))
    name = max(unknown, key=lambda name: unknown[name][k])
    finding = (
        f"The gaps in the readings of {name!r} leave it uncertain by {unknown[name][k]:.1%} of its "
        f"usual variation in sample {batch.first + k}, and the prediction by {effect[k]:.1%}."
    )
    if wide.any():
        raise BranchworkError(
            f"{finding} They are too large to fill. Supply more readings, or pass extrapolate=True."
        )
    if warn and effect[k] > max(NOTABLE_DOUBT, own):
        warnings.warn(f"{finding} The error bars allow for it.", guards.UnfamiliarInput, 4)


def _contract(branch: Runner, inputs: list[Array], basis: Any, count: int) -> Array:
    """(n, count, c) values. `basis` is shared, or a function that gives each sample's own."""
    (output,), samples = branch.graph.outputs, len(inputs[0])
    functions = output.shape[0]
    values = np.empty((samples, count, output.size // functions))
    rows = basis.rows if isinstance(basis, TrunkValues) else np.arange(functions)
    each = max(output.size, values[:1].size, branch.graph.work // 256) if count else 0
    for piece in pieces(samples if count else 0, each):
        if piece.start:
            progress.report("Predicting", piece.start / samples)
        found = branch.rows([x[piece] for x in inputs], rows).reshape(
            -1, len(rows), values.shape[2]
        )
        if isinstance(basis, TrunkValues):
            values[piece] = basis.combine(found)
            continue
        for sample, coefficients in enumerate(found, piece.start):
            own = basis(sample)
            values[sample] = own.combine(coefficients[None, own.rows])[0]
    return values
