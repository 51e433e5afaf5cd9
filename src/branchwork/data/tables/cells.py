"""The cells of CSV files and workbooks, as numbers and text."""

import contextlib
import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.data.tables import formulas
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_MISSING = re.compile(r"|-+|–|—|\?|n/?a|nan|null|none|missing|#[A-Z/0]+[!?]?", re.IGNORECASE)
_NUMERAL = re.compile(r"[-+]?(?=[.,]?\d)[\d.,]+(?:[eEdD][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")
_LONE = re.compile(r"\s*[-+]?\d++(?:[.,]\d++)?(?:[eE][-+]?\d+)?\s*")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


@dataclass(frozen=True, eq=False)
class Row:
    """A row of a table has `numbers`, which are NaN where a cell is missing or is in `text`.

    The word "none" is kept in `nones`: it is a missing number, but it may be a category.
    """

    line: int
    numbers: Array
    text: dict[int, str]
    nones: dict[int, str] = field(default_factory=dict)

    @cached_property
    def count(self) -> int:
        """Return the number of cells that hold a number."""
        return int(np.count_nonzero(~np.isnan(self.numbers)))


@dataclass(frozen=True, eq=False)
class Sheet:
    """A sheet holds a table's rows that are not empty, and its `decimal` mark if that is known.

    The `uncalculated` cells hold a formula with no value, and read as 0.
    """

    place: str
    rows: list[Row]
    decimal: str
    uncalculated: Collection[formulas.Cell] = ()

    def cell(self, line: int, column: int) -> str:
        """Return a cell's place in words, for a message."""
        return f"row {line}, column {column + 1} of {self.place}"


def sheets(path: Path) -> dict[str, Sheet]:
    """Return the tables in a file, by the name of their sheet. Hidden sheets are passed over."""
    limits.check(path.stat().st_size, limits.TABLE_BYTES, f"bytes in {path}", "Save it as HDF5.")
    if path.suffix.lower() in TEXT_SUFFIXES:
        return {"": _text_sheet(path)}
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    _check_extent(path)
    uncalculated = formulas.uncalculated(path)
    with CalamineWorkbook.from_path(path) as book:
        found = {}
        for name in (x.name for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            cells = sheet.to_python(skip_empty_area=False)
            pending = uncalculated.get(name, set())
            for line, column in pending:
                cells += [[] for _ in range(line - len(cells))]
                cells[line - 1] += [""] * (column + 1 - len(cells[line - 1]))
                cells[line - 1][column] = 0
            read = _sheet(f"sheet {name!r} of {path}", enumerate(cells, 1), "")
            found[name] = replace(read, uncalculated=pending)
        return found


def number(text: str, decimal: str) -> float | None:
    """Return the value of a numeral as people write it, or None. 1,234 needs the `decimal` mark."""
    if (either := _EITHER.fullmatch(text)) and not decimal and either[1] == ",":
        return None
    if (grouped := _GROUPED.fullmatch(text)) and not (either and either[1] == (decimal or ".")):
        text = text.replace(grouped[1], "")
    if not _NUMERAL.fullmatch(text) and text.lower().lstrip("+-") not in ("inf", "infinity"):
        return None
    try:
        return float(text.replace(",", ".").lower().replace("d", "e"))
    except ValueError:
        return None


def _text_sheet(path: Path) -> Sheet:
    from bs4 import UnicodeDammit

    # It tries the encodings in order. charset-normalizer scores them instead, and on a table, which
    # has few letters to score, it takes UTF-8 titles such as "Δp" for Windows-1252.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise BranchworkError(f"{path} is not text. Save it as 'CSV UTF-8', or as .xlsx.")
    separator = _separator(text)
    if separator == " ":
        text = re.sub(r"(?m)^# +", "#", text)  # np.savetxt marks its header so.
        text = re.sub(r"(?m)^[# ]*[^\W\d].*", _joined_titles, text)
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    return _sheet(str(path), ((reader.line_num, row) for row in reader), "," * (separator == ";"))


def _separator(text: str) -> str:
    """What parts the cells of the most numerical line near the end."""
    lines = [re.sub(r'"[^"]*"', "0", line) for line in text.rstrip().rsplit("\n", 20)[-20:]]
    marked = [line for line in lines if re.search(r"[,;\t|]", line) and re.search(r"\d", line)]
    if 2 * len(marked) >= sum(bool(line.strip()) for line in lines):
        lines = marked or lines  # Rows with long labels are less numerical than a blank or a title.
    line = max(lines, key=lambda line: sum(c.isdigit() - 2 * c.isalpha() for c in line[:2000]))
    for mark in ";\t|":
        if mark in line.strip(" "):
            return mark
    titles = re.search(r'(?m)^[#" ]*[^\W\d].*(?=\n\s*[-+\d])', text[:2000])
    if titles and "," not in titles[0] and _LONE.fullmatch(line):
        return "\t"  # One column, whose title may have spaces and whose numbers a decimal comma.
    spaced = len(line.split()) > 1 and all(map(_NUMERAL.fullmatch, line.split()))
    return " " if "," not in line or (spaced and ", " not in line) else ","


def _joined_titles(line: re.Match[str]) -> str:
    """Titles that spaces part, with no-break spaces before and within their brackets."""
    return re.sub(r" ?[(\[][^()\[\]]*[)\]]", lambda x: x[0].replace(" ", "\xa0"), line[0])


def _sheet(place: str, lines: Iterable[tuple[int, Sequence[Any]]], usual: str) -> Sheet:
    lines = iter(lines)
    opening = list(islice(lines, 100))
    some = (cell for _, cells in opening for cell in cells[:: 1 + len(cells) // 100])
    decimal = _decimal_mark(some) or usual
    rows: list[Row] = []
    width = 0
    for line, cells in chain(opening, lines):
        if any(str(cell).strip() for cell in cells):
            width = max(width, len(cells))
            limits.check(width * (len(rows) + 1), limits.TABLE_CELLS, f"cells in {place}")
            rows.append(_row(line, cells, decimal))
    return Sheet(place, rows, decimal)


def _decimal_mark(cells: Iterator[Any]) -> str:
    """The mark that most numerals use, among those that can be read in only one way."""
    numerals = (cell.strip() for cell in cells if isinstance(cell, str))
    marks = [
        found[-1] if found.count(found[-1]) == 1 else ".,".replace(found[-1], "")
        for cell in numerals
        if _NUMERAL.fullmatch(cell) and not _EITHER.fullmatch(cell)
        if (found := re.findall("[.,]", cell))
    ]
    return max(".,", key=marks.count) if marks else ""


def _row(line: int, cells: Sequence[Any], decimal: str) -> Row:
    if decimal != ",":
        with contextlib.suppress(TypeError, ValueError):  # Most rows are plain numerals throughout.
            if "_" not in "".join(cells):
                return Row(line, np.array(cells, float), {})
    numbers, text, nones = [], {}, {}
    for column, cell in enumerate(cells):
        value = _value(cell, decimal)
        if isinstance(value, str):
            text[column] = value
        elif value != value and str(cell).strip().lower() == "none":
            nones[column] = cell.strip()
        numbers.append(np.nan if isinstance(value, str) else value)
    return Row(line, np.array(numbers, float), text, nones)


def _value(cell: Any, decimal: str) -> float | str:
    """A cell as a number, as NaN if it is missing, or as text."""
    if isinstance(cell, int | float):
        return cell
    text = str(cell)
    if "_" not in text and not (decimal == "," and "." in text):
        try:
            return float(text.replace(",", ".") if decimal == "," else text)
        except ValueError:
            pass
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    if _MISSING.fullmatch(text):
        return np.nan
    if text.endswith("%") and (percent := number(text[:-1].strip(), decimal)) is not None:
        return percent / 100
    value = {"true": 1.0, "false": 0.0}.get(text.lower(), number(text, decimal))
    # A leading apostrophe only keeps a spreadsheet from taking text for a formula.
    return re.sub(r"^'(?=[-+=@])", "", text) if value is None else value


def _check_extent(path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one far cell could take all the memory."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            limits.check(member.file_size, limits.TABLE_BYTES, f"bytes in a part of {path}")
            content = archive.read(member)
            columns = set(re.findall(rb"""\sr=["']([A-Za-z]+)\d""", content))
            rows = set(re.findall(rb"""\sr=["'][A-Za-z]*(\d+)""", content))
            width = max((formulas.column_number(x.decode()) for x in columns), default=1)
            cells = width * max(map(int, rows), default=0)
            remedy = "Delete the cells that lie far from the table."
            limits.check(cells, limits.TABLE_CELLS, f"cells in a sheet of {path}", remedy)
