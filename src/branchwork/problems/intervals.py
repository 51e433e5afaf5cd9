"""Interval arithmetic on formulas: bounds that hold over a whole box, and not just at samples.

A box gives each variable a pair (low, high), or a single value. The ends may be arrays, which
broadcast, so one call treats many boxes. Every inexact step is rounded outwards. The bounds hold
at the points of the box where the formula is defined, and are infinite where nothing is known.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.problems.formulas import Formula, apply

# Arithmetic is off by half a unit in the last place, and library functions by a few units.
ROUNDING = 8 * np.finfo(float).eps
LARGEST = np.finfo(float).max
# SciPy's error functions are less exact, above all in the tail of erfc.
ERF_ROUNDING = 1e-13
# The search for extremes stops at these counts, and returns the wider bounds that it has by then.
MAX_BOXES = 4096
MAX_HALVINGS = 80

# The monotone functions, each with its domain.
_LINE = (-np.inf, np.inf)
_MONOTONE = dict.fromkeys(("atan", "sinh", "tanh", "exp", "erf", "erfc"), _LINE)
_MONOTONE |= dict.fromkeys(("neg", "pos", "sign", "floor"), _LINE)
_MONOTONE |= dict.fromkeys(("log", "log10", "sqrt"), (0, np.inf))
_MONOTONE |= dict.fromkeys(("asin", "acos"), (-1, 1))
# The operations whose values are whole numbers, so that they jump wherever they are not constant.
_STEPPED = {"lt", "le", "gt", "ge", "and", "or", "not", "sign", "floor"}
_EXACT = _STEPPED | {"neg", "pos", "abs", "min", "max", "where"}


class Interval(NamedTuple):
    """An interval holds lower and upper bounds, as two arrays of one shape."""

    low: Array
    high: Array

    @property
    def magnitude(self) -> Array:
        """Return the bound on the absolute value."""
        return np.maximum(abs(self.low), abs(self.high))

    @property
    def width(self) -> Array:
        """Return the distance between the bounds."""
        return self.high - self.low


def enclose(formula: Formula, **box: Any) -> Interval:
    """Bound a formula's values over each box, by one pass of interval arithmetic.

    They are sharp if each variable occurs once. Otherwise they are too wide by an amount in
    proportion to the box's size.
    """
    return _evaluate(formula, box)[0]


def may_jump(formula: Formula, **box: Any) -> Array:
    """Return False for each box on which the formula is certainly continuous, and else True."""
    return _evaluate(formula, box)[1]


def slope(formula: Formula, variable: str, **box: Any) -> Interval:
    """Bound all of a formula's difference quotients along `variable` in each box.

    They allow for kinks, and are infinite where the formula may jump.
    """
    low, high = enclose(formula.derivative(variable), **box)
    jumps = may_jump(formula, **box) & (variable in formula.variables)
    return Interval(np.where(jumps, -np.inf, low), np.where(jumps, np.inf, high))


def enclose_tightly(formula: Formula, **box: Any) -> Interval:
    """Return the better of `enclose` and the mean value form f(centre) + ∇f(box)·(box − centre).

    Where the formula is smooth, the excess falls with the square of the box's size.
    """
    sides = {name: _as_interval(side) for name, side in box.items()}
    (low, high), jumps = _evaluate(formula, sides)
    with np.errstate(all="ignore"):
        centre = {name: (side.low + side.high) / 2 for name, side in sides.items()}
        form = enclose(formula, **centre)
        for name in sorted(formula.variables):
            offset = _step("sub", sides[name], _as_interval(centre[name]))
            change = _step("mul", enclose(formula.derivative(name), **sides), offset)
            form = _step("add", form, change)
    return Interval(
        np.where(jumps, low, np.maximum(low, form.low)),
        np.where(jumps, high, np.minimum(high, form.high)),
    )


def extremes(formula: Formula, tol: float, variable: str, *ends: float) -> tuple[float, float]:
    """Bound a formula's least and greatest value between two `ends`, by branch and bound.

    They always hold. They exceed the true range by at most `tol` times the largest magnitude,
    unless the search runs into its limits first.
    """
    low, high = np.array(ends, float)[:, None]
    least, most = np.inf, -np.inf  # Values that the formula takes.
    floor, ceiling = np.inf, -np.inf  # Bounds over the boxes that are settled.
    for halving in range(MAX_HALVINGS):
        bounds, middle = enclose_tightly(formula, **{variable: (low, high)}), (low + high) / 2
        values = formula(**{variable: np.r_[low, high, middle]})
        least = values.min(initial=least, where=np.isfinite(values))
        most = values.max(initial=most, where=np.isfinite(values))
        slack = tol * max(abs(least), abs(most)) if least <= most else 0.0
        unsettled = (bounds.low < least - slack) | (bounds.high > most + slack)
        unsettled &= unsettled.sum() <= MAX_BOXES and halving < MAX_HALVINGS - 1
        floor = bounds.low.min(initial=floor, where=~unsettled)
        ceiling = bounds.high.max(initial=ceiling, where=~unsettled)
        if not unsettled.any():
            break
        low, middle, high = low[unsettled], middle[unsettled], high[unsettled]
        low, high = np.r_[low, middle], np.r_[middle, high]
    return float(floor), float(ceiling)


def _as_interval(side: Any) -> Interval:
    low, high = side if isinstance(side, tuple | list) else (side, side)
    return Interval(np.asarray(low, float), np.asarray(high, float))


def _evaluate(formula: Formula, box: dict[str, Any]) -> tuple[Interval, Array]:
    """The enclosure on each box, and whether the formula may jump there."""
    sides = {name: _as_interval(side) for name, side in box.items()}

    def leaf(step: float | str) -> tuple[Interval, Any]:
        return sides[step] if isinstance(step, str) else _as_interval(step), np.False_

    def operation(name: str, *operands: tuple[Interval, Any]) -> tuple[Interval, Any]:
        values, jumps = zip(*operands, strict=True)
        square = name == "mul" and values[0] is values[1]
        result = _step("pow", values[0], _as_interval(2)) if square else _step(name, *values)
        return result, _jumps(name, result, values, jumps)

    (low, high), jumps = formula.run(leaf, operation)
    shape = np.broadcast_shapes(*(end.shape for side in sides.values() for end in side))
    low, high, jumps = (np.broadcast_to(part, shape) for part in (low, high, jumps))
    return Interval(low, high), jumps


def _jumps(name: str, result: Interval, values: tuple[Interval, ...], jumps: tuple) -> Any:
    """Whether an operation's result may jump, given whether its operands may."""
    if name in _STEPPED:
        return result.low < result.high
    if name == "where":
        surely, possibly = _truth(values[0])
        return np.where(surely, jumps[1], possibly | jumps[2])
    own = np.isinf(result.magnitude) if name in ("truediv", "pow", "tan") else np.False_
    if name == "mod":
        own = _step("floor", _step("truediv", *values)).width != 0
    if name == "atan2":
        own = _on_branch_cut(*values)
    return functools.reduce(np.logical_or, jumps, own)


def _step(name: str, *operands: Interval) -> Interval:
    """One operation on intervals, rounded outwards."""
    low, high = _RULES[name](*operands)
    if name not in _EXACT:
        rounding = ERF_ROUNDING if name.startswith("erf") else ROUNDING
        # The cap keeps an end that has overflowed from turning into NaN.
        low, high = np.minimum(low, LARGEST), np.maximum(high, -LARGEST)
        low, high = low - rounding * abs(low), high + rounding * abs(high)
    # fmax and fmin turn NaN, which means that nothing is known, into an infinite bound.
    return Interval(np.fmax(low, -np.inf), np.fmin(high, np.inf))


def _hull(values: list[Array]) -> tuple[Array, Array]:
    return functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)


def _corners(name: str, *operands: Interval) -> tuple[Array, Array]:
    """The range of an operation that is monotone in each operand."""
    return _hull([apply(np, name, *ends) for ends in itertools.product(*operands)])


def _unless(exception: Array, limit: float, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
    """The bounds, or ±limit where the exception holds."""
    return np.where(exception, -limit, bounds[0]), np.where(exception, limit, bounds[1])


def _truth(a: Interval) -> tuple[Array, Array]:
    """Whether all of an interval counts as true, and whether any of it does."""
    return (a.low > 0) | (a.high < 0), (a.low != 0) | (a.high != 0)


def _meets(a: Interval, point: float, period: float) -> Array:
    """Whether an interval may hold `point` plus a whole number of periods."""
    slack = ROUNDING * (a.magnitude + period)
    return np.ceil((a.low - slack - point) / period) <= (a.high + slack - point) / period


def _on_branch_cut(y: Interval, x: Interval) -> Array:
    return (y.low <= 0) & (y.high >= 0) & (x.low <= 0)


def _reciprocal(a: Interval) -> Interval:
    pole = (a.low < 0) & (a.high > 0)
    return Interval(
        np.where(pole | (a.high == 0), -np.inf, 1 / a.high),
        np.where(pole | (a.low == 0), np.inf, 1 / a.low),
    )


def _power(base: Interval, exponent: Interval) -> tuple[Array, Array]:
    """A negative base has powers with whole exponents only, which may be even or odd."""
    size = _step("abs", base)
    if exponent.low.ndim == exponent.high.ndim == 0 and exponent.low == exponent.high == 2:
        return size.low * size.low, size.high * size.high
    low, high = _corners("pow", size, exponent)
    fixed = exponent.low == exponent.high
    odd = fixed & (exponent.low % 2 == 1)
    odd_low, odd_high = _corners("pow", base, exponent)
    unknown = np.where(odd, (exponent.low < 0) & (base.low <= 0) & (base.high >= 0), False)
    low = np.where(~fixed & (base.low < 0), -high, low)
    return _unless(unknown, np.inf, (np.where(odd, odd_low, low), np.where(odd, odd_high, high)))


def _monotone(name: str, a: Interval) -> tuple[Array, Array]:
    domain = _MONOTONE[name]
    return _corners(name, a if domain is _LINE else Interval(*(np.clip(x, *domain) for x in a)))


def _binary(name: str, a: Interval, b: Interval) -> tuple[Array, Array]:
    """The range of an operation that rises or falls with each operand, whatever the other is."""
    first = a[:: -1 if name in ("lt", "le") else 1]
    second = b[:: -1 if name in ("sub", "gt", "ge") else 1]
    return apply(np, name, first[0], second[0]), apply(np, name, first[1], second[1])


def _product(a: Interval, b: Interval) -> tuple[Array, Array]:
    """An infinite end stands for large numbers, so its product with zero is zero."""
    products = [p * q for p in a for q in b]
    bounds = _hull(products)
    if np.isnan(bounds[0]).any():
        return _hull([np.where(np.isnan(product), 0.0, product) for product in products])
    return bounds


def _wave(name: str, a: Interval) -> tuple[Array, Array]:
    crest, (low, high) = np.pi / 2 * (name == "sin"), _corners(name, a)
    trough = _meets(a, crest + np.pi, 2 * np.pi)
    return np.where(trough, -1.0, low), np.where(_meets(a, crest, 2 * np.pi), 1.0, high)


def _remainder(a: Interval, b: Interval) -> tuple[Array, Array]:
    turns = _step("floor", _step("truediv", a, b))
    low, high = _step("sub", a, _step("mul", turns, b))
    return np.maximum(low, np.minimum(b.low, 0)), np.minimum(high, np.maximum(b.high, 0))


def _logical(name: str, *operands: Interval) -> tuple[Array, Array]:
    return _hull([apply(np, name, *ends) for ends in zip(*map(_truth, operands), strict=True)])


def _choice(condition: Interval, yes: Interval, no: Interval) -> tuple[Array, Array]:
    surely, possibly = _truth(condition)
    ends = list(zip(yes, no, strict=True))
    return _hull([np.where(taken, p, q) for taken in (surely, possibly) for p, q in ends])


_RULES: dict[str, Callable[..., tuple[Array, Array]]] = {
    **{name: functools.partial(_monotone, name) for name in _MONOTONE},
    **{name: functools.partial(_wave, name) for name in ("sin", "cos")},
    **{name: functools.partial(_logical, name) for name in ("and", "or", "not")},
    **{
        name: functools.partial(_binary, name)
        for name in ("add", "sub", "min", "max", "lt", "le", "gt", "ge")
    },
    "mul": _product,
    "truediv": lambda a, b: _product(a, _reciprocal(b)),
    "pow": _power,
    "mod": _remainder,
    "where": _choice,
    "abs": lambda a: (np.maximum(np.maximum(a.low, -a.high), 0.0), a.magnitude),
    "cosh": lambda a: _corners("cosh", _step("abs", a)),
    "tan": lambda a: _unless(_meets(a, np.pi / 2, np.pi), np.inf, _corners("tan", a)),
    "atan2": lambda y, x: _unless(_on_branch_cut(y, x), np.pi, _corners("atan2", y, x)),
}
