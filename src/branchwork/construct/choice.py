"""The smallest valid design for a request, or a refusal that says what would work."""

import math
import time
from dataclasses import replace

from branchwork.construct import burgers, iterative, operators, steady
from branchwork.construct.design import Construction, Design, OutOfReach, Request, Unsuitable
from branchwork.construct.planning.planner import require_evaluable
from branchwork.errors import BranchworkError, unknown
from branchwork.runtime import progress

FAMILIES = burgers, operators, steady, iterative
CONSTRUCTIONS = tuple(one for family in FAMILIES for one in family.CONSTRUCTIONS)
PATIENCE = 4.0  # CPU seconds from the start of a choice, after which a refusal's advice stays rough
LATER = 0.1  # of the last time: the start that is suggested for an output which holds t = 0


def candidates(request: Request, method: str) -> list[Construction]:
    """Return the constructions that `method` stands for, and that take the request's options."""
    problem = request.problem
    if not problem.inputs:
        raise BranchworkError(
            "The problem has no Input, so there is no operator to build. Make a slot an Input, "
            "such as initial=bw.Input(-1, 1, slope=2), or use `solve`."
        )
    found = [one for one in CONSTRUCTIONS if one.applies(problem)]
    if not found:
        raise BranchworkError(
            f"No construction covers this {problem.equation} problem with the inputs "
            f"{', '.join(problem.inputs)}. Use `fit`, which takes any problem."
        )
    papers = [one for one in found if one.paper and not one.by_name]
    groups = {"auto": [one for one in found if not one.by_name], "paper": papers}
    groups |= {one.name: [other for other in found if other.name == one.name] for one in found}
    if not (found := groups.get(method, [])):
        raise unknown("method for this problem:", method, filter(groups.get, groups))
    if request.trunk is not None:
        trunks = dict.fromkeys(trunk for one in found for trunk in one.trunks)
        if not (found := [one for one in found if request.trunk in one.trunks]):
            raise unknown("trunk for this method:", request.trunk, trunks)
    if request.paths is not None and not (found := [one for one in found if one.sampled]):
        raise BranchworkError(
            "`paths` is for the Monte Carlo methods of forced Burgers. Leave it out."
        )
    return found


def choose(request: Request, method: str, refuse: bool = True) -> list[tuple[str, Design]]:
    """Return the valid designs by name, best first: by size, among those that are accurate enough.

    If there is none, `refuse` raises an error with advice, which takes a search to find.
    """
    found, deadline = candidates(request, method), time.process_time() + PATIENCE
    designs, refusals = _attempt(request, found)
    if refuse and not designs:
        reasons = "".join(f"\n  {name}: {error}." for name, error in refusals.items())
        hopeful = [one for one in found if isinstance(refusals[one.name], OutOfReach)]
        advice = _later_start(request, hopeful) + _looser(request, hopeful, deadline)
        raise BranchworkError(f"Cannot build this network.{reasons}{advice}")
    # Sizes compare only at like accuracy, which fixed m and p do not ensure.
    enough = request.tol or 1.5 * min((x.budget.total for x in designs.values()), default=0)
    return sorted(designs.items(), key=lambda x: (x[1].budget.total > enough, x[1].size))


def _attempt(
    request: Request, constructions: list[Construction]
) -> tuple[dict[str, Design], dict[str, Unsuitable]]:
    """Try special constructions, then fallbacks, then the paper's, until one rank succeeds."""
    designs: dict[str, Design] = {}
    refusals, rank = {}, None
    for one in sorted(constructions, key=lambda one: (one.paper, one.fallback)):
        if designs and (request.first_feasible or rank != (one.paper, one.fallback)):
            break
        rank = one.paper, one.fallback
        progress.report("Choosing sizes")
        try:
            designs[one.name] = require_evaluable(request, one.design(request))
        except Unsuitable as error:
            refusals[one.name] = error
    return designs, refusals


def _works(request: Request, constructions: list[Construction]) -> bool:
    """Tell whether any is valid. The paper's are the slowest to size, and reach no farther."""
    others = [one for one in constructions if not one.paper]
    return bool(_attempt(replace(request, first_feasible=True), others or constructions)[0])


def _later_start(request: Request, constructions: list[Construction]) -> str:
    """Suggest a span of time that can be built, if the first instants are what cannot."""
    problem = request.problem
    if not constructions or not isinstance(problem.time, tuple) or problem.time[0]:
        return ""
    later = replace(problem, time=(LATER * problem.end, problem.end))  # type: ignore[call-arg,operator]
    if not _works(replace(request, problem=later), constructions):
        return ""
    start, end = later.time
    return f"\nAn output that starts after t = 0 can be built: give time=({start:g}, {end:g})."


def _looser(request: Request, hopeful: list[Construction], deadline: float) -> str:
    """Name the best tolerance that can be met: within a quarter, if there is time to find that."""
    if request.tol is None or not hopeful:
        return ""

    def met(tol: float) -> bool:
        return _works(replace(request, tol=tol), hopeful)

    missed = request.tol  # Most tolerances are missed narrowly, so the first step is short.
    while not met(best := missed * (3 if missed == request.tol else 100)):
        missed = best
        if missed > 1e8 * max(request.tol, 1):
            return "\nNo tolerance can be met. Narrow the bounds of the inputs, or use `fit`."
    while best > 1.25 * missed and time.process_time() < deadline:
        middle = math.sqrt(missed * best)
        missed, best = (missed, middle) if met(middle) else (middle, best)
    which = "The best" if best <= 1.25 * missed else "A"
    unit = 10 ** (math.floor(math.log10(best)) - 1)
    return f"\n{which} tolerance that can be met is about {math.ceil(best / unit) * unit:.1e}."
