"""The part of a graph that gives only some rows of its output."""

from branchwork.circuits.graph import Graph, Wire, node, placeholder
from branchwork.circuits.ops import OPS


def rows_only(graph: Graph, count: int) -> Graph:
    """A graph that takes `count` row numbers as one more input, and gives output[rows].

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


def _by_row(x: Wire) -> list[int]:
    """The arguments whose row i alone serves row i of the node; the others serve every row."""
    if x.op not in OPS:
        return []
    aligned = [k for k, arg in enumerate(x.args) if arg.shape[:1] == x.shape[:1]]
    if OPS[x.op].role == "elementwise" or x.op == "broadcast":
        return [k for k in aligned if x.args[k].ndim == x.ndim]
    if x.op == "einsum":
        operands, result = x.attrs["spec"].split("->")
        places = [term.find(result[0]) for term in operands.split(",")]
        return [] if max(places) > 0 else [k for k, place in enumerate(places) if place == 0]
    if x.op in ("window", "sparse") or (x.op == "take" and x.attrs["axis"] == 0):
        return [k for k in aligned if k > 0]
    if x.attrs.get("axis") == 0 or x.attrs.get("axes", [0])[0] != 0:
        return []
    return [k for k in aligned if k == 0 or x.op == "concatenate"]
