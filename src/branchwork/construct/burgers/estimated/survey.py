"""Probes of a Burgers problem, and what their solutions show of the trunk's and sensors' errors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from branchwork.construct.burgers.estimated.data import cells_to_follow, growth, settling_time
from branchwork.construct.burgers.estimated.frame import (
    Frame,
    admissible_sets,
    even_counts,
    starts_at_zero,
)
from branchwork.construct.design import Design, Unsuitable
from branchwork.construct.planning import probes
from branchwork.construct.planning.estimation import SEED, remembered
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem
from branchwork.problems.equations import Burgers
from branchwork.runtime import progress
from branchwork.solvers.sampling import draws
from branchwork.solvers.solve import solve_batch

MARGIN = 1.5  # the probes hold the steepest fronts, so this can be modest
PROBES = 18
PLANAR_PROBES = 8
MOST_SPANS = 256  # of time
MOST_CELLS = (2048, 256)  # along an axis, in one and two dimensions


def output_lines(problem: Problem, counts: tuple[int, ...]) -> tuple[Line, ...]:
    """Even nodes in space. In time their roots are even, as u changes fastest at first."""
    lines = [Line.even(n, *a[1:], "linear") for n, a in zip(counts, problem.space, strict=False)]
    if isinstance(problem.time, tuple):
        nodes = np.linspace(problem.time[0] ** 0.5, problem.time[1] ** 0.5, counts[-1]) ** 2
        nodes[[0, -1]] = problem.time
        lines.append(Line(nodes, *problem.time))
    return tuple(lines)


def frame_on(problem: Problem, inputs: dict[str, Admissible], lines: tuple[Line, ...]) -> Frame:
    """The frame of the outputs on a trunk's lines, leaving out those at t = 0."""
    places, later = lines[: problem.dimension], lines[problem.dimension :]
    times = later[0].nodes[int(starts_at_zero(problem)) :] if later else np.array([problem.end])
    return Frame(problem, inputs, places, times)


def gradients(problem: Problem, sets: dict[str, Admissible], strict: bool) -> dict[str, Array]:
    """Gradients on trigonometric lines: extreme waves, straight and oblique, and random fields.

    Unless they are `strict`, the waves keep to the bounds at the nodes only, and so reach them.
    """
    specs = {k: replace(spec, interpolation="fourier") for k, spec in problem.inputs.items()}
    lines, seed = {name: found.lines for name, found in sets.items()}, 0 if strict else SEED
    smooth, values = draws.admissible(problem.substitute(**specs), lines, 3, seed), {}
    oblique = _oblique(list(sets.values()))
    for k, (name, found) in enumerate(sets.items()):
        spec, line = replace(specs[name], sensors=None), found.lines[k]
        line = line if strict or found.interpolant else replace(line, kind="linear")
        along = Burgers(problem.viscosity, problem.end, spec, domain=problem.domain[k])
        one = {"initial": replace(found, lines=(line,))}
        waves = probes.draw(along, one, {"initial": (line,)}, PLANAR_PROBES, seed)["initial"]
        waves[abs(waves) < found.noise / 1e6] = 0  # rounding alone would be all curl
        planar = np.broadcast_to(np.expand_dims(waves, 2 - k), (len(waves), *found.shape))
        values[name] = np.r_[planar, oblique[k], smooth[name]]
    return values


def _oblique(sets: list[Admissible]) -> Array:
    """(components, 2, *sensors): the largest sines along the two diagonals."""
    lines = sets[0].lines
    k = np.array([2 * np.pi / line.length for line in lines])
    levels = [(x.low + x.high) / 2 if x.mean is None else x.mean for x in sets]
    heights = [
        min(x.high - level, level - x.low, x.slope / k.max(), x.curvature / k.max() ** 2)
        for x, level in zip(sets, levels, strict=True)
    ]
    sizes = k * min(heights / k) * (min(sets[0].shape) > 2)
    x, y = np.ix_(*(wave * line.nodes for wave, line in zip(k, lines, strict=True)))
    rising, falling = np.sin(x + y), np.sin(x - y)
    waves = np.array([[rising, falling], [rising, -falling]])
    return np.reshape(levels, (2, 1, 1, 1)) + sizes.reshape(2, 1, 1, 1) * waves


@dataclass(frozen=True, eq=False)
class Survey:
    """The solver's solutions for the probes, on a grid that resolves their fronts."""

    problem: Problem
    inputs: dict[str, Admissible]  # the probes are the interpolants of `values` on these
    values: dict[str, Array]
    lines: tuple[Line, ...]

    @classmethod
    def of(cls, problem: Problem) -> "Survey":
        return remembered(problem, "survey", lambda: cls._made(replace(problem)))

    @classmethod
    def _made(cls, problem: Problem) -> "Survey":
        cells = _resolving_cells(problem)
        counts = [n + (not axis.periodic) for n, axis in zip(cells, problem.space, strict=True)]
        sensors = dict.fromkeys(problem.inputs, min(cells[0], 256) + counts[0] - cells[0])
        inputs = admissible_sets(problem, sensors)
        with progress.listening(None):
            if problem.dimension == 2:
                waves = tuple(Line.even(49, *axis[1:], "fourier") for axis in problem.space)
                inputs = {
                    k: x if x.interpolant else replace(x, lines=waves) for k, x in inputs.items()
                }
                values = gradients(problem, inputs, strict=False)
            else:
                lines = {name: found.lines for name, found in inputs.items()}
                values = probes.draw(problem, inputs, lines, PROBES, SEED)
        spans = min(cells_to_follow(problem, "t"), MOST_SPANS)
        return cls(problem, inputs, values, output_lines(problem, (*counts, spans + 1)))

    @cached_property
    def truth(self) -> Array:
        """(probes, *nodes, components)."""
        progress.report("Solving for extreme inputs")
        lines = {name: found.lines for name, found in self.inputs.items()}
        nodes = tuple(line.nodes for line in self.lines)
        with progress.listening(None):
            values, _ = solve_batch(self.problem, self.values, lines, nodes, 3e-4)
        return values.reshape(len(values), *map(len, nodes), -1)

    @cached_property
    def gain(self) -> float:
        """By how much a change in the input can grow.

        The equation bounds that away from the sides. The probes show 1 − t·uₓ, as the change moves
        their fronts, and those at the sides too.
        """
        times = self.lines[-1].nodes[:, None] if self.problem.output_axes[-1].name == "t" else None
        falls = [
            -np.diff(self.truth[..., k : k + 1], axis=k + 1) / line.least_step
            for k, line in enumerate(self.lines[: self.problem.dimension])
        ]
        lever = self.problem.time if times is None else times
        shown = 1 + MARGIN * max(0, *(float((lever * fall).max()) for fall in falls))
        reach = frame_on(self.problem, self.inputs, self.lines).reach
        return max(shown, growth(self.problem, self.inputs, reach))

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
        """On simplices a front across the axes adds up the roots of their errors."""
        roots = 0.0
        for (error, order), line, count in zip(self._bends, self.lines, counts, strict=True):
            ratio = (len(line.nodes) - (not line.periodic)) / 2 / (count - (not line.periodic))
            roots += math.sqrt(error * ratio ** (order if ratio < 1 else 2))
        return MARGIN * roots**2

    def counts(self, p: int) -> tuple[int, ...]:
        """About p nodes: equally far apart in space, and as many times as match their error."""
        weights = [line.length for line in self.lines]
        if len(weights) > self.problem.dimension:
            ratio = np.clip(math.sqrt(self._bends[-1][0] / self._bends[0][0]), 0.1, 30)
            weights[-1] = float(ratio) * (len(self.lines[-1].nodes) - 1) * self.lines[0].least_step
        return even_counts(weights, p)


def with_gradient_probes(problem: Problem, design: Design) -> Design:
    """A 2D design that is checked on gradients, which its admissible sets alone would not draw."""
    sets = Survey.of(problem).inputs
    smooth = {name: found.lines for name, found in sets.items()}
    return replace(design, probes=lambda _: gradients(problem, sets, True), probe_lines=smooth)


def _resolving_cells(problem: Problem) -> list[int]:
    """A few cells to the width of the steepest front, or to the first time's diffusion length."""
    sets = admissible_sets(problem, dict.fromkeys(problem.inputs, 64))
    frame = Frame(problem, sets, (), np.empty(0))
    first = min(np.min(problem.time) or math.inf, settling_time(problem))
    width = min(problem.viscosity / frame.reach, math.sqrt(2 * problem.viscosity * first))
    own = [found.shape[0] for found in sets.values() if found.interpolant and found.lines]
    wanted = max(
        64,
        cells_to_follow(problem, "x"),
        1.5 * max(axis.length for axis in problem.space) / width,
        *(4 * n for n in own),
    )
    return [
        max(n, 16) for n in frame.cells(math.ceil(min(wanted, MOST_CELLS[problem.dimension - 1])))
    ]


def _bend(values: Array, line: Line, k: int) -> float:
    """The largest distance of a value from the chord between those k nodes before and after it."""
    nodes = line.nodes
    if line.periodic:
        nodes = np.r_[nodes, nodes[: 2 * k] + line.length]
        values = np.concatenate([values, values[..., : 2 * k]], axis=-1)
    part = (nodes[k:-k] - nodes[: -2 * k]) / (nodes[2 * k :] - nodes[: -2 * k])
    chord = values[..., : -2 * k] * (1 - part) + values[..., 2 * k :] * part
    return float(abs(values[..., k:-k] - chord).max())
