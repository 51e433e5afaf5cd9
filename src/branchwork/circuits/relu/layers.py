"""The neurons and weights of a plain ReLU network, layer by layer, as it is being laid out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from branchwork.numerics.arrays import Array


class LayerCounts(NamedTuple):
    """Non-zero weights and biases, neurons of the largest hidden layer, and hidden layers."""

    size: int
    width: int
    depth: int


@dataclass(frozen=True)
class Part:
    """The weights on one block's neurons. The matrix is None when only counting."""

    count: int
    matrix: Any


@dataclass(eq=False)
class Block:
    """Neurons made in layer `born` and copied, at one weight each, up to layer `until`."""

    neurons: int
    born: int
    until: int
    parts: dict[Block, Part]
    twin: Block | None = None  # of an input x: the neurons ρ(x) and ρ(−x), which can be copied


BIAS = Block(1, 0, 0, {})  # the constant 1, which every layer can read


class LayerBuilder:
    """Places blocks of neurons in layers, and counts their weights or, to `expand`, makes them.

    Layer 0 is the input. There are no skip connections: what is needed later is copied.
    """

    def __init__(self, expand: bool) -> None:
        self.expand = expand
        self.blocks: list[Block] = []
        self.depth = 0
        self.floor = 0  # new neurons lie above this layer
        self.repeats: list[tuple[int, int, int]] = []  # layers in (start, end] stand so many times

    def identity(self, block: Block) -> dict[Block, Part]:
        matrix = sparse.eye_array(block.neurons, format="csr") if self.expand else None
        return {block: Part(block.neurons, matrix)}

    def input(self, neurons: int) -> Block:
        self.blocks.append(Block(neurons, 0, 0, {}))
        return self.blocks[-1]

    def relu(self, neurons: int, parts: dict[Block, Part]) -> Block:
        """Add neurons in the first layer that can read all their sources."""
        return self._place(neurons, parts, 1 + max([self.floor, *(b.born for b in parts)]))

    def _place(self, neurons: int, parts: dict[Block, Part], layer: int) -> Block:
        if layer > 1:
            parts = dict(self._copyable(*item) for item in parts.items())
        for source in parts.keys() - {BIAS}:
            source.until = max(source.until, layer - 1)
        self.blocks.append(Block(neurons, layer, layer, parts))
        self.depth = max(self.depth, layer)
        return self.blocks[-1]

    def _copyable(self, source: Block, part: Part) -> tuple[Block, Part]:
        if source.born or source is BIAS:
            return source, part
        if source.twin is None:
            both = {source: signed(self.identity(source)[source], sparse.vstack)}
            source.twin = self._place(2 * source.neurons, both, 1)
        return source.twin, signed(part, sparse.hstack)

    def close(self, neurons: int, parts: dict[Block, Part]) -> None:
        """Add the output layer, which has no ReLU."""
        self._place(neurons, parts, self.depth + 1)

    def counts(self) -> LayerCounts:
        """Count the weights, the widest layer and the layers, with the copies included."""
        made: Counter[int] = Counter()
        weights: Counter[int] = Counter()
        copied = [0] * (self.depth + 2)
        for block in self.blocks:
            made[block.born] += block.neurons
            weights[block.born] += sum(part.count for part in block.parts.values())
            copied[block.born + 1] += block.neurons
            copied[block.until + 1] -= block.neurons
        copied = list(accumulate(copied))
        times = [1] * (self.depth + 1)
        for start, end, count in self.repeats:
            times[start + 1 : end + 1] = [count * t for t in times[start + 1 : end + 1]]
        hidden = range(1, self.depth)
        return LayerCounts(
            size=sum((weights[k] + copied[k]) * times[k] for k in range(1, self.depth + 1)),
            width=max((made[k] + copied[k] for k in hidden), default=0),
            depth=sum(times[k] for k in hidden),
        )

    def layers(self) -> list[tuple[sparse.csr_array, Array]]:
        """Return the weights and biases (W, b) of each layer."""
        alive: list[list[Block]] = [[] for _ in range(self.depth + 1)]
        for block in self.blocks:
            for layer in range(block.born, block.until + 1):
                alive[layer].append(block)
        return [self._layer(k, alive[k - 1], alive[k]) for k in range(1, self.depth + 1)]

    def _layer(
        self, layer: int, below: list[Block], blocks: list[Block]
    ) -> tuple[sparse.csr_array, Array]:
        *starts, columns = accumulate((block.neurons for block in below), initial=0)
        first = dict(zip(below, starts, strict=True))
        rows, biases = [], []
        for block in blocks:
            parts = block.parts if block.born == layer else self.identity(block)
            matrix, bias = sparse.csr_array((block.neurons, columns)), np.zeros(block.neurons)
            for source, part in parts.items():
                weights = part.matrix
                if source is BIAS:
                    bias = weights.toarray()[:, 0]
                else:
                    moved = weights.data, weights.indices + first[source], weights.indptr
                    matrix += sparse.csr_array(moved, shape=matrix.shape)
            rows.append(matrix)
            biases.append(bias)
        return sparse.vstack(rows, format="csr"), np.concatenate(biases)


def signed(part: Part, stack: Any) -> Part:
    """Return the weights and their negatives, stacked one above or beside the other."""
    matrix = None if part.matrix is None else stack([part.matrix, -part.matrix], format="csr")
    return Part(2 * part.count, matrix)
