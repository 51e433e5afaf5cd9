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
from branchwork.construct.iterative.discretisation.modes import (
    CrossModes,
    has_robin_across,
    main_axis,
)
from branchwork.construct.iterative.discretisation.sites import GAMMA, CoefficientSites, TimeStages
from branchwork.construct.iterative.discretisation.stencils import Stencils, StencilTerm, diagonal
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import SPACE, Axis, Line
from branchwork.numerics.interpolation import along
from branchwork.problems.base import Problem, scan
from branchwork.problems.features import Features
from branchwork.problems.slots import Slot

BatchReadings = Mapping[str, tuple[tuple[Line, ...], Any]]  # (*sensors, samples) on their lines
MOST_DIRECT = 2**10  # unknowns in 3D, beyond which sweeps are quicker than LU for each sample


class Diverges(Unsuitable):
    """The sweeps do not converge on this grid, or its matrix is singular."""


def bounds(slot: Slot) -> tuple[float, float]:
    """Return the range of an Input, or of a known slot on a grid and at its narrow features."""
    values = scan(slot).ravel()
    for found in slot.features:
        at = {axis.name: np.clip(found.along(axis.name)[0], *axis[1:3]) for axis in slot.axes}
        values = np.r_[values, slot(**at)]
    return float(np.nanmin(values)), float(np.nanmax(values))


def factored(matrix: Any) -> Callable[[Array], Array]:
    """Return the solver of a sparse matrix, by its LU factors."""
    try:
        return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.01).solve
    except RuntimeError:
        raise Diverges(
            "its equations have no unique solution. Keep the reaction above 0, or hold a side"
        ) from None


@dataclass(frozen=True, eq=False)
class NonlinearRemainder:
    """The remainder ψ(u) = φ(u) − slope·u of a nonlinearity φ, for u from `low` to `high`.

    The straight part joins the reference operator, so the sweeps see only ψ. A `headroom` above 1
    follows φ over a range so many times wider, with the same slope.
    """

    slot: Callable[..., Array]
    low: float
    high: float
    headroom: float = 1.0

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """Even values of u and φ(u), without those at which φ is not defined."""
        room = (self.headroom - 1) * (self.high - self.low) / 2
        u = np.linspace(self.low - room, self.high + room, 2**14 + 1)
        with np.errstate(all="ignore"):
            values = self.slot(u=u)
        return u[np.isfinite(values)], values[np.isfinite(values)]

    @cached_property
    def slopes(self) -> tuple[float, float]:
        """The least and the largest φ′ from `low` to `high`."""
        u = np.linspace(self.low, self.high, 129)
        slopes = np.diff(np.interp(u, *replace(self, headroom=1)._table)) / np.diff(u)
        return slopes.min(), slopes.max()

    @property
    def slope(self) -> float:
        """The middle of the range of φ′, which makes the largest |ψ′| least."""
        return sum(self.slopes) / 2

    def __call__(self, u: Array) -> Array:
        """Return ψ(u), which stays level beyond the range."""
        u = u.clip(self._table[0][0], self._table[0][-1])
        return self.slot(u=u) - self.slope * u

    def tangent(self, u: Array) -> tuple[Array, Array]:
        """Return the slope and the offset of φ's tangent at each u."""
        step = 1e-6 * (self.high - self.low)
        slope = (self(u + step) - self(u - step)) / (2 * step)
        return slope + self.slope, self(u) - slope * u

    def least_slopes(self, lower: Array, upper: Array) -> Array:
        """Return the least φ′ on each interval from `lower` to `upper`."""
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
        """Return the knots and the values of ψ's broken line with so many even cells."""
        knots = self._knots(cells)
        return knots, self(knots)

    def error(self, cells: int) -> float:
        """Return the broken line's largest error, sought at 8 places a cell and at spikes."""
        u = np.r_[self._knots(8 * cells + 1024), self._spikes]
        return float(abs(np.interp(u, *self.polyline(cells)) - self(u)).max())


@dataclass(frozen=True, eq=False)
class SplitScheme:
    """A problem's scheme, with its matrix split as a fixed reference A₀ and a remainder R.

    A₀ has every fixed coefficient, and the middle of the range of the others. The state holds the
    unknowns and then the boundary data. An evolving problem takes `steps` steps of two stages, each
    of which is a steady problem with `shift` added to the reaction.

    In 3D, A₀ must separate (see `modes`). So R also takes the flow across the main axis, and the
    variation of each fixed coefficient that depends on more than that axis.
    """

    stencils: Stencils
    steps: int = 0
    nonlinear: NonlinearRemainder | None = None

    @property
    def problem(self) -> Problem:
        """The problem that is discretised."""
        return self.stencils.problem

    @property
    def unknowns(self) -> int:
        """The number of nodes whose values are solved for."""
        return len(self.stencils.free)

    @property
    def shift(self) -> float:
        """The reaction 1/(γ·Δt) that an implicit stage adds, or 0 if the problem is steady."""
        return self.steps / (GAMMA * self.problem.axes[-1].high) if self.steps else 0.0

    @property
    def stages(self) -> TimeStages:
        """The time steps and their stages."""
        return TimeStages(self.problem.end or 0.0, self.steps)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The ranges of the coefficients that have a part in R, by name. A₀ takes their middles."""
        problem, found = self.problem, {}
        kept, across = set(SPACE), []
        if problem.dimension == 3:
            kept = {SPACE[main := main_axis(problem)]}
            across = [name for k, name in enumerate(problem.velocities) if k != main]
        for name in dict.fromkeys(term.name for term in self.stencils.terms):
            slot = problem.slots[name]
            # A Robin side reads the diffusion at its nodes, which the modes across do not share.
            cooled = across and name == "diffusion" and has_robin_across(problem)
            if name in across:
                found[name] = -(speed := max(map(abs, bounds(slot)))), speed
            elif name in problem.inputs or slot.variables - (set() if cooled else kept):
                found[name] = bounds(slot)
        return found

    @property
    def varying(self) -> list[StencilTerm]:
        """The terms that make up the remainder R."""
        return [term for term in self.stencils.terms if self.half_range(term.name)]

    @cached_property
    def factors(self) -> tuple[Any, Any]:
        """The sparse `out` and `operand` of R = out·diag(coefficients)·operand, on the unknowns."""
        out = sparse.hstack([term.out for term in self.varying], "csr")
        return out, sparse.vstack([x.operand[:, : self.unknowns] for x in self.varying], "csr")

    @property
    def direct(self) -> bool:
        """Whether each sample has a linear system of its own, and only one, that LU can solve."""
        small = self.problem.dimension < 3 or self.unknowns <= MOST_DIRECT
        return small and bool(self.varying) and not self.steps and not self.nonlinear

    def half_range(self, name: str) -> float:
        """Return how far a coefficient may lie from the reference's."""
        low, high = self.ranges.get(name, (0, 0))
        return (high - low) / 2

    @property
    def relative_half_range(self) -> float:
        """The diffusion's half range, as a share of the reference's diffusion."""
        half = self.half_range("diffusion")
        return half and half / self.middle("diffusion")

    def middle(self, name: str) -> float:
        """Return the reference's value of a varying coefficient."""
        return sum(self.ranges[name]) / 2

    @cached_property
    def reference(self) -> Any:
        """The reference operator A₀, as a sparse (unknowns, state) matrix."""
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
        """The (unknowns, unknowns) part of A₀."""
        return self.reference[:, : self.unknowns]

    @cached_property
    def lift(self) -> Any:
        """The (unknowns, boundary data) part of A₀."""
        return self.reference[:, self.unknowns :]

    @cached_property
    def solve(self) -> Callable[[Array], Array]:
        """The function that applies A₀⁻¹ to an (unknowns, ...) load."""
        return self._inverse(self.matrix)

    def _inverse(self, matrix: Any) -> Callable[[Array], Array]:
        """Return the solver of A₀ plus a multiple of the identity."""
        if self.problem.dimension < 3:
            return factored(matrix)
        modes = CrossModes(self.stencils, matrix)
        return modes.around(factored(modes.matrix), along)

    @cached_property
    def floor(self) -> float:
        """The least reaction in the reference, with the nonlinearity's straight line."""
        low, high = bounds(self.problem.slots["reaction"])
        own = (low + high) / 2 if "reaction" in self.ranges else low
        return own + (self.nonlinear.slope if self.nonlinear else 0)

    @cached_property
    def least_rate(self) -> float:
        """An estimate from below of A₀'s least eigenvalue λ, by two steps of inverse iteration.

        A strong reaction would hide the diffusion's share from them, so it is taken out first.
        """
        out = 0 if self.steps else 0.999 * max(self.floor, 0)
        less = self.matrix - diagonal(np.full(self.unknowns, out))
        solve = self._inverse(less) if out else self.solve
        once = solve(np.ones(self.unknowns))
        return out + abs(once).max() / abs(solve(once)).max() * np.sign(once.sum())

    @property
    def growth(self) -> float:
        """Grönwall's rate max(0, −r − φ′), over the ranges of both."""
        least = self.nonlinear.slopes[0] if self.nonlinear else 0
        return max(-bounds(self.problem.slots["reaction"])[0] - least, 0)

    @cached_property
    def radius(self) -> float:
        """How far diffusion and reaction can move an eigenvalue of A₀⁻¹R away from 0.

        It is about max(Δa/ā, (Δr + Δφ′)/λ), for the half ranges Δ. The sweeps need it below 1.
        """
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
        """How far the flow can move an eigenvalue of A₀⁻¹R, mostly off the real axis: Δv/√(āλ)."""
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
        """Return a slot at some sites, as (stages, sites, samples), with length 1 where it can."""
        if name not in readings:
            return places.known(self.problem, name, self.stages)
        return places.read(self.problem.slots[name], *readings[name], self.stages, apply)
