"""The three ways to fit with an equation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.data.formats.containers import SUFFIXES
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.equations.setting import ProblemOnSensors, check_supported
from branchwork.model.inputs.experience import remembered, with_spreads
from branchwork.model.scoring.evaluation import evaluate
from branchwork.model.trust.calibration import Trial, cross_calibrated
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.grouping import numbered
from branchwork.problems.base import Problem
from branchwork.problems.inputs import Axis
from branchwork.problems.loading import as_problem, to_table
from branchwork.runtime import progress, resources
from branchwork.solvers.sampling.generate import GenerationPlan
from branchwork.solvers.targets import default_grid
from branchwork.train import trunks
from branchwork.train.calibrate.support import support_of
from branchwork.train.calibrate.validation import MOST_MEASURED, dear_folds
from branchwork.train.optimise import devices
from branchwork.train.physics import constraints, samples
from branchwork.train.physics.training import Trained, train
from branchwork.train.prepare.split import FOLDS, Split, described, split
from branchwork.train.prepare.task import Task

GENERATED, REFERENCES = 1000, 40  # samples: to fit to, and to measure a model without labels
WORK, SHARED_WORK = 25.0, 15.0  # nominal seconds on the residual: alone, and beside a fit to data
CLOSING = 1.0, 0.03  # seconds, and the share of the time, kept for the budget and calibration
SUPPORTING = 128  # samples that show the masked cells, and the trunk's error between the points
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

    def next_deadline(self, fits: int = 1) -> float | None:
        """When the next fit must end, if that many share the time left."""
        if (end := self.at(1 - CLOSING[1])) is None:
            return None
        now = devices.now()
        return now + (end - CLOSING[0] - now) / fits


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
        plan = GenerationPlan.of(job.problem, GENERATED, job.seed, None, None)
        data = samples.generated(plan, job.at(1 / 3))
        return job.plain(data, job.until(1))
    check_supported(job.problem)
    if data is None:
        return _without_data(job)
    return _with_data(job, samples.located(data, job.problem), labels)


def _without_data(job: Job) -> DeepONet:
    """Reference solutions measure the error and calibrate the bars, and take no other part."""
    plan = GenerationPlan.of(job.problem, REFERENCES, job.seed, None, None)
    references = samples.generated(plan, job.at(0.1))
    setting = ProblemOnSensors(job.problem, samples.ports_of(references))

    def draw(count: int) -> dict[str, Array]:
        return samples.drawn(job.problem, plan.lines, count, job.seed)

    with resources.one_blas_thread():
        trained = train(setting, draw, None, WORK, job.next_deadline(), job.seed)
        model = _assembled(job, trained, references)
    seen = {name: Field(trained.seen[name], x.sensors) for name, x in model.inputs.items()}
    model = replace(model, inputs=with_spreads(model.inputs, seen))
    return _measured_on_all(model, trained, references, np.arange(len(references)))


def _with_data(job: Job, data: Dataset, labels: bool) -> DeepONet:
    """The better, on validation, of a fit with the residual and one to the data alone."""
    parts = split(data, job.seed)
    ports = with_spreads(samples.ports_of(data), data[parts.training].input_fields)
    setting = ProblemOnSensors(job.problem, ports)
    _check_agreement(setting, data[parts.training])
    details: dict[str, Any] = {"data": described(data, parts)}

    def fitted(part: Split | None, fits_left: int) -> Trained:
        known = samples.labels_of(data[part.training], job.problem) if part else None
        draw, work = partial(samples.like, setting, seed=job.seed), SHARED_WORK if part else WORK
        with resources.one_blas_thread():
            return train(setting, draw, known, work, job.next_deadline(fits_left), job.seed)

    if not labels:
        rows = np.r_[parts.held_out, parts.training][:MOST_MEASURED]
        trained = fitted(None, 1)
        model = _assembled(job, trained, data, details)
        return _measured_on_all(model, trained, data[rows], parts.groups[rows])
    rival = job.plain(data, job.until(0.45))
    errors, rivals = rival.details["validation_errors"], _constrained(job, setting, rival, data)
    if rival.details["interrupted"] and rivals:
        return rivals[0]
    folds = dear_folds(parts)
    splits = folds if len(parts.calibration) else [*folds, parts.with_validation_trained_on()]
    fits = [fitted(parts, len(splits))]
    error = float(_errors(_assembled(job, fits[0], data), data[parts.validation]).mean())
    details["validation_errors"] = errors | {"residual": error}
    if rivals and errors[rival.details["branch"]] < error:
        return replace(rivals[0], details=rival.details | details)
    while len(fits) < len(splits) and not fits[-1].interrupted:
        fits.append(fitted(splits[len(fits)], len(splits) - len(fits)))
    details["interrupted"] = fits[-1].interrupted
    # After Ctrl-C the first fit is kept, and a later one that was cut short measures nothing.
    fits, kept = (fits[:-1] or fits, 0) if fits[-1].interrupted else (fits, -1)
    rows, trials = splits[kept].training, []
    for trained, part in zip(fits, folds, strict=False):
        held = part.held_out[:MOST_MEASURED]
        unseen = np.flatnonzero(~np.isin(rows, part.training))
        trials.append(Trial(_assembled(job, trained, data), data[held], part.groups[held], unseen))
    model, share = _assembled(job, fits[kept], data, details), len(parts.training) / len(rows)
    return remembered(_measured(model, fits[kept], data[rows], trials, share), data, parts.groups)


def _measured_on_all(model: DeepONet, trained: Trained, data: Dataset, groups: Array) -> DeepONet:
    """Measure a model that saw no outputs. Each sample's distance is taken from those of others."""
    folds = numbered(groups) % FOLDS
    parts = (np.flatnonzero(folds == k) for k in np.unique(folds))
    return _measured(model, trained, data, [Trial(model, data[x], groups[x], x) for x in parts])


def _measured(
    model: DeepONet, trained: Trained, data: Dataset, trials: list[Trial], share: float = 1.0
) -> DeepONet:
    """The model with the budget and the bars of trials that had this share of its `data`."""
    errors = np.hstack([_errors(x.model, x.samples) for x in trials])
    budget = trained.budget().measured_on(errors, np.hstack([x.groups for x in trials]), share)
    few = data[:SUPPORTING].loaded()
    task = Task(few, Split.whole(len(few)), 0)
    model = replace(model, budget=budget, support=support_of(task, trunks.splines(task)))
    return cross_calibrated(model, data, trials)


def _errors(model: DeepONet, data: Dataset) -> Array:
    return evaluate(model, data, extrapolate=True).errors


def _layout(
    job: Job, setting: ProblemOnSensors, data: Dataset
) -> tuple[constraints.Grid, dict[str, Any]]:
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


def _assembled(
    job: Job, trained: Trained, data: Dataset, more: dict[str, Any] | None = None
) -> DeepONet:
    residual = trained.branch.residual
    grid, fields = _layout(job, residual.setting, data)
    details = {
        "branch": "residual",
        "trunk": "spline",
        "spectral_grid": "×".join(map(str, residual.shape)),
        "seed": int(job.seed),
        "interrupted": trained.interrupted,
    } | (more or {})
    progress.report("Estimating the error")
    method = "mlp branch trained on the residual, spline trunk"
    return trained.model(grid, budget=Budget({}), method=method, details=details, **fields)


def _constrained(
    job: Job, setting: ProblemOnSensors, model: DeepONet, data: Dataset
) -> list[DeepONet]:
    """A fit to data with the problem's values put in place, if it reaches all of the domain."""
    low, high = np.transpose([axis[1:3] for axis in job.problem.output_axes])
    if (np.abs([model.domain.low - low, model.domain.high - high]) > 0.1 * (high - low)).any():
        return []
    grid, fields = _layout(job, setting, data)
    if not setting.faces(grid):
        return [replace(model, problem=fields["problem"])]
    fields |= {name: getattr(model, name) for name in ("budget", "method", "details")}
    found = constraints.constrained(setting, grid, constraints.values_of(model, grid), {}, **fields)
    kept = "calibration", "support", "experience"
    return [replace(found, **{name: getattr(model, name) for name in kept})]


def _check_agreement(setting: ProblemOnSensors, data: Dataset) -> None:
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
