"""From a branch and a trunk on a task to a DeepONet in the user's units, shapes and order."""

import math
import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.circuits.network import Network
from branchwork.data.field import Field
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.trust.support import Support
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.train import neural_trunk, trunks
from branchwork.train.calibrate.support import support_of
from branchwork.train.candidate import Effort, Surrogate
from branchwork.train.prepare.geometry import Placement
from branchwork.train.prepare.task import Task, order_of

TRUNKS = "auto", "pod", "spline", "hat", "fourier", "mlp"


def with_trunk(
    task: Task, model: Surrogate, name: str, most: int | None, effort: Effort
) -> Surrogate:
    """Return the model with the named trunk of at most `most` functions, projected onto that."""
    if most is None and name in ("auto", model.trunk.name):
        return model
    old = model.trunk
    if name in ("auto", "pod"):
        new = trunks.pod(task, most)
    elif name == "mlp":
        new = neural_trunk.trained(task, most, effort)
    elif name == "fourier":
        new = trunks.fourier(task, most)
    else:
        new = trunks.nodal(task, name, most)

    def branch(*inputs: Wire) -> Wire:
        found = model.branch(*inputs)
        if old.nodal and new.gridded:
            return new.project(found)
        points = task.domain.nodes if new.gridded else task.points
        return new.project(rec.along(old.matrix(points, found.shape[1]), found, 1))

    return replace(model, branch=branch, trunk=new)


def assemble(
    task: Task,
    model: Surrogate,
    budget: Budget,
    details: dict[str, Any],
    positive: bool,
    support: Support | None = None,
) -> DeepONet:
    """Return the DeepONet of a surrogate, which takes and gives samples in the user's own form.

    Giving its `support` saves the time of estimating one.
    """
    data = task.data
    specs, readers = {}, []
    for k, (name, field) in enumerate(data.input_fields.items()):
        shape, masked = () if field.scalar else field.values.shape[1:], task.masked_readings[k]
        if masked is not None and (order := order_of(field)) is not None:
            masked = masked[np.argsort(order)]
        masked = None if masked is None else masked.reshape(shape)
        specs[name] = InputSpec(shape, _sensors(field, task.placements[k]), masked=masked)
        readers.append(partial(_as_in_task, field, task.masked_readings[k], task.inputs[k][0]))

    def branch(*inputs: Wire) -> Wire:
        found = model.branch(*map(operator.call, readers, inputs)) * task.scales
        return found[..., 0] if task.channels == 1 else found

    graph = eager.for_one(branch, [spec.shape for spec in specs.values()])
    grid = _shapes(data.output)[0]
    points = task.points if task.on_grid and data.output.axes else data.points
    if data.output.scattered_by_sample:
        grid, points = task.domain.shape, task.domain.nodes
    return DeepONet(
        Network(graph.with_weights(model.weights)),
        model.trunk.network,
        specs,
        task.domain.box,
        points,
        grid,
        budget,
        outputs={name: _shapes(field)[1] for name, field in data.output_fields.items()},
        method=f"{model.name} branch, {model.trunk.name} trunk",
        details={"branch": model.name, "trunk": model.trunk.name} | details,
        problem=data.metadata.get("problem"),
        positive=positive,
        legend=data.legend,
        support=support or support_of(task, model.trunk),
    )


def _as_in_task(field: Field, masked: Array | None, example: Array, given: Wire) -> Wire:
    """Readings as (1, m, c) in the task's order. Masked ones, even NaN, give way to `example`'s."""
    readings, order = given.reshape(1, field.count, -1), order_of(field)
    readings = readings if order is None else readings[:, order]
    if masked is None:
        return readings
    picks = np.where(masked.ravel(), masked.size + np.cumsum(masked) - 1, np.arange(masked.size))
    return rec.concatenate([readings.reshape(-1), example[masked]])[picks].reshape(*readings.shape)


def _sensors(field: Field, placement: Placement | None) -> Array | None:
    """An input's sensors. Default coordinates follow those of the outputs that they lie along."""
    if not (field.defaulted and field.axes and placement and placement.lines):
        return field.points
    lines = iter(placement.lines)
    return grids.flatten([next(lines).nodes if len(x) > 1 else x for x in field.axes])


def _shapes(field: Field) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A sample's shape as the user gave it, split into its points and its components."""
    shape = field.values.shape[1:]
    if field.components == 1:
        trailing = len(shape) > 1 and shape[-1] == 1 and len(shape) > len(field.axes or [0])
        return (shape[:-1], (1,)) if trailing else (shape, ())
    split = next(k for k in range(len(shape)) if math.prod(shape[k:]) == field.components)
    return shape[:split], shape[split:]
