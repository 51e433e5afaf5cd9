"""The orders that the paper's theorems claim, which `study` tests. Constructions name their own."""

from dataclasses import dataclass, field

from branchwork.problems.base import Problem
from branchwork.problems.equations import ConservationLaw


@dataclass(frozen=True)
class Theorem:
    """The claim that the error falls as variable^−order, for each variable and order in `errors`.

    The variables are "m", "p", "size" and "paths". `growth` gives the order in m, up to a factor
    ln m, of the "size", "width" or "depth" of the branch for one output.
    """

    name: str
    errors: dict[str, float]
    growth: dict[str, float] = field(default_factory=dict)


def input_axes(problem: Problem) -> int:
    """Return the most axes that any input has, and at least 1."""
    return max(1, *(len(problem.slots[name].input_axes) for name in problem.inputs))


def burgers(problem: Problem, quasi: bool = False) -> Theorem:
    """Return the claim for Burgers' equation. With `quasi`, its paths are quasi-random."""
    orders = {"m": 1 / input_axes(problem), "p": 1 / len(problem.output_axes)}
    if problem.dimension == 2:
        return Theorem("Theorem 4.9", orders | {"size": 1 / 4}, {"size": 2})
    forcing = problem.slots["forcing"]
    if problem.sides or forcing.constant == 0:
        name = "Section 4.2" if problem.sides else "Theorem 2.5"
        return Theorem(name, orders | {"size": 1 / 2}, {"size": 2})
    size = 1 / 3 if quasi else 1 / 6 if "t" in forcing.variables else 1 / 4
    return Theorem("Section 4.3", orders | {"paths": 1 if quasi else 1 / 2, "size": size})


def linear(problem: Problem) -> Theorem:
    """Return the claim for a linear operator."""
    return Theorem("Theorem 3.5", {"m": 1 / input_axes(problem), "p": 2 / len(problem.output_axes)})


def continuous(problem: Problem) -> Theorem | None:
    """Return the claim for a conservation law, or for an Operator that is Hölder continuous."""
    if isinstance(problem, ConservationLaw):
        return Theorem("Example 3.2", {"m": 1, "p": 1})
    if not (holder := getattr(problem, "holder", None)):
        return None
    orders = {"m": holder[1] / input_axes(problem), "p": 2 / len(problem.output_axes)}
    return Theorem("Theorem 3.3", orders)


def advection(problem: Problem) -> Theorem:
    """Return the claim for steady advection and diffusion on an interval."""
    return Theorem("Theorem 2.7", {"m": 1, "p": 1, "size": 1 / 4}, {"size": 4})


def steady_box(problem: Problem) -> Theorem | None:
    """Return the claim for a steady problem in 2D or 3D. The paper has none for other transport."""
    if problem.dimension == 1 or problem.end is not None:
        return None
    growth = {"size": 3.0, "width": 2.0, "depth": 1.0}
    name = "Theorem 2.8, r = 2" if problem.dimension == 2 else "Remark 2.9, r = s = 2"
    order = 2 / problem.dimension
    return Theorem(name, {"m": order, "p": order, "size": order / 3}, growth)
