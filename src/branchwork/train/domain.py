"""The domain on which a branch works: its nodes, weights, slopes, modes and boundary parts.

A branch that uses only the `Domain` protocol does not depend on how the nodes are connected.
`GridDomain` is the tensor grid, on which all of these factor into one matrix for each axis.

Fields are wires of shape (..., batch, nodes). A domain's arrays have the nodes last, so that they
broadcast against fields whether all samples share them or each has its own.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.model.domain import Box
from branchwork.numerics import grids
from branchwork.numerics import modes as bases
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line

SIDES = "low", "high"


@dataclass(frozen=True, eq=False)
class BoundaryPart:
    """A part of the boundary, on which one condition ∂u/∂n + βu = g holds.

    Attributes:
        weights: (nodes,) quadrature weights for the integral over the part. They are 0 off it.
        distance: (nodes,) the distance of each node from the part.
        robin: β times the spacing of the nodes there: 0 is Neumann, and 1000 is Dirichlet.
    """

    weights: Array
    distance: Array
    robin: float


class Modes(Protocol):
    """The lowest eigenfunctions of the Laplacian, −Δφ = λφ, under a domain's conditions."""

    @property
    def eigenvalues(self) -> Array:
        """The (modes,) values of λ, in the units of the coordinates."""

    @property
    def wavenumbers(self) -> Array:
        """The half waves across the domain, as (directions, modes). A grid has a row per axis."""

    def analyse(self, fields: Wire) -> Wire:
        """Return the (..., modes) amplitudes of (..., nodes) fields."""

    def synthesise(self, amplitudes: Wire, slope: int | None = None) -> Wire:
        """Return the (..., nodes) fields Σ aφ of (..., modes) amplitudes a.

        With `slope`, each φ gives way to its derivative along that axis over its wavenumber.
        """


class Domain(Protocol):
    """What a branch may know of the region on which its fields lie."""

    @property
    def dimension(self) -> int:
        """The number of axes along which fields vary."""

    @property
    def periodic(self) -> tuple[bool, ...]:
        """For each axis, whether it wraps round."""

    @property
    def nodes(self) -> Array:
        """The (nodes, d) coordinates, as the data gives them."""

    @property
    def weights(self) -> Array:
        """The (nodes,) quadrature weights: ∫u ≈ Σ weights · u."""

    @property
    def boundaries(self) -> Mapping[str, BoundaryPart]:
        """The parts of the boundary, by name."""

    def slopes(self, fields: Wire, per_cell: bool = False) -> list[Wire]:
        """Return ∂u/∂x for each axis, in the shape of the (..., nodes) fields.

        With `per_cell` they are multiplied by the local spacing, and so have the units of u.
        """

    def modes(self, most: int) -> Modes:
        """Return the lowest modes, about `most` along each axis."""


@dataclass(frozen=True, eq=False)
class GridDomain:
    """A tensor grid, whose nodes are numbered in C order. It is the separable `Domain`.

    Attributes:
        lines: The nodes and the interval of each axis.
        active: The coordinate that each line stands for. The other coordinates are constant.
        corner: A point with all d coordinates, which supplies the constant ones.
        robin: For each line, `BoundaryPart.robin` at its two ends. Left out, it is 0.

    Example:
        >>> import numpy as np
        >>> from branchwork.numerics.axes import Line
        >>> rod = GridDomain((Line(np.linspace(0, 2, 5), 0, 2),), (0,), np.zeros(1))
        >>> rod.weights.tolist(), list(rod.boundaries)
        ([0.25, 0.5, 0.5, 0.5, 0.25], ['axis 0 low', 'axis 0 high'])
    """

    lines: tuple[Line, ...]
    active: tuple[int, ...]
    corner: Array
    robin: tuple[tuple[float, float], ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(len(line.nodes) for line in self.lines)

    @property
    def dimension(self) -> int:
        return len(self.lines)

    @property
    def periodic(self) -> tuple[bool, ...]:
        return tuple(bool(line.periodic) for line in self.lines)

    @property
    def box(self) -> Box:
        """The box in which a model of this grid predicts, with all d coordinates."""
        return Box.of(self._all_lines)

    @property
    def nodes(self) -> Array:
        return grids.flatten([line.nodes for line in self._all_lines])

    @property
    def weights(self) -> Array:
        return _outer(list(map(_cell_widths, self.lines)))

    @cached_property
    def boundaries(self) -> dict[str, BoundaryPart]:
        parts, widths = {}, list(map(_cell_widths, self.lines))
        for axis, line in enumerate(self.lines):
            for end, edge in enumerate(() if line.periodic else (line.low, line.high)):
                outer = np.arange(len(line.nodes)) == end * (len(line.nodes) - 1)
                parts[f"axis {self.active[axis]} {SIDES[end]}"] = BoundaryPart(
                    _outer([*widths[:axis], outer, *widths[axis + 1 :]]),
                    np.abs(self.nodes[:, self.active[axis]] - edge),
                    self._robin(axis)[end],
                )
        return parts

    def slopes(self, fields: Wire, per_cell: bool = False) -> list[Wire]:
        x = fields.reshape(-1, *self.shape)
        *others, last = (self._differences(axis, per_cell) for axis in range(self.dimension))
        slopes = [*(rec.along(matrix, x, k) for k, matrix in enumerate(others, 1)), x @ last.T]
        return [slope.reshape(*fields.shape) for slope in slopes]

    def modes(self, most: int) -> Modes:
        factors = [bases.modes(line, most, self._robin(k)) for k, line in enumerate(self.lines)]
        return _SeparableModes(factors, np.array([line.length for line in self.lines]))

    def _differences(self, axis: int, per_cell: bool) -> Array:
        """Return the matrix of centred differences along one axis, one-sided at a boundary."""
        line, eye = self.lines[axis], np.eye(self.shape[axis])
        if line.periodic:
            matrix = (np.roll(eye, 1, axis=1) - np.roll(eye, -1, axis=1)) / 2
            return matrix if per_cell else matrix / _cell_widths(line)[:, None]
        matrix = np.asarray(np.gradient(eye, axis=0))
        return matrix if per_cell else matrix / np.gradient(line.nodes)[:, None]

    def over(self, axes: Sequence[int]) -> GridDomain:
        """Return the grid of some axes alone, such as those of space without time."""
        lines, active = tuple(self.lines[k] for k in axes), tuple(self.active[k] for k in axes)
        return GridDomain(lines, active, self.corner, tuple(map(self._robin, axes)))

    def unit(self, points: Any) -> Any:
        """Map (..., d) points, or a wire of them, from `box` to the unit box."""
        low, high = self.box.low, self.box.high
        return (points - low) / np.where(high > low, high - low, 1)

    def _robin(self, axis: int) -> tuple[float, float]:
        return self.robin[axis] if self.robin else (0.0, 0.0)

    @property
    def _all_lines(self) -> list[Line]:
        varying = dict(zip(self.active, self.lines, strict=True))
        return [varying.get(k, Line(np.array([x]), x, x)) for k, x in enumerate(self.corner)]


@dataclass(frozen=True, eq=False)
class _SeparableModes:
    """Products of one mode for each axis. A transform is one matrix product per axis."""

    factors: list[bases.LineModes]
    lengths: Array

    @property
    def wavenumbers(self) -> Array:
        return grids.flatten([x.wavenumbers for x in self.factors]).T

    @property
    def eigenvalues(self) -> Array:
        return np.asarray(np.sum((np.pi * self.wavenumbers.T / self.lengths) ** 2, axis=1))

    def analyse(self, fields: Wire) -> Wire:
        x, size = fields, fields.shape[-1]
        for matrix in (factor.analysis for factor in reversed(self.factors)):
            others, count = size // len(matrix), matrix.shape[1]
            x, size = x.reshape(-1, len(matrix)) @ matrix, others * count
            x = x.reshape(-1, others, count).transpose(0, 2, 1) if others > 1 else x
        return x.reshape(*fields.shape[:-1], size)

    def synthesise(self, amplitudes: Wire, slope: int | None = None) -> Wire:
        x, size = amplitudes, math.prod(len(factor.synthesis) for factor in self.factors)
        for axis, factor in enumerate(self.factors):
            matrix = factor.slopes if axis == slope else factor.synthesis
            others = size // len(matrix)
            x = x.reshape(-1, len(matrix), others).transpose(0, 2, 1) if others > 1 else x
            x, size = x.reshape(-1, len(matrix)) @ matrix, others * matrix.shape[1]
        return x.reshape(*amplitudes.shape[:-1], size)


def _cell_widths(line: Line) -> Array:
    """The length of the part of the line that is nearest to each node."""
    knots = line.knots()[0]
    edges = (knots[1:] + knots[:-1]) / 2
    return np.diff(edges if line.periodic else np.r_[line.low, edges[1:-1], line.high])


def _outer(factors: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, factors, np.ones(1)).ravel()
