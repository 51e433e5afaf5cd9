"""`evaluate`: a model's errors on a data set."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from branchwork.data import ragged
from branchwork.data.dataset import Dataset
from branchwork.data.trajectories import Trajectories
from branchwork.data.units import labelled
from branchwork.errors import BranchworkError
from branchwork.model.deeponet import DeepONet
from branchwork.model.inputs import guards
from branchwork.model.prediction import Prediction
from branchwork.model.scoring import comparison, metric
from branchwork.model.scoring.forecasts import evaluate_rollouts
from branchwork.model.trust import bars
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress

ALL_TRAINING = (
    "The model was trained on every one of these samples, so they say nothing of its error on new "
    "ones. Keep some samples out of the fit, or generate them with another seed. To see the "
    "training error, pass include_training=True."
)
BAR_FIGURES = "coverage", "simultaneous_coverage", "half_width", "simultaneous_half_width"
NO_VALUES = "The data has no output values where the model predicts: all are masked or missing."


@dataclass(frozen=True)
class OutputError:
    """The errors of one output, or of one component of a vector output.

    Attributes:
        relative_l2: The mean over samples.
        rms: The root mean square error, in `unit`.
        rms_of_mean: That of predicting the data's mean at each point. An offset, as in kelvins,
            makes any relative error small, and this shows how much of the variation is explained.
        max_abs: The largest error.
    """

    relative_l2: float
    rms: float
    rms_of_mean: float
    max_abs: float
    unit: str = ""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How far a model's predictions lie from the data.

    Attributes:
        errors: Each sample's relative L2 error, averaged over the outputs and their components.
        by_output: The mean relative L2 error of each output.
        max_abs: The largest error of any value.
        rms: The root mean square error of all values.
        unfamiliar: For each sample, whether the model finds its inputs unfamiliar.
        asked: The coverage asked of the error bars.
        coverage: The share of values within the error bars, or None if the model has none.
        simultaneous_coverage: The share of samples wholly within the bars for whole outputs.
        half_width: The mean half-width of the error bars.
        units: The unit of each output's absolute errors, which is empty where it is unknown.
        outputs: The errors of each output apart, and of each component as "name[k]".
        samples: The place in the data of each of `errors`.
        left_out: The number of samples that were left out because the model was fitted to them.
    """

    errors: Array = field(repr=False)
    by_output: dict[str, float]
    max_abs: float
    rms: float
    unfamiliar: Array = field(repr=False)
    asked: float
    coverage: float | None = None
    simultaneous_coverage: float | None = None
    half_width: float | None = None
    simultaneous_half_width: float | None = None
    units: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, OutputError] = field(default_factory=dict)
    samples: Array = field(repr=False, kw_only=True)
    left_out: int = 0

    @property
    def relative_l2(self) -> float:
        """The mean relative L2 error over the samples."""
        return float(self.errors.mean())

    @property
    def median(self) -> float:
        """The median relative L2 error."""
        return float(np.median(self.errors))

    @property
    def worst(self) -> float:
        """The largest relative L2 error."""
        return float(self.errors.max())

    @property
    def median_sample(self) -> int:
        """The place in the data of the sample with the median error."""
        return int(self.samples[np.argsort(self.errors)[(len(self.errors) - 1) // 2]])

    @property
    def worst_sample(self) -> int:
        """The place in the data of the sample with the largest error."""
        return int(self.samples[np.argmax(self.errors)])

    def summary(self) -> dict[str, Any]:
        """Return the figures as plain values, fit for JSON."""
        names = (
            *("relative_l2", "median", "worst", "max_abs", "rms", "median_sample", "worst_sample"),
            *("by_output", "asked", *BAR_FIGURES, "units", "left_out"),
        )
        counts = {"samples": len(self.errors), "unfamiliar": int(self.unfamiliar.sum())}
        outputs = {"outputs": {name: asdict(x) for name, x in self.outputs.items()}}
        return counts | {name: getattr(self, name) for name in names} | outputs

    def __str__(self) -> str:
        lines = [
            f"Relative L2 error on {len(self.errors):,} samples",
            f"  mean            {self.relative_l2:.2e}",
            f"  median          {self.median:.2e}  (sample {self.median_sample})",
            f"  worst           {self.worst:.2e}  (sample {self.worst_sample})",
        ]
        if self.left_out:
            lines.insert(0, f"Left out {self.left_out:,} samples that the model was trained on")
        names = [labelled(name, x.unit) for name, x in self.outputs.items()]
        width = max(17, *(len(name) + 2 for name in names))
        lines.append(
            f"{'Absolute error':<{width}} RMS       at most   RMS of the mean  relative L2"
        )
        lines += [
            f"{'  ' + name:<{width}} {x.rms:.2e}  {x.max_abs:.2e}  {x.rms_of_mean:<15.2e}  "
            f"{x.relative_l2:.2e}"
            for name, x in zip(names, self.outputs.values(), strict=True)
        ]
        if self.coverage is not None:
            lines.append(
                f"Coverage of the error bars, {self.asked:.1%} asked: {self.coverage:.1%} of "
                f"values, {self.simultaneous_coverage:.1%} of whole outputs"
            )
        if self.unfamiliar.any():
            lines.append(f"Samples with unfamiliar inputs: {self.unfamiliar.sum():,}")
        return "\n".join(lines)


class ErrorSums:
    """Running sums of a model's errors over batches of (n, q, c) values, with NaN where unknown."""

    def __init__(self, own_points: bool) -> None:
        self.own_points = own_points
        self._misses, self._sizes, self._counts, self._largest = (list[Array]() for _ in range(4))
        self._vague = False
        self._origin: Array | None = None  # near the mean, so that an offset costs no digits
        self._moments = np.zeros(())

    def add(self, predicted: Array, truth: Array) -> None:
        """Add a batch of (n, q, c) predicted and true values."""
        misses, known = metric.misses(predicted, truth), ~np.isnan(truth)
        self._misses.append(metric.rms(misses))
        self._sizes.append(metric.rms(truth))
        self._counts.append(known.sum(axis=1))
        self._largest.append(np.fmax.reduce(np.abs(misses), axis=(0, 1), initial=0))
        if self._origin is None:
            self._origin = np.nan_to_num(metric.mean_known(truth, axis=(0, 1)))
        away, axis = np.where(known, truth - self._origin, 0), (0, 1) if self.own_points else 0
        moments = [x.sum(axis).reshape(-1, truth.shape[2]) for x in (known, away, away * away)]
        self._moments = self._moments + np.stack(moments)
        self._vague = self.own_points and truth.shape[1] < metric.FEWEST_POINTS

    def relative(self, model: DeepONet) -> Array:
        """Return the (n, c) relative errors, by the model's own typical sizes if it has any."""
        sizes = np.vstack(self._sizes)
        if model.calibration:
            typical = model.calibration.sizes
        else:
            outputs = np.split(sizes, np.cumsum(model.components)[:-1], axis=1)
            typical = np.hstack(list(map(metric.typical_sizes, outputs)))
        return np.vstack(self._misses) / metric.denominators(sizes, typical, self._vague)

    def outputs(self, model: DeepONet) -> dict[str, OutputError]:
        """Return the errors of each output, and of each component as "name[k]"."""
        counts, (known, first, second) = np.vstack(self._counts), self._moments
        total = counts.sum(axis=0).clip(min=1)
        squares = np.sum(np.vstack(self._misses) ** 2 * counts, axis=0, where=counts > 0)
        variation = (second - first**2 / known.clip(min=1)).sum(axis=0).clip(min=0)
        relative, largest = (
            metric.mean_known(self.relative(model), axis=0),
            np.max(self._largest, 0),
        )
        figures = relative, np.sqrt(squares / total), np.sqrt(variation / total), largest
        labels = [
            (f"{name}[{k}]" if math.prod(shape) > 1 else name, model.units.get(name, ""))
            for name, shape in model.outputs.items()
            for k in range(math.prod(shape))
        ]
        rows: Any = zip(labels, np.transpose(figures).tolist(), strict=True)
        return {label: OutputError(*[*row, unit]) for (label, unit), row in rows}

    def rms(self, model: DeepONet) -> float:
        """Return the root mean square error of all values together."""
        squares = [x.rms**2 for x in self.outputs(model).values()]
        return math.sqrt(np.average(squares, weights=np.vstack(self._counts).sum(axis=0)))


def evaluate(
    model: DeepONet,
    data: Dataset | Trajectories,
    coverage: float | None = None,
    extrapolate: bool = False,
    include_training: bool = False,
) -> Any:
    """Measure a model's errors on a data set, and the coverage of its error bars.

    A sample's relative L2 error is rms(predicted − true) / rms(true), averaged over the outputs and
    their components, with the denominator at least 1 % of its typical size. Masked and missing
    cells are left out.

    Args:
        model: A built or fitted model.
        data: Samples in memory or on disk, at any sensors and points.
        coverage: The share at which to test the error bars. By default it is 0.95, if the model can
            give that.
        extrapolate: Take inputs and points that the model's guards would refuse.
        include_training: Keep the samples that the model was fitted to, which are otherwise left
            out.

    Returns:
        An `Evaluation`, which prints as a table. `Trajectories` are rolled out from their first
        frames, and give a `RolloutEvaluation`.

    Example:
        >>> import branchwork as bw
        >>> data = bw.generate("advection-1d", 60, points=17, tol=1e-3)
        >>> result = bw.evaluate(bw.fit(data[:50], branch="linear"), data)
        >>> result.left_out, result.errors.shape
        (50, (10,))
    """
    if isinstance(model, DeepONet) and isinstance(data, Trajectories):
        return evaluate_rollouts(model, data, coverage or 0.95, extrapolate, include_training)
    if not isinstance(model, DeepONet) or not isinstance(data, Dataset):
        raise BranchworkError("evaluate() takes a model and then a Dataset. See load() and read().")
    if coverage is not None:
        bars.check_available(model, coverage)
    asked, sums, left_out = coverage or 0.95, ErrorSums(data.output.scattered_by_sample), 0
    samples, novel, tests = [], [], []
    for found, truth in comparison.compared(model, data, extrapolate):
        batch = found.batch
        if batch.first:
            progress.report("Evaluating", batch.first / len(data))
        if found.points is not None and found.points.ndim == 3:
            truth[ragged.repeats(found.points)] = np.nan
        kept = ~np.isnan(truth).all(axis=(1, 2))
        if model.experience and not include_training:
            seen = model.experience.recognises(model.guarded, batch.values)
            kept, left_out = kept & ~seen, left_out + int(seen.sum())
        if not kept.any():
            continue
        rows = slice(None) if kept.all() else kept
        sums.add(found.values[rows], truth[rows])
        samples.append(batch.first + np.flatnonzero(kept))
        novel.append(guards.unfamiliar(model.guarded, batch.values, model.experience)[rows])
        if bars.available(model, asked):
            tests.append(_bars_tested(model, found, truth, asked)[:, rows])
    if not samples:
        raise BranchworkError(ALL_TRAINING if left_out else NO_VALUES)
    relative = metric.by_output(sums.relative(model), model.components)
    outputs, figures = sums.outputs(model), np.hstack(tests).mean(axis=1).tolist() if tests else ()
    return Evaluation(
        metric.mean_known(relative, axis=1),
        dict(zip(model.outputs, metric.mean_known(relative, axis=0).tolist(), strict=True)),
        max(x.max_abs for x in outputs.values()),
        sums.rms(model),
        np.hstack(novel),
        asked,
        **dict(zip(BAR_FIGURES, figures, strict=False)),
        units={name: model.units.get(name, "") for name in model.outputs},
        outputs=outputs,
        samples=np.hstack(samples),
        left_out=left_out,
    )


def _bars_tested(model: DeepONet, found: Prediction, truth: Array, coverage: float) -> Array:
    """The `BAR_FIGURES` of each sample, as (4, n)."""
    errors = np.abs(metric.misses(found.values, truth))
    each, whole = (bars.half_width(model, found, coverage, k) for k in (False, True))
    known = ~np.isnan(errors)
    counts = known.sum(axis=(1, 2)).clip(min=1)
    shares = [
        np.broadcast_to(x, known.shape).sum(axis=(1, 2), where=known) / counts
        for x in (errors <= each, each, whole)
    ]
    return np.stack([shares[0], ~(errors > whole).any(axis=(1, 2)), *shares[1:]])
