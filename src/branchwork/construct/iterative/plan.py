"""From a request to sensors, a grid, time steps and a trunk, which all these networks share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.construct.design import Design, OutOfReach, Request, Unsuitable
from branchwork.construct.iterative import search, sensors, trials
from branchwork.construct.iterative.discretisation import sweeps
from branchwork.construct.iterative.discretisation.scheme import Readings, Scheme
from branchwork.construct.iterative.discretisation.spacing import interpolating
from branchwork.construct.iterative.discretisation.wiring import Wiring
from branchwork.construct.iterative.errors import Errors
from branchwork.construct.iterative.survey import Survey
from branchwork.construct.planning.tolerance import MOST, ToleranceSplit
from branchwork.model.trunks import nodal as trunks
from branchwork.numerics.interpolation import Line
from branchwork.solvers.solve import single_threaded

SHARES = {"sensors": 0.2, "discretisation": 0.4, "trunk": 0.3, "gadgets": 0.1}
NOTABLE_GROWTH = 20  # the magnification of errors from which a refusal names it
ROUNDING = 1e-9  # of the solution: float64 times the condition number of the finest grids


@dataclass(frozen=True)
class Plan:
    """What is settled before the gadgets. `rungs` are the cells and steps that were measured."""

    request: Request
    survey: Survey
    purse: ToleranceSplit
    cells: int
    scheme: Scheme
    rungs: tuple[int, int]


# Spends the gadgets' part. Gives the map from readings to states (frames, entries, 1), and details.
Branch = Callable[[Plan], tuple[Callable[[Readings], Wire], dict[str, int]]]


def design(
    request: Request,
    branch: Branch,
    vet: Callable[[Survey], Any],
    even: bool = False,
    least: int = 8,
) -> Design:
    """The design round a branch, on `least` or more cells along each axis unless they are given.

    `vet` may refuse the problem before any grid is refined.
    """
    with single_threaded():
        given = _given_cells(request)
        survey = Survey.of(request.problem, not even and not (given and request.tol is None))
        for name in request.problem.inputs:
            sensors.peak_error(name, trials.admissible(request.problem, name, 2))
        vet(survey)
        vet(survey := search.hardened(survey))
        purse = ToleranceSplit(request.tol, SHARES)
        with _naming_growth(survey):
            inputs = sensors.chosen(request, survey, purse, given or 1)
        if given and given > survey.limits.cells:
            most = survey.limits.cells**request.problem.dimension
            raise Unsuitable(f"its grid holds at most {most:,} cells. Give a smaller m, or a `tol`")
        given = given and math.ceil(given / survey.spacing.unit) * survey.spacing.unit
        first = given if given and given <= survey.limits.measured else survey.first_cells(least)
        found = Errors.of(survey, first)
        with _naming_growth(survey), found.explaining():
            cells, steps = _grid(request, found, purse, given)
            cells, lines = _trunk(request, found, purse, cells, steps, bool(given))
            scheme = survey.scheme(cells, steps)
            states, details = branch(
                Plan(request, survey, purse, cells, scheme, found.rungs(cells, steps))
            )

        def nodal(*readings: Wire) -> Wire:
            named = zip(inputs.items(), readings, strict=True)
            frames = states({name: (x.lines, wire[..., None]) for (name, x), wire in named})
            values = sweeps.on_nodes(scheme, Wiring(), frames, len(lines[-1].nodes))
            for k, line in enumerate(scheme.stencils.grid.lines):
                if not np.array_equal(line.nodes, lines[k].nodes):
                    matrix = interpolating(line, lines[k].nodes, 1 if survey.rough else 3)
                    values = rec.along(matrix, values, k)
            return values.reshape(-1)

        graph = rec.trace(nodal, *(x.shape for x in inputs.values()))
    sizes = {"inner_cells": cells**request.problem.dimension} | ({"steps": steps} if steps else {})
    light = sensors.light_probes(request.problem, inputs)
    return Design(
        graph, trunks.hats(lines), lines, inputs, purse.budget(), sizes | details, **light
    )


@contextmanager
def _naming_growth(survey: Survey) -> Iterator[None]:
    """Where growth magnifies every error and the tolerance is missed, add that to the refusal."""
    try:
        yield
    except OutOfReach as error:
        if not survey.pilot.steps or not survey.pilot.growth:
            raise
        if (factor := survey.sensitivity("source") / survey.pilot.stages.end) < NOTABLE_GROWTH:
            raise
        raise OutOfReach(
            f"{error}. Growth magnifies errors about {factor:.2g} times here, so use a shorter "
            "`time`, or narrow the bounds to keep the inputs away from an unstable state"
        ) from None


def _cells_for(nodes: int, axes: Any) -> int:
    """Along each of the axes, for about so many nodes in all."""
    return max(round(nodes ** (1 / len(axes))) - (not all(x.periodic for x in axes)), 2)


def _given_cells(request: Request) -> int | None:
    """With no tolerance the grid is that of the sensors, as in the paper, or else of the trunk."""
    problem = request.problem
    slots = (problem.slots[name] for name in problem.inputs)
    if request.m and all(slot.value.sensors is not None or not slot.input_axes for slot in slots):
        return max(round(request.m ** (1 / problem.dimension)), 2)
    if request.tol:
        return None
    if request.m:
        return _cells_for(request.m, problem.space)
    return _cells_for(request.p or 2, problem.output_axes)


def _grid(
    request: Request, found: Errors, purse: ToleranceSplit, given: int | None
) -> tuple[int, int]:
    """The cells and the steps. Each is measured with the other near its final count."""
    survey, limits = found.survey, found.survey.limits
    allowed, steps = purse.allowance("discretisation"), survey.pilot.steps
    if steps and purse.tol:
        allowed /= 2
        steps = found.stepping(given or survey.pilot_cells).fewest(allowed, limits.steps)
    grid, shared = found.grid(steps), survey.rough and not request.p
    if shared and not given:
        both = allowed + _trunk_allowance(request, purse)
        cells = grid.fewest(both, limits.cells, survey.spacing.unit, found.hats(0, steps))
    else:
        cells = given or grid.fewest(allowed, limits.cells, survey.spacing.unit)
    error = grid.error(cells)
    if steps:
        spare = 0 if shared else allowed - error
        left = max(allowed + spare, allowed / 2) if purse.tol else error / 2
        steps = found.stepping(cells).fewest(left, limits.steps)
        error += found.stepping(cells).error(steps)
    purse.spend("discretisation", error + ROUNDING * survey.size, proved=False)
    return cells, steps


def _trunk_allowance(request: Request, purse: ToleranceSplit) -> float:
    """On a simplex the errors of its edges in space and in time add as their square roots do."""
    return purse.allowance("trunk") / (4 if isinstance(request.problem.time, tuple) else 1)


def _trunk(
    request: Request, found: Errors, purse: ToleranceSplit, cells: int, steps: int, given: bool
) -> tuple[int, tuple[Line, ...]]:
    """The trunk's lines, and the grid's cells, which follow them if the solution is rough."""
    problem, survey, hats = request.problem, found.survey, found.hats(cells, steps)
    whole = isinstance(problem.time, tuple)
    allowed = _trunk_allowance(request, purse)
    if request.p or not request.tol:
        spaces = frames = _cells_for(request.p, problem.output_axes) if request.p else cells
    else:
        most = survey.limits.cells if survey.rough else round(MOST ** (1 / problem.dimension))
        spaces = hats.fewest(allowed, most, survey.spacing.unit)
        if survey.rough and not given:
            spaces = cells = max(spaces, cells)
        frames = found.frames(cells).fewest(allowed, 2**12) if whole else 0
    error, lines = hats.error(spaces), survey.spacing.lines(spaces)
    if survey.rough and spaces != cells:
        error += hats.error(cells)
    if whole:
        error = (math.sqrt(error) + math.sqrt(found.frames(cells).error(frames))) ** 2
        start, end = problem.time
        lines += (Line.even(frames + 1, start, end, False, "linear"),)
    purse.spend("trunk", error, proved=False)
    return cells, lines
