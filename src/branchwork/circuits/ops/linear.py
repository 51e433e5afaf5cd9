"""Products with dense and sparse matrices, and reductions along an axis."""

import math
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op, Varying, along_axis
from branchwork.circuits.ops.shapes import Shape, entries, replaced, require
from branchwork.circuits.ops.views import gathered

PRODUCT_SPEED = 8  # A matrix product does so many multiplications in the time of one elementwise.


def einsum_terms(spec: str) -> list[str]:
    """Return the indices of an einsum's two arguments and of its result."""
    return spec.replace("->", ",").split(",")


def einsum_sizes(spec: str, *shapes: Shape) -> dict[str, Any]:
    """Return the length of each index. Every index stands in at least two of the three places."""
    terms, sizes = einsum_terms(spec), dict[str, Any]()
    for term, shape in zip(terms[:2], shapes, strict=True):
        for letter, size in zip(term, shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                raise ValueError(f"einsum {spec!r} does not fit the shapes {shapes}")
    if any(len(set(term)) < len(term) for term in terms) or any(spec.count(c) < 2 for c in sizes):
        raise ValueError(f"einsum {spec!r} repeats an index in one term, or uses it only once")
    return sizes


def _sizes(node: Any) -> dict[str, Any]:
    return einsum_sizes(node.attrs["spec"], *(arg.shape for arg in node.args))


def _einsum(xp: Any, a: Any, b: Any, spec: str) -> Any:
    if xp is not np:
        return xp.einsum(spec, a, b)
    left, right, result = einsum_terms(spec)
    if len(left) == 2 and left[1] == right[:1] and left[0] + right[1:] == result and b.size:
        return np.dot(a, b.reshape(len(b), -1)).reshape(len(a), *b.shape[1:])  # A plan costs more.
    return np.einsum(spec, a, b, optimize=True)


def _batched_einsum(node: Any, varying: Varying) -> Function:
    """One matrix product of stacks, with the transpositions worked out beforehand."""
    sizes, terms = _sizes(node) | {"*": -1}, einsum_terms(node.attrs["spec"])
    left, right, result = ("*" * v + term for v, term in zip((*varying, True), terms, strict=True))
    inner = [c for c in left if c not in result]
    rows = [c for c in result if c not in right]
    columns = [c for c in result if c not in left]
    stack = [c for c in result if c in left and c in right]

    def arranged(term: str, *groups: list[str]) -> tuple[list[int], Shape]:
        shape = tuple(max(math.prod(sizes[c] for c in group), -1) for group in groups)
        return [term.index(c) for group in groups for c in group], shape

    axes_a, shape_a = arranged(left, stack, rows, inner)
    axes_b, shape_b = arranged(right, stack, inner, columns)
    found = stack + rows + columns
    shape, axes = [sizes[c] for c in found], [found.index(c) for c in result]

    def step(a: Any, b: Any) -> Any:
        a, b = np.transpose(a, axes_a).reshape(shape_a), np.transpose(b, axes_b).reshape(shape_b)
        return (a @ b if inner else a * b).reshape(shape).transpose(axes)

    return step


def _einsum_rows(node: Any) -> list[int]:
    *terms, result = einsum_terms(node.attrs["spec"])
    places = [term.find(result[0]) for term in terms]
    return [] if max(places) > 0 else [k for k, place in enumerate(places) if place == 0]


def _sparse(xp: Any, x: Any, values: Any, columns: Any) -> Any:
    """Row i of the matrix holds values[i] in columns[i]."""
    values = values.reshape(values.shape + (1,) * (x.ndim - 1))
    return (values * xp.take(x, columns, axis=0, mode="clip")).sum(axis=1)


def _batched_sparse(node: Any, varying: Varying) -> Function:
    spec = f"{'n' * any(varying[::2])}ik...,{'n' * varying[1]}ik->ni..."
    return lambda x, values, columns: np.einsum(spec, gathered(x, columns, 0, varying[::2]), values)


OPS = {
    "einsum": Op(
        lambda a, b, spec: tuple(map(einsum_sizes(spec, a, b).__getitem__, spec.split(">")[1])),
        _einsum,
        {"spec": str},
        cost=lambda node: node.size + entries(_sizes(node).values()) // PRODUCT_SPEED,
        batched=_batched_einsum,
        rows=_einsum_rows,
    ),
    "sparse": Op(
        lambda x, values, columns: require(values == columns, replaced(x, 0, values[0])),
        _sparse,
        cost=lambda node: node.size * entries(node.args[1].shape[1:]),
        batched=_batched_sparse,
        rows=lambda node: [1, 2],
    ),
    "sum": along_axis(
        replaced, lambda xp, x, axis: x.sum(axis), cost=lambda node: node.args[0].size
    ),
    "max": along_axis(
        replaced,
        lambda xp, x, axis: xp.max(x, axis=axis),
        cost=lambda node: node.args[0].size,
        guard=lambda xp, _, x, axis: xp.isnan(x.sum(axis)),  # XLA's maximum drops a NaN.
    ),
    "cumsum": along_axis(
        lambda x, axis: replaced(x, axis, x[axis]), lambda xp, x, axis: xp.cumsum(x, axis=axis)
    ),
}
