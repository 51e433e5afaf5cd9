"""The sweeps of built networks: which constructions and which sizes to try for a problem."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from branchwork.construct.choice import candidates, choose
from branchwork.construct.design import Construction, Request
from branchwork.construct.operators.holder import MOST_SENSORS
from branchwork.construct.operators.linear import is_linear
from branchwork.construct.planning import sensing
from branchwork.errors import BranchworkError
from branchwork.problems.base import Problem
from branchwork.problems.equations import Burgers, ConservationLaw
from branchwork.problems.inputs import Axis
from branchwork.studies.constructions import claims
from branchwork.studies.constructions.networks import Built
from branchwork.studies.slopes import Claim
from branchwork.studies.subjects import Subject
from branchwork.studies.sweeps import SIZES, Plan

RefinementEstimate = tuple[tuple[int, ...], tuple[int, ...]]
"""Cells along an axis: those always tried, and those added while the slope is unsure."""

LONG: RefinementEstimate = (8, 16, 32, 64, 128, 256), (512, 1024, 2048)
SHORT: RefinementEstimate = (8, 12, 16, 24, 32), (48, 64)
TINY: RefinementEstimate = (4, 6, 8, 12, 16), ()
STEPS: RefinementEstimate = (2, 4, 8, 16, 32), ()  # of Strang splitting
PATHS = tuple(round(2 ** (k / 4)) for k in range(16, 53))  # many, as each is one draw
COUNTED = tuple(2**k for k in range(7, 15)), (16, 32, 64, 128, 256), (8, 16, 32, 64)  # by axes
TABLE_CELLS, TABLE_ROWS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64), 5000
TYPICAL_M = 100  # at which the sharper constructions are compared
AMPLE_WAVES, AMPLE_MEANS = 1024, 2048  # functions, of a trunk that cannot be read at its nodes


def constructions(problem: Problem, methods: Sequence[str] = ()) -> list[Construction]:
    """Those that `methods` name, or else the paper's and the one that `build` prefers to it."""
    request = Request(problem, counting=True)
    every = candidates(request, "auto")
    for name in problem.inputs:
        try:
            sensing.admissible(problem.slots[name], 4)
        except BranchworkError as error:
            raise BranchworkError(f"{error} Or study trained networks, with --trained.") from None
    papers, others = ([one for one in every if one.paper == paper] for paper in (True, False))
    if others and any(spec.sensors is None for spec in problem.inputs.values()):
        papers = [one for one in papers if one.name != "grid"]  # a table of so many is hopeless
    found: dict[str, Construction] = {}
    for method in methods or ["paper"] * bool(papers) + ["auto"] * bool(others):
        auto = method == "auto"
        for one in _preferred(request, others or papers) if auto else candidates(request, method):
            found.setdefault(one.name, one)
    return list(found.values())


def _preferred(request: Request, found: list[Construction]) -> list[Construction]:
    found = [one for one in found if not one.fallback] or found
    if len(found) < 2:
        return found
    try:
        best = choose(replace(request, m=TYPICAL_M), "auto")
    except BranchworkError:
        return found[-1:]
    return [one for one in found if one.name == best[0][0]] or found[-1:]


def _nodes(cells: int, axes: Sequence[Axis]) -> int:
    return (cells + (not all(axis.periodic for axis in axes))) ** len(axes)


@dataclass(frozen=True, eq=False)
class Planner:
    """The sweeps of one construction, in the L^q norm or else in that of its budget."""

    subject: Subject
    construction: Construction
    q: float | None = None
    seed: int = 0
    trunk: str | None = None
    ladder: RefinementEstimate | None = None  # in place of the usual one

    @property
    def problem(self) -> Problem:
        return self.subject.problem

    @property
    def name(self) -> str:
        return self.construction.name

    def plans(self) -> Iterator[Plan]:
        matrix = is_linear(self.problem)  # as a branch, it has no error of its own
        if self.construction.sampled:
            yield self.paths()
        elif self.subject.free or not (matrix or self.name == "grid" or not self._nodal):
            yield self.sensors()
        if self._nodal or self.name != "grid":  # no table is fine enough to show its trunk alone
            yield self.functions()
        if not matrix:
            yield self.branch()
        if not (
            self.construction.sampled or self.name == "grid" or (matrix and not self.subject.free)
        ):
            yield from self.growth()

    def sensors(self) -> Plan:
        """Against m. Where the sensors are the user's, that is the inner grid, as in `build`."""
        subject = self.subject
        if self.name == "grid":
            counts = range(2, MOST_SENSORS // len(self.problem.inputs) + 1)
            return self._plan("m", subject, (tuple(counts), ()), self._table)
        return self._plan("m", subject, self._ladder(subject), self._tied)

    def functions(self) -> Plan:
        """Against p. Hats are given the solver's values, and other trunks have an exact branch."""
        axes, tabled = self.problem.output_axes, self.name == "grid"
        subject = self.subject if self._nodal and not tabled else self._fixed
        m = None
        if tabled:
            m = self._table_cells[0]
        elif subject.free:
            m = _nodes(self._ladder(subject)[0][-1], self._sensor_axes)

        def task(subject: Subject, cells: int) -> Built:
            return self._task(subject, "trunk", m=m, p=_nodes(cells, axes))

        return self._plan("p", subject, self.ladder or (LONG, SHORT, TINY)[len(axes) - 1], task)

    def branch(self) -> Plan:
        """Against the branch's size, with fixed sensors and an ever finer inner grid."""
        if self.construction.sampled:
            return replace(self.paths(), variable="size", claim=self._claim("size", self._fixed))
        if self.name == "grid":
            return self._plan("size", self._fixed, (self._table_cells, ()), self._table)
        return self._plan("size", self._fixed, self._ladder(self._fixed), self._tied)

    def paths(self) -> Plan:
        def task(subject: Subject, paths: int) -> Built:
            p = _nodes(8, self.problem.output_axes)
            return self._task(subject, "branch", p=p, paths=paths, levels=14)

        usual = PATHS[:: 4 if self.name == "quasi-monte-carlo" else 1]  # Sobol's need powers of 2
        return replace(
            self._plan("paths", self._fixed, self.ladder or (usual, ()), task), noisy=True
        )

    def growth(self) -> Iterator[Plan]:
        """The branch's size, width and depth against m. Counting can go further than measuring."""
        quantities: Sequence[str] = SIZES
        if is_linear(self.problem):  # its budget needs the solver, and its one layer has no depth
            plan, quantities = replace(self.sensors(), spare=()), SIZES[:1]
        else:
            ladder = COUNTED[self._axes - 1], ()
            plan = self._plan("m", self.subject, ladder, partial(self._tied, part="count"))
        for quantity in quantities:
            claim = claims.of_growth(self.problem, quantity)
            yield replace(plan, quantity=quantity, claim=claim, norm="")

    @cached_property
    def _fixed(self) -> Subject:
        return self.subject.with_sensors(2) if self.name == "grid" else self.subject.fixed

    @property
    def _waves(self) -> bool:
        return self.name == "bochner-riesz" or self.trunk == "fourier"

    @property
    def _nodal(self) -> bool:
        return not self._waves and not isinstance(self.problem, ConservationLaw)

    @property
    def _sensor_axes(self) -> tuple[Axis, ...]:
        return max(self.subject.free.values(), key=len, default=self.problem.space)

    @property
    def _axes(self) -> int:
        return max(len(self.problem.output_axes), len(self._sensor_axes))

    @property
    def _q(self) -> float:
        return self.q or (1 if isinstance(self.problem, ConservationLaw) else math.inf)

    def _ladder(self, subject: Subject) -> RefinementEstimate:
        """As long as the networks stay cheap to make and to run, and their trunk ample."""
        if self.ladder:
            return self.ladder
        if self.name == "strang":
            return SHORT if subject.free else STEPS
        if self._waves and self._axes > 1:
            return (2, 3, 4, 5, 6), ()
        if self.name == "sherman-morrison" or self._axes > 2:
            return TINY
        if subject.free and not self._nodal:
            return (4, 6, 8, 12, 16, 24, 32), ()
        if self._axes == 2:
            return SHORT
        if isinstance(self.problem, Burgers) and self.problem.sides and not self.construction.paper:
            return (
                SHORT if subject.free else (LONG[0][:-1], LONG[0][-1:])
            )  # its heat solver is dense
        return LONG

    def _tied(self, subject: Subject, cells: int, part: str = "branch") -> Built:
        """m for so many cells, and p to match, or an ample one if the trunk has no nodes."""
        axes = self._sensor_axes
        averaging = any(x.interpolation == "average" for x in self.problem.inputs.values())
        m = cells ** len(axes) if averaging else _nodes(cells, axes)
        p = _nodes(max(cells, 16 * (self.name == "strang")), self.problem.output_axes)
        if not subject.free:
            m = cells**self.problem.dimension
        elif not self._nodal and part != "count":
            p = min(16 * p, AMPLE_WAVES) if self._waves else AMPLE_MEANS
        return self._task(subject, part, m=m, p=p)

    def _table(self, subject: Subject, m: int) -> Built:
        p = _nodes(8, self.problem.output_axes) if self._nodal else AMPLE_MEANS // 4
        return self._task(subject, "branch", m=m, p=p)

    @cached_property
    def _table_cells(self) -> tuple[int, ...]:
        """Along each reading, for tables of few enough rows that the solver can fill them."""
        if self.ladder:
            return self.ladder[0]
        readings = claims.readings(self._fixed.problem)
        rows = TABLE_ROWS if self._nodal else TABLE_ROWS // 25  # shocks are slow to solve for
        return tuple(n for n in TABLE_CELLS if n < 5 or (n + 1) ** readings <= rows)

    def _task(self, subject: Subject, part: str, **sizes: Any) -> Built:
        given = tuple(x for x in (sizes | {"trunk": self.trunk}).items() if x[1] is not None)
        return Built(subject, self.name, part, given, self._q, self.seed)

    def _claim(self, variable: str, subject: Subject) -> Claim | None:
        return claims.of_error(subject.problem, self.construction, variable)

    def _plan(
        self,
        variable: str,
        subject: Subject,
        ladder: RefinementEstimate,
        task: Callable[[Subject, int], Built],
    ) -> Plan:
        construction = self.construction
        tasks, spare = (tuple(task(subject, count) for count in counts) for counts in ladder)
        if self.problem.dimension == 2:  # a long search at every point would cost too much
            pilot = next(
                (x for x, n in zip(tasks, ladder[0], strict=True) if n >= 8), tasks[0]
            ).sizes
            tasks, spare = (tuple(replace(x, pilot=pilot) for x in xs) for xs in (tasks, spare))
        inner = variable == "m" and not subject.free  # whether m counts the inner grid
        only = construction.paper and not (construction.sampled or construction.by_name)
        return Plan(
            self.subject.name,
            "paper" if only else self.name,
            variable,
            tasks,
            self._claim(variable, subject),
            spare,
            norm="sup" if self._q == math.inf else f"L{self._q:g}",
            figure=self.subject.name,
            label=f"{self.name} (paper)" if construction.paper else self.name,
            facts={"construction": self.name, "paper": construction.paper, "inner": inner},
        )
