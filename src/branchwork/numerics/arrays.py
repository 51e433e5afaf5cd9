"""The array type, and the checks that every array from a user passes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from branchwork.errors import BranchworkError

Array = NDArray[Any]
Matrix = Any  # A NumPy array or a SciPy sparse array. SciPy is slow to import, so it is not named.


def as_numbers(values: Any, what: str) -> Array:
    """Return `values` as a float64 array, or raise an error that calls them `what`."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise BranchworkError(
            f"Cannot read {what} as a rectangular array of real numbers ({error})."
        ) from None


def check_finite(
    values: Array, what: str, remedy: str = "Remove or replace it.", first: int = 0
) -> None:
    """Refuse NaN and infinity, and say where. The first axis counts samples, from `first`."""
    finite = np.isfinite(values)
    if not finite.all():
        where = np.unravel_index(np.argmin(finite), finite.shape)
        entry = f", entry {', '.join(map(str, where[1:]))}" if len(where) > 1 else ""
        kind = "NaN" if np.isnan(values[where]) else "an infinite value"
        sample = first + where[0]
        raise BranchworkError(f"Found {kind} in {what} at sample {sample}{entry}. {remedy}")


def require(fits: Any, what: str) -> None:
    """Raise ValueError unless a record's shapes agree. `load` reports that as a damaged file."""
    if not fits:
        raise ValueError(f"{what} do not fit together")


def slices(count: int, each: int, most: int) -> list[slice]:
    """Cut `count` items of `each` numbers into runs of at most `most` numbers, or of one item."""
    size = max(1, most // max(each, 1))
    return [slice(start, start + size) for start in range(0, count, size)]
