"""The arrays in a file, by name, whatever its format."""

import math
import pickle
import zipfile
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from branchwork.data import lazy, limits
from branchwork.data.formats import labelled, matlab, pickles, stacking
from branchwork.data.formats.entry import Entries, Entry, listing, unread
from branchwork.data.lazy import LazyArray
from branchwork.data.tables import columns as tables
from branchwork.data.tables.cells import SHEET_SUFFIXES, TEXT_SUFFIXES
from branchwork.errors import BranchworkError, unknown
from branchwork.runtime import files
from branchwork.runtime.files import PathLike

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".cdf")
TORCH_SUFFIXES = (".pt", ".pth")
TABLE_SUFFIXES = TEXT_SUFFIXES + SHEET_SUFFIXES
SUFFIXES = (".npy", ".npz", ".mat", *HDF5_SUFFIXES, ".zarr", *TORCH_SUFFIXES, *TABLE_SUFFIXES)
HDF5_MARK = b"\x89HDF"
DERIVED = frozenset({"a_smooth", "a_smooth_x", "a_x", "Kcoeff", "Kcoeff_x", "Kcoeff_y"})
"""Large arrays in the FNO paper's files that only restate the input."""

Source = Any
"""The path of a file or of a Zarr store, or an `xarray.Dataset`."""


def path_of(source: Source) -> Path:
    """Return what messages call a source."""
    if labelled.is_xarray(source):
        return Path("the xarray.Dataset")
    try:
        return Path(source)
    except TypeError:
        raise BranchworkError(
            f"Got {type(source).__name__} to read. Give a path or an xarray.Dataset, and give "
            "arrays to `Dataset`."
        ) from None


def open_entries(source: Source, named: Collection[str] = ()) -> Entries:
    """Return what a file holds, with the arrays stacked where it has one for each sample.

    NetCDF, HDF5 and Zarr are known by their content, and other formats by their suffix. The arrays
    in `DERIVED` are passed over unless they are `named`.
    """
    path = path_of(source)
    if labelled.is_xarray(source):
        return labelled.dataset_entries(source, path)
    if not files.reading(path).is_file() and not labelled.is_zarr(path):
        problem = "is not a file" if path.exists() else "does not exist"
        raise BranchworkError(f"{path} {problem}. Give the path of a data file.")
    skipped = DERIVED - set(named)
    with limits.parsing(path, f"a {path.suffix.lower()} file" if path.suffix else "data"):
        entries = _by_content(path, named) or _by_suffix(path, named, skipped)
    if any(entry.tabular for entry in entries.values()):
        return entries
    if not any(e.values.size and e.values.dtype.kind in "biufc" for e in entries.values()):
        held = f", only {listing(entries)}" if entries else ""
        raise BranchworkError(f"{path} holds no arrays of numbers{held}. Save plain arrays.")
    entries |= {name: unread("it restates the input") for name in skipped & entries.keys()}
    return stacking.stacked(entries, named)


def names_a_file(reference: str) -> bool:
    """Return whether text has the form FILE or FILE:NAME."""
    return _has_suffix(reference) or _has_suffix(reference.rpartition(":")[0])


def open_named(reference: PathLike) -> Entries:
    """Return the arrays in FILE, or the one that FILE:NAME names."""
    path, _, name = str(reference).rpartition(":")
    if _has_suffix(reference) or not _has_suffix(path):
        return open_entries(reference)
    entries = open_entries(path, [name])
    if name not in entries:
        raise unknown(f"array in {path}:", name, entries)
    return {name: entries[name]}


def _has_suffix(path: PathLike) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def _by_content(path: Path, named: Collection[str]) -> Entries:
    if path.is_dir():
        return labelled.zarr_entries(path)
    with path.open("rb") as stream:
        mark = stream.read(4)
    if mark in labelled.NETCDF3_ENGINES:
        return labelled.netcdf_entries(path, labelled.NETCDF3_ENGINES[mark])
    if mark != HDF5_MARK and path.suffix.lower() not in (".mat", *HDF5_SUFFIXES):
        return {}
    from branchwork.data.formats import hdf5

    older = path.suffix.lower() == ".mat" and not hdf5.h5py.is_hdf5(path)
    return {} if older else hdf5.entries(path, named)


def _by_suffix(path: Path, named: Collection[str], skipped: Collection[str]) -> Entries:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise BranchworkError(f"Cannot tell the format of {path}. Use one of {' '.join(SUFFIXES)}.")
    if suffix in (".npz", *TORCH_SUFFIXES, *SHEET_SUFFIXES):
        limits.check_archive(path)
    if suffix in TABLE_SUFFIXES:
        return tables.read(path, named)
    nodes = limits.walked(_walk("", _load(path, suffix, skipped)), path)
    entries = {name: entry for name, entry in nodes if entry}
    held = (entry.values for entry in entries.values() if isinstance(entry.values, np.ndarray))
    limits.check_memory(sum(values.nbytes for values in held), path)
    return entries


def _load(path: Path, suffix: str, skipped: Collection[str]) -> Any:
    if suffix == ".npy":
        with path.open("rb") as stream:
            return _numpy(stream, path.stat().st_size, path, path.stem, 0)
    if suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            members = (x for x in archive.infolist() if x.filename.endswith(".npy"))
            return {x.filename[:-4]: _member(archive, x, path) for x in members}
    if suffix in TORCH_SUFFIXES:
        return _torch(path)
    return matlab.matrices(path, skipped) if suffix == ".mat" else {}


def _walk(name: str, item: Any) -> Iterator[tuple[str, Entry | None]]:
    """Each node of nested dicts and lists, with its entry if it is a leaf."""
    item = pickles.opened(item)
    if hasattr(item, "detach"):
        limits.check_memory(item.numel() * item.element_size(), repr(name))
        item = (item.float() if str(item.dtype) == "torch.bfloat16" else item).numpy(force=True)
    elif isinstance(item, list) and item and all(isinstance(x, int | float) for x in item):
        item = np.array(item)
    elif isinstance(item, list) and item and all(isinstance(x, str) for x in item):
        item = np.array(item, dtype=object)
    if isinstance(item, Mapping | list | tuple):
        yield name, None
        keyed = isinstance(item, Mapping)
        for key, value in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from _walk(f"{name}/{key}" if name and keyed else f"{name}{key}", value)
    elif isinstance(item, int | float | str):
        yield name, Entry(np.array(item, dtype=object if isinstance(item, str) else float))
    elif isinstance(item, np.ndarray | LazyArray) and item.dtype.kind in "biufcSUO":
        yield name, Entry(item)
    else:
        yield name, item if isinstance(item, Entry) else unread()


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


def _torch(path: Path) -> Any:
    torch = labelled.library("torch", f"Reading {path} needs PyTorch", "torch")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise BranchworkError(
            f"{path} is damaged, or holds more than tensors, and loading that could run code. "
            "Save a dict of plain tensors instead."
        ) from None
