"""The kernel branch: Gaussian-process regression on the inputs' scores, with a linear trend.

Each score has a length scale of its own. These and the noise level minimise the error on groups
of samples left out in turn, which one inverse gives for all groups at once.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.numerics import grouping
from branchwork.numerics.arrays import Array
from branchwork.numerics.principal import principal_axes
from branchwork.train import trunks
from branchwork.train.candidate import Branch, Brief, Effort, Solved, Surrogate
from branchwork.train.prepare.task import Task

MOST_SCORES = 160  # Of each input. Later ones hardly change a distance.
MOST_CENTRES = 2500  # Samples whose Gram matrix is inverted in about a second.
TUNED_ON, TUNING_STEPS = 400, 24  # Samples and evaluations for the length scales: another second.
NOISES = 1e-12, 10.0  # The noise's variance, from rounding to ten times the kernel's own.
ROUNDING = 3e-8  # of a kernel's value in single precision
HARMLESS = 1e-4  # the relative error that such rounding may cause in any case


class KernelBranch(Branch):
    """The map x ↦ Σ_i w_i / (1 + |r·(x − x_i)|²) + A x + b from scores to POD coefficients."""

    name, direct, most_samples = "kernel", True, MOST_CENTRES
    floor = 1e-9  # The noise level is kept above rounding, which leaves this error.

    def start(self, task: Task, brief: Brief) -> Solved:
        return Solved(lambda effort: solve(task, effort))


BRANCH = KernelBranch()


def solve(task: Task, effort: Effort) -> Surrogate:
    """Return the kernel branch's fit to the training rows."""
    rows, trunk = task.split.training[:MOST_CENTRES], trunks.pod(task)
    rows = rows[: max(task.sized(len(rows)), 3)]
    components = task.components.leading(MOST_SCORES, 1e-6)
    (scores,) = eager.run(components.scores, [x[rows] for x in task.inputs])
    targets = trunk.coefficients(task, rows)
    flat = targets.reshape(len(rows), -1)
    level = flat.mean(axis=0)
    few = (flat - level) @ principal_axes(flat[:TUNED_ON] - level, 32)[0].T
    sizes = task.norms[rows] * np.sqrt(trunk.known(task)[0].size)
    groups = task.split.groups[rows]
    noise, rates = _tuned(effort, *(x[:TUNED_ON] for x in (scores, few, sizes, groups)))
    centres = scores * rates
    gram = _kernel(centres, centres)[0] + _trend(scores)
    trials = (_inverse(gram, noise * factor) for factor in (0.1, 1, 30))
    blocks = grouping.blocks(groups)
    weights = min(trials, key=lambda x: _left_out(x, few, sizes, blocks)[0]) @ (flat - level)
    slope, offset = scores.T @ weights, level + weights.sum(axis=0)

    def branch(*inputs: Wire) -> Wire:
        x = components.scores(*inputs)
        z = x * rates
        squares = rec.square(z).sum()[:, None] + z @ (-2 * centres.T) + (centres**2).sum(axis=1)
        found = (squares / (1 + squares)) @ -weights + x @ slope + (offset + weights.sum(axis=0))
        return found.reshape(-1, *targets.shape[1:])

    return Surrogate("kernel", branch, trunk)


def _kernel(a: Array, b: Array) -> tuple[Array, Array]:
    """The inverse quadratic 1/(1 + r²), and its derivative in r²."""
    values = 1 / (1 + cdist(a, b, "sqeuclidean"))
    return values, -values * values


def _trend(scores: Array) -> Array:
    return scores @ scores.T + 1


def _inverse(gram: Array, noise: float) -> Array:
    factor, failed = lapack.dpotrf(gram + noise * np.eye(len(gram)))
    if failed:
        return _inverse(gram, 10 * noise)
    upper = np.triu(lapack.dpotri(factor)[0])
    return upper + np.triu(upper, 1).T


def _left_out(
    inverse: Array, targets: Array, sizes: Array, blocks: list[Array]
) -> tuple[float, Array, list[Array]]:
    """The log of the mean error, and its derivatives in the weights and the inverse's blocks.

    With the weights w = A · targets of the inverse A, the group g is missed by A_gg⁻¹ w_g.
    Large weights that cancel would spoil predictions in single precision, so they count too.
    """
    weights = inverse @ targets
    own = [np.linalg.inv(inverse[rows[:, :, None], rows[:, None]]) for rows in blocks]

    def solved(values: Array) -> Array:
        found = np.empty_like(values)
        for rows, matrices in zip(blocks, own, strict=True):
            found[rows] = matrices @ values[rows]
        return found

    misses = solved(weights)
    lengths = np.linalg.norm(misses, axis=1, keepdims=True) + 1e-300
    error = np.mean(lengths[:, 0] / sizes)
    rounding = ROUNDING * np.linalg.norm(weights) / sizes.mean()
    excess = 0.3 * rounding**3 / (rounding + HARMLESS) ** 2
    total = error + excess + 1e-14
    pulls = solved(misses / (lengths * sizes[:, None] * len(sizes)))
    growth = excess * (3 - 2 * rounding / (rounding + HARMLESS)) / (np.sum(weights**2) + 1e-300)
    by_blocks = [-pulls[rows] @ misses[rows].mT / total for rows in blocks]
    return float(np.log(total)), (pulls + growth * weights) / total, by_blocks


def _tuned(
    effort: Effort, scores: Array, targets: Array, sizes: Array, groups: Array
) -> tuple[float, Array]:
    """The noise level and the inverse length scales. Few samples get one scale for all scores."""
    trend, count = _trend(scores), scores.shape[1]
    freedom = min(1.0, len(scores) / (2 * count + 200))
    used, blocks = effort.meter(), grouping.blocks(groups)

    def rates(x: Array) -> Array:
        return np.exp(x[1] + freedom * x[2:])

    def objective(x: Array) -> tuple[float, Array]:
        centres, noise = scores * rates(x), np.exp(3 * x[0])
        values, slopes = _kernel(centres, centres)
        inverse = _inverse(values + trend, noise)
        value, by_weight, by_blocks = _left_out(inverse, targets, sizes, blocks)
        pulled = by_weight @ (inverse @ targets).T
        for rows, by_block in zip(blocks, by_blocks, strict=True):
            pulled[rows] += by_block @ inverse[rows]
        by_gram = -inverse @ pulled
        pairs = (by_gram + by_gram.T) * slopes
        by_rate = 2 * (pairs.sum(axis=1) @ centres**2 - np.sum(centres * (pairs @ centres), axis=0))
        return value, np.r_[3 * noise * np.trace(by_gram), by_rate.sum(), freedom * by_rate]

    def stop_if_late(x: Any) -> None:
        if used(0) >= 1:
            raise StopIteration

    starts = [np.r_[np.log(noise) / 3, -1.2, np.zeros(count)] for noise in (1e-7, 1e-2)]
    found = minimize(
        objective,
        min(starts, key=lambda x: objective(x)[0]),
        jac=True,
        method="L-BFGS-B",
        bounds=[np.log(NOISES) / 3, (-5, 3), *[(-4, 4)] * count],
        callback=stop_if_late,
        options={"maxfun": TUNING_STEPS},
    )
    return float(np.exp(3 * found.x[0])), rates(found.x)
