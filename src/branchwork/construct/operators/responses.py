"""A linear problem's response to each sensor, from the solver, and what that says of the error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from branchwork.construct.design import OutOfReach, Unsuitable
from branchwork.construct.operators.expansions import HatExpansion, WaveExpansion
from branchwork.construct.operators.extension import extend, touching
from branchwork.construct.operators.kernels import KernelNorms, functional_range
from branchwork.construct.operators.simulator import announced, resampled
from branchwork.construct.planning.estimation import Margin
from branchwork.construct.planning.probes import ProbeSet
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.problems.equations import AdvectionDiffusion, Operator
from branchwork.problems.features import narrowest
from branchwork.runtime import progress
from branchwork.solvers.refinement import NotConverged
from branchwork.solvers.solve import solve_batch

PROBES = 9
BATCH = 200  # sensors that are solved for together
USELESS = 0.1  # an accuracy of the solver
PIECE = 2**18  # numbers


def data_slots(problem: Problem) -> list[str]:
    """List the slots on which the solution depends linearly."""
    if isinstance(problem, Operator):
        return ["input"] * problem.linear
    if isinstance(problem, AdvectionDiffusion) and problem.nonlinearity is None:
        return [name for name in problem.slots if name in ("source", "initial", *problem.sides)]
    return []


def solved(
    problem: Problem,
    inputs: Mapping[str, Admissible],
    readings: Mapping[str, Array],
    grid: tuple[Array, ...],
    tol: float,
) -> tuple[Array, float]:
    """Return the (n, *grid) solutions for the readings, and the accuracy that was reached."""
    lines = {name: found.lines for name, found in inputs.items()}
    try:
        with progress.listening(None):
            values, accuracy = solve_batch(problem, readings, lines, grid, tol, USELESS)
    except NotConverged as error:
        if narrow := narrowest(problem.features):
            raise narrow.refusal() from error
        raise Unsuitable(
            "it takes its weights from the solver, which does not converge here. Make the data "
            "smoother, and make them agree where faces of the domain meet"
        ) from None
    return values.reshape(len(values), *map(len, grid)), accuracy


def _units(problem: Problem, name: str, found: Admissible, grid: tuple, tol: float) -> Array:
    """Return the (m, *grid) responses to one reading of 1 and no other data.

    A pinned one gives 0.
    """
    alone = problem.substitute(**{other: 0.0 for other in data_slots(problem) if other != name})
    m = math.prod(found.shape)
    units = np.zeros((m, *map(len, grid)))
    free = np.delete(np.arange(m), list(found.pinned))
    with announced(problem, len(free), "for the sensors"):
        for start in range(0, len(free), BATCH):
            progress.report("Solving for each sensor", start / m)
            rows = free[start : start + BATCH]
            basis = (rows[:, None] == np.arange(m)) * 1.0
            units[rows] = solved(alone, {name: found}, {name: basis}, grid, tol)[0]
    return units


class Expanded(NamedTuple):
    """The responses in the trunk's functions."""

    offset: Array  # the (p,) coefficients of the fixed response
    matrices: dict[str, Array]  # the (m, p) coefficients of each input's unit responses
    errors: Array  # at each test point, the most that is lost for any admissible readings


@dataclass(frozen=True, eq=False)
class UnitResponses:
    """A linear problem's solution on an expansion's test grid: `fixed` + Σ reading·unit.

    `fixed`, of shape (*grid), is the response to the data that are no inputs. `units` holds the (m,
    *grid) responses to each reading, by input.
    """

    problem: Problem
    inputs: Mapping[str, Admissible]
    expansion: HatExpansion | WaveExpansion
    fixed: Array
    units: dict[str, Array]
    accuracy: float  # that the solver was asked for, relative to each response

    @classmethod
    def solve(
        cls,
        problem: Problem,
        inputs: Mapping[str, Admissible],
        expansion: HatExpansion | WaveExpansion,
        tol: float,
    ) -> "UnitResponses":
        """Compute the responses to the accuracy `tol`. Pinned readings count as fixed data."""
        grid, data = expansion.grid, data_slots(problem)
        units = {name: _units(problem, name, found, grid, tol) for name, found in inputs.items()}
        pinned = {name: np.zeros((1, len(x))) for name, x in units.items()}
        for name, found in inputs.items():
            pinned[name][0, list(found.pinned)] = list(found.pinned.values())
        fixed = np.zeros((1, *map(len, grid)))
        if any(problem.slots[name].constant != 0 for name in data if name not in inputs):
            fixed = solved(problem, inputs, pinned, grid, tol)[0]
        responses = cls(problem, inputs, expansion, fixed[0], units, tol)
        extend([fixed, *units.values()], grid, responses.inside)
        return responses

    def resampled(self, expansion: HatExpansion | WaveExpansion) -> "UnitResponses":
        """Interpolate the responses to another expansion's grid. They then serve only to plan."""
        old, new = self.expansion.grid, expansion.grid
        units = {name: resampled(values, old, new) for name, values in self.units.items()}
        fixed = resampled(self.fixed[None], old, new)[0]
        return UnitResponses(self.problem, self.inputs, expansion, fixed, units, math.inf)

    @cached_property
    def inside(self) -> Array:
        """Which test points a mask keeps."""
        if getattr(self.problem, "mask", None) is None:
            return np.ones(self.fixed.shape, bool)
        points = grids.flatten(self.expansion.grid)
        return self.problem.inside(*points.T[: self.problem.dimension]).reshape(self.fixed.shape)

    @cached_property
    def gains(self) -> dict[str, KernelNorms]:
        """The norms of the operator's kernel for each input."""
        gains = dict.fromkeys(self.inputs, KernelNorms())
        for name, found in self.inputs.items():
            for piece in _pieces(self.units[name][:, self.inside], 1):
                gains[name] |= KernelNorms.of(piece.reshape(*found.shape, -1))
        return gains

    @cached_property
    def extent(self) -> Array:
        """A bound on the output at each test point."""
        parts = (abs(self.units[k]).sum(axis=0) * x.largest for k, x in self.inputs.items())
        return sum(parts, abs(self.fixed)) * self.inside

    @property
    def size(self) -> float:
        """A bound on the output anywhere, or 1 if that is 0."""
        return float(self.extent.max()) or 1.0

    @property
    def vanishes(self) -> tuple[bool, ...]:
        """For each axis, whether the output is 0 at both its ends."""
        ends = (self.extent.take([0, -1], axis).max() for axis in range(self.extent.ndim))
        return tuple(bool(end <= 1e-9 * self.size) for end in ends)

    @cached_property
    def expanded(self) -> Expanded:
        """The coefficients of the responses, and the expansion's errors."""
        (offset,), (joined,) = self.expansion.expand(self.fixed[None])
        centre, radius, matrices = (joined - self.fixed).ravel(), 0.0, {}
        for name, found in self.inputs.items():
            rows, defects = [], []
            for piece in _pieces(self.units[name], 0):
                coefficients, joined = self.expansion.expand(piece)
                rows.append(coefficients)
                defects.append((joined - piece).reshape(len(piece), -1))
            pieces = _pieces(np.concatenate(defects), 1)
            middle, half = np.hstack(
                [functional_range(x.T.reshape(-1, *found.shape), found) for x in pieces]
            )
            centre, radius, matrices[name] = centre + middle, radius + half, np.concatenate(rows)
        errors = Margin.PROBES * (abs(centre) + radius).reshape(self.fixed.shape)
        return Expanded(offset, matrices, errors * touching(self.inside))

    @property
    def trunk_error(self) -> float:
        """The largest of the expansion's errors."""
        return float(self.expanded.errors.max())

    @property
    def weight(self) -> float:
        """A bound on the sum of the coefficients' sizes."""
        parts = (abs(self.expanded.matrices[k]).sum() * x.largest for k, x in self.inputs.items())
        return float(sum(parts, abs(self.expanded.offset).sum()))

    def mismatch(self, tol: float, allowed: float = math.inf) -> float:
        """Return how far sums of the responses lie from the probes' solutions, solved to `tol`.

        If the solver's own error is more than is `allowed`, no better responses can help, and this
        refuses.
        """
        lines = {name: found.lines for name, found in self.inputs.items()}
        count = PROBES if any(lines.values()) or isinstance(self.problem, Operator) else 3
        readings = ProbeSet.draw(self.problem, self.inputs, count, lines=lines).values
        with announced(self.problem, count, "to test its linearity"):
            truth, accuracy = solved(self.problem, self.inputs, readings, self.expansion.grid, tol)
        # A solver that has stalled leaves that error twice: in the responses, and in this truth.
        if accuracy > tol and 2 * accuracy * abs(truth).max() > allowed:
            raise OutOfReach(
                f"it takes its weights from the solver, which reaches only {accuracy:.1e} here"
            )
        terms = (np.tensordot(x.reshape(count, -1), self.units[k], 1) for k, x in readings.items())
        distance = abs(sum(terms, self.fixed) - truth)[:, self.inside]
        return float(distance.max(initial=0) + accuracy * abs(truth).max() + 1e-14 * self.size)


def _pieces(values: Array, axis: int) -> list[Array]:
    return np.array_split(values, min(1 + values.size // PIECE, values.shape[axis] or 1), axis)
