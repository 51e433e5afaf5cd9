"""A task as the implicit branch sees it: a scheme for each sample, and its inputs at the nodes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire, wire
from branchwork.numerics.arrays import Array
from branchwork.numerics.resampling import resampling
from branchwork.train.branches.implicit.descent import MOST_RIGIDITY, Sample, Weights
from branchwork.train.branches.implicit.equation import CORRECTION, FIRST_RIGIDITY, Form, LearnedEquation, NodalInputs
from branchwork.train.branches.implicit.grid import GridScheme
from branchwork.train.branches.implicit.scheme import Scheme
from branchwork.train.prepare.task import Task
from branchwork.train.trunks import on_axes

MOST_SCALARS = 8  # An input with no more readings than this is that many scalars.
WIDTH = 8  # hidden units of the correction
HELD = 2e-3  # A part whose values the inputs explain to this relative error is Dirichlet.


def is_field(task: Task, index: int) -> bool:
    """Say whether an input varies over the domain, or else counts as scalars."""
    return task.inputs[index].shape[1] > MOST_SCALARS


@dataclass(frozen=True, eq=False)
class Setting:
    """Turns the wires of one sample, with a batch axis of 1, into its `LearnedEquation`."""

    task: Task

    def network(self, form: Form, tolerance: float) -> eager.Batched:
        """Return the map to (1, nodes, c) outputs. Iterative solves end at this relative error."""

        def branch(*wires: Wire) -> Wire:
            scheme, inputs = self._opened(wires, form, tolerance)
            equation = LearnedEquation(form, scheme, inputs, self.task.sized(WIDTH), self.task.seed)
            return equation.solution(self.task.channels)[None]

        return branch

    def arguments(self, task: Task, rows: Array) -> list[Array]:
        """Return the arrays that `network` takes, for some rows."""
        return [x[rows] for x in task.inputs]

    def samples(self, task: Task, rows: Array) -> list[Sample]:
        """Return some rows as the descent takes them, in single precision."""
        found = []
        for row in rows:
            truth, inputs = task.truth[row], self.arguments(task, np.array([row]))
            known = ~np.isnan(truth)
            factors = known / (task.norms[row] * math.sqrt(max(known.sum(), 1)))
            *inputs, truth, factors = (x.astype(np.float32) for x in (*inputs, truth, factors))
            found.append(([x[0] for x in inputs], np.nan_to_num(truth), factors))
        return found

    def start(self, task: Task, rows: Array) -> Weights:
        """Return first conditions, by regression of the outputs on each part on the inputs there."""

        def features(*wires: Wire) -> tuple[Wire, Wire]:
            scheme, inputs = self._opened(wires, Form(), 0.0)
            ones = rec.broadcast_to(1.0, (1, *scheme.weights.shape))
            plain = [] if inputs.plain is None else [inputs.plain]
            return rec.concatenate([ones, *plain]).transpose()[None], wire(scheme.parts)[None]

        if not len(robin := self._robin):
            return {}
        known, parts = eager.run(features, self.arguments(task, rows))
        on, weights = parts > 0, {}
        alone = on & (on.sum(1, keepdims=True) == 1)  # A corner may obey the other part.
        for channel, values in enumerate(np.moveaxis(task.values[rows], -1, 0)):
            rigidity = np.clip(robin / (1 + robin), FIRST_RIGIDITY, MOST_RIGIDITY)
            data = np.zeros((len(robin), known.shape[-1]))
            for part, nodes in enumerate(np.moveaxis(alone, 1, 0)):
                fitted = np.linalg.lstsq(known[nodes], values[nodes])[0]
                if nodes.any() and np.std(known[nodes] @ fitted - values[nodes]) < HELD:
                    rigidity[part], data[part] = 1, fitted
            name = f"channel {channel}"
            weights |= {f"{name}/rigidity": rigidity[:, None], f"{name}/boundary/one": data[:, :1]}
            weights[f"{name}/boundary/inputs"] = data[:, 1:]
        return weights

    @cached_property
    def _robin(self) -> Array:
        return GridScheme(self.task.domain, 0.0).robin

    def _opened(self, wires: tuple[Wire, ...], form: Form, tolerance: float) -> tuple[Scheme, NodalInputs]:
        task, totals = self.task, None
        scheme = GridScheme(task.domain, tolerance)
        order = sorted(range(len(task.inputs)), key=lambda k: not is_field(task, k))
        plain, logs, fields = [], [], []
        for k in order:
            x = self._at_nodes(k, wires[k]) if is_field(task, k) else wires[k].reshape(-1, 1)
            shape = x.shape[0], *scheme.weights.shape
            (mean, size), floor, (log_mean, log_size) = self._statistics[k]
            plain.append(rec.broadcast_to((x - mean) / size, shape))
            logged = (rec.log(rec.maximum(x, floor)) - log_mean) / log_size
            logs.append(rec.broadcast_to(logged, shape) if floor.all() else plain[-1])
            fields += logs[-1:] * is_field(task, k)
        joined = (rec.concatenate(x) if x else None for x in (plain, logs, fields))
        return scheme, NodalInputs(*joined, totals)

    def _at_nodes(self, index: int, readings: Wire) -> Wire:
        """An input's (1, m, c) readings as (c, nodes). It is level along the axes that it lacks."""
        placement, grid = self.task.placements[index], self.task.domain
        assert placement
        pairs = list(zip(placement.lines, (grid.lines[k] for k in placement.axes), strict=True))
        x = on_axes([resampling(*pair) for pair in pairs], readings)
        x = x.reshape(*(grid.shape[k] for k in placement.axes), -1)
        x = x.transpose(x.ndim - 1, *np.argsort(placement.axes).tolist())
        x = x.reshape(-1, *(n if k in placement.axes else 1 for k, n in enumerate(grid.shape)))
        return rec.broadcast_to(x, (x.shape[0], *grid.shape)).reshape(x.shape[0], -1)

    @cached_property
    def _statistics(self) -> list[Any]:
        """For each input its moments, a floor that is 0 unless it is positive, and its logarithm's."""
        found = []
        for k, readings in enumerate(self.task.inputs):
            x = readings[self.task.probe]
            x = (x.reshape(-1, x.shape[-1]) if is_field(self.task, k) else x.reshape(len(x), -1)).T
            floor = np.maximum(x.min(1, keepdims=True), 0) * 1e-3
            found.append((_moments(x), floor, _moments(np.log(x) if floor.all() else x)))
        return found


def _moments(x: Array) -> tuple[Array, Array]:
    mean, size = x.mean(1, keepdims=True), x.std(1, keepdims=True)
    return mean, np.where(size > 1e-9 * np.abs(mean), size, np.abs(mean) + (mean == 0))
