"""Turning a tolerance into sizes: sharing it out, and finding the least that meets each share."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from branchwork.circuits.relu.gadgets import Quotient
from branchwork.circuits.storage import check_limits
from branchwork.construct.design import Design, OutOfReach, Request
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget

PARTS = ("sensors", "discretisation", "gadgets", "trunk")
MOST = 2**20  # sensors, trunk functions or inner nodes along one axis
MOST_STORED = 2**26  # numbers in a built network, which takes several times that to make
UNASKED = 0.02  # with no tolerance, a free part may add this much of what the fixed ones cost
SENSOR_SHARES = (3 / 4, 1 / 2, 1 / 8, 1 / 32, 1 / 128)  # among which the least size is sought
SENSOR_PREMIUM = 1.5  # the size that is worth paying for fewer sensors
_CAUSES = {
    "sensors": "it needs more sensors than were given or can be held, or a smaller radius",
    "discretisation": "it needs a finer inner grid than was given or can be held",
    "gadgets": "the gadgets have too few levels, or ranges that float64 cannot hold",
    "trunk": "it needs a larger trunk than was given or can be held",
}


def fewest(error: Callable[[int], float], allowed: float, least: int, most: int = MOST) -> int:
    """The least count at which a falling error is allowed, or else `most`."""
    high = least
    while high < most and not error(high) <= allowed:
        least, high = high + 1, min(2 * high, most)
    return bisect_left(
        range(high + 1), True, min(least, high), high, key=lambda n: error(n) <= allowed
    )


class ToleranceSplit:
    """Deals a tolerance out to the parts of a budget. What one part leaves goes to the later ones.

    With no tolerance, settle first the parts that the request fixes.
    """

    def __init__(self, tol: float | None, shares: Mapping[str, float]) -> None:
        self.tol, self.shares = tol, shares
        self.spent: dict[str, float] = {}
        self.estimated: set[str] = set()

    def allowance(self, part: str) -> float:
        spent = sum(self.spent.values())
        if self.tol is None:
            return max(UNASKED * spent, 1e-300)
        open_shares = sum(share for name, share in self.shares.items() if name not in self.spent)
        return (self.tol - spent) * self.shares[part] / open_shares

    def spend(self, part: str, error: float, proved: bool = True) -> None:
        """Settle a part."""
        self.spent[part] = float(error)
        if not proved:
            self.estimated.add(part)
        if not sum(self.spent.values()) < (self.tol or math.inf):
            total = sum(self.spent.values())
            bound = f"its bound stays above {total:.2g}" if total < math.inf else "it has no bound"
            raise OutOfReach(f"{bound}, because {_CAUSES[part]}")

    def choose(
        self,
        part: str,
        error: Callable[[int], float],
        given: int | None = None,
        least: int = 2,
        most: int = MOST,
        proved: bool = True,
    ) -> int:
        """Settle a part with the given count, or with the least that keeps to its allowance."""
        count = given or fewest(error, self.allowance(part), least, most)
        self.spend(part, error(count), proved)
        return count

    def budget(self, norm: str = "sup") -> Budget:
        parts = {part: self.spent.get(part, 0.0) for part in PARTS}
        return Budget(parts, norm, tuple(part for part in PARTS if part not in self.estimated))


def quotient_for(request: Request, low: float, high: float, bound: float, error: float) -> Quotient:
    """The quotient with the request's levels, or else the smallest that errs by at most `error`."""
    if request.levels:
        return Quotient.at(low, high, bound, request.levels)
    return Quotient.within(low, high, bound, error)


def require_evaluable(request: Request, design: Design) -> Design:
    """Refuse a design that is too large to hold or to run, unless it is only to be counted."""
    if request.counting:
        return design
    try:
        for graph in design.graph, design.trunk.graph:
            check_limits(graph, MOST_STORED)
    except BranchworkError as error:
        raise OutOfReach(str(error).rstrip(".").replace("The network", "it")) from None
    return design


def economical(
    request: Request,
    sensor_error: Callable[[int], float],
    design: Callable[[int, ToleranceSplit], Design],
    splits: Sequence[Mapping[str, float]],
    least: int = 2,
) -> Design:
    """The design with the fewest sensors whose size is within 1.5 times the least.

    `sensor_error(m)` is all of the error that m decides. `design(m, purse)` spends that first, and
    `splits` are ways to share out the rest. Where the sensors are the user's, m decides nothing.
    """

    @cache
    def attempt(m: int, split: int) -> Design | OutOfReach:
        try:
            return require_evaluable(request, design(m, ToleranceSplit(request.tol, splits[split])))
        except OutOfReach as error:
            return error

    def size(m: int, split: int) -> float:
        found = attempt(m, split)
        return found.size if isinstance(found, Design) else math.inf

    def sensors_for(share: float) -> int:
        return request.m or fewest(error_of, share * (request.tol or 0), least)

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
