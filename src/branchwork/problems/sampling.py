"""The `[sampling]` table of a problem file: what `generate` does unless told otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from branchwork.problems import checks
from branchwork.problems.inputs import as_sensors

MAX_POINTS = 2**24


@dataclass(frozen=True)
class Sampling:
    """This holds a problem's defaults for `generate`.

    Args:
        points: The number of the output grid's nodes, for all axes or for each.
        sensors: Where inputs without sensors of their own are recorded, for all or by name.
        tol: The error allowed in each sample, relative to its max|u|.
        nodes: Asks for the five-point solution on this many nodes a side, as some published data
            sets hold, in place of the converged one.
    """

    points: Any = None
    sensors: Any = None
    tol: float | None = None
    nodes: int | None = None

    def __post_init__(self) -> None:
        if self.points is not None:
            counts = self.points if checks.is_sequence(self.points) else [self.points]
            points = tuple(checks.whole("points", one, 2, MAX_POINTS) for one in counts)
            checks.settle(self, points=points)
        if isinstance(self.sensors, Mapping):
            checks.settle(self, sensors={k: as_sensors(v) for k, v in self.sensors.items()})
        elif self.sensors is not None:
            checks.settle(self, sensors=as_sensors(self.sensors))
        if self.tol is not None:
            checks.settle(self, tol=checks.positive("tol", self.tol))
        if self.nodes is not None:
            checks.settle(self, nodes=checks.whole("nodes", self.nodes, 3, 1025))
