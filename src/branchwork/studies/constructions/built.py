"""The sweeps of built networks: which constructions and which sizes to try for a problem."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from branchwork.construct.choice import candidates, choose
from branchwork.construct.design import Construction, Counts, Request
from branchwork.construct.operators.holder import MOST_SENSORS
from branchwork.construct.planning import sensing
from branchwork.errors import BranchworkError
from branchwork.numerics.axes import Axis
from branchwork.problems.base import Problem
from branchwork.problems.equations import ConservationLaw
from branchwork.studies.constructions import claims
from branchwork.studies.constructions.networks import BuiltMeasurement
from branchwork.studies.slopes import Claim
from branchwork.studies.subjects import Subject
from branchwork.studies.sweeps import SIZES, Plan

LONG: Counts = (8, 16, 32, 64, 128, 256), (512, 1024, 2048)
SHORT: Counts = (8, 12, 16, 24, 32), (48, 64)
TINY: Counts = (4, 6, 8, 12, 16), ()
LEAST: Counts = (3, 4, 5, 6, 7), ()  # for four axes, and for the paper's network in 3D
USUAL = LONG, SHORT, TINY, LEAST  # by the number of axes, as are the cells that are only counted
COUNTED = tuple(2**k for k in range(7, 15)), (16, 32, 64, 128, 256), (8, 16, 32, 64), TINY[0]
TABLE_CELLS, TABLE_ROWS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128), 5000
TYPICAL_M = 100  # at which the sharper constructions are compared
AMPLE_WAVES, AMPLE_MEANS = 1024, 2048  # functions, of a trunk that cannot be read at its nodes


def constructions(problem: Problem, methods: Sequence[str] = ()) -> list[Construction]:
    """Return the constructions named, or else the paper's and the one that `build` prefers."""
    request = Request(problem, counting=True)
    every = candidates(request, "auto")
    for name in problem.inputs:
        try:
            sensing.admissible(problem.slots[name], 4)
        except BranchworkError as error:
            raise BranchworkError(f"{error} Or study trained networks, with --trained.") from None
    papers, others = ([one for one in every if one.paper == paper] for paper in (True, False))
    structured = any(one.sweeps.branch != "table" for one in others)
    if structured and any(spec.sensors is None for spec in problem.inputs.values()):
        papers = [one for one in papers if one.sweeps.branch != "table"]  # too many readings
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
class SweepPlanner:
    """Plans the sweeps of one construction, in the L^q norm or else in that of its budget."""

    subject: Subject
    construction: Construction
    q: float | None = None
    seed: int = 0
    trunk: str | None = None
    cell_counts: Counts | None = None  # in place of the usual one

    @property
    def problem(self) -> Problem:
        return self.subject.problem

    @property
    def name(self) -> str:
        return self.construction.name

    def plans(self) -> Iterator[Plan]:
        """Yield every sweep that tells something about this construction."""
        matrix = self.construction.sweeps.branch == "matrix"  # which has no error of its own
        if self.construction.sampled:
            yield self.paths()
        elif self.subject.free or not (matrix or self._tabled or not self._nodal):
            yield self.sensors()
        if self._nodal or not self._tabled:  # no table is fine enough to show its trunk alone
            yield self.functions()
        if not matrix:
            yield self.branch()
        if not (self.construction.sampled or self._tabled or (matrix and not self.subject.free)):
            yield from self.growth()

    def sensors(self) -> Plan:
        """Plan the error against m, which counts the inner grid if the sensors are the user's."""
        subject = self.subject
        if self._tabled:
            counts = range(2, MOST_SENSORS // len(self.problem.inputs) + 1)
            return self._plan("m", subject, (tuple(counts), ()), self._table)
        return self._plan("m", subject, self._cell_counts(subject), self._tied)

    def functions(self) -> Plan:
        """Plan the error against p. Hats get the solver's values, other trunks an exact branch."""
        axes, tabled = self.problem.output_axes, self._tabled
        subject = self.subject if self._nodal and not tabled else self._fixed
        m = None
        if tabled:
            m = self._table_cells[0]
        elif subject.free:
            first, *_, last = self._cell_counts(subject)[0]
            m = _nodes(max(last, first * self._refinement(subject)), self._sensor_axes)

        def task(subject: Subject, cells: int) -> BuiltMeasurement:
            return self._task(subject, "trunk", m=m, p=_nodes(cells, axes))

        return self._plan("p", subject, self.cell_counts or USUAL[len(axes) - 1], task)

    def branch(self) -> Plan:
        """Plan the error against the branch's size, with fixed sensors and finer inner grids."""
        if self.construction.sampled:
            return replace(self.paths(), variable="size", claim=self._claim("size", self._fixed))
        if self._tabled:
            return self._plan("size", self._fixed, (self._table_cells, ()), self._table)
        return self._plan("size", self._fixed, self._cell_counts(self._fixed), self._tied)

    def paths(self) -> Plan:
        """Plan the error of a Monte Carlo construction against its number of paths."""

        def task(subject: Subject, paths: int) -> BuiltMeasurement:
            p = _nodes(8, self.problem.output_axes)
            return self._task(subject, "branch", p=p, paths=paths, levels=14)

        counts = self.cell_counts or (self.construction.sweeps.paths, ())
        return replace(self._plan("paths", self._fixed, counts, task), noisy=True)

    def growth(self) -> Iterator[Plan]:
        """Plan the branch's size, width and depth against m, further than errors are measured."""
        quantities: Sequence[str] = SIZES
        if self.construction.sweeps.branch == "matrix":  # Its budget needs the solver.
            plan, quantities = replace(self.sensors(), spare=()), SIZES[:1]
        else:
            least = 8 * (self._refinement(self.subject) - 1)
            cell_counts = tuple(n for n in COUNTED[self._axes - 1] if n >= least), ()
            plan = self._plan("m", self.subject, cell_counts, partial(self._tied, part="count"))
        for quantity in quantities:
            claim = claims.of_growth(self.problem, self.construction, quantity)
            yield replace(plan, quantity=quantity, claim=claim, norm="")

    @cached_property
    def _fixed(self) -> Subject:
        return self.subject.with_sensors(2) if self._tabled else self.subject.fixed

    def _refinement(self, subject: Subject) -> int:
        return self.construction.sweeps.refinement(subject.problem)

    @property
    def _tabled(self) -> bool:
        return self.construction.sweeps.branch == "table"

    @property
    def _waves(self) -> bool:
        return (self.trunk or self.construction.trunks[0]) != "hat"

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

    def _cell_counts(self, subject: Subject) -> Counts:
        """Return the cell counts at which the networks are cheap to run and the trunk is ample."""
        own = self.construction.sweeps
        if self.problem.dimension == 3 and self.construction.paper:
            return self.cell_counts or LEAST
        if stated := self.cell_counts or (own.free_cells if subject.free else own.fixed_cells):
            return stated
        if (finer := self._refinement(subject)) > 1:  # Keep p·m within that of the usual counts.
            return LONG[0], tuple(n for n in LONG[1] if n * n * finer <= LONG[1][-1] ** 2)
        if self._waves and self._axes > 1:
            return (2, 3, 4, 5, 6), ()
        if subject.free and not self._nodal and self._axes < 3:
            return (4, 6, 8, 12, 16, 24, 32), ()
        return USUAL[self._axes - 1]

    def _tied(self, subject: Subject, cells: int, part: str = "branch") -> BuiltMeasurement:
        """Set m for so many cells and p to match, or an ample p if the trunk has no nodes."""
        axes = self._sensor_axes
        averaging = any(x.interpolation == "average" for x in self.problem.inputs.values())
        fine = cells if part == "count" else cells * self._refinement(subject)
        m = fine ** len(axes) if averaging else _nodes(fine, axes)
        p = _nodes(max(cells, self.construction.sweeps.least_trunk_cells), self.problem.output_axes)
        if not subject.free:
            m = fine**self.problem.dimension
        elif not self._nodal and part != "count":
            p = min(16 * p, AMPLE_WAVES) if self._waves else AMPLE_MEANS
        return self._task(subject, part, m=m, p=p)

    def _table(self, subject: Subject, m: int) -> BuiltMeasurement:
        p = _nodes(8, self.problem.output_axes) if self._nodal else AMPLE_MEANS // 4
        return self._task(subject, "branch", m=m, p=p)

    @cached_property
    def _table_cells(self) -> tuple[int, ...]:
        """The cells along each reading, for tables small enough for the solver to fill."""
        if self.cell_counts:
            return self.cell_counts[0]
        readings = claims.readings(self._fixed.problem)
        rows = TABLE_ROWS if self._nodal else TABLE_ROWS // 25  # shocks are slow to solve for
        if self._nodal and self.construction.paper and not self.problem.simulated:
            rows *= 4  # Bit extraction has a fixed cost, which bends the slope of small tables.
        cells = (n * n if readings == 1 and self._nodal else n for n in TABLE_CELLS)
        return tuple(n for n in cells if n < 5 or (n + 1) ** readings <= rows)

    def _task(self, subject: Subject, part: str, **sizes: Any) -> BuiltMeasurement:
        given = tuple(x for x in (sizes | {"trunk": self.trunk}).items() if x[1] is not None)
        return BuiltMeasurement(subject, self.name, part, given, self._q, self.seed)

    def _claim(self, variable: str, subject: Subject) -> Claim | None:
        return claims.of_error(subject.problem, self.construction, variable)

    def _plan(
        self,
        variable: str,
        subject: Subject,
        cell_counts: Counts,
        task: Callable[[Subject, int], BuiltMeasurement],
    ) -> Plan:
        construction = self.construction
        tasks, spare = (tuple(task(subject, count) for count in counts) for counts in cell_counts)
        if self.problem.dimension > 1:  # a long search at every point would cost too much
            fine = (x for x, n in zip(tasks, cell_counts[0], strict=True) if n >= 8)
            pilot = next(fine, tasks[0]).sizes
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
