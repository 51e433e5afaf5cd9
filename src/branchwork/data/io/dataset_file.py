"""Writing Branchwork's own data set file, which has the same entries as HDF5 and as .npz."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from branchwork.data.field import Field
from branchwork.data.io import writing
from branchwork.data.lazy import Values
from branchwork.data.legend import Legend
from branchwork.data.structure import StatedAxes
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh, packed
from branchwork.runtime import files

HEADER = "branchwork"
VERSION = 2
SUFFIXES = (".h5", ".hdf5", ".npz")


class Storable(Protocol):
    """The parts of a `Dataset` that its file holds."""

    input_fields: dict[str, Field]
    output_fields: dict[str, Field]
    metadata: dict[str, Any]
    groups: Array | None
    legend: Legend
    structure: StatedAxes

    def given_input(self, name: str) -> Values: ...

    def given_output(self, name: str) -> Values: ...


def check_destination(path: files.PathLike) -> Path:
    """Refuse a name that a data set cannot be saved under, before any work is spent on it."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise BranchworkError(f"Cannot save a data set as {path}. End the name in .h5 or .npz.")
    return files.check_writable(path)


def write(path: files.PathLike, chunks: Iterable[Storable], count: int) -> None:
    """Write `count` samples, which arrive in order. The last chunk's metadata is kept.

    HDF5 holds one chunk in memory at a time.
    """
    with files.atomic(check_destination(path)) as draft, writing.creating(draft) as create:
        gather(create, chunks, count)


def gather(create: writing.Create, chunks: Iterable[Storable], count: int) -> None:
    """Fill the entries that `create` makes, in a file or in memory, with `count` samples."""
    last, groups = None, []
    meshes: list[Mesh] = []

    def per_sample(chunk: Storable) -> dict[str, Values]:
        groups.extend([] if chunk.groups is None else [chunk.groups])
        mesh = next(iter(chunk.output_fields.values())).mesh
        meshes.extend(mesh if isinstance(mesh, tuple) else [mesh] if mesh and not meshes else [])
        return _per_sample(chunk)

    writing.fill(create, (per_sample(last := chunk) for chunk in chunks), count)
    assert last is not None
    shared = _shared(last, meshes)
    shared |= {"groups": _numeric(np.concatenate(groups))} if groups else {}
    for key, values in shared.items():
        writing.fill(create, [{key: values}], len(values))


def _numeric(labels: Array) -> Array:
    """Numbers as they are, and text as one row of UTF-8 bytes for each label."""
    if labels.dtype.kind != "U":
        return labels
    return np.strings.encode(labels, "utf-8").view(np.uint8).reshape(len(labels), -1)


def _per_sample(data: Storable) -> dict[str, Values]:
    inputs = {
        name: data.given_input(name) if name in data.legend.complex_inputs else field.values
        for name, field in data.input_fields.items()
    }
    output = next(iter(data.output_fields.values()))
    own_points = output.scattered_by_sample and output.mesh is None
    return (
        {entry_name("inputs", name): values for name, values in inputs.items()}
        | {entry_name("outputs", name): data.given_output(name) for name in data.output_fields}
        | ({"points": np.asarray(output.points)} if own_points else {})
    )


def _shared(data: Storable, meshes: list[Mesh]) -> dict[str, Array]:
    def listed(fields: dict[str, Field]) -> dict[str, Any]:
        return {
            name: {"defaulted": x.defaulted} | ({"on_cells": x.on_cells} if x.mesh else {})
            for name, x in fields.items()
        }

    header: dict[str, Any] = {
        "version": VERSION,
        "inputs": listed(data.input_fields),
        "outputs": listed(data.output_fields),
        "metadata": data.metadata,
        "legend": asdict(data.legend),
        "structure": asdict(data.structure),
    }
    shared = {}
    if meshes:
        header["meshes"], shared["mesh/coordinates"], shared["mesh/indices"] = packed(meshes)
    try:
        text = json.dumps(header, default=lambda value: value.tolist())
    except (AttributeError, TypeError) as error:
        raise BranchworkError(f"The metadata must be plain JSON values ({error}).") from None
    fields = {entry_name("sensors", name): field for name, field in data.input_fields.items()}
    fields["points"] = next(iter(data.output_fields.values()))
    points = {key: x.points for key, x in fields.items() if not (x.scattered_by_sample or x.mesh)}
    shared |= {key: x for key, x in points.items() if x is not None}
    return shared | {HEADER: np.frombuffer(text.encode(), np.uint8)}


def entry_name(group: str, name: str) -> str:
    """Return the entry that holds the "inputs", "outputs" or "sensors" of this name."""
    return f"{group}/{writing.key(name)}"
