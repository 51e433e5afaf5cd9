"""The file that `Trajectories.save` writes: HDF5 or .npz, with a header in JSON."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.data.formats.entry import Entries
from branchwork.data.io import dataset_file, writing
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError, unknown
from branchwork.numerics.mesh import packed, unpacked
from branchwork.runtime import files

HEADER, VERSION = "branchwork trajectories", 2


def write(path: files.PathLike, data: Trajectories) -> None:
    """Write the runs, a batch at a time."""
    numbers = [k for k, x in data.inputs.items() if x.dtype.kind in "biufc"]
    header: dict[str, Any] = {
        "version": VERSION,
        "states": list(data.fields),
        "inputs": {k: None if k in numbers else x for k, x in data.inputs.items()},
        "driven": data.driven,
        "options": {"units": data.units, "past": data.past, **data.structure},
    }
    shared = {"times": data.times}
    if data.mesh is not None:
        header["mesh"], shared["mesh coordinates"], shared["mesh indices"] = packed([data.mesh])
    elif isinstance(data.points, tuple):
        header["axes"] = data.points
    else:
        shared["points"] = data.frame().points
    text = json.dumps(header, default=lambda value: np.asarray(value).tolist())
    shared[HEADER] = np.frombuffer(text.encode(), np.uint8)
    chunks = (
        {_key(k): np.asarray((x.fields | x.inputs)[k]) for k in (*data.fields, *numbers)}
        for x in data.batches()
    )
    path = dataset_file.check_destination(path)
    with files.atomic(path) as draft, writing.creating(draft) as create:
        writing.fill(create, chunks, len(data))
        for key, values in shared.items():
            writing.fill(create, [{key: values}], len(values))


def restore(
    entries: Entries, path: Path, states: Collection[str], inputs: Collection[str]
) -> Trajectories:
    """Return the runs that a file's entries describe: all of them, or those that are named."""
    arrays = {key: entry.values for key, entry in entries.items()}
    limits.check(arrays[HEADER].nbytes, limits.HEADER_BYTES, f"bytes in the header of {path}")
    with limits.parsing(path, "Branchwork's trajectories"):
        header = json.loads(np.asarray(arrays[HEADER]).tobytes())
        if header["version"] > VERSION:
            raise BranchworkError(f"{path} has a newer format. Upgrade Branchwork.")
        for names, held in (states, header["states"]), (inputs, header["inputs"]):
            for name in set(names) - set(held):
                raise unknown(f"array in {path}:", name, held)
        fields = {name: arrays[_key(name)] for name in states or header["states"]}
        given = {}
        for name in inputs or header["inputs"]:
            labels = header["inputs"][name]
            values = arrays[_key(name)] if labels is None else np.array(labels)
            # An axis of length 1 tells a field from a series of the same length.
            unsure, changing = values.shape[1:] == arrays["times"].shape, name in header["driven"]
            given[name] = np.expand_dims(values, 1 + changing) if unsure else values
        mesh, points = None, np.asarray(arrays["points"]) if "points" in arrays else None
        if "mesh" in header:
            stored = (np.asarray(arrays[f"mesh {key}"]) for key in ("coordinates", "indices"))
            (mesh,) = unpacked(header["mesh"], *stored)
        where = tuple(header["axes"]) if "axes" in header else points
        options = header["options"] | {"inputs": given, "mesh": mesh}
        return Trajectories(fields, np.asarray(arrays["times"]), where, **options)


def _key(name: str) -> str:
    """The words on both sides keep names such as u1, u2 and u3 from being read as samples."""
    return f"the {writing.key(name)} values"
