"""The orders that the paper's theorems claim, and those of the sharper constructions' bounds."""

import math

from branchwork.construct.design import Construction
from branchwork.construct.theorems import input_axes
from branchwork.problems.base import Problem
from branchwork.problems.equations import ConservationLaw, Operator
from branchwork.studies.slopes import Claim

BOUND = "its bound"


def of_error(problem: Problem, construction: Construction, variable: str) -> Claim | None:
    """Return the order claimed for the error against a variable, if there is one.

    In m and p a sharper construction answers for its own bound. All else is the theorem's.
    """
    found = construction.theorem(problem)
    if construction.sweeps.branch == "table" and variable == "size":
        exponent = problem.holder[1] if isinstance(problem, Operator) and problem.holder else 1
        if construction.paper and isinstance(problem, Operator):
            return Claim(2 * exponent / readings(problem), "Theorems 3.3 and B.2")
        return Claim(exponent / readings(problem), "Theorem 3.3, as a table")
    theirs = construction.paper or construction.sweeps.branch == "table"
    sharper = not ((theirs and found) or isinstance(problem, ConservationLaw))
    if sharper and variable == "p":
        return Claim(2 / len(problem.output_axes), BOUND)
    if sharper and variable == "m":
        return Claim(_sensor_order(problem) / input_axes(problem), BOUND)
    order = found and found.errors.get(variable)
    return Claim(order, found.name) if found and order else None


def of_growth(problem: Problem, construction: Construction, quantity: str) -> Claim | None:
    """Return the order claimed for the branch's size, width or depth against m, if there is one."""
    found = construction.theorem(problem)
    alike = len(problem.output_axes) == input_axes(problem)  # or else p outgrows m
    order = found and alike and found.growth.get(quantity)
    return Claim(order, found.name, logs=1) if found and order else None


def readings(problem: Problem) -> int:
    """Count the readings of all the inputs, which must have sensors of their own."""
    slots = (problem.slots[name] for name in problem.inputs)
    return sum(math.prod(len(line.nodes) for line in slot.lines()) for slot in slots)


def _sensor_order(problem: Problem) -> int:
    """Return the order in the sensors' spacing. Averages need one derivative less than points."""
    orders = []
    for name, spec in problem.inputs.items():
        if spec.sensors is not None or not problem.slots[name].input_axes:
            orders.append(2)
        elif spec.interpolation == "average":
            orders.append(1 if spec.slope is None else 2)
        else:
            orders.append(1 if spec.curvature is None or spec.radius else 2)
    return min(orders)
