"""Branch times trunk, in pieces of bounded memory."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.circuits.backends.runner import Runner
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress

PIECE = 2**22  # numbers
ROUNDING = 1e-15  # A nodal function, whose peak is 1, is zero where it is below this.


class Basis:
    """A trunk at (q, d) points. `rows` are the functions that are not zero at all of them."""

    def __init__(self, trunk: Runner, points: Array, functions: int) -> None:
        self._trunk, self._points = trunk, points
        self.rows, small = np.arange(functions), len(points) * functions <= PIECE
        self._factors: list[Any] = []  # of the (q, rows) matrix, unless that is too large to keep
        if len(trunk.graph.outputs) == 2:
            matrix, self.rows = _sparse(*trunk([points]))
            self._factors = [matrix]
        elif trunk.factored:
            nodal, table = trunk.factored
            matrix, nodes = _sparse(*nodal([points]))
            modes = table.take(nodes, axis=0, mode="clip")
            self._factors = [matrix @ modes] if small else [matrix, modes]
        elif small:
            self._factors = trunk([points])

    def matrix(self) -> Any:
        """All the values at once, as a dense or sparse (q, rows) matrix."""
        return functools.reduce(operator.matmul, self._factors or self._trunk([self._points]))

    def combine(self, coefficients: Array) -> Array:
        """(n, rows, c) coefficients to (n, q, c) values."""
        count, rows, channels = coefficients.shape
        flat = coefficients.transpose(0, 2, 1).reshape(count * channels, rows)
        if self._factors:
            values = functools.reduce(lambda x, y: y @ x, self._factors[::-1], flat.T).T
        else:
            pieces = _pieces(len(self._points), rows)
            values = np.hstack([flat @ self._trunk([self._points[k]])[0].T for k in pieces])
        return values.reshape(count, channels, len(self._points)).transpose(0, 2, 1)


def contract(branch: Runner, inputs: Sequence[Array], basis: Any, count: int) -> Array:
    """(n, count, c) values. `basis` is shared, or a function that gives each sample's own."""
    (output,), samples = branch.graph.outputs, len(inputs[0])
    functions = output.shape[0]
    values = np.empty((samples, count, output.size // functions))
    rows = basis.rows if isinstance(basis, Basis) else np.arange(functions)
    each = max(output.size, values[:1].size, branch.graph.work // 256) if count else 0
    for piece in _pieces(samples if count else 0, each):
        if piece.start:
            progress.report("Predicting", piece.start / samples)
        found = branch.rows([x[piece] for x in inputs], rows).reshape(
            -1, len(rows), values.shape[2]
        )
        if isinstance(basis, Basis):
            values[piece] = basis.combine(found)
            continue
        for sample, coefficients in enumerate(found, piece.start):
            own = basis(sample)
            values[sample] = own.combine(coefficients[None, own.rows])[0]
    return values


def _sparse(values: Array, indices: Array) -> tuple[sparse.csr_array, Array]:
    """The matrix that has each row's values at its indices, and the columns that it keeps."""
    used = np.abs(values) > ROUNDING
    kept, columns = np.unique(indices[used].astype(int), return_inverse=True)
    starts = np.r_[0, used.sum(axis=1).cumsum()]
    return sparse.csr_array((values[used], columns, starts), (len(values), len(kept))), kept


def _pieces(count: int, each: int) -> list[slice]:
    size = 1 << max(PIECE // max(each, 1), 1).bit_length() - 1
    return [slice(start, start + size) for start in range(0, count, size)]
