"""Units as users write them, and the conversion between two that differ.

A unit is kept as text. Pint is imported only when two units differ, and is then asked about single
names: expressions are parsed here, by a grammar with no arithmetic, so that none can run or hang.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

Axes = tuple[Sequence[str], Sequence[str]]
"""The name and the unit of each coordinate, empty where unknown. A list may be empty too."""

LONGEST = 80  # Characters kept of a unit or an axis's name. "seconds since <date>" takes about 40.
DIGITS = 13  # Kept of a converted coordinate, so that 1 h is exactly 60 min.

_FACTOR = re.compile(r"((?:[^\W\d]|[°%‰])+)(?:\^?([-+]?[2-9]|-1))?")
_DEGREES = re.compile(r"(?:°|deg(?:rees?)?)[ _]?([CF])(?:elsius|ahrenheit)?(?![^\W\d])")
_COMMON = re.compile(
    r"[μmcdhkMG]?(m|g|s|N|Pa|J|W|V|A|K|L|l|Hz|mol|bar)|h|min|deg[CF]?|rad|ft|in|lbf?|psi|rpm|ppm|[°%]"
)
_REGIONAL = re.compile(r"(ton|gal|gallon)s?")  # Their size depends on the country.
_DIFFERENCE = re.compile(r"^dT|Δ|(?i:delta|diff(?!us)|rise|drop|increase|change|anomaly)")


def printable(text: Any) -> str:
    """Cut a unit's text to one short line, with no character that could steer a terminal."""
    if not isinstance(text, str | None):
        raise BranchworkError(f"Got {text!r:.60} as a unit. Give text, such as 'm/s'.")
    return "".join(filter(str.isprintable, " ".join((text or "")[:LONGEST].split())))


def labelled(name: str, unit: str) -> str:
    """Return a name with its unit, as in `D [m2/s]`."""
    return f"{name} [{unit}]" if unit else name


def differ(first: str, second: str) -> bool:
    """Return whether two known units differ in more than spelling, as m²/s and m2 s-1 do not."""
    if not first or not second or first == second:
        return False
    return _powers(first) is None or _powers(first) != _powers(second)


def is_plausible(text: str) -> bool:
    """Return whether text has the form of a unit. Its names are not looked up."""
    return _powers(text) is not None


def is_common(text: str) -> bool:
    """Return whether text is plainly a unit, and not a column's title."""
    return "/" in text or all(map(_COMMON.fullmatch, _powers(text) or [text]))


def convert(values: Any, source: str, target: str, name: str) -> Any:
    """Convert values of the quantity `name` from the unit `source` to `target`.

    Where either unit is unknown, they stay as they are. A temperature is shifted as well as scaled,
    unless its name, such as ΔT or "rise", says that it is a difference.
    """
    if not differ(source, target):
        return values
    line = _line(source, target)
    if line is None:
        raise BranchworkError(
            f"Cannot convert {name!r} from the unit {source!r} to {target!r}. Give its values in "
            f"{target!r}, and write that as their unit."
        )
    scale, offset = line
    return np.asarray(values) * np.float64(scale) + (0 if _DIFFERENCE.search(name) else offset)


def convert_coordinates(coordinates: Any, source: str, target: str, name: str) -> Any:
    """Convert and round, so that a point which was on a grid or at its end stays there."""
    if not differ(source, target):
        return coordinates
    distinct, inverse = np.unique(convert(coordinates, source, target, name), return_inverse=True)
    return np.array([float(f"{x:.{DIGITS}g}") for x in distinct])[inverse]


def convert_points(points: Array, source: Axes, target: Axes, name: str) -> Array:
    """Convert (..., d) points to the `target`'s units and, if the axes' names agree, its order."""
    found, wanted = ([axis.lower() for axis in names] for names, _ in (source, target))
    order: Sequence[int] = range(points.shape[-1])
    stated = source[1] or [""] * len(order)
    if len(set(found) - {""}) == len(found) and sorted(found) == sorted(wanted):
        order = [found.index(axis) for axis in wanted]
    columns = [
        convert_coordinates(points[..., k], stated[k], unit, f"coordinate {k} of {name}")
        for k, unit in zip(order, target[1], strict=True)
    ]
    return np.stack(columns, axis=-1)


def _powers(text: str) -> dict[str, int] | None:
    """Each name's exponent: {"W": 1, "m": -2, "K": -1} for W/(m² K). None for any other form.

    As engineers write units, all that follows a slash is in the denominator.
    """
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).replace("−", "-")
    text = _DEGREES.sub(r"deg\1", text.replace("**", "^"))
    if len(text) > LONGEST or re.search(r"\([^)]*/|\)[^/]", text):
        return None
    powers: Counter[str] = Counter()
    for k, part in enumerate(text.split("/")):
        for factor in re.findall(r"[^\s*·⋅.()]+", part):
            if found := _FACTOR.fullmatch(factor):
                powers[found[1]] += int(found[2] or 1) * (-1 if k else 1)
            elif factor not in ("1", "-"):
                return None
    return dict(powers)


@functools.lru_cache(maxsize=256)
def _line(source: str, target: str) -> tuple[float, float] | None:
    """The scale and offset that take `source` to `target`, if there are any."""
    import pint

    try:
        old, new = _unit(source), _unit(target)
        # Root units keep the radian, so Hz is not taken for rad/s.
        if _registry().get_root_units(old)[1] != _registry().get_root_units(new)[1]:
            return None
        zero, one, far = _registry().convert(np.array([0.0, 1.0, 100.0]), old, new)
    except (pint.PintError, ValueError, ArithmeticError):
        return None
    scale = (far - zero) / 100
    return (scale, zero) if 0 < scale < np.inf and np.isclose(one - zero, scale, atol=0) else None


def _unit(text: str) -> Any:
    """Pint's unit. Within a product, such as °C/min, a degree is a difference of temperature."""
    powers, registry = _powers(text), _registry()
    if powers is None or any(map(_REGIONAL.fullmatch, powers)):
        raise ValueError(text)
    alone = list(powers.values()) == [1]
    names: Counter[str] = Counter()
    for symbol, power in powers.items():
        name = registry.get_name({"°": "degree"}.get(symbol, symbol))
        names[name if alone or f"delta_{name}" not in registry else f"delta_{name}"] += power
    return registry.Unit(registry.UnitsContainer({k: n for k, n in names.items() if k and n}))


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
