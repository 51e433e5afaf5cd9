"""Means at few nodes, interpolated trigonometrically to the trunk's: u is analytic in a strip."""

import math
from dataclasses import dataclass

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire
from branchwork.circuits.relu.gadgets import UNIT
from branchwork.construct.planning.tolerance import fewest
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line

NEARNESS = 0.95  # of the strip's edge to where v might vanish
MOST_WEIGHTS = 2**22  # a larger network does better to compute only the outputs that are asked for


@dataclass(frozen=True)
class Upsampling:
    """For a function of period `length`, within `size` of a constant where |Im x| ≤ `strip`."""

    length: float
    strip: float
    size: float

    @classmethod
    def of(
        cls, length: float, viscosity: float, time: float, reach: float, spread: float
    ) -> "Upsampling":
        strip = NEARNESS * math.sqrt(8) * viscosity / spread
        growth = math.sqrt(2) * spread * NEARNESS / (1 - NEARNESS**2)
        return cls(length, strip, reach + strip / time + growth)

    def error(self, waves: int) -> float:
        """From 2·waves + 1 nodes: twice the sum of the coefficients that are left out."""
        decay = 2 * math.pi * self.strip / self.length
        return 4 * self.size * math.exp(-decay * (waves + 1)) / -math.expm1(-decay)

    def nodes(self, p: int, error: float) -> int:
        """The odd count that errs by at most `error`, or p itself if that gains too little."""
        nodes = 2 * fewest(self.error, error, 1) + 1
        return nodes if 1.5 * nodes <= p <= MOST_WEIGHTS / nodes else p


def lebesgue(nodes: int) -> float:
    """A bound on the factor by which interpolation can enlarge errors at the nodes."""
    return 2 + 2 / math.pi * math.log(nodes)


def rounding(nodes: int, largest: float) -> float:
    return 256 * nodes**2 * UNIT * largest


def upsampled(values: Wire, nodes: int, places: Array) -> Wire:
    """From (nodes, times) values on a period of 1 to (places, times).

    If only the first half of the nodes have values, the function is odd.
    """
    kept = values.shape[0]

    def weights() -> Array:
        whole = Line.even(nodes, 0, 1, True, "fourier").matrix(places)
        whole[:, 1 : 1 + nodes - kept] -= whole[:, : kept - 1 : -1]
        return whole[:, :kept]

    return rec.along(Deferred((len(places), kept), weights), values)
