"""A problem on a grid, split into a fixed reference operator and a remainder that varies."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from branchwork.construct.design import Unsuitable
from branchwork.construct.iterative.discretisation.sites import GAMMA, CoefficientSites, TimeStages
from branchwork.construct.iterative.discretisation.stencils import Stencils, StencilTerm, diagonal
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.problems.base import Problem, scan
from branchwork.problems.features import Features
from branchwork.problems.slots import Slot

BatchReadings = Mapping[str, tuple[tuple[Line, ...], Any]]  # (*sensors, samples) on their lines


class Diverges(Unsuitable):
    """The sweeps do not settle on this grid."""


def bounds(slot: Slot) -> tuple[float, float]:
    """The range of an Input, or of a known slot on a grid and at its narrow features."""
    values = scan(slot).ravel()
    for found in slot.features:
        at = {axis.name: np.clip(found.along(axis.name)[0], *axis[1:3]) for axis in slot.axes}
        values = np.r_[values, slot(**at)]
    return float(np.nanmin(values)), float(np.nanmax(values))


def factored(matrix: Any) -> Callable[[Array], Array]:
    try:
        return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.01).solve
    except RuntimeError:
        raise Diverges(
            "its equations have no unique solution. Keep the reaction above 0, or hold a side"
        ) from None


@dataclass(frozen=True, eq=False)
class NonlinearRemainder:
    """The nonlinearity from `low` to `high`, as a straight line and what bends away from it.

    A `headroom` above 1 follows the nonlinearity so many times further, with the same line.
    """

    slot: Callable[..., Array]
    low: float
    high: float
    headroom: float = 1.0

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """Where it is not defined, the nearest values stand in."""
        room = (self.headroom - 1) * (self.high - self.low) / 2
        u = np.linspace(self.low - room, self.high + room, 2**14 + 1)
        with np.errstate(all="ignore"):
            values = self.slot(u=u)
        return u[np.isfinite(values)], values[np.isfinite(values)]

    @cached_property
    def slopes(self) -> tuple[float, float]:
        u = np.linspace(self.low, self.high, 129)
        slopes = np.diff(np.interp(u, *replace(self, headroom=1)._table)) / np.diff(u)
        return slopes.min(), slopes.max()

    @property
    def slope(self) -> float:
        return sum(self.slopes) / 2

    def __call__(self, u: Array) -> Array:
        """The rest, which stays level beyond the range."""
        u = u.clip(self._table[0][0], self._table[0][-1])
        return self.slot(u=u) - self.slope * u

    def tangent(self, u: Array) -> tuple[Array, Array]:
        """The slope and the offset of the nonlinearity's tangent at each u."""
        step = 1e-6 * (self.high - self.low)
        slope = (self(u + step) - self(u - step)) / (2 * step)
        return slope + self.slope, self(u) - slope * u

    def least_slopes(self, lower: Array, upper: Array) -> Array:
        """The nonlinearity's least slope on each interval from `lower` to `upper`."""
        u, values = self._table
        slopes = np.diff(values) / np.diff(u)
        first, last = (np.searchsorted(u[1:-1], x) for x in (lower, upper))
        cuts = np.c_[first, last + 1].ravel()
        return np.minimum.reduceat(np.r_[slopes, np.inf], cuts)[::2]

    def _knots(self, cells: int) -> Array:
        return np.linspace(self._table[0][0], self._table[0][-1], cells + 1)

    @cached_property
    def _spikes(self) -> Array:
        if not (formula := getattr(self.slot, "formula", None)) or not formula.variables:
            return np.empty(0)
        axis = Axis("u", *self._knots(1))
        return Features.of_formula("nonlinearity", formula, (axis,)).centres[0]

    def polyline(self, cells: int) -> tuple[Array, Array]:
        knots = self._knots(cells)
        return knots, self(knots)

    def error(self, cells: int) -> float:
        """The polyline's largest error, sought at eight places in each cell and at any spike."""
        u = np.r_[self._knots(8 * cells + 1024), self._spikes]
        return float(abs(np.interp(u, *self.polyline(cells)) - self(u)).max())


@dataclass(frozen=True, eq=False)
class SplitScheme:
    """The reference has every fixed coefficient, and the middle of the range of the others.

    An evolving problem takes `steps` steps of two stages, each of which is a steady problem with
    `shift` added to the reaction.
    """

    stencils: Stencils
    steps: int = 0
    nonlinear: NonlinearRemainder | None = None

    @property
    def problem(self) -> Problem:
        return self.stencils.problem

    @property
    def unknowns(self) -> int:
        return len(self.stencils.free)

    @property
    def shift(self) -> float:
        return self.steps / (GAMMA * self.problem.axes[-1].high) if self.steps else 0.0

    @property
    def stages(self) -> TimeStages:
        return TimeStages(self.problem.end or 0.0, self.steps)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of the coefficients that differ from sample to sample or from step to step."""
        slots = {term.name: self.problem.slots[term.name] for term in self.stencils.terms}
        return {
            name: bounds(slot)
            for name, slot in slots.items()
            if name in self.problem.inputs or "t" in slot.variables
        }

    @property
    def varying(self) -> list[StencilTerm]:
        return [term for term in self.stencils.terms if self.half_range(term.name)]

    @property
    def direct(self) -> bool:
        """Whether each sample has a linear system of its own, and only one."""
        return bool(self.varying) and not self.steps and not self.nonlinear

    def half_range(self, name: str) -> float:
        """How far a coefficient may lie from the reference's."""
        low, high = self.ranges.get(name, (0, 0))
        return (high - low) / 2

    @property
    def relative_half_range(self) -> float:
        """That of the diffusion, as a share of the reference's."""
        return self.half_range("diffusion") and self.half_range("diffusion") / self.middle(
            "diffusion"
        )

    def middle(self, name: str) -> float:
        return sum(self.ranges[name]) / 2

    @cached_property
    def reference(self) -> Any:
        """The reference operator, from the whole state."""
        added = self.shift + (self.nonlinear.slope if self.nonlinear else 0)
        return self.transport + added * sparse.eye_array(*self.transport.shape, format="csr")

    @cached_property
    def transport(self) -> Any:
        """The reference without the time step's shift and the nonlinearity's straight line."""
        total = sparse.csr_array((self.unknowns, self.stencils.nodal.shape[1]))
        for term in self.stencils.terms:
            if term.name in self.ranges:
                total += self.middle(term.name) * term.out @ term.operand
            else:
                values = term.sites.known(self.problem, term.name, self.stages)
                total += term.out @ diagonal(values.ravel()) @ term.operand
        return total

    @cached_property
    def matrix(self) -> Any:
        """Its part on the unknowns."""
        return self.reference[:, : self.unknowns]

    @cached_property
    def lift(self) -> Any:
        """Its part on the boundary data."""
        return self.reference[:, self.unknowns :]

    @cached_property
    def solve(self) -> Callable[[Array], Array]:
        return factored(self.matrix)

    @cached_property
    def floor(self) -> float:
        """The least reaction in the reference, with the nonlinearity's straight line."""
        low, high = bounds(self.problem.slots["reaction"])
        own = (low + high) / 2 if "reaction" in self.ranges else low
        return own + (self.nonlinear.slope if self.nonlinear else 0)

    @cached_property
    def least_rate(self) -> float:
        """About the reference's least eigenvalue, from below: two steps of inverse iteration.

        A strong reaction would hide the diffusion's share from them, so it is taken out first.
        """
        out = 0 if self.steps else 0.999 * max(self.floor, 0)
        solve = factored(self.matrix - diagonal(np.full(self.unknowns, out))) if out else self.solve
        once = solve(np.ones(self.unknowns))
        return out + abs(once).max() / abs(solve(once)).max() * np.sign(once.sum())

    @property
    def growth(self) -> float:
        """Grönwall's rate max(0, −r − φ′), over the ranges of both."""
        least = self.nonlinear.slopes[0] if self.nonlinear else 0
        return max(-bounds(self.problem.slots["reaction"])[0] - least, 0)

    @cached_property
    def radius(self) -> float:
        """How far diffusion and reaction can move the preconditioned spectrum away from 1."""
        least, most = self.nonlinear.slopes if self.nonlinear else (0, 0)
        half_range = self.half_range("reaction") + (most - least) / 2
        if not half_range and not self.varying:
            return 0.0
        if self.least_rate <= 0 or (self.steps and self.growth > self.shift / 2):
            return math.inf
        held, ratio = min((self.floor + self.shift) / self.least_rate, 1), self.relative_half_range
        return max(ratio, ratio * (1 - held) + half_range / self.least_rate)

    @cached_property
    def drift(self) -> float:
        """The same for the flow, which moves it mostly along the imaginary axis."""
        speed = math.hypot(*map(self.half_range, self.problem.velocities))
        if not speed:
            return 0.0
        diffusion = sum(bounds(self.problem.slots["diffusion"])) / 2
        step = min(line.least_step for line in self.stencils.grid.lines)
        rate = abs(self.least_rate)
        return speed / max(math.sqrt(diffusion * rate), step * rate / 2)

    def sampled(
        self, name: str, places: CoefficientSites, readings: BatchReadings, apply: Any
    ) -> Any:
        """A slot at some places, as (stages, places, samples) with axes of length 1 if it can."""
        if name not in readings:
            return places.known(self.problem, name, self.stages)
        return places.read(self.problem.slots[name], *readings[name], self.stages, apply)
