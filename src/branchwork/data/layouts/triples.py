"""Whether each row of a file's arrays is one point of a sample, as in triples and long tables."""

from dataclasses import replace

import numpy as np

from branchwork.data.field import MOST_AXES, MOST_COMPONENTS
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.layouts import matching, roles, rows, samples
from branchwork.data.layouts.roles import Roles


def by_point(chosen: Roles, spare: Entries, inputs_named: bool) -> Roles | None:
    """The roles with `points` that have a row for each row of the outputs, if that is the layout.

    Unless the points were named, it takes inputs that repeat, and coordinates that can be told: by
    names such as x and t, or as the only array left that has a point for each row.
    """
    output = next(iter(chosen.outputs.values()))
    count, scalar = len(output.values), len(output.shape) == 1
    if output.tabular and not chosen.points:
        columns = {
            k: replace(e, values=e.values[:, None]) if e.values.ndim == 1 else e
            for k, e in chosen.inputs.items()
        }
        columns |= {name: entry for name, entry in spare.items() if entry.tabular}
        names = rows.coordinate_columns(
            columns, chosen.inputs if inputs_named else (), chosen.outputs
        )
        inputs = {name: entry for name, entry in chosen.inputs.items() if name not in names}
        points = {name: columns[name] for name in names}
        return replace(chosen, inputs=inputs, points=points) if points and inputs else None
    if output.shape[1:2] == (count,) or not (
        output.tabular or output.values.size <= count * MOST_COMPONENTS
    ):
        return None
    fitting = {k: x for k, e in (chosen.points or spare).items() if (x := _by_row(e, count))}
    if chosen.points:
        explained = matching.support(list(chosen.points.items()), {}, output)
        long = len(fitting) == len(chosen.points) and (
            not explained or (not output.tabular and _repeat(chosen.inputs))
        )
        return replace(chosen, points=fitting) if long else None
    points = {k: e for k, e in fitting.items() if roles.letter(k) or roles.is_coordinate(k, e)}
    floats = {k: e for k, e in fitting.items() if e.values.dtype.kind == "f"}
    functions = any(len(entry.shape) > 1 for entry in chosen.inputs.values())
    points = points or (floats if len(floats) == 1 and functions else {})
    return replace(chosen, points=points) if scalar and points and _repeat(chosen.inputs) else None


def _by_row(entry: Entry, count: int) -> Entry | None:
    """The array with its rows first, if it could be the coordinates of so many."""
    axes = [k for k in samples.long_axes(entry) if entry.shape[k] == count]
    small = len(entry.lengths) < 3 and entry.values.size <= count * MOST_AXES
    return (
        samples.with_first(entry, axes[0])
        if axes and small and (entry.numeric or entry.tabular)
        else None
    )


def _repeat(inputs: Entries) -> bool:
    """Whether there are at least two rows for each distinct input, on average."""
    arrays = [np.asarray(entry.values) for entry in inputs.values()]
    distinct = {tuple(np.asarray(x).tobytes() for x in row) for row in zip(*arrays, strict=True)}
    return 2 * len(distinct) <= len(arrays[0])
