"""Any advection-diffusion problem, by preconditioned sweeps and time steps that are unrolled."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from branchwork.circuits.graph import Wire
from branchwork.circuits.relu.gadgets import Product, levels_for, square_error
from branchwork.construct import theorems
from branchwork.construct.design import Construction, OutOfReach, Unsuitable
from branchwork.construct.iterative import plan, ranges
from branchwork.construct.iterative.discretisation import computing, sweeps
from branchwork.construct.iterative.discretisation.computing import (
    MOST_SWEEPS,
    NO_CONTRACTION,
    Numbers,
)
from branchwork.construct.iterative.discretisation.scheme import Diverges, Readings
from branchwork.construct.iterative.discretisation.stencils import Term
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev
from branchwork.construct.iterative.discretisation.wiring import Unrolling
from branchwork.construct.iterative.plan import Plan
from branchwork.construct.iterative.survey import Survey
from branchwork.construct.planning.estimation import MARGIN, estimate, remembered
from branchwork.construct.planning.tolerance import fewest
from branchwork.numerics.arrays import Array
from branchwork.problems.equations import AdvectionDiffusion

# Shares of the flow's drift by which the spectrum may reach along and across the real axis.
SHARES = tuple(itertools.product((0.3, 0.6, 0.15, 0.0), (0.3, 0.5, 0.15, 0.0)))
SPARE = 1.2  # more sweeps than the probes need, for a flow that is slower to settle than theirs
COUNTS = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64)  # of sweeps in one stage of a time step


class Settling:
    """The error that is left after some sweeps, on a grid of the survey."""

    def __init__(self, survey: Survey, cells: int, steps: int) -> None:
        self.survey, self.truth = survey, survey.run(cells, steps)
        scheme = survey.scheme(cells, steps)
        self.numbers = survey.numbers(scheme)
        if not steps:
            self.numbers.acceleration = Chebyshev.around(scheme, *_quickest(survey))
        self._seen: list[tuple[int, float]] = []
        self._more = self._in_time() if steps else _steady(self.numbers, survey, self.truth)

    def fewest(self, allowed: float) -> tuple[int, float]:
        """The sweeps that are needed, and their error. It falls no lower than the truth's own."""
        scheme = self.numbers.scheme
        own = 1e-13 if scheme.direct else computing.settled(scheme)
        floor = 30 * own * abs(self.truth).max()
        while not self._seen or not self._seen[-1][1] <= max(allowed, floor):
            if (found := next(self._more, None)) is None:
                raise OutOfReach(f"its sweeps settle too slowly, or not at all. {_REMEDY}")
            self._seen.append(found)
        return next(found for found in self._seen if found[1] <= max(allowed, floor))

    def _in_time(self) -> Iterator[tuple[int, float]]:
        for count in COUNTS:
            # Too few sweeps can be unstable, and their operands must not set the gadgets' ranges.
            self.numbers = self.survey.numbers(self.numbers.scheme, count=count)
            with contextlib.suppress(Diverges):
                yield count, estimate(self.numbers.frames(self.survey.probes), self.truth)


_REMEDY = "Narrow the bounds of the coefficients, or use `fit`"


def _steady(numbers: Numbers, survey: Survey, truth: Array) -> Iterator[tuple[int, float]]:
    scheme = numbers.scheme
    stage = sweeps.steady_stage(scheme, numbers, survey.probes)
    start, first = scheme.solve(stage.load(scheme, numbers)), 0.0
    for count, (u, _) in enumerate(numbers.iterates(stage.sweep(scheme, numbers), start), 1):
        error = estimate(u, truth[0, : scheme.unknowns])
        if error > 1e3 * (first := first or error):
            return
        yield count, error


def _quickest(survey: Survey) -> tuple[float, float]:
    """The shares with which all the probes settle soonest on the pilot grid. Refuses if none do."""
    if not survey.pilot.radius < 1:
        raise Unsuitable(NO_CONTRACTION)
    if survey.pilot.steps or not survey.pilot.drift:
        return SHARES[-1]

    def race() -> tuple[float, float] | None:
        scheme, truth = survey.pilot, survey.run(survey.pilot_cells, 0)
        best, most, enough = None, MOST_SWEEPS // 2, 3e-4 * abs(truth).max()
        for shares in SHARES:
            errors = _steady(Numbers(scheme, Chebyshev.around(scheme, *shares)), survey, truth)
            if count := next((k for k, e in itertools.islice(errors, most) if e <= enough), 0):
                best, most = shares, count - 1
        return best

    if (shares := remembered(survey.problem, (survey, SHARES), race)) is None:
        raise Unsuitable(NO_CONTRACTION)
    return shares


def _sweeps(settled: Plan) -> tuple[Settling, Chebyshev, int]:
    """Stopping the sweeps is an error in true arithmetic, so it counts as discretisation."""
    survey, purse, scheme = settled.survey, settled.purse, settled.scheme
    key = Settling, survey, settled.rungs
    settling = remembered(survey.problem, key, lambda: Settling(survey, *settled.rungs))
    count, error = settling.fewest(purse.allowance("gadgets") / 2)
    purse.spend("discretisation", purse.spent["discretisation"] + error, proved=False)
    if scheme.steps:
        # Shorter steps contract faster, but the error that each one leaves adds up.
        count += math.ceil(math.log(scheme.steps / settled.rungs[1], 4))
    acceleration = (
        survey.numbers(scheme).acceleration if scheme.steps else settling.numbers.acceleration
    )
    return settling, acceleration, round(count * (SPARE if survey.pilot.drift else 1))


def _ranges(settled: Plan, settling: Settling) -> dict[Term, tuple[float, float]]:
    """Bounds on the two factors in each term of an input. No probe may come near the second."""
    survey, scheme, found = settled.survey, settled.scheme, {}
    error = settled.purse.allowance("gadgets")
    for term in scheme.varying:
        if term.name in scheme.problem.inputs:
            coefficient, operand = ranges.factors(survey, scheme, term, error)
            operand = max(operand, MARGIN * settling.numbers.largest[term.key], 1e-100)
            found[term] = coefficient, settled.request.headroom * operand
    return found


def branch(settled: Plan) -> tuple[Callable[[Readings], Wire], dict[str, int]]:
    survey, purse, scheme = settled.survey, settled.purse, settled.scheme
    if not scheme.varying and not scheme.bend:
        purse.spend("gadgets", 0)
        exact = Unrolling(scheme, Chebyshev(1, 1, 0), 0, {}, ())
        return partial(sweeps.frames, scheme, exact), {}
    settling, acceleration, count = _sweeps(settled)
    factors, allowed = _ranges(settled, settling), purse.allowance("gadgets")
    details, error = {"sweeps": count}, 0.0
    polyline: tuple[Array, ...] = ()
    if scheme.bend:
        bend = replace(scheme.bend, headroom=settled.request.headroom)
        gain = MARGIN * survey.sensitivity("source")
        share = allowed / (2 if factors else 1.01)
        levels = settled.request.levels
        knots = (
            2 ** min(levels, 14)
            if levels
            else fewest(lambda n: gain * bend.error(n), share, 2, 2**14)
        )
        error, polyline = gain * bend.error(knots), bend.polyline(knots)
        details["knots"] = knots + 1
    levels = 0
    if factors:
        gain = MARGIN * sum(ranges.gain(survey, x) * math.prod(pair) for x, pair in factors.items())
        levels = settled.request.levels or levels_for(max(allowed - error, 0) / (gain or 1))
        error, details["levels"] = error + gain * square_error(levels), levels
    purse.spend("gadgets", error, proved=False)
    gadgets = {term.key: Product(*pair, levels) for term, pair in factors.items()}
    ops = Unrolling(scheme, acceleration, count, gadgets, polyline)
    return partial(sweeps.frames, scheme, ops), details


CONSTRUCTION = Construction(
    "iteration",
    lambda problem: isinstance(problem, AdvectionDiffusion),
    partial(plan.design, branch=branch, vet=_quickest),
    fallback=True,
    theorem=theorems.planar,
)
