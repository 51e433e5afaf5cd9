"""A task as the implicit branch sees it: a scheme for each sample, and its inputs at the nodes."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.circuits.ops.grid_solve import MOST_STEPS
from branchwork.numerics.arrays import Array
from branchwork.numerics.resampling import resampling
from branchwork.train.branches.implicit.descent import MOST_RIGIDITY, Sample, Weights
from branchwork.train.branches.implicit.elastic import EDGE_GEOMETRY, ElasticBody
from branchwork.train.branches.implicit.equation import (
    ANISOTROPY,
    CORRECTION,
    DIRECT,
    ELASTIC,
    PLACED,
    POSITION,
    QUADRATIC,
    STRONG,
    TRANSPORT,
    Form,
    LearnedEquation,
    NodalInputs,
)
from branchwork.train.branches.implicit.grid import GridScheme
from branchwork.train.branches.implicit.mesh import GEOMETRY, MeshScheme
from branchwork.train.branches.implicit.placement import PLACING_ROWS, Bump, KnownLoads
from branchwork.train.branches.implicit.regression import (
    ISOTROPIC,
    RESOLVED,
    WeakForm,
    conditions,
)
from branchwork.train.branches.implicit.scheme import Scheme
from branchwork.train.mesh_domain import MeshGeometry
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import Task
from branchwork.train.trunks import on_axes

MOST_SCALARS = 8  # An input with no more readings than this is that many scalars.
UNDERSHOOT = 0.2  # A projected norm may fall below 0, by this share of its typical size.
OFFSET = 5.0  # A mean of so many deviations, as of a temperature in kelvin, is taken off an output.
FLOATING = 2e-3  # An output whose mean is always below this share of its size has no fixed level.
CLEAR = 0.15  # A regression that leaves no more than this share has found the equation.
MOST_FACTORISED = {1: 2**20, 2: 2**18, 3: 2**14}  # nodes whose LU takes about a second
WIDTH = 8  # hidden units of the correction


def is_field(task: Task, index: int) -> bool:
    """Say whether an input varies over the domain, or else counts as scalars."""
    if isinstance(task, MeshTask):
        return task.nodal[index]
    return bool(task.inputs[index].shape[1] > MOST_SCALARS)


@dataclass(frozen=True, eq=False)
class NetworkConstants:
    """The constants of the network that are read from the data.

    Attributes:
        inputs: Each input's moments, a floor (0 unless it is positive), and the moments of its log.
        offsets: Each output is its offset plus its spread times the solution.
        spreads: They are 1 where the offset is 0.
        floating: For each output channel, whether its mean over the domain is 0.
        norms: For each, whether it may be a norm, being positive and no component of a vector.
        units: For each, the scale of its vector's largest component over its own.
    """

    inputs: list[Any]
    offsets: Array
    spreads: Array
    floating: list[bool]
    norms: list[bool]
    units: Array


@dataclass(frozen=True, eq=False)
class Setting:
    """Turns the wires of one sample, with a batch axis of 1, into its `LearnedEquation`."""

    task: Task

    def network(self, form: Form, tolerance: float, steps: int = MOST_STEPS) -> eager.Batched:
        """Return the map to (1, nodes, c) outputs. `GridScheme` explains the last two arguments."""

        def branch(*wires: Wire) -> Wire:
            scheme, inputs = self._opened(wires, form, tolerance, steps)
            width, bumps = self.task.sized(WIDTH), self.placed[0] if PLACED in form else {}
            equation = LearnedEquation(form, scheme, inputs, width, self.task.seed, bumps)
            known = self._statistics
            if ELASTIC in form and isinstance(scheme, MeshScheme):
                return ElasticBody(equation, scheme).outputs(known.norms, known.units)[None]
            found = equation.solution(self.task.channels)[None]
            return found * known.spreads + known.offsets if known.offsets.any() else found

        return branch

    def samples(self, task: Task, rows: Array, terms: Collection[str] = ()) -> list[Sample]:
        """Return some rows as the descent takes them, in single precision."""
        found, geometry, spreads = [], self.geometry_of(terms), self._statistics.spreads
        for row in rows:
            truth, inputs = task.truth[row], task.arguments(np.array([row]), geometry)
            known = ~np.isnan(truth)
            factors = known / (spreads * task.norms[row] * math.sqrt(max(known.sum(), 1)))
            *inputs, truth, factors = (x.astype(np.float32) for x in (*inputs, truth, factors))
            found.append(([x[0] for x in inputs], np.nan_to_num(truth), factors))
        return found

    def start(self, task: Task, rows: Array) -> tuple[list[str], Weights]:
        """Return the first terms and weights, as regression on some rows finds them."""
        (features, parts), weights = self._features(task, rows), Weights()
        weak, values = self.weak_forms(task, rows), self._solutions(task, rows)
        terms = [DIRECT] * (self._inside is not None)
        robin = np.zeros(parts.shape[1])
        if task.on_mesh:
            transport = any(
                max(x.left(), RESOLVED) < min(x.left(transport=False) / 2, CLEAR) for x in weak
            )
        else:
            transport = not parts.size or any(x.needs_transport for x in weak)
            terms += [POSITION] * any(x.needs_position for x in weak)
            outer = GridScheme(task.domain, None).robin
            robin[: len(outer)] = outer
        for k, form in enumerate(weak):
            fluxes = None if task.on_mesh else np.array(list(map(self._grid.loads, values[k])))
            found = conditions(features, parts, values[k], robin, fluxes)
            if not task.on_mesh or (transport and form.left() < CLEAR):
                found |= form.weights(transport)
                if task.on_mesh and form.needs_tensor(ISOTROPIC):  # It moves the resonances.
                    terms, found = [ANISOTROPY], found | form.tensor()
            weights |= {f"channel {k}/{name}": x for name, x in found.items()}
        return [TRANSPORT] * transport + terms, weights

    def plausible(self, rows: Array) -> bool:
        """Say whether regression finds an elliptic equation: a linear one, or clearly another."""
        if any(x.plausible for x in self.weak_forms(self.task, rows)):
            return True
        others = self.weak_forms(self.task, rows, nonlinear=True)
        others += self.weak_forms(self.task, rows, exponents=True)
        return any(x.left() < CLEAR for x in others) or bool(self.placed[0])

    @cached_property
    def placed(self) -> tuple[dict[str, list[Bump]], Weights]:
        """The sources that scalars place in each channel, if any, and the boundary's start."""
        task, rows = self.task, self.task.split.training[: PLACING_ROWS[1]]
        bumps, weights = dict[str, list[Bump]](), Weights()
        if all(is_field(task, k) for k in range(len(task.fields))):
            return bumps, weights

        def described(*wires: Wire) -> list[Wire]:
            scheme, inputs = self._opened(wires, Form())
            equation = LearnedEquation(Form(), scheme, inputs, 0, 0)
            nodal = [x * equation.ones for x in (scheme.places, scheme.weights)]
            return [x[None] for x in (*nodal, *(x[:, 0] for x in equation.scalars))]

        places, volumes, plain, logs = eager.run(described, task.arguments(rows, self.geometry))
        (features, parts), sides = self._features(task, rows), np.ones((places.shape[1], 1))
        regions, fields = np.hstack([volumes, parts]), features.shape[1] - plain.shape[1]
        if not task.on_mesh:
            sides = np.array([[x.length] for x in task.domain.lines])
        for k, values in enumerate(self._solutions(task, rows)):
            found = conditions(features, parts, values, np.zeros(parts.shape[1]))
            x = np.array(list(map(self._derivatives, rows, values)))
            known = KnownLoads(places, sides / sides.max(), regions, x[:, 1:], x[:, 0], plain, logs)
            own, robin, velocity = known.placed(found["rigidity"][:, 0] == 1)
            if velocity is not None:
                found["velocity/one"] = velocity[:, :1] / STRONG
                found["velocity/inputs"] = np.pad(velocity[:, 1:], [(0, 0), (fields, 0)]) / STRONG
            found["transfer/inputs"] = np.zeros_like(found["boundary/inputs"])
            for part, (transfer, level) in robin.items():
                rigidity = min(1 / (1 + np.exp(-transfer[0])), MOST_RIGIDITY)
                found["rigidity"][part], found["boundary/one"][part] = rigidity, rigidity * level
                found["transfer/inputs"][part, fields:] = transfer[1:]
            for bump in (x for x in own if x.part is not None):
                bump.first["gain"][0, 0] += np.log(1 - found["rigidity"][bump.part, 0])
            bumps |= {f"channel {k}": own} if own else {}
            weights |= {f"channel {k}/{name}": x for name, x in found.items()}
        return bumps, weights

    def _derivatives(self, row: int, values: Array) -> Array:
        """One run's stiffness matrix of −Δ times (nodes,) values, the values, and their slopes."""
        if not self.geometry:
            grid, scheme = self.task.domain, self._grid
            lines = [x.nodes / scheme.length for x in grid.lines]
            slopes = np.reshape(np.gradient(values.reshape(grid.shape), *lines), (len(lines), -1))
            return np.vstack([scheme.loads(values), values, slopes])
        mesh, length = self.geometry.elements[row], self.geometry.length
        fluxes = np.einsum("ckd,ck,c->dc", mesh.gradients, values[mesh.cells], mesh.volumes)
        shares = np.einsum("ckd,dc->ck", mesh.gradients, fluxes) * length ** (2 - mesh.dimension)
        loads, volumes, *sums = (
            np.bincount(mesh.cells.ravel(), (x + 0 * shares).ravel(), len(values))
            for x in (shares, mesh.volumes[:, None], *fluxes[..., None])
        )
        return np.vstack([loads, values, length * np.array(sums) / np.maximum(volumes, 1e-300)])

    def weak_forms(
        self, task: Task, rows: Array, nonlinear: bool = False, exponents: bool = False
    ) -> list[WeakForm]:
        """Return each channel's weak form. If `nonlinear`, the outputs are features too.

        `WeakForm.on_grid` explains `exponents`.
        """
        features, values = self._features(task, rows)[0], self._solutions(task, rows)
        if nonlinear:
            own = np.concatenate([values, values**2]).swapaxes(0, 1)
            features = np.concatenate([features, own - own.mean((0, 2), keepdims=True)], 1)
        if self.geometry:
            meshes, length = [self.geometry.elements[k] for k in rows], self.geometry.length
            return [WeakForm.on_meshes(meshes, length, features, x) for x in values]
        return [WeakForm.on_grid(task.domain, features, x, task.inside, exponents) for x in values]

    def _solutions(self, task: Task, rows: Array) -> Array:
        """The (channels, n, nodes) outputs, as the equation should give them."""
        known = self._statistics
        return ((task.values[rows] - known.offsets) / known.spreads).transpose(2, 0, 1)

    def _features(self, task: Task, rows: Array) -> tuple[Array, Array]:
        """The (n, k, nodes) constant and plain inputs, and the parts' (n, parts, nodes) weights."""

        def features(*wires: Wire) -> Wire:
            scheme, inputs = self._opened(wires, Form())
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

    def geometry_of(self, terms: Collection[str]) -> MeshGeometry | None:
        """Return `geometry`, with the edges too if the elements are quadratic."""
        if QUADRATIC in terms and isinstance(self.task, MeshTask):
            return self.task.geometry(*GEOMETRY, *EDGE_GEOMETRY)
        return self.geometry

    @property
    def units(self) -> Array:
        """`NetworkConstants.units`."""
        return self._statistics.units

    @property
    def factorisable(self) -> bool:
        """Whether the nodes are few enough for sparse LU to be quick."""
        return bool(self.task.truth.shape[1] <= MOST_FACTORISED[self.task.domain.dimension])

    @cached_property
    def _grid(self) -> GridScheme:
        return GridScheme(self.task.domain, None, self._inside)

    @property
    def _inside(self) -> Array | None:
        return None if self.task.on_mesh or self.task.inside.all() else self.task.inside

    @cached_property
    def usual_parts(self) -> Array:
        """The mean size of each part of the boundary."""
        if not self.geometry:
            return np.ones(len(self.task.domain.boundaries) + (self._inside is not None))
        return np.asarray(
            np.mean([self.geometry.of(k).part_weights[0].sum(1) for k in self.task.probe], 0)
        )

    def _opened(
        self, wires: tuple[Wire, ...], form: Form, tolerance: float = 0.0, steps: int = MOST_STEPS
    ) -> tuple[Scheme, NodalInputs]:
        task, totals = self.task, None
        if isinstance(task, MeshTask) and (geometry := self.geometry_of(form)):
            domain, cellwise = geometry.opened(*wires)[0], any(task.meshing.fields.values())
            scheme: Scheme = MeshScheme(
                domain, geometry.centre, CORRECTION in form, cellwise, task.output.on_cells
            )
            if task.own_meshes:
                sizes, usual = domain.part_weights[0].sum(-1), self.usual_parts
                totals = usual / rec.maximum(sizes, 1e-3 * usual.max()) - 1
        else:
            scheme = GridScheme(
                task.domain, None if DIRECT in form else tolerance, self._inside, steps
            )
        order = sorted(range(len(task.fields)), key=lambda k: not is_field(task, k))
        plain, logs, fields = [], [], []
        for k in order:
            x = self._at_nodes(k, wires[k]) if is_field(task, k) else wires[k].reshape(-1, 1)
            shape = x.shape[0], *scheme.weights.shape
            (mean, size), floor, (log_mean, log_size) = self._statistics.inputs[k]
            plain.append(rec.broadcast_to((x - mean) / size, shape))
            logged = (rec.log(rec.maximum(x, floor)) - log_mean) / log_size
            logs.append(rec.broadcast_to(logged, shape) if floor.all() else plain[-1])
            fields += logs[-1:] * is_field(task, k)
        joined = [rec.concatenate(x) if x else None for x in (plain, logs, fields)]
        return scheme, NodalInputs(
            joined[0], joined[1], joined[2], totals, self._statistics.floating
        )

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
    def _statistics(self) -> NetworkConstants:
        task, found = self.task, []
        for k, readings in enumerate(self.task.inputs[: len(self.task.fields)]):
            x = readings[self.task.probe]
            x = (x.reshape(-1, x.shape[-1]) if is_field(self.task, k) else x.reshape(len(x), -1)).T
            floor = np.maximum(x.min(1, keepdims=True), 0) * 1e-3
            found.append((_moments(x), floor, _moments(np.log(x) if floor.all() else x)))
        values = task.values[task.probe]
        mean, spread = (
            values.mean((0, 1)),
            values.std((0, 1)) + 1e-5,
        )  # Single precision ends there.
        far = abs(mean) > OFFSET * spread
        if self.geometry:
            weights = np.array(
                [
                    np.pad(x, (0, values.shape[1] - len(x)))
                    for x in (self.geometry.elements[k].weights for k in task.probe)
                ]
            )
        else:
            weights = np.tile(task.domain.weights * task.inside, (len(values), 1))
        levels = np.einsum("nq,nqc->nc", weights, values) / weights.sum(1, keepdims=True)
        counts = [x.components for x in task.data.output_fields.values()]
        norms = (np.repeat(counts, counts) == 1) & (values.min((0, 1)) > -UNDERSHOOT)
        units = np.hstack([x.max() / x for x in np.split(task.scales, np.cumsum(counts)[:-1])])
        floating = (abs(levels).max(0) < FLOATING).tolist()
        return NetworkConstants(
            found, far * mean, np.where(far, spread, 1), floating, norms.tolist(), units
        )


def _moments(x: Array) -> tuple[Array, Array]:
    mean, size = x.mean(1, keepdims=True), x.std(1, keepdims=True)
    return mean, np.where(size > 1e-9 * np.abs(mean), size, np.abs(mean) + (mean == 0))
