"""The weighted mean as a sum over evenly spaced points, and the error of that."""

import math
from dataclasses import dataclass

import numpy as np

from branchwork.construct.burgers.proved.flow import PeriodicFlow
from branchwork.construct.planning.planner import fewest


def bending(flow: PeriodicFlow) -> float:
    """Return √C, where C bounds the mean of |z″|. Where u₀ jumps, C has a term in √C itself."""
    (slope, jumps), kappa = flow.roughness, flow.viscosity
    excess = jumps / (4 * kappa)
    return excess + math.sqrt(excess**2 + (slope + 1 / flow.time) / (2 * kappa))


def trapezoid_error(flow: PeriodicFlow, step: float) -> float:
    """Bound the rule's error on the whole line: step²/16 times the variation of each slope."""
    (slope, jumps), time, spread, root = flow.roughness, flow.time, flow.spread, bending(flow)
    weighted = spread * (1 / time + slope) + jumps * (1 / time + spread * root)
    mass = 1 - (step * root) ** 2 / 8
    moved = weighted / flow.viscosity + 3 * root / time
    return step**2 / 16 * moved / mass if mass > 0 else math.inf


@dataclass(frozen=True)
class TrapezoidWindow:
    """The points of the rule: `step` apart, and `margin` steps beyond the characteristics."""

    flow: PeriodicFlow
    step: float
    margin: int

    @classmethod
    def within(cls, flow: PeriodicFlow, step: float, error: float) -> "TrapezoidWindow":
        """Return the narrowest window that loses at most `error` by its ends."""
        return cls(flow, step, fewest(lambda k: cls(flow, step, k).cut_error, error, 1, 2**40))

    @property
    def half(self) -> int:
        """The number of points on each side of the middle one."""
        return math.ceil(self.flow.reach * self.flow.time / self.step) + self.margin

    @property
    def length(self) -> float:
        """The distance from the first point to the last."""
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
        """The error from the points left out, whose weights fall at least as a Gaussian's."""
        flow, first = self.flow, self.margin + 1
        rate = self.step**2 / (4 * flow.viscosity * flow.time)
        gap, stride = -math.expm1(-2 * first * rate), self.step / flow.time
        distance = 2 * flow.reach + trapezoid_error(flow, self.step) + (first + 1) * stride
        if distance == math.inf:
            return distance
        tail = math.exp(-(first**2) * rate) * (distance / gap + stride * (1 - gap) / gap**2)
        return 2 * tail / self.least_mass

    @property
    def error(self) -> float:
        """A bound on the error in the mean, from the step and from the ends."""
        return trapezoid_error(self.flow, self.step) + self.cut_error

    @property
    def cut_mass(self) -> float:
        """The share of the weights that is left out: `cut_error` counts each a step or more."""
        return self.cut_error * self.flow.time / self.step

    @property
    def mass_error(self) -> float:
        """The relative error in the sum of the weights."""
        return (self.step * bending(self.flow)) ** 2 / 8 + 2 * self.cut_mass

    @property
    def deviation(self) -> float:
        """A bound on the mean of |ξ − u| in the sum, if `mass_error` is below 1."""
        flow = self.flow
        excess = self.step * (1 / flow.time + flow.spread * bending(flow)) / 2
        return (flow.spread + excess) / (1 - self.mass_error)


def fewest_cells(flow: PeriodicFlow, error: float) -> int:
    """Return the fewest cells in a period at which the trapezoid rule is within `error`."""
    return fewest(lambda cells: trapezoid_error(flow, flow.period / cells), error, 2)
