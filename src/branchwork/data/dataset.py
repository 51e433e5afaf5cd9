"""The `Dataset`: samples of the input and output functions of an operator."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from branchwork.data import joining, meshed, ragged
from branchwork.data.field import Field, Meshes, as_samples, locate, parameters
from branchwork.data.io import dataset_file
from branchwork.data.lazy import BATCH_VALUES, LazyArray, Values, by_sample
from branchwork.data.legend import Legend, categories_in, coordinate_key, joined, one_hot, parts
from branchwork.data.structure import StatedAxes
from branchwork.data.units import printable
from branchwork.errors import BranchworkError, unknown
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh
from branchwork.runtime.files import PathLike


class Dataset:
    """Samples of an operator: input functions at their sensors, and outputs at their points.

    Args:
        inputs: An array with samples first, or a dict of them by name. A scalar parameter is (n,),
            and a category is (n,) text.
        outputs: The same. Values on a grid may keep its shape, and a vector's components come last.
        points: Where the outputs lie: a vector, (q, d), a tuple of axis vectors, (times, (q, d)),
            or (n, q, d) where each sample has its own. If their number differs too, the points and
            the outputs are lists. Coordinates left out are `linspace(0, 1, s)` on each axis.
        sensors: Where the inputs lie, in the same forms, and as a dict for several inputs.
        metadata: Anything that JSON can hold. It is saved with the data.
        mesh: A `Mesh`, or a list with one for each sample, in place of `points`. A field has a
            value or a vector at each node, or in each cell, and is a list if the meshes differ in
            size. `inputs` may be {} where the shape is the only input.
        groups: (n,) numbers or text. Samples with the same label belong together, as the frames of
            one run do, and `fit` keeps them on one side of its split.
        units: The unit of each input and output that has one, by name. Coordinate k of the outputs
            is called "points[k]", and that of an input's sensors "NAME[k]".
        periodic: For each axis of the outputs, whether it wraps round.
        time_axis: The axis along which the outputs evolve, or "none".
        boundaries: For each axis, "dirichlet" or "neumann", or a pair of these for its low and its
            high end. `fit` guesses whatever is None in these three arguments, and prints its guess.

    NaN and masked entries mark values that are missing. Values may be complex.
    `input_fields` and `output_fields` give the same data in one form, a real `Field` for each name,
    and `legend` relates that form to the user's.
    `description` says what `read` took from a file, and `structure` holds what was stated about the
    axes. For a folder of runs, `files` names each sample's.

    Example:
        >>> import numpy as np
        >>> import branchwork as bw
        >>> x = np.arange(32) / 32
        >>> waves = np.sin(2 * np.pi * (x - np.linspace(0, 1, 50)[:, None]))
        >>> data = bw.Dataset({"u0": waves}, {"u": waves**2}, x, x, periodic=[True])
        >>> data[:40]
        <Dataset of 40 samples: u0 (32,) -> u (32,)>
    """

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        points: Any = None,
        sensors: Any = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        mesh: Any = None,
        groups: Any = None,
        units: Mapping[str, str] | None = None,
        periodic: Any = None,
        time_axis: int | str | None = None,
        boundaries: Any = None,
    ) -> None:
        mesh = None if mesh is None else meshed.as_meshes(mesh)
        given, categories, placed = _input_samples(inputs, sensors, mesh)
        if mesh is None:
            wanted, points = _output_samples(outputs, points)
        else:
            wanted, located = _outputs_on_mesh(outputs, points, mesh)
        _check_counts(dict([*given.values(), *wanted.values()]))
        self.input_fields = _locate_inputs(given, sensors, categories, placed)
        self.output_fields = _locate_outputs(wanted, points) if mesh is None else located
        if not given and not isinstance(self.output.mesh, tuple):
            raise BranchworkError(
                "The inputs need at least one entry, unless each sample has a mesh of its own."
            )
        self.metadata = dict(metadata or {})
        self.groups = None if groups is None else as_groups(groups, len(self))
        units = self._checked_units(units or {})
        self.legend = Legend(units, {}, categories, _complex(given), _complex(wanted))
        self.structure = StatedAxes.of(self.points.shape[-1], periodic, time_axis, boundaries)
        self.description: dict[str, str] = {}
        self.files: list[str] = []
        self._by_name = isinstance(inputs, Mapping), isinstance(outputs, Mapping)

    @property
    def inputs(self) -> Any:
        """The inputs as they were given: an array, or a dict of arrays by name."""
        given = {k: x.trimmed(self.given_input(k)) for k, x in self.input_fields.items()}
        return _as_given(given, self._by_name[0])

    @property
    def outputs(self) -> Any:
        """The outputs as they were given: an array, or a dict of arrays by name."""
        given = {k: x.trimmed(self.given_output(k)) for k, x in self.output_fields.items()}
        return _as_given(given, self._by_name[1])

    @property
    def mesh(self) -> Mesh | list[Mesh] | None:
        """The `Mesh` that all samples share, a list with each sample's own, or None."""
        mesh = self.output.mesh
        return list(mesh) if isinstance(mesh, tuple) else mesh

    @property
    def meshes(self) -> list[Mesh] | None:
        """Each sample's mesh, which may be the same for all, or None."""
        return [self.mesh] * len(self) if isinstance(self.mesh, Mesh) else self.mesh

    @property
    def units(self) -> dict[str, str]:
        """The unit of each input, output and coordinate that has one."""
        return self.legend.units

    @property
    def sensors(self) -> Any:
        """The inputs' coordinates as (m, d), or a dict of them by name. Scalars have none."""
        sensors = {
            name: field.points
            for name, field in self.input_fields.items()
            if not field.scalar and not (self.legend.recodes(name) and field.count == 1)
        }
        return _as_given(sensors, self._by_name[0])

    @property
    def points(self) -> Array:
        """The outputs' coordinates as (q, d), or (n, q, d) where each sample has its own."""
        points = self.output.points
        assert points is not None
        return points

    @property
    def output(self) -> Field:
        """The first output. The others lie at the same points."""
        return next(iter(self.output_fields.values()))

    @property
    def on_disk(self) -> bool:
        """Whether some values are still in their file, to be read with `batches`."""
        return any(isinstance(field.values, LazyArray) for field in self._fields())

    @property
    def values_per_sample(self) -> int:
        """The number of real values in one sample, over all its inputs and outputs."""
        return sum(field.count * field.components for field in self._fields())

    def __len__(self) -> int:
        return len(self.output.values)

    def __getitem__(self, rows: Any) -> Dataset:
        """Select samples by a slice, an index array or a mask. Nothing is read from disk."""
        if not isinstance(rows, slice):
            rows = np.atleast_1d(np.arange(len(self))[rows])
        part = self.mapped(lambda field: field.take(rows))
        part.groups = None if self.groups is None else self.groups[rows]
        part.files = np.array(self.files)[rows].tolist() if self.files else []
        return part

    def __add__(self, other: Dataset) -> Dataset:
        """Join the samples of two data sets of the same operator, in memory.

        They need the same names and places, or meshes. The units and metadata are the first's, and
        a group's label means the same in both.
        """
        if not isinstance(other, Dataset):
            return NotImplemented
        if (self.groups is None) != (other.groups is None):
            raise BranchworkError(
                "Only one of the data sets has groups. Give both some, or neither."
            )
        inputs, sensors = joining.inputs(self, other)
        outputs, points = joining.outputs(self, other)
        mesh = None if self.meshes is None else [*self.meshes, *(other.meshes or ())]
        groups = None if self.groups is None else [*self.groups, *other.groups]  # type: ignore[misc]
        data = Dataset(inputs, outputs, points, sensors, self.metadata, mesh=mesh, groups=groups)
        for fields, own in (
            (data.input_fields, self.input_fields),
            (data.output_fields, self.output_fields),
        ):
            fields.update({k: replace(x, defaulted=own[k].defaulted) for k, x in fields.items()})
        data.legend = replace(self.legend, categories=data.legend.categories)
        data.files = self.files + other.files if self.files and other.files else []
        data.structure, data._by_name = self.structure, self._by_name
        return data

    def __repr__(self) -> str:
        shapes = [
            ", ".join(f"{name} {self.given_input(name).shape[1:]}" for name in self.input_fields),
            ", ".join(f"{name} {self.given_output(name).shape[1:]}" for name in self.output_fields),
        ]
        where = {Mesh: " on a mesh", list: " on their own meshes"}.get(type(self.mesh), "")
        return f"<Dataset of {len(self)} samples{where}: {shapes[0] or 'shape'} -> {shapes[1]}>"

    def given_input(self, name: str) -> Values:
        """Return one input's samples in the user's form: real, complex or text."""
        values = self.input_fields[name].values
        recoded = self.legend.recodes(name)
        return by_sample(values, partial(self.legend.given_input, name)) if recoded else values

    def given_output(self, name: str) -> Values:
        """Return one output's samples in the user's form: real or complex."""
        values = self.output_fields[name].values
        return by_sample(values, joined) if name in self.legend.complex_outputs else values

    def loaded(self) -> Dataset:
        """Return the data set with all its values in memory."""
        return self.mapped(Field.loaded)

    def batches(self, size: int | None = None) -> Iterator[Dataset]:
        """Yield the samples in order and in memory: `size` at a time, or about 64 MB of them."""
        size = size or max(1, BATCH_VALUES // self.values_per_sample)
        for start in range(0, len(self), size):
            yield self[start : start + size].loaded()

    def mapped(self, change: Callable[[Field], Field]) -> Dataset:
        """Return a copy with `change` applied to every input and output."""
        other = copy.copy(self)
        other.input_fields = {name: change(field) for name, field in self.input_fields.items()}
        other.output_fields = {name: change(field) for name, field in self.output_fields.items()}
        return other

    def stating(
        self, periodic: Any = None, time_axis: int | str | None = None, boundaries: Any = None
    ) -> Dataset:
        """Return a copy with these statements about the axes. None keeps an earlier statement."""
        other, new = copy.copy(self), (periodic, time_axis, boundaries)
        pairs = zip(new, astuple(self.structure), strict=True)
        merged = (old if x is None else x for x, old in pairs)
        other.structure = StatedAxes.of(self.points.shape[-1], *merged)
        return other

    def unwrapped(self) -> Dataset:
        """Return a copy in which a lone input or output is a plain array, but keeps its name."""
        other = copy.copy(self)
        other._by_name = len(self.input_fields) != 1, len(self.output_fields) > 1
        return other

    def save(self, path: PathLike) -> None:
        """Write the data set as HDF5 (.h5) or as .npz, for `read` to take back."""
        dataset_file.write(path, self.batches(), len(self))

    def _fields(self) -> list[Field]:
        return [*self.input_fields.values(), *self.output_fields.values()]

    def _checked_units(self, units: Mapping[str, str]) -> dict[str, str]:
        known = [*self.input_fields, *self.output_fields]
        for name, field in [("points", self.output), *self.input_fields.items()]:
            dimension = 0 if field.points is None else field.points.shape[-1]
            known += [coordinate_key(k, name) for k in range(dimension)]
        if not isinstance(units, Mapping) or not all(isinstance(u, str) for u in units.values()):
            raise BranchworkError('Give `units` as a dict of text by name, as in {"v": "m/s"}.')
        for name in units.keys() - set(known):
            raise unknown("name among the units:", name, known)
        return {name: printable(unit) for name, unit in units.items() if unit}


def as_groups(groups: Any, count: int) -> Array:
    """Return one label for each of `count` samples, as an array of numbers or of text."""
    labels = np.asarray(groups, dtype=None if hasattr(groups, "dtype") else object)
    if labels.shape not in ((count,), (count, 1), (1, count)):
        raise BranchworkError(
            f"The groups have shape {labels.shape}. Give one label for each of the {count} samples."
        )
    labels = labels.ravel()
    missing = [k for k, label in enumerate(labels.tolist()) if label is None or label != label]
    if missing:
        raise BranchworkError(f"Sample {missing[0]} has no group. Give each sample a label.")
    labels = np.array(labels.tolist()) if labels.dtype == object else labels
    return labels if labels.dtype.kind in "biuf" else labels.astype(str)


Labelled = dict[str, tuple[str, Values]]
"""For each name: what to call it in an error, and its samples."""


def _labelled(arrays: Any, role: str) -> dict[str, tuple[str, Any]]:
    if not isinstance(arrays, Mapping):
        return {role: (f"the {role}s", arrays)}
    if (not arrays and role == "output") or not all(
        isinstance(name, str) and name for name in arrays
    ):
        raise BranchworkError(f"The {role}s need at least one entry, and a string to name each.")
    return {name: (f"the {role} {name!r}", arrays[name]) for name in arrays}


def _input_samples(
    inputs: Any, sensors: Any, mesh: Meshes | None
) -> tuple[Labelled, dict[str, tuple[str, ...]], dict[str, Field]]:
    """The samples (one-hot for a category), each category's labels, and the fields on the mesh."""
    samples, categories, placed = {}, {}, {}
    for name, (what, values) in _labelled(inputs, "input").items():
        own = sensors.get(name) if isinstance(sensors, Mapping) else sensors
        if mesh is not None and own is None and meshed.is_field(values, mesh):
            placed[name] = meshed.on_mesh(values, mesh, what)
            values = placed[name].values
        elif labels := categories_in(values, what):
            values, categories[name] = one_hot(values, labels, name), labels
        samples[name] = what, as_samples(values, what)
    return samples, categories, placed


def _outputs_on_mesh(outputs: Any, points: Any, mesh: Meshes) -> tuple[Labelled, dict[str, Field]]:
    if points is not None:
        raise BranchworkError(
            "Got both `points` and `mesh`. Leave out `points`: the mesh has them."
        )
    given = _labelled(outputs, "output")
    fields = {name: meshed.on_mesh(values, mesh, what) for name, (what, values) in given.items()}
    if len({field.on_cells for field in fields.values()}) > 1:
        raise BranchworkError(
            "Some outputs lie on the nodes and others in the cells. Fit the two kinds one by one."
        )
    samples = {name: (given[name][0], field.values) for name, field in fields.items()}
    return samples, {name: _real(field) for name, field in fields.items()}


def _output_samples(outputs: Any, points: Any) -> tuple[Labelled, Any]:
    """The samples and their points, evened out if each sample has its own number of points."""
    given = _labelled(outputs, "output")
    if counts := ragged.lengths(points):
        for name, (what, values) in given.items():
            if ragged.lengths(values) != counts:
                raise BranchworkError(
                    f"The points are lists of unequal length, and those of {what} do not match. "
                    "Give a list with one array for each sample, and one value for each point."
                )
            given[name] = what, ragged.padded(values, what)
        points = np.atleast_3d(ragged.padded(points, "the points"))
    for what, values in given.values():
        if ragged.lengths(values):
            raise BranchworkError(
                f"The samples of {what} differ in length, so they form no rectangular array. "
                "Give `points` as a list too, with each sample's own."
            )
    return {name: (what, as_samples(x, what)) for name, (what, x) in given.items()}, points


def _complex(samples: Labelled) -> tuple[str, ...]:
    return tuple(name for name, (_, values) in samples.items() if values.dtype.kind == "c")


def _real(field: Field) -> Field:
    """A complex field with its real and imaginary parts on a last axis. Others are unchanged."""
    if field.values.dtype.kind != "c":
        return field
    values = by_sample(field.values, parts)
    return parameters(values) if field.scalar else replace(field, values=values)


def _check_counts(arrays: dict[str, Values]) -> None:
    (first, a), *others = arrays.items()
    for second, b in others:
        if len(a) != len(b):
            swapped = len(a) == b.shape[-1] or a.shape[-1] in (len(b), b.shape[-1])
            hint = "If the axes are swapped, transpose them: samples" if swapped else "Samples"
            raise BranchworkError(
                f"Found {len(a)} samples in {first}, of shape {a.shape}, but {len(b)} in {second}, "
                f"of shape {b.shape}. {hint} come first, and every array needs the same number."
            )


def _locate_inputs(
    inputs: Labelled, sensors: Any, categories: Collection[str], placed: dict[str, Field]
) -> dict[str, Field]:
    scalars = {name for name, (_, values) in inputs.items() if math.prod(values.shape[1:]) == 1}
    if not isinstance(sensors, Mapping):
        sensors = dict.fromkeys(inputs, sensors)
    for name in sensors.keys() - inputs.keys():
        raise unknown("input among the sensors:", name, inputs)
    fields = {}
    for name, (what, values) in inputs.items():
        if name in placed:
            fields[name] = _real(placed[name])
        elif name in categories:
            fields[name] = parameters(values)
        elif name in scalars:
            fields[name] = _real(Field(values))
        else:
            fields[name] = _real(locate(values, sensors.get(name), what, "sensors"))
        if fields[name].scattered_by_sample and name not in placed:
            raise BranchworkError(
                f"The sensors of {what} differ from sample to sample. "
                "Interpolate the readings to one set of sensors."
            )
    return fields


def _locate_outputs(outputs: Labelled, points: Any) -> dict[str, Field]:
    fields = {name: locate(v, points, what, "points") for name, (what, v) in outputs.items()}
    first, *others = fields.values()
    if not all(np.array_equal(first.points, other.points) for other in others):  # type: ignore[arg-type]
        shapes = ", ".join(f"{name!r} {field.values.shape}" for name, field in fields.items())
        raise BranchworkError(
            f"The outputs have the shapes {shapes}, but must all lie at the same points. "
            "If one is a vector field, give `points`; otherwise fit them one by one."
        )
    return {name: _real(field) for name, field in fields.items()}


def _as_given(entries: dict[str, Any], by_name: bool) -> Any:
    return entries if by_name else next(iter(entries.values()), None)
