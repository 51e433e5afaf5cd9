"""Arrays of any shape, read as stacks of matrices and joined into a few larger stacks.

Code that treats every matrix alike then compiles once for each group, and not once for each array.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

SPARE = 150_000  # multiplications that padding may add to a product, to save one group


def shape(arrays: Sequence[Any]) -> tuple[int, int, int]:
    """Return the (count, rows, columns) of the least stack that holds all the arrays' matrices.

    An array's last two axes are its matrices. A vector is one row, and a number is one entry.
    """
    shapes = [(1, 1, *x.shape) for x in arrays]
    count = sum(math.prod(x[:-2]) for x in shapes)
    return count, max(x[-2] for x in shapes), max(x[-1] for x in shapes)


def groups(arrays: Sequence[Any]) -> list[list[int]]:
    """Return the arrays' indices, gathered so that padding each group to one size costs little."""

    def cost(indices: list[int]) -> int:
        count, rows, columns = shape([arrays[k] for k in indices])
        return count * rows * columns * (rows + columns)

    found: list[list[int]] = []
    for k in sorted(range(len(arrays)), key=lambda k: -cost([k])):
        extra = [cost([*group, k]) - cost(group) - cost([k]) for group in found]
        if extra and min(extra) < SPARE:
            found[int(np.argmin(extra))].append(k)
        else:
            found.append([k])
    return found


def joined(arrays: Sequence[Any]) -> Any:
    """Return all the arrays' matrices as one stack, padded with zeros."""
    _, rows, columns = shape(arrays)
    stacks = (x.reshape(shape([x])) for x in arrays)
    return jnp.concatenate(
        [jnp.pad(x, [(0, 0), (0, rows - x.shape[1]), (0, columns - x.shape[2])]) for x in stacks]
    )


def parted(stack: Any, like: Sequence[Any]) -> list[Any]:
    """Cut a stack from `joined` back into arrays with the shapes of `like`."""
    parts, start = [], 0
    for x in like:
        count, rows, columns = shape([x])
        parts.append(stack[start : (start := start + count), :rows, :columns].reshape(x.shape))
    return parts
