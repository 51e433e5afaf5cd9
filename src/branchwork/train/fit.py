"""`fit`: the pipeline from samples of an operator to a DeepONet whose error is estimated.

1. Prepare: generate or stream the samples if need be, then group, split and scale them.
2. Race the branches on the validation samples. An equation's residual is one more branch.
3. Calibrate: cross-validate the winner, and find where its error comes from.
4. Assemble the DeepONet in the user's units, with its error bars and its guards.
"""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from branchwork.data.dataset import Dataset
from branchwork.data.meshed import on_one_mesh
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError, unknown
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.trust.calibration import with_experience
from branchwork.model.trust.support import Support
from branchwork.problems.base import Problem
from branchwork.runtime import progress, resources
from branchwork.runtime.files import PathLike
from branchwork.train import assembly
from branchwork.train.branches import catalogue
from branchwork.train.calibrate.diagnosis import diagnose
from branchwork.train.calibrate.validation import Validated, share_for_race, validated
from branchwork.train.candidate import Branch, Surrogate
from branchwork.train.clock import Clock
from branchwork.train.finalists import Finalist, finalists
from branchwork.train.optimise import devices, resuming
from branchwork.train.prepare import geometry
from branchwork.train.prepare.sources import MEMORY, Assemble, Source, source_of
from branchwork.train.prepare.split import Split, described
from branchwork.train.prepare.task import Task
from branchwork.train.race import Race
from branchwork.train.runs import RunsSource

if TYPE_CHECKING:
    from branchwork.train.physics.residual import ResidualBranch

TRUNK_SHARE = 0.3  # The share of `seconds` in which an MLP trunk is trained after the race.


def fit(
    data: Dataset | Trajectories | Problem | PathLike,
    seconds: float | None = None,
    seed: int = 0,
    branch: str | Branch = "auto",
    trunk: str = "auto",
    problem: Problem | PathLike | None = None,
    labels: bool = True,
    positive: bool = False,
    *,
    p: int | None = None,
    watch: Callable[[DeepONet], None] | None = None,
    compare: Callable[[list[Finalist]], None] | None = None,
    checkpoint: PathLike | None = None,
    memory: float = MEMORY,
) -> DeepONet:
    """Fit a DeepONet to samples. Ctrl-C ends the training, and keeps the best model so far.

    Args:
        data: The samples. Those of one run are kept together, and few runs are cross-validated.
            Or `Trajectories`, of which one step is learned and judged by its roll-outs.
            Or a problem, its name or its TOML file, for which samples are generated.
        seconds: A budget by the clock for the whole call. Without it the effort is a fixed amount
            of work, and the result on one machine depends only on the data and the seed.
        seed: Seed of the split, the first weights and the batches.
        branch: "auto" races those that suit the data. Otherwise "linear", "kernel", "mlp",
            "rational", "implicit", "unrolled" or "recurrent", or a `Branch` of your own.
        trunk: "auto" takes the branch's own. Otherwise "pod", "spline", "hat", "fourier" or "mlp".
        problem: The data's equation. A branch trained on its residual joins the race, and the
            model meets its initial and Dirichlet data.
        labels: False trains on the residual alone.
        positive: Keep predictions from being negative.
        p: The most trunk functions.
        watch: Called with each model that takes the lead. These are not calibrated, and their
            `budget.measured` is the validation error.
        compare: Called after the race with the best three branches' names, validation errors and
            milliseconds for a prediction.
        checkpoint: A folder for the state of training, from which the same call goes on.
        memory: Gigabytes for a fit to data that is too large to use whole.

    Returns:
        The model. Its `budget` estimates the mean relative L2 error on new runs.

    >>> import numpy as np
    >>> import branchwork as bw
    >>> u = np.random.default_rng(0).normal(size=(40, 3)) @ np.vander(np.linspace(0, 1, 9), 3).T
    >>> model = bw.fit(bw.Dataset(u, u.cumsum(axis=1)))
    >>> model.details["branch"], model.budget.total < 1e-6
    ('linear', True)
    """
    _check(data, seconds, seed, trunk, p)
    named = [] if branch == "auto" else [catalogue.resolved(branch)]
    clock = Clock(seconds and devices.now() + seconds)

    # Prepare.
    form_named = branch not in ("auto", "mlp") or trunk != "auto" or p is not None
    data, residual = _samples_and_residual(data, problem, labels, form_named, seed, clock)
    request = _Request(named, residual, trunk, p, positive, labels, watch)
    source = _prepared(data, seed, clock.sooner(_closing(data, seconds or 0)), memory)
    assembly.check_trunk(source.task, trunk, p)

    with resources.one_blas_thread(), resuming.keeping(checkpoint):
        # Race.
        racing = source.clock.sooner(TRUNK_SHARE * seconds if seconds and trunk == "mlp" else 0)
        race = request.raced(source, racing)
        if longer := source.with_more_past(race, request.entered):
            source, race = longer, request.raced(longer, racing)

        # Calibrate and assemble. The first Ctrl-C never loses the model.
        if not clock.cancelled.is_set():
            try:
                if compare:
                    compare(finalists(race, source, request.assembler(source)))
                return request.finished(source, race)
            except KeyboardInterrupt:
                clock.cancelled.set()
        return request.finished(source, race)


@dataclass(frozen=True)
class _Request:
    """What the caller asked of the model, with the stages of `fit` that depend on it.

    `named` holds the branch that the caller named, if any, and `residual` is the branch of the
    data's equation. The other fields are arguments of `fit`.
    """

    named: list[Branch]
    residual: ResidualBranch | None
    trunk: str
    p: int | None
    positive: bool
    labels: bool
    watch: Callable[[DeepONet], None] | None

    def entered(self, task: Task, clock: Clock) -> Race:
        """Return a race that has not started, between the branches that suit the task."""
        residual = self.residual
        if residual and not (residual.supervised and residual.is_covered_by(task.domain.box)):
            return Race(task, clock, required=[residual])
        suited = catalogue.suited(task, self.named)
        required: list[Branch] = [residual] if residual else []
        if self.named:
            return Race(task, clock, required=[*suited, *required])
        return Race(task, clock, required, optional=suited)

    def raced(self, source: Source, clock: Clock) -> Race:
        """Run the race, and show `watch` each model that takes the lead."""
        task, assemble = source.task, self.assembler(source)

        def improved(model: Surrogate, error: float) -> None:
            if self.watch:
                budget = Budget({}, "relative_l2", measured=error)
                self.watch(replace(assemble(task, model), budget=budget))

        race = replace(self.entered(task, clock), improved=improved)
        race.run(share_for_race(task.split, clock) if self.labels else 1.0)
        return race

    def finished(self, source: Source, race: Race) -> DeepONet:
        """Return the race's winner as a DeepONet, with its budget, its bars and its guards."""
        trunk, p, assemble = self.trunk, self.p, self.assembler(source)
        winner = validated(race, dear=source.dear or trunk == "mlp")
        progress.report("Estimating the error")
        if race.leader.branch is self.residual:  # Its trunk follows from the problem.
            budget = diagnose(winner, race, trunk_chosen=False)
        else:
            winner = _with_trunk(winner, trunk, p, source.clock)
            optimal = trunk in ("auto", "pod")
            truncated = p is not None and p < len(winner.task.pod[1])
            budget = diagnose(winner, race, trunk_chosen=truncated or not optimal)
            if optimal and p is None:
                winner = source.refined(winner, assemble)
        model = assemble(winner.task, winner.model)
        model = replace(model, budget=budget, details=model.details | _details(race, winner))
        model = source.calibrated(model, winner, assemble)
        return with_experience(model, source.used, source.groups) if self.labels else model

    def assembler(self, source: Source) -> Assemble:
        """Return the function that makes a DeepONet, in the user's units, of a race's result."""

        def assemble(task: Task, model: Surrogate, support: Support | None = None) -> DeepONet:
            task, model = source.widened(task, model)
            made = assembly.assemble(task, model, Budget({}), {}, self.positive, support)
            return self.residual.imposed_on(made) if self.residual else made

        return assemble


def _prepared(data: Dataset | Trajectories, seed: int, clock: Clock, memory: float) -> Source:
    """Return the source of the samples, grouped, split and scaled, and say what they are."""
    progress.report("Preparing the data")
    if isinstance(data, Trajectories):
        source: Source = RunsSource(data, seed, clock, memory)
    else:
        source = source_of(on_one_mesh(data), seed, clock, memory)
    task = source.task
    progress.report(
        f"Fitting {described(task.data, task.split)}: {geometry.described(task.structure())}"
    )
    return source


def _samples_and_residual(
    data: Any, problem: Any, labels: bool, form_named: bool, seed: int, clock: Clock
) -> tuple[Dataset | Trajectories, ResidualBranch | None]:
    """Return the samples, generated if need be, and the branch of their equation if there is one.

    `form_named` says that the caller named a branch, a trunk or its size.
    """
    if problem is None and labels and isinstance(data, Dataset | Trajectories):
        return data, None
    if isinstance(data, Trajectories) or (isinstance(data, Dataset) and data.mesh is not None):
        raise BranchworkError(
            "Trajectories, and samples on meshes, are fitted from their values alone. Leave out "
            "`problem` and `labels`."
        )
    from branchwork.train.physics.residual import with_equation  # Solvers are slow to import.

    return with_equation(data, problem, labels, form_named, seed, clock)


def _with_trunk(winner: Validated, trunk: str, p: int | None, clock: Clock) -> Validated:
    """Project the model and its folds onto the trunk that was asked for, in equal times."""
    models = len({winner.model, *(x.model for x in winner.folds)})
    efforts = iter(replace(clock, lanes=1).efforts("Fitting the trunk", [math.inf] * models))
    return winner.changed(lambda task, x: assembly.with_trunk(task, x, trunk, p, next(efforts)))


def _closing(data: Dataset | Trajectories, seconds: float) -> float:
    """Return the seconds to keep for the diagnosis and the bars, as measured on one core."""
    by_size = min(len(data) * data.values_per_sample * 1.2e-6, 2.0, 0.17 * seconds)
    return 0.6 + 0.02 * seconds + by_size


def _details(race: Race, winner: Validated) -> dict[str, Any]:
    task, split = race.task, winner.task.split
    return {
        "data": described(task.data, split),
        "groups": split.count(),
        "folds": len(winner.folds),
        "samples": {name: len(getattr(split, name)) for name in Split.PARTS},
        "validation_errors": {k: x.error for k, x in race.entrants.items() if x.error < math.inf},
        **task.structure(),
        **winner.model.details,
        "seed": int(task.seed),
        "interrupted": race.clock.cancelled.is_set(),
    }


def _check(data: Any, seconds: Any, seed: Any, trunk: str, p: Any) -> None:
    if not isinstance(data, Dataset | Trajectories | Problem | str | os.PathLike):
        raise BranchworkError(
            f"fit takes a Dataset, Trajectories or a problem, and got {type(data).__name__}. "
            "Make one with Dataset(inputs, outputs) or read(path)."
        )
    if seconds is not None and not (
        isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf
    ):
        raise BranchworkError(f"Got seconds={seconds!r}. Give a positive number, or leave it out.")
    for name, value, least in (("seed", seed, 0), ("p", 1 if p is None else p, 1)):
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise BranchworkError(f"Got {name}={value!r}. Give a whole number of at least {least}.")
    if trunk not in assembly.TRUNKS:
        raise unknown("trunk", trunk, assembly.TRUNKS)
