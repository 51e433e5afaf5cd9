"""The final check: a search for the admissible input on which a built model errs most.

It starts from the probes and from the adversary's inputs, and then varies the worst so far. The
truth is the reference solver's.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from branchwork.construct.design import Design
from branchwork.construct.operators.simulator import announced
from branchwork.construct.planning import probes, sensing
from branchwork.construct.planning.adversary import Adversary
from branchwork.construct.planning.probes import ProbeSet
from branchwork.model.deeponet import DeepONet
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem
from branchwork.problems.inputs import Input
from branchwork.runtime import progress
from branchwork.solvers.refinement import NotConverged

POINTS = 4096
SOLVER_WORK = 2**22  # points times the nodes of an input
MOST_NODES = 1024  # of an input on a line, where the output has more axes and so many points
WORK = 2**31  # of the network's evaluations together
READINGS = 2**24  # of all the inputs that are tried
PARENTS = 2  # the worst inputs so far, which each round varies
FINER = {1: 20, 2: 8, 3: 8}  # the budget over the solver's error, dear to lower beyond 1D
MOST_FEATURES = 8  # narrow places in the data that get points of their own, along each axis
ROUGHEST = 0.05  # the solver's relative error, beyond which it is no truth


class SearchSize(NamedTuple):
    """The numbers of probes and starts that are tried, and of variations in each round."""

    probes: int
    starts: int
    rounds: int
    variations: int

    @property
    def total(self) -> int:
        """The number of inputs in all."""
        return self.probes + self.starts + self.rounds * self.variations

    def within(self, most: int) -> "SearchSize":
        """Return a search of about `most` inputs, or else the smallest that is of any use."""
        if most >= self.total:
            return self
        share = max(most // 3, 2)
        probes = min(max(share, 3), self.probes)
        return SearchSize(probes, min(share, self.starts), int(most >= 9), share)


# By the number of axes that the solver works on, time among them: a second or so of its work.
EFFORTS = {1: SearchSize(26, 48, 4, 12), 2: SearchSize(14, 18, 2, 6), 3: SearchSize(4, 4, 1, 2)}
PLANAR_EFFORT = SearchSize(6, 6, 1, 4)  # Steady and in 2D or 3D, which costs more than 1D and time.
SIMULATOR_EFFORT = SearchSize(12, 8, 1, 4)  # A user's own function may be dear.


@dataclass(frozen=True)
class Comparison:
    """The model's and the solver's (n, q[, c]) values at (q, d) points, for n probes."""

    points: Array
    inputs: ProbeSet
    predicted: Array
    truth: Array
    errors: Array  # of each sample, in the budget's norm
    doubts: Array  # how much of each error may be the solver's own

    @property
    def certain(self) -> Array:
        """The part of each error that cannot be the solver's own."""
        return self.errors - self.doubts

    def __add__(self, other: "Comparison") -> "Comparison":
        names = "predicted", "truth", "errors", "doubts"
        arrays = (np.r_[getattr(self, name), getattr(other, name)] for name in names)
        return Comparison(self.points, self.inputs + other.inputs, *arrays)


def search(problem: Problem, design: Design, model: DeepONet, seed: int = 0) -> Comparison:
    """Compare the model with the solver on ever worse inputs, and return all that were tried.

    Raises `OutOfRange` if the model refuses one of them.
    """
    lines = design.probe_lines or {name: _lines(design, x) for name, x in design.inputs.items()}
    stated = {name: _as_stated(problem.inputs[name], x) for name, x in design.inputs.items()}
    largest = max(math.prod(len(line.nodes) for line in x) for x in lines.values())
    work = max(design.graph.work, 1)
    effort = _effort(problem).within(min(WORK // work, READINGS // max(largest, model.m)))
    points = _points(problem, design, max(16, int(POINTS * min(1, WORK / (effort.total * work)))))
    in_l1 = model.budget.norm == "l1"
    measure = float(np.prod(model.domain.high - model.domain.low)) if in_l1 else 1

    def compare(inputs: ProbeSet, predicted: Array) -> Comparison:
        truth, accuracy = inputs.solve(problem, points, tol, at_worst=ROUGHEST)
        distances, sizes = (abs(x).reshape(len(x), -1) for x in (predicted - truth, truth))
        errors = distances.mean(axis=1) * measure if in_l1 else distances.max(axis=1)
        doubts = accuracy * sizes.max(axis=1) * measure
        return Comparison(points, inputs, predicted, truth, errors, doubts)

    with announced(problem, effort.total, "for the final check"), progress.listening(None):
        inputs = ProbeSet.draw(problem, stated, effort.probes, seed, lines)
        adversary = Adversary(inputs.sets, _grids(problem, design), np.random.default_rng(seed))
        starts = adversary.starts(effort.starts)
        predicted = model.predict((inputs + starts).readings(design.inputs), points)
        if points.shape[1] == 1 and not in_l1:
            kept = _informative(predicted, SOLVER_WORK // largest)
            points, predicted = points[kept], predicted[:, kept]
        relative = model.budget.total / measure / max(abs(predicted).max(), 1e-300)
        tol = float(np.clip(relative / FINER[problem.dimension], 1e-9, 1e-2))
        found = compare(inputs, predicted[: -effort.starts])
        with suppress(NotConverged):  # The adversary can be too much for the solver too.
            found += compare(starts, predicted[-effort.starts :])
            for _ in range(effort.rounds):
                parents = found.inputs[np.argsort(-found.certain)[:PARENTS]]
                children = adversary.variations(parents, effort.variations)
                found += compare(children, model.predict(children.readings(design.inputs), points))
    return found


def _lines(design: Design, found: Admissible) -> tuple[Line, ...]:
    """Return lines finer than the sensors, unless those are dear and kinks are admissible."""
    lines = probes.finer(found)
    if len(design.lines) == 1 or len(lines) != 1 or found.interpolant or found.curvature < math.inf:
        return lines
    (line,) = lines
    count = min(len(line.nodes), MOST_NODES)
    return (Line.even(count, line.low, line.high, line.periodic, line.kind),)


def _as_stated(spec: Input, found: Admissible) -> Admissible:
    """Restore the curvature that means over balls cannot show, but that the input keeps to."""
    return replace(found, curvature=spec.curvature) if found.radius and spec.curvature else found


def _effort(problem: Problem) -> SearchSize:
    if problem.simulated:
        return SIMULATOR_EFFORT
    planar = problem.dimension == len(problem.axes) > 1
    return PLANAR_EFFORT if planar else EFFORTS[min(len(problem.axes), 3)]


def _grids(problem: Problem, design: Design) -> dict[str, list[int]]:
    """For each input, the cells along an axis of its sensors and of the grids in the network."""
    inner = round(design.details.get("inner_cells", 0) ** (1 / problem.dimension))
    shared = [inner, design.details.get("steps", 0)]
    return {k: [*shared, *map(sensing.cells, x.lines)] for k, x in design.inputs.items()}


def _informative(curves: Array, most: int) -> Array:
    """Pick about `most` points along (n, q) curves: half evenly spread, half at sharp bends."""
    count, half = curves.shape[1], max(most // 2, 32)
    bends = abs(np.diff(curves.reshape(len(curves), count, -1), 2, axis=1)).max(axis=(0, 2))
    return np.union1d(np.arange(0, count, max(count // half, 1)), 1 + np.argsort(bends)[-half:])


def _points(problem: Problem, design: Design, most: int) -> Array:
    """The middles of the trunk's cells, where hats are worst, and places that those miss.

    Those are the ends of a line or of time, and the data's narrow features.
    """
    axes = [_middles(line, round(most ** (1 / len(design.lines)))) for line in design.lines]
    for k, axis in enumerate(problem.output_axes if design.budget.norm == "sup" else ()):
        ends = [axis.low, axis.high] if len(axes) == 1 or axis.name == "t" else []
        places = (one.along(axis.name) for one in problem.features)
        narrow = np.concatenate([[], *(at[widths < math.inf] for at, widths, _ in places)])
        narrow = narrow[:: len(narrow) // MOST_FEATURES + 1].clip(axis.low, axis.high)
        axes[k] = np.union1d(axes[k], np.r_[ends, narrow])
    points = grids.flatten(axes)
    if getattr(problem, "mask", None) is not None:
        return points[problem.inside(*points.T[:2])]
    return points


def _middles(line: Line, most: int) -> Array:
    """The middles of evenly picked cells. Few cells are cut in odd parts, which keeps theirs."""
    edges = np.union1d(line.nodes, [line.low, line.high])
    parts = min(max(most // len(edges), 1), 7) - 1 | 1
    places = (np.arange((len(edges) - 1) * parts) + 0.5) / parts
    picks = np.unique(np.linspace(0, len(places) - 1, most).round().astype(int))
    return np.interp(places[picks], np.arange(len(edges)), edges)
