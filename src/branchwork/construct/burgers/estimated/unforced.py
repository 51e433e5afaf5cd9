"""Periodic Burgers in 2D, and in 1D over a span of time: the heat kernel acts axis by axis."""

import math
from functools import partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct.burgers import kernel
from branchwork.construct.burgers.estimated.frame import (
    Branch,
    Frame,
    Readings,
    from_initial,
    is_forced,
)
from branchwork.construct.burgers.estimated.schemes import Scheme
from branchwork.construct.burgers.potentials import Grid, exponent, legs
from branchwork.construct.burgers.proved.flow import depth_of
from branchwork.construct.burgers.proved.means import Shared, Softmax, Windows, mean_speed
from branchwork.construct.design import Unsuitable
from branchwork.construct.scans import Scan
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem


def applies(dimension: int, problem: Problem) -> bool:
    return (
        from_initial(problem)
        and problem.dimension == dimension
        and (dimension == 2 or isinstance(problem.time, tuple))
        and all(axis.periodic for axis in problem.space)
        and not is_forced(problem)
    )


def _means(frame: Frame) -> Array:
    means = [found.mean for found in frame.inputs.values()]
    if None in means:
        raise Unsuitable("it needs a fixed mean. Give the Input a `mean`")
    return np.array(means)


def _speeds(frame: Frame) -> Array:
    """The largest distance of each component from its mean."""
    return frame.reaches + abs(_means(frame) - frame.centres)


def _kernels(frame: Frame, axis: int, grid: Grid) -> tuple[Deferred, Deferred, Deferred]:
    """(times, places, nodes): the weights of level cells, of hats, and of the hats' slopes."""
    times, length = frame.times[:, None, None], grid.axis.length
    width = np.sqrt(4 * frame.viscosity * times)

    def offsets() -> Array:
        return grid.edges[1:] - frame.places[axis].nodes[:, None] + _means(frame)[axis] * times

    shape = len(times), frame.shape[axis], grid.cells
    level = Deferred(shape, lambda: kernel.over_cells(offsets() + grid.step / 2, length, width))
    hats = Deferred(shape, lambda: kernel.over_hats(offsets(), length, width))
    return level, hats, Deferred(shape, lambda: kernel.slopes(level.value, length, frame.viscosity))


def _summed(v: Wire, *weights: Deferred) -> Wire:
    if len(weights) == 1:
        return rec.einsum("kpi,i->pk", weights[0], v).reshape(-1)
    partly = rec.einsum("kpi,ij->kpj", weights[0], v)
    return rec.einsum("kqj,kpj->pqk", weights[1], partly).reshape(-1)


def shared(frame: Frame, n: int, levels: int, paper: bool = False) -> Branch:
    """v₀ is bilinear between the nodes, except in the paper's denominator, where it is level."""
    grids = [Grid(axis, cells) for axis, cells in zip(frame.space, frame.cells(n), strict=True)]
    means, kappa = _means(frame), frame.viscosity
    depths = [
        depth_of(axis.length, reach, offset, kappa)
        for axis, reach, offset in zip(
            frame.space, frame.reaches, means - frame.centres, strict=True
        )
    ]
    if paper:
        steps = _speeds(frame) * [grid.step for grid in grids] / (2 * kappa)
        scans = [Scan(g.cells, s, s, z) for g, s, z in zip(grids, steps, depths, strict=True)]
        gadgets = Shared.linearised(frame, scans, levels)
    else:
        gadgets = Shared.exponential(frame, sum(depths), levels)

    def nodal(readings: Readings) -> Wire:
        changes = legs(frame, readings, grids, 0 * means)
        v = gadgets.weights([leg - leg.mean()[..., None] for leg in changes])
        level, hats, slopes = zip(*(_kernels(frame, *x) for x in enumerate(grids)), strict=True)
        below = _summed(v, *(level if paper else hats))
        if len(grids) == 1:
            return gadgets.quotient(_summed(v, *slopes), below) + means[0]
        above = [_summed(v, slopes[0], hats[1]), _summed(v, hats[0], slopes[1])]
        return gadgets.quotient(rec.stack(above, 1), below[:, None]) + means

    return Branch(nodal, gadgets.error, {"inner_cells": math.prod(grid.cells for grid in grids)})


def windowed(frame: Frame, n: int, levels: int) -> Branch:
    """The trapezoid rule with n cells at the last time, and as much finer as the windows shrink."""
    times, cut, windows = frame.times, (n + 8.0) ** -2.5, []
    for axis, cells in enumerate(frame.cells(n)):
        radii = Windows.radii(frame, axis, times, cut)
        gaps = frame.space[axis].length / cells * radii / radii[-1]
        windows.append(Windows.of(frame, axis, times, gaps, cut, min(len(times), 3)))
    every, widths = np.arange(len(times)), [one.width for one in windows]
    softmax = Softmax(math.prod(widths), max(one.fastest(every) for one in windows), levels)

    def rows(axis: int) -> Deferred:
        """For each output, its row in the tables of one axis."""

        def make() -> Array:
            index = np.indices(frame.shape, np.int32)
            return index[axis] * len(times) + index[-1]

        return Deferred((frame.outputs,), make)

    def nodal(readings: Readings) -> Wire:
        z = exponent(legs(frame, readings, [one.grid for one in windows], frame.centres))
        tables = [one.tables(x.nodes, every) for one, x in zip(windows, frame.places, strict=True)]
        if len(windows) == 1:
            nodes, heat, speeds = tables[0]
            return mean_speed(softmax, z[nodes] + heat, speeds) + frame.centres[0]
        (i, heat_x, xi), (j, heat_y, eta) = ([x[rows(k)] for x in tables[k]] for k in (0, 1))
        z = z.reshape(-1)[i[:, :, None] * z.shape[1] + j[:, None]]
        z = z + (heat_x[:, :, None] + heat_y[:, None])
        weights = softmax.weights(z.reshape(frame.outputs, -1)).reshape(-1, *widths)
        across, up = weights.sum(2), weights.sum(1)
        above = [rec.einsum("pq,pq->p", across, xi), rec.einsum("pq,pq->p", up, eta)]
        return softmax.quotient(rec.stack(above, 1), across.sum()[:, None]) + frame.centres

    return Branch(nodal, softmax.error, {"window": softmax.terms})


def _least_shared(frame: Frame) -> int:
    return math.floor(frame.cells_to_resolve(_speeds(frame).max()) * 1.1) + 3


def _start_paper(frame: Frame) -> int:
    """Where the factors' drift is below 1."""
    return max(16, _least_shared(frame) ** 2 // 2)


def _start_windowed(frame: Frame) -> int:
    longest = max(axis.length for axis in frame.space)
    return math.ceil(longest / math.sqrt(2 * frame.viscosity * frame.times[-1]) + 4)


SHARED = Scheme("shared-exp", shared, 2, _least_shared, lambda x: max(16, _least_shared(x)))
BILINEAR = Scheme("bilinear", shared, 2, SHARED.least, SHARED.start)
WINDOWED = Scheme("windowed", windowed, 2, lambda _: 2, _start_windowed, rungs=3)
RATIONAL = Scheme("rational", partial(shared, paper=True), 1, _least_shared, _start_paper, 2, True)
CONSTRUCTIONS = (
    *(one.construction(partial(applies, 1)) for one in (SHARED, WINDOWED, RATIONAL)),
    *(one.construction(partial(applies, 2)) for one in (BILINEAR, WINDOWED, RATIONAL)),
)
