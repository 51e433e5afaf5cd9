"""The loop that every method shares: refine until two levels agree, sample by sample."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.problems.features import Features
from branchwork.solvers.functions import peak

# A solution that has fallen below this fraction of its earlier size is measured against that.
FADED = 1e-6
MAX_HELD = 2**27  # The numbers that the samples of a batch may hold together, which is 1 GiB.


class Level(NamedTuple):
    """A level holds the values at one resolution, each sample's max|u|, and the norm of a change.

    `doubt` is an error that the method sees by itself. A `slow` method's rate is not to be assumed.
    """

    values: Array
    scale: Array
    norm: Callable[[Array], Array] = peak
    doubt: Array | float = 0.0
    slow: bool = False


# A method yields ever finer levels. After each it is sent the indices of the samples that go on.
Levels = Generator[Level, Array, None]


class NotConverged(BranchworkError):
    """The tolerance was not met. `accuracy` is the one that was reached."""

    def __init__(self, message: str, accuracy: float = np.inf) -> None:
        super().__init__(message)
        self.accuracy = accuracy


class WorkLimit(Exception):
    """A level would take more work than the solver's limits allow."""


class BatchTooLarge(Exception):
    """A level would take too much memory for all of a batch's samples at once."""

    @classmethod
    def check(cls, samples: int, numbers_each: float) -> None:
        """Raise this error if several samples would together hold too many numbers."""
        if samples > 1 and samples * numbers_each > MAX_HELD:
            raise cls


class Stalled(Exception):
    """No step could be taken past `time`, or no steady state was found if that is None."""

    def __init__(self, time: float | None) -> None:
        self.time = time

    def agrees_with(self, other: "Stalled") -> bool:
        """Return whether another level stalled at about the same time."""
        return self.time is None or abs(self.time - (other.time or 0)) <= 0.02 * self.time

    def explained(self) -> BranchworkError:
        """Return the error for the user, with its likely causes."""
        if self.time is None:
            return BranchworkError(
                "The solver did not converge to a steady solution. There may be none (the solution "
                "blows up), no unique one, or one too sensitive for float64. Check the signs of "
                "the reaction and the nonlinearity, and the boundary conditions."
            )
        return BranchworkError(
            f"The solution blows up, or stops being finite, near t = {self.time:.4g}. End the time "
            "before that, or check the signs of the reaction and the nonlinearity."
        )


def refine(levels: Levels, tol: float, narrow: Features | None = None) -> tuple[Array, Array]:
    """Return each sample's finest values, and their estimated error relative to max|u|.

    The estimate is the change from the level before, which overstates the error of a scheme that
    at least halves it at each level. Where the changes shrink more slowly it is scaled up to match.
    `narrow` is the data's narrowest feature, which is named if not even one level fits.
    """
    if (level := next(levels, None)) is None:
        if narrow:
            raise narrow.refusal()
        raise NotConverged(
            "The problem is too large for the solver even at its coarsest. Use a shorter time, "
            "more diffusion, fewer breaks or a looser tolerance."
        )
    values = previous = level.values
    errors, changes = np.full((2, len(values)), np.inf)
    active = keep = np.arange(len(values))
    idle = 0
    while len(active) and idle < 3:
        try:
            level = levels.send(keep)
        except StopIteration:
            break
        with np.errstate(all="ignore"):
            change = np.maximum(level.norm(level.values - previous), level.doubt)
            change /= np.maximum(level.scale, 1e-300)
            change = np.nan_to_num(change, nan=np.inf, posinf=np.inf)
            rate = np.where(changes[active] < np.inf, change / changes[active], level.slow)
            rate = np.nan_to_num(rate).clip(0.5, 0.9 if level.slow else 0.8)
        error = change * rate / (1 - rate)
        at_rounding = errors[active].max() < 1e-9 and error.max() > errors[active].max() / 2
        idle = idle + 1 if at_rounding else 0
        if len(active) == len(values):
            values = level.values
        else:
            values[active] = level.values
        errors[active], changes[active] = error, change
        keep = np.flatnonzero(error > tol)
        active, previous = active[keep], level.values[keep]
    return values, errors


def require(
    errors: Array, tol: float, first: int | None = None, narrow: Features | None = None
) -> float:
    """Return the worst of the errors, which must meet `tol`.

    `first` numbers the samples of a batch, and `narrow` is the narrowest feature of its data.
    """
    worst = float(errors.max())
    if worst <= tol:
        return worst
    which = "" if first is None else f" on sample {first + errors.argmax()}"
    if narrow and worst >= 0.1:
        raise NotConverged(str(narrow.refusal()), worst)
    if worst < 0.1:
        reached = f"an accuracy of {worst:.1e}. Ask for tol={2 * worst:.0e}"
    else:
        reached = f"no useful accuracy ({worst:.1e}). Check that the problem is well posed"
    raise NotConverged(
        f"The solver did not converge to tol={tol:g}{which}: within its limits it reached "
        f"{reached}, or make the problem milder (more diffusion, smoother data)."
        + (f" The {narrow}." if narrow else ""),
        worst,
    )
