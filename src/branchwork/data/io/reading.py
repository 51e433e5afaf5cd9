"""`read`: a data set from a file, with an account of what was taken."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from branchwork.data import lazy
from branchwork.data.dataset import Dataset, as_groups
from branchwork.data.formats import containers, unpacking
from branchwork.data.formats.containers import Source
from branchwork.data.formats.entry import Entries, Entry, listing
from branchwork.data.io import storage
from branchwork.data.io.description import described
from branchwork.data.layouts import matching, roles, rows, samples, triples
from branchwork.data.layouts.matching import Located, Named
from branchwork.data.layouts.roles import Roles
from branchwork.data.lazy import LazyArray
from branchwork.data.legend import coordinate_key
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
    points: Names = None,
    sensors: Names = None,
    groups: PathLike | None = None,
    stride: Stride = 1,
    default_split: str = "train",
) -> Dataset:
    """Read a data set from NumPy, HDF5, NetCDF, Zarr, xarray, MATLAB, PyTorch, CSV or Excel.

    Conventional names need only the path, and the layout is found from the arrays' dimensions. The
    result's `description` says what was taken. More than 256 MiB stays on disk where the format
    allows: see `Dataset.batches`.

    Args:
        path: A file, a Zarr store or an `xarray.Dataset`.
        inputs: Names of arrays or columns, as a list or with commas between. One may also be
            another file, or `FILE:NAME`.
        outputs: The same.
        split: "train", "test" or "val", in a file with names such as `y_train` and `y_test`.
        points: The array of the outputs' coordinates, or one for each axis in order.
        sensors: The same for the inputs. With several inputs, write each as `INPUT=ARRAY`.
        groups: The array or column whose labels say which samples belong together.
        stride: Keep every k-th node of the grids, or give one k for each axis of the outputs.
        default_split: The split to take if there are several and `split` names none.
    """
    chosen = [_names(names) for names in (inputs, outputs, points, sensors, groups)]
    mentioned = [name.rpartition("=")[2] for names in chosen for name in names]
    everything, path = containers.open_entries(path, mentioned), containers.path_of(path)
    if storage.HEADER in everything:
        if split or points or sensors:
            raise BranchworkError(f"{path} has its own coordinates and no splits. Name neither.")
        data = _own(everything, path, chosen[0], chosen[1])
        if labels := _File(path, everything).labels(chosen[4]):
            data.groups = as_groups(np.asarray(labels.values), len(data))
    else:
        named = [name for name in chosen[0] + chosen[1] if name in everything]
        implied = next((roles.split_of(name) for name in named if roles.plain(name)), None)
        entries, split = roles.choose_split(everything, split or implied, default_split, path)
        data = _assemble(_File(path, entries), *chosen)
        data.description |= {"split": split} if split else {}
    data = _ready(thinned(data, stride))
    data.description = described(data) | data.description
    return data


def names_in(path: PathLike, wanted: list[str]) -> set[str]:
    """Those of the `wanted` names that `read` would find. Our own files need none."""
    entries = containers.open_entries(path, list(filter(None, wanted)))
    entries = {} if storage.HEADER in entries else {roles.plain(k): e for k, e in entries.items()}
    return {name for name in wanted if name and len(roles.under(entries, name)) == 1}


@dataclass(frozen=True)
class _File:
    path: Path
    entries: Entries

    def select(self, names: list[str], role: str) -> Entries:
        """The arrays that a user named, here or in other files."""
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
        """The coordinates that a user named, in order. A dash leaves an axis its default."""
        found = ({"-": None} if name == "-" else self.select([name], role) for name in names)
        return [
            (k or name, x) for name, more in zip(names, found, strict=True) for k, x in more.items()
        ]

    def labels(self, names: list[str]) -> Entry | None:
        """The array that was named for the groups, as a vector."""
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


def _own(entries: Entries, path: Path, inputs: list[str], outputs: list[str]) -> Dataset:
    data = storage.restore(entries, path)
    for fields, names in (data.input_fields, inputs), (data.output_fields, outputs):
        for name in set(names) - set(fields):
            raise unknown(f"array in {path}:", name, fields)
        for name in set(fields) - set(names or fields):
            del fields[name]
    data.legend = data.legend.restricted(data.input_fields, data.output_fields)
    return data.unwrapped()


def _assemble(
    file: _File,
    inputs: list[str],
    outputs: list[str],
    points: list[str],
    sensors: list[str],
    groups: list[str],
) -> Dataset:
    """Choose the arrays by their names, and then line them up by their dimensions."""
    labels, named = file.labels(groups), file.coordinates(points, "points")
    places = {text.rpartition("=")[2] for text in sensors}
    others = [labels, *(entry for _, entry in named)]
    free = {k: e for k, e in file.entries.items() if k not in places and e not in others}
    chosen = _roles(replace(file, entries=free), file, inputs, outputs)
    named = named or list(chosen.points.items())
    taken = [*chosen.inputs.values(), *chosen.outputs.values(), labels]
    spare = {k: e for k, e in file.entries.items() if k not in chosen.outputs and e not in taken}
    chosen = replace(chosen, points={name: entry for name, entry in named if entry})
    chosen = samples.samples_first(chosen, partial(matching.support, named, spare), file.path)
    chosen, spare, labels = _whole(chosen, spare, labels)
    named = [(name, chosen.points.get(name)) for name, _ in named]
    used = []
    if long := triples.by_point(chosen, spare, inputs_named=bool(inputs)):
        found = rows.gather(long.inputs, long.outputs, long.points, labels)
        chosen = Roles(found.inputs, found.outputs, notes=long.notes | {"layout": found.note})
        labels, named, used = found.groups, [], list(long.points)
    _check_tables(chosen)
    wanted = {name: matching.of_output(e, named, spare) for name, e in chosen.outputs.items()}
    first = next(zip(chosen.outputs.values(), wanted.values(), strict=True))
    for name in {text.rpartition("=")[0] for text in sensors} - {"", *chosen.inputs}:
        raise unknown("input", name, chosen.inputs)
    given = {}
    for name, entry in chosen.inputs.items():
        own = [text.rpartition("=")[2] for text in sensors if text.rpartition("=")[0] in ("", name)]
        sites = file.coordinates(own if len(entry.shape) > 1 else [], "sensors")
        given[name] = matching.of_input(name, entry, sites, spare, first)
    data = _dataset(chosen, given, wanted, labels)
    used = used or [name for x in (*wanted.values(), *given.values()) for name in x.sources]
    data.description = _account(chosen, {k: e for k, e in spare.items() if k not in used}, used)
    return data


def _roles(free: _File, file: _File, inputs: list[str], outputs: list[str]) -> Roles:
    """The inputs and outputs that were named, or else those among the `free` arrays."""
    if not inputs and not outputs:
        return roles.recognise(free.entries, file.path)
    given, wanted = file.select(inputs, "inputs"), file.select(outputs, "outputs")
    given = given or roles.remaining(free.entries, wanted, "inputs", file.path)
    wanted = wanted or roles.remaining(free.entries, given, "outputs", file.path)
    return roles.named(free.entries, given, wanted)


def _whole(
    chosen: Roles, spare: Entries, labels: Entry | None
) -> tuple[Roles, Entries, Entry | None]:
    """Leave out the samples that some input or output lacks, from every array that has them."""
    keep, note = samples.whole([*chosen.inputs.values(), *chosen.outputs.values()])
    labels = labels and samples.with_axes(
        labels, samples.long_axes(labels) or [0] * bool(labels.shape)
    )
    inputs, outputs, points, spare = (
        {name: keep(entry) for name, entry in entries.items()}
        for entries in (chosen.inputs, chosen.outputs, chosen.points, spare)
    )
    notes = chosen.notes | ({"left out": note} if note else {})
    return Roles(inputs, outputs, points, notes), spare, labels and keep(labels)


def _check_tables(chosen: Roles) -> None:
    for name, entry in (*chosen.inputs.items(), *chosen.outputs.items()):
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


def _dataset(
    chosen: Roles, given: dict[str, Located], wanted: dict[str, Located], labels: Entry | None
) -> Dataset:
    where, *others = wanted.values()
    if any(not _same(where.coordinates, other.coordinates) for other in others):
        raise BranchworkError(
            f"The outputs {listing(chosen.outputs)} lie at different points. Choose one."
        )
    for name, entry in (*chosen.inputs.items(), *chosen.outputs.items()):
        if entry.counts is not None and (name in given or np.ndim(where.coordinates) != 3):
            raise BranchworkError(
                f"The samples of {name!r} differ in length. Only outputs may, and they need each "
                "sample's own coordinates: name those with --points (points= in Python)."
            )
    short, short_outputs = _short_names(given, "input"), _short_names(wanted, "output")
    units = {short[name]: entry.unit for name, entry in chosen.inputs.items()}
    units |= {short_outputs[name]: entry.unit for name, entry in chosen.outputs.items()}
    axes: dict[str, str] = {}
    functions = {short[name]: x for name, x in given.items() if x.values.size > len(x.values)}
    for of, site in [*functions.items(), ("points", where)]:
        units |= {coordinate_key(k, of): unit for k, unit in enumerate(site.units) if unit}
        axes |= {coordinate_key(k, of): printable(x) for k, x in enumerate(site.names) if x}
    data = Dataset(
        {short[name]: site.values for name, site in given.items()},
        {short_outputs[name]: site.values for name, site in wanted.items()},
        where.coordinates,
        {short[name]: site.coordinates for name, site in given.items()},
        groups=labels and np.asarray(labels.values),
        units=units,
    )
    blocks = tuple(short[name] for name, site in given.items() if site.blocks)
    data.legend = replace(data.legend, coordinates=axes, blocks=blocks)
    return data.unwrapped()


def _same(first: object, second: object) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return isinstance(first, tuple) == isinstance(second, tuple) and np.array_equal(first, second)  # type: ignore[arg-type]


def _short_names(arrays: dict[str, Located], role: str) -> dict[str, str]:
    """Names without their group or sheet, where that keeps them apart."""
    short = {name: roles.short(name) or role for name in arrays}
    return short if len(set(short.values())) == len(short) else {name: name for name in arrays}


def _account(chosen: Roles, unused: Entries, used: list[str]) -> dict[str, str]:
    notes = [entry.note for entry in (*chosen.inputs.values(), *chosen.outputs.values())]
    left_out = [listing(unused), *notes, chosen.notes.get("left out")]
    found = chosen.notes | {
        "coordinates from": ", ".join(dict.fromkeys(used)),
        "left out": ", ".join(dict.fromkeys(filter(None, left_out))),
    }
    return {key: text for key, text in found.items() if text}


def _ready(data: Dataset) -> Dataset:
    """The data in memory if it is small, and without samples whose output is all missing."""
    fields = [*data.input_fields.values(), *data.output_fields.values()]
    if (
        sum(x.values.nbytes for x in fields if isinstance(x.values, LazyArray))
        > lazy.IN_MEMORY_BYTES
    ):
        batch = max(1, lazy.BATCH_VALUES // data.values_per_sample)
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
