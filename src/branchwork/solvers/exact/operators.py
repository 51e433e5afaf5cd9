"""The values of an `Operator`: a built-in one, or the user's own function."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array, as_numbers, check_finite
from branchwork.numerics.axes import Axis
from branchwork.problems import operators
from branchwork.problems.equations import AdvectionDiffusion
from branchwork.problems.formulas import parse
from branchwork.problems.inputs import Input
from branchwork.solvers.elements import transport
from branchwork.solvers.functions import ProblemBatch, SlotFunction, peak
from branchwork.solvers.refinement import Level, Levels
from branchwork.solvers.targets import Targets


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield a built-in operator's values ever more accurately, or those of a user's function."""
    problem = batch.problem
    if problem.simulated:
        return _called(batch, targets)
    operator = operators.builtin(problem.function)
    if isinstance(operator, operators.Antiderivative):
        return _integrals(batch, targets, tol, operator.transform)
    slot, keys = "source", dict[str, Any]()
    if isinstance(operator, operators.Heat):
        slot, keys = "initial", vars(operator) | {"boundary": "periodic"}
    keys[slot] = Input()
    equation = AdvectionDiffusion(problem.domain, **keys)
    batch = ProblemBatch.of(equation).filled({slot: batch["input"]}, batch.count)
    return transport.spectral(batch, Targets(equation, targets.points, targets.wanted), tol)


def _integrals(batch: ProblemBatch, targets: Targets, tol: float, transform: str | None) -> Levels:
    """Gauss panels between the targets and the input's breaks."""
    (axis,), x = batch.problem.space, targets.points[:, 0]
    cuts = np.unique(np.r_[x, batch["input"].edges(axis, tol), batch["input"].breaks("x")])
    for level in range(12):
        edges = polynomials.subdivide(cuts, axis.length / (16 * 2**level), least=level - 4)
        nodes, weights = polynomials.panels(edges, min(3 + level, 8))
        u = batch["input"].on(x=nodes.ravel())
        u = np.broadcast_to(parse(transform or "u")(u=u), (batch.count, nodes.size))
        panels = (u.reshape(-1, *nodes.shape) * weights).sum(axis=2)
        totals = np.pad(panels.cumsum(axis=1), ((0, 0), (1, 0)))
        batch = batch.take((yield Level(totals[:, np.searchsorted(edges, x)], peak(totals))))


def _called(batch: ProblemBatch, targets: Targets) -> Levels:
    """The function defines the operator, so there is nothing to refine."""
    problem, points = batch.problem, targets.points[: targets.wanted]
    values = np.empty((batch.count, len(points)))
    argument = None
    for i, row in enumerate(values):
        u = _as_callable(batch.take(np.array([i]))["input"], problem.space)
        if argument is None:
            argument, result = _first_call(problem.function, u, points)
        else:
            result = problem.function(u, argument.copy())
        result = as_numbers(result, "what the operator returns")
        if result.size != len(points):
            raise BranchworkError(
                f"The operator's function returned shape {result.shape} for points of shape "
                f"{points.shape}. It must return one value for each point."
            )
        row[:] = result.ravel()
    check_finite(values, "what the operator returns", "Mend its function.")
    yield Level(values, peak(values))
    yield Level(values, peak(values))


def _first_call(
    function: Callable[..., Any], u: Callable[..., Any], points: Array
) -> tuple[Array, Any]:
    """The form of the points that the function takes, and its result for them.

    That is (count, d), unless in 1D the function proves to be written for a plain vector.
    """
    if points.shape[1] == 2:
        return points, function(u, points.copy())
    with contextlib.suppress(TypeError, ValueError):
        if np.size(result := function(u, points.copy())) == len(points):
            return points, result
    return points[:, 0], function(u, points[:, 0].copy())


def _as_callable(function: SlotFunction, space: tuple[Axis, ...]) -> Callable[..., Any]:
    """u(x) or u(x, y) for arrays of any shape. In 2D one array of (…, 2) points serves too."""

    def u(*coordinates: Any) -> Any:
        if len(coordinates) < len(space):
            coordinates = tuple(np.moveaxis(coordinates[0], -1, 0))
        arrays = np.broadcast_arrays(*coordinates)
        flat = {axis.name: x.ravel() * 1.0 for axis, x in zip(space, arrays, strict=True)}
        return np.broadcast_to(function.at(**flat)[0], arrays[0].size).reshape(arrays[0].shape) + 0

    return u
