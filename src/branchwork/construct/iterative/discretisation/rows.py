"""A steady scheme's remainder as a few weights in each row, for updates of rank one."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from branchwork.construct.iterative.discretisation.scheme import SplitScheme
from branchwork.construct.iterative.discretisation.stencils import diagonal
from branchwork.numerics.arrays import Array


class RemainderRows(NamedTuple):
    """The remainder's weights in each row, as linear maps of all the varying coefficients.

    A row of the scheme is A + W, with A the reference's. Where the diffusion varies, the row is
    divided by 1 + `excess`, which leaves A + (W − excess·A)/(1 + excess). `weights` gives that
    numerator, in which the diffusion stands only through its differences.
    """

    excess: Any  # the map to each row's mean diffusion over the reference's, less 1
    columns: Array  # where each row's weights stand, as (rows, width)
    weights: Any  # the sparse (rows·width, coefficients) map to the weights, in that order
    largest: Array  # a bound on each weight, as (rows, width)


def remainder_rows(scheme: SplitScheme) -> RemainderRows:
    """Return the rows of a steady scheme's remainder."""
    count, (out, operand) = scheme.unknowns, scheme.factors
    names = np.repeat([x.name for x in scheme.varying], [x.out.shape[1] for x in scheme.varying])
    excess = sparse.csr_array(out.shape)
    if scheme.relative_half_range:
        shares = abs(out * operand.T) @ diagonal(names == "diffusion")
        excess = diagonal(1 / shares.sum(axis=1) / scheme.middle("diffusion")) @ shares

    # The entries of W and of −excess·A, each with its row and the coefficient that it multiplies.
    out, mean = out.tocoo(), excess.tocoo()
    own, reference = operand[out.col].tocoo(), scheme.matrix[mean.row].tocoo()
    rows = np.r_[out.row[own.row], mean.row[reference.row]].astype(np.int64)
    sources = np.r_[out.col[own.row], mean.col[reference.row]]
    values = np.r_[out.data[own.row] * own.data, -mean.data[reference.row] * reference.data]

    keys, entry = np.unique(rows * count + np.r_[own.col, reference.col], return_inverse=True)
    rows = keys // count
    rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
    columns = np.zeros((count, rank.max(initial=0) + 1), int)
    columns[rows, rank] = keys % count
    places = (rows * columns.shape[1] + rank)[entry], sources
    weights = sparse.csr_array((values, places), (columns.size, out.shape[1]))
    largest = abs(weights) @ np.array([scheme.half_range(name) for name in names.tolist()])
    return RemainderRows(excess, columns, weights, largest.reshape(columns.shape))
