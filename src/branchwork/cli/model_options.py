"""The options that the commands which use a model share."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from branchwork.data.io.model_inputs import InputSamples
    from branchwork.model.parts import ModelParts
    from branchwork.numerics.mesh import Mesh

Extrapolate = Annotated[
    bool, typer.Option("--extrapolate", help="Take inputs and points that would be refused.")
]
PointsFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="The points, in place of the model's own grid.")
]
SensorFiles = Annotated[
    list[str] | None,
    typer.Option(metavar="[INPUT=]FILE", help="Where an input was read. Repeatable."),
]
InputNames = Annotated[
    str | None,
    typer.Option(metavar="INPUT=ARRAY,...", help="Which array or column holds each input."),
]
MeshPath = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The mesh to work on, if the runs had meshes of their own."),
]


def read_mesh(model: ModelParts, path: Path | None) -> Mesh | None:
    """Return the mesh in a file, which a model of differing meshes must be given."""
    from branchwork.data.formats import meshes
    from branchwork.errors import BranchworkError

    if path is None and not (model.meshing and model.meshing.own):
        return None
    if path is None or path.suffix.lower() not in meshes.FORMATS:
        raise BranchworkError("Name the mesh to work on with --mesh FILE, as in --mesh run_0.vtu.")
    file = meshes.read(path)
    return (file.on(model.meshing.mesh) if model.meshing and not model.meshing.own else file).mesh


def read_readings(
    model: ModelParts,
    path: Path,
    inputs: str | None = None,
    sensors: list[str] | None = None,
    split: str | None = None,
    without: str | None = None,
) -> InputSamples:
    """Return the readings of all the model's inputs, or of all but one, with their sensors."""
    import numpy as np

    from branchwork.data.io.model_inputs import InputSamples, read_inputs, read_points
    from branchwork.data.io.runs import holds_runs
    from branchwork.data.layouts.roles import assignments
    from branchwork.errors import BranchworkError, unknown
    from branchwork.model.mesh_results import inputs_in_runs

    shapes = {name: port.shape for name, port in model.inputs.items() if name != without}
    if holds_runs(path):
        renamed = dict(assignments((inputs or "").split(",")))
        cases = list(inputs_in_runs(model, path, {k: renamed.get(k, k) for k in shapes})[1])
        if not all(model.meshing and x.mesh.same_as(model.meshing.mesh) for x, _ in cases):
            raise BranchworkError(f"{path} is not on the mesh that the model works on. Use that.")
        return InputSamples({k: np.concatenate([x[k] for _, x in cases]) for k in shapes}, {})
    functions = [name for name, shape in shapes.items() if model.legend.given_shape(name, shape)]
    own = {
        k: x.sensors for k, x in model.inputs.items() if k in functions and x.sensors is not None
    }
    places = {}
    for name, file in assignments(sensors or ()):
        if (name := name or ", ".join(own)) not in own:
            raise unknown("input with sensors (write INPUT=FILE)", name, own)
        places[name] = read_points(file, own[name].shape[1], model.legend, name)
        parts = (2,) * (name in model.legend.complex_inputs)
        components = model.inputs[name].components // math.prod(parts)
        shapes[name] = (len(places[name]), *[components] * (components > 1), *parts)
    readings = read_inputs(path, shapes, inputs, split, model.legend)
    return dataclasses.replace(readings, sensors=readings.sensors | places)
