"""Smaller graphs for a part of the job: some rows of the output, or all but a last product."""

from branchwork.circuits.graph import Graph, Wire, node, placeholder, realise
from branchwork.circuits.ops import OPS
from branchwork.numerics.arrays import Array


def rows_only(graph: Graph, count: int) -> Graph:
    """Return a graph that takes `count` row numbers as one more input, and gives output[rows].

    The choice of rows moves upstream through every node that treats its rows separately.
    """
    (output,), rows = graph.outputs, placeholder([count])
    wanted = {output}
    for x in reversed(graph.nodes):
        if x in wanted:
            wanted.update(x.args[k] for k in _by_row(x))
    cut: dict[Wire, Wire] = {}
    for x in filter(wanted.__contains__, graph.nodes):
        if positions := _by_row(x):
            args = [cut[arg] if k in positions else arg for k, arg in enumerate(x.args)]
            resized = {"to": [count, *x.shape[1:]]} if "to" in x.attrs else {}
            cut[x] = node(x.op, *args, body=x.body, **{**x.attrs, **resized})
        else:
            cut[x] = x[rows]
    return Graph((*graph.inputs, rows), (cut[output],))


def without_table(graph: Graph) -> tuple[Graph, Array] | None:
    """Split an output Σₖ wₖ·table[iₖ] into the graph of (w, i) and the constant table.

    A caller can then multiply by the table once, for all samples. Any other graph gives None.
    """
    output, *others = graph.outputs
    if others or output.op != "einsum" or output.ndim != 1 or _by_row(output):
        return None
    weights, rows = sorted(output.args, key=lambda x: x.ndim)
    if weights.ndim != 1 or rows.op != "take" or rows.attrs["axis"]:
        return None
    table, index = rows.args
    if table.array is None or index.ndim != 1:
        return None
    return Graph(graph.inputs, (weights, index)), realise(table.array)


def _by_row(x: Wire) -> list[int]:
    return OPS[x.op].rows(x) if x.op in OPS else []
