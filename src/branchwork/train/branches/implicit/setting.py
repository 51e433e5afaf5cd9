"""A task as the implicit branch sees it: a scheme for each sample, and its inputs at the nodes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array
from branchwork.numerics.resampling import resampling
from branchwork.train.branches.implicit import elastic
from branchwork.train.branches.implicit.descent import Sample, Weights
from branchwork.train.branches.implicit.equation import (
    CORRECTION,
    ELASTIC,
    POSITION,
    TRANSPORT,
    Form,
    LearnedEquation,
    NodalInputs,
)
from branchwork.train.branches.implicit.grid import GridScheme
from branchwork.train.branches.implicit.mesh import GEOMETRY, MeshScheme
from branchwork.train.branches.implicit.regression import WeakForm, conditions
from branchwork.train.branches.implicit.scheme import Scheme
from branchwork.train.mesh_domain import MeshGeometry
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import Task
from branchwork.train.trunks import on_axes

MOST_SCALARS = 8  # An input with no more readings than this is that many scalars.
UNDERSHOOT = 0.2  # A projected norm may fall below 0, by this share of its typical size.
WIDTH = 8  # hidden units of the correction


def is_field(task: Task, index: int) -> bool:
    """Say whether an input varies over the domain, or else counts as scalars."""
    if isinstance(task, MeshTask):
        return task.nodal[index]
    return bool(task.inputs[index].shape[1] > MOST_SCALARS)


@dataclass(frozen=True, eq=False)
class Setting:
    """Turns the wires of one sample, with a batch axis of 1, into its `LearnedEquation`."""

    task: Task

    def network(self, form: Form, tolerance: float) -> eager.Batched:
        """Return the map to (1, nodes, c) outputs. Iterative solves end at this relative error."""

        def branch(*wires: Wire) -> Wire:
            scheme, inputs = self._opened(wires, form, tolerance)
            equation = LearnedEquation(form, scheme, inputs, self.task.sized(WIDTH), self.task.seed)
            if ELASTIC in form and isinstance(scheme, MeshScheme):
                positive = self.task.values[self.task.probe].min(axis=(0, 1)) > -UNDERSHOOT
                return elastic.outputs(equation, scheme, positive)[None]
            return equation.solution(self.task.channels)[None]

        return branch

    def samples(self, task: Task, rows: Array) -> list[Sample]:
        """Return some rows as the descent takes them, in single precision."""
        found = []
        for row in rows:
            truth, inputs = task.truth[row], task.arguments(np.array([row]), self.geometry)
            known = ~np.isnan(truth)
            factors = known / (task.norms[row] * math.sqrt(max(known.sum(), 1)))
            *inputs, truth, factors = (x.astype(np.float32) for x in (*inputs, truth, factors))
            found.append(([x[0] for x in inputs], np.nan_to_num(truth), factors))
        return found

    def start(self, task: Task, rows: Array) -> tuple[list[str], Weights]:
        """Return the first terms and weights, as regression on some rows finds them."""
        (features, parts), weights = self._features(task, rows), Weights()
        weak = self.weak_forms(task, rows)
        transport = not parts.size or any(
            x.needs_transport for x in weak
        )  # A torus needs a reaction.
        robin = np.zeros(parts.shape[1]) if task.on_mesh else GridScheme(task.domain, 0.0).robin
        for k in range(task.channels):
            found = conditions(features, parts, task.values[rows, :, k], robin)
            found |= weak[k].weights(transport) if weak else {}
            weights |= {f"channel {k}/{name}": x for name, x in found.items()}
        return [TRANSPORT] * transport + [POSITION] * any(x.needs_position for x in weak), weights

    def weak_forms(self, task: Task, rows: Array) -> list[WeakForm]:
        """Return each channel's weak form on a grid."""
        if task.on_mesh:
            return []
        features, values = self._features(task, rows)[0], task.values[rows].transpose(2, 0, 1)
        return [WeakForm(task.domain, features, x) for x in values]

    def _features(self, task: Task, rows: Array) -> tuple[Array, Array]:
        """The (n, k, nodes) constant and plain inputs, and the parts' (n, parts, nodes) weights."""

        def features(*wires: Wire) -> Wire:
            scheme, inputs = self._opened(wires, Form(), 0.0)
            plain = [] if inputs.plain is None else [inputs.plain]
            ones = rec.broadcast_to(1.0, (1, *scheme.weights.shape))
            return rec.concatenate([scheme.parts, ones, *plain])[None]

        (found,) = eager.run(features, task.arguments(rows, self.geometry))
        count = len(self.usual_parts)
        return found[:, count:], found[:, :count]

    @cached_property
    def geometry(self) -> MeshGeometry | None:
        """The arrays of each sample's mesh that `network` takes after the inputs."""
        return self.task.geometry(*GEOMETRY) if isinstance(self.task, MeshTask) else None

    @cached_property
    def usual_parts(self) -> Array:
        """The mean size of each part of the boundary."""
        if not self.geometry:
            return np.ones(len(self.task.domain.boundaries))
        return np.asarray(
            np.mean([self.geometry.of(k).part_weights[0].sum(1) for k in self.task.probe], 0)
        )

    def _opened(
        self, wires: tuple[Wire, ...], form: Form, tolerance: float
    ) -> tuple[Scheme, NodalInputs]:
        task, totals = self.task, None
        if self.geometry:
            domain = self.geometry.opened(*wires)[0]
            scheme: Scheme = MeshScheme(domain, self.geometry.centre, CORRECTION in form)
            if task.own_meshes:
                sizes, usual = domain.part_weights[0].sum(-1), self.usual_parts
                totals = usual / rec.maximum(sizes, 1e-3 * usual.max()) - 1
        else:
            scheme = GridScheme(task.domain, tolerance)
        order = sorted(range(len(task.fields)), key=lambda k: not is_field(task, k))
        plain, logs, fields = [], [], []
        for k in order:
            x = self._at_nodes(k, wires[k]) if is_field(task, k) else wires[k].reshape(-1, 1)
            shape = x.shape[0], *scheme.weights.shape
            (mean, size), floor, (log_mean, log_size) = self._statistics[k]
            plain.append(rec.broadcast_to((x - mean) / size, shape))
            logged = (rec.log(rec.maximum(x, floor)) - log_mean) / log_size
            logs.append(rec.broadcast_to(logged, shape) if floor.all() else plain[-1])
            fields += logs[-1:] * is_field(task, k)
        joined = [rec.concatenate(x) if x else None for x in (plain, logs, fields)]
        return scheme, NodalInputs(*[*joined, totals])

    def _at_nodes(self, index: int, readings: Wire) -> Wire:
        """An input's (1, m, c) readings as (c, nodes). It is level along the axes that it lacks."""
        if self.task.on_mesh:
            return readings[0].transpose()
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
        """Each input's moments, a floor (0 unless it is positive), and its logarithm's moments."""
        found = []
        for k, readings in enumerate(self.task.inputs[: len(self.task.fields)]):
            x = readings[self.task.probe]
            x = (x.reshape(-1, x.shape[-1]) if is_field(self.task, k) else x.reshape(len(x), -1)).T
            floor = np.maximum(x.min(1, keepdims=True), 0) * 1e-3
            found.append((_moments(x), floor, _moments(np.log(x) if floor.all() else x)))
        return found


def _moments(x: Array) -> tuple[Array, Array]:
    mean, size = x.mean(1, keepdims=True), x.std(1, keepdims=True)
    return mean, np.where(size > 1e-9 * np.abs(mean), size, np.abs(mean) + (mean == 0))
