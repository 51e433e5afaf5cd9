"""The order of a power law, fitted over its asymptotic range, and its verdict against a claim."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from branchwork.numerics.arrays import Array

FEWEST = 3  # points for a verdict
CLOSE = 0.15  # orders that differ by no more agree
STRAIGHT = 0.15  # the most by which the order may drift across an asymptotic range
SETTLED = 0.04  # of the order: the half-width of an interval that needs no more points
FLAT = 0.25  # of the slope before it, below which the end of a curve has levelled off
ABOVE_FLOOR = 3  # the factor by which a fitted point must clear a floor
TOO_FEW = "too few points"


@dataclass(frozen=True)
class Claim:
    """An order that a theorem or a bound promises, up to `logs` factors of ln x."""

    order: float
    source: str
    logs: int = 0


@dataclass(frozen=True)
class Slope:
    """A power law y ∝ x^∓order from `first` to `last`, round `centre`, with a 95 % interval.

    `steps` are the orders between neighbouring points. `floor` is where the curve levels off, if
    it does. It is `settled` if the range is long and shows no bend.
    """

    order: float
    interval: tuple[float, float]
    first: float
    last: float
    centre: float
    steps: tuple[float, ...]
    floor: float | None
    settled: bool
    falling: bool

    def verdict(self, claim: Claim) -> str:
        """Return "agrees", "better", "worse" or `TOO_FEW`.

        A difference counts only if the interval, or every step, shows it.
        """
        slack = min(CLOSE, 0.3 * claim.order)
        least, most = claim.order, claim.order + claim.logs / math.log(max(self.centre, 3))
        low, high = self.interval
        if self.order > most + slack and (low > most or min(self.steps) > most + slack):
            return "better" if self.falling else "worse"
        if self.order < least - slack and (high < least or max(self.steps) < least - slack):
            return "worse" if self.falling else "better"
        width, scale = high - low, max(claim.order, 1)
        near = least - slack <= self.order <= most + slack and width <= scale
        held = low <= most and least <= high and width <= 2 * slack * scale
        return "agrees" if near or held else TOO_FEW


def fit_slope(
    x: Sequence[float], y: Sequence[Sequence[float]], falling: bool = True, noisy: bool = False
) -> Slope | None:
    """Fit a power law to the repeats `y` at each increasing x. Too few points give None.

    It is fitted to the longest straight run that ends at the last point, or before a floor. A
    `noisy` curve is fitted whole, as one unlucky point would mimic a bend or a floor.
    """
    if len(x) < FEWEST:
        return None
    sign = -1 if falling else 1
    s, repeats = np.log(np.asarray(x, float)), [sign * np.log(np.asarray(v, float)) for v in y]
    t = np.array([values.mean() for values in repeats])
    end, floor = _before_floor(s, t) if falling and not noisy else (len(s), None)
    starts = range(end - FEWEST + 1)
    start = next((k for k in starts if noisy or _straight(s[k:end], t[k:end])), starts[-1])
    s, t, repeats = s[start:end], t[start:end], repeats[start:end]
    order, error, freedom = _line(np.repeat(s, list(map(len, repeats))), np.concatenate(repeats))
    half = float(stdtrit(freedom, 0.975)) * error
    return Slope(
        order,
        (order - half, order + half),
        x[start],
        x[end - 1],
        math.exp(s.mean()),
        tuple((np.diff(t) / np.diff(s)).tolist()),
        floor,
        len(s) > FEWEST and half <= SETTLED * max(order, 1),
        falling,
    )


def _line(s: Array, t: Array) -> tuple[float, float, int]:
    """The least-squares slope, its standard error and the degrees of freedom."""
    s, t, freedom = s - s.mean(), t - t.mean(), len(s) - 2
    slope = s @ t / (s @ s)
    return float(slope), math.sqrt(np.sum((t - slope * s) ** 2) / freedom / (s @ s)), freedom


def _straight(s: Array, t: Array) -> bool:
    """Whether a parabola's slope drifts little across the points, or no more than by chance."""
    basis = np.vander(s - s.mean(), 3)
    weights = np.linalg.pinv(basis)
    bend, freedom = abs(weights[0] @ t), len(s) - 3
    scatter = np.linalg.norm(t - basis @ (weights @ t)) / math.sqrt(max(freedom, 1))
    by_chance = freedom > 1 and bend < 1.5 * scatter * np.linalg.norm(weights[0])
    return bool(2 * bend * np.ptp(s) <= STRAIGHT or by_chance)


def _before_floor(s: Array, t: Array) -> tuple[int, float | None]:
    """How many points lie well above a level end of the curve, and that level."""
    for k in range(FEWEST - 1, len(s) - 1):
        before = (t[k] - t[k - 2]) / (s[k] - s[k - 2])
        after = (t[k + 1 :] - t[k]) / (s[k + 1 :] - s[k])
        if before > CLOSE and after.max() < FLAT * before:
            floor = t[k:].max()
            clear = int(np.argmax(t > floor - math.log(ABOVE_FLOOR)))
            return max(clear, FEWEST), math.exp(-floor)
    return len(s), None
