"""`read`: a data set from a file, with an account of what was taken."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from branchwork.data import containers, coordinates, layouts, lazy, storage
from branchwork.data.coordinates import Located
from branchwork.data.dataset import Dataset, as_groups
from branchwork.data.entry import Entries, Entry, listing
from branchwork.data.field import Field
from branchwork.data.layouts import Layout
from branchwork.data.lazy import LazyArray, Values, view
from branchwork.data.thinning import Stride, thinned
from branchwork.errors import BranchworkError, unknown
from branchwork.files import PathLike

Names = PathLike | Sequence[PathLike] | None


def read(
    path: PathLike,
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
    """Read a data set from .npz, .npy, HDF5, MATLAB, PyTorch, CSV or Excel files.

    Conventional layouts need only the path. The result's `description` says what was taken. HDF5
    and uncompressed NumPy data of more than 256 MiB stays on disk: see `Dataset.batches`.

    Args:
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
    path = Path(path)
    chosen = [_names(names) for names in (inputs, outputs, points, sensors)]
    everything = containers.open_entries(path, chosen[0] + chosen[1] + _names(groups))
    labels = None
    if storage.HEADER in everything:
        if split or points or sensors:
            raise BranchworkError(f"{path} has its own coordinates and no splits. Name neither.")
        data = _own(everything, path, chosen[0], chosen[1])
        labels = _labels(_File(path, everything), groups) if groups else None
    else:
        named = [name for name in chosen[0] + chosen[1] if name in everything]
        implied = next((layouts.split_of(name) for name in named if layouts.plain(name)), None)
        entries, split = layouts.choose_split(everything, split or implied, default_split, path)
        if groups:
            labels = _labels(_File(path, entries), groups)
            entries = {name: entry for name, entry in entries.items() if entry is not labels}
        data = _assemble(_File(path, entries), *chosen)
        data.description |= {"split": split} if split else {}
    if labels is not None:
        data.groups = as_groups(np.asarray(labels.values), len(data))
    data = thinned(data, stride)
    fields = [*data.input_fields.values(), *data.output_fields.values()]
    if (
        sum(f.values.nbytes for f in fields if isinstance(f.values, LazyArray))
        <= lazy.IN_MEMORY_BYTES
    ):
        data = data.loaded()
    data.description = _described(data)
    return data


@dataclass(frozen=True)
class _File:
    path: Path
    entries: Entries

    def select(self, names: list[str], role: str) -> Entries:
        """The arrays that a user named, here or in other files."""
        found: Entries = {}
        for name in names:
            key = name if name in self.entries else layouts.plain(name)
            more = layouts.under(self.entries, key) or self._elsewhere(name, role)
            anonymous = Path(name).stem if len(names) > 1 else ""
            found |= {key or anonymous: entry for key, entry in more.items()}
        return found

    def _elsewhere(self, name: str, role: str) -> Entries:
        if not containers.names_a_file(name):
            raise unknown(f"array in {self.path}:", name, self.entries)
        other = containers.open_named(name)
        return other if len(other) == 1 else layouts.remaining(other, {}, role, Path(name))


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


def _labels(file: _File, name: PathLike) -> Entry:
    found = file.select([os.fspath(name)], "groups")
    if len(found) > 1:
        raise BranchworkError(f"The groups need one array of labels. Choose from {listing(found)}.")
    return next(iter(found.values()))


def _own(entries: Entries, path: Path, inputs: list[str], outputs: list[str]) -> Dataset:
    data = storage.restore(entries, path)
    for fields, names in (data.input_fields, inputs), (data.output_fields, outputs):
        for name in set(names) - set(fields):
            raise unknown(f"array in {path}:", name, fields)
        for name in set(fields) - set(names or fields):
            del fields[name]
    return data.unwrapped()


def _assemble(
    file: _File, inputs: list[str], outputs: list[str], points: list[str], sensors: list[str]
) -> Dataset:
    located = {name.rpartition("=")[2] for name in points + sensors}
    layout = _layout(file, inputs, outputs, located)
    wanted = {name: _samples(entry, name) for name, entry in layout.outputs.items()}
    shape = next(iter(wanted.values())).shape
    given = {name: _samples(entry, name, shape[0]) for name, entry in layout.inputs.items()}
    spare = {k: e for k, e in file.entries.items() if k not in given and k not in wanted}
    if points:
        where = _named(file, points, shape, "points")
    elif layout.points is not None:
        where = Located(layout.points, (layout.notes.pop("points"),))
    else:
        where = _from_header(layout.outputs) or coordinates.of_outputs(spare, shape)
    sites = {}
    for name, values in given.items():
        own = [text.rpartition("=")[2] for text in sensors if text.rpartition("=")[0] in ("", name)]
        if own and values.ndim > 1:
            sites[name] = _named(file, own, values.shape, "sensors")
        elif values.ndim > 1:
            sites[name] = _from_header({name: layout.inputs[name]}) or coordinates.of_input(
                spare, name, values.shape, shape, where
            )
    for name in {text.rpartition("=")[0] for text in sensors} - {"", *given}:
        raise unknown("input", name, given)
    short = _short_names(given, "input")
    data = Dataset(
        {short[name]: values for name, values in given.items()},
        {new: wanted[name] for name, new in _short_names(wanted, "output").items()},
        where.coordinates,
        {short[name]: site.coordinates for name, site in sites.items()},
    )
    data.description = layout.notes | _sources(layout, spare, where, list(sites.values()))
    return data.unwrapped()


def _layout(file: _File, inputs: list[str], outputs: list[str], located: set[str]) -> Layout:
    entries = {name: entry for name, entry in file.entries.items() if name not in located}
    if not inputs and not outputs:
        return layouts.recognise(entries, file.path)
    given, wanted = file.select(inputs, "inputs"), file.select(outputs, "outputs")
    given = given or layouts.remaining(entries, wanted, "inputs", file.path)
    wanted = wanted or layouts.remaining(entries, given, "outputs", file.path)
    return layouts.with_roles(entries, given, wanted)


def _named(file: _File, names: list[str], shape: tuple[int, ...], role: str) -> Located:
    """The coordinates that a user named. A dash leaves an axis its default."""
    if "-" not in names:
        found = [(key or name, e) for name in names for key, e in file.select([name], role).items()]
        return coordinates.named(found, shape)
    axes = (None if n == "-" else _named(file, [n], shape, role).coordinates for n in names)
    return Located(tuple(axes), tuple(name.strip("-") for name in names))


def _from_header(entries: Entries) -> Located | None:
    first, *others = (entry.coordinates for entry in entries.values())
    if not all(np.array_equal(first, other) for other in others):  # type: ignore[arg-type]
        raise BranchworkError(
            f"The outputs {listing(entries)} lie at different points. Choose one."
        )
    return None if first is None else Located(first, ("the header",))


def _samples(entry: Entry, name: str, count: int = 0) -> Values:
    """The values without their axes of length 1. MATLAB stores `count` scalars as one row."""
    if entry.gap:
        raise BranchworkError(
            f"Found an empty cell, NaN or an infinite value in {entry.gap}. "
            "Fill it in, or remove the row."
        )
    if not entry.shape:
        raise BranchworkError(f"{name!r} is a single number. Name an array of samples.")
    column = (
        entry.tabular and name.lower() in ("x", "t") and entry.shape[1] == 1 < len(entry.values)
    )
    if column and (np.diff(np.ravel(entry.values)) > 0).all():
        raise BranchworkError(
            f"The column {name!r} looks like coordinates, so the axes look swapped. "
            "Transpose the table: each sample needs a row. If it is a parameter, rename it."
        )
    first = 0 if entry.shape == (1, count) and count > 1 else slice(None)
    return view(entry.values, first, *(0 if s == 1 else slice(None) for s in entry.shape[1:]))


def _short_names(arrays: dict[str, Values], role: str) -> dict[str, str]:
    """Names without their group or sheet, where that keeps them apart."""
    short = {name: name.rpartition("/")[2] or role for name in arrays}
    return short if len(set(short.values())) == len(short) else {name: name for name in arrays}


def _sources(
    layout: Layout, spare: Entries, points: Located, sensors: list[Located]
) -> dict[str, str]:
    used = dict.fromkeys(name for site in [points, *sensors] for name in site.names if name)
    notes = dict.fromkeys(e.note for e in [*layout.inputs.values(), *layout.outputs.values()])
    unused = listing({name: entry for name, entry in spare.items() if name not in used})
    found = {
        "coordinates from": ", ".join(used),
        "left out": ", ".join(filter(None, [unused, *notes])),
    }
    return {key: text for key, text in found.items() if text}


def _described(data: Dataset) -> dict[str, str]:
    return {
        "samples": f"{len(data):,}" + (", read from disk in batches" if data.on_disk else ""),
        "inputs": "; ".join(f"{k}, {_place(f)}" for k, f in data.input_fields.items()),
        "outputs": ", ".join(f"{k} {f.values.shape[1:]}" for k, f in data.output_fields.items()),
        "points": _place(data.output),
        **({} if data.groups is None else {"groups": f"{len(np.unique(data.groups)):,}"}),
    } | data.description


def _place(field: Field) -> str:
    if field.points is None:
        return "a scalar"
    spans = (
        f"[{x.min():g}, {x.max():g}]" + " (default)" * (k in field.defaulted)
        for k, x in enumerate(field.points.T)
    )
    count = (
        "×".join(str(len(nodes)) for nodes in field.axes)
        if field.axes
        else f"{field.count} scattered"
    )
    return f"{count}{' for each sample' * field.scattered_by_sample} on {' × '.join(spans)}"
