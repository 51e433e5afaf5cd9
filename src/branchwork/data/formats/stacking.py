"""Files with one group, or one array, for each sample: `0007/u`, `case_a/u`, `u/7` or `u_7`."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from branchwork.data import lazy, ragged, units
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.layouts import roles
from branchwork.data.lazy import Values

FEWEST = 3  # Two arrays such as u1 and u2 are more likely two quantities than two samples.
MOST_BRANCHES = 5  # X0, X1, ... are DeepXDE's inputs and points.
_NUMBERED = re.compile(r"(.*?)[-_ ]?(\d{1,18})|(\d{1,18})[-_ ](.*)")

Family = dict[str, str]
"""The name in the file of each sample's array, by the sample's label."""


def stacked(entries: Entries, named: Collection[str]) -> Entries:
    """Return the entries with each family of arrays as one, unless a member of it is `named`."""
    entries = dict(entries)
    for depth in range(max((name.count("/") for name in entries), default=0)):
        _replace(entries, _groups(entries, depth, named))
    _replace(entries, _numbered(entries, named))
    return entries


def _groups(entries: Entries, depth: int, named: Collection[str]) -> dict[str, Family]:
    """Arrays whose paths differ only in the group at this `depth`."""
    families: dict[str, Family] = defaultdict(dict)
    chosen = {tuple(name.strip("/").split("/")[: depth + 1]) for name in named}
    for name, entry in entries.items():
        parts = name.split("/")
        if len(parts) > depth + 1 and not entry.labels and not roles.is_role(parts[depth]):
            families["/".join(parts[:depth] + parts[depth + 1 :])][parts[depth]] = name
    return {
        name: family
        for name, family in families.items()
        if len(family) >= (2 if all(map(_NUMBERED.fullmatch, family)) else FEWEST)
        and not any(tuple(key.split("/")[: depth + 1]) in chosen for key in family.values())
    }


def _numbered(entries: Entries, named: Collection[str]) -> dict[str, Family]:
    """Arrays whose names differ only in a number, if something else has as many samples."""
    families: dict[str, Family] = defaultdict(dict)
    for name, entry in entries.items():
        group, _, last = name.rpartition("/")
        if not entry.labels and (found := _NUMBERED.fullmatch(last)):
            stem = found[1] or found[4] or ""
            stem = "" if group and roles.SAMPLE.fullmatch(stem) else stem
            families[f"{group}/{stem}".strip("/")][found[2] or found[3]] = name
    families = {name: family for name, family in families.items() if len(family) >= FEWEST}
    members = {key for family in families.values() for key in family.values()}
    others = [entry for key, entry in entries.items() if key not in members]
    counts = {length for entry in others for length in entry.shape[:1] + entry.shape[-1:]}
    return {
        name: family
        for name, family in families.items()
        if (len(families) > 1 or not others or len(family) in counts or name in named)
        and not any({key, key.rpartition("/")[2]} & {*named} for key in family.values())
        and not (roles.plain(name).lower() == "x" and len(family) <= MOST_BRANCHES)
    }


def _replace(entries: Entries, families: dict[str, Family]) -> None:
    for name, family in families.items():
        members = {label: entries[family[label]] for label in sorted(family, key=naturally)}
        sound = {k: e for k, e in members.items() if not e.passed_over and not e.written}
        if sound and (stack := _stack(sound, name)):
            lost = [family[label] for label in members if label not in sound]
            note = f"{', '.join(lost[:5])} (never written, or unreadable)" if lost else ""
            for key in family.values():
                del entries[key]
            entries[f"samples/{name}" if name in entries else name] = replace(stack, note=note)


def naturally(label: str) -> list[str]:
    """A sort key that puts run9 before run10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", label)]


def _stack(members: Entries, name: str) -> Entry | None:
    """One array with the samples first, or None if their shapes differ in more than one length."""
    first = next(iter(members.values()))
    if len({(len(entry.shape), entry.numeric) for entry in members.values()}) > 1:
        return None
    shapes = np.array([entry.shape for entry in members.values()], int)
    uneven = np.flatnonzero(np.ptp(shapes, axis=0))
    if len(uneven) > 1 or len({entry.dimensions for entry in members.values()}) > 1:
        return None
    arrays = [units.convert(e.values, e.unit, first.unit, name) for e in members.values()]
    values: Values
    counts = None
    if len(uneven):
        axis, counts = int(uneven[0]), shapes[:, uneven[0]]
        padded = ragged.padded([np.moveaxis(np.asarray(x), axis, 0) for x in arrays], repr(name))
        values = np.moveaxis(padded, 1, axis + 1)
    else:
        values = lazy.stacked(arrays, name)
    dimensions = ("sample", *first.dimensions) if first.dimensions else ()
    return replace(first, values=values, labels=(*members,), dimensions=dimensions, counts=counts)
