"""Splitting a graph after its inputs are centred and scaled, so that the rest may run in float32.

A Unix time, or a pressure in pascals, has no digits left for its variation in single precision.
"""

from collections.abc import Collection

from branchwork.circuits.graph import Graph, Wire

_AFFINE = {"add", "multiply", "reshape", "transpose", "slice", "take", "concatenate"}


def split_after_scaling(graph: Graph, chosen: Collection[int]) -> tuple[Graph, Graph]:
    """Split a graph into a head, which only rearranges, shifts and scales inputs, and the tail.

    The head takes the `chosen` inputs, in order. The tail takes the head's outputs and then the
    other inputs, and gives the outputs of `graph`.
    """
    inputs = tuple(x for k, x in enumerate(graph.inputs) if k in chosen)
    head, handed = set(inputs), dict[Wire, None]()
    for x in graph.nodes:
        varying = [arg for arg in x.args if arg.op not in ("number", "constant")]
        small = x.size <= 2 * max((arg.size for arg in varying), default=0)
        if x.op in _AFFINE and not x.body and varying and small and head.issuperset(varying):
            head.add(x)
        else:
            handed |= dict.fromkeys(arg for arg in x.args if arg in head)
    handed |= dict.fromkeys(x for x in graph.outputs if x in head)
    others = (x for x in graph.inputs if x not in head)
    return Graph(inputs, tuple(handed)), Graph((*handed, *others), graph.outputs)
