"""From a request to the sensors, grid, time steps and trunk, which both grid networks share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.construct.design import Design, OutOfReach, Request, Unsuitable
from branchwork.construct.iterative import probes, search, sensors
from branchwork.construct.iterative.discretisation import sweeps
from branchwork.construct.iterative.discretisation.arithmetic import WireOperations
from branchwork.construct.iterative.discretisation.scheme import BatchReadings, SplitScheme
from branchwork.construct.iterative.errors import GridErrors
from branchwork.construct.iterative.runs import SchemeRuns
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.planner import MOST, Planner, Readings
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import lagrange_matrix
from branchwork.runtime.resources import one_blas_thread

# The grid gets most, as its sweeps cost far more weights for each node than the trunk does.
SHARES = {"sensors": 0.2, "discretisation": 0.45, "trunk": 0.25, "gadgets": 0.1}
ROUGH_SHARES = SHARES | {"discretisation": 0.4, "trunk": 0.3}  # where the hats stand on the grid
# In 3D hats err most along a cell's long diagonal, and would far outnumber the grid's nodes.
BOX_SHARES = {"sensors": 0.15, "discretisation": 0.27, "trunk": 0.52, "gadgets": 0.06}
BOX_HATS = 128  # the most cells of the trunk along an axis in 3D
NOTABLE_GROWTH = 20  # the magnification of errors from which a refusal names it
ROUNDING = 1e-9  # of the solution: float64 times the condition number of the finest grids


@dataclass(frozen=True)
class GridPlan:
    """All that is settled before a branch chooses its gadgets.

    `cells` lie along each axis of the grid of `scheme`. `levels` are the cells and the steps of the
    run on which that grid's error was measured.
    """

    runs: SchemeRuns
    planner: Planner
    cells: int
    scheme: SplitScheme
    levels: tuple[int, int]


# Spends the gadgets' part. Gives the map from readings to states (frames, entries, 1), and details.
SchemeBranch = Callable[[GridPlan], tuple[Callable[[BatchReadings], Wire], dict[str, int]]]


def design(
    request: Request,
    branch: SchemeBranch,
    check: Callable[[SchemeRuns], Any],
    even: bool = False,
    least: int = 8,
) -> Design:
    """Size the sensors, the grid, the steps and the trunk, and then design the `branch` on them.

    `check` may refuse the problem before any grid is refined. The grid has `least` or more cells
    along each axis unless they are given, and with `even` its nodes follow no jump or layer.
    """
    problem, given = request.problem, _given_cells(request)
    with one_blas_thread():
        runs = SchemeRuns.of(problem, not even and not (given and request.tol is None))
        smooth = BOX_SHARES if problem.dimension == 3 else SHARES
        planner = Planner(request, ROUGH_SHARES if runs.rough else smooth)
        for name in problem.inputs:
            sensors.peak_error(name, probes.admissible(problem, name, 2))
        check(runs)
        check(runs := cached_on_problem(problem, runs, lambda: search.with_worst_inputs(runs)))
        with _naming_growth(runs):
            inputs = sensors.chosen(runs, planner, given or 1)
        if given and given > runs.limits.cells:
            most = runs.limits.cells**problem.dimension
            raise Unsuitable(f"its grid holds at most {most:,} cells. Give a smaller m, or a `tol`")
        given = given and math.ceil(given / runs.spacing.unit) * runs.spacing.unit
        first = given if given and given <= runs.limits.measured else runs.first_cells(least)
        found = cached_on_problem(problem, (runs, first), lambda: GridErrors(runs, first))
        with _naming_growth(runs), found.explaining():
            cells, steps = _grid(found, planner, given)
            cells, lines = _trunk(found, planner, cells, steps, bool(given))
            scheme, levels = runs.scheme(cells, steps), found.levels(cells, steps)
            states, details = branch(GridPlan(runs, planner, cells, scheme, levels))

        def nodal(readings: Readings) -> Wire:
            frames = states({k: (inputs[k].lines, x[..., None]) for k, x in readings.items()})
            values = sweeps.on_nodes(scheme, WireOperations(), frames, len(lines[-1].nodes))
            for k, line in enumerate(scheme.stencils.grid.lines):
                if not np.array_equal(line.nodes, lines[k].nodes):
                    matrix = lagrange_matrix(line, lines[k].nodes, 1 if runs.rough else 3)
                    values = rec.along(matrix, values, k)
            return values.reshape(-1)

        sizes = {"inner_cells": cells**problem.dimension} | ({"steps": steps} if steps else {})
        made = planner.design(nodal, inputs, lines, sizes | details)
    checked = {name: sensors.probe_lines(problem, name, x) for name, x in inputs.items()}
    return replace(made, probe_lines=checked)


@contextmanager
def _naming_growth(runs: SchemeRuns) -> Iterator[None]:
    """Where growth magnifies every error and the tolerance is missed, add that to the refusal."""
    try:
        yield
    except OutOfReach as error:
        if not runs.coarse.steps or not runs.coarse.growth:
            raise
        if (factor := runs.sensitivity("source") / runs.coarse.stages.end) < NOTABLE_GROWTH:
            raise
        raise OutOfReach(
            f"{error}. Growth magnifies errors about {factor:.2g} times here, so use a shorter "
            "`time`, or narrow the bounds to keep the inputs away from an unstable state"
        ) from None


def _cells_for(nodes: int, axes: Any) -> int:
    """Return the cells along each of the axes that give about so many nodes in all."""
    return max(round(nodes ** (1 / len(axes))) - (not all(x.periodic for x in axes)), 2)


def _given_cells(request: Request) -> int | None:
    """Return the cells that the request fixes along an axis, if it does.

    With no tolerance the grid is that of the sensors, as in the paper, or else that of the trunk.
    """
    problem = request.problem
    if request.given_cells:
        return max(round(request.given_cells ** (1 / problem.dimension)), 2)
    if request.tol:
        return None
    if request.m:
        return _cells_for(request.m, problem.space)
    return _cells_for(request.p or 2, problem.output_axes)


def _grid(found: GridErrors, planner: Planner, given: int | None) -> tuple[int, int]:
    """Choose the cells and the steps. Each is measured with the other near its final count."""
    runs, limits = found.runs, found.runs.limits
    allowed, steps = planner.allowance("discretisation"), runs.coarse.steps
    if steps and planner.tol:
        allowed /= 2
        steps = found.stepping(given or runs.coarse_cells).fewest(allowed, limits.steps)
    grid, shared = found.grid(steps), runs.rough and not planner.request.p
    if shared and not given:
        both = allowed + _trunk_allowance(planner)
        cells = grid.fewest(both, limits.cells, runs.spacing.unit, found.hats(0, steps))
    else:
        cells = given or grid.fewest(allowed, limits.cells, runs.spacing.unit)
    error = grid.error(cells)
    if steps:
        spare = 0 if shared else allowed - error
        left = max(allowed + spare, allowed / 2) if planner.tol else error / 2
        steps = found.stepping(cells).fewest(left, limits.steps)
        error += found.stepping(cells).error(steps)
    planner.spend("discretisation", error + ROUNDING * runs.size, proved=False)
    return cells, steps


def _trunk_allowance(planner: Planner) -> float:
    """Return the trunk's allowance in space, and in time: on a simplex their square roots add."""
    spans_time = isinstance(planner.request.problem.time, tuple)
    return planner.allowance("trunk") / (4 if spans_time else 1)


def _trunk(
    found: GridErrors, planner: Planner, cells: int, steps: int, given: bool
) -> tuple[int, tuple[Line, ...]]:
    """Choose the trunk's lines, and return the grid's cells, which follow them if u has kinks."""
    request, runs, hats = planner.request, found.runs, found.hats(cells, steps)
    problem, allowed = request.problem, _trunk_allowance(planner)
    whole = isinstance(problem.time, tuple)
    if request.p or not request.tol:
        spaces = frames = _cells_for(request.p, problem.output_axes) if request.p else cells
    else:
        most = max(round(MOST ** (1 / problem.dimension)), BOX_HATS)
        most = runs.limits.cells if runs.rough else most
        spaces = hats.fewest(allowed, most, runs.spacing.unit)
        if runs.rough and not given:
            spaces = cells = max(spaces, cells)
        frames = found.frames(cells).fewest(allowed, 2**12) if whole else 0
    error, lines = hats.error(spaces), runs.spacing.lines(spaces)
    if runs.rough and spaces != cells:
        error += hats.error(cells)
    if whole:
        error = (math.sqrt(error) + math.sqrt(found.frames(cells).error(frames))) ** 2
        start, end = problem.time
        lines += (Line.even(frames + 1, start, end, False, "linear"),)
    planner.spend("trunk", error, proved=False)
    return cells, lines
