"""An equation's part in a fit: a branch trained on its residual, and data that hold exactly."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.circuits.graph import Wire
from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.data.formats.containers import SUFFIXES
from branchwork.errors import BranchworkError
from branchwork.model.deeponet import DeepONet
from branchwork.model.domain import Box
from branchwork.model.equations.resolution import resolved
from branchwork.model.equations.terms import ProblemOnSensors, check_supported
from branchwork.model.trust.calibration import with_statistics
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import lagrange_matrix
from branchwork.problems.base import Problem
from branchwork.problems.loading import as_problem, to_table
from branchwork.solvers.sampling.draws import Lines
from branchwork.solvers.sampling.generate import GenerationPlan
from branchwork.train import trunks
from branchwork.train.candidate import Branch, Brief, Effort, Surrogate
from branchwork.train.clock import Clock
from branchwork.train.physics import samples
from branchwork.train.physics.constraints import TrunkGrid
from branchwork.train.physics.network import ResidualNetwork
from branchwork.train.prepare.task import Task

GENERATED, REFERENCES = 1000, 40  # Samples to fit to, and to measure a model without labels.
GENERATING = 1 / 3, 0.1  # The share of `seconds` that each of those may take.
WORK, SHARED_WORK = 25.0, 15.0  # Nominal seconds on the residual: alone, and with labels.
TYPICAL = 48  # Inputs from which the spectral grid is sized.
# The inputs on which the residual is taken: so many that it does not overfit, memory allowing.
INPUTS, MOST_VALUES = (256, 8192), 2**24
FAMILIAR = 1024  # Drawn inputs that show the guards their range, where there is no data.
REACH = 0.1  # Data covers an axis if it comes within this share of each end.


def with_equation(
    data: Any, problem: Any, labels: bool, chose: bool, seed: int, clock: Clock
) -> tuple[Dataset, ResidualBranch | None]:
    """Return the samples of a fit that has a problem, and its residual's branch if it has one.

    `data` is a `Dataset` or else the problem. `chose` says that a branch, trunk or p was named.
    """
    if not isinstance(data, Dataset):
        if problem is not None:
            raise BranchworkError("Got two problems. Give one, or a Dataset and then `problem=`.")
        if not isinstance(data, Problem) and Path(data).suffix.lower() in SUFFIXES:
            raise BranchworkError(f"{data} is a data file. Read it first, as in fit(read(path)).")
        data, problem = None, data
    if problem is None:
        raise BranchworkError("Without labels, a model learns from an equation. Give `problem=`.")
    if chose and not labels:
        raise BranchworkError(
            "Without labels, the branch is an MLP and the trunk follows from the problem. Leave "
            "out `branch`, `trunk` and `p`."
        )
    problem, lines = as_problem(problem), None
    if data is not None or not labels:
        check_supported(problem)
    if data is None:
        plan = GenerationPlan.of(problem, GENERATED if labels else REFERENCES, seed, None, None)
        data, lines = samples.generated(plan, clock.share(GENERATING[not labels])), plan.lines
        if labels:
            return data, None
    else:
        data = samples.located(data, problem)
    return data, ResidualBranch(problem, data.output, labels, lines, seed)


class ResidualBranch(Branch):
    """The branch that learns from a problem's residual and, if `supervised`, from the outputs too.

    Its inputs are drawn from the problem's fields on `lines` or, without those, like the samples'.
    `output` says where the finished model predicts.
    """

    name, scalable = "residual", False

    def __init__(
        self, problem: Problem, output: Field, supervised: bool, lines: Lines | None, seed: int
    ) -> None:
        self.problem, self.output, self.lines, self.seed = problem, output, lines, seed
        self.supervised, self.least_work = supervised, SHARED_WORK if supervised else WORK

    def start(self, task: Task, brief: Brief) -> _Training:
        training = {name: x.take(task.split.training) for name, x in task.fields.items()}
        equation = ProblemOnSensors(
            self.problem, with_statistics(samples.ports_of(training), training)
        )
        typical = self._drawn(equation, TYPICAL)
        residual = resolved(equation, typical)
        arrays = [*typical.values(), *residual.terms(typical).values()]
        count = np.clip(MOST_VALUES // sum(x[0].size for x in arrays if len(x) > 1), *INPUTS)
        network = ResidualNetwork(residual, self._drawn(equation, int(count)), task.seed)
        if not (network.size > 1e-100 and math.isfinite(network.size + network.gain)):
            raise BranchworkError(
                "The equation's residual is zero or not finite at the start, so nothing can be "
                "learnt from it. Check the problem's source, initial and boundary data."
            )
        return _Training(network, task, self.supervised)

    def is_covered_by(self, box: Box) -> bool:
        """Return whether data in this box reaches all of the domain, so that it alone may serve."""
        low, high = np.transpose([axis[1:3] for axis in self.problem.output_axes])
        return bool(np.all(np.abs([box.low - low, box.high - high]) <= REACH * (high - low)))

    def imposed_on(self, model: DeepONet) -> DeepONet:
        """Return any branch's model with the problem's initial and Dirichlet data put in place."""
        ports = model.inputs
        if self.lines is not None:  # The guards learn from drawn inputs, as the branch did.
            drawn = self._drawn(ProblemOnSensors(self.problem, ports), FAMILIAR)
            ports = with_statistics(
                ports, {k: Field(drawn[k], x.sensors) for k, x in ports.items()}
            )
        model = replace(model, inputs=ports, problem=to_table(self.problem))
        grid = TrunkGrid(ProblemOnSensors(self.problem, ports), self.output)
        if model.details["branch"] == self.name:
            return grid.constrained(replace(model, domain=Box.of(grid.lines)))
        return grid.constrained(model) if grid.faces and self.is_covered_by(model.domain) else model

    def _drawn(self, equation: ProblemOnSensors, count: int) -> dict[str, Array]:
        if self.lines is None:
            return samples.like(equation, count, self.seed)
        return samples.drawn(self.problem, self.lines, count, self.seed)


class _Training:
    """The candidate of a residual. A fit with no deadline gives it one round."""

    def __init__(self, network: ResidualNetwork, task: Task, supervised: bool) -> None:
        self.network, self.task, self.finished = network, task, False
        self.loop = network.loop(task if supervised else None)

    def advance(self, effort: Effort, /) -> Surrogate:
        weights, self.finished = self.loop.run(effort), effort.deadline is None
        residual, task = self.network.residual, self.task
        grid = TrunkGrid(residual.equation, task.output)
        network = self.network.corrected(weights)
        matrices = [x.matrix(grid.nodes[x.axis.name]) for x in residual.nodes]

        def branch(*inputs: Wire) -> Wire:
            found = network(dict(zip(task.fields, inputs, strict=True)))
            return trunks.on_axes(matrices, found.reshape(found.shape[0], -1, 1)) / task.scales

        def project(values: Wire) -> Wire:
            """The least-squares fit of the spectral grid's functions to values on a grid."""
            axes = zip(matrices, grid.lines, task.output.axes or (), strict=False)
            fits = [
                up @ np.linalg.pinv(lagrange_matrix(line, x, grid.degree) @ up)
                for up, line, x in axes
            ]
            return trunks.on_axes(fits, values)

        trunk = replace(trunks.splines(task), network=grid.network, project=project, nodal=False)
        details = {"spectral_grid": "×".join(map(str, residual.shape))}
        return Surrogate(ResidualBranch.name, branch, trunk, weights, details)
