"""The POD of more rows than memory holds, in one pass: a randomised range finder, by increments."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.principal import principal_axes


def sketched_axes(batches: Iterable[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    """Return principal axes, their sizes, and the map from a row's sketch to its scores.

    Each batch is the (count, k) sketches of some rows, and those (count, m) rows. A sketch is any k
    linear readings of a row, of similar sizes. The axes are those of what the sketches explain by
    least squares, so they are exact where the rows have a rank of k or less.
    """
    gram: Any = 0.0
    mixed: Any = 0.0
    count = 0
    for sketches, rows in batches:
        gram += sketches.T @ sketches
        mixed += sketches.T @ rows
        count += len(rows)
    squares, vectors = np.linalg.eigh(gram)
    kept = squares > 1e-12 * squares[-1]
    whitening = vectors[:, kept] / np.sqrt(squares[kept])
    explained = whitening.T @ mixed
    axes, sizes = principal_axes(explained, len(explained))
    return axes, sizes * np.sqrt(len(explained) / count), whitening @ (explained @ axes.T)
