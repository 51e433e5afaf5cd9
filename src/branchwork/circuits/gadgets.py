"""ReLU circuits that stand in for products, quotients and elementary functions.

Each gadget states the range in which it works and a proved bound on its error there, float64
rounding included (docs/theory/gadgets.md has the proofs). Outside its range a circuit returns
nonsense, which `ranges` keeps from the user. Calling a gadget records the true operation, with the
circuit as the node's body. `error` is the bound, and `circuit` records the ReLU form on scalars.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Graph, Wire, node, wire

UNIT = 2.0**-53  # the relative rounding error of one float64 operation
MOST_LEVELS = 24  # beyond this, rounding outweighs what another level gains
SLACK = 1.1  # room in a declared range for the errors of earlier gadgets


def square_error(levels: int) -> float:
    """Return δ, the error of a square on [−1, 1], from which the other errors follow."""
    return 0.25 ** (levels + 1) + (4 * levels + 32) * UNIT


def levels_for(error: float) -> int:
    """Return the fewest levels with δ ≤ error, or the most that float64 can use."""
    return next((n for n in range(1, MOST_LEVELS) if square_error(n) <= error), MOST_LEVELS)


def _square(x: Wire, levels: int) -> Wire:
    return node("sawtooth", x, levels=levels)


def _product(x: Wire, y: Wire, first: float, second: float, levels: int) -> Wire:
    """Both squares overshoot by at most δ, so their difference errs by no more."""
    x, y = x * (0.5 / first), y * (0.5 / second)
    return (_square(x + y, levels) - _square(x - y, levels)) * (first * second)


@cache
def _body(gadget: Any, arguments: int) -> Graph:
    return rec.trace(gadget.circuit, *[()] * arguments)


@dataclass(frozen=True)
class Square:
    """A gadget for x², where |x| ≤ bound (Yarotsky 2017, Proposition 2)."""

    bound: float
    levels: int

    @property
    def error(self) -> float:
        return self.bound**2 * square_error(self.levels)

    def __call__(self, x: Wire) -> Wire:
        return node("square", x, body=_body(self, 1))

    def circuit(self, x: Wire) -> Wire:
        return _square(x / self.bound, self.levels) * self.bound**2


@dataclass(frozen=True)
class Product:
    """A gadget for xy, where |x| ≤ first and |y| ≤ second."""

    first: float
    second: float
    levels: int

    @property
    def error(self) -> float:
        return self.first * self.second * square_error(self.levels)

    def __call__(self, x: Any, y: Any) -> Wire:
        return node("multiply", x, y, body=_body(self, 2))

    def circuit(self, x: Wire, y: Wire) -> Wire:
        return _product(x, y, self.first, self.second, self.levels)


@dataclass(frozen=True)
class Quotient:
    """A gadget for N/D, where 0 < low ≤ D ≤ high and |N/D| ≤ bound, by Goldschmidt's iteration.

    Each step multiplies N and D by 2 − D, which keeps their ratio while D rises to 1.
    """

    low: float
    high: float
    bound: float
    levels: int
    steps: int

    @classmethod
    def at(cls, low: float, high: float, bound: float, levels: int) -> Quotient:
        """The quotient with these levels and as many steps as still pay."""
        gadget = cls(low, high, bound, levels, 1)
        for steps, (drift, shortfall) in enumerate(gadget._progress(64), 1):
            if shortfall <= drift / 2:
                return cls(low, high, bound, levels, steps)
        return gadget

    @classmethod
    def within(cls, low: float, high: float, bound: float, error: float) -> Quotient:
        """The smallest quotient that errs by at most `error`, or the best that float64 allows."""
        levels = levels_for(error * low / (high * bound))
        while (gadget := cls.at(low, high, bound, levels)).error > error and levels < MOST_LEVELS:
            levels += 1
        return gadget

    @classmethod
    def least_ratio(cls, levels: int, steps: int) -> float:
        """Just below the least low/high for which `at` is content with these steps.

        It is 0 for one step, which `at` also takes where the levels are too few to gain anything.
        """

        def settles(ratio: float) -> bool:
            history = cls(ratio, 1, 1, levels, steps)._progress(steps)
            return any(shortfall <= drift / 2 for drift, shortfall in history)

        ratios = 2.0 ** np.linspace(-64, 0, 1025)
        first = bisect_left(ratios, True, 1, key=settles)
        return float(ratios[first - 1]) if steps > 1 and first < len(ratios) else 0.0

    @property
    def error(self) -> float:
        """The bound, which is infinite if the levels are too few for the denominator's range."""
        history = self._progress(self.steps)
        return self.bound * SLACK * sum(history[-1]) if len(history) == self.steps else math.inf

    def _progress(self, steps: int) -> list[tuple[float, float]]:
        """After each valid step: the ratio's relative drift, and how far D may lie below 1."""
        delta, least, drift = square_error(self.levels), self.low / self.high, 0.0
        history = []
        for _ in range(steps):
            least = least * (2 - least) - delta
            drift += 2 * delta / least if least > 0 else math.inf
            if SLACK * drift > SLACK - 1:
                break
            history.append((drift, 1 - least))
        return history

    def __call__(self, numerator: Any, denominator: Wire) -> Wire:
        shape = np.broadcast_shapes(wire(numerator).shape, denominator.shape)
        return node("divide", rec.broadcast_to(numerator, shape), denominator, body=_body(self, 2))

    def circuit(self, numerator: Wire, denominator: Wire) -> Wire:
        def step(top: Wire, gap: Wire) -> tuple[Wire, Wire]:
            gain = _product(top, gap, SLACK * self.bound, 1, self.levels)
            return top + gain, _square(gap, self.levels)

        start = numerator / self.high, 1 - denominator / self.high
        return rec.loop(step, start, length=self.steps)[0]


@dataclass(frozen=True)
class ShallowExp:
    """A gadget for exp(z), z ≤ 0, in one layer. It joins (k/cells)², and is 0 below `cutoff`."""

    cells: int

    @property
    def error(self) -> float:
        return 0.51 / self.cells**2 + (4 * self.cells + 64) * UNIT

    def relative_error(self, depth: float) -> float:
        """Return the bound on the relative error for −depth ≤ z ≤ 0."""
        return self.error * math.exp(depth)

    @property
    def size(self) -> int:
        return 3 * self.cells

    @property
    def cutoff(self) -> float:
        return -2 * math.log(4 * self.cells)

    def __call__(self, z: Wire) -> Wire:
        return node("exp", z, body=_body(self, 1))

    def circuit(self, z: Wire) -> Wire:
        roots = np.arange(1, self.cells + 1) / self.cells
        knots, values = np.r_[self.cutoff, 2 * np.log(roots)], np.r_[0, roots**2]
        return node("polyline", z, knots, values, spacing="exp")


@dataclass(frozen=True)
class DeepExp:
    """A gadget for exp(z), z ≤ 0: it squares 1 + x + x²/2, x = z/2ˢ, s ≥ 3 times."""

    squarings: int
    levels: int

    @property
    def error(self) -> float:
        power = 2**self.squarings
        return 0.68 * power / (power - 1) ** 3 + 1.5 * power * square_error(self.levels)

    def relative_error(self, depth: float) -> float:
        """Bound the relative error for −depth ≤ z ≤ 0. A squaring doubles it and adds δ/value."""
        x, delta = depth / 2**self.squarings, square_error(self.levels)
        error = (x**3 / 6 + delta) * math.exp(x) if x <= 1 else math.inf
        for k in range(1, self.squarings + 1):
            error = float(error) * (2 + float(error)) + delta * math.exp(x * 2**k)
        return error

    @property
    def size(self) -> int:
        return 8 * self.levels * (self.squarings + 1)

    def __call__(self, z: Wire) -> Wire:
        return node("exp", z, body=_body(self, 1))

    def circuit(self, z: Wire) -> Wire:
        root = (1 + _square(rec.relu(1 + z / 2**self.squarings), self.levels)) / 2
        return rec.loop(lambda y: _square(y, self.levels), [root], length=self.squarings)[0]


Exp = ShallowExp | DeepExp


def exp_within(error: float, depth: float | None = None) -> Exp:
    """The smallest exp that errs by at most `error`, or the best that float64 allows.

    With a `depth`, the error is relative, for −depth ≤ z ≤ 0.
    """

    def errs(gadget: Exp) -> float:
        return gadget.error if depth is None else gadget.relative_error(depth)

    cells = math.sqrt(0.511 * math.exp(depth or 0) / error)
    gadgets: list[Exp] = [ShallowExp(math.ceil(min(max(cells, 2), 2000)))]
    for squarings in range(3, 21):
        deep = [DeepExp(squarings, levels) for levels in range(1, MOST_LEVELS + 1)]
        enough = bisect_left(deep, True, hi=MOST_LEVELS - 1, key=lambda g: errs(g) <= error)
        gadgets.append(deep[enough])
    return min(gadgets, key=lambda gadget: (max(errs(gadget), error), gadget.size))


@dataclass(frozen=True)
class Cos:
    """A gadget for cos θ, |θ| ≤ bound: θ is folded into [0, π], halved, and doubled back."""

    bound: float
    doublings: int
    levels: int

    @classmethod
    def within(cls, bound: float, error: float) -> Cos:
        """A small cosine that errs by at most `error`, or the best that float64 allows."""
        doublings = min(max(2, math.ceil(math.log(math.pi**4 / 12 / error, 4))), 12)
        return cls(bound, doublings, levels_for(error / 2 / (4**doublings + 5)))

    @property
    def error(self) -> float:
        growth = 4**self.doublings
        folding = 16 * UNIT * max(self.bound, math.pi)
        return math.pi**4 / (24 * growth) + (growth + 5) * square_error(self.levels) + folding

    def __call__(self, angle: Wire) -> Wire:
        return node("cos", angle, body=_body(self, 1))

    def circuit(self, angle: Wire) -> Wire:
        turn = abs(angle / math.pi)
        for fold in reversed(range(math.ceil(math.log2(max(self.bound / math.pi, 1))))):
            turn = 2**fold - abs(turn - 2**fold)
        start = 1 - _square(turn, self.levels) * (math.pi**2 / 2 / 4**self.doublings)
        (cos,) = rec.loop(lambda c: 2 * _square(c, self.levels) - 1, [start], length=self.doublings)
        return cos
