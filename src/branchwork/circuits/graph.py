"""Graphs over arrays. Arithmetic on a `Wire` records a node; a graph handles one sample."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.circuits.ops import OPS
from branchwork.circuits.ops.shapes import Shape, as_shape, entries, free_sizes
from branchwork.numerics.arrays import Array

NEGLIGIBLE = 1e-100  # far below any rounding error, and far above underflow


@dataclass(frozen=True, eq=False)
class Deferred:
    """A dense constant, made only when its values are needed. Counting needs none of them.

    Every entry counts as a weight, so one that happens to vanish is stored as `NEGLIGIBLE`.
    """

    shape: Shape
    make: Callable[[], Array]

    @cached_property
    def value(self) -> Array:
        value = np.asarray(self.make()).reshape(self.shape)
        return (
            np.where(abs(value) < NEGLIGIBLE, NEGLIGIBLE, value)
            if value.dtype.kind == "f"
            else value
        )


def realise(constant: Any) -> Array:
    """Return the values of an array or of a deferred constant."""
    return constant.value if isinstance(constant, Deferred) else np.asarray(constant)


@dataclass(frozen=True, eq=False, repr=False)
class Wire:
    """A node and its result: an operation of `OPS`, a "loop" or an "item" of one, or a leaf.

    The leaves are "input", "number", "constant" and "weight". A loop's body is its step, and its
    shape is the tuple of its results' shapes. Any other body is a gadget: a ReLU circuit on
    scalars that stands in for the operation.
    """

    op: str
    args: tuple[Wire, ...]
    shape: Any
    attrs: Mapping[str, Any] = field(default_factory=dict)
    array: Array | Deferred | None = None
    body: Graph | None = None

    __array_ufunc__ = None  # NumPy arrays leave arithmetic with a wire to the wire.

    def __repr__(self) -> str:
        return f"Wire({self.op}, shape={self.shape})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of entries, with each free size counted as 1."""
        return 0 if self.op == "loop" else entries(self.shape)

    def __add__(self, other: Any) -> Wire:
        return node("add", self, other)

    def __mul__(self, other: Any) -> Wire:
        return node("multiply", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Wire:
        return self * -1

    def __sub__(self, other: Any) -> Wire:
        return self + -(wire(other) if isinstance(other, Deferred) else other)

    def __rsub__(self, other: Any) -> Wire:
        return -self + other

    def __truediv__(self, other: Any) -> Wire:
        return node("divide", self, other) if isinstance(other, Wire) else self * (1 / other)

    def __rtruediv__(self, other: Any) -> Wire:
        return node("divide", other, self)

    def __abs__(self) -> Wire:
        return node("relu", self) + node("relu", -self)

    def __matmul__(self, other: Any) -> Wire:
        """Contract the last axis with the first axis of `other`."""
        left, right = "abcdefg"[: self.ndim - 1], "pqrstuv"[: len(other.shape) - 1]
        return node("einsum", self, other, spec=f"{left}k,k{right}->{left}{right}")

    def __rmatmul__(self, other: Any) -> Wire:
        return wire(other) @ self

    def __getitem__(self, key: Any) -> Wire:
        """Index as NumPy does, except that each index array acts on its own axis."""
        keys = list(key) if isinstance(key, tuple) else [key]
        spare = self.ndim - sum(k is not None and k is not Ellipsis for k in keys)
        result, axis = self, 0
        for k in keys:
            before = result.ndim
            if k is Ellipsis:
                axis += spare - 1
            elif k is None:
                result = result.reshape(*result.shape[:axis], 1, *result.shape[axis:])
                before += 1
            else:
                result = result._indexed(axis, k)
            axis += 1 + result.ndim - before
        return result

    def _indexed(self, axis: int, key: Any) -> Wire:
        if isinstance(key, slice):
            span = [k if k is None else int(k) for k in (key.start, key.stop, key.step)]
            return self if key == slice(None) else node("slice", self, axis=axis, span=span)
        if isinstance(key, int | np.integer):
            start = range(self.shape[axis])[key]
            kept = self._indexed(axis, slice(start, start + 1))
            return kept.reshape(*self.shape[:axis], *self.shape[axis + 1 :])
        if not isinstance(key, Wire | Deferred):
            key = np.arange(self.shape[axis])[key]
        return node("take", self, key, axis=axis)

    def reshape(self, *shape: Any) -> Wire:
        """Return the entries in another shape, in which −1 stands for what is left."""
        left = [size for size in free_sizes(self.shape) if size not in shape]
        known = entries(size for size in shape if size != -1)
        to = list(as_shape((*left, self.size // known)[0] if k == -1 else k for k in shape))
        return self if tuple(to) == self.shape else node("reshape", self, to=to)

    def transpose(self, *axes: int) -> Wire:
        axes = axes or tuple(reversed(range(self.ndim)))
        return self if list(axes) == sorted(axes) else node("transpose", self, axes=list(axes))

    def sum(self, axis: int = -1) -> Wire:
        return node("sum", self, axis=axis % self.ndim)

    def mean(self, axis: int = -1) -> Wire:
        count = self.shape[axis]
        return self.sum(axis) / (
            node("broadcast", 1.0, to=[count]).sum() if isinstance(count, str) else count
        )

    def max(self, axis: int = -1) -> Wire:
        return node("max", self, axis=axis % self.ndim)

    def min(self, axis: int = -1) -> Wire:
        return -(-self).max(axis)

    def cumsum(self, axis: int = -1) -> Wire:
        return node("cumsum", self, axis=axis % self.ndim)


def wire(value: Any) -> Wire:
    """Return a wire as it is, or a number or an array as a leaf."""
    if isinstance(value, Wire):
        return value
    if not isinstance(value, Deferred):
        value = np.asarray(value)
        if value.ndim == 0:
            return Wire("number", (), (), {"value": value.item()})
    return Wire("constant", (), tuple(value.shape), array=value)


def placeholder(shape: Sequence[Any]) -> Wire:
    """Return an input of a graph. A name in its shape, such as "nodes", is a free size."""
    return Wire("input", (), as_shape(shape))


def node(op: str, *args: Any, body: Graph | None = None, **attrs: Any) -> Wire:
    """Record one operation, checking that the shapes fit."""
    wires = tuple(map(wire, args))
    shapes = [arg.shape for arg in wires]
    if op == "loop" and body:
        shape: Any = _loop_shapes(body, shapes, **attrs)
    elif op == "item":
        shape = tuple(shapes[0][attrs["index"]])
    else:
        shape = as_shape(OPS[op].shape(*shapes, **attrs))
    return Wire(op, wires, shape, attrs, body=body)


def _loop_shapes(
    step: Graph, shapes: list[Shape], length: int, states: int, sliced: int
) -> tuple[Shape, ...]:
    """A loop's arguments are its states, then the arrays cut into steps, then what stays fixed."""
    expected = [x.shape for x in step.inputs]
    expected[states : states + sliced] = [(length, *x) for x in expected[states : states + sliced]]
    results = [x.shape for x in step.outputs]
    if length < 1 or expected != shapes or results[:states] != shapes[:states]:
        raise ValueError(f"a step from {expected} to {results} cannot loop over {shapes}")
    return (*results[:states], *((length, *shape) for shape in results[states:]))


@dataclass(frozen=True, eq=False)
class Graph:
    """A network for one sample: the nodes that lead from `inputs` to `outputs`."""

    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]

    @cached_property
    def nodes(self) -> tuple[Wire, ...]:
        """The inputs, then every node that an output needs, each after its arguments."""
        done = dict.fromkeys(self.inputs)
        stack = list(self.outputs)
        while stack:
            waiting = [arg for arg in stack[-1].args if arg not in done]
            if waiting and stack[-1] not in done:
                stack += waiting
            else:
                done[stack.pop()] = None
        return tuple(done)

    @cached_property
    def free(self) -> list[str]:
        """The names of the sizes that follow the mesh. `recording.sized` fixes them."""
        inner = {name for x in self.nodes if x.body for name in x.body.free}
        return sorted(inner.union(*(free_sizes(x.shape) for x in self.nodes)))

    @cached_property
    def weights(self) -> dict[str, Array]:
        """The trainable leaves, by name."""
        return {x.attrs["name"]: realise(x.array) for x in self.nodes if x.op == "weight"}

    def with_weights(self, weights: Mapping[str, Any]) -> Graph:
        """Return the same graph with new values in the named leaves."""
        new = {x: x for x in self.inputs}
        for x in self.nodes[len(self.inputs) :]:
            array = x.array
            if x.op == "weight" and x.attrs["name"] in weights:
                array = np.asarray(weights[x.attrs["name"]])
            new[x] = dataclasses.replace(x, args=tuple(new[arg] for arg in x.args), array=array)
        return Graph(self.inputs, tuple(new[x] for x in self.outputs))

    @cached_property
    def stored(self) -> int:
        """How many numbers the constants and weights hold."""
        return sum(x.size for x in self.nodes if x.array is not None)

    @cached_property
    def peak(self) -> int:
        """The entries of the largest array that one sample makes."""
        varying = set(self.inputs)
        for x in self.nodes:
            if varying.intersection(x.args):
                varying.add(x)
        return max((max(x.size, x.body.peak if x.body else 1) for x in varying), default=1)

    @cached_property
    def work(self) -> int:
        """Roughly the elementwise operations that one sample costs, with gadgets."""
        return sum(map(_work, self.nodes[len(self.inputs) :]))

    @cached_property
    def steps(self) -> int:
        """The array operations that one sample takes, with loops and gadgets written out."""
        bodies = (x.attrs.get("length", 1) * (x.body.steps + 1) for x in self.nodes if x.body)
        return sum(bool(x.args) for x in self.nodes) + sum(bodies)


def _work(x: Wire) -> int:
    if x.body:
        return x.body.work * (x.attrs["length"] if x.op == "loop" else x.size)
    return OPS[x.op].cost(x) if x.op in OPS else x.size * bool(x.args)
