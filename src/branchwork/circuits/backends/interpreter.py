"""A graph read by NumPy for a batch, in true arithmetic. It needs neither JAX nor compiling.

A value that depends on the inputs has the samples along one more axis, in front. The others are
computed once, when the graph is planned.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits.backends import direct
from branchwork.circuits.graph import Graph, Wire
from branchwork.circuits.ops import OPS, Shape, einsum_sizes
from branchwork.numerics.arrays import Array

Step = Callable[..., Any]


class Interpreter:
    """Takes (n, ...) for each input of a graph, except those that are `given`, to its outputs."""

    def __init__(self, graph: Graph, given: dict[Wire, Any] | None = None) -> None:
        self.graph, self._known = graph, dict(given or {})
        self._inputs = [x for x in graph.inputs if x not in self._known]
        self._steps: list[tuple[Wire, Step, list[Wire]]] = []
        last_use = {arg: x for x in graph.nodes for arg in x.args}
        for x in graph.nodes[len(graph.inputs) :]:
            if all(arg in self._known for arg in x.args):
                self._known[x] = direct.value(x, [self._known[arg] for arg in x.args])
            else:
                spent = {arg for arg in x.args if last_use[arg] is x} - set(graph.outputs)
                self._steps.append((x, _step(x, self._known), list(spent)))

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        values = self._known | dict(zip(self._inputs, inputs, strict=True))
        for x, step, spent in self._steps:
            values[x] = step(*[values[arg] for arg in x.args])
            for arg in spent:
                del values[arg]
        count = len(inputs[0])
        return [
            _each(values[x], count) if x in self._known else values[x] for x in self.graph.outputs
        ]


def _each(value: Any, count: int) -> Array:
    """A constant, as the value of every sample."""
    return np.broadcast_to(value, (count, *np.shape(value)))


def _step(x: Wire, known: dict[Wire, Any]) -> Step:
    """The node's function, of which at least one argument has the samples' axis."""
    if x.op == "item":
        return lambda results: results[x.attrs["index"]]
    if x.op in _RULES:
        return _RULES[x.op](x, known)
    value, attrs = OPS[x.op].value, dict(x.attrs)
    if OPS[x.op].role == "elementwise" or x.op == "broadcast":
        return _aligned(x, known)
    if any(arg not in known for arg in x.args[1:]):
        return _one_by_one(x, known)
    if x.op == "reshape":
        return lambda a: a.reshape(len(a), *x.shape)
    if x.op == "window":
        picks = known[x.args[1]][:, None] + np.arange(attrs["width"])
        return lambda a, _: a.take(picks, axis=1, mode="clip")
    if x.op == "sparse":
        spec = "nik...,ik->ni..."
        return lambda a, values, columns: np.einsum(spec, a.take(columns, 1, mode="clip"), values)
    if "axis" in attrs:
        attrs["axis"] += 1
    if "axes" in attrs:
        attrs["axes"] = [0, *(k + 1 for k in attrs["axes"])]
    return partial(value, np, **attrs)


def _one_by_one(x: Wire, known: Collection[Wire]) -> Step:
    """For the rare node whose tables or indices differ from sample to sample."""

    def step(*args: Any) -> Array:
        samples = zip(*_all_batched(x, known, args), strict=True)
        return np.stack([OPS[x.op].value(np, *sample, **x.attrs) for sample in samples])

    return step


def _all_batched(x: Wire, known: Collection[Wire], args: Sequence[Any]) -> list[Array]:
    pairs = list(zip(x.args, args, strict=True))
    count = next(len(value) for arg, value in pairs if arg not in known)
    return [_each(value, count) if arg in known else value for arg, value in pairs]


def _aligned(x: Wire, known: Collection[Wire]) -> Step:
    """A node that broadcasts. The samples' axis must stay in front of the axes that it adds."""
    value = partial(OPS[x.op].value, np, **x.attrs)
    if x.op == "broadcast":
        value = partial(lambda shape, a: np.broadcast_to(a, (len(a), *shape)), x.shape)
    added = [0 if arg in known else x.ndim - arg.ndim for arg in x.args]
    if not any(added):
        return value
    keys = [(slice(None), *[None] * count) for count in added]
    return lambda *args: value(*(a[k] if k[1:] else a for a, k in zip(args, keys, strict=True)))


def _concatenate(x: Wire, known: Collection[Wire]) -> Step:
    return lambda *args: np.concatenate(_all_batched(x, known, args), x.attrs["axis"] + 1)


def _take(x: Wire, known: Collection[Wire]) -> Step:
    (source, index), axis = x.args, x.attrs["axis"]
    if index in known:
        return lambda a, picks: a.take(picks, axis + 1, mode="clip")
    if source in known:
        return lambda a, picks: np.moveaxis(a.take(picks, axis, mode="clip"), axis, 0)
    return _one_by_one(x, known)


def _einsum(x: Wire, known: Collection[Wire]) -> Step:
    """As one matrix product of stacks, with the transpositions worked out beforehand."""
    sizes = einsum_sizes(x.attrs["spec"], *(arg.shape for arg in x.args)) | {"*": -1}
    *terms, result = x.attrs["spec"].replace("->", ",").split(",")
    left, right = ("*" * (arg not in known) + term for arg, term in zip(x.args, terms, strict=True))
    result = "*" + result
    inner = [c for c in left if c not in result]
    rows = [c for c in result if c not in right]
    columns = [c for c in result if c not in left]
    stack = [c for c in result if c in left and c in right]

    def arranged(term: str, *groups: list[str]) -> tuple[list[int], Shape]:
        shape = tuple(max(math.prod(sizes[c] for c in group), -1) for group in groups)
        return [term.index(c) for group in groups for c in group], shape

    (axes_a, shape_a), (axes_b, shape_b) = (
        arranged(left, stack, rows, inner),
        arranged(right, stack, inner, columns),
    )
    found = stack + rows + columns
    shape, axes = [sizes[c] for c in found], [found.index(c) for c in result]

    def step(a: Any, b: Any) -> Array:
        a, b = np.transpose(a, axes_a).reshape(shape_a), np.transpose(b, axes_b).reshape(shape_b)
        return (a @ b if inner else a * b).reshape(shape).transpose(axes)

    return step


def _loop(x: Wire, known: dict[Wire, Any]) -> Step:
    """Each turn is planned alone if it takes rows of constants, which then stay unbatched."""
    body, states, sliced = x.body, x.attrs["states"], x.attrs["sliced"]
    assert body is not None
    others = list(enumerate(zip(body.inputs, x.args, strict=True)))[states:]
    varying = [k for k, (_, arg) in others if arg not in known]
    fixed = {own: known[arg] for _, (own, arg) in others[sliced:] if arg in known}
    cut = {own: known[arg] for _, (own, arg) in others[:sliced] if arg in known}
    turns = [
        Interpreter(body, fixed | {own: rows[turn] for own, rows in cut.items()})
        for turn in range(x.attrs["length"] if cut else 1)
    ]

    def step(*args: Any) -> list[Array]:
        args = tuple(_all_batched(x, known, args))
        state, collected = list(args[:states]), []
        for turn in range(x.attrs["length"]):
            rest = [args[k][:, turn] if k < states + sliced else args[k] for k in varying]
            results = turns[turn % len(turns)]([*state, *rest])
            state = results[:states]
            collected.append(results[states:])
        return [*state, *(np.stack(parts, 1) for parts in zip(*collected, strict=True))]

    return step


_RULES: dict[str, Callable[[Wire, Any], Step]] = {
    "concatenate": _concatenate,
    "take": _take,
    "einsum": _einsum,
    "loop": _loop,
}
