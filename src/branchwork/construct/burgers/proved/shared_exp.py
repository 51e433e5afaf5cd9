"""Burgers with one layer of exponentials that all outputs share: mild viscosities."""

import math

import numpy as np

from branchwork.circuits.graph import Deferred, Wire
from branchwork.circuits.relu.gadgets import UNIT, Exp, Quotient, exp_within, square_error
from branchwork.construct import theorems
from branchwork.construct.burgers.proved.design import Made, inner_cells, is_covered, plan
from branchwork.construct.burgers.proved.flow import Flow
from branchwork.construct.burgers.proved.quadrature import Window, fewest_cells
from branchwork.construct.design import Construction, Design, Request
from branchwork.construct.planning.tolerance import ToleranceSplit, quotient_for
from branchwork.numerics.arrays import Array

SPLITS = [{"trunk": 1, "discretisation": a, "gadgets": 0.1} for a in (0.6, 0.3, 1)]


def kernels(window: Window, p: int, cells: int) -> Array:
    """(2, outputs, cells): the heat kernel around each output, and the kernel times ξ − mean."""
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


def _largest_ratio(flow: Flow, error: float) -> float:
    """A bound on |u − mean|, if u errs by `error`."""
    return flow.reach + abs(flow.mean - flow.centre) + error


def leverage(windows: list[Window], error: float) -> float:
    """A bound on |ξ − u| in the kernels of these windows, if u errs by `error`."""
    return max(
        (x.length + x.flow.period) / x.flow.time + 2 * _largest_ratio(x.flow, error)
        for x in windows
    )


def gadgets(
    request: Request,
    purse: ToleranceSplit,
    windows: list[Window],
    depth: float,
    error: float,
    stages: int = 1,
) -> tuple[Exp, Quotient]:
    """Those for exponents with the range `depth`, whose error is spent from the purse.

    The means err by `error` before the gadgets, and are summed in one stage for each axis.
    """
    lever, allowed = leverage(windows, error), purse.allowance("gadgets")
    cells = max(round(x.flow.period / x.step) for x in windows)
    rounding = 4 * stages * max(x.flow.rounding(cells, x.flow.period + x.length) for x in windows)
    if request.levels:
        exp = exp_within(square_error(request.levels) * math.exp(depth), depth)
    else:
        exp = exp_within(min(allowed / 2 / (lever + allowed), 0.1), depth + rounding)
    relative = (1 + exp.relative_error(depth + rounding)) * math.exp(min(rounding, 1)) - 1
    summed = lever * relative / (1 - relative) if relative < 1 else math.inf
    summed += 8 * stages * (cells + 2 * max(x.half for x in windows)) * UNIT * lever
    least = math.exp(-depth) * max(1 - relative, UNIT)
    bound = max(_largest_ratio(x.flow, error) for x in windows)
    quotient = quotient_for(request, least, 1 + 1e-6, bound + summed, allowed - summed)
    purse.spend("gadgets", summed + quotient.error)
    return exp, quotient


def branch(flow: Flow, request: Request, purse: ToleranceSplit, p: int, times: Array) -> Made:
    allowed = min(purse.allowance("discretisation"), flow.reach)
    cells = inner_cells(flow, request) or fewest_cells(flow, 0.99 * allowed)
    windows = [Window.within(one, flow.period / cells, 0.01 * allowed) for one in flow.at(times)]
    purse.spend("discretisation", error := max(x.error for x in windows))
    exp, quotient = gadgets(request, purse, windows, flow.depth, error)

    def all_kernels() -> Array:
        return np.stack([kernels(x, p, cells) for x in windows], axis=2).reshape(2, -1, cells)

    def nodal(readings: Wire) -> Wire:
        z = flow.centred_increments(readings, cells).cumsum() / (-2 * flow.viscosity)
        sums = Deferred((2, flow.kept(p) * len(times), cells), all_kernels) @ exp(z - z.max())
        return quotient(sums[1], sums[0]) + flow.mean

    return nodal, {"inner_cells": cells, "exp_weights": exp.size, "levels": quotient.levels}


def design(request: Request) -> Design:
    return plan(request, branch, SPLITS, centred=True)


CONSTRUCTION = Construction("shared-exp", is_covered, design, theorem=theorems.burgers)
