"""The first step in matching a file's dimensions: which axis of each array counts the samples."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import lazy, limits
from branchwork.data.field import MOST_AXES
from branchwork.data.formats.entry import Entry, listing
from branchwork.data.layouts import roles
from branchwork.data.layouts.roles import Roles
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

CLEARLY = 1.5  # The ratio of two roughnesses from which the values show their orientation.
PROBED = 64  # Lines along each axis on which the roughness is measured.

Support = Callable[[Entry], int]
"""How strongly the file's coordinates bear out an output that has its samples first."""


def samples_first(chosen: Roles, support: Support, path: Path) -> Roles:
    """The inputs and outputs with their samples first, and with no other axis of length 1.

    The samples are the dimension that all of them share: by its name where the format has names,
    and else by its length, on the first axis or on the last.
    """
    arrays = [*chosen.outputs.values(), *chosen.inputs.values()]
    for name, entry in (*chosen.inputs.items(), *chosen.outputs.items()):
        if not entry.usable(name).shape:
            raise BranchworkError(f"{name!r} is a single number. Name an array of samples.")
    if all(entry.labels and not entry.tabular for entry in arrays):
        axes: list[int] | None = [0] * len(arrays)  # They were stacked, and are paired by label.
    elif all(entry.dimensions for entry in arrays):
        axes = _by_name(arrays)
    else:
        axes = _by_length(arrays, support)
    if axes is None:
        raise BranchworkError(
            f"Found no number of samples that the arrays of {path} clearly share: "
            f"{listing(chosen.inputs | chosen.outputs)}. Every array needs the same number, and "
            "samples come first. If the axes are swapped, transpose the arrays, or name the "
            "coordinates with --points (points= in Python)."
        )
    turned = [with_first(entry, axis) for entry, axis in zip(arrays, axes, strict=True)]
    for entry in turned:
        limits.check(len(entry.values), limits.SAMPLES, f"samples in {path}")
        limits.check(
            math.prod(entry.shape[1:]), limits.SAMPLE_VALUES, f"values in a sample of {path}"
        )
    names = [*chosen.outputs, *chosen.inputs]
    last = [
        k for k, e, axis in zip(names, arrays, axes, strict=True) if math.prod(e.shape[:axis]) > 1
    ]
    notes = (
        {"transposed": f"{', '.join(x or 'an array' for x in last)}, to put the samples first"}
        if last
        else {}
    )
    outputs = dict(zip(chosen.outputs, turned, strict=False))
    inputs = dict(zip(chosen.inputs, turned[len(outputs) :], strict=True))
    return Roles(inputs, outputs, chosen.points, chosen.notes | notes)


def with_first(entry: Entry, axis: int) -> Entry:
    """The array with this axis first, and without its other axes of length 1."""
    return with_axes(entry, [axis, *(k for k in long_axes(entry) if k != axis)])


def long_axes(entry: Entry) -> list[int]:
    return [k for k, length in enumerate(entry.shape) if length != 1]


def with_axes(entry: Entry, axes: Iterable[int]) -> Entry:
    """The array with these axes in this order. The others must have length 1."""
    axes = list(axes)
    keys = (slice(None) if k in axes else 0 for k in range(len(entry.shape)))
    kept = lazy.view(entry.values, *keys) if axes else np.asarray(entry.values).reshape(())
    return replace(
        entry,
        values=lazy.transposed(kept, np.argsort(np.argsort(axes)).tolist()),
        dimensions=tuple(entry.dimensions[k] for k in axes if entry.dimensions),
        written=tuple(entry.written[k] for k in axes if entry.written),
        coordinates=entry.coordinates if axes[:1] == [0] else None,
        labels=entry.labels if axes[:1] == [0] else (),
    )


def sample_dimension(shared: Iterable[str]) -> str | None:
    """Of these names, the likeliest for the samples: "run" before "time", and that before "x"."""
    ranks = {
        name: (not roles.SAMPLE.fullmatch(name), roles.letter(name) in list("xyz"))
        for name in shared
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def _by_name(arrays: list[Entry]) -> list[int] | None:
    shared = [x for x in arrays[0].dimensions if all(x in entry.dimensions for entry in arrays)]
    name = sample_dimension(shared)
    if name is None:  # Files that were written apart may not agree on a name.
        return [0] * len(arrays) if len({len(e.values) for e in arrays}) == 1 else None
    if not roles.SAMPLE.fullmatch(name) and any(map(roles.SAMPLE.fullmatch, arrays[0].dimensions)):
        raise BranchworkError(
            f"The outputs have the dimensions {', '.join(arrays[0].dimensions)}, and some array "
            "lacks that of the samples. Leave out any input that is the same for all samples."
        )
    return [entry.dimensions.index(name) for entry in arrays]


def _by_length(arrays: list[Entry], support: Support) -> list[int] | None:
    output = arrays[0]
    first, last = _sharing(arrays, 0), _sharing(arrays, -1)

    def borne_out(axes: list[int] | None) -> int:
        return support(with_first(output, axes[0])) if axes else 0

    if all(entry.shape[0] == 1 for entry in arrays):
        single = [0] * len(arrays)
        if len(output.lengths) < 2 or not first or borne_out(single) > borne_out(first):
            return single
    if last is None or last == first:
        return first
    if not first and any(
        len(e.lengths) < 2 or k == long_axes(e)[0] for e, k in zip(arrays, last, strict=True)
    ):
        return last
    # Every array would be turned. The same shapes come of arrays with unequal numbers of samples.
    coordinates = borne_out(last) if not borne_out(first) else 0
    if first and not coordinates:
        return first
    lengths = [entry.lengths[0] for entry in arrays]
    far_apart = max(lengths) >= 2 * min(lengths)
    return last if coordinates + far_apart + _smoother_down(output) > 0 else first


def _sharing(arrays: list[Entry], end: int) -> list[int] | None:
    """Each array's first or last axis that is as long as the output's at this `end`.

    An array may do with either. That counts as its first, unless the output has its samples last.
    """
    if not all(entry.lengths for entry in arrays):
        return None
    count, axes = arrays[0].lengths[end], [long_axes(arrays[0])[end]]
    for entry in arrays[1:]:
        ends = dict.fromkeys(long_axes(entry)[k] for k in (0, -1))
        fitting = [k for k in ends if entry.shape[k] == count]
        if not fitting or (len(fitting) > 1 and end):
            return None
        axes.append(fitting[0])
    # Titles, and the stacking of one array for each sample, leave no doubt about the first axis.
    settled = (entry.coordinates is not None or entry.labels for entry in arrays)
    return None if any(x and k for x, k in zip(settled, axes, strict=True)) else axes


def _smoother_down(entry: Entry) -> int:
    """1 if the values are clearly smoother along the first axis, and -1 if along the last."""
    corner = lazy.view(entry.values, *[slice(PROBED)] * len(entry.shape))
    if not entry.numeric or not corner.size:
        return 0
    values = np.nan_to_num(np.asarray(corner).squeeze().real.astype(float))
    down, across = (np.abs(np.diff(values, axis=k)).mean() for k in (0, -1))
    return int(across > CLEARLY * down) - int(down > CLEARLY * across)


def whole(arrays: list[Entry]) -> tuple[Callable[[Entry], Entry], str]:
    """What keeps an array's samples that all these arrays have in full, and a note on the others.

    Arrays that were stacked from one for each sample are paired by their labels.
    """
    names = [set(entry.labels) for entry in arrays if entry.labels and not entry.tabular]
    common = set.intersection(*names) if names else set()
    lost = sorted(set.union(*names) - common) if common else []
    count = max((len(entry.values) for entry in arrays if entry.written), default=0)
    written = [_before_the_crash(entry) for entry in arrays if entry.written]
    rows = reduce(np.intersect1d, written) if written else None
    if rows is not None and not len(rows):
        raise BranchworkError(
            "No sample was written in full. Run the program that made the file again. If the "
            "parts that it left out are meant to be zero, write the zeros."
        )

    def keep(entry: Entry) -> Entry:
        if common and common < set(entry.labels):
            return taken(entry, np.flatnonzero([label in common for label in entry.labels]))
        if rows is None or entry.shape[:1] != (count,):
            return entry
        # Coordinates that all samples share may be as many as the samples.
        shared = entry not in arrays and any(count in x.shape[1:] for x in arrays)
        return entry if shared and entry.values.size <= count * MOST_AXES else taken(entry, rows)

    lost += [] if rows is None else np.setdiff1d(np.arange(count), rows).tolist()
    return keep, left_out(lost, "never written in full")


def left_out(samples: list[Any], reason: str) -> str:
    """The note that lists samples which are not used."""
    shown = ", ".join(map(str, samples[:5])) + ", ..." * (len(samples) > 5)
    return f"{len(samples):,} of the samples, {reason} ({shown})" if samples else ""


def taken(entry: Entry, rows: Array) -> Entry:
    """Some of an array's samples."""
    return replace(
        entry,
        values=lazy.view(entry.values, rows),
        labels=tuple(entry.labels[k] for k in rows) if entry.labels else (),
        counts=None if entry.counts is None else entry.counts[rows],
        written=(),
    )


def _before_the_crash(entry: Entry) -> Array:
    """The written samples, without the blank ones that fill up a chunk before a missing one."""
    written, blank = entry.written[0], []
    for end in np.flatnonzero(np.diff(written, append=len(entry.values)) > 1):
        while end >= 0 and not np.nan_to_num(np.asarray(entry.values[int(written[end])])).any():
            blank.append(end)
            end -= 1
    return np.delete(written, blank)
