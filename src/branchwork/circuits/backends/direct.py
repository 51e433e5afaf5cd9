"""A graph read by NumPy for one sample, node by node as it stands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.circuits.graph import Graph, Wire, realise
from branchwork.circuits.ops import OPS
from branchwork.numerics.arrays import Array


def values(graph: Graph, inputs: Sequence[Array], gadgets: bool = False) -> list[Array]:
    """A graph's outputs, computed by NumPy: in true arithmetic, or with its ReLU `gadgets`."""
    known: dict[Wire, Any] = dict(zip(graph.inputs, inputs, strict=True))
    for x in graph.nodes[len(inputs) :]:
        known[x] = value(x, [known[arg] for arg in x.args], gadgets)
    return [known[x] for x in graph.outputs]


def value(x: Wire, args: list[Any], gadgets: bool = False) -> Any:
    """One node's value, from those of its arguments."""
    if not args:
        return x.attrs["value"] if x.op == "number" else realise(x.array)
    if x.op == "einsum":
        return np.einsum(x.attrs["spec"], *args, optimize=True)
    if x.op == "item":
        return args[0][x.attrs["index"]]
    if x.body and x.op == "loop":
        return _loop(x.body, args, gadgets, **x.attrs)
    if x.body and gadgets:
        return values(x.body, args, gadgets)[0]
    return OPS[x.op].value(np, *args, **x.attrs)


def _loop(
    step: Graph, args: list[Array], gadgets: bool, length: int, states: int, sliced: int
) -> list[Array]:
    state, collected = args[:states], []
    for k in range(length):
        rows = [x[k] for x in args[states : states + sliced]]
        results = values(step, [*state, *rows, *args[states + sliced :]], gadgets)
        state = results[:states]
        collected.append(results[states:])
    return [*state, *map(np.stack, zip(*collected, strict=True))]
