"""What a construction is asked for, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from branchwork.circuits.graph import Graph
from branchwork.circuits.network import Network
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem


class Unsuitable(BranchworkError):
    """A construction is not valid here. The message says which limit is passed and what works."""


class OutOfReach(Unsuitable):
    """A construction cannot meet this tolerance, though it might meet a looser one."""


@dataclass(frozen=True)
class Request:
    """The arguments of `build`. What is None is the construction's to choose."""

    problem: Problem
    tol: float | None = None
    m: int | None = None
    p: int | None = None
    levels: int | None = None
    trunk: str | None = None
    paths: int | None = None
    counting: bool = False  # the network will not be evaluated, so it may be of any size
    hasty: bool = False  # any design that meets the tolerance will do, not only a small one
    headroom: float = 1.0  # widens the gadgets' ranges that are not proved, once one was left


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A network whose large constants are not made yet, and its budget.

    The branch takes the readings of `inputs` in order. `lines` is the grid on which the model
    predicts by default. `probes(lines)` gives inputs to test it with, as readings by name, where
    the admissible sets alone do not describe them.
    """

    graph: Graph
    trunk: Network
    lines: tuple[Line, ...]
    inputs: dict[str, Admissible]
    budget: Budget
    details: dict[str, Any] = field(default_factory=dict)
    probes: Callable[[Mapping[str, tuple[Line, ...]]], dict[str, Array]] | None = None
    probe_lines: Mapping[str, tuple[Line, ...]] | None = None  # by default, finer than the sensors

    @cached_property
    def branch(self) -> Network:
        return Network(self.graph, self.graph)

    @property
    def size(self) -> int:
        return self.branch.size + self.trunk.size


@dataclass(frozen=True)
class Construction:
    """One way to build. `applies` looks at the kind of problem; `design` checks the numbers."""

    name: str
    applies: Callable[[Problem], bool]
    design: Callable[[Request], Design]
    paper: bool = False
    trunks: tuple[str, ...] = ("hat",)
    sampled: bool = False  # whether it takes a number of `paths`
    fallback: bool = False  # whether it is tried only where no special construction is valid
    by_name: bool = False  # whether it is taken only when `method` names it
