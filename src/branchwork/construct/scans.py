"""Integrals over cells and running products, from which networks build their prefix sums."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import SLACK, Product
from branchwork.circuits.graph import Deferred, Wire, node
from branchwork.construct.planning import sensing
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line


def sampled(line: Line, places: Array, x: Wire, axis: int = 0) -> Wire:
    """Return an interpolant's values at `places` along one axis. It is level beyond an interval."""
    places = places if line.periodic else places.clip(line.low, line.high)
    return _along(line, len(places), lambda: line.matrix(places), x, axis)


def integrated(line: Line, edges: Array, x: Wire, axis: int = 0) -> Wire:
    """Return an interpolant's integrals between `edges` along one axis."""

    def matrix() -> Any:
        if line.periodic or line.kind != "fourier":
            return line.integrals(edges)
        # Beyond an interval the input is level, where its waves would repeat.
        beyond = np.diff([edges.clip(max=line.low), edges.clip(min=line.high)]).T
        ends = line.matrix(np.array([line.low, line.high]))
        return line.integrals(edges.clip(line.low, line.high)) + beyond @ ends

    return _along(line, len(edges) - 1, matrix, x, axis)


def _along(line: Line, rows: int, matrix: Callable[[], Any], x: Wire, axis: int) -> Wire:
    dense = line.kind == "fourier"
    return rec.along(Deferred((rows, len(line.nodes)), matrix) if dense else matrix(), x, axis)


def integrals(lines: tuple[Line, ...], readings: Wire, edges: Array) -> Wire:
    """Return the (cells,) integrals between `edges` of an input on a line, or of a constant."""
    return integrated(lines[0], edges, readings) if lines else readings * np.diff(edges)


@dataclass(frozen=True)
class ProductScan:
    """A prefix scan that gives all running products of `cells` linearised exponentials 1 + s.

    Each s lies between −`fall` and `rise`, and every run of them sums to within ±`depth`.
    """

    cells: int
    rise: float
    fall: float
    depth: float = math.inf

    @property
    def deficit(self) -> float:
        """A bound on ln ∏exp(s) − ln ∏(1 + s), which is n·s²/(2(1 − s)) for the largest |s|."""
        step = max(self.rise, self.fall)
        return self.cells * step**2 / (2 * (1 - step)) if step < 1 else math.inf

    def largest(self, run: int) -> float:
        """Return an upper bound on a product of `run` factors."""
        return math.exp(min(run * self.rise, self.depth))

    def smallest(self, run: int) -> float:
        """Return a lower bound on a product of `run` factors."""
        return math.exp(-min(run * self.fall, self.depth) - self.deficit * run / self.cells)

    def __call__(self, x: Wire, levels: int, run: int = 1) -> Wire:
        """Scan the first axis by Brent and Kung's scheme, with under two gadgets a factor."""
        if (count := x.shape[0]) == 1:
            return x
        odd = self._product(run, run, levels)[0](x[: count // 2 * 2 : 2], x[1::2])
        odd = self(odd, levels, 2 * run)
        even = x[:1]
        if count > 2:
            gadget = self._product(self.cells, run, levels)[0]
            even = rec.concatenate([even, gadget(odd[: (count - 1) // 2], x[2::2])])
        return interleaved(even, odd)

    def error(self, levels: int) -> float:
        """Return the sum of the relative errors of the gadgets that go into one product.

        Those are at most cells/(2·run) pairs for each length of run, and one join.
        """
        runs = [2**k for k in range(self.cells.bit_length())]
        pairs = sum(self.cells // (2 * run) * self._product(run, run, levels)[1] for run in runs)
        return pairs + sum(self._product(self.cells, run, levels)[1] for run in runs)

    def _product(self, first: int, second: int, levels: int) -> tuple[Product, float]:
        """The gadget for runs of these lengths, and its relative error."""
        gadget = Product(SLACK * self.largest(first), SLACK * self.largest(second), levels)
        return gadget, gadget.error / self.smallest(min(first + second, self.cells))


def hinged(op: str, function: Callable[[Array], Array], knots: Array, x: Wire) -> Wire:
    """Return the gadget `op` that joins a function's values at `knots` by one layer of hinges."""
    return node(op, x, body=rec.trace(lambda z: rec.polyline(z, knots, function(knots)), ()))


def interleaved(even: Wire, odd: Wire) -> Wire:
    """Return even[0], odd[0], even[1], ... along the first axis."""
    count = even.shape[0] + odd.shape[0]
    return rec.concatenate([even, odd])[np.argsort(np.r_[0:count:2, 1:count:2])]


def total_variation(bounds: Admissible) -> float:
    """Return a bound on the total variation of the interpolant of an input on a line."""
    (line,), wide = bounds.lines, bounds.widened()
    by_count = math.inf if line.kind == "fourier" else len(line.nodes) * (wide.high - wide.low)
    return min(sensing.steepest(bounds) * line.length, by_count)
