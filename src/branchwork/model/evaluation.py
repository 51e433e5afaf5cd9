"""`evaluate`: a model's errors on a data set."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from branchwork import progress
from branchwork.data.dataset import Dataset
from branchwork.data.units import labelled
from branchwork.errors import BranchworkError
from branchwork.model import bars, comparison, guards
from branchwork.model.deeponet import DeepONet
from branchwork.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How far a model's predictions lie from the data.

    Attributes:
        errors: Each sample's relative L2 error, averaged over the outputs if there are several.
        by_output: The mean relative L2 error of each output.
        max_abs: The largest error of any value.
        rms: The root mean square error of all values.
        unfamiliar: For each sample, whether the model finds its inputs unfamiliar.
        asked: The coverage asked of the error bars.
        coverage: The share of values within the error bars, or None if the model has none.
        simultaneous_coverage: The share of samples wholly within the bars for whole outputs.
        half_width: The mean half-width of the error bars.
        units: The unit of each output's absolute errors, which is empty where it is unknown.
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

    @property
    def relative_l2(self) -> float:
        """The mean over samples."""
        return float(self.errors.mean())

    @property
    def median(self) -> float:
        return float(np.median(self.errors))

    @property
    def worst(self) -> float:
        return float(self.errors.max())

    @property
    def median_sample(self) -> int:
        return int(np.argsort(self.errors)[(len(self.errors) - 1) // 2])

    @property
    def worst_sample(self) -> int:
        return int(np.argmax(self.errors))

    def summary(self) -> dict[str, Any]:
        """The figures as plain values."""
        names = (
            *("relative_l2", "median", "worst", "max_abs", "rms", "median_sample", "worst_sample"),
            *("by_output", "asked", "coverage", "simultaneous_coverage"),
            *("half_width", "simultaneous_half_width", "units"),
        )
        counts = {"samples": len(self.errors), "unfamiliar": int(self.unfamiliar.sum())}
        return counts | {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        rows = {
            "mean": f"{self.relative_l2:.2e}",
            "median": f"{self.median:.2e}  (sample {self.median_sample})",
            "worst": f"{self.worst:.2e}  (sample {self.worst_sample})",
        }
        if len(self.by_output) > 1:
            rows |= {f"mean of {name}": f"{error:.2e}" for name, error in self.by_output.items()}
        lines = [f"Relative L2 error on {len(self.errors):,} samples"]
        lines += [f"  {name:<15} {text}" for name, text in rows.items()]
        lines.append(f"Absolute error: at most {self.max_abs:.2e}, root mean square {self.rms:.2e}")
        if any(self.units.values()):
            lines[-1] += f", in {', '.join(labelled(*output) for output in self.units.items())}"
        if self.coverage is not None:
            lines.append(
                f"Coverage of the error bars, {self.asked:.1%} asked: {self.coverage:.1%} of "
                f"values, {self.simultaneous_coverage:.1%} of whole outputs"
            )
        if self.unfamiliar.any():
            lines.append(f"Samples with unfamiliar inputs: {self.unfamiliar.sum():,}")
        return "\n".join(lines)


def evaluate(
    model: DeepONet, data: Dataset, coverage: float | None = None, extrapolate: bool = False
) -> Evaluation:
    """The model's errors on the data, which may lie at other sensors and points, or on disk.

    A sample whose output is zero everywhere is measured against the mean size of the others. The
    error bars are tested at `coverage`, or at 0.95 if the model can give that.
    """
    if not isinstance(model, DeepONet) or not isinstance(data, Dataset):
        raise BranchworkError("evaluate() takes a model and then a Dataset. See load() and read().")
    if coverage is not None:
        bars.check_available(model, coverage)
    asked = coverage or 0.95
    starts = np.cumsum([0, *map(math.prod, model.outputs.values())])[:-1]
    misses, sizes, largest, novel, tests = [], [], [], [], []
    for found, truth in comparison.compared(model, data, extrapolate):
        if found.batch.first:
            progress.report("Evaluating", found.batch.first / len(data))
        errors = np.abs(found.values - truth)
        misses.append(np.add.reduceat(np.einsum("nqc,nqc->nc", errors, errors), starts, axis=1))
        sizes.append(np.add.reduceat(np.einsum("nqc,nqc->nc", truth, truth), starts, axis=1))
        largest.append(errors.max())
        novel.append(guards.unfamiliar(model.inputs, found.batch.values))
        if bars.available(model, asked):
            each, whole = (bars.half_width(model, found, asked, k) for k in (False, True))
            inside = (errors <= each).mean(axis=(1, 2)), (errors <= whole).all(axis=(1, 2))
            tests.append([*inside, each.mean(axis=(1, 2)), whole.mean(axis=(1, 2))])
    relative = _relative(np.sqrt(np.vstack(misses)), np.sqrt(np.vstack(sizes)))
    return Evaluation(
        relative.mean(axis=1),
        dict(zip(model.outputs, relative.mean(axis=0).tolist(), strict=True)),
        float(np.max(largest)),
        math.sqrt(np.vstack(misses).sum() / len(data) / truth[0].size),
        np.hstack(novel),
        asked,
        *(np.hstack(tests).mean(axis=1).tolist() if tests else ()),
        units={name: model.units.get(name, "") for name in model.outputs},
    )


def relative_errors(predicted: Array, true: Array) -> Array:
    """Each sample's relative L2 error, as `evaluate` measures one output."""
    norms = (np.linalg.norm(x.reshape(len(x), -1), axis=1) for x in (predicted - true, true))
    return _relative(*norms)


def _relative(misses: Array, sizes: Array) -> Array:
    typical = sizes.sum(axis=0) / np.maximum(np.count_nonzero(sizes, axis=0), 1)
    return misses / np.where(sizes > 0, sizes, np.where(typical > 0, typical, 1))
