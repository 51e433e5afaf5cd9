"""The stages of `fit`, from samples of an operator to a DeepONet whose error is estimated.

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
from branchwork.train.prepare.sources import Assemble, Source, source_of
from branchwork.train.prepare.split import Split, described
from branchwork.train.prepare.task import Task
from branchwork.train.race import Race
from branchwork.train.runs import RunsSource

if TYPE_CHECKING:
    from branchwork.train.physics.residual import ResidualBranch

TRUNK_SHARE = 0.3  # The share of `seconds` in which an MLP trunk is trained after the race.


def run(
    request: Request,
    data: Dataset | Trajectories | Problem | PathLike,
    problem: Problem | PathLike | None,
    seconds: float | None,
    seed: int,
    checkpoint: PathLike | None,
    memory: float,
) -> DeepONet:
    """Carry out `fit`, whose arguments these are. `seconds` count from now."""
    _check(data, seed, request)
    seconds = seconds and float(devices.agreed(seconds))
    clock = Clock(seconds and devices.now() + seconds)

    # Prepare.
    data, residual = _samples_and_residual(data, problem, request, seed, clock)
    request = replace(request, residual=residual)
    source = _prepared(data, seed, clock.sooner(_closing(data, seconds or 0)), memory)
    assembly.check_trunk(source.task, request.trunk, request.p)

    with resources.one_blas_thread(), resuming.keeping(checkpoint):
        # Race.
        racing = source.clock.sooner(TRUNK_SHARE * (seconds or 0) * (request.trunk == "mlp"))
        race = request.raced(source, racing)
        if longer := source.with_more_past(race, request.entered):
            source, race = longer, request.raced(longer, racing)

        # Calibrate and assemble. The first Ctrl-C never loses the model.
        if not clock.cancelled.is_set():
            try:
                if request.compare:
                    request.compare(finalists(race, source, request.assembler(source)))
                return request.finished(source, race)
            except KeyboardInterrupt:
                clock.cancelled.set()
        return request.finished(source, race)


@dataclass(frozen=True)
class Request:
    """What the caller asked of the model, with the stages of `fit` that depend on it.

    `residual` is the branch of the data's equation. The other fields are arguments of `fit`.
    """

    branch: str | Branch
    trunk: str
    p: int | None
    positive: bool
    labels: bool
    watch: Callable[[DeepONet], None] | None
    compare: Callable[[list[Finalist]], None] | None
    residual: ResidualBranch | None = None

    @property
    def named(self) -> list[Branch]:
        """The branch that the caller named, if any."""
        return [] if self.branch == "auto" else [catalogue.resolved(self.branch)]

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
        race.run(share_for_race(task, clock) if self.labels else 1.0)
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
    data: Any, problem: Any, request: Request, seed: int, clock: Clock
) -> tuple[Dataset | Trajectories, ResidualBranch | None]:
    """Return the samples, generated if need be, and the branch of their equation, if any."""
    labels, branches = request.labels, {x.name for x in request.named}
    form_named = bool(branches - {"mlp"}) or request.trunk != "auto" or request.p is not None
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


def _check(data: Any, seed: Any, request: Request) -> None:
    trunk, p = request.trunk, request.p
    if not isinstance(data, Dataset | Trajectories | Problem | str | os.PathLike):
        raise BranchworkError(
            f"fit takes a Dataset, Trajectories or a problem, and got {type(data).__name__}. "
            "Make one with Dataset(inputs, outputs) or read(path)."
        )
    for name, value, least in (("seed", seed, 0), ("p", 1 if p is None else p, 1)):
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise BranchworkError(f"Got {name}={value!r}. Give a whole number of at least {least}.")
    if trunk not in assembly.TRUNKS:
        raise unknown("trunk", trunk, assembly.TRUNKS)
