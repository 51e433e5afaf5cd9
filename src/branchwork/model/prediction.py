"""The steps from a user's inputs and points to guarded values.

`gather` brings the inputs to the model's sensors, `predict` runs the guards and multiplies branch
and trunk, and `shaped` gives the (n, q, c) result the caller's shapes and names. A new kind of
call, such as one that feeds outputs back in, composes these three.
"""

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from branchwork.circuits.backends.runner import Runner
from branchwork.data import ragged
from branchwork.data.io.model_inputs import unlabelled
from branchwork.errors import BranchworkError
from branchwork.model.inputs import filling, guards
from branchwork.model.inputs.admissible import check_answered
from branchwork.model.inputs.specs import by_name, common_count, sensors_by_name
from branchwork.model.meshes.hats import Hats
from branchwork.model.meshes.meshing import MeshBatch
from branchwork.model.parts import ModelParts
from branchwork.model.trunks.trunk import Trunk, TrunkValues, pieces
from branchwork.numerics.arrays import Array, check_finite
from branchwork.numerics.grids import as_points
from branchwork.runtime import progress, resources

# Gaps are refused if they leave this share of an input's standard deviation unknown, or this share
# of the output. Above the last share they give a warning. The latter two are at least three times
# the model's own error.
MOST_INPUT_DOUBT, MOST_OUTPUT_DOUBT, NOTABLE_DOUBT = 0.5, 0.05, 0.002
# From this batch, work for a sample and error of the model, float32 saves time and costs nothing.
ROUGH_SAMPLES, ROUGH_WORK, ROUGH_ERROR = 32, 2**20, 1e-3
UNSOLVED = (
    "The model's equation could not be solved for this input: it is singular, or the iteration "
    "does not converge, as when the coefficients jump by many orders of magnitude. Check the "
    "input's units, or fit again with runs like this one."
)


@dataclass(frozen=True)
class InputBatch:
    """A batch of inputs at the model's sensors.

    Attributes:
        values: The (n, *shape) readings of each input.
        doubts: For each input that had gaps, (DRAWS, n, *shape) draws of the error in filling them.
        single: Whether the inputs came with no leading axis.
        first: The number that messages give to the first sample.
        meshes: The meshes that came with the inputs, if any did.
    """

    values: dict[str, Array]
    doubts: dict[str, Array]
    single: bool
    first: int
    meshes: MeshBatch | None = None

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))


@dataclass(frozen=True)
class Prediction:
    """A model's values for a batch.

    Attributes:
        batch: The inputs.
        points: The (q, d) or (n, q, d) points, or None for the model's own.
        values: The (n, q, c) values.
        doubt: The standard deviation that filling gaps in the inputs adds to each value.
        counts: Each sample's number of points, if they are unequal. The rest is padding.
        hats: On a mesh, and away from its nodes, how the values came from the nodal ones.
    """

    batch: InputBatch
    points: Array | None
    values: Array
    doubt: Array | None
    counts: tuple[int, ...] = ()
    hats: Hats | None = None


def gather(
    model: ModelParts, inputs: Any, sensors: Any = None, first: int = 0, mesh: Any = None
) -> InputBatch:
    """Return the inputs as the branch takes them. A lone sample of one serves the whole batch."""
    places: dict[str, Any] = {}
    if model.legend.coordinates or model.legend.units:
        shapes = {name: spec.shape for name, spec in model.inputs.items()}
        inputs, places = unlabelled(inputs, shapes, model.legend)
    places = sensors_by_name(model.inputs, places) | sensors_by_name(model.inputs, sensors)
    values, doubts, counts = dict[str, Array](), dict[str, Array](), dict[str, int]()
    inputs, meshes = by_name(model.inputs, inputs), None
    if model.meshing:
        if mesh is not None and places.keys() & model.meshing.fields:
            raise BranchworkError("The fields lie on the `mesh`, so leave out their `sensors`.")
        inputs, meshes = model.meshing.placed(model.inputs, inputs, mesh, first)
        counts |= {"mesh": len(meshes.elements)} if meshes and meshes.listed else {}
    elif mesh is not None:
        raise BranchworkError(
            "The model was not fitted on a mesh. Give `points` and `sensors` in its place."
        )
    for name, given in inputs.items():
        given = model.legend.real_input(name, given, model.guarded[name].shape)
        readings, single = model.guarded[name].batched(name, given, places.get(name))
        values[name], doubt = _at_own_sensors(model, name, readings, places.get(name), first)
        doubts |= {name: doubt} if doubt is not None and doubt.any() else {}
        counts |= {} if single else {name: len(readings)}
    count = common_count(counts)
    values = {name: np.broadcast_to(x, (count, *x.shape[1:])) for name, x in values.items()}
    return InputBatch(values, doubts, not counts, first, meshes)


def predict(
    model: ModelParts,
    batch: InputBatch,
    points: Any,
    extrapolate: bool,
    warn: bool = True,
    as_fitted: bool = False,
) -> Prediction:
    """Return the values at the points, after the guards unless `extrapolate` lifts them.

    `as_fitted` leaves out any `drift`, so that the points are among the mean positions.
    """
    if not extrapolate:
        guards.refuse(model.guarded, batch.values, batch.first)
    branch = _runner(model, len(batch), extrapolate)
    trunk = Trunk(model.trunk, model.p, exact=model.built and extrapolate)
    points, counts, hats = _places(model, batch, points, extrapolate, as_fitted)
    at_points = None if hats else _trunk_at(model, trunk, points)

    def run(inputs: Mapping[str, Array]) -> tuple[Array, Any]:
        if at_points:
            values = nodal = _contract(branch, list(inputs.values()), *at_points)
        elif hats:
            values = hats.values(nodal := _nodal(model, branch, trunk, inputs, batch.meshes))
        return values.clip(min=0, out=values) if model.positive else values, nodal

    # Once woken, BLAS's threads spin. That slows a solve's small products, and a compiled batch.
    with resources.one_blas_thread() if branch.rough or branch.solves else nullcontext():
        (values, nodal), doubt = run(batch.values), None
        if branch.solves:
            check_finite(values, "the prediction", UNSOLVED, batch.first)
        if batch.doubts:
            doubt = np.zeros_like(values)
            for draw in range(filling.DRAWS):
                moved = {name: batch.values[name] + x[draw] for name, x in batch.doubts.items()}
                doubt += (run(batch.values | moved)[0] - values) ** 2 / filling.DRAWS
            if not extrapolate:
                _check_gaps(model, batch, values, doubt, warn)
            doubt = np.sqrt(doubt)
        if not extrapolate:
            if model.built:
                check_answered(values, batch.first)
            check_finite(
                values, "the prediction", "The model overflows on this input.", batch.first
            )
            if warn:
                guards.warn(model.guarded, batch.values, batch.first, model.experience)
    model.region.blank(values, points, extrapolate)
    hats = hats and replace(hats, nodal=nodal)
    return Prediction(batch, points, values, doubt, tuple(counts), hats)


def shaped(model: ModelParts, prediction: Prediction, values: Array) -> Any:
    """Return (n, q, c) values in the shapes, and under the names, that the caller expects."""
    if prediction.points is None and not model.meshing:
        values = values.reshape(len(values), *model.grid, values.shape[-1])
    if prediction.counts:
        samples = [model.as_given(x[:k]) for x, k in zip(values, prediction.counts, strict=True)]
        several = len(model.outputs) > 1
        return {name: [x[name] for x in samples] for name in model.outputs} if several else samples
    return model.as_given(values[0] if prediction.batch.single else values)


def _places(
    model: ModelParts, batch: InputBatch, points: Any, extrapolate: bool, as_fitted: bool
) -> tuple[Array | None, list[int], Hats | None]:
    """Return the checked points, each sample's number in a list, and a mesh's hats there."""
    if counts := ragged.lengths(points):
        points = np.atleast_3d(ragged.padded(points, "the points"))
    if points is not None:
        points = model.meshing.in_plane(points) if model.meshing else points
        points = as_points(points, model.domain.dimension)
        if points.ndim == 3 and len(points) != len(batch):
            raise BranchworkError(
                f"Got points for {len(points)} samples and inputs for {len(batch)}. Give one set "
                "of points for all samples, or one for each."
            )
    if model.meshing:
        hats = Hats.of(model.meshing, batch.meshes, points, counts, len(batch), extrapolate)
        return hats.points, hats.counts, hats
    checked = points is not None and not extrapolate
    if model.drift and not as_fitted:
        given = model.points if points is None else points
        points = model.drift.pulled_back(list(batch.values.values()), model.points, given)
    if checked and points is not None:
        try:
            model.region.check(points)
        except BranchworkError as error:
            moved = " The coordinates are those of the mean shape, to which it was carried back."
            raise BranchworkError(f"{error}{moved * bool(model.drift)}") from None
    return points, counts, None


def _runner(model: ModelParts, count: int, extrapolate: bool) -> Runner:
    """Choose how the branch runs: with gadgets, in true arithmetic, or with float32 loops."""
    branch = model.branch
    if model.built:
        return branch.run_exactly if extrapolate else branch.run
    if branch.graph.free:
        return branch.run
    heavy = count >= ROUGH_SAMPLES and branch.graph.work >= ROUGH_WORK
    rough = heavy and model.budget.total >= ROUGH_ERROR and not branch.run.interpreted
    return branch.run_roughly if rough else branch.run


def _at_own_sensors(
    model: ModelParts, name: str, readings: Array, sensors: Array | None, first: int
) -> tuple[Array, Array | None]:
    """Return one input's (n, *shape) readings, and draws of their error if any were filled in."""
    spec, what = model.guarded[name], f"the input {name!r}"
    if sensors is None and np.isfinite(readings).all():
        return readings, None
    if spec.admissible and sensors is not None:
        readings = filling.exactly(name, spec, readings, sensors)
    if spec.statistics is None or spec.sensors is None:
        if readings.shape[1:] != spec.shape or (sensors is not None and not spec.admissible):
            raise BranchworkError(f"The model takes {what} at `model.sensors` only.")
        remedy = filling.NO_GAPS if model.built and spec.shape else "Supply a value."
        check_finite(readings, what, remedy, first)
        return readings, None
    check_finite(np.where(np.isnan(readings), 0, readings), what, "Mark it as NaN.", first)
    sensors = spec.sensors if sensors is None else sensors
    readings = readings.reshape(len(readings), len(sensors), spec.components)
    if (empty := np.all(np.isnan(readings).any(axis=2), axis=1)).any():
        raise BranchworkError(
            f"Sample {first + np.argmax(empty)} of {what} has no readings: all are missing (NaN). "
            "Supply some, or leave the sample out."
        )
    return filling.conditioned(name, spec, readings, sensors, model.domain)


def _trunk_at(model: ModelParts, trunk: Trunk, points: Array | None) -> tuple[Any, int]:
    """Return the trunk at the points, or a function that gives each sample's, and their count."""

    def at(points: Array) -> TrunkValues:
        return trunk.at(model.domain.wrapped(points))

    if points is None or points.ndim == 2:
        points = model.points if points is None else points
        known, basis = model.cache.get(("trunk", trunk.exact), (None, None))
        if known is None or not np.array_equal(known, points):
            basis = at(points := points.copy())
            model.cache["trunk", trunk.exact] = points, basis
        return basis, len(points)
    return lambda sample: at(points[sample]), points.shape[1]


def _nodal(
    model: ModelParts,
    branch: Runner,
    trunk: Trunk,
    inputs: Mapping[str, Array],
    meshes: MeshBatch | None,
) -> Any:
    """Return each sample's (N, c) values at all the nodes of the mesh that the branch works on."""
    meshing, arguments = model.meshing, list(inputs.values())
    assert meshing
    if meshes and meshing.own:
        each = (meshing.arguments(inputs, meshes, row) for row in range(len(arguments[0])))
        if branch.graph.free:
            found = (branch.on_meshes.one(own)[0] for own in each)
            return [np.array(x, float).reshape(len(x), -1) for x in found]
        arguments = list(map(np.array, zip(*each, strict=True)))
    if "nodes" not in model.cache:
        model.cache["nodes"] = trunk.at(meshing.elements.located_nodes)
    return _contract(branch, arguments, model.cache["nodes"], len(meshing.elements.nodes))


def _check_gaps(
    model: ModelParts, batch: InputBatch, values: Array, squares: Array, warn: bool
) -> None:
    """Refuse gaps that leave an input, or the output, too uncertain."""
    if not values.size:
        return
    unknown = {}
    for name, doubts in batch.doubts.items():
        known = model.inputs[name].statistics
        assert known is not None
        shares = doubts.reshape(*doubts.shape[:2], -1) / (known.deviation + 1e-30)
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
    """Return branch times trunk as (n, count, c), for a `basis` that `_trunk_at` gave."""
    (output,), samples = branch.graph.outputs, len(inputs[0])
    functions = output.shape[0]
    values = np.empty((samples, count, output.size // functions))
    rows = basis.rows if isinstance(basis, TrunkValues) else np.arange(functions)
    each = max(output.size, values[:1].size, branch.graph.work // 256) if count else 0
    for piece in pieces(samples if count else 0, each):
        if piece.start:
            progress.report("Predicting", piece.start / samples)
        found = branch.rows([x[piece] for x in inputs], rows)
        found = found.reshape(-1, len(rows), values.shape[2])
        if isinstance(basis, TrunkValues):
            values[piece] = basis.combine(found)
            continue
        for sample, coefficients in enumerate(found, piece.start):
            own = basis(sample)
            values[sample] = own.combine(coefficients[None, own.rows])[0]
    return values
