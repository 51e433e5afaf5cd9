"""The node that solves a nearest-neighbour stencil on a tensor grid, by preconditioned BiCGStab.

The preconditioner is a separable operator, inverted by one transform along each axis (Lynch, Rice
and Thomas 1964). BiCGStab (van der Vorst 1992) needs neither symmetry nor definiteness.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op
from branchwork.circuits.ops.shapes import Shape, require

MOST_STEPS = 1000  # A file may ask for no more.
USUAL_STEP_COST = (
    300  # elementwise operations for each node, in the few steps that most solves take
)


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
            x = x.reshape((len(matrix), int(np.prod(shape)) // len(matrix)))
            if xp is np:
                x = x.T @ (matrix if "km" in spec else matrix.T)
            else:
                x = xp.einsum(spec, x, matrix)
        x = scale * x.reshape(shape)
    return x


def _bicgstab(xp: Any, repeat: Function, apply: Function, side: Any, tolerance: float) -> Any:
    """Solve apply(x) = side. A step after the tolerance is met changes nothing."""

    def dot(a: Any, b: Any) -> Any:
        return np.vdot(a, b) if xp is np else (a * b).reshape((int(np.prod(a.shape)),)).sum(0)

    def ratio(a: Any, b: Any) -> Any:
        return a / xp.where(xp.abs(b) > 0, b, 1.0)

    def going(state: Any) -> Any:
        return dot(state[1], state[1]) > tolerance**2

    def step(state: Any) -> Any:
        x, r, p, rho = state
        v, on = apply(p), xp.where(going(state), 1.0, 0.0)
        alpha = on * ratio(rho, dot(first, v))
        s = r - alpha * v
        t = apply(s)
        omega = on * ratio(dot(t, s), dot(t, t))
        r = s - omega * t
        new = dot(first, r)
        return (
            x + alpha * p + omega * s,
            r,
            r + ratio(new * alpha, rho * omega) * (p - omega * v),
            new,
        )

    size = xp.sqrt(dot(side, side))
    first = ratio(side, size)
    return size * repeat(going, step, (0 * first, first, first, dot(first, first)))[0]


def _value(
    xp: Any, bands: Any, side: Any, scales: Any, *vectors: Any, steps: int, tolerance: float
) -> Any:
    def repeat(going: Function, step: Function, state: Any) -> Any:
        for _ in range(steps):
            if xp is np and not going(state):
                break
            state = step(state)
        return state

    rows = [bands[k] for k in range(len(bands))]
    inverse = partial(_preconditioned, xp, [scales[k] for k in range(3)], vectors)
    return _bicgstab(xp, repeat, lambda x: inverse(_product(xp, rows, x)), inverse(side), tolerance)


def _jax(
    xp: Any, bands: Any, side: Any, scales: Any, *vectors: Any, steps: int, tolerance: float
) -> Any:
    """JAX differentiates A x = b implicitly, by one more solve, and keeps none of the steps."""
    from jax import lax

    def repeat(going: Function, step: Function, state: Any) -> Any:
        more = lambda now: (now[0] < steps) & going(now[1])  # noqa: E731
        return lax.while_loop(more, lambda now: (now[0] + 1, step(now[1])), (0, state))[1]

    def solve(product: Function, b: Any) -> Any:
        return _bicgstab(xp, repeat, lambda x: inverse(product(x)), inverse(b), tolerance)

    inverse = partial(_preconditioned, xp, lax.stop_gradient(scales), vectors)
    return lax.custom_linear_solve(partial(_product, xp, list(bands)), side, solve, solve)


OPS = {
    "grid_solve": Op(
        _shape,
        _value,
        {"steps": int, "tolerance": float},
        cost=lambda node: USUAL_STEP_COST * node.size,
        jax=_jax,
    )
}
