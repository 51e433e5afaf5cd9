"""The three ways to fit with an equation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from branchwork import progress, resources
from branchwork.data.containers import SUFFIXES
from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.calibration import calibrated, with_spreads
from branchwork.model.deeponet import DeepONet
from branchwork.model.equations.setting import Setting, check_supported
from branchwork.model.evaluation import evaluate
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.problems.inputs import Axis
from branchwork.problems.loading import as_problem, to_table
from branchwork.solvers.generate import Plan
from branchwork.solvers.targets import default_grid
from branchwork.train import devices
from branchwork.train.physics import constraints, samples
from branchwork.train.physics.training import Trained, train
from branchwork.train.split import split

GENERATED, REFERENCES = 1000, 40  # samples: to fit to, and to measure a model without labels
WORK, SHARED_WORK = 25.0, 15.0  # nominal seconds on the residual: alone, and beside a fit to data
CLOSING = 1.0, 0.03  # seconds, and the share of the time, kept for the budget and calibration
MOST_MISMATCH = 0.25  # of the outputs' size, between the data and the problem's boundary values


@dataclass(frozen=True)
class Job:
    """A call of `fit`. `plain(data, seconds)` fits to data alone, with the caller's options."""

    problem: Problem
    plain: Callable[[Dataset, float | None], DeepONet]
    start: float
    seconds: float | None
    seed: int
    positive: bool

    def at(self, share: float) -> float | None:
        """The time at which this share of the seconds is spent."""
        return None if self.seconds is None else self.start + share * self.seconds

    def until(self, share: float) -> float | None:
        """The seconds from now to then."""
        return None if (end := self.at(share)) is None else max(end - devices.now(), 0.1)

    @property
    def deadline(self) -> float | None:
        return None if (end := self.at(1 - CLOSING[1])) is None else end - CLOSING[0]


def fit(
    plain: Callable[..., DeepONet], data: Any, problem: Any, labels: bool, **options: Any
) -> DeepONet:
    """Fit to a problem, or to data with one. `plain` fits to data alone, and takes the options."""
    start, seconds = devices.now(), options.pop("seconds")
    if not isinstance(data, Dataset):
        if problem is not None:
            raise BranchworkError("Got two problems. Give one, or a Dataset and then `problem=`.")
        if not isinstance(data, Problem) and Path(data).suffix.lower() in SUFFIXES:
            raise BranchworkError(f"{data} is a data file. Read it first, as in fit(read(path)).")
        data, problem = None, data
    if problem is None:
        raise BranchworkError("Without labels, a model learns from an equation. Give `problem=`.")
    if not labels and (
        options["branch"] not in ("auto", "mlp") or options["trunk"] != "auto" or options["p"]
    ):
        raise BranchworkError(
            "Without labels, the branch is an MLP and the trunk follows from the problem. Leave "
            "out `branch`, `trunk` and `p`."
        )
    job = Job(
        as_problem(problem),
        partial(plain, **options),
        start,
        seconds,
        options["seed"],
        options["positive"],
    )
    if data is None and labels:
        plan = Plan.of(job.problem, GENERATED, job.seed, None, None)
        data = samples.generated(plan, job.at(1 / 3))
        return job.plain(data, job.until(1))
    check_supported(job.problem)
    if data is None:
        return _without_data(job)
    return _with_data(job, samples.located(data, job.problem), labels)


def _without_data(job: Job) -> DeepONet:
    """Reference solutions measure the error and calibrate the bars, and take no other part."""
    plan = Plan.of(job.problem, REFERENCES, job.seed, None, None)
    references = samples.generated(plan, job.at(0.1))
    setting = Setting(job.problem, samples.ports_of(references))

    def draw(count: int) -> dict[str, Array]:
        return samples.drawn(job.problem, plan.lines, count, job.seed)

    with resources.one_blas_thread():
        trained = train(setting, draw, None, WORK, job.deadline, job.seed)
        model = _assembled(job, trained, references)
        budget = trained.budget(evaluate(model, references).relative_l2)
    seen = {name: Field(trained.seen[name], x.sensors) for name, x in model.inputs.items()}
    model = replace(model, budget=budget, inputs=with_spreads(model.inputs, seen))
    return calibrated(model, references, references)


def _with_data(job: Job, data: Dataset, labels: bool) -> DeepONet:
    """The better, on validation, of a fit with the residual and one to the data alone."""
    parts = split(data, job.seed)
    training, held_out = data[parts.training], data[parts.calibration]
    setting = Setting(job.problem, with_spreads(samples.ports_of(data), training.input_fields))
    rivals, errors = [], {}
    _check_agreement(setting, training)
    if labels:
        rival = job.plain(data, job.until(0.45))
        errors = rival.details["validation_errors"]
        rivals = _constrained(job, setting, rival, data)
        if rival.details["interrupted"] and rivals:
            return calibrated(rivals[0], training, held_out)
    with resources.one_blas_thread():
        known = samples.labels_of(training, job.problem) if labels else None

        def draw(count: int) -> dict[str, Array]:
            return samples.like(setting, count, job.seed)

        trained = train(
            setting, draw, known, SHARED_WORK if labels else WORK, job.deadline, job.seed
        )
        model = _assembled(job, trained, data)
        error = evaluate(model, data[parts.validation], extrapolate=True).relative_l2
        if rivals and errors[rivals[0].details["branch"]] < error:
            model = rivals[0]
        else:
            unseen = data[np.r_[parts.validation, parts.calibration]]
            measured = evaluate(model, unseen, extrapolate=True).relative_l2
            model = replace(model, budget=trained.budget(measured))
    details = model.details | {"validation_errors": errors | {"residual": error}}
    return calibrated(replace(model, details=details), training, held_out)


def _layout(job: Job, setting: Setting, data: Dataset) -> tuple[constraints.Grid, dict[str, Any]]:
    """The trunk's grid, and the fields of a model that predicts in the data's shape."""
    output, nodes = data.output, default_grid(job.problem, job.problem.sampling.points)
    if output.axes:
        pairs = zip(output.axes, nodes, job.problem.output_axes, strict=True)
        nodes = tuple(own if _spans(own, axis) else default for own, default, axis in pairs)
    points, shape = data.points, output.values.shape[1:]
    if output.scattered_by_sample:
        points, shape = grids.flatten(nodes), tuple(map(len, nodes))
    fields = {
        "points": points,
        "grid": shape,
        "outputs": dict.fromkeys(data.output_fields, ()),
        "problem": to_table(job.problem),
        "positive": job.positive,
    }
    return constraints.trunk_grid(setting, nodes), fields


def _spans(nodes: Array, axis: Axis) -> bool:
    """Whether the nodes are close enough, all along the axis, for a trunk."""
    gaps = np.diff(np.r_[axis.low, nodes, axis.high])
    return bool(gaps.max() < min(axis.length / 12, 3 * np.median(gaps)))


def _assembled(job: Job, trained: Trained, data: Dataset) -> DeepONet:
    residual = trained.branch.residual
    grid, fields = _layout(job, residual.setting, data)
    details = {
        "branch": "residual",
        "trunk": "spline",
        "spectral_grid": "×".join(map(str, residual.shape)),
        "seed": int(job.seed),
        "interrupted": trained.interrupted,
    }
    progress.report("Estimating the error")
    method = "mlp branch trained on the residual, spline trunk"
    return trained.model(grid, budget=Budget({}), method=method, details=details, **fields)


def _constrained(job: Job, setting: Setting, model: DeepONet, data: Dataset) -> list[DeepONet]:
    """A fit to data with the problem's values put in place, if it reaches all of the domain."""
    low, high = np.transpose([axis[1:3] for axis in job.problem.output_axes])
    if (np.abs([model.domain.low - low, model.domain.high - high]) > 0.1 * (high - low)).any():
        return []
    grid, fields = _layout(job, setting, data)
    if not setting.faces(grid):
        return [replace(model, problem=fields["problem"])]
    fields |= {name: getattr(model, name) for name in ("budget", "method", "details")}
    return [
        constraints.constrained(setting, grid, constraints.values_of(model, grid), {}, **fields)
    ]


def _check_agreement(setting: Setting, data: Dataset) -> None:
    """Refuse data on a grid that contradicts the initial or Dirichlet values of the problem."""
    few, problem = data[:16].loaded(), setting.problem
    if few.output.axes is None:
        return
    axes = (*few.output.axes, np.array([problem.end]))
    grid = dict(zip((axis.name for axis in problem.axes), axes, strict=False))
    values = few.output.gridded.reshape(len(few), *map(len, grid.values()))
    for name, mask in setting.faces(grid).items():
        given = setting.on_grid(name, samples.readings_of(few), grid)
        misses = np.abs(values - given)[np.broadcast_to(mask > 0, values.shape)]
        if np.mean(misses) > MOST_MISMATCH * np.sqrt(np.mean(values**2)):
            raise BranchworkError(
                f"The data differs from the problem's {name} values by {np.mean(misses):.3g} on "
                f"average. Check the problem, and that the data's axes come in the order "
                f"({', '.join(axis.name for axis in problem.output_axes)})."
            )
