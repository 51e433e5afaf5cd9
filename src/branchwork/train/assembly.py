"""From a branch and a trunk on a task to a DeepONet in the user's units, shapes and order."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.circuits.network import Network
from branchwork.data.field import Field
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.trust.support import Support
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.train import mesh_assembly, neural_trunk, trunks
from branchwork.train.calibrate.support import support_of
from branchwork.train.candidate import Effort, Surrogate
from branchwork.train.prepare.geometry import Placement
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import Task, order_of

TRUNKS = "auto", "pod", "spline", "hat", "fourier", "mlp"


def check_trunk(task: Task, name: str, most: int | None) -> None:
    """Refuse a trunk, or a number of its functions, that samples on meshes cannot have."""
    if not task.aligned and (most or name not in ("auto", "hat")):
        raise BranchworkError(
            "On meshes with different cells the trunk is each mesh's hats. Leave out trunk and p."
        )
    if task.on_mesh and (name not in ("auto", "pod", "hat") or (most and name == "hat")):
        raise BranchworkError("On a mesh the trunk is 'hat', or 'pod' with any p. Choose one.")


def with_trunk(
    task: Task, model: Surrogate, name: str, most: int | None, effort: Effort
) -> Surrogate:
    """Return the model with the named trunk of at most `most` functions, projected onto that."""
    if most is None and name in ("auto", model.trunk.name):
        return model
    old = model.trunk
    if name in ("auto", "pod"):
        new = trunks.pod(task, most)
    elif task.on_mesh:
        new = trunks.splines(task)
    elif name == "mlp":
        new = neural_trunk.trained(task, most, effort)
    elif name == "fourier":
        new = trunks.fourier(task, most)
    else:
        new = trunks.nodal(task, name, most)

    def branch(*inputs: Wire) -> Wire:
        found = model.branch(*inputs)
        if old.nodal and (new.gridded or task.on_mesh):
            return new.project(found)
        if task.on_mesh:
            return new.project(rec.along(old.modes, found, 1))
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
    data, specs, readers = task.data, {}, dict[int, Callable[[Wire], Wire]]()
    for k, (name, field) in enumerate(data.input_fields.items()):
        shape, masked = () if field.scalar else field.values.shape[1:], task.masked_readings[k]
        if masked is not None and (order := order_of(field)) is not None:
            masked = masked[np.argsort(order)]
        masked = None if masked is None else masked.reshape(shape)
        if task.own_meshes and field.mesh:  # It arrives at the nodes, and is sensed elsewhere.
            specs[name] = InputSpec(())
            continue
        specs[name] = InputSpec(shape, _sensors(field, task.placements[k]), masked=masked)
        readers[k] = partial(_as_in_task, task, k)

    def branch(*wires: Wire) -> Wire:
        found = model.branch(*(readers[k](x) if k in readers else x for k, x in enumerate(wires)))
        return (found * task.scales)[..., 0] if task.channels == 1 else found * task.scales

    grid, meshing = _shapes(data.output)[0], task.meshing if isinstance(task, MeshTask) else None
    points = task.points if task.on_grid and data.output.axes else data.points
    if isinstance(task, MeshTask) and task.own_meshes:
        graph, specs, meshing = mesh_assembly.on_own_meshes(task, model, specs, branch)
    else:
        graph = eager.for_one(branch, [spec.shape for spec in specs.values()])
    if meshing:
        points = meshing.mesh.places(meshing.on_cells)
        grid = (len(points),)
    elif data.output.scattered_by_sample:
        grid, points = task.domain.shape, task.domain.nodes
    return DeepONet(
        Network(graph.with_weights(model.weights)),
        model.trunk.network,
        specs,
        task.box if isinstance(task, MeshTask) else task.domain.box,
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
        meshing=meshing,
        drift=task.drift,
    )


def _as_in_task(task: Task, index: int, given: Wire) -> Wire:
    """Readings as (1, m, c) in the task's order. Masked ones, even NaN, give way to a sample's."""
    field = list(task.data.input_fields.values())[index]
    readings, order = given.reshape(1, field.count, -1), order_of(field)
    readings = readings if order is None else readings[:, order]
    if (masked := task.masked_readings[index]) is not None:
        picks = np.where(masked.flat, masked.size + np.cumsum(masked) - 1, np.arange(masked.size))
        joined = rec.concatenate([readings.reshape(-1), task.readings[index][0][masked]])
        readings = joined[picks].reshape(*readings.shape)
    if isinstance(task, MeshTask) and field.mesh:
        matrix = task.elements[0].to_nodes(field.on_cells)
        return readings if matrix is None else rec.along(matrix, readings, 1)
    return readings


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
