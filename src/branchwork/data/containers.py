"""The arrays in a file, by name, whatever its format."""

import math
import pickle
import zipfile
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from branchwork import files
from branchwork.data import lazy, limits, matlab, pickles, tables
from branchwork.data.cells import SHEET_SUFFIXES, TEXT_SUFFIXES
from branchwork.data.entry import Entries, Entry
from branchwork.data.lazy import LazyArray
from branchwork.errors import BranchworkError, unknown
from branchwork.files import PathLike

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
TORCH_SUFFIXES = (".pt", ".pth")
SUFFIXES = (
    ".npy",
    ".npz",
    ".mat",
    *HDF5_SUFFIXES,
    *TORCH_SUFFIXES,
    *TEXT_SUFFIXES,
    *SHEET_SUFFIXES,
)
DERIVED = frozenset({"a_smooth", "a_smooth_x", "a_x", "Kcoeff", "Kcoeff_x", "Kcoeff_y"})
"""Large arrays in the FNO paper's files that only restate the input."""


def open_entries(path: PathLike, named: Collection[str] = ()) -> Entries:
    """The numeric arrays in a file. Those in `DERIVED` are passed over unless they are `named`."""
    path = files.reading(path)
    suffix = path.suffix.lower()
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise BranchworkError(f"{path} {problem}. Give the path of a data file.")
    if suffix not in SUFFIXES:
        raise BranchworkError(f"Cannot tell the format of {path}. Use one of {' '.join(SUFFIXES)}.")
    with limits.parsing(path, f"a {suffix} file"):
        if suffix in (".npz", *TORCH_SUFFIXES, *SHEET_SUFFIXES):
            limits.check_archive(path)
        if suffix in TEXT_SUFFIXES + SHEET_SUFFIXES:
            return tables.read(path, named)
        skipped = DERIVED - set(named)
        nodes = list(islice(_walk("", _load(path, suffix, skipped)), limits.ARRAYS + 1))
    limits.check(len(nodes), limits.ARRAYS, f"or more entries in {path}", "Stack the samples.")
    arrays = {name: node for name, node in nodes if node is not None and name not in skipped}
    limits.check_memory(sum(a.nbytes for a in arrays.values() if isinstance(a, np.ndarray)), path)
    if not arrays:
        raise BranchworkError(f"{path} holds no arrays of numbers. Save the data as plain arrays.")
    return {name: Entry(values) for name, values in arrays.items()}


def names_a_file(reference: str) -> bool:
    """Whether text has the form FILE or FILE:NAME."""
    return _has_suffix(reference) or _has_suffix(reference.rpartition(":")[0])


def open_named(reference: PathLike) -> Entries:
    """The arrays in FILE, or the one that FILE:NAME names."""
    path, _, name = str(reference).rpartition(":")
    if _has_suffix(reference) or not _has_suffix(path):
        return open_entries(reference)
    entries = open_entries(path, [name])
    if name not in entries:
        raise unknown(f"array in {path}:", name, entries)
    return {name: entries[name]}


def _has_suffix(path: PathLike) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def _load(path: Path, suffix: str, skipped: Collection[str]) -> Any:
    if suffix == ".npy":
        with path.open("rb") as stream:
            return _numpy(stream, path.stat().st_size, path, path.stem, 0)
    if suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            return {
                member.filename[:-4]: _member(archive, member, path)
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }
    if suffix in TORCH_SUFFIXES:
        return _torch(path)
    import h5py

    if suffix == ".mat" and not h5py.is_hdf5(path):
        return matlab.matrices(path, skipped)
    with h5py.File(path, "r") as file:
        return dict(_hdf5(file, path))


def _walk(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    """Each node of nested dicts and lists, with its array if it is one."""
    item = pickles.opened(item)
    if hasattr(item, "detach"):
        limits.check_memory(item.numel() * item.element_size(), repr(name))
        item = (item.float() if str(item.dtype) == "torch.bfloat16" else item).detach().numpy()
    elif isinstance(item, list) and item and all(isinstance(x, int | float) for x in item):
        item = np.array(item)
    numeric = isinstance(item, np.ndarray | LazyArray) and item.dtype.kind in "biufc"
    yield name, item if numeric else None
    if isinstance(item, Mapping):
        for key, value in item.items():
            yield from _walk(f"{name}/{key}" if name else str(key), value)
    elif isinstance(item, list | tuple):
        for index, value in enumerate(item):
            yield from _walk(f"{name}{index}", value)


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Any:
    offset = None
    if member.compress_type == zipfile.ZIP_STORED:
        # The content follows a header of 30 bytes, which ends with the lengths of two more fields.
        lengths = np.fromfile(path, "<u2", 2, offset=member.header_offset + 26)
        offset = member.header_offset + 30 + int(lengths.sum())
    with archive.open(member) as stream:
        return _numpy(stream, member.file_size, path, member.filename[:-4], offset)


def _numpy(stream: IO[bytes], size: int, path: Path, name: str, offset: int | None) -> Any:
    """One .npy stream of `size` bytes, whose header is checked before anything is allocated.

    A large array stays on disk if the stream lies there uncompressed, at `offset`.
    """
    form = np.lib.format
    first = form.read_magic(stream) == (1, 0)
    header = form.read_array_header_1_0 if first else form.read_array_header_2_0
    shape, fortran, dtype = header(stream)
    if not dtype.hasobject:
        if math.prod(shape) * dtype.itemsize > size:
            raise ValueError(f"an array of shape {shape} cannot fit in {size:,} bytes")
        if offset is not None and size > lazy.IN_MEMORY_BYTES:
            place = path.resolve(), dtype, "r", offset + stream.tell(), shape, "CF"[fortran]
            return LazyArray(path, name, dtype, lazy.whole(shape), partial(_read_mapped, place))
    limits.check_memory(size, path)
    if dtype.hasobject:
        return pickles.load(stream.read())
    stream.seek(0)
    return form.read_array(stream, allow_pickle=False)


def _read_mapped(place: tuple[Any, ...], keys: lazy.Keys) -> Any:
    """The map is dropped again, so that its pages do not pile up in memory."""
    return np.array(np.memmap(*place)[keys])


def _read_hdf5(path: Path, key: str, keys: lazy.Keys) -> Any:
    import h5py

    with h5py.File(path, "r") as file:
        return file[key][keys]


def _torch(path: Path) -> Any:
    try:
        import torch
    except ImportError:
        raise BranchworkError(
            f"Reading {path} needs PyTorch. Install it with: pip install 'branchwork[torch]'."
        ) from None
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise BranchworkError(
            f"{path} is damaged, or holds more than tensors, and loading that could run code. "
            "Save a dict of plain tensors instead."
        ) from None


def _hdf5(file: Any, path: Path) -> Iterator[tuple[str, LazyArray]]:
    """The arrays that lie in the file itself. `visit` follows no soft or external link."""
    import h5py

    keys: list[str] = []
    file.visit(lambda key: keys.append(key) or len(keys) > limits.ARRAYS or None)  # type: ignore[func-returns-value]
    limits.check(len(keys), limits.ARRAYS, f"or more entries in {path}", "Stack the samples.")
    for key in keys:
        item = file[key]
        if not isinstance(item, h5py.Dataset) or item.shape is None or key.startswith("#"):
            continue
        if item.external or item.is_virtual:
            raise BranchworkError(
                f"The array {key!r} in {path} points to other files, which are not followed. "
                "Copy its values into the file."
            )
        what, width = f"{key!r} in {path}", item.dtype.itemsize
        limits.check(math.prod(item.shape) * width, limits.DISK_BYTES, f"bytes in {what}")
        chunk = math.prod(item.chunks or ()) * width
        limits.check(chunk, limits.CHUNK_BYTES, f"bytes in a chunk of {what}", "Use smaller ones.")
        turned = path.suffix.lower() == ".mat" or "MATLAB_class" in item.attrs
        if not (turned and item.attrs.get("MATLAB_class") == b"char"):
            read = partial(_read_hdf5, path.resolve(), key)
            values = LazyArray(path, key, item.dtype, lazy.whole(item.shape), read)
            yield key, lazy.transposed(values, range(item.ndim)[:: -1 if turned else 1])
