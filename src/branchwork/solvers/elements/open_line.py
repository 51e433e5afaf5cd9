"""Burgers on a window of the line, solved on an interval so wide that its ends are not felt."""

import math
from dataclasses import dataclass, replace

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.problems.equations import Burgers
from branchwork.problems.features import Features
from branchwork.problems.inputs import Input
from branchwork.solvers.elements import meshing, transport
from branchwork.solvers.functions import ProblemBatch, Series, SlotFunction
from branchwork.solvers.refinement import Levels
from branchwork.solvers.targets import Targets


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield ever finer spectral-element solutions on the widened interval."""
    problem, (window,) = batch.problem, batch.problem.space
    initial, forcing = (np.abs(meshing.scan(batch, k)).max() for k in ("initial", "forcing"))
    spread = math.sqrt(4 * problem.viscosity * problem.end * math.log(100 / tol))
    room = 1.2 * (initial + forcing * problem.end / 2) * problem.end + spread
    low, high = window.low - room, window.high + room
    wide = Burgers(problem.viscosity, problem.time, Input(), Input(), (low, high), "neumann")
    functions = {k: _widened(batch[k], window, low, high) for k in wide.inputs}
    batch = ProblemBatch.of(wide).filled(functions, batch.count)
    return transport.spectral(batch, replace(targets, problem=wide), tol)


def _widened(function: SlotFunction, window: Axis, low: float, high: float) -> SlotFunction:
    line = function.bases.get("x") if isinstance(function, Series) else None
    if isinstance(function, Series) and isinstance(line, Line) and line.kind != "fourier":
        return replace(function, bases={**function.bases, "x": replace(line, low=low, high=high)})
    return _Level(function, window)


@dataclass(frozen=True, eq=False)
class _Level(SlotFunction):
    """A function that keeps its end values outside a window."""

    inner: SlotFunction
    window: Axis

    @property
    def variables(self) -> frozenset[str]:
        return self.inner.variables

    @property
    def features(self) -> tuple[Features, ...]:
        return self.inner.features

    def on(self, **axes: Array) -> Array:
        return self.inner.on(**axes | {"x": axes["x"].clip(self.window.low, self.window.high)})

    def take(self, rows: Array) -> SlotFunction:
        return replace(self, inner=self.inner.take(rows))

    def breaks(self, name: str) -> Array:
        return np.r_[self.inner.breaks(name), self.window[1:3] if name == "x" else ()]

    def edges(self, axis: Axis, tol: float) -> Array:
        if axis.name != "x":
            return self.inner.edges(axis, tol)
        return np.r_[axis.low, self.inner.edges(self.window, tol), axis.high]
