"""How many sensors the networks with estimated budgets need, from what the probes show."""

import math
from functools import partial

from branchwork.construct.burgers.estimated.frame import (
    Frame,
    admissible_sets,
    is_rough,
    starts_at_zero,
)
from branchwork.construct.burgers.estimated.survey import Survey
from branchwork.construct.design import Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.tolerance import ToleranceSplit, fewest
from branchwork.model.inputs.admissible import Admissible

MOST_SENSORS = 2**22  # of one input


def settle_sensors(
    frame: Frame, survey: Survey, purse: ToleranceSplit, m: int | None
) -> dict[str, Admissible]:
    """The components of the initial value have one count, and the forcing another."""
    problem, counts, spent = frame.problem, dict.fromkeys(frame.inputs, 4), 0.0
    read = [name for name, found in frame.inputs.items() if not found.interpolant]
    groups = [
        x for x in ([k for k in read if k != "forcing"], [k for k in read if k == "forcing"]) if x
    ]

    def error(group: list[str], count: int) -> float:
        sets = admissible_sets(problem, counts | dict.fromkeys(group, count))
        return min(sum(_error(frame, survey, name, sets[name]) for name in group), 2 * frame.reach)

    for group in groups:
        allowed = purse.allowance("sensors") / len(groups)
        count = m or fewest(partial(error, group), allowed, 2, MOST_SENSORS)
        counts |= dict.fromkeys(group, count)
        spent += error(group, count)
    purse.spend("sensors", spent, proved=not groups)
    return admissible_sets(problem, counts)


def _error(frame: Frame, survey: Survey, name: str, found: Admissible) -> float:
    """The change in u from what one input's sensors miss."""
    duration = frame.times[-1] if name == "forcing" else 1
    if found.gradient:
        return survey.gain * _missed_in_the_plane(frame, name, found)
    if found.lines[0].kind == "average" and frame.problem.slots[name].variables == {"x"}:
        # Means keep the potential at the cells' ends. Between those it reweights the speeds ξ.
        step = found.lines[0].length / found.shape[0]
        lag = min((found.high - found.low) * step / 4, found.slope * step**2 / 8)
        error = frame.spread * lag / frame.viscosity
        if frame.problem.boundary == "open":
            # The end values hold beyond the window, and the end cells' means miss them.
            if found.slope == math.inf:
                raise Unsuitable(
                    f"means say nothing of {name} at the ends, whose values hold beyond them. "
                    "Give its Input a `slope`, or fix its `sensors`"
                )
            error += survey.gain * found.slope * step / 2
        return duration * error
    return survey.gain * duration * sensing.interpolation_error(name, found)


def _missed_in_the_plane(frame: Frame, name: str, found: Admissible) -> float:
    step = max(line.least_step for line in found.lines)
    error = sensing.interpolation_error(name, found)
    if is_rough(found) and not starts_at_zero(frame.problem):
        # With its curl removed, the mean error along one axis is left. The two add as vectors.
        error = 0.75 * found.slope * (step / 4 + 2 * found.radius)
    # The potential has kinks between the sensors, until heat smooths them.
    fading = frame.viscosity * frame.times[0] * (2 * math.pi / step) ** 2
    return error + found.slope * step / 2 * math.exp(-fading)


def hidden_error(frame: Frame, step: float) -> float:
    """From waves that the sensors see and an inner grid with this step does not.

    A wave with one period in each cell leaves the potential level at the nodes, so no refinement
    shows it. Its mean in a cell reweights the speeds ξ. The three terms are that mean for a square
    wave, a zigzag and a chain of parabolas.
    """
    error = 0.0
    for name, found in frame.inputs.items():
        if "x" in frame.problem.slots[name].variables and found.lines[0].least_step < step:
            span, duration = found.high - found.low, frame.times[-1] if name == "forcing" else 1
            mean = min(span * step / 8, found.slope * step**2 / 32, found.curvature * step**3 / 192)
            error += duration * frame.spread * mean / (2 * frame.viscosity)
    return error
