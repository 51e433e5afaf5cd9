"""The two forms of `sweeps.Arithmetic`: exact on NumPy arrays, and with gadgets on wires."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import Product
from branchwork.circuits.graph import Wire, wire
from branchwork.construct.iterative.discretisation import dissection, sweeps
from branchwork.construct.iterative.discretisation.modes import CrossModes
from branchwork.construct.iterative.discretisation.scheme import (
    BatchReadings,
    Diverges,
    SplitScheme,
    factored,
)
from branchwork.construct.iterative.discretisation.stencils import StencilTerm, diagonal
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev, Sweep
from branchwork.numerics import interpolation
from branchwork.numerics.arrays import Array

MOST_SWEEPS = 1000
TOGETHER = 2**13  # unknowns of all the samples that are factored as one matrix
NO_CONTRACTION = (
    "its iteration does not contract: the flow, or a reaction or nonlinearity that feeds the "
    "solution, varies too much for the diffusion. Narrow the bounds, or use `fit`"
)


def sweep_tolerance(scheme: SplitScheme) -> float:
    """Return the relative change at which sweeps stop: well below the finest grid's error."""
    return 1e-6 if scheme.problem.dimension > 1 else 1e-7 if scheme.steps else 1e-10


@dataclass
class ArrayArithmetic:
    """The scheme computed for a batch of probes, with exact products.

    It takes `count` sweeps, or else as many as converge, and notes each operand's `largest` size.
    `perturbation(term, operand)` is an error put into each product, and `push` one put into the
    source.
    """

    scheme: SplitScheme
    acceleration: Chebyshev
    count: int | None = None
    perturbation: Callable[[StencilTerm, Array], Any] | None = None
    push: float = 0.0
    largest: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    extent: tuple[float, float] = (np.inf, -np.inf)  # of the values that the sweeps settled on

    def along(self, matrix: Any, x: Array, axis: int = 0) -> Array:
        """Apply a matrix along an axis."""
        return matrix @ x if x.ndim == 2 and not axis else interpolation.along(matrix, x, axis)

    def join(self, arrays: Sequence[Array], axis: int) -> Array:
        """Concatenate along an axis, after broadcasting to the same number of samples."""
        samples = max(x.shape[-1] for x in arrays)
        if len(full := [x for x in arrays if x.size]) == 1:
            return full[0]
        return np.concatenate([np.broadcast_to(x, (*x.shape[:-1], samples)) for x in arrays], axis)

    def product(self, term: StencilTerm, coefficient: Array, operand: Array) -> Array:
        """Multiply, note the operand's size, and add any perturbation."""
        self.largest[term.key] = max(self.largest[term.key], operand.max(), -operand.min())
        if self.perturbation is None:
            return coefficient * operand
        return coefficient * operand - self.perturbation(term, operand)

    def nonlinear(self, u: Array) -> Array:
        """Return ψ(u), or zeros if the problem is linear."""
        return self.scheme.nonlinear(u) if self.scheme.nonlinear else 0 * u

    def solve(self, load: Array) -> Array:
        """Return A₀⁻¹(load + push)."""
        return self.scheme.solve(load + self.push if self.push else load)

    def iterates(self, sweep: Sweep, u: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each accelerated iterate with the one before it, up to `MOST_SWEEPS`."""
        if not self.acceleration.low > 1e-6:
            raise Diverges(NO_CONTRACTION)
        before = u
        for weight in itertools.islice(self.acceleration.weights(), MOST_SWEEPS):
            u, before = self.acceleration.step(sweep, u, before, weight)
            yield u, before

    def settle(self, sweep: Sweep, start: Array) -> Array:
        """Return the last iterate, or raise `Diverges`."""
        enough, first = sweep_tolerance(self.scheme), 0.0
        for count, (u, before) in enumerate(self.iterates(sweep, start), 1):
            change = abs(u - before).max()
            if not change <= 1e4 * (first := first or change):
                break
            if count == self.count or (not self.count and change <= enough * abs(u).max()):
                self.extent = min(self.extent[0], u.min()), max(self.extent[1], u.max())
                return u
        raise Diverges(NO_CONTRACTION)

    def march(self, step: Callable[..., Any], start: Array, rows: Sequence[Array]) -> list[Array]:
        """Take the time steps in a loop. Return the last u, and the stack of what they collect."""
        self.extent, u, collected = (start.min(), start.max()), start, []
        for k in range(self.scheme.steps):
            u, *kept = step(u, *(row[k] for row in rows))
            collected += kept
        return [u, np.stack(collected)] if collected else [u]

    def frames(self, readings: BatchReadings) -> Array:
        """Return `sweeps.frames`, but solve linear steady equations directly."""
        scheme = self.scheme
        if not scheme.direct:
            return sweeps.frames(scheme, self, readings)
        return self.directly(sweeps.steady_stage(scheme, self, readings))[None]

    def directly(self, stage: sweeps.StageData) -> Array:
        """Return the (entries, samples) states of a steady linear scheme, by LU for each sample."""
        scheme, count = self.scheme, self.scheme.unknowns
        terms = list(zip(scheme.varying, stage.coefficients, strict=True))
        samples = max(x.shape[-1] for x in (stage.source, stage.sides, *stage.coefficients))
        state = stage.state(self, np.zeros((count, samples))).copy()
        load = stage.load(scheme, self) + self.push
        load = load - sum(term.out @ (x * (term.operand @ state)) for term, x in terms)
        out, operand = scheme.factors
        coefficients = np.broadcast_to(self.join(stage.coefficients, 0), (out.shape[1], samples))
        groups = min(samples * count // TOGETHER + 1, samples)
        for own in np.array_split(np.arange(samples), groups):
            matrix, outs, operands = (
                sparse.block_diag([x] * len(own), "csr") for x in (scheme.matrix, out, operand)
            )
            solve = factored(matrix + outs @ diagonal(coefficients[:, own].T.ravel()) @ operands)
            state[:count, own] = solve(load[:, own].T.ravel()).reshape(-1, count).T
            if perturbation := self.perturbation:
                errors = sum(
                    t.out @ perturbation(t, t.operand @ state[:, own]) for t in scheme.varying
                )
                state[:count, own] += solve(np.ravel(errors, "F")).reshape(-1, count).T
        return state


class WireOperations:
    """The linear operations recorded on wires. They are exact."""

    def along(self, matrix: Any, x: Any, axis: int = 0) -> Wire:
        """Record a matrix along an axis."""
        return rec.along(matrix, wire(x), axis)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        """Record a concatenation along an axis."""
        return rec.concatenate(arrays, axis) if any(x.size for x in arrays) else arrays[0]


@dataclass
class WireArithmetic(WireOperations):
    """The scheme recorded as a graph with `count` sweeps for each solve.

    Each term of an input has its product gadget, and ψ is the broken line `polyline`.
    """

    scheme: SplitScheme
    acceleration: Chebyshev
    count: int
    gadgets: Mapping[tuple[str, str], Product]
    polyline: tuple[Array, ...]  # its knots and values, if the problem is nonlinear

    def product(self, term: StencilTerm, coefficient: Any, operand: Wire) -> Wire:
        """Record the term's gadget, or an exact product if its coefficient is known."""
        gadget = self.gadgets.get(term.key)
        return gadget(coefficient, operand) if gadget else operand * coefficient

    def nonlinear(self, u: Wire) -> Wire:
        """Record ψ's broken line."""
        return rec.polyline(u, *self.polyline)

    def solve(self, load: Any) -> Wire:
        """Record A₀⁻¹ as sparse layers, by nested dissection, in 3D after a change to modes."""
        return self._inverse(wire(load))

    def settle(self, sweep: Sweep, start: Wire) -> Wire:
        """Record the sweeps as one loop node."""
        weights = np.array(list(itertools.islice(self.acceleration.weights(), self.count)))
        return rec.loop(partial(self.acceleration.step, sweep), [start, start], [weights])[0]

    def march(self, step: Callable[..., Any], start: Any, rows: Sequence[Any]) -> Any:
        """Record the time steps as one loop node."""
        return rec.loop(step, [start], rows, self.scheme.steps)

    @cached_property
    def _inverse(self) -> Callable[[Wire], Wire]:
        stencils, matrix = self.scheme.stencils, self.scheme.matrix
        if stencils.problem.dimension < 3:
            return dissection.inverse(matrix, np.transpose(stencils.cells.index))
        modes = CrossModes(stencils, matrix)
        return modes.around(dissection.inverse(modes.matrix, modes.index), rec.along)
