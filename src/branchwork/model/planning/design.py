"""The choice of runs that lowers a Gaussian process's expected error most.

The error at an input x is modelled as a(x)·σ(x). Here σ is the standard deviation of a process with
a Matérn 5/2 kernel and an unknown mean, given the runs, and the amplitude a says how hard the
operator is near x. Runs are added one at a time, each to lower the sum of a·σ over reference inputs
the most. A run lowers σ all around it, so the next one goes elsewhere.

All inputs here are rows of coordinates.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

from branchwork.model.inputs.embedding import squared_distances
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress

JITTER = 1e-9  # added to each variance, to keep it above rounding
CLOSEST = 0.1  # Lengths are shortened until the runs lie about so far apart, well above the jitter.
TUNED_ON, PRIOR = 100, 0.005  # inputs for fitting the lengths, and the pull of each towards e
REHEARSALS = 12  # random designs
FLOOR = 0.05  # of a sign's mean, added everywhere, so that no region is given up
# The amplitude is the product of two noisy estimates, each to this power. It is above 1/2 because
# the error at a sharp feature falls more slowly than σ. Higher powers crowd the runs too much.
POWER = 0.7


class Process:
    """The Gaussian process given its values at (n, D) `runs`, in units of its lengths."""

    def __init__(self, runs: Array) -> None:
        self.runs = runs
        self.factor = np.linalg.cholesky(_kernel(runs, runs) + JITTER * np.eye(len(runs)))

    def whitened(self, values: Array) -> Array:
        """Return L⁻¹·values, where L·Lᵀ is the runs' covariance."""
        return np.asarray(solve_triangular(self.factor, values, lower=True, check_finite=False))

    def at(self, points: Array) -> tuple[Array, Array]:
        """Return the points' (n, q) whitened covariances with the runs, and their variances."""
        shared = self.whitened(_kernel(self.runs, points))
        return shared, np.maximum(2 - np.sum(shared**2, axis=0), JITTER)


def chosen(
    runs: Array, errors: Array, candidates: Array, values: Array, groups: Array, count: int
) -> Array:
    """Return the rows of `count` candidates, in the order in which they lower the error most.

    Args:
        runs: The (n, D) runs that were made.
        errors: The held-out errors of the first of those.
        candidates: The (N, D) candidates, in random order.
        values: The (r, k) predictions for the first r of them, which are the reference inputs.
        groups: For each coordinate, the number of the length that it shares.
        count: The number of runs to choose.
    """
    changes = values - values.mean(axis=0)
    rates = _rates(candidates[: len(values)], changes, groups)
    rates = np.sqrt(rates * rates.max())  # An input may matter more than the model has yet seen.
    apart = np.median(
        squared_distances(candidates[: len(values)] * rates, runs * rates).min(axis=1)
    )
    rates *= max(1, CLOSEST * (1 + count / len(runs)) / np.sqrt(apart))
    process, candidates = Process(runs * rates), candidates * rates
    references = candidates[: len(values)]
    amplitudes = _relative(_rehearsed(references, changes, 2 * len(runs)))
    amplitudes *= _relative(_held_out(process, errors, references))
    # The error that counts is relative to the output's size.
    weights = amplitudes**POWER / _relative(np.linalg.norm(values, axis=1))
    return _greedy(process, candidates, weights, count)


def _greedy(process: Process, candidates: Array, weights: Array, count: int) -> Array:
    """Choose the candidates one at a time. The `weights` belong to the first of them."""
    (shared, variances), r = process.at(candidates), len(weights)
    covariances = _kernel(candidates[:r], candidates) - shared[:, :r].T @ shared
    # Any other candidate counts for itself, which keeps many choices apart between the references.
    own = np.where(np.arange(len(candidates)) < r, 0, np.median(weights) * r / len(candidates))
    picks, changes = np.empty(count, int), np.empty((count, len(candidates)))
    for step in range(count):
        progress.report("Choosing", step / count)
        after = variances[:r, None] - covariances**2 / (variances + JITTER)
        gains = own * np.sqrt(variances) - weights @ np.sqrt(after.clip(min=0, out=after))
        gains[picks[:step]] = -np.inf
        k = picks[step] = np.argmax(gains)
        row = _kernel(candidates[k, None], candidates)[0] - shared[:, k] @ shared
        row -= changes[:step, k] @ changes[:step]
        changes[step] = row = row / np.sqrt(variances[k] + JITTER)
        covariances -= np.outer(row[:r], row)
        variances = np.maximum(variances - row**2, JITTER)
    return picks


def _rehearsed(points: Array, values: Array, size: int) -> Array:
    """Return what random designs of this size miss of the predictions at each point, over σ."""
    random, (misses, deviations) = np.random.default_rng(0), np.zeros((2, len(points)))
    for _ in range(REHEARSALS):
        rows = random.permutation(len(points))[: min(size, -(-len(points) // 3))]
        process = Process(points[rows])
        shared, variances = process.at(points)
        misses += np.linalg.norm(values - shared.T @ process.whitened(values[rows]), axis=1)
        deviations += np.sqrt(variances)
    return np.asarray(misses / deviations)


def _held_out(process: Process, errors: Array, points: Array) -> Array:
    """Return the held-out errors over σ, interpolated to the points by inverse distances."""
    inverse = process.whitened(np.eye(len(process.runs))[:, : len(errors)])
    deviations = 1 / np.linalg.norm(inverse, axis=0)  # of each run, given all the others
    # Runs of one group are close together, yet were held out together.
    ratios = errors / np.maximum(deviations, np.median(deviations) / 10)
    squares = squared_distances(points, process.runs[: len(errors)])
    weights = (squares + 0.3 * np.median(squares.min(axis=1))) ** -2.0
    return np.asarray(weights @ ratios / weights.sum(axis=1))


def _rates(points: Array, values: Array, groups: Array) -> Array:
    """Return each coordinate's inverse length, by the likelihood of the values at the points."""
    points, values = points[:TUNED_ON], values[:TUNED_ON]
    parts = np.stack(
        [squared_distances(x, x) for x in (points[:, groups == k] for k in np.unique(groups))], -1
    )

    def objective(logs: Array) -> tuple[float, Array]:
        squares, identity = parts * np.exp(2 * logs), np.eye(len(points))
        r = np.sqrt(5 * squares.sum(axis=2))
        factor = cho_factor(_matern(r) + 1e-6 * identity)
        inverse = cho_solve(factor, identity)
        weights = inverse @ values
        misfit = np.sum(weights * values)
        by_gram = (inverse / len(points) - weights @ weights.T / misfit) / 2
        slopes = np.tensordot(by_gram * (-5 / 3) * (1 + r) * np.exp(-r), squares, 2)
        value = np.log(misfit) / 2 + np.log(np.diagonal(factor[0])).mean()
        return value + PRIOR * np.sum((logs + 1) ** 2), slopes + 2 * PRIOR * (logs + 1)

    logs = np.full(parts.shape[2], -1.0)
    if len(points) > 2 * len(logs) and values.any():
        limits = [(-6, 3)] * len(logs)
        logs = minimize(objective, logs, jac=True, bounds=limits, options={"maxfun": 20}).x
    return np.asarray(np.exp(logs)[np.unique(groups, return_inverse=True)[1]])


def _relative(values: Array) -> Array:
    return np.asarray(values / (values.mean() + 1e-300) + FLOOR)


def _kernel(a: Array, b: Array) -> Array:
    """The Matérn kernel, plus 1 for the unknown mean."""
    return _matern(np.sqrt(5 * squared_distances(a, b))) + 1


def _matern(r: Array) -> Array:
    return np.asarray((1 + r + r * r / 3) * np.exp(-r))
