"""The scheme computed in NumPy for a batch of probes, in true arithmetic."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.construct.iterative.discretisation import sweeps
from branchwork.construct.iterative.discretisation.scheme import (
    Diverges,
    Readings,
    Scheme,
    factored,
)
from branchwork.construct.iterative.discretisation.stencils import Term, diagonal
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev, Sweep
from branchwork.numerics import interpolation
from branchwork.numerics.arrays import Array

MOST_SWEEPS = 1000
TOGETHER = 2**13  # unknowns of all the samples that are factored as one matrix
NO_CONTRACTION = (
    "its iteration does not contract: the flow, or a reaction or nonlinearity that feeds the "
    "solution, varies too much for the diffusion. Narrow the bounds, or use `fit`"
)


def settled(scheme: Scheme) -> float:
    """The relative change at which sweeps stop: well below the error of the finest grid."""
    return 1e-6 if scheme.problem.dimension == 2 else 1e-7 if scheme.steps else 1e-10


@dataclass
class Numbers:
    """Takes `count` sweeps, or else as many as it needs, and notes each operand's `largest` size.

    `nudge(term, operand)` is an error put into each product, and `push` one put into the
    source.
    """

    scheme: Scheme
    acceleration: Chebyshev
    count: int | None = None
    nudge: Callable[[Term, Array], Any] | None = None
    push: float = 0.0
    largest: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    extent: tuple[float, float] = (np.inf, -np.inf)  # of the values that the sweeps settled on

    def along(self, matrix: Any, x: Array, axis: int = 0) -> Array:
        return matrix @ x if x.ndim == 2 and not axis else interpolation.along(matrix, x, axis)

    def join(self, arrays: Sequence[Array], axis: int) -> Array:
        samples = max(x.shape[-1] for x in arrays)
        if len(full := [x for x in arrays if x.size]) == 1:
            return full[0]
        return np.concatenate([np.broadcast_to(x, (*x.shape[:-1], samples)) for x in arrays], axis)

    def product(self, term: Term, coefficient: Array, operand: Array) -> Array:
        self.largest[term.key] = max(self.largest[term.key], operand.max(), -operand.min())
        if self.nudge is None:
            return coefficient * operand
        return coefficient * operand - self.nudge(term, operand)

    def bend(self, u: Array) -> Array:
        return self.scheme.bend(u) if self.scheme.bend else 0 * u

    def solve(self, load: Array) -> Array:
        return self.scheme.solve(load + self.push if self.push else load)

    def iterates(self, sweep: Sweep, u: Array) -> Iterator[tuple[Array, Array]]:
        """Each iterate with the one before it."""
        if not self.acceleration.low > 1e-6:
            raise Diverges(NO_CONTRACTION)
        before = u
        for weight in itertools.islice(self.acceleration.weights(), MOST_SWEEPS):
            u, before = self.acceleration.step(sweep, u, before, weight)
            yield u, before

    def settle(self, sweep: Sweep, start: Array) -> Array:
        enough, first = settled(self.scheme), 0.0
        for count, (u, before) in enumerate(self.iterates(sweep, start), 1):
            change = abs(u - before).max()
            if not change <= 1e4 * (first := first or change):
                break
            if count == self.count or (not self.count and change <= enough * abs(u).max()):
                self.extent = min(self.extent[0], u.min()), max(self.extent[1], u.max())
                return u
        raise Diverges(NO_CONTRACTION)

    def march(self, step: Callable[..., Any], start: Array, rows: Sequence[Array]) -> list[Array]:
        self.extent, u, collected = (start.min(), start.max()), start, []
        for k in range(self.scheme.steps):
            u, *kept = step(u, *(row[k] for row in rows))
            collected += kept
        return [u, np.stack(collected)] if collected else [u]

    def frames(self, readings: Readings) -> Array:
        """As `sweeps.frames`. Linear steady equations are solved directly, sample by sample."""
        scheme = self.scheme
        if not scheme.direct:
            return sweeps.frames(scheme, self, readings)
        return self.directly(sweeps.steady_stage(scheme, self, readings))[None]

    def directly(self, stage: sweeps.Stage) -> Array:
        """The (entries, samples) states of a steady linear scheme."""
        scheme, count = self.scheme, self.scheme.unknowns
        terms = list(zip(scheme.varying, stage.coefficients, strict=True))
        samples = max(x.shape[-1] for x in (stage.source, stage.sides, *stage.coefficients))
        state = stage.state(self, np.zeros((count, samples))).copy()
        load = stage.load(scheme, self) + self.push
        load = load - sum(term.out @ (x * (term.operand @ state)) for term, x in terms)
        out = sparse.hstack([term.out for term, _ in terms], "csr")
        operand = sparse.vstack([term.operand[:, :count] for term, _ in terms], "csr")
        coefficients = np.broadcast_to(self.join(stage.coefficients, 0), (out.shape[1], samples))
        for own in np.array_split(
            np.arange(samples), min(samples * count // TOGETHER + 1, samples)
        ):
            matrix, outs, operands = (
                sparse.block_diag([x] * len(own), "csr") for x in (scheme.matrix, out, operand)
            )
            solve = factored(matrix + outs @ diagonal(coefficients[:, own].T.ravel()) @ operands)
            state[:count, own] = solve(load[:, own].T.ravel()).reshape(-1, count).T
            if nudge := self.nudge:
                errors = sum(t.out @ nudge(t, t.operand @ state[:, own]) for t in scheme.varying)
                state[:count, own] += solve(np.ravel(errors, "F")).reshape(-1, count).T
        return state
