"""How the error of a roll-out grows with its steps, as measured on runs that were held out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from branchwork.data.pairs import StepLayout
from branchwork.errors import BranchworkError
from branchwork.model.inputs.specs import Readings, Specs
from branchwork.model.scoring.metric import mean_known, normal_half_width
from branchwork.numerics.arrays import Array, require

LEVELS = np.array([0.5, 0.68, 0.8, 0.9, 0.95, 0.98, 0.99])  # the coverages that are measured
FARTHEST = 2**20  # steps, within which the error is followed to that of the mean
EXCESSES = np.array([0, 0.03, 0.1, 0.3, 1.0])  # widths beyond the range at which a step is probed
SHARED = 2.0  # on the `doubts` in the bars, since the models that were compared err partly alike
QUICKENING = 1.15  # A linear step whose error outgrows the time by this factor is unstable.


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


def variables(layout: StepLayout, specs: Specs) -> list[tuple[list[str], int]]:
    """Return each component of the states and inputs, with the step's inputs that hold it."""
    keys: dict[str, list[str]] = {}
    for key, (name, _) in zip(layout.inputs, layout.sources, strict=True):
        keys.setdefault(name, []).append(key)
    return [(some, k) for some in keys.values() for k in range(specs[some[0]].components)]


def peaks(layout: StepLayout, specs: Specs, readings: Readings) -> Array:
    """Return −min and max of each of the v `variables` in a batch of steps, as (n, v, 2)."""
    found = []
    for keys, k in variables(layout, specs):
        each = (readings[x].reshape(len(readings[x]), -1) for x in keys)
        values = np.hstack([x[:, k :: specs[keys[0]].components] for x in each])
        found.append([-values.min(axis=1), values.max(axis=1)])
    return np.transpose(found, (2, 0, 1))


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
        ends: The (v, 2) largest `peaks` of the training steps, which are the training range.
        doubts: The (v, 2, excesses, c) root mean square error that a step gains, if a variable is
            beyond one of its ends by each of the `EXCESSES`.
        linear: Whether the step is linear in the states, so that it cannot be chaotic.
    """

    layout: StepLayout
    widths: Array
    errors: Array
    spread: Array
    ceiling: Array
    masses: Array
    ends: Array
    doubts: Array
    linear: bool

    def __post_init__(self) -> None:
        shape = len(self.errors), len(LEVELS), *self.spread.shape
        alike = self.widths.shape == shape and self.ceiling.shape == shape[1:]
        alike &= self.doubts.shape == (len(self.ends), 2, len(EXCESSES), *self.spread.shape)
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
        shares = _shares(coverage)
        widths = shares @ self.widths
        return self._continued(widths, steps).clip(max=np.fmax(shares @ self.ceiling, widths[-1]))

    def excess(self, peaks: Array) -> Array:
        """Return how far (..., v, 2) `peaks` lie beyond the training range, in its widths."""
        width = np.maximum(self.ends.sum(axis=1), 1e-6 * abs(self.ends[:, 1]) + 1e-100)
        return np.maximum((peaks - self.ends) / width[:, None], 0)

    def doubt(self, excess: Array) -> Array:
        """Return the (..., c) error that a step gains from a (..., v, 2) `excess`.

        Its square root is interpolated, as a tangent's error grows with the square of the distance.
        """
        near = np.stack([np.interp(excess, EXCESSES, x) for x in np.eye(len(EXCESSES))], axis=-1)
        roots = np.einsum("...vse,vsec->...vsc", near, np.sqrt(self.doubts))
        further = np.maximum(excess / EXCESSES[-1], 1)[..., None]
        return np.asarray(np.sum((roots * further) ** 2, axis=(-3, -2)))

    def widened(self, half: Array, doubt: Array, coverage: float) -> Array:
        """Return (n, q, c) half-widths with the (n, c) `doubt` that runs have gathered so far."""
        extra = SHARED * normal_half_width(coverage) * doubt
        extra = np.fmin(extra, _shares(coverage) @ self.ceiling)
        return np.hypot(half, extra[:, None])

    @cached_property
    def useless_from(self) -> int | None:
        """The first step at which the error is expected to reach that of the mean state."""
        steps = np.unique(np.r_[1 : self.horizon, np.geomspace(1, FARTHEST, 2000)].astype(int))
        varying = self.spread > 0
        shares = self._continued(self.errors, steps)[:, varying] / self.spread[varying]
        lost = np.sum(shares.clip(max=2), axis=1) >= max(varying.sum(), 1)
        return int(steps[np.argmax(lost)]) if lost.any() else None

    def _continued(self, measured: Array, steps: Array) -> Array:
        """Continue (H, c) values at the errors' late exponential rate, and at least linearly.

        Chaos may look like linear growth over a short horizon. Only a linear step rules it out.
        """
        half = (self.horizon - 1) // 2
        rate = np.log(self.errors[-1] / self.errors[half]) / max(self.horizon - 1 - half, 1)
        if self.linear:
            rate *= self.errors[-1] / self.horizon > QUICKENING * self.errors[half] / (half + 1)
        beyond = np.maximum(steps - self.horizon, 0)[:, None]
        growth = np.maximum(np.exp(np.minimum(rate * beyond, 100)), 1 + beyond / self.horizon)
        return np.asarray(measured[np.minimum(steps, self.horizon) - 1] * growth)


def _shares(coverage: float) -> Array:
    """The weights of the `LEVELS` that give the half-width for a coverage between them."""
    knots, place = [normal_half_width(x) for x in LEVELS], normal_half_width(coverage)
    return np.array([np.interp(place, knots, x) for x in np.eye(len(LEVELS))])
