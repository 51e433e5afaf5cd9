"""Burgers with one layer of exponentials that all outputs share: mild viscosities."""

import math

import numpy as np

from branchwork.circuits.gadgets import UNIT, exp_within, square_error
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct.burgers.flow import Flow
from branchwork.construct.burgers.proved import Made, inner_cells, is_covered, plan
from branchwork.construct.burgers.quadrature import Window, fewest_cells
from branchwork.construct.design import Construction, Design, Request
from branchwork.construct.planning import Purse, quotient_for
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


def branch(flow: Flow, request: Request, purse: Purse, p: int, times: Array) -> Made:
    allowed = min(purse.allowance("discretisation"), flow.reach)
    cells = inner_cells(flow, request) or fewest_cells(flow, 0.99 * allowed)
    windows = [Window.within(one, flow.period / cells, 0.01 * allowed) for one in flow.at(times)]
    error, half = max(x.error for x in windows), max(x.half for x in windows)
    purse.spend("discretisation", error)

    bound = flow.reach + abs(flow.mean - flow.centre) + error
    # No |ξ − u| in the sums exceeds the leverage.
    leverage = max((x.length + flow.period) / x.flow.time for x in windows) + 2 * bound
    rounding = 4 * flow.rounding(cells, flow.period * (1 + 2 * half / cells))
    allowed = purse.allowance("gadgets")
    if request.levels:
        exp = exp_within(square_error(request.levels) * math.exp(flow.depth), flow.depth)
    else:
        exp = exp_within(min(allowed / 2 / (leverage + allowed), 0.1), flow.depth + rounding)
    relative = (1 + exp.relative_error(flow.depth + rounding)) * math.exp(min(rounding, 1)) - 1
    summed = leverage * relative / (1 - relative) if relative < 1 else math.inf
    summed += 8 * (cells + 2 * half) * UNIT * leverage
    least = math.exp(-flow.depth) * max(1 - relative, UNIT)
    quotient = quotient_for(request, least, 1 + 1e-6, bound + summed, allowed - summed)
    purse.spend("gadgets", summed + quotient.error)

    def all_kernels() -> Array:
        return np.stack([kernels(x, p, cells) for x in windows], axis=2).reshape(2, -1, cells)

    def nodal(readings: Wire) -> Wire:
        z = flow.centred_increments(readings, cells).cumsum() / (-2 * flow.viscosity)
        sums = Deferred((2, flow.kept(p) * len(times), cells), all_kernels) @ exp(z - z.max())
        return quotient(sums[1], sums[0]) + flow.mean

    return nodal, {"inner_cells": cells, "exp_weights": exp.size, "levels": quotient.levels}


def design(request: Request) -> Design:
    return plan(request, branch, SPLITS, centred=True)


CONSTRUCTION = Construction("shared-exp", is_covered, design)
