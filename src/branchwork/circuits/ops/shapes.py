"""Shapes, whose sizes are whole numbers or names, and the pieces that shape rules are made of."""

import math
from collections.abc import Iterable
from typing import Any, NoReturn

Shape = tuple[Any, ...]
Size = int | str
"""The type of an attribute that is a size. A name in it is replaced when the size is known."""


class FreeSize(str):
    """A size that is known only when the graph runs, such as "nodes" or "cells".

    It equals only itself, and refuses arithmetic. So a shape rule that accepts it holds at every
    size, and a graph that could be recorded runs on every mesh.
    """

    def _refuse(self, *_: Any) -> NoReturn:
        raise ValueError(
            f"the size {self!r} follows the mesh, so its axis cannot be sliced, joined, looped "
            "over or transformed; use rec.gather, rec.segment_sum, a sum or rec.einsum on it"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = _refuse
    __index__ = __int__ = __lt__ = __gt__ = _refuse


def as_shape(sizes: Iterable[Any]) -> Shape:
    """Return the sizes as Python integers, and any names as free sizes."""
    return tuple(FreeSize(size) if isinstance(size, str) else int(size) for size in sizes)


def free_sizes(shape: Iterable[Any]) -> list[str]:
    """Return the names in a shape, in alphabetical order."""
    return sorted(str(size) for size in shape if isinstance(size, str))


def entries(shape: Iterable[Any]) -> int:
    """Return the number of entries of an array, with each free size counted as 1."""
    return math.prod([size for size in shape if not isinstance(size, str)])


def require(condition: bool, shape: Iterable[Any]) -> Shape:
    """Return the shape of a result if the arguments meet the condition."""
    if not condition:
        raise ValueError(f"the arguments do not fit the shape {shape}")
    return tuple(shape)


def replaced(shape: Shape, axis: int, *sizes: Any) -> Shape:
    """Return the shape with one axis replaced by any number of others, or by none."""
    if not 0 <= axis < len(shape):
        raise ValueError(f"no axis {axis} in the shape {shape}")
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(*shapes: Shape, **_: Any) -> Shape:
    """Return the common shape by NumPy's rule. A free size matches only itself and 1."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    sizes = [set(column) - {1} or {1} for column in zip(*padded, strict=True)]
    if any(len(found) > 1 for found in sizes):
        raise ValueError(f"the shapes {shapes} cannot be broadcast together")
    return tuple(found.pop() for found in sizes)
