"""Functions of batches of wires, run on arrays at once. Small jobs save the time of compiling."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends.direct import values
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.graph import Graph
from branchwork.numerics.arrays import Array

Batched = Callable[..., Any]
"""From wires whose first axis counts samples, to one such wire or a tuple of them."""

CHUNK_ENTRIES = 2**19  # of the largest array
WORTH_COMPILING = 6e8  # work


def for_one(function: Batched, shapes: Sequence[Sequence[int]]) -> Graph:
    """The graph of a function of batches, for one sample with no leading axis."""
    batch = rec.trace(function, *((1, *shape) for shape in shapes))
    return rec.trace(lambda *xs: [y[0] for y in rec.call(batch, *(x[None] for x in xs))], *shapes)


def run(
    function: Batched, arrays: Sequence[Array], weights: Mapping[str, Array] | None = None
) -> list[Array]:
    """The function's results on (n, ...) arrays, in float64."""
    count, shapes = len(arrays[0]), [x.shape[1:] for x in arrays]
    one = for_one(function, shapes)
    if count * one.work > WORTH_COMPILING:
        return Runner(one.with_weights(weights or {}))([np.asarray(x, float) for x in arrays])
    size = max(1, CHUNK_ENTRIES // one.peak)
    pieces = []
    for start in range(0, count, size):
        chunk = [np.asarray(x[start : start + size], float) for x in arrays]
        graph = rec.trace(function, *(x.shape for x in chunk)).with_weights(weights or {})
        with np.errstate(all="ignore"):
            pieces.append(values(graph, chunk))
    return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
