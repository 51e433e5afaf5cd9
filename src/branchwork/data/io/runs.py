"""A folder of runs: a mesh file for each, and a table of their parameters."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from branchwork.data import limits, units
from branchwork.data.dataset import Dataset
from branchwork.data.formats import labelled, meshes
from branchwork.data.formats.containers import TABLE_SUFFIXES
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.formats.meshes import FORMATS, MeshFile
from branchwork.data.formats.stacking import naturally
from branchwork.data.layouts import roles
from branchwork.data.layouts.samples import left_out
from branchwork.data.tables import columns
from branchwork.errors import BranchworkError
from branchwork.numerics.mesh import Mesh, matched
from branchwork.runtime import files

SHAPE = "shape"  # Named as the input, it says that there is no other.


def holds_runs(path: Path) -> bool:
    """Return whether a source is a folder of runs, or the mesh file of a single one."""
    return not labelled.is_zarr(path) if path.is_dir() else path.suffix.lower() in FORMATS


@dataclass(frozen=True)
class Runs:
    """`Runs` lists the mesh files of a folder, in natural order, with their parameters.

    Attributes:
        table: The columns of the table, with one row for each of `paths`.
        notes: What to tell the user about the reading, by subject.
    """

    folder: Path
    paths: list[Path]
    table: Entries = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def find(cls, source: Path, named: Collection[str] = (), paths: Sequence[Path] = ()) -> "Runs":
        """List the runs in a folder or in its subfolders. A lone file uses the table beside it.

        `named` are the fields and columns that will be asked for. `paths` are the runs, if they
        are not the mesh files.
        """
        if not source.exists():
            raise BranchworkError(f"{source} does not exist. Give a mesh file or a folder of them.")
        folder = source if source.is_dir() else source.parent
        paths = [*paths] or listed(source, FORMATS)
        if not paths:
            raise BranchworkError(
                f"{source} holds no mesh files. Put one there for each run, such as .vtu, .vtk, "
                ".xdmf or .msh, or give the path of a data file. Runs in time need --states."
            )
        keys, tables, failures = _keys(folder, paths), {}, []
        for path in _listed(folder, "*", TABLE_SUFFIXES):
            try:
                with limits.parsing(path, "a table"):
                    limits.check_archive(path)
                    tables[path] = columns.read(path, named, lambda text: bool(_run(keys, text)))
            except BranchworkError as error:
                failures.append(str(error))  # It may be some other file, such as a log.
        runs = cls(folder, paths if source.is_dir() else [source])
        if not (tables := {path: table for path, table in tables.items() if table}):
            results = [x for x in runs.paths if x.suffix.lower() not in meshes.GEOMETRY_ONLY]
            runs = replace(runs, paths=_best_formats(results or runs.paths))
            return replace(runs, notes={"no table": " ".join(failures[:3])} if failures else {})
        path = max(tables, key=lambda x: sum(bool(roles.under(tables[x], k)) for k in named))
        return runs._with_table(path, tables, keys, named)

    def __iter__(self) -> Iterator[MeshFile]:
        file = None
        for path in self.paths:
            yield (file := meshes.read(path, file))

    def value(self, file: MeshFile, row: int, name: str) -> Any:
        """Return one run's field or parameter. The case of its name matters only if it must."""
        alike = [key for key in file.fields if key.lower() == name.lower()]
        if name in file.fields or (len(alike) == 1 and name not in self.table):
            return file.fields[name if name in file.fields else alike[0]]
        if entry := self.column(name):
            return np.squeeze(entry.values[row])[()]
        table = f"{self.notes.get('table')} has the columns {', '.join(self.table)}"
        raise BranchworkError(
            f"{file.path} has no field {name!r}. It has {', '.join(file.fields) or 'none'}, and "
            f"{table if self.table else f'no table in {self.folder} names the files'}. "
            + self.notes.get("no table", "Add the field or the column, or choose another name.")
        )

    def reading(self, file: MeshFile, row: int, name: str, unit: str) -> Any:
        """Return one run's field or parameter, which is converted to `unit` if it states one."""
        column = None if name in file.fields else self.column(name)
        return units.convert(self.value(file, row, name), column.unit if column else "", unit, name)

    def column(self, name: str) -> Entry | None:
        """Return a column of the table, if there is one of this name."""
        found = roles.under(self.table, name)
        entry = next(iter(found.values())).usable(name) if len(found) == 1 else None
        if entry:
            cells = np.reshape(entry.values, (len(self.paths), -1))
            empty = (~np.isfinite(cells) if entry.numeric else cells == "").any(axis=1)
            if empty.any():
                raise BranchworkError(
                    f"{self.notes['table']} has no value of {name!r} for "
                    f"{self.paths[empty.argmax()]}. Fill it in, or remove the run."
                )
        return entry

    def _with_table(
        self, path: Path, tables: dict[Path, Entries], keys: dict[str, Path], named: Collection[str]
    ) -> "Runs":
        table = tables[path]
        for other in tables.keys() - {path}:
            if all(roles.under(tables[other], k) for k in named if roles.under(table, k)):
                raise BranchworkError(
                    f"Both {path} and {other} could be the table of the runs. Keep one there."
                )
        labels, rows, lost = next(iter(table.values())).labels, dict[Path, int](), []
        for row, label in enumerate(labels):
            if (run := _run(keys, label)) is None:
                lost.append(label or "no name")
            elif rows.setdefault(run, row) != row:
                raise BranchworkError(f"{path} has two rows for {run}. Keep one.")
        # Files of another format, such as the meshes that the runs began with, need no row.
        stems, suffixes = {x.with_suffix("") for x in rows}, {x.suffix.lower() for x in rows}
        for run in self.paths:
            due = run.suffix.lower() in suffixes and run.with_suffix("") not in stems
            if run not in rows and (due or len(self.paths) == 1):
                raise BranchworkError(f"{path} has no row for {run}. Add one, or remove the file.")
        paths = [run for run in self.paths if run in rows]
        order = np.array([rows[run] for run in paths])
        table = {k: x.take(order) for k, x in table.items() if x.labels == labels}
        others = [x.name for x in self.paths if x.with_suffix("") not in stems]
        notes = left_out(lost, "with no file"), left_out(others, "with no row")
        found = {"table": str(files.reading(path)), "left out": ", ".join(filter(None, notes))}
        return Runs(self.folder, paths, table, {k: x for k, x in found.items() if x})


def read_runs(source: Path, inputs: list[str], outputs: list[str], groups: list[str]) -> Dataset:
    """Return the data set of a folder of runs, with these fields and columns in each role."""
    runs = Runs.find(source, [*inputs, *outputs, *groups])
    samples: dict[str, list[Any]] = defaultdict(list)
    found, size = list[Mesh](), 0
    for row, file in enumerate(runs):
        if not row:
            inputs, outputs = _chosen(runs, file, inputs, outputs)
        for name in dict.fromkeys([*inputs, *outputs, *groups[:1]]):
            samples[name].append(value := runs.value(file, row, name))
            _check(file, name, value, samples[name][0], found[0] if found else file.mesh)
            size += value.nbytes
        size += 0 if found and found[-1] is file.mesh else 3 * file.mesh.simplices.nbytes
        limits.check(size, limits.MEMORY_BYTES, f"bytes to load from {source}", "Use fewer runs.")
        found.append(file.mesh)
    stated = {name: entry for name in inputs if (entry := runs.column(name))}
    data = Dataset(
        {name: samples[name] for name in inputs},
        {name: samples[name] for name in outputs},
        sensors={name: entry.coordinates for name, entry in stated.items()},
        mesh=matched(found, list(map(str, runs.paths))),
        groups=samples[groups[0]] if groups else None,
        units={name: entry.unit for name, entry in stated.items()},
    )
    data.description = runs.notes
    data.files = [path.relative_to(runs.folder).as_posix() for path in runs.paths]
    return data.unwrapped()


def _chosen(
    runs: Runs, file: MeshFile, inputs: list[str], outputs: list[str]
) -> tuple[list[str], list[str]]:
    """The names of the inputs and outputs. Those left out must be plain from the first file."""
    named = {name.lower() for name in inputs + outputs}
    left = [name for name, x in file.fields.items() if x.ndim and name.lower() not in named]
    if not outputs and len(left) == 1:
        outputs, left = left, []
    if not outputs or (left and not inputs):
        raise BranchworkError(
            f"Cannot tell the inputs from the outputs in {runs.folder}. {file.path.name} holds "
            f"{', '.join(file.fields) or 'no fields'}, and the table "
            f"{', '.join(runs.table) or 'nothing'}. "
            f"Name them with --inputs and --outputs (inputs= and outputs= in Python). If the shape "
            f"is the only input, give --inputs {SHAPE}."
        )
    if not inputs and not runs.table and _listed(runs.folder, "*", TABLE_SUFFIXES):
        reason = runs.notes.get("no table", "Add one with each run's file name.")
        raise BranchworkError(
            f"No table in {runs.folder} has a column that names the files. {reason} If the shape "
            f"is the only input, give --inputs {SHAPE}."
        )
    for name in outputs:
        if np.shape(runs.value(file, 0, name))[:1] not in [(len(file.nodes),), (len(file.cells),)]:
            raise BranchworkError(f"The output {name!r} is no field of {file.path}. Choose one.")
    held = {*file.fields, *runs.table}
    return [x for x in inputs if x != SHAPE or x in held] if inputs else [*runs.table], outputs


def _check(file: MeshFile, name: str, value: Any, first: Any, first_mesh: Mesh) -> None:
    """A field must be finite or missing, and lie and be shaped as it does in the first run."""

    def form(values: Any, mesh: Mesh) -> tuple[Any, ...]:
        places = {len(mesh.centres): "cells", len(mesh.points): "nodes"}
        return tuple(places.get(n, n) if k == 0 else n for k, n in enumerate(np.shape(values)))

    if (own := form(value, file.mesh)) != (usual := form(first, first_mesh)):
        raise BranchworkError(
            f"The field {name!r} has the shape {own} in {file.path}, and {usual} in the first run. "
            "Save it alike in all."
        )
    if value.dtype.kind == "f" and np.isinf(value).any():
        raise BranchworkError(
            f"Found an infinite value of {name!r} in {file.path}. Run it again, or remove it."
        )


def listed(source: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files of some kinds beside a file, or in a folder, or else in its subfolders.

    A single file beside subfolders with more is no run, but the geometry or the like. Nor are the
    pieces that a .pvtu lists.
    """
    found = _listed(source if source.is_dir() else source.parent, "*", suffixes)
    if source.is_dir() and len(found) < 2:
        found = max(found, _listed(source, "*/*", suffixes), key=len)
    parallel = any(x.suffix.lower() == ".pvtu" for x in found)
    return [x for x in found if x == source or not (parallel and x.suffix.lower() == ".vtu")]


def _listed(folder: Path, pattern: str, suffixes: Collection[str]) -> list[Path]:
    """The files with these suffixes, without hidden ones and the lock files of Office."""
    found = limits.walked((x for x in folder.glob(pattern) if x.suffix.lower() in suffixes), folder)
    names = {x: x.relative_to(folder).as_posix() for x in found if x.is_file()}
    shown = (x for x, name in names.items() if not re.search(r"(^|/)(\.|~\$|__MACOSX)", name))
    return sorted(shown, key=lambda x: naturally(names[x]))


def _best_formats(paths: Sequence[Path]) -> list[Path]:
    """Of the files that differ only in their suffix, keep the one likeliest to hold results."""
    ranked = sorted(paths, key=lambda x: -[*FORMATS, x.suffix.lower()].index(x.suffix.lower()))
    kept = set({x.with_suffix(""): x for x in ranked}.values())
    return [x for x in paths if x in kept]


def _run(keys: dict[str, Path], cell: str) -> Path | None:
    """The run that a cell of the table names, with any folders before it."""
    parts = PureWindowsPath(cell.strip()).parts[-2:] or ("",)
    return keys.get(_key("/".join(parts))) or keys.get(_key(parts[-1]))


def _key(text: str) -> str:
    """A name in lower case, or a number without its leading zeros."""
    return (text.lstrip("0") or "0") if text.isdecimal() else text.casefold()


def _keys(folder: Path, paths: list[Path]) -> dict[str, Path]:
    """Each text that names just one run: its file, its subfolder, or the number in their names."""
    found: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        top = path.relative_to(folder).parts[0]
        own = top if top != path.name else path.stem
        names = f"{top}/{path.name}", path.name, path.stem, own, *re.findall("[0-9]+", own)[-1:]
        for key in set(map(_key, names)):
            found[key].append(path)
    return {key: best[0] for key, x in found.items() if len(best := _best_formats(x)) == 1}
