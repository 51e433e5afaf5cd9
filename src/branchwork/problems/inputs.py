"""Inputs of an operator: the admissible set, the sensors and the random field."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.axes import KINDS, Axis, Line
from branchwork.problems import checks, fields

OVER = ("space", "time", "space-time", "scalar")
MAX_SENSORS = 2**24


@dataclass(frozen=True)
class Input:
    """An `Input` marks a slot as an input of the operator, and says which values are admissible.

    Args:
        low: The least value.
        high: The greatest value.
        slope: A bound on the first derivative along each axis.
        curvature: A bound on the second derivative along each axis.
        mean: The mean, if that is fixed.
        over: What it varies with: "space", "time", "space-time", or "scalar" for nothing.
        sensors: A count or coordinates, for all axes or for each. The input then is the
            interpolant of its readings, and the bounds apply to that.
        interpolation: "linear", "constant", "average" or "fourier".
        field: The random field that `generate` draws, such as {"kind": "rbf", "length": 0.2}.
        radius: Each sensor of a built model reads the mean over the ball of this radius, cut to
            the domain. In 2D the ball is a square, and in 3D a cube.

    Example:
        >>> import branchwork as bw
        >>> rod = bw.AdvectionDiffusion((0, 1), source=bw.Input(0, 1, slope=2))
        >>> rod.inputs["source"].range
        (0.0, 1.0)
    """

    low: float | None = None
    high: float | None = None
    slope: float | None = None
    curvature: float | None = None
    mean: float | None = None
    over: str = "space"
    sensors: Any = None
    interpolation: str = "linear"
    field: Mapping[str, Any] | None = None
    radius: float | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high", "slope", "curvature", "mean"):
            if (value := getattr(self, name)) is not None:
                least = 0 if name in ("slope", "curvature") else -math.inf
                checks.settle(self, **{name: checks.number(name, value, least)})
        low, high = self.range
        if low > high:
            raise BranchworkError(f"An Input has low={low:g} above high={high:g}. Swap them.")
        if self.mean is not None and not low <= self.mean <= high:
            raise checks.got("mean", self.mean, f"between low={low:g} and high={high:g}")
        checks.choice("value of `over`", self.over, OVER)
        checks.choice("interpolation", self.interpolation, KINDS)
        if self.sensors is not None:
            checks.settle(self, sensors=as_sensors(self.sensors))
        if self.radius is not None:
            checks.settle(self, radius=checks.positive("radius", self.radius))
            if self.sensors is not None or self.interpolation == "average":
                raise BranchworkError(
                    'With `sensors` or interpolation="average" the readings are already defined, '
                    "so `radius` has no meaning. Leave one out."
                )
        if self.field is not None:
            fields.as_field(self.field)
            checks.settle(self, field=dict(self.field))

    @property
    def range(self) -> tuple[float, float]:
        """Return `low` and `high`, which are infinite where they are not given."""
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )


def as_sensors(sensors: Any) -> Any:
    """Check sensors, and return them as a count, coordinates, or one of those for each axis."""
    if not checks.is_sequence(sensors):
        return checks.whole("sensors", sensors, 1, MAX_SENSORS)
    if not 0 < len(sensors) <= MAX_SENSORS:
        raise checks.got("sensors", sensors, f"a count, or up to {MAX_SENSORS:,} coordinates")
    if isinstance(sensors, np.ndarray) and sensors.ndim == 2:
        axes = grids.axes_of(sensors)
        if axes is None:
            raise BranchworkError("The sensors are not a grid. Give one vector for each axis.")
        sensors = axes
    if any(map(checks.is_sequence, sensors)):
        return tuple(
            checks.increasing("sensors", one) if checks.is_sequence(one) else as_sensors(one)
            for one in sensors
        )
    return tuple(checks.number("sensors", one) for one in sensors)


def make_lines(axes: Sequence[Axis], sensors: Any, kind: str) -> tuple[Line, ...]:
    """Return one `Line` for each axis, from a count or coordinates for all axes or for each."""
    sensors = as_sensors(sensors)
    if isinstance(sensors, int) or (len(axes) == 1 and isinstance(sensors[0], float)):
        sensors = (sensors,) * len(axes)
    if len(sensors) != len(axes):
        names = ", ".join(axis.name for axis in axes)
        raise checks.got("sensors", sensors, f"one count, or an entry for each of {names}")
    if math.prod(len(one) if isinstance(one, tuple) else one for one in sensors) > MAX_SENSORS:
        raise checks.got("sensors", sensors, f"at most {MAX_SENSORS:,} in all")
    return tuple(_line(axis, one, kind) for axis, one in zip(axes, sensors, strict=True))


def _line(axis: Axis, sensors: Any, kind: str) -> Line:
    if not isinstance(sensors, tuple):
        count = checks.whole("sensors", sensors, 1)
        return Line.even(count, axis.low, axis.high, axis.periodic, kind)
    nodes = np.array(checks.increasing("sensors", sensors))
    slack = 1e-6 * axis.length
    if not len(nodes) or nodes[0] < axis.low - slack or nodes[-1] > axis.high + slack:
        raise checks.got("sensors", sensors, f"in {axis.low:g} ≤ {axis.name} ≤ {axis.high:g}")
    if axis.periodic and nodes[-1] - nodes[0] > axis.length - slack:
        raise BranchworkError(
            f"The sensors hold both ends of the periodic {axis.name} axis, which are one point. "
            "Leave out the last."
        )
    if kind == "fourier" and (abs(np.diff(nodes) - axis.length / len(nodes)) > slack).any():
        raise BranchworkError(
            'interpolation="fourier" needs sensors spaced evenly over one period, without its far '
            'end. Give a count, or use "linear".'
        )
    return Line(nodes, axis.low, axis.high, axis.periodic, kind)
