"""Principal axes of a set of vectors: the proper orthogonal decomposition (POD)."""

import numpy as np

from branchwork.numerics.arrays import Array

SMALL = 256  # up to this many rows or columns, a full singular value decomposition is quick
MOST_ROWS = 2048  # long vectors beyond this count add little to the leading axes


def principal_axes(rows: Array, most: int, quick: bool = False) -> tuple[Array, Array]:
    """Return orthonormal axes (k, m) of (n, m) rows, and the rows' root mean square along each.

    The rows are not centred, and the sizes fall. Axes that only rounding fills are left out, but
    one always stays. `quick` gives up the axes below 5e-8 of the first, wherever finding them would
    be slow.
    """
    if min(rows.shape) > MOST_ROWS:
        rows = rows[np.linspace(0, len(rows) - 1, MOST_ROWS).astype(int)]
    if min(rows.shape) <= SMALL and not (quick and rows.size > 4 * SMALL**2):
        columns, sizes, _ = np.linalg.svd(rows.T, full_matrices=False)  # LAPACK's own order
        axes, count = columns.T, _kept(sizes, 1e-11, most)
    else:
        wide = len(rows) < rows.shape[1]
        squares, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
        sizes = np.sqrt(squares[::-1].clip(min=0))
        count = _kept(sizes, 5e-8, most)
        axes = vectors[:, ::-1][:, :count].T
        axes = np.linalg.qr((axes @ rows).T)[0].T if wide else axes
    return np.ascontiguousarray(axes[:count]), sizes[:count] / np.sqrt(len(rows))


def enough(sizes: Array, tolerance: float) -> int:
    """Return how many leading axes leave out no more than the share `tolerance` of the norm."""
    tails = np.sqrt(np.cumsum(sizes[::-1] ** 2))
    return max(1, int(np.sum(tails > tolerance * tails[-1])))


def _kept(sizes: Array, tolerance: float, most: int) -> int:
    return int(np.clip(np.sum(sizes > tolerance * sizes[0]), 1, most))
