"""An `Axis` is a named interval, and a `Line` is an interval with nodes and their interpolant."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, Matrix
from branchwork.numerics.stencils import stencil_matrix

KINDS = ("constant", "average", "linear", "fourier")
SPACE = "xyz"  # The names of the axes of space, in order.


class Axis(NamedTuple):
    """A coordinate ("x", "y", "z", "t", or "u" for a flux) and its interval."""

    name: str
    low: float
    high: float
    periodic: bool = False

    @property
    def length(self) -> float:
        """The length of the interval."""
        return self.high - self.low


@dataclass(frozen=True, eq=False)
class Line:
    """Increasing sensors on an interval, and how their readings make a function.

    "linear" joins the readings, and beyond the outer sensors wraps round or stays level. "constant"
    and "average" are level on each sensor's cell, and differ in what the sensor reads. "fourier" is
    the trigonometric interpolant of evenly spaced sensors.
    """

    nodes: Array
    low: float
    high: float
    periodic: bool = False
    kind: str = "linear"

    @classmethod
    def even(cls, count: int, low: float, high: float, periodic: bool, kind: str) -> Self:
        """Return evenly spaced sensors: at cell centres for the level kinds, and else at nodes."""
        if kind in ("constant", "average"):
            nodes = low + (np.arange(count) + 0.5) * (high - low) / count
        else:
            nodes = grids.axis(low, high, count, periodic or kind == "fourier")
        return cls(nodes, low, high, periodic, kind)

    @property
    def length(self) -> float:
        """The length of the interval."""
        return self.high - self.low

    @property
    def level(self) -> bool:
        """Whether the function is constant between its breaks."""
        return self.kind in ("constant", "average")

    @cached_property
    def breaks(self) -> Array:
        """The ends of the interval, and the jumps or kinks between them."""
        knots = self.knots()[0]
        inner = (knots[1:] + knots[:-1]) / 2 if self.level else knots
        margin = 1e-12 * self.length
        inner = inner[(inner > self.low + margin) & (inner < self.high - margin)]
        return np.concatenate([[self.low], [] if self.kind == "fourier" else inner, [self.high]])

    def matrix(self, x: Array) -> Matrix:
        """Return the (len(x), nodes) map from readings to values: dense only for "fourier"."""
        if self.kind == "fourier":
            return self._from_modes(np.exp(1j * np.outer(x - self.nodes[0], self.wavenumbers)))
        knots, sensor = self.knots()
        x = self.low + (x - self.low) % self.length if self.periodic else x
        cell = np.clip(np.searchsorted(knots, x, side="right") - 1, 0, len(knots) - 2)
        part = np.clip((x - knots[cell]) / np.diff(knots)[cell], 0, 1)
        if self.level:
            part = (part >= 0.5).astype(float)
        near = np.c_[sensor[cell], sensor[cell + 1]]
        matrix = stencil_matrix(near, np.c_[1 - part, part], len(self.nodes))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def integrals(self, edges: Array) -> Matrix:
        """Return the (len(edges) − 1, nodes) map from readings to exact integrals.

        The `edges` increase, and lie within one period.
        """
        from scipy.sparse import csr_array

        if self.kind == "fourier":
            width, middle = np.diff(edges)[:, None], (edges[1:] + edges[:-1])[:, None] / 2
            waves = np.exp(1j * (middle - self.nodes[0]) * self.wavenumbers)
            return self._from_modes(waves * width * np.sinc(width * self.wavenumbers / 2 / np.pi))
        breaks = self.breaks
        if self.periodic:
            breaks = edges[0] + (breaks - edges[0]) % self.length
        cuts = np.union1d(edges, np.clip(breaks, edges[0], edges[-1]))
        owner = np.searchsorted(edges, cuts[:-1], side="right") - 1
        pieces = np.diff(cuts), (owner, np.arange(len(owner)))
        midpoint_rule = csr_array(pieces, shape=(len(edges) - 1, len(owner)))
        return midpoint_rule @ self.matrix((cuts[1:] + cuts[:-1]) / 2)

    @property
    def wavenumbers(self) -> Array:
        """The wavenumbers of the trigonometric interpolant, from 0 upwards."""
        return 2 * np.pi / self.length * np.arange(len(self.nodes) // 2 + 1)

    def _from_modes(self, modes: Array) -> Array:
        """Turn a map on the waves exp(ikx) into the same map on readings."""
        return np.fft.irfft(modes.conj(), len(self.nodes), axis=1)

    @cached_property
    def least_step(self) -> float:
        """The smallest distance between neighbouring sensors."""
        return float(np.diff(self.knots()[0]).min())

    def knots(self) -> tuple[Array, Array]:
        """Return the sensors with one more beyond each end, and the sensor that each repeats."""
        if self.periodic:
            return self.extended(1)
        count, beyond = len(self.nodes), 2 * self.length
        knots = np.r_[self.nodes[0] - beyond, self.nodes, self.nodes[-1] + beyond]
        return knots, np.clip(np.arange(-1, count + 1), 0, count - 1)

    def extended(self, before: int, after: int | None = None) -> tuple[Array, Array]:
        """Return the nodes with periodic images at each end, and the node that each one repeats.

        There are `before` images below the first node and `after`, by default as many, above the
        last. A line that is not periodic gets none.
        """
        count, after = len(self.nodes), before if after is None else after
        picks = np.arange(-before, count + after) if self.periodic else np.arange(count)
        return self.nodes[picks % count] + picks // count * self.length, picks % count
