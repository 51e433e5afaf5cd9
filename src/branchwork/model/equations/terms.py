"""A problem joined to a model's inputs: its coefficients and its data on any grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model.inputs.specs import InputSpec
from branchwork.numerics import grids, interpolation
from branchwork.numerics.arrays import Array
from branchwork.numerics.scattered import transfer
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import SIDES, Dirichlet
from branchwork.problems.equations import AdvectionDiffusion, Burgers, ConservationLaw
from branchwork.problems.slots import Slot

Along = Callable[[Any, Any, int], Any]
"""Applies a matrix along an axis: of an array, or of a wire."""


def check_supported(problem: Problem) -> None:
    """Refuse an equation whose residual cannot be formed."""
    if isinstance(problem, ConservationLaw):
        reason = "a conservation law, whose residual does not single out the entropy solution"
    elif not isinstance(problem, AdvectionDiffusion | Burgers):
        reason = "an operator with no equation"
    elif problem.components > 1:
        reason = "Burgers' equation in 2D"
    elif isinstance(problem, AdvectionDiffusion) and problem.mask is not None:
        reason = "a masked domain"
    else:
        return
    raise BranchworkError(
        f"There is no residual for {reason}. Use data instead: fit(problem) generates some, and "
        "evaluate() measures a model on them."
    )


def input_names(problem: Problem, names: Sequence[str]) -> dict[str, str]:
    """Return each of the problem's inputs with its name among `names`. Lone ones need not agree."""
    if len(names) == len(problem.inputs) == 1:
        return dict.fromkeys(problem.inputs, names[0])
    if set(names) != set(problem.inputs):
        raise BranchworkError(
            f"The problem's inputs are {', '.join(problem.inputs) or 'none'}, and those given are "
            f"{', '.join(names)}. Name each input after its slot in the problem."
        )
    return {name: name for name in problem.inputs}


@dataclass(frozen=True, eq=False)
class ProblemOnSensors:
    """A problem, and the sensors at which a model reads its `inputs`.

    Readings are joined by polynomials of `degree`, unless the problem names their interpolant.
    """

    problem: Problem
    inputs: Mapping[str, InputSpec]
    degree: int = 5

    def __post_init__(self) -> None:
        check_supported(self.problem)
        for slot, name in self.names.items():
            spec, axes = self.inputs[name], self.problem.slots[slot].input_axes
            sensors = np.empty((1, 0)) if spec.sensors is None else spec.sensors
            spans = ", ".join(f"{x.low:g} ≤ {x.name} ≤ {x.high:g}" for x in axes) or "no axis"
            low, high = np.reshape([x[1:3] for x in axes], (-1, 2)).T
            fits = sensors.shape[1] == len(axes) and spec.components == 1
            if fits and len(sensors) > 2:
                ends = np.r_[sensors.min(axis=0) - low, high - sensors.max(axis=0)]
                fits = bool(np.all(np.abs(ends / np.tile(high - low, 2) - 0.15) <= 0.151))
            if not fits:
                raise BranchworkError(
                    f"The sensors of {name!r} do not span the problem's {slot}, which lies along "
                    f"{spans}. Give their coordinates in the problem's units, or change its domain."
                )

    @cached_property
    def names(self) -> dict[str, str]:
        """The model's name for each of the problem's inputs."""
        return input_names(self.problem, list(self.inputs))

    @cached_property
    def fixed(self) -> dict[str, tuple[str, float]]:
        """The slots that fix the solution on a face, with its axis and place. The last prevails."""
        problem, faces = self.problem, {}
        for side, condition in problem.sides.items():
            if isinstance(condition, Dirichlet):
                axis = problem.space[SIDES[side][0]]
                faces[side] = axis.name, (axis.low, axis.high)[SIDES[side][1]]
        return faces | ({} if problem.end is None else {"initial": ("t", 0.0)})

    def on_grid(
        self,
        name: str,
        readings: Mapping[str, Any],
        grid: Mapping[str, Array],
        along: Along = interpolation.along,
    ) -> Any:
        """Return a slot's values as (n or 1, *grid), with length 1 along axes that it ignores."""
        slot = self.problem.slots[name]
        shape = [len(x) if axis in slot.variables else 1 for axis, x in grid.items()]
        if name not in self.names:
            nodes = np.ix_(*(x[:count] for x, count in zip(grid.values(), shape, strict=True)))
            return slot(**{"t": 0.0} | dict(zip(grid, nodes, strict=True))).reshape(1, *shape)
        values = readings[self.names[name]]
        values = values.reshape(values.shape[0], math.prod(values.shape[1:]))
        if slot.input_axes:
            values = self._interpolated(slot, values, grid, along)
        return values.reshape(values.shape[0], *shape)

    def _interpolated(
        self, slot: Slot, values: Any, grid: Mapping[str, Array], along: Along
    ) -> Any:
        sensors, axes = self.inputs[self.names[slot.name]].sensors, slot.input_axes
        assert sensors is not None
        lines = slot.lines() if slot.value.sensors is not None else ()
        own = grids.flatten([line.nodes for line in lines]) if lines else sensors[:0]
        if own.shape == sensors.shape and np.allclose(own, sensors, 1e-6, 1e-6 * axes[0].length):
            values = values.reshape(values.shape[0], *(len(line.nodes) for line in lines))
            for k, (line, axis) in enumerate(zip(lines, axes, strict=True), 1):
                values = along(line.matrix(grid[axis.name]), values, k)
            return values
        periods = np.array([axis.length * axis.periodic for axis in axes])
        targets = grids.flatten([grid[axis.name] for axis in axes])
        return along(transfer(sensors, targets, self.degree, periods), values, 1)

    def faces(self, grid: Mapping[str, Array]) -> dict[str, Array]:
        """Return for each slot that fixes nodes of a grid their mask, which broadcasts to it."""
        masks = {}
        for name, (axis, place) in self.fixed.items():
            length = next(x.length for x in self.problem.axes if x.name == axis)
            mask = np.abs(grid[axis] - place) < 1e-9 * length
            if mask.any():
                masks[name] = mask.reshape(1, *(-1 if k == axis else 1 for k in grid)) * 1.0
        return masks


def imposed(values: Any, faces: Mapping[str, Array], data: Mapping[str, Any]) -> Any:
    """Return (n, *grid) values with the initial and Dirichlet data in place."""
    for name, mask in faces.items():
        values = values * (1 - mask) + data[name] * mask
    return values
