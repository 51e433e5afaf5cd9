"""`DeepONet.residual`: a prediction checked against the equation, with no reference solution."""

from dataclasses import replace
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model import prediction
from branchwork.model.equations.resolution import resolved
from branchwork.model.equations.terms import ProblemOnSensors, check_supported
from branchwork.model.parts import ModelParts
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, slices
from branchwork.problems.base import Problem
from branchwork.problems.loading import as_problem, from_table
from branchwork.runtime.resources import BATCH_VALUES

FINENESS = 1.5  # With so many more nodes, a model trained on the residual is tested at new ones.


def residuals(model: ModelParts, batch: prediction.InputBatch, problem: Any) -> Array:
    """Return the (n,) norms of the preconditioned residuals, relative to the predictions' norms.

    `problem` may be None if the model records its equation.
    """
    if problem is None and model.problem is None:
        raise BranchworkError(
            "The model was fitted to data alone, and knows no equation. Give one with `problem=`."
        )
    problem = from_table(model.problem or {}) if problem is None else as_problem(problem)
    check_supported(problem)
    _check_covers(model, problem)
    typical = {name: spec.examples(32) for name, spec in model.inputs.items()}
    residual = resolved(ProblemOnSensors(problem, model.inputs), typical, FINENESS)
    points, found = grids.flatten(list(residual.grid.values())), np.empty(len(batch))
    for rows in slices(len(batch), len(points), BATCH_VALUES // 2):
        readings = {name: x[rows] for name, x in batch.values.items()}
        part = replace(batch, values=readings, doubts={}, first=rows.start)
        values = prediction.predict(model, part, points, extrapolate=True).values
        values = values.reshape(-1, *residual.shape)
        errors = residual.norms(residual.error(values, readings))
        found[rows] = errors / residual.norms(values)
    return found[0] if batch.single else found


def _check_covers(model: ModelParts, problem: Problem) -> None:
    if problem.end is not None and problem.time != (0, problem.end):
        raise BranchworkError(
            "The residual needs the solution at all times from 0, and this problem's output has "
            f"time={problem.time}. Use a model of the whole field, with time=(0, {problem.end:g})."
        )
    low, high = np.transpose([axis[1:3] for axis in problem.axes])
    domain = model.domain
    fits = domain.dimension == len(low) and model.branch.graph.outputs[0].size == model.p
    if not fits or (np.abs([domain.low - low, domain.high - high]) > 0.05 * (high - low)).any():
        axes = ", ".join(f"{x.low:g} ≤ {x.name} ≤ {x.high:g}" for x in problem.axes)
        raise BranchworkError(
            f"The problem's solution is one field on {axes}, in that order, and the model's is on "
            f"{np.c_[domain.low, domain.high].tolist()}. Give the problem that it was made for."
        )
