"""One array found in a file."""

from dataclasses import dataclass

import numpy as np

from branchwork.data.lazy import Values
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

MOST_LISTED = 30


@dataclass(frozen=True, eq=False)
class Entry:
    """An array of numbers or of text, with what its file says about it.

    Attributes:
        tabular: Whether it is columns of a table.
        coordinates: (count, d), one row for each of the table's columns.
        gap: Where in the table its first missing value lies.
        labels: The text that names each row of a table, or each of the arrays that were stacked.
        note: What was passed over in reading it.
        unit: The unit of its values.
        coordinate_units: The unit of each column of `coordinates`.
        coordinate_names: The name of each column of `coordinates`.
        passed_over: Why its values cannot be used. It is then listed, and refused if chosen.
        dimensions: The name of each axis, where the format has them.
        declared: Whether the format marks it as a coordinate.
        written: If parts were never written, then for each axis the indices that are whole.
        counts: For stacked arrays of unequal length, each one's length. The rest is padding.
    """

    values: Values
    tabular: bool = False
    coordinates: Array | None = None
    gap: str = ""
    labels: tuple[str, ...] = ()
    note: str = ""
    unit: str = ""
    coordinate_units: tuple[str, ...] = ()
    coordinate_names: tuple[str, ...] = ()
    passed_over: str = ""
    dimensions: tuple[str, ...] = ()
    declared: bool = False
    written: tuple[Array, ...] = ()
    counts: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def lengths(self) -> tuple[int, ...]:
        """The shape without its axes of length 1."""
        return tuple(length for length in self.shape if length != 1)

    @property
    def numeric(self) -> bool:
        return self.values.dtype.kind in "biufc" and not self.passed_over

    def usable(self, name: str) -> "Entry":
        """The entry, unless it was passed over."""
        if self.passed_over:
            raise BranchworkError(f"Cannot use {name!r}: {self.passed_over.rstrip('.')}.")
        return self


Entries = dict[str, Entry]
"""A file's arrays by name. The name of an array that has none is empty."""


def unread(reason: str) -> Entry:
    """Stands for something in a file that is passed over."""
    return Entry(np.empty(0), passed_over=reason)


def listing(entries: Entries) -> str:
    """The names and shapes, for a message."""
    shown = [
        f"{name or 'one unnamed array'} "
        + (f"({e.passed_over})" if e.passed_over else str(e.shape))
        for name, e in entries.items()
    ]
    more = len(shown) - MOST_LISTED
    return ", ".join(shown[:MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
