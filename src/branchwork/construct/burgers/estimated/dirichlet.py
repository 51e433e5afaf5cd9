"""Burgers with Dirichlet data (Section 4.2 of the paper), and any fixed forcing.

v solves v_t = κv_xx − Fv/2κ with 2κv_x + u·v = 0 at the ends. That is linear in v₀, so a heat
solver gives the weights of the numerator and the denominator once and for all.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire, wire
from branchwork.construct.burgers.case import BurgersCase, from_initial
from branchwork.construct.burgers.data import cells_to_follow, samples, settling_time
from branchwork.construct.burgers.estimated.means import SharedWeights, Softmax
from branchwork.construct.burgers.estimated.schemes import BurgersScheme, SchemeBranch
from branchwork.construct.burgers.potentials import CellGrid, increments
from branchwork.construct.design import Sweeps, Unsuitable
from branchwork.construct.planning.planner import Readings, fewest
from branchwork.construct.scans import ProductScan, sampled
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet

MOST_WORK = 2**39  # of the heat solver: some seconds
DEEPEST = 300  # the range of ln v that float64 holds with room to spare


def applies(problem: Problem) -> bool:
    """Tell whether the initial value is the only input, and both sides are Dirichlet sides."""
    sides = problem.sides.values()
    return from_initial(problem) and bool(sides) and all(isinstance(x, Dirichlet) for x in sides)


def _speed(case: BurgersCase) -> float:
    return float(abs(case.ranges).max())


def _blocks(case: BurgersCase, cells: int) -> list[Array]:
    """Up to each output, the times between which the data are frozen. They close in on it."""
    varies = any("t" in case.problem.slots[k].variables for k in ("left", "right", "forcing"))
    spans = np.diff(case.times, prepend=0)
    counts = np.ceil(varies * cells / 4 * np.sqrt(spans / case.times[-1])) + 1
    counts = np.maximum(counts, np.ceil(spans * _speed(case) ** 2 / case.viscosity / DEEPEST))
    return [
        end - span * np.linspace(1, 0, int(count) + 1) ** (1 + varies)
        for end, span, count in zip(case.times, spans, counts, strict=True)
    ]


def _propagators(case: BurgersCase, x: Array) -> Iterator[Array]:
    """The map from v₀ to v at each output time, up to a factor.

    Explicit steps with κΔt/h² ≤ 1/6 have no negative weight, so their products keep the far tails.
    The data are averaged over each block of steps.
    """
    slots, kappa, h = case.problem.slots, case.viscosity, x[1] - x[0]
    count = len(x)
    second = np.eye(count, k=1) + np.eye(count, k=-1) - 2 * np.eye(count)
    second[0, 1] = second[-1, -2] = 2
    inner = x[:-1, None] + h * (np.arange(8) + 0.5) / 8
    total, density = np.eye(count), samples(case.problem, "t", count // 2) / case.times[-1]
    for cuts in _blocks(case, count - 1):
        for start, span in zip(cuts, np.diff(cuts), strict=False):
            parts = math.ceil(span * density)
            t = start + span * (np.arange(parts) + 0.5) / parts
            forced = t if "t" in slots["forcing"].variables else t[:1]
            forcing = slots["forcing"](x=inner[..., None], t=forced).mean(axis=(1, 2))
            rates = np.r_[0, forcing.cumsum()] * h / (-2 * kappa)
            rates -= rates.max()
            steps = math.ceil(span * (6 * kappa / h**2 - rates.min()))
            rates[[0, -1]] += np.mean([slots["left"](t=t), -slots["right"](t=t)], axis=1) / h
            step = np.eye(count) + span / steps * (kappa / h**2 * second + np.diag(rates))
            total = np.linalg.matrix_power(step, steps) @ total
            total /= total.max()
        yield total


def kernels(case: BurgersCase, line: Line) -> Array:
    """Return the (2, outputs, nodes) weights of v₀ in denominator and numerator of u − centre."""
    x, kappa, centre = line.nodes, case.viscosity, case.centres[0]
    tilt, weights = np.exp(-centre * (x - x.mean()) / (2 * kappa)), []
    to_places = line.matrix(case.places[0].nodes)
    for time, v in zip(case.times, _propagators(case, x), strict=True):
        flux = -2 * kappa * np.gradient(v, x[1] - x[0], axis=0)
        for end, side in (0, "left"), (-1, "right"):
            flux[end] = case.problem.slots[side](t=time) * v[end]
        pair = np.array([to_places @ v, to_places @ (flux - centre * v)]) * tilt
        weights.append(pair / pair[0].sum(axis=1, keepdims=True))
    return np.stack(weights, axis=2).reshape(2, case.outputs, -1)


def _heat_line(case: BurgersCase, cells: int) -> Line:
    """The heat solver's nodes, if it can afford them."""
    if (depth := case.cells_to_resolve(_speed(case))) > DEEPEST:
        raise Unsuitable(f"it needs a viscosity above {case.viscosity * depth / DEEPEST:.2g}")
    return Line.even(cells + 1, *case.space[0][1:], "linear")


def _work(case: BurgersCase, cells: int) -> int:
    return 40 * cells**3 * sum(len(cuts) - 1 for cuts in _blocks(case, cells))


def shared(case: BurgersCase, n: int, levels: int, paper: bool = False) -> SchemeBranch:
    """Return the branch in which all outputs share the exponentials on n cells.

    The `paper`'s linearised factors err as 1/n, so its heat solver needs only some √n cells.
    """
    grid, depth = CellGrid(case.space[0], n), case.cells_to_resolve(case.reach)
    cells = min(n, math.ceil(math.sqrt(4 * n * _start(case)))) if paper else n
    line = _heat_line(case, cells)
    if paper:
        scan = ProductScan(n + 1, depth / n, depth / n, depth)
        gadgets = SharedWeights.linearised(case, [scan], levels)
    else:
        gadgets = SharedWeights.exponential(case, depth, levels)

    def nodal(readings: Readings) -> Wire:
        v = gadgets.weights([rec.pad(increments(case, readings, [grid], case.centres)[0], 1, 0)])
        if cells < n:
            v = sampled(Line(grid.edges, *grid.axis[1:]), line.nodes, v)
        sums = Deferred((2, case.outputs, cells + 1), lambda: kernels(case, line)) @ v
        return gadgets.quotient(sums[1], sums[0]) + case.centres[0]

    return SchemeBranch(nodal, gadgets.error, {"inner_cells": n}, _work(case, cells) > MOST_WORK)


def windowed(case: BurgersCase, n: int, levels: int) -> SchemeBranch:
    """Return the branch in which each output takes its own maximum, over the whole interval."""
    grid, line = CellGrid(case.space[0], n), _heat_line(case, n)
    softmax = Softmax(n + 1, 2 * case.reach + 8 * (case.spread - case.reach), levels)

    @cache
    def table() -> tuple[Array, Array]:
        below, above = kernels(case, line)
        below = np.maximum(below, 1e-290)
        return np.log(below), np.clip(above / below, -softmax.largest, softmax.largest)

    def nodal(readings: Readings) -> Wire:
        z = rec.pad(increments(case, readings, [grid], case.centres)[0], 1, 0).cumsum()
        heat = Deferred((case.outputs, n + 1), lambda: table()[0])
        speeds = wire(Deferred(heat.shape, lambda: table()[1]))
        return softmax.mean(z + heat, speeds) + case.centres[0]

    return SchemeBranch(nodal, softmax.error, {"inner_cells": n}, _work(case, n) > MOST_WORK)


def _least(case: BurgersCase) -> int:
    resolved = math.floor(1.1 * case.cells_to_resolve(_speed(case))) + 3
    return max(resolved, cells_to_follow(case.problem, "x") // 8)


def _start(case: BurgersCase) -> int:
    """A grid that heat can cross by the first output, and while the data change."""
    time = min(case.times[0], settling_time(case.problem))
    crossed = case.space[0].length / math.sqrt(2 * case.viscosity * time)
    return max(16, _least(case), min(math.ceil(crossed), 64))


def _most(case: BurgersCase) -> int:
    """A grid that the heat solver does in about a second."""
    return fewest(lambda cells: MOST_WORK / _work(case, cells), 8, 2)


# The heat solver is dense, so `study` stops at coarser grids than it usually does.
SWEEPS = Sweeps("scheme", ((8, 12, 16, 24, 32), (48, 64)), ((8, 16, 32, 64, 128), (256,)))
PAPER = partial(shared, paper=True)
SHARED = BurgersScheme("shared-exp", shared, 2, _least, _start, 2, sweeps=SWEEPS, most=_most)
WINDOWED = replace(SHARED, name="windowed", branch=windowed)
RATIONAL = BurgersScheme("rational", PAPER, 1, _least, lambda x: 4 * _start(x), 2, paper=True)
CONSTRUCTIONS = tuple(scheme.construction(applies) for scheme in (SHARED, WINDOWED, RATIONAL))
