"""Where a function of one variable changes sign or jumps."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from branchwork.numerics.arrays import Array

Function = Callable[[Array], Array]
SCAN = 8191  # A prime count of steps keeps the scan's nodes off round numbers, where jumps lie.


def bisect(is_past: Function, left: Array, right: Array, halvings: int = 52) -> Array:
    """Return the places between `left` and `right` at which `is_past` turns true."""
    for _ in range(halvings):
        middle = (left + right) / 2
        past = is_past(middle)
        left, right = np.where(past, left, middle), np.where(past, middle, right)
    return (left + right) / 2


def sign_changes(
    function: Function, low: float, high: float, steps: int = SCAN, also: ArrayLike = ()
) -> Array:
    """Return the zeros at which any of the function's rows changes sign on a scan, to rounding.

    The scan has even steps, and `also` some nodes of the caller's.
    """
    x = np.linspace(low, high, steps + 1)
    x = np.union1d(x, also) if np.size(also) else x
    above = np.atleast_2d(function(x)) > 0
    row, at = np.nonzero(above[:, 1:] != above[:, :-1])

    def is_past(middle: Array) -> Array:
        return (np.atleast_2d(function(middle))[row, np.arange(len(at))] > 0) != above[row, at]

    return bisect(is_past, x[at], x[at + 1], 44) if len(at) else np.empty(0)


def jumps(function: Function, low: float, high: float) -> Array:
    """Return the jumps and kinks that stand out from their surroundings on a scan, to rounding.

    Straight lines through the scan on either side of a suspect cell tell which side a point is on.
    """
    x, step = np.linspace(low, high, SCAN + 1, retstep=True)
    y = function(x)
    with np.errstate(all="ignore"):
        bend = np.abs(np.diff(y, 2))
        cell = np.pad(bend[1:] + bend[:-1], 2, mode="edge")
        rough = cell[2:-2] > 20 * np.maximum(cell[:-4], cell[4:]) + 1e-12 * np.abs(y).max()
        at = np.flatnonzero(rough) + 1

        def is_past(middle: Array) -> Array:
            before = y[at] + (y[at] - y[at - 1]) * (middle - x[at]) / step
            after = y[at + 1] + (y[at + 2] - y[at + 1]) * (middle - x[at + 1]) / step
            value = function(middle)
            return np.abs(value - after) < np.abs(value - before)

        return bisect(is_past, x[at], x[at + 1], 44) if len(at) else np.empty(0)


def distinct(places: Array, low: float, high: float) -> Array:
    """Return the ends of an interval and the places inside, sorted, with near repeats merged."""
    margin = 1e-11 * (high - low)
    inside = np.sort(places[(places > low + margin) & (places < high - margin)])
    return np.concatenate([[low], inside[np.diff(inside, prepend=low) > margin], [high]])
