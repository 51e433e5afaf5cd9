"""−(D·u′)′ + a·u′ + c·u = f on an interval: bounds from its Green's function G.

They hold for all coefficients within their limits, with c ≥ 0 and with Dirichlet, Neumann or Robin
sides, and for the Green's function of centred differences too. docs/theory/steady.md derives them.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from branchwork.circuits.gadgets import UNIT
from branchwork.construct.design import Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.steady.coefficients import (
    Coefficient,
    PanelTable,
    SensedInput,
    snap_distance,
)
from branchwork.construct.steady.drift import DEEPEST
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet

FIELDS = "diffusion", "velocity", "reaction", "source"
SIDES = "left", "right"
CELL_PECLET = 0.4  # the largest |a|·h/D, at which centred differences lose 1.4 % of the diffusion
LUMPING = 0.1  # the share of 1/G that may be lost by moving the reaction to the nodes
UNDERSHOOT = 0.01  # of the reaction's largest value: more than rounding and interpolation explain


def admittance(distance: Array, drift: float, rate: float, beta: float) -> Array:
    """Return w′/w at `distance`, for w″ = drift·w′ + rate·w that starts with w′/w = `beta`.

    It is arranged so that no term is negative, which keeps values as small as exp(−600).
    """
    root = math.sqrt(drift**2 / 4 + rate)
    large = root + abs(drift) / 2
    small = large and rate / large
    rising, falling = (large, small) if drift > 0 else (small, large)
    decay = np.exp(-np.minimum(2 * root * distance, 600))
    reach = distance * exprel(-2 * root * distance)
    value, slope = (0, 1) if beta == math.inf else (1, beta)
    above = slope * (decay + rising * reach) + value * rate * reach
    with np.errstate(divide="ignore"):
        return above / (value * (decay + falling * reach) + slope * reach)


class Envelope(NamedTuple):
    """The limits of u, and a bound on its total variation."""

    low: float
    high: float
    variation: float


@dataclass(frozen=True, eq=False)
class GreenBounds:
    """The bounds for a problem, from a coefficient for each of `FIELDS` and both `SIDES`."""

    problem: Problem
    given: dict[str, Coefficient]

    @classmethod
    def on(cls, problem: Problem, m: int) -> "GreenBounds":
        """Return the bounds for m sensors of each input."""

        def coefficient(name: str) -> Coefficient:
            if name not in problem.inputs:
                return PanelTable.of(problem, name)
            return SensedInput(name, problem.space[0], sensing.admissible(problem.slots[name], m))

        return cls(problem, {name: coefficient(name) for name in FIELDS + SIDES})

    @property
    def length(self) -> float:
        """L, the length of the interval."""
        return self.problem.space[0].length

    @cached_property
    def betas(self) -> list[float]:
        """β in ∂u/∂n + βu = g on each side, which is infinite where u itself is given."""
        sides = (self.problem.sides[name] for name in SIDES)
        return [math.inf if isinstance(side, Dirichlet) else side.beta for side in sides]

    @cached_property
    def diffusions(self) -> tuple[float, float]:
        """The least and the largest D."""
        diffusion = self.given["diffusion"]
        if diffusion.low <= 0:
            raise Unsuitable("the diffusion comes too near 0 beside its largest value. Raise it")
        return diffusion.low, diffusion.high

    @cached_property
    def speeds(self) -> tuple[float, float]:
        """The least and the largest a."""
        return self.given["velocity"].low, self.given["velocity"].high

    @cached_property
    def rates(self) -> tuple[float, float]:
        """The limits of the reaction's positive part. `data_error` charges for the other."""
        return max(self.given["reaction"].low, 0), max(self.given["reaction"].high, 0)

    @property
    def fastest(self) -> float:
        """The largest |a|."""
        return max(map(abs, self.speeds))

    def admittances(self, side: int, distance: Array, beta: float, rate: float = 0.0) -> Array:
        """Bound D·|φ′|/φ from below, for a solution φ with no source that starts on one side.

        With a `rate`, a flow that carries φ along is ignored, so that lumping costs little.
        """
        (least, most), speed = self.diffusions, (self.speeds[0], -self.speeds[1])[side]
        if self.fastest:
            least *= CELL_PECLET / 2 / math.atanh(CELL_PECLET / 2)
        drift = min(speed / least, speed / most, 0 if rate else math.inf)
        return least * admittance(distance, drift, rate / least, beta)

    def pivots(self, gaps: Array) -> tuple[Array, Array]:
        """Return limits of 1/G(y, y) at the nodes between `gaps`, if u is given beside y.

        The first and the last gap reach the sides, which keep their own conditions.
        """
        least, most = [], []
        for side, distances in enumerate([gaps[:-1], gaps[:0:-1]]):
            beta, inner = self.betas[side], distances[1:]
            low = self.admittances(side, distances[:1], beta), self.admittances(side, inner, np.inf)
            high = np.r_[beta if beta < math.inf else 1 / distances[0], 1 / inner]
            least.append(np.concatenate(low))
            most.append(self.diffusions[1] * high + self.fastest + self.rates[1] * distances)
        return least[0] + least[1][::-1], most[0] + most[1][::-1]

    def _inverse_diagonal(self, start: Array, end: Array, rate: float) -> Array:
        """Lower bounds on 1/G(y, y) between these distances from the left end."""
        sides = enumerate([(start, end), (self.length - start, self.length - end)])
        left, right = (
            self.admittances(k, np.maximum(ends, 0), self.betas[k], rate).min(axis=0)
            for k, ends in sides
        )
        return left + right

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        edges = np.linspace(0, self.length, 1025)
        return edges[:-1], edges[1:]

    @cached_property
    def longest_step(self) -> float:
        """The widest cell for which these bounds cover centred differences."""
        step, rate = self.length, self.rates[0]
        if self.fastest:
            step = min(step, CELL_PECLET * self.diffusions[0] / self.fastest)
        if rate:
            step = min(step, LUMPING * self._inverse_diagonal(*self._cells, rate).min() / rate)
        return step

    def diagonal(self, start: Array, end: Array) -> Array:
        """Bound G(x, y) for all x, and for y between these distances from the left end."""
        rate = self.rates[0]
        reacting = self._inverse_diagonal(start, end, rate) - rate * self.longest_step
        return 1 / np.maximum(self._inverse_diagonal(start, end, 0), reacting).clip(min=1e-200)

    @cached_property
    def peak(self) -> float:
        """K, the largest G."""
        peak = float(self.diagonal(*self._cells).max())
        if peak > math.exp(DEEPEST) * self.length / self.diffusions[0]:
            raise Unsuitable(
                "within these bounds the solution can be trapped, and grow beyond what float64 "
                "holds. Give the reaction a positive lower bound, or add diffusion"
            )
        return peak

    @property
    def mass(self) -> float:
        """T, the largest integral of G(x, ·)."""
        return 1 / max(1 / (self.peak * self.length), self.rates[0])

    @property
    def steepness(self) -> float:
        """S, the largest slope of G(x, ·)."""
        return (1 + self.fastest * self.peak) / self.diffusions[0]

    @cached_property
    def envelope(self) -> Envelope:
        """The limits of u, by the better of the two ways to count a Robin side."""
        one, other = self._envelope(robin_levels=True), self._envelope(robin_levels=False)
        return min(one, other, key=lambda x: x.high - x.low)

    def _envelope(self, robin_levels: bool) -> Envelope:
        """u is a mean of levels, plus the integral of G times the sources.

        A Robin side either holds the level g/β, or holds 0 and is a point source D·g.
        """
        source, levels = self.given["source"], []
        peaks = np.array([source.high, -source.low]).clip(min=0)
        lifts = np.minimum(self.mass * peaks, self.peak * source.masses)
        spread = self.peak * min(self.length * peaks.max(), source.masses.sum())
        for name, beta, place in zip(SIDES, self.betas, (0, self.length), strict=True):
            values = np.array([self.given[name].low, self.given[name].high])
            if beta == math.inf or (beta and robin_levels):
                levels.append(values if beta == math.inf else values / beta)
                continue
            levels += [0 * values] * bool(beta)
            pushes = (values[::-1] * [1, -1]).clip(min=0) * self.diffusions[1]
            pushes *= self.diagonal(np.array([place]), np.array([place]))
            lifts, spread = lifts + pushes, spread + pushes.max() / 2
        held = np.r_[np.ravel(levels), [0] * bool(self.rates[1])]
        between = sum(abs(x).max() for x in levels) if self.rates[1] else np.ptp(held)
        return Envelope(held.min() - lifts[1], held.max() + lifts[0], between + 2 * spread)

    @property
    def span(self) -> float:
        """U, the width of the limits. No error exceeds it, as the outputs are clipped."""
        return self.envelope.high - self.envelope.low

    @property
    def size(self) -> float:
        """The largest |u|."""
        return max(-self.envelope.low, self.envelope.high, 1e-100)

    @cached_property
    def loads(self) -> tuple[float, float]:
        """Q and Q₁, bounds on |c·u − f| and on its integral."""
        source, taken = self.given["source"], np.outer(self.rates, self.envelope[:2])
        largest = max(taken.max() - source.low, source.high - taken.min())
        whole = abs(taken).max() * self.length + source.masses.sum()
        return largest, min(largest * self.length, whole)

    @cached_property
    def slope(self) -> float:
        """V, the largest |u′|. The flux D·u′ is at most V times the least diffusion."""
        (least, most), (largest, whole), span = self.diffusions, self.loads, self.span
        flux = most * span / self.length + whole
        if most * span < largest * self.length**2:
            flux = min(flux, 2 * math.sqrt(most * span * largest))
        return (self.fastest * span + flux) / least

    @cached_property
    def _gains(self) -> dict[str, tuple[float, float]]:
        """How far u moves with a unit change of each field, in the sup norm and in L¹."""
        variation = self.envelope.variation
        return {
            "diffusion": (self.steepness * variation, self.steepness * self.slope),
            "velocity": (self.peak * variation, self.peak * self.slope),
            "reaction": (self.mass * self.size, self.peak * self.size),
            "source": (self.mass, self.peak),
        }

    @property
    def sensor_error(self) -> float:
        """The error from what the sensors miss. The diffusion also weighs a Robin side's data."""
        error = sum(self.given[name].missed * gain for name, (gain, _) in self._gains.items())
        open_sides = sum(beta < math.inf for beta in self.betas)
        error += open_sides * self.given["diffusion"].missed_at_ends * self.slope * self.peak
        return min(error, self.span)

    @cached_property
    def data_error(self) -> float:
        """The error from tables, jumps beside nodes, rounded means, and a negative reaction."""
        below = max(-self.given["reaction"].low, 0)
        if (deficit := below * self.mass) > 1 / 2 or below > UNDERSHOOT * self.rates[1]:
            raise Unsuitable("its bounds need a reaction that is nowhere negative")
        error, margin = 3 * deficit * self.size, 4 * snap_distance(self.problem.space[0])
        for name, (by_peak, by_mass) in self._gains.items():
            field = self.given[name]
            rounding = 16 * UNIT * field.terms * max(-field.low, field.high)
            error += by_peak * rounding + by_mass * (field.misfit + margin * field.variation)
        return error

    def grid_error(self, edges: Array) -> float:
        """Bound the nodal error of centred differences with the fields' means between `edges`."""
        step, variation, least = np.diff(edges).max(), self.envelope.variation, self.diffusions[0]
        peak, steepness = self.peak, self.steepness
        (d_cell, d_total), (a_cell, a_total), (c_cell, c_total), (_, f_total) = (
            self.given[name].oscillations(edges) for name in FIELDS
        )
        bending = (self.fastest * variation + self.loads[1] + self.slope * d_total) / least
        by_cells = (steepness * d_cell + peak * a_cell) * bending + peak * c_cell * variation
        by_totals = f_total + 2 * (a_total * self.slope + c_total * self.size)
        centring = steepness * self.fastest * bending
        lumping = self.rates[1] * (peak * bending + 2 * steepness * variation)
        error = by_cells * step / 4 + (steepness * by_totals + centring + lumping) * step**2 / 8
        return min(error, self.span) + self.data_error

    def trunk_error(self, nodes: Array) -> float:
        """Bound the error of hats through exact values at these nodes."""
        steps, oscillation = np.diff(nodes), self.given["diffusion"].oscillations(nodes)[0]
        curvature = self.fastest * self.slope + self.loads[0]
        joining = curvature * steps.max() ** 2 / 8 + self.slope * oscillation * steps.max() / 4
        rounding = 64 * UNIT * self.size * (1 + abs(nodes).max() / steps.min())
        return min(joining / self.diffusions[0], self.slope * steps.max() / 2, self.span) + rounding
