"""Linear and affine operators (Theorem 3.5): the branch is one matrix, from the solver."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from branchwork.circuits.gadgets import UNIT, Cos
from branchwork.circuits.graph import Deferred, Wire
from branchwork.circuits.network import Network
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design, OutOfReach, Request, Sweeps
from branchwork.construct.operators.expansions import WaveExpansion
from branchwork.construct.operators.responses import data_slots
from branchwork.construct.operators.simulator import expected_calls
from branchwork.construct.operators.sizing import (
    LOOSE,
    LinearPlan,
    LinearSearch,
    coarse_responses,
    waves_are_slow,
)
from branchwork.construct.planning.estimation import Margin
from branchwork.construct.planning.planner import UNASKED, Planner, Readings
from branchwork.problems.base import Problem

FINEST = {1: 1e-11, 2: 1e-5}  # the best accuracy asked of the solver, by the dimension


def is_linear(problem: Problem) -> bool:
    """Tell whether the output is an affine function of all the problem's inputs together.

    In 3D a response to each sensor takes too long, and "iteration" is exact for such inputs.
    """
    return problem.dimension < 3 and set(problem.inputs) <= set(data_slots(problem))


def design(request: Request, trunk: str | None = None) -> Design:
    """Design the network readings ↦ offset + Σ readings·matrix, with hats or waves as its trunk.

    A row of a matrix holds the trunk's coefficients of the solver's response to one sensor.
    """
    search, trunk = _search(request), trunk or request.trunk
    if trunk is None:
        trunk, plan = _smallest(search)
    else:
        plan = search.planned(trunk)
    plan, solver_error = _sharpened(search, plan)
    known, planner = plan.known, Planner(request, {"gadgets": 1})
    own = all(found.interpolant for found in plan.inputs.values())
    planner.spend("sensors", plan.sensor_error, proved=own)
    planner.spend("trunk", known.trunk_error, proved=False)
    planner.spend("discretisation", solver_error, proved=False)
    network, (offset, matrices, _) = None, known.expanded
    if isinstance(known.expansion, WaveExpansion):  # Hats are exact.
        network = wave_trunk(known.expansion, known.weight, planner, request.levels)

    def branch(readings: Readings) -> Wire:
        # Where only the coarse sensors were solved for, the matrices are counted and never made.
        terms = [
            x.reshape(-1)
            @ Deferred((x.size, known.expansion.p), partial(matrices.__getitem__, name))
            for name, x in readings.items()
        ]
        return sum(terms[1:], terms[0] + offset)

    pinned = " and ".join(name for name, found in plan.inputs.items() if found.pinned)
    note = pinned and f"{pinned} must meet the data next to it."
    sensors = (*plan.inputs.values(), *coarse_responses(request.problem).inputs.values())
    calls = expected_calls(request.problem, sum(math.prod(found.shape) for found in sensors))
    lines, details = known.expansion.lines, {"trunk": trunk} | calls
    return planner.design(branch, plan.inputs, lines, details, network, note=note)


def _search(request: Request) -> LinearSearch:
    """Choose the solver's first accuracy.

    In 2D it is loose: the solver is slow to sharpen a narrow response, whose errors hardly add up.
    """
    if request.problem.dimension > 1:
        return LinearSearch(request, LOOSE)
    wanted = request.tol / coarse_responses(request.problem).size / 3 if request.tol else 1e-6
    return LinearSearch(request, float(np.clip(wanted, FINEST[1], LOOSE)))


def _smallest(search: LinearSearch) -> tuple[str, LinearPlan]:
    """Plan with hats, or with tapered waves if those make the smaller network."""
    request = search.request
    if not request.tol or request.p or request.first_feasible or waves_are_slow(request.problem):
        return "hat", search.planned("hat")
    try:
        hats = search.planned("hat")
    except OutOfReach:
        with suppress(OutOfReach):
            return "fourier", search.planned("fourier")
        raise
    with suppress(OutOfReach):
        return "fourier", search.planned("fourier", hats.size)
    return "hat", hats


def _sharpened(search: LinearSearch, plan: LinearPlan) -> tuple[LinearPlan, float]:
    """Confirm the plan with responses that are accurate enough, and return their error too."""
    request = search.request
    while True:
        plan = search.confirmed(plan)
        if search.spares_calls:
            return plan, 0.0  # The coarse responses have shown that the function is linear.
        allowed = 0.98 * request.tol - plan.error if request.tol else UNASKED * plan.error
        finest = FINEST[min(request.problem.dimension, 2)]
        wanted = float(np.clip(allowed / plan.known.size / 6, finest, LOOSE))
        most = (request.tol - plan.error) / Margin.PROBES if request.tol else math.inf
        error = Margin.PROBES * plan.known.mismatch(wanted, most)
        if error <= allowed or search.accuracy <= wanted or request.problem.simulated:
            return plan, error
        search = replace(search, accuracy=max(search.accuracy / 30, wanted))


def wave_trunk(
    expansion: WaveExpansion, weight: float, planner: Planner, levels: int | None = None
) -> Network:
    """Return the trunk of waves, and spend its gadgets' error, for Σ|coefficients| ≤ `weight`."""
    if levels:
        cos = Cos(expansion.largest_angle, max(levels // 2, 2), levels)
    else:
        allowed = 0.99 * planner.allowance("gadgets") / (weight or 1)
        cos = Cos.within(expansion.largest_angle, allowed + UNIT)
    planner.spend("gadgets", weight * cos.error, proved=False)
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
