"""The search for narrow peaks and troughs of a function on the unit cube.

A scan proposes the nodes at which the function bends sharply. Interval arithmetic adds what lies
between the nodes: cells whose enclosure exceeds their samples are cut up until a sample confirms
the excess or the enclosure shrinks. Each proposal is then measured along every axis. A trough is a
peak of the negated function. Points are columns: arrays of (axes, count).
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.problems.intervals import Interval

# By the number of axes: the cells of the scan along each, and the parts that a box is cut into.
# The counts are prime, which keeps the nodes off the round numbers where formulas switch.
CELLS = {1: 1021, 2: 61, 3: 31, 4: 17}
PARTS = {1: 16, 2: 4, 3: 3, 4: 2}
# Without enclosures: the least and the most samples in a cell, along each axis.
SAMPLES = {1: (8, 1024), 2: (6, 32), 3: (2, 4), 4: (2, 2)}
FINEST = 1e-12  # The search ends at boxes of this size, a few digits above rounding.
FAINT = 1e-3  # A peak lower than this share of the function's size is not looked for.
BEAM = 512  # Boxes kept at each depth, besides one in each cell that may hide a tall peak.
DEEP = 1e-6  # Boxes that last to this size mostly lie on a jump, so few of them are kept.
TALL = 0.05  # A peak of this share of the function's size is never given up for lack of room.
NARROW = {1: 4, 2: 4, 3: 4, 4: 2}  # Cells of the scan. Any grid sees a wider peak.
REACH = 2  # So many times that width is a flank followed.
LEVELLED = 0.6  # A flank ends at r if it has made this share of its fall up to 4r.


class Peaks(NamedTuple):
    """Peaks have `centres`, and `widths` across them that are infinite along a wide axis.

    A peak stands for all that lies within `extents` of its centre: a ridge is a chain of peaks.
    """

    centres: Array
    widths: Array
    extents: Array


@dataclass(frozen=True)
class PeakSearch:
    """This searches the unit cube of dimension `rank` for a function's narrow peaks.

    `function` maps points to values, and `enclose` bounds it between two arrays of corners.

    Without `enclose`, the cells of the scan are sampled evenly, with at least `nodes` along an
    axis. With `local`, heights are relative to the values nearby, not to the mean over the cube.
    `effort` scales the number of boxes that are kept. With `timed`, the last axis is time.
    """

    function: Callable[[Array], Array]
    rank: int
    enclose: Callable[[Array, Array], Interval] | None = None
    nodes: int = 0
    local: bool = False
    effort: float = 1.0
    timed: bool = False

    def peaks(self, parts: Sequence["PeakSearch"] = ()) -> Peaks:
        """Return the narrow peaks and troughs together.

        A peak can hide in a cell that also holds a jump of its own height. So the `parts` that the
        function is built from propose places too.
        """
        with np.errstate(all="ignore"):
            hints = [part._between_nodes(sign) for part in parts for sign in (1, -1)]
            found = [self._peaks(sign, hints) for sign in (1, -1)]
        return Peaks(*map(np.hstack, zip(*found, strict=True)))

    @property
    def _cell(self) -> float:
        return 1 / CELLS[self.rank]

    @property
    def _narrow(self) -> float:
        return NARROW[self.rank] * self._cell

    @functools.cached_property
    def _scan(self) -> tuple[Array, Array]:
        """The nodes, and the values in the shape of the grid."""
        count, inset = CELLS[self.rank] + 1, FINEST / 10 if self.enclose else self._cell / 16
        nodes = (_lattice(count, self.rank) * self._cell).clip(inset, 1 - inset)
        return nodes, self._values(nodes, 1).reshape([count] * self.rank)

    def _values(self, points: Array, sign: int) -> Array:
        values = self.function(points)
        return np.where(np.isfinite(values), sign * values, np.nan)

    def _size(self, values: Array) -> Array:
        """What heights are compared with, at places that have these values."""
        return self._mean + np.nan_to_num(abs(values))

    @functools.cached_property
    def _mean(self) -> float:
        """It leaves out the faces, where a function may be singular."""
        inner = self._scan[1][(slice(1, -1),) * self.rank]
        return 0.0 if self.local else float(np.nan_to_num(abs(inner)).mean())

    def _peaks(self, sign: int, hints: list[Array]) -> Peaks:
        points = np.hstack([self._sharp_nodes(sign), self._between_nodes(sign), *hints])
        widths, heights = np.empty((2, *points.shape))
        # Moving to the middle of each chord in turn leads from a rim to the thickest part.
        for sweep in range(3):
            if not points.size:
                return Peaks(points, points, points)
            for axis in range(self.rank):
                (left, right), heights[axis] = self._flanks(points, sign, axis)
                widths[axis], moved = left + right, points.copy()
                moved[axis] += (right - left) / 2 * (sweep < 2)
                loss = self._values(points, sign) - self._values(moved, sign)
                points = np.where(loss <= heights[axis] / 2, moved, points)
            kept = ((widths < REACH * self._narrow) & (heights > 0)).any(axis=0)
            points, widths, heights = points[:, kept], widths[:, kept], heights[:, kept]
        # Every grid has nodes on the faces, so it sees a peak there unless that is very thin.
        on_face = np.minimum(points, 1 - points) < 0.6 * widths
        narrow = (widths < np.where(on_face, 1 / 4, 1) * self._narrow) & (heights > 0)
        height = np.where(widths < REACH * self._narrow, heights, 0).max(axis=0)
        alone = self._isolated(points, widths, height, sign)
        kept = narrow.any(axis=0) & ~self._outskirts(points, widths, height, alone)
        if self.enclose:  # Cancellation, as in (1 − cos x)/x², makes peaks out of rounding.
            kept &= self.enclose(points, points).width < height / 2
        # The next peak of a ridge lies within two cells, in the direction of the longest chord.
        extents = widths * np.where(alone, 0.5, 0.5 + 2 * self._cell / widths.max(axis=0))
        return Peaks(points[:, kept], np.where(narrow, widths, np.inf)[:, kept], extents[:, kept])

    def _sharp_nodes(self, sign: int) -> Array:
        """The nodes whose second difference is large against the fall over the next few."""
        nodes, values = self._scan[0], sign * self._scan[1]
        sharp, least = np.zeros(values.shape, bool), FAINT * self._size(values)
        index = np.arange(len(values))
        # A parabola gives the ratio 1/n². On a face, where differences are one-sided, a line 1/n.
        n = NARROW[self.rank]
        ratios = 1.6 / np.where(np.minimum(index, index[::-1]) < 1, n, n**2)
        for axis in range(self.rank):
            near, far = (
                sum(values - values.take(index + way, axis, mode="clip") for way in (-step, step))
                for step in (1, n)
            )
            smooth = ratios.reshape(-1, *[1] * (self.rank - 1 - axis)) * abs(far)
            sharp |= near > np.fmax(least, smooth)
        return nodes[:, sharp.ravel()]

    def _between_nodes(self, sign: int) -> Array:
        """The highest point found in each cell that rises above all its corners."""
        count, parts = CELLS[self.rank], PARTS[self.rank]
        if not self.enclose:
            parts = int(np.clip(1 + self.nodes // CELLS[self.rank], *SAMPLES[self.rank]))
        low, nodal = _lattice(count, self.rank) * self._cell, sign * self._scan[1]
        shifts = list(itertools.product((slice(-1), slice(1, None)), repeat=self.rank))
        corners = np.fmax.reduce([nodal[shift].ravel() for shift in shifts], initial=-np.inf)
        size, cells = self._cell, np.arange(len(corners))
        best, places = corners.copy(), np.zeros(low.shape)
        while len(cells) and size > FINEST:
            if self.enclose:
                bound = sign * self.enclose(low, low + size)[sign > 0]
                excess = (bound - best[cells]) / self._size(best[cells])
                most = None if size > DEEP else BEAM // 4
                kept = _most_promising(excess, cells, self.effort)[:most]
                low, cells = low[:, kept], cells[kept]
            steps, size = _lattice(parts, self.rank)[:, None], size / parts
            low = (low[..., None] + size * steps).reshape(self.rank, -1)
            cells = cells.repeat(steps.shape[2])
            values = self._values(low + size / 2, sign)
            higher = np.flatnonzero(values > best[cells])
            np.maximum.at(best, cells[higher], values[higher])
            tops = higher[values[higher] == best[cells[higher]]]
            places[:, cells[tops]] = low[:, tops] + size / 2
            if not self.enclose:
                break
        # A smooth crest rises between nodes by an eighth of their second difference.
        bends = sum(
            abs(np.diff(nodal, 2, k, *np.split(nodal.take([0, -1], k), 2, k)))
            for k in range(self.rank)
        )
        smooth = np.min([np.asarray(bends)[shift].ravel() for shift in shifts], axis=0) / 6
        return places[:, best - corners > np.fmax(smooth, FAINT * self._size(corners))]

    def _flanks(self, points: Array, sign: int, axis: int) -> tuple[Array, Array]:
        """How far to either side the fall from each point levels off, as (2, count), and the fall.

        A flank that never levels off is as long as it is followed, or ends at the cube's face.
        """
        top, reach = self._values(points, sign), REACH * self._narrow
        ways = np.array([[-1.0], [1.0]])

        def fall(distance: Array) -> Array:
            shifted = (points[axis] + ways * distance).clip(FINEST / 10, 1 - FINEST / 10)
            places = np.broadcast_arrays(*points[:axis], shifted, *points[axis + 1 :])
            return np.fmax(top - self._values(np.stack(places), sign), 0)

        rungs = 4 * reach * 2.0 ** np.arange(-round(np.log2(400 * reach / FINEST)), 1)
        falls = np.maximum.accumulate(fall(rungs[:, None, None]))

        def at(rung: Array) -> Array:
            return np.take_along_axis(falls, rung.clip(0, len(rungs) - 1)[None], 0)[0]

        here, before, after = falls[4:-2], falls[:-6], falls[6:]
        levels = (here >= LEVELLED * after) & (before < 0.3 * here)
        levels &= here > 3 * FAINT * self._size(top)
        rung = 4 + levels.argmax(axis=0)
        # An integrable singularity, or a cusp like x^(1/7), falls on at all scales and so is seen.
        singular = (rungs[rung] < 1e-7) & (at(rung + 10) - at(rung + 5) > 0.02 * at(rung))
        ended = levels.any(axis=0) & ~(singular & (falls[-1] > falls[-6]))
        near, far, height = rungs[rung] / 2, rungs[rung], at(rung + 2)
        for _ in range(4):
            past = fall(middle := (near + far) / 2) >= LEVELLED * height
            near, far = np.where(past, near, middle), np.where(past, middle, far)
        to_face = np.minimum([points[axis], 1 - points[axis]], reach)
        lengths = np.where(ended, np.minimum(far, to_face), to_face)
        return lengths, np.nan_to_num(np.fmin(*np.where(ended, height, np.nan)))

    def _isolated(self, points: Array, widths: Array, height: Array, sign: int) -> Array:
        """Whether the function has fallen all around each peak, which is then no part of a ridge.

        A peak that lasts in time need only be isolated in space.
        """
        shell = np.linspace(-1, 1, count := 9 if self.rank < 4 else 5)[_lattice(count, self.rank)]
        shell, radii = shell[:, abs(shell).max(axis=0) == 1], 1.5 * widths
        if self.timed:
            radii[-1] *= widths[-1] < self._narrow
            shell = shell[:, abs(shell[:-1]).max(axis=0) == 1]
        around = points[:, None] + radii[:, None] * shell[..., None]
        high = self._values(around.clip(0, 1), sign) > self._values(points, sign) - height / 2
        alone = ~(high & ((around > 0) & (around < 1)).all(axis=0)).any(axis=0)
        return np.asarray(alone | (self.rank == 1))

    def _outskirts(self, points: Array, widths: Array, height: Array, alone: Array) -> Array:
        """Whether each peak is the tail of a far taller one, or the tip of a thicker wedge or cusp.

        Those come out as the grid is refined. They have no least width that it could aim for.
        """
        from scipy.spatial import KDTree

        pairs = KDTree(points.T).query_pairs(3 * self._cell, np.inf, output_type="ndarray")
        own, other = np.r_[pairs, pairs[:, ::-1]].T
        thickness = widths.min(axis=0)
        tail = height[own] < FAINT**2 * height[other]
        tip = (thickness[other] > 1.2 * thickness[own]) & (height[other] > height[own] / 2)
        return np.isin(np.arange(len(height)), own[tail | (tip & ~alone[own])])


def _lattice(count: int, rank: int) -> Array:
    return np.indices([count] * rank).reshape(rank, -1)


def _most_promising(excess: Array, cells: Array, effort: float) -> Array:
    """The indices of the boxes to go on with: cells take turns, with their highest boxes first."""
    order = np.flatnonzero(excess > FAINT)
    order = order[np.lexsort((-excess[order], cells[order]))]
    turn = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    tall = excess[order] > TALL
    room = int(effort * (BEAM + np.count_nonzero(tall & (turn == 0))))
    return order[np.lexsort((-excess[order], turn, ~tall))[:room]]
