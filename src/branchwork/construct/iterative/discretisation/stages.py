"""The two stages of a time step, and the values that data take in them.

A step of Alexander's scheme adds Δt·((1 − γ)·F₁ + γ·F₂), and its second stage lies at its end. So
the second stage takes a datum's value there, and the first the value with which that sum is the
datum's exact integral over the step. No wave or pulse can then hide between the stages.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line

GAMMA = 1 - math.sqrt(0.5)  # of Alexander's two-stage scheme, which is L-stable and of order 2
EARLY = 1e-9  # of a step: its end is read just before a jump that lies there


@dataclass(frozen=True)
class Stages:
    """Even steps from 0 to `end`. Each map has a row for each stage, in the order of time."""

    end: float
    steps: int

    @property
    def edges(self) -> Array:
        return np.linspace(0, self.end, self.steps + 1)

    def from_readings(self, line: Line) -> Any:
        """The map from an Input's readings on a line in time."""
        return self._from_steps(line.integrals(self.edges), line.matrix(self._ends))

    def from_values(self, cuts: Array) -> tuple[Array, Any]:
        """Some times, and the map from values there of a function that is smooth between `cuts`."""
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
