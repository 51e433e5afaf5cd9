"""An error that is measured at counts that double, and predicted between and beyond them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from branchwork.construct.planning.tolerance import fewest


@dataclass(frozen=True)
class RefinementEstimate:
    """The rungs run from `first` up to `last`. The order is the one seen, but at most `order`.

    `derived(count)` is a further part of the error, which is computed and needs no measuring.
    """

    measure: Callable[[int], float]
    first: int
    last: int
    order: float = 2
    derived: Callable[[int], float] = lambda _: 0.0

    def rung(self, count: int) -> int:
        """The count at which to measure. One below the first rung is measured itself."""
        if count < self.first:
            return count
        return self.first << max(min(count, self.last) // self.first, 1).bit_length() - 1

    def error(self, count: int) -> float:
        return self._measured(count) + self.derived(count)

    def _measured(self, count: int) -> float:
        rung = self.rung(count)
        error = self.measure(rung)
        if count == rung or not 0 < error < math.inf:
            return error
        before = self.measure(max(rung // 2, 1))
        seen = math.log2(max(before / error, 1)) if before < math.inf else 1
        return error * (rung / count) ** min(seen, self.order)

    def fewest(
        self, allowed: float, most: int, unit: int = 1, *others: "RefinementEstimate"
    ) -> int:
        """The least multiple of `unit`, from the first rung to `most`, whose error is allowed.

        The errors of `others`, which have the same rungs, are added.
        """

        def error(units: int) -> float:
            return sum(ladder.error(units * unit) for ladder in (self, *others))

        rung = self.first
        while 2 * rung <= self.last and not error(2 * rung // unit - 1) <= allowed:
            rung *= 2
        top = most if 2 * rung > self.last else 2 * rung - unit
        least = math.ceil(rung / unit)
        return unit * fewest(error, allowed, least, max(top // unit, least))
