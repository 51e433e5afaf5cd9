"""Compressed arrays whose chunks span many samples, unpacked once into a temporary file.

Without that, every batch would unpack every chunk that it touches, and keep a sliver of each.
"""

import itertools
import math
import shutil
import tempfile
import threading
import weakref
from dataclasses import replace
from typing import IO, Any

import numpy as np

from branchwork.data import lazy
from branchwork.data.lazy import LazyArray, Values
from branchwork.numerics.arrays import Array

MOST_OF_FREE_DISK = 0.5


def unpacked_once(values: Values, batch: int) -> Values:
    """Make compressed samples cheap to read `batch` at a time, if the disk has room for that."""
    if not isinstance(values, LazyArray) or not values.chunks or values.chunk_shape[0] <= batch:
        return values
    if values.nbytes > MOST_OF_FREE_DISK * shutil.disk_usage(tempfile.gettempdir()).free:
        return values
    return replace(values, selection=lazy.whole(values.shape), read=_Unpacker(values), chunks=())


class _Unpacker:
    """Reads from the temporary file, which takes each slab of samples when it is first needed."""

    def __init__(self, values: LazyArray) -> None:
        self.values, self.block = values, _block(values)
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (It lives as long as this.)
        weakref.finalize(self, self.file.close)
        self.file.truncate(values.nbytes)
        self.slabs: set[int] = set()
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unpacker, (self.values,)

    def __call__(self, keys: lazy.Keys) -> Array:
        with self.lock:
            wanted = np.arange(len(self.values))[keys[0]] // self.block[0]
            for slab in sorted(set(wanted.tolist()) - self.slabs):
                self._unpack(slab)
                self.slabs.add(slab)
            return np.array(self._map()[keys])

    def _unpack(self, slab: int) -> None:
        steps = zip(self.values.shape[1:], self.block[1:], strict=True)
        for corner in itertools.product([slab * self.block[0]], *(range(0, *x) for x in steps)):
            keys = tuple(slice(k, k + size) for k, size in zip(corner, self.block, strict=True))
            self._map()[keys] = np.asarray(self.values.view(*keys))

    def _map(self) -> Array:
        """A new map each time, so that its pages do not pile up in memory."""
        return np.memmap(self.file, self.values.dtype, "r+", shape=self.values.shape)


def _block(values: LazyArray) -> list[int]:
    """As many whole chunks as make up a batch, added from the last axis backwards."""
    block = list(map(min, values.chunk_shape, values.shape))
    for axis in range(values.ndim - 1, 0, -1):
        block[axis] = min(values.shape[axis], block[axis] * lazy.batch_size(math.prod(block)))
    return block
