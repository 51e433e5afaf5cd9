"""Preconditioned BiCGStab (van der Vorst 1992), written once for NumPy, JAX and ONNX.

It needs neither symmetry nor definiteness. The error exceeds the preconditioned residual by up to
the condition number, so the residual must fall further where that is large.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function

EASY_STEPS = 10  # The condition number grows as the square of the steps, from about this many.


def bicgstab(
    xp: Any,
    product: Function,
    inverse: Function,
    side: Any,
    steps: int,
    tolerance: float,
    caution: Any = 1.0,
    shadow: Any = None,
) -> Any:
    """Return the x with product(x) = side, or NaN if `steps` do not reach the tolerance.

    A step after the tolerance is met changes nothing, so the samples of a batch can share a loop.

    Args:
        inverse: The preconditioner, which approximates the inverse of `product`.
        tolerance: The relative error that is aimed at.
        caution: A factor by which the residual must lie lower still.
        shadow: The vector that the residuals are tested against. By default it is the first one.
    """

    def dot(a: Any, b: Any) -> Any:
        return np.vdot(a, b) if xp is np else (a * b).reshape((math.prod(a.shape),)).sum(0)

    def ratio(a: Any, b: Any) -> Any:
        return a / xp.where(xp.abs(b) > 0, b, 1.0)

    def unfinished(state: Any) -> Any:
        x, r, *_, count = state
        margin = caution * (1 + count * count / EASY_STEPS**2)
        return dot(r, r) * margin * margin > tolerance**2 * xp.minimum(dot(x, x), 1.0)

    def step(state: Any) -> Any:
        x, r, p, rho, count = state
        v, on = inverse(product(p)), xp.where(unfinished(state), 1.0, 0.0)
        alpha = on * ratio(rho, dot(shadow, v))
        s = r - alpha * v
        t = inverse(product(s))
        omega = on * ratio(dot(t, s), dot(t, t))
        r = s - omega * t
        new = dot(shadow, r)
        turned = r + ratio(new * alpha, rho * omega) * (p - omega * v)
        return x + alpha * p + omega * s, r, turned, new, count + on

    first = inverse(side)
    size = xp.sqrt(dot(first, first))
    first = ratio(first, size)
    shadow = first if shadow is None else shadow
    start = 0 * first, first, first, dot(first, shadow), 0 * size
    end = _repeated(xp, steps, unfinished, step, start)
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
