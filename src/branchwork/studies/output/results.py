"""What a study found, as plain data, a table, and the files of its folder."""

import contextlib
import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from branchwork.data.io.writing import as_cell
from branchwork.errors import BranchworkError
from branchwork.runtime import files, progress
from branchwork.studies.output.table import HEADER, Record, row

_OF_SWEEP = "problem", "method", "variable", "quantity", "norm", "claimed", "observed", "verdict"
_OF_POINT = "x", "error", "bound", "m", "p", "paths", "samples", "size", "width", "depth"
_OF_BRANCH = "branch_size", "branch_width", "branch_depth"
_PARTS = "sensors", "discretisation", "gadgets", "trunk", "optimisation", "data"


class Study(Record):
    """The result of `study`, which prints as a table and is saved as `results.json`.

    `sweeps` hold the error against one variable each, and `growth` the branch's size, width and
    depth against m. `target` is the advice for the error that was asked for.
    """

    @property
    def every(self) -> list[Record]:
        """The sweeps of the error, and then those of growth."""
        return [*self.sweeps, *self.growth]

    def rows(self) -> list[tuple[str, ...]]:
        """Return the table's cells, one row for each sweep."""
        return [row(sweep) for sweep in self.every]

    def notes(self) -> list[str]:
        """Return why points failed, once for each method and reason, and the advice."""
        failures: dict[tuple[str, str], dict[str, str]] = {}
        for sweep in self.every:
            for point in sweep.failed:
                reasons = failures.setdefault((sweep.problem, sweep.label), {})
                reasons[json.dumps(point, sort_keys=True)] = point["failed"].rstrip(".")
        notes = []
        for (problem, label), reasons in failures.items():
            count = f"{len(reasons)} point{'s' * (len(reasons) > 1)}"
            commonest = max(reasons.values(), key=list(reasons.values()).count)
            notes.append(f"{problem}, {label}: {count} failed: {commonest}.")
        return notes + ([self.target["text"]] if self.get("target") else [])

    def __repr__(self) -> str:
        rows = [HEADER, *self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows]
        return "\n".join([*table, *(["", *self.notes()] if self.notes() else [])])

    def _repr_html_(self) -> str:
        from branchwork.studies.output import figures, report

        pictures = [(name, figures.png(figure)) for name, _, figure in figures.draw(self.every)]
        return report.render(self, pictures, whole=False)

    def save(self, folder: files.PathLike) -> None:
        """Write results.json, results.csv, the figures as PNG and PDF, and report.html."""
        from branchwork.studies.output import figures, report

        folder = prepared(folder)
        stale, written, pictures = _figures_in(folder), [], []
        progress.report("Drawing the figures")
        for name, stem, figure in figures.draw(self.every):
            pictures.append((name, figures.png(figure)))
            for suffix, content in ("png", pictures[-1][1]), ("pdf", figures.pdf(figure)):
                written.append(f"{stem}.{suffix}")
                _write(folder / written[-1], content)
        for name in stale.difference(written):
            (folder / name).unlink(missing_ok=True)
        self["figures"] = written
        _write(folder / "results.json", json.dumps(self, indent=1).encode())
        _write(folder / "report.html", report.render(self, pictures, whole=True).encode())
        with (
            files.atomic(folder / "results.csv") as draft,
            draft.open("w", newline="", encoding="utf-8") as stream,
        ):
            csv.writer(stream).writerows(map(as_cell, cells) for cells in self._lines())

    def _lines(self) -> Iterator[list[Any]]:
        """Yield the header of results.csv, and a line for each point."""
        names = *_OF_POINT, *_OF_BRANCH
        yield [*_OF_SWEEP, *names, *(f"part_{name}" for name in _PARTS), "failed"]
        for sweep in self.every:
            for point in sweep.points + sweep.failed:
                parts = map(point.get("parts", {}).get, _PARTS)
                measured = *map(point.get, names), *parts, point.get("failed")
                yield [*map(sweep.get, _OF_SWEEP), *measured]


def prepared(folder: files.PathLike) -> Path:
    """Make the folder, check that it is writable, and return it."""
    folder = Path(folder)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if folder.exists() and not folder.is_dir():
        raise BranchworkError(f"{folder} is a file. Give a folder for the study's files.")
    for name in "results.json", "results.csv", "report.html":
        files.check_writable(folder / name)
    return folder


def _figures_in(folder: Path) -> set[str]:
    """Return the names of the figures that an earlier study wrote there."""
    try:
        listed = json.loads((folder / "results.json").read_bytes())["figures"]
        return {
            x.name for x in folder.iterdir() if x.name in listed and x.suffix in (".png", ".pdf")
        }
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _write(path: Path, content: bytes) -> None:
    with files.atomic(path) as draft:
        draft.write_bytes(content)
