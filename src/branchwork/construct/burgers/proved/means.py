"""The two ways to take u as a weighted mean: with weights that all outputs share, or its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire, wire
from branchwork.circuits.relu.gadgets import SLACK, Exp, Product, Quotient, exp_within, square_error
from branchwork.construct.burgers.estimated.frame import Frame
from branchwork.construct.burgers.potentials import Grid, exponent
from branchwork.construct.burgers.proved.flow import require_shallow
from branchwork.construct.design import OutOfReach
from branchwork.construct.scans import Scan
from branchwork.numerics.arrays import Array

OVERSHOOT = 3  # a coarse grid's ratio may pass the range of u by this factor before it is clipped


@dataclass(frozen=True)
class Shared:
    """`weights(legs)` is v₀ at the nodes, and `quotient` divides two sums of those."""

    weights: Callable[[Sequence[Wire]], Wire]
    quotient: Quotient
    error: float

    @classmethod
    def exponential(cls, frame: Frame, depth: float, levels: int) -> "Shared":
        """For an exponent with the range `depth`."""
        depth = require_shallow(1.01 * depth, frame.viscosity)
        exp = exp_within(square_error(levels) * math.exp(depth), depth)

        def weights(legs: Sequence[Wire]) -> Wire:
            z = exponent(legs)
            return exp(z - z.reshape(-1).max())

        return cls._of(frame, weights, (math.exp(-depth), 1), exp.relative_error(depth), levels)

    @classmethod
    def linearised(cls, frame: Frame, scans: Sequence[Scan], levels: int) -> "Shared":
        """The paper's: products of the factors 1 + change, with one scan for each leg."""
        require_shallow(2 * sum(scan.depth for scan in scans), frame.viscosity)
        if sum(scan.drift for scan in scans) > 20:
            raise OutOfReach("its linearised factors nearly vanish on this grid. It needs a finer")
        tops = [scan.largest(scan.cells) for scan in scans]
        least = math.prod(scan.smallest(scan.cells) for scan in scans)
        join = Product(SLACK * tops[0], SLACK * tops[-1], levels)
        relative = sum(scan.error(levels) for scan in scans) + (len(scans) - 1) * join.error / least

        def weights(legs: Sequence[Wire]) -> Wire:
            edge = scans[0](1 + legs[0], levels)
            if len(legs) == 1:
                return edge
            return join(edge[:, None], scans[1](1 + legs[1].transpose(), levels).transpose())

        return cls._of(frame, weights, (least, math.prod(tops)), relative, levels)

    @classmethod
    def _of(
        cls,
        frame: Frame,
        weights: Callable,
        span: tuple[float, float],
        relative: float,
        levels: int,
    ) -> "Shared":
        bound = 2 * OVERSHOOT * frame.reach
        quotient = Quotient.at(span[0] / SLACK, span[1] * SLACK, bound, levels)
        moved = SLACK * relative * frame.spread if relative < 1 - 1 / SLACK else math.inf
        return cls(weights, quotient, moved + quotient.error)


@dataclass(frozen=True)
class Softmax:
    """Means of `terms` values within ±`largest`, weighted by exp(z − max z) along the last axis."""

    terms: int
    largest: float
    levels: int

    @cached_property
    def exp(self) -> Exp:
        return exp_within(square_error(self.levels))

    @cached_property
    def quotient(self) -> Quotient:
        return Quotient.at(1 / SLACK, SLACK * self.terms, self.largest, self.levels)

    @property
    def mass_error(self) -> float:
        """The relative error in the sum of the weights."""
        relative = self.terms * self.exp.error
        return SLACK * relative if relative < 1 - 1 / SLACK else math.inf

    @property
    def error(self) -> float:
        return 2 * self.largest * self.mass_error + self.quotient.error

    def weights(self, z: Wire) -> Wire:
        return self.exp(z - z.max()[:, None])


@dataclass(frozen=True, eq=False)
class Windows:
    """Along one axis, the nodes from which heat reaches a place in each of several `spans` of time.

    All windows hold equally many nodes, `strides` apart, and move with the speed `centre`.
    """

    grid: Grid
    spans: Array
    strides: Array
    half: int
    centre: float
    viscosity: float

    @staticmethod
    def radii(frame: Frame, axis: int, spans: Array, cut: float) -> Array:
        """The distances beyond which the weights lie below `cut`."""
        return frame.reaches[axis] * spans + np.sqrt(-4 * frame.viscosity * spans * math.log(cut))

    @staticmethod
    def _shifts(distances: Array, length: float) -> Array:
        """Less whole periods, which add only a constant to the exponent."""
        return distances - length * np.rint(distances / length)

    @classmethod
    def of(
        cls, frame: Frame, axis: int, spans: Array, gaps: Array, cut: float, finer: int = 1
    ) -> "Windows":
        """With nodes at most `gaps` apart, on a grid `finer` than the least of those."""
        length = frame.space[axis].length
        cells = max(2, math.ceil(finer * length / gaps.min() - 1e-9))
        strides = np.maximum(gaps * cells / length + 1e-9, 1).astype(int)
        half = math.ceil((cls.radii(frame, axis, spans, cut) / strides).max() * cells / length)
        moved = math.ceil(
            abs(cls._shifts(frame.centres[axis] * spans, length)).max() * cells / length
        )
        grid = Grid(frame.space[axis], cells, half * int(strides.max()) + moved + 2)
        if grid.size > 2**22:
            raise OutOfReach(f"it needs {grid.size:.2g} inner nodes along one axis")
        return cls(grid, spans, strides, half, frame.centres[axis], frame.viscosity)

    @property
    def width(self) -> int:
        return 2 * self.half + 1

    def fastest(self, which: Array) -> float:
        """The largest |ξ − centre| in the windows of some spans."""
        return float((self.strides / self.spans)[which].max() * (self.half + 1) * self.grid.step)

    def tables(self, places: Array, which: Array) -> tuple[Wire, Wire, Wire]:
        """(places × spans, width): the nodes' numbers, the kernel's exponent and ξ − centre."""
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


def mean_speed(softmax: Softmax, z: Wire, speeds: Wire) -> Wire:
    """The mean of fixed speeds in each row."""
    weights = softmax.weights(z)
    return softmax.quotient(rec.einsum("pq,pq->p", weights, speeds), weights.sum())
