"""A steady scheme's remainder as a few weights in each row, for updates of rank one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.construct.iterative.discretisation.scheme import SplitScheme
from branchwork.construct.iterative.discretisation.stencils import diagonal
from branchwork.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class RemainderRows:
    """The remainder's weights in each row, as linear maps of all the varying coefficients.

    A row of the scheme is A + W, with A the reference's. Where the diffusion varies, the row is
    divided by 1 + `excess`, which leaves A + (W − excess·A)/(1 + excess). `weights` gives that
    numerator, in which the diffusion stands only through its differences.
    """

    scheme: SplitScheme

    @cached_property
    def _factors(self) -> tuple[Any, Any]:
        terms, count = self.scheme.varying, self.scheme.unknowns
        return (
            sparse.hstack([term.out for term in terms], "csr"),
            sparse.vstack([term.operand[:, :count] for term in terms], "csr"),
        )

    def _spread(self, value: Any) -> Array:
        """`value(name)` of each term, at all of its coefficients."""
        terms = self.scheme.varying
        return np.repeat([value(x.name) for x in terms], [x.out.shape[1] for x in terms])

    @cached_property
    def excess(self) -> Any:
        """The map to each row's mean diffusion over the reference's, less 1."""
        out, operand = self._factors
        if not self.scheme.relative_half_range:
            return sparse.csr_array(out.shape)
        shares = abs(out * operand.T) @ diagonal(self._spread("diffusion".__eq__))
        return diagonal(1 / shares.sum(axis=1) / self.scheme.middle("diffusion")) @ shares

    @cached_property
    def _entries(self) -> tuple[Array, Any]:
        count, (out, operand) = self.scheme.unknowns, self._factors
        out, excess = out.tocoo(), self.excess.tocoo()
        own, reference = operand[out.col].tocoo(), self.scheme.matrix[excess.row].tocoo()
        rows = np.r_[out.row[own.row], excess.row[reference.row]].astype(np.int64)
        sources = np.r_[out.col[own.row], excess.col[reference.row]]
        values = np.r_[out.data[own.row] * own.data, -excess.data[reference.row] * reference.data]
        keys, entry = np.unique(rows * count + np.r_[own.col, reference.col], return_inverse=True)
        rows = keys // count
        rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
        columns = np.zeros((count, rank.max(initial=0) + 1), int)
        columns[rows, rank] = keys % count
        places = (rows * columns.shape[1] + rank)[entry], sources
        return columns, sparse.csr_array((values, places), (columns.size, out.shape[1]))

    @property
    def columns(self) -> Array:
        """Where each row's weights stand, as (rows, width)."""
        return self._entries[0]

    @property
    def weights(self) -> Any:
        """The sparse (rows·width, coefficients) map to the weights, in the order of `columns`."""
        return self._entries[1]

    @cached_property
    def largest(self) -> Array:
        """A bound on each weight, as (rows, width)."""
        return (abs(self.weights) @ self._spread(self.scheme.half_range)).reshape(
            self.columns.shape
        )
