"""Conservation laws with any flux, in 1D and 2D, by limited finite volumes.

The scheme is of second order where the solution is smooth. A shock spreads over a few cells, so its
error is measured in the mean, not at the worst point.
"""

import math
from typing import Any

import numpy as np

from branchwork.numerics import interpolation
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.features import even_count
from branchwork.solvers.exact.characteristics import fluxes
from branchwork.solvers.functions import KnownFunction, ProblemBatch, SlotFunction, midpoints, peak
from branchwork.solvers.refinement import Level, Levels
from branchwork.solvers.targets import Targets

MAX_WORK = 1e8  # Cells times steps, for one sample at one level.
MAX_CELLS = 2**20
BLOCK = 2**15  # The cells of the samples that advance together, so that they stay in the cache.
COURANT = 0.9
RUN = 32  # The steps after which their size is chosen again, as waves slow down when they fade.
GHOSTS = 2  # The cells beyond each end of an axis that a step reads.
SINGLE_TOL = 1e-4  # From this tolerance up, the rounding of float32 is far below the error.


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield finite-volume solutions on ever finer grids."""
    space, rank = batch.problem.space, batch.problem.dimension
    count, before = 128 if rank == 1 else 32, None
    # Each cell takes its mean from four samples along an axis, and one must meet every feature.
    count = max(count, *(even_count(batch.features, axis) // 4 + 1 for axis in space))
    while count**rank <= MAX_CELLS:
        lines = tuple(Line(midpoints(a, count), a.low, a.high, True) for a in space)
        values = np.zeros((batch.count, len(targets.points)))
        last, size = np.zeros((batch.count, *[count] * rank)), max(BLOCK // count**rank, 1)
        for rows in np.split(np.arange(batch.count), range(size, batch.count, size)):
            cells = _Cells(batch.take(rows), count, np.float32 if tol >= SINGLE_TOL else np.float64)
            if count**rank * cells.pace() * targets.later[-1] > MAX_WORK:
                return
            for time, columns, points in targets.by_time():
                last[rows] = u = cells.until(time)
                values[rows[:, None], columns] = interpolation.at_points(lines, u, points)
        doubt: Array | float = 0.0
        if before is not None:
            for k in range(1, before.ndim):
                before = before.repeat(2, k)
            doubt = _mean_size(last - before)
        keep = yield Level(values, np.maximum(peak(values), peak(last)), _mean_size, doubt)
        batch, before, count = batch.take(keep), last[keep], 2 * count


def _mean_size(values: Array) -> Array:
    return np.abs(values).reshape(len(values), -1).mean(axis=1)


def _tabulated(flux: SlotFunction, states: Array) -> Array:
    """Return each sample's flux at its own row of the states."""
    if isinstance(flux, KnownFunction):
        return (flux.at(u=states.ravel()) + 0 * states.ravel()).reshape(states.shape)
    return np.array([flux.take(np.array([i])).at(u=u)[0] + 0 * u for i, u in enumerate(states)])


class _Cells:
    """Cell averages with ghost cells, and each sample's flux tabulated over its values.

    `place` is u in units of the table's steps, from 1 up, so its whole part is the table's entry.
    Along each axis the flux is split as f = f⁺ + f⁻, which rise and fall (Engquist and Osher).
    """

    def __init__(self, batch: ProblemBatch, count: int, dtype: Any) -> None:
        space, rank = batch.problem.space, batch.problem.dimension
        fine = batch["initial"].on(**{axis.name: midpoints(axis, 4 * count) for axis in space})
        fine = np.broadcast_to(fine, (batch.count, *[4 * count] * rank))
        u: Any = fine
        axes, entries = tuple(range(1, rank + 1)), min(max(2 * count, 512), 4096)
        for k in axes:
            u = sum(u[(slice(None),) * k + (slice(j, None, 4),)] for j in range(4)) / 4
        self.low = fine.min(axes, keepdims=True)
        narrowest = 1e-10 * abs(self.low) + 1e-290  # Rounding would spoil a finer table's slopes.
        self.unit = np.maximum(fine.max(axes, keepdims=True) - self.low, narrowest) / entries
        ghosts = [(0, 0)] + [(GHOSTS, GHOSTS)] * rank
        self.place: Array = np.pad(1 + (u - self.low) / self.unit, ghosts, "wrap").astype(
            dtype, "C"
        )
        self.first = np.arange(batch.count).repeat(self.place[0].size) * (entries + 2)
        states = self.low.reshape(-1, 1) + self.unit.reshape(-1, 1) * np.arange(entries + 1)
        self.tables, self.speeds, self.time, self.axes = [], np.zeros(1), 0.0, axes
        self.zeros = np.zeros_like(self.place).ravel()  # NumPy is slow to compare with a number.
        for flux, axis in zip(fluxes(batch), space, strict=True):
            speeds = np.diff(_tabulated(flux, states)) / self.unit.reshape(-1, 1)
            speeds *= count / axis.length  # In cells for a unit of time.
            self.speeds = np.maximum(self.speeds, np.abs(speeds))
            parts: dict[int, tuple[Array, Array]] = {}
            for sign in (1, -1):
                slopes = np.pad((sign * speeds).clip(min=0), ((0, 0), (1, 1)), "edge")
                offsets = slopes.cumsum(axis=1) - slopes * np.arange(1, entries + 3)
                if slopes.any():
                    parts[sign] = offsets.ravel().astype(dtype), slopes.ravel().astype(dtype)
            self.tables.append(parts)

    def pace(self) -> float:
        """Return the steps in a unit of time that the fastest wave between the values needs."""
        u, ends = self._inner().reshape(len(self.place), -1), 2 + np.arange(self.speeds.shape[-1])
        present = (ends >= u.min(axis=1)[:, None]) & (ends - 1 <= u.max(axis=1)[:, None])
        return self.speeds.max(where=present, initial=0) / COURANT

    def until(self, time: float) -> Array:
        """Advance axis by axis and return the averages. The order alternates, for order two."""
        while (left := time - self.time) > 0:
            steps = max(math.ceil(left * self.pace()), 1)
            for _ in range(min(steps, RUN)):
                for k in self.axes:
                    self._sweep(k, left / steps)
                self.axes = self.axes[::-1]
            self.time = time - left * max(1 - RUN / steps, 0)
        return self.low + self.unit * (self._inner() - 1)

    def _inner(self) -> Array:
        return self.place[(slice(None), *[slice(GHOSTS, -GHOSTS)] * len(self.axes))]

    @np.errstate(divide="ignore", invalid="ignore")  # Where u is level, `fmax` drops the NaN.
    def _sweep(self, k: int, size: float) -> None:
        """Take Sweby's step along axis k: upwind, plus a limited Lax–Wendroff correction.

        With d = Δt/h·Δf± across a face, the correction is d·(1 − |d/Δu|)/2. The array is flattened,
        so what passes from one row to the next reaches only ghost cells.
        """
        for x in (self.place.swapaxes(0, axis) for axis in self.axes):
            x[:GHOSTS], x[-GHOSTS:] = x[-2 * GHOSTS : -GHOSTS], x[GHOSTS : 2 * GHOSTS]
        u, s = self.place.ravel(), self.place.strides[k] // self.place.itemsize
        entry, gaps, zeros = u.astype(np.intp), u[s:] - u[:-s], self.zeros
        if len(self.place) > 1:
            entry += self.first
        changes = []
        for sign, (offsets, slopes) in self.tables[k - 1].items():
            flux = slopes.take(entry, mode="wrap")
            flux *= u
            flux += offsets.take(entry, mode="wrap")
            flux *= size
            rise = flux[s:] - flux[:-s]
            excess = np.fmax(1 - np.abs(rise / gaps), zeros[s:])
            excess *= rise
            # Minmod: steeper limiters can settle on the wrong shock when the flux is not convex.
            left, right = excess[:-s], excess[s:]
            limited = np.minimum(np.maximum(left, right), zeros[2 * s :])
            np.maximum(np.minimum(left, right), limited, out=limited)
            limited *= sign / 2
            limited += flux[s:-s]
            changes.append(limited[s:-s] - (limited[: -2 * s] if sign > 0 else limited[2 * s :]))
        for change in changes:
            u[2 * s : -2 * s] -= change
