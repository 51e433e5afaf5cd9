"""The "sherman-morrison" network of the paper's Theorems 2.8, 4.13 and 4.14, and of Remark 2.9.

It solves steady problems in 2D and 3D. It holds the whole inverse T of the scheme's matrix, and
brings in the coefficients one row wₖ at a time:

    T ← T − (T·eₖ)(wₖᵀT)/(1 + wₖᵀT·eₖ).

A diffusion a that is an input is first divided out, which leaves the flow −∇a/a and the source f/a
(Section 4.8). The paper calls this its "blessed" network.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import SLACK, Product, Quotient
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design, Request, Sweeps, Unsuitable
from branchwork.construct.iterative import sizing
from branchwork.construct.iterative.discretisation import sweeps
from branchwork.construct.iterative.discretisation.arithmetic import WireOperations
from branchwork.construct.iterative.discretisation.rows import RemainderRows, remainder_rows
from branchwork.construct.iterative.discretisation.scheme import BatchReadings, SplitScheme, bounds
from branchwork.construct.iterative.runs import SchemeRuns
from branchwork.construct.iterative.sizing import GridPlan
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.estimation import Margin
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.problems.equations import AdvectionDiffusion
from branchwork.problems.scales import jumps

STUDIED_CELLS = ((4, 6, 8, 12, 16), ())  # along an axis, in a study: the size grows as cells⁶
MOST_GROWTH = 100  # the error of its gadgets rises with the fourth power of this


def applies(problem: Problem) -> bool:
    """Tell whether the problem is steady, linear and not 1D, with a coefficient as an input."""
    if not isinstance(problem, AdvectionDiffusion) or problem.dimension == 1 or problem.end:
        return False
    moving = () if problem.conservative else problem.velocities
    coefficients = problem.inputs.keys() - {"source"}
    return (
        problem.nonlinearity is None
        and bool(coefficients)
        and coefficients <= {"diffusion", "reaction", *moving}
    )


def peclet(problem: Problem, cells: int) -> float:
    """Return the largest cell Péclet number, speed × step / (2 × diffusion), on an even grid."""
    speeds = (max(map(abs, bounds(problem.slots[name]))) for name in problem.velocities)
    crossing = max(speed * axis.length for speed, axis in zip(speeds, problem.space, strict=True))
    return crossing / (2 * cells * bounds(problem.slots["diffusion"])[0])


class UpdateGadgets(NamedTuple):
    """The products and quotients of one Sherman–Morrison update."""

    weigh: Product  # wᵀT
    reciprocal: Quotient  # 1/(1 + wᵀTe)
    scale: Product  # those two together
    update: Product  # of T
    apply: Product  # T times the load
    divide_row: Quotient  # by the row's diffusion
    divide_load: Quotient


@dataclass(frozen=True)
class UpdateRanges:
    """Bounds on the numbers in an update, from which its gadgets are sized.

    `entry` bounds an entry of T, `weight` one of wₖ, and `row` Σ|wₖ|. `load` bounds the right-hand
    side, as (unknowns,).
    """

    entry: float
    weight: float
    row: float
    spread: float  # a denominator lies between its inverse and itself
    load: Array
    relative: float  # the diffusion lies within this share of the reference's

    def gadgets(self, levels: int) -> UpdateGadgets:
        """Return the gadgets for these ranges, with so many sawtooth levels."""
        reach, load = self.row * self.entry, self.load.max() or 1.0
        divisors = (1 - self.relative) / SLACK, (1 + self.relative) * SLACK
        return UpdateGadgets(
            Product(self.weight, self.entry, levels),
            Quotient.at(1 / self.spread, self.spread, self.spread, levels),
            Product(reach, SLACK * self.spread, levels),
            Product(self.entry, SLACK * reach * self.spread, levels),
            Product(self.entry, SLACK * load, levels),
            Quotient.at(*divisors, self.weight, levels),
            Quotient.at(*divisors, load, levels),
        )

    def error(self, levels: int, width: int) -> float:
        """Return the gadgets' error in the solution, for rows of `width` weights.

        It is taken to first order: every update moves each entry of T, and the load weighs those.
        """
        each, reach = self.gadgets(levels), self.row * self.entry
        summed, applied = width * each.weigh.error, each.apply.error
        if self.relative:
            summed += width * self.entry * each.divide_row.error
            applied += self.entry * each.divide_load.error
        row = summed * self.spread * (1 + reach * self.spread) + reach * each.reciprocal.error
        stage = self.entry * (row + each.scale.error) + each.update.error
        return len(self.load) * (stage * self.load.sum() + applied)


def _ranges(plan: GridPlan, rows: RemainderRows) -> UpdateRanges:
    """Estimate the ranges. T's is the reference's, times how much more the probes respond."""
    scheme, problem = plan.scheme, plan.scheme.problem
    point = np.arange(scheme.unknowns) == scheme.solve(np.ones(scheme.unknowns)).argmax()
    relative = scheme.relative_half_range
    contrast = (1 + relative) / (1 - relative)
    entry = Margin.PROBES * max(_growth(plan.runs), contrast) * scheme.solve(point * 1.0).max()
    entry *= plan.planner.request.headroom
    cell = peclet(problem, plan.cells) * any(map(scheme.half_range, problem.velocities))
    spread = contrast * (1 + cell) / (1 - cell) * (1 + scheme.half_range("reaction") * entry)

    sides = _sides(scheme)
    load = max(map(abs, bounds(problem.slots["source"]))) + abs(scheme.lift @ sides)
    for term in scheme.varying:
        given = term.operand[:, scheme.unknowns :] @ sides
        load += scheme.half_range(term.name) * abs(term.out) @ abs(given)
    weights, load = SLACK * rows.largest / (1 - relative), load / (1 - relative)
    weight, row = (x.max() or 1.0 for x in (weights, weights.sum(axis=1)))
    return UpdateRanges(entry, weight, row, SLACK * spread, load, relative)


def _sides(scheme: SplitScheme) -> Array:
    """Return the (entries, 1) boundary data, which no input changes here."""
    data = scheme.stencils.data.items()
    known = (places.known(scheme.problem, side, scheme.stages)[0] for side, places in data)
    return np.concatenate([np.zeros((0, 1)), *known])


def _growth(runs: SchemeRuns) -> float:
    """Return the largest response of a probe to a unit source, over that of the reference."""

    def measure() -> float:
        scheme = runs.coarse
        numbers = runs.numbers(scheme)
        stage = sweeps.steady_stage(scheme, numbers, runs.batch)
        unit = sweeps.StageData(np.ones((scheme.unknowns, 1)), 0 * stage.sides, stage.coefficients)
        return abs(numbers.directly(unit)).max() / abs(scheme.solve(unit.source)).max()

    return cached_on_problem(runs.problem, _growth, measure)


def _require_mild(runs: SchemeRuns) -> None:
    if not (growth := _growth(runs)) < MOST_GROWTH:
        raise Unsuitable(
            f"some inputs raise the solution {growth:.2g} times, and beyond {MOST_GROWTH} its "
            "gadgets need ranges that float64 cannot hold. Narrow the bounds"
        )


def branch(plan: GridPlan) -> tuple[Callable[[BatchReadings], Wire], dict[str, int]]:
    """Choose the gadgets' levels, and return the branch with its counts."""
    scheme, count, problem = plan.scheme, plan.scheme.unknowns, plan.scheme.problem
    if (cell := peclet(problem, plan.cells)) >= 1:
        needed = (math.floor(cell * plan.cells) + 2) ** problem.dimension
        raise Unsuitable(
            f"its cell Péclet number is {cell:.2g}, and must be below 1. It needs m = {needed} or "
            'more; "iteration" has no such limit'
        )
    rows = remainder_rows(scheme)
    ranges, width = _ranges(plan, rows), rows.columns.shape[1]
    levels = plan.planner.choose_levels(lambda n: ranges.error(n, width), proved=False)
    each = ranges.gadgets(levels)

    def stage(inverse: Wire, weights: Wire, columns: Wire, k: Wire) -> Wire:
        row = each.weigh(weights[:, None], inverse[columns]).sum(0)
        return inverse - each.update(inverse[:, k], each.scale(row, each.reciprocal(1, 1 + row[k])))

    def states(readings: BatchReadings) -> Wire:
        ops, sides = WireOperations(), _sides(scheme)
        data = sweeps.steady_stage(scheme, ops, readings)
        load = data.source - scheme.lift @ sides
        for term, coefficient in zip(scheme.varying, data.coefficients, strict=True):
            if (given := term.operand[:, count:] @ sides).any():
                load = load - ops.along(term.out, coefficient * given)
        coefficients = rec.concatenate(data.coefficients)
        weights = rec.along(rows.weights, coefficients).reshape(count, width)
        if ranges.relative:
            diffusion = 1 + rec.along(rows.excess, coefficients)
            weights, load = each.divide_row(weights, diffusion), each.divide_load(load, diffusion)
        start = Deferred((count, count), lambda: scheme.solve(np.eye(count)))
        (inverse,) = rec.loop(stage, [start], (weights, rows.columns, np.arange(count)[:, None]))
        if isinstance(load, Wire):
            return data.state(ops, each.apply(inverse, load[:, 0]).sum()[:, None])[None]
        return data.state(ops, inverse @ load)[None]

    return states, {"stages": count, "levels": levels}


def design(request: Request) -> Design:
    """Design the network on an even grid, or refuse a problem outside the theorems' conditions."""
    problem = request.problem
    if bounds(problem.slots["reaction"])[0] < 0:
        raise Unsuitable('it needs a reaction of at least 0; "iteration" takes a negative one')
    if "diffusion" in problem.inputs and any(len(jumps(problem, x)) for x in problem.space):
        raise Unsuitable('it needs a diffusion with no jumps; "iteration" takes those')
    if all(spec.low == spec.high for name, spec in problem.inputs.items() if name != "source"):
        raise Unsuitable('it needs a coefficient with `low` below `high`; "iteration" takes any')
    needed = peclet(problem, 1) / 0.8
    most = 128 if problem.dimension == 2 else 32
    if request.tol and needed > most:
        raise Unsuitable(
            f"a cell Péclet number below 1 takes {needed:.0f} cells along each axis, too many for "
            'it. "iteration" has no such limit'
        )
    return sizing.design(
        request, branch, _require_mild, even=True, least=max(4, math.ceil(min(needed, most)))
    )


CONSTRUCTION = Construction(
    "sherman-morrison",
    applies,
    design,
    paper=True,
    theorem=theorems.steady_box,
    sweeps=Sweeps("scheme", STUDIED_CELLS, STUDIED_CELLS),
)
