"""A problem under study, and its variants with other inputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from branchwork.errors import BranchworkError
from branchwork.numerics.axes import Axis
from branchwork.problems.base import Problem
from branchwork.problems.equations import Burgers
from branchwork.problems.loading import from_table, to_table

OWN_CELLS = (0, 8, 2, 2, 1)  # between fixed sensors, along each of so many axes
OWN_WAVES = 9


@dataclass(frozen=True, eq=False)
class Subject:
    """A named problem. Its points are kept on disk under `key`, unless that is None."""

    problem: Problem
    name: str
    key: Any

    @classmethod
    def of(cls, problem: Problem, name: str) -> Subject:
        """Return the subject. A problem with a Python function has no key, as none names that."""
        try:
            from_table(table := to_table(problem))
        except BranchworkError:
            return cls(problem, name, None)
        return cls(problem, name, table)

    @cached_property
    def free(self) -> dict[str, tuple[Axis, ...]]:
        """The axes of each input whose sensors are ours to place."""
        axes = {name: self.problem.slots[name].input_axes for name in self.problem.inputs}
        return {k: x for k, x in axes.items() if x and self.problem.inputs[k].sensors is None}

    @cached_property
    def fixed(self) -> Subject:
        """The problem whose inputs are the interpolants of their readings, and so lose nothing."""
        return self.with_sensors()

    def with_sensors(self, count: int | None = None) -> Subject:
        """Return the subject with `count` fixed sensors, or a few, along each free axis."""
        changes = {}
        for name, axes in self.free.items():
            kind = "average" if self.problem.inputs[name].interpolation == "average" else "linear"
            sensors = OWN_CELLS[len(axes)] + (kind == "linear" and not axes[0].periodic)
            if isinstance(self.problem, Burgers) and self.problem.dimension == 2:
                sensors, kind = OWN_WAVES, "fourier"  # only that interpolant can be a gradient
            changes[name] = {"sensors": count or sensors, "interpolation": kind, "radius": None}
        return self._with_inputs(self.name, changes) if changes else self

    def kinked(self) -> Subject | None:
        """Return the subject without bounds on curvature, or None if no input has such a one."""
        specs = {name: self.problem.inputs[name] for name in self.free}
        smooth = [name for name, x in specs.items() if None not in (x.slope, x.curvature)]
        changes: dict[str, Any] = {name: {"curvature": None} for name in smooth}
        return self._with_inputs(f"{self.name}, kinked inputs", changes) if smooth else None

    def _with_inputs(self, name: str, changes: dict[str, dict[str, Any]]) -> Subject:
        inputs = {k: replace(self.problem.inputs[k], **fields) for k, fields in changes.items()}
        return Subject(self.problem.substitute(**inputs), name, self.key and [self.key, changes])
