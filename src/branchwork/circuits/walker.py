"""The one walk over a graph. A backend says what a leaf, an operation and a loop are to it."""

from collections.abc import Sequence
from typing import Any

from branchwork.circuits.graph import Graph, Wire, realise


class Walker:
    """Visits a graph's nodes in order. Subclasses define `apply` and `loop`.

    With `gadgets`, a node that has a ReLU gadget is read as that gadget's circuit.
    """

    gadgets = False

    def walk(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        """Return the values of the graph's outputs, given those of its inputs."""
        values = dict(zip(graph.inputs, inputs, strict=True))
        for x in graph.nodes[len(inputs) :]:
            values[x] = self.visit(x, [values[arg] for arg in x.args])
        return [values[x] for x in graph.outputs]

    def visit(self, x: Wire, args: list[Any]) -> Any:
        """Return the value of one node, given those of its arguments."""
        if not args:
            return self.leaf(x)
        if x.op == "item":
            return args[0][x.attrs["index"]]
        if x.body and x.op == "loop":
            a, b = x.attrs["states"], x.attrs["states"] + x.attrs["sliced"]
            return self.loop(x.body, x.attrs["length"], args[:a], args[a:b], args[b:])
        return self.gadget(x.body, args) if x.body and self.gadgets else self.apply(x, args)

    def leaf(self, x: Wire) -> Any:
        """Return the value of a number, a constant or a weight."""
        return x.attrs["value"] if x.op == "number" else realise(x.array)

    def gadget(self, circuit: Graph, args: list[Any]) -> Any:
        """Return the value of a gadget's circuit."""
        return self.walk(circuit, args)[0]

    def apply(self, x: Wire, args: list[Any]) -> Any:
        """Return the value of a node that is declared in `OPS`."""
        raise NotImplementedError

    def loop(self, step: Graph, length: int, state: list, sliced: list, fixed: list) -> list[Any]:
        """Repeat `step(*state, *rows of sliced, *fixed)`. Return the states, then the stacks."""
        raise NotImplementedError
