"""Parts of a budget that have no useful proof, estimated on extreme and random inputs."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from branchwork.construct.planning import probes
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem
from branchwork.runtime import progress

T = TypeVar("T")
MARGIN = 2.0  # for inputs that are worse than any probe
SEED = 1  # not that of the final check, which therefore meets other inputs


@dataclass(frozen=True)
class _Same:
    """Compares problems by identity: their functions and arrays cannot be hashed."""

    address: int
    problem: Problem = field(compare=False)


@lru_cache(maxsize=3)
def _memory(_: _Same) -> dict[Hashable, Any]:
    return {}


def remembered(problem: Problem, key: Hashable, make: Callable[[], T]) -> T:
    """`make()`, computed once for each key while the problem is among the last few seen."""
    memory = _memory(_Same(id(problem), problem))
    if key not in memory:
        memory[key] = make()
    return memory[key]


@dataclass(frozen=True, eq=False)
class Trial:
    """`count` probes of each input. They vary between the sensors too, unless those define it."""

    problem: Problem
    inputs: Mapping[str, Admissible]
    count: int = 18

    @cached_property
    def lines(self) -> dict[str, tuple[Line, ...]]:
        return {name: probes.finer(found) for name, found in self.inputs.items()}

    @cached_property
    def values(self) -> dict[str, Array]:
        """The probes on `lines`, as `solve_batch` takes them."""
        with progress.listening(None):
            return probes.draw(self.problem, self.inputs, self.lines, self.count, SEED)

    def readings(self, inputs: Mapping[str, Admissible] | None = None) -> dict[str, Array]:
        """What the sensors read from the probes: the trial's own, or those of other `inputs`."""
        return {
            name: probes.read(found, self.lines[name], self.values[name])
            for name, found in (inputs or self.inputs).items()
        }


def estimate(values: Array, truth: Array) -> float:
    """The largest distance between two sets of results, with the margin. NaN counts as infinite."""
    return MARGIN * float(np.nan_to_num(np.abs(values - truth).max(), nan=np.inf, posinf=np.inf))


def from_refinement(coarse: Array, fine: Array, ratio: float = 2, order: float = 2) -> float:
    """The error of `coarse`, from results on a grid `ratio` times finer, with the margin."""
    return estimate(coarse, fine) / (1 - ratio**-order)


def sufficient(
    error: Callable[[int], float], allowed: float, start: int, most: int, order: float = 2
) -> int:
    """A count whose costly error is allowed, or else `most`, in few tries from `start` upwards.

    Each try aims at the count that an error falling as count^−order would need.
    """
    count = min(start, most)
    while count < most and not (found := error(count)) <= allowed:
        growth = min((found / allowed) ** (1 / order) * 1.03, 4) if found < math.inf else 2
        count = min(math.ceil(count * growth), most)
    return count
