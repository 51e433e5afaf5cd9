"""The times of the frames of runs, which must be evenly spaced, as a model learns one step."""

import warnings
from typing import Any

import numpy as np

from branchwork.data import ragged
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array, as_numbers

UNEVEN = (
    0.04  # A gap may miss the usual one by this share of it, or else by what rounding explains.
)
COARSEST = 0.41  # of a step. Times that are rounded more coarsely do not show whether it is even.


def even_times(times: Any, runs: int, frames: int) -> tuple[Array, slice]:
    """Return the (frames,) times of the longest run, and the frames that are evenly spaced.

    Those are all, or all but the first or the last: solvers save the start and the end wherever
    they fall. NaN stands for the times after the end of a shorter run.
    """
    times = np.arange(frames) if times is None else times
    given = as_numbers(ragged.filled(times, "the times"), "the times")
    if given.shape not in ((frames,), (runs, frames)):
        swapped = " The axes look swapped: runs come first." if given.shape == (runs,) else ""
        raise BranchworkError(
            f"Got times of shape {given.shape} for {runs} runs of {frames} frames.{swapped} "
            "Give one time for each frame."
        )
    given = np.atleast_2d(given)
    longest, gaps = given[np.isfinite(given).sum(axis=1).argmax()], np.diff(given)
    if not np.isfinite(longest).all():
        raise BranchworkError("A time is NaN or infinite. Give one time for each frame.")
    if frames == 1:
        return longest, slice(None)
    usual = np.nanmedian(gaps)
    for first, last in [(0, 0), (0, 1), (1, 0), (1, 1)][: 4 if frames > 4 else 1]:
        kept = slice(first, frames - last)
        if (even := _evened(given[:, kept], longest[kept], usual)) is not None:
            if first or last:
                which = " and the ".join(["first"] * first + ["last"] * last)
                text = f"Left out the {which} frame: the others are {usual:g} apart."
                warnings.warn(text, stacklevel=3)
            return even, kept
    if (gaps <= 0).any():
        raise BranchworkError("The times do not increase. Sort the frames, and drop repeated ones.")
    run, frame = np.unravel_index(np.nanargmax(np.abs(gaps - usual)), gaps.shape)
    raise BranchworkError(
        f"The times are uneven: frames {frame} and {frame + 1} of run {run} are "
        f"{gaps[run, frame]:g} apart, and most are {usual:g} apart. A model learns one step of "
        "fixed length. Keep frames that are evenly spaced, or interpolate to such times."
    )


def _evened(times: Array, longest: Array, usual: float) -> Array | None:
    """The `longest` run's times, without their rounding, if all runs' `times` are even."""
    if usual > 0 and not (np.abs(np.diff(times) - usual) > UNEVEN * usual).any():
        return longest
    counts = np.arange(len(longest))
    step = np.polyfit(counts, longest, 1)[0]
    # The last decimal that the times have, or the spacing of single precision.
    units = (10.0**-k for k in range(9) if np.allclose(longest.round(k), longest, 2e-7, 0))
    unit = max(next(units, 0), np.spacing(np.float32(np.abs(longest).max())))
    offsets = times - step * counts
    spread = np.nanmax(offsets, axis=1) - np.nanmin(offsets, axis=1)
    rounded = unit < min(1, COARSEST * step) and (spread <= 1.1 * unit).all()
    return longest[0] + step * counts if rounded else None
