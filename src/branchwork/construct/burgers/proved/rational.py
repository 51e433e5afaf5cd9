"""Periodic Burgers as a rational function of the readings (Theorems 2.5, 4.1 and 4.3).

Each exponential is replaced by its linearisation, so the error is of first order.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire
from branchwork.circuits.relu.gadgets import MOST_LEVELS, SLACK, UNIT, Quotient
from branchwork.construct.burgers import kernel
from branchwork.construct.burgers.proved.design import NodalBranch, construction
from branchwork.construct.burgers.proved.flow import PeriodicFlow
from branchwork.construct.design import OutOfReach
from branchwork.construct.planning.planner import Planner, fewest
from branchwork.construct.scans import ProductScan
from branchwork.numerics.arrays import Array

SPLITS = [{"trunk": 0.5, "discretisation": 1, "gadgets": 0.02}]


@dataclass(frozen=True)
class LinearisedFactors:
    """The factors 1 − ∫(u₀ − mean)/2κ over equal cells, and their running products."""

    flow: PeriodicFlow
    cells: int

    @property
    def speed(self) -> float:
        """M₀, the largest distance of u₀ from its mean."""
        return self.flow.reach + abs(self.flow.mean - self.flow.centre)

    @property
    def step(self) -> float:
        """s, the largest distance of a factor from 1."""
        return self.speed * self.flow.line.length / (self.cells * 2 * self.flow.viscosity)

    @property
    def scan(self) -> ProductScan:
        """The scan that gives the running products."""
        return ProductScan(self.cells, self.step, self.step, self.flow.depth)

    @property
    def deficit(self) -> float:
        """How far the logarithm of a product may fall below that of the exponentials."""
        return ProductScan(self.cells, self.step, self.step).deficit

    @property
    def error(self) -> float:
        """A bound on the error of the rational function in true arithmetic."""
        theta = math.expm1(min(self.step + self.deficit / 2, 1))
        return theta * (2 * self.speed + self.flow.spread) / (1 - theta) if theta < 1 else math.inf

    @property
    def gain(self) -> float:
        """2κ/h, which turns the relative change across a cell into a speed."""
        return self.speed / self.step

    @property
    def ratio(self) -> float:
        """A bound on the rational function, less the mean."""
        return min(self.gain * math.expm1(self.step + self.deficit), self.speed + self.error)

    def moved(self, relative: float) -> float:
        """Return how far u moves with this relative error in the products, and with rounding."""
        flow, length = self.flow, self.flow.line.length
        width = math.sqrt(4 * flow.viscosity * flow.time)
        by_cell = self.gain * (1 + math.exp(self.step + self.deficit))
        by_range = width / flow.time / math.sqrt(math.pi) * math.exp(flow.depth + self.deficit)
        weights = 256 * UNIT * (self.cells * (1 + width / length) + flow.farthest / width)
        moved = (min(by_cell, by_range) + self.ratio) * relative + 2 * self.ratio * weights
        return moved / (1 - relative - weights)

    def scan_error(self, levels: int) -> float:
        """Return the relative error of a running product, with rounding."""
        rounding = self.flow.rounding(self.cells, self.flow.line.length) / (1 - self.step)
        return math.expm1(min(self.scan.error(levels) + 4 * rounding + 4 * self.cells * UNIT, 1))


def kernels(flow: PeriodicFlow, p: int, cells: int) -> Array:
    """Return the (2, p, cells) weights of the running products in denominator and numerator."""
    length, width = flow.line.length, math.sqrt(4 * flow.viscosity * flow.time)
    middles = (np.arange(cells) + 0.5) / cells - np.arange(p)[:, None] / p
    mass = kernel.over_cells(middles * length + flow.mean * flow.time, length, width)
    return np.array([mass, kernel.slopes(mass, length, flow.viscosity)])


def capped_error(flow: PeriodicFlow, cells: int | None = None) -> float:
    """Return the rational function's error, or the range to which the outputs are clipped."""
    return min(LinearisedFactors(flow, cells or len(flow.line.nodes)).error, 2 * flow.reach)


def branch(flow: PeriodicFlow, planner: Planner, p: int, times: Array) -> NodalBranch:
    """Spend the remaining parts, and return the rational function at p nodes with its details."""
    least, cells = math.floor(LinearisedFactors(flow, 1).step) + 2, len(flow.line.nodes)
    if flow.inputs.interpolant:
        cells = planner.choose_grid(partial(capped_error, flow), max(p, least), least=least)
    factors = LinearisedFactors(flow, cells)
    if factors.deficit > 20:
        raise OutOfReach(
            f"its linearised factors nearly vanish on {cells} cells. It needs more, "
            f"m = {fewest(lambda n: LinearisedFactors(flow, n).deficit, 1, least)} or so"
        )

    def gadgets(levels: int) -> tuple[Quotient, float]:
        relative = factors.scan_error(levels)
        moved = factors.moved(relative) if relative < 1 - 1 / SLACK else math.inf
        ranges = factors.scan.smallest(cells) / SLACK, SLACK * factors.scan.largest(cells)
        quotient = Quotient.at(*ranges, factors.ratio + moved, levels)
        return quotient, moved + quotient.error

    if gadgets(MOST_LEVELS)[1] == math.inf:
        raise OutOfReach(
            f"its products span a factor exp({2 * flow.depth + factors.deficit:.0f}), which "
            'gadgets cannot resolve in float64. It needs a larger viscosity; "windowed" takes any'
        )
    levels = planner.choose_levels(lambda n: gadgets(n)[1])
    quotient = gadgets(levels)[0]

    def nodal(readings: Wire) -> Wire:
        linearised = 1 - flow.centred_increments(readings, cells)[:-1] / (2 * flow.viscosity)
        products = rec.concatenate([np.ones(1), factors.scan(linearised, levels)])
        sums = Deferred((2, p, cells), lambda: kernels(flow, p, cells)) @ products
        return quotient(sums[1], sums[0]) + flow.mean

    return nodal, {"inner_cells": cells, "levels": levels}


CONSTRUCTION = construction("rational", branch, SPLITS, tied=capped_error)
