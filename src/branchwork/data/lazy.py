"""Arrays that stay in their file until their values are asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.numerics.arrays import Array
from branchwork.runtime import resources

Selection = int | range | Array
Keys = tuple[Any, ...]
"""An increasing slice for each axis. One axis may have an increasing index array instead."""

IN_MEMORY_BYTES = 2**28  # More than this stays on disk, if its format allows.
BATCH_VALUES = 2**23  # 64 MB in float64: more than in memory, as each read opens the file


@dataclass(frozen=True, eq=False)
class LazyArray:
    """A `LazyArray` is part of an array on disk. Indexing reads it, and `view` does not.

    Attributes:
        path: The file, for messages.
        key: The array's name in the file.
        selection: One entry for each axis of the whole array.
        read: Gives the whole array's values at `Keys`.
        chunks: The shape of the blocks that are unpacked as a whole, if the array is compressed.
    """

    path: Path
    key: str
    dtype: np.dtype[Any]
    selection: tuple[Selection, ...]
    read: Callable[[Keys], Array]
    chunks: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape of the selected part."""
        return tuple(len(part) for part in self.selection if not isinstance(part, int))

    @property
    def ndim(self) -> int:
        """Return the number of axes of the selected part."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """Return the number of selected values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Return the bytes that the selected values would take in memory."""
        return self.size * self.dtype.itemsize

    @property
    def rows(self) -> Array:
        """Return where in the file each entry of the first axis lies."""
        return np.asarray(next(part for part in self.selection if not isinstance(part, int)))

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """Return the lengths of a chunk along the axes of the selected part."""
        pairs = zip(self.chunks, self.selection, strict=False)
        return tuple(length for length, part in pairs if not isinstance(part, int))

    def __len__(self) -> int:
        return self.shape[0]

    def view(self, *keys: Any) -> LazyArray:
        """Index the leading axes by integers or slices, and at most one by an index array."""
        remaining = iter(keys)
        selection = (
            part if isinstance(part, int) else _narrow(part, next(remaining, slice(None)))
            for part in self.selection
        )
        return replace(self, selection=tuple(selection))

    def __getitem__(self, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if first is Ellipsis or first is None:
            return np.asarray(self)[key]
        values = np.asarray(self.view(first))
        return values[(*[slice(None)] * (values.ndim == self.ndim), *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        limits.check_memory(self.nbytes, f"{self.key!r} in {self.path}")
        if self.size == 0:
            return np.empty(self.shape, dtype or self.dtype)
        steps = [_ascending(part) for part in self.selection]
        with limits.parsing(self.path, f"a {self.path.suffix} file"):
            values = np.asarray(self.read(tuple(key for key, _ in steps)))
        for axis, (_, order) in enumerate(steps):
            values = values[(*[slice(None)] * axis, order)]
        return np.asarray(values.reshape(self.shape), dtype, order="C")


Values = Array | LazyArray


def batch_size(values_per_sample: int) -> int:
    """Return how many samples to read from disk at a time."""
    return resources.batch_size(values_per_sample, BATCH_VALUES)


def whole(shape: Sequence[int]) -> tuple[range, ...]:
    """Return the selection of everything."""
    return tuple(map(range, shape))


def view(values: Values, *keys: Any) -> Values:
    """Return `values[keys]`, which stays on disk if `values` is there."""
    return values.view(*keys) if isinstance(values, LazyArray) else values[keys]


def transposed(values: Values, axes: Sequence[int]) -> Values:
    """Return `values.transpose(axes)`, which stays on disk if `values` is there."""
    if list(axes) == sorted(axes):
        return values
    if not isinstance(values, LazyArray):
        return values.transpose(axes)
    return replace(
        values,
        selection=whole([values.shape[k] for k in axes]),
        read=partial(_read_transposed, values, tuple(axes)),
        chunks=tuple(values.chunk_shape[k] for k in axes if values.chunks),
    )


def by_sample(values: Values, change: Callable[[Array], Array]) -> Values:
    """Apply a `change` that treats each sample alone. Values on disk are changed when read."""
    if not isinstance(values, LazyArray):
        return change(values)
    form = change(np.zeros((0, *values.shape[1:]), values.dtype))
    return replace(
        values,
        dtype=form.dtype,
        selection=whole((len(values), *form.shape[1:])),
        read=partial(_read_changed, values, change),
        chunks=(values.chunk_shape[0], *form.shape[1:]) if values.chunks else (),
    )


def reshaped(values: Values, shape: tuple[int, ...]) -> Values:
    """Return the samples, each in another `shape`."""
    return values if values.shape[1:] == shape else by_sample(values, partial(_reshape, shape))


def stacked(arrays: Sequence[Values], key: str = "") -> Values:
    """Return `numpy.stack(arrays)`, which stays on disk if the first array is there."""
    if not isinstance(first := arrays[0], LazyArray):
        return np.stack([np.asarray(x) for x in arrays])
    dtype, selection = (
        np.result_type(*{x.dtype for x in arrays}),
        whole((len(arrays), *first.shape)),
    )
    return LazyArray(first.path, key or first.key, dtype, selection, partial(_read_stacked, arrays))


def _read_stacked(arrays: Sequence[Values], keys: Keys) -> Array:
    rows = np.arange(len(arrays))[keys[0]]
    return np.stack([np.asarray(view(arrays[row], *keys[1:])) for row in rows])


def _reshape(shape: tuple[int, ...], values: Array) -> Array:
    return values.reshape(len(values), *shape)


def _read_transposed(values: LazyArray, axes: tuple[int, ...], keys: Keys) -> Array:
    return np.asarray(values.view(*(keys[k] for k in np.argsort(axes)))).transpose(axes)


def _read_changed(values: LazyArray, change: Callable[[Array], Array], keys: Keys) -> Array:
    return change(np.asarray(values.view(keys[0])))[:, *keys[1:]]


def _narrow(part: range | Array, key: Any) -> Selection:
    if isinstance(key, slice):
        return part[key]
    return int(part[key]) if isinstance(key, int | np.integer) else np.asarray(part)[key]


def _ascending(part: Selection) -> tuple[Any, Any]:
    """The increasing index that HDF5 needs, and the index that restores the order asked for."""
    if isinstance(part, int):
        part = range(part, part + 1)
    if isinstance(part, range):
        order = slice(None, None, 1 if part.step > 0 else -1)
        return slice(part[order].start, part[order].stop, abs(part.step)), order
    distinct, inverse = np.unique(part, return_inverse=True)
    unbroken = distinct[-1] - distinct[0] < len(distinct)  # A slice is read far faster.
    return slice(int(distinct[0]), int(distinct[-1]) + 1) if unbroken else distinct, inverse
