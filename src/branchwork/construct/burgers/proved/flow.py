"""Periodic Burgers as a weighted mean, and the bounds that all its networks share.

With U = ∫u₀, the solution u(x, t) is the mean of ξ = (x − y)/t under the weight
exp(−U(y)/2κ − (x − y)²/4κt). docs/theory/burgers.md derives every bound here.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import UNIT
from branchwork.circuits.graph import Wire
from branchwork.construct import scans
from branchwork.construct.design import Unsuitable
from branchwork.construct.planning import sensing
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line

DEEPEST = 30  # the range of ln v₀ beyond which float64 cannot divide by the smallest v₀


def depth_of(length: Any, reach: Any, offset: Any, viscosity: float) -> Any:
    """Return the range of (U − mean·y)/2κ in a period, if the mean is `offset` from the centre."""
    return length * (reach**2 - offset**2) / (4 * viscosity * reach)


def require_shallow(depth: float, viscosity: float) -> float:
    """Return the range of the exponent, or refuse one whose weights float64 cannot hold."""
    if depth > DEEPEST:
        raise Unsuitable(
            f"its weights span a factor exp({depth:.0f}), which float64 cannot hold. It needs "
            f'a viscosity above {viscosity * depth / DEEPEST:.2g}; "windowed" takes any'
        )
    return depth


@dataclass(frozen=True)
class PeriodicFlow:
    """The viscosity κ, the time t, and the initial values that are admitted.

    With `centred`, the network moves the interpolant's mean to the admissible one. With `mirrored`,
    u is held at 0 on both sides, and u₀ is continued as an odd function of twice the period. If
    the output spans a time, `time` is its start and `until` its end.
    """

    viscosity: float
    time: float
    inputs: Admissible
    centred: bool = False
    mirrored: bool = False
    until: float = 0.0

    def at(self, times: Array) -> list["PeriodicFlow"]:
        """Return the same flow at each of some times."""
        return [replace(self, time=time) for time in times.tolist()]

    @property
    def line(self) -> Line:
        """The line of the sensors."""
        return self.inputs.lines[0]

    @property
    def period(self) -> float:
        """The period, which for a mirrored flow is twice the domain."""
        return self.line.length * (1 + self.mirrored)

    def kept(self, nodes: int) -> int:
        """Return how many of so many even nodes in a period lie in the domain."""
        return nodes // 2 + 1 if self.mirrored else nodes

    @property
    def centre(self) -> float:
        """The middle of the range of u₀."""
        return 0.0 if self.mirrored else (self.inputs.low + self.inputs.high) / 2

    @property
    def mean(self) -> float:
        """The mean of u₀ over a period. A flow whose mean is not fixed is refused."""
        if self.mirrored:
            return 0.0
        if self.inputs.mean is None:
            raise Unsuitable("it needs a fixed mean. Give the Input a `mean`")
        return self.inputs.mean

    @cached_property
    def reach(self) -> float:
        """R, the largest distance of u₀ from the centre, and so of u."""
        wide = self.inputs.widened()
        reach = wide.largest if self.mirrored else (wide.high - wide.low) / 2
        return reach + self.centred * self.inputs.mean_slack or 1e-150

    @cached_property
    def _steepest(self) -> float:
        """M₁ of the input and its interpolant, or where that is level, a jump over a cell."""
        own = 0 if self.inputs.interpolant or self.line.level else self.inputs.widened().slope
        return max(sensing.steepest(self.inputs), own)

    @property
    def slope(self) -> float:
        """M₁, the largest |u₀′|. It is infinite if u₀ may jump."""
        return math.inf if self.line.level or self.mirrored else self._steepest

    @cached_property
    def curvature(self) -> float:
        """M₂, the largest |u₀″|. It is infinite if u₀ has kinks."""
        smooth = self.line.kind == "fourier" or not self.inputs.interpolant
        return self.inputs.widened().curvature if smooth else math.inf

    @cached_property
    def roughness(self) -> tuple[float, float]:
        """The pair (A, B) such that ∫G·|du₀| ≤ A·∫G + B·∫|G′| for every G ≥ 0."""
        line, slope = self.line, self._steepest
        nodes = line.knots()[0] if line.periodic else line.nodes
        jumps = slope * np.diff(nodes).max(initial=0) / 2 if line.level else 0.0
        if self.mirrored:  # The odd function jumps by up to 2R at each side.
            return slope + 2 * self.reach / line.length, jumps + self.reach
        return slope, jumps

    def spread_at(self, time: Array | float) -> Array:
        """Return σ, a bound on the standard deviation of ξ. It falls with time, and tσ² rises."""
        diffusive = 2 * self.viscosity / time
        from_slope = np.sqrt(self.reach**2 + 2 * self.viscosity * self.slope + diffusive)
        return np.minimum(from_slope, self.reach / 2 + np.sqrt(self.reach**2 / 4 + diffusive))

    @cached_property
    def spread(self) -> float:
        """σ at the first time."""
        return float(self.spread_at(self.time))

    @property
    def depth(self) -> float:
        """The range of (U − mean·y)/2κ, for a flow with a fixed mean."""
        depth = depth_of(self.period, self.reach, self.mean - self.centre, self.viscosity)
        return require_shallow(depth, self.viscosity)

    @cached_property
    def sensor_error(self) -> float:
        """The error of reading u₀ only at sensors: σ/2κ times the deviation of the change in U."""
        bounds, last = self.inputs, self.until or self.time
        # How far u moves with a unit change in u₀, and with a unit deviation in U.
        gain = last * float(self.spread_at(last)) ** 2 / (2 * self.viscosity)
        lever, step = self.spread / (2 * self.viscosity), np.diff(self.line.breaks).max()
        if sensing.averages(bounds):
            lag = min(self.reach * step / 2, bounds.widened().slope * step**2 / 8)
            moved = lever * lag + gain * bounds.noise
        else:
            error = sensing.interpolation_error("initial", bounds)
            on_average = bounds.mean_slack + bounds.noise
            moved = min(gain * error, gain * on_average + lever * error * step / 2)
        # The guard lets the readings' mean be off by their rounding too.
        moved += self.centred * gain * (bounds.mean_slack + bounds.noise)
        return min(moved, 2 * self.reach)

    def second_derivatives(self, times: Array) -> tuple[Array, Array, Array]:
        """Return bounds on |uₓₓ|, |uₓₜ| and |uₜₜ| from each time on, moving with the centre."""
        kappa, reach, spread = self.viscosity, self.reach, self.spread_at(times)
        skew = 0.1925 * reach**3 / kappa**2 + reach * self.slope / kappa
        steep = self.slope / (2 * kappa)
        smooth = np.minimum(steep * spread, steep * reach + self.curvature)
        # The deviations of the exponent's derivatives in x and t.
        in_x, in_t = spread / (2 * kappa), reach**2 / (8 * kappa) + 1.5 / times
        return (
            np.minimum(2 * reach * in_x**2, skew + smooth),
            reach * in_x * (2 * in_t + 1 / times),
            2 * reach * in_t * (in_t + 1 / times),
        )

    @property
    def farthest(self) -> float:
        """The size of the coordinates, on which their rounding depends."""
        travel = self.inputs.largest * (self.until or self.time)
        return max(-self.line.low, self.line.low + self.period) + travel

    def rounding(self, terms: int, length: float) -> float:
        """Return a bound on the rounding in an exponent, summed in `terms` steps over `length`."""
        sensors = len(self.line.nodes) * (1 + self.mirrored)
        steps = (terms + sensors) * (sensors if self.line.kind == "fourier" else 1)
        summing = steps * self.inputs.largest * (2 * length + 8 * self.farthest)
        return UNIT * (summing + 16 * length**2 / self.time) / (2 * self.viscosity)

    def increments(self, readings: Wire, cells: int, shift: float = 0.0) -> Wire:
        """Return the interpolant's (cells,) integrals over a period, `shift` from its left end.

        A mirrored flow takes no shift.
        """
        edges = self.line.low + shift + self.period * np.arange(cells + 1) / cells
        if not self.mirrored:
            return scans.integrated(self.line, edges, readings)
        # A cell across the right side holds as much of the mirror image as of u₀.
        inside = scans.integrated(self.line, edges[: cells // 2 + 1], readings)
        return rec.concatenate([inside, np.zeros(cells % 2), -inside[np.arange(inside.size)[::-1]]])

    def centred_increments(self, readings: Wire, cells: int) -> Wire:
        """Return those integrals from the left end, less their mean."""
        steps = self.increments(readings - self.mean, cells)
        return steps if self.mirrored else steps - steps.mean()
