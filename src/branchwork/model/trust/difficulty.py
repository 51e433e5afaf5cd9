"""How hard an input is for a fitted model: the factors by which its error bars widen there.

A sample's error is modelled as exp(weights · signs), with four signs of difficulty:

- the distance to the nearest training inputs,
- the distance from their mean,
- the errors that the folds made on the nearest held-out inputs,
- how far the prediction disagrees with a linear map of the inputs.

The weights are fitted to the held-out errors, and none is negative. Within a sample, a share of the
error's variance lies where that disagreement lies, so that the bars move with a front or a well.
On differing meshes there is no linear map, and the prediction's roughness takes its place.
"""

from dataclasses import dataclass

import numpy as np

from branchwork.model.inputs.embedding import Embedding, nearest_rows
from branchwork.model.scoring.metric import mean_known
from branchwork.numerics.arrays import Array, require

NEAREST, NEAREST_HELD_OUT = 3, 8  # These neighbours give the distance, and the errors nearby.
# Held-out errors tell nothing of inputs that lie FAR times as distant as any of them. From there to
# twice that, the bars grow to those of a model that knows nothing of how the outputs change.
FAR = 2.0
ROUNDING = 1e-9  # A disagreement below this share of the outputs' size means nothing.


@dataclass(frozen=True, eq=False)
class Difficulty:
    """What predicts the size and the place of a new sample's error.

    Attributes:
        embedding: The map from inputs to the k coordinates in which distances are measured.
        trained: (a, k) training inputs.
        held_out: (h, k) held-out inputs, and `levels` the logarithms of their errors.
        weights: The constant, and then the factor of each sign, in the logarithm of the error.
        least: Each sign's lowest value in the held-out samples, below which bars narrow no more.
        farthest: The logarithm of the largest distance of a held-out sample.
        ceiling: The factor at which the bars are as wide as the outputs vary. They pass it only
            in proportion to the inputs' size.
        linear: (j + 1, q, c), the linear map from 1 and the first j coordinates to the outputs.
        moving: The share of the error's variance that follows the disagreement.
    """

    embedding: Embedding
    trained: Array
    held_out: Array
    levels: Array
    weights: Array
    least: Array
    farthest: float
    ceiling: float
    linear: Array
    moving: float

    def __post_init__(self) -> None:
        columns = {self.trained.shape[1], self.held_out.shape[1], len(self.embedding.axes) + 1}
        lengths = len(self.held_out) - len(self.levels), len(self.weights) - len(self.least)
        require(
            (len(columns), *lengths, self.linear.ndim) == (1, 0, 1, 3), "the difficulty's arrays"
        )

    def scales(
        self, inputs: list[Array], values: Array | None, scale: Array, sizes: Array
    ) -> Array:
        """Return the (n, q, c) typical errors of samples, from the (q, c) `scale` of all.

        `values` are the predictions at the model's points, which are needed if `linear` has any.
        Without it, they may be fields that stand for the disagreement.
        """
        points = self.embedding(inputs)
        gaps = values
        if values is not None and len(self.linear):
            terms = np.c_[np.ones(len(points)), points[:, : len(self.linear) - 1]]
            gaps = values - np.tensordot(terms, self.linear, 1)
        level, pattern = disagreement(gaps, sizes, len(points))
        nearby = errors_nearby(points, self.held_out, self.levels)
        found = signs(points, distance(points, self.trained), nearby, level)
        usual = self.weights[0] + np.maximum(found, self.least) @ self.weights[1:]
        usual = np.minimum(usual, np.log(self.ceiling) + found[:, 1])
        beyond = np.clip((found[:, 0] - self.farthest - np.log(FAR)) / np.log(2), 0, 1)
        ignorant = np.log(self.ceiling) + np.minimum(found[:, 0], 0)
        logs = usual + beyond * np.maximum(ignorant - usual, 0)
        return np.exp(logs)[:, None, None] * blended(scale, pattern, self.moving)


def signs(points: Array, distances: Array, nearby: Array, level: Array) -> Array:
    """Return the four signs of difficulty as (n, 4), each a logarithm."""
    return np.c_[distances, np.log1p(np.sum(points**2, axis=1)) / 2, nearby, level]


def distance(points: Array, trained: Array) -> Array:
    """Return the mean logarithm of each point's distances to its nearest training inputs."""
    return np.log(nearest_rows(points, trained, NEAREST, True)[0]).mean(axis=1) / 2


def errors_nearby(
    points: Array, held_out: Array, levels: Array, groups: Array | None = None
) -> Array:
    """Return the mean of the nearest `levels`, weighted by the inverse square of the distance.

    With `groups`, the points are the held-out ones, and none counts those of its own group.
    """
    squares, rows = nearest_rows(points, held_out, NEAREST_HELD_OUT, True, groups)
    return np.sum(levels[rows] / squares, axis=1) / np.sum(1 / squares, axis=1)


def disagreement(gaps: Array | None, sizes: Array, count: int) -> tuple[Array, Array]:
    """Return the logarithm of each sample's (q, c) gap, and its squares with a mean of 1."""
    if gaps is None:
        return np.zeros(count), np.ones((count, 1, 1))
    squares = (gaps / sizes) ** 2 + ROUNDING**2
    means = np.nan_to_num(mean_known(squares, axis=1), nan=ROUNDING**2)
    return np.log(means).mean(axis=1) / 2, np.nan_to_num(squares / means[:, None], nan=1.0)


def blended(scale: Array, pattern: Array, moving: float) -> Array:
    """Return the error's scale when the share `moving` of its variance follows the pattern."""
    mean = np.mean(scale**2, axis=-2, keepdims=True)
    return np.sqrt((1 - moving) * scale**2 + moving * mean * pattern)
