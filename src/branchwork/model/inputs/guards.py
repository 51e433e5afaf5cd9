"""The guards on inputs: refusing what a model cannot answer, and flagging what it has not met.

The records do the measuring, and this module alone decides what follows:

- a built model's `Admissible` set refuses whatever lies outside it;
- a fitted model's `InputStatistics` refuse an input far out of range, and give signs of novelty;
- its `Experience` gives the signs that only the inputs together show.

Each function takes the model's input specs, and a batch of (n, *shape) readings under their names.
"""

import math
import warnings

import numpy as np

from branchwork.model.inputs.admissible import check_gradient, curled
from branchwork.model.inputs.experience import Experience
from branchwork.model.inputs.specs import Readings, Specs
from branchwork.numerics.arrays import Array, slices

CHECKED_AT_ONCE = 2**16  # So many readings stay in the cache through all their tests.
JOINTLY = "The inputs are"


class UnfamiliarInput(UserWarning):
    """An input is unlike those that a model was fitted to, so its error is not known."""


def refuse(specs: Specs, batch: Readings, first: int = 0) -> None:
    """Raise for an input outside the admissible set, or far outside the training range.

    The message counts samples from `first`.
    """
    for name, spec in specs.items():
        for rows in _pieces(batch[name]):
            for limits in spec.admissible, spec.statistics:
                if limits:
                    limits.check(name, batch[name][rows], first + rows.start)
    if len(specs) > 1:
        check_gradient({name: spec.admissible for name, spec in specs.items()}, batch, first)


def unfamiliar(specs: Specs, batch: Readings, experience: Experience | None = None) -> Array:
    """Return for each sample whether its inputs are inadmissible, or show a sign of novelty."""
    flags = curled({name: spec.admissible for name, spec in specs.items()}, batch)
    for found in _novelties(specs, batch, experience).values():
        flags[list(found)] = True
    for name, spec in specs.items():
        if spec.admissible:
            for rows in _pieces(batch[name]):
                flags[rows] |= spec.admissible.outside(batch[name][rows])
    return flags


def warn(
    specs: Specs, batch: Readings, first: int = 0, experience: Experience | None = None
) -> None:
    """Give one warning for each input that is unfamiliar in some sample, and one for them all."""
    told: set[int] = set()
    for subject, found in _novelties(specs, batch, experience).items():
        if found and not (subject == JOINTLY and told >= found.keys()):
            sample, others = min(found), len(found) - 1
            message = (
                f"{subject} unlike the training inputs in sample {first + sample} ({found[sample]})"
                f"{f' and in {others:,} more' if others else ''}. The error there may exceed the "
                "error bars."
            )
            warnings.warn(message, UnfamiliarInput, stacklevel=4)
            told |= found.keys()


def _novelties(
    specs: Specs, batch: Readings, joint: Experience | None
) -> dict[str, dict[int, str]]:
    """Return, for each input and for all together, the first sign of each unfamiliar sample."""
    found: dict[str, dict[int, str]] = {}
    for name, spec in specs.items():
        if spec.statistics:
            own = found[f"The input {name!r} is"] = {}
            for rows in _pieces(batch[name]):
                own |= _by_sample(spec.statistics.signs(batch[name][rows]), rows.start)
    return found | {JOINTLY: _by_sample(joint.signs(specs, batch) if joint else {}, 0)}


def _by_sample(signs: dict[str, Array], first: int) -> dict[int, str]:
    return {first + int(k): sign for sign in reversed(signs) for k in np.flatnonzero(signs[sign])}


def _pieces(readings: Array) -> list[slice]:
    return slices(len(readings), math.prod(readings.shape[1:]), CHECKED_AT_ONCE)
