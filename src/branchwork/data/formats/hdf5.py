"""The arrays in an HDF5 file, MATLAB's version 7.3 included. Other files are never followed."""

import contextlib
import math
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from branchwork.data import lazy, limits
from branchwork.data.formats import labelled
from branchwork.data.formats.entry import Entries, Entry, unread
from branchwork.data.lazy import LazyArray, Values
from branchwork.data.units import printable
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

MOST_HOPS = 16  # Soft links in a row, as in HDF5 itself.
MANY_ARRAYS = 500  # Above this, small arrays are read at once, not by opening the file for each.
MATLAB_NUMBERS = b"double", b"single", b"int", b"uint", b"logical"


def entries(path: Path, named: Collection[str]) -> Entries:
    """Return each array by its path, and those attributes of groups that are `named`."""
    with _opened(path) as file:
        items = dict(limits.walked(_walk(file, "", ()), path))
        arrays = {key: item for key, item in items.items() if isinstance(item, h5py.Dataset)}
        for key, item in arrays.items():
            _check(item, f"{key!r} in {path}")
        if not _is_netcdf(file):
            small = lazy.IN_MEMORY_BYTES // len(arrays) if len(arrays) > MANY_ARRAYS else 0
            found = {key: _entry(item, key, path, small) for key, item in arrays.items()}
            return found | dict(_others(items, named))
        if None in items.values():
            raise BranchworkError(f"{path} links to other files. Copy their values into it.")
    return labelled.netcdf_entries(path, "netcdf4")


def check_whole(path: Path) -> None:
    """Refuse a file that is unsafe to load whole: it is too large, or leads to other files."""
    with _opened(path) as file:
        items = dict(limits.walked(_walk(file, "", ()), path))
        if any(item is None for item in items.values()):
            raise BranchworkError(f"{path} links to other files. Copy their values into it.")
        arrays = {key: item for key, item in items.items() if isinstance(item, h5py.Dataset)}
        for key, item in arrays.items():
            _check(item, f"{key!r} in {path}")
        limits.check_expansion(sum(item.nbytes for item in arrays.values()), path)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        if "lock" not in str(error).replace("block", "") and "already open" not in str(error):
            raise
        raise BranchworkError(
            f"Another program is writing {path}, and has locked it. Wait until it has closed the "
            "file. If it crashed, clear the mark with: h5clear -s FILE"
        ) from None
    with file:
        yield file


def _walk(group: h5py.Group, prefix: str, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Each item under every name that it has. A link that leaves the file gives None."""
    for name in group:
        if not name.startswith("#"):  # MATLAB's own records
            yield prefix + name, (item := _followed(group, name))
            if isinstance(item, h5py.Group) and item not in (*above, group):
                yield from _walk(item, f"{prefix}{name}/", (*above, group))


def _followed(item: Any, name: str) -> Any:
    """Follow soft links one step at a time, since HDF5 would pass through external ones unasked."""
    steps, hops = [name], 0
    while steps:
        step = steps.pop(0)
        link = item.get(step, getlink=True) if isinstance(item, h5py.Group) else None
        if isinstance(link, h5py.HardLink):
            item = item[step]
        elif isinstance(link, h5py.SoftLink) and (hops := hops + 1) <= MOST_HOPS:
            item = item.file if link.path.startswith("/") else item
            steps[:0] = [part for part in link.path.split("/") if part not in ("", ".")]
        else:
            return None
    return item


def _check(item: h5py.Dataset, what: str) -> None:
    if item.external or item.is_virtual:
        raise BranchworkError(
            f"The array {what} points to other files, which are not followed. "
            "Copy its values into the file."
        )
    size, chunk = (math.prod(x or ()) * item.dtype.itemsize for x in (item.shape, item.chunks))
    limits.check_stored(size, chunk, what)


def _is_netcdf(file: h5py.File) -> bool:
    """Older NetCDF libraries mark only the dimensions."""
    tops = (_followed(file, name) for name in islice(file, MANY_ARRAYS))
    marked = (item is not None and "_Netcdf4Dimid" in item.attrs for item in tops)
    return "_NCProperties" in file.attrs or any(marked)


def _others(items: dict[str, Any], named: Collection[str]) -> Iterator[tuple[str, Entry]]:
    for key, item in items.items():
        if item is None:
            yield key, unread("a link to another file, or to nothing, which is not followed")
        elif isinstance(item, h5py.Group):
            for name in named:
                if name and name in item.attrs and f"{key}/{name}" not in items:
                    yield f"{key}/{name}", Entry(np.asarray(item.attrs[name]))


def _entry(item: h5py.Dataset, key: str, path: Path, small: int) -> Entry:
    """An array, which stays on disk unless it has at most `small` bytes."""
    names = set(item.attrs)
    kind = np.bytes_(item.attrs["MATLAB_class"]) if "MATLAB_class" in names else None
    if item.shape is None or "MATLAB_empty" in names:
        return unread("empty")
    if kind and not kind.startswith(MATLAB_NUMBERS):
        return unread(f"a MATLAB {printable(kind.decode())}, which is not read")
    if h5py.check_string_dtype(item.dtype) and item.size <= limits.TEXTS:
        return Entry(np.asarray(item.asstr(errors="replace")[()], dtype=object))
    if item.dtype.kind not in "biufc" and item.dtype.names not in labelled.COMPLEX_PAIRS:
        return unread()
    if missing := _missing_filter(item):
        remedy = "Install the usual ones with: pip install 'branchwork[hdf5]'"
        reason = f"compressed by the HDF5 filter {missing}. {remedy}"
        return Entry(np.broadcast_to(0.0, item.shape), passed_over=reason)
    read = partial(_read, path.resolve(), key)
    chunks = item.chunks if item.id.get_create_plist().get_nfilters() else ()
    values: Values = LazyArray(path, key, item.dtype, lazy.whole(item.shape), read, chunks)
    if item.nbytes <= small or not item.shape:
        values = np.asarray(item[()])
    values = labelled.decoded(values, item.attrs)
    step = -1 if kind or path.suffix.lower() == ".mat" else 1  # MATLAB stores the axes reversed.
    values = lazy.transposed(values, range(item.ndim)[::step])
    return Entry(values, labelled.unit_in(item.attrs), written=_written(item)[::step])


def _missing_filter(item: h5py.Dataset) -> str:
    """The name of a filter that the array needs, and that no installed library has."""
    properties = item.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            with contextlib.suppress(ImportError):
                import hdf5plugin  # noqa: F401 (It registers its filters.)
        if not h5py.h5z.filter_avail(code):
            return printable(name.decode(errors="replace")) or str(code)
    return ""


def _written(item: h5py.Dataset) -> tuple[Array, ...]:
    """For each axis, the indices at which every chunk was written. Empty if that is all."""
    if item.chunks is None:
        unwritten = item.size and not item.id.get_storage_size()
        return (np.empty(0, int),) * item.ndim if unwritten else ()
    grid = [-(-length // size) for length, size in zip(item.shape, item.chunks, strict=True)]
    if item.id.get_num_chunks() >= math.prod(grid):
        return ()
    corners: list[tuple[int, ...]] = []
    item.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    written = []
    for axis, column in enumerate(np.array(corners, int).reshape(-1, item.ndim).T):
        starts, counts = np.unique(column, return_counts=True)
        full = starts[counts == math.prod(grid) // grid[axis]]
        indices = (full[:, None] + np.arange(item.chunks[axis] * bool(len(full)))).ravel()
        written.append(indices[indices < item.shape[axis]])
    return tuple(written)


def _read(path: Path, key: str, keys: lazy.Keys) -> Array:
    with _opened(path) as file:
        return file[key][keys]
