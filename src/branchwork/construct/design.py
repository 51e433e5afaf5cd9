"""What a construction is asked for, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from branchwork.circuits.graph import Graph
from branchwork.construct.theorems import Theorem
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.inputs.admissible import Admissible
from branchwork.model.sizes import NetworkPair
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem


class Unsuitable(BranchworkError):
    """A construction is not valid here. The message says which limit is passed and what works."""


class OutOfReach(Unsuitable):
    """A construction cannot meet this tolerance, though it might meet a looser one."""


@dataclass(frozen=True)
class Request:
    """The arguments of `build`. What is None is the construction's to choose.

    Read m and p through the `given_` properties, which apply the rules that `build` documents.
    """

    problem: Problem
    tol: float | None = None
    m: int | None = None
    p: int | None = None
    levels: int | None = None
    trunk: str | None = None
    paths: int | None = None
    counting: bool = False  # the network will not be evaluated, so it may be of any size
    first_feasible: bool = False  # any design within the tolerance will do, not only a small one
    headroom: float = 1.0  # widens the gadgets' ranges that are not proved, once one was left

    @property
    def own_sensors(self) -> bool:
        """Whether every input is a number, or has sensors that the user has placed."""
        slots = (self.problem.slots[name] for name in self.problem.inputs)
        return all(slot.value.sensors is not None or not slot.input_axes for slot in slots)

    @property
    def given_m(self) -> int | None:
        """The number of sensors, if it is fixed. With no tolerance, p stands for it."""
        return self.m or (None if self.tol else self.p)

    @property
    def given_p(self) -> int | None:
        """The number of trunk functions, if it is fixed. With no tolerance, m stands for it."""
        return self.p or (None if self.tol else max(self.m or 2, 2))

    @property
    def given_cells(self) -> int | None:
        """The cells of the inner grid, which m fixes where the sensors are the user's."""
        return self.m if self.own_sensors else None


@dataclass(frozen=True, eq=False, repr=False)
class Design(NetworkPair):
    """A network whose large constants are not made yet, and its budget.

    Attributes:
        branch: Takes the readings of `inputs` in order, and gives p coefficients.
        trunk: Gives the p functions at a point.
        lines: The grid on which the model predicts by default.
        inputs: The admissible set of each input, on its sensors.
        budget: The bound on the error, part by part.
        details: Counts for the user to see. The final check tries waves that beat with the
            "inner_cells" and the "steps" among them.
        probe_lines: Where the final check defines its inputs, if not by `probes.finer`.
    """

    lines: tuple[Line, ...]
    inputs: dict[str, Admissible]
    budget: Budget
    details: dict[str, Any] = field(default_factory=dict)
    probe_lines: Mapping[str, tuple[Line, ...]] | None = None

    @property
    def graph(self) -> Graph:
        """The graph of the branch."""
        return self.branch.graph


Counts = tuple[tuple[int, ...], tuple[int, ...]]
"""Cells along an axis: those that `study` always tries, and those it adds to an unsure slope."""


@dataclass(frozen=True)
class Sweeps:
    """What `study` varies for a construction, where its usual choice would not do.

    Attributes:
        branch: A "scheme" has an inner grid to refine. A "matrix" has no error of its own. A
            "table" grows exponentially with the readings, and so serves only a few.
        free_cells: The counts to try where the construction places the sensors.
        fixed_cells: Those where the user has placed them, so that m counts the inner grid.
        paths: The numbers of Brownian paths to try. Only a construction with some takes `paths`.
        least_trunk_cells: The trunk's cells along an axis, however small m is.
        refinement: Gives the factor by which a problem needs more cells than the usual counts
            before its error starts to fall. It multiplies m, and not p.
    """

    branch: Literal["scheme", "matrix", "table"] = "scheme"
    free_cells: Counts | None = None
    fixed_cells: Counts | None = None
    paths: tuple[int, ...] = ()
    least_trunk_cells: int = 0
    refinement: Callable[[Problem], int] = lambda _: 1


@dataclass(frozen=True)
class Construction:
    """One way to build a network. docs/reference/adding-a-construction.md shows how to add one.

    Attributes:
        name: What `method=` calls it.
        applies: Tells whether it covers this kind of problem, without looking at the numbers.
        design: Makes the design for a request, or raises `Unsuitable`.
        paper: Whether it is the paper's, which `method="auto"` takes only as a last resort.
        trunks: The kinds of trunk that it can have. The first is its usual one.
        fallback: Whether it is tried only where no special construction is valid.
        by_name: Whether it is taken only when `method` names it.
        theorem: Gives the paper's claim for a problem, if there is one, for `study` to test.
        sweeps: What `study` varies.
    """

    name: str
    applies: Callable[[Problem], bool]
    design: Callable[[Request], Design]
    paper: bool = False
    trunks: tuple[str, ...] = ("hat",)
    fallback: bool = False
    by_name: bool = False
    theorem: Callable[[Problem], Theorem | None] = lambda _: None
    sweeps: Sweeps = Sweeps()

    @property
    def sampled(self) -> bool:
        """Whether it is a Monte Carlo method, which takes a number of `paths`."""
        return bool(self.sweeps.paths)
