"""Preconditioned sweeps and time steps, written once for NumPy arrays and for a graph's wires.

Arrays are (sites, samples). A graph handles one sample, so its last axis has length 1.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from branchwork.construct.iterative.discretisation.scheme import BatchReadings, SplitScheme
from branchwork.construct.iterative.discretisation.sites import GAMMA
from branchwork.construct.iterative.discretisation.stencils import StencilTerm
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import lagrange_matrix

Sweep = Callable[[Any], Any]


class LinearOperations(Protocol):
    """The linear operations of the scheme, on arrays or on wires."""

    def along(self, matrix: Any, x: Any, axis: int = 0) -> Any:
        """Apply a matrix along an axis."""

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        """Concatenate along an axis."""


class Arithmetic(LinearOperations, Protocol):
    """What differs between computing the scheme and recording it."""

    def product(self, term: StencilTerm, coefficient: Any, operand: Any) -> Any:
        """Multiply a term's coefficient and its operand."""

    def nonlinear(self, u: Any) -> Any:
        """Apply the nonlinear remainder ψ."""

    def solve(self, load: Any) -> Any:
        """Apply the reference's inverse A₀⁻¹."""

    def settle(self, sweep: Sweep, start: Any) -> Any:
        """Repeat an accelerated sweep from `start`, and return the last iterate."""

    def march(self, step: Callable[..., Any], start: Any, rows: Sequence[Any]) -> Any:
        """Take the time steps, each with its `rows`. Return the last u, and what they collect."""


@dataclass(frozen=True)
class Chebyshev:
    """Chebyshev acceleration for a spectrum in an ellipse (Manteuffel 1977).

    The ellipse reaches from `low` to `high` on the real axis, and `height` to either side of it.
    """

    low: float
    high: float
    height: float

    @classmethod
    def around(cls, scheme: SplitScheme, longer: float, higher: float) -> "Chebyshev":
        """Return the interval of diffusion and reaction, widened by shares of the flow's drift."""
        extra = longer * scheme.drift
        low, high = (1 - scheme.radius) / (1 + extra) ** 2, 1 + scheme.radius + extra
        return cls(low, high, higher * scheme.drift)

    @property
    def centre(self) -> float:
        """The centre of the ellipse."""
        return (self.low + self.high) / 2

    def weights(self) -> Iterator[float]:
        """Yield ω₁ = 1, ω₂ = 1/(1 − c/2) and ωₖ₊₁ = 1/(1 − c·ωₖ/4), with c = (focus/centre)²."""
        focus = (((self.high - self.low) / 2) ** 2 - self.height**2) / self.centre**2
        yield 1.0
        weight = 2.0
        while True:
            yield (weight := 1 / (1 - focus * weight / 4))

    def step(self, sweep: Sweep, u: Any, before: Any, weight: Any) -> tuple[Any, Any]:
        """Return the next iterate and `u`, from `u`, the iterate `before` it and the weight ω."""
        swept = sweep(u) if self.centre == 1 else u + (sweep(u) - u) / self.centre
        return before + (swept - before) * weight, u


@dataclass(frozen=True)
class StageData:
    """The data of one steady solve, as (sites, samples). The coefficients are those of R."""

    source: Any
    sides: Any
    coefficients: Sequence[Any]

    def state(self, ops: LinearOperations, u: Any) -> Any:
        """Return the unknowns `u` followed by the boundary data."""
        return ops.join([u, self.sides], 0)

    def load(self, scheme: SplitScheme, ops: LinearOperations) -> Any:
        """Return the source, less what the boundary data give through the reference."""
        if not scheme.lift.nnz:
            return self.source
        return self.source - ops.along(scheme.lift, self.sides)

    def sweep(self, scheme: SplitScheme, ops: Arithmetic) -> Sweep:
        """Return the map U ↦ A₀⁻¹(load − R·U − ψ(U)), whose fixed point is the solution."""
        load = self.load(scheme, ops)

        def sweep(u: Any) -> Any:
            rest, state = load - ops.nonlinear(u) if scheme.nonlinear else load, self.state(ops, u)
            for term, coefficient in zip(scheme.varying, self.coefficients, strict=True):
                flux = ops.product(term, coefficient, ops.along(term.operand, state))
                rest = rest - ops.along(term.out, flux)
            return ops.solve(rest)

        return sweep

    def solution(self, scheme: SplitScheme, ops: Arithmetic, guess: Any = None) -> Any:
        """Return the unknowns, by sweeps from `guess` or else from the reference's solution."""
        exact = not scheme.varying and not scheme.nonlinear
        if exact or guess is None:
            guess = ops.solve(self.load(scheme, ops))
        return guess if exact else ops.settle(self.sweep(scheme, ops), guess)


def tables(scheme: SplitScheme, ops: LinearOperations, readings: BatchReadings) -> list[Any]:
    """Return the source, the sides' data and the coefficients, as (stages or 1, sites, samples)."""
    stencils, sampled = scheme.stencils, partial(scheme.sampled, readings=readings, apply=ops.along)
    return [
        sampled("source", stencils.cells),
        *(sampled(side, places) for side, places in stencils.data.items()),
        *(_within(scheme, ops, x.name, sampled(x.name, x.sites)) for x in scheme.varying),
    ]


def _within(scheme: SplitScheme, ops: LinearOperations, name: str, table: Any) -> Any:
    """A coefficient's table less the reference's, kept in range with each step's integral.

    A first stage can pass the range if the coefficient turns within its step. The second stage,
    which then lies far inside, takes over the excess.
    """
    table, half_range = table - scheme.middle(name), scheme.half_range(name)
    if table.shape[0] == 1:
        return table
    first, second = table[::2], table[1::2]
    kept = (abs(first + half_range) - abs(first - half_range)) / 2
    second = second + (first - kept) * (1 / GAMMA - 1)
    return ops.join([kept, second], 1).reshape(*table.shape)


def stage(scheme: SplitScheme, ops: LinearOperations, data: Sequence[Any], k: int = 0) -> StageData:
    """Return stage k of the `tables`, of which one with a single row serves every stage."""
    return _from_rows(scheme, ops, [table[k % table.shape[0]] for table in data])


def _from_rows(scheme: SplitScheme, ops: LinearOperations, rows: Sequence[Any]) -> StageData:
    count = 1 + len(scheme.stencils.data)
    return StageData(rows[0], ops.join([np.zeros((0, 1)), *rows[1:count]], 0), rows[count:])


def steady_stage(scheme: SplitScheme, ops: LinearOperations, readings: BatchReadings) -> StageData:
    """Return the data of a steady problem."""
    return stage(scheme, ops, tables(scheme, ops, readings))


def frames(scheme: SplitScheme, ops: Arithmetic, readings: BatchReadings) -> Any:
    """Return the (frames, entries, samples) states: at each step if `time` is a pair, or once."""
    if not scheme.steps:
        only = steady_stage(scheme, ops, readings)
        return only.state(ops, only.solution(scheme, ops))[None]
    data = tables(scheme, ops, readings)
    moving = [k for k, table in enumerate(data) if table.shape[0] > 1]
    whole = isinstance(scheme.problem.time, tuple)

    def solved(rows: Sequence[Any], half: int, base: Any, guess: Any) -> tuple[StageData, Any]:
        now = {k: row[half] for k, row in zip(moving, rows, strict=True)}
        one = _from_rows(scheme, ops, [now[k] if k in now else x[0] for k, x in enumerate(data)])
        shifted = replace(one, source=one.source + base * scheme.shift)
        return one, shifted.solution(scheme, ops, guess)

    def step(u: Any, *rows: Any) -> tuple[Any, ...]:
        early = solved(rows, 0, u, u)[1]
        last, u = solved(rows, 1, u + (early - u) * (1 / GAMMA - 1), early)
        return (u, last.state(ops, u)) if whole else (u,)

    start = scheme.sampled("initial", scheme.stencils.cells, readings, ops.along)[0]
    by_step = [data[k].reshape(scheme.steps, 2, *data[k].shape[1:]) for k in moving]
    end, *collected = ops.march(step, start, by_step)
    if not whole:
        return stage(scheme, ops, data, -1).state(ops, end)[None]
    first = _from_rows(scheme, ops, [x[0] if x.shape[0] == 1 else _at_start(x) for x in data])
    return ops.join([first.state(ops, start)[None], *collected], 0)


def on_nodes(scheme: SplitScheme, ops: LinearOperations, states: Any, count: int) -> Any:
    """Turn frames into (*nodes, times, samples): `count` even times if `time` is a pair, or one."""
    problem, stencils = scheme.problem, scheme.stencils
    if isinstance(problem.time, tuple):
        start, end = problem.time
        steps = Line.even(scheme.steps + 1, 0, end, False, "linear")
        states = ops.along(lagrange_matrix(steps, np.linspace(start, end, count), 3), states)
    values = ops.along(stencils.nodal, states.transpose(1, 0, 2))
    return values.reshape(*stencils.grid.shape, *values.shape[1:])


def _at_start(table: Any) -> Any:
    """A table's values at t = 0, on the line through those of the first two stages."""
    return (table[0] - table[1] * GAMMA) / (1 - GAMMA)
