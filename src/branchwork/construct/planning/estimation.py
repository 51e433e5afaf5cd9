"""Errors that have no useful proof, estimated by refinement on the probes."""

import math
from dataclasses import dataclass

import numpy as np

from branchwork.construct.planning.planner import ErrorFunction, fewest
from branchwork.numerics.arrays import Array


class Margin:
    """The factors by which estimates are raised, since an input may be worse than any probe."""

    PROBES = 2.0  # on an error, a response or a range that is measured on the probes
    FRONTS = 1.5  # on the steepness of Burgers' solutions, as the probes hold the steepest fronts
    SEARCH = 1.5  # on the worst error of the final check, which has searched for that input
    SENSORS = 1.25  # on what sensors miss, which already takes the worst case in every cell at once


def estimate(values: Array, truth: Array) -> float:
    """Return max|values − truth| times the margin. NaN counts as infinite."""
    distance = np.nan_to_num(np.abs(values - truth).max(), nan=np.inf, posinf=np.inf)
    return Margin.PROBES * float(distance)


def from_refinement(coarse: Array, fine: Array, ratio: float = 2, order: float = 2) -> float:
    """Return Richardson's estimate |coarse − fine|/(1 − ratio^−order) of the error of `coarse`.

    `fine` holds the same values from a grid that is `ratio` times finer. The margin is included.
    """
    return estimate(coarse, fine) / (1 - ratio**-order)


@dataclass(frozen=True)
class RefinementEstimate:
    """An error that is measured at counts that double, and extrapolated between and beyond them.

    Attributes:
        measure: Gives the error at one count, usually by `from_refinement`. It should cache.
        first: The first level, that is the first count at which to measure.
        last: A count beyond which nothing is measured.
        order: The error falls as count^−order, or more slowly if two levels show that.
        derived: A further part of the error, which is computed and needs no measuring.
        observed: Whether to test the order against the level below. If not, it is trusted.
    """

    measure: ErrorFunction
    first: int
    last: int
    order: float = 2
    derived: ErrorFunction = lambda _: 0.0
    observed: bool = True

    def level(self, count: int) -> int:
        """Return the count at which to measure. One below the first level is measured itself."""
        if count < self.first:
            return count
        return self.first << max(min(count, self.last) // self.first, 1).bit_length() - 1

    def error(self, count: int) -> float:
        """Return the estimated error at any count."""
        level, order = self.level(count), self.order
        error = self.measure(level)
        if self.observed and count != level and 0 < error < math.inf:
            before = self.measure(max(level // 2, 1))
            order = min(math.log2(max(before / error, 1)) if before < math.inf else 1, order)
        return error * (level / count) ** order + self.derived(count)

    def fewest(
        self, allowed: float, most: int, unit: int = 1, *others: "RefinementEstimate"
    ) -> int:
        """Return the least multiple of `unit`, from `first` to `most`, whose error is allowed.

        The errors of `others`, which have the same levels, are added. No level above the answer is
        measured.
        """

        def error(units: int) -> float:
            return sum(part.error(units * unit) for part in (self, *others))

        level = self.first
        while 2 * level <= self.last and not error(2 * level // unit - 1) <= allowed:
            level *= 2
        top = most if 2 * level > self.last else 2 * level - unit
        least = math.ceil(level / unit)
        return unit * fewest(error, allowed, least, max(top // unit, least))


def sufficient(
    error: ErrorFunction, allowed: float, start: int, most: int, order: float = 2
) -> int:
    """Return a count whose costly error is allowed, or else `most`, in few tries from `start`.

    Each try aims at the count that an error falling as count^−order would need.
    """
    count = min(start, most)
    while count < most and not (found := error(count)) <= allowed:
        growth = min((found / allowed) ** (1 / order) * 1.03, 4) if found < math.inf else 2
        count = min(math.ceil(count * growth), most)
    return count
