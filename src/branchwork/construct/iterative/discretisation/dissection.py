"""The inverse of a grid's matrix as a few sparse layers, by nested dissection.

A dense inverse has N² weights, and one applied axis by axis 4N^1.5. This has N log N, and takes
any mask, any fixed coefficients and any mean flow.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array

DENSE = 24  # unknowns that are not worth dividing


def inverse(matrix: Any, index: Array, box: int = 4) -> Callable[[Wire], Wire]:
    """Return the solver, on wires, of a matrix whose unknowns lie at a grid's (count, d) `index`.

    The grid lines at multiples of `box` part the other unknowns into boxes. Those are eliminated,
    and the Schur complement on the lines is treated alike with larger boxes (George 1973).
    """
    on_lines = (index % box == 0).any(axis=1)
    if len(index) <= DENSE or box > 2 * index.max():
        dense = np.linalg.inv(matrix.toarray())
        return lambda load: rec.along(dense, load)
    if len(index[0]) == 1 and matrix.nnz == len(index):  # Separate lines are down to a node each.
        return lambda load: load / matrix.diagonal()[:, None]
    inner, outer = np.flatnonzero(~on_lines), np.flatnonzero(on_lines)
    growth = 2 if index.shape[1] > 1 else 4
    if not len(inner):
        return inverse(matrix, index, growth * box)
    within = _block_inverse(matrix[inner][:, inner], index[inner] // box)
    if not len(outer):
        return lambda load: rec.along(within, load)
    coupling, back = matrix[outer][:, inner], within @ matrix[inner][:, outer]
    rest = inverse(matrix[outer][:, outer] - coupling @ back, index[outer], growth * box)
    order = np.argsort(np.r_[inner, outer])

    def solve(load: Wire) -> Wire:
        first = rec.along(within, load[inner])
        lines = rest(load[outer] - rec.along(coupling, first))
        return rec.concatenate([first - rec.along(back, lines), lines])[order]

    return solve


def _block_inverse(matrix: Any, boxes: Array) -> Any:
    """Return the sparse inverse of a matrix that couples only unknowns of the same box."""
    _, box, counts = np.unique(boxes, axis=0, return_inverse=True, return_counts=True)
    order, filled = np.argsort(box, kind="stable"), np.arange(counts.max()) < counts[:, None]
    members, rank = np.zeros(filled.shape, int), np.empty_like(order)
    members[filled], rank[order] = order, np.nonzero(filled)[1]
    blocks, entries = np.eye(counts.max()) * ~filled[:, None], matrix.tocoo()
    blocks[box[entries.row], rank[entries.row], rank[entries.col]] = entries.data
    which, row, column = real = np.nonzero(filled[:, None] & filled[..., None])
    places = members[which, row], members[which, column]
    return sparse.csr_array((np.linalg.inv(blocks)[real], places), matrix.shape)
