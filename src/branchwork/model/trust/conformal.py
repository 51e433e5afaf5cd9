"""The record from which a fitted model's error bars come: its ranked held-out scores."""

import math
from dataclasses import dataclass

from branchwork.model.trust.difficulty import Difficulty
from branchwork.numerics.arrays import Array, require


@dataclass(frozen=True, eq=False)
class Calibration:
    """The errors of n groups of samples, each measured on a model that had not trained on it.

    A score is an error divided by the typical error of that sample at that point.

    Attributes:
        sizes: The root mean square of each of the c output channels.
        scale: The typical error at the model's points as (q, c), or as (1, c) if it has no map.
        modes: (k, q, c) fields whose outer products add up to most of the errors' second moment.
        worst: The n ranked largest scores of one random sample of each group, averaged over draws.
        scores: The same for one random value of each group.
        difficulty: How `scale` changes with the inputs. In a file of version 1 there is none, and
            the errors grow with the inputs' distance from their mean.
    """

    sizes: Array
    scale: Array
    modes: Array
    worst: Array
    scores: Array
    difficulty: Difficulty | None = None

    def __post_init__(self) -> None:
        fits = self.scale.shape[1:] == self.sizes.shape and self.modes.shape[1:] == self.scale.shape
        require(fits and self.scores.shape == self.worst.shape == (self.worst.size,), "the scores")

    def fits(self, points: int, channels: int) -> bool:
        """Return whether the arrays suit a model with so many points and channels."""
        linear = self.difficulty.linear if self.difficulty else ()
        shapes = (1, channels), (points, channels)
        return self.scale.shape in shapes and all(x.shape == shapes[1] for x in linear)

    def quantile(self, coverage: float, simultaneous: bool) -> float:
        """Return the conformal quantile: the ⌈coverage · (n + 1)⌉-th smallest of the n scores."""
        rank = max(math.ceil(coverage * (len(self.worst) + 1) - 1e-9), 1)
        return float((self.worst if simultaneous else self.scores)[rank - 1])
