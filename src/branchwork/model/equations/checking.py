"""`DeepONet.residual`: a prediction checked against the equation, with no reference solution."""

from dataclasses import replace
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model import prediction
from branchwork.model.deeponet import DeepONet
from branchwork.model.equations.resolution import resolved
from branchwork.model.equations.setting import ProblemOnSensors, check_supported
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.problems.loading import as_problem, from_table

FINENESS = 1.5  # so that a model trained on the residual is not tested at its own nodes
BATCH_VALUES = 2**20


def residuals(model: DeepONet, batch: prediction.Batch, problem: Any) -> Array:
    if problem is None and model.problem is None:
        raise BranchworkError(
            "The model was fitted to data alone, and knows no equation. Give one with `problem=`."
        )
    problem = from_table(model.problem or {}) if problem is None else as_problem(problem)
    check_supported(problem)
    _check_covers(model, problem)
    typical = {name: port.examples(32) for name, port in model.inputs.items()}
    residual = resolved(ProblemOnSensors(problem, model.inputs), typical, FINENESS)
    points, found = grids.flatten(list(residual.grid.values())), np.empty(len(batch))
    step = max(1, BATCH_VALUES // len(points))
    for start in range(0, len(batch), step):
        readings = {name: x[start : start + step] for name, x in batch.values.items()}
        part = replace(batch, values=readings, doubts={}, first=start)
        values = prediction.predict(model, part, points, extrapolate=True).values
        values = values.reshape(-1, *residual.shape)
        errors = residual.norms(residual.error(values, readings))
        found[start : start + step] = errors / residual.norms(values)
    return found[0] if batch.single else found


def _check_covers(model: DeepONet, problem: Problem) -> None:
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
