"""The `Task` of samples on meshes: on one, on meshes that share their cells, or on any."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.model.domain import Box
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.inputs.statistics import InputStatistics
from branchwork.model.meshes.geometry import shape_numbers
from branchwork.model.meshes.meshing import SHAPE, Meshing, nearest_values
from branchwork.numerics.arrays import Array, check_finite
from branchwork.numerics.simplices import Simplices
from branchwork.train.mesh_domain import MeshDomain, MeshGeometry
from branchwork.train.prepare import masks
from branchwork.train.prepare.geometry import Placement
from branchwork.train.prepare.groups import groups_of
from branchwork.train.prepare.split import Split, split
from branchwork.train.prepare.task import Task, shared

SENSORS = 256  # at which the guards and the error bars compare fields on different meshes
MESHING_SHARE = 0.02  # Two meshes of one shape may differ by this much in its `shape_numbers`.
SHAPE_RANGE = 1.3  # times the range of each of those, within which a shape is familiar


@dataclass(frozen=True, eq=False)
class MeshTask(Task):
    """Fields lie at the N nodes of `elements`. Smaller meshes repeat their values up to N.

    Outputs on cells make the cells' centres nodes too, and `truth` is known at those alone. Where
    the meshes share their cells, the nodes' displacements from their mean are one more input.
    `fixed_elements` stand in place of the `elements` that the data's meshes would give.
    """

    fixed_elements: list[Simplices] | None = None

    on_mesh = True

    @shared
    def meshing(self) -> Meshing:
        """What every model of this task keeps of the meshes."""
        if not self.own_meshes:
            return self._plain_meshing
        low, high = self._shapes.min(axis=0), self._shapes.max(axis=0)
        units = np.array([low + high, high - low + 2 * MESHING_SHARE]) / 2
        ranges = np.tile([-SHAPE_RANGE, SHAPE_RANGE], (len(self.data), 1))
        known = InputStatistics.unlimited((self._shapes - units[0]) / units[1], ranges, 1)
        shape = InputSpec(low.shape, statistics=replace(known, least_peak=0.0))
        return replace(self._plain_meshing, shape=shape, units=units)

    @cached_property
    def _plain_meshing(self) -> Meshing:
        fields = {k: x.on_cells for k, x in self.fields.items() if x.mesh is not None}
        return Meshing(self.meshes[0], fields, self.output.on_cells)

    @cached_property
    def _shapes(self) -> Array:
        return np.array([shape_numbers(x, self._plain_meshing.length) for x in self.elements])

    @property
    def meshes(self) -> list[Any]:
        """Each sample's `Mesh`."""
        return self.data.meshes or []

    @shared
    def own_meshes(self) -> bool:
        """Whether the geometry differs from sample to sample."""
        return not all(x.same_as(self.meshes[0]) for x in self.meshes)

    @shared
    def aligned(self) -> bool:
        """Whether node k is the same node in every sample."""
        return all(x.shares_cells(self.meshes[0]) for x in self.meshes)

    @shared
    def elements(self) -> list[Simplices]:
        """The linear elements of each sample's mesh."""
        if self.fixed_elements:
            return self.fixed_elements
        plain = self._plain_meshing
        if self.own_meshes:
            return list(map(plain.elements_of, self.meshes))
        return [plain.elements] * len(self.data)

    def geometry(self, *names: str, modes: int = 0) -> MeshGeometry:
        """Return the arrays of `MeshDomain` that a branch needs, with so many `eigenvectors`."""
        return MeshGeometry.needing(self.elements, names, modes)

    @property
    def names(self) -> list[str]:
        """The name of each of `inputs`."""
        return [*self.fields, *["shape"] * (self.own_meshes and self.aligned)]

    @property
    def nodal(self) -> list[bool]:
        """For each of `inputs`, whether it lies on the nodes."""
        given = [x.mesh is not None for x in self.fields.values()]
        return given + [True] * (len(self.names) - len(given))

    @cached_property
    def inputs(self) -> list[Array]:
        """Each input as (n, N, c) if it is `nodal`, and otherwise as on a grid."""
        if self.origin and all(map(operator.is_, self.readings, self.origin.readings)):
            return self.origin.inputs
        found = []
        for (name, field), readings in zip(self.fields.items(), self.readings, strict=True):
            if field.mesh is not None and self.own_meshes:
                what, remedy = f"the input {name!r}", "Where meshes differ, supply every value."
                check_finite(masks.readings_of(field), what, remedy)
            found.append(readings if field.mesh is None else self._at_nodes(field, readings))
        if len(self.names) > len(found):
            found.append(np.array([x.nodes for x in self.elements]) - self.points)
        return found

    @shared
    def sensed(self) -> dict[str, Field]:
        """The inputs as the guards see them, which is at fixed sensors."""
        found, nodes = dict(self.fields), self.meshes[0].points
        sensors = nodes[np.random.default_rng(0).permutation(len(nodes))[:SENSORS]]
        for name, readings in zip(self.fields, self.inputs, strict=False):
            if self.own_meshes and name in self.meshing.fields:
                pairs = zip(self.elements, readings, strict=True)
                found[name] = Field(np.array([nearest_values(*x, sensors) for x in pairs]), sensors)
        return found

    @shared
    def truth(self) -> Array:
        """The scaled outputs as (n, N, c), with NaN where they are unknown and in the padding."""
        given = np.concatenate(list(map(masks.readings_of, self.data.output_fields.values())), -1)
        truth = np.full((len(given), self._most_nodes, self.channels), np.nan)
        for whole, values, elements in zip(truth, given, self.elements, strict=True):
            whole[: elements.count] = values[: elements.count] / self.scales
        return truth

    @shared
    def masked(self) -> Array | None:
        """The (N, c) values that no sample on one shared mesh has, if there are any."""
        return None if self.own_meshes or self.output.on_cells else masks.masked_cells(self.truth)

    @cached_property
    def values(self) -> Array:
        """`truth` with estimates in its gaps."""
        if self.own_meshes or self.output.on_cells:
            return self._filled
        return super().values

    @shared
    def _filled(self) -> Array:
        masks.check_outputs(self.truth)
        samples = []
        for values, x in zip(self.truth, self.elements, strict=True):
            values = values[: x.count]
            if np.isnan(values).any():
                values = masks.continued(values[None], np.isnan(values), x.nodes[: x.count])[0]
            samples.append(values)
        return self._at_nodes(self.output, samples)

    @property
    def gridded(self) -> Array:
        """The outputs at the nodes, which are `values`."""
        return self.values

    @shared
    def points(self) -> Array:
        """The (N, d) nodes of the mean mesh or, if there is none, each sample's as (n, N, d)."""
        if not self.own_meshes:
            return self.elements[0].nodes
        nodes = self._padded([x.nodes for x in self.elements])
        return nodes.mean(axis=0) if self.aligned else nodes

    @shared
    def box(self) -> Box:
        """The box round all the meshes."""
        outer = np.vstack([x.points[x.outline.facets.ravel()] for x in set(self.meshes)])
        return Box(outer.min(axis=0), outer.max(axis=0), np.zeros(outer.shape[1], bool))

    @shared
    def domain(self) -> MeshDomain:  # type: ignore[override]
        """The first sample's mesh, from which to size a network."""
        return MeshDomain.of(self.elements[0])

    @property
    def placements(self) -> list[Placement | None]:
        """A mesh has no axes for an input to lie along."""
        return [None] * len(self.inputs)

    @property
    def time(self) -> None:
        """A mesh has no axis of time."""

    @property
    def plentiful(self) -> bool:
        """Whether the samples far outnumber the directions in which the inputs vary."""
        return self.aligned and super().plentiful

    def structure(self) -> dict[str, Any]:
        """Return how the meshes are related, their size, and the parts of their boundary."""
        sizes = sorted({len(x.points) for x in self.meshes})
        nodes = f"{sizes[0]:,}{f' to {sizes[-1]:,}' * (len(sizes) > 1)} nodes"
        kind = "meshes with the same cells, and" if self.aligned else "a mesh each, of"
        text = f"{kind if self.own_meshes else 'one mesh of'} {nodes}"
        return {"mesh": text, "boundary_parts": list(self.meshes[0].parts)}

    @property
    def _most_nodes(self) -> int:
        return max(len(x.nodes) for x in self.elements)

    def _at_nodes(self, field: Field, samples: Any) -> Array:
        if not (field.on_cells or self.output.on_cells) and isinstance(samples, np.ndarray):
            return samples
        pairs = zip(self.elements, samples, strict=True)
        return self._padded([x.at_nodes(values, field.on_cells) for x, values in pairs])

    def _padded(self, samples: list[Array]) -> Array:
        slots = np.arange(self._most_nodes)
        return np.array([x[slots % len(x)] for x in samples])


def task_for(data: Dataset, parts: Split, seed: int, capacity: float = 1.0) -> Task:
    """Return the task of samples in memory, on meshes or not."""
    return (Task if data.mesh is None else MeshTask)(data, parts, seed, capacity)


def prepared_on_meshes(data: Dataset, seed: int) -> Task:
    """Return the task, whose groups are found from the shapes and the fields at fixed sensors."""
    whole = MeshTask(data, Split.whole(len(data)), seed)
    seen = data
    if whole.own_meshes and data.groups is None:
        inputs = {k: x.flat.reshape(len(data), -1) for k, x in whole.sensed.items()}
        seen = Dataset(inputs | {SHAPE: whole._shapes}, np.zeros((len(data), 2)))
    return MeshTask(data, split(data, seed, groups_of(seen)), seed)
