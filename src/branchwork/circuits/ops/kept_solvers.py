"""Sparse solves on the host. The latest solvers are kept for the tangents and adjoints to come."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xxhash

from branchwork.numerics.arrays import Array
from branchwork.runtime import resources

KEPT_SOLVERS = 128  # enough for a batch between its forward and its backward pass
KEPT_ENTRIES = 2**25  # of older solvers together, which is about 400 MB
TOLERANCES = {4: 1e-5, 8: 1e-8}  # of an iteration, by the bytes of the matrix's numbers

_lock, _kept = threading.Lock(), dict[Any, tuple[Any, int]]()


def solve_one(matrix: Sequence[Array], sides: Array, transpose: bool, kept: int) -> Array:
    """Solve A x = b, or Aᵀx = b, for (n, k) sides. At most `kept` solvers stay in memory.

    `matrix` is the values, their rows and columns, which broadcast against them, and an (n / b, b)
    addition to the diagonal, for nodes of b unknowns. A singular one gives NaN.
    """
    key = tuple((x.shape, x.dtype, xxhash.xxh3_128_digest(np.ravel(x).data)) for x in matrix)
    with _lock:
        found = _kept.get(key)
        while not found and _kept and (len(_kept) >= kept or _entries() > KEPT_ENTRIES):
            del _kept[next(iter(_kept))]
    if not found:
        found = _solver(*matrix)
        with _lock:
            _kept[key] = found
    return np.asarray(found[0](np.asarray(sides, float), transpose))


def solve_stack(matrices: Sequence[Array], sides: Array, transpose: bool = False) -> Array:
    """Apply `solve_one` along some leading axes, which all arrays have and which broadcast."""
    stack = np.broadcast_shapes(*(x.shape[: sides.ndim - 2] for x in matrices))
    matrices = [np.broadcast_to(x, stack + x.shape[len(stack) :]) for x in matrices]
    result = sides + np.zeros((*stack, 1, 1))

    def solve(at: tuple[int, ...]) -> None:
        served = tuple(k if count > 1 else slice(None) for k, count in zip(at, stack, strict=True))
        block, matrix = np.moveaxis(result[served], -2, 0), [x[at] for x in matrices]
        found = solve_one(matrix, block.reshape(len(block), -1), transpose, KEPT_SOLVERS)
        block[...] = found.reshape(block.shape)

    places = list(np.ndindex(stack))
    with ThreadPoolExecutor(resources.threads() if places[1:] else 1) as pool:
        list((pool.map if places[1:] else map)(solve, places))
    return result


def _entries() -> int:
    return sum(entries for _, entries in _kept.values())


def _solver(values: Array, rows: Array, columns: Array, diagonal: Array) -> tuple[Any, int]:
    from scipy.sparse import csr_array

    from branchwork.numerics.sparse_solvers import solver_of

    size, count = diagonal.size, values.size
    data, places = np.empty(count + size), np.empty((2, count + size), np.int32)
    own = np.arange(size)
    for whole, x, rest in (
        (data, values, diagonal),
        (places[0], rows, own),
        (places[1], columns, own),
    ):
        whole[:count].reshape(values.shape)[...], whole[count:] = x, rest.ravel()
    if any(x.min() < 0 or x.max() >= size for x in (rows, columns)):
        used = ((places >= 0) & (places < size)).all(axis=0)
        data, places = data[used], places[:, used]
    matrix = csr_array((data, tuple(places)), (size, size))
    return solver_of(matrix, diagonal.shape[1], TOLERANCES.get(values.itemsize, TOLERANCES[4]))
