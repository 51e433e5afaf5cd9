"""The ONNX backend: a graph as ONNX nodes for a batch of samples, with gadgets and loops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from branchwork.circuits import recording as rec
from branchwork.circuits.backends.onnx_arrays import REAL, WHOLE, Arrays, Tensor
from branchwork.circuits.graph import Graph, Wire
from branchwork.circuits.ops import OPS
from branchwork.circuits.walker import Walker
from branchwork.errors import BranchworkError

ONE_BY_ONE = 2**14  # entries of a sample's largest array, above which a batch would be too large
declared = Tensor.declared


def write(xp: Arrays, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Add the nodes that take batched `inputs` to the graph's batched outputs.

    Free sizes are fixed at those of the inputs. A node that ONNX cannot hold is refused.
    """
    if (graph := rec.sized(graph, [x.shape for x in inputs])).free:
        raise BranchworkError(
            f"ONNX cannot hold this network: its numbers of {' and '.join(graph.free)} follow the "
            "mesh. Fit it on one fixed mesh, or use predict()."
        )

    def run(batch: Sequence[Tensor]) -> list[Tensor]:
        xp.batch = xp.emit("Shape", batch[0], end=1)
        return [xp.for_each_sample(x) for x in _OnnxWalker(xp).walk(graph, batch)]

    def one(number: str, _: list[Tensor]) -> list[Tensor]:
        row = xp.emit("Reshape", number, [1])
        return run([x.then("Gather", x.shape, row) for x in inputs])

    if graph.peak <= ONE_BY_ONE:
        return run(inputs)
    count = xp.emit("Squeeze", xp.emit("Shape", inputs[0], end=1))
    return [x.then("Squeeze", x.shape, [1]) for x in xp.loop(count, [], one)]


@dataclass
class _OnnxWalker(Walker):
    xp: Arrays
    gadgets = True

    def leaf(self, x: Wire) -> Tensor:
        return self.xp.asarray(super().leaf(x))

    def apply(self, x: Wire, args: list[Any]) -> Tensor:
        rule = OPS[x.op].onnx or OPS[x.op].value
        return rule(self.xp, *args, **x.attrs)

    def loop(self, step: Graph, length: int, state: list, sliced: list, fixed: list) -> list[Any]:
        xp, states = self.xp, len(state)

        def turn(number: str, now: list[Tensor]) -> list[Tensor]:
            rows = [x[Tensor(xp, number, (), False, WHOLE)] for x in sliced]
            results = map(xp.for_each_sample, self.walk(step, [*now, *rows, *fixed]))
            return [x.astype(REAL) if k < states else x for k, x in enumerate(results)]

        results = xp.loop(xp.asarray(length).name, state, turn)
        return results[:states] + [
            x.then("Transpose", (length, *x.shape), perm=[1, 0, *range(2, x.ndim + 2)])
            for x in results[states:]
        ]
