"""Nonlinear least squares by Gauss–Newton steps with Levenberg–Marquardt damping."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array

Linearisation = Callable[[Array], tuple[Any, Any]]
"""From unknowns (k,) to the residual (r,) and its Jacobian (r, k)."""

MOST_DAMPING = 1e8  # With more, a step is too short to matter.


def iterates(
    linearise: Linearisation, start: Array, damping: float = 1e-2, tolerance: float = 1e-9
) -> Iterator[tuple[Array, float]]:
    """Yield the best unknowns so far and their sum of squares, once for each linearisation.

    The iteration ends when a step lowers the sum by less than the fraction `tolerance`, or when no
    step lowers it. Each unknown is damped by the largest curvature that it has had (Moré 1978),
    and the damping follows the gain ratio (Nielsen 1999).
    """
    x = np.asarray(start, float)
    cost, gradient, curvature = _normal_equations(linearise, x)
    scale, growth = np.zeros(len(x)), 2.0
    yield x, cost
    while damping < MOST_DAMPING and 0 < cost < np.inf and gradient.any():
        scale = np.maximum(scale, np.diag(curvature))
        brake = damping * np.maximum(scale, 1e-9 * scale.max())
        step = -np.linalg.solve(curvature + np.diag(brake), gradient)
        trial = _normal_equations(linearise, x + step)
        fall = cost - trial[0]
        if fall > 0:
            gain = fall / (step @ (brake * step - gradient))
            damping, growth = max(damping * max(0.2, 1 - (2 * gain - 1) ** 3), 1e-13), 2.0
            x, (cost, gradient, curvature) = x + step, trial
        else:
            damping, growth = damping * growth, 2 * growth
        yield x, cost
        if 0 < fall < tolerance * cost:
            return


def _normal_equations(linearise: Linearisation, x: Array) -> tuple[float, Array, Array]:
    residual, jacobian = (np.asarray(part, float) for part in linearise(x))
    if not (np.isfinite(residual).all() and np.isfinite(jacobian).all()):
        return np.inf, np.zeros(len(x)), np.eye(len(x))
    return float(residual @ residual), residual @ jacobian, jacobian.T @ jacobian
