"""Ways to expand an output in p trunk functions, given its values on a test grid."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from branchwork.circuits.gadgets import Cos
from branchwork.circuits.network import Network
from branchwork.model.trunks.waves import waves
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.numerics.bases import fourier_waves
from branchwork.numerics.interpolation import along, along_axes

AIM = 0.8  # of the error allowed, so that one more refinement is seldom needed
MOST_PARTS = 8  # into which a cell is cut at once: an unresolved error says little of the next


def _even(axis: Axis, cells: int) -> Array:
    return grids.axis(axis.low, axis.high, cells + (not axis.periodic), axis.periodic)


@dataclass(frozen=True, eq=False)
class HatExpansion:
    """Interpolation by the hats on a tensor grid.

    Its test grid has their nodes and the points halfway between.
    """

    lines: tuple[Line, ...]

    @classmethod
    def even(cls, axes: tuple[Axis, ...], count: int) -> "HatExpansion":
        """Return about `count` even hats, with equally many along each axis."""
        side = max(round(count ** (1 / len(axes))), 2)
        return cls(tuple(Line.even(side, a.low, a.high, a.periodic, "linear") for a in axes))

    @property
    def p(self) -> int:
        """The number of hats."""
        return math.prod(len(line.nodes) for line in self.lines)

    @cached_property
    def grid(self) -> tuple[Array, ...]:
        """The test grid's coordinates along each axis."""
        return tuple(
            _at(line, np.arange(2 * len(line.nodes) - (not line.periodic)) / 2)
            for line in self.lines
        )

    def expand(self, values: Array) -> tuple[Array, Array]:
        """Return the (n, p) coefficients of (n, *grid) values, and what they give on the grid."""
        low = high = nodal = values[(slice(None), *[slice(None, None, 2)] * len(self.lines))]
        # A test point lies midway between the lowest and the highest node around it.
        for k, x in enumerate(self.grid, 1):
            low = low.take(np.arange(len(x)) // 2, k)
            high = high.take((np.arange(len(x)) + 1) // 2, k, mode="wrap")
        return nodal.reshape(len(values), -1), (low + high) / 2

    def refined(self, errors: Array, allowed: float) -> "HatExpansion":
        """Cut the cells that err too much on the test grid, along the axes that are to blame."""
        odd = np.indices(errors.shape) % 2
        whole = self._by_cell(errors)
        edges = np.array([self._by_cell(errors * (one == odd.sum(axis=0)) * one) for one in odd])
        blame = edges + np.maximum(whole - edges.sum(axis=0), 0) / len(edges)
        excess = whole * (whole > allowed) / (AIM * allowed)
        parts = np.sqrt(len(edges) * excess * blame / np.maximum(blame.sum(axis=0), 1e-300))
        worst = (np.moveaxis(x, k, 0).reshape(x.shape[k], -1).max(1) for k, x in enumerate(parts))
        return HatExpansion(tuple(map(_cut, self.lines, worst)))

    def _by_cell(self, errors: Array) -> Array:
        """Return the largest of the (*grid) errors in each cell, with its sides."""
        for k, line in enumerate(self.lines):
            first = 2 * np.arange(len(line.nodes) - (not line.periodic))
            errors = np.max([errors.take(first + j, k, mode="wrap") for j in range(3)], axis=0)
        return errors


def _at(line: Line, places: Array) -> Array:
    """The points so many cells from the start of a line."""
    nodes = line.extended(0, 1)[0]
    return np.interp(places, np.arange(len(nodes)), nodes)


def _cut(line: Line, parts: Array) -> Line:
    """Cut each cell in about so many parts. Neighbours that are cut share out the fractions."""
    parts = parts.clip(1, MOST_PARTS)
    totals, whole = np.r_[0, parts.cumsum()], np.r_[True, parts == 1, True]
    kept = totals[whole[:-1] | whole[1:]]
    runs = (np.linspace(a, b, math.ceil(b - a - 1e-6), False) for a, b in pairwise(kept))
    marks = np.concatenate([*runs, [] if line.periodic else totals[-1:]])
    return replace(line, nodes=_at(line, np.interp(marks, totals, np.arange(len(totals)))))


@dataclass(frozen=True)
class WaveExpansion:
    """A weighted Fourier sum of the p longest waves.

    With r a wavenumber over the first that is left out, the weights are Bochner and Riesz's (1 −
    r²)^δ or, if `tapered`, de la Vallée Poussin's min(2 − 2r, 1). An axis that is not periodic has
    cosines, or sines if the output `vanishes` at both its ends.
    """

    axes: tuple[Axis, ...]
    p: int
    vanishes: tuple[bool, ...]
    tapered: bool

    @cached_property
    def factors(self) -> list[tuple[Array, Array]]:
        """For each axis, the wavenumbers and phases of more waves than are needed."""
        density = (self.p / math.prod(axis.length for axis in self.axes)) ** (1 / len(self.axes))
        factors = []
        for axis, vanishes in zip(self.axes, self.vanishes, strict=True):
            count = min(math.ceil(2 * density * axis.length) + 3, self.p + 1)
            k, phases = fourier_waves(count, axis.length, axis.periodic)
            sines = vanishes and not axis.periodic
            factors.append((k + sines * np.pi / axis.length, -phases - sines * np.pi / 2))
        return factors

    @cached_property
    def chosen(self) -> tuple[tuple[Array, ...], Array]:
        """Each trunk function's wave along each axis, and its weight."""
        squares = reduce(np.add.outer, (k**2 for k, _ in self.factors))
        order = np.argsort(squares, axis=None, kind="stable")[: self.p + 1]
        radii = np.sqrt(squares.flat[order[:-1]] / squares.flat[order[-1]])
        power = (len(self.axes) + 1) // 2  # above (d − 1)/2, as the sup norm needs
        weights = np.minimum(2 - 2 * radii, 1) if self.tapered else (1 - radii**2) ** power
        return np.unravel_index(order[:-1], squares.shape), weights

    @cached_property
    def grid(self) -> tuple[Array, ...]:
        """The test grid: eight points on the shortest wave in 1D, and otherwise four.

        Small trunks share one grid, and so the solver's responses.
        """
        each, least = (4, 256) if len(self.axes) == 1 else (2, 16)
        return tuple(
            _even(axis, max(each * (picks.max() + 2), least))
            for axis, picks in zip(self.axes, self.chosen[0], strict=True)
        )

    @property
    def lines(self) -> tuple[Line, ...]:
        """The test grid as lines, on which the model predicts by default."""
        return tuple(Line(x, *axis[1:]) for x, axis in zip(self.grid, self.axes, strict=True))

    def expand(self, values: Array) -> tuple[Array, Array]:
        """Return the (n, p) coefficients of (n, *grid) values, and what they give on the grid."""
        (picks, weights), tables = self.chosen, self.tables(self.grid)
        for k, axis in enumerate(self.axes):
            rule = tables[k].T.copy()
            rule[:, [0, -1]] *= 1 if axis.periodic else 0.5
            values = along(rule / (rule * tables[k].T).sum(axis=1, keepdims=True), values, k + 1)
        kept = np.ravel_multi_index(picks, values.shape[1:])
        coefficients = values.reshape(len(values), -1)[:, kept] * weights
        return coefficients, self.summed(coefficients, tables)

    def tables(self, grid: tuple[Array, ...]) -> list[Array]:
        """Return the (points, waves) values of each axis's waves on a grid."""
        parts = zip(grid, self.axes, self.factors, self.chosen[0], strict=True)
        return [
            np.cos(np.outer(x - axis.low, k[: n.max() + 1]) + phases[: n.max() + 1])
            for x, axis, (k, phases), n in parts
        ]

    def summed(self, coefficients: Array, tables: list[Array]) -> Array:
        """Return the sums of waves with (n, p) coefficients, on the grid of these `tables`."""
        values = np.zeros((len(coefficients), *(table.shape[1] for table in tables)))
        kept = np.ravel_multi_index(self.chosen[0], values.shape[1:])
        values.reshape(len(values), -1)[:, kept] = coefficients
        return along_axes(tables, values)

    def refined(self, errors: Array, allowed: float) -> "WaveExpansion":
        """Return more waves, as if the error fell at second order, or at fourth with the taper."""
        growth = (errors.max() / (AIM * allowed)) ** (1 / (4 if self.tapered else 2))
        most = 1.4 if self.tapered else 2  # a smooth output's error falls faster than any power
        return replace(self, p=math.ceil(self.p * min(growth, most) ** len(self.axes)))

    @property
    def largest_angle(self) -> float:
        """A bound on the argument of the cosine gadget."""
        parts = zip(self.factors, self.chosen[0], self.axes, strict=True)
        return sum(k[n].max() * axis.length + math.pi for (k, _), n, axis in parts)

    def trunk(self, cos: Cos) -> Network:
        """Return the network of the p waves, made with this cosine gadget."""
        pairs = [np.array(x)[:, n] for x, n in zip(self.factors, self.chosen[0], strict=True)]
        wavenumbers, phases = np.stack(pairs, -1)
        return waves(np.array([axis.low for axis in self.axes]), wavenumbers, phases, cos)


@dataclass(frozen=True, eq=False)
class RieszExpansion(HatExpansion):
    """The Bochner–Riesz mean, in p waves, of the piecewise linear interpolant on p nodes.

    A branch can then work on values at the nodes, whose errors do not add up as coefficients' do.
    """

    @cached_property
    def waves(self) -> WaveExpansion:
        """The waves, which are cosines on an axis that is not periodic."""
        axes = tuple(Axis("", line.low, line.high, line.periodic) for line in self.lines)
        return WaveExpansion(axes, self.p, (False,) * len(axes), tapered=False)

    def means(self, nodal: Array) -> tuple[Array, Array]:
        """Return the coefficients for (n, p) nodal values, and their sums on the waves' grid."""
        joins = [line.matrix(x) for line, x in zip(self.lines, self.waves.grid, strict=True)]
        nodal = nodal.reshape(-1, *(len(line.nodes) for line in self.lines))
        return self.waves.expand(along_axes(joins, nodal))

    def expand(self, values: Array) -> tuple[Array, Array]:
        """Return the (n, p) coefficients of (n, *grid) values, and what they give on the grid."""
        coefficients = self.means(super().expand(values)[0])[0]
        return coefficients, self.waves.summed(coefficients, self.waves.tables(self.grid))

    def linear_map(self) -> tuple[Array, float]:
        """Return the (p, p) matrix from nodal values to coefficients, and its Lebesgue constant.

        Between points at which its shortest wave is sampled n times, a sum of waves grows by at
        most 1/cos(π/n) along each axis.
        """
        matrix, sums = self.means(np.eye(self.p))
        between = math.cos(math.pi / (8 if len(self.lines) == 1 else 4)) ** len(self.lines)
        return matrix, float(abs(sums).sum(axis=0).max()) / between
