"""Periodic Burgers in 2D, and in 1D over a span of time: the heat kernel acts axis by axis."""

import math
from functools import partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct.burgers import kernel
from branchwork.construct.burgers.case import BurgersCase, from_initial, is_forced
from branchwork.construct.burgers.estimated.means import HeatWindows, SharedWeights, Softmax
from branchwork.construct.burgers.estimated.schemes import BurgersScheme, SchemeBranch
from branchwork.construct.burgers.potentials import CellGrid, exponent, increments
from branchwork.construct.burgers.proved.flow import depth_of
from branchwork.construct.design import Unsuitable
from branchwork.construct.planning.planner import Readings
from branchwork.construct.scans import ProductScan
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem


def applies(dimension: int, problem: Problem) -> bool:
    """Tell whether it is unforced and periodic in this dimension: in 1D, over a span of time."""
    return (
        from_initial(problem)
        and problem.dimension == dimension
        and (dimension == 2 or isinstance(problem.time, tuple))
        and all(axis.periodic for axis in problem.space)
        and not is_forced(problem)
    )


def _means(case: BurgersCase) -> Array:
    means = [bounds.mean for bounds in case.inputs.values()]
    if None in means:
        raise Unsuitable("it needs a fixed mean. Give the Input a `mean`")
    return np.array(means)


def _speeds(case: BurgersCase) -> Array:
    """The largest distance of each component from its mean."""
    return case.reaches + abs(_means(case) - case.centres)


def _kernels(case: BurgersCase, axis: int, grid: CellGrid) -> tuple[Deferred, Deferred, Deferred]:
    """(times, places, nodes): the weights of level cells, of hats, and of the hats' slopes."""
    times, length = case.times[:, None, None], grid.axis.length
    width = np.sqrt(4 * case.viscosity * times)

    def offsets() -> Array:
        return grid.edges[1:] - case.places[axis].nodes[:, None] + _means(case)[axis] * times

    shape = len(times), case.shape[axis], grid.cells
    level = Deferred(shape, lambda: kernel.over_cells(offsets() + grid.step / 2, length, width))
    hats = Deferred(shape, lambda: kernel.over_hats(offsets(), length, width))
    return level, hats, Deferred(shape, lambda: kernel.slopes(level.value, length, case.viscosity))


def _summed(v: Wire, *weights: Deferred) -> Wire:
    if len(weights) == 1:
        return rec.einsum("kpi,i->pk", weights[0], v).reshape(-1)
    partly = rec.einsum("kpi,ij->kpj", weights[0], v)
    return rec.einsum("kqj,kpj->pqk", weights[1], partly).reshape(-1)


def shared(case: BurgersCase, n: int, levels: int, paper: bool = False) -> SchemeBranch:
    """Return the branch in which all outputs share the weights v₀ on n cells along an axis.

    v₀ is bilinear between the nodes, except in the `paper`'s denominator, where it is level.
    """
    means, kappa, cells = _means(case), case.viscosity, case.cells(n)
    grids = list(map(CellGrid, case.space, cells))
    lengths = np.array([axis.length for axis in case.space])
    depths = depth_of(lengths, case.reaches, means - case.centres, kappa)
    if paper:
        steps = _speeds(case) * [grid.step for grid in grids] / (2 * kappa)
        scans = list(map(ProductScan, cells, steps, steps, depths))
        gadgets = SharedWeights.linearised(case, scans, levels)
    else:
        gadgets = SharedWeights.exponential(case, sum(depths), levels)

    def nodal(readings: Readings) -> Wire:
        changes = increments(case, readings, grids, 0 * means)
        v = gadgets.weights([x - x.mean()[..., None] for x in changes])
        level, hats, slopes = zip(*(_kernels(case, *x) for x in enumerate(grids)), strict=True)
        below = _summed(v, *(level if paper else hats))
        if len(grids) == 1:
            return gadgets.quotient(_summed(v, *slopes), below) + means[0]
        above = [_summed(v, slopes[0], hats[1]), _summed(v, hats[0], slopes[1])]
        return gadgets.quotient(rec.stack(above, 1), below[:, None]) + means

    return SchemeBranch(nodal, gadgets.error, {"inner_cells": math.prod(cells)})


def windowed(case: BurgersCase, n: int, levels: int) -> SchemeBranch:
    """Return the branch in which each output takes the trapezoid rule over its own window.

    It has n cells at the last time, and is as much finer before as the windows are narrower.
    """
    times, cut, windows = case.times, (n + 8.0) ** -2.5, []
    for axis, cells in enumerate(case.cells(n)):
        radii = HeatWindows.radii(case, axis, times, cut)
        gaps = case.space[axis].length / cells * radii / radii[-1]
        windows.append(HeatWindows.of(case, axis, times, gaps, cut, min(len(times), 3)))
    every, widths = np.arange(len(times)), [one.width for one in windows]
    softmax = Softmax(math.prod(widths), max(one.fastest(every) for one in windows), levels)

    def rows(axis: int) -> Deferred:
        """For each output, its row in the tables of one axis."""

        def make() -> Array:
            index = np.indices(case.shape, np.int32)
            return index[axis] * len(times) + index[-1]

        return Deferred((case.outputs,), make)

    def nodal(readings: Readings) -> Wire:
        z = exponent(increments(case, readings, [one.grid for one in windows], case.centres))
        tables = [one.tables(x.nodes, every) for one, x in zip(windows, case.places, strict=True)]
        if len(windows) == 1:
            nodes, heat, speeds = tables[0]
            return softmax.mean(z[nodes] + heat, speeds) + case.centres[0]
        (i, heat_x, xi), (j, heat_y, eta) = ([x[rows(k)] for x in tables[k]] for k in (0, 1))
        z = z.reshape(-1)[i[:, :, None] * z.shape[1] + j[:, None]]
        z = z + (heat_x[:, :, None] + heat_y[:, None])
        weights = softmax.weights(z.reshape(case.outputs, -1)).reshape(-1, *widths)
        across, up = weights.sum(2), weights.sum(1)
        above = [rec.einsum("pq,pq->p", across, xi), rec.einsum("pq,pq->p", up, eta)]
        return softmax.quotient(rec.stack(above, 1), across.sum()[:, None]) + case.centres

    return SchemeBranch(nodal, softmax.error, {"window": softmax.terms})


def _least_shared(case: BurgersCase) -> int:
    return math.floor(case.cells_to_resolve(_speeds(case).max()) * 1.1) + 3


def _start_paper(case: BurgersCase) -> int:
    """Where the factors' drift is below 1."""
    return max(16, _least_shared(case) ** 2 // 2)


def _start_windowed(case: BurgersCase) -> int:
    longest = max(axis.length for axis in case.space)
    return math.ceil(longest / math.sqrt(2 * case.viscosity * case.times[-1]) + 4)


SHARED = BurgersScheme("shared-exp", shared, 2, _least_shared, lambda x: max(16, _least_shared(x)))
BILINEAR = BurgersScheme("bilinear", shared, 2, SHARED.least, SHARED.start)
WINDOWED = BurgersScheme("windowed", windowed, 2, lambda _: 2, _start_windowed, doublings=3)
PAPER = partial(shared, paper=True)
RATIONAL = BurgersScheme("rational", PAPER, 1, _least_shared, _start_paper, 2, paper=True)
CONSTRUCTIONS = (
    *(one.construction(partial(applies, 1)) for one in (SHARED, WINDOWED, RATIONAL)),
    *(one.construction(partial(applies, 2)) for one in (BILINEAR, WINDOWED, RATIONAL)),
)
