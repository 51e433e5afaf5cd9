"""The inverse of ∂/∂t + A for a matrix A in space, by the method of Bartels and Stewart (1972).

Where flow dominates, the eigenvectors of A are nearly parallel, and so are those of the spectral
∂/∂t. The real Schur form of ∂/∂t is orthogonal, and leaves a solve in space for each of its blocks.
"""

from typing import Any

import numpy as np
from scipy.linalg import schur

from branchwork.model.equations.terms import Along
from branchwork.numerics.arrays import Array


class FlowInverse:
    """Solves ∂u/∂t + Au = r, with u = 0 at the start and wherever the (s,) mask `free` is False.

    `operator` is the (s, s) matrix A, and `slope` the (t, t) matrix of ∂/∂t, or None if steady.
    """

    def __init__(self, operator: Array, free: Array, slope: Array | None) -> None:
        if slope is None:
            triangle, basis = np.zeros((1, 1)), np.ones((1, 1))
        else:
            triangle, basis = schur(slope[1:, 1:])
            basis = np.pad(basis, [(1, 0), (0, 0)])
        self.shape, self.blocks = (len(free), len(basis)), []
        starts = np.flatnonzero(np.diag(triangle, -1) == 0) + 1
        for block in reversed(np.split(np.arange(len(triangle)), starts)):
            own, kept = triangle[np.ix_(block, block)], np.repeat(free, len(block))
            matrix = np.kron(operator, np.eye(len(block))) + np.kron(np.eye(len(free)), own)
            inverse = np.zeros(matrix.shape)
            inverse[np.ix_(kept, kept)] = np.linalg.inv(matrix[np.ix_(kept, kept)])
            self.blocks.append((basis[:, block], inverse, basis @ triangle[:, block]))
        self.entries = sum(inverse.size for _, inverse, _ in self.blocks)

    def __call__(self, right: Any, along: Along) -> Any:
        """Return u for (n, *grid) values r, by back substitution through the blocks."""
        count = right.shape[0]
        rest = right.reshape(count, *self.shape)
        found: Any = 0
        for basis, inverse, coupling in self.blocks:
            part = along(inverse, along(basis.T, rest, 2).reshape(count, -1), 1)
            part = part.reshape(count, self.shape[0], -1)
            found, rest = found + along(basis, part, 2), rest - along(coupling, part, 2)
        return found.reshape(*right.shape)
