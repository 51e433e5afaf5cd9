"""Finished pieces of long work, kept on disk under a fingerprint of all that fixes them."""

import contextlib
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.runtime import files

_ARRAY = "__array__"
_SUFFIX = ".piece"


def fingerprint(*settings: Any) -> str:
    """Return a digest of plain values: what JSON holds, and arrays."""

    def digest(values: Any) -> list[Any]:
        values = _numeric(values)
        content = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        return [values.dtype.str, values.shape, hashlib.sha256(content.data).hexdigest()]

    text = json.dumps(settings, default=digest, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def beside(output: files.PathLike) -> Path:
    """Return the folder in which a command keeps its unfinished work on `output`."""
    return Path(f"{os.path.realpath(output)}.checkpoint")


class Checkpoint:
    """A checkpoint keeps finished pieces of work in a `folder`, or nothing if that is None.

    Settings, the names of pieces and the pieces are plain values; tuples come back as lists. Pieces
    of other settings or another version of Branchwork are never seen, and loading runs no code.
    """

    def __init__(self, folder: files.PathLike | None, *settings: Any) -> None:
        self.folder = None if folder is None else Path(folder)
        self.key = "" if folder is None else fingerprint(version("branchwork"), *settings)

    def __contains__(self, name: Any) -> bool:
        return self.folder is not None and self._path(name).exists()

    def load(self, name: Any) -> Any:
        """Return a piece, or None if it is missing or damaged."""
        if name not in self:
            return None
        try:
            with self._path(name).open("rb") as stream, np.load(stream) as stored:
                return json.loads(
                    stored["tree"].tobytes(),
                    object_hook=lambda x: stored[x[_ARRAY]][()] if _ARRAY in x else x,
                )
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            return None

    def save(self, name: Any, piece: Any) -> None:
        """Keep a piece, whole or not at all."""
        if self.folder is None:
            return
        arrays: dict[str, Any] = {}

        def set_aside(values: Any) -> dict[str, str]:
            arrays[key := str(len(arrays))] = _numeric(values)
            return {_ARRAY: key}

        tree = np.frombuffer(json.dumps(piece, default=set_aside).encode(), np.uint8)
        self.folder.mkdir(parents=True, exist_ok=True)
        with files.atomic(self._path(name)) as draft, draft.open("wb") as stream:
            np.savez(stream, tree=tree, **arrays)

    def kept(self, name: Any, compute: Callable[[], Any]) -> Any:
        """Return the piece from an earlier run, or else computed and kept."""
        if (piece := self.load(name)) is None:
            self.save(name, piece := compute())
        return piece

    def _path(self, name: Any) -> Path:
        assert self.folder is not None
        return self.folder / f"{fingerprint(self.key, name)}{_SUFFIX}"


def clear(folder: files.PathLike) -> None:
    """Delete a folder's pieces, and tidy it."""
    for piece in Path(folder).glob(f"*{_SUFFIX}"):
        piece.unlink()
    tidy(folder)


def tidy(folder: files.PathLike) -> None:
    """Delete the drafts that killed commands left in a folder, and the folder if it is empty."""
    for draft in Path(folder).glob(".branchwork-*"):
        shutil.rmtree(draft)
    with contextlib.suppress(OSError):
        Path(folder).rmdir()


def _numeric(values: Any) -> np.ndarray[Any, Any]:
    if (array := np.asarray(values)).dtype.hasobject:
        raise TypeError(f"A {type(values).__name__} is not a plain value.")
    return array
