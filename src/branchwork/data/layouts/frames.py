"""Finding the runs, the frames and the coordinates of arrays that hold trajectories.

The time axis is known by its name (NetCDF, Zarr), or else by the length of the file's times. This
covers PDEBench (`t-coordinate`, or `grid/t` in a group for each run), The Well (`dimensions/time`)
and the FNO paper's files, whose time comes last. With no times, it is the axis after the runs.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import lazy, ragged
from branchwork.data.formats.entry import Entries, Entry, listing
from branchwork.data.layouts import connectivity, roles
from branchwork.data.layouts.roles import Roles
from branchwork.data.lazy import Values
from branchwork.data.legend import coordinate_key
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError

TIME = re.compile(r"(.*/)?(t|times?|t-coordinate)", re.I)
AXES = [re.compile(rf"(.*/)?{x}(-coordinate)?", re.I) for x in ("x", "y", "z")]
RUNS = re.compile(r"(run|sample|member|ensemble|trajector|case|reali[sz]ation|batch|sim)\w*", re.I)
SCALARS = "scalars/"  # The Well's parameters


def located(
    path: Path,
    entries: Entries,
    states: Entries,
    inputs: Entries,
    points: Entries,
    time_axis: int | None,
    rank: int | None,
) -> Trajectories:
    """Return the runs in some of a file's arrays. `rank` is the axes of one frame, if known."""
    states = {key: _ended(x) for key, x in states.items()}
    inputs = {key: _ended(x, repeat=True) for key, x in inputs.items()}
    if all(len(x.shape) == rank and not x.stacked for x in states.values()):  # It is one frame.
        states = {
            k: Entry(np.asarray(x.values)[None], x.unit, ("t", *x.dimensions) * bool(x.dimensions))
            for k, x in states.items()
        }
    name, first = max(states.items(), key=lambda item: -len(item[1].shape))
    clock = next((x for key, x in entries.items() if TIME.fullmatch(key) and x.numeric), None)
    if time_axis is not None and time_axis not in range(-len(first.shape), len(first.shape)):
        raise BranchworkError(f"Got time_axis={time_axis!r}, and {name!r} has shape {first.shape}.")
    if len(first.shape) < 2 or any(x.counts is not None for x in states.values()):
        raise BranchworkError(
            f"The states in {path} are {listing(states)}. Each needs frames and points, and the "
            "same points in every run. Runs of unequal length need their frames first."
        )
    grid = _axes(entries, [], [*first.shape[1:]])
    if [x.shape for x in grid if x] == [(n,) for n in first.shape[1:]]:
        rank = len(grid)  # The coordinates leave only the first axis: it is one run.
    time = _time_axis(first, clock, rank) if time_axis is None else time_axis % len(first.shape)
    named = [k for k, x in enumerate(first.dimensions) if RUNS.fullmatch(x)]
    run = named[0] if named else None if time == 0 else 0
    fields = {key: _runs_first(x, run, time) for key, x in states.items()}
    runs, frames, *space = fields[name].shape
    dimensions = [x for k, x in enumerate(first.dimensions) if k not in (run, time)]
    listed = [x for k, x in entries.items() if roles.is_mesh(k) or k == "points"]
    listed = [x for x in listed if len(x.shape) == 2 and space[0] in x.shape]
    axes = [*points.values()] or _axes(entries, dimensions, space) or listed[:1]
    parameters = {k: x for k, x in entries.items() if k.startswith(SCALARS) and x.numeric}
    inputs = inputs or {k.removeprefix(SCALARS): x for k, x in parameters.items()}
    given = {key: _by_run(x, first, run, time, runs) for key, x in inputs.items()}
    units = {key: x.unit for key, x in (states | inputs).items()}
    units |= {coordinate_key(k): x.unit for k, x in enumerate(axes) if x}
    times = None
    if clock:
        times = np.asarray(_ended(clock).values).reshape(
            -1, clock.lengths[-1] if clock.lengths else 1
        )
        # PDEBench stores one time more than it has frames.
        times = times[:, :frames] if times.shape[1] == frames + 1 else times
        times, units["t"] = times[0] if len(times) == 1 else times, clock.unit.split(" since ")[0]
    mesh = _mesh(entries, fields[name], points)
    where = None if mesh else _points(axes, space)
    return Trajectories(fields, times, where, inputs=given, mesh=mesh, units=units)


def _ended(entry: Entry, repeat: bool = False) -> Entry:
    """Runs of unequal length, each filled up with NaN or a `repeat` of its last frame."""
    if entry.counts is None or entry.shape[1] != entry.counts.max():
        return entry
    runs = [x[:count] for x, count in zip(np.asarray(entry.values), entry.counts, strict=True)]
    return replace(entry, values=ragged.filled(runs, "the runs", repeat), counts=None)


def _mesh(entries: Entries, states: Values, points: Entries) -> Any:
    """The mesh of the states, if the file has its cells beside its coordinates."""
    first = {"": Entry(np.asarray(lazy.view(states, slice(1), 0)))}
    return connectivity.on_meshes(Roles({}, first, points=[*points.items()], spare=entries))[1]


def _time_axis(states: Entry, clock: Entry | None, rank: int | None) -> int:
    shape = states.shape
    if named := [k for k, x in enumerate(states.dimensions) if TIME.fullmatch(x)]:
        return named[0]
    if len(shape) == 2 or len(shape) - 1 == rank:
        order = [0, len(shape) - 1]
    else:
        order = [1, len(shape) - 1] if states.stacked else [1, 0, len(shape) - 1]
    count = math.prod(clock.lengths[-1:]) if clock else 0
    return next((k for extra in (0, 1) for k in order if shape[k] + extra == count), order[0])


def _runs_first(entry: Entry, run: int | None, time: int) -> Values:
    """Values as (runs, frames, ...), with a last axis only if it holds several components."""
    front = [time] if run is None else [run, time]
    rest = [k for k in range(len(entry.shape)) if k not in front and entry.shape[k] > 1]
    values = entry.with_axes([*front, *rest]).values
    values = lazy.stacked([values]) if run is None else values
    tensor = values.ndim > 4 and values.shape[-1] == values.shape[-2] == values.ndim - 4
    return lazy.reshaped(values, (*values.shape[1:-2], values.shape[-1] ** 2)) if tensor else values


def _by_run(entry: Entry, states: Entry, run: int | None, time: int, runs: int) -> Values:
    """An input with its runs first. One that all runs share is repeated."""
    if entry.dimensions and states.dimensions:
        front = [states.dimensions[k] for k in (run, time) if k is not None]
        order = [x for x in dict.fromkeys([*front, *states.dimensions]) if x in entry.dimensions]
        order += [x for x in entry.dimensions if x not in order]
        values = entry.with_axes(map(entry.dimensions.index, order)).values
        own = run is not None and front[0] in order
        values = values if own else lazy.stacked([values] * runs)
        # The names tell a series from a field of the same length.
        return np.expand_dims(values, 1 + (front[-1] in order)) if values.ndim == 2 else values
    if run is not None and entry.shape == states.shape:
        return _runs_first(entry, run, time)
    if run is None or entry.shape[:1] != (runs,):
        return lazy.stacked([entry.with_axes(entry.long_axes).values] * runs)
    return entry.with_first(0).values


def _axes(entries: Entries, dimensions: list[str], space: list[int]) -> list[Entry | None]:
    """The coordinates of the axes of space, by their dimensions' names or by convention."""
    if any(x in entries for x in dimensions):
        found = [entries.get(x) for x in dimensions]
        found = [x if x and x.numeric else None for x in found if not x or x.shape != (1,)]
    else:
        found = [next((x for k, x in entries.items() if a.fullmatch(k)), None) for a in AXES]
        found = [x for x in found if x and x.lengths]
    while found and found[-1] is None and space[len(found) - 1] <= 3:  # a vector's components
        found.pop()
    lengths = [x.lengths[-1] if x else n for x, n in zip(found, space, strict=False)]
    scattered = len(found) > 1 and all(x and x.lengths == (space[0],) for x in found)
    return found if scattered or lengths == space[: len(found)] else []


def _points(axes: Sequence[Entry | None], space: list[int]) -> Any:
    """Coordinates in the form that `Trajectories` takes. Those stored for each run are alike."""
    found: Any = [x and np.asarray(x.values[0] if x.stacked else x.values).squeeze() for x in axes]
    if len(found) == 1 and np.ndim(found[0]) > 1:
        return found[0]
    scattered = len(found) > 1 and [np.size(x) for x in found if x is not None] != [
        n for x, n in zip(found, space, strict=False) if x is not None
    ]
    return np.stack(found, axis=-1) if scattered else tuple(found) or None
