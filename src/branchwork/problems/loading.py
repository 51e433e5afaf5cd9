"""Problems from names, TOML files and plain tables, and back to tables."""

import dataclasses
import functools
import itertools
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError, unknown
from branchwork.numerics.axes import SPACE
from branchwork.problems import checks
from branchwork.problems.base import COMPONENTS, Problem
from branchwork.problems.boundaries import SIDES, Condition, Dirichlet, Neumann, Robin
from branchwork.problems.equations import AdvectionDiffusion, Burgers, ConservationLaw, Operator
from branchwork.problems.inputs import Input
from branchwork.problems.sampling import Sampling
from branchwork.problems.slots import Piecewise
from branchwork.runtime import files

MAX_BYTES = 2**22
EQUATIONS = {k.equation: k for k in (Burgers, ConservationLaw, AdvectionDiffusion, Operator)}
_CONDITIONS = {"dirichlet": Dirichlet, "neumann": Neumann, "robin": Robin}
_NOT_STORED = "<a Python function>"


@functools.cache
def named() -> dict[str, Path]:
    """Return the problem files that ship with the package, by name."""
    paths = (Path(__file__).parent / "named").glob("*.toml")
    return dict(sorted((file.stem, file) for file in paths))


def describe(name: str) -> str:
    """Return a named problem in one line: the comment that opens its file."""
    return named()[name].read_text("utf-8").partition("\n")[0].lstrip("# ")


def as_problem(problem: Any, overrides: Iterable[str] | None = None) -> Problem:
    """Return the problem for a name, a path or a problem, with `KEY=VALUE` overrides applied."""
    if isinstance(problem, Problem):
        if not overrides:
            return problem
        table = _plain(problem, keep_functions=True)
    elif isinstance(problem, str) and problem in named() and not overrides:
        return _named_problem(problem)
    elif isinstance(problem, str | os.PathLike):
        table = _read(problem)
    else:
        raise checks.got("problem", problem, "a problem, the name of one, or a TOML file")
    for override in overrides or ():
        _override(table, override)
    return from_table(table)


def from_table(table: Mapping[str, Any]) -> Problem:
    """Return the problem that a TOML file, or `to_table`, describes."""
    keys = dict(table)
    if "equation" not in keys:
        raise BranchworkError(f"The problem has no `equation`. Add one of: {', '.join(EQUATIONS)}.")
    name = checks.choice("equation", str(keys.pop("equation")).replace("_", "-"), EQUATIONS)
    readers = {"boundary": _boundary, "sampling": _sampling, "function": _function}
    try:
        keys = {key: readers.get(key, _value)(value) for key, value in keys.items()}
        return checks.call(EQUATIONS[name], keys, f"{name} problem")
    except RecursionError:
        raise BranchworkError("The problem is nested too deeply. Simplify it.") from None


def is_problem(source: str | os.PathLike[str]) -> bool:
    """Return whether a name or a path stands for a problem, rather than for data."""
    path = Path(source)
    return (
        path.suffix.lower() == ".toml"
        or str(source) in named()
        or not (path.suffix or path.exists())
    )


def to_table(problem: Problem) -> dict[str, Any]:
    """Return a problem as plain data for JSON.

    Python functions are marked, and cannot be read back.
    """
    return _plain(problem, keep_functions=False)


@functools.cache
def _named_problem(name: str) -> Problem:
    return from_table(_read(name))


def _read(source: str | os.PathLike[str]) -> dict[str, Any]:
    path = named().get(source, Path(source)) if isinstance(source, str) else Path(source)
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise BranchworkError(f"There is no problem file {path}. Check the path.")
        raise unknown("problem", str(source), named())
    if path.stat().st_size > MAX_BYTES:
        raise BranchworkError(f"{path} is above the {MAX_BYTES:,} bytes of a problem file.")
    try:
        return _parsed(files.reading(path).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise BranchworkError(f"{path} is not UTF-8 text, as TOML must be. Save it so.") from None
    except (ValueError, RecursionError) as error:
        raise BranchworkError(f"{path} is not a valid TOML problem file: {error}.") from None


def _parsed(text: str) -> dict[str, Any]:
    # The parser's time and memory grow with the square of a dotted key's length.
    if re.search(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:\\.|[^"\n])*+"|'[^'\n]*+')[ \t]*+){200}""", text):
        raise ValueError("a dotted key is nested too deeply")
    return tomllib.loads(text)


def _override(table: dict[str, Any], override: str) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals and text):
        raise checks.got("--set", override, "KEY=VALUE, such as viscosity=0.01")
    try:
        value = _parsed(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text
    path = _path(table, key.split("."))
    place: Any = table
    for parent, child in itertools.pairwise(path):
        if isinstance(place, dict) and not isinstance(place.get(parent), dict | list):
            place[parent] = {}
        place = place[parent]
        if isinstance(place, list) and isinstance(child, str):
            rule = f"given for the whole list {parent}, or for a component such as velocity_x"
            raise checks.got("--set", override, rule)
    place[path[-1]] = value


def _path(table: dict[str, Any], keys: list[str]) -> list[Any]:
    """Lead the names of inputs, such as `velocity_x` and `left`, to their place in the table."""
    first, *rest = keys
    if first in SIDES:
        boundary = table.get("boundary", from_table(table).boundary)
        if not isinstance(boundary, dict) or "kind" in boundary:
            boundary = dict.fromkeys(list(SIDES)[: 2 * from_table(table).dimension], boundary)
        side = boundary.get(first, "dirichlet")
        side = dict(side) if isinstance(side, dict) else {"kind": side}
        table["boundary"] = boundary | {first: side}
        return ["boundary", first, "value", *rest]
    if first.endswith(COMPONENTS) and first in (problem := from_table(table)).slots:
        vector = table.get(first[:-2], 0)
        if not isinstance(vector, list):
            table[first[:-2]] = [_plain(vector, keep_functions=True) for _ in problem.space]
        index = SPACE.index(first[-1])
        if rest and not isinstance(table[first[:-2]][index], dict):
            table[first[:-2]][index] = {}
        return [first[:-2], index, *rest]
    return keys


def _function(value: Any) -> Any:
    if isinstance(value, str) and value == _NOT_STORED:
        raise BranchworkError(
            "This problem held a Python function, which a file cannot store. Pass the problem "
            "itself, or state it with formulas."
        )
    return value


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return [_value(one) for one in value]
    if not isinstance(value, dict):
        return _function(value)
    if "breaks" in value or "pieces" in value:
        return checks.call(Piecewise, {k: _value(v) for k, v in value.items()}, "piecewise")
    return checks.call(Input, value, "input")


def _boundary(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "kind" not in value:
        return {side: _boundary(condition) for side, condition in value.items()}
    kind = checks.choice("kind of boundary", value["kind"], _CONDITIONS)
    keys = {key: _value(one) for key, one in value.items() if key != "kind"}
    return checks.call(_CONDITIONS[kind], keys, f"{kind} boundary")


def _sampling(value: Any) -> Sampling:
    if not isinstance(value, dict):
        raise checks.got("sampling", value, "a table")
    return checks.call(Sampling, value, "sampling")


def _plain(value: Any, keep_functions: bool) -> Any:
    if callable(value):
        return value if keep_functions else _NOT_STORED
    if dataclasses.is_dataclass(value):
        table = {"equation": value.equation} if isinstance(value, Problem) else {}
        if isinstance(value, Condition):
            table["kind"] = type(value).__name__.lower()
        fields = sorted(dataclasses.fields(value), key=lambda field: field.name == "sampling")
        value = table | {field.name: getattr(value, field.name) for field in fields}
    if isinstance(value, Mapping):
        return {k: _plain(one, keep_functions) for k, one in value.items() if one is not None}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(one, keep_functions) for one in value]
    return value
