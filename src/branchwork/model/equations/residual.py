"""An equation's residual on a spectral grid, scaled so that it estimates the error."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model.equations.flow import FlowInverse
from branchwork.model.equations.terms import Along, ProblemOnSensors, imposed
from branchwork.numerics.arrays import Array
from branchwork.numerics.bases import robin_modes
from branchwork.numerics.interpolation import along, along_axes, on_grid
from branchwork.numerics.spectral import SpectralNodes
from branchwork.problems.boundaries import SIDES, Dirichlet
from branchwork.problems.equations import Burgers

Terms = Mapping[str, Any]
"""Every slot's values on the grid, by name."""

FLOWING = 10.0  # The Péclet number of the mean flow above which the preconditioner includes it.
MOST_ENTRIES = 2**22  # of that preconditioner's matrices, which a training step must apply


class Residual:
    """The weak form with the nodes' own quadrature, for (n, *grid) values in NumPy or JAX.

    `correction` divides the residual by the part of the equation that separates: its time
    derivative, mean diffusion and mean decay, and the mean `flow` if that dominates. That is one
    step of an iteration towards the solution, so its size is that of the error, and a loss made of
    it is well conditioned. `readings` are some typical inputs, from which the means are taken.
    """

    def __init__(
        self, equation: ProblemOnSensors, nodes: list[SpectralNodes], readings: Mapping[str, Array]
    ) -> None:
        self.equation, self.problem, self.nodes = equation, equation.problem, nodes
        self.grid = {x.axis.name: x.x for x in nodes}
        self.shape = tuple(len(x.x) for x in nodes)
        self.faces = equation.faces(self.grid)
        self.space = nodes[: self.problem.dimension]
        self.weights = functools.reduce(
            np.multiply.outer, [x.weights / x.axis.length for x in nodes]
        )
        eigenvalues, self._modes = zip(*map(self._axis_modes, range(len(self.space))), strict=True)
        self._analysis = [v.T * x.weights for v, x in zip(self._modes, self.space, strict=True)]
        terms = self.terms(readings)
        self._inverse = self._separable_inverse(eigenvalues, terms)
        self.flow = self._flow_inverse(terms)

    def terms(self, readings: Mapping[str, Any], along: Along = along) -> dict[str, Any]:
        """Return the equation's coefficients and data on the grid, each as (n or 1, *grid).

        Readings may be wires, with the `along` for those.
        """
        equation, names = self.equation, self.problem.slots.keys() - {"nonlinearity"}
        terms = {name: equation.on_grid(name, readings, self.grid, along) for name in sorted(names)}
        if isinstance(self.problem, Burgers):
            one = np.ones((1,) * (len(self.shape) + 1))
            terms |= {"diffusion": self.problem.viscosity * one, "source": terms.pop("forcing")}
        elif "diffusion" in equation.names:  # Polynomials overshoot at a jump.
            given = readings[equation.names["diffusion"]]
            least = given.reshape(given.shape[0], -1).min(1).reshape(-1, *[1] * len(self.shape)) / 2
            excess = terms["diffusion"] - least
            terms["diffusion"] = least + (excess + abs(excess)) / 2
        return terms

    def imposed(self, values: Any, terms: Terms) -> Any:
        """Return (n, *grid) values with the initial and Dirichlet data in place."""
        faces = {name: mask.astype(values.dtype) for name, mask in self.faces.items()}
        return imposed(values, faces, terms)

    def correction(self, xp: Any, values: Any, terms: Terms) -> Any:
        """Return the preconditioned residual P⁻¹r(u) of values u that meet their data.

        P is the separable part of the equation, so u − P⁻¹r(u) lies nearer to the solution. `xp` is
        NumPy or `jax.numpy`.
        """
        misfit = self.misfit(values, terms, functools.partial(self._nonlinearity, xp))
        if self.flow:
            return self.flow(misfit, along)
        modes = along_axes(self._analysis, misfit)
        inverse = self._inverse.astype(values.dtype)
        steady = self.problem.end is None
        modes = modes * inverse if steady else xp.einsum("...st,n...t->n...s", inverse, modes)
        return along_axes(self._modes, modes)

    def error(self, values: Array, readings: Mapping[str, Array]) -> Array:
        """Estimate the (n, *grid) error of any values: their miss of the data, plus P⁻¹r."""
        terms = self.terms(readings)
        mended = self.imposed(values, terms)
        return values - mended + self.correction(np, mended, terms)

    def first_guess(self, terms: Terms) -> Array:
        """Return one correction from rest, which is the solution if the equation separates."""
        rest = self.imposed(np.zeros((max(map(len, terms.values())), *self.shape)), terms)
        with np.errstate(all="ignore"):
            return rest - self.correction(np, rest, terms)

    def moved(self, values: Array, other: Residual) -> Array:
        """Interpolate values on this grid to another residual's grid."""
        return on_grid(self.nodes, values, [target.x for target in other.nodes])

    def norms(self, values: Any) -> Any:
        """Return each sample's root mean square over the domain, as (n,)."""
        squares = (values * values * self.weights.astype(values.dtype)).reshape(len(values), -1)
        return (squares.sum(axis=1) + np.finfo(values.dtype).tiny) ** 0.5

    def misfit(
        self, u: Any, terms: Terms, nonlinearity: Callable[[Any], Any], along: Along = along
    ) -> Any:
        """Return the residual r(u) of the weak form, divided by the nodes' masses."""
        total = self._transport(u, terms, along) - terms["source"]
        if "reaction" in terms:
            total = total + terms["reaction"] * u
        if "nonlinearity" in self.problem.slots:
            total = total + nonlinearity(u)
        if self.problem.end is not None:
            total = total + along(self.nodes[-1].slope, u, len(self.nodes))
        return total

    def _transport(self, u: Any, terms: Terms, along: Along) -> Any:
        """The part of the residual from diffusion, flow, and fluxes through the boundary."""
        problem, diffusion, total = self.problem, terms["diffusion"], 0
        for k, nodes in enumerate(self.space, 1):
            slope, speed = along(nodes.slope, u, k), self._speed(terms, k - 1)
            weak = nodes.slope.T * nodes.weights / nodes.weights[:, None]
            total = total + along(weak, diffusion * slope, k)
            if isinstance(problem, Burgers):
                total = total + (u * slope + along(nodes.slope, u * u, k)) / 3
            elif speed is not None and problem.conservative:
                total = total + along(nodes.slope, speed * u, k)
            elif speed is not None:
                total = total + speed * slope
        for side, condition in problem.sides.items():
            if not isinstance(condition, Dirichlet):
                k, end = SIDES[side]
                edge = np.eye(self.shape[k])[-end] / self.nodes[k].weights
                edge = edge.reshape(-1, *[1] * (len(self.shape) - 1 - k))
                edge = edge.astype(getattr(u, "dtype", float))
                total = total + (condition.beta * u - terms[side]) * diffusion * edge
        return total

    def _speed(self, terms: Terms, k: int) -> Any:
        """The velocity along axis k, or None if there is none."""
        name = "velocity" if len(self.space) == 1 else f"velocity_{self.space[k].axis.name}"
        return terms[name] if name in terms and self.problem.slots[name].constant != 0 else None

    def _nonlinearity(self, xp: Any, u: Any) -> Any:
        slot = self.problem.slots["nonlinearity"]
        if xp is np:
            return slot(u=u)
        if slot.formula is None:
            raise BranchworkError(
                'Training on the residual needs the nonlinearity as a formula, such as "u*(1 - u)".'
            )
        return slot.formula(xp, u=u)

    def _flow_inverse(self, terms: Terms) -> FlowInverse | None:
        """Return the inverse of the linear part with mean coefficients, if its flow dominates.

        The means are over the samples and the time. The flow must also outweigh its own variation.
        """
        steady, dimension = self.problem.end is None, len(self.space)
        size, length = math.prod(self.shape[:dimension]), max(x.axis.length for x in self.space)
        over = 0 if steady else (0, -1)
        means = {name: x.mean(over, keepdims=True) for name, x in terms.items()}
        common, whole = (
            sum(np.mean(x**2) for name, x in some.items() if name.startswith("velocity"))
            for some in (means, terms)
        )
        diffusion = float(means["diffusion"].mean())
        flowing = math.sqrt(common) * length > FLOWING * diffusion and common > whole / 2
        if not flowing or size**2 * (1 if steady else 2 * self.shape[-1]) > MOST_ENTRIES:
            return None
        units = np.eye(size).reshape(size, *self.shape[:dimension], *[1] * (not steady))
        decay = np.maximum(means.get("reaction", 0), steady * diffusion / length**2)
        columns = self._transport(units, means | dict.fromkeys(self.problem.sides, 0), along)
        walls = sum(mask for name, mask in self.faces.items() if name != "initial")
        free = np.broadcast_to(walls, units[:1].shape).ravel() == 0
        operator = (columns + decay * units).reshape(size, size).T
        return FlowInverse(operator, free, None if steady else self.nodes[-1].slope)

    def _separable_inverse(self, eigenvalues: tuple[Array, ...], terms: Terms) -> Array:
        """Return the inverse of the separable part in the modes: a number, or a matrix in time."""
        diffusion = float(np.mean(terms["diffusion"]))
        waves = functools.reduce(np.add.outer, eigenvalues).clip(min=0)
        rates = diffusion * waves + max(float(np.mean(terms.get("reaction", 0))), 0)
        if self.problem.end is None:
            speeds = (self._speed(terms, k) for k in range(len(self.space)))
            flow = np.mean([0 if x is None else np.mean(x**2) for x in speeds])
            slowest = diffusion / max(x.axis.length for x in self.space) ** 2
            return 1 / np.maximum(np.sqrt(rates**2 + flow * waves), slowest)
        later = self.nodes[-1].slope[1:, 1:]
        inverse = np.linalg.inv(later + rates[..., None, None] * np.eye(len(later)))
        return np.pad(inverse, [(0, 0)] * rates.ndim + [(1, 0)] * 2)

    def _axis_modes(self, k: int) -> tuple[Array, Array]:
        """Return the eigenvalues and modes of −∂² along axis k, under its boundary conditions."""
        nodes, ends = self.nodes[k], list[float | None]([0, 0])
        for side, condition in self.problem.sides.items():
            if SIDES[side][0] == k:
                ends[SIDES[side][1]] = None if isinstance(condition, Dirichlet) else condition.beta
        return robin_modes(nodes.slope, nodes.weights, nodes.weights, ends)
