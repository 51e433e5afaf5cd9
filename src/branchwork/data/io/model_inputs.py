"""Files that hold a model's inputs, points to predict at, or one plain array."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import lazy, units
from branchwork.data.formats import containers, labelled
from branchwork.data.formats.containers import Source
from branchwork.data.formats.entry import Entries, Entry, listing
from branchwork.data.io import dataset_file, storage
from branchwork.data.layouts import connectivity, matching, roles, rows, samples
from branchwork.data.layouts.roles import Roles, Shape, Shapes
from branchwork.data.lazy import LazyArray, Values
from branchwork.data.legend import Legend
from branchwork.errors import BranchworkError, unknown
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, as_numbers
from branchwork.numerics.mesh import Mesh
from branchwork.runtime.files import PathLike


@dataclass(frozen=True)
class InputSamples:
    """These are a model's inputs as read from a file, converted to the model's units.

    Attributes:
        values: For each input, its samples first, with NaN for a missing reading.
        sensors: (m, d) for each input whose positions the file gives.
        labels: The text that names each sample, if the file has any.
        dimension: What a file with named dimensions calls that of the samples.
    """

    values: dict[str, Values]
    sensors: dict[str, Array]
    labels: tuple[str, ...] = ()
    dimension: str = "sample"

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def batches(self, size: int) -> Iterator[dict[str, Array]]:
        """Yield the values in memory, `size` samples at a time."""
        for start in range(0, len(self), size):
            yield {name: np.asarray(x[start : start + size]) for name, x in self.values.items()}


def read_inputs(
    source: Source,
    shapes: Shapes,
    inputs: str | None = None,
    split: str | None = None,
    legend: Legend | None = None,
) -> InputSamples:
    """Read a model's inputs. `shapes` has the shape of one sample of each; a scalar's is ().

    Arrays are matched by name, by a conventional layout, or by a shape that only one has. `inputs`
    overrides that, as `INPUT=ARRAY` with commas between, or as `ARRAY` for a lone input. An input
    with one sample serves all samples of the others. `legend` is the model's.
    """
    path, legend = containers.path_of(source), legend or Legend()
    shapes = {name: legend.given_shape(name, shape) for name, shape in shapes.items()}
    asked = roles.assignments((inputs or "").split(","))
    entries = _entries(source, split, [*shapes, *(array for _, array in asked)])
    chosen = roles.for_model(entries, shapes, asked, path)
    spare = {key: entry for key, entry in entries.items() if entry not in chosen.values()}
    chosen = _gathered(chosen, spare, shapes, legend)
    complete = samples.complete(Roles(chosen, {}))
    if note := complete.notes.get("left out"):
        raise BranchworkError(f"{path} lacks {note}. Write them, or remove them from the file.")
    values, sensors, labels, dimension = {}, {}, [], "sample"
    for name, shape in shapes.items():
        entry = _samples_first(complete.inputs[name], shape, name, spare, legend)
        located = _located(name, entry, shape, spare, legend) if shape else entry
        values[name] = _converted(located.values, entry.unit, legend.units.get(name, ""), name)
        if shape and (where := _sensors(name, located, legend)) is not None:
            sensors[name] = where
        dimension = next(filter(None, entry.dimensions[:1]), dimension)
        labels.append(entry.labels)
    count = max(map(len, values.values()))
    if any(len(array) not in (1, count) for array in values.values()):
        raise BranchworkError(
            f"The inputs in {path} differ in their number of samples: {listing(chosen)}. "
            "Samples come first, and every input needs the same number."
        )
    if dimension in spare and spare[dimension].dimensions == (dimension,):
        labels.append(tuple(map(str, np.asarray(spare[dimension].values).tolist())))
    values |= {
        k: np.broadcast_to(v, (count, *v.shape[1:])) for k, v in values.items() if len(v) < count
    }
    return InputSamples(
        values, sensors, next((x for x in labels if len(x) == count), ()), dimension
    )


def saved_meshes(path: Path, names: Collection[str]) -> list[Mesh]:
    """Return each sample's mesh in a file that `Dataset.save` wrote. Other files have none."""
    entries = containers.open_entries(path, names)
    return (dataset_file.HEADER in entries and storage.restore(entries, path).meshes) or []


def read_on_meshes(
    path: Path, names: Sequence[str], split: str | None
) -> tuple[list[Mesh], dict[str, Entry], Sequence[str]]:
    """Read each sample's mesh from a file of arrays, with the named inputs and any labels.

    A sample of a field may be padded beyond its own nodes or cells.
    """
    own, entries, found = saved_meshes(path, names), _entries(path, split, [*names]), {}
    for name in names:
        if len(named := roles.under(entries, name)) != 1:
            raise unknown(f"array in {path}:", name, entries)
        found[name] = next(iter(named.values())).usable(name)
    stacks = [*found.values(), *(x for x in entries.values() if len(x.shape) == 3)]
    count = len(own) or next((len(x.values) for x in stacks if x.shape), 1)
    meshes = own or connectivity.meshes_in(entries, count)
    if not meshes or any(x.shape[:1] != (count,) for x in found.values()):
        raise BranchworkError(
            f"The model needs each run's mesh and inputs, and {path} holds {listing(entries)}. "
            "Give a folder of mesh files, or `points`, `cells` and the inputs with the runs first."
        )
    return meshes * (count // len(meshes)), found, stacks[0].labels if stacks else ()


def unlabelled(inputs: Any, shapes: Shapes, legend: Legend) -> tuple[Any, dict[str, Array]]:
    """Turn xarray inputs into arrays in the model's order and units, and return their sensors."""
    if labelled.is_xarray(inputs):
        inputs = {name: inputs[name] for name in shapes if name in inputs}
    elif labelled.is_xarray(inputs, "DataArray") and len(shapes) == 1:
        inputs = dict.fromkeys(shapes, inputs)
    if not isinstance(inputs, Mapping):
        return inputs, {}
    plain, sensors = dict(inputs), dict[str, Array]()
    for name, given in inputs.items():
        if name in shapes and labelled.is_xarray(given, "DataArray"):
            source = given.to_dataset(name="readings")
            found = read_inputs(source, {name: shapes[name]}, "readings", legend=legend)
            values = np.asarray(found.values[name])
            plain[name] = values if found.dimension in given.dims else values[0]
            sensors |= found.sensors
    return plain, sensors


def read_columns(path: PathLike) -> tuple[Array, units.Axes]:
    """Read a file's only array, or all the columns of a table. `FILE:NAME` chooses among several.

    The name and the unit of each index of its last axis are returned with it.
    """
    entries = containers.open_named(path)
    table = all(entry.tabular for entry in entries.values())
    if len(entries) > 1 and not (table and len({len(e.values) for e in entries.values()}) == 1):
        raise BranchworkError(f"{path} holds {listing(entries)}. Choose one, as in {path}:NAME.")
    arrays = [np.asarray(entry.usable(name).values) for name, entry in entries.items()]
    widths = [math.prod(array.shape[-1:]) for array in arrays]
    names = np.repeat([roles.short(name) * table for name in entries], widths).tolist()
    stated = np.repeat([entry.unit for entry in entries.values()], widths).tolist()
    array = np.hstack(arrays) if table else arrays[0]
    return array if array.dtype.kind == "c" else as_numbers(array, str(path)), (names, stated)


def read_points(
    path: PathLike,
    dimension: int,
    legend: Legend | None = None,
    of: str = "points",
    dropped: Collection[int] = (),
) -> Array:
    """Read (q, d) coordinates, in the order and the units that a model's `legend` has for `of`.

    They are a data set's or a result's `points`, the variables named as the model's coordinates,
    or else what `read_columns` finds. The columns that a flat mesh has `dropped` may be there.
    """
    entries, legend = containers.open_named(path), legend or Legend()
    wanted = legend.axes(dimension, of)
    found: units.Axes
    if "points" in entries:
        points, found = np.asarray(entries["points"].values), ((), [entries["points"].unit])
        if dataset_file.HEADER in entries:
            found = storage.restore(entries, Path(path)).legend.axes(dimension)
    elif all(name in entries and len(entries[name].dimensions) == 1 for name in wanted[0]):
        along: dict[tuple[str, ...], list[Array]] = {}
        for name in wanted[0]:
            along.setdefault(entries[name].dimensions, []).append(np.asarray(entries[name].values))
        points = grids.flatten([np.column_stack(columns) for columns in along.values()])
        names = [name for key in along for name in wanted[0] if entries[name].dimensions == key]
        found = names, [entries[name].unit for name in names]
    else:
        points, found = read_columns(path)
    points, found = without_columns(points, found, dimension, dropped)
    if points.ndim == 2 and len(points) == dimension != points.shape[1]:
        points = points.T
    if len(found[0]) != dimension:
        found = [""] * dimension, [*found[1][:1]] * dimension
    points = grids.as_points(points, dimension, f"points in {path}")
    return units.convert_points(points, found, wanted, str(path))


def without_columns(
    table: Array, axes: units.Axes, wanted: int, dropped: Collection[int]
) -> tuple[Array, units.Axes]:
    """Return a table with the `wanted` number of columns, if the others are a flat mesh's z."""
    extra = [*dropped] if table.shape[1:] == (wanted + len(dropped),) else []
    if not extra or np.ptp(table[:, extra].real, axis=0).any():
        return table, axes
    names, stated = ([x for k, x in enumerate(texts) if k not in extra] for texts in axes)
    return np.delete(table, extra, axis=1), (names, stated or axes[1])


def _entries(source: Source, split: str | None, named: list[str]) -> Entries:
    entries, path = containers.open_entries(source, named), containers.path_of(source)
    if dataset_file.HEADER not in entries:
        return roles.choose_split(entries, split, "test", path)[0]
    data, found = storage.restore(entries, path), {}
    for name, field in data.input_fields.items():
        found[name] = entry = Entry(data.given_input(name), data.units.get(name, ""))
        if field.points is not None and not field.defaulted and len(entry.shape) > 1:
            axes = data.legend.axes(field.points.shape[1], name)
            found[name] = replace(entry, coordinates=field.points, axes=axes)
    return found


def _gathered(chosen: Entries, spare: Entries, shapes: Shapes, legend: Legend) -> Entries:
    """The inputs by sample, if they have a row for each point and the points beside them."""
    points = {k: spare[k] for k in legend.coordinates.values() if k in spare and spare[k].tabular}
    axes = {name: legend.named_axes(name) for name in shapes}
    located = all(set(x) <= points.keys() and (x or not shapes[name]) for name, x in axes.items())
    columns = all(entry.tabular and entry.shape[1] == 1 for entry in chosen.values())
    long = points and located and columns
    return rows.gather(Roles(chosen, {}, list(points.items())), axes).inputs if long else chosen


def _samples_first(entry: Entry, shape: Shape, name: str, spare: Entries, legend: Legend) -> Entry:
    """The samples are the axis that the model's `shape` leaves over. One sample needs none."""
    if not entry.values.size:
        raise BranchworkError(f"The file has no readings of the input {name!r}. Add a sample.")
    if entry.counts is not None:
        raise BranchworkError(
            f"The samples of {name!r} differ in length. Give all the same sensors."
        )
    if not shape and len(entry.lengths) > 1:
        raise BranchworkError(
            f"The input {name!r} has shape {entry.shape}. Give a number a sample."
        )
    axes, lengths = entry.long_axes, tuple(length for length in shape if length > 1)
    known = set(legend.named_axes(name))
    alone = entry.lengths == lengths or len(axes) < 2
    if entry.dimensions and (known & set(entry.dimensions) or not shape):
        others = [x for x in entry.dimensions if x not in known]
        if len(entry.shape) == len(shape) > len(known):  # The other dimension may be components.
            others = others if any(map(roles.SAMPLE.fullmatch, others)) else []
        sample = samples.sample_dimension(others)
        axis = None if sample is None else entry.dimensions.index(sample)
    elif entry.coordinates is not None or entry.stacked:
        axis = 0
    elif shape and (alone or (entry.shape[0] == 1 and len(axes) == len(lengths))):
        axis = None
    else:
        axis = next(iter(axes), None)
        columns = shape and entry.lengths[:-1] == lengths != entry.lengths[1:]
        if columns and not matching.support([], spare, entry.with_first(axes[0])):
            axis = axes[-1]
    if axis is not None:
        return entry.with_first(axis)
    one = entry.with_axes(axes)
    dimensions = ("", *one.dimensions) if one.dimensions else ()
    return replace(one, values=np.asarray(one.values)[None], dimensions=dimensions)


def _located(name: str, entry: Entry, shape: Shape, spare: Entries, legend: Legend) -> Entry:
    """Return a function's readings with their coordinates, and in the model's shape if flat."""
    if entry.tabular:  # Positions in a column belong to one sample that runs down another.
        columns = {k: e for k, e in spare.items() if len(entry.values) == 1 < len(e.values)}
        spare = {key: replace(column, tabular=False) for key, column in columns.items()}
    names = list(filter(None, legend.axis_names(len(shape), name)))
    located = matching.of_input(name, matching.in_order(entry, names), [], spare)
    values, size = located.values, math.prod(shape)
    vector = len(shape) == 2 and shape[1] <= matching.FEW_COMPONENTS
    if vector and values.shape[1:] == shape[::-1] != shape and located.coordinates is None:
        values = lazy.transposed(values, (0, 2, 1))  # The components came first.
    flat = values.shape[1:] == (size,) or (len(shape) == 1 and values.size == len(values) * size)
    fits = flat and not isinstance(values, LazyArray) and name not in legend.blocks
    return replace(located, values=lazy.reshaped(values, shape) if fits else values)


def _sensors(name: str, located: Entry, legend: Legend) -> Array | None:
    where = located.coordinates
    if where is None or (isinstance(where, tuple) and any(nodes is None for nodes in where)):
        return None
    where = grids.as_points(where, what=f"sensors of {name!r}")
    return units.convert_points(where, located.axes, legend.axes(where.shape[-1], name), name)


def _converted(values: Values, found: str, wanted: str, name: str) -> Values:
    if not units.differ(found, wanted):
        return values
    return lazy.by_sample(values, partial(units.convert, source=found, target=wanted, name=name))
