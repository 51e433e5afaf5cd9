"""`evaluate` for trajectories: the error of roll-outs against the step, beside persistence."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from branchwork.data.lazy import view
from branchwork.data.pairs import StepLayout
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError
from branchwork.model.histories import as_fitted
from branchwork.model.inputs import guards
from branchwork.model.parts import ModelParts
from branchwork.model.rollout import March, check_interval, stepping_of
from branchwork.model.scoring import metric
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress

SHOWN = 8  # steps in the printed table


@dataclass(frozen=True, eq=False)
class RolloutEvaluation:
    """How far roll-outs from the first frames of some runs lie from their later frames.

    Attributes:
        by_run: The (runs, steps) relative L2 errors, which are infinite after a blow-up.
        persistence: At each step, the mean error of keeping the last frame of the history.
        coverage_by_step: At each step, the share of the values within the error bars.
        by_output: The mean relative L2 error of each state.
        unfamiliar: For each run, whether it left the training range.
        asked: The coverage asked of the error bars.
        samples: The place in the data of each run.
        left_out: The number of runs that were left out because the model was fitted to them.
    """

    by_run: Array = field(repr=False)
    persistence: Array = field(repr=False)
    coverage_by_step: Array = field(repr=False)
    by_output: dict[str, float]
    unfamiliar: Array = field(repr=False)
    asked: float
    samples: Array = field(repr=False)
    left_out: int

    @property
    def errors(self) -> Array:
        """Each run's mean error over its steps."""
        return metric.mean_known(self.by_run, axis=1)

    @property
    def by_step(self) -> Array:
        """The mean error of the runs at each step."""
        return metric.mean_known(self.by_run, axis=0)

    @property
    def relative_l2(self) -> float:
        """The mean error over all runs and steps."""
        return float(metric.mean_known(self.errors))

    @property
    def coverage(self) -> float:
        """The share of all the values that lie within the error bars."""
        return float(metric.mean_known(self.coverage_by_step))

    def summary(self) -> dict[str, Any]:
        """Return the figures as plain values, fit for JSON."""
        curves = {k: getattr(self, k) for k in ("by_step", "persistence", "coverage_by_step")}
        names = "relative_l2", "by_output", "asked", "coverage", "left_out"
        return (
            {"runs": len(self.by_run), "unfamiliar": int(self.unfamiliar.sum())}
            | {name: getattr(self, name) for name in names}
            | {name: x.tolist() for name, x in curves.items()}
        )

    def __str__(self) -> str:
        runs, steps = self.by_run.shape
        lines = [f"Left out {self.left_out:,} runs that the model was trained on"] * bool(
            self.left_out
        )
        lines += [
            f"Relative L2 error of {runs:,} roll-outs of {steps:,} steps: {self.relative_l2:.2e}",
            f"   step  error     persistence  within the {self.asked:.0%} bars",
        ]
        lines += [
            f"{k + 1:>7}  {self.by_step[k]:<8.2e}  {self.persistence[k]:<11.2e}  "
            f"{self.coverage_by_step[k]:.1%}"
            for k in np.unique(np.geomspace(1, steps, SHOWN).round().astype(int)) - 1
        ]
        for what, flags in (
            ("left the training range", self.unfamiliar),
            ("blew up", np.isinf(self.errors)),
        ):
            lines += [f"Runs that {what}: {flags.sum():,}"] * bool(flags.any())
        return "\n".join(lines)


def followed(
    model: ModelParts, layout: StepLayout, masses: Array, data: Trajectories
) -> tuple[March, Iterator[tuple[Array, Array]]]:
    """Start from the runs' first frames, and yield each later one as (n, q, c): predicted, true."""
    if data.frames <= layout.past:
        raise BranchworkError(
            f"The runs have {data.frames} frames, and a step reads {layout.past}. Give longer runs."
        )
    history = {name: view(x, slice(None), slice(layout.past)) for name, x in data.fields.items()}
    run = March(model, layout, history, data.inputs, data.frames - layout.past, masses)
    names = layout.states if len(layout.states) > 1 else list(data.fields)

    def truth(frame: int) -> Array:
        found = []
        for name, key in zip(names, layout.inputs, strict=False):
            values = np.asarray(view(data.fields[name], slice(None), frame))
            values = model.legend.real_input(key, values, model.inputs[key].shape)
            found.append(np.asarray(values, float).reshape(len(data), len(model.points), -1))
        return np.concatenate(found, axis=2)

    return run, ((run.step(), truth(frame)) for frame in range(layout.past, data.frames))


def evaluate_rollouts(
    model: ModelParts, data: Trajectories, coverage: float, extrapolate: bool, training: bool
) -> RolloutEvaluation:
    """Roll every run out from its first frames. `training` keeps those the model was fitted to."""
    stepping, runs, figures = stepping_of(model), list[Array](), []
    check_interval(stepping.layout, data := as_fitted(model, data))
    steps = np.arange(1, data.frames - stepping.layout.past + 1)
    widths = stepping.half_widths(steps, coverage)
    assert model.calibration
    assert model.experience
    for batch in data.batches():
        progress.report("Evaluating", sum(x.shape[1] for x in runs) / len(data))
        run, frames = followed(model, stepping.layout, stepping.masses, batch)
        if not extrapolate:
            guards.refuse(model.inputs, run.readings)
        seen, first, each = model.experience.recognises(model.inputs, run.readings), run.state, []
        for width, (found, truth) in zip(widths, frames, strict=True):
            half = run.bars(width, coverage)
            sizes = metric.denominators(metric.rms(truth), model.calibration.sizes)
            misses = [metric.misses(x, truth) for x in (found, first)]
            inside = np.where(np.isnan(truth), np.nan, np.abs(misses[0]) <= half)
            each.append([*(metric.rms(x) / sizes for x in misses), metric.mean_known(inside, 1)])
        figures.append(np.transpose(each, (1, 2, 0, 3)))
        runs.append(np.stack([training | ~seen, run.strayed < batch.lengths]))
    kept, strayed = np.hstack(runs)
    if not kept.any():
        raise BranchworkError(
            "The model was trained on every one of these runs, so they say nothing of its error on "
            "new ones. Keep some out of the fit, or pass include_training=True."
        )
    table = np.concatenate(figures, axis=1)[:, kept]  # (figures, runs, steps, channels)
    by_output = metric.by_output(table.reshape(-1, table.shape[3]), model.components)
    errors, still, inside = by_output.reshape(*table.shape[:3], -1)
    return RolloutEvaluation(
        metric.mean_known(errors, axis=2),
        metric.mean_known(still, axis=(0, 2)),
        metric.mean_known(inside, axis=(0, 2)),
        dict(zip(model.outputs, metric.mean_known(errors, axis=(0, 1)).tolist(), strict=True)),
        strayed[kept],
        coverage,
        np.flatnonzero(kept),
        int(np.sum(~kept)),
    )
