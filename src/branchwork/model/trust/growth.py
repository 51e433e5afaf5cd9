"""How the error of a roll-out grows with its steps, as measured on runs that were held out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from branchwork.data.pairs import StepLayout
from branchwork.errors import BranchworkError
from branchwork.model.scoring.metric import mean_known
from branchwork.numerics.arrays import Array, require

LEVELS = np.array([0.5, 0.68, 0.8, 0.9, 0.95, 0.98, 0.99])  # the coverages that are measured
FARTHEST = 2**20  # steps, within which the error is followed to that of the mean


def pattern(before: Array, after: Array) -> Array:
    """Return the (n, q, c) factors, with a mean of 1, by which a step's bars vary over the points.

    Errors gather where the state changes fast, as at a front. So half of their variance is taken to
    follow the square of the change that was predicted, and half to lie evenly.
    """
    with np.errstate(all="ignore"):
        squares = (after - before) ** 2
        factors = np.sqrt(1 + squares / mean_known(squares, axis=1)[:, None])
        factors /= mean_known(factors, axis=1)[:, None]
    return np.where(np.isnan(factors), 1.0, factors)


@dataclass(frozen=True, eq=False)
class Stepping:
    """What a model needs to step through time, beside its networks.

    Held-out runs were followed for H steps, the horizon, and the states have c channels.

    Attributes:
        layout: Which of the model's inputs are which frames.
        widths: The (H, levels, c) mean half-widths of the bars, for each of the `LEVELS`.
        errors: The (H, c) root mean square errors.
        spread: The (c,) root mean square of the states about their mean at each point.
        ceiling: The (levels, c) half-widths that cover one training frame from any other.
        masses: The (q, c) weights w for which Σ w·u stays constant. They are 0 for a channel whose
            mass the data does not conserve.
    """

    layout: StepLayout
    widths: Array
    errors: Array
    spread: Array
    ceiling: Array
    masses: Array

    def __post_init__(self) -> None:
        shape = len(self.errors), len(LEVELS), *self.spread.shape
        alike = self.widths.shape == shape and self.ceiling.shape == shape[1:]
        require(alike and self.errors.shape == shape[::2], "the errors of the roll-outs")

    @property
    def horizon(self) -> int:
        """The number of steps over which the errors were measured."""
        return len(self.errors)

    def half_widths(self, steps: Array, coverage: float) -> Array:
        """Return the (steps, c) mean half-widths of the bars at some steps, which count from 1."""
        if not LEVELS[0] <= coverage <= LEVELS[-1]:
            raise BranchworkError(
                f"Got coverage={coverage!r}. Give a share from {LEVELS[0]} to {LEVELS[-1]}."
            )
        # The half-width of a normal error is linear in this function of the coverage.
        knots, place = ndtri((1 + LEVELS) / 2), ndtri((1 + coverage) / 2)
        shares = np.array([np.interp(place, knots, x) for x in np.eye(len(LEVELS))])
        widths = shares @ self.widths
        return self._continued(widths, steps).clip(max=np.fmax(shares @ self.ceiling, widths[-1]))

    @cached_property
    def useless_from(self) -> int | None:
        """The first step at which the error is expected to reach that of the mean state."""
        steps = np.unique(np.r_[1 : self.horizon, np.geomspace(1, FARTHEST, 2000)].astype(int))
        varying = self.spread > 0
        shares = self._continued(self.errors, steps)[:, varying] / self.spread[varying]
        lost = np.sum(shares.clip(max=2), axis=1) >= max(varying.sum(), 1)
        return int(steps[np.argmax(lost)]) if lost.any() else None

    def _continued(self, measured: Array, steps: Array) -> Array:
        """Continue (H, c) values at the errors' late exponential rate, and at least linearly."""
        half = (self.horizon - 1) // 2
        rate = np.log(self.errors[-1] / self.errors[half]) / max(self.horizon - 1 - half, 1)
        beyond = np.maximum(steps - self.horizon, 0)[:, None]
        growth = np.maximum(np.exp(np.minimum(rate * beyond, 100)), 1 + beyond / self.horizon)
        return np.asarray(measured[np.minimum(steps, self.horizon) - 1] * growth)
