"""`read(path, states=...)`: trajectories from a file of arrays, a series of meshes, or a folder."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from branchwork.data import joining, lazy, limits
from branchwork.data.formats import containers
from branchwork.data.formats.entry import Entries
from branchwork.data.formats.meshes import FORMATS
from branchwork.data.io import runs, trajectory_file
from branchwork.data.layouts import frames, roles
from branchwork.data.thinning import Stride
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError, unknown

SERIES = ".pvd", ".xdmf", ".xmf", ".e", ".exo", ".ex2"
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
    series, arrays = (runs.listed(path, kinds) for kinds in (SERIES, ARRAYS))
    if not path.is_dir():
        series, arrays = runs.listed(path, [path.suffix.lower()]), []
    groups = {x: {x: 0.0} for x in series or arrays} or _numbered(runs.listed(path, FORMATS))
    if not groups and path.exists():
        raise BranchworkError(
            f"{path} holds no runs in time. Give a .pvd or .xdmf series, a file of arrays, or a "
            "folder of either."
        )
    found = runs.Runs.find(path, wanted.inputs, list(groups))
    table = {name: x for name in wanted.inputs or found.table if (x := found.column(name))}
    wanted = wanted._replace(inputs=[name for name in wanted.inputs if name not in table])
    parts = []
    for file in found.paths:
        try:
            part = _arrays(file, wanted) if arrays and not series else _series(groups[file], wanted)
        except BranchworkError as error:
            named = str(error) if file.stem in str(error) else f"Cannot use {file}. {error}"
            raise BranchworkError(named) from None
        parts.append(part)
    counts = list(map(len, parts))
    columns = {k: (np.repeat(x.values, counts, axis=0), x.unit) for k, x in table.items()}
    return joining.runs(parts, found.paths, columns)


def _numbered(paths: list[Path]) -> dict[Path, dict[Path, float]]:
    """Runs of files whose names differ only in a last number, with each file's count of steps."""
    found: dict[Path, dict[Path, int]] = defaultdict(dict)
    for path in paths:
        if parts := re.fullmatch(r"(.*?)[-_.]?(\d+)", path.stem):
            found[path.with_stem(parts[1] or "frames")][path] = int(parts[2])
    return {
        run: {x: (k - min(files.values())) / step for x, k in files.items()}
        for run, files in found.items()
        for step in [min(np.diff(np.unique([*files.values()])), default=1)]
    } or {path: {path: 0.0} for path in paths}


def _series(paths: dict[Path, float], wanted: Wanted) -> Trajectories:
    """One run on a mesh. An input that some frames lack keeps its last value."""
    from branchwork.data.formats import series

    times, size, mesh, path = [], 0, None, next(iter(paths))
    found: dict[str, list[Any]] = {name: [] for name in (*wanted.states, *wanted.inputs)}
    for time, file in series.frames(paths):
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
    on_disk = any(isinstance(x, lazy.LazyArray) for x in data.fields.values())
    fewest = data.frames if on_disk else data.lengths.min()  # On disk, that takes a pass.
    frames = " to ".join(f"{n:,}" for n in sorted({fewest, data.frames}))
    rows = {
        "runs": f"{len(data):,}, of {frames} frames that are {step} apart",
        "states": listed(list(data.fields), 2),
        "inputs": listed([name for name in data.inputs if name not in data.driven], 1),
        "inputs in time": listed(data.driven, 2),
    }
    return {name: text for name, text in rows.items() if text}
