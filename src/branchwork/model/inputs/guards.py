"""Refusing inputs that a model cannot answer for, and flagging those that it has not met."""

import math
import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model.inputs.admissible import check_gradient, curled
from branchwork.model.inputs.experience import Experience
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.inputs.spread import SIGNS, InputStatistics
from branchwork.numerics.arrays import Array

FAR = 10  # times the training range: an input beyond this is refused
FAINT = 30  # an input this much weaker than every training input is unfamiliar
CHECKED_AT_ONCE = 2**16  # readings


class UnfamiliarInput(UserWarning):
    """An input is unlike those that a model was fitted to, so its error is not known."""


def refuse(ports: Mapping[str, InputSpec], batch: Mapping[str, Array], first: int = 0) -> None:
    """Raise for an input outside the admissible set, or far outside the training range.

    Samples count from `first`.
    """
    for name, port in ports.items():
        for start, readings in _pieces(batch[name]):
            if port.admissible:
                port.admissible.check(name, readings, first + start)
            if port.spread:
                _refuse_far(name, port.spread, readings, first + start)
    if len(ports) > 1:
        check_gradient({name: port.admissible for name, port in ports.items()}, batch, first)


def unfamiliar(
    ports: Mapping[str, InputSpec], batch: Mapping[str, Array], experience: Experience | None = None
) -> Array:
    """For each sample, whether its inputs are inadmissible, or unfamiliar alone or together."""
    flags = curled({name: port.admissible for name, port in ports.items()}, batch)
    for found in experience.signs(ports, batch).values() if experience else ():
        flags |= found
    for name, port in ports.items():
        for start, readings in _pieces(batch[name]):
            found = flags[start : start + len(readings)]
            if port.admissible:
                found |= _inadmissible(name, port, readings)
            if port.spread:
                found |= np.any(list(_signs(port.spread, readings).values()), axis=0)
    return flags


def warn(
    ports: Mapping[str, InputSpec],
    batch: Mapping[str, Array],
    first: int = 0,
    experience: Experience | None = None,
) -> None:
    """Give one warning for each input that is unfamiliar in some sample, and one for them all."""
    signs = {
        f"The input {name!r} is": [
            (start, _signs(port.spread, readings)) for start, readings in _pieces(batch[name])
        ]
        for name, port in ports.items()
        if port.spread
    }
    if experience:
        signs["The inputs are"] = [(0, experience.signs(ports, batch))]
    told: set[int] = set()
    for subject, pieces in signs.items():
        found = {
            first + start + sample: sign
            for start, shown in pieces
            for sign, flags in reversed(shown.items())
            for sample in np.flatnonzero(flags).tolist()
        }
        if found and not (subject == "The inputs are" and told >= found.keys()):
            sample, others = min(found), len(found) - 1
            message = (
                f"{subject} unlike the training inputs in sample {sample} ({found[sample]})"
                f"{f' and in {others:,} more' if others else ''}. The error there may exceed the "
                "error bars."
            )
            warnings.warn(message, UnfamiliarInput, stacklevel=4)
            told |= found.keys()


def _pieces(readings: Array) -> Iterator[tuple[int, Array]]:
    step = max(1, CHECKED_AT_ONCE // math.prod(readings.shape[1:]))
    return ((start, readings[start : start + step]) for start in range(0, len(readings), step))


def _extremes(readings: Array) -> tuple[Array, Array]:
    """The lowest and highest reading of each sample, leaving out missing ones."""
    flat = readings.reshape(len(readings), -1)
    return np.fmin.reduce(flat, axis=1), np.fmax.reduce(flat, axis=1)


def _refuse_far(name: str, spread: InputStatistics, readings: Array, first: int) -> None:
    low, high = _extremes(readings)
    middle = (spread.low + spread.high) / 2
    reach = FAR * max(spread.high - middle, abs(middle) / 100)
    least = max(spread.low, -spread.high)  # positive if no training input came near zero
    far = np.maximum(high - middle, middle - low) > reach
    far |= np.maximum(high, -low) < least / FAR**2
    if far.any():
        k = int(np.argmax(far))
        raise BranchworkError(
            f"Sample {first + k} of the input {name!r} is far outside the training range: it runs "
            f"from {low[k]:.3g} to {high[k]:.3g}, and the training inputs ran from "
            f"{spread.low:.3g} to {spread.high:.3g}. Check its units, or pass extrapolate=True."
        )


def _signs(spread: InputStatistics, readings: Array) -> dict[str, Array]:
    """Each sign of novelty, and the samples that show it."""
    low, high = _extremes(readings)
    margin = (spread.high - spread.low) * max(0.03, 4 / spread.count) + 1e-6 * abs(spread.high)
    outside = (low < spread.low - margin) | (high > spread.high + margin)
    signs = {f"it leaves their range of {spread.low:.3g} to {spread.high:.3g}": outside}
    if readings[0].size > 1:
        signs["it is much weaker"] = np.maximum(high, -low) < spread.least_peak / FAINT
        passed = spread.scores(readings.reshape(len(readings), -1)) > spread.limits
        signs |= dict(zip(SIGNS, passed.T, strict=True))
    return signs


def _inadmissible(name: str, port: InputSpec, readings: Array) -> Array:
    """Halve the samples until each part either passes or is one sample."""
    try:
        refuse({name: port}, {name: readings})
    except BranchworkError:
        if len(readings) == 1:
            return np.ones(1, bool)
        return np.concatenate([_inadmissible(name, port, x) for x in np.array_split(readings, 2)])
    return np.zeros(len(readings), bool)
