"""Named arrays written as .npy, .npz, HDF5, CSV, NetCDF or Zarr, a chunk of samples at a time."""

import contextlib
import csv
import io
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from branchwork.data.io import results
from branchwork.data.legend import Legend
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime import files

Chunks = Iterable[Mapping[str, Any]]
Create = Callable[[str, tuple[int, ...], Any], Any]
"""Makes an array to fill, from its name, shape and dtype."""

SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".csv")


def check_destination(path: files.PathLike, arrays: int = 1) -> Path:
    """Refuse a name that cannot hold so many `arrays`, before any work is spent on them."""
    suffix = Path(path).suffix.lower()
    if suffix in results.SUFFIXES:
        return results.check_destination(path)
    if suffix not in SUFFIXES:
        raise BranchworkError(
            f"Cannot write {path}. End the name in .npy, .npz, .h5, .csv, .nc or .zarr."
        )
    if suffix == ".npy" and arrays > 1:
        raise BranchworkError(f"{path} can hold one array, not {arrays}. Use .npz, .h5 or .csv.")
    return files.check_writable(path)


def write_results(
    path: files.PathLike,
    chunks: Chunks,
    count: int,
    points: Array | None = None,
    labels: Sequence[str] = (),
    legend: Legend | None = None,
    sample: str = "sample",
) -> None:
    """Write `count` samples, which arrive in order as dicts of arrays with samples first.

    The (q, d) `points` become an array of that name, or a CSV file's header; .npy leaves them out.
    `labels` name a CSV file's rows. NetCDF and Zarr hold those too, along the dimension `sample`,
    and the names and units in `legend`; their arrays are in memory until the end.
    """
    if Path(path).suffix.lower() in results.SUFFIXES:
        arrays: dict[str, Array] = {}
        fill(in_memory(arrays), chunks, count)
        where = np.zeros((1, 1)) if points is None else points
        results.write(path, results.labelled(arrays, where, legend or Legend(), labels, sample))
        return
    with files.atomic(check_destination(path)) as draft:
        if draft.suffix.lower() == ".csv":
            _write_csv(draft, chunks, points, labels)
        elif draft.suffix.lower() == ".npy":
            _write_npy(draft, chunks, count)
        else:
            with creating(draft) as create:
                fill(create, ({key(k): v for k, v in chunk.items()} for chunk in chunks), count)
                if points is not None:
                    fill(create, [{"points": points}], len(points))


def write_solution(path: Path, titles: Sequence[str], points: Array, values: Array) -> None:
    """Write one solution at (q, d) points. A CSV file has a row for each, under the `titles`."""
    with files.atomic(path) as draft:
        if path.suffix == ".csv":
            columns = np.column_stack([points, values]).T
            _write_csv(draft, [dict(zip(titles, columns, strict=True))], None, ())
        elif path.suffix == ".npy":
            np.save(draft, values)
        else:
            np.savez(draft, points=points, values=values)


@contextlib.contextmanager
def creating(path: Path) -> Iterator[Create]:
    """Make the arrays of an HDF5 file, or of an .npz file, which are in memory until the end."""
    if path.suffix.lower() == ".npz":
        arrays: dict[str, Any] = {}
        yield in_memory(arrays)
        with zipfile.ZipFile(path, "w") as archive:
            for name, values in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)
    else:
        import h5py

        with _Forgiving(path, "w+") as stream, h5py.File(stream, "w") as file:
            yield lambda *form: _Watched(file.create_dataset(*form), stream)
        stream.check()


class _Forgiving(io.FileIO):
    """A file that keeps a failed write for `check` to raise. HDF5 crashes if it meets one."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@dataclass(frozen=True)
class _Watched:
    """An HDF5 array that stops being filled as soon as the disk is full."""

    array: Any
    stream: _Forgiving

    def __setitem__(self, rows: slice, values: Any) -> None:
        self.array[rows] = values
        self.stream.check()


def in_memory(arrays: dict[str, Any]) -> Create:
    """Make arrays in a dict."""
    return lambda name, shape, dtype: arrays.setdefault(name, np.empty(shape, dtype))


def fill(create: Create, chunks: Chunks, count: int) -> None:
    """Make arrays of `count` rows, and copy the chunks into them."""
    arrays: dict[str, Any] = {}
    filled = 0
    for chunk in chunks:
        for name, values in chunk.items():
            if name not in arrays:
                arrays[name] = create(name, (count, *values.shape[1:]), values.dtype)
            arrays[name][filled : filled + len(values)] = values
        filled += len(values)
    if filled != count or not filled:
        raise BranchworkError(f"Got {filled} samples to save, and expected {count or 'some'}.")


def key(name: str) -> str:
    """Percent-encode a name, since a slash or a lone dot would mean a path to HDF5."""
    return quote(name, safe=" ()[]").replace(".", "%2E")


def _write_npy(path: Path, chunks: Chunks, count: int) -> None:
    form = np.lib.format
    with path.open("wb") as stream:
        for chunk in chunks:
            check_destination(path, len(chunk))
            (values,) = map(np.ascontiguousarray, chunk.values())
            if not stream.tell():
                shape = {"shape": (int(count), *values.shape[1:])}
                form.write_array_header_1_0(stream, form.header_data_from_array_1_0(values) | shape)
            stream.write(values.data)


def _write_csv(path: Path, chunks: Chunks, points: Array | None, labels: Sequence[str]) -> None:
    names = iter(labels)
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        for chunk in map(real_parts, chunks):
            if not stream.tell():
                titles = [t for name, v in chunk.items() for t in _titles(name, v.shape, points)]
                writer.writerow(map(as_cell, ["sample"] * bool(labels) + titles))
            for row in np.hstack([np.reshape(v, (len(v), -1)) for v in chunk.values()]):
                writer.writerow(([as_cell(next(names))] if labels else []) + row.tolist())


def real_parts(chunk: Mapping[str, Array]) -> dict[str, Array]:
    """Split complex arrays into `name_real` and `name_imag`, as a spreadsheet needs."""
    arrays: dict[str, Array] = {}
    for name, x in chunk.items():
        parts = {"_real": x.real, "_imag": x.imag} if np.iscomplexobj(x) else {"": x}
        arrays |= {name + suffix: part for suffix, part in parts.items()}
    return arrays


def _titles(name: str, shape: tuple[int, ...], points: Array | None) -> list[str]:
    """Titles that `read` takes back: `u(0.5)` at points, and `u1(0.5)` for a component."""
    size = math.prod(shape[1:])
    if len(shape) == 1 or points is None or points.ndim != 2 or size % len(points):
        return [name] if size == 1 else [f"{name}_{k}" for k in range(size)]
    parts = [""] if size == len(points) else range(1, size // len(points) + 1)
    places = (" ".join(f"{x:.15g}" for x in point) for point in points)
    return [f"{name}{part}({place})" for place in places for part in parts]


def as_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value
