"""From a scheme with one resolution to a design, whose budget is estimated on probes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from branchwork.circuits import direct
from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import MOST_LEVELS
from branchwork.circuits.graph import Wire, wire
from branchwork.construct import theorems
from branchwork.construct.burgers.case import (
    BurgersCase,
    initial_names,
    is_rough,
    output_lines,
    starts_at_zero,
)
from branchwork.construct.burgers.estimated.sensors import hidden_error, settle_sensors
from branchwork.construct.burgers.estimated.solutions import SolvedProbes
from branchwork.construct.burgers.potentials import tabulated
from branchwork.construct.design import (
    Construction,
    Design,
    OutOfReach,
    Request,
    Sweeps,
    Unsuitable,
)
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.estimation import RefinementEstimate, estimate, from_refinement
from branchwork.construct.planning.planner import (
    MOST,
    ErrorFunction,
    Nodal,
    Planner,
    Readings,
    fewest,
    traced,
)
from branchwork.construct.scans import sampled
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.runtime import progress

SHARES = {"trunk": 0.45, "sensors": 0.35, "discretisation": 0.15, "gadgets": 0.05}
PAPER_SHARES = {"trunk": 0.2, "sensors": 0.1, "discretisation": 0.68, "gadgets": 0.02}
ROUGH_SHARES = {"trunk": 0.25, "sensors": 0.62, "discretisation": 0.1, "gadgets": 0.03}
DEFAULT_PATHS = 1024
MOST_OUTPUTS = 2**24


class SchemeBranch(NamedTuple):
    """A scheme's network. `nodal` gives (outputs,) values, or (outputs, 2) in 2D.

    Its gadgets move them by at most `error`. A `costly` one can be counted, but its weights would
    take too long to compute.
    """

    nodal: Nodal
    error: float
    details: dict[str, Any]
    costly: bool = False


@dataclass(frozen=True)
class BurgersScheme:
    """A family of networks with one resolution n, which counts cells, time steps or paths.

    `branch(case, n, levels)` errs as n^−order, and works from n = `least(case)`. Its error is
    measured at `doublings` values of n from `start(case)`, and is extrapolated beyond them.
    """

    name: str
    branch: Callable[[BurgersCase, int, int], SchemeBranch]
    order: float
    least: Callable[[BurgersCase], int]
    start: Callable[[BurgersCase], int]
    doublings: int = 4
    paper: bool = False
    sweeps: Sweeps = field(default_factory=Sweeps)
    theorem: Callable[[Problem], theorems.Theorem] = theorems.burgers
    most: Callable[[BurgersCase], int] = lambda _: MOST  # the n that is not passed unasked
    # The width in x of the inner grid's cells.
    step: Callable[[BurgersCase, int], float] = lambda x, n: max(a.length for a in x.space) / n

    def construction(self, applies: Callable[[Problem], bool]) -> Construction:
        """Return its construction, which is tried only where none with a proved budget is valid."""
        more: Any = {"fallback": True, "theorem": self.theorem, "sweeps": self.sweeps}
        return Construction(self.name, applies, partial(design, self), self.paper, **more)


def design(scheme: BurgersScheme, request: Request) -> Design:
    """Settle the trunk, the sensors, the scheme's resolution and the gadgets, in that order."""
    problem, solved = request.problem, SolvedProbes.of(request.problem)
    shares = ROUGH_SHARES if any(map(is_rough, solved.case.inputs.values())) else SHARES
    planner = Planner(request, PAPER_SHARES if scheme.paper else shares)
    scheme.branch(solved.case, scheme.start(solved.case), MOST_LEVELS)  # may refuse before solving
    span = 2 * solved.case.reach  # the outputs are clipped, so no part errs by more

    def trunk_error(count: int) -> float:
        return min(solved.trunk_error(solved.counts(count)), span)

    most = min(MOST ** len(solved.lines), MOST_OUTPUTS)
    p = planner.choose_trunk(trunk_error, most=most, proved=False)
    lines = output_lines(problem, solved.counts(p))
    case = BurgersCase.on(problem, solved.case.inputs, lines)
    case = replace(case, inputs=settle_sensors(case, solved, planner))
    refinement = _refinement(scheme, solved, case)

    def error(n: int) -> float:
        if scheme.sweeps.paths:  # Sobol's points are best in powers of 2.
            return min(refinement.error(2 ** (n.bit_length() - 1)), span)
        return min(refinement.error(n) + hidden_error(case, scheme.step(case, n)), span)

    n = _settle_resolution(scheme, case, planner, error)
    levels = planner.choose_levels(lambda k: scheme.branch(case, n, k).error, proved=False)
    branch = scheme.branch(case, n, levels)
    if branch.costly and not request.counting:
        raise OutOfReach(f"the weights of an inner grid of {n} cells take too long to compute")
    details = branch.details | {"levels": levels}
    return planner.design(partial(_with_start, case, branch.nodal), case.inputs, lines, details)


def _settle_resolution(
    scheme: BurgersScheme, case: BurgersCase, planner: Planner, error: ErrorFunction
) -> int:
    """Return n. It is the paths, or follows m in the paper and where the sensors are the user's."""
    request, least, dimension = planner.request, scheme.least(case), case.problem.dimension
    if scheme.sweeps.paths:
        n = request.paths or (None if planner.tol else DEFAULT_PATHS)
        if n and planner.tol and error(n) >= planner.tol - sum(planner.spent.values()):
            enough = fewest(error, planner.allowance("discretisation"), n)
            raise OutOfReach(
                f"the sampling error of {n} paths is {error(n):.2g}. It needs {enough} paths, a "
                "looser tolerance, or m and p in its place"
            )
    else:
        m = request.given_m if scheme.paper and not request.own_sensors else request.given_cells
        if (n := m and round(m ** (1 / dimension))) and n < least:
            raise OutOfReach(f"its grid is too coarse. It needs m = {least**dimension} or more")
    most = MOST if planner.tol else max(scheme.most(case), least)
    return planner.choose("discretisation", error, n, least, most, proved=False)


def _refinement(
    scheme: BurgersScheme, solved: SolvedProbes, case: BurgersCase
) -> RefinementEstimate:
    """Estimate the scheme's error from how the probes' outputs change when n is doubled."""
    start, order, sampled = scheme.start(case), scheme.order, scheme.sweeps.paths
    most = 31 if sampled or solved.lines[1:] else 255  # the outputs compared along each axis
    lines = output_lines(case.problem, (*(min(len(x.nodes), most) for x in solved.lines), 2))
    times = np.unique(case.times[[0, len(case.times) // 2, -1]])
    coarse = replace(solved.case, places=lines[: len(case.places)], times=times)

    def outputs(n: int) -> Array:
        key = scheme, times.tobytes(), n
        return cached_on_problem(case.problem, key, lambda: _outputs(scheme, solved, coarse, n))

    def measure(n: int) -> float:
        if n < start:
            error = measure(start) * (start / n) ** order
            if sampled or scheme.paper:
                return error
            # The order may not hold yet on so coarse a grid.
            return max(error, estimate(outputs(n), outputs(2 * start)))
        if sampled:  # Random errors add as squares.
            return math.sqrt(2) * estimate(outputs(n), outputs(2 * n))
        return from_refinement(outputs(n), outputs(2 * n), order=order)

    return RefinementEstimate(measure, start, start << scheme.doublings - 1, order, observed=False)


def _outputs(scheme: BurgersScheme, solved: SolvedProbes, case: BurgersCase, n: int) -> Array:
    """Return the (probes, outputs[, 2]) values of the scheme in true arithmetic."""
    progress.report("Estimating the error")
    branch = scheme.branch(case, n, MOST_LEVELS)
    graph = traced(branch.nodal, case.inputs)
    if branch.costly or graph.peak > MOST_OUTPUTS:
        raise Unsuitable("estimating its error takes too fine a grid. It needs a larger viscosity")
    samples = zip(*solved.probes.values.values(), strict=True)
    return np.array([direct.values(graph, one)[0] for one in samples])


def _with_start(case: BurgersCase, nodal: Nodal, readings: Readings) -> Wire:
    """Clip the outputs to their range, after the initial values if they start at t = 0."""
    values = nodal(readings)
    if starts_at_zero(case.problem):
        first = [_initially(case, readings, name) for name in initial_names(case.problem)]
        later = values.reshape(-1, len(case.times), len(first))
        values = rec.concatenate([rec.stack(first, -1), later], 1).reshape(-1, *values.shape[1:])
    return rec.clip(values, *case.ranges.squeeze().T)


def _initially(case: BurgersCase, readings: Readings, name: str) -> Wire:
    if name not in readings:
        return wire(case.problem.slots[name](x=case.places[0].nodes[:, None]))
    lines, values = tabulated(case, readings, name)
    for axis, (line, place) in enumerate(zip(lines, case.places, strict=True)):
        values = sampled(line, place.nodes, values, axis)
    return values.reshape(-1, 1)
