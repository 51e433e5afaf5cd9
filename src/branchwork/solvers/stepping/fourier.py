"""Forced periodic Burgers from smooth data: Fourier modes, and exponential Runge–Kutta of order 4.

Random fronts stand anywhere, so elements would be fine everywhere, and transforms are far quicker.
"""

import itertools
import math

import numpy as np
from scipy import fft

from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.solvers.elements import meshing, transport
from branchwork.solvers.functions import ProblemBatch, peak
from branchwork.solvers.refinement import FADED, BatchTooLarge, Level, Levels
from branchwork.solvers.stepping.exponential import phi_functions
from branchwork.solvers.targets import Targets

TIGHTEST = 1e-7  # Below this tolerance, order 4 takes too many steps.
MAX_WORK = 3e8  # Nodes times steps, for one sample at one level.
SCAN = 512
GROWTH = 1.35


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield Fourier solutions with ever more nodes and steps, or elements if those are quicker."""
    if tol < TIGHTEST or len(batch["forcing"].breaks("t")):
        return transport.spectral(batch, targets, tol)
    (space, time), viscosity = batch.problem.axes, batch.problem.viscosity
    initial, forcing = (np.abs(meshing.scan(batch, k)).max() for k in ("initial", "forcing"))
    speed, modes = initial + forcing * time.high / 2, _modes(batch, tol)
    count = max(3 * modes, 32, 0.03 * math.log(1 / tol) * speed * space.length / viscosity)
    longest = np.diff(batch["forcing"].edges(time, tol)).min() / 8
    size = min(longest, space.length / max(count * speed, 1e-300))
    steps = np.ceil(np.diff(targets.later, prepend=0) / size)
    if modes > SCAN // 4 or _work(count, steps) > MAX_WORK / 30:
        return transport.spectral(batch, targets, tol)
    return _levels(batch, targets, count, steps)


def _levels(batch: ProblemBatch, targets: Targets, count: float, steps: Array) -> Levels:
    while _work(count, steps) <= MAX_WORK:
        BatchTooLarge.check(batch.count, 20 * count)
        level = _march(batch, targets, fft.next_fast_len(math.ceil(count), real=True), steps)
        batch = batch.take((yield level))
        count, steps = GROWTH * count, np.ceil(GROWTH * steps)


def _work(count: float, steps: Array) -> float:
    return (count + 3000) * steps.sum()


def _modes(batch: ProblemBatch, tol: float) -> int:
    """How many modes the data need."""
    space, time = batch.problem.axes
    x = grids.axis(space.low, space.high, SCAN, periodic=True)
    needed = 0
    for function in batch.functions.values():
        narrowest = np.diff(function.edges(space, tol)).min()
        if len(function.breaks("x")) or narrowest < 8 * space.length / SCAN:
            return SCAN
        values = function.on(t=np.linspace(0, time.high, 7), x=x)
        sizes = np.abs(fft.rfft(values)).max(axis=(0, 1))
        needed = max(needed, np.flatnonzero(sizes > 1e-3 * tol * sizes.max()).max(initial=0))
    return needed


def _march(batch: ProblemBatch, targets: Targets, count: int, steps: Array) -> Level:
    """Take `steps` equal steps up to each output time, by Cox and Matthews's scheme."""
    (axis,), forcing = batch.problem.space, batch["forcing"]
    line = Line.even(count, *axis[1:], "fourier")
    half_slope, decay = -0.5j * line.wavenumbers, -batch.problem.viscosity * line.wavenumbers**2

    def transformed(name: str, time: float) -> Array:
        values = batch[name].on(t=np.array([time]), x=line.nodes)[:, 0]
        return fft.rfft(np.broadcast_to(values, (batch.count, count)))

    def rate(modes: Array, force: Array) -> Array:
        return half_slope * fft.rfft(np.square(fft.irfft(modes, count))) + force

    u, values = transformed("initial", 0), np.zeros((batch.count, len(targets.points)))
    scale, before = FADED * peak(fft.irfft(u, count)), 0.0
    early = middle = late = transformed("forcing", 0)
    for (time, columns, points), number in zip(targets.by_time(), steps, strict=True):
        size = (time - before) / number
        whole, one, two, three = phi_functions(size * decay, 3).T
        half, half_one = phi_functions(size / 2 * decay, 1).T * [[1], [size / 2]]
        shares = size * np.array([one - 3 * two + 4 * three, 2 * two - 4 * three, 4 * three - two])
        for start, stop in itertools.pairwise(np.linspace(before, time, int(number) + 1)):
            if "t" in forcing.variables:
                early, scale = late, np.fmax(scale, FADED * peak(u) / count)
                middle, late = (transformed("forcing", t) for t in ((start + stop) / 2, stop))
            first, faded = rate(u, early), half * u
            second = rate(ahead := faded + half_one * first, middle)
            third = rate(faded + half_one * second, middle)
            fourth = rate(half * ahead + half_one * (2 * third - first), late)
            u = whole * u + shares[0] * first + shares[1] * (second + third) + shares[2] * fourth
        nodal, before = fft.irfft(u, count), time
        for block in np.array_split(np.arange(len(columns)), 1 + len(columns) * count // 2**22):
            values[:, columns[block]] = nodal @ line.matrix(points[block, 0]).T
        scale = np.fmax(scale, peak(nodal))
    return Level(values, scale)
