"""Reference solutions, for one problem or for a batch of its inputs."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array, check_finite
from branchwork.numerics.axes import Line
from branchwork.problems import checks
from branchwork.problems.base import Problem
from branchwork.problems.features import narrowest
from branchwork.problems.loading import as_problem
from branchwork.runtime import progress, resources
from branchwork.solvers import methods
from branchwork.solvers.functions import ProblemBatch, Series
from branchwork.solvers.refinement import BatchTooLarge, refine, require
from branchwork.solvers.targets import Targets

DEFAULT_TOL = 1e-8


def solve(problem: Any, points: Any, tol: float | None = None) -> Array:
    """Solve a problem at some points, refining until the estimated error meets a tolerance.

    Args:
        problem: A problem with no `Input`, its name, or its TOML file.
        points: (q, d), a plain vector in 1D, or a tuple of axis vectors for a grid. Time is the
            last coordinate when the problem's `time` is a pair.
        tol: The error allowed, relative to max|u|. The default is 1e-8; it is 1e-2 with a mask or
            jumps beyond 1D, and with shocks that only finite volumes can follow. In 3D the default
            aims at 1e-8 and accepts 1e-4, as singular edges may allow no more.

    Returns:
        The solution as (q,), or as (q, 2) for 2D Burgers.

    Raises:
        BranchworkError: With the accuracy reached, if refinement cannot meet `tol`.

    Example:
        >>> import branchwork as bw
        >>> heat = bw.AdvectionDiffusion((0, "pi"), initial="sin(x)", time=1)
        >>> bw.solve(heat, [1.5707963], tol=1e-6).round(4)  # exp(−1)
        array([0.3679])
    """
    return solve_batch(as_problem(problem), {}, {}, points, tol)[0][0]


def solve_batch(
    problem: Problem,
    readings: Mapping[str, Any],
    lines: Mapping[str, tuple[Line, ...]],
    points: Any,
    tol: float | None = None,
    at_worst: float = 0.0,
) -> tuple[Array, float]:
    """Solve for inputs that interpolate `readings`. Return (n, q[, c]) values and the accuracy.

    Each input's readings are (n, *sensor counts) on its `lines`, or (n,) for a scalar. The accuracy
    is the worst sample's estimated error relative to its max|u|. `NotConverged` carries it if it
    misses both `tol` and `at_worst`.
    """
    inputs = {name: _series(problem, name, readings, lines) for name in problem.inputs}
    count = max((len(series.weights) for series in inputs.values()), default=1)
    batch = ProblemBatch.of(problem).filled(inputs, count)
    targets = Targets.of(problem, points)
    size, parts, accuracy = methods.chunk_size(batch, targets), [], 0.0
    for first in range(0, batch.count, size):
        progress.report("Solving", first / batch.count)
        chunk = batch.take(np.arange(first, min(first + size, batch.count)))
        values, errors, allowed = solutions(chunk, targets, tol, DEFAULT_TOL)
        numbered = first if inputs else None
        worst = require(errors, max(allowed, at_worst), numbered, narrowest(batch.features))
        accuracy = max(accuracy, worst)
        parts.append(values)
    return np.concatenate(parts), accuracy


def solutions(
    batch: ProblemBatch, targets: Targets, tol: float | None, default: float, sampled: bool = False
) -> tuple[Array, Array, float]:
    """Return a batch's values at the points wanted, each sample's error, and the error allowed.

    `sampled` heeds the problem's `[sampling]` table, which may ask for an unconverged scheme.
    """
    if tol is not None and not 1e-15 <= (tol := checks.positive("tol", tol)) < 1:
        raise checks.got("tol", tol, "from 1e-15 to below 1: it is relative to max|u|")
    problem, shape = batch.problem, (batch.count, len(targets.points))
    method = methods.choose(batch, targets, sampled and problem.sampling.nodes is not None)
    aim, allowed = tol or method.aim or default, tol or method.allowed or default
    if len(targets.later):
        with resources.one_blas_thread(), np.errstate(all="ignore"):
            values, errors = _refined(method, batch, targets, aim)
    else:
        values, errors = np.zeros(shape + (2,) * (problem.components - 1)), np.zeros(batch.count)
    if len(start := targets.start):
        names = [name for name in problem.slots if name.startswith("initial")]
        for k, name in enumerate(names):
            np.atleast_3d(values)[:, start, k] = targets.sample(batch[name], start)
    return values[:, : targets.wanted], errors, allowed


def _refined(
    method: methods.Method, batch: ProblemBatch, targets: Targets, tol: float
) -> tuple[Array, Array]:
    """Refine a batch, in parts if the whole proves too large."""
    with contextlib.suppress(BatchTooLarge):
        return refine(method.levels(batch, targets, tol), tol, narrowest(batch.features))
    parts = np.array_split(np.arange(batch.count), min(batch.count, 5))
    results = (_refined(method, batch.take(rows), targets, tol) for rows in parts)
    values, errors = zip(*results, strict=True)
    return np.concatenate(values), np.concatenate(errors)


def _series(problem: Problem, name: str, readings: Mapping, lines: Mapping) -> Series:
    if name not in readings:
        raise BranchworkError(
            f"{name} is an Input, and has no values to solve for. Give it a number or a formula "
            f"(--set {name}=...), or draw samples with `generate`."
        )
    axes, own = problem.slots[name].input_axes, lines.get(name, ())
    values = np.asarray(readings[name], float)
    check_finite(values, f"the readings of {name}")
    bases = {axis.name: line for axis, line in zip(axes, own, strict=True)}
    return Series(bases, values.reshape(len(values), *(len(line.nodes) for line in own)))
