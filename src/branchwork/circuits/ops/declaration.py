"""The declaration of a kind of node, and the rules that several kinds share.

Rules that take a `node` get the recorded `Wire`, with its `shape`, `attrs` and `args`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from branchwork.circuits.ops.shapes import Shape

Function = Callable[..., Any]
Varying = tuple[bool, ...]
"""For each argument of a node, whether it has a leading axis of samples."""


@dataclass(frozen=True)
class Op:
    """Everything that the project knows about one kind of node. Only two rules are required.

    Attributes:
        shape: `shape(*argument shapes, **attributes)` returns the result's shape, or raises
            ValueError if the arguments do not fit.
        value: `value(xp, *arguments, **attributes)` computes one sample. The array module `xp` is
            NumPy, `jax.numpy`, or one that writes ONNX nodes.
        attributes: The type of each attribute. A model file is checked against it.
        cost: `cost(node)` estimates the elementwise operations for one sample.
        batched: `batched(node, varying)` returns the NumPy function for a batch of samples.
            Where it returns None, `value` is called for each sample in turn.
        jax: Takes the place of `value` under JAX.
        onnx: Takes the place of `value` in ONNX.
        rows: `rows(node)` lists the arguments whose row i alone serves row i of the result, so
            that rows which nobody asked for can be skipped.
        guard: `guard(xp, last_turn, *arguments, **attributes)` marks the entries at which a built
            network's result is not to be trusted. They become NaN. `last_turn` says whether a
            loop is in its last turn, and is None outside loops.
        view: Whether the node only rearranges its first argument.
        activation: Whether the node adds a layer to a fitted network's depth.
    """

    shape: Callable[..., Shape]
    value: Function
    attributes: Mapping[str, Any] = field(default_factory=dict)
    cost: Callable[[Any], int] = lambda node: node.size
    batched: Callable[[Any, Varying], Function | None] = lambda node, varying: None
    jax: Function | None = None
    onnx: Function | None = None
    rows: Callable[[Any], list[int]] = lambda node: []
    guard: Function | None = None
    view: bool = False
    activation: bool = False


def for_each_sample(args: Sequence[Any], varying: Varying) -> list[Any]:
    """Give the arguments that all samples share the leading axis that the others have."""
    count = len(args[varying.index(True)])
    pairs = zip(args, varying, strict=True)
    return [a if varies else np.broadcast_to(a, (count, *np.shape(a))) for a, varies in pairs]


def along_axis(shape: Callable[..., Shape], value: Function, **more: Any) -> Op:
    """Declare a node that acts along its attribute `axis`, and treats the other axes alike."""

    def batched(node: Any, varying: Varying) -> Function:
        attrs = {**node.attrs, "axis": node.attrs["axis"] + 1}
        if all(varying):
            return lambda *args: value(np, *args, **attrs)
        return lambda *args: value(np, *for_each_sample(args, varying), **attrs)

    def rows(node: Any) -> list[int]:
        return list(range(len(node.args))) if node.attrs["axis"] else []

    attributes = {"axis": int, **more.pop("attributes", {})}
    return Op(shape, value, attributes, batched=batched, rows=rows, **more)
