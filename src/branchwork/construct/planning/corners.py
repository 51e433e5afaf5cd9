"""Where two faces with given values meet, the data must agree, or the solution jumps there.

No network is near a jump in the sup norm, so an input on such a face has its end value fixed.
"""

from dataclasses import replace

import numpy as np

from branchwork.construct.design import Unsuitable
from branchwork.model.inputs.admissible import Admissible
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet
from branchwork.problems.inputs import Input
from branchwork.problems.slots import Slot


def meeting_neighbours(problem: Problem, name: str, bounds: Admissible) -> Admissible:
    """Narrow a set to the inputs that agree with the data on the faces next to theirs."""
    faces = _faces(problem)
    if name not in faces:
        return bounds
    slot, ends = faces[name], {}
    for other in faces.values():
        if other.fixed.keys() != slot.fixed.keys():
            ((across, place),) = other.fixed.items()
            value = _shared_value(slot, other, bounds, across)
            ends[place > bounds.lines[0].low] = value
    if not ends:
        return bounds
    low, high = min(ends.values()), max(ends.values())
    inside = bounds.low - bounds.noise <= low and high <= bounds.high + bounds.noise
    if not inside or high - low > bounds.slope * np.ptp(bounds.lines[0].nodes) + bounds.noise:
        raise Unsuitable(
            f"no admissible {name} meets the data next to it "
            f"({' and '.join(f'{end:g}' for end in ends.values())}), so the solution jumps there. "
            "Widen the bounds, or if that is at t = 0, start the time later"
        )
    return replace(bounds, ends=(ends.get(False), ends.get(True)), mean=None)


def _faces(problem: Problem) -> dict[str, Slot]:
    """The slots that give the output on a face of its domain."""
    if getattr(problem, "mask", None) is not None:
        return {}
    names = [name for name, side in problem.sides.items() if isinstance(side, Dirichlet)]
    if isinstance(problem.time, tuple) and problem.time[0] == 0:
        names.append("initial")
    return {name: problem.slots[name] for name in names}


def _shared_value(slot: Slot, other: Slot, bounds: Admissible, across: str) -> float:
    """The one value of `other` where it meets an input that is read at points along `across`."""
    line = bounds.lines[0] if slot.variables == {across} else None
    read = line and (bounds.interpolant or not (line.level or bounds.radius))
    varying = other.variables - slot.fixed.keys()
    if read and not varying and not isinstance(other.value, Input):
        return float(other(**slot.fixed))
    remedy = f"Make {other.name} a Neumann or Robin side, or use `fit`"
    if "initial" in (slot.name, other.name):
        remedy = "Start the time after 0"
    raise Unsuitable(
        f"{slot.name} and {other.name} may differ where they meet, and no network is near the jump "
        f"that this makes. {remedy}"
    )
