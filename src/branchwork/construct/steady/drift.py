"""−u″ + a·u′ = f on an interval: the bounds that its networks share.

They come from the Green's function G, and hold for every velocity a within the limits.
"""

import math
from functools import cached_property

import numpy as np
from scipy.special import exprel

from branchwork.circuits.gadgets import UNIT
from branchwork.circuits.graph import Wire
from branchwork.construct import scans
from branchwork.construct.design import Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.steady.interval import Roughness, SteadyProblem1D, is_dirichlet_with
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem

DEEPEST = 30  # the range of exponents that float64 can hold beside each other


def is_drift(problem: Problem) -> bool:
    """Tell whether the problem is −D·u″ + a·u′ = f, with the velocity a as its input."""
    return (
        is_dirichlet_with(problem, "velocity")
        and problem.slots["diffusion"].constant is not None
        and not problem.conservative
    )


class AdvectionBounds(SteadyProblem1D):
    """The bounds for a problem, which hold for every velocity that its sensors admit."""

    @cached_property
    def speeds(self) -> tuple[float, float]:
        """The least and the largest a."""
        wide, room = self.inputs.widened(), 1e-9 / self.length
        return wide.low / self.scale - room, wide.high / self.scale + room

    @property
    def fastest(self) -> float:
        """The largest |a|."""
        return max(map(abs, self.speeds))

    @property
    def exponents(self) -> tuple[float, float]:
        """The least and the largest P = ∫a."""
        low, high = self.speeds
        return min(low, 0) * self.length, max(high, 0) * self.length

    @cached_property
    def diagonal(self) -> Array:
        """Bounds on G(y, y), and so on G(x, y), for y in each of many equal cells."""
        (low, high), y = self.speeds, np.linspace(0, self.length, 1025)[1:]
        if (trap := self.length / (1 / high - 1 / low) if low < 0 < high else 0) > DEEPEST:
            raise Unsuitable(
                f"a velocity of either sign can trap the solution until it grows by exp({trap:.0f})"
                ", which float64 cannot hold. Give bounds of one sign, or more diffusion"
            )
        left, right = y * exprel(-low * y), (y * exprel(high * y))[::-1]
        return 1 / (1 / left + 1 / right)

    @cached_property
    def green(self) -> float:
        """K, the largest G."""
        return float(self.diagonal.max())

    @cached_property
    def lifts(self) -> Array:
        """How far the source can raise u above its end values, and lower it below them."""
        whole = self.diagonal.mean() * self.length
        return np.minimum(whole * self.source.peaks, self.green * self.source.masses)

    @property
    def variation(self) -> float:
        """The total variation of u, which for a source of one sign rises once and falls once."""
        return self.span + self.lifts.sum()

    @cached_property
    def slope(self) -> float:
        """V, the largest |u′|."""
        return self.fastest * self.span + self.source.norm + abs(self.rise) / self.length

    def reweighted(self, exponent: float) -> float:
        """Bound the change in u if G changes by a factor within exp(±exponent)."""
        return math.expm1(min(exponent, 1)) * self.span

    def averaging_error(self, rough: Roughness, step: float) -> float:
        """Bound the error from replacing a by its means over cells of width `step`."""
        oscillation, largest, integral = rough.in_cells(step)
        gain = self.slope + self.green * (self.slope * oscillation + self.source.largest)
        return min(self.reweighted(4 * largest), integral * gain, self.span)

    @cached_property
    def sensor_error(self) -> float:
        """The error from what the sensors miss: K times u's variation times the change in a."""
        if sensing.averages(bounds := self.inputs):
            rough = self.roughness(interpolant=False)
            rounded = bounds.noise / self.scale * self.green * self.variation
            return self.averaging_error(rough, self.length / bounds.shape[0]) + rounded
        change = sensing.interpolation_error("velocity", bounds) / self.scale
        return min(change * self.green * self.variation, self.span)

    def cell_error(self, cells: int, p: int) -> float:
        """Bound the error from a's means over equal cells, and from moving to p trunk nodes."""
        lines, step = self.inputs.lines, self.length / cells
        error = self.reweighted(4 * self.rounding(cells)) + self.source_error
        places = (lines[0].breaks - lines[0].low) / step if lines and lines[0].level else 0.5
        if not np.allclose(places, np.round(places), 0, 8 * UNIT * (cells + self.farthest / step)):
            error += self.averaging_error(self.roughness(interpolant=True), step)
        return error + self.resampling_error(cells, p)

    def joining_error(self, cells: int) -> float:
        """Bound the error of hats through exact values at the ends of equal cells."""
        step, curvature = (self.length / cells, self.fastest * self.slope + self.source.largest)
        joining = min(curvature * step**2 / 8, self.slope * step / 2, self.span)
        return joining + self.hat_rounding(step)

    def rounding(self, cells: int) -> float:
        """Bound the rounding error in the antiderivative of a."""
        sensors = math.prod(self.inputs.shape)
        return 16 * UNIT * self.fastest * (self.length + self.farthest) * (cells + sensors)

    def steps(self, readings: Wire, cells: int) -> Wire:
        """Return s, the (cells,) integrals of a over equal cells: their Péclet numbers."""
        return scans.integrals(self.inputs.lines, readings, self.edges(cells)) / self.scale

    def resampling_error(self, cells: int, p: int) -> float:
        """Bound the error of interpolating the inner grid, if it lacks the trunk's nodes."""
        return self.joining_error(cells) if cells % (p - 1) else 0.0
