"""One step between frames of u_t = Lu + N(u), by exponential Runge–Kutta (Cox and Matthews 2002).

L holds the terms that multiply each mode by a number, and is integrated exactly. N holds the rest,
and is evaluated on the inner grid. Time is counted in frames. Values may be arrays or wires.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.train.branches.recurrent import algebra
from branchwork.train.branches.recurrent.bases import BoxBasis
from branchwork.train.branches.recurrent.library import Factor, Monomial, Variable
from branchwork.train.branches.recurrent.mesh_basis import MeshBasis

Basis = BoxBasis | MeshBasis
Term = tuple[int, Monomial]
"""The state whose rate of change a monomial is part of, and the monomial."""

BLUR: Term = -1, Monomial(())
"""A coefficient b that is fitted like a term's: the frames show exp(bΔ)u, with lengths in cells.

It is 0 for values at points, and 1/24 for the means of cells, which many codes and files hold.
"""

MOST_BLUR = 0.1  # Undoing more than this would blow up the shortest waves.
MOST_GROWTH = 0.05  # of short waves in a frame, beyond that of a uniform state
# Kinetics that are fitted to this share of the change are trusted only within their range. Each
# further digit earns them so many widths beyond it, as the continuation of a smooth function does.
ROUGH_KINETICS, WIDTHS_PER_DIGIT = 1e-3, 0.07
# In widths of the range: the longest stretch whose mean slope continues the kinetics, and how far
# beyond the range half of it is used. The slope at the very end rests on too few values.
SECANT, SECANT_HALFWAY = 0.5, 0.125
CALL = 2.5e-6  # the nominal seconds of a call to NumPy, whatever its size


def factor_values(basis: Basis, factor: Factor, values: Any, amplitudes: Any = None) -> Any:
    """Return a factor on the inner grid, from its variable's values there or its amplitudes."""
    if values is None or any(factor.orders):
        amplitudes = basis.analyse(values) if amplitudes is None else amplitudes
        symbol = basis.symbol(factor.orders)
        if factor.potential:
            symbol = -symbol / np.where(basis.squares > 0, basis.squares, np.inf)
        amplitudes = amplitudes * symbol if any(factor.orders) else amplitudes
        values = basis.synthesise(amplitudes, factor.orders)
    return algebra.tanh((values - factor.knot[0]) / factor.knot[1]) if factor.knot else values


def total(parts: Iterable[Any]) -> Any:
    """Return the sum of some arrays or wires, or 0 if there are none."""
    return reduce(operator.add, list(parts) or [0.0])


@dataclass(frozen=True, eq=False)
class Integrator:
    """A learned step from one frame to the next.

    Attributes:
        variables: What the terms are made of. The states come first.
        basis: The modes and the inner grid.
        terms: The coefficient of each term.
        steps: The number of inner steps.
        order: Their order, 2 or 4.
        real_weights: Whether the weights of N lose their imaginary parts. Codes do that which
            follow Kassam and Trefethen's (2005), where L is real, and their data shows it.
        dealiased: Whether N is cut off at two thirds of the highest wavenumber.
        gains: For a state, a factor on each mode of its N, in place of that cut.
        boundary: For each state, the factors on `boundary_features` that give the change of its
            held nodes.
        filters: For a state and a variable, factors on that variable's modes. The result is added
            to the new state, on the frames' own grid.
        ranges: For a state, the values between which the kinetics are trusted. See `tamed`.
    """

    variables: tuple[Variable, ...]
    basis: Basis
    terms: Mapping[Term, float] = field(default_factory=dict)
    steps: int = 1
    order: int = 4
    real_weights: bool = False
    dealiased: bool = False
    gains: Mapping[int, Array] = field(default_factory=dict)
    boundary: Sequence[Array] = ()
    filters: Mapping[tuple[int, int], Array] = field(default_factory=dict)
    ranges: Mapping[int, tuple[float, float]] = field(default_factory=dict)

    @property
    def channels(self) -> range:
        """The numbers of the variables that are states."""
        return range(sum(x.role == "state" for x in self.variables))

    @cached_property
    def _bases(self) -> list[Basis]:
        return [self.basis.of(k) for k in self.channels]

    def gain(self, channel: int) -> Array:
        """Return the factor on each mode of a state's N."""
        return self.gains.get(channel, self.basis.of(channel).below(2 / 3 if self.dealiased else 1))

    def cost(self, count: int) -> float:
        """Return the nominal seconds of `advance` on so many samples."""
        factors = [x for _, monomial in self._explicit for x in monomial.factors]
        transforms = len(set(factors)) + 2 * len(self.channels)
        products = len(factors) + len(self._explicit) + 4 * len(self.channels)
        work = transforms * self.basis.cost + products * math.prod(self.basis.shape) * 8e-10
        return (self.steps * self.order + 2) * (count * work + (8 * transforms + products) * CALL)

    def is_linear(self, term: Term) -> bool:
        """Say whether a term belongs to L: one derivative of its own state, times fixed scalars."""
        channel, monomial = term
        if not monomial.factors or monomial.profile is not None:
            return False
        *others, last = monomial.factors
        scalars = all(self.variables[x.variable][2:4] == ("fixed", True) for x in others)
        own = last.variable == channel and not (last.potential or last.knot)
        return scalars and own and self.basis.is_diagonal(last.orders)

    @cached_property
    def _explicit(self) -> dict[Term, float]:
        return {k: x for k, x in self.terms.items() if not (k == BLUR or self.is_linear(k))}

    def _blur(self, channel: int, power: int) -> Any:
        """A power of the factor by which the frames' `BLUR` multiplies each mode of a state."""
        if BLUR not in self.terms:
            return 1.0
        basis = self.basis.of(channel)
        laplacian = total(basis.symbol(x) for x in basis.derivatives if sum(x) == max(x) == 2)
        return np.exp(power * self.terms[BLUR] * laplacian)

    def linear(self, channel: int, before: Sequence[Any]) -> Any:
        """Return the factor by which L multiplies each mode of a state."""
        basis = self.basis.of(channel)
        parts = [np.zeros(basis.squares.shape)]
        for term, coefficient in self.terms.items():
            if term[0] == channel and term not in self._explicit:
                *others, last = term[1].factors
                scalars = (algebra.as_complex(before[x.variable]) for x in others)
                parts.append(math.prod(scalars, start=coefficient * basis.symbol(last.orders)))
        return total(parts)

    def ill_posed(self, before: Sequence[Array]) -> Term | None:
        """Return a term that would make short waves grow, at these values of the variables.

        Smooth frames hold no such waves, so a fit to them would not notice.
        """
        if not 0 <= self.terms.get(BLUR, 0) <= MOST_BLUR:
            return BLUR
        for k in self.channels:
            squares = self.basis.of(k).squares
            short, longest = squares > squares.max() / 4, squares == squares.min()
            rates = self.linear(k, before).real
            uniform = rates[..., longest].max(axis=-1, keepdims=True).clip(0)
            if (rates[..., short] - uniform).max() > MOST_GROWTH:
                alone = {x: replace(self, terms={x: c}) for x, c in self.terms.items()}
                return max(alone, key=lambda x: alone[x].linear(k, before).real[..., short].max())
            if term := self._undamping(k, before, rates[..., short] - uniform, short):
                return term
        return None

    def _undamping(
        self, channel: int, before: Sequence[Array], linear: Array, short: Array
    ) -> Term | None:
        """Return a term of N, such as u² u_xx, that outweighs the `linear` damping of short waves.

        Its other factors are frozen at each node, and a few of the `short` waves are tried.
        """
        basis, parts = self.basis.of(channel), {}
        order = np.argsort(basis.squares[short])
        waves = order[np.linspace(0, len(order) - 1, 4).astype(int)]
        for term, coefficient in self._explicit.items():
            if term[0] != channel or not term[1].factors:
                continue
            *others, last = term[1].factors
            even = last.variable == channel and any(last.orders) and not sum(last.orders) % 2
            if even and basis.is_diagonal(last.orders) and not any(any(x.orders) for x in others):
                symbol = np.real(basis.symbol(last.orders) * self.gain(channel))[short][waves]
                frozen = math.prod((before[x.variable] for x in others), start=before[channel] ** 0)
                parts[term] = coefficient * frozen.reshape(len(frozen), -1, 1) * symbol
        if not parts:
            return None
        rates = total(parts.values()) + linear[..., waves].reshape(-1, 1, len(waves))
        worst = np.unravel_index(rates.argmax(), rates.shape)
        return max(parts, key=lambda x: parts[x][worst]) if rates[worst] > MOST_GROWTH else None

    def without(self, term: Term) -> Integrator:
        """Return the same step, less one term."""
        return replace(self, terms={k: x for k, x in self.terms.items() if k != term})

    def tamed(self, before: Sequence[Array], after: Sequence[Array], error: float) -> Integrator:
        """Return the step whose kinetics go on linearly beyond the steps that it was fitted to.

        Sigmoids and powers have large weights that cancel within the data, and nowhere else. Only
        states with sigmoids are limited, since an equation without them holds everywhere.
        """
        curved = {x.variable for _, monomial in self.terms for x in monomial.factors if x.knot}
        ranges = {}
        for k in sorted(curved & set(self.channels)):
            digits = math.log10(ROUGH_KINETICS * np.std(after[k] - before[k]) / (error + 1e-12) + 1)
            low, high = np.min([before[k], after[k]]), np.max([before[k], after[k]])
            margin = WIDTHS_PER_DIGIT * digits * (high - low)
            ranges[k] = float(low - margin), float(high + margin)
        return replace(self, ranges=ranges)

    def _is_kinetics(self, monomial: Monomial) -> bool:
        """Whether a term has a state with a range, and no derivatives."""
        limited = any(x.variable in self.ranges for x in monomial.factors)
        return limited and not any(any(x.orders) for x in monomial.factors)

    def _secant(self, states: Mapping[int, Any]) -> list[tuple[Any, dict[int, Any]]]:
        """Two weights, and states within the `ranges`, at which the kinetics R are evaluated.

        With c the nearest states in range, R(u) becomes (1 + s) R(c) − s R(c − (u − c) / s). That
        is R itself within the range, and is exact for the linear terms, which stay in L.
        """
        near = {k: algebra.clip(states[k], *ends) for k, ends in self.ranges.items()}
        beyond = {k: states[k] - x for k, x in near.items()}
        widths = total(abs(beyond[k]) / (b - a) for k, (a, b) in self.ranges.items())
        s = (widths + SECANT_HALFWAY) / SECANT
        return [(1 + s, near), (-s, {k: x - beyond[k] / s for k, x in near.items()})]

    def advance(self, before: Sequence[Any], after: Sequence[Any]) -> list[Any]:
        """Return the states one frame later, from all the variables now and the changing ones then.

        Each is (batch, *frame's shape), with lengths of 1 if it is uniform.
        """
        bases, h = self._bases, 1 / self.steps
        linear = [self.linear(k, before) for k in self.channels]
        rates = self.rates(before, after)
        full, p1, p2, p3 = zip(*(algebra.phi_functions(x * h) for x in linear), strict=True)

        def scaled(*parts: tuple[float, Sequence[Any]]) -> list[Any]:
            weights = (total(xs[k] * (h * c) for c, xs in parts) for k in self.channels)
            weights = (algebra.as_complex(x.real) if self.real_weights else x for x in weights)
            return [x * self.gain(k) for k, x in enumerate(weights)]

        def mixed(*parts: tuple[Sequence[Any], Sequence[Any]]) -> list[Any]:
            return [total(xs[k] * cs[k] for cs, xs in parts) for k in self.channels]

        if self.order == 2:
            euler, early, late = scaled((1, p1)), scaled((1, p1), (-1, p2)), scaled((1, p2))
        else:
            half, q1, _, _ = zip(*(algebra.phi_functions(x * (h / 2)) for x in linear), strict=True)
            euler, early = scaled((0.5, q1)), scaled((1, p1), (-3, p2), (4, p3))
            middle, late = scaled((2, p2), (-4, p3)), scaled((-1, p2), (4, p3))

        def step(u: list[Any], t: Any) -> list[Any]:
            n0 = rates(u, t)
            if self.order == 2:
                n1 = rates(mixed((full, u), (euler, n0)), t + h)
                return mixed((full, u), (early, n0), (late, n1))
            a = mixed((half, u), (euler, n0))
            na = rates(a, t + h / 2)
            nb = rates(mixed((half, u), (euler, na)), t + h / 2)
            beyond = [x + x - y for x, y in zip(nb, n0, strict=True)]
            nc = rates(mixed((half, a), (euler, beyond)), t + h)
            both = list(map(operator.add, na, nb))
            return mixed((full, u), (early, n0), (middle, both), (late, nc))

        start = [x.analyse(x.inner(before[k])) * self._blur(k, -1) for k, x in enumerate(bases)]
        end = algebra.repeated(step, start, np.arange(self.steps) * h)
        states = [x.outer(x.synthesise(end[k] * self._blur(k, 1))) for k, x in enumerate(bases)]
        frames = self.basis.coarse
        for k in {k for k, _ in self.filters}:
            pairs = ((before[j], x) for (own, j), x in self.filters.items() if own == k)
            added = total(frames.analyse(frames.inner(values)) * x for values, x in pairs)
            states[k] = states[k] + frames.outer(frames.synthesise(added))
        return states

    def rates(self, before: Sequence[Any], after: Sequence[Any]) -> Any:
        """Return the function from the states' amplitudes and the time to the amplitudes of N."""
        basis = self.basis
        factors = dict.fromkeys(x for _, monomial in self._explicit for x in monomial.factors)

        def given(factor: Factor, values: Sequence[Any]) -> Any:
            x, uniform = values[factor.variable], self.variables[factor.variable].uniform
            own = basis.of(factor.variable)
            return x if uniform else factor_values(own, factor, own.inner(x))

        first = {x: given(x, before) for x in factors if x.variable not in self.channels}
        driven = [x for x in first if self.variables[x.variable].role in ("driven", "past")]
        change = {x: given(x, after) - first[x] for x in driven}
        zero, weights = basis.inner(before[0]) * 0.0, dict[Term, Any]()
        for term, coefficient in self._explicit.items():
            profile = term[1].profile
            weights[term] = coefficient * (1 if profile is None else basis.inner(profile[None]))
        kinetics = {x: weights.pop(x) for x in list(weights) if self._is_kinetics(x[1])}
        limited = [x for x in factors if x.variable in self.ranges and not any(x.orders)]
        plain = {k: Factor(k, basis.derivatives[0]) for k in self.ranges}
        factors = dict.fromkeys([*(x for _, y in weights for x in y.factors), *plain.values()]) | {
            x: None for x in factors if x not in limited
        }
        linear = [self.linear(k, before) for k in self.channels if self.boundary]
        features = boundary_features(self.variables, before, after)
        drifts = [basis.inner(total(map(operator.mul, features, x))) for x in self.boundary]

        def rates(amplitudes: list[Any], time: Any) -> list[Any]:
            values = first | {x: first[x] + change[x] * time for x in driven}
            for x in (x for x in factors if x not in first):
                values[x] = factor_values(basis.of(x.variable), x, None, amplitudes[x.variable])
            found = [zero + _summed(weights, k, values) for k in self.channels]
            states = {k: values[x] for k, x in plain.items()}
            for share, inside in self._secant(states) if kinetics else ():
                moved = values | {x: factor_values(basis, x, inside[x.variable]) for x in limited}
                found = [x + share * _summed(kinetics, k, moved) for k, x in enumerate(found)]
            for k, own in enumerate(self._bases):
                if own.held is not None:  # There N takes back what L does, and adds the drift.
                    undone = own.synthesise(amplitudes[k] * linear[k])
                    found[k] = found[k] + (drifts[k] - undone - found[k]) * own.held
                found[k] = own.analyse(found[k])
            return found

        return rates


def _summed(weights: Mapping[Term, Any], channel: int, values: Mapping[Factor, Any]) -> Any:
    """The sum of those terms that belong to one state, from their weights and their factors."""
    own = ((x.factors, weight) for (k, x), weight in weights.items() if k == channel)
    return total(math.prod((values[x] for x in factors), start=weight) for factors, weight in own)


def boundary_features(
    variables: Sequence[Variable], before: Sequence[Any], after: Sequence[Any]
) -> list[Any]:
    """Return what a held node's change may depend on: all that is known there, and a constant."""
    driven = (x for x, variable in zip(after, variables, strict=True) if variable.role == "driven")
    return [*before, *driven, 1.0]
