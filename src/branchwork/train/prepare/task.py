"""A data set made ready for fitting: scaled, split, and with its layout worked out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from branchwork.data import ragged
from branchwork.data.dataset import Dataset
from branchwork.data.field import Field, grid_order
from branchwork.model.scoring import metric
from branchwork.model.trunks.nodal import interpolated
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.patches import Patches
from branchwork.numerics.principal import principal_axes
from branchwork.numerics.scattered import cubic_radial, radial_coefficients
from branchwork.train.prepare import geometry, masks
from branchwork.train.prepare import layout as layouts
from branchwork.train.prepare.components import Components
from branchwork.train.prepare.layout import Layout, Placement
from branchwork.train.prepare.split import Split

PROBED_VALUES = 2**21  # of the samples from which the layout is read
MOST_MODES = 512
MOST_UNLABELLED = 4  # components of a vector input that came without its sensors
MOST_CENTRES, MOST_OWN_CENTRES = 3000, 256  # scattered points that an interpolant passes through


@dataclass(frozen=True, eq=False)
class Task:
    """What every candidate sees. Held-out samples serve only to find and fill in gaps.

    Outputs of all names and components are channels of one array. Each is divided by its
    typical size, so that units do not matter. `capacity` scales the size of the branches.
    """

    data: Dataset
    split: Split
    seed: int
    capacity: float = 1.0

    def sized(self, count: int) -> int:
        """A branch's usual width, or number of terms, at this capacity."""
        return max(round(count * self.capacity), 1)

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The inputs, with sensors that form a grid in disguise put in its order."""
        return {name: _ordered(field) for name, field in self.data.input_fields.items()}

    @cached_property
    def output(self) -> Field:
        return _ordered(self.data.output)

    @cached_property
    def inputs(self) -> list[Array]:
        """Each input as (n, m, c), in its own units, with values for any gaps."""
        return [masks.whole_readings(name, field) for name, field in self.fields.items()]

    @cached_property
    def masked_readings(self) -> list[Array | None]:
        """For each input, the (m, c) readings that no sample has, if there are any."""
        fields = self.fields.values()
        return [masks.masked_cells(x.flat.reshape(len(self.data), x.count, -1)) for x in fields]

    @cached_property
    def scales(self) -> Array:
        """The typical size of each channel."""
        fields = self.data[self.split.training[: self._probed]].output_fields.values()
        return np.hstack([metric.typical_sizes(metric.rms(np.atleast_3d(x.flat))) for x in fields])

    @cached_property
    def truth(self) -> Array:
        """The scaled outputs, as (n, q, c), with NaN in masked and missing cells."""
        fields = map(_ordered, self.data.output_fields.values())
        values = np.concatenate([x.flat.reshape(len(self.data), x.count, -1) for x in fields], -1)
        if self.output.scattered_by_sample:
            values[ragged.repeats(self.data.points)] = np.nan
        return np.divide(values, self.scales, out=values)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any cell of the outputs is masked or missing."""
        return bool(np.isnan(self.truth).any())

    @cached_property
    def has_missing(self) -> bool:
        """Whether any gap lies at a point `inside` the domain."""
        if self.masked is None:
            return self.has_gaps
        return bool(np.isnan(self.truth[:, self.inside]).any())

    @cached_property
    def values(self) -> Array:
        """`truth` with values in its gaps."""
        if not self.has_gaps:
            return self.truth
        assert self.output.points is not None
        masks.check_outputs(self.truth)
        return masks.whole_outputs(self.truth, self.output.points)

    @cached_property
    def masked(self) -> Array | None:
        """The (q, c) cells that lie outside the domain, if there are any."""
        return None if self.output.scattered_by_sample else masks.masked_cells(self.truth)

    @cached_property
    def inside(self) -> Array:
        """For each point of `snapshots`, whether any channel has values there."""
        count = self.snapshots.shape[1]
        return np.ones(count, bool) if self.masked is None else np.any(~self.masked, axis=1)

    @cached_property
    def norms(self) -> Array:
        """What each sample's error is divided by in a loss, which takes its channels together."""
        sizes = np.sqrt(metric.mean_known(metric.rms(self.truth) ** 2, axis=1))
        vague = self.output.scattered_by_sample and self.output.count < metric.FEWEST_POINTS
        return metric.denominators(sizes, 1.0, vague)

    def errors(self, predicted: Array, rows: Array) -> Array:
        """The relative L2 error of each sample, from its scaled (n, q, c) prediction."""
        own_points = self.output.scattered_by_sample
        components = [x.components for x in self.data.output_fields.values()]
        typical = np.ones(self.channels)
        return metric.relative_l2(predicted, self.truth[rows], typical, own_points, components)

    @property
    def on_grid(self) -> bool:
        return self.output.axes is not None

    @property
    def channels(self) -> int:
        return len(self.scales)

    @property
    def probe(self) -> Array:
        """A few training rows, enough to read statistics from."""
        return self.split.training[: self._probed]

    @property
    def _probed(self) -> int:
        return int(np.clip(PROBED_VALUES // self.data.output.count, 32, 1024))

    @cached_property
    def layout(self) -> Layout:
        layout = layouts.layout_of(self.output, self.values[self.probe])
        if self.on_grid and all(geometry.is_even(line.nodes) for line in layout.lines):
            return layout
        rows = self.probe[:64]
        inputs = [
            (x, values[rows]) for x, values in zip(self.fields.values(), self.inputs, strict=True)
        ]
        outputs = self._on(layout, rows).reshape(len(rows), *layout.shape, -1)
        return layouts.with_ends_of(inputs, layout, outputs, self.output)

    @cached_property
    def points(self) -> Array:
        """The outputs' coordinates in the order of `values`, as (q, d) or (n, q, d)."""
        assert self.output.points is not None
        return self.layout.nodes() if self.on_grid else self.output.points

    @cached_property
    def patches(self) -> Patches:
        """The interpolant through scattered points that all samples share."""
        assert self.output.points is not None
        return Patches.of(self.output.points)

    @cached_property
    def gridded(self) -> Array:
        """The outputs on the layout's grid, as (n, nodes, c). Scattered ones are interpolated."""
        return self.values if self.on_grid else self._on(self.layout, np.arange(len(self.data)))

    def _on(self, layout: Layout, rows: Array) -> Array:
        if self.on_grid:
            return self.values[rows]
        if not self.output.scattered_by_sample:
            return interpolated(self.patches, self.values[rows], layout.nodes())
        points, nodes = layout.unit(self.output.points), layout.unit(layout.nodes())
        own = np.ix_(rows, spread(points.shape[1], MOST_OWN_CENTRES))
        filled = [
            cubic_radial(nodes, x) @ radial_coefficients(x, y)
            for x, y in zip(points[own], self.values[own], strict=True)
        ]
        # Far from a sample's points its interpolant may swing wildly.
        low, high = (f(self.values[rows], axis=1, keepdims=True) for f in (np.min, np.max))
        return np.clip(filled, low - 0.2 * (high - low), high + 0.2 * (high - low))

    def grid_values(self, rows: Array) -> Array:
        """Some rows of `gridded`, as (n, *grid, c)."""
        return self.gridded[rows].reshape(len(rows), *self.layout.shape, self.channels)

    @cached_property
    def placements(self) -> list[Placement | None]:
        outputs = self.grid_values(self.probe)
        return [
            layouts.place(field, readings[self.probe], self.layout, outputs)
            for field, readings in zip(self.fields.values(), self.inputs, strict=True)
        ]

    @property
    def placed_axes(self) -> list[int]:
        """The axes of the layout along which some input lies."""
        return sorted({axis for x in self.placements if x for axis in x.axes})

    @cached_property
    def time(self) -> int | None:
        """The axis of the layout along which the outputs seem to evolve."""
        placed = [x for x in self.placements if x]
        return layouts.time_axis(self.layout, placed, self.grid_values(self.probe))

    @cached_property
    def components(self) -> Components:
        return Components.of([x[self.split.training] for x in self.inputs])

    @property
    def plentiful(self) -> bool:
        """Whether the samples far outnumber the directions in which the inputs vary."""
        directions = sum(map(len, self.components.leading(MOST_MODES, 1e-2).sizes))
        return len(self.split.training) >= 12 * directions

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

    def with_split(self, split: Split) -> Task:
        """The task with other training rows. It shares the scales, the values and the layout."""
        shared = {"scales", "inputs", "values", "layout", "placements", *vars(self)}
        other = replace(self, split=split)
        vars(other).update({k: getattr(self, k) for k in shared - {"split", "pod", "components"}})
        return other


def with_vector_inputs(data: Dataset) -> Dataset:
    """The data, with an input's short last axis that has no coordinates taken as its components."""

    def as_vector(field: Field) -> Field:
        axes, last = field.axes or (), len(field.axes or ()) - 1
        if field in data.output_fields.values() or last < 1 or last not in field.defaulted:
            return field
        if len(axes[-1]) > MOST_UNLABELLED or min(map(len, axes[:-1])) <= 2 * MOST_UNLABELLED:
            return field
        return Field(field.values, grids.flatten(axes[:-1]), axes[:-1], field.defaulted[:-1])

    return data.mapped(as_vector)


def spread(count: int, most: int) -> Array:
    """At most `most` indices, evenly spread below `count`."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def order_of(field: Field) -> Array | None:
    """The order that makes a grid of a field's points, if they are one and need it."""
    if field.points is None or field.axes is not None or field.scattered_by_sample:
        return None
    return grid_order(field.points)


def _ordered(field: Field) -> Field:
    order = order_of(field)
    if order is None or field.points is None:
        return field
    points = field.points[order]
    return Field(field.flat[:, order], points, grids.axes_of(points))
