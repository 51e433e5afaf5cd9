"""The search for a network's worst input: extreme and random ones, and gradient ascent."""

import math
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.studies.constructions.comparison import SolverComparison

STEPS, CLIMBS = 4, 3  # of ascent at most, and the starts from which a hint is sought
NUDGE = 0.05  # of an input's range, for the differences that give the gradient
STRIDES = np.array([0.25, 0.6, 1.0])  # towards the extreme input along the gradient


def worst(comparison: SolverComparison, seed: int, hint: Array | None = None) -> dict[str, Any]:
    """Return the largest error that is found, and its parts.

    A `hint` is an input that was climbed to on a cheaper network, so one more step will do.
    """
    tried = starts = comparison.inputs.starts(seed)
    if hint is not None and len(hint) == starts.shape[1]:
        tried = np.r_[starts, hint[None]]
    errors, steps = comparison.first_errors(tried), STEPS if tried is starts else 1
    middle = starts.mean(axis=0)
    vector, error = climb(comparison, tried[errors.argmax()], errors.max(), middle, steps)
    if comparison.rough:
        (error,) = comparison.sure_errors(vector[None])
    found = {
        "error": float(error),
        "before_ascent": float(errors[: len(starts)].max()),
        "uncertainty": comparison.uncertainty,
    }
    if not comparison.hats and len(comparison.design.lines) == 1:
        found["modulus"] = comparison.modulus(vector)
    return found | {"parts": comparison.parts(vector)}


def hint_from(comparison: SolverComparison, seed: int) -> Array:
    """Return the worst input that longer climbs from several starts reach."""
    starts = comparison.inputs.starts(seed)
    errors, middle = comparison.first_errors(starts), starts.mean(axis=0)
    leading = np.argsort(-errors)[:CLIMBS]
    ends = [climb(comparison, starts[k], errors[k], middle, 2 * STEPS) for k in leading]
    return max(ends, key=lambda end: end[1])[0]


def climb(
    comparison: SolverComparison, vector: Array, error: float, middle: Array, steps: int
) -> tuple[Array, float]:
    """Raise the error by Frank–Wolfe ascent, which never leaves the admissible set.

    The solver has no derivative, so differences give the gradient. They are taken a little towards
    the `middle` of the set, where no output is clipped, and in true arithmetic.
    """
    if not math.isfinite(error):
        raise BranchworkError("the network's output is not finite")
    directions = comparison.inputs.directions
    for _ in range(steps):
        base = vector + 2 * NUDGE * (middle - vector)
        near = comparison.errors(np.r_[base[None], base + NUDGE * directions], gadgets=False)
        extreme = comparison.inputs.farthest_along((near[1:] - near[0]) @ directions)
        tried = vector + STRIDES[:, None] * (extreme - vector)
        raised = comparison.errors(tried)
        gain = raised.max() / (error or 1)
        if 1 < gain < math.inf:
            vector, error = tried[raised.argmax()], raised.max()
        if not 1.01 < gain < math.inf:
            break
    return vector, error
