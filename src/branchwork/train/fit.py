"""`fit`: from samples of an operator to a DeepONet, with an estimate of where its error lies."""

import math
import numbers
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.errors import BranchworkError, unknown
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.inputs.experience import remembered
from branchwork.problems.base import Problem
from branchwork.runtime import progress, resources
from branchwork.runtime.files import PathLike
from branchwork.train.assembly import TRUNKS, assemble, with_trunk
from branchwork.train.calibrate.diagnosis import Circumstances, diagnose
from branchwork.train.calibrate.validation import Fold, Verdict, mean_error
from branchwork.train.candidate import Effort, Surrogate
from branchwork.train.optimise import devices, resuming
from branchwork.train.prepare.geometry import looks_transposed
from branchwork.train.prepare.sources import MEMORY, source_of
from branchwork.train.prepare.split import Split, described
from branchwork.train.prepare.task import Task
from branchwork.train.race import BRANCHES, Race

TRUNK_SHARE = 0.3  # of the time, for an MLP trunk


def fit(
    data: Dataset | Problem | PathLike,
    seconds: float | None = None,
    seed: int = 0,
    branch: str = "auto",
    trunk: str = "auto",
    problem: Problem | PathLike | None = None,
    labels: bool = True,
    positive: bool = False,
    *,
    p: int | None = None,
    watch: Callable[[DeepONet], None] | None = None,
    checkpoint: PathLike | None = None,
    memory: float = MEMORY,
) -> DeepONet:
    """Fit a DeepONet to samples. Ctrl-C ends the training, and keeps the best model so far.

    Args:
        data: The samples. Those of one run are kept together, and few runs are cross-validated.
            Or a problem, its name or its TOML file, for which samples are generated.
        seconds: A budget by the clock. Without it the effort is a fixed amount of work, and the
            result depends only on the data and the seed.
        seed: Seed of the split, the first weights and the batches.
        branch: "auto" races those that suit the data. Otherwise "linear", "kernel", "mlp",
            "rational", "unrolled" or "recurrent".
        trunk: "auto" takes the branch's own. Otherwise "pod", "spline", "hat", "fourier" or "mlp".
        problem: The data's equation. Its residual joins the loss, and the model meets its initial
            and Dirichlet data.
        labels: False trains on the residual alone.
        positive: Keep predictions from being negative.
        p: The most trunk functions.
        watch: Called with each model that takes the lead. These are not calibrated, and their
            `budget.measured` is the validation error.
        checkpoint: A folder for the state of training, from which the same call goes on.
        memory: Gigabytes for a fit to data that is too large to use whole.
    """
    start = devices.now()
    _check(data, seconds, seed, branch, trunk, p)
    if problem is not None or not labels or not isinstance(data, Dataset):
        from branchwork.train.physics import fitting

        options = {"branch": branch, "trunk": trunk, "positive": positive, "p": p, "watch": watch}
        options["memory"] = memory
        with resuming.keeping(checkpoint):
            return fitting.fit(fit, data, problem, labels, seconds=seconds, seed=seed, **options)
    _check_orientation(data)
    deadline = None if seconds is None else start + seconds - _closing(data, seconds)
    progress.report("Preparing the data")
    source = source_of(data, seed, deadline, memory)
    task = source.task
    progress.report(f"Fitting {described(task.data, task.split)}")

    def improved(model: Surrogate, error: float) -> None:
        if watch:
            so_far = Budget({}, "relative_l2", measured=error)
            watch(assemble(*source.widened(task, model), so_far, {}, positive))

    def finished() -> DeepONet:
        verdict = race.verdict(dear=source.dear or trunk == "mlp")
        progress.report("Estimating the error")
        waiting = len({verdict.model, *(x.model for x in verdict.folds)})

        def projected(task: Task, model: Surrogate) -> Surrogate:
            nonlocal waiting
            now, waiting = devices.now(), waiting - 1
            until = source.deadline and now + (source.deadline - now) / (waiting + 1)
            return with_trunk(task, model, trunk, p, Effort(math.inf, until))

        verdict = verdict.changed(projected)
        chosen = trunk not in ("auto", "pod") or (p is not None and p < len(verdict.task.pod[1]))
        budget = diagnose(
            verdict, Circumstances(race.unfinished, race.enough_data, branch != "auto", chosen)
        )
        note = f"A linear model's error is {_linear_error(race, verdict):.1e}. {budget.note}"
        budget, details = replace(budget, note=note), _details(race, verdict)
        assembled = partial(assemble, budget=budget, details=details, positive=positive)
        model = source.finished(verdict, assembled, free=trunk in ("auto", "pod") and p is None)
        return remembered(model, source.used, source.groups)

    for_trunk = TRUNK_SHARE * seconds if seconds and trunk == "mlp" else 0
    race = Race(task, branch, source.deadline and source.deadline - for_trunk, improved)
    with resources.one_blas_thread(), resuming.keeping(checkpoint):
        race.run()
        if not race.cancelled.is_set():
            try:
                return finished()
            except KeyboardInterrupt:  # The first one never loses the model.
                race.cancelled.set()
        return finished()


def _closing(data: Dataset, seconds: float) -> float:
    """The seconds to keep for diagnosis and calibration."""
    by_size = min(len(data) * data.values_per_sample * 1.2e-6, 2.0, 0.17 * seconds)
    return 0.6 + 0.02 * seconds + by_size


def _linear_error(race: Race, verdict: Verdict) -> float:
    """Return the linear branch's error on held-out samples."""
    linear = race.entries["linear"]
    if verdict.model.name == "linear":
        return mean_error(verdict.folds)
    assert linear.best is not None
    return mean_error([Fold(race.task, linear.best)])


def _details(race: Race, verdict: Verdict) -> dict[str, Any]:
    task, split = race.task, verdict.task.split
    return {
        "data": described(task.data, split),
        "groups": split.count(),
        "folds": len(verdict.folds),
        "samples": {name: len(getattr(split, name)) for name in Split.PARTS},
        "validation_errors": {
            name: x.error for name, x in race.entries.items() if x.error < math.inf
        },
        "periodic": task.layout.domain.periodic.tolist(),
        "seed": int(task.seed),
        "interrupted": race.cancelled.is_set(),
    }


def _check_orientation(data: Dataset) -> None:
    """Refuse arrays that are all transposed, which their shapes alone cannot show."""
    fields = [*data.input_fields.values(), *data.output_fields.values()]
    if not data.on_disk and all(
        x.defaulted and looks_transposed(np.asarray(x.values)) for x in fields
    ):
        raise BranchworkError(
            "The axes look swapped: the values run smoothly from sample to sample, and at random "
            "from point to point. Samples come first, so transpose the arrays. If they are right "
            "as they are, give the points' coordinates."
        )


def _check(data: Any, seconds: Any, seed: Any, branch: str, trunk: str, p: Any) -> None:
    if not isinstance(data, Dataset | Problem | str | os.PathLike):
        raise BranchworkError(
            f"fit takes a Dataset or a problem, and got {type(data).__name__}. "
            "Make one with Dataset(inputs, outputs) or read(path)."
        )
    if seconds is not None and not (
        isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf
    ):
        raise BranchworkError(f"Got seconds={seconds!r}. Give a positive number, or leave it out.")
    for name, value, least in (("seed", seed, 0), ("p", 1 if p is None else p, 1)):
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise BranchworkError(f"Got {name}={value!r}. Give a whole number of at least {least}.")
    for kind, name, choices in (("branch", branch, ("auto", *BRANCHES)), ("trunk", trunk, TRUNKS)):
        if name not in choices:
            raise unknown(kind, name, choices)
