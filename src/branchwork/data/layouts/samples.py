"""The first step in matching a file's dimensions: which axis of each array counts the samples."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import lazy, limits
from branchwork.data.field import MOST_AXES
from branchwork.data.formats.entry import Entry, listing
from branchwork.data.layouts import roles
from branchwork.data.layouts.matching import CLEARLY, PROBED, support
from branchwork.data.layouts.roles import Roles
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array


def samples_first(chosen: Roles, path: Path) -> Roles:
    """Return the inputs and outputs with their samples first, and no other axis of length 1.

    The samples are the dimension that all of them share: by its name where the format has names,
    and else by its length, on the first axis or on the last.
    """
    for name, entry in chosen.arrays:
        if not entry.usable(name).shape:
            raise BranchworkError(f"{name!r} is a single number. Name an array of samples.")
    names, arrays = zip(*chosen.outputs.items(), *chosen.inputs.items(), strict=True)
    if all(entry.stacked for entry in arrays):
        axes: list[int] | None = [0] * len(arrays)  # They are paired by their labels.
    else:
        axes = _by_name(arrays) if all(e.dimensions for e in arrays) else _by_length(arrays, chosen)
    if axes is None:
        raise BranchworkError(
            f"Found no number of samples that the arrays of {path} clearly share: "
            f"{listing(chosen.inputs | chosen.outputs)}. Every array needs the same number, and "
            "samples come first. If the axes are swapped, transpose the arrays, or name the "
            "coordinates with --points (points= in Python)."
        )
    turned, moved, count = [], [], len(chosen.outputs)
    for name, entry, axis in zip(names, arrays, axes, strict=True):
        turned.append((name, entry.with_first(axis)))
        limits.check_samples(turned[-1][1].shape, path)
        moved += [name or "an array"] * (math.prod(entry.shape[:axis]) > 1)
    chosen = replace(chosen, outputs=dict(turned[:count]), inputs=dict(turned[count:]))
    return chosen.noting("transposed", f"{', '.join(moved)}, to put the samples first" * any(moved))


def sample_dimension(shared: Iterable[str]) -> str | None:
    """Choose the likeliest name for the samples' dimension: "run" before "time" before "x"."""
    ranks = {x: (not roles.SAMPLE.fullmatch(x), roles.letter(x) in list("xyz")) for x in shared}
    return min(ranks, key=ranks.__getitem__, default=None)


def _by_name(arrays: Sequence[Entry]) -> list[int] | None:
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


def _by_length(arrays: Sequence[Entry], chosen: Roles) -> list[int] | None:
    output = arrays[0]
    first, last = _sharing(arrays, 0), _sharing(arrays, -1)

    def borne_out(axes: list[int] | None) -> int:
        return support(chosen.points, chosen.spare, output.with_first(axes[0])) if axes else 0

    if all(entry.shape[0] == 1 for entry in arrays):
        single = [0] * len(arrays)
        if len(output.lengths) < 2 or not first or borne_out(single) > borne_out(first):
            return single
    if last is None or last == first:
        return first
    if not first and any(k == e.long_axes[0] for e, k in zip(arrays, last, strict=True)):
        return last
    # Every array would be turned. The same shapes come of arrays with unequal numbers of samples.
    coordinates = borne_out(last) if not borne_out(first) else 0
    if first and not coordinates:
        return first
    lengths = [entry.lengths[0] for entry in arrays]
    far_apart = max(lengths) >= 2 * min(lengths)
    return last if coordinates + far_apart + _smoother_down(output) > 0 else first


def _sharing(arrays: Sequence[Entry], end: int) -> list[int] | None:
    """Each array's first or last axis that is as long as the output's at this `end`.

    An array may do with either. That counts as its first, unless the output has its samples last.
    """
    if not all(entry.lengths for entry in arrays):
        return None
    count, axes = arrays[0].lengths[end], [arrays[0].long_axes[end]]
    for entry in arrays[1:]:
        ends = dict.fromkeys(entry.long_axes[k] for k in (0, -1))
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


def complete(chosen: Roles) -> Roles:
    """Leave out the samples that some input or output lacks, and list them under "left out".

    Arrays that were stacked from one for each sample are paired by their labels.
    """
    arrays = [entry for _, entry in chosen.arrays]
    names = [set(entry.labels) for entry in arrays if entry.stacked]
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
            return entry.take(np.flatnonzero([label in common for label in entry.labels]))
        if rows is None or entry.shape[:1] != (count,):
            return entry
        # Coordinates that all samples share may be as many as the samples.
        shared = entry not in arrays and any(count in x.shape[1:] for x in arrays)
        return entry if shared and entry.values.size <= count * MOST_AXES else entry.take(rows)

    lost += [] if rows is None else np.setdiff1d(np.arange(count), rows).tolist()
    return chosen.mapped(keep).noting("left out", left_out(lost, "never written in full"))


def left_out(samples: list[Any], reason: str) -> str:
    """Return the note that lists samples which are not used."""
    shown = ", ".join(map(str, samples[:5])) + ", ..." * (len(samples) > 5)
    return f"{len(samples):,} of the samples, {reason} ({shown})" if samples else ""


def _before_the_crash(entry: Entry) -> Array:
    """The written samples, without the blank ones that fill up a chunk before a missing one."""
    written, blank = entry.written[0], []
    for end in np.flatnonzero(np.diff(written, append=len(entry.values)) > 1):
        while end >= 0 and not np.nan_to_num(np.asarray(entry.values[int(written[end])])).any():
            blank.append(end)
            end -= 1
    return np.delete(written, blank)
