"""Branch times trunk: G(u)(y) = Σₖ branchₖ(u) · trunkₖ(y).

A trunk's graph maps one point (d,) to its functions there. A *global* trunk, such as a POD or a
Fourier basis, gives all p values. A *local* one, such as hats or splines, gives the few values that
are not zero and, as a second output, their indices. Only this module and the ONNX export tell the
two apart.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.circuits.network import Network
from branchwork.numerics.arrays import Array
from branchwork.numerics.stencils import stencil_matrix

MOST_NUMBERS = 2**22  # The largest array that is formed at once: 32 MB.
ROUNDING = 1e-15  # A nodal function, whose peak is 1, is zero where it is below this.


@dataclass(frozen=True, eq=False)
class Trunk:
    """The p functions of position that a `network` computes. `exact` runs it without gadgets."""

    network: Network
    p: int
    exact: bool = False

    @property
    def local(self) -> bool:
        """Whether the graph gives a few values and their indices, in place of all p values."""
        return len(self.network.graph.outputs) == 2

    @property
    def well_formed(self) -> bool:
        """Whether the graph gives p values, or as many values as indices."""
        values, *indices = self.network.graph.outputs
        return values.shape == (indices[0].shape if indices else (self.p,))

    def matrix(self, points: Array) -> Any:
        """Return the functions at (q, d) points as a (q, p) matrix, sparse for a local trunk."""
        outputs = self._run([points])
        return (
            stencil_matrix(outputs[1].astype(int), outputs[0], self.p) if self.local else outputs[0]
        )

    def combine(self, coefficients: Array, points: Array) -> Array:
        """Return the (n, q, c) values at (q, d) points of (n, p, c) coefficients."""
        values = self.at(points)
        return values.combine(coefficients[:, values.rows])

    def at(self, points: Array) -> "TrunkValues":
        """Evaluate the trunk at (q, d) points once, for use with many coefficients."""
        run, small = self._run, len(points) * self.p <= MOST_NUMBERS
        rows, factors = np.arange(self.p), []
        if self.local:
            matrix, rows = _without_empty_columns(*run([points]))
            factors = [matrix]
        elif run.factored:
            nodal, table = run.factored
            matrix, nodes = _without_empty_columns(*nodal([points]))
            modes = table.take(nodes, axis=0, mode="clip")
            factors = [matrix @ modes] if small else [matrix, modes]
        elif small:
            factors = run([points])
        return TrunkValues(self, points, rows, factors)

    @property
    def _run(self) -> Any:
        return self.network.run_exactly if self.exact else self.network.run


@dataclass(frozen=True, eq=False)
class TrunkValues:
    """A trunk at (q, d) `points`. `rows` are the r functions that are not zero at all of them.

    The (q, r) matrix is the product of `factors`. If it is too large to keep, there are none.
    """

    trunk: Trunk
    points: Array
    rows: Array
    factors: list[Any]

    def matrix(self) -> Any:
        """Return all the values at once, as a dense or sparse (q, r) matrix."""
        return functools.reduce(operator.matmul, self.factors or [self.trunk.matrix(self.points)])

    def combine(self, coefficients: Array) -> Array:
        """Return the (n, q, c) values of (n, r, c) coefficients, in bounded memory."""
        count, rows, channels = coefficients.shape
        flat = coefficients.transpose(0, 2, 1).reshape(count * channels, rows)
        if self.factors:
            values = functools.reduce(lambda x, y: y @ x, self.factors[::-1], flat.T).T
        else:
            parts = pieces(len(self.points), rows)
            values = np.hstack([flat @ self.trunk.matrix(self.points[k]).T for k in parts])
        return values.reshape(count, channels, len(self.points)).transpose(0, 2, 1)


def combine_at_point(coefficients: Any, outputs: Sequence[Any]) -> Any:
    """Return in JAX the (c,) values of (p, c) coefficients, from a trunk's outputs at a point."""
    import jax.numpy as jnp

    values, *indices = outputs
    return jnp.dot(
        values, coefficients[indices[0]] if indices else coefficients, precision="highest"
    )


def pieces(count: int, each: int) -> list[slice]:
    """Cut `count` items of `each` numbers into slices that fit memory, a power of two long."""
    size = 1 << max(MOST_NUMBERS // max(each, 1), 1).bit_length() - 1
    return [slice(start, start + size) for start in range(0, count, size)]


def _without_empty_columns(values: Array, indices: Array) -> tuple[Any, Array]:
    """Return the matrix with each row's values at its indices, and the columns that it keeps."""
    from scipy import sparse

    used = np.abs(values) > ROUNDING
    kept, columns = np.unique(indices[used].astype(int), return_inverse=True)
    starts = np.r_[0, used.sum(axis=1).cumsum()]
    return sparse.csr_array((values[used], columns, starts), (len(values), len(kept))), kept
