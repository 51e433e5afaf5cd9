"""Restoring a data set from the entries that `dataset_file` writes."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.data.dataset import Dataset
from branchwork.data.field import parameters
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.io import writing
from branchwork.data.io.dataset_file import HEADER, VERSION, entry_name, gather
from branchwork.data.legend import Legend
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh, unpacked


def concatenate(chunks: Iterable[Dataset], count: int) -> Dataset:
    """Return what saving `count` samples and reading them back would give, without the file."""
    arrays: dict[str, Array] = {}
    gather(writing.in_memory(arrays), chunks, count)
    return restore({key: Entry(values) for key, values in arrays.items()}, Path("the data"))


def restore(entries: Entries, path: Path) -> Dataset:
    """Return the data set that the entries of one of our files describe."""
    arrays = {key: entry.values for key, entry in entries.items()}
    limits.check(arrays[HEADER].nbytes, limits.HEADER_BYTES, f"bytes in the header of {path}")
    with limits.parsing(path, "a Branchwork data set"):
        header = json.loads(np.asarray(arrays[HEADER]).tobytes())
        if header["version"] > VERSION:
            raise BranchworkError(
                f"{path} has data format {header['version']}, and this Branchwork reads formats up "
                f"to {VERSION}. Upgrade Branchwork."
            )
        inputs, outputs = header["inputs"], header["outputs"]
        legend = Legend.from_json(header["legend"]) if "legend" in header else Legend()
        sensors = {
            name: entry_name("sensors", name) for name in inputs if name not in legend.categories
        }
        meshes = []
        if "meshes" in header:
            stored = (np.asarray(arrays[f"mesh/{key}"]) for key in ("coordinates", "indices"))
            meshes = unpacked(header["meshes"], *stored)
        data = Dataset(
            {k: _own(arrays[entry_name("inputs", k)], x, meshes) for k, x in inputs.items()},
            {k: _own(arrays[entry_name("outputs", k)], x, meshes) for k, x in outputs.items()},
            None if meshes else arrays["points"],
            {name: arrays.get(key) for name, key in sensors.items()},
            header["metadata"],
            mesh=meshes[0] if len(meshes) == 1 else meshes or None,
            groups=_labels(np.asarray(arrays["groups"])) if "groups" in arrays else None,
            units=legend.units,
            **header.get("structure", {}),
        )
        found = data.legend.complex_inputs, data.legend.complex_outputs
        if found != (legend.complex_inputs, legend.complex_outputs):
            raise ValueError("its header and its arrays disagree on what is complex")
        data.legend = replace(legend, units=data.units)
        for name, labels in legend.categories.items():
            data.input_fields[name] = parameters(data.input_fields[name].values)
            if data.input_fields[name].components != len(labels):
                raise ValueError(f"the categories of {name!r} do not fit its values")
        for fields, listed in (data.input_fields, inputs), (data.output_fields, outputs):
            for name, field in fields.items():
                dimension = 0 if field.points is None else field.points.shape[-1]
                defaulted = tuple(k for k in range(dimension) if k in listed[name]["defaulted"])
                fields[name] = replace(field, defaulted=defaulted)
    return data.unwrapped()


def _own(values: Any, listed: dict[str, Any], meshes: list[Mesh]) -> Any:
    """A field's stored values, without the padding that evens out meshes of unequal size."""
    if "on_cells" not in listed:
        return values
    counts = [len(mesh.places(listed["on_cells"])) for mesh in meshes]
    if set(counts) == {values.shape[1]}:
        return values
    samples = np.asarray(values)
    return [x[:k] for x, k in zip(samples, np.broadcast_to(counts, len(samples)), strict=True)]


def _labels(stored: Array) -> Array:
    if stored.ndim == 1:
        return stored
    return np.strings.decode(stored.view(f"S{stored.shape[1]}").ravel(), "utf-8")
