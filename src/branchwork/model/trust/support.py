"""What the points of the training outputs allow, and the trunk's error between them."""

from dataclasses import dataclass

import numpy as np

from branchwork.model.domain import Cloud, Region
from branchwork.numerics.arrays import Array, require
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import nearest_nodes
from branchwork.numerics.scattered import nearest_points, spans
from branchwork.numerics.stencils import SAME

ORDER = 4  # A cubic's error goes as the product of the distances to this many nodes.
# A kink spoils the interpolant as far as its stencil reaches, while the errors left out at the
# closest points may be small by chance. Bars for whole outputs look at so many points per axis.
ENVELOPE_POINTS = 6


@dataclass(frozen=True, eq=False)
class TrunkError:
    """The trunk's error between the model's q points, estimated by leaving points out.

    Its typical size at x is Σₖ `remoteness`ₖ(x) · `rates`ₖ(x), over the axes k of a grid or with
    one term for scattered points.

    Attributes:
        gridded: Whether the points are a grid.
        rates: The (terms, q, c) root mean square errors for a remoteness of 1.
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
        fits = self.rates.ndim == 3 and self.rates.shape[2:] == self.ranges.shape
        require(fits, "the trunk's errors and its channels")

    def half_width(self, region: Region, points: Array, coverage: float, whole: bool) -> Array:
        """Return the (..., q, c) half-width of bars for this error alone: 0 at the model's points.

        Bars for `whole` outputs must hold wherever in a gap a kink or a jump lies. So they take
        the remoteness of the whole gap, and the largest rate nearby in place of the interpolated.
        """
        flat = region.box.wrapped(points.reshape(-1, points.shape[-1]))
        terms = remoteness(region.points, flat, region.box.periods if self.gridded else None, whole)
        if whole:
            near = nearest_points(region.points, flat, ENVELOPE_POINTS * flat.shape[1])[1]
            rates = [x[near].max(axis=1) for x in self.rates]
        else:
            rates = [region.interpolate(x, flat) for x in self.rates]
        typical = sum(x[:, None] * y for x, y in zip(terms, rates, strict=True))
        table = self.worst if whole else self.scores
        half = np.interp(coverage, np.linspace(0, 1, len(table)), table) * typical
        return np.minimum(half, self.ranges).reshape(*points.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Support:
    """What `fit` learns from the points of the training outputs.

    Attributes:
        masked: The (q, c) cells that had no value in any sample.
        cloud: The reach of scattered points, beyond which lie holes.
        trunk_error: The error that interpolating between the points adds.
    """

    masked: Array | None = None
    cloud: Cloud | None = None
    trunk_error: TrunkError | None = None


def remoteness(own: Array, points: Array, periods: Array | None, whole: bool = False) -> Array:
    """Return how far each point lies from those of `own`, with each axis in units of its span.

    A grid has `periods`, which are 0 on an axis with ends, and gives (d, count): along each axis,
    the product of the distances to the nearest nodes. Scattered points give (1, count) distances.
    With `whole`, a point between the others counts as lying in the middle of its gap.
    """
    if periods is None:
        distances = nearest_points(own, points, 1 + whole)[0]
        return np.where(distances[:, 0] > SAME, distances[:, -1], distances[:, 0])[None]
    unit, terms = spans(own), []
    for nodes, x, period in zip((own / unit).T, (points / unit).T, periods / unit, strict=True):
        line = Line(np.unique(nodes), 0, period, period > 0)
        offsets, order = nearest_nodes(line, x, ORDER - 1)[0], min(ORDER, len(line.nodes) - 1)
        if whole:
            ends = nearest_nodes(line, x, 1)[0]
            inside = (ends[:, :1] < -SAME) & (ends[:, -1:] > SAME)
            offsets = offsets - inside * ends.mean(axis=1, keepdims=True)
        terms.append(np.sort(np.abs(offsets), axis=1)[:, :order].prod(axis=1))
    return np.stack(terms)
