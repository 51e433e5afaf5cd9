"""A model's inputs, and the batching of the readings that a user gives for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError, unknown
from branchwork.model.inputs.admissible import Admissible
from branchwork.model.inputs.statistics import InputStatistics
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, as_numbers, require
from branchwork.numerics.fills import without_fills
from branchwork.numerics.grids import as_points
from branchwork.numerics.interpolation import along

WAVES = 33  # A random admissible input has so many waves along each axis.


@dataclass(frozen=True, eq=False)
class InputSpec:
    """One input of a model: its shape, its sensors, and what is known of its values.

    Attributes:
        shape: A sample's shape as the branch takes it. A scalar has ().
        sensors: The (m, d) places where it is read, or None for a scalar.
        admissible: The set of inputs for which a built model's budget holds.
        statistics: The range, mean and covariance of a fitted model's training samples.
        masked: In the input's shape, the readings that lie outside the domain and are ignored.
    """

    shape: tuple[int, ...]
    sensors: Array | None = None
    admissible: Admissible | None = None
    statistics: InputStatistics | None = None
    masked: Array | None = None

    def __post_init__(self) -> None:
        size = math.prod(self.shape)
        placed = self.sensors is None or (self.sensors.ndim == 2 and not size % len(self.sensors))
        require(placed, "an input's sensors and its shape")
        require(
            not self.statistics or self.statistics.mean.shape == (size,),
            "an input's mean and shape",
        )
        require(self.masked is None or self.masked.shape == self.shape, "an input's mask and shape")

    @property
    def components(self) -> int:
        """The number of values at each sensor."""
        return 1 if self.sensors is None else math.prod(self.shape) // len(self.sensors)

    def examples(self, count: int, seed: Any = 0) -> Array:
        """Draw (count, *shape) readings: like the training inputs, or smooth and admissible."""
        random, allowed = np.random.default_rng(seed), self.admissible
        if known := self.statistics:
            parts = random.normal(size=(count, len(known.modes))) * np.sqrt(known.variances)
            values = (known.mean + parts @ known.modes).clip(known.low, known.high)
            return values.reshape(count, *self.shape)
        if allowed is None:
            return random.uniform(size=(count, *self.shape))
        values = random.normal(size=(count, *[WAVES] * len(allowed.lines)))
        for axis, line in enumerate(allowed.lines, 1):
            orders = np.arange(1, WAVES + 1) // 2
            turns = (line.nodes[:, None] - line.low) / line.length / (2 - line.periodic)
            waves = np.cos(2 * np.pi * orders * turns + np.pi / 2 * (np.arange(WAVES) % 2))
            values = along(waves * np.maximum(orders, 1.0) ** -2.5, values, axis)
        values = (allowed.low + allowed.high + (allowed.high - allowed.low) * values / 2) / 2
        return allowed.pulled_in(values).reshape(count, *self.shape)

    def batched(self, name: str, given: Any, sensors: Array | None = None) -> tuple[Array, bool]:
        """Return given readings with samples first, and whether they came with no such axis.

        They come back as (n, *shape), or as (n, count, components) if read at other `sensors`.
        """
        if np.ma.isMaskedArray(given):
            given = np.ma.filled(given.astype(float), np.nan)
        values = as_numbers(given, f"the readings of {name!r}")
        wanted, forms = self.shape, [self.shape]
        if sensors is not None:
            wanted = len(sensors), self.components
            vector = (self.components,) if self.components > 1 else ()
            grid = map(len, grids.axes_of(sensors) or [sensors])
            forms = [(*grid, *vector), (len(sensors), *vector)]
        flat = (math.prod(wanted),)
        single = values.shape in forms or bool(wanted and values.shape == flat)
        if single or (values.ndim and values.shape[1:] in (*forms, flat, (*forms[0], 1))):
            values = values.reshape(1 if single else len(values), *wanted)
            if self.masked is not None and sensors is None:
                level = self.statistics.mean.reshape(self.shape) if self.statistics else 0
                values = np.where(self.masked, level, values)
            return without_fills(values) if self.statistics and wanted else values, single
        if self.sensors is None:
            raise BranchworkError(
                f"The input {name!r} is one number for each sample, but has shape {values.shape}."
            )
        swapped = " The axes look swapped." if values.shape[:1] == flat else ""
        give = f"{swapped} Give (n, {', '.join(map(str, forms[0]))}) values"
        if sensors is not None:
            raise BranchworkError(
                f"The input {name!r} has shape {values.shape} for {len(sensors)} sensors.{give}."
            )
        raise BranchworkError(
            f"The input {name!r} has shape {values.shape}, but the model reads {len(self.sensors)} "
            f"sensors.{give}, sampled at `model.sensors`, or say where they were read with "
            "`sensors=`."
        )


Specs = Mapping[str, InputSpec]
Readings = Mapping[str, Array]
"""A batch of (n, *shape) readings for each input, by name."""


def by_name(specs: Specs, given: Any) -> dict[str, Any]:
    """Return what was given for each input, in the branch's order. A lone input needs no name."""
    names = ", ".join(specs)
    if not isinstance(given, Mapping):
        if len(specs) > 1:
            raise BranchworkError(f"The model has several inputs. Give a dict with: {names}.")
        return dict.fromkeys(specs, given)
    for name in given:
        if name not in specs:
            raise unknown("input", name, specs)
    for name in specs:
        if name not in given:
            raise BranchworkError(f"The input {name!r} is missing. The model needs: {names}.")
    return {name: given[name] for name in specs}


def sensors_by_name(specs: Specs, given: Any) -> dict[str, Array]:
    """Return the given (count, d) sensors of each input for which they differ from the model's."""
    functions = {name: spec.sensors for name, spec in specs.items() if spec.sensors is not None}
    if given is not None and not isinstance(given, Mapping):
        if len(functions) != 1:
            raise BranchworkError(
                f"Give `sensors` as a dict by input: {', '.join(functions) or 'none has sensors'}."
            )
        given = dict.fromkeys(functions, given)
    found = {}
    for name, sensors in (given or {}).items():
        if sensors is None:
            continue
        if name not in functions:
            raise unknown("input with sensors", name, functions)
        sensors = as_points(sensors, functions[name].shape[1], f"sensors of {name!r}")
        if sensors.ndim > 2 or not len(sensors):
            raise BranchworkError(
                f"The sensors of {name!r} have shape {sensors.shape}. Give one set, as (count, d), "
                "and NaN for the readings that a sample lacks."
            )
        if np.array_equal(sensors, functions[name]):
            continue
        if len(np.unique(sensors, axis=0)) < len(sensors):
            raise BranchworkError(f"Two sensors of {name!r} coincide. Average their readings.")
        found[name] = sensors
    return found


def common_count(counts: Mapping[str, int]) -> int:
    """Return the number of samples that all the named inputs have, or refuse unequal ones."""
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} of {name!r}" for name, count in counts.items())
        raise BranchworkError(f"The inputs differ in their number of samples: {listed}.")
    return max(counts.values(), default=1)
