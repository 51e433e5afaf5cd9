"""`read`: a data set from a file, with an account of what was taken."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from branchwork.data import lazy
from branchwork.data.dataset import Dataset, as_groups
from branchwork.data.formats import containers, unpacking
from branchwork.data.formats.containers import Source
from branchwork.data.formats.entry import Entries, Entry, listing
from branchwork.data.io import dataset_file, runs, storage, trajectory_file
from branchwork.data.io.description import described
from branchwork.data.io.trajectory_reading import Wanted, read_trajectories
from branchwork.data.layouts import connectivity, matching, roles, rows, samples, triples
from branchwork.data.layouts.roles import Named, Roles
from branchwork.data.lazy import LazyArray
from branchwork.data.legend import Legend, coordinate_key
from branchwork.data.thinning import Stride, thinned
from branchwork.data.units import printable
from branchwork.errors import BranchworkError, unknown
from branchwork.runtime.files import PathLike

Names = PathLike | Sequence[PathLike] | None


def read(
    path: Source,
    inputs: Names = None,
    outputs: Names = None,
    split: str | None = None,
    *,
    states: Names = None,
    points: Names = None,
    sensors: Names = None,
    groups: PathLike | None = None,
    stride: Stride = 1,
    default_split: str = "train",
    periodic: Any = None,
    time_axis: int | str | None = None,
    boundaries: Any = None,
) -> Any:
    """Read a data set from NumPy, HDF5, NetCDF, Zarr, xarray, MATLAB, PyTorch, CSV or Excel.

    A folder of runs has a mesh file for each, such as .vtu, and a table of their parameters.
    Conventional names need only the path, and the layout is found from the arrays' dimensions. The
    result's `description` says what was taken. More than 256 MiB stays on disk where the format
    allows: see `Dataset.batches`.

    Args:
        path: A file, a folder of runs, a Zarr store or an `xarray.Dataset`.
        inputs: Names of arrays or columns, as a list or with commas between. One may also be
            another file, or `FILE:NAME`.
        outputs: The same.
        split: "train", "test" or "val", in a file with names such as `y_train` and `y_test`.
        states: The fields that evolve, in place of `outputs`. The result is then `Trajectories`,
            and the file may also be a .pvd or .xdmf series, or a folder with a file for each run.
        points: The array of the outputs' coordinates, or one for each axis in order.
        sensors: The same for the inputs. With several inputs, write each as `INPUT=ARRAY`.
        groups: The array or column whose labels say which samples belong together.
        stride: Keep every k-th node of the grids, or give one k for each axis of the outputs.
        default_split: The split to take if there are several and `split` names none.
        periodic: For each axis of the outputs, whether it wraps round. See `Dataset`.
        time_axis: The axis along which the outputs evolve, or "none". With `states`, it is the
            axis of their array that counts the frames.
        boundaries: For each axis, "dirichlet" or "neumann", or a pair of these for its two ends.

    Raises:
        BranchworkError: With a list of the file's arrays, if their roles or layout are unclear.

    Example:
        >>> import branchwork as bw
        >>> import numpy as np
        >>> np.savez("beam.npz", load=np.ones((50, 30)), sag=np.ones((50, 21)), x=np.arange(21))
        >>> data = bw.read("beam.npz", inputs="load", outputs="sag")
        >>> data.description["points"]
        '21 on [0, 20]'
    """
    asked = _Asked(*map(_names, (inputs, outputs, points, sensors, groups)))
    mentioned = [name for _, name in roles.assignments(itertools.chain(*asked))]
    source, path = path, containers.path_of(path)
    stated = {"periodic": periodic, "boundaries": boundaries}
    if states:
        if outputs or split or sensors or groups:
            raise BranchworkError("With states, leave out outputs, split, sensors and groups.")
        wanted = Wanted(_names(states), asked.inputs, asked.points, time_axis)
        return read_trajectories(source, wanted, stride, **stated)
    if runs.holds_runs(path):
        if split or points or sensors:
            raise BranchworkError(f"{path} has its own coordinates and no splits. Name neither.")
        data = runs.read_runs(path, asked.inputs, asked.outputs, asked.groups)
    elif dataset_file.HEADER in (everything := containers.open_entries(source, mentioned)):
        if split or points or sensors:
            raise BranchworkError(f"{path} has its own coordinates and no splits. Name neither.")
        data = _own(_File(path, everything), asked)
    elif trajectory_file.HEADER in everything:
        return read_trajectories(source, Wanted((), asked.inputs), stride, **stated)
    else:
        named = [name for name in asked.inputs + asked.outputs if name in everything]
        implied = next((roles.split_of(name) for name in named if roles.plain(name)), None)
        entries, split = roles.choose_split(everything, split or implied, default_split, path)
        data = _assemble(_File(path, entries), asked)
        data.description |= {"split": split} if split else {}
    data = _ready(thinned(data, stride)).stating(periodic, time_axis, boundaries)
    data.description = described(data) | data.description
    return data


def read_for_model(
    path: PathLike,
    inputs: list[str],
    outputs: list[str],
    legend: Legend,
    dimension: int,
    **options: Any,
) -> Dataset:
    """Read test data. Where the file does not say which array is which, a model's own names do."""
    if runs.holds_runs(containers.path_of(path)):
        return read(path, inputs or runs.SHAPE, outputs, **options)
    try:
        data = read(path, **options)
        if legend.categories.keys() - data.input_fields.keys():
            raise BranchworkError(f"{path} lacks {', '.join(legend.categories)}. Add that.")
    except BranchworkError:
        axes = legend.axis_names(dimension)
        wanted = list(filter(None, inputs + outputs + axes))
        entries = {roles.plain(k): e for k, e in containers.open_entries(path, wanted).items()}
        held = {name for name in wanted if len(roles.under(entries, name)) == 1}
        if dataset_file.HEADER in entries or not held.issuperset(inputs + outputs):
            raise
        options["points"] = options.get("points") or (axes if held.issuperset(axes) else None)
        return read(path, inputs, outputs, **options)
    return data


class _Asked(NamedTuple):
    """The names that a user gave for each role."""

    inputs: list[str]
    outputs: list[str]
    points: list[str]
    sensors: list[str]
    groups: list[str]


@dataclass(frozen=True)
class _File:
    path: Path
    entries: Entries

    def select(self, names: list[str], role: str) -> Entries:
        """Return the arrays that a user named, here or in other files."""
        found: Entries = {}
        for name in names:
            key = name if name in self.entries else roles.plain(name)
            more = roles.under(self.entries, key) or self._elsewhere(name, role)
            if [found_as.lower() for found_as in more] == [key.lower()]:
                more = dict(zip([key], more.values(), strict=True))  # in the user's spelling
            anonymous = Path(name).stem if len(names) > 1 else ""
            found |= {key or anonymous: entry.usable(key) for key, entry in more.items()}
        return found

    def coordinates(self, names: list[str], role: str) -> Named:
        """Return the coordinates that a user named, in order. A dash leaves an axis its default."""
        found = {name: {"-": None} if name == "-" else self.select([name], role) for name in names}
        return [(key or name, entry) for name in names for key, entry in found[name].items()]

    def labels(self, names: list[str]) -> Entry | None:
        """Return the array that was named for the groups, as a vector."""
        found = self.select(names, "groups")
        if len(found) > 1 or any(len(entry.lengths) > 1 for entry in found.values()):
            raise BranchworkError(f"The groups need one label a sample. Got {listing(found)}.")
        return next(iter(found.values()), None)

    def _elsewhere(self, name: str, role: str) -> Entries:
        if not containers.names_a_file(name):
            raise unknown(f"array in {self.path}:", name, self.entries)
        other = containers.open_named(name)
        return other if len(other) == 1 else roles.remaining(other, {}, role, Path(name))


def _names(names: Names) -> list[str]:
    if isinstance(names, str) and not os.path.isfile(names):  # noqa: PTH113 (never raises)
        return [name.strip() for name in names.split(",") if name.strip()]
    if isinstance(names, str | os.PathLike):
        return [os.fspath(names)]
    if not all(isinstance(name, str | os.PathLike) for name in (() if names is None else names)):
        raise BranchworkError(
            "`read` takes the names of arrays or files. Give arrays to `Dataset`."
        )
    return [os.fspath(name) for name in names or ()]


def _own(file: _File, asked: _Asked) -> Dataset:
    """Restore one of our own files, with only the inputs and outputs that were named."""
    data = storage.restore(file.entries, file.path)
    for fields, names in (data.input_fields, asked.inputs), (data.output_fields, asked.outputs):
        for name in set(names) - set(fields):
            raise unknown(f"array in {file.path}:", name, fields)
        for name in set(fields) - set(names or fields):
            del fields[name]
    data.legend = data.legend.restricted(data.input_fields, data.output_fields)
    if labels := file.labels(asked.groups):
        data.groups = as_groups(np.asarray(labels.values), len(data))
    return data.unwrapped()


def _assemble(file: _File, asked: _Asked) -> Dataset:
    """Choose the arrays by their names, and then line them up by their dimensions."""
    chosen = samples.complete(samples.samples_first(_roles(file, asked), file.path))
    if long := triples.by_point(chosen, inputs_named=bool(asked.inputs)):
        chosen = rows.gather(long)
    _check_tables(chosen)
    located = _located(chosen, file, roles.assignments(asked.sensors))
    used = [name for name, _ in long.points] if long else []
    used = used or [
        x for e in (*located.outputs.values(), *located.inputs.values()) for x in e.sources
    ]
    try:
        located, mesh = connectivity.on_meshes(located)
    except BranchworkError as error:
        raise BranchworkError(f"Cannot use the mesh in {file.path}. {error}") from None
    used += [k for k, x in chosen.spare.items() if mesh and connectivity.is_cells(k, x)]
    unused = listing({name: entry for name, entry in chosen.spare.items() if name not in used})
    left_out = [unused, *(entry.note for _, entry in chosen.arrays), chosen.notes.get("left out")]
    located = located.noting("coordinates from", ", ".join(dict.fromkeys(used)))
    located = located.noting("left out", ", ".join(dict.fromkeys(filter(None, left_out))))
    return _dataset(located, mesh)


def _roles(file: _File, asked: _Asked) -> Roles:
    """Return the arrays that were named for each role, and else those that convention gives it."""
    groups, points = file.labels(asked.groups), file.coordinates(asked.points, "points")
    sensors = {name for _, name in roles.assignments(asked.sensors)}
    others = [groups, *(entry for _, entry in points)]
    others += [entry for name, entry in file.entries.items() if connectivity.is_cells(name, entry)]
    free = {k: e for k, e in file.entries.items() if k not in sensors and e not in others}
    if asked.inputs or asked.outputs:
        inputs, outputs = file.select(asked.inputs, "inputs"), file.select(asked.outputs, "outputs")
        inputs = inputs or roles.remaining(free, outputs, "inputs", file.path)
        outputs = outputs or roles.remaining(free, inputs, "outputs", file.path)
        chosen = roles.named(free, inputs, outputs)
    else:
        chosen = roles.recognise(free, file.path)
    taken = [groups, *(entry for _, entry in chosen.arrays)]
    spare = {k: e for k, e in file.entries.items() if k not in chosen.outputs and e not in taken}
    groups = groups and groups.with_axes(groups.long_axes or [0] * bool(groups.shape))
    return replace(chosen, points=points or chosen.points, groups=groups, spare=spare)


def _located(chosen: Roles, file: _File, sensors: list[tuple[str, str]]) -> Roles:
    """Return the inputs and outputs with their coordinates."""
    outputs = {
        k: matching.of_output(e, chosen.points, chosen.spare) for k, e in chosen.outputs.items()
    }
    first = next(zip(chosen.outputs.values(), outputs.values(), strict=True))
    for name in {name for name, _ in sensors} - {"", *chosen.inputs}:
        raise unknown("input", name, chosen.inputs)
    inputs = {}
    for name, entry in chosen.inputs.items():
        own = [array for owner, array in sensors if owner in ("", name) and len(entry.shape) > 1]
        named = file.coordinates(own, "sensors")
        inputs[name] = matching.of_input(name, entry, named, chosen.spare, first)
    return replace(chosen, inputs=inputs, outputs=outputs)


def _check_tables(chosen: Roles) -> None:
    for name, entry in chosen.arrays:
        if entry.gap:
            raise BranchworkError(
                f"Found an empty cell, NaN or an infinite value in {entry.gap}. "
                "Fill it in, or remove the row."
            )
        column = entry.tabular and entry.numeric and entry.values.ndim == 1 < len(entry.values)
        if column and name.lower() in ("x", "t") and (np.diff(entry.values) > 0).all():
            raise BranchworkError(
                f"The column {name!r} looks like coordinates, so the axes look swapped. "
                "Transpose the table: each sample needs a row. If it is a parameter, rename it."
            )


def _dataset(chosen: Roles, mesh: Any) -> Dataset:
    """Make the data set from arrays that have their samples first, and their coordinates."""
    where, *others = chosen.outputs.values()
    if any(not _same(where.coordinates, other.coordinates) for other in others):
        raise BranchworkError(
            f"The outputs {listing(chosen.outputs)} lie at different points. Choose one."
        )
    for name, entry in chosen.arrays:
        if entry.counts is not None and (name in chosen.inputs or np.ndim(where.coordinates) != 3):
            raise BranchworkError(
                f"The samples of {name!r} differ in length. Only outputs may, and they need each "
                "sample's own coordinates: name those with --points (points= in Python)."
            )
    inputs, outputs = _shortened(chosen.inputs, "input"), _shortened(chosen.outputs, "output")
    units, axes = {name: entry.unit for name, entry in (inputs | outputs).items()}, dict[str, str]()
    functions = [
        (k, x)
        for k, x in inputs.items()
        if isinstance(x.values, list) or math.prod(x.shape[1:]) > 1
    ]
    for of, entry in [*functions, ("points", where)]:
        axes |= {coordinate_key(k, of): printable(x) for k, x in enumerate(entry.axes[0]) if x}
        units |= {coordinate_key(k, of): unit for k, unit in enumerate(entry.axes[1]) if unit}
    given, wanted = ({name: x.values for name, x in role.items()} for role in (inputs, outputs))
    sensors = {name: entry.coordinates for name, entry in inputs.items()}
    groups = chosen.groups and np.asarray(chosen.groups.values)
    data = Dataset(given, wanted, where.coordinates, sensors, mesh=mesh, groups=groups, units=units)
    blocks = tuple(name for name, entry in inputs.items() if entry.blocks)
    data.legend = replace(data.legend, coordinates=axes, blocks=blocks)
    data.description = chosen.notes
    return data.unwrapped()


def _same(first: object, second: object) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return isinstance(first, tuple) == isinstance(second, tuple) and np.array_equal(first, second)  # type: ignore[arg-type]


def _shortened(arrays: Entries, role: str) -> Entries:
    """Return the arrays named without their group or sheet, where that keeps them apart."""
    short = {roles.short(name) or role: entry for name, entry in arrays.items()}
    return short if len(short) == len(arrays) else arrays


def _ready(data: Dataset) -> Dataset:
    """The data in memory if it is small, and without samples whose output is all missing."""
    fields = [*data.input_fields.values(), *data.output_fields.values()]
    on_disk = sum(x.values.nbytes for x in fields if isinstance(x.values, LazyArray))
    if on_disk > lazy.IN_MEMORY_BYTES:
        batch = lazy.batch_size(data.values_per_sample)
        return data.mapped(lambda x: replace(x, values=unpacking.unpacked_once(x.values, batch)))
    data = data.loaded()
    outputs = [np.reshape(x.values, (len(data), -1)) for x in data.output_fields.values()]
    blank = np.all([np.isnan(values).all(axis=1) for values in outputs], axis=0)
    if blank.all():
        raise BranchworkError("Every output is missing, or was never written. Check the file.")
    if note := samples.left_out(np.flatnonzero(blank).tolist(), "with no output written"):
        data = data[~blank]
        before = data.description.get("left out")
        data.description = data.description | {"left out": f"{before}, {note}" if before else note}
    return data
