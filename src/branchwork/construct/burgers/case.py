"""A Burgers problem with its sensors and output nodes, and the bounds that follow from those."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from branchwork.construct.design import Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.corners import meeting_neighbours
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.problems.base import Problem, scan
from branchwork.problems.equations import Burgers


def initial_names(problem: Problem) -> tuple[str, ...]:
    """Return the slots of the initial value: one in 1D, and one for each component in 2D."""
    return tuple(name for name in problem.slots if name.startswith("initial"))


def from_initial(problem: Problem) -> bool:
    """Tell whether it is Burgers' equation whose only inputs are its initial functions."""
    return (
        isinstance(problem, Burgers)
        and tuple(problem.inputs) == initial_names(problem)
        and all(problem.slots[name].input_axes for name in problem.inputs)
    )


def is_forced(problem: Problem) -> bool:
    """Tell whether the forcing can differ from 0."""
    return problem.slots["forcing"].constant != 0


def starts_at_zero(problem: Problem) -> bool:
    """Tell whether the output spans a time that holds t = 0."""
    return isinstance(problem.time, tuple) and problem.time[0] == 0


def is_rough(bounds: Admissible) -> bool:
    """Tell whether an input is part of a gradient that may bend at will between its sensors."""
    return bool(bounds.gradient) and not bounds.interpolant and bounds.curvature == math.inf


def output_lines(problem: Problem, counts: tuple[int, ...]) -> tuple[Line, ...]:
    """Return a trunk's lines: even in space, and even in √t, as u changes fastest at first."""
    lines = [Line.even(n, *a[1:], "linear") for n, a in zip(counts, problem.space, strict=False)]
    if isinstance(problem.time, tuple):
        nodes = np.linspace(problem.time[0] ** 0.5, problem.time[1] ** 0.5, counts[-1]) ** 2
        nodes[[0, -1]] = problem.time
        lines.append(Line(nodes, *problem.time))
    return tuple(lines)


def admissible_sets(problem: Problem, counts: Mapping[str, int]) -> dict[str, Admissible]:
    """Return each input's set on about so many sensors, with what the equation asks of it."""
    sets = {name: sensing.spread(problem.slots[name], counts[name]) for name in problem.inputs}
    initials = {name: sets[name] for name in initial_names(problem) if name in sets}
    if starts_at_zero(problem) and any(x.level for one in initials.values() for x in one.lines):
        raise Unsuitable(
            "at t = 0 its continuous trunk cannot follow the jumps of level sensors. Start the "
            'time later, or use interpolation="linear"'
        )
    if problem.dimension == 2:
        return _as_gradient(sets)
    return {name: meeting_neighbours(problem, name, bounds) for name, bounds in sets.items()}


def _as_gradient(sets: dict[str, Admissible]) -> dict[str, Admissible]:
    first, second = sets.values()
    pairs = list(zip(first.lines, second.lines, strict=True))
    if any(a.kind != b.kind or not np.array_equal(a.nodes, b.nodes) for a, b in pairs):
        raise Unsuitable("the curl can be tested only if both components have the same sensors")
    if first.lines[0].kind != ("fourier" if first.interpolant else "linear"):
        raise Unsuitable(
            "the initial field must be a gradient, which only a trigonometric interpolant can be. "
            'Use interpolation="fourier" with `sensors`, or leave out both'
        )
    return {name: replace(bounds, gradient=tuple(sets)) for name, bounds in sets.items()}


def _extent(problem: Problem, name: str) -> tuple[float, float]:
    """Return an input's bounds, or a little more than a scan of a fixed function shows."""
    values = cached_on_problem(problem, ("scan", name), lambda: scan(problem.slots[name], 2**16))
    room = 0 if name in problem.inputs else 1e-3 * np.ptp(values)
    return float(values.min() - room), float(values.max() + room)


@dataclass(frozen=True, eq=False)
class BurgersCase:
    """A problem, its inputs' sets, and the nodes at which a branch must give the solution.

    The outputs are every node of `places` at each of the positive `times`, in C order.
    """

    problem: Problem
    inputs: dict[str, Admissible]
    places: tuple[Line, ...]
    times: Array

    @classmethod
    def on(
        cls, problem: Problem, inputs: dict[str, Admissible], lines: tuple[Line, ...]
    ) -> "BurgersCase":
        """Return the case whose outputs are the nodes of a trunk's lines, except at t = 0."""
        places, later = lines[: problem.dimension], lines[problem.dimension :]
        times = later[0].nodes[int(starts_at_zero(problem)) :] if later else np.array([problem.end])
        return cls(problem, inputs, places, times)

    @property
    def viscosity(self) -> float:
        """κ, the viscosity."""
        return self.problem.viscosity

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of places along each axis, and then the number of times."""
        return *(len(line.nodes) for line in self.places), len(self.times)

    @property
    def outputs(self) -> int:
        """The number of output nodes."""
        return math.prod(self.shape)

    @cached_property
    def space(self) -> tuple[Axis, ...]:
        """The axes of the inner grid. A window of the line is padded until its seam is unfelt."""
        axis, time = self.problem.space[0], np.max(self.problem.time)
        if axis.periodic or self.problem.sides or not self.places:
            return self.problem.space
        felt = abs(self.ranges).max() * time + 10 * math.sqrt(self.viscosity * time)
        pad = math.ceil(felt / self.places[0].least_step) * self.places[0].least_step
        return (Axis(axis.name, axis.low - pad, axis.high + pad, True),)

    @cached_property
    def ranges(self) -> Array:
        """The (d, 2) least and largest values of each component, by the maximum principle."""
        problem = self.problem
        sides = [end for side in problem.sides for end in _extent(problem, side)]
        low, high = _extent(problem, "forcing")
        starts = ([*_extent(problem, name), *sides] for name in initial_names(problem))
        pushed = problem.end * np.array([min(low, 0), max(high, 0)])
        return np.array([(min(values), max(values)) for values in starts]) + pushed

    @cached_property
    def centres(self) -> Array:
        """The (d,) middles of those ranges."""
        return self.ranges.mean(axis=1)

    @cached_property
    def reaches(self) -> Array:
        """The (d,) largest distances of the components from their centres."""
        return np.maximum(np.ptp(self.ranges, axis=1) / 2, 1e-12 * (abs(self.ranges).max() or 1))

    @property
    def reach(self) -> float:
        """R, the largest of those distances."""
        return float(self.reaches.max())

    @property
    def spread(self) -> float:
        """σ = R + √(2κ/t), a bound on the standard deviation of the speeds ξ whose mean is u."""
        return self.reach + math.sqrt(2 * self.viscosity / self.times[0])

    def cells(self, count: int) -> list[int]:
        """Return the cells along each axis, if the longest has `count`."""
        longest = max(axis.length for axis in self.space)
        return [max(2, math.ceil(count * axis.length / longest - 1e-9)) for axis in self.space]

    def cells_to_resolve(self, speed: float) -> float:
        """Return the cells L·speed/2κ at which the exponent changes by 1 across each."""
        return max(axis.length for axis in self.space) * speed / (2 * self.viscosity)
