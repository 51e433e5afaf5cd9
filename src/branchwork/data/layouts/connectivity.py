"""Files of arrays that hold a mesh: its cells, as in `triangles`, beside its coordinates."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from branchwork.data import meshed
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.layouts import roles
from branchwork.data.layouts.roles import Roles
from branchwork.numerics.arrays import Array
from branchwork.numerics.cells import KINDS
from branchwork.numerics.mesh import Mesh

_CELLS = re.compile(
    "tri(s|angles|angulation)?|quad(s|rilaterals)?|tet(s|ra|ras|rahedra)?|hex(es|as?|ahedra)?|"
    "cells|elem(s|ents)|conn(ectivity)?|simplices|faces",
    re.IGNORECASE,
)


def is_cells(name: str, entry: Entry) -> bool:
    """Return whether an array's name and values are those of the corners of cells."""
    if not _CELLS.fullmatch(roles.short(name)) or not entry.numeric or len(entry.shape) < 2:
        return False
    first = np.asarray(entry.values[:1])
    return not entry.tabular and bool(first.size) and bool((first == first.round()).all())


def on_meshes(chosen: Roles) -> tuple[Roles, Any]:
    """Return the arrays as `Dataset` takes them beside a mesh, and one mesh or one a sample.

    The mesh is None if the file has no cells, or they do not fill the outputs' region.
    """
    where = next(iter(chosen.outputs.values()))
    listed = [x for _, x in chosen.points if x and len(chosen.points) == 1]
    if isinstance(where.coordinates, np.ndarray):
        listed.insert(0, Entry(where.coordinates))
    elif where.coordinates is not None and any(x is not None for x in where.coordinates):
        return chosen, None
    meshes = meshes_in(chosen.spare, len(where.values), listed)
    if not meshes or where.shape[1] not in _sizes(meshes) or len(where.shape) > 3:
        return chosen, None

    def placed(entry: Entry) -> Entry:
        if entry.shape[1:2] not in [(size,) for size in _sizes(meshes)] or len(entry.shape) > 3:
            return entry
        values: Any = entry.values if entry.counts is None else _samples(entry)
        return replace(entry, values=values, coordinates=None, counts=None)

    inputs, outputs = (
        {k: placed(x) for k, x in y.items()} for y in (chosen.inputs, chosen.outputs)
    )
    mesh = meshed.as_meshes(meshes[0] if len(meshes) == 1 else meshes)
    return replace(chosen, inputs=inputs, outputs=outputs), mesh


def meshes_in(entries: Entries, count: int, points: Sequence[Entry] = ()) -> list[Mesh]:
    """Return the one mesh among some arrays, or `count` meshes, or none. `points` come first."""
    cells = [entry for name, entry in entries.items() if is_cells(name, entry)]
    listed = [*points, *(x for k, x in entries.items() if roles.is_mesh(k) or k == "points")]
    return next(filter(None, (_meshes(x, k, count) for k in cells for x in listed)), [])


def _sizes(meshes: list[Mesh]) -> tuple[int, int]:
    return max(len(x.points) for x in meshes), max(len(x.centres) for x in meshes)


def _samples(entry: Entry) -> list[Array]:
    """Each sample's array without its padding, or the one array that all samples share."""
    values = np.asarray(entry.values)
    if entry.counts is not None:
        return [x[:count] for x, count in zip(values, entry.counts, strict=True)]
    return [values] if values.ndim == 2 or (values == values[:1]).all() else list(values)


def _meshes(points: Entry, cells: Entry, count: int) -> list[Mesh]:
    """One mesh or `count` of them, or none if the arrays do not belong together."""
    if not points.numeric or not {len(points.shape), len(cells.shape)} <= {2, 3}:
        return []
    places, corners = ([x[0] if x.ndim == 3 else x for x in _samples(y)] for y in (points, cells))
    if not {len(places), len(corners)} <= {1, count}:
        return []
    meshes = []
    for k in range(max(len(places), len(corners))):
        x, block = places[k % len(places)], corners[k % len(corners)]
        x, block = (y.T if len(y) < y.shape[1] > most else y for y, most in ((x, 3), (block, 8)))
        block = block - (block.min() == 1)  # MATLAB and Fortran count from 1.
        used = np.unique(block)
        x = x[: len(used)] if len(corners) > 1 else x  # Shorter samples were padded.
        filling = (np.count_nonzero(np.ptp(x, axis=0)), block.shape[1]) in KINDS
        if not filling or not np.array_equal(used, np.arange(len(x))):
            return []
        meshes.append(Mesh(x, block))
    return meshes
