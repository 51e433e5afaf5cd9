"""Checks on the plain values that problems are made of."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from branchwork.errors import BranchworkError, unknown
from branchwork.problems.formulas import parse

T = TypeVar("T")
LARGEST = 1e100
_signature = functools.cache(inspect.signature)


def is_number(value: Any) -> bool:
    """Return whether a value is one real number, and no truth value."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_sequence(value: Any) -> bool:
    """Return whether a value is a list, a tuple or an array with at least one axis."""
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def got(name: str, value: Any, rule: str) -> BranchworkError:
    """Return the error for a value that breaks a rule."""
    return BranchworkError(f"Got {name}={value!r:.80}; it must be {rule}.")


def number(name: str, value: Any, least: float = -math.inf) -> float:
    """Return a finite number, or a formula for one such as "2*pi"."""
    result = parse(value, ())().item() if isinstance(value, str) else value
    if not is_number(result) or not abs(result) <= LARGEST:
        raise got(name, value, f"a finite number, at most {LARGEST:g} in size")
    if result < least:
        raise got(name, value, f"at least {least:g}")
    return float(result)


def positive(name: str, value: Any) -> float:
    """Return the argument `name` as a positive number, or refuse it."""
    result = number(name, value)
    if result < 1 / LARGEST:
        raise got(name, value, "positive")
    return result


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Return the argument `name` as a whole number from `least` to `most`, or refuse it."""
    if not is_number(value) or not least <= value <= most or value % 1 != 0:
        limit = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise got(name, value, f"a whole number {limit}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Return the argument `name` as True or False, or refuse it."""
    if not isinstance(value, bool | np.bool_):
        raise got(name, value, "true or false")
    return bool(value)


def choice(name: str, value: Any, choices: Iterable[str]) -> str:
    """Return a value that is among the `choices`, or refuse it and name the nearest one."""
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, value, choices)
    return value


def increasing(name: str, values: Any) -> tuple[float, ...]:
    """Return the argument `name` as strictly increasing numbers, or refuse it."""
    if not is_sequence(values):
        raise got(name, values, "a list of increasing numbers")
    result = tuple(number(name, value) for value in values)
    if (np.diff(result) <= 0).any():
        raise got(name, values, "strictly increasing")
    return result


def call(function: Callable[..., T], table: Mapping[str, Any], what: str) -> T:
    """Call with a user's table as keywords, naming any key that is unknown or missing."""
    parameters = _signature(function).parameters
    for key in table:
        choice(f"{what} key", key, parameters)
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in table:
            raise BranchworkError(f"The {what} lacks the key {key!r}. Add it.")
    return function(**table)


def settle(instance: object, **values: Any) -> None:
    """Store checked values on a frozen dataclass while it is being made."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)
