"""The node that solves a nearest-neighbour stencil on a tensor grid, by preconditioned BiCGStab.

The preconditioner is a separable operator, inverted by one transform along each axis (Lynch, Rice
and Thomas 1964). BiCGStab (van der Vorst 1992) needs neither symmetry nor definiteness.

The error exceeds the preconditioned residual by up to the condition number, so the residual must
fall further where that is large. A solve that runs out of steps gives NaN.
"""

import math
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op
from branchwork.circuits.ops.shapes import Shape, require

MOST_STEPS = 1000  # A file may ask for no more.
USUAL_COST = 300  # elementwise operations for each node, in the few steps that most solves take
EASY_STEPS = 10  # The condition number grows as the square of the steps, from about this many.
EASY_SCALING = 8  # Scales that vary more can hide the level of a good conductor within a poor one.


def _shape(
    bands: Shape, side: Shape, scales: Shape, *vectors: Shape, steps: int, **_: Any
) -> Shape:
    expected = (2 * len(side) + 1, *side), (3, *side), *((k, k) for k in side)
    return require((bands, scales, *vectors) == expected and 0 < steps <= MOST_STEPS, side)


def _product(xp: Any, bands: Sequence[Any], x: Any) -> Any:
    """Apply the stencil to differences, which keeps its digits in single precision."""
    y = bands[0] * x
    for axis in range(x.ndim):
        lead = (slice(None),) * axis
        for band, cut in zip(bands[1 + 2 * axis :], (-1, 1), strict=False):
            moved = xp.concatenate([x[(*lead, slice(cut, None))], x[(*lead, slice(cut))]], axis)
            y = y + band * (moved - x)
    return y


def _preconditioned(xp: Any, scales: Sequence[Any], vectors: Sequence[Any], x: Any) -> Any:
    """Each product acts on the first axis and moves it last, so d of them restore the order."""
    shape, x = x.shape, scales[0] * x
    for spec, scale in zip(("kr,km->rm", "kr,mk->rm"), scales[1:], strict=True):
        for matrix in vectors:
            x = x.reshape((len(matrix), math.prod(shape) // len(matrix)))
            if xp is np:
                x = x.T @ (matrix if "km" in spec else matrix.T)
            else:
                x = xp.einsum(spec, x, matrix)
        x = scale * x.reshape(shape)
    return x


def _bicgstab(
    xp: Any, product: Function, side: Any, scales: Any, vectors: Any, steps: int, tolerance: float
) -> Any:
    """Solve product(x) = side. A step after the tolerance is met changes nothing."""

    def flat(a: Any) -> Any:
        return a.reshape((math.prod(a.shape),))

    def dot(a: Any, b: Any) -> Any:
        return np.vdot(a, b) if xp is np else flat(a * b).sum(0)

    def ratio(a: Any, b: Any) -> Any:
        return a / xp.where(xp.abs(b) > 0, b, 1.0)

    def unfinished(state: Any) -> Any:
        x, r, *_, count = state
        margin = caution * (1 + count * count / EASY_STEPS**2)
        return dot(r, r) * margin * margin > tolerance**2 * xp.minimum(dot(x, x), 1.0)

    def step(state: Any) -> Any:
        x, r, p, rho, count = state
        v, on = inverse(product(p)), xp.where(unfinished(state), 1.0, 0.0)
        alpha = on * ratio(rho, dot(first, v))
        s = r - alpha * v
        t = inverse(product(s))
        omega = on * ratio(dot(t, s), dot(t, t))
        r = s - omega * t
        new = dot(first, r)
        turned = r + ratio(new * alpha, rho * omega) * (p - omega * v)
        return x + alpha * p + omega * s, r, turned, new, count + on

    inverse = partial(_preconditioned, xp, [scales[k] for k in range(3)], vectors)
    spread = xp.max(flat(scales[2]), 0) * xp.max(1 / flat(scales[2]), 0)
    caution, first = xp.maximum(spread / EASY_SCALING, 1.0), inverse(side)
    size = xp.sqrt(dot(first, first))
    first = ratio(first, size)
    end = _repeated(
        xp, steps, unfinished, step, (0 * first, first, first, dot(first, first), 0 * size)
    )
    return xp.where(unfinished(end), np.nan, size) * end[0]


def _repeated(xp: Any, most: int, going: Function, step: Function, state: Any) -> Any:
    """Take steps while `going(state)`. The last entry of the state counts them."""
    if xp is np:
        while state[-1] < most and going(state):
            state = step(state)
        return state
    if not isinstance(xp, ModuleType):
        return xp.loop(xp.asarray(most).name, state, lambda _, now: step(now), going)
    from jax import lax

    return lax.while_loop(lambda now: (now[-1] < most) & going(now), step, state)


def _value(xp: Any, bands: Any, side: Any, scales: Any, *vectors: Any, **limits: Any) -> Any:
    product = partial(_product, xp, [bands[k] for k in range(len(bands))])
    return _bicgstab(xp, product, side, scales, vectors, **limits)


def _jax(xp: Any, bands: Any, side: Any, scales: Any, *vectors: Any, **limits: Any) -> Any:
    """JAX differentiates A x = b implicitly, by one more solve, and keeps none of the steps."""
    from jax import lax

    solve = partial(_bicgstab, xp, scales=lax.stop_gradient(scales), vectors=vectors, **limits)
    return lax.custom_linear_solve(partial(_product, xp, list(bands)), side, solve, solve)


OPS = {
    "grid_solve": Op(
        _shape,
        _value,
        {"steps": int, "tolerance": float},
        cost=lambda node: USUAL_COST * node.size,
        jax=_jax,
    )
}
