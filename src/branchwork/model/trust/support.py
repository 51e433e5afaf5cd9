"""Where a fitted model answers, and what its trunk adds to the error between its points."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

if TYPE_CHECKING:
    from branchwork.model.deeponet import DeepONet

ORDER = 4  # of a cubic's error, which goes as the product of the distances to its four nodes
NEAREST = 8  # points, of which one must have a new point within its reach


@dataclass(frozen=True, eq=False)
class Cloud:
    """Scattered training points, as (k, d) `centres` in coordinates multiplied by `stretch`.

    Each vouches for the ball of radius `reach` around it. What no ball covers is a hole.
    """

    centres: Array
    stretch: Array
    reach: Array

    def __post_init__(self) -> None:
        if self.centres.shape != (*self.reach.shape, *self.stretch.shape):
            raise ValueError("the cloud's arrays do not fit together")

    def check(self, points: Array) -> None:
        """Refuse any of the (..., q, d) points that lies in a hole."""
        ranks = range(1, min(NEAREST, len(self.centres)) + 1)
        distances, near = self._tree.query(points * self.stretch, ranks)
        if (far := (distances > self.reach[near]).all(axis=-1)).any():
            place = np.unravel_index(np.argmax(far), far.shape)
            raise BranchworkError(
                f"Point {place[-1]}, at ({', '.join(f'{x:.7g}' for x in points[place])}), is far "
                "from every point that the model was fitted at: it lies in a hole, or outside the "
                "domain. Move it inside, or pass extrapolate=True."
            )

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.centres)


@dataclass(frozen=True, eq=False)
class Interpolation:
    """The trunk's error between the model's q points, estimated by leaving points out.

    Its typical size at x is Σ_k `remoteness`_k(x) · `rates`_k(x), over the axes k of a grid or with
    one term for scattered points.

    Attributes:
        gridded: Whether the points are a grid.
        rates: (terms, q, c) root mean square errors for a remoteness of 1.
        scores: Evenly spaced quantiles of the errors' ratio to their typical size.
        worst: The same of each sample's largest ratio.
        ranges: The range of each channel's training values, which no bar exceeds.
    """

    gridded: bool
    rates: Array
    scores: Array
    worst: Array
    ranges: Array

    def __post_init__(self) -> None:
        if self.rates.ndim != 3 or self.rates.shape[2:] != self.ranges.shape:
            raise ValueError("the trunk's errors do not fit its channels")

    def half_width(
        self, model: DeepONet, points: Array, coverage: float, simultaneous: bool
    ) -> Array:
        """The (..., q, c) half-width of bars for this error alone: 0 at the model's points."""
        from branchwork.numerics.scattered import transfer

        domain, flat = model.domain, points.reshape(-1, points.shape[-1])
        periods = (domain.high - domain.low) * domain.periodic
        matrix = transfer(model.points, flat, 1, periods)
        terms = remoteness(model.points, domain.wrapped(flat), periods if self.gridded else None)
        typical = sum(x[:, None] * (matrix @ y) for x, y in zip(terms, self.rates, strict=True))
        table = self.worst if simultaneous else self.scores
        half = np.interp(coverage, np.linspace(0, 1, len(table)), table) * typical
        return np.minimum(half, self.ranges).reshape(*points.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Support:
    """What the training outputs' points allow. `masked` marks the (q, c) cells with no values."""

    masked: Array | None = None
    cloud: Cloud | None = None
    interpolation: Interpolation | None = None

    def check(self, points: Array) -> None:
        """Refuse a point that lies in a hole."""
        if self.cloud:
            self.cloud.check(points)

    def between(
        self, model: DeepONet, points: Array | None, coverage: float, simultaneous: bool
    ) -> Array | float:
        """The half-width that the trunk adds, in quadrature, to the bars at these points."""
        if self.interpolation is None or points is None or not points.size:
            return 0.0
        return self.interpolation.half_width(model, points, coverage, simultaneous)

    def blank(self, model: DeepONet, values: Array, points: Array | None) -> None:
        """Write NaN into (n, q, c) values wherever the nearest of the model's points is masked."""
        if self.masked is None:
            return
        near: Any = slice(None)
        if points is not None:
            from scipy.spatial import KDTree

            spans = _spans(model.points)
            near = KDTree(model.points / spans).query(model.domain.wrapped(points) / spans)[1]
        np.copyto(values, np.nan, where=self.masked[near])


def remoteness(own: Array, points: Array, periods: Array | None) -> Array:
    """How far each point lies from those of `own`, with each axis in units of its span.

    A grid has `periods`, which are 0 on an axis with ends, and gives (d, count): along each axis,
    the product of the distances to the nearest nodes. Scattered points give (1, count) distances.
    """
    spans = _spans(own)
    own, points = (own - own.min(axis=0)) / spans, (points - own.min(axis=0)) / spans
    if periods is not None:
        return np.stack(list(map(_along_axis, map(np.unique, own.T), points.T, periods / spans)))
    from scipy.spatial import KDTree

    return np.asarray(KDTree(own).query(points)[0][None])


def _along_axis(nodes: Array, x: Array, period: float) -> Array:
    order = min(ORDER, len(nodes) - 1)
    if period:
        nodes = np.unique(np.r_[nodes - period, nodes, nodes + period].round(12))
    count = min(ORDER, len(nodes))
    first = (np.searchsorted(nodes, x) - ORDER // 2).clip(0, len(nodes) - count)
    distances = np.abs(x[:, None] - nodes[first[:, None] + np.arange(count)])
    return np.sort(distances, axis=1)[:, :order].prod(axis=1)


def _spans(points: Array) -> Array:
    spans = np.ptp(points, axis=0)
    return np.where(spans > 0, spans, 1)
