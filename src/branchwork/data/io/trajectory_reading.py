"""`read(path, states=...)`: trajectories from a file of arrays, a series of meshes, or a folder."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from branchwork.data import lazy, limits
from branchwork.data.formats import containers
from branchwork.data.formats.entry import Entries
from branchwork.data.io import runs, trajectory_file
from branchwork.data.layouts import frames, roles
from branchwork.data.thinning import Stride
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError, unknown

SERIES = ".pvd", ".xdmf", ".xmf"
ARRAYS = *containers.HDF5_SUFFIXES, ".npz", ".npy", ".mat", *containers.TORCH_SUFFIXES


class Wanted(NamedTuple):
    """What to take from a file. `rank` is the number of axes of a frame, if a model knows it."""

    states: Sequence[str]
    inputs: Sequence[str] = ()
    points: Sequence[str] = ()
    time_axis: Any = None
    rank: int | None = None


def read_trajectories(
    source: containers.Source, wanted: Wanted, stride: Stride = 1, **structure: Any
) -> Trajectories:
    """Return the runs in a file or a folder, as `read` describes. Large arrays stay on disk."""
    path = containers.path_of(source)
    if path.suffix.lower() in SERIES or runs.holds_runs(path):
        data = _folder(path, wanted)
    else:
        data = _arrays(source, wanted)
    data = data.changed(stride, **structure)
    data = data if 4 * len(data) * data.values_per_sample > lazy.IN_MEMORY_BYTES else data.loaded()
    data.description = _described(data)
    return data


def _arrays(source: containers.Source, wanted: Wanted) -> Trajectories:
    path, (states, inputs, points, time_axis, rank) = containers.path_of(source), wanted
    entries = containers.open_entries(source, [*states, *inputs, *points])
    if trajectory_file.HEADER in entries:
        return trajectory_file.restore(entries, path, states, inputs)
    arrays = [x for x in entries.values() if len(x.lengths) > 1]
    if len(states) == len(arrays) == 1 and (rank or "" in entries):  # It needs no name.
        entries = entries | {states[0]: arrays[0]}
    named = [_selected(entries, names, path) for names in (states, inputs, points)]
    return frames.located(path, entries, named[0], named[1], named[2], time_axis, rank)


def _selected(entries: Entries, names: Sequence[str], path: Path) -> Entries:
    """The named arrays, here or in other files, without the names of their groups."""
    found: Entries = {}
    for name in names:
        more = roles.under(entries, name)
        if not more and containers.names_a_file(name):
            more = {k or Path(name).stem: x for k, x in containers.open_named(name).items()}
        if not more:
            raise unknown(f"array in {path}:", name, entries)
        found |= {roles.short(key): entry.usable(key) for key, entry in more.items()}
    return found


def _folder(path: Path, wanted: Wanted) -> Trajectories:
    """The runs of all the files in a folder, with the parameters that its table has for each."""
    has_series = path.suffix.lower() in SERIES or any(
        x.suffix.lower() in SERIES for pattern in ("*", "*/*") for x in path.glob(pattern)
    )
    if not has_series and not any(x.suffix.lower() in ARRAYS for x in path.glob("*")):
        raise BranchworkError(
            f"{path} holds no runs in time. Give a .pvd or .xdmf series, a file of arrays, or a "
            "folder of either."
        )
    found = runs.Runs.find(path, wanted.inputs, SERIES if has_series else ARRAYS)
    table = {name: x for name in wanted.inputs or found.table if (x := found.column(name))}
    wanted = wanted._replace(inputs=[name for name in wanted.inputs if name not in table])
    parts = [(_series if has_series else _arrays)(x, wanted) for x in found.paths]
    first, *_ = parts
    for file, part in zip(found.paths, parts, strict=True):
        alike = part.mesh.same_as(first.mesh) if part.mesh and first.mesh else True
        if not (alike and np.array_equal(part.frame().points, first.frame().points)):
            raise BranchworkError(f"{file} has other nodes than {found.paths[0]}. Use one mesh.")
        if part.inputs.keys() != first.inputs.keys() or part.fields.keys() != first.fields.keys():
            raise BranchworkError(f"{file} and {found.paths[0]} differ. Name the inputs of both.")
    frames = min(x.frames for x in parts)
    if frames < max(x.frames for x in parts):
        short = found.paths[[x.frames for x in parts].index(frames)]
        raise BranchworkError(f"{short} has only {frames} frames. Give runs of one length.")
    driven = {name for x in parts for name in x.driven}

    def by_run(name: str) -> Any:
        each = []
        for part in parts:
            values = (part.fields | part.inputs)[name]
            held = [lazy.view(values, k) for k in range(len(part))]
            repeated = name in driven and name not in part.driven
            each += [lazy.stacked([x] * frames) for x in held] if repeated else held
        return lazy.stacked(each)

    counts = list(map(len, parts))
    inputs: dict[str, Any] = {k: np.repeat(x.values, counts, axis=0) for k, x in table.items()}
    inputs |= {k: first.unambiguous(by_run(k), k in driven) for k in first.inputs}
    return Trajectories(
        {name: by_run(name) for name in first.fields},
        np.repeat([x.times for x in parts], counts, axis=0),
        first.points,
        inputs=inputs,
        mesh=first.mesh,
        units=first.units | {name: x.unit for name, x in table.items()},
        **first.structure,
    )


def _series(path: Path, wanted: Wanted) -> Trajectories:
    """One run on a mesh. An input that some frames lack keeps its last value."""
    from branchwork.data.formats import series

    times, size, mesh = [], 0, None
    found: dict[str, list[Any]] = {name: [] for name in (*wanted.states, *wanted.inputs)}
    for time, file in series.frames(path):
        if (mesh := mesh or file.mesh) is not file.mesh:
            raise BranchworkError(f"The mesh of {path} changes at time {time:g}. Use a fixed one.")
        for name, values in found.items():
            if name not in file.fields and (name in wanted.states or not values):
                raise unknown(f"field at time {time:g} of {path}:", name, file.fields)
            values.append(file.fields[name] if name in file.fields else values[-1])
            size += values[-1].nbytes
        limits.check_memory(size, path)
        times.append(time)
    arrays = {name: np.array(values)[None] for name, values in found.items()}
    inputs = {k: arrays[k] for k in wanted.inputs}
    inputs = {k: x[:, :1] if (x == x[:, :1]).all() else x for k, x in inputs.items()}
    return Trajectories({k: arrays[k] for k in wanted.states}, times, inputs=inputs, mesh=mesh)


def _described(data: Trajectories) -> dict[str, str]:
    def listed(names: Sequence[str], axes: int) -> str:
        shapes = ((data.fields | data.inputs)[name].shape[axes:] for name in names)
        sizes = ("×".join(map(str, x)) if math.prod(x) > 1 else "a number" for x in shapes)
        return ", ".join(f"{name} ({size})" for name, size in zip(names, sizes, strict=True))

    step = f"{data.interval:g} {data.units.get('t', '')}".rstrip()
    rows = {
        "runs": f"{len(data):,}, of {data.frames:,} frames that are {step} apart",
        "states": listed(list(data.fields), 2),
        "inputs": listed([name for name in data.inputs if name not in data.driven], 1),
        "inputs in time": listed(data.driven, 2),
    }
    return {name: text for name, text in rows.items() if text}
