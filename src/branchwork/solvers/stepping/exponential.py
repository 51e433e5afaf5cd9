"""Exponential collocation in time, for constant diffusion and reaction.

Each mode of those decays exactly, and only the source and the nonlinearity are polynomials in time.
So no transient limits the steps, and a mild problem takes just one or two.
"""

import math
from typing import Any

import numpy as np

from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.solvers.elements.galerkin import START, Galerkin
from branchwork.solvers.elements.inverses import Separable
from branchwork.solvers.refinement import WorkLimit
from branchwork.solvers.stepping.adaptive import Step, Stepper


def suits(space: Galerkin, tol: float) -> bool:
    """Return whether the linear part is constant, and rounding leaves its modes accurate enough."""
    slots = [space.problem.slots.get(name) for name in space.coefficients]
    if space.flows or "cut" in space.problem.sides or max(space.shape) > 600:
        return False
    if any(slot is not None and slot.constant is None for slot in slots):
        return False
    fastest = np.abs(Separable(space, space.terms(START)).spectrum).max()
    return 1e-15 * fastest * space.problem.end + 1e-11 < tol


class Exponential(Stepper):
    """This stepper integrates the linear modes exactly, and collocates the other terms."""

    most = 12

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.modes = Separable(self.space, self.space.terms(START))
        self.to_powers = np.linalg.inv(np.vander(self.nodes[1:], increasing=True))
        self.last_terms = polynomials.to_legendre(self.nodes[1:])[-2:]
        self.propagators: dict[float, Array] = {}
        self.lifted = not all(map(self.space.batch.is_zero, self.space.held))

    def attempt(self, size: float) -> Step | None:
        space, modes, fractions = self.space, self.modes, self.nodes[1:]
        if size not in self.propagators:
            self.propagators = {size: self._propagator(size, fractions)}
        times = self.times(size, fractions)
        driving, held = space.load(times), space.held_values(times)
        if self.lifted:
            lift = np.zeros((*held.shape[:2], *space.shape))
            lift[..., ~space.free] = held
            driving = driving - space.linear(space.terms(START), lift)
        # For each mode and sample: the value at the start, and then the forces at the stages.
        known = np.empty((modes.spectrum.size, len(self.nodes), len(self.u)))
        known[:, :1] = _by_mode(modes.into(space.mass * self.u))

        def values(propagator: Array) -> Array:
            result = (propagator @ known).transpose(2, 1, 0)
            return modes.back(result.reshape(*result.shape[:2], *modes.spectrum.shape[1:]))

        def correction(stages: Array) -> Array:
            known[:, 1:] = _by_mode(modes.into(driving - space.nonlinear_part(stages)))
            result = values(self.propagators[size])
            result[..., ~space.free] = held
            return result - stages

        stages, iterations = self.iterate(correction, self.u.repeat(len(fractions), axis=1), size)
        if iterations is None:
            if size < self.outputs[-1] / (64 if len(self.u) == len(space.meshes) == 1 else 512):
                raise WorkLimit  # The nonlinearity is stiff, and calls for an implicit scheme.
            return None

        def between(places: Array) -> Array:
            result = values(self._propagator(size, places))
            if self.lifted:
                result[..., ~space.free] = space.held_values(self.times(size, places))
            return result

        response = size / (4 * len(fractions) + size * np.abs(modes.spectrum).reshape(-1, 1, 1))
        terms = values(response * np.pad(self.last_terms, ((0, 0), (1, 0))))
        return Step(stages, iterations, terms, between)

    def _propagator(self, size: float, fractions: Array) -> Array:
        """From a mode's start and forces to its values at fractions of a step, for every mode."""
        powers = np.arange(1, len(self.nodes))
        phi = phi_functions(-size * np.outer(self.modes.spectrum, fractions), len(powers))
        factorials = np.array([math.factorial(power - 1) for power in powers])
        by_power = phi[..., 1:] * (size * factorials * fractions[:, None] ** powers)
        return np.concatenate([phi[..., :1], by_power @ self.to_powers], axis=-1)


def _by_mode(values: Array) -> Array:
    return values.reshape(*values.shape[:2], -1).transpose(2, 1, 0)


def phi_functions(z: Array, count: int) -> Array:
    """Return φ₀(z) = eᶻ up to φ_count(z), where z·φₖ₊₁ = φₖ − 1/k!, along a new last axis.

    The recurrence is stable upwards for large z, and downwards from a series for small z.
    """
    phi, small = np.empty((count + 1, *z.shape)), np.abs(z) < 3
    phi[0] = np.exp(z)
    for k in range(count):
        phi[k + 1] = (phi[k] - 1 / math.factorial(k)) / np.where(small, 1, z)
    near, series = z[small], np.zeros(1)
    for k in range(count + 22, 0, -1):
        series = series * near + 1 / math.factorial(k)
        if k <= count:
            phi[k][small] = series
    return np.moveaxis(phi, 0, -1)
