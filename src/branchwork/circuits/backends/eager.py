"""Functions that are written for batches of wires, recorded and run on arrays in one call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.graph import Graph
from branchwork.numerics.arrays import Array

Batched = Callable[..., Any]
"""A function from wires whose first axis counts samples, to one such wire or a tuple of them."""

CHUNK_ENTRIES = 2**19  # of the largest array: enough rows for a product with a large matrix


def for_one(function: Batched, shapes: Sequence[Sequence[Any]]) -> Graph:
    """Record a function of batches as a graph for one sample, with no leading axis."""
    batch = rec.trace(function, *((1, *shape) for shape in shapes))
    return rec.trace(lambda *xs: [y[0] for y in rec.call(batch, *(x[None] for x in xs))], *shapes)


def run(
    function: Batched, arrays: Sequence[Array], weights: Mapping[str, Array] | None = None
) -> list[Array]:
    """Return the function's results on (n, ...) arrays, in float64 and true arithmetic."""
    graph = for_one(function, [x.shape[1:] for x in arrays]).with_weights(weights or {})
    runner = Runner(graph, gadgets=False)
    runner.expect(len(arrays[0]))
    if runner.interpreted:
        runner.chunk = max(1, CHUNK_ENTRIES // graph.peak)
    return runner([np.asarray(x, float) for x in arrays])


def in_turn(
    function: Batched, samples: Iterable[Sequence[Array]], weights: Mapping[str, Array]
) -> list[Array]:
    """Return what `run` does, by NumPy, for large samples that each come as (1, ...) arrays."""
    runner, found = None, []
    for arrays in samples:
        if runner is None:
            graph = for_one(function, [x.shape[1:] for x in arrays]).with_weights(weights)
            runner = Runner(graph, gadgets=False)
            runner.expect(0)
        found.append(runner(arrays))
    return [np.concatenate(x) for x in zip(*found, strict=True)]
