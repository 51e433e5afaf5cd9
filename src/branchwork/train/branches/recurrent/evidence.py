"""What the frames say of the stepper's terms without any stepping, by regression mode by mode."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.train.branches.recurrent.algebra import phi_functions
from branchwork.train.branches.recurrent.integrator import Integrator, Term, factor_values
from branchwork.train.branches.recurrent.library import Factor, Monomial
from branchwork.train.branches.recurrent.regression import CHANCE, Regression, balancing
from branchwork.train.branches.recurrent.transitions import Transitions

MOST_MODES, MOST_ROWS = 1200, 24_000  # that a regression compares, and those times its samples
MOST_FIRST, MOST_NEW = 10, 4  # terms for a state at the start, and in one later proposal
WORTH = 0.04  # the share of the squared error that a new term must promise to explain
SINGLE_WAVES = 2  # The strongest waves of a forcing get coefficients of their own.
SHORT_WAVES = 0.15  # the share of the modes from which the noise is read
SLOW = 0.5  # A mode is resolved in time if its highest difference has this share of the next lower.
SNAP = 0.05  # A gain this close to 0 or 1 is taken for it.


class Evidence:
    """Some steps between frames, with the noise filtered from their starts.

    Attributes:
        steps: The steps.
        noise: The mean square of each state's noise, in its scaled units.
        most: The number of steps that a regression takes.
        work: The nominal seconds spent so far.
    """

    def __init__(self, bare: Integrator, steps: Transitions, chains: Array) -> None:
        self.bare, self.basis, self.chains, self.work = bare, bare.basis, chains, 0.0
        count = min(self.basis.exact_modes, MOST_MODES)
        self.modes = np.argsort(self.basis.squares, axis=None, kind="stable")[:count]
        self.most = min(MOST_ROWS // len(self.modes), len(steps.before[0]))
        before, ends, self.noise = (
            list(steps.before),
            list(steps.after),
            np.zeros(len(bare.channels)),
        )
        for k in bare.channels if len(chains) else ():
            before[k], ends[k], self.noise[k] = self._denoised(before[k], ends[k])
        self.steps, self._ends = Transitions(before, steps.after), ends
        self._known: dict[Monomial, Array] = {}

    def _denoised(self, before: Array, after: Array) -> tuple[Array, Array, float]:
        """Wiener's filter, if the shortest waves are white in time. Noise biases the damping."""
        first, second = map(self.spectrum, (before, after))
        short = self.basis.squares >= np.quantile(self.basis.squares, 1 - SHORT_WAVES)
        power, moved = (np.mean(np.abs(x[:, short]) ** 2, axis=1) for x in (second, second - first))
        if np.median(moved) < 1.5 * np.median(power) or np.median(power) > 8 * power.min():
            return before, after, 0.0
        white = np.random.default_rng(0).normal(size=before[:8].shape)
        noise = np.median(power) / np.mean(np.abs(self.spectrum(white)[:, short]) ** 2)
        gain = np.maximum(1 - np.median(power) / (np.mean(np.abs(first) ** 2, axis=0) + 1e-300), 0)
        if noise < 1e-10:
            return before, after, float(noise)
        return self.field(first * gain), self.field(second * gain), float(noise)

    def is_noise(self, error: float) -> bool:
        """Say whether noise in the two frames of a step explains most of an error of this size."""
        return bool(error**2 < 3 * self.noise.mean())

    def spectrum(self, frames: Array) -> Array:
        """Return all the amplitudes of (n, *shape) fields."""
        return np.asarray(self.basis.analyse(self.basis.inner(frames)))

    def field(self, spectrum: Array) -> Array:
        """Invert `spectrum`."""
        return np.asarray(self.basis.outer(self.basis.synthesise(spectrum)))

    def amplitudes(self, frames: Array) -> Array:
        """Return the (n, modes) amplitudes of the long waves of fields, off the held nodes."""
        return self._long_waves(self.basis.inner(frames))

    def _long_waves(self, values: Array) -> Array:
        self.work += 2 * len(values) * self.basis.cost + 4e-5
        values = values if self.basis.held is None else values * (1 - self.basis.held)
        return np.asarray(self.basis.analyse(values).reshape(len(values), -1)[:, self.modes])

    def _values(self, monomials: Sequence[Monomial], frames: list[Array], rows: Any) -> Array:
        """The `amplitudes` of some monomials at some frames, as (monomials, rows, modes)."""
        basis, ones = self.basis, np.ones((len(frames[0][rows]), *self.basis.shape))

        @cache
        def value(factor: Factor) -> Any:
            x, uniform = frames[factor.variable][rows], self.bare.variables[factor.variable].uniform
            own = basis.of(factor.variable)
            return x if uniform else factor_values(own, factor, own.inner(x))

        def product(x: Monomial) -> Any:
            start = ones if x.profile is None else ones * basis.inner(x.profile[None])
            return math.prod(map(value, x.factors), start=start)

        return np.array([self._long_waves(product(x)) for x in monomials])

    def first_terms(
        self, library: list[Monomial], worth: float, lone: bool = False
    ) -> dict[Term, float]:
        """Regress the change over two steps on the library, integrated by Simpson's rule.

        Only the modes that change slowly take part. `lone` steps take the trapezoidal rule.
        """
        before, ends = self.steps.before, self._ends
        if len(self.chains) and not lone:
            first, second = self.chains[: self.most].T
            rule = [(1 / 6, before, first), (4 / 6, ends, first), (1 / 6, ends, second)]
        else:
            rule = [(1 / 2, frames, slice(self.most)) for frames in (before, ends)]

        def integrals(monomials: list[Monomial]) -> Any:
            return sum(weight * self._values(monomials, *frames) for weight, *frames in rule)

        columns, terms = integrals(library), dict[Term, float]()
        for k in self.bare.channels:
            u = np.array([self.amplitudes(frames[k][rows]) for _, frames, rows in rule])
            y = (u[-1] - u[0]) / (len(u) - 1)
            left, lower = (np.diff(u, 2, axis=0)[0], 2 * y) if len(u) > 2 else (y, u[0] + u[1])
            slow = np.sum(np.abs(left) ** 2, axis=0) < SLOW**2 * np.sum(np.abs(lower) ** 2, axis=0)
            slow[: 5 ** sum(sum(x) == 1 for x in self.basis.derivatives)] = True
            x, weights = columns[..., slow], np.zeros(y.shape)
            centred, level, left = _centred(x), _centred(y[:, slow]), _centred(left[:, slow])
            for _ in range(3):
                weights[:, slow] = w = balancing(left, 0.25)
                regression = self._regression(centred * w, level * w, worth)
                chosen = regression.sparse(MOST_FIRST)
                found = regression.solved(chosen)[0]
                left = level - np.tensordot(found, centred[chosen], 1)
            forcing = self._forcings(
                (y - np.tensordot(found, columns[chosen], 1)) * slow, rule[1][2]
            )
            pool = [*(library[j] for j in chosen), library[0], *forcing]
            regression = Regression(integrals(pool) * weights, y * weights, worth)
            terms |= {(k, pool[j]): x for j, x in regression.pruned(range(len(pool))).items()}
        return terms

    def _regression(self, columns: Array, y: Array, worth: float) -> Regression:
        self.work += columns.size * (2e-8 + 1e-10 * len(columns)) + 3e-5 * len(columns)
        return Regression(columns, y, worth)

    def _forcings(self, rates: Array, rows: Any) -> list[Monomial]:
        """Fixed profiles, alone or times a scalar, that explain some of (n, modes) rates."""
        zero, found = self.basis.derivatives[0], []
        scalars = [k for k, x in enumerate(self.bare.variables) if x.uniform]
        for factors in (), *((Factor(k, zero),) for k in scalars):
            s = np.ones((len(rates), 1))
            for x in factors:
                both = self.steps.before[x.variable][rows] + self._ends[x.variable][rows]
                s = _centred(both.reshape(-1, 1))
            slope, sure = _slopes(s, rates)
            slope = slope * sure * (self.basis.squares.ravel()[self.modes] > 0)
            ranks = np.argsort(np.argsort(-np.abs(slope)))
            singles = [slope * (ranks == k) for k in range(SINGLE_WAVES)]
            parts = *(x.real for x in singles), *(x - x.real for x in singles)
            for part in filter(np.any, (*parts, slope * (ranks >= SINGLE_WAVES))):
                spectrum = np.zeros(self.basis.squares.size, rates.dtype)
                spectrum[self.modes] = part
                profile = self.field(spectrum.reshape(1, *self.basis.squares.shape))[0]
                found.append(Monomial(factors, profile / (np.abs(profile).max() + 1e-300)))
        return found

    def _responses(self, integrator: Integrator, channel: int, count: int) -> list[Array]:
        """The effect on the new state of a rate at each end of a step, if L alone carried it."""
        shared = self.basis.of(len(self.bare.channels))  # The regressions use the inputs' modes.
        linear = replace(integrator, basis=shared).linear(
            channel, [x[:count] for x in self.steps.before]
        )
        linear = linear - np.maximum(linear.real - 1, 0)
        _, first, second, _ = phi_functions(linear.reshape(-1, *self.basis.squares.shape))
        return [first - second, second]

    def proposals(
        self, integrator: Integrator, channel: int, missed: Array, library: list[Monomial]
    ) -> list[Term]:
        """Return new terms that would explain some of what a state's first steps have `missed`."""
        count = min(len(missed), self.most)
        early, late = (
            x.reshape(len(x), -1)[:, self.modes]
            for x in self._responses(integrator, channel, count)
        )
        y, own = self.amplitudes(missed[:count]), [x for k, x in integrator.terms if k == channel]
        weights, pool = balancing(y), own + [x for x in library if x not in own]

        def effects(monomials: list[Monomial]) -> Array:
            if new := [x for x in monomials if x not in self._known]:
                sides = (
                    self._values(new, x, slice(self.most)) for x in (self.steps[0], self._ends)
                )
                self._known |= zip(new, np.stack(list(sides), 1), strict=True)
            sides = (self._known[x][:, :count] for x in monomials)
            return np.array([early * first + late * second for first, second in sides])

        columns = effects(pool)
        regression = self._regression(_centred(columns) * weights, _centred(y) * weights, WORTH)
        chosen = regression.grown(range(len(own)), MOST_NEW)
        left = y - np.tensordot(regression.solved(chosen)[0], columns[chosen], 1)
        if forcing := self._forcings(left / (early + late), slice(count)):
            columns, pool = np.concatenate([columns, effects(forcing)]), pool + forcing
        chosen = self._regression(columns * weights, y * weights, WORTH).grown(
            range(len(own)), MOST_NEW
        )
        return [(channel, pool[k]) for k in chosen[len(own) :]]

    def gains(self, integrator: Integrator, missed: Array) -> dict[int, Array]:
        """Return the gain on each mode of N that explains what the (c, n, *shape) steps missed."""
        before, ends = Transitions(self.steps.before, self._ends).some(slice(missed.shape[1]))
        rates, found = integrator.rates(before, ends), {}
        sides = [
            rates([self.spectrum(x[k]) for k in integrator.channels], t)
            for t, x in enumerate((before, ends))
        ]
        for k, (first, second) in enumerate(zip(*sides, strict=True)):
            early, late = self._responses(integrator, k, missed.shape[1])
            effect, old = _centred(early * first + late * second, 0), integrator.gain(k)
            slope, sure = _slopes(effect, _centred(self.spectrum(missed[k]), 0))
            new = np.clip(old + slope.real * sure, 0, 2)
            found[k] = np.where(np.abs(new - new.round()) < SNAP, new.round(), new)
        return found

    def filters(self, missed: Array) -> dict[tuple[int, int], Array]:
        """Regress each mode of what the (c, n, *shape) steps missed on that mode of the frames."""
        frames = [k for k, x in enumerate(self.bare.variables) if x.role in ("state", "past")]
        x = np.stack([self.spectrum(self.steps.before[k][: missed.shape[1]]) for k in frames], -1)
        x, y = (
            np.moveaxis(x, 0, -2),
            np.moveaxis(np.stack(list(map(self.spectrum, missed)), -1), 0, -2),
        )
        found = np.linalg.pinv(x, 1e-6) @ y
        whole, left = (np.sum(np.abs(z) ** 2, axis=-2, keepdims=True) for z in (y, y - x @ found))
        found = found * (
            (whole - left) * (x.shape[-2] - len(frames)) > (CHANCE + len(frames)) * left
        )
        return {(k, j): found[..., i, k] for k in range(len(missed)) for i, j in enumerate(frames)}


def _centred(x: Array, axis: int = -2) -> Array:
    """Values less their mean over the samples, which takes a fixed forcing out of them."""
    return np.asarray(x - x.mean(axis=axis, keepdims=True))


def _slopes(x: Array, y: Array) -> tuple[Array, Array]:
    """The slope of y on x over the first axis, and whether it is beyond chance."""
    size = np.sum(np.abs(x) ** 2, axis=0) + 1e-200
    slope = np.sum(x.conj() * y, axis=0) / size
    left = np.sum(np.abs(y - slope * x) ** 2, axis=0)
    return slope, np.abs(slope) ** 2 * size * (len(y) - 2) > CHANCE * left
