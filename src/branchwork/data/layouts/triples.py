"""Whether each row of a file's arrays is one point of a sample, as in triples and long tables."""

from dataclasses import replace

import numpy as np

from branchwork.data.field import MOST_AXES, MOST_COMPONENTS
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.layouts import matching, roles, rows
from branchwork.data.layouts.roles import Roles


def by_point(chosen: Roles, inputs_named: bool) -> Roles | None:
    """Return the roles with `points` that have a row for each row of the outputs, if there are any.

    Unless the points were named, it takes inputs that repeat, and coordinates that can be told: by
    names such as x and t, or as the only array left that has a point for each row.
    """
    output, named = next(iter(chosen.outputs.values())), {k: e for k, e in chosen.points if e}
    count, inputs = len(output.values), chosen.inputs
    if output.tabular and not named:
        columns = {
            k: replace(e, values=e.values[:, None]) for k, e in inputs.items() if not e.shape[1:]
        }
        columns = inputs | columns | {k: e for k, e in chosen.spare.items() if e.tabular}
        names = rows.coordinate_columns(columns, inputs if inputs_named else (), chosen.outputs)
        inputs = {name: entry for name, entry in inputs.items() if name not in names}
        found = [(name, columns[name]) for name in names]
        return replace(chosen, inputs=inputs, points=found) if names and inputs else None
    narrow = output.tabular or output.values.size <= count * MOST_COMPONENTS
    if output.shape[1:2] == (count,) or not narrow:
        return None
    points = {k: x for k, e in (named or chosen.spare).items() if (x := _by_row(e, count))}
    if named:
        explained = matching.support(list(named.items()), {}, output)
        long = len(points) == len(named) and (
            not explained or (not output.tabular and _repeat(inputs))
        )
    else:
        marked = {k: e for k, e in points.items() if roles.letter(k) or roles.is_coordinate(k, e)}
        floats = {k: e for k, e in points.items() if e.values.dtype.kind == "f"}
        functions = any(len(entry.shape) > 1 for entry in inputs.values())
        points = marked or (floats if len(floats) == 1 and functions else {})
        long = len(output.shape) == 1 and bool(points) and _repeat(inputs)
    return replace(chosen, points=list(points.items())) if long else None


def _by_row(entry: Entry, count: int) -> Entry | None:
    """Return the array with its rows first, if it could be the coordinates of so many."""
    small = len(entry.lengths) < 3 and entry.values.size <= count * MOST_AXES
    fits = small and count in entry.lengths and (entry.numeric or entry.tabular)
    return entry.with_first(entry.shape.index(count)) if fits else None


def _repeat(inputs: Entries) -> bool:
    """Whether there are at least two rows for each distinct input, on average."""
    arrays = [np.asarray(entry.values) for entry in inputs.values()]
    distinct = {tuple(np.asarray(x).tobytes() for x in row) for row in zip(*arrays, strict=True)}
    return 2 * len(distinct) <= len(arrays[0])
