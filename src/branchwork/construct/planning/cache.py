"""Results that the constructions share while they plan for one problem."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from branchwork.problems.base import Problem

T = TypeVar("T")


@dataclass(frozen=True)
class _ByIdentity:
    """Compares problems by identity: their functions and arrays cannot be hashed."""

    address: int
    problem: Problem = field(compare=False)


@lru_cache(maxsize=3)
def _results(_: _ByIdentity) -> dict[Hashable, Any]:
    return {}


def cached_on_problem(problem: Problem, key: Hashable, make: Callable[[], T]) -> T:
    """Return `make()`, computed once for each key while the problem is among the last few seen."""
    results = _results(_ByIdentity(id(problem), problem))
    if key not in results:
        results[key] = make()
    return results[key]
