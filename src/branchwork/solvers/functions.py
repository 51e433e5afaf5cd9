"""A problem's slots for a batch of samples, as functions that evaluate on whole grids."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics import interpolation, polynomials, roots
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.problems.base import Problem
from branchwork.problems.features import Features, graded
from branchwork.problems.formulas import Formula
from branchwork.problems.slots import Slot

# By the number of a slot's other axes: the nodes of a scan along one axis, and along each other.
SCANS = {0: (8192, 1), 1: (1024, 128), 2: (256, 32), 3: (128, 12)}
TYPICAL_DRAW = 0.618  # Stands for a field's value where only the coordinates' part matters.


class SlotFunction:
    """This is the base of the functions that fill a slot for a batch of samples.

    Values have samples first, and length 1 along the samples or any axis that they ignore.
    """

    @property
    def variables(self) -> frozenset[str]:
        """Return the names of the coordinates that the function varies with."""
        raise NotImplementedError

    @property
    def features(self) -> tuple[Features, ...]:
        """Return the narrow features that all the samples share."""
        return ()

    def at(self, **coordinates: Array) -> Array:
        """Return the values at scattered points, each coordinate being a vector."""
        raise NotImplementedError

    def on(self, **axes: Array) -> Array:
        """Return the values on a grid, whose axes come in the order given."""
        return self.at(**dict(zip(axes, np.ix_(*axes.values()), strict=True)))

    def take(self, rows: Array) -> SlotFunction:
        """Return the function for some of the samples."""
        return self

    def breaks(self, name: str) -> Array:
        """Return the known jumps and kinks inside an axis."""
        return np.empty(0)

    def edges(self, axis: Axis, tol: float) -> Array:
        """Return cuts of an axis, such that a dozen nodes between each two see every feature."""
        return np.array([axis.low, axis.high])


@dataclass(frozen=True, eq=False)
class KnownFunction(SlotFunction):
    """This function is a slot of the problem itself, and so the same for every sample."""

    slot: Slot
    _found: dict[Any, Array] = field(default_factory=dict)

    @property
    def variables(self) -> frozenset[str]:
        return self.slot.variables

    @property
    def features(self) -> tuple[Features, ...]:
        return self.slot.features

    def at(self, **coordinates: Array) -> Array:
        used = {name: x for name, x in coordinates.items() if name in self.variables}
        values = self.slot(**used)
        if not np.isfinite(values).all():
            bad = np.argmin(np.isfinite(values))
            place = (
                f"{k} = {np.broadcast_to(x, values.shape).flat[bad]:.6g}" for k, x in used.items()
            )
            raise BranchworkError(
                f"{self.slot.name} is {values.flat[bad]} at {', '.join(place) or 'every point'}. "
                "It must be finite on the whole domain."
            )
        rank = max(map(np.ndim, coordinates.values()), default=0)
        return values.reshape((1,) * (rank + 1 - values.ndim) + values.shape)

    def breaks(self, name: str) -> Array:
        if name not in self._found:
            self._found[name] = self.slot.breaks(name)
        return self._found[name]

    def edges(self, axis: Axis, tol: float) -> Array:
        if axis.name not in self.variables:
            return super().edges(axis, tol)
        if (axis, tol) not in self._found:
            self._found[axis, tol] = self._resolve(axis, np.clip(100 * tol, 1e-6, 1e-2))
        return self._found[axis, tol]

    def _resolve(self, axis: Axis, threshold: float) -> Array:
        """Halve the intervals on which an interpolant misses what a fine scan shows.

        They start out graded towards the features that the scan itself could miss.
        """
        others = [a for a in self.slot.axes if a.name in self.variables and a.name != axis.name]
        count, across = SCANS[len(others)]
        fixed = {other.name: midpoints(other, across) for other in others}
        x, nodes = midpoints(axis, count), polynomials.gauss(12)[0]
        truth = self.on(**{axis.name: x}, **fixed).reshape(count, -1)
        unseen = [
            found[found.shares.min(axis=0) < 2 / (across if others else count / 8)]
            for found in self.features
        ]
        edges = np.r_[axis.low, self.breaks(axis.name), axis.high]
        edges = graded(edges, axis.name, unseen, across=1 / 2, growth=4)
        while True:
            widths, owner = np.diff(edges), np.searchsorted(edges, x) - 1
            values = self.on(**{axis.name: polynomials.panels(edges, 12)[0].ravel()}, **fixed)
            weights = polynomials.interpolation(nodes, (x - edges[owner]) / widths[owner])
            guess = np.einsum("qk,qkj->qj", weights, values.reshape(len(widths), 12, -1)[owner])
            missed = np.abs(guess - truth).max(axis=1) > threshold * np.abs(truth).max()
            split = np.unique(owner[missed & (widths[owner] > 12 * axis.length / count)])
            if not len(split):
                return edges
            edges = np.union1d(edges, edges[split] + widths[split] / 2)


@dataclass(frozen=True, eq=False)
class WaveBasis:
    """This basis holds the waves cos(k·(x − origin) − phase), which vary over lengths `detail`."""

    wavenumbers: Array
    phases: Array
    origin: float
    detail: float

    def matrix(self, x: Array) -> Array:
        """Return the waves at the points x, as (points, waves)."""
        return np.cos(np.outer(x - self.origin, self.wavenumbers) - self.phases)


@dataclass(frozen=True, eq=False)
class Series(SlotFunction):
    """A series has weights (n, *counts) on a product of bases: sensors' lines, or waves.

    With no bases, each sample is one number.
    """

    bases: Mapping[str, Line | WaveBasis]
    weights: Array

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(self.bases)

    def at(self, **coordinates: Array) -> Array:
        if not self.bases:
            return self.weights[:, None]
        points = np.stack([coordinates[name] for name in self.bases], axis=1)
        return interpolation.at_points(tuple(self.bases.values()), self.weights, points)

    def on(self, **axes: Array) -> Array:
        return self.mapped({k: basis.matrix(axes[k]) for k, basis in self.bases.items()}, *axes)

    def mapped(self, matrices: Mapping[str, Any], *order: str) -> Array:
        """Apply a matrix to the weights along each basis, and arrange the axes in `order`."""
        values, names = self.weights, list(self.bases)
        for name in sorted(names, key=lambda k: np.divide(*matrices[k].shape)):
            values = interpolation.along(matrices[name], values, names.index(name) - len(names))
        names += [name for name in order if name not in names]
        values = values.reshape(values.shape + (1,) * (len(names) + 1 - values.ndim))
        return values.transpose(0, *(names.index(name) + 1 for name in order))

    def take(self, rows: Array) -> Series:
        return self if len(self.weights) == 1 else replace(self, weights=self.weights[rows])

    def breaks(self, name: str) -> Array:
        basis = self.bases.get(name)
        return basis.breaks[1:-1] if isinstance(basis, Line) else np.empty(0)

    def edges(self, axis: Axis, tol: float) -> Array:
        basis, ends = self.bases.get(axis.name), super().edges(axis, tol)
        return (
            polynomials.subdivide(ends, 12 * basis.detail) if isinstance(basis, WaveBasis) else ends
        )


@dataclass(frozen=True, eq=False)
class BumpSum(SlotFunction):
    """This function sums Gaussian bumps, whose heights, widths and centres are (n, bumps).

    Along an axis with a period, distance is that across the circle, so the sum is periodic.
    """

    centres: Mapping[str, Array]
    widths: Array
    heights: Array
    periods: Mapping[str, float]

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(self.centres)

    def at(self, **coordinates: Array) -> Array:
        rank = max(map(np.ndim, coordinates.values()))
        total: Any = 0.0
        for k in range(self.heights.shape[1]):
            column = (slice(None), k, *[None] * rank)
            bump = self.heights[column]
            for name, centres in self.centres.items():
                distance = coordinates[name] - centres[column]
                if period := self.periods.get(name):
                    distance = np.sin(np.pi * distance / period) * period / np.pi
                bump = bump * np.exp(-((distance / self.widths[column]) ** 2) / 2)
            total = total + bump
        return total

    def take(self, rows: Array) -> BumpSum:
        centres = {name: values[rows] for name, values in self.centres.items()}
        return BumpSum(centres, self.widths[rows], self.heights[rows], self.periods)

    def edges(self, axis: Axis, tol: float) -> Array:
        longest = 12 * self.widths.min() if axis.name in self.centres else axis.length
        return polynomials.subdivide(super().edges(axis, tol), max(longest, axis.length / 1024))


@dataclass(frozen=True, eq=False)
class Transformed(SlotFunction):
    """This function is a formula in the coordinates and in u, the value of an `inner` function."""

    inner: SlotFunction
    formula: Formula
    axes: tuple[Axis, ...] = ()

    @property
    def variables(self) -> frozenset[str]:
        return self.inner.variables

    @property
    def features(self) -> tuple[Features, ...]:
        return Slot("transform", self.formula, self.axes, {"u": TYPICAL_DRAW}).features

    def at(self, **coordinates: Array) -> Array:
        return self._of(self.inner.at(**coordinates), coordinates)

    def on(self, **axes: Array) -> Array:
        return self._of(self.inner.on(**axes), dict(zip(axes, np.ix_(*axes.values()), strict=True)))

    def take(self, rows: Array) -> Transformed:
        return replace(self, inner=self.inner.take(rows))

    def breaks(self, name: str) -> Array:
        return self._breaks if [name] == [axis.name for axis in self.axes] else np.empty(0)

    def edges(self, axis: Axis, tol: float) -> Array:
        return graded(self.inner.edges(axis, tol), axis.name, self.features, 1 / 2, 4)

    @cached_property
    def _breaks(self) -> Array:
        """Where any sample of a function of one coordinate passes a threshold of the formula."""
        (axis,), places = self.axes, [np.empty(0)]
        inner = np.concatenate([[], *(found.centres[0] for found in self.features)])
        for switch in self.formula.switches():

            def levels(x: Array, switch: Formula = switch) -> Array:
                return switch(u=self.inner.on(**{axis.name: x}), **{axis.name: x})

            if switch.variables:
                places.append(roots.sign_changes(levels, axis.low, axis.high, 2047, inner))
        return roots.distinct(np.concatenate(places), axis.low, axis.high)[1:-1]

    def _of(self, inner: Array, coordinates: Mapping[str, Array]) -> Array:
        values = np.broadcast_to(self.formula(u=inner, **coordinates), inner.shape)
        if not np.isfinite(values).all():
            raise BranchworkError(
                "A field's transform gives NaN or infinite values. It must be finite for every u."
            )
        return values


@dataclass(frozen=True, eq=False)
class ProblemBatch:
    """A batch is a problem with a function in every slot, for `count` samples."""

    problem: Problem
    functions: Mapping[str, SlotFunction]
    count: int = 1

    @classmethod
    def of(cls, problem: Problem) -> ProblemBatch:
        """Return the slots that are not inputs."""
        known = (slot for name, slot in problem.slots.items() if name not in problem.inputs)
        return cls(problem, {slot.name: KnownFunction(slot) for slot in known})

    def filled(self, inputs: Mapping[str, SlotFunction], count: int) -> ProblemBatch:
        """Return the batch with these functions, of `count` samples, as its inputs."""
        return ProblemBatch(self.problem, {**self.functions, **inputs}, count)

    def take(self, rows: Array) -> ProblemBatch:
        """Return the samples at some indices."""
        functions = {name: function.take(rows) for name, function in self.functions.items()}
        return ProblemBatch(self.problem, functions, len(rows))

    @property
    def features(self) -> tuple[Features, ...]:
        """Return the narrow features of the problem's own data, and of the inputs' transforms."""
        inputs = (f for name, f in self.functions.items() if name in self.problem.inputs)
        return (*self.problem.features, *(found for one in inputs for found in one.features))

    def __getitem__(self, name: str) -> SlotFunction:
        return self.functions[name]

    def is_zero(self, name: str) -> bool:
        """Return whether a slot is the constant 0."""
        return self.problem.slots[name].constant == 0


def midpoints(axis: Axis, count: int) -> Array:
    """Return the midpoints of `count` equal cells of an axis."""
    return axis.low + (np.arange(count) + 0.5) * axis.length / count


def peak(values: Array) -> Array:
    """Return the largest size of each sample."""
    return np.abs(values).max(axis=tuple(range(1, values.ndim)), initial=0)
