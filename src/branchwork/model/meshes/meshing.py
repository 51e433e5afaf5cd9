"""How a model that was fitted on meshes takes its inputs there, and finds points in them.

Its trunk is the mesh's hats, or sums of them. The trunk's graph takes a *located* point: a (2, k)
array with the values of the k hats that are not zero there, and the numbers of their nodes. So one
trunk serves every mesh.

The guards and the error bars compare samples at fixed sensors. Where each sample has its own mesh,
they see a field at the nodes nearest to those sensors, and one more input, `SHAPE`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.data import ragged
from branchwork.data.legend import parts as complex_parts
from branchwork.data.meshed import renumbering
from branchwork.errors import BranchworkError
from branchwork.model.inputs.specs import InputSpec, Specs, common_count
from branchwork.model.meshes.geometry import AXES, geometry_array, shape_numbers
from branchwork.numerics.arrays import Array, as_numbers, check_finite, require
from branchwork.numerics.mesh import Mesh
from branchwork.numerics.simplices import Simplices

SHAPE = "mesh shape"
SAME_VOLUME = 0.03  # The chords of a circle of 16 segments cut off this share of it.


@dataclass(frozen=True, eq=False)
class MeshBatch:
    """The meshes that came with a batch of inputs.

    Attributes:
        elements: One for all samples, or one for each.
        fields: Each sample's (N, c) values of the inputs that lie on its own mesh.
        listed: Whether the meshes came as a list, so that the results are lists too.
    """

    elements: list[Simplices]
    fields: dict[str, list[Array]]
    listed: bool


@dataclass(frozen=True, eq=False)
class Meshing:
    """What a model keeps of its training meshes.

    Attributes:
        mesh: The one that all samples shared, or else a typical one.
        fields: For each input that lies on the mesh, whether it is given in the cells.
        on_cells: Whether the outputs are.
        shape: The range of the shapes, if each sample had its own mesh.
        units: The (2, count) origins and scales that bring `shape_numbers` into that range.
        geometry: The arrays of a sample's mesh that the branch takes after its inputs.
        modes: The number of eigenvectors among those.
        same_cells: Whether the branch takes only meshes with the cells of `mesh`.
    """

    mesh: Mesh
    fields: dict[str, bool]
    on_cells: bool
    shape: InputSpec | None = None
    units: Array | None = None
    geometry: tuple[str, ...] = ()
    modes: int = 0
    same_cells: bool = False

    def __post_init__(self) -> None:
        wanted = self.shape and (2, *self.shape.shape)
        fits = wanted == (None if self.units is None else self.units.shape)
        require(fits and AXES.keys() >= set(self.geometry), "the shapes and the geometry")

    @property
    def own(self) -> bool:
        """Whether each sample has a mesh of its own, which `predict` must then be given."""
        return self.shape is not None

    @cached_property
    def elements(self) -> Simplices:
        """The linear elements of `mesh`."""
        return self.elements_of(self.mesh)

    @cached_property
    def length(self) -> float:
        """The largest extent of `mesh`."""
        return float(np.ptp(self.mesh.points, axis=0).max())

    def elements_of(self, mesh: Mesh) -> Simplices:
        """Return the linear elements of a mesh whose boundary has the model's parts."""
        return Simplices(mesh, tuple(self.mesh.parts), self.on_cells)

    def placed(
        self, specs: Specs, inputs: Mapping[str, Any], given: Any, first: int = 0
    ) -> tuple[dict[str, Any], MeshBatch | None]:
        """Return the inputs with the fields on the `given` meshes moved to the model's sensors."""
        if given is None:
            if self.own:
                raise BranchworkError(
                    "The model was fitted to samples with meshes of their own, so it needs each "
                    "sample's. Pass mesh=Mesh(points, cells), or a list of them."
                )
            return dict(inputs), None
        listed = not isinstance(given, Mesh)
        given = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
        if not given or not all(isinstance(x, Mesh) for x in given):
            raise BranchworkError(
                "Give `mesh` as a Mesh(points, cells), or as a list with one for each sample."
            )
        meshes = [self._checked(x, k) for k, x in enumerate(given, first)]
        elements, moved, fields = list(map(self._elements, meshes)), dict(inputs), {}
        for name, on_cells in self.fields.items():
            spec = specs[name]
            samples, single = _samples(
                name, inputs[name], meshes, on_cells, spec.components, listed
            )
            own = elements if listed else elements * len(samples)
            for k, (x, values) in enumerate(zip(own, samples, strict=True), first):
                if self.own or x is not self.elements:  # Gaps are filled on the model's mesh alone.
                    check_finite(values[None], f"the input {name!r}", "Supply every value.", k)
            if self.own:
                fields[name] = [x.at_nodes(y, on_cells) for x, y in zip(own, samples, strict=True)]
                found = list(map(nearest_values, own, fields[name], [spec.sensors] * len(own)))
            else:
                found = [self._carried(*x, on_cells) for x in zip(own, samples, strict=True)]
            moved[name] = np.reshape(found, (() if single else (-1,)) + spec.shape)
        if self.units is not None:
            numbers = np.array([shape_numbers(x, self.length) for x in elements])
            moved[SHAPE] = ((numbers - self.units[0]) / self.units[1])[slice(None) if listed else 0]
        return moved, MeshBatch(elements, fields, listed)

    def in_plane(self, points: Any) -> Any:
        """Return points without the constant coordinates that the mesh dropped, if present."""
        dropped = list(self.mesh.dropped)
        if isinstance(points, tuple) or np.shape(points)[-1:] != (
            self.mesh.dimension + len(dropped),
        ):
            return points
        return np.delete(points, dropped, axis=-1)

    def arguments(self, readings: Mapping[str, Array], batch: MeshBatch, row: int) -> list[Array]:
        """Return what the branch takes for one sample on its own mesh."""
        elements = batch.elements[row % len(batch.elements)]
        found = [
            batch.fields[name][row % len(batch.fields[name])] if name in self.fields else x[row]
            for name, x in readings.items()
            if name != SHAPE
        ]
        return found + [geometry_array(elements, name, self.modes) for name in self.geometry]

    def _elements(self, mesh: Mesh) -> Simplices:
        return self.elements if mesh is self.mesh else self.elements_of(mesh)

    def _checked(self, mesh: Mesh, sample: int) -> Mesh:
        """The mesh with the model's boundary parts, if the model can take it."""
        what, own = f"The mesh of sample {sample}", self.mesh
        if mesh.same_as(own):
            return own
        if mesh.dimension != own.dimension:
            raise BranchworkError(
                f"{what} is in {mesh.dimension}D, and the model's are in {own.dimension}D."
            )
        if self.same_cells and not mesh.shares_cells(own):
            raise BranchworkError(
                f"{what} has other cells than the training meshes, which all shared theirs. This "
                "model reads the shape node by node. Move the nodes of `model.meshing.mesh`, or "
                "fit with branch='implicit', which takes any mesh."
            )
        if self.own:
            try:
                return mesh.matched(own)
            except BranchworkError as error:
                raise BranchworkError(f"{what} is unlike the training meshes. {error}") from None
        change = mesh.volumes.sum() / own.volumes.sum() - 1
        pairs = (self.elements, mesh), (Simplices(mesh), own)
        outlines = ((x, y.points[np.unique(y.outline.facets)]) for x, y in pairs)
        if abs(change) > SAME_VOLUME or not all(x.locate(y)[1].all() for x, y in outlines):
            raise BranchworkError(
                f"{what} has another shape than the one mesh that the model was fitted on. Check "
                "its units, or fit to samples of different shapes."
            )
        return mesh

    def _carried(self, elements: Simplices, values: Array, on_cells: bool) -> Array:
        """A field on another mesh of the same shape, at the places of the model's."""
        if elements is self.elements:
            return values
        order = renumbering(elements.given.places(on_cells), self.mesh.places(on_cells))
        if order is not None:
            return values[order]
        located = elements.locate(self.mesh.places(on_cells))[0]
        return by_hats(located, elements.at_nodes(values, on_cells))


def by_hats(points: Array, values: Array) -> Array:
    """Return (..., N, c) nodal values at (q, 2, k) located points, as (..., q, c)."""
    return np.asarray(np.einsum("qk,...qkc->...qc", points[:, 0], values[..., nodes_of(points), :]))


def nodes_of(points: Array) -> Array:
    """Return the (q, k) nodes of located points."""
    return points[:, 1].astype(int)


def nearest_values(elements: Simplices, values: Array, sensors: Any) -> Array:
    """Return (N, c) nodal values at the node nearest to each sensor."""
    from scipy.spatial import KDTree

    tree = KDTree(elements.nodes, 32, compact_nodes=False, balanced_tree=False)  # Quick to build.
    return values[tree.query(sensors)[1]]


def _samples(
    name: str, given: Any, meshes: list[Mesh], on_cells: bool, components: int, listed: bool
) -> tuple[list[Array], bool]:
    """A field as each sample's (places, c) values, and whether it came with no leading axis."""
    what, count = f"the input {name!r}", len(meshes[0].places(on_cells))
    shape = () if ragged.lengths(given) else np.shape(given)
    single = not listed and shape[:1] == (count,) and math.prod(shape) <= count * components
    samples = [given] if single or not (shape or ragged.lengths(given)) else list(given)
    if not samples:
        raise BranchworkError(f"Got no samples of {what}. Give at least one.")
    if listed:
        common_count({name: len(samples), "mesh": len(meshes)})
    for k, sample in enumerate(samples):
        sample = complex_parts(np.asarray(sample)) if np.iscomplexobj(sample) else sample
        values, count = as_numbers(sample, what), len(meshes[k * listed].places(on_cells))
        if values.shape[:1] != (count,) or values.size != count * components:
            raise BranchworkError(
                f"Sample {k} of {what} has shape {values.shape}, and its mesh has {count} "
                f"{'cells' if on_cells else 'nodes'}. Give {components} value"
                f"{'s' * (components > 1)} for each."
            )
        samples[k] = values.reshape(count, components)
    return samples, single
