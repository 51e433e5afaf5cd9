"""−u″ + a·u′ = f on an interval: the bounds that its networks share.

They come from the Green's function G, and hold for every velocity a within the limits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import exprel

from branchwork.circuits.graph import Wire
from branchwork.circuits.relu.gadgets import UNIT
from branchwork.construct import scans
from branchwork.construct.design import Design, Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.planner import Planner
from branchwork.construct.steady.interval import (
    Roughness,
    SteadyProblem1D,
    is_dirichlet_with,
    nodal_design,
)
from branchwork.model.inputs.admissible import Admissible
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


@dataclass(frozen=True)
class AdvectionBounds:
    """The bounds for a problem, which hold for every velocity that its sensors admit."""

    steady: SteadyProblem1D
    inputs: Admissible

    @classmethod
    def on(cls, problem: Problem, m: int) -> "AdvectionBounds":
        """Return the bounds for m sensors, of the equation divided by its diffusion."""
        scale = problem.slots["diffusion"].constant or 1.0
        steady = cached_on_problem(
            problem, (SteadyProblem1D, scale), lambda: SteadyProblem1D(problem, scale)
        )
        return cls(steady, sensing.admissible(problem.slots["velocity"], m))

    @cached_property
    def speeds(self) -> tuple[float, float]:
        """The least and the largest a."""
        wide, room = self.inputs.widened(), 1e-9 / self.steady.length
        return wide.low / self.steady.scale - room, wide.high / self.steady.scale + room

    @property
    def fastest(self) -> float:
        """The largest |a|."""
        return max(map(abs, self.speeds))

    @property
    def exponents(self) -> tuple[float, float]:
        """The least and the largest P = ∫a."""
        low, high = self.speeds
        return min(low, 0) * self.steady.length, max(high, 0) * self.steady.length

    @cached_property
    def diagonal(self) -> Array:
        """Bounds on G(y, y), and so on G(x, y), for y in each of many equal cells."""
        (low, high), y = self.speeds, np.linspace(0, self.steady.length, 1025)[1:]
        if (trap := self.steady.length / (1 / high - 1 / low) if low < 0 < high else 0) > DEEPEST:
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
        whole = self.diagonal.mean() * self.steady.length
        return np.minimum(whole * self.steady.source.peaks, self.green * self.steady.source.masses)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the largest u."""
        return min(self.steady.ends) - self.lifts[1], max(self.steady.ends) + self.lifts[0]

    @cached_property
    def span(self) -> float:
        """U, the width of the limits. No error exceeds it, as the outputs are clipped."""
        return float(self.lifts.sum() + abs(self.steady.rise)) or 1e-100

    @property
    def size(self) -> float:
        """The largest |u|."""
        return max(map(abs, self.limits))

    @property
    def variation(self) -> float:
        """The total variation of u, which for a source of one sign rises once and falls once."""
        return self.span + self.lifts.sum()

    @cached_property
    def slope(self) -> float:
        """V, the largest |u′|."""
        steady = self.steady
        return self.fastest * self.span + steady.source.norm + abs(steady.rise) / steady.length

    def reweighted(self, exponent: float) -> float:
        """Bound the change in u if G changes by a factor within exp(±exponent)."""
        return math.expm1(min(exponent, 1)) * self.span

    def averaging_error(self, rough: Roughness, step: float) -> float:
        """Bound the error from replacing a by its means over cells of width `step`."""
        gain = self.slope + self.green * (
            self.slope * rough.oscillation(step) + self.steady.source.largest
        )
        return min(
            self.reweighted(4 * rough.antiderivative_error(step)),
            rough.integrated_error(step) * gain,
            self.span,
        )

    @cached_property
    def sensor_error(self) -> float:
        """The error from what the sensors miss: K times u's variation times the change in a."""
        bounds, steady = self.inputs, self.steady
        if sensing.averages(bounds):
            rough = Roughness.of_input(bounds, steady.length, steady.scale)
            rounded = bounds.noise / steady.scale * self.green * self.variation
            return self.averaging_error(rough, steady.length / bounds.shape[0]) + rounded
        change = sensing.interpolation_error("velocity", bounds) / steady.scale
        return min(change * self.green * self.variation, self.span)

    @property
    def source_error(self) -> float:
        """The error from the table that stands for the source."""
        return self.green * self.steady.source.misfit

    def cell_error(self, cells: int, p: int) -> float:
        """Bound the error from a's means over equal cells, and from moving to p trunk nodes."""
        steady, lines = self.steady, self.inputs.lines
        step = steady.length / cells
        error = self.reweighted(4 * self.rounding(cells)) + self.source_error
        places = (lines[0].breaks - lines[0].low) / step if lines and lines[0].level else 0.5
        if not np.allclose(
            places, np.round(places), 0, 8 * UNIT * (cells + steady.farthest / step)
        ):
            error += self.averaging_error(Roughness.of_interpolant(self.inputs, steady.scale), step)
        return error + self.resampling_error(cells, p)

    def joining_error(self, cells: int) -> float:
        """Bound the error of hats through exact values at the ends of equal cells."""
        step, curvature = (
            self.steady.length / cells,
            self.fastest * self.slope + self.steady.source.largest,
        )
        joining = min(curvature * step**2 / 8, self.slope * step / 2, self.span)
        return joining + self.steady.hat_rounding(self.size, step)

    def rounding(self, cells: int) -> float:
        """Bound the rounding error in the antiderivative of a."""
        steady, sensors = self.steady, math.prod(self.inputs.shape)
        return 16 * UNIT * self.fastest * (steady.length + steady.farthest) * (cells + sensors)

    def steps(self, readings: Wire, cells: int) -> Wire:
        """Return s, the (cells,) integrals of a over equal cells: their Péclet numbers."""
        return (
            scans.integrals(self.inputs.lines, readings, self.steady.edges(cells))
            / self.steady.scale
        )

    def resampling_error(self, cells: int, p: int) -> float:
        """Bound the error of interpolating the inner grid, if it lacks the trunk's nodes."""
        return self.joining_error(cells) if cells % (p - 1) else 0.0

    def design(self, planner: Planner, nodal: Callable, p: int, cells: int, levels: int) -> Design:
        """Return the design whose p values at even nodes are `nodal(velocity, p)`."""
        inputs, nodes = {"velocity": self.inputs}, self.steady.edges(p - 1)
        return nodal_design(
            planner, inputs, lambda x: nodal(x["velocity"], p), nodes, self.limits, cells, levels
        )
