"""What a user states about the outputs' axes, in place of the guesses that `fit` would make."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError, unknown

CONDITIONS = "dirichlet", "neumann"
Ends = tuple[str | None, str | None]


@dataclass(frozen=True)
class StatedAxes:
    """The periodic axes, the time axis and the boundary conditions. None leaves one to a guess.

    Axis k is coordinate k of the outputs' points. `Dataset` describes the three arguments.
    """

    periodic: tuple[bool | None, ...] | None = None
    time_axis: int | str | None = None
    boundaries: tuple[Ends, ...] | None = None

    @classmethod
    def of(cls, dimension: int, periodic: Any, time_axis: Any, boundaries: Any) -> StatedAxes:
        """Check a user's statements about outputs with `dimension` axes."""
        periodic = _by_axis(periodic, dimension, "periodic", "True, False or None")
        boundaries = _by_axis(boundaries, dimension, "boundaries", "a condition or a pair of them")
        if not all(x is None or isinstance(x, bool | np.bool_) for x in periodic or ()):
            raise BranchworkError(f"Got periodic={periodic}. Give True or False for each axis.")
        if isinstance(time_axis, numbers.Integral) and not isinstance(time_axis, bool):
            time_axis = int(time_axis) + dimension * (-dimension <= int(time_axis) < 0)
        if type(time_axis) not in (int, str, type(None)) or time_axis not in (
            None,
            "none",
            *range(dimension),
        ):
            raise BranchworkError(
                f"Got time_axis={time_axis!r}. Give an axis from 0 to {dimension - 1}, or 'none'."
            )
        stated = cls(
            periodic and tuple(None if x is None else bool(x) for x in periodic),
            time_axis,
            boundaries and tuple(map(_ends, boundaries)),
        )
        for axis in range(dimension):
            if periodic and periodic[axis] and stated.is_periodic(axis) is False:
                raise BranchworkError(
                    f"Axis {axis} is stated to be periodic, so it can have no boundary condition "
                    "and cannot be time. Take back one of the statements."
                )
        return stated

    def is_periodic(self, axis: int) -> bool | None:
        """Say whether an axis wraps round, or return None if the statements leave that open."""
        if axis == self.time_axis or any(self.ends(axis)):
            return False
        return self.periodic[axis] if self.periodic else None

    def ends(self, axis: int) -> Ends:
        """Return the conditions stated at the low and the high end of an axis."""
        return self.boundaries[axis] if self.boundaries else (None, None)


def _by_axis(given: Any, dimension: int, name: str, what: str) -> tuple[Any, ...] | None:
    if given is None:
        return None
    listed = isinstance(given, list | tuple) or np.ndim(given) > 0
    entries = tuple(given) if listed else (given,) * dimension
    if len(entries) != dimension:
        raise BranchworkError(
            f"Got {name}={given!r}, but the outputs lie on {dimension} "
            f"{'axis' if dimension == 1 else 'axes'}. Give one entry for each axis: {what}."
        )
    return entries


def _ends(entry: Any) -> Ends:
    ends = entry if isinstance(entry, list | tuple) and len(entry) == 2 else (entry, entry)
    for end in ends:
        if end is not None and str(end).lower() not in CONDITIONS:
            raise unknown("boundary condition", str(end), CONDITIONS)
    low, high = (None if end is None else str(end).lower() for end in ends)
    return low, high
