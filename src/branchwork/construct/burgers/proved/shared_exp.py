"""Burgers with one layer of exponentials that all outputs share: mild viscosities."""

import math

import numpy as np

from branchwork.circuits.gadgets import UNIT, Exp, Quotient, exp_within, square_error
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct.burgers.proved.design import NodalBranch, construction, inner_cells
from branchwork.construct.burgers.proved.flow import PeriodicFlow
from branchwork.construct.burgers.proved.quadrature import TrapezoidWindow, fewest_cells
from branchwork.construct.planning.planner import Planner
from branchwork.numerics.arrays import Array

SPLITS = [{"trunk": 1, "discretisation": a, "gadgets": 0.1} for a in (0.6, 0.3, 1)]
ANY_ERROR = 100  # times the input's range: a bound that is finite, and no more


def kernels(window: TrapezoidWindow, p: int, cells: int) -> Array:
    """Return the heat kernel round each output, and that times ξ − mean: (2, outputs, cells)."""
    flow, length = window.flow, window.flow.period
    offsets = np.arange(flow.kept(p))[:, None] / p - np.arange(1, cells + 1) / cells
    offsets = (offsets * length - flow.mean * flow.time + length / 2) % length - length / 2
    farthest = window.length / 2 + window.step + abs(flow.mean - flow.centre) * flow.time
    images = math.ceil(farthest / length - 0.5)
    nearest, total = (offsets**2).min(axis=1, keepdims=True), np.zeros((2, *offsets.shape))
    for image in range(-images, images + 1):
        distance = offsets + image * length
        kernel = np.exp((nearest - distance**2) / (4 * flow.viscosity * flow.time))
        total += [kernel, kernel * distance / flow.time]
    return total / total[0].sum(axis=1, keepdims=True)


def _largest_ratio(flow: PeriodicFlow, error: float) -> float:
    """A bound on |u − mean|, if u errs by `error`."""
    return flow.reach + abs(flow.mean - flow.centre) + error


def leverage(windows: list[TrapezoidWindow], error: float) -> float:
    """Return a bound on |ξ − u| in the kernels of these windows, if u errs by `error`."""
    pairs = ((window.flow, window.length) for window in windows)
    return max((length + x.period) / x.time + 2 * _largest_ratio(x, error) for x, length in pairs)


def gadgets(
    planner: Planner, windows: list[TrapezoidWindow], depth: float, error: float, stages: int = 1
) -> tuple[Exp, Quotient]:
    """Spend the gadgets' part, and return the gadgets for exponents with the range `depth`.

    The means err by `error` before the gadgets, and are summed in one stage for each axis.
    """
    lever, allowed = leverage(windows, error), planner.allowance("gadgets")
    cells = max(round(x.flow.period / x.step) for x in windows)
    rounding = 4 * stages * max(x.flow.rounding(cells, x.flow.period + x.length) for x in windows)
    if levels := planner.request.levels:
        exp = exp_within(square_error(levels) * math.exp(depth), depth)
    else:
        exp = exp_within(min(allowed / 2 / (lever + allowed), 0.1), depth + rounding)
    relative = (1 + exp.relative_error(depth + rounding)) * math.exp(min(rounding, 1)) - 1
    summed = lever * relative / (1 - relative) if relative < 1 else math.inf
    summed += 8 * stages * (cells + 2 * max(x.half for x in windows)) * UNIT * lever
    least = math.exp(-depth) * max(1 - relative, UNIT)
    bound = max(_largest_ratio(x.flow, error) for x in windows)
    quotient = planner.quotient(least, 1 + 1e-6, bound + summed, allowed - summed)
    planner.spend("gadgets", summed + quotient.error)
    return exp, quotient


def branch(flow: PeriodicFlow, planner: Planner, p: int, times: Array) -> NodalBranch:
    """Spend the remaining parts, and return the means at p nodes and all times with the details."""
    allowed = min(planner.allowance("discretisation"), flow.reach)
    cells = inner_cells(flow, planner, 0.99 * allowed)
    windows = [TrapezoidWindow.within(x, x.period / cells, 0.01 * allowed) for x in flow.at(times)]
    planner.spend("discretisation", error := max(x.error for x in windows))
    exp, quotient = gadgets(planner, windows, flow.depth, error)

    def all_kernels() -> Array:
        return np.stack([kernels(x, p, cells) for x in windows], axis=2).reshape(2, -1, cells)

    def nodal(readings: Wire) -> Wire:
        z = flow.centred_increments(readings, cells).cumsum() / (-2 * flow.viscosity)
        sums = Deferred((2, flow.kept(p) * len(times), cells), all_kernels) @ exp(z - z.max())
        return quotient(sums[1], sums[0]) + flow.mean

    own = cells // (1 + flow.mirrored)  # The cells of a mirror image are not counted.
    return nodal, {"inner_cells": own, "exp_weights": exp.size, "levels": quotient.levels}


def refinement(flow: PeriodicFlow) -> int:
    """Return the power of 2 that takes a sweep's 8 inner cells to a finite bound."""
    least = fewest_cells(flow, ANY_ERROR * flow.reach) // (1 + flow.mirrored)
    return 2 ** ((least - 1) // 8).bit_length() if flow.inputs.interpolant else 1


CONSTRUCTION = construction("shared-exp", branch, SPLITS, refinement)
