"""From a scheme with one resolution to a design, whose budget is estimated on probes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import direct
from branchwork.circuits.graph import Graph, Wire, wire
from branchwork.circuits.relu.gadgets import MOST_LEVELS
from branchwork.construct import theorems
from branchwork.construct.burgers.estimated.frame import (
    Branch,
    Frame,
    initial_names,
    is_rough,
    starts_at_zero,
)
from branchwork.construct.burgers.estimated.sensors import hidden_error, settle_sensors
from branchwork.construct.burgers.estimated.survey import (
    Survey,
    frame_on,
    output_lines,
    with_gradient_probes,
)
from branchwork.construct.burgers.potentials import tables
from branchwork.construct.design import (
    Construction,
    Design,
    OutOfReach,
    Request,
    Sweeps,
    Unsuitable,
)
from branchwork.construct.planning.estimation import estimate, remembered
from branchwork.construct.planning.tolerance import MOST, ToleranceSplit, fewest
from branchwork.construct.scans import sampled
from branchwork.model.trunks import nodal as trunks
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.runtime import progress

SHARES = {"trunk": 0.45, "sensors": 0.35, "discretisation": 0.15, "gadgets": 0.05}
PAPER_SHARES = {"trunk": 0.2, "sensors": 0.1, "discretisation": 0.68, "gadgets": 0.02}
ROUGH_SHARES = {"trunk": 0.25, "sensors": 0.62, "discretisation": 0.1, "gadgets": 0.03}
DEFAULT_PATHS = 1024
MOST_OUTPUTS = 2**24


@dataclass(frozen=True)
class Scheme:
    """`branch(frame, n, levels)` errs as n^−order. n counts cells, time steps or paths.

    It works from n = `least(frame)`. Its error is measured at `rungs` doublings of n from
    `start(frame)`, and is extrapolated beyond.
    """

    name: str
    branch: Callable[[Frame, int, int], Branch]
    order: float
    least: Callable[[Frame], int]
    start: Callable[[Frame], int]
    rungs: int = 4
    paper: bool = False
    sweeps: Sweeps = field(default_factory=Sweeps)
    theorem: Callable[[Problem], theorems.Theorem] = theorems.burgers
    most: Callable[[Frame], int] = lambda _: MOST  # the n that is not passed unasked
    step: Callable[[Frame, int], float] = lambda x, n: max(a.length for a in x.space) / n  # in x

    def construction(self, applies: Callable[[Problem], bool]) -> Construction:
        """It is tried only where no construction with a proved budget is valid."""
        plan = partial(design, self)
        return Construction(
            self.name,
            applies,
            plan,
            self.paper,
            fallback=True,
            theorem=self.theorem,
            sweeps=self.sweeps,
        )


def design(scheme: Scheme, request: Request) -> Design:
    problem, survey = request.problem, Survey.of(request.problem)
    shares = ROUGH_SHARES if any(map(is_rough, survey.inputs.values())) else SHARES
    purse = ToleranceSplit(request.tol, PAPER_SHARES if scheme.paper else shares)
    m, p = request.m, request.p
    if request.tol is None:
        m, p = m or p, p or m
    frame = frame_on(problem, survey.inputs, survey.lines)
    scheme.branch(frame, scheme.start(frame), MOST_LEVELS)  # refuse before the survey is paid for
    span = 2 * frame.reach  # the outputs are clipped, so no part errs by more

    def trunk_error(count: int) -> float:
        return min(survey.trunk_error(survey.counts(count)), span)

    most = min(MOST ** len(survey.lines), MOST_OUTPUTS)
    p = purse.choose("trunk", trunk_error, p, 2, most, proved=False)
    lines = output_lines(problem, survey.counts(p))
    frame = frame_on(problem, survey.inputs, lines)
    frame = replace(frame, inputs=settle_sensors(frame, survey, purse, m))

    def error(n: int) -> float:
        hidden = 0 if scheme.sweeps.paths else hidden_error(frame, scheme.step(frame, n))
        return min(_discretisation_error(scheme, survey, frame, n) + hidden, span)

    n = _settle_resolution(scheme, request, frame, purse, error)
    gadgets = partial(scheme.branch, frame, n)
    levels = request.levels
    levels = purse.choose("gadgets", lambda k: gadgets(k).error, levels, 1, MOST_LEVELS, False)
    branch = gadgets(levels)
    if branch.costly and not request.counting:
        raise OutOfReach(f"the weights of an inner grid of {n} cells take too long to compute")
    details = branch.details | {"levels": levels}
    made = Design(
        _graph(frame, branch), trunks.hats(lines), lines, frame.inputs, purse.budget(), details
    )
    return made if problem.dimension == 1 else with_gradient_probes(problem, made)


def _settle_resolution(
    scheme: Scheme,
    request: Request,
    frame: Frame,
    purse: ToleranceSplit,
    error: Callable[[int], float],
) -> int:
    """n is the paths, or follows m: in the paper, and where the sensors are the user's."""
    least, dimension = scheme.least(frame), frame.problem.dimension
    if scheme.sweeps.paths:
        n = request.paths or (None if purse.tol else DEFAULT_PATHS)
        if n and purse.tol and error(n) >= purse.tol - sum(purse.spent.values()):
            enough = fewest(error, purse.allowance("discretisation"), n)
            raise OutOfReach(
                f"the sampling error of {n} paths is {error(n):.2g}. It needs {enough} paths, a "
                "looser tolerance, or m and p in its place"
            )
    else:
        own = all(found.interpolant for found in frame.inputs.values())
        m = request.m or (None if own or purse.tol else request.p)
        n = round(m ** (1 / dimension)) if m and (own or scheme.paper) else None
        if n is not None and n < least:
            raise OutOfReach(f"its grid is too coarse. It needs m = {least**dimension} or more")
    most = MOST if purse.tol else max(scheme.most(frame), least)
    return purse.choose("discretisation", error, n, least, most, proved=False)


def _discretisation_error(scheme: Scheme, survey: Survey, frame: Frame, n: int) -> float:
    """From the change in the probes' outputs when the nearest rung below n is doubled."""
    start = scheme.start(frame)
    rung = start << int(np.clip(math.log2(n / start), 0, scheme.rungs - 1))
    counts = [
        min(len(line.nodes), 31 if scheme.sweeps.paths or survey.lines[1:] else 255)
        for line in survey.lines
    ]
    places = output_lines(survey.problem, (*counts, 2))[: len(frame.places)]
    times = np.unique(frame.times[[0, len(frame.times) // 2, -1]])
    pilot = Frame(survey.problem, survey.inputs, places, times)

    def outputs(count: int) -> Array:
        key = scheme, times.tobytes(), count
        return remembered(frame.problem, key, lambda: _outputs(scheme, survey, pilot, count))

    change = estimate(outputs(rung), outputs(2 * rung))
    if scheme.sweeps.paths:  # Errors add as squares, and Sobol's points are best in powers of 2.
        return math.sqrt(2) * change * (rung / 2 ** (n.bit_length() - 1)) ** scheme.order
    error = change / (1 - 2**-scheme.order) * (rung / n) ** scheme.order
    if n >= start or scheme.paper:
        return error
    return max(error, estimate(outputs(n), outputs(2 * rung)))  # the rate may not hold yet


def _outputs(scheme: Scheme, survey: Survey, frame: Frame, n: int) -> Array:
    progress.report("Estimating the error")
    branch = scheme.branch(frame, n, MOST_LEVELS)
    graph = _traced(frame, branch.nodal)
    if branch.costly or graph.peak > MOST_OUTPUTS:
        raise Unsuitable("estimating its error takes too fine a grid. It needs a larger viscosity")
    samples = zip(*survey.values.values(), strict=True)
    return np.array([direct.values(graph, one)[0] for one in samples])


def _traced(frame: Frame, nodal: Callable[[dict[str, Wire]], Wire]) -> Graph:
    shapes = (found.shape for found in frame.inputs.values())
    return rec.trace(lambda *x: nodal(dict(zip(frame.inputs, x, strict=True))), *shapes)


def _graph(frame: Frame, branch: Branch) -> Graph:
    """The branch, after the initial values if the outputs start at t = 0, clipped to its range."""

    def nodal(readings: dict[str, Wire]) -> Wire:
        values = branch.nodal(readings)
        if starts_at_zero(frame.problem):
            first = [_initially(frame, readings, name) for name in initial_names(frame.problem)]
            later = values.reshape(-1, len(frame.times), len(first))
            values = rec.concatenate([rec.stack(first, -1), later], 1).reshape(
                -1, *values.shape[1:]
            )
        return rec.clip(values, *frame.ranges.squeeze().T)

    return _traced(frame, nodal)


def _initially(frame: Frame, readings: dict[str, Wire], name: str) -> Wire:
    if name not in readings:
        return wire(frame.problem.slots[name](x=frame.places[0].nodes[:, None]))
    lines, values = tables(frame, readings, name)
    for axis, (line, place) in enumerate(zip(lines, frame.places, strict=True)):
        values = sampled(line, place.nodes, values, axis)
    return values.reshape(-1, 1)
