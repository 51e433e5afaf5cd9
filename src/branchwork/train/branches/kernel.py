"""The kernel branch: Gaussian-process regression on scalar parameters and functions' scores.

Its `Covariance` and its noise level minimise the error on groups of samples left out in turn, which
one inverse gives for all groups at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.numerics import grouping
from branchwork.numerics.arrays import Array
from branchwork.train import trunks
from branchwork.train.branches.covariance import PROFILES, UNITS, Columns, Covariance
from branchwork.train.candidate import Branch, Brief, Effort, Solved, Surrogate
from branchwork.train.prepare.task import Task

MOST_SCORES = 160  # Of each input. Later ones hardly change a distance.
MOST_CENTRES = 2500  # Samples whose Gram matrix is inverted in about a second.
TUNED_ON, SKETCH = 400, 48  # The samples, and the random sums of their coefficients, for tuning.
# Evaluations for the first search, for trying each profile, and for the last search. Functions get
# few, as the lengths of their many scores gain little from more.
STEPS_WITH_PARAMETERS, STEPS_WITHOUT = (40, 8, 40), (24, 0, 0)
PRIOR = 0.15  # A setting that moves by one unit must lower the log of the error by this over n.
FEW = 30  # With so many groups, the likelihood counts as much as their errors, which are noisy.
MOST_PARAMETERS = 24  # in one input. A longer one is a function.
CORRELATED = 0.7  # Neighbouring readings that correlate more than this are those of a function.
WIDE = 1.5  # A positive parameter that varies by more than this factor may take a logarithm.
NOISES = 1e-12, 10.0  # The noise's variance, from rounding to ten times the kernel's own.
ROUNDING = 3e-8  # of a kernel's value in single precision
HARMLESS = 1e-4  # the relative error that such rounding may cause in any case


class KernelBranch(Branch):
    """The map x ↦ Σ_i K(x, x_i) w_i from the inputs to the outputs' POD coefficients."""

    name, direct, most_samples = "kernel", True, MOST_CENTRES
    floor = 1e-9  # The noise level is kept above rounding, which leaves this error.

    def start(self, task: Task, brief: Brief) -> Solved:
        return Solved(lambda effort: solve(task, effort))


BRANCH = KernelBranch()


def solve(task: Task, effort: Effort) -> Surrogate:
    """Return the kernel branch's fit to the training rows."""
    rows, trunk = task.split.training[:MOST_CENTRES], trunks.pod(task)
    rows = rows[: max(task.sized(len(rows)), 3)]
    encode, x, columns = _encoding(task, rows)
    targets = trunk.coefficients(task, rows)
    flat = targets.reshape(len(rows), -1)
    level = flat.mean(axis=0)
    few = flat = flat - level
    if flat.shape[1] > SKETCH:
        few = flat @ np.random.default_rng(0).normal(0, SKETCH**-0.5, (flat.shape[1], SKETCH))
    sizes = task.norms[rows] * np.sqrt(trunk.known(task)[0].size)
    groups = task.split.groups[rows]
    blocks = grouping.blocks(groups[:TUNED_ON])
    covariance, noise = _Tuning(columns, few[:TUNED_ON], sizes[:TUNED_ON], blocks).best(effort)
    gram, blocks = covariance.gram(x)[0], grouping.blocks(groups)
    trials = (_factor(gram, noise * change) for change in (0.1, 1, 30))
    factor = min(trials, key=lambda x: _left_out(*_solved(x, few), sizes, blocks)[0])
    weights = lapack.dpotrs(factor, flat)[0]
    plain, centres, factors = covariance.features(x)

    def branch(*inputs: Wire) -> Wire:
        w, u, z = covariance.features(encode(*inputs), rec)
        squares = rec.square(u).sum()[:, None] + u @ (-2 * centres.T) + (centres**2).sum(axis=1)
        drops = PROFILES[covariance.profile](squares, rec)[0] * (z @ factors.T)
        trend = rec.concatenate([w, z], axis=1) @ (np.c_[plain, factors].T @ weights)
        found = drops @ -weights + trend + (level + weights.sum(axis=0))
        return found.reshape(-1, *targets.shape[1:])

    return Surrogate("kernel", branch, trunk, details={"kernel": covariance.profile})


def _encoding(task: Task, rows: Array) -> tuple[Callable[..., Wire], Array, Columns]:
    """Return the map from the inputs to the columns, those of these rows, and what they are."""
    components = task.components.leading(MOST_SCORES, 1e-6)
    separate = [_holds_parameters(x[rows].reshape(len(rows), -1)) for x in task.inputs]

    def parts(*inputs: Wire) -> list[Wire]:
        triples = zip(inputs, components.each(*inputs), separate, strict=True)
        return [x.reshape(x.shape[0], -1) if own else scores for x, scores, own in triples]

    found = eager.run(parts, [x[rows] for x in task.inputs])
    counts, x = [part.shape[1] for part in found], np.hstack(found)
    low, high = x[:TUNED_ON].min(axis=0), x[:TUNED_ON].max(axis=0)
    parameter = np.repeat(separate, counts)
    wide = parameter & (low > 0) & (high > WIDE * low)
    order = np.lexsort((~parameter, ~wide))
    order = order[~parameter[order] | _varies(x[:TUNED_ON])[order]]
    owners = np.where(parameter, -1 - np.arange(len(low)), np.repeat(range(len(counts)), counts))
    x, owners = x[:, order], grouping.numbered(owners[order])
    columns = Columns(x[:TUNED_ON], owners, wide.sum(), parameter[order].sum())

    def encode(*inputs: Wire) -> Wire:
        joined = rec.concatenate(parts(*inputs), axis=1)
        return joined if np.array_equal(order, range(len(low))) else joined[:, order]

    return encode, x, columns


def _varies(x: Array) -> Array:
    return np.asarray(np.ptp(x, axis=0) > 1e-12 * np.abs(x).max(axis=0))


def _holds_parameters(readings: Array) -> bool:
    """Whether (n, m) readings are separate parameters, and not the values of one function."""
    if readings.shape[1] > MOST_PARAMETERS or not (varying := _varies(readings[:TUNED_ON])).any():
        return False
    neighbours = np.diagonal(np.atleast_2d(np.corrcoef(readings[:, varying].T)), 1)
    return not len(neighbours) or bool(np.median(neighbours) < CORRELATED)


def _factor(gram: Array, noise: float) -> Array:
    """Return the Cholesky factor of gram + noise · I, with more noise if rounding needs it."""
    factor, failed = lapack.dpotrf(gram + noise * np.eye(len(gram)))
    return _factor(gram, 10 * noise) if failed else factor


def _solved(factor: Array, targets: Array) -> tuple[Array, Array]:
    """Return the inverse A and the weights A · targets.

    The weights come from the factor. A product with A would leave errors of 1e-16 / noise in the
    predictions, which is as much as a smooth problem's whole error.
    """
    upper = np.triu(lapack.dpotri(factor)[0])
    return upper + np.triu(upper, 1).T, lapack.dpotrs(factor, targets)[0]


def _left_out(
    inverse: Array, weights: Array, sizes: Array, blocks: list[Array]
) -> tuple[float, Array, list[Array]]:
    """The log of the mean error, and its derivatives in the weights and the inverse's blocks.

    With the weights w = A · targets of the inverse A, the group g is missed by A_gg⁻¹ w_g.
    Large weights that cancel would spoil predictions in single precision, so they count too.
    """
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


@dataclass(frozen=True, eq=False)
class _Tuning:
    """The search for a covariance and a noise level, on (n, k) targets with norms `sizes`."""

    columns: Columns
    targets: Array
    sizes: Array
    blocks: list[Array]

    def best(self, effort: Effort) -> tuple[Covariance, float]:
        """Search from the best start, try each profile there, and go on with mixing allowed."""
        used, columns, usual = effort.meter(), self.columns, next(iter(PROFILES))
        first, trial, last = STEPS_WITH_PARAMETERS if columns.parameters else STEPS_WITHOUT
        starts = [
            (Covariance.first(columns, usual, warp), noise)
            for warp in ((0.0, 1.0) if columns.wide else (0.0,))
            for noise in (1e-8, 1e-2)
        ]
        start = min(starts, key=lambda x: self.objective(*x)[0])
        _, covariance, noise = self._searched(*start, first, used)
        if trial and used(0) < 1:
            others = (replace(covariance, profile=name) for name in PROFILES)
            trials = (self._searched(x, noise, trial, used) for x in others)
            _, covariance, noise = min(trials, key=lambda x: x[0])
            _, covariance, noise = self._searched(covariance, noise, last, used, mixing=True)
        return covariance, noise

    def objective(self, covariance: Covariance, noise: float) -> tuple[float, Array]:
        """Return what is minimised, and its gradient in log(noise) / 3 and in the settings.

        It is the log of the left-out error. For few groups, which the settings could overfit, it is
        blended with minus the log-likelihood of a value. A Gaussian prior holds the settings back.
        """
        gram, gradient = covariance.gram(self.columns.known)
        factor, groups = _factor(gram, noise), sum(map(len, self.blocks))
        inverse, weights = _solved(factor, self.targets)
        error, by_weight, by_blocks = _left_out(inverse, weights, self.sizes, self.blocks)
        share, misfit = FEW / (FEW + groups), np.sum(weights * self.targets) + 1e-300
        by_gram = -(inverse @ by_weight) @ weights.T
        by_inverse = np.empty_like(inverse)
        for rows, by_block in zip(self.blocks, by_blocks, strict=True):
            by_inverse[rows] = by_block @ inverse[rows]
        by_gram = (1 - share) * (by_gram - inverse @ by_inverse)
        by_gram += share / 2 * (inverse / len(gram) - weights @ (weights.T / misfit))
        pull = PRIOR / groups * covariance.search
        value = (1 - share) * error + share * (
            np.log(misfit) / 2 + np.log(np.diagonal(factor)).mean()
        )
        slopes = np.r_[3 * noise * np.trace(by_gram), gradient(by_gram) + 2 * pull]
        return value + pull @ covariance.search, slopes

    def _searched(
        self,
        start: Covariance,
        noise: float,
        steps: int,
        used: Callable[[float], float],
        mixing: bool = False,
    ) -> tuple[float, Covariance, float]:
        """Return the least objective that L-BFGS finds, with its covariance and noise level."""

        def stop_if_late(x: Any) -> None:
            if used(0) >= 1:
                raise StopIteration

        limits = [x * (mixing or kind != "mixing") for kind, (_, x) in UNITS.items()]
        most = np.repeat(limits, list(self.columns.sizes.values()))
        found = minimize(
            lambda x: self.objective(start.at(x[1:]), np.exp(3 * x[0])),
            np.r_[np.log(noise) / 3, start.search],
            jac=True,
            method="L-BFGS-B",
            bounds=np.vstack([np.log(NOISES) / 3, np.c_[-most, most]]),
            callback=stop_if_late,
            options={"maxfun": steps, "maxcor": 30},
        )
        return found.fun, start.at(found.x[1:]), float(np.exp(3 * found.x[0]))
