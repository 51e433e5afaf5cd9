"""A data set made ready for fitting: scaled, split, and with its domain worked out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from typing import Any, TypeVar

import numpy as np

from branchwork.data import ragged
from branchwork.data.dataset import Dataset
from branchwork.data.field import Field, grid_order
from branchwork.model.meshes.drift import Drift
from branchwork.model.scoring import metric
from branchwork.model.trunks.nodal import interpolated
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.patches import Patches
from branchwork.numerics.principal import principal_axes
from branchwork.numerics.scattered import cubic_radial, radial_coefficients
from branchwork.train.domain import GridDomain
from branchwork.train.mesh_domain import MeshGeometry
from branchwork.train.prepare import geometry, masks
from branchwork.train.prepare.components import Components
from branchwork.train.prepare.geometry import Placement
from branchwork.train.prepare.split import Split

PROBED_VALUES = 2**21  # of the samples from which the domain is read
MOST_MODES = 512  # of the POD; the cost of a direct solve grows with them
MOST_UNLABELLED = 4  # components of a vector input that came without its sensors
MOST_CENTRES, MOST_OWN_CENTRES = 3000, 256  # scattered points that an interpolant passes through
PLENTY = 12  # samples for each direction of the inputs, beyond which more seldom help

T = TypeVar("T")


def shared(method: Callable[[Any], T]) -> cached_property[T]:
    """A cached property that a task made by `with_split` takes from its origin."""

    @wraps(method)
    def value(task: Task) -> Any:
        return method(task) if task.origin is None else getattr(task.origin, method.__name__)

    return cached_property(value)


@dataclass(frozen=True, eq=False)
class Task:
    """The samples as every branch sees them. A task never changes: its properties are derived.

    There are n samples, with m sensors for an input and q output points. Outputs of all names and
    components are the c channels of one array, and each is divided by its typical size, so that
    units do not matter. A branch learns from the rows `split.training` alone.

    Attributes:
        data: The samples, in memory.
        split: The rows that train, validate and calibrate.
        seed: The seed of everything random in a branch.
        capacity: A factor on the size of the branches.
        fixed_scales: The `scales` of another task, to use in place of this one's own.
        fixed_domain: Likewise its `domain`.
        fixed_placements: Likewise its `placements`.
        origin: The task from which `with_split` made this one.
        drift: How the outputs' points moved, if `data` has their means in their place.
    """

    data: Dataset
    split: Split
    seed: int
    capacity: float = 1.0
    fixed_scales: Array | None = None
    fixed_domain: GridDomain | None = None
    fixed_placements: list[Placement | None] | None = None
    origin: Task | None = None
    drift: Drift | None = None

    # These are otherwise only in a `MeshTask`.
    on_mesh, own_meshes, aligned = False, False, True

    def with_split(self, split: Split) -> Task:
        """Return the task with other training rows, but the same scales and the same domain."""
        return replace(self, split=split, origin=self.origin or self)

    def sized(self, count: int) -> int:
        """Return a branch's usual width, or number of terms, at this capacity."""
        return max(round(count * self.capacity), 1)

    @shared
    def fields(self) -> dict[str, Field]:
        """The inputs, with sensors that form a shuffled grid put in its order."""
        return {name: _ordered(field) for name, field in self.data.input_fields.items()}

    @shared
    def output(self) -> Field:
        """The first output, in the same order. The others lie at its points."""
        return _ordered(self.data.output)

    @cached_property
    def inputs(self) -> list[Array]:
        """Each input as a branch takes it, which on a grid is its `readings`."""
        return self.readings

    @cached_property
    def readings(self) -> list[Array]:
        """Each input as (n, m, c), in its own units, with estimates in any gaps."""
        pairs = zip(map(masks.readings_of, self.fields.values()), self._all_inputs, strict=True)
        return [masks.without_leak(*x, self.split.training, masks.whole_readings) for x in pairs]

    def arguments(self, rows: Array, geometry: MeshGeometry | None = None) -> list[Array]:
        """Return what a branch takes for some samples: their inputs, and then its `geometry`."""
        return [x[rows] for x in self.inputs] + (geometry.arrays(rows) if geometry else [])

    @shared
    def _all_inputs(self) -> list[Array]:
        return [masks.whole_readings(masks.checked_readings(*x)) for x in self.fields.items()]

    @shared
    def masked_readings(self) -> list[Array | None]:
        """For each input, the (m, c) readings that no sample has, if there are any."""
        return [masks.masked_cells(masks.readings_of(x)) for x in self.fields.values()]

    @shared
    def scales(self) -> Array:
        """The typical size of each channel, as (c,)."""
        if self.fixed_scales is not None:
            return self.fixed_scales
        fields = self.data[self.probe].output_fields.values()
        return np.hstack([metric.typical_sizes(metric.rms(np.atleast_3d(x.flat))) for x in fields])

    @shared
    def truth(self) -> Array:
        """The scaled outputs, as (n, q, c), with NaN in masked and missing cells."""
        fields = map(_ordered, self.data.output_fields.values())
        values = np.concatenate(list(map(masks.readings_of, fields)), -1)
        if self.output.scattered_by_sample:
            values[ragged.repeats(self.data.points)] = np.nan
        return np.divide(values, self.scales, out=values)

    @shared
    def has_gaps(self) -> bool:
        """Whether any cell of the outputs is masked or missing."""
        return bool(np.isnan(self.truth).any())

    @shared
    def has_missing(self) -> bool:
        """Whether any gap lies at a point `inside` the domain."""
        if self.masked is None:
            return self.has_gaps
        return bool(np.isnan(self.truth[:, self.inside]).any())

    @cached_property
    def values(self) -> Array:
        """`truth` with estimates in its gaps. Those of training rows draw on no other rows."""
        if not self.has_missing or self.output.scattered_by_sample:
            return self._all_values
        whole = partial(masks.whole_outputs, points=self.output.points)
        return masks.without_leak(self.truth, self._all_values, self.split.training, whole)

    @shared
    def _all_values(self) -> Array:
        if not self.has_gaps:
            return self.truth
        masks.check_outputs(self.truth)
        return masks.whole_outputs(self.truth, self.output.points)

    @shared
    def masked(self) -> Array | None:
        """The (q, c) cells that lie outside the domain, if there are any."""
        return None if self.output.scattered_by_sample else masks.masked_cells(self.truth)

    @cached_property
    def inside(self) -> Array:
        """For each point of `snapshots`, whether any channel has values there."""
        if self.masked is None:
            return np.ones(self.snapshots.shape[1], bool)
        return np.asarray(np.any(~self.masked, axis=1))

    @shared
    def norms(self) -> Array:
        """What each sample's error is divided by in a loss, which takes its channels together."""
        sizes = np.sqrt(metric.mean_known(metric.rms(self.truth) ** 2, axis=1))
        vague = self.output.scattered_by_sample and self.output.count < metric.FEWEST_POINTS
        return metric.denominators(sizes, 1.0, vague)

    def errors(self, predicted: Array, rows: Array) -> Array:
        """Return each sample's relative L2 error, from its scaled (n, q, c) prediction."""
        own_points = self.output.scattered_by_sample
        components = [x.components for x in self.data.output_fields.values()]
        typical = np.ones(self.channels)
        return metric.relative_l2(predicted, self.truth[rows], typical, own_points, components)

    @property
    def on_grid(self) -> bool:
        """Whether the outputs lie at the nodes of `domain`, and not at scattered points."""
        return self.output.axes is not None

    @property
    def channels(self) -> int:
        """The number c of output channels."""
        return len(self.scales)

    @property
    def probe(self) -> Array:
        """A few training rows, enough to read statistics from."""
        return self.split.training[: np.clip(PROBED_VALUES // self.data.output.count, 32, 1024)]

    @shared
    def domain(self) -> GridDomain:
        """The outputs' own grid, or one that covers their scattered points."""
        if self.fixed_domain:
            return self.fixed_domain
        stated, rows = self.data.structure, self.probe[:64]
        grid = geometry.grid_of(self.output, self.values[self.probe], stated)
        if not (self.on_grid and all(geometry.is_even(line.nodes) for line in grid.lines)):
            values = self._on(grid, rows)
            for field, x in zip(self.fields.values(), self.inputs, strict=True):
                grid = geometry.with_ends_of(field, x[rows], grid, self.output, values, stated)
        return geometry.with_conditions(grid, self._on(grid, rows), stated)

    def structure(self) -> dict[str, Any]:
        """Return the periodic axes, the time axis and the boundaries, as stated or as guessed."""
        return geometry.structure(self.domain, self.time, self.data.structure)

    @cached_property
    def points(self) -> Array:
        """The outputs' coordinates in the order of `values`, as (q, d) or (n, q, d)."""
        return self.domain.nodes if self.on_grid else self.data.points

    @shared
    def patches(self) -> Patches:
        """The interpolant through scattered points that all samples share."""
        return Patches.of(self.data.points)

    @cached_property
    def gridded(self) -> Array:
        """The outputs at the nodes of `domain`, as (n, nodes, c), interpolated if need be."""
        if self.on_grid:
            return self.values
        if self.origin and self.origin.values is self.values:
            return self.origin.gridded
        count = len(self.data)
        return self._on(self.domain, np.arange(count)).reshape(count, -1, self.channels)

    def _on(self, grid: GridDomain, rows: Array) -> Array:
        """Some samples' outputs on a grid, as (n, *grid, c)."""
        shape = len(rows), *grid.shape, -1
        if self.on_grid:
            return self.values[rows].reshape(shape)
        if not self.output.scattered_by_sample:
            return interpolated(self.patches, self.values[rows], grid.nodes).reshape(shape)
        points, nodes = grid.unit(self.output.points), grid.unit(grid.nodes)
        own = np.ix_(rows, spread(points.shape[1], MOST_OWN_CENTRES))
        filled = [
            cubic_radial(nodes, x) @ radial_coefficients(x, y)
            for x, y in zip(points[own], self.values[own], strict=True)
        ]
        # Far from a sample's points its interpolant may swing wildly.
        low, high = (f(self.values[rows], axis=1, keepdims=True) for f in (np.min, np.max))
        return np.clip(filled, low - 0.2 * (high - low), high + 0.2 * (high - low)).reshape(shape)

    def grid_values(self, rows: Array) -> Array:
        """Return some rows of `gridded`, as (n, *grid, c)."""
        return self.gridded[rows].reshape(len(rows), *self.domain.shape, self.channels)

    @shared
    def placements(self) -> list[Placement | None]:
        """For each input, the axes of `domain` that it lies along, if it lies along any."""
        if self.fixed_placements:
            return self.fixed_placements
        outputs = self.grid_values(self.probe)
        return [
            geometry.place(field, readings[self.probe], self.domain, outputs)
            for field, readings in zip(self.fields.values(), self.inputs, strict=True)
        ]

    @property
    def placed_axes(self) -> list[int]:
        """The axes of `domain` along which some input lies."""
        return sorted({axis for x in self.placements if x for axis in x.axes})

    @shared
    def time(self) -> int | None:
        """The axis of `domain` along which the outputs evolve, as stated or as guessed."""
        outputs = self.grid_values(self.probe)
        return geometry.time_axis(self.domain, self.placements, outputs, self.data.structure)

    @cached_property
    def components(self) -> Components:
        """The principal components of the training inputs."""
        return Components.of([x[self.split.training] for x in self.inputs])

    @property
    def plentiful(self) -> bool:
        """Whether the samples far outnumber the directions in which the inputs vary."""
        directions = sum(map(len, self.components.leading(MOST_MODES, 1e-2).sizes))
        return len(self.split.training) >= PLENTY * directions

    @property
    def snapshots(self) -> Array:
        """The outputs at points that all samples share: their own, or else the grid's."""
        return self.gridded if self.output.scattered_by_sample else self.values

    @cached_property
    def pod(self) -> tuple[Array, Array]:
        """The principal axes of `snapshots`, which serve all channels, and their sizes.

        The axes are orthonormal on the points `inside`, and are continued to the others.
        """
        rows = self.split.training
        curves = (self.snapshots[rows] / self.norms[rows, None, None]).transpose(0, 2, 1)
        curves = curves.reshape(-1, curves.shape[-1])
        if self.inside.all():
            return principal_axes(curves, MOST_MODES)
        found, sizes = principal_axes(curves[:, self.inside], MOST_MODES)
        axes = np.zeros((len(found), len(self.inside), 1))
        axes[:, self.inside, 0] = found
        return masks.continued(axes, ~self.inside[:, None], self.points)[..., 0], sizes


def with_vector_inputs(data: Dataset) -> Dataset:
    """Take an input's short last axis, if it has no coordinates, for a vector's components."""

    def as_vector(field: Field) -> Field:
        axes, last = field.axes or (), len(field.axes or ()) - 1
        if field in data.output_fields.values() or last < 1 or last not in field.defaulted:
            return field
        if len(axes[-1]) > MOST_UNLABELLED or min(map(len, axes[:-1])) <= 2 * MOST_UNLABELLED:
            return field
        return Field(field.values, grids.flatten(axes[:-1]), axes[:-1], field.defaulted[:-1])

    return data.mapped(as_vector)


def spread(count: int, most: int) -> Array:
    """Return at most `most` indices, evenly spread below `count`."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def order_of(field: Field) -> Array | None:
    """Return the order that makes a grid of a field's points, if they are one and need it."""
    if field.points is None or field.axes is not None or field.scattered_by_sample or field.mesh:
        return None
    return grid_order(field.points)


def _ordered(field: Field) -> Field:
    order = order_of(field)
    if order is None or field.points is None:
        return field
    points = field.points[order]
    return Field(field.flat[:, order], points, grids.axes_of(points))
