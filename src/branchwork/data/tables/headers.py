"""What a table's header says: which columns make one function, and where each was measured."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from branchwork.data import units
from branchwork.data.tables.cells import number
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

_LONGEST = 200  # Characters read of a title, which bounds the time that the patterns take.
_BRACKETS = re.compile(r"\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")
_ARGUMENTS = re.compile(r"\([xyzt](, ?[xyzt])*\)")  # As in u(x, t), which names no unit.
_THOUSANDS = re.compile(r"(?:\w+ ?= ?)?([-+]?[1-9]\d{0,2}(?:[, ]\d{3})+(?:\.\d+)?) ?\D*")

# Within brackets or after "at", any word may name an axis or a unit. Elsewhere it could be a part
# of the name, as in k_1a, so only the usual ones count. A lone O or l is a mistyped digit.
_ANY_AXIS, _USUAL_AXIS = r"[^\W\d_]+(?=\s*=)|[xyzt]", r"[xyzt]"
_ANY_UNIT = r"(?![xyzt]\s*[-+.\d]|[OoIl]\b)(?:[^\W\d_]|[°%])++(?!\s*=)"
_USUAL_UNIT = r"[cmkμn]?m|[mμ]?s|sec|min|hr?|d|days?|yr|ft|k?Hz|deg"


@dataclass(frozen=True)
class Heading:
    """A heading is a column's title without its unit, read as a name and a position.

    Attributes:
        counted: Whether the position may be a mere index, as in u_1, u_2, u_3.
        written: The position's text.
        unit: The unit of the column's values.
        axes: The name of each coordinate, where the title gives it.
        axis_units: The unit of each coordinate, where the title gives it.
        doubt: Why the position cannot be read, with the remedy.
    """

    title: str = ""
    name: str = ""
    position: tuple[float, ...] = ()
    counted: bool = False
    written: str = ""
    unit: str = field(default="", compare=False)
    axes: tuple[str, ...] = ()
    axis_units: tuple[str, ...] = ()
    doubt: str = ""

    @property
    def dashed(self) -> bool:
        """Return whether it is like c-10, whose dash may be a minus sign or a hyphen."""
        joined = self.title == self.name + self.written
        return bool(self.name) and joined and self.written.startswith("-")


def heading(cell: str, decimal: str) -> Heading:
    """Read a title such as `D [m2/s]`, `u_7`, `v(250)`, `x=0.5`, `c(x=10, t=60)` or `v at 40 m`."""
    digits = r"\d+(?:[.,]\d+)?" if decimal == "," else r"\d+(?:\.\d+)?"
    numeral = rf"[-+]?(?:{digits}|\.\d+)(?:[eE][-+]?\d+)?"
    one = rf"(?:({_ANY_AXIS})\s*=?\s*)?({numeral})(?: ?({_ANY_UNIT}))?"
    usual = rf"(?:{_USUAL_AXIS}\s*=?\s*)?{numeral}(?: ?(?:{_USUAL_UNIT}))?"
    free, plain = (rf"{x}(?:[,;_ ]+{x}){{0,3}}" for x in (one, usual))
    remarks = []

    def kept(brackets: re.Match[str]) -> str:
        inside = (brackets[1] or brackets[2] or "").strip()
        if re.fullmatch(free, inside):
            return f"@{inside}"
        if re.search(r"[^\W\d]|[°%‰]|^-$", inside) and not _ARGUMENTS.fullmatch(brackets[0]):
            remarks.append((brackets[1] is not None, inside))
        return ""

    title = _BRACKETS.sub(kept, cell[:_LONGEST].lstrip("# ")).strip()
    # Of several remarks, as in "T (inlet) [K]", the unit is in square brackets, or else the last.
    unit = units.printable(max(reversed(remarks), key=lambda x: x[0])[1] if remarks else "")
    forms = ("", "", plain), (".*?", " at |[_ :]*@ ?", free), (".+?", "[_ @:]+", plain)
    for name, joint, position in *forms, (r".*?\D", "", numeral):
        if found := re.fullmatch(rf"(?P<name>{name})(?:{joint})(?P<at>{position})", title):
            at = found["at"]
            axes, numerals, axis_units = zip(*re.findall(one, at), strict=True)
            values = tuple(x for n in numerals if (x := number(n, decimal or ".")) is not None)
            counted = bool(re.fullmatch(r"[xyzt]?[-_ ,\d]+", at)) and "(" + at not in cell
            shown, function = title.replace("@", " "), _name(found["name"], at)
            return Heading(shown, function, values, counted, at, unit, axes, axis_units)
    return Heading(title.replace("@", " "), title.replace("@", " "), unit=unit)


def _name(before: str, position: str) -> str:
    """In x1, x2, x3 the letter is the name."""
    lone = not before and re.fullmatch(r"[xyzt]\d+", position)
    return position[0] if lone else before


def settled(headings: list[Heading], decimal: str) -> list[Heading]:
    """Return a header in which each function's positions are read in one way and have one unit.

    A title that can be read in two ways follows the rest of the table. If that shows nothing, the
    function's titles get a `doubt`.
    """
    functions = defaultdict(list)
    for k, column in enumerate(headings):
        if column.position:
            functions[column.name].append(k)
    signs = {name: _dash_sign([headings[k] for k in ks]) for name, ks in functions.items()}
    usual = int(np.sign(sum(set(signs.values()))))
    result = list(headings)
    for name, ks in functions.items():
        columns = [headings[k] for k in ks]
        try:
            if len(columns) > 1:
                columns = _undashed(columns, signs[name] or usual)
                columns = _in_one_unit(_ungrouped(columns, decimal))
            else:
                columns = [_alone(columns[0])]
        except BranchworkError as error:
            columns = [replace(column, doubt=str(error)) for column in columns]
        for k, column in zip(ks, columns, strict=True):
            result[k] = column
    return result


def _alone(column: Heading) -> Heading:
    """In a lone `E (1000 psi)` the brackets hold a unit, where in `v (10 m)` they hold a place."""
    unit = "".join(column.axis_units)
    bracketed = column.name and column.title == f"{column.name} {column.written}"
    if bracketed and unit and not column.unit and not re.fullmatch(f"(?:{_USUAL_UNIT})+", unit):
        return Heading(column.name, column.name, unit=units.printable(column.written))
    return column


def _dash_sign(columns: list[Heading]) -> int:
    """-1 if one function's titles show that a dash is a minus sign, 1 if it is not, else 0."""
    dashed = [-column.position[0] for column in columns if column.dashed]
    if not dashed or len(columns) < 2:
        return 0
    if len(dashed) < len(columns):  # c-10, c0, c10
        return -1
    return int(0 in dashed or dashed == list(range(1, len(dashed) + 1)))  # c-0, c-10 or c-1, c-2


def _undashed(columns: list[Heading], sign: int) -> list[Heading]:
    first = next((column for column in columns if column.dashed), None)
    if first and not sign:
        raise BranchworkError(
            f"The dash in the title {first.title!r} could be a minus sign or a hyphen. Write the "
            f"titles as {first.name}({first.written[1:]}) or as {first.name}({first.written})."
        )
    return [replace(c, position=(sign * abs(c.position[0]),)) if c.dashed else c for c in columns]


def _ungrouped(columns: list[Heading], decimal: str) -> list[Heading]:
    """Read c(1,250) and c(1 250) as thousands where the titles show that they are no pairs."""
    split = [column for column in columns if len(column.position) > 1]
    matches = {column: _THOUSANDS.fullmatch(column.written) for column in split}
    numerals = {column: found[1] for column, found in matches.items() if found}
    if not split or len(numerals) < len(matches):
        return columns
    commas = any("," in text for text in numerals.values())
    single = len(split) < len(columns) or any(re.search("[, ]0", x) for x in numerals.values())
    if commas and not (single and decimal == "."):
        raise BranchworkError(
            f"The comma in the title {split[0].title!r} could group thousands, mark decimals or "
            "part two coordinates. Write the positions as in c(1250), c(1.25) or c(1, 250)."
        )

    def joined(c: Heading) -> Heading:
        position = (float(re.sub("[, ]", "", numerals[c])),)
        return replace(c, position=position, axes=c.axes[:1], axis_units=c.axis_units[-1:])

    return [joined(c) if single and c in numerals else c for c in columns]


def _in_one_unit(columns: list[Heading]) -> list[Heading]:
    """One function's positions, in the first title's order of axes and one unit for each axis."""
    if len({(c.axes, c.axis_units) for c in columns}) == 1:
        return columns
    axes = next(c.axes for c in columns if c.axes)
    if any(len(c.position) != len(axes) for c in columns):
        return columns  # The table names the title that is out of line.
    positions, given = [], []
    for column in columns:
        named = len(set(axes) - {""}) == len(axes) and set(column.axes) == set(axes)
        order = [column.axes.index(axis) if named else k for k, axis in enumerate(axes)]
        positions.append([column.position[k] for k in order])
        given.append([column.axis_units[k] if column.axis_units else "" for k in order])
    along = zip(np.transpose(positions), np.transpose(given), strict=True)
    converted, common = zip(*(_axis(x, written, columns) for x, written in along), strict=True)
    return [
        replace(column, position=tuple(position), axes=axes, axis_units=common)
        for column, position in zip(columns, np.transpose(converted).tolist(), strict=True)
    ]


def _axis(x: Array, written: Array, columns: list[Heading]) -> tuple[Array, str]:
    """Coordinates in the finest of their `written` units, and that unit.

    One without a unit must be zero, or else fall into line, as in v(200), v(800), v(2000 m).
    """
    names = [str(unit) for unit in dict.fromkeys(written) if unit]
    bare = (written == "") & (x != 0)
    in_line = re.fullmatch(_USUAL_UNIT, " ".join(names)) and (np.diff(x) >= 0).all()
    if names and bare.any() and not in_line:
        raise BranchworkError(
            f"The position in the title {columns[np.argmax(bare)].title!r} has no unit, and "
            f"others are in {' and '.join(names)}. Give each position its unit."
        )
    what = f"the positions of {columns[0].name or 'the columns'}"
    names = sorted(names, key=lambda unit: units.convert(1, unit, names[0], what))
    for unit in names[1:]:
        x[written == unit] = units.convert_coordinates(x[written == unit], unit, names[0], what)
    return x, "".join(names[:1])


def coordinates(headings: list[Heading]) -> Array | None:
    """Return the positions of one function's columns as (count, d), unless they only count them."""
    if len({len(column.position) for column in headings}) > 1 or not headings[0].position:
        return None
    positions = np.array([column.position for column in headings])
    steps = np.diff(np.unique(positions))
    indices = positions.shape[1] == 1 and (steps == 1).all() and abs(positions).min() <= 1
    return None if indices and all(column.counted for column in headings) else positions


def holds_coordinates(first: Array, others: Array) -> bool | None:
    """Return whether a first row of numbers gives the columns' positions, or None if in doubt.

    Positions increase. A sample may too, so the row must also differ in kind from the `others`.
    """
    known = np.isfinite(first)
    first, others = first[known], others[:200, known]
    if len(first) < 3 or not np.isfinite(others).any():
        return False
    if _regular(first) and not any(map(_regular, others[:10])):
        return True
    if not (np.diff(first) > 0).all():
        return False
    lone = not (np.diff(others) > 0).all(axis=1).any()
    rounder = _digits(first) < 0.7 * _digits(others[:10])
    far = np.ptp(first) > 20 * np.ptp(others[np.isfinite(others)])
    if far or (lone and (rounder or (len(others) >= 10 and len(first) >= 6))):
        return True
    return None if rounder or (lone and len(first) >= 6) else False


def runs(positions: Array) -> list[Array]:
    """Return the columns, cut wherever their positions start again."""
    return np.split(np.arange(len(positions)), np.flatnonzero(np.diff(positions) <= 0) + 1)


def _regular(row: Array) -> bool:
    """Whether it is made of rising runs with symmetric spacing, like even or Chebyshev nodes."""
    steps = [np.diff(row[run]) for run in runs(row)]
    return all(
        len(step) > 2 and abs(step - step[::-1]).max() < 0.02 * step.mean() for step in steps
    )


def _digits(values: Array) -> float:
    return float(np.mean([len(f"{value:.12g}".strip("-0.")) for value in values.flat]))
