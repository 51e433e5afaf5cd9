"""Nodes that rearrange entries and compute nothing: reshapes, slices, gathers and joins."""

from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op, Varying, along_axis
from branchwork.circuits.ops.elementwise import aligned, broadcast_rows
from branchwork.circuits.ops.shapes import (
    Shape,
    Size,
    broadcast,
    entries,
    free_sizes,
    replaced,
    require,
)


def gathered(source: Any, index: Any, axis: int, varying: Varying) -> Any:
    """Return source[index] along an axis for a batch, in which either or both vary by sample."""
    if not varying[1]:
        return source.take(index, axis + varying[0], mode="clip")
    if not varying[0]:
        return np.moveaxis(source.take(index, axis, mode="clip"), axis, 0)
    samples = np.arange(len(index)).reshape(-1, *[1] * (index.ndim - 1))
    found = np.moveaxis(source, axis + 1, 1)[samples, index.clip(0, source.shape[axis + 1] - 1)]
    return np.moveaxis(found, range(index.ndim, index.ndim + axis), range(1, 1 + axis))


def _batched_window(node: Any, varying: Varying) -> Function:
    offsets = np.arange(node.attrs["width"])
    return lambda x, starts: gathered(x, starts[..., None] + offsets, 0, varying)


def _jax_window(xp: Any, x: Any, starts: Any, width: int) -> Any:
    """Slices, which XLA copies faster than it gathers single entries."""
    from jax import lax, vmap

    return vmap(lambda k: lax.dynamic_slice_in_dim(x, k, width, allow_negative_indices=False))(
        starts
    )


def _joined(*shapes: Shape, axis: int) -> Shape:
    joined = replaced(shapes[0], axis, sum(shape[axis] for shape in shapes))
    return require(len({replaced(shape, axis) for shape in shapes}) == 1, joined)


OPS = {
    "reshape": Op(
        lambda x, to: require((entries(to), free_sizes(to)) == (entries(x), free_sizes(x)), to),
        lambda xp, x, to: xp.reshape(x, to),
        {"to": list[Size]},
        batched=lambda node, _: lambda x: x.reshape(len(x), *node.shape),
        rows=lambda node: [0] if node.args[0].shape[:1] == node.shape[:1] else [],
        view=True,
    ),
    "transpose": Op(
        lambda x, axes: require(sorted(axes) == list(range(len(x))), [x[k] for k in axes]),
        lambda xp, x, axes: xp.transpose(x, axes),
        {"axes": list[int]},
        batched=lambda node, _: lambda x: x.transpose(0, *[k + 1 for k in node.attrs["axes"]]),
        rows=lambda node: [] if node.attrs["axes"][0] else [0],
        view=True,
    ),
    "broadcast": Op(
        lambda x, to: require(broadcast(x, to) == tuple(to), to),
        lambda xp, x, to: xp.broadcast_to(x, to),
        {"to": list[Size]},
        batched=lambda node, varying: aligned(
            lambda x: np.broadcast_to(x, (len(x), *node.shape)), node, varying
        ),
        rows=broadcast_rows,
        view=True,
    ),
    "slice": along_axis(
        lambda x, axis, span: replaced(x, axis, len(range(x[axis])[slice(*span)])),
        lambda xp, x, axis, span: x[(slice(None),) * axis + (slice(*span),)],
        attributes={"span": list[int | None]},
        view=True,
    ),
    "take": Op(
        lambda x, index, axis: replaced(x, axis, *index),
        lambda xp, x, index, axis: xp.take(x, index, axis=axis, mode="clip"),
        {"axis": int},
        batched=lambda node, varying: lambda x, k: gathered(x, k, node.attrs["axis"], varying),
        rows=lambda node: [0] if node.attrs["axis"] else [1] if node.args[1].ndim else [],
        view=True,
    ),
    "window": Op(
        lambda x, starts, width: require(len(starts) == 1, replaced(x, 0, *starts, width)),
        lambda xp, x, starts, width: x[starts[:, None] + xp.arange(width)],
        {"width": int},
        batched=_batched_window,
        jax=_jax_window,
        rows=lambda node: [1],
        view=True,
    ),
    "concatenate": along_axis(_joined, lambda xp, *xs, axis: xp.concatenate(xs, axis=axis)),
}
