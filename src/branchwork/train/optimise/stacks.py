"""Stacks of matrices, padded with zeros and joined into a few larger stacks.

Code that treats every stack alike then compiles once for each group, and not once for each stack.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

SPARE = 150_000  # multiplications that padding may add to a product, to save one group


def groups(stacks: Mapping[str, Any]) -> list[list[str]]:
    """The names, gathered by the sizes of their (count, rows, columns) arrays."""

    def cost(names: list[str]) -> int:
        count, rows, columns = shape(stacks, names)
        return count * rows * columns * (rows + columns)

    found: list[list[str]] = []
    for name in sorted(stacks, key=lambda name: (-cost([name]), name)):
        extra = [cost([*names, name]) - cost(names) - cost([name]) for names in found]
        if extra and min(extra) < SPARE:
            found[int(np.argmin(extra))].append(name)
        else:
            found.append([name])
    return found


def shape(stacks: Mapping[str, Any], names: list[str]) -> tuple[int, int, int]:
    counts, rows, columns = zip(*(stacks[name].shape for name in names), strict=True)
    return sum(counts), max(rows), max(columns)


def joined(stacks: Mapping[str, Any], names: list[str]) -> Any:
    _, rows, columns = shape(stacks, names)
    arrays = (stacks[name] for name in names)
    return jnp.concatenate(
        [jnp.pad(x, [(0, 0), (0, rows - x.shape[1]), (0, columns - x.shape[2])]) for x in arrays]
    )


def parted(whole: Any, like: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """Undo `joined`."""
    parts, start = {}, 0
    for name in names:
        count, rows, columns = like[name].shape
        parts[name] = whole[start : (start := start + count), :rows, :columns]
    return parts
