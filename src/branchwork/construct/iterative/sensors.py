"""How many sensors each input needs, and what is lost between them."""

import math
from functools import partial

import numpy as np

from branchwork.construct.design import OutOfReach
from branchwork.construct.iterative.probes import admissible
from branchwork.construct.iterative.runs import SchemeRuns
from branchwork.construct.planning import probes, sensing
from branchwork.construct.planning.estimation import Margin
from branchwork.construct.planning.planner import Planner, fewest
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet

MOST = (0, 2**14, 3600, 161, 41)  # along each axis of an input with so many axes
MANY = 2**15  # readings beyond which the sensors get a larger share of the tolerance
CHECKED, CHECKED_TIMES = (0, 256, 48, 16, 8), 6  # sensors along an axis, for probes with few kinks
# What a Dirichlet side leaves of ε at a step's end, where the side itself is exact. A kink in the
# last step leaves about an eighth.
AT_STEP_END = 1 / 4
SHARES = (0.2, 0.35, 0.5, 0.7)


def error(runs: SchemeRuns, name: str, found: Admissible) -> float:
    """Estimate the error in the solution that an input's sensors cause.

    It is the sensitivity to that input, times what the sensors miss of it.
    """
    if not peak_error(name, found):
        return 0.0
    missed = _missed(runs, name, found)
    total = runs.sensitivity(name) * missed
    means = found.radius or found.lines[0].kind == "average"
    if means and any(term.key == (name, "walls") for term in runs.coarse.varying):
        # The flux through an open side takes the coefficient on the side itself, with no mean.
        total += runs.sensitivity(name, "walls") * max(peak_error(name, found) - missed, 0)
    return Margin.SENSORS * total


def within_steps(runs: SchemeRuns, steps: int) -> float:
    """Estimate the effect of what the inputs do within a time step, which no probe need show.

    The stages keep an input's integral over each step. The rest, at most a peak ε, has an integral
    below ε·Δt/2, and so moves the solution by the share Δt/2τ of what a lasting ε would, where τ is
    the time in which the solution responds. Heat enters through a side as √Δt, and values given on
    a side are the solution. An Input's own sensors are covered by probes once steps resolve them.
    """
    problem, total = runs.problem, 0.0
    step = problem.axes[-1].high / steps
    for name in problem.inputs:
        if "t" not in problem.slots[name].variables:
            continue
        found = admissible(problem, name, 2)
        if found.interpolant and step <= found.lines[-1].least_step:
            continue
        slope = sensing.steepest(found, -1) if found.interpolant else found.slope
        peak = min(found.high - found.low, slope * step / 2, found.curvature * step**2 / 8)
        share = min(step * runs.pace / 2, 1)
        if isinstance(problem.sides.get(name), Dirichlet):
            share = 1 if isinstance(problem.time, tuple) else AT_STEP_END
        elif name in problem.sides:
            share = math.sqrt(share)
        total += runs.sensitivity(name) * peak * share
    return total


def peak_error(name: str, found: Admissible) -> float:
    """Bound the distance of an input from the interpolant of its readings.

    An input that is read at points and has no `slope` is refused.
    """
    if found.interpolant or found.low == found.high:
        return 0.0
    if found.lines[0].kind != "average":
        return sensing.interpolation_error(name, found)
    steps = sum(line.length / len(line.nodes) for line in found.lines)
    return min(found.high - found.low, found.slope * steps / 2)


def _missed(runs: SchemeRuns, name: str, found: Admissible) -> float:
    """Return the peak interpolation error, or only its mean where diffusion blurs many cells."""
    problem, averages = runs.problem, found.lines[0].kind == "average"
    steps = [line.length / len(line.nodes) for line in found.lines]
    reaches = [runs.blur(axis) for axis in problem.slots[name].input_axes]
    seen = 1 if name in problem.sides else min(np.divide(steps, reaches).max(), 1)
    mean = 1 / 2 if averages or found.curvature == math.inf else 2 / 3  # of a tent or a parabola
    missed = (mean + (1 - mean) * seen) * peak_error(name, found)
    if not averages:
        return missed
    # What averages miss mostly cancels, but a diffusion that varies within a cell conducts less.
    return missed * min(seen + (missed / found.low if name == "diffusion" else 0), 1)


def chosen(runs: SchemeRuns, planner: Planner, cells: int) -> dict[str, Admissible]:
    """Choose each input's sensors, spend their error, and return the admissible sets by name.

    The allowance is shared in proportion to each input's error to the power 2/3. With neither `m`
    nor `tol`, the sensors lie on the nodes of a grid of `cells`.
    """
    request, problem = planner.request, runs.problem
    axes = {name: len(problem.slots[name].input_axes) or 1 for name in problem.inputs}

    def error_at(name: str, count: int) -> float:
        return error(runs, name, admissible(problem, name, count))

    if request.m or not request.tol:
        counts = {
            name: max(round(request.m ** (1 / n)), 2) if request.m else cells + 1
            for name, n in axes.items()
        }
    else:
        needs = {name: error_at(name, min(65, MOST[n])) ** (2 / 3) for name, n in axes.items()}
        for share in SHARES:
            unit = share * request.tol / (sum(needs.values()) or 1)
            counts = {
                name: fewest(partial(error_at, name), unit * needs[name], 2, MOST[n])
                for name, n in axes.items()
            }
            if sum(counts[name] ** n for name, n in axes.items()) <= MANY:
                break
    total = sum(error_at(name, count) for name, count in counts.items())
    if request.tol and total >= request.tol and not request.m:
        raise OutOfReach(
            f"what its sensors miss costs {total:.2g} even with the most that it takes. Narrow the "
            "Inputs' bounds, give each a `curvature`, or fix its `sensors`"
        )
    inputs = {name: admissible(problem, name, count) for name, count in counts.items()}
    planner.spend("sensors", total, proved=all(x.interpolant for x in inputs.values()))
    return inputs


def probe_lines(problem: Problem, name: str, found: Admissible) -> tuple[Line, ...]:
    """Return the lines of an input in the final check, coarse enough to be solved in seconds.

    Kinks between nodes that are coarser than the sensors are admissible only with no curvature.
    """
    axes = problem.slots[name].input_axes
    counts = tuple(CHECKED_TIMES if x.name == "t" else CHECKED[len(axes)] for x in axes)
    if found.interpolant or math.prod(found.shape) <= math.prod(counts):
        return probes.finer(found)
    if found.curvature < math.inf:
        return found.lines
    return probes.finer(admissible(problem, name, counts))
