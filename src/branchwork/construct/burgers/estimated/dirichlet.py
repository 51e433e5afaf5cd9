"""Burgers with Dirichlet data (Section 4.2 of the paper), and any fixed forcing.

v solves v_t = κv_xx − Fv/2κ with 2κv_x + u·v = 0 at the ends. That is linear in v₀, so a heat
solver gives the weights of the numerator and the denominator once and for all.
"""

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire, wire
from branchwork.construct.burgers.estimated.data import cells_to_follow, samples, settling_time
from branchwork.construct.burgers.estimated.frame import Branch, Frame, Readings, from_initial
from branchwork.construct.burgers.estimated.schemes import Scheme
from branchwork.construct.burgers.potentials import Grid, legs
from branchwork.construct.burgers.proved.means import Shared, Softmax, mean_speed
from branchwork.construct.design import Sweeps, Unsuitable
from branchwork.construct.planning.tolerance import fewest
from branchwork.construct.scans import Scan, sampled
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet

MOST_WORK = 2**39  # of the heat solver: some seconds
DEEPEST = 300  # the range of ln v that float64 holds with room to spare


def applies(problem: Problem) -> bool:
    sides = problem.sides.values()
    return from_initial(problem) and bool(sides) and all(isinstance(x, Dirichlet) for x in sides)


def _speed(frame: Frame) -> float:
    return float(abs(frame.ranges).max())


def _blocks(frame: Frame, cells: int) -> list[Array]:
    """Up to each output, the times between which the data are frozen. They close in on it."""
    varies = any("t" in frame.problem.slots[k].variables for k in ("left", "right", "forcing"))
    spans = np.diff(frame.times, prepend=0)
    counts = np.ceil(varies * cells / 4 * np.sqrt(spans / frame.times[-1])) + 1
    counts = np.maximum(counts, np.ceil(spans * _speed(frame) ** 2 / frame.viscosity / DEEPEST))
    return [
        end - span * np.linspace(1, 0, int(count) + 1) ** (1 + varies)
        for end, span, count in zip(frame.times, spans, counts, strict=True)
    ]


def _propagators(frame: Frame, x: Array) -> Iterator[Array]:
    """The map from v₀ to v at each output time, up to a factor.

    Explicit steps with κΔt/h² ≤ 1/6 have no negative weight, so their products keep the far tails.
    The data are averaged over each block of steps.
    """
    slots, kappa, h = frame.problem.slots, frame.viscosity, x[1] - x[0]
    count = len(x)
    second = np.eye(count, k=1) + np.eye(count, k=-1) - 2 * np.eye(count)
    second[0, 1] = second[-1, -2] = 2
    inner = x[:-1, None] + h * (np.arange(8) + 0.5) / 8
    total, density = np.eye(count), samples(frame.problem, "t", count // 2) / frame.times[-1]
    for cuts in _blocks(frame, count - 1):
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


def kernels(frame: Frame, line: Line) -> Array:
    """(2, outputs, nodes): the weights in the denominator and the numerator of u − centre."""
    x, kappa, centre = line.nodes, frame.viscosity, frame.centres[0]
    tilt, found = np.exp(-centre * (x - x.mean()) / (2 * kappa)), []
    to_places = line.matrix(frame.places[0].nodes)
    for time, v in zip(frame.times, _propagators(frame, x), strict=True):
        flux = -2 * kappa * np.gradient(v, x[1] - x[0], axis=0)
        for end, side in (0, "left"), (-1, "right"):
            flux[end] = frame.problem.slots[side](t=time) * v[end]
        pair = np.array([to_places @ v, to_places @ (flux - centre * v)]) * tilt
        found.append(pair / pair[0].sum(axis=1, keepdims=True))
    return np.stack(found, axis=2).reshape(2, frame.outputs, -1)


def _heat_line(frame: Frame, cells: int) -> Line:
    """The heat solver's nodes, if it can afford them."""
    if (depth := frame.cells_to_resolve(_speed(frame))) > DEEPEST:
        raise Unsuitable(f"it needs a viscosity above {frame.viscosity * depth / DEEPEST:.2g}")
    return Line.even(cells + 1, *frame.space[0][1:], "linear")


def _work(frame: Frame, cells: int) -> int:
    return 40 * cells**3 * sum(len(cuts) - 1 for cuts in _blocks(frame, cells))


def shared(frame: Frame, n: int, levels: int, paper: bool = False) -> Branch:
    """The paper's factors err as 1/n, so its heat solver needs only some √n cells."""
    grid, depth = Grid(frame.space[0], n), frame.cells_to_resolve(frame.reach)
    cells = min(n, math.ceil(math.sqrt(4 * n * _start(frame)))) if paper else n
    line = _heat_line(frame, cells)
    if paper:
        gadgets = Shared.linearised(frame, [Scan(n + 1, depth / n, depth / n, depth)], levels)
    else:
        gadgets = Shared.exponential(frame, depth, levels)

    def nodal(readings: Readings) -> Wire:
        v = gadgets.weights([rec.pad(legs(frame, readings, [grid], frame.centres)[0], 1, 0)])
        if cells < n:
            v = sampled(Line(grid.edges, *grid.axis[1:]), line.nodes, v)
        sums = Deferred((2, frame.outputs, cells + 1), lambda: kernels(frame, line)) @ v
        return gadgets.quotient(sums[1], sums[0]) + frame.centres[0]

    return Branch(nodal, gadgets.error, {"inner_cells": n}, _work(frame, cells) > MOST_WORK)


def windowed(frame: Frame, n: int, levels: int) -> Branch:
    """Each output takes its own maximum, over the whole interval."""
    grid, line = Grid(frame.space[0], n), _heat_line(frame, n)
    softmax = Softmax(n + 1, 2 * frame.reach + 8 * (frame.spread - frame.reach), levels)

    @cache
    def table() -> tuple[Array, Array]:
        below, above = kernels(frame, line)
        below = np.maximum(below, 1e-290)
        return np.log(below), np.clip(above / below, -softmax.largest, softmax.largest)

    def nodal(readings: Readings) -> Wire:
        z = rec.pad(legs(frame, readings, [grid], frame.centres)[0], 1, 0).cumsum()
        heat = Deferred((frame.outputs, n + 1), lambda: table()[0])
        speeds = wire(Deferred(heat.shape, lambda: table()[1]))
        return mean_speed(softmax, z + heat, speeds) + frame.centres[0]

    return Branch(nodal, softmax.error, {"inner_cells": n}, _work(frame, n) > MOST_WORK)


def _least(frame: Frame) -> int:
    resolved = math.floor(1.1 * frame.cells_to_resolve(_speed(frame))) + 3
    return max(resolved, cells_to_follow(frame.problem, "x") // 8)


def _start(frame: Frame) -> int:
    """A grid that heat can cross by the first output, and while the data change."""
    time = min(frame.times[0], settling_time(frame.problem))
    crossed = frame.space[0].length / math.sqrt(2 * frame.viscosity * time)
    return max(16, _least(frame), min(math.ceil(crossed), 64))


def _most(frame: Frame) -> int:
    """A grid that the heat solver does in about a second."""
    return fewest(lambda cells: MOST_WORK / _work(frame, cells), 8, 2)


# The heat solver is dense, so `study` stops at coarser grids than it usually does.
SWEEPS = Sweeps("scheme", ((8, 12, 16, 24, 32), (48, 64)), ((8, 16, 32, 64, 128), (256,)))
CONSTRUCTIONS = tuple(
    scheme.construction(applies)
    for scheme in (
        Scheme("shared-exp", shared, 2, _least, _start, rungs=2, sweeps=SWEEPS, most=_most),
        Scheme("windowed", windowed, 2, _least, _start, rungs=2, sweeps=SWEEPS, most=_most),
        Scheme(
            "rational", partial(shared, paper=True), 1, _least, lambda x: 4 * _start(x), 2, True
        ),
    )
)
