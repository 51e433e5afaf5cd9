"""The estimated errors of the grid, the time steps and the trunk."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from branchwork.construct.design import OutOfReach, Unsuitable
from branchwork.construct.iterative.discretisation.grid import link_edges
from branchwork.construct.iterative.discretisation.scheme import Diverges
from branchwork.construct.iterative.runs import SchemeRuns
from branchwork.construct.iterative.sensors import within_steps
from branchwork.construct.planning.estimation import RefinementEstimate, estimate, from_refinement
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along_axes, lagrange_matrix


class GridErrors:
    """The errors of the grid, the time steps and the trunk, as `RefinementEstimate`s.

    Each is a function of one count: cells along an axis, steps, or frames of the output. While it
    is measured, the other count is held at the refinement level next below its own value. `first`
    is the coarsest grid.
    """

    def __init__(self, runs: SchemeRuns, first: int) -> None:
        self.runs, limits = runs, runs.limits
        self._cells = RefinementEstimate(float, first, limits.measured, 1.5 if runs.rough else 2)
        self._steps = RefinementEstimate(float, runs.coarse.steps or 1, limits.measured_steps)
        self._of_grid, self._of_steps = cache(self._grid), cache(self._stepping)
        self._of_hats, self._of_frames = cache(self._hats), cache(self._frames)

    def levels(self, cells: int, steps: int) -> tuple[int, int]:
        """Return the cells and the steps at which the errors of these counts are measured."""
        return self._cells.level(cells), self._steps.level(steps)

    def grid(self, steps: int) -> RefinementEstimate:
        """Return the scheme's error in space, as a function of the cells."""
        return replace(self._cells, measure=partial(self._of_grid, self._steps.level(steps)))

    def stepping(self, cells: int) -> RefinementEstimate:
        """Return the scheme's error in time, as a function of the steps."""
        measure = partial(self._of_steps, self._cells.level(cells))
        return replace(self._steps, measure=measure, derived=partial(within_steps, self.runs))

    def hats(self, cells: int, steps: int) -> RefinementEstimate:
        """Return the trunk's error in space, as a function of its cells.

        A smooth solution needs no finer runs than those that sized the grid.
        """
        level, steps = self.levels(max(cells, self.runs.coarse_cells), steps)
        refinement = replace(self._cells, measure=partial(self._of_hats, steps))
        return refinement if self.runs.rough else replace(refinement, last=level)

    def frames(self, cells: int) -> RefinementEstimate:
        """Return the trunk's error in time, as a function of its intervals."""
        return replace(self._steps, measure=partial(self._of_frames, self._cells.level(cells)))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Where a tolerance is missed because the solution jumps, give that as the reason."""
        try:
            yield
        except OutOfReach:
            last = self._cells.level(self._cells.last)
            steps = self.runs.coarse.steps
            coarse, fine = (self._of_hats(steps, n) for n in (last // 2 or 1, last))
            if not fine >= 0.9 * coarse > 0:
                raise
            raise Unsuitable(
                "finer grids do not lower its error: the solution has a jump, or too thin a layer. "
                "Dirichlet data must agree at corners, and with the initial values unless `time` "
                "starts later than 0"
            ) from None

    def _grid(self, steps: int, cells: int) -> float:
        """Compare with a finer grid: at its nodes, or at the coarse ones if u has kinks."""
        runs = self.runs
        if not len(runs.stencils(cells).free):
            return math.inf
        pair = cells, runs.refined(cells)
        try:
            coarse, fine = (runs.values(n, steps, steps + 1) for n in pair)
        except Diverges:
            if cells >= runs.coarse_cells:
                raise
            return math.inf
        (grid, finer), ratio = (runs.stencils(n).grid for n in pair), pair[1] // cells
        if runs.rough:
            shared = np.s_[::ratio,] * len(grid.shape)
            return from_refinement(coarse[grid.kept], fine[shared][grid.kept], ratio, order=1)
        cubics = (
            lagrange_matrix(a, b.nodes, 3) for a, b in zip(grid.lines, finer.lines, strict=True)
        )
        return from_refinement(along_axes(cubics, coarse, 0), fine, ratio)

    def _stepping(self, cells: int, steps: int) -> float:
        if steps < self.runs.coarse.steps:
            return math.inf
        inside = self.runs.stencils(cells).grid.kept
        coarse, fine = (self.runs.values(cells, n, 2 * steps + 1) for n in (steps, 2 * steps))
        return from_refinement(coarse[inside], fine[inside])

    def _hats(self, steps: int, cells: int) -> float:
        grid = self.runs.stencils(2 * cells).grid
        fine = self.runs.values(2 * cells, steps, steps + 1)
        return estimate(joined(fine, grid.lines)[grid.kept], fine[grid.kept])

    def _frames(self, cells: int, frames: int) -> float:
        grid, steps = self.runs.stencils(cells).grid, max(frames, self.runs.coarse.steps)
        fine = np.moveaxis(self.runs.values(cells, 2 * steps, 2 * frames + 1)[grid.kept], 1, 0)
        return estimate(joined(fine, [Line.even(len(fine), 0, 1, False, "linear")]), fine)


def joined(values: Array, lines: Sequence[Line]) -> Array:
    """Interpolate (*nodes, ...) values from every other node to all, by the trunk's simplex hats.

    With z the offset from a node in units of cells, that node's hat is max(0, 1 − max(0, z₁, …) +
    min(0, z₁, …)).
    """
    ends, parts = [], []
    for k, line in enumerate(lines):
        j, x = np.arange(len(line.nodes)), link_edges(line)
        below, above = j - j % 2, j + j % 2
        part = (line.nodes - x[below]) / np.where(j % 2, x[above] - x[below], 1)
        ends.append((below, above % len(j)))
        parts.append(part.reshape(-1, *[1] * (values.ndim - 1 - k)))
    total = np.zeros_like(values)
    for corner in itertools.product((0, 1), repeat=len(lines)):
        z = [part - c for part, c in zip(parts, corner, strict=True)]
        hat = 1 - reduce(np.maximum, z, 0) + reduce(np.minimum, z, 0)
        picks = np.ix_(*(end[c] for end, c in zip(ends, corner, strict=True)))
        total += np.maximum(hat, 0) * values[picks]
    return total
