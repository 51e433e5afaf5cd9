"""The formulas in an .xlsx workbook that were never calculated.

A program that writes a formula does not calculate it: openpyxl stores no value, and XlsxWriter
stores 0. Calamine, which reads the cells, gives only what is stored, so the XML is searched here.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

_FORMULA = re.compile(rb"<(\w+:)?f[ />]")
_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"

Cell = tuple[int, int]
"""A row's number, from 1, and a column's index, from 0."""


def uncalculated(path: Path) -> dict[str, set[Cell]]:
    """Return the cells that hold a formula but not its value, for each sheet by name."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        if not {_BOOK, _LINKS} <= set(archive.namelist()):
            return {}
        book, links = (ElementTree.fromstring(archive.read(name)) for name in (_BOOK, _LINKS))
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        # A spreadsheet program clears this request once it has calculated the workbook.
        stale = any(x.get("fullCalcOnLoad") in ("1", "true") for x in book.iterfind("{*}calcPr"))
        found = {}
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            part = str(PurePosixPath("/xl", targets.pop(link, "")))[1:]
            if part in archive.namelist() and _FORMULA.search(archive.read(part)):
                found[sheet.get("name", "")] = _pending(dict(_stored(archive, part)), stale)
        return found


def column_number(letters: str) -> int:
    """Convert a column's letters to its number: 1 for A, and 27 for AA."""
    return sum((ord(letter) - 64) * 26**k for k, letter in enumerate(letters.upper()[:9][::-1]))


def _pending(stored: dict[Cell, str | None], stale: bool) -> set[Cell]:
    """In a `stale` workbook, 0 is a placeholder unless its column has other results."""
    filled = {column for (_, column), value in stored.items() if value and value != "0"}
    return {
        cell for cell, value in stored.items() if value is None or (stale and cell[1] not in filled)
    }


def _stored(archive: zipfile.ZipFile, part: str) -> Iterator[tuple[Cell, str | None]]:
    """Each formula's cell and stored value. Only a formula that gives text may store none."""
    line = 0
    with archive.open(part) as stream:
        for _, row in ElementTree.iterparse(stream):
            if row.tag.rpartition("}")[2] != "row":
                continue
            line, column = int(row.get("r", line + 1)), 0
            for cell in row:
                column = column_number(cell.get("r", "").rstrip("0123456789")) or column + 1
                if cell.find("{*}f") is not None:
                    empty = "" if cell.get("t") == "str" else None
                    yield (line, column - 1), cell.findtext("{*}v") or empty
            row.clear()
