"""A graph read as ONNX nodes for a batch of samples, with its gadgets and its loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from onnx import helper

from branchwork.circuits.backends.onnx_arrays import FLAG, REAL, WHOLE, Arrays, Tensor
from branchwork.circuits.graph import Graph, Wire, realise
from branchwork.circuits.ops import OPS

ONE_BY_ONE = 2**14  # entries of a sample's largest array, above which a batch would be too large


def write(xp: Arrays, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Add the nodes that take batched `inputs` to the graph's batched outputs."""

    def run(batch: Sequence[Tensor]) -> list[Tensor]:
        xp.batch = xp.emit("Shape", batch[0], end=1)
        return [xp.for_each_sample(x) for x in _run(xp, graph, batch)]

    def one(number: str, _: list[Tensor]) -> list[Tensor]:
        row = xp.emit("Reshape", number, [1])
        return run([x.then("Gather", x.shape, row) for x in inputs])

    if graph.peak <= ONE_BY_ONE:
        return run(inputs)
    count = xp.emit("Squeeze", xp.emit("Shape", inputs[0], end=1))
    return [x.then("Squeeze", x.shape, [1]) for x in _repeat(xp, count, [], one)]


def _run(xp: Arrays, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for x in graph.nodes[len(inputs) :]:
        values[x] = _apply(xp, x, [values[arg] for arg in x.args])
    return [values[x] for x in graph.outputs]


def _apply(xp: Arrays, x: Wire, args: list[Any]) -> Any:
    if not args:
        return xp.asarray(x.attrs["value"] if x.op == "number" else realise(x.array))
    if x.op == "item":
        return args[0][x.attrs["index"]]
    if x.body:
        return _loop(xp, x.body, args, **x.attrs) if x.op == "loop" else _run(xp, x.body, args)[0]
    return OPS[x.op].value(xp, *args, **x.attrs)


def _loop(
    xp: Arrays, body: Graph, args: list[Tensor], length: int, states: int, sliced: int
) -> list[Tensor]:
    def step(number: str, state: list[Tensor]) -> list[Tensor]:
        rows = [x[Tensor(xp, number, (), False, WHOLE)] for x in args[states : states + sliced]]
        results = map(xp.for_each_sample, _run(xp, body, [*state, *rows, *args[states + sliced :]]))
        return [x.astype(REAL) if k < states else x for k, x in enumerate(results)]

    start = [xp.for_each_sample(x).astype(REAL) for x in args[:states]]
    results = _repeat(xp, xp.asarray(length).name, start, step)
    collected = [
        x.then("Transpose", (length, *x.shape), perm=[1, 0, *range(2, x.ndim + 2)])
        for x in results[states:]
    ]
    return results[:states] + collected


def _repeat(
    xp: Arrays, count: str, start: list[Tensor], step: Callable[[str, list[Tensor]], list[Tensor]]
) -> list[Tensor]:
    """A Loop node. What a step gives beyond its states gains a first axis, which `shape` omits."""
    outer, xp.nodes = xp.nodes, []
    number, going = xp.fresh(), xp.fresh()
    state = [replace(x, name=xp.fresh()) for x in start]
    results = [x.then("Identity", x.shape) for x in step(number, state)]
    info, still = helper.make_tensor_value_info, xp.emit("Identity", going)
    inputs = [info(number, WHOLE, []), info(going, FLAG, []), *map(declared, state)]
    outputs = [info(still, FLAG, []), *map(declared, results)]
    body, xp.nodes = helper.make_graph(xp.nodes, xp.fresh(), inputs, outputs), outer
    results = [replace(x, name=xp.fresh()) for x in results]
    names = [count, "", *(x.name for x in start)], [x.name for x in results]
    xp.nodes.append(helper.make_node("Loop", *names, body=body))
    return results


def declared(x: Tensor, batch: str | None = None) -> Any:
    """A batched tensor's entry among a graph's inputs or outputs."""
    return helper.make_tensor_value_info(x.name, x.type, [batch, *x.shape])
