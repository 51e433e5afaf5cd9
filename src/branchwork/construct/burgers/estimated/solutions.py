"""Probes of a Burgers problem, and what their solutions show of the trunk's and sensors' errors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from branchwork.construct.burgers.case import BurgersCase, admissible_sets, output_lines
from branchwork.construct.burgers.data import cells_to_follow, growth, settling_time
from branchwork.construct.design import Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.estimation import Margin
from branchwork.construct.planning.probes import SEED, ProbeSet, finer, gradients
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems import scales
from branchwork.problems.base import Problem
from branchwork.runtime import progress

SOLVER_TOL = 3e-4  # relative, and well below the error of hats on the grid of the solutions
MOST_SPANS = 256  # of time
MOST_CELLS = (2048, 256)  # along an axis, in one and two dimensions


@dataclass(frozen=True, eq=False)
class SolvedProbes:
    """The reference solver's solutions for the probes, on `lines` that resolve their fronts."""

    problem: Problem
    probes: ProbeSet
    lines: tuple[Line, ...]

    @classmethod
    def of(cls, problem: Problem) -> "SolvedProbes":
        """Return the solutions for a problem, which all its schemes share."""
        return cached_on_problem(problem, "solved probes", lambda: cls._made(replace(problem)))

    @classmethod
    def _made(cls, problem: Problem) -> "SolvedProbes":
        cells = _resolving_cells(problem)
        counts = [n + (not axis.periodic) for n, axis in zip(cells, problem.space, strict=True)]
        sensors = dict.fromkeys(problem.inputs, min(cells[0], 256) + counts[0] - cells[0])
        sets = admissible_sets(problem, sensors)
        if problem.dimension == 2:
            sets = {name: replace(x, lines=finer(x)) for name, x in sets.items()}
            values = gradients(problem, sets, SEED, any(x.interpolant for x in sets.values()))
        else:
            lines = {name: bounds.lines for name, bounds in sets.items()}
            values = dict(ProbeSet.draw(problem, sets, lines=lines).values)
        spans = min(cells_to_follow(problem, "t"), MOST_SPANS)
        return cls(problem, ProbeSet(sets, values), output_lines(problem, (*counts, spans + 1)))

    @cached_property
    def case(self) -> BurgersCase:
        """The case whose sensors define the probes, and whose outputs are the nodes of `lines`."""
        return BurgersCase.on(self.problem, dict(self.probes.sets), self.lines)

    @cached_property
    def truth(self) -> Array:
        """The solutions, as (probes, *nodes, components)."""
        progress.report("Solving for extreme inputs")
        nodes = tuple(line.nodes for line in self.lines)
        values, _ = self.probes.solve(self.problem, nodes, SOLVER_TOL)
        return values.reshape(len(values), *map(len, nodes), -1)

    @cached_property
    def gain(self) -> float:
        """The factor by which a change in the input can grow.

        The equation bounds it away from the sides. The probes show 1 − t·uₓ, as the change moves
        their fronts, and those at the sides too.
        """
        spans_time = isinstance(self.problem.time, tuple)
        falls = [
            -np.diff(self.truth[..., k : k + 1], axis=k + 1) / line.least_step
            for k, line in enumerate(self.lines[: self.problem.dimension])
        ]
        lever = self.lines[-1].nodes[:, None] if spans_time else self.problem.time
        shown = 1 + Margin.FRONTS * max(0, *(float((lever * fall).max()) for fall in falls))
        return max(shown, growth(self.problem, self.case.inputs, self.case.reach))

    @cached_property
    def _bends(self) -> list[tuple[float, float]]:
        """For each axis, the error of leaving out every other node, and the order of that."""
        bends = []
        for axis, line in enumerate(self.lines, 1):
            near, far = (_bend(np.moveaxis(self.truth, axis, -1), line, k) + 1e-300 for k in (1, 2))
            if far < 1.2 * near and near > 0.05 * np.ptp(self.truth) > 1e-9 * abs(self.truth).max():
                raise Unsuitable(
                    "the solution jumps, or nearly, which a continuous trunk cannot follow. Start "
                    "the time later, or smooth the data"
                )
            bends.append((near, float(np.clip(math.log2(far / near), 1, 2))))
        return bends

    def trunk_error(self, counts: tuple[int, ...]) -> float:
        """Return the error (Σ√eₖ)² of hats on simplices, if they err by eₖ along axis k alone."""
        roots = 0.0
        for (error, order), line, count in zip(self._bends, self.lines, counts, strict=True):
            ratio = (len(line.nodes) - (not line.periodic)) / 2 / (count - (not line.periodic))
            roots += math.sqrt(error * ratio ** (order if ratio < 1 else 2))
        return Margin.FRONTS * roots**2

    def counts(self, p: int) -> tuple[int, ...]:
        """Share about p nodes among the axes, so that space and time err alike."""
        weights = [line.length for line in self.lines]
        if len(weights) > self.problem.dimension:
            ratio = np.clip(math.sqrt(self._bends[-1][0] / self._bends[0][0]), 0.1, 30)
            weights[-1] = float(ratio) * (len(self.lines[-1].nodes) - 1) * self.lines[0].least_step
        return sensing.even_counts(weights, p)


def _resolving_cells(problem: Problem) -> list[int]:
    """A few cells to the width of the steepest front, or to the first time's diffusion length."""
    sets = admissible_sets(problem, dict.fromkeys(problem.inputs, 64))
    case = BurgersCase(problem, sets, (), np.empty(0))
    first = min(np.min(problem.time) or math.inf, settling_time(problem))
    fronts = 1.5 * max(axis.length for axis in problem.space)
    fronts /= scales.layer_width(problem.viscosity, case.reach, time=2 * first)
    own = [4 * bounds.shape[0] for bounds in sets.values() if bounds.interpolant and bounds.lines]
    wanted = max(64, cells_to_follow(problem, "x"), fronts, *own)
    count = math.ceil(min(wanted, MOST_CELLS[problem.dimension - 1]))
    return [max(n, 16) for n in case.cells(count)]


def _bend(values: Array, line: Line, k: int) -> float:
    """The largest distance of a value from the chord between those k nodes before and after it."""
    nodes, picks = line.extended(0, 2 * k)
    values = values[..., picks]
    part = (nodes[k:-k] - nodes[: -2 * k]) / (nodes[2 * k :] - nodes[: -2 * k])
    chord = values[..., : -2 * k] * (1 - part) + values[..., 2 * k :] * part
    return float(abs(values[..., k:-k] - chord).max())
