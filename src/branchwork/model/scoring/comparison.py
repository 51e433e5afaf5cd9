"""A model's predictions beside a data set's outputs, batch by batch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from branchwork.data import meshed, units
from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.data.legend import Legend
from branchwork.errors import BranchworkError
from branchwork.model import prediction
from branchwork.model.domain import Box
from branchwork.model.parts import ModelParts
from branchwork.model.prediction import Prediction
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress
from branchwork.runtime.resources import BATCH_VALUES, batch_size


def compared(
    model: ModelParts, data: Dataset, extrapolate: bool
) -> Iterator[tuple[Prediction, Array]]:
    """Yield for each batch the prediction and the (n, q, c) true values, in the model's units.

    The truth is NaN wherever it is unknown, or the model's region has no solution.
    """
    outputs = matched(model.outputs, data.output_fields, "output")
    for name, field in outputs.items():
        if field.components != math.prod(model.outputs[name]):
            raise BranchworkError(
                f"The data's output {name!r} has {field.components} values at each point, and the "
                f"model's has {math.prod(model.outputs[name])}. Check the data's `points`."
            )
    first = 0
    for part in batches(data):
        part = on_own_mesh(model, in_model_units(model, part))
        inputs, sensors = inputs_of(model, part)
        mesh = part.mesh if model.meshing else None
        batch, points = prediction.gather(model, inputs, sensors, first, mesh), None
        if mesh is None:
            points = placed(part.output, model.points, model.domain, "the output")
        elif model.meshing and part.output.on_cells != model.meshing.on_cells:
            points = part.points
        fields = matched(model.outputs, part.output_fields, "output").values()
        truth = np.concatenate([np.atleast_3d(field.flat) for field in fields], axis=2)
        if model.domain.mask and not extrapolate and (points is None or points.ndim < 3):
            # Generated data cover the whole rectangle, but only the mask's inside has a solution.
            points = model.points if points is None else points
            kept = model.domain.keeps(points)
            points, truth = points[kept], truth[:, kept]
        with progress.listening(None):
            found = prediction.predict(model, batch, points, extrapolate, False, points is None)
        if mesh is not None and points is None:
            found, truth = _evened(found, truth)
        model.region.blank(truth, found.points)
        yield found, truth
        first += len(part)


def on_own_mesh(model: ModelParts, data: Dataset) -> Any:
    """Return the data in the numbering of the model's one mesh, if it lies on that mesh."""
    fixed = model.meshing and not model.meshing.own and model.meshing.mesh
    return meshed.on_one_mesh(data, fixed) if fixed else data


def _evened(found: Prediction, truth: Array) -> tuple[Prediction, Array]:
    """Pad a prediction on meshes as far as the truth is padded, and mark that padding as NaN."""
    if found.points is None or found.points.ndim < 3 or not found.hats:
        return found, truth
    slots, counts = np.arange(truth.shape[1]), np.array(found.counts)[:, None]
    picks = np.arange(len(truth))[:, None], slots % counts
    hats = replace(found.hats, points=found.points[picks])
    found = replace(found, points=hats.points, values=found.values[picks], hats=hats)
    return found, np.where((slots < counts)[..., None], truth, np.nan)


def batches(data: Dataset) -> Iterator[Dataset]:
    """Yield the data in memory, in batches of bounded size."""
    return data.batches(batch_size(data.values_per_sample, BATCH_VALUES))


def in_model_units(model: ModelParts, data: Dataset) -> Dataset:
    """Return data in memory with the values and coordinates converted to the model's units."""
    changed = {}
    for wanted, fields, role in (
        (model.inputs, data.input_fields, "input"),
        (model.outputs, data.output_fields, "output"),
    ):
        for name, own in _own_names(wanted, fields, role).items():
            field, found = fields[own], data.units.get(own, "")
            values = units.convert(field.values, found, model.units.get(name, ""), name)
            of = (own, name) if role == "input" else ("points", "points")
            changed[field] = _moved(replace(field, values=values), data.legend, model.legend, *of)
    return data.mapped(lambda field: changed.get(field, field))


def _moved(field: Field, found: Legend, wanted: Legend, own: str, name: str) -> Field:
    """A field with its coordinates in the `wanted` units, and in that order if they have names."""
    if field.points is None:
        return field
    dimension = field.points.shape[-1]
    source = found.axis_names(dimension, own), found.axis_units(dimension, own)
    target = wanted.axis_names(dimension, name), wanted.axis_units(dimension, name)
    points = units.convert_points(field.points, source, target, name)
    if np.array_equal(points, field.points):
        return field
    axes = grids.axes_of(points) if field.axes else None
    return replace(field, points=points, axes=axes, defaulted=field.defaulted if axes else ())


def inputs_of(model: ModelParts, data: Dataset) -> tuple[dict[str, Array], dict[str, Array | None]]:
    """Return the data's inputs and their sensors, as `predict` takes them."""
    inputs, sensors = {}, {}
    for name, own in _own_names(model.inputs, data.input_fields, "input").items():
        field = data.input_fields[own]
        spec, inputs[name] = model.inputs[name], field.flat
        if field.mesh and model.meshing and name in model.meshing.fields:
            inputs[name] = field.trimmed(field.flat)
            continue
        if field.defaulted and spec.components > 1 and field.values.shape[1:] == spec.shape:
            inputs[name] = inputs[name].reshape(len(data), -1)  # Its last axis is the components.
        elif spec.sensors is not None and not field.scalar:
            sensors[name] = placed(field, spec.sensors, model.domain, f"the input {name!r}")
            if sensors[name] is None:
                inputs[name] = inputs[name].reshape(len(data), -1)
        if model.legend.recodes(name) or data.legend.recodes(own):
            inputs[name] = np.asarray(data.given_input(own))  # Labels and complex numbers.
    return inputs, sensors


def gathered(model: ModelParts, data: Dataset) -> dict[str, Array]:
    """Return the (n, *shape) readings of each input, as the branch takes them."""
    mesh = data.mesh if model.meshing else None
    return prediction.gather(model, *inputs_of(model, data), mesh=mesh).values


def matched(wanted: Mapping[str, Any], fields: Mapping[str, Field], role: str) -> dict[str, Field]:
    """Return the data's fields under the model's names. `role` is "input" or "output"."""
    return {name: fields[own] for name, own in _own_names(wanted, fields, role).items()}


def _own_names(wanted: Mapping[str, Any], fields: Mapping[str, Field], role: str) -> dict[str, str]:
    """The data's name for each of the model's. If each has one, they need not agree."""
    if len(wanted) == len(fields) == 1:
        return dict(zip(wanted, fields, strict=True))
    if missing := [name for name in wanted if name not in fields]:
        raise BranchworkError(
            f"The data has no {role} {missing[0]!r}. The model's {role}s are {', '.join(wanted)}, "
            f"and the data's are {', '.join(fields)}. Choose or rename them."
        )
    return {name: name for name in wanted}


def placed(field: Field, own: Array, domain: Box, what: str) -> Array | None:
    """Return a field's points in the model's coordinates, or None if they are the model's `own`.

    An axis that came without coordinates spans what the model's axis spans.
    """
    assert field.points is not None
    unplaced = len(field.defaulted) == field.points.shape[-1]
    axes = grids.axes_of(own)
    if unplaced and field.count == len(own) and (not axes or len(axes) != len(field.defaulted)):
        return None
    if field.points.shape[-1] != own.shape[1]:
        raise BranchworkError(
            f"In the data, {what} has {field.points.shape[-1]} coordinates, and in the model it "
            f"has {own.shape[1]}. Check that the model was made for this data."
        )
    points = field.points
    if field.defaulted and field.axes:
        spans = axes or tuple(map(np.unique, own.T))
        given = list(field.axes)
        for k in field.defaulted:
            given[k] = _spanning(spans[k], len(given[k]), domain.periods_of(own)[k])
        points = grids.flatten(given)
    return None if np.array_equal(points, own) else points


def _spanning(nodes: Array, count: int, period: float) -> Array:
    if count == len(nodes):
        return nodes
    open_ended = period > np.ptp(nodes) * (1 + 1e-6)
    return grids.axis(nodes[0], nodes[0] + period if open_ended else nodes[-1], count, open_ended)
