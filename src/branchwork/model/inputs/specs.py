"""A model's inputs, and the batching of the readings that a user gives for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError, unknown
from branchwork.model.inputs.admissible import Admissible
from branchwork.model.inputs.spread import InputStatistics
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, as_numbers
from branchwork.numerics.fills import without_fills
from branchwork.numerics.grids import as_points
from branchwork.numerics.interpolation import along

WAVES = 33  # along each axis of a random admissible input


@dataclass(frozen=True, eq=False)
class InputSpec:
    """One input: a sample's shape as the branch takes it, and its (m, d) sensors.

    A scalar has the shape () and no sensors. A built model's input has an admissible set, and a
    fitted model's has the spread of its training samples. `masked` marks, in the input's shape, the
    readings that lie outside the domain. Whatever is given for those is ignored.
    """

    shape: tuple[int, ...]
    sensors: Array | None = None
    admissible: Admissible | None = None
    spread: InputStatistics | None = None
    masked: Array | None = None

    def __post_init__(self) -> None:
        size = math.prod(self.shape)
        if self.sensors is not None and (self.sensors.ndim != 2 or size % len(self.sensors)):
            raise ValueError("an input's sensors do not fit its shape")
        if self.spread and self.spread.mean.shape != (size,):
            raise ValueError("an input's mean does not fit its shape")
        if self.masked is not None and self.masked.shape != self.shape:
            raise ValueError("an input's mask does not fit its shape")

    @property
    def components(self) -> int:
        """The number of values at each sensor."""
        return 1 if self.sensors is None else math.prod(self.shape) // len(self.sensors)

    def examples(self, count: int, seed: Any = 0) -> Array:
        """Random (count, *shape) readings: like the training inputs, or smooth and admissible."""
        random, allowed = np.random.default_rng(seed), self.admissible
        if spread := self.spread:
            parts = random.normal(size=(count, len(spread.modes))) * np.sqrt(spread.variances)
            values = (spread.mean + parts @ spread.modes).clip(spread.low, spread.high)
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
        """The readings with samples first, and whether they were one sample with no such axis.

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
                level = self.spread.mean.reshape(self.shape) if self.spread else 0
                values = np.where(self.masked, level, values)
            return without_fills(values) if self.spread and wanted else values, single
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


def by_name(ports: Mapping[str, InputSpec], given: Any) -> dict[str, Any]:
    """What was given for each input, in the branch's order. A lone input needs no name."""
    names = ", ".join(ports)
    if not isinstance(given, Mapping):
        if len(ports) > 1:
            raise BranchworkError(f"The model has several inputs. Give a dict with: {names}.")
        return dict.fromkeys(ports, given)
    for name in given:
        if name not in ports:
            raise unknown("input", name, ports)
    for name in ports:
        if name not in given:
            raise BranchworkError(f"The input {name!r} is missing. The model needs: {names}.")
    return {name: given[name] for name in ports}


def sensors_by_name(ports: Mapping[str, InputSpec], given: Any) -> dict[str, Array]:
    """The (count, d) sensors that were given, for the inputs where they differ from the model's."""
    functions = {name: port.sensors for name, port in ports.items() if port.sensors is not None}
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
    """The number of samples that all the named inputs have."""
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} of {name!r}" for name, count in counts.items())
        raise BranchworkError(f"The inputs differ in their number of samples: {listed}.")
    return max(counts.values(), default=1)
