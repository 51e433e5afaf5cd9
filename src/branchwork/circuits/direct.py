"""The NumPy backend for one sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Graph, Wire
from branchwork.circuits.ops import OPS
from branchwork.circuits.walker import Walker
from branchwork.numerics.arrays import Array


def values(graph: Graph, inputs: Sequence[Any], gadgets: bool = False) -> list[Array]:
    """Return a graph's outputs for one sample: in true arithmetic, or with its ReLU `gadgets`."""
    walker = NumpyWalker()
    walker.gadgets = gadgets
    return walker.walk(rec.sized(graph, map(np.shape, inputs)), inputs)


class NumpyWalker(Walker):
    """Computes each node at once, and runs loops in Python."""

    def apply(self, x: Wire, args: list[Any]) -> Any:
        return OPS[x.op].value(np, *args, **x.attrs)

    def loop(self, step: Graph, length: int, state: list, sliced: list, fixed: list) -> list[Any]:
        collected = []
        for turn in range(length):
            results = self.walk(step, [*state, *(self._row(x, turn) for x in sliced), *fixed])
            state = results[: len(state)]
            collected.append(results[len(state) :])
        return [*state, *map(self._stack, zip(*collected, strict=True))]

    def _row(self, array: Any, turn: int) -> Any:
        return array[turn]

    def _stack(self, parts: Sequence[Any]) -> Any:
        return np.stack(parts)
