"""Linear and affine operators (Theorem 3.5): the branch is one matrix, from the solver."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire
from branchwork.circuits.network import Network
from branchwork.circuits.relu.gadgets import UNIT, Cos
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design, OutOfReach, Request, Sweeps
from branchwork.construct.operators.expansions import Hats
from branchwork.construct.operators.responses import Responses, data_slots
from branchwork.construct.operators.simulator import expected_calls
from branchwork.construct.operators.sizing import LOOSE, Plan, Search, pilot, waves_are_slow
from branchwork.construct.planning.estimation import MARGIN
from branchwork.construct.planning.tolerance import UNASKED, ToleranceSplit
from branchwork.problems.base import Problem

FINEST = {1: 1e-11, 2: 1e-5}  # the best accuracy asked of the solver, by the dimension


def is_linear(problem: Problem) -> bool:
    return set(problem.inputs) <= set(data_slots(problem))


def design(request: Request, trunk: str | None = None) -> Design:
    search, trunk = _search(request), trunk or request.trunk
    if trunk is None:
        trunk, plan = _smallest(search)
    else:
        plan = search.piloted(trunk)
    plan, solver_error = _sharpened(search, plan)
    known, purse = plan.known, ToleranceSplit(request.tol, {"gadgets": 1})
    own = all(found.interpolant for found in plan.inputs.values())
    purse.spend("sensors", plan.sensor_error, proved=own)
    purse.spend("trunk", known.trunk_error, proved=False)
    purse.spend("discretisation", solver_error, proved=False)
    network, matrices = _trunk(request, known, purse), known.matrices

    def branch(*readings: Wire) -> Wire:
        # Where only the pilot was solved for, the matrices are counted and never made.
        terms = [
            x.reshape(-1)
            @ Deferred((x.size, known.expansion.p), partial(matrices.__getitem__, name))
            for name, x in zip(plan.inputs, readings, strict=True)
        ]
        return sum(terms[1:], terms[0] + known.offset)

    graph = rec.trace(branch, *(found.shape for found in plan.inputs.values()))
    budget = purse.budget()
    if pinned := [name for name, found in plan.inputs.items() if found.pinned]:
        budget = replace(budget, note=f"{' and '.join(pinned)} must meet the data next to it.")
    sensors = (*plan.inputs.values(), *pilot(request.problem).inputs.values())
    calls = expected_calls(request.problem, sum(math.prod(found.shape) for found in sensors))
    details = {"trunk": trunk} | calls
    return Design(graph, network, known.expansion.lines, dict(plan.inputs), budget, details)


def _search(request: Request) -> Search:
    """In 2D the solver is slow to sharpen a narrow response, whose errors hardly add up."""
    if request.problem.dimension == 2:
        return Search(request, LOOSE)
    wanted = request.tol / pilot(request.problem).size / 3 if request.tol else 1e-6
    return Search(request, float(np.clip(wanted, FINEST[1], LOOSE)))


def _smallest(search: Search) -> tuple[str, Plan]:
    """Hats, or tapered waves if the tolerance needs so few that they outweigh their gadgets."""
    request = search.request
    if not request.tol or request.p or request.hasty or waves_are_slow(request.problem):
        return "hat", search.piloted("hat")
    try:
        hats = search.piloted("hat")
    except OutOfReach:
        with suppress(OutOfReach):
            return "fourier", search.piloted("fourier")
        raise
    with suppress(OutOfReach):
        return "fourier", search.piloted("fourier", hats.size)
    return "hat", hats


def _sharpened(search: Search, plan: Plan) -> tuple[Plan, float]:
    """The plan confirmed with responses that are accurate enough, and the error that they keep."""
    request = search.request
    while True:
        plan = search.confirmed(plan)
        if search.spares_calls:
            return plan, 0.0  # The pilot has shown that the function is linear.
        allowed = 0.98 * request.tol - plan.error if request.tol else UNASKED * plan.error
        wanted = float(
            np.clip(allowed / plan.known.size / 6, FINEST[request.problem.dimension], LOOSE)
        )
        most = (request.tol - plan.error) / MARGIN if request.tol else math.inf
        error = MARGIN * plan.known.mismatch(wanted, most)
        if error <= allowed or search.accuracy <= wanted or request.problem.simulated:
            return plan, error
        search = replace(search, accuracy=max(search.accuracy / 30, wanted))


def _trunk(request: Request, known: Responses, purse: ToleranceSplit) -> Network:
    expansion = known.expansion
    if isinstance(expansion, Hats):
        return expansion.trunk()
    if request.levels:
        cos = Cos(expansion.largest_angle, max(request.levels // 2, 2), request.levels)
    else:
        allowed = 0.99 * purse.allowance("gadgets") / (known.weight or 1)
        cos = Cos.within(expansion.largest_angle, allowed + UNIT)
    purse.spend("gadgets", known.weight * cos.error, proved=False)
    return expansion.trunk(cos)


CONSTRUCTIONS = (
    Construction(
        "linear",
        is_linear,
        design,
        trunks=("hat", "fourier"),
        theorem=theorems.linear,
        sweeps=Sweeps("matrix"),
    ),
    Construction(
        "bochner-riesz",
        is_linear,
        partial(design, trunk="bochner-riesz"),
        paper=True,
        trunks=("bochner-riesz",),
        theorem=theorems.linear,
        sweeps=Sweeps("matrix"),
    ),
)
