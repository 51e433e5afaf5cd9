"""One array of a file, with all that is known about it on its way into a data set."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from branchwork.data import lazy
from branchwork.data.lazy import Values
from branchwork.data.units import Axes
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

MOST_LISTED = 30


@dataclass(frozen=True, eq=False)
class Entry:
    """An `Entry` is an array of numbers or of text, with what its file says about it.

    A format's reader fills in what it knows. The steps in `layouts` return copies with the samples
    first and, in the end, with their coordinates.

    Attributes:
        unit: The unit of its values.
        dimensions: The name of each axis, where the format has them.
        declared: Whether the format marks it as a coordinate.
        tabular: Whether it is columns of a table.
        labels: The text that names each row of a table, or each of the arrays that were stacked.
        counts: For stacked arrays of unequal length, each one's length. The rest is padding.
        written: If parts were never written, then for each axis the indices that are whole.
        gap: Where in the table its first missing value lies.
        note: What was passed over in reading it.
        passed_over: Why its values cannot be used. It is then listed, and refused if chosen.
        coordinates: Where a sample's values lie, in a form that `Dataset` takes. From a table's
            header they are (count, d), with one row for each column.
        axes: The names and the units of the d coordinates, or none of either.
        sources: The arrays that the coordinates came from.
        blocks: Whether the file has the components side by side, one whole field after another.
    """

    values: Values
    unit: str = ""
    dimensions: tuple[str, ...] = ()
    declared: bool = False
    tabular: bool = False
    labels: tuple[str, ...] = ()
    counts: Array | None = None
    written: tuple[Array, ...] = ()
    gap: str = ""
    note: str = ""
    passed_over: str = ""
    coordinates: Any = None
    axes: Axes = (), ()
    sources: tuple[str, ...] = ()
    blocks: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape of the values."""
        return self.values.shape

    @property
    def lengths(self) -> tuple[int, ...]:
        """Return the shape without its axes of length 1."""
        return tuple(length for length in self.shape if length != 1)

    @property
    def long_axes(self) -> list[int]:
        """Return the axes whose length is not 1."""
        return [k for k, length in enumerate(self.shape) if length != 1]

    @property
    def numeric(self) -> bool:
        """Return whether it holds numbers that can be used."""
        return self.values.dtype.kind in "biufc" and not self.passed_over

    @property
    def stacked(self) -> bool:
        """Return whether it was made from one array for each sample, so samples come first."""
        return bool(self.labels) and not self.tabular

    def usable(self, name: str) -> Entry:
        """Return the array, or refuse it by its `name` if it was passed over."""
        if self.passed_over:
            raise BranchworkError(f"Cannot use {name!r}: {self.passed_over.rstrip('.')}.")
        return self

    def with_axes(self, axes: Iterable[int]) -> Entry:
        """Return the array with these axes in this order. The others must have length 1."""
        axes = list(axes)
        keys = (slice(None) if k in axes else 0 for k in range(len(self.shape)))
        kept = lazy.view(self.values, *keys) if axes else np.asarray(self.values).reshape(())
        return replace(
            self if axes[:1] == [0] else replace(self, coordinates=None, labels=()),
            values=lazy.transposed(kept, np.argsort(np.argsort(axes)).tolist()),
            dimensions=tuple(self.dimensions[k] for k in axes if self.dimensions),
            written=tuple(self.written[k] for k in axes if self.written),
        )

    def with_first(self, axis: int) -> Entry:
        """Return the array with this axis first, and without its other axes of length 1."""
        return self.with_axes([axis, *(k for k in self.long_axes if k != axis)])

    def take(self, rows: Array) -> Entry:
        """Return the samples at these indices, all of which were written."""
        values, counts = lazy.view(self.values, rows), self.counts
        labels = tuple(self.labels[k] for k in rows if self.labels)
        counts = None if counts is None else counts[rows]
        return replace(self, values=values, labels=labels, counts=counts, written=())


Entries = dict[str, Entry]
"""A file's arrays by name. The name of an array that has none is empty."""


def unread(reason: str = "neither plain numbers nor labels") -> Entry:
    """Return a stand-in for something in a file that is passed over."""
    return Entry(np.empty(0), passed_over=reason)


def listing(entries: Entries) -> str:
    """Return the arrays' names and shapes, for a message."""
    shown = [
        f"{name or 'one unnamed array'} {f'({e.passed_over})' if e.passed_over else e.shape}"
        for name, e in entries.items()
    ]
    more = len(shown) - MOST_LISTED
    return ", ".join(shown[:MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
