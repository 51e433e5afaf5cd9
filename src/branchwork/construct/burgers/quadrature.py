"""The weighted mean as a sum over evenly spaced points, and the error of that."""

import math
from dataclasses import dataclass

import numpy as np

from branchwork.construct.burgers.flow import Flow
from branchwork.construct.planning import fewest


def trapezoid_error(flow: Flow, step: float) -> float:
    """Of the sum over the whole line: step²/16 times the variation of each integrand's slope."""
    kappa, time, spread = flow.viscosity, flow.time, flow.spread
    slope, jumps = flow.roughness
    # Where u₀ jumps, the mean of |u₀′| exceeds the slope by a term in the width of its cells.
    excess = jumps / (4 * kappa)
    root = excess + math.sqrt(excess**2 + (slope + 1 / time) / (2 * kappa))  # √E|z″|
    weighted = (spread * (1 / time + slope) + jumps * (1 / time + spread * root)) / (2 * kappa)
    mass = 1 - (step * root) ** 2 / 8
    return step**2 / 16 * (2 * weighted + 3 * root / time) / mass if mass > 0 else math.inf


@dataclass(frozen=True)
class Window:
    """Points `step` apart that reach `margin` steps beyond the characteristics on each side."""

    flow: Flow
    step: float
    margin: int

    @classmethod
    def within(cls, flow: Flow, step: float, error: float) -> "Window":
        return cls(flow, step, fewest(lambda k: cls(flow, step, k).cut_error, error, 1, 2**40))

    @property
    def half(self) -> int:
        """The points on each side of the middle one."""
        return math.ceil(self.flow.reach * self.flow.time / self.step) + self.margin

    @property
    def length(self) -> float:
        return 2 * self.half * self.step

    @property
    def least_mass(self) -> float:
        """A lower bound on the sum of the weights, when the largest is 1."""
        flow, k = self.flow, np.arange(1, min(self.margin, 2**12))
        bent = (flow.slope + 1 / flow.time) * self.step**2 * k * (k + 1) / 2
        steep = k * self.step * (2 * flow.reach + (k + 1) * self.step / flow.time)
        return 1 + 2 * float(np.exp(-np.minimum(bent, steep) / (2 * flow.viscosity)).sum())

    @property
    def cut_error(self) -> float:
        """From the points left out, whose weights fall at least as a Gaussian's."""
        flow, first = self.flow, self.margin + 1
        rate = self.step**2 / (4 * flow.viscosity * flow.time)
        gap, stride = -math.expm1(-2 * first * rate), self.step / flow.time
        distance = 2 * flow.reach + trapezoid_error(flow, self.step) + (first + 1) * stride
        tail = math.exp(-(first**2) * rate) * (distance / gap + stride * (1 - gap) / gap**2)
        return 2 * tail / self.least_mass if distance < math.inf else math.inf

    @property
    def error(self) -> float:
        return trapezoid_error(self.flow, self.step) + self.cut_error


def fewest_cells(flow: Flow, error: float) -> int:
    """The cells in one period at which the trapezoid rule is within `error` from then on."""
    return fewest(lambda cells: trapezoid_error(flow, flow.period / cells), error, 2)
