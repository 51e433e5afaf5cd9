"""The node that solves a nearest-neighbour stencil on a tensor grid, by preconditioned BiCGStab.

The preconditioner is a separable operator, inverted by one transform along each axis (Lynch, Rice
and Thomas 1964).
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op
from branchwork.circuits.ops.krylov import bicgstab
from branchwork.circuits.ops.shapes import Shape, require

MOST_STEPS = 1000  # A file may ask for no more.
USUAL_COST = 300  # elementwise operations for each node, in the few steps that most solves take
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


def _iterated(
    xp: Any, product: Function, side: Any, scales: Any, vectors: Any, **limits: Any
) -> Any:
    """Solve product(x) = side by BiCGStab, with the separable preconditioner."""
    inverse = partial(_preconditioned, xp, [scales[k] for k in range(3)], vectors)
    last = scales[2].reshape((math.prod(side.shape),))
    caution = xp.maximum(xp.max(last, 0) * xp.max(1 / last, 0) / EASY_SCALING, 1.0)
    return bicgstab(xp, product, inverse, side, caution=caution, **limits)


def _value(xp: Any, bands: Any, side: Any, scales: Any, *vectors: Any, **limits: Any) -> Any:
    product = partial(_product, xp, [bands[k] for k in range(len(bands))])
    return _iterated(xp, product, side, scales, vectors, **limits)


def _jax(xp: Any, bands: Any, side: Any, scales: Any, *vectors: Any, **limits: Any) -> Any:
    """JAX differentiates A x = b implicitly, by one more solve, and keeps none of the steps."""
    from jax import lax

    solve = partial(_iterated, xp, scales=lax.stop_gradient(scales), vectors=vectors, **limits)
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
