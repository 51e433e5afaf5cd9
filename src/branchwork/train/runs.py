"""Fitting to trajectories: the `Source` of their pairs of frames, and the bars of a roll-out.

The pairs go through the same race and cross-validation as any samples. What is added here is the
search for the number of past frames, and the roll-outs of each fold's model on the runs it lacked.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from branchwork.data.pairs import Pairs, StepLayout
from branchwork.data.trajectories import Trajectories
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.scoring import metric
from branchwork.model.trust.calibration import cross_calibrated
from branchwork.model.trust.growth import LEVELS, Stepping
from branchwork.model.trust.stretching import Stretching
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh
from branchwork.train.calibrate.diagnosis import noise
from branchwork.train.calibrate.rollouts import ROUNDING, HeldOutRuns
from branchwork.train.calibrate.validation import Validated
from branchwork.train.clock import Clock
from branchwork.train.prepare.mesh_task import task_for
from branchwork.train.prepare.sources import Assemble, Source, room_in
from branchwork.train.prepare.split import split
from branchwork.train.prepare.task import Task
from branchwork.train.race import ROUNDS, Race

MOST_PAST = 4  # frames that a step may be found to need
POOR = 1e-2  # A roll-out error above this, and above the noise, may be due to hidden state.
PAST_GAIN = 2.0  # One more frame must divide the error by this. Averaging noise gives only √2.
TRIAL_SHARE = 0.2  # of the seconds left, for the trial of one more frame
NOISE_LAG, WHITE = 8, 1.25  # frames over which a drift shows, and what chance adds to noise's moves
CONSERVED = 1e-5  # of a field's size: the drift in its mean that rounding explains


def task_of(runs: Trajectories, seed: int, past: int | None = None) -> Task:
    """Return the task of learning one step from `Trajectories.stretches`."""
    pairs = runs.pairs(past or runs.past or 1)
    return task_for(pairs, split(pairs, seed), seed)


class RunsSource(Source):
    """The pairs of frames of trajectories. `runs` are the stretches that are held in memory."""

    def __init__(self, data: Trajectories, seed: int, clock: Clock, memory: float) -> None:
        self.data, self.runs = data, data.stretches(room_in(memory) // 2, seed)
        super().__init__(task_of(self.runs, seed), clock)

    @property
    def layout(self) -> StepLayout:
        """Which inputs of the task are which frames."""
        assert isinstance(self.task.data, Pairs)
        return self.task.data.layout

    def with_more_past(self, race: Race, entered: Callable[[Task, Clock], Race]) -> Source | None:
        """Return a source with more past frames, if short races show that each of them pays."""
        best, error, clock = None, race.leader.error, self.clock
        least = max(POOR, 3 * noise(self.task, self.task.probe[:32]))
        most = 0 if self.runs.past else min(MOST_PAST, self.runs.frames // 2)
        for past in range(2, most + 1):
            if error < least or clock.cancelled.is_set() or clock.left() < 0:
                break
            other = copy.copy(self)
            Source.__init__(other, task_of(self.runs, self.task.seed, past), clock)
            trial = entered(other.task, clock.share(TRIAL_SHARE))
            trial.run(rounds=ROUNDS[:1])
            if clock.cancelled.is_set() or trial.leader.error > error / PAST_GAIN:
                break
            best, error = other, trial.leader.error
        return best

    def calibrated(self, model: DeepONet, winner: Validated, assemble: Assemble) -> DeepONet:
        """Return the model with the bars of one step, and the errors of held-out roll-outs."""
        rows, task = winner.task.split.training, winner.task
        folds = self._trials(winner, assemble, rows)
        model = cross_calibrated(model, self.samples(rows), folds)
        states = _in_own_order(task)
        masses = _masses(task, states, self.groups)
        held = HeldOutRuns(model, self.layout, masses, self.runs, folds)
        others = states[np.random.default_rng(0).permutation(len(states))[:64]]
        spread = np.sqrt(metric.mean_known((others - metric.mean_known(states, 0)) ** 2, (0, 1)))
        ceiling = np.nanquantile(np.abs(np.diff(others, axis=0)), LEVELS, axis=(0, 1))
        ratio, noisy = winner.ratio(), noise(task, task.probe[:32])
        widths, errors = (max(ratio, 1) * x for x in (held.widths(), held.errors()))
        beyond = Stretching(model, self.layout, task.data, self.groups)
        doubts = beyond.doubts([x.model for x in folds], errors[-1] / len(errors), spread)
        outside = beyond.ends, doubts, beyond.is_linear(ROUNDING * held.sizes)
        stepping = Stepping(self.layout, widths, errors, spread, ceiling, masses, *outside)
        details = model.details | self._details(stepping)
        if not held.bear_out(noisy):
            details = {k: x for k, x in details.items() if k not in ("equation", "unexplained")}
        budget = model.budget.measured_on(ratio * held.relative, held.numbers, winner.evidence[1])
        if noisy > budget.total / 4:
            budget = _with_noise_apart(budget, held.without_noise(noisy))
        budget = beyond.allowed_for(budget, stepping, held.sizes)
        note = f"These are errors of roll-outs of {stepping.horizon:,} steps. {budget.note}"
        return replace(model, stepping=stepping, details=details, budget=replace(budget, note=note))

    def _details(self, stepping: Stepping) -> dict[str, str | int | float]:
        data, runs, lost = self.data, self.runs, stepping.useless_from
        cut = (len(runs), runs.frames) != (len(data), data.frames)
        used = f", used as {len(runs):,} stretches of {runs.frames:,}" * cut
        guess = "about " * ((lost or 0) > stepping.horizon)
        return {
            "data": f"{len(data):,} run{'s' * (len(data) > 1)} of {data.frames:,} frames{used}",
            "time_step": stepping.layout.interval,
            "past_frames": stepping.layout.past,
            "horizon": stepping.horizon,
            "forecast": f"no better than the mean from {guess}step {lost:,}" if lost else "lasts",
            "conserved": "mass" if stepping.masses.any() else "nothing found",
        }


def _with_noise_apart(budget: Budget, clean: float) -> Budget:
    """Return the budget with all but the `clean` error as a part of its own, if noise is much."""
    if not clean < budget.total / math.sqrt(2):
        return budget
    parts = {name: x * clean / budget.total for name, x in budget.parts.items()}
    note = f"From and against frames without noise, the error is about {clean:.0e}. {budget.note}"
    return replace(budget, parts=parts | {"noise": budget.total - clean}, note=note)


def _in_own_order(task: Task) -> Array:
    """The (n, q, c) outputs at the points as the user ordered them."""
    return np.concatenate([np.atleast_3d(x.flat) for x in task.data.output_fields.values()], 2)


def _masses(task: Task, states: Array, groups: Array) -> Array:
    """The (q, c) weights under which each channel's sum stays constant in every run, or zeros.

    The nodes may be the domain's own, or the centres of equal cells.
    """
    masses, known = np.zeros(states.shape[1:]), ~np.isnan(states).any(axis=0)
    states, first = np.where(known, states, 0), np.searchsorted(groups, groups)
    change = np.sqrt(np.mean((states - states[first]) ** 2, axis=(0, 1)))
    least = CONSERVED * np.minimum(task.scales, 100 * change)
    own, mesh = np.ravel(task.domain.weights), task.data.mesh
    if isinstance(mesh, Mesh) and task.output.on_cells:
        own = np.bincount(mesh.parents, mesh.volumes)
    for weights in np.ones(len(masses)), own:
        if len(weights) == len(masses):
            weights = known * weights[:, None] / weights.sum()
            sums = np.einsum("nqc,qc->nc", states, weights)
            drift = np.sqrt(np.mean((sums - sums[first]) ** 2, axis=0))
            better = (drift < least) | (_is_noise(sums, states, groups) & ~masses.any(axis=0))
            masses, least = np.where(better, weights, masses), np.minimum(drift, least)
    return masses


def _is_noise(sums: Array, states: Array, groups: Array) -> Array:
    """For each channel, whether its (n, c) sums vary within a run only as noise at the nodes does.

    Such noise moves a sum as far in one frame as in many, and √q times less far than a node.
    """
    moves = []
    for lag in 1, NOISE_LAG:
        same = groups[lag:] == groups[:-lag]
        if not same.any():
            return np.zeros(sums.shape[1], bool)
        moves += [np.sqrt(np.mean((x[lag:] - x[:-lag])[same] ** 2, 0)) for x in (sums, states)]
    soon, nodes, late, _ = moves
    small = soon < WHITE * np.sqrt(np.mean(nodes**2, axis=0) / len(nodes))
    return np.asarray(small & (late < WHITE * soon))
