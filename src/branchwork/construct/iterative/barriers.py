"""Bounds that the comparison principle gives for all inputs at once (docs/theory/iterative.md).

The reaction and the flow v·∇u each stand in one row of the scheme. The upper barrier takes the
largest data, and in each row the coefficients that raise the solution most. That is a Bellman
equation, which Howard's policy iteration solves. The lower barrier is its mirror image.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.construct.iterative.discretisation import sweeps
from branchwork.construct.iterative.discretisation.arithmetic import ArrayArithmetic
from branchwork.construct.iterative.discretisation.scheme import (
    BatchReadings,
    Diverges,
    SplitScheme,
    factored,
)
from branchwork.construct.iterative.discretisation.sites import GAMMA
from branchwork.construct.iterative.discretisation.stencils import StencilTerm, diagonal
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev, StageData
from branchwork.numerics.arrays import Array

# Backward Euler steps: the fewest, those for each e-fold of growth, and the most. They overstate
# growth, here by 7 % of its exponent.
LEAST_STEPS, STEPS_PER_GROWTH, MOST_STEPS = 16, 8, 256
MOST_POLICIES = 30  # Howard's and Newton's iterations take fewer than ten where they converge

# From a step's number and the unknowns, the slope and the offset of a tangent to φ at each node.
Tangent = Callable[[int, Array], tuple[Any, Any]]


class Barriers:
    """An upper and a lower bound on every solution of a scheme, and its stability constants.

    `states` are the solutions of the `probes`, as (frames, entries, probes). A diffusion or a
    conservative flow is shared by two rows, so no row is free to choose it. Those take their values
    from the first probe, whose diffusion is least, and from the two probes with the highest and the
    lowest solution.
    """

    def __init__(self, scheme: SplitScheme, probes: BatchReadings, states: Array) -> None:
        self._found = states[:, : scheme.unknowns]
        if scheme.steps:
            growth = STEPS_PER_GROWTH * scheme.growth * scheme.stages.end
            scheme = replace(scheme, steps=int(np.clip(growth, LEAST_STEPS, MOST_STEPS)))
        if nonlinear := scheme.nonlinear:
            scheme = replace(scheme, nonlinear=replace(nonlinear, headroom=3))
        inputs, cases = scheme.problem.inputs, {0}
        self._free = [x for x in scheme.varying if x.name in inputs and x.kind == "cells"]
        if any(x.name in inputs and x.kind != "cells" for x in scheme.varying):
            cases |= {states.max(axis=(0, 1)).argmax(), states.min(axis=(0, 1)).argmin()}
        self.scheme, self._ops = scheme, ArrayArithmetic(scheme, Chebyshev(1, 1, 0))
        self._cases = [self._extreme_data(probes, case) for case in cases]

    @cached_property
    def envelope(self) -> tuple[Array, Array]:
        """The lower and the upper barrier, as (steps + 1 or 1, unknowns).

        Where there are none, the solutions of the probes stand in.
        """
        with suppress(Diverges):
            both = [self._barrier(*case, sign) for case in self._cases for sign in (-1, 1)]
            return np.min(both, axis=0), np.max(both, axis=0)
        shape = self.scheme.steps + 1, self.scheme.unknowns
        return np.full(shape, self._found.min()), np.full(shape, self._found.max())

    @property
    def extent(self) -> tuple[float, float]:
        """The least and the largest value of any solution."""
        lower, upper = self.envelope
        return min(lower.min(), self._found.min()), max(upper.max(), self._found.max())

    def stability(self, name: str) -> float | None:
        """Return the most that a change of 1 in the source, the initial values or a side moves u.

        The difference w of two solutions solves the linear equation with φ′(ξ)·w for φ, where ξ
        lies between the barriers. In time the result is at most Grönwall's exp(t·max(0, −r − φ′)),
        or its integral. It is None if some coefficients in the ranges admit no barrier.
        """
        scheme, rates = self.scheme, self._least_slopes
        ones, data = np.ones(scheme.unknowns), scheme.stencils.data
        counts = [len(places.picks) for places in data.values()]
        sides = np.repeat([1.0 * (side == name) for side in data], counts)
        source, start = ones * (name == "source"), ones * (name == "initial")
        largest = 0.0
        for stages, _ in self._cases:
            steps = [replace(stage, source=source, sides=sides) for stage in stages]
            try:
                w = self._highest(steps, start, lambda k, _: (rates[k], 0))
            except Diverges:
                return None
            if (w.sum(axis=1) < -1e-9 * abs(w).max()).any():
                return None
            largest = max(largest, abs(w[self._first_shown :]).max())
        return largest

    @property
    def _first_shown(self) -> int:
        """The last step that ends no later than the output starts."""
        if not (steps := self.scheme.steps):
            return 0
        return math.floor(steps * np.min(self.scheme.problem.time) / self.scheme.stages.end + 1e-9)

    @cached_property
    def _least_slopes(self) -> Array:
        """The least φ′ between the barriers, for each step and node."""
        if not (nonlinear := self.scheme.nonlinear):
            return np.zeros((max(self.scheme.steps, 1), 1))
        slopes = np.array(list(map(nonlinear.least_slopes, *self.envelope)))
        return (slopes[1:] + slopes[:-1]) / 2 if self.scheme.steps else slopes

    def _extreme_data(self, probes: BatchReadings, case: int) -> tuple[list[StageData], Array]:
        """Each step's mean data, and the initial values. Sample 0 is least, and 1 largest."""
        scheme, readings = self.scheme, {}
        for name, (lines, values) in probes.items():
            readings[name] = lines, values[..., [case, case]]
            if name in ("source", "initial", *scheme.problem.sides):
                readings[name][1][...] = scheme.problem.inputs[name].range
        tables = [
            x if len(x) == 1 else (1 - GAMMA) * x[::2] + GAMMA * x[1::2]
            for x in sweeps.tables(scheme, self._ops, readings)
        ]
        stages = [sweeps.stage(scheme, self._ops, tables, k) for k in range(max(scheme.steps, 1))]
        if scheme.steps:
            cells = scheme.stencils.cells
            return stages, scheme.sampled("initial", cells, readings, self._ops.along)[0]
        return stages, np.c_[self._found[0].min(axis=1), self._found[0].max(axis=1)]

    def _barrier(self, stages: Sequence[StageData], start: Array, sign: int) -> Array:
        """The upper barrier for `sign` 1. For −1 it is the lower one, found as the upper of −u."""
        nonlinear, k = self.scheme.nonlinear, int(sign > 0)

        def own(values: Array) -> Array:
            return sign * values[:, min(k, values.shape[1] - 1)]

        def tangent(_: int, w: Array) -> tuple[Any, Any]:
            slope, offset = nonlinear.tangent(sign * w) if nonlinear else (0, 0)
            return slope, sign * offset

        stages = [replace(x, source=own(x.source), sides=own(x.sides)) for x in stages]
        return sign * self._highest(stages, own(start), tangent)

    def _highest(self, stages: Sequence[StageData], start: Array, tangent: Tangent) -> Array:
        """The solution of the Bellman equation, as (steps + 1 or 1, unknowns)."""
        scheme, found = self.scheme, [start]
        rate = scheme.steps and scheme.steps / scheme.stages.end
        for k, (stage, operator) in enumerate(zip(stages, self._operators(stages), strict=True)):
            w = found[-1]
            for _ in range(1 if scheme.steps else MOST_POLICIES):
                state, (slope, offset) = np.r_[w, stage.sides], tangent(k, w)
                chosen = operator - sum(self._worst(term, state) for term in self._free)
                solve = factored(chosen[:, : len(w)] + diagonal(rate + slope + 0 * w))
                load = stage.source - chosen[:, len(w) :] @ stage.sides - offset + rate * found[-1]
                w, before = solve(load), w
                if settled := abs(w - before).max() <= 1e-3 * abs(w).max():
                    break
            if not np.isfinite(w).all() or not (settled or scheme.steps):
                raise Diverges("there is no barrier")
            found.append(w)
        return np.array(found if scheme.steps else found[1:])

    def _worst(self, term: StencilTerm, state: Array) -> Any:
        """The most that a term can take from each row's left side, as a matrix."""
        signs = np.sign(term.operand @ state)
        return term.out @ diagonal(self.scheme.half_range(term.name) * signs) @ term.operand

    def _operators(self, stages: Sequence[StageData]) -> Iterator[Any]:
        """Each step's operator, with the free coefficients at the middle of their ranges."""
        scheme, before = self.scheme, None
        for stage in stages:
            pairs = zip(scheme.varying, stage.coefficients, strict=True)
            held = {term: values[:, 0] for term, values in pairs if term not in self._free}
            if before is None or not all(map(np.array_equal, held.values(), before)):
                parts = (term.out @ diagonal(x) @ term.operand for term, x in held.items())
                operator, before = self._monotone(sum(parts, scheme.transport)), held.values()
            yield operator

    def _monotone(self, operator: Any) -> Any:
        """Add to an operator the least diffusion that leaves no positive entry off the diagonal.

        Centred differences have no comparison principle above a cell Péclet number of 1.
        """
        count, half_range = self.scheme.unknowns, self.scheme.half_range
        worst = sum((half_range(x.name) * abs(x.out @ x.operand) for x in self._free), operator)
        excess = (worst[:, :count] - diagonal(worst.diagonal())).maximum(0)
        added = diagonal(excess.sum(axis=1)) - excess
        return operator + added @ sparse.eye_array(*operator.shape)
