"""Periodic Burgers in 1D, as the Cole–Hopf integral.

u(x, t) is the mean of u₀(y) with weight exp(−U(y)/2ν − (x − y)²/4νt), where U′ = u₀. All the
weights are positive, so nothing cancels, and a batch takes two matrix products.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from branchwork.numerics import grids, polynomials, roots
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.solvers.functions import ProblemBatch, Series, SlotFunction, WaveBasis, peak
from branchwork.solvers.refinement import FADED, BatchTooLarge, Level, Levels
from branchwork.solvers.targets import Targets

MAX_NODES = 2**22
BLOCK = 2**19
TAIL = 36.0  # Weights below exp(−TAIL) of the largest are dropped.


@dataclass(frozen=True)
class _Start:
    """u₀ less its mean, and that function's −U/2ν, at the nodes of a rule over one period."""

    nodes: Array
    weights: Array
    mean: Array
    values: Array
    exponent: Array


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield the Cole–Hopf integral by ever finer quadrature."""
    (axis,), viscosity = batch.problem.space, batch.problem.viscosity
    spread = min(math.sqrt(2 * viscosity * targets.later[0]), axis.length / 8)
    for nodes, rule in _rules(batch["initial"], axis, spread, tol):
        BatchTooLarge.check(batch.count, 6 * nodes)
        start = rule(batch["initial"], -1 / (2 * viscosity))
        speed = np.abs(start.values).max()
        if len(targets.grid or ()) == 1:
            values = _solution(
                start, targets.points[:, 0], axis, viscosity, targets.later[0], speed
            )
        else:
            values = np.zeros((batch.count, len(targets.points)))
            for time, columns, x in targets.by_time():
                values[:, columns] = _solution(start, x[:, 0], axis, viscosity, time, speed)
        batch = batch.take((yield Level(values, np.maximum(peak(values), FADED * speed))))


def _rules(
    initial: SlotFunction, axis: Axis, spread: float, tol: float
) -> Iterator[tuple[float, Callable]]:
    """Ever finer rules with their sizes: trapezoids for sums of waves, and else Gauss panels."""
    basis = initial.bases.get("x") if isinstance(initial, Series) else None
    if isinstance(basis, WaveBasis) or (isinstance(basis, Line) and basis.kind == "fourier"):
        modes = basis.wavenumbers.max() * axis.length / (2 * np.pi)
        count = 8 * math.ceil(max(3.2 * modes, 1.5 * axis.length / spread) / 8 - 1e-9)
        while count * modes <= MAX_NODES:
            yield count, functools.partial(_trapezoids, _integrated(basis, axis, count))
            count = 8 * math.ceil(count * 1.25 / 8)
    cuts = roots.distinct(np.r_[initial.edges(axis, tol), initial.breaks("x")], *axis[1:3])
    if isinstance(basis, Line) and basis.kind == "fourier":
        cuts = polynomials.subdivide(cuts, axis.length / len(basis.nodes))
    for level in range(20):
        # Once the order stops rising, short panels must be cut too, or two levels would share them.
        order, parts, longest = min(2 + level, 8), max(level - 5, 1), 1.5 * spread / 1.5**level
        if (nodes := (axis.length / longest + parts * len(cuts)) * order) > MAX_NODES:
            return
        yield nodes, functools.partial(_panels, polynomials.subdivide(cuts, longest, parts), order)


@functools.lru_cache(maxsize=4)
def _integrated(basis: Line | WaveBasis, axis: Axis, count: int) -> _Start:
    """The start for each of a basis's functions, with U itself as the exponent."""
    nodes = grids.axis(axis.low, axis.high, count, periodic=True)
    values = basis.matrix(nodes).T
    mean = values.mean(axis=1)
    factors = np.r_[0, axis.length / (2j * np.pi * np.arange(1, count // 2 + 1))]
    integral = np.fft.irfft(np.fft.rfft(values) * factors, count)
    weights = np.full(count, axis.length / count)
    return _Start(nodes, weights, mean, values - mean[:, None], integral)


def _trapezoids(basis: _Start, initial: Series, factor: float) -> _Start:
    parts = basis.mean, basis.values, factor * basis.exponent
    return _Start(basis.nodes, basis.weights, *(initial.weights @ part for part in parts))


def _panels(edges: Array, order: int, initial: SlotFunction, factor: float) -> _Start:
    nodes, weights = map(np.ravel, polynomials.panels(edges, order))
    values = initial.on(x=nodes)
    values = np.broadcast_to(values, (len(values), len(nodes)))
    mean = values @ weights / (edges[-1] - edges[0])
    values = values - mean[:, None]
    cells = values.reshape(len(values), -1, order) * (factor * np.diff(edges)[:, None])
    unit_nodes, unit_weights = polynomials.gauss(order)
    whole, partial = cells @ unit_weights, cells @ polynomials.integration(unit_nodes).T
    exponent = partial + (whole.cumsum(axis=1) - whole)[..., None]
    return _Start(nodes, weights, mean, values, exponent.reshape(values.shape))


def _solution(
    start: _Start, x: Array, axis: Axis, viscosity: float, time: float, speed: float
) -> Array:
    """Work in the frame of the batch's middle mean; each sample's own mean is a drift from that."""
    if viscosity * time * (2 * np.pi / axis.length) ** 2 > TAIL + 4:
        return start.mean[:, None] + 0 * x
    middle = (start.mean.max() + start.mean.min()) / 2
    drift = start.mean - middle
    if np.abs(drift).max() <= 1e-14 * speed:
        drift = np.zeros_like(drift)
    if abs(middle) > 1e-14 * speed:
        x = axis.low + (x - middle * time - axis.low) % axis.length
    width = 4 * viscosity * time
    travel = min(speed * time, axis.length / 2) + np.abs(drift).max() * time
    # Rounding the reach up lets batches with similar speeds share their kernel.
    reach = 2 ** (math.ceil(2 * math.log2(travel + math.sqrt(TAIL * width))) / 2)
    count = len(start.nodes)
    size = int(np.clip(BLOCK / (count * 2 * reach / axis.length), 16, 256))
    order, result = np.argsort(x), np.empty((len(drift), len(x)))
    for block in np.split(order, range(size, len(x), size)):
        turns, inner = np.divmod(x[block[[0, -1]]] + [-reach, reach] - axis.low, axis.length)
        first, last = turns.astype(int) * count + np.searchsorted(start.nodes, axis.low + inner)
        turn, node = np.divmod(np.arange(first, last), count)
        y = start.nodes[node] + turn * axis.length
        means = _means(start, node, y, x[block], drift / (2 * viscosity), width)
        if len(block) == len(x) and (np.diff(block) > 0).all():
            result = means
        else:
            result[:, block] = means
    result += start.mean[:, None]
    return result


def _means(start: _Start, node: Array, y: Array, x: Array, tilt: Array, width: float) -> Array:
    """The weighted means at `x` over the places `y`, each of which repeats a `node`."""
    count = len(start.nodes)
    if not tilt.any() and count <= len(y) <= BLOCK // len(x):
        kernel = _periodic_kernel(y.tobytes(), x.tobytes(), width, node[0], count)
        exponent, values, weights = start.exponent, start.values, start.weights
    else:
        kernel = np.exp(-((y[:, None] - x) ** 2) / width)
        exponent = start.exponent[:, node] - tilt[:, None] * (y - x[0])
        values, weights = start.values[:, node], start.weights[node]
    factors = exponent - exponent.max(axis=1, keepdims=True)
    np.exp(factors, out=factors)
    factors *= weights
    total = factors @ kernel
    factors *= values
    means = factors @ kernel
    means /= total
    if total.min() < 1e-280:
        # The two factors of the weight underflow apart, so take each output's own maximum.
        for i in np.flatnonzero(total.min(axis=1) < 1e-280):
            z = start.exponent[i, node] - tilt[i] * (y - x[0]) - (y - x[:, None]) ** 2 / width
            own = np.exp(z - z.max(axis=1, keepdims=True)) * start.weights[node]
            means[i] = own @ start.values[i, node] / own.sum(axis=1)
    return means


@functools.lru_cache(maxsize=8)
def _periodic_kernel(y: bytes, x: bytes, width: float, first: int, count: int) -> Array:
    """The heat kernel summed over the places that repeat each node."""
    kernel = np.exp(-((np.frombuffer(y)[:, None] - np.frombuffer(x)) ** 2) / width)
    padded = np.pad(kernel, ((first, -(first + len(kernel)) % count), (0, 0)))
    return padded.reshape(-1, count, kernel.shape[1]).sum(axis=0)
