"""Radau collocation in time: implicit and L-stable, for any coefficients and any stiffness.

With s stages its order is 2s − 1 at the ends of steps, and s + 1 between them.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.solvers.elements.galerkin import Terms
from branchwork.solvers.elements.inverses import (
    Inverse,
    Iterated,
    Separable,
    Solver,
    first_choice,
    last_resort,
)
from branchwork.solvers.stepping.adaptive import Step, Stepper

KRYLOV_COST = 40  # The residuals that one iterated solve is counted as.


class _Tableau(NamedTuple):
    """`slopes` differentiates at the stages. `split` and `join` diagonalise it, with `shifts`."""

    slopes: Array
    last_terms: Array
    shifts: Array
    split: Array
    join: Array


@functools.cache
def _tableau(stages: int) -> _Tableau:
    nodes = polynomials.radau(stages)
    slopes = polynomials.differentiation(nodes)[1:, 1:]
    shifts, vectors = np.linalg.eig(slopes.astype(complex))
    # Real data need only one of each conjugate pair, here held as real and imaginary parts.
    half = shifts.imag > -1e-9
    split = np.ascontiguousarray(np.linalg.inv(vectors)[half].T)
    join = np.ascontiguousarray((vectors * (1 + (shifts.imag > 1e-9)))[:, half].conj())
    last_terms = polynomials.to_legendre(nodes)[-2:, 1:]
    return _Tableau(slopes, last_terms, shifts[half], split.view(float), -join.view(float))


class Radau(Stepper):
    """This stepper is the implicit Radau IIA collocation method."""

    opening = 1 / 32

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tableau = _tableau(len(self.nodes) - 1)
        self.flat = len(self.space.meshes) == 1
        self.most = 16 if self.flat else 32
        self.rate = np.zeros_like(self.u)
        self.exact = self.fresh = False
        self.strain = 0.0  # How often the iteration, not the error, has limited a step.
        self.inverse: Inverse | None = None
        self.solvers: dict[float, Solver] = {}

    def attempt(self, size: float) -> Step | None:
        space, times = self.space, self.times(size, self.nodes[1:])
        terms, load = space.terms(times), space.load(times)
        guess = self.u + _mixed(size * self.nodes[1:, None], self.rate)
        guess[..., ~space.free] = space.held_values(times)
        while True:
            correction = functools.partial(self._correction, terms, load, size)
            stages, iterations = self.iterate(correction, guess, size)
            self.strain += 1 if iterations is None else (iterations > 0.7 * self.most) / 4
            if iterations:
                break
            if not self._improve(size / self.outputs[-1]):
                return None
        start, change = self.u, stages - self.u

        def between(fractions: Array) -> Array:
            return start + _mixed(polynomials.interpolation(self.nodes, fractions)[:, 1:], change)

        return Step(stages, iterations, _mixed(self.tableau.last_terms, change), between)

    def accept(self, step: Step, size: float) -> None:
        self.rate = _mixed(self.tableau.slopes[-1:] / size, step.stages - self.u)
        if not self.exact and self.strain > 32 and size < self.outputs[-1] / 512:
            self.exact, self.inverse = True, None
        if self.exact and self.flat and self.space.nonlinear and step.iterations > 0.7 * self.most:
            self.inverse = None  # The Jacobian has aged, and would hold the steps back.
        self.fresh = False
        super().accept(step, size)

    def _correction(self, terms: Terms, load: Array, size: float, stages: Array) -> Array:
        """A simplified Newton step, in which the stages part into independent complex systems."""
        inverse, solve = self._inverse(terms, size)
        self.work += KRYLOV_COST * stages[0].size * isinstance(inverse, Iterated)
        residual = _mixed(self.tableau.slopes / size, stages - self.u)
        residual *= self.space.mass
        residual += self.space.residual(terms, load, stages)
        modes = inverse.into(residual)
        count, number, *shape = modes.shape
        parts = modes.reshape(count, number, -1).transpose(0, 2, 1) @ self.tableau.split
        parts = solve(parts.view(complex).reshape(count, *shape, -1)).view(float)
        parts = parts.reshape(count, -1, parts.shape[-1]).transpose(0, 2, 1)
        return inverse.back((self.tableau.join @ parts).reshape(modes.shape))

    def _improve(self, fraction: float) -> bool:
        """Drop the inverse for a better one, unless a shorter step is the cheaper remedy."""
        space = self.space
        stale = space.varies(*space.coefficients) or (self.exact and space.nonlinear)
        if self.fresh or not stale:
            cheap = fraction > 1 / 64 if self.flat else fraction > 1 / 512 or self.strain < 16
            if self.exact or cheap:
                return False
            self.exact = True
        self.inverse = None
        return True

    def _inverse(self, terms: Terms, size: float) -> tuple[Inverse, Solver]:
        if self.inverse is None:
            if self.exact:
                self.inverse = last_resort(self.space, self.space.linearised(terms, self.u))
            else:
                self.inverse = first_choice(self.space, terms)
            self.solvers, self.fresh = {}, True
        key = float(f"{size:.9e}")
        if key not in self.solvers:
            if not isinstance(self.inverse, Separable):
                self.work += self.u[0].size * (20 if self.flat else 600)
            self.solvers = dict([*self.solvers.items()][-4 if self.flat else -1 :])
            self.solvers[key] = self.inverse.shifted(self.tableau.shifts / size)
        return self.inverse, self.solvers[key]


def _mixed(matrix: Array, values: Array) -> Array:
    """Apply a matrix along the stages."""
    count, number, *shape = values.shape
    return (matrix @ values.reshape(count, number, -1)).reshape(count, -1, *shape)
