"""The branch of a model on meshes, as a graph from the user's inputs and a mesh's arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Graph, Wire
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.meshes.geometry import AXES, geometry_array
from branchwork.model.meshes.meshing import Meshing
from branchwork.model.trust.calibration import with_statistics
from branchwork.train.candidate import Surrogate
from branchwork.train.prepare.mesh_task import MeshTask


def on_own_meshes(
    task: MeshTask, model: Surrogate, specs: dict[str, InputSpec], branch: Callable[..., Wire]
) -> tuple[Graph, dict[str, InputSpec], Meshing]:
    """Return the graph of `branch`, the inputs as the guards see them, and the `Meshing`.

    The graph's sizes follow the mesh, unless it reads or predicts node by node.
    """
    names, modes = (model.geometry.names, model.geometry.modes) if model.geometry else ((), 0)
    elements, fields, count = task.elements[0], task.meshing.fields, len(specs)

    def traced(free: bool) -> Graph:
        def shape(axes: tuple[str, ...], sizes: tuple[int, ...]) -> list[Any]:
            return [(free and axis) or size for axis, size in zip(axes, sizes, strict=True)]

        shapes = [
            shape(("nodes", ""), x.shape[1:]) if name in fields else specs[name].shape
            for name, x in zip(specs, task.inputs, strict=False)
        ]
        shapes += [shape(AXES[x], geometry_array(elements, x, modes).shape) for x in given]

        def whole(*wires: Wire) -> Wire:
            # With free sizes there is no mean mesh, and a branch that uses it cannot be recorded.
            moved = rec.broadcast_to(np.nan, (1, *task.points.shape)) if task.aligned else None
            moved = moved if free else wires[count] - task.points
            return branch(*wires[:count], *[moved] * task.aligned, *wires[count:][: len(names)])

        return eager.for_one(whole, shapes)

    given, graph = names or ("nodes",), None
    if not task.aligned:
        graph = traced(free=True)
    elif model.trunk.nodal and names:
        with contextlib.suppress(ValueError, TypeError):
            found = traced(free=True)
            unused = not any(x.op == "number" and np.isnan(x.attrs["value"]) for x in found.nodes)
            graph = found if unused else None
    meshing = replace(task.meshing, geometry=given, modes=modes, same_cells=graph is None)
    sensed = {k: InputSpec(task.sensed[k].flat.shape[1:], task.sensed[k].points) for k in fields}
    specs = specs | with_statistics(sensed, task.sensed)
    return graph or traced(free=False), specs, meshing
