"""Periodic Burgers as a rational function of the readings (Theorems 2.5, 4.1 and 4.3).

Each exponential is replaced by its linearisation, so the error is of first order. The running
products of those factors come from product gadgets or, where they span too much, from logarithms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import (
    MOST_LEVELS,
    SLACK,
    UNIT,
    Quotient,
    exp_within,
    square_error,
)
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct.burgers import kernel
from branchwork.construct.burgers.proved.design import NodalBranch, construction
from branchwork.construct.burgers.proved.flow import PeriodicFlow
from branchwork.construct.design import OutOfReach
from branchwork.construct.planning.planner import Planner, fewest
from branchwork.construct.scans import ProductScan, hinged
from branchwork.numerics.arrays import Array

SPLITS = [{"trunk": 0.5, "discretisation": 1, "gadgets": 0.02}]
MOST_LOG_CELLS = 2**12  # of the broken line for a logarithm


class RunningProducts(NamedTuple):
    """A network from the factors to 1 and their running products, all times one common scale.

    The scaled products lie between `low` and `high`, and each has a relative `error` at most.
    """

    network: Callable[[Wire], Wire]
    low: float
    high: float
    error: float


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
        steepest = length / self.cells * length / width**2  # change in ln(kernel) over a cell
        by_kernel = self.gain * math.expm1(min(steepest + 3 * weights, 700))
        lever = min(by_cell, by_range, by_kernel) + self.ratio
        return (lever * relative + 2 * self.ratio * weights) / (1 - relative - weights)

    @property
    def rounding(self) -> float:
        """The relative error that rounding in the factors and the sums gives a running product."""
        rounding = self.flow.rounding(self.cells, self.flow.line.length) / (1 - self.step)
        return 4 * rounding + 4 * self.cells * UNIT

    def by_scan(self, levels: int) -> RunningProducts:
        """Return the products as the paper forms them, by product gadgets."""
        scan = self.scan
        return RunningProducts(
            lambda factors: rec.concatenate([np.ones(1), scan(factors, levels)]),
            scan.smallest(self.cells),
            scan.largest(self.cells),
            math.expm1(min(scan.error(levels) + self.rounding, 1)),
        )

    def by_logarithms(self, levels: int) -> RunningProducts:
        """Return the products over the largest of them, as exponentials of summed logarithms.

        Both gadgets aim at the relative error that these levels leave in the smallest product.
        """
        depth = self.flow.depth + self.deficit
        aim = min(4 * square_error(levels) * math.exp(depth), 0.01)
        reach = self.step * (1 + (1 - self.step) / 16)  # with room for rounding, and still below 1
        chords = self.cells * (reach / (1 - reach)) ** 2 / 2
        pieces = min(math.ceil(math.sqrt(chords / aim)), MOST_LOG_CELLS)
        rounding = self.cells * (8 * pieces * reach + 64) * UNIT / (1 - reach)
        summed = chords / pieces**2 + rounding + 2 * self.rounding
        exp = exp_within(aim, depth + min(2 * summed, 1))

        def network(factors: Wire) -> Wire:
            logarithms = hinged("log", np.log, 1 + np.linspace(-reach, reach, pieces + 1), factors)
            sums = rec.pad(logarithms.cumsum(), 1, 0)
            return exp(sums - sums.max())

        error = math.expm1(min(summed + exp.relative_error(depth + min(2 * summed, 1)), 1))
        return RunningProducts(network, math.exp(-depth) * (1 - error), 1 + error, error)

    def divided(self, products: RunningProducts, levels: int) -> tuple[Quotient, float]:
        """Return the quotient that follows these products, and the error of all the gadgets."""
        moved = self.moved(products.error) if products.error < 1 - 1 / SLACK else math.inf
        ranges = max(products.low, 0) / SLACK, SLACK * products.high
        quotient = Quotient.at(*ranges, self.ratio + moved, levels)
        return quotient, moved + quotient.error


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

    def error(form: Callable[[int], RunningProducts], levels: int = MOST_LEVELS) -> float:
        return factors.divided(form(levels), levels)[1] if factors.deficit <= 20 else math.inf

    form, details = factors.by_scan, dict[str, Any]()
    if error(form) > planner.allowance("gadgets") and error(factors.by_logarithms) < error(form):
        form, details = factors.by_logarithms, {"products": "formed by logarithms"}
    if error(form) == math.inf and factors.deficit > 1:
        raise OutOfReach(
            f"its linearised factors nearly vanish on {cells} cells. It needs more, "
            f"m = {enough_cells(flow)} or so"
        )
    if error(form) == math.inf:
        raise OutOfReach(
            f"its products span a factor exp({flow.depth + factors.deficit:.0f}), which "
            'gadgets cannot resolve in float64. It needs a larger viscosity; "windowed" takes any'
        )
    levels = planner.choose_levels(partial(error, form))
    products = form(levels)
    quotient = factors.divided(products, levels)[0]

    def nodal(readings: Wire) -> Wire:
        linearised = 1 - flow.centred_increments(readings, cells)[:-1] / (2 * flow.viscosity)
        weights = Deferred((2, p, cells), lambda: kernels(flow, p, cells))
        sums = weights @ products.network(linearised)
        return quotient(sums[1], sums[0]) + flow.mean

    return nodal, {"inner_cells": cells, "levels": levels} | details


def enough_cells(flow: PeriodicFlow) -> int:
    """Return the fewest cells on which the products are within a factor e of the exponentials."""
    return fewest(lambda n: LinearisedFactors(flow, n).deficit, 1, 2)


def refinement(flow: PeriodicFlow) -> int:
    """Return the power of 2 that takes a sweep's 24 cells past `enough_cells`."""
    return 2 ** (enough_cells(flow) // 24).bit_length()


CONSTRUCTION = construction("rational", branch, SPLITS, refinement, tied=capped_error)
