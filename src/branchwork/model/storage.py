"""The model file: safetensors, with the model's records and graphs as JSON in its header.

`RECORDS` fixes the names of the records and of their fields, whatever the classes and attributes
are called. See docs/reference/model-file.md.
"""

import dataclasses
import functools
import hashlib
import json
import types
import typing
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from branchwork.circuits import storage as graphs
from branchwork.circuits.graph import Graph
from branchwork.circuits.network import Network
from branchwork.data.legend import Legend
from branchwork.data.pairs import StepLayout
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.domain import Box, Cloud, Mask
from branchwork.model.inputs.admissible import Admissible
from branchwork.model.inputs.embedding import Embedding
from branchwork.model.inputs.experience import Combinations, Experience
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.inputs.statistics import InputStatistics
from branchwork.model.meshes.drift import Drift
from branchwork.model.meshes.meshing import Meshing
from branchwork.model.parts import ModelParts
from branchwork.model.trust.conformal import Calibration
from branchwork.model.trust.difficulty import Difficulty
from branchwork.model.trust.growth import Stepping
from branchwork.model.trust.support import Support, TrunkError
from branchwork.numerics import mesh as meshes
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.runtime.files import PathLike, atomic, reading

FORMAT, VERSION = "branchwork-model", 2
MOST_BYTES = 2**33
# Each record's name in the file, its class, and its fields in the file. None of the names in the
# file ever changes. Where an attribute is called otherwise, it follows as "field=attribute".
RECORDS: dict[str, tuple[type, str]] = {
    "Admissible": (
        Admissible,
        "lines low high slope curvature mean interpolant radius ends gradient",
    ),
    "Budget": (Budget, "parts norm proved measured note range runs"),
    "Calibration": (Calibration, "sizes scale modes worst scores difficulty"),
    "Cloud": (Cloud, "centres stretch reach"),
    "Combinations": (Combinations, "logs centre whitening tried radius gaps"),
    "DeepONet": (
        ModelParts,
        "branch trunk inputs domain points grid budget outputs method details problem positive "
        "calibration legend support experience stepping meshing drift",
    ),
    "Difficulty": (
        Difficulty,
        "embedding trained held_out levels weights least farthest ceiling linear moving",
    ),
    "Domain": (Box, "low high periodic mask"),
    "Drift": (Drift, "units centres coefficients modes doubt"),
    "Embedding": (Embedding, "mean scales axes"),
    "Experience": (Experience, "fingerprints combinations ties detail"),
    "Interpolation": (TrunkError, "gridded rates scores worst ranges"),
    "Legend": (Legend, "units coordinates categories complex_inputs complex_outputs blocks"),
    "Line": (Line, "nodes low high periodic kind"),
    "Mask": (Mask, "formula image"),
    "Meshing": (Meshing, "mesh fields on_cells shape units geometry modes same_cells"),
    "Network": (Network, "graph circuit"),
    "Port": (InputSpec, "shape sensors admissible spread=statistics masked"),
    "Spread": (
        InputStatistics,
        "low high least_peak count mean modes variances rest tested limits samples",
    ),
    "StepLayout": (StepLayout, "states past interval driven fixed"),
    "Stepping": (Stepping, "layout widths errors spread ceiling masses ends doubts linear"),
    "Support": (Support, "masked cloud interpolation=trunk_error"),
}
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError

Model = TypeVar("Model", bound=ModelParts)


def attributes(record: str) -> dict[str, str]:
    """Return the attribute of its class that each of a record's fields in the file stands for."""
    return {entry.split("=")[0]: entry.split("=")[-1] for entry in RECORDS[record][1].split()}


def write(path: PathLike, model: ModelParts) -> None:
    """Write a model's file, which replaces an older one only once it is whole."""
    text, arrays = packed(model)
    header = {"format": FORMAT, "version": str(VERSION), "content": text}
    header["sha256"] = _digest(text, arrays)
    with atomic(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, header))


def packed(model: ModelParts) -> tuple[str, dict[str, Array]]:
    """Return the model's records and graphs as JSON, and the arrays that this names."""
    writer = _Writer()
    return json.dumps({"model": writer.plain(model), "graphs": writer.graphs.table}), writer.arrays


def unpacked(kind: type[Model], text: str, arrays: dict[str, Array]) -> Model:
    """Return the model that was `packed`, as an instance of `kind`."""
    content = json.loads(text)
    table = graphs.decode(content["graphs"], arrays.__getitem__)
    model = _Reader(arrays, table, kind).value(content["model"])
    if not isinstance(model, kind):
        raise ValueError("it holds no model")
    return model


def read(path: PathLike, kind: type[Model]) -> Model:
    """Open a model's file as an instance of `kind`, and refuse a damaged one."""
    if not reading(path).is_file():
        raise BranchworkError(f"There is no model file {path}. Check the path.")
    try:
        return unpacked(kind, *_contents(path))
    except BranchworkError:
        raise
    except (safetensors.SafetensorError, *_MALFORMED) as error:
        raise BranchworkError(
            f"{path} is damaged or is not a Branchwork model file ({error}). "
            "Copy it again from its source, or make the model again."
        ) from None


def _contents(path: PathLike) -> tuple[str, dict[str, Array]]:
    if Path(path).stat().st_size > MOST_BYTES:
        raise BranchworkError(f"{path} is above the {MOST_BYTES / 2**30:.0f} GiB of a model file.")
    with safetensors.safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        if header.get("format") != FORMAT:
            raise ValueError("its header names no Branchwork format")
        if int(header["version"]) > VERSION:
            raise BranchworkError(
                f"{path} has format version {header['version']}, and this Branchwork reads up to "
                f"version {VERSION}. Upgrade Branchwork."
            )
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if header["sha256"] != _digest(header["content"], arrays):
        raise ValueError("its checksum does not match")
    return header["content"], arrays


def _digest(text: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


class _Writer:
    """Turns records into JSON, and collects their arrays and graphs, each once."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.graphs = graphs.Encoder(self._store)
        self._seen: dict[int, tuple[str, Array]] = {}

    def _store(self, array: Array) -> str:
        if id(array) not in self._seen:
            name = str(len(self.arrays))
            self._seen[id(array)] = name, array
            self.arrays[name] = np.asarray(array, order="C")
        return self._seen[id(array)][0]

    def plain(self, value: Any) -> Any:
        """JSON in which every object has one key, which says what it stands for."""
        if isinstance(value, Graph):
            return {"graph": self.graphs.place(value)}
        if isinstance(value, np.ndarray):
            return {"array": self._store(value)}
        if isinstance(value, meshes.Mesh):
            return {"mesh": self.plain(list(meshes.packed([value])))}
        if dataclasses.is_dataclass(value):
            (record,) = (name for name, (kind, _) in RECORDS.items() if isinstance(value, kind))
            stored = {attribute: name for name, attribute in attributes(record).items()}
            names = (field.name for field in dataclasses.fields(value))
            return {record: {stored[name]: self.plain(getattr(value, name)) for name in names}}
        if isinstance(value, dict):
            return {"dict": {key: self.plain(entry) for key, entry in value.items()}}
        if isinstance(value, tuple):
            return {"tuple": list(map(self.plain, value))}
        if isinstance(value, list):
            return list(map(self.plain, value))
        return value.item() if isinstance(value, np.generic) else value


@dataclasses.dataclass
class _Reader:
    """Turns JSON into records, and checks each field against its declared type."""

    arrays: dict[str, Array]
    graphs: list[Graph]
    model: type

    def value(self, plain: Any) -> Any:
        """Return the value that some JSON stands for."""
        if isinstance(plain, list):
            return list(map(self.value, plain))
        if not isinstance(plain, dict):
            return plain
        ((kind, content),) = plain.items()
        if kind in ("graph", "array"):
            return self.graphs[content] if kind == "graph" else self.arrays[content]
        if kind == "mesh":
            return meshes.unpacked(*self.value(content))[0]
        if kind == "tuple":
            return tuple(map(self.value, content))
        entries = {key: self.value(entry) for key, entry in content.items()}
        if kind == "dict":
            return entries
        record, names = self.model if kind == "DeepONet" else RECORDS[kind][0], attributes(kind)
        for name, entry in entries.items():
            if not _conforms(entry, _hints(record)[names[name]]):
                raise ValueError(f"the {name} of a {kind} has the wrong type")
        return record(**{names[name]: entry for name, entry in entries.items()})


_hints = functools.cache(typing.get_type_hints)


def _conforms(value: Any, hint: Any) -> bool:
    """Whether a value is of the type that a record declares for it."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, part) for part in parts)
    if origin in (tuple, dict) and isinstance(value, origin):
        entries = value.values() if origin is dict else value
        return all(_conforms(entry, parts[origin is dict]) for entry in entries)
    if hint == Array:
        return isinstance(value, np.ndarray)
    return hint is Any or isinstance(value, int | float if hint is float else origin or hint)
