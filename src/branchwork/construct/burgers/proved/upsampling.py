"""Means at few nodes, interpolated trigonometrically to the trunk's: u is analytic in a strip."""

import math

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import UNIT
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct.burgers.proved.flow import PeriodicFlow
from branchwork.construct.planning.planner import fewest
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line

NEARNESS = 0.95  # of the strip's edge to where v might vanish
MOST_WEIGHTS = 2**22  # a larger network does better to compute only the outputs that are asked for


def fewest_nodes(flow: PeriodicFlow, cells: int, allowed: float) -> tuple[int, float]:
    """Return the odd number of nodes in a period that errs by at most `allowed`, and its error.

    Where |Im x| ≤ strip, u lies within `size` of a constant, so its Fourier coefficients decay
    geometrically. Interpolation errs by twice the sum of those left out. If that gains too little
    over computing all of the trunk's `cells`, those are returned with no error.
    """
    strip = NEARNESS * math.sqrt(8) * flow.viscosity / flow.spread
    growth = math.sqrt(2) * flow.spread * NEARNESS / (1 - NEARNESS**2)
    size, decay = flow.reach + strip / flow.time + growth, 2 * math.pi * strip / flow.period

    def error(waves: int) -> float:
        return 4 * size * math.exp(-decay * (waves + 1)) / -math.expm1(-decay)

    nodes = 2 * fewest(error, allowed, 1) + 1
    if not 1.5 * nodes <= cells <= MOST_WEIGHTS / nodes:
        return cells, 0.0
    return nodes, error(nodes // 2) + 256 * nodes**2 * UNIT * flow.inputs.largest


def lebesgue(nodes: int) -> float:
    """Return a bound on the Lebesgue constant, by which interpolation can enlarge nodal errors."""
    return 2 + 2 / math.pi * math.log(nodes)


def upsampled(values: Wire, nodes: int, places: Array) -> Wire:
    """Interpolate (nodes, times) values on a period of 1 to (places, times).

    If only the first half of the nodes have values, the function is odd.
    """
    kept = values.shape[0]

    def weights() -> Array:
        whole = Line.even(nodes, 0, 1, True, "fourier").matrix(places)
        whole[:, 1 : 1 + nodes - kept] -= whole[:, : kept - 1 : -1]
        return whole[:, :kept]

    return rec.along(Deferred((len(places), kept), weights), values)
