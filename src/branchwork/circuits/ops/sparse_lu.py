"""Sparse LU solves by SciPy. The latest factors are kept for the tangents and adjoints to come.

SciPy never frees factors that are dropped on another thread than the one that made them, and JAX
calls from any of its threads. So each matrix belongs to one thread here, chosen by its content.
"""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.runtime import resources

KEPT_FACTORS = 64  # on each thread: enough for a batch between its forward and its backward pass
KEPT_ENTRIES = 2**25  # of older factors on all threads together, which is about 400 MB
PIVOT_THRESHOLD = 0.01  # A diagonal pivot may be this share of its column, which limits the fill.


def solve_stack(matrices: Sequence[Array], sides: Array, transpose: str = "N") -> Array:
    """Solve A x = b, or with `transpose="T"` Aᵀx = b, for (..., n, k) right-hand sides.

    `matrices` are the values, the rows and the columns, each (..., entries). The leading axes
    broadcast, and each distinct matrix is factorised once. A singular one gives NaN.
    """
    matrices, owners, jobs = np.broadcast_arrays(*matrices), _owners(os.getpid()), []
    stack = matrices[0].shape[:-1]
    result = sides + np.zeros((*stack, 1, 1))
    for at in np.ndindex(stack):
        served = tuple(k if count > 1 else slice(None) for k, count in zip(at, stack, strict=True))
        block, matrix = np.moveaxis(result[served], -2, 0), [x[at] for x in matrices]
        digest = hashlib.sha256(b"".join(x.tobytes() for x in matrix)).digest()
        thread, kept = owners[digest[0] % len(owners)]
        jobs.append(thread.submit(_solve, kept, (digest, len(block)), matrix, block, transpose))
    for job in jobs:
        job.result()
    return result


@cache
def _owners(process: int) -> list[tuple[ThreadPoolExecutor, dict]]:
    """Return the threads, each with its factors. A forked process needs threads of its own."""
    return [(ThreadPoolExecutor(1), {}) for _ in range(resources.threads())]


def _solve(kept: dict, key: Any, matrix: list[Array], block: Array, transpose: str) -> None:
    """Overwrite an (n, ...) block of right-hand sides with the solutions."""
    if key not in kept:
        room = KEPT_ENTRIES // resources.threads()
        while len(kept) >= KEPT_FACTORS or sum(x.nnz for x in kept.values() if x) > room:
            del kept[next(iter(kept))]
        kept[key] = _factorised(len(block), *matrix)
    flat = block.reshape(len(block), -1)
    block[...] = kept[key].solve(flat, transpose).reshape(block.shape) if kept[key] else np.nan


def _factorised(size: int, values: Array, rows: Array, columns: Array) -> Any:
    """Return the LU factors, or None. The ordering suits a mesh, whose pattern is symmetric."""
    from scipy.sparse import csc_array, linalg

    used = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < size)
    matrix = csc_array((values[used].astype(float), (rows[used], columns[used])), (size, size))
    order = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    try:
        finite = np.isfinite(matrix.data).all()
        return linalg.splu(matrix, diag_pivot_thresh=PIVOT_THRESHOLD, **order) if finite else None
    except RuntimeError:
        return None
