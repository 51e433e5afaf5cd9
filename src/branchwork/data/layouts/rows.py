"""Long tables and DeepXDE's triples, in which each row holds one point of one sample.

Rows are compared by their codes: integers from 0 that are equal where the values are.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from branchwork.data import ragged
from branchwork.data.formats.entry import Entries, Entry, listing
from branchwork.data.layouts.roles import Roles, short
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array, check_finite

# Samples count as sharing their points if filling in the absent rows adds no more than half.
SHARED = 1.5
_COORDINATE = re.compile(r"[xyzXYZrt]|(?i:time|depth|distance|position)")


def gather(chosen: Roles, axes: Mapping[str, Sequence[str]] | None = None) -> Roles:
    """Gather rows, which may come in any order, into samples.

    An input that varies within a sample becomes a function of the coordinates that it varies with.
    Functions carry their `coordinates`: (q, d), or (n, q, d) where each sample has its own. Those
    with fewer than q points repeat theirs, and `counts` has their numbers.

    Args:
        chosen: The arrays, whose `points` have as many rows as the others.
        axes: If a model is at hand, the names of the `points` on which each input depends.
    """
    inputs, outputs, groups = chosen.inputs, chosen.outputs, chosen.groups
    points = {name: entry for name, entry in chosen.points if entry}
    table = _Table.of(inputs | outputs | ({"groups": groups} if groups else {}), points)
    sample = _samples(table, inputs, groups, axes)
    first = np.unique(sample, return_index=True)[1]
    names: tuple[str, ...] = ()
    if table.labels is not None and _is_constant(_codes(table.labels), sample):
        names = tuple(table.labels[first].tolist())
    if groups is not None:
        if not _is_constant(_codes(groups.values), sample):
            raise BranchworkError("The groups differ within a sample. Give each sample one group.")
        groups = replace(groups, values=np.asarray(groups.values)[first], labels=names)
    given = {
        name: _input(table, sample, name, replace(entry, labels=names), (axes or {}).get(name))
        for name, entry in inputs.items()
    }
    wanted = _outputs(table, sample, {k: replace(e, labels=names) for k, e in outputs.items()})
    kind = "rows" if table.tabular else "triples"
    note = f"{len(sample):,} {kind} of {len(first):,} {'samples' if table.tabular else 'inputs'}"
    for entry in list(wanted.values())[:1]:
        if entry.counts is not None:
            note += f"; those with fewer than {entry.counts.max()} points repeat theirs"
        elif entry.coordinates is not None and entry.coordinates.ndim == 2:
            note += ", which share their points"
    return Roles(given, wanted, (), groups, chosen.spare, chosen.notes | {"layout": note})


def coordinate_columns(entries: Entries, inputs: Collection[str], outputs: Entries) -> list[str]:
    """Find the columns, such as x and t, that make a table long though nobody named them.

    They could be parameters too. So a run column must repeat with them, or else the `inputs`, if
    any were named, must leave them out and repeat.
    """
    if not outputs or not all(e.tabular and e.coordinates is None for e in outputs.values()):
        return []
    count = len(next(iter(outputs.values())).values)
    others = {k: e for k, e in entries.items() if k not in outputs and len(e.values) == count}
    points = {
        name: entry
        for name, entry in others.items()
        if entry.tabular and entry.shape[1] == 1 and name not in inputs and not entry.gap
        if entry.numeric and _COORDINATE.fullmatch(short(name))
    }
    if not points:
        return []
    table = _Table.of(outputs, points)
    given = {k: e for k, e in others.items() if k not in points and (k in inputs or not inputs)}
    try:
        sample = _samples(table, given, None, None)
    except BranchworkError:
        return []
    runs = table.labels is not None and _number(_codes(table.labels)) == _number(sample)
    return list(points) if (runs or inputs) and 1 < _number(sample) <= count / 2 else []


@dataclass(frozen=True, eq=False)
class _Table:
    """Each row's point as (rows, d), that point's code, and its label if labels repeat."""

    where: Array
    site: Array
    names: tuple[str, ...]
    units: tuple[str, ...]
    labels: Array | None
    tabular: bool

    @classmethod
    def of(cls, columns: Entries, points: Entries) -> "_Table":
        entries = [entry.usable(name) for name, entry in [*columns.items(), *points.items()]]
        if len({e.shape[:1] for e in entries}) > 1 or not all(e.values.size for e in entries):
            raise BranchworkError(
                f"Found {listing(columns | points)}. With one row for each point, they all need "
                "the same number of rows."
            )
        blocks, names, units = [], list[str](), list[str]()
        for name, entry in points.items():
            if entry.gap or not entry.numeric:
                raise BranchworkError(
                    f"Found no number in {entry.gap or repr(name)}. Give each row its coordinates."
                )
            blocks.append(block := np.asarray(entry.values, float).reshape(len(entry.values), -1))
            check_finite(block, f"the points {name!r}")
            names += [short(name) if entry.tabular else ""] * block.shape[1]
            units += [entry.unit] * block.shape[1]
        where = np.hstack(blocks)
        site = _joint(*map(_codes, where.T))
        # A label may stand only in its run's first row, as merged cells leave it.
        labels = np.array(entries[0].labels, str)
        labels = labels[np.maximum.accumulate(np.arange(len(labels)) * (labels != ""))]
        repeats = len(labels) == len(site) and not _is_constant(site, _codes(labels))
        tabular = all(entry.tabular for entry in entries)
        return cls(where, site, tuple(names), tuple(units), labels if repeats else None, tabular)

    def has_repeats(self, sample: Array) -> bool:
        """Return whether a sample would have two rows for one point."""
        return _number(_joint(sample, self.site)) < len(sample)

    def place(self, row: int) -> str:
        """Return a row's point, for a message."""
        return ", ".join(f"{k} = {x:g}" for k, x in zip(self.names, self.where[row], strict=True))


def _samples(
    table: _Table, inputs: Entries, groups: Entry | None, axes: Mapping[str, Sequence[str]] | None
) -> Array:
    """Each row's sample: by a run column, by the scalar inputs, or else by the rows' order."""
    site, codes = table.site, {name: _codes(entry.values) for name, entry in inputs.items()}
    runs = [_codes(x) for x in (table.labels, groups and groups.values) if x is not None]
    for run in runs:
        # Labels may be those of a material, not of a run. Then scalars change within them.
        shared = _number(run) > 1 and _number(run) * _number(site) <= SHARED * len(site)
        scalars = [e for name, e in inputs.items() if not (axes[name] if axes else shared)]
        if all(_is_scalar(entry, run) for entry in scalars) and not table.has_repeats(run):
            return _in_order(run, table.labels)
    keys = [
        code
        for k, code in codes.items()
        if (not axes[k] if axes else _could_be_scalar(inputs[k], code, site))
    ]
    sample = _joint(np.zeros_like(site), *keys)
    if not table.tabular and len(keys) == len(codes):
        return _in_order(sample)  # Triples may repeat a point, or have one for each input.
    if table.has_repeats(sample):
        sample = _joint(sample, *runs)
    if table.has_repeats(sample):
        sample = _blocks(table, sample, list(codes.values()))
    if _number(sample) > len(site) / 2 and not axes:
        if any(_number(run) == 1 and not table.has_repeats(run) for run in runs):
            return np.zeros_like(site)
        name = max(codes, key=lambda name: _number(codes[name]))
        raise BranchworkError(
            f"The input {name!r} changes from row to row, so few rows share a sample. If it is a "
            "function, give it at the same points in every sample, and add a column named 'run'."
        )
    return _in_order(sample)


def _could_be_scalar(entry: Entry, code: Array, site: Array) -> bool:
    """Where all samples have the same points, a scalar takes the same values at each of them."""
    visits = np.bincount(site)
    if entry.values.size > len(site) and not entry.tabular:
        return True  # A whole function in each row.
    if visits.max() == 1 or visits.max() * len(visits) > SHARED * len(site):
        return True  # Each sample has its own points.
    if visits.min() < visits.max():
        return _number(code) <= 2 * visits.max()
    at_each_point = code[np.lexsort((code, site))].reshape(len(visits), -1)
    return bool((at_each_point == at_each_point[0]).all())


def _blocks(table: _Table, sample: Array, inputs: list[Array]) -> Array:
    """Samples that follow each other, where each has every point once and inputs of its own."""
    count = _number(table.site)
    blocks = np.arange(len(sample)) // count
    if len(sample) % count == 0 and not table.has_repeats(blocks):
        readings = _joint(table.site, *inputs)[np.lexsort((table.site, blocks))]
        if _number(_codes(readings.reshape(-1, count))) == _number(blocks):
            return blocks
    cell = _joint(sample, table.site)
    row = int(np.argmax(np.bincount(cell)[cell] > 1))
    run = "" if table.labels is None else f" of {str(table.labels[row])!r}"
    raise BranchworkError(
        f"Cannot tell apart several rows{run} at {table.place(row)}. Name every coordinate in "
        "--points and every parameter in --inputs, or number the samples in a column named 'run'. "
        "Remove any row that is a copy."
    )


def _in_order(sample: Array, labels: Array | None = None) -> Array:
    """Samples renumbered by their labels if those are whole numbers, or else as they appear."""
    first = np.unique(sample, return_index=True)[1]
    if labels is not None and np.char.isdecimal(labels[first]).all():
        first = np.array([float(label) for label in labels[first]])
    return np.argsort(np.argsort(first, kind="stable"))[sample]


def _input(
    table: _Table, sample: Array, name: str, entry: Entry, axes: Sequence[str] | None
) -> Entry:
    """One value for each sample, or a function with NaN at the sensors that a sample lacks."""
    values, rows = np.asarray(entry.values), np.flatnonzero(_known(entry))
    if not len(rows) or (not axes and _is_scalar(entry, sample)):
        chosen = np.unique(sample, return_index=True)[1]
        chosen[sample[rows]] = rows
        whole = values.dtype.kind not in "fc" or np.isfinite(values[chosen]).all()
        filled = whole and _known(entry)[chosen].all()
        return replace(entry, values=values[chosen], gap="" if filled else entry.gap)
    if not entry.numeric or (axes is not None and not axes):
        last = np.empty(_number(sample), int)
        last[sample[rows]] = rows
        code = _codes(values)
        row = rows[np.argmax(code[rows] != code[last[sample[rows]]])]
        raise BranchworkError(
            f"The input {name!r} is {values[row].squeeze().tolist()!r} at {table.place(row)} of "
            f"{_called(entry, sample[row])}, and {values[last[sample[row]]].squeeze().tolist()!r} "
            "elsewhere in it. Give each sample one value."
        )
    kept = [table.names.index(axis) for axis in axes or ()]
    kept = kept or _varying_axes(table.where[rows], sample[rows], _codes(values[rows]))
    sensor = _joint(*map(_codes, table.where[rows][:, kept].T))
    if not _is_constant(_codes(values[rows]), _joint(sample[rows], sensor)):
        raise BranchworkError(f"The input {name!r} has two values at one of its sensors. Give one.")
    shape = _number(sample), _number(sensor)
    remedy = "Interpolate the readings to one set of sensors."
    ragged.check_padding(
        shape[0] * shape[1], len(sample), f"places for readings of {name!r}", remedy
    )
    readings = np.full((*shape, *values.shape[1:]), np.nan, np.result_type(values, float))
    readings[sample[rows], sensor] = values[rows]
    sites = rows[np.unique(sensor, return_index=True)[1]]
    gaps = (
        f"{name!r} of {_called(entry, k)} at {table.place(sites[at])}"
        for k, at, *_ in np.argwhere(~np.isfinite(readings))
    )
    return _located(table, replace(entry, gap=next(gaps, "")), readings, sites, kept)


def _called(entry: Entry, sample: int) -> str:
    return f"sample {entry.labels[sample]!r}" if entry.labels else f"sample {sample}"


def _varying_axes(where: Array, sample: Array, code: Array) -> list[int]:
    """The coordinates on which an input depends: only x for u₀(x), in a table of x and t."""
    kept = list(range(where.shape[1]))
    for axis in kept[::-1]:
        rest = [k for k in kept if k != axis]
        cell = _joint(sample, *(_codes(where[:, k]) for k in rest))
        # Scattered points differ in every coordinate, so that leaving one out merges no rows.
        merges = _number(cell) <= len(cell) / 2 or np.ptp(where[:, axis]) == 0
        if rest and merges and _is_constant(code, cell):
            kept = rest
    return kept


def _outputs(table: _Table, sample: Array, outputs: Entries) -> Entries:
    """The outputs at their points. A point that has none in any sample is only a sensor."""
    if not outputs:
        return {}
    known = np.any([_known(entry) for entry in outputs.values()], axis=0)
    rows = np.flatnonzero(np.isin(table.site, table.site[known]) | (not known.any()))
    counts = np.bincount(sample[rows], minlength=_number(sample))
    slots = ragged.slots(counts)
    by_position = rows[np.lexsort((table.site[rows], sample[rows]))][slots]
    as_given = rows[np.argsort(sample[rows], kind="stable")][slots]
    shared = [(table.site[x] == table.site[x[0]]).all() for x in (by_position, as_given)]
    chosen = by_position if table.tabular or shared == [True, False] else as_given
    found = {}
    for name, entry in outputs.items():
        if not entry.numeric:
            raise BranchworkError(f"The output {name!r} is text. Name a column of numbers.")
        values = np.asarray(entry.values)[chosen]
        gap = "" if np.isfinite(values).all() else entry.gap
        uneven = counts if counts.min() < counts.max() else None
        sites, every = chosen[0] if shared[0] else chosen, list(range(len(table.names)))
        found[name] = _located(table, replace(entry, gap=gap, counts=uneven), values, sites, every)
    return found


def _located(table: _Table, entry: Entry, values: Array, sites: Array, axes: list[int]) -> Entry:
    """An entry with (n, q, ...) values, at these `axes` of the points in the rows `sites`.

    Several columns are a vector's components, unless their titles give further coordinates.
    """
    where = table.where[sites][..., axes]
    names, units = (tuple(x[k] for k in axes) for x in (table.names, table.units))
    if (across := entry.coordinates) is not None:
        where = np.repeat(where, len(across), axis=-2)
        where = np.concatenate([where, np.resize(across, (*where.shape[:-1], across.shape[1]))], -1)
        values = values.reshape(len(values), -1)
        names, units = (*names, *entry.axes[0]), (*units, *entry.axes[1])
        entry = replace(entry, counts=None if entry.counts is None else entry.counts * len(across))
    values = values[..., 0] if values.shape[2:] == (1,) else values
    return replace(entry, values=values, coordinates=where, axes=(names, units))


def _known(entry: Entry) -> Array:
    """The rows in which an entry is not blank."""
    values = np.asarray(entry.values).reshape(len(entry.values), -1)
    return (values != "" if values.dtype.kind == "U" else values == values).any(axis=1)


def _is_scalar(entry: Entry, sample: Array) -> bool:
    """Whether it has one value in each sample, which need not stand in each of its rows."""
    known = _known(entry)
    return _is_constant(_codes(entry.values)[known], sample[known])


def _codes(values: object) -> Array:
    """One for each row. Those of a single column increase with its values."""
    rows = np.asarray(values)
    rows = rows.reshape(len(rows), -1)
    if rows.shape[1] > 1:
        rows = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}")
    return np.unique(rows[:, 0], return_inverse=True)[1]


def _joint(code: Array, *others: Array) -> Array:
    """The code of several codes together, in their lexicographic order."""
    for other in others:
        code = np.unique(code * _number(other) + other, return_inverse=True)[1]
    return code


def _number(code: Array) -> int:
    return int(code.max(initial=-1)) + 1


def _is_constant(code: Array, within: Array) -> bool:
    """Whether rows that agree in `within` agree in `code` too."""
    return _number(_joint(within, code)) == len(np.unique(within))
