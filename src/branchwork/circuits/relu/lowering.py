"""A graph read as a plain ReLU network: counted, or expanded into sparse layers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.circuits.graph import Deferred, Graph, Wire, realise
from branchwork.circuits.ops import OPS
from branchwork.circuits.ops.linear import einsum_sizes, einsum_terms
from branchwork.circuits.relu.affine import AffineArray, concatenated, nonzeros
from branchwork.circuits.relu.layers import LayerBuilder
from branchwork.circuits.walker import Walker
from branchwork.errors import BranchworkError


def lay_out(graph: Graph, expand: bool) -> LayerBuilder:
    """Lay out the network from the flattened inputs, one after another, to the flattened output."""
    builder = LayerBuilder(expand)
    inputs = [
        AffineArray(builder, x.shape, builder.identity(builder.input(x.size))) for x in graph.inputs
    ]
    output = AffineArray.of(builder, _ReluWalker(builder, Counter()).walk(graph, inputs)[0])
    builder.close(output.size, output.parts)
    return builder


@dataclass
class _ReluWalker(Walker):
    """Every value is an affine array or a constant."""

    builder: LayerBuilder
    uses: Counter[Wire]
    gadgets = True

    def walk(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        own = replace(self, uses=Counter(a for x in graph.nodes[len(inputs) :] for a in x.args))
        return Walker.walk(own, graph, list(map(own.shared, graph.inputs, inputs)))

    def visit(self, x: Wire, args: list[Any]) -> Any:
        return self.shared(x, super().visit(x, args))

    def shared(self, x: Wire, value: Any) -> Any:
        """Give a value of many terms neurons of its own if it is used more than once."""
        dear = isinstance(value, AffineArray) and self.uses[x] > 1 and value.terms > 3
        return value.settled() if dear else value

    def leaf(self, x: Wire) -> Any:
        return np.asarray(x.attrs["value"]) if x.array is None else x.array

    def apply(self, x: Wire, args: list[Any]) -> Any:
        return _operate(self.builder, x.op, *args, **x.attrs)

    def loop(self, step: Graph, length: int, state: list, sliced: list, fixed: list) -> list[Any]:
        """Each turn has layers of its own, so that one counted turn can stand for many alike."""
        builder, states, collected = self.builder, len(state), []
        state = [AffineArray.of(builder, x).settled() for x in state]
        sliced, fixed = (
            [x.light() if isinstance(x, AffineArray) else x for x in g] for g in (sliced, fixed)
        )
        alike = len(step.outputs) == states and all(map(_rows_alike, sliced))
        short = alike and not builder.expand and length > 2
        for turn, times in [(0, length - 1), (1, 1)] if short else [(k, 1) for k in range(length)]:
            start = builder.floor = builder.depth
            results = self.walk(step, [*state, *(_row(builder, x, turn) for x in sliced), *fixed])
            fresh = [AffineArray.of(builder, x).settled() for x in results]
            state = fresh[:states]
            collected.append(fresh[states:])
            builder.repeats.append((start, builder.depth, times))
        builder.floor = builder.depth
        return state + [_stacked(forms) for forms in zip(*collected, strict=True)]


def _operate(builder: LayerBuilder, op: str, *args: Any, **attrs: Any) -> Any:
    shape = OPS[op].shape(*(arg.shape for arg in args), **attrs)
    forms = [arg for arg in args if isinstance(arg, AffineArray)]

    def value(*arrays: Any) -> Any:
        return np.asarray(OPS[op].value(np, *map(realise, arrays), **attrs))

    if not forms:
        deferred = not builder.expand and any(isinstance(arg, Deferred) for arg in args)
        return Deferred(shape, partial(value, *args)) if deferred else value(*args)
    if op == "concatenate":
        return concatenated([AffineArray.of(builder, arg) for arg in args], shape, **attrs)
    if OPS[op].view and forms == [args[0]]:
        repeats = op in ("take", "window") or math.prod(shape) > args[0].size
        return args[0].viewed(shape, lambda entries: value(entries, *args[1:]), repeats)
    if op not in _RULES or (len(forms) > 1 and op not in ("add", "maximum")):
        raise BranchworkError(f"This is not a ReLU network: a node {op!r} has no gadget.")
    if op in ("add", "multiply", "maximum") and args[0] is not forms[0]:
        args = args[::-1]
    return _RULES[op](*args, **attrs)


def _einsum(a: Any, b: Any, spec: str) -> AffineArray:
    sizes = einsum_sizes(spec, a.shape, b.shape)
    first, second, result = einsum_terms(spec)
    x, own, constant, theirs = (
        (a, first, b, second) if isinstance(a, AffineArray) else (b, second, a, first)
    )
    free = [letter for letter in own if letter not in theirs]
    shape, copies = tuple(sizes[c] for c in result), math.prod(sizes[c] for c in free)

    def matrix() -> Any:
        values = realise(constant)
        where = np.nonzero(values)
        index = {c: place[:, None] for c, place in zip(theirs, where, strict=True)}
        spread = np.indices([sizes[c] for c in free]).reshape(len(free), 1, copies)
        index |= dict(zip(free, spread, strict=True))
        data = np.repeat(values[where], copies)

        def flat(letters: str) -> Any:
            position = np.zeros((len(where[0]), copies), dtype=int)
            for letter in letters:
                position = position * sizes[letter] + index[letter]
            return position.ravel()

        return sparse.coo_array((data, (flat(result), flat(own))), (math.prod(shape), x.size))

    full = nonzeros(constant) == math.prod(constant.shape)
    return x.mixed(shape, nonzeros(constant) * copies, matrix, even=full)


def _along(
    x: AffineArray, axis: int, rows: int, count: int, matrix: Any, even: bool = False
) -> AffineArray:
    """Apply `matrix()`, which has `count` non-zeros, along one axis."""
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])

    def whole() -> Any:
        left = sparse.kron(sparse.eye_array(before), matrix(), "csr")
        return sparse.kron(left, sparse.eye_array(after), "csr")

    shape = (*x.shape[:axis], rows, *x.shape[axis + 1 :])
    return x.mixed(shape, count * before * after, whole, even)


def _sparse(x: AffineArray, values: Any, columns: Any) -> AffineArray:
    def matrix() -> Any:
        where = np.nonzero(realise(values))
        places = where[0], realise(columns)[where]
        return sparse.coo_array((realise(values)[where], places), (values.shape[0], x.shape[0]))

    return _along(x, 0, values.shape[0], nonzeros(values), matrix)


def _sum(x: AffineArray, axis: int) -> AffineArray:
    count = x.shape[axis]
    return _dropped(_along(x, axis, 1, count, lambda: np.ones((1, count)), even=True), axis)


def _cumsum(x: AffineArray, axis: int) -> AffineArray:
    """Sums over runs that double in length: n log n weights, where a triangle has n²/2."""
    count = x.shape[axis]
    for shift in (2**k for k in range((count - 1).bit_length())):
        bands = partial(sparse.diags_array, [1.0, 1.0], offsets=[0, -shift], shape=(count, count))
        x = _along(x, axis, count, 2 * count - shift, bands)
    return x


def _maximum(a: AffineArray, b: Any) -> AffineArray:
    if not isinstance(b, AffineArray):
        return (a + _operate(a.builder, "multiply", b, np.asarray(-1))).relu() + b
    return (a + -b).relu() + b


def _max(x: AffineArray, axis: int) -> AffineArray:
    """A tree. With an odd count the two halves share an entry."""
    while (count := x.shape[axis]) > 1:
        half = (count + 1) // 2
        low, high = (
            _operate(x.builder, "slice", x, axis=axis, span=span).settled()
            for span in ([0, half], [count - half, count])
        )
        x = _maximum(low, high)
    return _dropped(x, axis)


def _dropped(x: AffineArray, axis: int) -> AffineArray:
    return _operate(x.builder, "reshape", x, to=x.shape[:axis] + x.shape[axis + 1 :])


def _last(x: AffineArray, matrix: Any) -> AffineArray:
    """A small dense matrix, or a vector, applied along the last axis."""
    lead = "abcdefghij"[: len(x.shape) - 1]
    return _einsum(x, matrix, f"{lead}y,{'zy'[-matrix.ndim :]}->{lead}{'z' * (matrix.ndim - 1)}")


def _column(x: AffineArray) -> AffineArray:
    return _operate(x.builder, "reshape", x, to=(*x.shape, 1))


def _sawtooth(x: AffineArray, levels: int) -> AffineArray:
    """A level holds ρ(g), ρ(g − ½) and the running total; the next tooth is 2ρ(g) − 4ρ(g − ½)."""
    state = (_column(x.relu() + (-x).relu()) + np.array([0, -0.5])).relu()
    tooth, total = np.array([2.0, -4.0]), np.array([0.5, 1.0])
    for level in range(2, levels + 1):
        state = state.stepped(np.array([tooth, tooth, total]), np.array([[0], [-0.5], [0]]))
        tooth = np.array([2.0, -4.0, 0.0])
        total = np.array([0.0, 0.0, 1.0]) - tooth * 0.25**level
    return _last(state, total)


def _polyline(x: AffineArray, knots: Any, values: Any, spacing: str) -> AffineArray:
    """One hinge for each knot but the last, at which the argument is capped."""
    knots, values = realise(knots), realise(values)
    below_last = (-x + knots[-1]).relu()
    hinges = (-_column(below_last) + (knots[-1] - knots[:-1])).relu()
    result = _last(hinges, np.diff(np.diff(values) / np.diff(knots), prepend=0)) + values[0]
    return result.relu() if values.min() >= 0 else result


_RULES: dict[str, Any] = {
    "add": AffineArray.__add__,
    "multiply": AffineArray.scaled,
    "relu": AffineArray.relu,
    "detach": lambda x: x,
    "maximum": _maximum,
    "einsum": _einsum,
    "sparse": _sparse,
    "sum": _sum,
    "cumsum": _cumsum,
    "max": _max,
    "sawtooth": _sawtooth,
    "polyline": _polyline,
}


def _rows_alike(x: Any) -> bool:
    """Whether every row costs the same: a form, indices, or numbers with one pattern of zeros."""
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f":
        return True
    return bool(((x != 0) == (x[0] != 0)).all())


def _row(builder: LayerBuilder, x: Any, step: int) -> Any:
    row = _operate(builder, "slice", x, axis=0, span=[step, step + 1])
    return _operate(builder, "reshape", row, to=x.shape[1:])


def _stacked(forms: Sequence[AffineArray]) -> AffineArray:
    shape = forms[0].shape
    rows = [_operate(form.builder, "reshape", form, to=(1, *shape)) for form in forms]
    return concatenated(rows, (len(forms), *shape), axis=0)
