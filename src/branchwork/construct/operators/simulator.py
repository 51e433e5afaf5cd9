"""A user's own function, each call of which may be a run of a dear simulator.

Sizes are planned from one short round of calls on a fine grid, and every round is announced.
"""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.interpolate import make_interp_spline

from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.runtime import progress

# The hats on whose test grid sizes are planned, by the number of axes.
FINE_HATS = {1: 513, 2: 33**2}
# Rounds of calls that a count allows for. Each refinement of the trunk may take one.
ROUNDS = 3
CHECKS = 50  # Calls for the default tolerance, the tests of linearity and the final check.


def expected_calls(problem: Problem, each_round: int, once: int = 0) -> dict[str, int]:
    """Return the entry of a design's details that tells how often `build` may call the function."""
    return {"calls": ROUNDS * each_round + once + CHECKS} if problem.simulated else {}


def announced(problem: Problem, calls: int, purpose: str) -> AbstractContextManager[None]:
    """Report a round of calls to a user's function before it starts, and then its progress."""
    stage = f"Calling the operator's function {calls:,} times {purpose}"
    return progress.as_stage(stage) if problem.simulated else nullcontext()


def resolves(fine: tuple[Array, ...], grid: tuple[Array, ...]) -> bool:
    """Tell whether values on the `fine` planning grid can stand in for calls on `grid`."""
    return all(np.diff(x).max() < 1.01 * np.diff(y).min() for x, y in zip(fine, grid, strict=True))


def resampled(values: Array, fine: tuple[Array, ...], grid: tuple[Array, ...]) -> Array:
    """Interpolate (n, *fine) values to another grid, by cubic splines."""
    for axis, (x, y) in enumerate(zip(fine, grid, strict=True), 1):
        values = make_interp_spline(x, values, axis=axis)(y)
    return values
