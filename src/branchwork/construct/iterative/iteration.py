"""The "iteration" network: preconditioned sweeps and implicit time steps, unrolled.

With the scheme's matrix split as A₀ + R, a sweep is U ← A₀⁻¹(f − R·U − ψ(U)), with Chebyshev
acceleration. A₀⁻¹ is exact, R·U takes product gadgets, and the nonlinear remainder ψ is a broken
line. It takes any advection-diffusion problem whose sweeps contract.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from branchwork.circuits.gadgets import SLACK, Product, levels_for, square_error
from branchwork.circuits.graph import Wire
from branchwork.construct import theorems
from branchwork.construct.design import Construction, OutOfReach, Unsuitable
from branchwork.construct.iterative import sizing
from branchwork.construct.iterative.discretisation import arithmetic, sweeps
from branchwork.construct.iterative.discretisation.arithmetic import ArrayArithmetic, WireArithmetic
from branchwork.construct.iterative.discretisation.scheme import (
    BatchReadings,
    Diverges,
    SplitScheme,
    bounds,
)
from branchwork.construct.iterative.discretisation.stencils import StencilTerm
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev
from branchwork.construct.iterative.runs import SchemeRuns
from branchwork.construct.iterative.sizing import GridPlan
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.estimation import Margin, estimate
from branchwork.construct.planning.planner import fewest
from branchwork.numerics.arrays import Array
from branchwork.problems.equations import AdvectionDiffusion

# The barriers' half-width is taken so many times: for the sweeps, which overshoot before they
# settle, and for the error of the coarse grid on which the barriers were found.
OVERSHOOT = 3.0
READING_SLACK = 4e-6  # of a coefficient's size, for readings that pass the guard by its slack
# Shares of the flow's drift by which the spectrum may reach along and across the real axis.
SHARES = tuple(itertools.product((0.3, 0.6, 0.15, 0.0), (0.3, 0.5, 0.15, 0.0)))
SPARE = 1.2  # more sweeps than the probes need, for a flow that is slower to settle than theirs
MOST_KNOTS = 2**14  # of the broken line: the resolution at which the nonlinearity is tabulated
COUNTS = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64)  # of sweeps in one stage of a time step


class SweepErrors:
    """The error that is left after a number of sweeps, measured on the probes on one grid."""

    def __init__(self, runs: SchemeRuns, cells: int, steps: int) -> None:
        self.runs, self.truth = runs, runs.run(cells, steps)
        scheme = runs.scheme(cells, steps)
        self.numbers = runs.numbers(scheme)
        if not steps:
            self.numbers.acceleration = Chebyshev.around(scheme, *_quickest(runs))
        self._seen: list[tuple[int, float]] = []
        self._more = self._in_time() if steps else _steady(self.numbers, runs, self.truth)

    def fewest(self, allowed: float) -> tuple[int, float]:
        """Return the fewest sweeps whose error is allowed, and that error.

        No less is asked for than 30 times the error of the converged solution that stands for the
        truth.
        """
        scheme = self.numbers.scheme
        own = 1e-13 if scheme.direct else arithmetic.sweep_tolerance(scheme)
        floor = 30 * own * abs(self.truth).max()
        while not self._seen or not self._seen[-1][1] <= max(allowed, floor):
            if (found := next(self._more, None)) is None:
                remedy = "Narrow the bounds of the coefficients, or use `fit`"
                raise OutOfReach(f"its sweeps settle too slowly, or not at all. {remedy}")
            self._seen.append(found)
        return next(found for found in self._seen if found[1] <= max(allowed, floor))

    def _in_time(self) -> Iterator[tuple[int, float]]:
        for count in COUNTS:
            # Too few sweeps can be unstable, and their operands must not set the gadgets' ranges.
            self.numbers = self.runs.numbers(self.numbers.scheme, count=count)
            with contextlib.suppress(Diverges):
                yield count, estimate(self.numbers.frames(self.runs.batch), self.truth)


def _steady(
    numbers: ArrayArithmetic, runs: SchemeRuns, truth: Array
) -> Iterator[tuple[int, float]]:
    """Yield each number of sweeps with its error, until that has grown a thousandfold."""
    scheme = numbers.scheme
    stage = sweeps.steady_stage(scheme, numbers, runs.batch)
    start, first = scheme.solve(stage.load(scheme, numbers)), 0.0
    for count, (u, _) in enumerate(numbers.iterates(stage.sweep(scheme, numbers), start), 1):
        error = estimate(u, truth[0, : scheme.unknowns])
        if error > 1e3 * (first := first or error):
            return
        yield count, error


def _quickest(runs: SchemeRuns) -> tuple[float, float]:
    """Return the `SHARES` with which the probes converge soonest, or refuse if they never do."""
    if not runs.coarse.radius < 1:
        raise Unsuitable(arithmetic.NO_CONTRACTION)
    if runs.coarse.steps or not runs.coarse.drift:
        return SHARES[-1]

    def race() -> tuple[float, float] | None:
        scheme, truth = runs.coarse, runs.run(runs.coarse_cells, 0)
        best, most, enough = None, arithmetic.MOST_SWEEPS // 2, 3e-4 * abs(truth).max()
        for shares in SHARES:
            numbers = ArrayArithmetic(scheme, Chebyshev.around(scheme, *shares))
            errors = _steady(numbers, runs, truth)
            if count := next((k for k, e in itertools.islice(errors, most) if e <= enough), 0):
                best, most = shares, count - 1
        return best

    if (shares := cached_on_problem(runs.problem, (runs, SHARES), race)) is None:
        raise Unsuitable(arithmetic.NO_CONTRACTION)
    return shares


def _sweeps(plan: GridPlan) -> tuple[SweepErrors, Chebyshev, int]:
    """Choose the acceleration and the number of sweeps.

    Stopping the sweeps is an error in exact arithmetic too, so it counts as discretisation.
    """
    runs, planner, scheme = plan.runs, plan.planner, plan.scheme
    key = SweepErrors, runs, plan.levels
    settling = cached_on_problem(runs.problem, key, lambda: SweepErrors(runs, *plan.levels))
    count, error = settling.fewest(planner.allowance("gadgets") / 2)
    planner.spend("discretisation", planner.spent["discretisation"] + error, proved=False)
    if scheme.steps:
        # Shorter steps contract faster, but the error that each one leaves adds up.
        count += math.ceil(math.log(scheme.steps / plan.levels[1], 4))
    acceleration = (runs.numbers(scheme) if scheme.steps else settling.numbers).acceleration
    return settling, acceleration, round(count * (SPARE if runs.coarse.drift else 1))


def _factor_bounds(
    runs: SchemeRuns, scheme: SplitScheme, term: StencilTerm, error: float
) -> tuple[float, float]:
    """Bound a term's coefficient, less the reference's, and its operand.

    The operand is linear in the state, whose entries lie between the barriers or in the range of a
    side's data, up to the gadgets' own `error`. So a slope is at most the solution's oscillation
    over the shortest link.
    """
    stencils, operand = scheme.stencils, term.operand
    ends = [runs.barriers.extent, *(bounds(scheme.problem.slots[x]) for x in stencils.data)]
    counts = [scheme.unknowns, *(len(places.picks) for places in stencils.data.values())]
    low, high = np.repeat(np.nan_to_num(ends, posinf=0, neginf=0), counts, axis=0).T
    if stencils.grid.pinned and term.name != "reaction" and term.kind not in ("walls", "links"):
        # A link that a mask cuts short carries no more flux than its node's other links bring.
        steepest = 1 / min(line.least_step for line in stencils.grid.lines)
        operand = operand.minimum(steepest).maximum(-steepest)
    size = abs(operand @ (low + high)) / 2 + OVERSHOOT * abs(operand) @ ((high - low) / 2 + error)
    reading = READING_SLACK * abs(scheme.middle(term.name))
    return SLACK * scheme.half_range(term.name) + reading, SLACK * float(size.max())


def _gain(runs: SchemeRuns, term: StencilTerm) -> float:
    """Return how far the solution moves if each of a term's products errs by 1, at the worst sign.

    It is the stability constant for the source, times Σ|outᵀG| / ΣG for the reference's Green
    function G. That ratio is 1 for a term in the cells, and one over a length for a flux. The
    length shrinks with the square root of the diffusion.
    """
    green, coarse = runs.green, runs.coarse
    own = next((x for x in coarse.varying if x.key == term.key), None)
    spread = abs(own.out.T @ green).sum(axis=0).max() if own else abs(green).sum(axis=0).max()
    contrast = 1 if term.kind == "cells" else 1 / max(1 - coarse.relative_half_range, 1e-6)
    return runs.sensitivity("source") * spread / abs(green).sum(axis=0).max() * math.sqrt(contrast)


def _ranges(plan: GridPlan, settling: SweepErrors) -> dict[StencilTerm, tuple[float, float]]:
    """Bound the two factors of each term of an input, with a margin over what any probe reaches."""
    runs, scheme, found = plan.runs, plan.scheme, {}
    error = plan.planner.allowance("gadgets")
    for term in scheme.varying:
        if term.name in scheme.problem.inputs:
            coefficient, operand = _factor_bounds(runs, scheme, term, error)
            operand = max(operand, Margin.PROBES * settling.numbers.largest[term.key], 1e-100)
            found[term] = coefficient, plan.planner.request.headroom * operand
    return found


def branch(plan: GridPlan) -> tuple[Callable[[BatchReadings], Wire], dict[str, int]]:
    """Choose the sweeps and the gadgets, and return the branch with those counts."""
    runs, planner, scheme = plan.runs, plan.planner, plan.scheme
    if not scheme.varying and not scheme.nonlinear:
        planner.spend("gadgets", 0)
        exact = WireArithmetic(scheme, Chebyshev(1, 1, 0), 0, {}, ())
        return partial(sweeps.frames, scheme, exact), {}
    settling, acceleration, count = _sweeps(plan)
    factors, allowed = _ranges(plan, settling), planner.allowance("gadgets")
    details, error = {"sweeps": count}, 0.0
    polyline: tuple[Array, ...] = ()
    if scheme.nonlinear:
        nonlinear = replace(scheme.nonlinear, headroom=plan.planner.request.headroom)
        gain = Margin.PROBES * runs.sensitivity("source")
        share = allowed / (2 if factors else 1.01)
        given = planner.request.levels and min(2**planner.request.levels, MOST_KNOTS)
        knots = given or fewest(lambda n: gain * nonlinear.error(n), share, 2, MOST_KNOTS)
        error, polyline = gain * nonlinear.error(knots), nonlinear.polyline(knots)
        details["knots"] = knots + 1
    levels = 0
    if factors:
        gain = Margin.PROBES * sum(_gain(runs, x) * math.prod(pair) for x, pair in factors.items())
        levels = planner.request.levels or levels_for(max(allowed - error, 0) / (gain or 1))
        error, details["levels"] = error + gain * square_error(levels), levels
    planner.spend("gadgets", error, proved=False)
    gadgets = {term.key: Product(*pair, levels) for term, pair in factors.items()}
    ops = WireArithmetic(scheme, acceleration, count, gadgets, polyline)
    return partial(sweeps.frames, scheme, ops), details


CONSTRUCTION = Construction(
    "iteration",
    lambda problem: isinstance(problem, AdvectionDiffusion),
    partial(sizing.design, branch=branch, check=_quickest),
    fallback=True,
    theorem=theorems.steady_box,
)
