"""A branch or a trunk: its graph, and what can be read off it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.graph import Graph, realise
from branchwork.circuits.ops import OPS
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime import resources

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BYTES_PER_WEIGHT = 48  # at the peak of an expansion


@dataclass(frozen=True, eq=False)
class Network:
    """A branch or a trunk, with its ways of evaluation and its size.

    `graph` is what is evaluated. `circuit` is the same function as a ReLU circuit, if it is one.
    The two are one graph unless there is a faster way to the same values, as there is for hats.
    """

    graph: Graph
    circuit: Graph | None = None

    @cached_property
    def run(self) -> Runner:
        """The runner that evaluates the network as it was built, with its gadgets."""
        return Runner(self.graph)

    @cached_property
    def run_exactly(self) -> Runner:
        """The runner that uses true arithmetic in place of gadgets."""
        return Runner(self.graph, gadgets=False)

    @cached_property
    def run_roughly(self) -> Runner:
        """The runner for large batches, whose loops in float32 are right to about 1e-6."""
        return Runner(self.graph, rough=True)

    @cached_property
    def counts(self) -> tuple[int, int, int]:
        """The size, width and depth."""
        if self.circuit is None:
            arrays = (realise(x.array) for x in self.graph.nodes if x.array is not None)
            size = sum(int(np.count_nonzero(x)) for x in arrays if x.dtype.kind == "f")
            return size, self.graph.peak, _activations(self.graph)
        from branchwork.circuits.relu.lowering import lay_out

        return lay_out(self.circuit, expand=False).counts()

    @property
    def size(self) -> int:
        """The number of non-zero weights and biases."""
        return self.counts[0]

    @property
    def width(self) -> int:
        """The number of neurons in the largest hidden layer."""
        return self.counts[1]

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return self.counts[2]

    def layers(self) -> list[tuple[csr_array, Array]]:
        """Return the plain network [(W, b), ...], with a ReLU after every layer but the last."""
        from branchwork.circuits.relu.lowering import lay_out

        if self.circuit is None:
            raise BranchworkError(
                "Only a built network is a ReLU network with plain layers, and this one is fitted. "
                "Use export() to take it elsewhere."
            )
        needed, free = BYTES_PER_WEIGHT * self.size, resources.memory()
        if needed > free:
            raise BranchworkError(
                f"Expanding {self.size:.2g} weights takes about {needed / 1e9:,.0f} GB of memory, "
                f"and {free / 1e9:.0f} GB are free. Build with a looser tolerance to see layers; "
                "predict(), size, width and depth need no expansion."
            )
        return lay_out(self.circuit, expand=True).layers()


def _activations(graph: Graph) -> int:
    """The nonlinear nodes on the longest path."""
    depth = dict.fromkeys(graph.inputs, 0)
    for x in graph.nodes[len(graph.inputs) :]:
        looped = x.attrs["length"] * _activations(x.body) if x.body and x.op == "loop" else 0
        own = x.op in OPS and OPS[x.op].activation
        depth[x] = max(map(depth.__getitem__, x.args), default=0) + looped + own
    return max(depth.values())
