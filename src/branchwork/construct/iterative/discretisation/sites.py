"""The values of a slot where and when the scheme needs them, as (stages, sites, samples)."""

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
    """Even time steps from 0 to `end`, and the values that data take in their two stages.

    A step of Alexander's scheme adds Δt·((1 − γ)·F₁ + γ·F₂), and its second stage lies at its end.
    So the second stage takes a datum's value there, and the first the value with which that sum is
    the datum's exact integral over the step. No wave or pulse can then hide between the stages.
    """

    end: float
    steps: int

    @property
    def edges(self) -> Array:
        """The (steps + 1,) times at which steps start and end."""
        return np.linspace(0, self.end, self.steps + 1)

    def from_readings(self, line: Line) -> Any:
        """Return the (2·steps, sensors) map from an Input's readings on a line in time."""
        return self._from_steps(line.integrals(self.edges), line.matrix(self._ends))

    def from_values(self, cuts: Array) -> tuple[Array, Any]:
        """Return times, and the (2·steps, times) map from values of a function there.

        The function is smooth between `cuts`.
        """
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
    """The points or the boxes of a tensor grid at which a coefficient is needed.

    `spans` holds the coordinates along each axis, of the points or, with `boxes`, of the boxes'
    edges. `picks` are the flat indices that are used. A box takes the mean over it, and for a known
    function that mean is harmonic along the axis `series`, as for conductors in series.
    """

    spans: tuple[Array, ...]
    boxes: bool
    picks: Array
    series: int | None = None

    @property
    def index(self) -> tuple[Array, ...]:
        """Each site's index along each axis."""
        return np.unravel_index(self.picks, [len(span) - self.boxes for span in self.spans])

    def known(self, problem: Problem, name: str, stages: TimeStages) -> Array:
        """Return the values of a number, formula or function, as (stages, sites, 1).

        A slot that does not vary in time has one stage.
        """
        slot = problem.slots[name]
        if slot.constant is not None:
            return np.full((1, len(self.picks), 1), slot.constant)
        rules = (self._rule(problem, slot, axis) for axis in problem.space)
        points, means = zip(*rules, strict=True)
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
        """Return an Input's values as (stages, sites, samples), from (*sensors, samples) readings.

        `apply(matrix, x, axis)` applies a matrix along an axis, of an array or of a wire.
        """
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
