"""The values of a slot where a scheme needs them, as (times, places, samples)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.construct.iterative.discretisation.stages import Stages
from branchwork.construct.planning.estimation import remembered
from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line, along
from branchwork.problems import features
from branchwork.problems.base import Problem
from branchwork.problems.inputs import Axis
from branchwork.problems.slots import Slot

FEW_SPOTS = 8  # features of one slot, each of which adds some 200 points along each axis


@dataclass(frozen=True, eq=False)
class Places:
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

    def known(self, problem: Problem, name: str, stages: Stages) -> Array:
        """The values of a slot that is no Input. One that does not vary in time has one row."""
        slot = problem.slots[name]
        if slot.constant is not None:
            return np.full((1, len(self.picks), 1), slot.constant)
        points, means = zip(
            *(self._rule(problem, slot, axis) for axis in problem.space), strict=True
        )
        at = dict(zip("xy", np.ix_(*points), strict=False))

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

    def read(self, slot: Slot, lines: tuple[Line, ...], x: Any, stages: Stages, apply: Any) -> Any:
        """An Input's values, from readings (*sensors, samples). `apply` is `along` or its like."""
        picks, count = np.zeros_like(self.picks), 1
        for k, (axis, line) in enumerate(zip(slot.input_axes, lines, strict=True)):
            if axis.name == "t":
                x = apply(stages.from_readings(line), x, k)
                continue
            span, index = (one["xy".index(axis.name)] for one in (self.spans, self.index))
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

    return remembered(problem, (slot.name, axis), cuts)
