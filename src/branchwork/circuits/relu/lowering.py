"""A graph read as a plain ReLU network: counted, or expanded into sparse layers."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.circuits.graph import Deferred, Graph, Wire, realise
from branchwork.circuits.ops import OPS, Shape, einsum_sizes
from branchwork.circuits.relu.forms import Form, concatenated, nonzeros
from branchwork.circuits.relu.ledger import LayerBuilder
from branchwork.errors import BranchworkError


def lay_out(graph: Graph, expand: bool) -> LayerBuilder:
    """The network from the flattened inputs, one after another, to the flattened output."""
    ledger = LayerBuilder(expand)
    inputs = [Form(ledger, x.shape, ledger.identity(ledger.input(x.size))) for x in graph.inputs]
    output = Form.of(ledger, _run(ledger, graph, inputs)[0])
    ledger.close(output.size, output.parts)
    return ledger


def _run(ledger: LayerBuilder, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """Every value is a form or a constant."""
    given = dict(zip(graph.inputs, inputs, strict=True))
    uses = Counter(arg for x in graph.nodes[len(inputs) :] for arg in x.args)
    values: dict[Wire, Any] = {}
    for x in graph.nodes:
        value = given[x] if x in given else _apply(ledger, x, [values[arg] for arg in x.args])
        shared = isinstance(value, Form) and uses[x] > 1 and value.terms > 3
        values[x] = value.settled() if shared else value
    return [values[x] for x in graph.outputs]


def _apply(ledger: LayerBuilder, x: Wire, args: list[Any]) -> Any:
    if not args:
        return np.asarray(x.attrs["value"]) if x.array is None else x.array
    if x.op == "item":
        return args[0][x.attrs["index"]]
    if x.body and x.op == "loop":
        return _loop(ledger, x.body, args, **x.attrs)
    if x.body:
        return _run(ledger, x.body, args)[0]
    return _operate(ledger, x.op, *args, **x.attrs)


def _operate(ledger: LayerBuilder, op: str, *args: Any, **attrs: Any) -> Any:
    shape = OPS[op].shape(*(arg.shape for arg in args), **attrs)
    forms = [arg for arg in args if isinstance(arg, Form)]

    def value(*arrays: Any) -> Any:
        return np.asarray(OPS[op].value(np, *map(realise, arrays), **attrs))

    if not forms:
        deferred = not ledger.expand and any(isinstance(arg, Deferred) for arg in args)
        return Deferred(shape, partial(value, *args)) if deferred else value(*args)
    if op == "concatenate":
        return concatenated([Form.of(ledger, arg) for arg in args], shape, **attrs)
    if OPS[op].role == "view" and forms == [args[0]]:
        repeats = op in ("take", "window") or math.prod(shape) > args[0].size
        return args[0].viewed(shape, lambda entries: value(entries, *args[1:]), repeats)
    if op not in _RULES or (len(forms) > 1 and op not in ("add", "maximum")):
        raise BranchworkError(f"This is not a ReLU network: a node {op!r} has no gadget.")
    if op in ("add", "multiply", "maximum") and args[0] is not forms[0]:
        args = args[::-1]
    return _RULES[op](*args, **attrs)


def _einsum(a: Any, b: Any, spec: str) -> Form:
    sizes = einsum_sizes(spec, a.shape, b.shape)
    first, second, result = spec.replace("->", ",").split(",")
    x, own, constant, theirs = (
        (a, first, b, second) if isinstance(a, Form) else (b, second, a, first)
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


def _along(x: Form, axis: int, rows: int, count: int, matrix: Any, even: bool = False) -> Form:
    """Apply `matrix()`, which has `count` non-zeros, along one axis."""
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])

    def whole() -> Any:
        left = sparse.kron(sparse.eye_array(before), matrix(), "csr")
        return sparse.kron(left, sparse.eye_array(after), "csr")

    shape = (*x.shape[:axis], rows, *x.shape[axis + 1 :])
    return x.mixed(shape, count * before * after, whole, even)


def _sparse(x: Form, values: Any, columns: Any) -> Form:
    def matrix() -> Any:
        where = np.nonzero(realise(values))
        places = where[0], realise(columns)[where]
        return sparse.coo_array((realise(values)[where], places), (values.shape[0], x.shape[0]))

    return _along(x, 0, values.shape[0], nonzeros(values), matrix)


def _sum(x: Form, axis: int) -> Form:
    count = x.shape[axis]
    return _dropped(_along(x, axis, 1, count, lambda: np.ones((1, count)), even=True), axis)


def _cumsum(x: Form, axis: int) -> Form:
    """Sums over runs that double in length: n log n weights, where a triangle has n²/2."""
    count = x.shape[axis]
    for shift in (2**k for k in range((count - 1).bit_length())):
        bands = partial(sparse.diags_array, [1.0, 1.0], offsets=[0, -shift], shape=(count, count))
        x = _along(x, axis, count, 2 * count - shift, bands)
    return x


def _maximum(a: Form, b: Any) -> Form:
    if not isinstance(b, Form):
        return (a + _operate(a.ledger, "multiply", b, np.asarray(-1))).relu() + b
    return (a + -b).relu() + b


def _max(x: Form, axis: int) -> Form:
    """A tree. With an odd count the two halves share an entry."""
    while (count := x.shape[axis]) > 1:
        half = (count + 1) // 2
        low, high = (
            _operate(x.ledger, "slice", x, axis=axis, span=span).settled()
            for span in ([0, half], [count - half, count])
        )
        x = _maximum(low, high)
    return _dropped(x, axis)


def _dropped(x: Form, axis: int) -> Form:
    return _operate(x.ledger, "reshape", x, to=x.shape[:axis] + x.shape[axis + 1 :])


def _last(x: Form, matrix: Any) -> Form:
    """A small dense matrix, or a vector, applied along the last axis."""
    lead = "abcdefghij"[: len(x.shape) - 1]
    return _einsum(x, matrix, f"{lead}y,{'zy'[-matrix.ndim :]}->{lead}{'z' * (matrix.ndim - 1)}")


def _column(x: Form) -> Form:
    return _operate(x.ledger, "reshape", x, to=(*x.shape, 1))


def _sawtooth(x: Form, levels: int) -> Form:
    """A level holds ρ(g), ρ(g − ½) and the running total; the next tooth is 2ρ(g) − 4ρ(g − ½)."""
    state = (_column(x.relu() + (-x).relu()) + np.array([0, -0.5])).relu()
    tooth, total = np.array([2.0, -4.0]), np.array([0.5, 1.0])
    for level in range(2, levels + 1):
        state = state.stepped(np.array([tooth, tooth, total]), np.array([[0], [-0.5], [0]]))
        tooth = np.array([2.0, -4.0, 0.0])
        total = np.array([0.0, 0.0, 1.0]) - tooth * 0.25**level
    return _last(state, total)


def _polyline(x: Form, knots: Any, values: Any, spacing: str) -> Form:
    """One hinge for each knot but the last, at which the argument is capped."""
    knots, values = realise(knots), realise(values)
    below_last = (-x + knots[-1]).relu()
    hinges = (-_column(below_last) + (knots[-1] - knots[:-1])).relu()
    result = _last(hinges, np.diff(np.diff(values) / np.diff(knots), prepend=0)) + values[0]
    return result.relu() if values.min() >= 0 else result


_RULES: dict[str, Any] = {
    "add": Form.__add__,
    "multiply": Form.scaled,
    "relu": Form.relu,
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


def _loop(
    ledger: LayerBuilder, body: Graph, args: list[Any], length: int, states: int, sliced: int
) -> list[Any]:
    """Each step has layers of its own, so that one counted step can stand for many alike."""
    state = [Form.of(ledger, x).settled() for x in args[:states]]
    others = [x.light() if isinstance(x, Form) else x for x in args[states:]]
    alike = len(body.outputs) == states and all(map(_rows_alike, others[:sliced]))
    short = alike and not ledger.expand and length > 2
    collected = []
    for step, times in [(0, length - 1), (1, 1)] if short else [(k, 1) for k in range(length)]:
        start = ledger.floor = ledger.depth
        rows = [_row(ledger, x, step) for x in others[:sliced]]
        results = _run(ledger, body, [*state, *rows, *others[sliced:]])
        fresh = [Form.of(ledger, x).settled() for x in results]
        state = fresh[:states]
        collected.append(fresh[states:])
        ledger.repeats.append((start, ledger.depth, times))
    ledger.floor = ledger.depth
    return state + [_stacked(forms) for forms in zip(*collected, strict=True)]


def _rows_alike(x: Any) -> bool:
    """Whether every row costs the same: a form, indices, or numbers with one pattern of zeros."""
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f":
        return True
    return bool(((x != 0) == (x[0] != 0)).all())


def _row(ledger: LayerBuilder, x: Any, step: int) -> Any:
    row = _operate(ledger, "slice", x, axis=0, span=[step, step + 1])
    return _operate(ledger, "reshape", row, to=x.shape[1:])


def _stacked(forms: Sequence[Form]) -> Form:
    shape: Shape = forms[0].shape
    rows = [_operate(form.ledger, "reshape", form, to=(1, *shape)) for form in forms]
    return concatenated(rows, (len(forms), *shape), axis=0)
