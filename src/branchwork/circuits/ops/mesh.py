"""Nodes for meshes: the segment sum, which assembles, and the sparse linear solve.

Both ignore an entry whose index is out of range, so that meshes can be padded to one size.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op, Varying, for_each_sample
from branchwork.circuits.ops.kept_solvers import solve_one, solve_stack
from branchwork.circuits.ops.krylov import bicgstab
from branchwork.circuits.ops.shapes import Shape, Size, require

SOLVE_COST = 200  # elementwise operations for each entry of the matrix, as on a 2D mesh
FEW_SOLVERS = 2  # NumPy takes no adjoints, so it keeps a solver only for a second side.
FEW_COLUMNS = 8  # Up to here, summing column by column is quicker than making a sparse matrix.
ONNX_STEPS = 20_000  # A solve in ONNX gives NaN after this many steps of BiCGStab.
ONNX_TOLERANCE = 1e-10  # It aims at this relative error.


def _segment_sum(xp: Any, x: Any, index: Any, count: int) -> Any:
    """Entries that are out of range go to one more segment, which is cut off."""
    rest = x.shape[index.ndim :]
    x, index = x.reshape(index.size, math.prod(rest)), index.ravel()
    if index.min(initial=0) < 0 or index.max(initial=0) > count:
        index = np.where((index < 0) | (index > count), count, index)
    if 0 < x.shape[1] <= FEW_COLUMNS:
        sums = np.array([np.bincount(index, column, count + 1)[:count] for column in x.T]).T
    else:
        from scipy.sparse import coo_array

        places = index, np.arange(len(x))
        sums = (coo_array((np.ones(len(x)), places), (count + 1, len(x))) @ x)[:count]
    return sums.reshape(count, *rest)


def _batched_segment_sum(node: Any, varying: Varying) -> Function:
    """One sum for the whole batch, in which each sample has segments of its own."""
    count = node.attrs["count"]

    def step(*args: Any) -> Any:
        x, index = for_each_sample(args, varying)
        moved = (index.T + count * np.arange(len(x))).T
        moved[(index < 0) | (index >= count)] = -1
        return _segment_sum(np, x, moved, len(x) * count).reshape(len(x), *node.shape)

    return step


def _jax_segment_sum(xp: Any, x: Any, index: Any, count: int) -> Any:
    from jax.ops import segment_sum

    return segment_sum(x.reshape(index.size, *x.shape[index.ndim :]), index.ravel(), count)


def _onnx_segment_sum(xp: Any, x: Any, index: Any, count: int) -> Any:
    index, k = xp.where(index > -1, xp.minimum(index, count), count), index.ndim
    index = xp.broadcast_to(index.reshape(index.shape + (1,) * (x.ndim - k)), x.shape)
    flat = (math.prod(x.shape[:k]), *x.shape[k:])
    zeros = xp.for_each_sample(xp.broadcast_to(0.0, (count + 1, *flat[1:])))
    index, x = (xp.for_each_sample(a.reshape(flat)) for a in (index, x.astype(float)))
    return zeros.then("ScatterElements", zeros.shape, index, x, axis=1, reduction="add")[:count]


def _solve(xp: Any, values: Any, rows: Any, columns: Any, side: Any) -> Any:
    matrix = values, rows, columns, xp.zeros((len(side), 1))
    return _solved(xp, matrix, side.reshape(len(side), -1)).reshape(side.shape)


def _element_solve(
    xp: Any, local: Any, cells: Any, diagonal: Any, side: Any, kept: int = FEW_SOLVERS
) -> Any:
    """Number the b unknowns of each node in turn, and put the long axis of cells last."""
    numbers = cells.T[:, None] * side.shape[1] + xp.arange(side.shape[1], dtype="int32")[:, None]
    matrix = (
        local.transpose(1, 2, 3, 4, 0),
        numbers[:, :, None, None],
        numbers[None, None],
        diagonal,
    )
    return _solved(xp, matrix, side.reshape(-1, 1), kept).reshape(side.shape)


def _solved(xp: Any, matrix: tuple[Any, ...], sides: Any, kept: int = FEW_SOLVERS) -> Any:
    return solve_one(matrix, sides, False, kept) if xp is np else _in_jax(xp, sides, *matrix)


def _batched_solve(node: Any, varying: Varying) -> Function:
    def step(*args: Any) -> Any:
        *matrix, sides = (a if v else a[None] for a, v in zip(args, varying, strict=True))
        matrix.append(np.zeros((1, node.shape[0], 1)))
        return solve_stack(matrix, sides.reshape(*sides.shape[:2], -1)).reshape(-1, *node.shape)

    return step


def _batched_element_solve(node: Any, varying: Varying) -> Function:
    """Each sample's solver is kept until the whole batch comes with its second sides."""

    def step(*args: Any) -> Any:
        each = for_each_sample(args, varying)
        solve = partial(_element_solve, np, kept=FEW_SOLVERS * len(each[0]))
        return np.stack(list(map(solve, *each)))

    return step


def _in_jax(xp: Any, sides: Any, values: Any, rows: Any, columns: Any, diagonal: Any) -> Any:
    """SciPy solves on the host. JAX differentiates A x = b implicitly, by solves with A and Aᵀ."""
    import jax
    from jax.experimental.buffer_callback import buffer_callback

    dtype, size = xp.result_type(float, values, sides), len(sides)
    values, diagonal = values.astype(dtype), diagonal.astype(dtype)
    within_rows = tuple(k for k, count in enumerate(rows.shape) if count == 1)

    def product(x: Any) -> Any:
        taken = x.at[columns].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        terms = (values[..., None] * taken).sum(within_rows, keepdims=True)
        return _jax_segment_sum(xp, terms, rows, size) + diagonal.reshape(-1, 1) * x

    def solve(transpose: bool, _: Any, sides: Any) -> Any:
        def on_host(*args: Any) -> Any:
            a, d, b = (np.ascontiguousarray(x).view(dtype)[..., 0] for x in args[:3])
            x = solve_stack([a, *map(np.asarray, args[3:]), d], b, transpose)
            return np.ascontiguousarray(x, dtype)[..., None].view(np.uint8)

        def in_place(_: Any, result: Any, *args: Any) -> None:
            np.asarray(result)[...] = on_host(*args)

        # Numbers cross as bytes: the callback's thread may have float64 off, and would round them.
        a, d, b = (jax.lax.bitcast_convert_type(x, xp.uint8) for x in (values, diagonal, sides))
        # On the CPU, `pure_callback` waits for a free thread to copy its arguments, and can hang.
        cpu = buffer_callback(in_place, b, vmap_method="expand_dims")
        other = partial(jax.pure_callback, on_host, jax.typeof(b), vmap_method="expand_dims")
        x = jax.lax.platform_dependent(a, d, b, rows, columns, cpu=cpu, default=other)
        return jax.lax.bitcast_convert_type(x, dtype)

    solvers = (partial(solve, transpose) for transpose in (False, True))
    return jax.lax.custom_linear_solve(product, sides.astype(dtype), *solvers)


def _jacobi_bicgstab(
    xp: Any, values: Any, rows: Any, columns: Any, diagonal: Any, side: Any
) -> Any:
    """ONNX has no sparse factorisation, so it solves by BiCGStab with Jacobi's preconditioner.

    The `values` (..., m) lie in the `rows` (...) and in the `columns`, which broadcast to them.
    The `diagonal`, which is added, and the `side` are vectors.
    """
    size, nearest = len(side), xp.clip(columns, 0, len(side) - 1)
    values = xp.where(xp.abs(columns - nearest) > 0, 0.0, values)

    def row_sums(terms: Any) -> Any:
        return _onnx_segment_sum(xp, terms.sum(rows.ndim), rows, size)

    apart = xp.abs(columns - rows.reshape((*rows.shape, 1)))
    pivots = diagonal + row_sums(xp.where(apart > 0, 0.0, values))
    scales = 1 / xp.where(xp.abs(pivots) > 0, pivots, 1.0)
    return bicgstab(
        xp,
        lambda x: diagonal * x + row_sums(values * x[nearest]),
        lambda residual: scales * residual,
        side,
        ONNX_STEPS,
        ONNX_TOLERANCE,
        # A first residual that lies on a Dirichlet boundary alone is orthogonal to all later ones.
        shadow=xp.asarray(np.random.default_rng(0).uniform(size=size)),
    )


def _onnx_solve(xp: Any, values: Any, rows: Any, columns: Any, side: Any) -> Any:
    values, columns = (x.reshape((*rows.shape, 1)) for x in (values, columns))
    sides = xp.transpose(side.reshape((len(side), math.prod(side.shape[1:]))), (1, 0))
    found = [_jacobi_bicgstab(xp, values, rows, columns, 0.0, sides[k]) for k in range(len(sides))]
    return xp.concatenate([x[:, None] for x in found], 1).reshape(side.shape)


def _onnx_element_solve(xp: Any, local: Any, cells: Any, diagonal: Any, side: Any) -> Any:
    (count, corners), (nodes, unknowns) = cells.shape, side.shape
    width = corners * unknowns
    rows = (cells[:, :, None] * unknowns + xp.arange(unknowns)).reshape((count, width))
    vectors = (x.reshape((nodes * unknowns,)) for x in (diagonal, side))
    blocks = local.reshape((count, width, width))
    found = _jacobi_bicgstab(xp, blocks, rows, rows[:, None], *vectors)
    return found.reshape(side.shape)


def _element_shape(local: Shape, cells: Shape, diagonal: Shape, side: Shape) -> Shape:
    (count, corners), (_, unknowns) = cells, side
    return require(diagonal == side and local == (count, *(corners, unknowns) * 2), side)


OPS = {
    "element_solve": Op(
        _element_shape,
        _element_solve,
        cost=lambda node: SOLVE_COST * (node.args[0].size + node.size),
        batched=_batched_element_solve,
        onnx=_onnx_element_solve,
    ),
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
        onnx=_onnx_solve,
    ),
}
