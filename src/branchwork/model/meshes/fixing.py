"""A model on one fixed mesh, which is what gradients, inversion and the ONNX export work on."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Graph, Wire
from branchwork.circuits.network import Network
from branchwork.errors import BranchworkError
from branchwork.model.inputs import guards
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.meshes.geometry import geometry_array
from branchwork.model.meshes.meshing import SHAPE, Meshing
from branchwork.model.parts import ModelParts
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh
from branchwork.numerics.scattered import transfer

Model = TypeVar("Model", bound=ModelParts)
TIE = 1e-6  # Cells that hold a point this nearly as well as the best one are as good.


def on_mesh(model: Model, mesh: Any, purpose: str) -> Model:
    """Return the model with one mesh's geometry as constants, and its fields at that mesh's places.

    The result has no error bars. `purpose` names the call in an error, as in "An ONNX file".
    """
    meshing = model.meshing
    if model.drift:
        raise BranchworkError(
            f"{purpose} needs points that stay in place, and this model's move with its inputs. "
            "Fit to Dataset(..., mesh=[each sample's Mesh]), and pass one of those as `mesh`."
        )
    if not (meshing and meshing.own):
        if mesh is None or (meshing and isinstance(mesh, Mesh) and mesh.same_as(meshing.mesh)):
            return model
        raise BranchworkError(
            f"{purpose} reads this model's inputs at `model.sensors`, so leave out `mesh`."
        )
    if not isinstance(mesh, Mesh):
        raise BranchworkError(
            f"{purpose} works on one fixed mesh, whose geometry is worked out beforehand, and this "
            "model takes a mesh with each sample. Pass the one that you want as mesh=Mesh(...)."
        )
    if model.cache.get("fixed", (None,))[0] is not mesh:
        model.cache["fixed"] = mesh, _fixed(model, meshing, mesh)
    found: Model = model.cache["fixed"][1]
    return found


def _fixed(model: Model, meshing: Meshing, mesh: Mesh) -> Model:
    shape, batch = replace(meshing, fields={}).placed({}, {}, mesh)
    assert batch
    watched = {SHAPE: model.guarded[SHAPE]}, {SHAPE: shape[SHAPE][None]}
    guards.refuse(*watched)
    guards.warn(*watched)
    (elements,), fields = batch.elements, meshing.fields
    specs = model.inputs | {k: _moved(model.inputs[k], mesh.places(x)) for k, x in fields.items()}

    def at_nodes(name: str, given: Wire) -> Wire:
        matrix, given = elements.to_nodes(fields[name]), given.reshape(given.shape[0], -1)
        return given if matrix is None else rec.along(matrix, given)

    def branch(*inputs: Wire) -> tuple[Wire, ...]:
        given = [at_nodes(k, x) if k in fields else x for k, x in zip(specs, inputs, strict=True)]
        arrays = (geometry_array(elements, name, meshing.modes) for name in meshing.geometry)
        return rec.call(model.branch.graph, *given, *arrays)

    points = mesh.places(meshing.on_cells)
    return replace(
        model,
        branch=Network(rec.trace(branch, *(x.shape for x in specs.values()))),
        inputs=specs,
        domain=replace(model.domain, low=mesh.points.min(axis=0), high=mesh.points.max(axis=0)),
        points=points,
        grid=(len(points),),
        calibration=model.calibration and replace(model.calibration, difficulty=None),
        experience=None,
        meshing=Meshing(elements.given, fields, meshing.on_cells),
    )


def _moved(spec: InputSpec, places: Array) -> InputSpec:
    """An input at other places, with its mean and covariance interpolated to them."""
    known, sensors = spec.statistics, spec.sensors
    assert known
    assert sensors is not None
    matrix = transfer(sensors, places, 1, np.zeros(places.shape[1]))
    rows = np.vstack([known.mean, np.sqrt(known.variances)[:, None] * known.modes])
    mean, *roots = ((matrix @ x.reshape(len(sensors), -1)).ravel() for x in rows)
    _, sizes, modes = np.linalg.svd(roots, full_matrices=False)
    limits, tested = np.full_like(known.limits, np.inf), min(known.tested, len(modes))
    known = replace(known, samples=None)  # The kept samples lie at the old places.
    known = replace(known, mean=mean, modes=modes, variances=sizes**2, tested=tested, limits=limits)
    return InputSpec((len(places), *spec.shape[1:]), places, statistics=known)


def trunk_of_points(model: ModelParts) -> Graph:
    """Return the trunk as a graph of a (d,) point. On a mesh it tries every cell to find it."""
    if not model.meshing:
        return model.trunk.graph
    elements = model.meshing.elements
    origin, gradients = elements.nodes[0], elements.gradients
    levels = np.einsum("ckd,cd->ck", gradients, origin - elements.nodes[elements.cells[:, 0]])
    levels[:, 0] += 1

    def trunk(point: Wire) -> tuple[Wire, ...]:
        every = gradients @ (point - origin) + levels
        depths = rec.detach(every).min()
        best = rec.locate(depths - depths.max() + TIE, np.array([-1.0, 0.0, 1.0]))
        cell = (best * np.arange(len(levels), dtype=float)).max()
        hats = rec.gather(every, cell)
        # Outside the mesh the values are those of the boundary. The slopes stay the cell's.
        hats = hats + rec.detach(rec.relu(hats) / rec.relu(hats).sum() - hats)
        return rec.call(
            model.trunk.graph, rec.stack([hats, rec.gather(elements.cells * 1.0, cell)])
        )

    return rec.trace(trunk, origin.shape)
