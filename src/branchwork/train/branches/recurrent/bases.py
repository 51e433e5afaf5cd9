"""The modes in which the stepper works: the eigenfunctions of the Laplacian on a box.

Along a periodic axis they are Fourier waves. Between walls they are cosines or sines, as the data
mirrors in each wall. Lengths are counted in the cells of the frames.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.resampling import distinct, spline_matrix
from branchwork.train.branches.recurrent import algebra

MOST_PROJECTED = 512  # nodes of an axis, beyond which `by_splines` is dear and gains little

Orders = tuple[int, ...]
"""How often a field is differentiated along each axis."""


class Wall(NamedTuple):
    """An end of an axis: whether fields are odd about it, and its cells beyond the outer node."""

    odd: bool
    offset: float


HELD = Wall(True, 0.0)  # The outer node's value is prescribed, and need not be zero.
MIRRORS = Wall(False, 0.0), Wall(False, 0.5), Wall(True, 0.5), Wall(True, 1.0)


Walls = tuple[tuple[Wall, Wall] | None, ...]
"""The two walls of each axis, or None if it is periodic."""


def best_mirrors(fields: Sequence[Array]) -> list[Wall]:
    """Return for each field the wall in which it has the smoothest image.

    Fields are (nodes from the wall inwards, ...). Their walls lie in one place, but some may be
    even about it and others odd, as the depth and the velocity of water in a basin are.
    """

    def roughness(traces: Array, wall: Wall) -> float:
        image = traces[4 : 0 if wall.offset == 0 else None : -1] * (-1 if wall.odd else 1)
        whole = np.concatenate([image, 0 * traces[: int(wall.offset)], traces[:5]])
        return float(np.sum(np.diff(whole, 4, axis=0) ** 2))

    choices = [
        [min((roughness(x, wall), wall) for wall in MIRRORS if wall.offset == at) for x in fields]
        for at in (0, 0.5, 1)
    ]
    return [wall for _, wall in min(choices, key=lambda x: sum(size for size, _ in x))]


@dataclass(frozen=True, eq=False)
class WalledAxis:
    """The modes of an axis with `count` nodes in the frames, on nodes that are `fine` times denser.

    A held wall adds a straight line to the modes, whose eigenvalue is 0, to carry its value.
    """

    count: int
    walls: tuple[Wall, Wall]
    fine: float = 1.0

    @property
    def length(self) -> float:
        """The distance between the walls."""
        return self.count - 1 + self.walls[0].offset + self.walls[1].offset

    @cached_property
    def nodes(self) -> Array:
        """The distances of the inner nodes from the low wall."""
        low, high = (wall.offset for wall in self.walls)
        count = round(self.fine * self.length + 1 - low - high)
        return (low + np.arange(count)) * self.length / (count - 1 + low + high)

    @cached_property
    def wavenumbers(self) -> Array:
        """The wavenumber of each mode. The straight lines come first."""
        lines, shift = self.walls.count(HELD), sum(wall.odd for wall in self.walls) / 2
        waves = (np.arange(len(self.nodes) - lines) + shift) * np.pi / self.length
        return np.r_[np.zeros(lines), waves]

    def modes(self, x: Array, slope: bool = False) -> Array:
        """Return the modes or their slopes at some places, as (places, modes)."""
        (low, high), k = self.walls, self.wavenumbers
        angles = np.outer(x, k) - np.pi / 2 * low.odd
        values = -k * np.sin(angles) if slope else np.cos(angles)
        ends = (low, -high.odd, 0.0), (high, low.odd, self.length)
        for j, (_, rise, place) in enumerate(end for end in ends if end[0] == HELD):
            values[:, j] = rise / self.length if slope else 1 + rise * (x - place) / self.length
        return values

    @cached_property
    def matrices(self) -> tuple[Array, Array, Array]:
        """The maps from amplitudes to values and to slopes, and from values to amplitudes."""
        values = self.modes(self.nodes)
        return values, self.modes(self.nodes, True), np.linalg.inv(values)

    def resamplings(self, by_splines: bool) -> tuple[Array, Array]:
        """Return the maps from the frames' nodes to the inner ones, and back."""
        frames, (values, _, analysis) = replace(self, fine=1.0), self.matrices
        up = values[:, : self.count] @ frames.matrices[2]
        if by_splines:
            x = (np.arange(8 * len(values)) + 0.5) * self.length / (8 * len(values))
            spline, modes = spline_matrix(Line(frames.nodes, 0, self.length), x), self.modes(x)
            up = values @ np.linalg.solve(modes.T @ modes, modes.T @ spline)
        return up, self.modes(frames.nodes) @ analysis


@dataclass(frozen=True, eq=False)
class BoxBasis:
    """The modes of a box. Fields are (batch, *shape), and amplitudes are (batch, *squares.shape).

    Attributes:
        lines: The even axes of the frames.
        walls: The walls of the inputs, and of all the states unless they differ.
        fine: How many times denser the inner grid is than the frames'.
        by_splines: Whether a frame is joined by splines and projected onto the modes. That is more
            accurate for an initial value that does not meet the conditions at the walls.
        own_walls: The walls of each state, if they differ.
    """

    lines: tuple[Line, ...]
    walls: Walls
    fine: float = 1.0
    by_splines: bool = False
    own_walls: tuple[Walls, ...] = ()

    def of(self, variable: int) -> BoxBasis:
        """Return the modes that meet one variable's boundary conditions, on the same nodes."""
        return self._own[variable] if variable < len(self.own_walls) else self

    @cached_property
    def _own(self) -> list[BoxBasis]:
        return [replace(self, walls=walls, own_walls=()) for walls in self.own_walls]

    @property
    def exact_modes(self) -> int:
        """The number of amplitudes that belong to eigenfunctions, which is all of them."""
        return self.squares.size

    @property
    def spacings(self) -> Array:
        """The unit of length along each axis, in the user's units."""
        return np.array([np.ptp(line.nodes) / (len(line.nodes) - 1) for line in self.lines])

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of inner nodes along each axis."""
        counts = (round(self.fine * len(distinct(line))) for line in self.lines)
        return tuple(
            len(self._walled[k].nodes) if k in self._walled else n for k, n in enumerate(counts)
        )

    @property
    def cost(self) -> float:
        """The nominal seconds of one transform of one field."""
        dense = sum(self.shape[k] for k in self._walled)
        return math.prod(self.shape) * (6e-9 * bool(self._periodic) + 6e-11 * dense + 1e-9)

    @cached_property
    def coarse(self) -> BoxBasis:
        """The same modes on the frames' own grid."""
        return replace(self, fine=1.0, by_splines=False)

    @property
    def periodic(self) -> tuple[bool, ...]:
        """For each axis, whether it wraps round."""
        return tuple(walls is None for walls in self.walls)

    @property
    def finer(self) -> BoxBasis | None:
        """The modes of an inner grid that is twice as dense as the frames', if this is not."""
        return replace(self, fine=2.0) if self.fine == 1 else None

    @property
    def alternative(self) -> BoxBasis | None:
        """The same with the other choice of `by_splines`, where that may help."""
        free = self._walled and self.held is None and max(self.shape) <= MOST_PROJECTED
        return replace(self, by_splines=not self.by_splines) if free else None

    @cached_property
    def _walled(self) -> dict[int, WalledAxis]:
        pairs = enumerate(zip(self.lines, self.walls, strict=True))
        return {k: WalledAxis(len(x.nodes), walls, self.fine) for k, (x, walls) in pairs if walls}

    @cached_property
    def _periodic(self) -> list[int]:
        return [k + 1 for k, walls in enumerate(self.walls) if not walls]

    @cached_property
    def _wavenumbers(self) -> list[Array]:
        found = []
        for k, (line, count) in enumerate(zip(self.lines, self.shape, strict=True)):
            if k in self._walled:
                found.append(self._walled[k].wavenumbers)
            else:
                frequencies = np.fft.rfftfreq if k + 1 == self._periodic[-1] else np.fft.fftfreq
                found.append(2 * np.pi * frequencies(count, len(distinct(line)) / count))
        return list(np.meshgrid(*found, indexing="ij", sparse=True))

    @cached_property
    def squares(self) -> Array:
        """The eigenvalues of −Δ, in the user's proportions and the cells of the first axis."""
        pairs = zip(self._wavenumbers, self.spacings[0] / self.spacings, strict=True)
        return np.asarray(sum((k * ratio) ** 2 for k, ratio in pairs))

    def below(self, share: float) -> Array:
        """Return 1 for the modes within a share of the highest wavenumber on each axis, else 0."""
        highest = reduce(np.maximum, map(np.abs, self._wavenumbers))
        return (highest <= share * np.pi * self.fine * (1 + 1e-9)) * 1.0

    @cached_property
    def held(self) -> Array | None:
        """1 at the inner nodes whose values are prescribed and 0 elsewhere, if there are any."""
        mask = np.zeros(self.shape)
        for (k, axis), end in itertools.product(self._walled.items(), (0, -1)):
            if axis.walls[end] == HELD:
                np.moveaxis(mask, k, 0)[end] = 1
        return mask if mask.any() else None

    @property
    def edges(self) -> list[Array]:
        """For each wall, the two layers of free nodes next to it, as fields of 0 and 1."""
        places, found = np.indices([len(line.nodes) for line in self.lines]), []
        for (k, axis), end in itertools.product(self._walled.items(), (0, 1)):
            depths = np.abs(places[k] - end * (axis.count - 1)) - (axis.walls[end] == HELD)
            found += [(depths == layer) * 1.0 for layer in (0, 1)]
        return found

    @property
    def derivatives(self) -> list[Orders]:
        """The orders in the library: all up to two, pure third ones and even fourth ones."""
        orders = itertools.product(range(5), repeat=len(self.lines))
        return [
            x
            for x in orders
            if sum(x) <= 2 or sum(x) == max(x) == 3 or (sum(x) == 4 and not any(k % 2 for k in x))
        ]

    def is_diagonal(self, orders: Orders) -> bool:
        """Say whether a derivative only multiplies each mode by its `symbol`."""
        return not any(orders[k] % 2 for k in self._walled)

    def symbol(self, orders: Orders) -> Any:
        """Return (ik) to these powers, leaving one odd power between walls to `synthesise`."""
        result: Any = 1.0
        for axis, (k, order) in enumerate(zip(self._wavenumbers, orders, strict=True)):
            result = result * (-(k**2)) ** (order // 2) if order > 1 else result
            if order % 2 and axis not in self._walled:  # The shortest wave has no slope at a node.
                result = result * 1j * k * (np.abs(k) < np.pi * self.fine * (1 - 1e-9))
        return result

    def analyse(self, values: Any) -> Any:
        """Return the amplitudes of fields on the inner grid."""
        for k, axis in self._walled.items():
            values = algebra.along(axis.matrices[2], values, k + 1)
        return algebra.to_waves(values, self._periodic)

    def synthesise(self, amplitudes: Any, orders: Orders = ()) -> Any:
        """Return fields on the inner grid, from amplitudes times the `symbol` of `orders`."""
        values = algebra.from_waves(amplitudes, self._periodic, self.shape)
        for k, axis in self._walled.items():
            values = algebra.along(axis.matrices[orders[k] % 2 if orders else 0], values, k + 1)
        return values

    def inner(self, frames: Any) -> Any:
        """Interpolate fields from the frames' grid to the inner one."""
        for k, (up, _) in self._resamplings.items():
            frames = algebra.along(up, frames, k + 1)
        return frames

    def outer(self, values: Any) -> Any:
        """Sample fields of the inner grid at the frames' nodes."""
        for k, (_, down) in self._resamplings.items():
            values = algebra.along(down, values, k + 1)
        return values

    @cached_property
    def _resamplings(self) -> dict[int, tuple[Array, Array]]:
        found = {}
        for k, line in enumerate(self.lines):
            count, period = len(line.nodes), len(distinct(line))
            if k in self._walled and (self.fine != 1 or self.by_splines):
                found[k] = self._walled[k].resamplings(self.by_splines)
            elif k not in self._walled and not count == period == self.shape[k]:
                own, inner = (Line.even(n, 0, 1, True, "fourier") for n in (period, self.shape[k]))
                up = own.matrix(inner.nodes) @ np.eye(period, count)
                found[k] = up, inner.matrix(np.arange(count) / period)
        return found
