"""The two ways to take u as a weighted mean: with weights that all outputs share, or its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import SLACK, Exp, Product, Quotient, exp_within, square_error
from branchwork.circuits.graph import Deferred, Wire, wire
from branchwork.construct.burgers.case import BurgersCase
from branchwork.construct.burgers.potentials import CellGrid, exponent
from branchwork.construct.burgers.proved.flow import require_shallow
from branchwork.construct.design import OutOfReach
from branchwork.construct.scans import ProductScan
from branchwork.numerics.arrays import Array

OVERSHOOT = 3  # a coarse grid's ratio may pass the range of u by this factor before it is clipped


@dataclass(frozen=True)
class SharedWeights:
    """Weights v₀ = exp(−U/2κ) that all outputs share, and the gadget that divides their sums.

    `weights(increments)` gives v₀ at the nodes. The gadgets move a mean by at most `error`.
    """

    weights: Callable[[Sequence[Wire]], Wire]
    quotient: Quotient
    error: float

    @classmethod
    def exponential(cls, case: BurgersCase, depth: float, levels: int) -> "SharedWeights":
        """Return the weights by one layer of exponentials, for exponents with the range `depth`."""
        depth = require_shallow(1.01 * depth, case.viscosity)
        exp = exp_within(square_error(levels) * math.exp(depth), depth)

        def weights(increments: Sequence[Wire]) -> Wire:
            z = exponent(increments)
            return exp(z - z.reshape(-1).max())

        return cls._of(case, weights, (math.exp(-depth), 1), exp.relative_error(depth), levels)

    @classmethod
    def linearised(
        cls, case: BurgersCase, scans: Sequence[ProductScan], levels: int
    ) -> "SharedWeights":
        """Return the paper's weights: products of 1 + increment, with a scan along each axis."""
        require_shallow(2 * sum(scan.depth for scan in scans), case.viscosity)
        if sum(scan.deficit for scan in scans) > 20:
            raise OutOfReach("its linearised factors nearly vanish on this grid. It needs a finer")
        tops = [scan.largest(scan.cells) for scan in scans]
        least = math.prod(scan.smallest(scan.cells) for scan in scans)
        join = Product(SLACK * tops[0], SLACK * tops[-1], levels)
        relative = sum(scan.error(levels) for scan in scans) + (len(scans) - 1) * join.error / least

        def weights(increments: Sequence[Wire]) -> Wire:
            edge = scans[0](1 + increments[0], levels)
            if len(increments) == 1:
                return edge
            return join(edge[:, None], scans[1](1 + increments[1].transpose(), levels).transpose())

        return cls._of(case, weights, (least, math.prod(tops)), relative, levels)

    @classmethod
    def _of(
        cls, case: BurgersCase, weights: Any, span: tuple, relative: float, levels: int
    ) -> "SharedWeights":
        bound = 2 * OVERSHOOT * case.reach
        quotient = Quotient.at(span[0] / SLACK, span[1] * SLACK, bound, levels)
        moved = SLACK * relative * case.spread if relative < 1 - 1 / SLACK else math.inf
        return cls(weights, quotient, moved + quotient.error)


@dataclass(frozen=True)
class Softmax:
    """The gadgets for means of `terms` values within ±`largest`, weighted by exp(z − max z)."""

    terms: int
    largest: float
    levels: int

    @cached_property
    def exp(self) -> Exp:
        """The gadget for the weights."""
        return exp_within(square_error(self.levels))

    @cached_property
    def quotient(self) -> Quotient:
        """The gadget that divides by their sum, which lies between 1 and `terms`."""
        return Quotient.at(1 / SLACK, SLACK * self.terms, self.largest, self.levels)

    @property
    def mass_error(self) -> float:
        """The relative error in the sum of the weights."""
        relative = self.terms * self.exp.error
        return SLACK * relative if relative < 1 - 1 / SLACK else math.inf

    @property
    def error(self) -> float:
        """A bound on the gadgets' error in a mean."""
        return 2 * self.largest * self.mass_error + self.quotient.error

    def weights(self, z: Wire) -> Wire:
        """Return exp(z − max z) for each row of the (rows, terms) exponents."""
        return self.exp(z - z.max()[:, None])

    def mean(self, z: Wire, speeds: Wire) -> Wire:
        """Return the mean of fixed `speeds` in each row, under the weights of (rows, terms) z."""
        weights = self.weights(z)
        return self.quotient(rec.einsum("pq,pq->p", weights, speeds), weights.sum())


@dataclass(frozen=True, eq=False)
class HeatWindows:
    """The nodes on one axis from which heat reaches a place, in each of several `spans` of time.

    All windows hold equally many nodes, `strides` apart, and move with the speed `centre`.
    """

    grid: CellGrid
    spans: Array
    strides: Array
    half: int
    centre: float
    viscosity: float

    @staticmethod
    def radii(case: BurgersCase, axis: int, spans: Array, cut: float) -> Array:
        """Return the distances R·t + √(−4κt·ln cut), beyond which the weights lie below `cut`."""
        return case.reaches[axis] * spans + np.sqrt(-4 * case.viscosity * spans * math.log(cut))

    @staticmethod
    def _shifts(distances: Array, length: float) -> Array:
        """Remove whole periods, which add only a constant to the exponent."""
        return distances - length * np.rint(distances / length)

    @classmethod
    def of(
        cls, case: BurgersCase, axis: int, spans: Array, gaps: Array, cut: float, finer: int = 1
    ) -> "HeatWindows":
        """Return windows with nodes at most `gaps` apart, on a grid `finer` than the least gap."""
        length = case.space[axis].length
        cells = max(2, math.ceil(finer * length / gaps.min() - 1e-9))
        strides = np.maximum(gaps * cells / length + 1e-9, 1).astype(int)
        half = math.ceil((cls.radii(case, axis, spans, cut) / strides).max() * cells / length)
        shift = abs(cls._shifts(case.centres[axis] * spans, length)).max()
        moved = math.ceil(shift * cells / length)
        grid = CellGrid(case.space[axis], cells, half * int(strides.max()) + moved + 2)
        if grid.size > 2**22:
            raise OutOfReach(f"it needs {grid.size:.2g} inner nodes along one axis")
        return cls(grid, spans, strides, half, case.centres[axis], case.viscosity)

    @property
    def width(self) -> int:
        """The number of nodes in a window."""
        return 2 * self.half + 1

    def fastest(self, which: Array) -> float:
        """Return the largest |ξ − centre| in the windows of the spans `which`."""
        return float((self.strides / self.spans)[which].max() * (self.half + 1) * self.grid.step)

    def tables(self, places: Array, which: Array) -> tuple[Wire, Wire, Wire]:
        """Return the nodes' numbers, the kernel's exponent and ξ − centre.

        Each has the shape (places × spans, width).
        """
        grid, spans = self.grid, self.spans[which, None]

        def middles() -> Array:
            shifts = self._shifts(self.centre * spans, grid.axis.length)
            return (places[:, None, None] - shifts - grid.axis.low) / grid.step

        def steps() -> Array:
            around = self.strides[which, None] * np.arange(-self.half, self.half + 1)
            return np.rint(middles()).astype(np.int32) + around.astype(np.int32)

        def speeds() -> Array:
            return (middles() - steps()) * grid.step / spans

        shape = len(places) * len(spans), self.width
        return (
            wire(Deferred(shape, lambda: steps() + (grid.margin - 1))),
            wire(Deferred(shape, lambda: speeds() ** 2 * spans / (-4 * self.viscosity))),
            wire(Deferred(shape, speeds)),
        )
