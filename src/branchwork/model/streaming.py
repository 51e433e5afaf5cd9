"""Predictions for a file of readings, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from branchwork.data.io.model_inputs import InputSamples
from branchwork.data.legend import Legend
from branchwork.model import prediction
from branchwork.model.inputs import guards
from branchwork.model.parts import ModelParts
from branchwork.model.trust import bars
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress
from branchwork.runtime.resources import BATCH_VALUES, batch_size


def title(model: ModelParts, output: str, kind: str) -> str:
    """Return what an output's values, or its "low" or "high" bar, are called among arrays."""
    return f"{output}_{kind}" if kind and len(model.outputs) > 1 else kind or output


@dataclass
class Stream:
    """The predictions for a file of readings, as an iterable of batches of arrays by name.

    A batch holds the outputs, their error bars if a `coverage` is given, and with `residual` each
    sample's check against the equation. After the iteration, `shapes` holds the whole arrays'
    shapes, and `unfamiliar` the numbers of the unfamiliar samples.
    """

    model: ModelParts
    readings: InputSamples
    points: Array | None = None
    coverage: float | None = None
    simultaneous: bool = False
    extrapolate: bool = False
    residual: bool = False
    shapes: dict[str, list[int]] = field(default_factory=dict, init=False)
    unfamiliar: list[int] = field(default_factory=list, init=False)

    @property
    def legend(self) -> Legend:
        """The units of the arrays, and the names and units of their coordinates."""
        outputs, kinds = self.model.outputs, ("", "low", "high")
        return self.model.legend.for_arrays(
            {title(self.model, x, kind): x for x in outputs for kind in kinds}
        )

    def __iter__(self) -> Iterator[dict[str, Array]]:
        model, count = self.model, len(self.readings)
        if self.coverage is not None:
            bars.check_available(model, self.coverage)
        points = model.points if self.points is None else self.points
        each = points.shape[-2] * sum(model.components)
        each += sum(x.size // count for x in self.readings.values.values())
        size = count if points.ndim == 3 else batch_size(each, BATCH_VALUES)
        for first, inputs in zip(range(0, count, size), self.readings.batches(size), strict=True):
            if first:
                progress.report("Predicting", first / count)
            arrays = self._arrays(prediction.gather(model, inputs, self.readings.sensors, first))
            self.shapes = {name: [count, *x.shape[1:]] for name, x in arrays.items()}
            yield arrays

    def _arrays(self, batch: prediction.InputBatch) -> dict[str, Array]:
        model = self.model
        with progress.listening(None):
            found = prediction.predict(model, batch, self.points, self.extrapolate)
        if self.extrapolate or not model.built:
            flags = guards.unfamiliar(model.inputs, batch.values, model.experience)
            self.unfamiliar += (batch.first + np.flatnonzero(flags)).tolist()
        kinds = {"": found.values}
        if self.coverage is not None:
            low, high = bars.interval(model, found, self.coverage, self.simultaneous)
            kinds |= {"low": low, "high": high}
        arrays: dict[str, Array] = {}
        for kind, values in kinds.items():
            named = prediction.shaped(model, found, values)
            named = named if isinstance(named, dict) else dict.fromkeys(model.outputs, named)
            arrays |= {title(self.model, name, kind): x for name, x in named.items()}
        if self.residual:
            from branchwork.model.equations.checking import residuals

            arrays["residual"] = residuals(model, batch, None)
        return arrays
