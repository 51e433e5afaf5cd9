"""Periodic Burgers in 2D from a gradient, as the Cole–Hopf integral with a separable kernel."""

import math

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems.features import even_count
from branchwork.solvers.functions import ProblemBatch, peak
from branchwork.solvers.refinement import FADED, Level, Levels
from branchwork.solvers.targets import Targets

MAX_NODES = 2100**2


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield the trapezoid rule on ever finer grids. It converges spectrally for smooth fields."""
    space, viscosity = batch.problem.space, batch.problem.viscosity
    spread = math.sqrt(2 * viscosity * targets.later[0])
    counts = [int(np.clip(1.2 * axis.length / spread, 24, 1400)) | 1 for axis in space]
    counts = [
        max(n, 2 * even_count(batch.features, a) + 1) for a, n in zip(space, counts, strict=True)
    ]
    curl = np.inf
    while math.prod(counts) <= MAX_NODES:
        nodes = [grids.axis(a.low, a.high, n, True) for a, n in zip(space, counts, strict=True)]
        values, speeds = np.zeros((batch.count, len(targets.points), 2)), np.zeros(batch.count)
        curls = np.zeros(batch.count)
        for i in range(batch.count):
            one = batch.take(np.array([i]))
            parts = (one[f"initial_{k}"].on(x=nodes[0], y=nodes[1])[0] for k in "xy")
            field = np.stack([np.broadcast_to(part, counts) for part in parts])
            potential, rest = _potential(field, space)
            speeds[i] = np.abs(field).max()
            curls[i] = rest / max(speeds[i], 1e-300)
            for time, columns, points in targets.by_time():
                centres = points - time * field.mean(axis=(1, 2))
                exponent, width = potential / (-2 * viscosity), 4 * viscosity * time
                values[i, columns] = _means(field, exponent, nodes, centres, space, width)
        # Too coarse a grid shows a curl that a finer one does not.
        if curls.max() > max(tol, 1e-12, 0.8 * curl):
            raise BranchworkError(
                f"The initial field of 2D Burgers is not a gradient: its part with curl is "
                f"{curls.max():.2g} of its size. The Cole–Hopf method treats only periodic, "
                "curl-free fields. Give the two derivatives of one periodic potential."
            )
        curl, scale = curls.max(), np.maximum(peak(values), FADED * speeds)
        batch = batch.take((yield Level(values, scale, doubt=curls * scale)))
        counts = [int(1.5 * count) | 1 for count in counts]


def _potential(field: Array, space: tuple[Axis, ...]) -> tuple[Array, float]:
    """The periodic potential nearest to a field less its mean, and the size of what it misses."""
    shape = field.shape[1:]
    turns = np.fft.fftfreq(shape[0], 1 / shape[0]), np.arange(shape[1] // 2 + 1)
    kx, ky = np.ix_(*(2j * np.pi / axis.length * j for axis, j in zip(space, turns, strict=True)))
    u, v = np.fft.rfft2(field - field.mean(axis=(1, 2), keepdims=True))
    laplacian = kx**2 + ky**2
    laplacian[0, 0] = 1
    modes = (kx * u + ky * v) / laplacian
    potential, *rest = np.fft.irfft2(np.stack([modes, u - kx * modes, v - ky * modes]), shape)
    return potential, float(np.abs(rest).max())


def _means(
    field: Array, exponent: Array, nodes: list, centres: Array, space: tuple, width: float
) -> Array:
    """The field's weighted means (count, 2) around each of the centres."""
    weights = np.exp(exponent - exponent.max())
    stack = np.concatenate([field * weights, weights[None]])
    means = np.empty_like(centres)
    for start in range(0, len(centres), 4096):
        block = centres[start : start + 4096]
        (x, row), (y, column) = (np.unique(one, return_inverse=True) for one in block.T)
        across, along = map(_log_kernel, (x, y), nodes, space, (width, width))
        partial = np.exp(across) @ stack
        if len(x) * len(y) <= 8 * len(block):
            sums = (partial @ np.exp(along).T)[:, row, column]
        else:
            sums = np.einsum("cqj,qj->cq", partial[:, row], np.exp(along)[column])
        for j in np.flatnonzero(sums[2] < 1e-280):
            # The factors of the weight underflow apart, so take this output's own maximum.
            z = exponent + across[row[j], :, None] + along[column[j]]
            own = np.exp(z - z.max())
            sums[:, j] = *np.tensordot(field, own), own.sum()
        means[start : start + 4096] = (sums[:2] / sums[2]).T
    return means


def _log_kernel(x: Array, nodes: Array, axis: Axis, width: float) -> Array:
    """The logarithm of the periodic heat kernel, which is level once it is wide enough."""
    width = min(width, 4 * axis.length**2)
    nearest = (x[:, None] - nodes + axis.length / 2) % axis.length - axis.length / 2
    images = math.ceil(math.sqrt(40 * width) / axis.length)
    shifts = axis.length * np.arange(-images, images + 1)[:, None, None]
    return -(nearest**2) / width + np.log(np.exp(-shifts * (2 * nearest + shifts) / width).sum(0))
