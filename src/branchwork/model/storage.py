"""The model file: safetensors, with the model's records and graphs as JSON in its header.

The names and fields of the records are part of the format (docs/reference/model-file.md).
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
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.domain import Box
from branchwork.model.inputs.admissible import Admissible
from branchwork.model.inputs.embedding import Embedding
from branchwork.model.inputs.experience import Combinations, Experience
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.inputs.spread import InputStatistics
from branchwork.model.mask import Mask
from branchwork.model.trust.bars import Calibration
from branchwork.model.trust.difficulty import Difficulty
from branchwork.model.trust.support import Cloud, Interpolation, Support
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.runtime.files import PathLike, atomic, reading

FORMAT, VERSION = "branchwork-model", 2
MOST_BYTES = 2**33
# A record's name in the file never changes, whatever its class comes to be called.
RECORDS: dict[str, type] = {
    "Admissible": Admissible,
    "Budget": Budget,
    "Calibration": Calibration,
    "Cloud": Cloud,
    "Combinations": Combinations,
    "Difficulty": Difficulty,
    "Domain": Box,
    "Embedding": Embedding,
    "Experience": Experience,
    "Interpolation": Interpolation,
    "Legend": Legend,
    "Line": Line,
    "Mask": Mask,
    "Network": Network,
    "Port": InputSpec,
    "Spread": InputStatistics,
    "Support": Support,
}
MODEL = "DeepONet"

Model = TypeVar("Model")


def write(path: PathLike, model: Any) -> None:
    text, arrays = packed(model)
    header = {"format": FORMAT, "version": str(VERSION), "content": text}
    header["sha256"] = _digest(text, arrays)
    with atomic(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, header))


def packed(model: Any) -> tuple[str, dict[str, Array]]:
    """The model's records and graphs as JSON, and the arrays that this names."""
    writer = _Writer(RECORDS | {MODEL: type(model)})
    return json.dumps({"model": writer.plain(model), "graphs": writer.graphs.table}), writer.arrays


def unpacked(kind: type[Model], text: str, arrays: dict[str, Array]) -> Model:
    """The model that was `packed`."""
    content = json.loads(text)
    table = graphs.decode(content["graphs"], arrays.__getitem__)
    model = _Reader(arrays, table, RECORDS | {MODEL: kind}).value(content["model"])
    if not isinstance(model, kind):
        raise ValueError("it holds no model")
    return model


def read(path: PathLike, kind: type[Model]) -> Model:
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


_MALFORMED = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError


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
    def __init__(self, records: dict[str, type]) -> None:
        self.names = {record: name for name, record in records.items()}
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
        if dataclasses.is_dataclass(value):
            fields = {f.name: self.plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {self.names[type(value)]: fields}
        if isinstance(value, dict):
            return {"dict": {key: self.plain(entry) for key, entry in value.items()}}
        if isinstance(value, tuple):
            return {"tuple": list(map(self.plain, value))}
        if isinstance(value, list):
            return list(map(self.plain, value))
        return value.item() if isinstance(value, np.generic) else value


@dataclasses.dataclass
class _Reader:
    arrays: dict[str, Array]
    graphs: list[Graph]
    records: dict[str, Any]

    def value(self, plain: Any) -> Any:
        if isinstance(plain, list):
            return list(map(self.value, plain))
        if not isinstance(plain, dict):
            return plain
        ((kind, content),) = plain.items()
        if kind in ("graph", "array"):
            return self.graphs[content] if kind == "graph" else self.arrays[content]
        if kind == "tuple":
            return tuple(map(self.value, content))
        entries = {key: self.value(entry) for key, entry in content.items()}
        if kind == "dict":
            return entries
        hints = _hints(self.records[kind])
        for name, entry in entries.items():
            if not _conforms(entry, hints[name]):
                raise ValueError(f"the {name} of a {kind} has the wrong type")
        return self.records[kind](**entries)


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
