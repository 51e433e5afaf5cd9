"""Conservation laws with any flux, in 1D and 2D, by limited finite volumes.

The scheme is of second order where the solution is smooth. A shock spreads over a few cells, so its
error is measured in the mean, not at the worst point.
"""

import math

import numpy as np

from branchwork.numerics import interpolation
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.features import even_count
from branchwork.solvers.exact.characteristics import fluxes
from branchwork.solvers.functions import ProblemBatch, midpoints, peak
from branchwork.solvers.refinement import Level, Levels
from branchwork.solvers.targets import Targets

MAX_WORK = 1e8  # Cells times steps, for one sample at one level.
MAX_CELLS = 2**20
TABLE = 4096
COURANT = 0.6


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield finite-volume solutions on ever finer grids."""
    count, before = 128 if batch.problem.dimension == 1 else 32, None
    # Each cell takes its mean from four samples along an axis, and one must meet every feature.
    count = max(count, *(even_count(batch.features, axis) // 4 + 1 for axis in batch.problem.space))
    while count**batch.problem.dimension <= MAX_CELLS:
        cells = _Cells(batch, count)
        if cells.u[0].size * cells.pace * targets.later[-1] > MAX_WORK:
            return
        values = np.zeros((batch.count, len(targets.points)))
        for time, columns, points in targets.by_time():
            values[:, columns] = interpolation.at_points(cells.lines, cells.until(time), points)
        doubt: Array | float = 0.0
        if before is not None:
            for k in range(1, before.ndim):
                before = before.repeat(2, k)
            doubt = _mean_size(cells.u - before)
        keep = yield Level(values, np.maximum(peak(values), peak(cells.u)), _mean_size, doubt)
        batch, before, count = batch.take(keep), cells.u[keep], 2 * count


def _mean_size(values: Array) -> Array:
    return np.abs(values).reshape(len(values), -1).mean(axis=1)


class _Cells:
    """Cell averages, with each sample's Engquist–Osher fluxes tabulated over its values."""

    def __init__(self, batch: ProblemBatch, count: int) -> None:
        space, rank = batch.problem.space, batch.problem.dimension
        self.lines = tuple(Line(midpoints(a, count), a.low, a.high, True) for a in space)
        self.widths, self.time = [axis.length / count for axis in space], 0.0
        fine = batch["initial"].on(**{axis.name: midpoints(axis, 4 * count) for axis in space})
        fine = np.broadcast_to(fine, (batch.count, *[4 * count] * rank))
        self.u = fine.reshape(-1, *(count, 4) * rank).mean(axis=(2, 4)[:rank])
        axes = tuple(range(1, rank + 1))
        low, high = fine.min(axes, keepdims=True), fine.max(axes, keepdims=True)
        self.low, self.density = low, TABLE / (high - low).clip(1e-300)
        self.first = (TABLE + 1) * np.arange(batch.count).reshape(low.shape)
        states = np.linspace(low, high, TABLE + 1).reshape(TABLE + 1, -1)
        self.tables, self.pace = [], 0.0
        for flux, width in zip(fluxes(batch), self.widths, strict=True):
            own = (flux.take(np.array([i])).at(u=u)[0] + 0 * u for i, u in enumerate(states.T))
            rises = np.pad(np.diff(list(own)), ((0, 0), (0, 1)))
            parts = rises.clip(min=0), rises.clip(max=0)
            self.tables.append([((x.cumsum(axis=1) - x).ravel(), x.ravel()) for x in parts])
            self.pace += (peak(rises) * self.density.ravel()).max() / (COURANT * width)

    def until(self, time: float) -> Array:
        """Advance by Heun's method, whose steps are means of Euler steps and add no extremum."""
        steps = max(math.ceil((time - self.time) * self.pace), 1)
        size, self.time = (time - self.time) / steps, time
        for _ in range(steps):
            ahead = self.u + size * self._rate(self.u)
            self.u = (self.u + ahead + size * self._rate(ahead)) / 2
        return self.u

    def _rate(self, u: Array) -> Array:
        rate = np.zeros_like(u)
        for k, (rising, falling) in enumerate(self.tables, 1):
            right = np.roll(u, -1, k) - u
            left = np.roll(right, 1, k)
            # Minmod: steeper limiters can settle on the wrong shock when the flux is not convex.
            half = np.minimum(np.maximum(left, np.minimum(right, 0)), np.maximum(right, 0)) / 2
            flux = self._flux(u + half, *rising) + np.roll(self._flux(u - half, *falling), -1, k)
            rate += (np.roll(flux, 1, k) - flux) / self.widths[k - 1]
        return rate

    def _flux(self, u: Array, totals: Array, rises: Array) -> Array:
        place = ((u - self.low) * self.density).clip(0, TABLE) + self.first
        entry = place.astype(np.intp)
        return totals[entry] + (place - entry) * rises[entry]
