"""What every problem offers: its axes, its slots and its inputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import SPACE, Axis
from branchwork.problems import checks
from branchwork.problems.boundaries import SIDES, Condition, by_side
from branchwork.problems.features import Features
from branchwork.problems.inputs import Input
from branchwork.problems.sampling import Sampling
from branchwork.problems.slots import Slot, as_value

COMPONENTS = tuple(f"_{name}" for name in SPACE)  # They end the names of a vector's slots.


@dataclass(frozen=True)
class Problem:
    """A problem is an equation with its `domain`, `time` and `boundary`, and data in its slots.

    This is the base of `Burgers`, `ConservationLaw`, `AdvectionDiffusion` and `Operator`. A problem
    is immutable, and is checked when it is made.
    """

    equation: ClassVar[str]
    most_dimensions: ClassVar[int] = 2
    sampling: Sampling = field(default=Sampling(), kw_only=True, repr=False, compare=False)

    if TYPE_CHECKING:
        # Each equation declares these itself, in its own order and with its own defaults.
        def __getattr__(self, name: str) -> Any: ...

    @property
    def dimension(self) -> int:
        """Return the number of space dimensions."""
        return len(self.domain) if isinstance(self.domain[0], tuple) else 1

    @property
    def components(self) -> int:
        """Return the number of values that the solution has at each point."""
        return 1

    @property
    def simulated(self) -> bool:
        """Return whether the solution comes from a user's function, whose calls may be dear."""
        return callable(getattr(self, "function", None))

    @cached_property
    def sides(self) -> dict[str, Condition]:
        """Return the condition on each side that is not periodic. A mask's edge is "cut"."""
        if self._is_open:
            return {}
        return by_side(self.boundary, self.dimension, getattr(self, "mask", None) is not None)

    @property
    def _is_open(self) -> bool:
        """Whether the domain has neither conditions on its sides nor a period."""
        return False

    @cached_property
    def space(self) -> tuple[Axis, ...]:
        """Return the axes of space, x, then y, then z, as far as the domain has them."""
        bounds = self.domain if self.dimension > 1 else (self.domain,)
        return tuple(
            Axis(name, low, high, side not in self.sides and not self._is_open)
            for name, (low, high), side in zip(SPACE, bounds, list(SIDES)[::2], strict=False)
        )

    @property
    def end(self) -> float | None:
        """Return the last time, or None for a steady problem."""
        return self.time[1] if isinstance(self.time, tuple) else self.time

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Return the axes of space and, unless the problem is steady, time from 0 to `end`."""
        return self.space if self.end is None else (*self.space, Axis("t", 0.0, self.end))

    @property
    def output_axes(self) -> tuple[Axis, ...]:
        """Return the coordinates of the output: space, and then time if `time` is a pair."""
        return (*self.space, Axis("t", *self.time)) if isinstance(self.time, tuple) else self.space

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """Return every slot by name, such as `source`, `velocity_x` or the side `left`."""
        slots = self._interior_slots()
        for side, condition in self.sides.items():
            axes, fixed = self.axes, {}
            if side in SIDES:
                normal = self.space[SIDES[side][0]]
                axes = tuple(axis for axis in axes if axis != normal)
                fixed = {normal.name: (normal.low, normal.high)[SIDES[side][1]]}
            slots.append(Slot(side, condition.value, axes, fixed))
        return {slot.name: slot for slot in slots}

    @property
    def inputs(self) -> dict[str, Input]:
        """Return the `Input` of each slot that holds one, by name."""
        return {k: slot.value for k, slot in self.slots.items() if isinstance(slot.value, Input)}

    @property
    def velocities(self) -> list[str]:
        """Return the name of the velocity's slot for each axis of space, if there is one."""
        return [name for name in self.slots if name.startswith("velocity")]

    @property
    def features(self) -> tuple[Features, ...]:
        """Return the narrow features of all the data that are not inputs."""
        return tuple(found for slot in self.slots.values() for found in slot.features)

    def substitute(self, **values: Any) -> Self:
        """Return the same problem with other values in the named slots.

        Example:
            >>> import branchwork as bw
            >>> rod = bw.AdvectionDiffusion((0, 1), source=1)
            >>> list(rod.substitute(velocity=bw.Input(0, 2), left=bw.Input(0, 1)).inputs)
            ['velocity', 'left']
        """
        changes: dict[str, Any] = {}
        for name, value in values.items():
            checks.choice("slot", name, self.slots)
            if name in self.sides:
                sides = dict.fromkeys(list(SIDES)[: 2 * self.dimension], "periodic") | self.sides
                boundary = changes.setdefault("boundary", sides)
                boundary[name] = replace(self.sides[name], value=value)
            elif name.endswith(COMPONENTS):
                vector = changes.setdefault(name[:-2], list(getattr(self, name[:-2])))
                vector[SPACE.index(name[-1])] = value
            else:
                changes[name] = value
        return replace(self, **changes)

    def _interior_slots(self) -> list[Slot]:
        raise NotImplementedError

    def _slots(self, name: str, axes: tuple[Axis, ...], **fixed: float) -> list[Slot]:
        """The slot of one field, or one for each component of a vector."""
        value = getattr(self, name)
        if isinstance(value, tuple):
            return [Slot(name + k, v, axes, fixed) for k, v in zip(COMPONENTS, value, strict=False)]
        return [] if value is None else [Slot(name, value, axes, fixed)]

    def _settle(self, scalars: tuple[str, ...], vectors: tuple[str, ...] = ()) -> None:
        """Check the domain, the time and the slots, of which `vectors` have one for each axis."""
        checks.settle(self, domain=_domain(self.domain))
        if self.dimension > self.most_dimensions:
            raise BranchworkError(
                f"The domain has {self.dimension} axes, and {type(self).__name__} has solvers for "
                f"at most {self.most_dimensions}. Give fewer intervals. Only AdvectionDiffusion "
                "takes three, and time is not one of them."
            )
        if self.time is not None:
            checks.settle(self, time=_time(self.time))
        for name in scalars:
            checks.settle(self, **{name: as_value(name, getattr(self, name))})
        for name in vectors:
            checks.settle(self, **{name: _vector(name, getattr(self, name), self.dimension)})
        _ = self.slots


def scan(slot: Slot, count: int = 4096) -> Array:
    """Return a slot's values on a grid of about `count` nodes, or an Input's bounds."""
    if isinstance(slot.value, Input):
        return np.array(slot.value.range)
    axes = [axis for axis in slot.axes if axis.name in slot.variables]
    side = round(count ** (1 / max(len(axes), 1))) + 1
    nodes = np.ix_(*(grids.axis(axis.low, axis.high, side) for axis in axes))
    at = {axis.name: axis.low for axis in slot.axes}
    return slot(**at | {axis.name: x for axis, x in zip(axes, nodes, strict=True)})


def _interval(name: str, value: Any) -> tuple[float, float]:
    if not checks.is_sequence(value) or len(value) != 2:
        raise checks.got(name, value, "a pair (low, high)")
    low, high = (checks.number(name, end) for end in value)
    if high - low <= 1e-9 * max(abs(low), abs(high), 1 / checks.LARGEST):
        raise checks.got(name, value, "a pair (low, high) with low below high")
    return low, high


def _domain(domain: Any) -> Any:
    if not checks.is_sequence(domain) or not any(map(checks.is_sequence, domain)):
        return _interval("domain", domain)
    intervals = tuple(_interval("domain", interval) for interval in domain)
    return intervals if len(intervals) > 1 else intervals[0]


def _time(time: Any) -> Any:
    if not checks.is_sequence(time):
        return checks.positive("time", time)
    start, end = _interval("time", time)
    return checks.number("the first time", start, 0), end


def _vector(name: str, value: Any, dimension: int) -> Any:
    if dimension == 1:
        return as_value(name, value)
    if isinstance(value, Input) or (checks.is_number(value) and value == 0):
        value = (value,) * dimension
    if not checks.is_sequence(value) or len(value) != dimension:
        kind, axes = ("pair", "x and y") if dimension == 2 else ("triple", "x, y and z")
        raise BranchworkError(f"In {dimension}D, {name} is a {kind}. Give its {axes} components.")
    return tuple(as_value(name, one) for one in value)
