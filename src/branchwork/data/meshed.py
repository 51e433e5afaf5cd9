"""Samples on meshes: lining values up with nodes or cells, on one mesh or on one for each."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.data import ragged
from branchwork.data.field import MOST_COMPONENTS, Field, Meshes, as_samples
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh, matched

SAME_PLACE = 1e-5  # of a mesh's size: what files in single precision or in text may differ by
MOST_PARAMETERS = 32  # A longer input without sensors is meant to lie on the mesh.


def as_meshes(mesh: Any) -> Meshes:
    """Return a user's `mesh` as one `Mesh`, or as a tuple of them with the same boundary parts."""
    if isinstance(mesh, Mesh):
        return mesh
    listed = list(mesh) if isinstance(mesh, Sequence | np.ndarray) else []
    if not listed or not all(isinstance(x, Mesh) for x in listed):
        raise BranchworkError(
            "Give `mesh` as a Mesh(points, cells), or as a list with one for each sample."
        )
    return matched(listed)


def renumbering(given: Array, wanted: Array) -> Array | None:
    """Return the order with `given[order] == wanted`, if these are the same (q, d) places."""
    from scipy.spatial import KDTree

    if given.shape != wanted.shape:
        return None
    if np.array_equal(given, wanted):
        return np.arange(len(given))
    distances, order = KDTree(given).query(wanted)
    near = distances.max() <= SAME_PLACE * np.ptp(wanted, axis=0).max()
    return order if near and len(np.unique(order)) == len(order) else None


def on_one_mesh(data: Any, mesh: Mesh | None = None) -> Any:
    """Return a `Dataset` on one mesh, if its meshes differ from that only in their numbering.

    The `mesh` is by default the first sample's. Any other data is returned as it is.
    """
    if not (meshes := getattr(data, "meshes", None)) or data.mesh is (mesh or meshes[0]):
        return data
    mesh, orders = mesh or meshes[0], {}
    for own, on_cells in itertools.product(dict.fromkeys(meshes), (False, True)):
        orders[own, on_cells] = renumbering(own.places(on_cells), mesh.places(on_cells))
        if orders[own, on_cells] is None:
            return data

    def moved(field: Field) -> Field:
        if field.mesh is None:
            return field
        rows = zip(np.asarray(field.values), meshes, strict=True)
        return on_mesh(np.array([x[orders[own, field.on_cells]] for x, own in rows]), mesh, "")

    return data.mapped(moved)


def is_field(values: Any, mesh: Meshes) -> bool:
    """Return whether an input without sensors lies on the mesh, and is no set of parameters."""
    if ragged.lengths(values):
        return True
    shape = values.shape if hasattr(values, "shape") else np.shape(np.array(values, object))
    first = mesh if isinstance(mesh, Mesh) else mesh[0]
    sizes = len(first.points), len(first.centres)
    return len(shape) > 1 and (shape[1] > MOST_PARAMETERS or shape[1] in sizes) and shape[1] > 1


def on_mesh(values: Any, mesh: Meshes, what: str) -> Field:
    """Return samples with a value or a vector at each node, or else in each cell, as a field.

    Samples of unequal length are evened out by `ragged.padded`, and so are their points.
    """
    counts = ragged.lengths(values)
    values = as_samples(ragged.padded(values, what) if counts else values, what)
    meshes = [mesh] * len(values) if isinstance(mesh, Mesh) else mesh
    if len(meshes) != len(values):
        raise BranchworkError(
            f"Found {len(values)} samples in {what}, and {len(meshes)} meshes. Give one mesh for "
            "each sample, or a single Mesh for all."
        )
    if values.ndim not in (2, 3) or values.shape[2:] > (MOST_COMPONENTS,):
        raise BranchworkError(
            f"Got shape {values.shape} for {what}. On a mesh, give (samples, nodes) or (samples, "
            f"cells), with a last axis for up to {MOST_COMPONENTS} components of a vector."
        )
    given = np.array(counts or [values.shape[1]] * len(values))
    sizes = np.array([(len(x.points), len(x.centres)) for x in meshes])
    fits = sizes == given[:, None]
    on_cells = bool(fits[:, 1].sum() > fits[:, 0].sum())
    if not fits[:, int(on_cells)].all():
        k = fits[:, int(on_cells)].argmin()
        raise BranchworkError(
            f"Sample {k} of {what} has {given[k]} values, and its mesh has {sizes[k, 0]} nodes and "
            f"{sizes[k, 1]} cells. Give every sample a value for each node, or for each cell, "
            "with samples first. An input that lies elsewhere needs its `sensors`."
        )
    if all(x.same_as(meshes[0]) for x in meshes):
        return Field(values, meshes[0].places(on_cells), mesh=meshes[0], on_cells=on_cells)
    points = ragged.padded([x.places(on_cells) for x in meshes], "the meshes")
    return Field(values, points, mesh=mesh, on_cells=on_cells)
