"""Distances between samples: a few coordinates for their inputs, and their nearest neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from branchwork.model.scoring.metric import mean_known
from branchwork.numerics.arrays import Array, require, slices
from branchwork.numerics.principal import principal_axes
from branchwork.runtime.resources import BATCH_VALUES

MOST_READINGS = 2**14  # Of a longer input, every k-th reading is used.
MOST_ROWS, MOST_VALUES = 400, 2**21  # The axes are found from at most so many samples.
PARAMETERS = 8  # An input of at most this many numbers is taken for separate parameters.


@dataclass(frozen=True, eq=False)
class Embedding:
    """The map x ↦ `axes` · (`scales` · (x − `mean`)) from the joined readings of all inputs.

    `scales` gives every input a variance of 1 in all, so that units do not matter, and the (k, m)
    `axes` are the leading principal axes. A missing reading counts as the mean.
    """

    mean: Array
    scales: Array
    axes: Array

    def __post_init__(self) -> None:
        require(self.mean.shape == self.scales.shape == self.axes.shape[1:], "the embedding's axes")

    @classmethod
    def of(cls, inputs: Sequence[Array], dimensions: int) -> Self:
        """Find at most `dimensions` axes, from (n, ...) readings of each input."""
        parts = thinned(inputs)
        most = int(np.clip(MOST_VALUES // sum(x.shape[1] for x in parts), 64, MOST_ROWS))
        rows = np.random.default_rng(0).permutation(len(parts[0]))[:most]
        means = [np.nan_to_num(mean_known(x, axis=0)) for x in parts]
        scales = []
        for x, mean in zip(parts, means, strict=True):
            deviations = np.sqrt(np.nan_to_num(mean_known((x - mean) ** 2, axis=0)))
            own = reading_scales(deviations[:, None], mean[:, None], len(mean) <= PARAMETERS)[:, 0]
            scales.append(own / (np.linalg.norm(own * deviations) or 1.0))
        mean, scale = np.hstack(means), np.hstack(scales)
        scaled = np.nan_to_num((np.hstack([x[rows] for x in parts]) - mean) * scale)
        return cls(mean, scale, principal_axes(scaled, dimensions, quick=True)[0])

    def __call__(self, inputs: Sequence[Array]) -> Array:
        """Return (n, k + 1): the coordinates, and last the length of what the axes leave out."""
        scaled = np.nan_to_num((np.hstack(thinned(inputs)) - self.mean) * self.scales, copy=False)
        along = scaled @ self.axes.T
        rest = np.einsum("nm,nm->n", scaled, scaled) - np.einsum("nk,nk->n", along, along)
        return np.c_[along, np.sqrt(rest.clip(min=0))]


def squared_distances(a: Array, b: Array, remainder: bool = False) -> Array:
    """Return the (n, m) squared distances between the rows of (n, k) and (m, k) coordinates.

    With `remainder`, the last coordinate is the length of what an `Embedding` leaves out, and the
    remainders of two samples are taken to be orthogonal.
    """
    shared = slice(-1 if remainder else None)
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a[:, shared] @ b[:, shared].T
    return squares.clip(1e-12, 1e100)


def nearest_rows(
    points: Array, others: Array, count: int, remainder: bool = False, groups: Array | None = None
) -> tuple[Array, Array]:
    """Return the (n, count) `squared_distances` to the nearest of `others`, and their rows.

    With `groups`, the points are those others, and none counts the members of its own group.
    """
    count = min(count, len(others))
    found, rows = np.empty((len(points), count)), np.empty((len(points), count), int)
    for part in slices(len(points), len(others), BATCH_VALUES):
        squares = squared_distances(points[part], others, remainder)
        if groups is not None:
            squares[groups[part, None] == groups] = 1e200
        rows[part] = np.argpartition(squares, count - 1, axis=1)[:, :count]
        found[part] = np.take_along_axis(squares, rows[part], axis=1)
    return found, rows


def reading_scales(deviations: Array, mean: Array, separate: bool = False) -> Array:
    """Return the (m, c) factors that free readings with these deviations and means of their units.

    The sensors of one function share a factor for each component. Readings that are `separate`, or
    few and orders of magnitude apart, are parameters and get one each. A constant one gets zero.
    """
    varies = deviations > 1e-13 * np.abs(mean)
    common = np.sqrt(np.mean(deviations**2, axis=0))
    steps = np.abs(np.diff(np.log10(deviations[varies])))
    separate = separate or bool(len(deviations) <= 32 and steps.size and steps.max() > 1)
    return varies / np.where(varies, deviations if separate else common, 1)


def thinned(inputs: Sequence[Array]) -> list[Array]:
    """Return each input as (n, m), with only every k-th reading of a long one."""
    flat = [np.reshape(x, (len(x), -1)) for x in inputs]
    # An odd stride meets every column of a grid whose side is a power of two.
    return [x[:, :: -(-x.shape[1] // MOST_READINGS) | 1] for x in flat]
