"""Branchwork's own data set file, which has the same entries as HDF5 and as .npz."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.data.dataset import Dataset
from branchwork.data.field import Field, parameters
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.io import writing
from branchwork.data.lazy import Values
from branchwork.data.legend import Legend
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime import files

HEADER = "branchwork"
VERSION = 2
SUFFIXES = (".h5", ".hdf5", ".npz")


def check_destination(path: files.PathLike) -> Path:
    """Refuse a name that a data set cannot be saved under, before any work is spent on it."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise BranchworkError(f"Cannot save a data set as {path}. End the name in .h5 or .npz.")
    return files.check_writable(path)


def write(path: files.PathLike, chunks: Iterable[Dataset], count: int) -> None:
    """Write `count` samples, which arrive in order. The last chunk's metadata is kept.

    HDF5 holds one chunk in memory at a time.
    """
    with files.atomic(check_destination(path)) as draft, writing.creating(draft) as create:
        _gather(create, chunks, count)


def concatenate(chunks: Iterable[Dataset], count: int) -> Dataset:
    """What `write` and then `read` would give, without the file."""
    arrays: dict[str, Array] = {}
    _gather(writing.in_memory(arrays), chunks, count)
    return restore({key: Entry(values) for key, values in arrays.items()}, Path("the data"))


def restore(entries: Entries, path: Path) -> Dataset:
    """The data set that the entries of one of our files describe."""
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
        sensors = {name: _key("sensors", name) for name in inputs if name not in legend.categories}
        data = Dataset(
            {name: arrays[_key("inputs", name)] for name in inputs},
            {name: arrays[_key("outputs", name)] for name in outputs},
            arrays["points"],
            {name: arrays.get(key) for name, key in sensors.items()},
            header["metadata"],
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


def _gather(create: writing.Create, chunks: Iterable[Dataset], count: int) -> None:
    last, groups = None, []

    def per_sample(chunk: Dataset) -> dict[str, Values]:
        groups.extend([] if chunk.groups is None else [chunk.groups])
        return _per_sample(chunk)

    writing.fill(create, (per_sample(last := chunk) for chunk in chunks), count)
    assert last is not None
    shared = _shared(last) | ({"groups": _numeric(np.concatenate(groups))} if groups else {})
    for key, values in shared.items():
        writing.fill(create, [{key: values}], len(values))


def _numeric(labels: Array) -> Array:
    """Numbers as they are, and text as one row of UTF-8 bytes for each label."""
    if labels.dtype.kind != "U":
        return labels
    return np.strings.encode(labels, "utf-8").view(np.uint8).reshape(len(labels), -1)


def _labels(stored: Array) -> Array:
    if stored.ndim == 1:
        return stored
    return np.strings.decode(stored.view(f"S{stored.shape[1]}").ravel(), "utf-8")


def _per_sample(data: Dataset) -> dict[str, Values]:
    inputs = {
        name: data.given_input(name) if name in data.legend.complex_inputs else field.values
        for name, field in data.input_fields.items()
    }
    return (
        {_key("inputs", name): values for name, values in inputs.items()}
        | {_key("outputs", name): data.given_output(name) for name in data.output_fields}
        | ({"points": data.points} if data.output.scattered_by_sample else {})
    )


def _shared(data: Dataset) -> dict[str, Array]:
    def listed(fields: dict[str, Field]) -> dict[str, Any]:
        return {name: {"defaulted": field.defaulted} for name, field in fields.items()}

    header = {
        "version": VERSION,
        "inputs": listed(data.input_fields),
        "outputs": listed(data.output_fields),
        "metadata": data.metadata,
        "legend": asdict(data.legend),
        "structure": asdict(data.structure),
    }
    try:
        text = json.dumps(header, default=lambda value: value.tolist())
    except (AttributeError, TypeError) as error:
        raise BranchworkError(f"The metadata must be plain JSON values ({error}).") from None
    sensors = {_key("sensors", name): field.points for name, field in data.input_fields.items()}
    return (
        {key: points for key, points in sensors.items() if points is not None}
        | ({} if data.output.scattered_by_sample else {"points": data.points})
        | {HEADER: np.frombuffer(text.encode(), np.uint8)}
    )


def _key(group: str, name: str) -> str:
    return f"{group}/{writing.key(name)}"
