"""An evolutionary search for the admissible input on which a built model errs most.

It shares no code with the check inside `build`. Inputs are values on lines that are finer than the
sensors, unless those define the input. The worst of each generation are changed at random to make
the next, and the last survivors are solved again on finer grids until the verdict is certain.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import budget_truth
import numpy as np
from scipy.ndimage import uniform_filter1d

import branchwork as bw
from branchwork.numerics import grids
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along

POINTS = {1: 400, 2: 36, 3: 14}  # along each axis of an output with so many axes
SURVIVORS, FINEST_LEVEL = 3, 3


class Worst(NamedTuple):
    """The largest error found, how much of it the truth may owe, and the readings that gave it."""

    error: float
    doubt: float
    readings: dict


class Unanswered(Exception):
    """The model refused an admissible input."""


class Search:
    def __init__(self, problem, model, seed):
        self.problem, self.model, self.rng = problem, model, np.random.default_rng(seed)
        self.sets = {name: port.admissible for name, port in model.inputs.items()}
        self.lines = {name: self._fine_lines(name, found) for name, found in self.sets.items()}
        self.axes = tuple(map(self._nodes, problem.output_axes))
        self.points = grids.flatten(self.axes)
        self.inside = np.ones(len(self.points), bool)
        if getattr(problem, "mask", None) is not None:
            self.inside = problem.inside(*self.points.T[:2])

    def _nodes(self, axis):
        """One random point in each of some even cells, and for the sup norm the ends too."""
        count = POINTS[len(self.problem.output_axes)]
        if self.model.budget.norm == "l1":
            return axis.low + axis.length * (np.arange(8 * count) + self.rng.random()) / (8 * count)
        inner = axis.low + axis.length * (np.arange(count) + self.rng.random(count)) / count
        return np.r_[axis.low, inner, axis.high]

    def _fine_lines(self, name, found):
        if found.interpolant:
            return found.lines
        planar = self.problem.dimension > 1 and not isinstance(self.problem, bw.Burgers)
        most = (48, 12)[len(found.lines) > 1] if planar else (512, 48)[len(found.lines) > 1]
        lines = []
        for line in found.lines:
            cells = len(line.nodes) - (not line.periodic and not line.level)
            # A broken line keeps to a curvature only if it has a node at each sensor.
            if found.curvature < math.inf and not line.level:
                cells *= int(np.clip(2 * most // cells, 1, 6))
            else:
                cells = min(4 * cells, most)
            kind = "linear" if found.slope < math.inf else "constant"
            count = cells + (kind == "linear" and not line.periodic)
            lines.append(Line.even(count, line.low, line.high, line.periodic, kind))
        return tuple(lines)

    def run(self, population, generations):
        first = {
            name: [
                self._start(name, k if order == 0 else self.rng.integers(99))
                for k in range(population)
            ]
            for order, name in enumerate(self.sets)
        }
        values = {name: self._admitted(name, np.array(x)) for name, x in first.items()}
        errors = self._errors(values, 0)[0]
        for _ in range(generations):
            parents = np.resize(np.argsort(-errors)[:SURVIVORS], population // 2)
            children = {
                name: self._admitted(name, np.array([self._changed(name, x[k]) for k in parents]))
                for name, x in values.items()
            }
            errors = np.r_[errors, self._errors(children, 0)[0]]
            values = {name: np.r_[x, children[name]] for name, x in values.items()}
        return self._verdict({k: x[np.argsort(-errors)[:SURVIVORS]] for k, x in values.items()})

    def _verdict(self, values):
        before = self._errors(values, 0)[1]
        for level in range(1, FINEST_LEVEL + 1):
            errors, truth = self._errors(values, level)
            k, doubts, before = np.argmax(errors), self._norm(truth - before), truth
            if doubts.max() < abs(self.model.budget.total - errors[k]) / 4:
                break
        readings = {name: self._read(name, x[k : k + 1])[0].tolist() for name, x in values.items()}
        return Worst(float(errors[k]), float(doubts[k]), readings)

    def _errors(self, values, level):
        readings = {name: self._read(name, x) for name, x in values.items()}
        try:
            predicted = self.model.predict(readings, self.points[self.inside])
        except bw.BranchworkError as error:
            raise Unanswered(str(error)) from error
        truth = budget_truth.solutions(self.problem, self.lines, values, self.axes, level)
        truth = truth.reshape(len(truth), len(self.points), -1)[:, self.inside]
        return self._norm(predicted.reshape(truth.shape) - truth), truth

    def _norm(self, differences):
        sizes = abs(differences).reshape(len(differences), -1)
        if self.model.budget.norm == "l1":
            return sizes.mean(axis=1) * math.prod(x.length for x in self.problem.output_axes)
        return sizes.max(axis=1)

    def _read(self, name, values):
        """What the sensors read: point values, means over cells, or means over balls."""
        found = self.sets[name]
        pairs = () if found.interpolant else zip(self.lines[name], found.lines, strict=True)
        for axis, (fine, line) in enumerate(pairs, 1):
            if line.kind == "average":
                matrix = fine.integrals(line.breaks) / np.diff(line.breaks)[:, None]
            else:
                ball = np.linspace(-1, 1, 9)[1::2] * found.radius
                ends = (-np.inf, np.inf) if line.periodic else (line.low, line.high)
                low, high = (np.clip(line.nodes + x * found.radius, *ends) for x in (-1, 1))
                shares = (ball / (found.radius or 1) + 1) / 2
                matrix = sum(fine.matrix(low + s * (high - low)) for s in shares) / len(shares)
            values = along(matrix, values, axis)
        return values

    def _unit_grid(self, name):
        return np.ix_(*((line.nodes - line.low) / line.length for line in self.lines[name]))

    def _start(self, name, k):
        """A constant, a step, a cell, a wave that may alias, or noise, between the bounds."""
        found, rng, grid = self.sets[name], self.rng, self._unit_grid(name)
        shape = np.broadcast_shapes(*map(np.shape, grid))
        kind = k % 8 if grid else 2
        if k < 2:
            unit = float(k)
        elif kind == 2:
            unit = abs(rng.integers(2) - 10 ** rng.uniform(-4, 0)) if rng.random() < 0.7 else 0.5
            unit += rng.normal() * 0.01 * (unit == 0.5)
        elif kind in (3, 0):
            unit = rng.choice([-1, 1]) * (grid[rng.integers(len(grid))] - rng.random()) > 0
        elif kind == 4:
            unit = self._patch(name) ^ (rng.random() < 0.5)
        elif kind in (5, 6):
            counts = [n for n in self.model.details.values() if isinstance(n, int) and n < 200]
            periods = rng.choice([*counts, *found.shape]) if kind == 5 else rng.uniform(0.5, 4)
            unit = math.prod(np.sin(2 * np.pi * (periods * x + rng.random())) for x in grid) > 0
        else:
            unit = rng.random(shape) < 0.5
        return found.low + (found.high - found.low) * np.broadcast_to(unit, shape)

    def _patch(self, name):
        """A random box of nodes, as small as one node, and often at an end."""
        inside = np.True_
        for x in self._unit_grid(name):
            centre = self.rng.choice([x.min(), x.max(), *self.rng.choice(x.ravel(), 3)])
            inside = inside & (abs(x - centre) <= 0.4 * self.rng.random() ** 2)
        return inside

    def _changed(self, name, values):
        found, rng = self.sets[name], self.rng
        end, kind = rng.choice([found.low, found.high]), rng.integers(6)
        if kind == 0 or not values.ndim:
            return end + (values - end) * rng.lognormal(0, 0.7)
        if kind == 1:
            axis = rng.integers(values.ndim)
            return np.roll(values, round(rng.normal() * (1 + values.shape[axis] / 20)), axis)
        if kind == 2:
            return np.where(values > rng.uniform(values.min(), values.max()), found.high, found.low)
        return np.where(self._patch(name), end, values)

    def _admitted(self, name, values):
        """(n, ...) values, limited in slope and then blurred, until the guard would take them."""
        found = replace(self.sets[name], lines=self.lines[name], interpolant=True)
        found = replace(found, curvature=self.problem.inputs[name].curvature or math.inf)
        values = values.clip(found.low, found.high)
        if isinstance(self.problem, bw.Burgers) and self.problem.dimension == 2:
            row = values.take([0], axis=2 if name.endswith("x") else 1)
            values = np.broadcast_to(row, values.shape)
        for axis, line in enumerate(found.lines, 1):
            moved = _limited(found, line, np.moveaxis(values, axis, -1))
            values = np.moveaxis(moved, -1, axis)
        return found.pulled_in(values)


def _limited(found, line, values):
    """Along the last axis: the mean of the two Lipschitz envelopes, and then running means."""
    x, count = line.nodes, len(line.nodes)
    for end, value in found.pinned.items():
        values = np.where(abs(x - x[end]) < line.length / 8, value, values)
    if found.slope < math.inf:
        turns = np.arange(-1, 2) if line.periodic else np.zeros(1)
        rise = found.slope * (x + line.length * turns[:, None]).ravel()

        def below(v):
            v = np.minimum.accumulate(np.tile(v, len(turns)) - rise, -1) + rise
            v = np.minimum.accumulate((v + rise)[..., ::-1], -1)[..., ::-1] - rise
            return v[..., count * (len(turns) // 2) :][..., :count]

        values = (below(values) - below(-values)) / 2
    values, mode = values.copy(), "wrap" if line.periodic else "nearest"
    for sample in values if found.curvature < math.inf and count > 2 else ():
        rough, width = sample.copy(), 1
        limit = 1.01 * found.curvature * line.least_step**2
        while abs(np.diff(sample, 2)).max() > limit and (width := math.ceil(1.3 * width)) < count:
            sample[...] = uniform_filter1d(rough, width, mode=mode)
    return values
