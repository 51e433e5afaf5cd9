"""Advection, diffusion and reaction, and Burgers in 1D, discretised by spectral elements.

The weak form is summed at the Lobatto nodes, so the mass matrix is diagonal. Arrays are
(samples, times, *nodes), with length 1 along samples or times where those make no difference.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import SPACE, Line
from branchwork.numerics.elements import SpectralMesh
from branchwork.problems.boundaries import SIDES, Dirichlet
from branchwork.problems.equations import Burgers
from branchwork.solvers.functions import ProblemBatch, Series, peak

START = np.zeros(1)


class Terms(NamedTuple):
    """These are the coefficients of the equation's linear part, times the quadrature weights.

    `diffusion` and `flow` have an entry for each axis, at local nodes along that axis. `boundary`
    is the reaction that the sides add.
    """

    diffusion: list[Array]
    flow: list[Array]
    reaction: Array
    boundary: Array


class Galerkin:
    """This is the spectral-element Galerkin form, mass·u_t + residual(u) = 0, on tensor meshes.

    Nodal values u have the shape (samples, times, *nodes).
    """

    def __init__(self, batch: ProblemBatch, meshes: tuple[SpectralMesh, ...]) -> None:
        self.batch, self.meshes, self.problem = batch, meshes, batch.problem
        self.shape = tuple(mesh.size for mesh in meshes)
        self.axes = range(-len(meshes), 0)
        self.burgers = isinstance(self.problem, Burgers)
        self.conservative = not self.burgers and self.problem.conservative
        flows = self.problem.velocities
        self.flows = [] if all(map(batch.is_zero, flows)) else flows
        self.nonlinearity = self.problem.slots.get("nonlinearity")
        self.nonlinear = self.burgers or self.nonlinearity is not None
        sides = {name: side for name, side in self.problem.sides.items() if name in SIDES}
        self.held = [name for name, side in sides.items() if isinstance(side, Dirichlet)]
        self.open = {name: side.beta for name, side in sides.items() if name not in self.held}  # type: ignore[union-attr]
        self._kept: dict[Any, Any] = {}

    @cached_property
    def weights(self) -> Array:
        """Return the quadrature weights at the local nodes."""
        return math.prod(np.ix_(*(mesh.weights for mesh in self.meshes)))  # type: ignore[return-value]

    @cached_property
    def mass(self) -> Array:
        """Return the diagonal of the lumped mass matrix."""
        return self.assemble(self.weights)

    @cached_property
    def free(self) -> Array:
        """Return which nodes no Dirichlet condition holds."""
        free = np.ones(self.shape, bool)
        for side in self.held:
            free[self._end(side)] = False
        return free

    def varies(self, *names: str) -> bool:
        """Return whether any of these slots depends on time."""
        functions = self.batch.functions
        return any("t" in functions[name].variables for name in names if name in functions)

    @property
    def coefficients(self) -> tuple[str, ...]:
        """Return the names of the slots in the linear part."""
        return "diffusion", "reaction", *self.flows

    def terms(self, times: Array) -> Terms:
        """Return the linear part's coefficients at these times."""
        return self._once(self._terms, times, *self.coefficients)

    def load(self, times: Array) -> Array:
        """Return the source, and the data on sides that are not Dirichlet."""
        source = "forcing" if self.burgers else "source"
        inside = self._once(self._weighted, times, source)
        sides = [side for side in self.problem.sides if not self.batch.is_zero(side)]
        if not any(not isinstance(self.problem.sides[side], Dirichlet) for side in sides):
            return inside
        return inside + self._once(self._inflow, times, "diffusion", *sides)

    def held_values(self, times: Array) -> Array:
        """Return the Dirichlet values at the nodes not `free`, as (samples, times, nodes)."""
        return self._once(self._held_values, times, *self.problem.sides)

    def initial(self) -> Array:
        """Return the initial data, projected on the nodes, as (samples, 1, *nodes)."""
        values = self._weighted(START, "initial") / self.mass
        return np.broadcast_to(values, (self.batch.count, 1, *self.shape)).copy()

    def residual(self, terms: Terms, load: Array, u: Array) -> Array:
        """Return the weak residual, linear(u) + nonlinear(u) − load."""
        total = self.linear(terms, u)
        total -= load
        if self.nonlinear:
            total += self.nonlinear_part(u)
        return total

    def linear(self, terms: Terms, u: Array) -> Array:
        """Apply the weak form of diffusion, advection and reaction to u."""
        total = (terms.reaction + terms.boundary) * u
        for k, mesh in zip(self.axes, self.meshes, strict=True):
            slope = mesh.slopes(u, k)
            flux = terms.diffusion[k] * slope
            if terms.flow and self.conservative:
                flux -= terms.flow[k] * mesh.gather(u, k)
            elif terms.flow:
                total += mesh.assemble(terms.flow[k] * slope, k)
            total += mesh.against_slopes(flux, k)
        return total

    def nonlinear_part(self, u: Array) -> Any:
        """Return the weak form of Burgers' u·u_x, or of the nonlinearity."""
        if self.burgers:
            return u * self.meshes[0].weak_slopes(u)
        return 0.0 if self.nonlinearity is None else self.mass * self.nonlinearity(u=u)

    def linearised(self, terms: Terms, u: Array) -> Terms:
        """Return the terms of the residual's Jacobian at u."""
        if self.burgers:
            (mesh,) = self.meshes
            reaction = mesh.weak_slopes(u)
            return terms._replace(flow=[mesh.weights * mesh.gather(u, -1)], reaction=reaction)
        if self.nonlinearity is None:
            return terms
        slope = np.nan_to_num(self.nonlinearity.derivative("u")(u=u), posinf=0, neginf=0)
        return terms._replace(reaction=terms.reaction + self.mass * slope)

    def finished(self, u: Array) -> Array:
        """Return the nodal values to interpolate outputs from."""
        return u

    def largest(self, u: Array) -> Array:
        """Return each sample's max|u|."""
        return peak(u)

    def tails(self, u: Array, scale: Array) -> list[Array]:
        """Return each element's highest Legendre terms of u, relative to each sample's scale."""
        relative = u / scale.clip(1e-300).reshape(-1, *[1] * (u.ndim - 1))
        return [mesh.tails(relative, k) for k, mesh in zip(self.axes, self.meshes, strict=True)]

    def assemble(self, values: Array, but: int | None = None) -> Array:
        """Sum local values at the global nodes, along every axis `but` one."""
        for k, mesh in zip(self.axes, self.meshes, strict=True):
            values = values if k == but else mesh.assemble(values, k)
        return values

    def sample(self, name: str, times: Array, side: str | None = None) -> Array:
        """Return a slot at the local nodes, or at those on one side."""
        if name not in self.batch.functions:
            value = self.problem.viscosity if name == "diffusion" else 0.0
            return np.full((1, 1, *[1] * len(self.meshes)), value)
        meshes = dict(zip(SPACE, self.meshes, strict=False))
        axes = {"t": times} | {name: mesh.local for name, mesh in meshes.items()}
        if side is not None:
            normal, end = SPACE[SIDES[side][0]], SIDES[side][1]
            axes[normal] = meshes.pop(normal).local[[-end]]
        function = self.batch[name]
        if not isinstance(function, Series):
            return function.on(**axes)
        matrices = {
            k: self._moments(meshes[k], basis, name)
            if k in meshes and isinstance(basis, Line)
            else basis.matrix(axes[k])
            for k, basis in function.bases.items()
        }
        return function.mapped(matrices, *axes)

    def diffusion(self, times: Array, side: str | None = None) -> Array:
        """Return the diffusion at the local nodes, or at those on one side."""
        values = self.sample("diffusion", times, side)
        function = self.batch.functions.get("diffusion")
        if isinstance(function, Series) and any(
            isinstance(basis, Line) and basis.kind != "fourier" for basis in function.bases.values()
        ):
            # Moments can undershoot where the function is not resolved.
            least = function.weights.reshape(len(values), -1).min(axis=1)
            values = np.maximum(values, least.reshape(-1, *[1] * (values.ndim - 1)) / 2)
            self.problem.check_diffusion(least.min())
        elif not self.burgers:
            self.problem.check_diffusion(values.min())
        return values

    def _terms(self, times: Array, *_: str) -> Terms:
        diffusion = self.weights * self.diffusion(times)
        flow = [self.weights * self.sample(name, times) for name in self.flows]
        boundary = np.zeros((1, 1, *self.shape))
        for side, beta in self.open.items():
            if beta:
                boundary = boundary + self._on_side(beta * self.diffusion(times, side), side)
            if self.flows and self.conservative:
                axis, end = SIDES[side]
                outward = (2 * end - 1) * self.sample(self.flows[axis], times, side)
                boundary = boundary + self._on_side(outward, side)
        return Terms(
            [self.assemble(diffusion, but=k) for k in self.axes],
            [self.assemble(one, but=k) for k, one in zip(self.axes, flow, strict=False)],
            self._weighted(times, "reaction"),
            boundary,
        )

    def _weighted(self, times: Array, name: str) -> Array:
        return self.assemble(self.weights * self.sample(name, times))

    def _inflow(self, times: Array, *_: str) -> Any:
        return sum(
            self._on_side(self.diffusion(times, side) * self.sample(side, times, side), side)
            for side in self.open
        )

    def _held_values(self, times: Array, *_: str) -> Array:
        """Where two sides or two elements meet at a node, it takes a mean of their data."""
        held = np.count_nonzero(~self.free)
        place = np.cumsum(~self.free).reshape(self.shape) - 1
        total, shares = np.zeros((1, 1, held)), np.zeros(held)
        for side in self.held:
            nodes = place[self._end(side)].ravel()
            shares[nodes] += 1
            if not self.batch.is_zero(side):
                values = self._along(self.sample(side, times, side), side) / self._along(1.0, side)
                own = np.zeros((*values.shape[:2], held))
                own[..., nodes] = values.reshape(*values.shape[:2], -1)
                total = total + own
        return total / shares.clip(1)

    def _along(self, values: Any, side: str) -> Array:
        """The integrals over a side of `values` times the function of each node on it."""
        axis, end = SIDES[side]
        face = self.weights[self._end(side)] / self.meshes[axis].weights[-end]
        return self.assemble(face * values, but=self.axes[axis])

    def _on_side(self, values: Array, side: str) -> Array:
        """The same at all the nodes."""
        along = self._along(values, side)
        total = np.zeros((*along.shape[:2], *self.shape))
        total[self._end(side)] = along
        return total

    def _end(self, side: str) -> tuple[Any, ...]:
        axis, end = SIDES[side]
        return ..., slice(-1, None) if end else slice(1), *[slice(None)] * (-1 - self.axes[axis])

    def _moments(self, mesh: SpectralMesh, line: Line, name: str) -> Any:
        if (name, mesh, line) not in self._kept:
            self._kept[name, mesh, line] = mesh.moments(line)
        return self._kept[name, mesh, line]

    def _once(self, make: Callable[..., Any], times: Array, *names: str) -> Any:
        """What `make` gives for these slots, kept if none of them depends on time."""
        if self.varies(*names):
            return make(times, *names)
        if (key := (make.__name__, names)) not in self._kept:
            self._kept[key] = make(START, *names)
        return self._kept[key]
