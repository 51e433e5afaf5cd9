"""Graphs as plain JSON values and named arrays, and back."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, get_args, get_origin

from branchwork.circuits.graph import Graph, Wire, node, placeholder, realise, wire
from branchwork.circuits.ops import OPS
from branchwork.circuits.recording import weight
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

MOST_NODES = 200_000
MOST_EXPANDED = 10 * MOST_NODES  # with each use of a gadget or a loop's step counted anew
MOST_ENTRIES = 2**28  # in all the constants together, or in one array of one sample
MOST_WORK = 2**34  # operations per sample: some tens of seconds
MOST_STEPS = 2**27

# The attributes of the nodes that give a graph its structure. All others are declared in `OPS`.
_STRUCTURE: dict[str, dict[str, Any]] = {
    "number": {"value": int | float},
    "constant": {},
    "weight": {"name": str},
    "loop": {"length": int, "states": int, "sliced": int},
    "item": {"index": int},
}


def check_limits(graph: Graph, stored: int = MOST_ENTRIES) -> None:
    """Refuse a graph that is too large to hold or to evaluate."""
    for what, amount, limit in (
        ("has {:.2g} nodes", len(graph.nodes), MOST_NODES),
        ("stores {:.2g} numbers", graph.stored, stored),
        ("needs an array of {:.2g} numbers for each sample", graph.peak, MOST_ENTRIES),
        ("needs {:.2g} operations for each sample", graph.work, MOST_WORK),
        ("takes {:.2g} steps for each sample", graph.steps, MOST_STEPS),
    ):
        if amount > limit:
            raise BranchworkError(f"The network {what.format(amount)}; the limit is {limit:.2g}.")


class Encoder:
    """Collects graphs in a table in which each stands once, after the bodies that it uses."""

    def __init__(self, store: Callable[[Array], Any]) -> None:
        self.table: list[dict[str, Any]] = []
        self._store = store
        self._places: dict[Graph, int] = {}

    def place(self, graph: Graph) -> int:
        """Return the graph's number in the table, adding it if it is new."""
        if graph not in self._places:
            index = {x: k for k, x in enumerate(graph.nodes)}
            nodes = [self._entry(x, index) for x in graph.nodes[len(graph.inputs) :]]
            inputs, outputs = [x.shape for x in graph.inputs], [index[x] for x in graph.outputs]
            self._places[graph] = len(self.table)
            self.table.append({"inputs": inputs, "nodes": nodes, "outputs": outputs})
        return self._places[graph]

    def _entry(self, x: Wire, index: dict[Wire, int]) -> dict[str, Any]:
        args = [index[arg] for arg in x.args]
        entry: dict[str, Any] = {"op": x.op, "args": args, "attrs": dict(x.attrs)}
        if x.array is not None:
            entry["array"] = self._store(realise(x.array))
        if x.body:
            entry["body"] = self.place(x.body)
        return entry


def decode(table: list[dict[str, Any]], fetch: Callable[[Any], Array]) -> list[Graph]:
    """Record the table's graphs again, which checks every node's shapes."""
    graphs: list[Graph] = []
    expanded: dict[Graph, int] = {}
    for graph in table:
        wires = [placeholder(shape) for shape in graph["inputs"]]
        for entry in graph["nodes"]:
            _check_attributes(entry["op"], entry["attrs"])
            if entry["op"] == "number":
                wires.append(wire(entry["attrs"]["value"] + 0))
            elif entry["op"] == "constant":
                wires.append(wire(fetch(entry["array"])))
            elif entry["op"] == "weight":
                wires.append(weight(entry["attrs"]["name"], fetch(entry["array"])))
            else:
                body = graphs[entry["body"]] if "body" in entry else None
                args = [wires[k] for k in entry["args"]]
                if body and len(body.inputs) != len(args):
                    raise ValueError("a node's body does not take its arguments")
                _check_call(entry["op"], len(args), tuple(entry["attrs"]))
                wires.append(node(entry["op"], *args, body=body, **entry["attrs"]))
        inputs = tuple(wires[: len(graph["inputs"])])
        graphs.append(Graph(inputs, tuple(wires[k] for k in graph["outputs"])))
        _check_sizes(graphs[-1], expanded)
        check_limits(graphs[-1])
    return graphs


def _check_attributes(op: str, attrs: dict[str, Any]) -> None:
    if op not in OPS and op not in _STRUCTURE:
        raise ValueError(f"it has a node {op!r}, which this program does not declare")
    for name, value in attrs.items():
        kind = (OPS[op].attributes if op in OPS else _STRUCTURE[op])[name]
        kind, entries = (get_args(kind)[0], value) if get_origin(kind) is list else (kind, [value])
        if not all(isinstance(entry, kind) for entry in entries):
            raise ValueError(f"a node's {name} has the wrong type")


@functools.cache
def _check_call(op: str, count: int, attrs: tuple[str, ...]) -> None:
    if op in OPS:
        inspect.signature(OPS[op].value).bind(*range(1 + count), **dict.fromkeys(attrs))


def _check_sizes(graph: Graph, expanded: dict[Graph, int]) -> None:
    """Refuse what a short file can hide: a vast constant, or bodies that nest and multiply."""
    expanded[graph] = len(graph.nodes) + sum(expanded[x.body] for x in graph.nodes if x.body)
    if expanded[graph] > MOST_EXPANDED:
        raise ValueError(f"its nested graphs come to more than {MOST_EXPANDED:,} nodes")
    for x in graph.nodes:
        if x.op != "loop" and (
            any(type(k) is int and k < 0 for k in x.shape) or x.size > MOST_ENTRIES
        ):
            raise ValueError(f"an array of shape {x.shape} is beyond the limits")
