"""How many sensors the networks with estimated budgets need, from what the probes show."""

import math
from functools import partial
from itertools import groupby

from branchwork.construct.burgers.case import BurgersCase, admissible_sets, is_rough, starts_at_zero
from branchwork.construct.burgers.estimated.solutions import SolvedProbes
from branchwork.construct.design import Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.planner import Planner, fewest
from branchwork.model.inputs.admissible import Admissible

MOST_SENSORS = 2**22  # of one input


def settle_sensors(
    case: BurgersCase, solved: SolvedProbes, planner: Planner
) -> dict[str, Admissible]:
    """Spend the sensors' part of the budget, and return the inputs' sets on those sensors.

    The components of the initial value have one count, and the forcing has another.
    """
    problem, counts, spent = case.problem, dict.fromkeys(case.inputs, 4), 0.0
    read = [name for name, bounds in case.inputs.items() if not bounds.interpolant]
    groups = [list(names) for _, names in groupby(read, lambda name: name == "forcing")]

    def error(group: list[str], count: int) -> float:
        sets = admissible_sets(problem, counts | dict.fromkeys(group, count))
        return min(sum(_error(case, solved, name, sets[name]) for name in group), 2 * case.reach)

    for group in groups:
        allowed = planner.allowance("sensors") / len(groups)
        count = planner.request.given_m or fewest(partial(error, group), allowed, 2, MOST_SENSORS)
        counts |= dict.fromkeys(group, count)
        spent += error(group, count)
    planner.spend("sensors", spent, proved=not groups)
    return admissible_sets(problem, counts)


def _error(case: BurgersCase, solved: SolvedProbes, name: str, bounds: Admissible) -> float:
    """The change in u from what one input's sensors miss."""
    duration = case.times[-1] if name == "forcing" else 1
    if bounds.gradient:
        return solved.gain * _missed_in_the_plane(case, name, bounds)
    if bounds.lines[0].kind == "average" and case.problem.slots[name].variables == {"x"}:
        # Means keep the potential at the cells' ends. Between those it reweights the speeds ξ.
        step = bounds.lines[0].length / bounds.shape[0]
        lag = min((bounds.high - bounds.low) * step / 4, bounds.slope * step**2 / 8)
        error = case.spread * lag / case.viscosity
        if case.problem.boundary == "open":
            # The end values hold beyond the window, and the end cells' means miss them.
            if bounds.slope == math.inf:
                raise Unsuitable(
                    f"means say nothing of {name} at the ends, whose values hold beyond them. "
                    "Give its Input a `slope`, or fix its `sensors`"
                )
            error += solved.gain * bounds.slope * step / 2
        return duration * error
    return solved.gain * duration * sensing.interpolation_error(name, bounds)


def _missed_in_the_plane(case: BurgersCase, name: str, bounds: Admissible) -> float:
    step = max(line.least_step for line in bounds.lines)
    error = sensing.interpolation_error(name, bounds)
    if is_rough(bounds) and not starts_at_zero(case.problem):
        # With its curl removed, the mean error along one axis is left. The two add as vectors.
        error = 0.75 * bounds.slope * (step / 4 + 2 * bounds.radius)
    # The potential has kinks between the sensors, until heat smooths them.
    fading = case.viscosity * case.times[0] * (2 * math.pi / step) ** 2
    return error + bounds.slope * step / 2 * math.exp(-fading)


def hidden_error(case: BurgersCase, step: float) -> float:
    """Return the error from waves that the sensors see, and an inner grid with this step does not.

    A wave with one period in each cell leaves the potential level at the nodes, so no refinement
    shows it. Its mean in a cell reweights the speeds ξ. The three terms are that mean for a square
    wave, a zigzag and a chain of parabolas.
    """
    error = 0.0
    for name, bounds in case.inputs.items():
        if "x" in case.problem.slots[name].variables and bounds.lines[0].least_step < step:
            span, duration = bounds.high - bounds.low, case.times[-1] if name == "forcing" else 1
            smooth = min(bounds.slope * step**2 / 32, bounds.curvature * step**3 / 192)
            mean = min(span * step / 8, smooth)
            error += duration * case.spread * mean / (2 * case.viscosity)
    return error
