"""Nodes that treat each entry alone: arithmetic, activations and piecewise linear functions."""

import math
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op, Varying
from branchwork.circuits.ops.shapes import broadcast, require

ROUNDING = 2.0**-40  # of a range's size: what the sums that feed a gadget may overshoot by
# Of its span. A nonlinearity's table ends where the function stops being defined, as √u does at 0,
# and a discrete solution may pass that point by its own error.
TABLE_LEEWAY = 0.01


def elementwise(value: Function, **more: Any) -> Op:
    """Declare a node that broadcasts its arguments and applies `value` to each entry."""

    def batched(node: Any, varying: Varying) -> Function:
        return aligned(partial(value, np, **node.attrs), node, varying)

    return Op(broadcast, value, batched=batched, rows=broadcast_rows, **more)


def aligned(function: Function, node: Any, varying: Varying) -> Function:
    """Batch a function that broadcasts, keeping the samples in front of the axes that it adds."""
    added = [varies * (node.ndim - x.ndim) for x, varies in zip(node.args, varying, strict=True)]
    if not any(added):
        return function
    keys = [(slice(None), *[None] * count) for count in added]
    return lambda *args: function(*(a[k] if k[1:] else a for a, k in zip(args, keys, strict=True)))


def broadcast_rows(node: Any) -> list[int]:
    """List the arguments of a node that broadcasts which have as many rows as its result."""
    same = (node.ndim, node.shape[:1])
    return [k for k, x in enumerate(node.args) if (x.ndim, x.shape[:1]) == same]


def outside(x: Any, low: Any, high: Any) -> Any:
    """Mark the entries of x that lie outside [low, high]."""
    return (x < low) | (x > high)


def table_range(knots: Any, leeway: float = 0.0) -> tuple[Any, Any]:
    """Return the range of a piecewise linear function's knots, widened by a share of its span."""
    margin = leeway * (knots[-1] - knots[0]) + ROUNDING * abs(knots).max()
    return knots[0] - margin, knots[-1] + margin


def _tabled(shape: Function, value: Function, **more: Any) -> Op:
    """Declare a node that looks up each entry of its first argument in the other arguments."""

    def batched(node: Any, varying: Varying) -> Any:
        return None if any(varying[1:]) else partial(value, np, **node.attrs)

    return Op(shape, value, batched=batched, rows=lambda node: [0], **more)


def _gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _stop_gradient(xp: Any, x: Any) -> Any:
    from jax import lax

    return lax.stop_gradient(x)


def _sawtooth(xp: Any, x: Any, levels: int) -> Any:
    """|x| − Σₛ tentˢ(|x|)/4ˢ in closed form: on [−1, 1] it joins x² at multiples of 2^−levels."""
    size = xp.abs(x)
    scaled = size * 2.0**levels
    part = scaled - xp.floor(scaled)
    return xp.where(size > 1, 1.5 * size - 0.5, size * size + part * (1 - part) * 0.25**levels)


def _beyond_sawtooth(xp: Any, last_turn: Any, x: Any, levels: int) -> Any:
    """Just beyond 1 a sawtooth errs by half the excess: here an eighth of its own error."""
    limit = 1 + 0.25 ** (levels + 2) + ROUNDING
    return outside(x, -limit, limit)


def _locate(xp: Any, x: Any, knots: Any) -> Any:
    return xp.clip(xp.searchsorted(knots, x, side="right") - 1, 0, len(knots) - 2)


def _polyline(xp: Any, x: Any, knots: Any, values: Any, spacing: str) -> Any:
    """Join the values, and stay level beyond the knots. The spacing only speeds up the search."""
    cells = len(knots) - 1
    x = xp.clip(x, knots[0], knots[-1])
    if spacing == "any":
        cell = _locate(xp, x, knots)
    else:
        place = xp.exp(x / 2) if spacing == "exp" else (x - knots[0]) / (knots[-1] - knots[0])
        cell = xp.minimum((place * cells).astype("int32"), cells - 1)
    slopes = xp.diff(values) / xp.diff(knots)
    intercepts = values[:-1] - slopes * knots[:-1]
    return xp.take(intercepts, cell, mode="clip") + xp.take(slopes, cell, mode="clip") * x


def _beyond_table(xp: Any, last_turn: Any, x: Any, knots: Any, *_: Any, spacing: str) -> Any:
    """Only a loop's last sweep counts, since later sweeps mend an overshoot of the early ones."""
    if last_turn is None:
        return xp.isnan(x)
    return xp.isnan(x) | last_turn & outside(x, *table_range(knots, TABLE_LEEWAY))


# XLA's fused kernels drop a NaN in a maximum, and so in a clip. The guards put it back.
OPS = {
    "add": elementwise(lambda xp, a, b: a + b),
    "multiply": elementwise(lambda xp, a, b: a * b),
    "divide": elementwise(lambda xp, a, b: a / b, activation=True),
    "maximum": elementwise(
        lambda xp, a, b: xp.maximum(a, b), guard=lambda xp, _, a, b: xp.isnan(a) | xp.isnan(b)
    ),
    "relu": elementwise(lambda xp, x: xp.where(x <= 0, 0, x), activation=True),
    "square": elementwise(lambda xp, x: x * x),
    "sqrt": elementwise(lambda xp, x: xp.sqrt(x)),
    "exp": elementwise(lambda xp, x: xp.exp(x), activation=True),
    "log": elementwise(lambda xp, x: xp.log(x)),
    "cos": elementwise(lambda xp, x: xp.cos(x), activation=True),
    "sin": elementwise(lambda xp, x: xp.sin(x), activation=True),
    "tanh": elementwise(lambda xp, x: xp.tanh(x), activation=True),
    "gelu": elementwise(_gelu, activation=True),
    "softplus": elementwise(lambda xp, x: xp.logaddexp(x, 0.0), activation=True),
    "integer": elementwise(lambda xp, x: xp.asarray(x).astype("int32")),
    "detach": elementwise(lambda xp, x: x, jax=_stop_gradient),
    "sawtooth": elementwise(_sawtooth, attributes={"levels": int}, guard=_beyond_sawtooth),
    "polyline": _tabled(
        lambda x, knots, values, spacing: require(knots == values, x),
        _polyline,
        attributes={"spacing": str},
        guard=_beyond_table,
    ),
    "locate": _tabled(lambda x, knots: x, _locate),
}
