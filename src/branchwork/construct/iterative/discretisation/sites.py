"""The values of a slot where a scheme needs them, as (times, places, samples)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.construct.planning.cache import cached_on_problem
from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.numerics.interpolation import along
from branchwork.problems import features
from branchwork.problems.base import Problem
from branchwork.problems.slots import Slot

GAMMA = 1 - math.sqrt(0.5)  # of Alexander's two-stage scheme, which is L-stable and of order 2
EARLY = 1e-9  # of a step: its end is read just before a jump that lies there
FEW_SPOTS = 8  # features of one slot, each of which adds some 200 points along each axis


@dataclass(frozen=True)
class TimeStages:
    """Even steps from 0 to `end`. Each map has a row for each stage, in the order of time."""

    end: float
    steps: int

    @property
    def edges(self) -> Array:
        return np.linspace(0, self.end, self.steps + 1)

    def from_readings(self, line: Line) -> Any:
        """The map from an Input's readings on a line in time."""
        return self._from_steps(line.integrals(self.edges), line.matrix(self._ends))

    def from_values(self, cuts: Array) -> tuple[Array, Any]:
        """Some times, and the map from values there of a function that is smooth between `cuts`."""
        cuts = np.union1d(self.edges, cuts)
        times, weights = (x.ravel() for x in polynomials.panels(cuts, 2))
        step = np.searchsorted(self.edges, cuts[:-1], side="right").repeat(2) - 1
        shape = self.steps, len(times) + self.steps
        integrals = sparse.csr_array((weights, (step, np.arange(len(times)))), shape)
        ends = sparse.eye_array(*shape, k=len(times))
        return np.r_[times, self._ends], self._from_steps(integrals, ends)

    @property
    def _ends(self) -> Array:
        return self.edges[1:] - EARLY * self.end / self.steps

    def _from_steps(self, integrals: Any, ends: Any) -> Any:
        first = (integrals * (self.steps / self.end) - GAMMA * ends) / (1 - GAMMA)
        both = sparse.vstack([sparse.csr_array(first), sparse.csr_array(ends)], "csr")
        return both[np.arange(2 * self.steps).reshape(2, -1).T.ravel()]


@dataclass(frozen=True, eq=False)
class CoefficientSites:
    """Some points of a tensor grid with these `spans`, or some boxes with them as edges.

    A box takes the mean over it. That of a known function is harmonic along the axis `series`.
    """

    spans: tuple[Array, ...]
    boxes: bool
    picks: Array
    series: int | None = None

    @property
    def index(self) -> tuple[Array, ...]:
        return np.unravel_index(self.picks, [len(span) - self.boxes for span in self.spans])

    def known(self, problem: Problem, name: str, stages: TimeStages) -> Array:
        """The values of a slot that is no Input. One that does not vary in time has one row."""
        slot = problem.slots[name]
        if slot.constant is not None:
            return np.full((1, len(self.picks), 1), slot.constant)
        points, means = zip(
            *(self._rule(problem, slot, axis) for axis in problem.space), strict=True
        )
        at = {axis.name: x for axis, x in zip(problem.space, np.ix_(*points), strict=True)}

        def row(time: float) -> Array:
            values = np.nan_to_num(slot(**at, t=time), posinf=0, neginf=0)
            for k, mean in enumerate(means):
                harmonic = k == self.series and values.min() > 0
                values = 1 / along(mean, 1 / values, k) if harmonic else along(mean, values, k)
            return values[self.index]

        if "t" not in slot.variables:
            return row(0.0)[None, :, None]
        times, weights = stages.from_values(_cuts(problem, slot, problem.axes[-1]))
        return (weights @ np.array([row(time) for time in times]))[..., None]

    def read(
        self, slot: Slot, lines: tuple[Line, ...], x: Any, stages: TimeStages, apply: Any
    ) -> Any:
        """An Input's values, from readings (*sensors, samples). `apply` is `along` or its like."""
        picks, count = np.zeros_like(self.picks), 1
        for k, (axis, line) in enumerate(zip(slot.input_axes, lines, strict=True)):
            if axis.name == "t":
                x = apply(stages.from_readings(line), x, k)
                continue
            span, index = (one["xyz".index(axis.name)] for one in (self.spans, self.index))
            matrix = line.matrix(span)
            if self.boxes:
                matrix = sparse.diags_array(1 / np.diff(span)) @ line.integrals(span)
            x = apply(matrix, x, k)
            picks, count = picks * x.shape[k] + index, count * x.shape[k]
        return x.reshape(count, -1, x.shape[-1])[picks].transpose(1, 0, 2)

    def _rule(self, problem: Problem, slot: Slot, axis: Axis) -> tuple[Array, Any]:
        """Points along an axis, and the map from values there to the places."""
        span = self.spans[problem.space.index(axis)]
        if not self.boxes:
            return span, sparse.eye_array(len(span), format="csr")
        breaks = _cuts(problem, slot, axis)
        cuts = np.union1d(span, np.r_[breaks, axis.low].clip(span[0], span[-1]))
        points, weights = (x.ravel() for x in polynomials.panels(cuts, 3))
        box = np.searchsorted(span, cuts[:-1], side="right").repeat(3) - 1
        mean = sparse.csr_array((weights / np.diff(span)[box], (box, np.arange(len(box)))))
        return np.where(points < axis.low, points + axis.length, points), mean


def _cuts(problem: Problem, slot: Slot, axis: Axis) -> Array:
    """The places along an axis between which a few Gauss points integrate a slot."""

    def cuts() -> Array:
        edges = np.r_[axis.low, slot.breaks(axis.name), axis.high]
        # A spot's sharp edge takes many points. A long, thin ridge would take too many.
        spots = axis.name != "t" and sum(map(len, slot.features)) <= FEW_SPOTS
        return features.graded(edges, axis.name, slot.features, 16 if spots else 2)[1:-1]

    return cached_on_problem(problem, (slot.name, axis), cuts)
