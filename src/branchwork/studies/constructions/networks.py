"""The measurement of one built network: its counts, its worst error and its bound."""

from dataclasses import dataclass, replace
from typing import Any

from branchwork.circuits.gadgets import MOST_LEVELS
from branchwork.construct.choice import candidates
from branchwork.construct.design import Design, Request
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.planner import require_evaluable
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime.resources import one_blas_thread
from branchwork.studies.constructions.comparison import SolverComparison
from branchwork.studies.constructions.worst import hint_from, worst
from branchwork.studies.subjects import Subject
from branchwork.studies.sweeps import Point, counts

MOST_WORK = 3e8  # of one evaluation of a network
COSTLY = MOST_WORK / 8  # beyond which a sweep is not extended
NEGLIGIBLE, MORE_LEVELS = 0.1, 6  # a share of the error; levels that cut the gadgets' 4,096-fold


@dataclass(frozen=True)
class BuiltMeasurement:
    """The measurement of one built network: its sizes, its worst error and its bound.

    `part` is as in `SolverComparison`, or "count" to measure no error. `sizes` go to `build`, and
    `pilot` gives those of a coarse network, on which the search for the worst input starts.
    """

    subject: Subject
    method: str
    part: str
    sizes: tuple[tuple[str, Any], ...]
    q: float
    seed: int
    pilot: tuple[tuple[str, Any], ...] = ()

    @property
    def options(self) -> Point:
        return dict(self.sizes)

    @property
    def settings(self) -> Any:
        key = self.subject.key
        return key and [key, self.method, self.part, self.sizes, self.q, self.seed, self.pilot]

    def measure(self) -> Point:
        """Measure the point. In a sweep of m, gadgets that are not negligible get more levels."""
        point = self._measured()
        gadgets, levels = point.get("parts", {}).get("gadgets", 0), point["details"].get("levels")
        if not (self.subject.free and levels and gadgets > NEGLIGIBLE * point.get("error", 0)):
            return point
        sizes = self.options | {"levels": min(levels + MORE_LEVELS, MOST_LEVELS)}
        return sizes | replace(self, sizes=tuple(sizes.items()))._measured()

    def _measured(self) -> Point:
        with one_blas_thread():
            design = self._design()
            point = counts(design) | {"details": design.details}
            if self.part == "count":
                return point
            comparison = self._comparison(design)
            point |= worst(comparison, self.seed, self._hint())
        costly = comparison.part != "trunk" and design.graph.work > COSTLY
        bound = {"bound": _bound(design, comparison), "bound_kind": design.budget.kind}
        return point | bound | {"tried": comparison.part, "costly": costly}

    def _design(self) -> Design:
        counting = self.part in ("count", "trunk")
        request = Request(self.subject.problem, counting=counting, **self.options)
        return require_evaluable(request, candidates(request, self.method)[0].design(request))

    def _comparison(self, design: Design) -> SolverComparison:
        comparison = SolverComparison(self.subject.problem, design, self.part, self.q)
        if comparison.part != "trunk" and (work := design.graph.work) > MOST_WORK:
            raise BranchworkError(f"it is too large to test, with {work:.1g} operations an input")
        return comparison

    def _hint(self) -> Array | None:
        pilot = replace(self, sizes=self.pilot)

        def search() -> Array | None:
            try:
                return hint_from(pilot._comparison(pilot._design()), self.seed)
            except BranchworkError:
                return None

        return cached_on_problem(self.subject.problem, pilot, search) if self.pilot else None


def _bound(design: Design, comparison: SolverComparison) -> float | None:
    """Return the error that the budget allows in the norm measured, if it says."""
    budget = design.budget
    if budget.norm == "l1":
        return budget.total if comparison.q == 1 else None
    allowed = budget.parts["trunk"] if comparison.part == "trunk" else budget.total
    return allowed * comparison.measure
