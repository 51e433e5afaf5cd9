"""Nodes for meshes: the segment sum, which assembles, and the sparse linear solve.

Both ignore an entry whose index is out of range, so that meshes can be padded to one size.
"""

import hashlib
import math
import threading
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op, Varying, for_each_sample
from branchwork.circuits.ops.shapes import Size, require

SOLVE_COST = 200  # elementwise operations for each entry of the matrix, as on a 2D mesh
# The latest LU factors are kept, since tangents and adjoints solve with the same matrices again.
KEPT_FACTORS, KEPT_ENTRIES = 64, 2**25  # at most so many, in about 400 MB
PIVOT_THRESHOLD = 0.01  # A diagonal pivot may be this share of its column, which limits the fill.

_factors: dict[Any, Any] = {}
_lock = threading.Lock()


def _segment_sum(xp: Any, x: Any, index: Any, count: int) -> Any:
    from scipy import sparse

    kept, rest = np.flatnonzero((index >= 0) & (index < count)), x.shape[index.ndim :]
    matrix = sparse.coo_array((np.ones(len(kept)), (index.flat[kept], kept)), (count, index.size))
    return (matrix @ x.reshape(index.size, math.prod(rest))).reshape(count, *rest)


def _batched_segment_sum(node: Any, varying: Varying) -> Function:
    """One sum for the whole batch, in which each sample has segments of its own."""
    count = node.attrs["count"]

    def step(*args: Any) -> Any:
        x, index = for_each_sample(args, varying)
        moved = np.where(
            (index >= 0) & (index < count), (index.T + count * np.arange(len(x))).T, -1
        )
        return _segment_sum(np, x, moved, len(x) * count).reshape(len(x), *node.shape)

    return step


def _jax_segment_sum(xp: Any, x: Any, index: Any, count: int) -> Any:
    from jax.ops import segment_sum

    return segment_sum(x.reshape(index.size, *x.shape[index.ndim :]), index.ravel(), count)


def _onnx_segment_sum(xp: Any, x: Any, index: Any, count: int) -> Any:
    """Entries that are out of range go to one more segment, which is cut off."""
    index = xp.where(index > -1, xp.minimum(index, count), count)
    index = xp.broadcast_to(
        index.reshape(index.shape + (1,) * (x.ndim - (k := index.ndim))), x.shape
    )
    flat = (math.prod(x.shape[:k]), *x.shape[k:])
    zeros = xp.for_each_sample(xp.broadcast_to(0.0, (count + 1, *flat[1:])))
    index, x = (xp.for_each_sample(a.reshape(flat)) for a in (index, x.astype(float)))
    return zeros.then("ScatterElements", zeros.shape, index, x, axis=1, reduction="add")[:count]


def _factorised(values: Any, rows: Any, columns: Any, size: int) -> Any:
    """Return the matrix's sparse LU factors, or None if it is singular or not finite."""
    from scipy.sparse import csc_array, linalg

    content = b"".join(x.tobytes() for x in (values, rows, columns))
    key = size, len(values), hashlib.sha256(content).digest()
    if (factors := _factors.get(key)) is not None or not np.isfinite(values).all():
        return factors
    kept = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < size)
    matrix = csc_array((values[kept].astype(float), (rows[kept], columns[kept])), (size, size))
    try:
        factors = linalg.splu(
            matrix, "MMD_AT_PLUS_A", PIVOT_THRESHOLD, options={"SymmetricMode": True}
        )
    except RuntimeError:
        return None
    with _lock:
        while len(_factors) >= KEPT_FACTORS or sum(x.nnz for x in _factors.values()) > KEPT_ENTRIES:
            del _factors[next(iter(_factors))]
        _factors[key] = factors
    return factors


def _solve_stack(values: Any, rows: Any, columns: Any, sides: Any, transpose: str = "N") -> Any:
    """Solve with (..., entries) matrices for (..., n, k) sides. The leading axes broadcast."""
    matrices = np.broadcast_arrays(values, rows, columns)
    stack = matrices[0].shape[:-1]
    result = sides + np.zeros((*stack, 1, 1))
    for at in np.ndindex(stack):
        served = tuple(k if count > 1 else slice(None) for k, count in zip(at, stack, strict=True))
        block = np.moveaxis(result[served], -2, 0)
        factors = _factorised(*(x[at] for x in matrices), len(block))  # type: ignore[call-arg]
        flat = block.reshape(len(block), -1)
        block[...] = factors.solve(flat, transpose).reshape(block.shape) if factors else np.nan
    return result


def _solve(xp: Any, values: Any, rows: Any, columns: Any, side: Any) -> Any:
    matrix = values.ravel(), rows.ravel(), columns.ravel()
    return _solve_stack(*matrix, side.reshape(len(side), -1)).reshape(side.shape)


def _batched_solve(node: Any, varying: Varying) -> Function:
    def step(*args: Any) -> Any:
        *matrix, sides = (a if v else a[None] for a, v in zip(args, varying, strict=True))
        matrix, sides = [a.reshape(len(a), -1) for a in matrix], sides.reshape(*sides.shape[:2], -1)
        return _solve_stack(*matrix, sides).reshape(-1, *node.shape)  # type: ignore[call-arg]

    return step


def _jax_solve(xp: Any, values: Any, rows: Any, columns: Any, side: Any) -> Any:
    """SciPy solves on the host. JAX differentiates A x = b implicitly, by solves with A and Aᵀ."""
    import jax
    from jax.experimental.buffer_callback import buffer_callback

    dtype, size = xp.result_type(float, values, side), len(side)
    values, rows, columns = values.ravel().astype(dtype), rows.ravel(), columns.ravel()
    values = xp.where((columns >= 0) & (columns < size), values, 0)

    def product(x: Any) -> Any:
        return _jax_segment_sum(xp, values[:, None] * x.take(columns, 0, mode="clip"), rows, size)

    def solve(transpose: str, _: Any, sides: Any) -> Any:
        def on_host(*args: Any) -> Any:
            a, b, i, j = map(np.ascontiguousarray, args)
            x = _solve_stack(a.view(dtype)[..., 0], i, j, b.view(dtype)[..., 0], transpose)
            return np.ascontiguousarray(x, dtype)[..., None].view(np.uint8)

        def in_place(_: Any, result: Any, *args: Any) -> None:
            np.asarray(result)[...] = on_host(*args)

        # Numbers cross as bytes: the callback's thread may have float64 off, and would round them.
        a, b = (jax.lax.bitcast_convert_type(x, xp.uint8) for x in (values, sides))
        # On the CPU, `pure_callback` waits for a free thread to copy its arguments, and can hang.
        cpu = buffer_callback(in_place, b, vmap_method="expand_dims")
        other = partial(jax.pure_callback, on_host, jax.typeof(b), vmap_method="expand_dims")
        x = jax.lax.platform_dependent(a, b, rows, columns, cpu=cpu, default=other)
        return jax.lax.bitcast_convert_type(x, dtype)

    sides = side.reshape(size, -1).astype(dtype)
    return jax.lax.custom_linear_solve(product, sides, *(partial(solve, t) for t in "NT")).reshape(
        side.shape
    )


OPS = {
    "segment_sum": Op(
        lambda x, index, count: require(x[: len(index)] == index != (), (count, *x[len(index) :])),
        _segment_sum,
        {"count": Size},
        cost=lambda node: node.size + 4 * node.args[0].size,  # Scattered writes miss the cache.
        batched=_batched_segment_sum,
        jax=_jax_segment_sum,
        onnx=_onnx_segment_sum,
    ),
    "solve": Op(
        lambda values, rows, columns, b: require(values == rows == columns and all((rows, b)), b),
        _solve,
        cost=lambda node: SOLVE_COST * (node.args[0].size + node.size),
        batched=_batched_solve,
        jax=_jax_solve,
        onnx="ONNX has no sparse factorisation",
    ),
}
