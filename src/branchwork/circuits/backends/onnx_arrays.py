"""An array module that writes ONNX nodes, on which the operations of `ops` run as they stand.

A tensor's `shape` is that of one sample. If it is `batched`, it has one more axis, in front.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, partialmethod
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from branchwork.circuits.ops import OPS
from branchwork.circuits.ops.linear import einsum_terms
from branchwork.circuits.ops.shapes import Shape
from branchwork.errors import BranchworkError

REAL, WHOLE, FLAG = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL
_END = 2**62
_ELEMENTWISE = {"maximum": "Max", "minimum": "Min"} | {
    name: name.title() for name in ("abs", "floor", "exp", "log", "sqrt", "sin", "tanh", "where")
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A named value in an ONNX graph, with the operators and methods of a NumPy array."""

    xp: Arrays
    name: str
    shape: Shape
    batched: bool
    type: int = REAL

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def then(self, op: str, shape: Sequence[int], *args: Any, **attrs: Any) -> Tensor:
        """Add a node and return its result. Its first input is this tensor."""
        name = self.xp.emit(op, self, *args, **attrs)
        return Tensor(self.xp, name, tuple(shape), self.batched, self.type)

    def _with(self, op: str, other: Any) -> Tensor:
        return self.xp.elementwise(op, self, other)

    def _after(self, op: str, other: Any) -> Tensor:
        return self.xp.elementwise(op, other, self)

    __add__ = __radd__ = partialmethod(_with, "Add")
    __mul__ = __rmul__ = partialmethod(_with, "Mul")
    __sub__, __rsub__ = partialmethod(_with, "Sub"), partialmethod(_after, "Sub")
    __truediv__, __rtruediv__ = partialmethod(_with, "Div"), partialmethod(_after, "Div")
    __gt__, __le__ = partialmethod(_with, "Greater"), partialmethod(_with, "LessOrEqual")

    def __getitem__(self, key: Any) -> Tensor:
        """Slices and new axes, or else one index or index array for the first axis."""
        if isinstance(key, int | Tensor):
            return self.xp.take(self, key % len(self) if isinstance(key, int) else key)
        x = self
        for axis, part in enumerate(key if isinstance(key, tuple) else (key,)):
            if part is None:
                x = x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))
            elif part != slice(None):
                kept = range(x.shape[axis])[part]
                shape = (*x.shape[:axis], len(kept), *x.shape[axis + 1 :])
                span = kept.start, -_END if kept.stop < 0 else kept.stop, axis + x.batched
                x = x.then("Slice", shape, *([k] for k in (*span, kept.step)))
        return x

    def reshape(self, shape: Sequence[int]) -> Tensor:
        same = tuple(shape) == self.shape
        return self if same else self.then("Reshape", shape, [0] * self.batched + list(shape))

    def sum(self, axis: int) -> Tensor:
        return self.xp.sum(self, axis)

    def declared(self, batch: str | None = None) -> Any:
        """Return this batched tensor's entry among a graph's inputs or outputs."""
        return helper.make_tensor_value_info(self.name, self.type, [batch, *self.shape])

    def astype(self, kind: Any) -> Tensor:
        to = kind if kind in (REAL, WHOLE) else REAL if np.dtype(kind).kind == "f" else WHOLE
        name = self.name if to == self.type else self.xp.emit("Cast", self, to=to)
        return Tensor(self.xp, name, self.shape, self.batched, to)


class Arrays:
    """The part of NumPy's interface that nodes use, writing ONNX nodes in place of computing.

    `batch` names the number of samples, as an array of one entry.
    """

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []
        self.batch = ""
        self._numbers = itertools.count()
        self._known: dict[Any, Tensor] = {}

    def __getattr__(self, name: str) -> Any:
        if name not in _ELEMENTWISE:
            raise BranchworkError(
                f"ONNX cannot hold this network: a node uses the array function {name!r}, which "
                "has no ONNX form. Use predict(), or give the node an `onnx` rule."
            )
        return partial(self.elementwise, _ELEMENTWISE[name])

    def fresh(self) -> str:
        """Return a name that no value has yet."""
        return f"/{next(self._numbers)}"

    def emit(self, op: str, *args: Any, **attrs: Any) -> str:
        """Add a node. Its inputs are tensors, names or constants, and a list holds integers."""
        inputs = [x if isinstance(x, str) else self.asarray(x).name for x in args]
        self.nodes.append(helper.make_node(op, inputs, [name := self.fresh()], **attrs))
        return name

    def asarray(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        real = not isinstance(value, list) and np.asarray(value).dtype.kind in "fb"
        array = np.asarray(value, float if real else np.int64)
        key = real, array.shape, array.tobytes()
        if key not in self._known:
            self.constants.append(numpy_helper.from_array(array, name := self.fresh()))
            self._known[key] = Tensor(self, name, array.shape, False, REAL if real else WHOLE)
        return self._known[key]

    def elementwise(self, op: str, *args: Any) -> Tensor:
        """Add the ONNX operator `op` on arguments that broadcast."""
        tensors = list(map(self.asarray, args))
        whole = op in ("Add", "Sub", "Mul", "Min", "Max", "Where")
        kind = WHOLE if whole and all(x.type != REAL for x in tensors) else REAL
        shape = np.broadcast_shapes(*(x.shape for x in tensors))
        typed = (x if x.type == FLAG else x.astype(kind) for x in tensors)
        name = self.emit(op, *(_of_rank(x, len(shape)) for x in typed))
        kind = FLAG if op in ("Greater", "LessOrEqual") else kind
        return Tensor(self, name, shape, any(x.batched for x in tensors), kind)

    def loop(
        self, count: str, start: Sequence[Tensor], step: Callable, going: Callable | None = None
    ) -> list[Tensor]:
        """Add a Loop of `step(number, states)`, which ends early once no sample is `going(states)`.

        What a step gives beyond its states gains a first axis, which `shape` omits.
        """
        start = [self.for_each_sample(x).astype(REAL) for x in start]
        outer, self.nodes = self.nodes, []
        number, before = self.fresh(), self.fresh()
        state = [replace(x, name=self.fresh()) for x in start]
        results = [x.then("Identity", x.shape) for x in step(number, state)]
        info, still = helper.make_tensor_value_info, self.emit("Identity", before)
        if going:
            most = self.emit("ReduceMax", going(results).astype(REAL), keepdims=0)
            still = self.emit("Cast", most, to=FLAG)
        inputs = [info(number, WHOLE, []), info(before, FLAG, []), *map(Tensor.declared, state)]
        outputs = [info(still, FLAG, []), *map(Tensor.declared, results)]
        body, self.nodes = helper.make_graph(self.nodes, self.fresh(), inputs, outputs), outer
        results, begin = (
            [replace(x, name=self.fresh()) for x in results],
            self.emit("Cast", 1, to=FLAG),
        )
        names = [count, begin, *(x.name for x in start)], [x.name for x in results]
        self.nodes.append(helper.make_node("Loop", *names, body=body))
        return results

    def cos(self, x: Tensor) -> Tensor:
        """ONNX Runtime has long had a float64 sine, but no such cosine."""
        return self.sin(x + math.pi / 2)

    def logaddexp(self, a: Tensor, b: Any) -> Tensor:
        return self.maximum(a, b) + self.log(1 + self.exp(-1 * self.abs(a - b)))

    def clip(self, x: Tensor, low: Any, high: Any) -> Tensor:
        return self.minimum(self.maximum(x, low), high)

    def arange(self, count: int) -> Tensor:
        return self.asarray(np.arange(count))

    def diff(self, x: Tensor) -> Tensor:
        return x[1:] - x[:-1]

    def reshape(self, x: Any, shape: Sequence[int]) -> Tensor:
        return self.asarray(x).reshape(shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        order = [0] * x.batched + [k + x.batched for k in axes]
        return x.then("Transpose", [x.shape[k] for k in axes], perm=order)

    def broadcast_to(self, x: Any, shape: Sequence[int]) -> Tensor:
        return _of_rank(self.asarray(x), len(shape)).then("Expand", shape, list(shape))

    def for_each_sample(self, value: Any) -> Tensor:
        """Return the value with an axis of samples, repeating it if it has none."""
        x = self.asarray(value)
        if x.batched:
            return x
        size = self.emit("Concat", self.batch, list(x.shape), axis=0)
        return Tensor(self, self.emit("Expand", x, size), x.shape, True, x.type)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = OPS["concatenate"].shape(*(x.shape for x in parts), axis=axis)
        if any(x.batched for x in parts):
            parts = list(map(self.for_each_sample, parts))
        if any(x.type == REAL for x in parts):
            parts = [x.astype(REAL) for x in parts]
        return parts[0].then("Concat", shape, *parts[1:], axis=axis + parts[0].batched)

    def _reduced(self, op: str, x: Tensor, axis: int) -> Tensor:
        shape = (*x.shape[:axis], *x.shape[axis + 1 :])
        return x.then(op, shape, [axis + x.batched], keepdims=0)

    sum, max = partialmethod(_reduced, "ReduceSum"), partialmethod(_reduced, "ReduceMax")

    def cumsum(self, x: Tensor, axis: int) -> Tensor:
        return x.then("CumSum", x.shape, axis + x.batched)

    def einsum(self, spec: str, *pair: Any) -> Tensor:
        a, b = (self.asarray(x).astype(REAL) for x in pair)
        shape, batched = OPS["einsum"].shape(a.shape, b.shape, spec=spec), a.batched or b.batched
        if not (a.shape and b.shape):
            terms = einsum_terms(spec)
            axes = [(terms[0] or terms[1]).index(letter) for letter in terms[2]]
            return self.transpose(a * b, axes) if axes else a * b
        letters = {
            c: chr(ord("b") + k) for k, c in enumerate(dict.fromkeys(filter(str.isalpha, spec)))
        }
        terms = einsum_terms(spec.translate(str.maketrans(letters)))
        marked = (
            "a" * has + x for has, x in zip((a.batched, b.batched, batched), terms, strict=True)
        )
        name = self.emit("Einsum", a, b, equation="{},{}->{}".format(*marked))
        return Tensor(self, name, shape, batched)

    def take(self, x: Tensor, index: Any, axis: int = 0, mode: str = "") -> Tensor:
        index = self.asarray(index).astype(WHOLE)
        index = self.clip(index, 0, x.shape[axis] - 1) if mode == "clip" else index
        shape = OPS["take"].shape(x.shape, index.shape, axis=axis)
        if not index.batched:
            return x.then("Gather", shape, index, axis=axis + x.batched)
        if axis:
            front = self.transpose(x, [axis, *(k for k in range(x.ndim) if k != axis)])
            places = np.arange(len(shape)).tolist()
            order = places[index.ndim :][:axis] + places[: index.ndim] + places[index.ndim + axis :]
            return self.transpose(self.take(front, index), order)
        if x.batched:
            return x.then("GatherND", shape, index.reshape((*index.shape, 1)), batch_dims=1)
        return Tensor(self, self.emit("Gather", x, index), shape, True, x.type)

    def searchsorted(self, knots: Tensor, x: Tensor, side: str) -> Tensor:
        """Bisection, written out: the number of knots that x has reached."""
        count = self.asarray(0)
        for power in reversed(range(len(knots).bit_length())):
            more = self.minimum(count + 2**power, len(knots))
            knot = self.take(knots, more - 1)
            count = self.where(knot <= x if side == "right" else x > knot, more, count)
        return count


def _of_rank(x: Tensor, rank: int) -> Tensor:
    """Ready to broadcast with arrays of this rank, so that its batch axis stays in front."""
    return x.reshape((1,) * (rank - x.ndim) + x.shape) if x.batched else x
