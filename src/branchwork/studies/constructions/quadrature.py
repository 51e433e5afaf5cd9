"""The points at which an error is measured, and its L^q norm on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem

NODES = (128, 64, 16, 8)  # the most cells along each of so many axes, where nodes are the places
PLACES = (1024, 64, 16, 8)  # and about how many places, where they lie between the nodes too


@dataclass(frozen=True, eq=False)
class ErrorQuadrature:
    """The points of a grid that lie `inside` the domain, and the weights of a quadrature there."""

    axes: tuple[Array, ...]
    weights: Array
    inside: Array

    @classmethod
    def on(cls, problem: Problem, lines: Sequence[Line], at_nodes: bool) -> "ErrorQuadrature":
        """Use some nodes of the lines, where hats add no error, or else points between them too."""
        rule, counts = (_some_nodes, NODES) if at_nodes else (_between_nodes, PLACES)
        axes, weights = zip(*(rule(line, counts[len(lines) - 1]) for line in lines), strict=True)
        points = grids.flatten(axes)
        inside = np.ones(len(points), bool)
        if getattr(problem, "mask", None) is not None:
            inside = problem.inside(*points.T[:2])
        return cls(axes, reduce(np.multiply.outer, weights).ravel()[inside], inside)

    @property
    def points(self) -> Array:
        return grids.flatten(self.axes)[self.inside]


def norms(values: Array, weights: Array, q: float) -> Array:
    """Return the L^q norm of each of (n, points, c) functions, by their largest component."""
    sizes = np.nan_to_num(abs(values), nan=np.inf, posinf=np.inf).max(axis=2)
    peaks = sizes.max(axis=1)
    if q == math.inf or not np.isfinite(peaks).all():
        return peaks
    return peaks * ((sizes / (peaks[:, None] + 1e-300)) ** q @ weights) ** (1 / q)


def indices(grid: Sequence[Array], some: Sequence[Array]) -> Array:
    """Return the flat indices in a grid of the points of a coarser one."""
    picks = np.ix_(*map(np.searchsorted, grid, some))
    return np.ravel_multi_index(picks, tuple(map(len, grid))).ravel()


def _some_nodes(line: Line, most: int) -> tuple[Array, Array]:
    nodes = line.nodes[:: math.ceil((len(line.nodes) - (not line.periodic)) / most)]
    edges = np.r_[line.low, (nodes[1:] + nodes[:-1]) / 2, line.high]
    return nodes, np.full(len(nodes), line.length / len(nodes)) if line.periodic else np.diff(edges)


def _between_nodes(line: Line, count: int) -> tuple[Array, Array]:
    """The middles of an odd number of parts of each cell, and with no weight the cells' edges."""
    edges = np.union1d(line.nodes, [line.low, line.high])
    parts = min(max(count // len(edges), 1), 7) | 1
    cuts = np.interp(np.arange((len(edges) - 1) * parts + 1) / parts, range(len(edges)), edges)
    places = np.r_[edges, (cuts[1:] + cuts[:-1]) / 2]
    return np.sort(places), np.r_[0 * edges, np.diff(cuts)][places.argsort()]
