"""A table of n^m rows in about n^(m/2) weights, by bit extraction (Theorems B.1 and B.2).

The cells of the cube are visited along a snake, so that each is next to the last. The values along
it are followed by a walk of equal steps, up or down, which takes one binary digit a cell. A weight
holds the digits of a whole run of cells, and a deep chain peels them off. The width does not grow
with the table. docs/theory/operators.md has the proof.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire
from branchwork.numerics.arrays import Array

MOST_DIGITS = 53  # of a whole number that float64 holds exactly
RAMP = 2.0**-16  # of a cell: the width of the step between two cells
SHIFT = 8 * RAMP  # between the copies of the network, which is more than a ramp's doubtful zone
DRIFT = 2.0**-10  # of a cell: more than those shifts and rounding move a reading, for m ≤ 6
RUNS_AT_ONCE = 64  # that one stage of the look-up tests, which fixes the network's width


@dataclass(frozen=True, eq=False)
class PackedTable:
    """The network that looks up p values for m readings, each of whose ranges has so many cells.

    `table()` gives the (cells^m, p) values at the cells' centres. With `ideal`, a weight may hold
    more digits than float64 has, and the network can only be counted.
    """

    m: int
    cells: int
    p: int
    table: Callable[[], Array]
    ideal: bool = False

    @property
    def digits(self) -> int:
        """The digits in a weight, at which the runs and the chain have equally many weights."""
        for_run, for_digit = 2 * self.p + 10, 26 * self.p + 12
        best = max(round(math.sqrt(self.cells**self.m * for_run / for_digit)), 1)
        return best if self.ideal else min(best, MOST_DIGITS)

    @property
    def layout(self) -> tuple[int, int]:
        """The stages of the look-up, and the runs in each. A run has digits + 1 cells."""
        runs = -(-(self.cells**self.m) // (self.digits + 1))
        stages = -(-runs // RUNS_AT_ONCE)
        return stages, -(-runs // stages)

    def __call__(self, x: Wire) -> Wire:
        """Return the (p,) values for the (m,) point x of the unit cube.

        A reading on a ramp spoils a look-up. So m + 1 copies read x with different shifts, of which
        one is sure to be sound. Each is lowered by its doubt, and the largest is taken.
        """
        shifts = SHIFT * np.arange(1, self.m + 2)[:, None]
        places = _saturated(x) * (self.cells - SHIFT * (self.m + 2)) + shifts
        indices, parities, doubt = _floor(places, self.cells)
        along, odd = ([one[:, k] for k in range(self.m)] for one in (indices, parities))
        levels = self._walk(self._run(_along_snake(along, odd, self.cells) + 1))
        best = (_saturated(levels) - doubt.sum()[:, None]).max(0)
        return best * self._constant("span") + self._constant("low")

    def _run(self, number: Wire) -> tuple[Wire, Wire, Wire]:
        """Return the place of each cell in its run, the run's first values, and its packed digits.

        The (copies,) numbers of the cells count from 1. All sums are of whole numbers, and exact.
        """

        def stage(found: Wire, first: Wire, last: Wire, rows: Wire) -> Wire:
            hits = rec.relu(
                1 - rec.relu(first - number[:, None]) - rec.relu(number[:, None] - last)
            )
            return found + rec.relu(hits @ rows)

        p, shape = self.p, self.layout
        sliced = [self._constant("first", shape), self._constant("last", shape)]
        sliced.append(self._constant("rows", (*shape, 2 * p + 1)))
        (found,) = rec.loop(stage, [np.zeros((self.m + 1, 2 * p + 1))], sliced)
        return number[:, None] - found[:, :1], found[:, 1 : p + 1], found[:, p + 1 :]

    def _walk(self, run: tuple[Wire, Wire, Wire]) -> Wire:
        """Take as many steps from a run's first values as its place says: up for a 1, else down."""
        (place, start, packed), step = run, self._constant("step")

        def peel(left: Wire, rest: Wire, level: Wire, power: Wire) -> tuple[Wire, Wire, Wire]:
            digit = rec.relu(1 - rec.relu(1 - left) - rec.relu(power - rest))
            return left - 1, rest - digit * power, level + 2 * digit * step

        return rec.loop(peel, [place, packed, start - place * step], [_powers(self.digits)])[2]

    def _constant(self, name: str, shape: tuple[int, ...] = ()) -> Deferred:
        return Deferred(shape or (self.p,), lambda: self._encoded[name])

    @cached_property
    def _encoded(self) -> dict[str, Array]:
        """Scale each column of the table to [0, 1], and encode the walk that follows it.

        A step is the largest change between neighbours, so the walk stays within one step.
        """
        table, run, runs = self.table(), self.digits + 1, math.prod(self.layout)
        low, span = table.min(axis=0), np.ptp(table, axis=0)
        indices = np.indices([self.cells] * self.m).reshape(self.m, -1)
        order = np.argsort(_along_snake(list(indices), list(indices % 2), self.cells))
        values = (table[order] - low) / np.where(span, span, 1)
        step = abs(np.diff(values, axis=0)).max(axis=0, initial=0)
        values = values.take(np.arange(runs * run).reshape(runs, run), axis=0, mode="clip")
        level, packed = values[:, 0], np.zeros((runs, self.p))
        for place in range(1, run):
            up = values[:, place] > level
            level, packed = level + np.where(up, step, -step), 2 * packed + up
        first = 1.0 + run * np.arange(runs)
        rows = np.c_[first, values[:, 0], packed]
        last = first + self.digits
        return {"low": low, "span": span, "step": step, "first": first, "last": last, "rows": rows}


def _saturated(x: Wire) -> Wire:
    """Clip x to [0, 1], in a form whose rounding does not grow with x."""
    return 1 - rec.relu(1 - rec.relu(x))


def _powers(count: int) -> Deferred:
    """The place values of so many binary digits, highest first."""
    return Deferred((count,), lambda: 2.0 ** np.arange(count)[::-1])


def _floor(places: Wire, cells: int) -> tuple[Wire, Wire, Wire]:
    """Return the whole parts of places in [0, cells), their last digits, and a doubt for each.

    The doubt is above 1 if a digit was read on a ramp, and 0 at 3 ramps from any whole number.
    """

    def read(rest: Wire, whole: Wire, _: Wire, doubt: Wire, power: Wire) -> tuple[Wire, ...]:
        short = (power - rest) / RAMP
        digit = rec.relu(1 - rec.relu(short))
        return rest - digit * power, whole + digit * power, digit, doubt + rec.relu(3 - abs(short))

    zeros, powers = np.zeros(places.shape), _powers(max(cells - 1, 1).bit_length())
    _, whole, last, doubt = rec.loop(read, [places, zeros, zeros, zeros], [powers])
    return whole, last, doubt


def _along_snake(indices: Sequence[Any], parities: Sequence[Any], cells: int) -> Any:
    """Number cells along the snake, which runs back on an axis where the indices before sum to odd.

    It takes each axis's indices and their parities, as arrays or as wires.
    """
    number, odd = indices[0], parities[0]
    for index, parity in zip(indices[1:], parities[1:], strict=True):
        number, odd = number * cells + abs(index - odd * (cells - 1)), abs(odd - parity)
    return number
