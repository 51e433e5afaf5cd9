"""Where the nodes go: on jumps and edges, and closer together at corners and in layers."""

import math
from dataclasses import dataclass

import numpy as np

from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.problems import features
from branchwork.problems.base import Problem, scan
from branchwork.problems.boundaries import SIDES, Dirichlet
from branchwork.problems.scales import jumps, layer_width
from branchwork.solvers.elements.transport import mixed_corners

Map = tuple[Array, Array]  # a broken line from shares of the nodes to places on an axis
FEW = 7  # breaks across an axis. More are not followed on a mask, nor do they draw nodes


@dataclass(frozen=True, eq=False)
class NodeSpacing:
    """Where the nodes lie along each axis, for any number of cells.

    Node j of n lies where the axis's map takes j/n. If n is a multiple of `unit`, there are nodes
    on the jumps.
    """

    axes: tuple[Axis, ...]
    maps: tuple[Map, ...]
    unit: int = 1

    @classmethod
    def even(cls, problem: Problem) -> "NodeSpacing":
        """Return the spacing with equal cells."""
        ends = [(np.array([0.0, 1.0]), np.array([axis.low, axis.high])) for axis in problem.space]
        return cls(problem.space, tuple(ends))

    @classmethod
    def fitted(cls, problem: Problem, most: int) -> "NodeSpacing":
        """Return a spacing with nodes on the jumps and straight edges, if `most` cells allow that.

        Nodes are also drawn towards boundary layers, singular corners and the data's narrow
        features.
        """
        space = problem.space
        breaks = [np.union1d(jumps(problem, x), _straight_edges(problem, x)) for x in space]
        smooth = not any(map(len, breaks)) and problem.mask is None
        maps = [_graded(problem, x) for x in space] if smooth else list(cls.even(problem).maps)
        maps = [_towards_features(problem, *pair) for pair in zip(space, maps, strict=True)]
        shares = [np.r_[0, np.interp(b, x, s), 1] for b, (s, x) in zip(breaks, maps, strict=True)]
        corners = len(breaks) > 1 and all(0 < len(x) <= FEW for x in breaks)
        for unit in range(1, most + 1):
            snapped = [np.round(share * unit) / unit for share in shares]
            pairs = list(zip(snapped, shares, strict=True))
            if all(abs(np.diff(a) / np.diff(b) - 1).max() < 0.34 for a, b in pairs):
                moves = (_drawn(*pair) if corners else pair for pair in pairs)
                return cls(space, tuple(map(_composed, moves, maps)), unit)
        return cls(space, tuple(maps))

    def lines(self, cells: int) -> tuple[Line, ...]:
        """Return the nodes along each axis, for so many cells."""
        return tuple(
            Line(np.interp(np.arange(cells + (not axis.periodic)) / cells, *one), *axis[1:])
            for axis, one in zip(self.axes, self.maps, strict=True)
        )


def _straight_edges(problem: Problem, axis: Axis) -> Array:
    """Where a mask has an edge across an axis, if there are few such places."""
    if problem.mask is None:
        return np.empty(0)
    breaks = problem.region.breaks(axis.name)[:, None]
    others = {x.name: np.linspace(x.low, x.high, 257) for x in problem.space if x != axis}
    across = dict(zip(others, grids.flatten(list(others.values())).T, strict=True))
    before, after = (
        problem.inside(**across, **{axis.name: breaks + way * 1e-7 * axis.length})
        for way in (-1, 1)
    )
    edges = breaks[(before != after).any(axis=1), 0]
    return edges if len(edges) <= FEW else edges[:0]


def _drawn(shares: Array, ends: Array) -> Map:
    """Return the map from `shares` to `ends`, with nodes drawn to the singular breaks."""
    pieces = len(ends) - 1
    piece, part = np.divmod(np.arange(512 * pieces + 1) / 512, 1)
    start, stop = (np.where(piece == k, 1 / 2, end) for k, end in ((0, 0), (pieces - 1, 1)))
    first, last, here = (np.cos(math.pi * x) for x in (start, stop, start + part * (stop - start)))
    numbers, moved = np.arange(pieces + 1), piece + (here - first) / (last - first)
    return np.interp(piece + part, numbers, shares), np.interp(moved, numbers, ends)


def _composed(first: Map, second: Map) -> Map:
    """The map that applies one broken line and then the other."""
    between = np.union1d(first[1], second[0])
    return np.interp(between, first[1], first[0]), np.interp(between, *second)


def _towards_features(problem: Problem, axis: Axis, known: Map) -> Map:
    """The same map, with up to half of the nodes drawn to the data's narrow features.

    Their density is 1/(width + distance), so neighbouring cells differ little. A corner between a
    Dirichlet side and a mask's open edge, where the slope is singular, counts as a feature.
    """
    found = [*problem.features, *([mixed_corners(problem)] if problem.mask is not None else [])]
    narrow = np.hstack([np.empty((3, 0)), *(np.array(one.along(axis.name)) for one in found)])
    centres, widths, extents = narrow[:, np.isfinite(narrow[1])]
    if not len(widths):
        return known
    shares, places = known
    x = np.linspace(axis.low, axis.high, 257)
    x = np.union1d(places, features.graded(x, axis.name, found, 4, growth=1 / 4))
    distances = (abs((x[1:] + x[:-1])[:, None] / 2 - centres) - extents).clip(0)
    drawn = np.r_[0, np.cumsum(np.diff(x) / (widths + distances).min(axis=1))]
    weight = np.clip(math.log(axis.length / widths.min() / 8, 8), 0, 1)  # from 1/8 to 1/64 wide
    both = np.interp(x, places, shares) + weight * drawn / drawn[-1]
    return both / both[-1], x


def _graded(problem: Problem, axis: Axis) -> Map:
    """Grade an axis towards the thin layers and the singular corners of Dirichlet sides.

    Each draws up to half as many nodes as the rest has.
    """
    k = problem.space.index(axis)
    diffusion = scan(problem.slots["diffusion"]).min()
    rate = scan(problem.slots["reaction"]).max()
    flow = scan(problem.slots[problem.velocities[k]])
    x = (1 - np.cos(np.linspace(0, math.pi, 4097))) / 2
    shares = x
    for side, (along, end) in SIDES.items():
        if not isinstance(problem.sides.get(side), Dirichlet):
            continue
        if along == k and diffusion > 0:
            outflow = ((2 * end - 1) * flow).max()
            steepness = axis.length / layer_width(diffusion, outflow, rate)
            weight = np.clip(steepness / 40 - 0.25, 0, 0.5)
            shares = shares + weight * (2 * end - 1) * np.exp(-abs(x - end) * steepness / 2.5)
        if side in problem.inputs:
            # Data with a slope at a corner make u ~ r·log r there, which nodes at n⁻² resolve.
            sloped = problem.slots[side].variables - {"t"} and not axis.periodic
            corners = [end] if along == k else [0, 1]
            for corner in corners if sloped else []:
                shares = shares + (1 - 2 * corner) * np.sqrt(abs(x - corner)) / 2
    return (shares - shares[0]) / np.ptp(shares), np.interp(x, (0, 1), (axis.low, axis.high))
