"""The orders that the paper's theorems claim, and those of the sharper constructions' bounds."""

import math
from dataclasses import dataclass, field

from branchwork.construct.design import Construction
from branchwork.construct.operators.linear import is_linear
from branchwork.construct.steady.drift import is_drift
from branchwork.problems.base import Problem
from branchwork.problems.equations import Burgers, ConservationLaw, Operator
from branchwork.studies.slopes import Claim

BOUND = "its bound"


@dataclass(frozen=True)
class Theorem:
    """The orders of the `errors` in each variable, and of the branch's `growth` with m.

    Growth is for one output, and is claimed up to a factor ln m.
    """

    name: str
    errors: dict[str, float]
    growth: dict[str, float] = field(default_factory=dict)


def input_axes(problem: Problem) -> int:
    return max(1, *(len(problem.slots[name].input_axes) for name in problem.inputs))


def theorem(problem: Problem, method: str) -> Theorem | None:
    d, outputs = input_axes(problem), len(problem.output_axes)
    if isinstance(problem, Burgers):
        return _of_burgers(problem, method)
    if is_linear(problem):
        return Theorem("Theorem 3.5", {"m": 1 / d, "p": 2 / outputs})
    if isinstance(problem, Operator) and problem.holder:
        return Theorem("Theorem 3.3", {"m": problem.holder[1] / d, "p": 2 / outputs})
    if isinstance(problem, ConservationLaw):
        return Theorem("Example 3.2", {"m": 1, "p": 1})
    if is_drift(problem):
        return Theorem("Theorem 2.7", {"m": 1, "p": 1, "size": 1 / 4}, {"size": 4})
    if problem.dimension == 2 and problem.end is None:
        growth = {"size": 3.0, "width": 2.0, "depth": 1.0}
        return Theorem("Theorem 2.8, r = 2", {"m": 1, "p": 1, "size": 1 / 3}, growth)
    return None


def _of_burgers(problem: Problem, method: str) -> Theorem:
    orders = {"m": 1 / input_axes(problem), "p": 1 / len(problem.output_axes)}
    if problem.dimension == 2:
        return Theorem("Theorem 4.9", orders | {"size": 1 / 4}, {"size": 2})
    forcing = problem.slots["forcing"]
    if problem.sides or forcing.constant == 0:
        name = "Section 4.2" if problem.sides else "Theorem 2.5"
        return Theorem(name, orders | {"size": 1 / 2}, {"size": 2})
    if method == "quasi-monte-carlo":
        return Theorem("Section 4.3", orders | {"paths": 1, "size": 1 / 3})
    size = 1 / 6 if "t" in forcing.variables else 1 / 4
    return Theorem("Section 4.3", orders | {"paths": 1 / 2, "size": size})


def of_error(problem: Problem, construction: Construction, variable: str) -> Claim | None:
    """In m and p a sharper construction answers for its own bound. All else is the theorem's."""
    found = theorem(problem, construction.name)
    if construction.name == "grid" and variable == "size":
        exponent = problem.holder[1] if isinstance(problem, Operator) and problem.holder else 1
        return Claim(exponent / readings(problem), "Theorem 3.3, as a table")
    sharper = not ((construction.paper and found) or isinstance(problem, ConservationLaw))
    if sharper and variable == "p":
        return Claim(2 / len(problem.output_axes), BOUND)
    if sharper and variable == "m":
        return Claim(_sensor_order(problem) / input_axes(problem), BOUND)
    order = found and found.errors.get(variable)
    return Claim(order, found.name) if found and order else None


def of_growth(problem: Problem, quantity: str) -> Claim | None:
    found = theorem(problem, "")
    alike = len(problem.output_axes) == input_axes(problem)  # or else p outgrows m
    order = found and alike and found.growth.get(quantity)
    return Claim(order, found.name, logs=1) if found and order else None


def readings(problem: Problem) -> int:
    """Of all the inputs, which must have sensors of their own."""
    slots = (problem.slots[name] for name in problem.inputs)
    return sum(math.prod(len(line.nodes) for line in slot.lines()) for slot in slots)


def _sensor_order(problem: Problem) -> int:
    """In the spacing. Averaging sensors need one derivative less than those at points."""
    orders = []
    for name, spec in problem.inputs.items():
        if spec.sensors is not None or not problem.slots[name].input_axes:
            orders.append(2)
        elif spec.interpolation == "average":
            orders.append(1 if spec.slope is None else 2)
        else:
            orders.append(1 if spec.curvature is None or spec.radius else 2)
    return min(orders)
