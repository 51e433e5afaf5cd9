"""The planner, which turns a request into sizes.

A budget has four parts, and each falls with one count: the sensors' part with m, the trunk's with
p, the discretisation's with the inner grid, and the gadgets' with their levels. A construction
gives the `Planner` an error function for each, and is told the count to use. `plan` repeats that
for several numbers of sensors, and keeps the most economical design.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import MOST_LEVELS, Quotient
from branchwork.circuits.graph import Graph, Wire
from branchwork.circuits.network import Network
from branchwork.circuits.storage import check_limits
from branchwork.construct.design import Design, OutOfReach, Request
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.inputs.admissible import Admissible
from branchwork.model.trunks import nodal as trunks
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem

MOST = 2**20  # sensors, trunk functions or inner nodes along one axis
MOST_STORED = 2**26  # numbers in a built network, which takes several times that to make
UNASKED = 0.02  # with no tolerance, a free part may add this much of what the fixed ones cost
SENSOR_SHARES = (3 / 4, 1 / 2, 1 / 8, 1 / 32, 1 / 128)  # among which the least size is sought
SENSOR_PREMIUM = 1.5  # the size that is worth paying for fewer sensors
PARTS = {  # of a budget, each with the reason that a refusal gives for it
    "sensors": "it needs more sensors than were given or can be held, or a smaller radius",
    "discretisation": "it needs a finer inner grid than was given or can be held",
    "gadgets": "the gadgets have too few levels, or ranges that float64 cannot hold",
    "trunk": "it needs a larger trunk than was given or can be held",
}

ErrorFunction = Callable[[int], float]  # of a count, with which it falls
Splits = Sequence[Mapping[str, float]]  # ways to share a tolerance, each a weight for each part
Readings = Mapping[str, Wire]  # of each input by name, in the shape of its sensors
Nodal = Callable[[Readings], Wire]  # a branch: it gives the coefficients of the trunk's functions


def fewest(error: ErrorFunction, allowed: float, least: int, most: int = MOST) -> int:
    """Return the least count whose error is allowed, or else `most`, by doubling and bisection."""
    high = least
    while high < most and not error(high) <= allowed:
        least, high = high + 1, min(2 * high, most)
    return bisect_left(range(high), True, min(least, high), key=lambda n: error(n) <= allowed)


def traced(nodal: Nodal, inputs: Mapping[str, Admissible]) -> Graph:
    """Record a branch as a graph that takes the readings of `inputs` in order."""
    shapes = (admissible.shape for admissible in inputs.values())
    return rec.trace(lambda *x: nodal(dict(zip(inputs, x, strict=True))), *shapes)


def require_within(tol: float, part: str, total: float) -> None:
    """Refuse a total error that `part` has taken beyond the tolerance."""
    if not total < tol:
        bound = f"its bound stays above {total:.2g}" if total < math.inf else "it has no bound"
        raise OutOfReach(f"{bound}, because {PARTS[part]}")


class Planner:
    """Shares a request's tolerance among the parts of a budget, and chooses each part's count.

    The parts are settled one after another. Each may take its fraction of `shares`, among the parts
    that are still open, of what the earlier ones have left. With no tolerance, settle first the
    parts that the request fixes: a later one may add `UNASKED` of those. A part that overruns the
    tolerance raises `OutOfReach`. Pass `proved=False` wherever an error is only estimated.
    """

    def __init__(self, request: Request, shares: Mapping[str, float]) -> None:
        self.request, self.tol, self.shares = request, request.tol, shares
        self.spent: dict[str, float] = {}
        self.estimated: set[str] = set()

    def allowance(self, part: str) -> float:
        """Return the error that an open part may have."""
        spent = sum(self.spent.values())
        if self.tol is None:
            return max(UNASKED * spent, 1e-300)
        open_shares = sum(share for name, share in self.shares.items() if name not in self.spent)
        return (self.tol - spent) * self.shares[part] / open_shares

    def spend(self, part: str, error: float, proved: bool = True) -> None:
        """Settle a part whose error is known."""
        self.spent[part] = float(error)
        if not proved:
            self.estimated.add(part)
        require_within(self.tol or math.inf, part, sum(self.spent.values()))

    def choose(
        self,
        part: str,
        error: ErrorFunction,
        given: int | None = None,
        least: int = 2,
        most: int = MOST,
        proved: bool = True,
    ) -> int:
        """Settle a part with the given count, or else with the least within its allowance."""
        count = given or fewest(error, self.allowance(part), least, most)
        self.spend(part, error(count), proved)
        return count

    def choose_trunk(self, error: ErrorFunction, **limits: Any) -> int:
        """Settle the trunk, and return p. The keywords are those of `choose`."""
        return self.choose("trunk", error, self.request.given_p, **limits)

    def choose_grid(self, error: ErrorFunction, untold: int | None = None, **limits: Any) -> int:
        """Settle the discretisation, and return the inner cells.

        `untold` is their number if the request has no tolerance, and does not fix them either.
        """
        given = self.request.given_cells or (None if self.tol else untold)
        return self.choose("discretisation", error, given, **limits)

    def choose_levels(self, error: ErrorFunction, proved: bool = True) -> int:
        """Settle the gadgets, and return their sawtooth levels."""
        return self.choose("gadgets", error, self.request.levels, 1, MOST_LEVELS, proved)

    def quotient(self, low: float, high: float, bound: float, error: float) -> Quotient:
        """Return the quotient with the request's levels, or else the smallest within `error`."""
        if self.request.levels:
            return Quotient.at(low, high, bound, self.request.levels)
        return Quotient.within(low, high, bound, error)

    @contextmanager
    def magnified(self, factor: float) -> Iterator["Planner"]:
        """Yield a planner for errors that grow by `factor` on their way to the output."""
        inner = Planner(replace(self.request, tol=self.tol and self.tol / factor), self.shares)
        inner.spent = {part: error / factor for part, error in self.spent.items()}
        yield inner
        for part in [part for part in inner.spent if part not in self.spent]:
            self.spend(part, factor * inner.spent[part], part not in inner.estimated)

    def design(
        self,
        nodal: Nodal,
        inputs: Mapping[str, Admissible],
        lines: tuple[Line, ...],
        details: dict[str, Any],
        trunk: Network | None = None,
        norm: str = "sup",
        note: str = "",
    ) -> Design:
        """Return the design with the branch `nodal`, and the budget that has been spent.

        The trunk is by default the hats on `lines`, whose nodes `nodal` then gives in C order.
        """
        parts = {part: self.spent.get(part, 0.0) for part in PARTS}
        budget = Budget(parts, norm, tuple(k for k in PARTS if k not in self.estimated), note=note)
        graph, trunk = traced(nodal, inputs), trunk or trunks.hats(lines)
        return Design(Network(graph, graph), trunk, lines, dict(inputs), budget, details)


def require_evaluable(request: Request, design: Design) -> Design:
    """Refuse a design that is too large to hold or to run, unless it is only to be counted."""
    try:
        for graph in () if request.counting else (design.graph, design.trunk.graph):
            check_limits(graph, MOST_STORED)
    except BranchworkError as error:
        raise OutOfReach(str(error).rstrip(".").replace("The network", "it")) from None
    return design


def plan(
    request: Request,
    sensor_error: ErrorFunction,
    design: Callable[[int, Planner], Design],
    splits: Splits,
    least: int = 2,
) -> Design:
    """Return the design with the fewest sensors whose size is within 1.5 times the least.

    Args:
        request: What `build` was asked for.
        sensor_error: All of the error that m decides. On the user's own sensors it decides none.
        design: Makes the design for m sensors with a new planner. It spends their error first.
        splits: Ways to share the rest of the tolerance. The one with the least size is taken.
        least: The fewest sensors that `design` can work with.
    """

    @cache
    def attempt(m: int, split: int) -> Design | OutOfReach:
        try:
            return require_evaluable(request, design(m, Planner(request, splits[split])))
        except OutOfReach as error:
            return error

    def size(m: int, split: int) -> float:
        found = attempt(m, split)
        return found.size if isinstance(found, Design) else math.inf

    def sensors_for(share: float) -> int:
        return request.given_m or fewest(error_of, share * (request.tol or 0), least)

    error_of = cache(sensor_error)
    m, split = sensors_for(1 / 8), 0
    if request.tol and not request.first_feasible and error_of(m) < request.tol:
        split = min(range(len(splits)), key=lambda k: size(m, k))
        m = min(map(sensors_for, SENSOR_SHARES), key=lambda n: size(n, split))
        if (limit := SENSOR_PREMIUM * size(m, split)) < math.inf:
            fewer = sensors_for(1)
            counts = range(m, fewer - 1, -max(1, fewer // 200))[::-1]
            m = counts[bisect_left(counts, True, key=lambda n: size(n, split) <= limit)]
    if isinstance(found := attempt(m, split), OutOfReach):
        raise found
    return found


def proved(
    on: Callable[[Problem, int], Any],
    design: Callable[[Any, Planner], Design],
    splits: Splits,
    least: int = 2,
) -> Callable[[Request], Design]:
    """Return the `design` of a `Construction` whose sensors' error has a formula.

    `on(problem, m)` gives the bounds for m sensors, with an attribute `sensor_error`. Then
    `design(bounds, planner)` settles the other three parts. The rest is as in `plan`.
    """

    def planned(request: Request) -> Design:
        def attempt(m: int, planner: Planner) -> Design:
            planner.spend("sensors", (bounds := on(request.problem, m)).sensor_error)
            return design(bounds, planner)

        return plan(request, lambda m: on(request.problem, m).sensor_error, attempt, splits, least)

    return planned
