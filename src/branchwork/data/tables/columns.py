"""The functions, scalars and categories in the columns of a table, as people save it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from branchwork.data import units
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.tables import cells, headers
from branchwork.data.tables.cells import Row, Sheet
from branchwork.data.tables.headers import Heading
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe)\W*", re.IGNORECASE)
_STATISTICS = "mean", "average", "min", "max", "std"  # NumPy has a function of each name.
_RUN = "sample|case|run|scenario|sim(?:ulation)?|experiment|reali[sz]ation"
_IDENTIFIER = re.compile(
    rf"({_RUN}|row)?[ _]?(id|no\.?|nr\.?|number|index|name|#)?|unnamed: 0", re.IGNORECASE
)
_UNIT_LABEL = re.compile(r"\W*units?\W*$", re.IGNORECASE)
_NEARLY_A_NUMBER = re.compile(r"[-+(<>~$€£]*\s?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s?([^\d\s][\w/^%]*)?")
_DATE_OR_TIME = re.compile(r"\d\d?\.\d\d?\.\d{2,4}\b.*|\d\d?:\d\d\b.*")


def read(
    path: Path, named: Collection[str] = (), is_key: Callable[[str], bool] | None = None
) -> Entries:
    """Return the functions and scalars in a CSV file or a workbook, named `sheet/name` if need be.

    A column whose title is `named` is a scalar, though it looks like part of a function or like
    the samples' numbers. If it holds text, it is a category, whose values are strings.

    With `is_key`, the column with the most such cells labels the rows, and a sheet that has none
    gives nothing.
    """
    sheets = {name: s for name, s in cells.sheets(path).items() if any(r.count for r in s.rows)}
    if not sheets:
        remedy = " Beside labels alone, add a column that numbers the runs." * bool(is_key)
        raise BranchworkError(
            f"{path} holds no rows of numbers. Put one sample in each row.{remedy}"
        )
    most = max(sum(row.count > 0 for row in sheet.rows) for sheet in sheets.values())
    sheets = {name: sheet for name, sheet in sheets.items() if not _is_prose(sheet, most)}
    return {
        f"{title}/{name}".rstrip("/") if len(sheets) > 1 else name: entry
        for title, sheet in sheets.items()
        for name, entry in _entries(sheet, named, is_key).items()
    }


def _is_prose(sheet: Sheet, most: int) -> bool:
    """Whether a sheet is mainly text, with far fewer rows of numbers than the `most` in any."""
    counts = [row.count for row in sheet.rows if row.count]
    return len(counts) < most / 2 and sum(len(row.text) for row in sheet.rows) >= sum(counts)


def _entries(sheet: Sheet, named: Collection[str], is_key: Callable[[str], bool] | None) -> Entries:
    above, body, skipped = _split(sheet)
    values = _stacked(body)
    headings = _headings(sheet, above, values.shape[1])
    if _opens_with_coordinates(sheet, above, body, values):
        headings = _with_positions(sheet, body[0], above, headings)
        body, values = body[1:], values[1:]
    headings = [Heading(x.title, x.title, unit=x.unit) if x.title in named else x for x in headings]
    headings = headers.settled(headings, sheet.decimal)
    asked = {name.rpartition("/")[2].lower() for name in named} - {""}
    wanted = {k for k, column in enumerate(headings) if column.title.lower() in asked}
    nones = {k for row in body for k in row.nones if k in wanted}
    textual = _text_columns(body) | {k for k in nones if np.isnan(values[:, k]).all()}
    naming = sorted(textual) + _counters(headings, values)
    key = _key_column(body, values, headings, naming, is_key) if is_key else None
    if is_key and key is None:
        return {}
    _check_cells(sheet, body, textual, wanted, key)
    naming += [] if key is None else [key]
    unused = [k for k in dict.fromkeys(naming) if k not in wanted]
    groups = _groups(headings, sorted({*_used_columns(headings, values), *textual} - {*unused}))
    if not groups:
        raise BranchworkError(f"{sheet.place} holds no columns of readings. Add some.")
    _check_titles(sheet, headings, groups, named)
    uncalculated = _uncalculated(sheet, body)
    for k in sorted(uncalculated):
        if k in naming or not headings[k].title:
            raise BranchworkError(uncalculated[k])
    texts = {k: _as_text(body, values, k) for k in naming}
    skipped += [_left_out(headings[k].title or k + 1, texts[k]) for k in unused]
    labels = _labels(headings, texts) if key is None else texts[key]
    common = Entry(values, tabular=True, labels=labels, note=", ".join(skipped))
    entries = {}
    for name, columns in groups.items():
        if len(columns) == 1 and columns[0] in textual:
            categories = _categories(texts[columns[0]])
            gap = _gap(sheet, body, categories == "", columns)
            entries[name] = replace(common, values=categories, gap=gap)
        else:
            entry = _function(common, name, columns, [headings[k] for k in columns])
            doubts = (uncalculated.get(k) or headings[k].doubt for k in columns)
            gap = _gap(sheet, body, ~np.isfinite(values[:, columns]), columns)
            entries[name] = replace(entry, gap=gap, passed_over=next(filter(None, doubts), ""))
    return entries


def _function(table: Entry, name: str, columns: list[int], headings: list[Heading]) -> Entry:
    """Some of a table's columns as one function or scalar, in the first unit that they state."""
    values, coordinates = np.asarray(table.values)[:, columns], headers.coordinates(headings)
    stated = list(dict.fromkeys(column.unit for column in headings if column.unit))
    entry = replace(table, values=values, unit=units.printable(", ".join(stated)))
    if coordinates is None:  # Parameters such as k1 [m] and k2 [s] each keep their own unit.
        return entry
    for k, column in enumerate(headings):
        values[:, k] = units.convert(values[:, k], column.unit, "".join(stated[:1]), name)
    unknown = ("",) * coordinates.shape[1]
    axes = headings[0].axes or unknown, headings[0].axis_units or unknown
    return replace(entry, unit="".join(stated[:1]), coordinates=coordinates, axes=axes)


def _uncalculated(sheet: Sheet, body: list[Row]) -> dict[int, str]:
    """For each column that has a formula with no value among the samples, the message."""
    lines = {row.line for row in body}
    cells = sorted((cell for cell in sheet.uncalculated if cell[0] in lines), reverse=True)
    first_lines = {column: line for line, column in cells}
    return {column: _no_value(sheet, line, column) for column, line in first_lines.items()}


def _no_value(sheet: Sheet, line: int, column: int) -> str:
    return (
        f"The formula in {sheet.cell(line, column)} has no value. Open the workbook in a "
        "spreadsheet program, recalculate all its formulas, and save it."
    )


def _split(sheet: Sheet) -> tuple[list[Row], list[Row], list[str]]:
    """The rows above the numbers, the rows of numbers, and a note on each summary left out."""
    rows = sheet.rows
    most = max(row.count for row in rows)
    start = next(k for k, row in enumerate(rows) if row.count > most / 2)
    labelled = _text_columns([row for row in rows[start:] if row.count])
    while start and rows[start - 1].count > len(rows[start - 1].text.keys() - labelled) * most:
        start -= 1  # A first sample with most of its readings missing.
    body: list[Row] = []
    above, skipped = rows[:start], []
    titles = [row.text for row in above[-3:] if row.text]
    for left, row in zip(range(len(rows) - start, 0, -1), rows[start:], strict=True):
        first = next(iter(row.text.values()), "")
        remark = first.startswith("#") or (len(row.text) == 1 and row.text.keys() != labelled)
        if body and (_TOTAL.fullmatch(first) or (left < 10 and _summarises(first, row, body))):
            skipped.append(f"row {row.line} ({first})")
        elif row.count or not (remark or row.text in titles or (first and left == 1)):
            body.append(row)
    return above, body, skipped


def _summarises(label: str, row: Row, body: list[Row]) -> bool:
    """A row labelled "mean" or "max" may be a sample, so it counts only if it has that value."""
    if label.lower() not in _STATISTICS or len(body) < 4 or not row.count:
        return False
    known = np.flatnonzero(~np.isnan(row.numbers))
    values = _stacked(body, len(row.numbers))[:, known]
    misfit = abs(getattr(np, label.lower())(values, axis=0) - row.numbers[known])
    return bool((misfit <= 0.05 * np.ptp(values, axis=0)).all())


def _stacked(rows: list[Row], least: int = 0) -> Array:
    """The rows' numbers, with NaN where a row ends early."""
    values = np.full((len(rows), max(least, *(len(row.numbers) for row in rows))), np.nan)
    for target, row in zip(values, rows, strict=True):
        target[: len(row.numbers)] = row.numbers
    return values


def _text_columns(rows: list[Row]) -> set[int]:
    """The columns with more text than numbers."""
    texts = Counter(column for row in rows for column in row.text)
    numbers = np.count_nonzero(~np.isnan(_stacked(rows)), axis=0)
    return {column for column, count in texts.items() if count > numbers[column]}


def _headings(sheet: Sheet, above: list[Row], width: int) -> list[Heading]:
    """From the row with the most different titles, which a row of units or of groups is not."""
    wide = [row for row in above if 2 * (len(row.text) + row.count) >= width]
    if not wide:
        return [Heading()] * width
    chosen = max(
        reversed(wide), key=lambda row: len({t for t in row.text.values() if t[0] not in "(["})
    )
    symbols = _units(chosen).values()
    if chosen is not wide[0] and symbols and all(map(units.is_common, symbols)):
        chosen = wide[wide.index(chosen) - 1]  # The units were as many as the titles.
    stated = next(filter(None, map(_units, above[above.index(chosen) + 1 :])), {})
    headings = [_heading(sheet, chosen, column) for column in range(width)]
    return [replace(x, unit=x.unit or stated.get(k, "")) for k, x in enumerate(headings)]


def _units(row: Row) -> dict[int, str]:
    """Each column's unit, if this could be a row of units."""
    found = {k: text.lstrip("# ") for k, text in row.text.items() if not _UNIT_LABEL.match(text)}
    bracketed = {k: text[1:-1] for k, text in found.items() if text[:1] + text[-1:] in ("()", "[]")}
    if not all(k in bracketed or units.is_plausible(text) for k, text in found.items()):
        return {}
    return {k: units.printable(text) for k, text in (found | bracketed).items()}


def _heading(sheet: Sheet, row: Row, column: int) -> Heading:
    if (row.line, column) in sheet.uncalculated:
        raise BranchworkError(_no_value(sheet, row.line, column))
    if column < len(row.numbers) and np.isfinite(position := row.numbers[column]):
        return Heading(f"{position:g}", "", (position,))
    return headers.heading(row.text.get(column, ""), sheet.decimal)


def _opens_with_coordinates(sheet: Sheet, above: list[Row], body: list[Row], values: Array) -> bool:
    """Whether the first row of numbers is a header."""
    columns = np.flatnonzero(np.isfinite(values[0]))
    if len(body) < 2 or len(columns) < 3:
        return False
    runs = [columns[run] for run in headers.runs(values[0, columns])]
    rising = all(len(run) > 2 for run in runs)
    if any(len(set(row.text.values())) > len(columns) / 2 + 1 for row in above):  # Titles.
        return rising and bool(re.fullmatch(r"[xt]\b.*", body[0].text.get(0, "")))
    grouped = len(runs) > 1 and any(all(run[0] in row.text for run in runs) for row in above[-1:])
    if rising and (grouped or body[0].text.keys() - _text_columns(body[1:])):
        return True
    verdict = headers.holds_coordinates(values[0], values[1:])
    if verdict is None:
        raise BranchworkError(
            f"Row {body[0].line} of {sheet.place} could hold coordinates or a sample. For "
            "coordinates, write them as x=0.5; for a sample, put a row of column names above it."
        )
    return verdict


def _with_positions(
    sheet: Sheet, row: Row, above: list[Row], titles: list[Heading]
) -> list[Heading]:
    """Headings from a row of coordinates, named by the row above it or else by their order.

    A cell before the coordinates may give their unit, as in `x [m]`.
    """
    headings, decimal = [_heading(sheet, row, k) for k in range(len(titles))], sheet.decimal
    axis = headings[0] if re.fullmatch("[xyzt]|time", headings[0].title) else Heading()
    columns = np.flatnonzero(np.isfinite(row.numbers))
    over = above[-1].text if above else {}
    named = len(over.keys() & set(columns)) > 1 or (columns[0] > 0 and columns[0] in over)
    blocks = headers.runs(row.numbers[columns])
    for number, block in enumerate(blocks, 1):
        function = Heading(name=f"block{number}" if len(blocks) > 1 else "")
        for k in columns[block]:
            function = headers.heading(over[k], decimal) if named and k in over else function
            located = replace(headings[k], axes=(axis.title,), axis_units=(axis.unit,))
            headings[k] = replace(located, name=function.name, unit=function.unit or titles[k].unit)
    return [
        headers.heading(over[k], decimal) if named and k in over and not column.title else column
        for k, column in enumerate(headings)
    ]


def _check_cells(
    sheet: Sheet, body: list[Row], textual: set[int], wanted: set[int], key: int | None
) -> None:
    """Text belongs only in columns of labels, and a column of numbers with units is not one.

    Among the categories of a `wanted` column, some may look like such a number, as 316L does.
    """
    texts = {k: {row.text[k] for row in body if k in row.text} for k in textual & wanted}
    free = {k for k, found in texts.items() if len(found) == 1 or not all(map(_is_numeral, found))}
    for row in body:
        for column, text in row.text.items():
            if column != key and (
                column not in textual or (column not in free and _is_numeral(text))
            ):
                remedy = "Write a plain number there, with any unit in the header."
                if column in wanted:
                    remedy += " If the column holds categories, start each with a letter."
                if cells.number(text, ".") is not None:
                    remedy = "Its comma could mark decimals or thousands: use a decimal point."
                where = sheet.cell(row.line, column)
                raise BranchworkError(f"Cannot read {text[:60]!r} in {where} as a number. {remedy}")


def _is_numeral(text: str) -> bool:
    return bool(_NEARLY_A_NUMBER.fullmatch(text[:100]) and not _DATE_OR_TIME.fullmatch(text))


def _check_titles(
    sheet: Sheet, headings: list[Heading], groups: dict[str, list[int]], named: Collection[str]
) -> None:
    """A mistyped position would cost a function its coordinates, or one of its columns."""
    lone = {group[0] for name, group in groups.items() if len(group) == 1 and name not in named}
    for group in (group for group in groups.values() if not headings[group[0]].doubt):
        ((usual, _),) = Counter(len(headings[k].position) for k in group).most_common(1)
        odd = [k for k in group if len(headings[k].position) != usual]
        amid = [k + 1 for k, after in pairwise(group) if after == k + 2 and k + 1 in lone]
        odd += [k for k in amid if re.search(r"\d|^$", headings[k].title)]
        if odd and usual and not all(headings[k].counted for k in group if k not in odd):
            like = next(headings[k].title for k in group if k not in odd)
            raise BranchworkError(
                f"Cannot read the position in the title of column {odd[0] + 1} of {sheet.place}. "
                f"Write it as for {like!r}, or give the column a name of its own."
            )


def _counters(headings: list[Heading], values: Array) -> list[int]:
    """The columns that number the samples: by their title, or a first one that counts the rows."""
    titled = any(column.title for column in headings)
    counts = titled and not headings[0].title
    found = [k for k, h in enumerate(headings) if h.title and _IDENTIFIER.fullmatch(h.title)]
    return [k for k in [0] * counts + found if (values[:, k] == values[:, k].round()).all()]


def _key_column(
    body: list[Row],
    values: Array,
    headings: list[Heading],
    naming: list[int],
    is_key: Callable[[str], bool],
) -> int | None:
    """The column with the most different keys. Text goes before numbers, which need a title."""
    titled = [k for k, column in enumerate(headings) if "file" in column.title.lower()]
    counts = {k: sum(map(is_key, {*_as_text(body, values, k)})) for k in titled + naming}
    counts = {k: n for k, n in counts.items() if headings[k].title or body[0].text.get(k)}
    texts = _text_columns(body)
    found = [k for k in counts if counts[k] and k in texts] or [k for k in counts if counts[k]]
    return max(found, key=counts.__getitem__, default=None)


def _used_columns(headings: list[Heading], values: Array) -> list[int]:
    """An empty column under a position, or amid untitled ones, is a sensor with no readings."""
    filled = np.count_nonzero(~np.isnan(values), axis=0) > 0
    if any(column.title for column in headings):
        return [k for k, column in enumerate(headings) if filled[k] or column.position]
    return list(range(int(np.argmax(filled)), len(filled) - int(np.argmax(filled[::-1]))))


def _groups(headings: list[Heading], columns: list[int]) -> dict[str, list[int]]:
    """The columns of each function, in the order of their positions. A lone column is a scalar."""
    titled = any(column.title for column in headings)
    seen: Counter[Heading] = Counter()
    members = defaultdict(list)
    for k in columns:
        name = headings[k].name if headings[k].title or not titled else f"column{k + 1}"
        seen[headings[k]] += bool(headings[k].position)
        repeat = seen[headings[k]]  # A position that comes again starts another function.
        members[f"{name or 'block'}{repeat}" if repeat > 1 else name].append(k)
    ordered = {name: sorted(ks, key=lambda k: headings[k].position) for name, ks in members.items()}
    return {k if len(ks) > 1 else headings[ks[0]].title or k: ks for k, ks in ordered.items()}


def _as_text(body: list[Row], values: Array, column: int) -> tuple[str, ...]:
    numbers = ("" if x != x else f"{x:.15g}" for x in values[:, column].tolist())
    rows = zip(body, numbers, strict=True)
    return tuple(row.text.get(column) or row.nones.get(column, x) for row, x in rows)


def _categories(texts: tuple[str, ...]) -> Array:
    """A column of text as (n, 1), with "Steel" and "steel" in the commoner spelling.

    Short symbols, such as Co and CO, keep their case.
    """
    usual = {text.casefold(): text for text, _ in Counter(texts).most_common()[::-1]}
    return np.array([usual[text.casefold()] if len(text) > 2 else text for text in texts])[:, None]


def _labels(headings: list[Heading], texts: dict[int, tuple[str, ...]]) -> tuple[str, ...]:
    """The text that names each row's sample. A column such as `run` comes before any other."""
    runs = [k for k in texts if re.match(_RUN, headings[k].title, re.IGNORECASE)]
    return texts[(runs or list(texts))[0]] if texts else ()


def _left_out(title: str | int, texts: tuple[str, ...]) -> str:
    """The note on a column of labels. One whose text repeats may be meant as an input."""
    named = isinstance(title, str) and not _IDENTIFIER.fullmatch(title)
    repeats = named and 1 < len(set(texts) - {""}) <= len(texts) / 2
    kind = "text: as a category, name it in --inputs" if repeats else "labels"
    return f"column {title!r} ({kind})"


def _gap(sheet: Sheet, body: list[Row], missing: Array, columns: list[int]) -> str:
    rows, where = np.nonzero(missing)
    return sheet.cell(body[rows[0]].line, columns[where[0]]) if len(rows) else ""
