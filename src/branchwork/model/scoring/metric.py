"""The relative L2 error, as `fit`, the race, `study` and `evaluate` all measure it.

For one sample and one channel (an output, or a component of a vector output) it is

    rms(predicted − true) / max(rms(true), FLOOR · typical),

where rms runs over the points at which the truth is known, and `typical` is the channel's root mean
square over many samples. An output's error is the mean over its components, so each counts at its
own scale, and a sample's is the mean over its outputs.

Values are (n, q, c) arrays, and NaN in the truth marks a cell that is masked or missing.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from branchwork.numerics.arrays import Array

FLOOR = 1e-2  # Without it, a few outputs that have all but decayed would set the mean error.
ROUNDING = 1e-12  # A size this far below another is zero but for rounding.
FEWEST_POINTS = 8  # Fewer points, at places of a sample's own, do not show how large it is.


def relative_l2(
    predicted: Array,
    true: Array,
    typical: Array | None = None,
    own_points: bool = False,
    components: Sequence[int] = (),
) -> Array:
    """Return each sample's error as (n,). It is infinite where a prediction is not finite.

    `typical` is (c,), and is taken from `true` if left out. `own_points` says that the points
    differ from sample to sample. `components` counts the channels of each output, if there are
    several.
    """
    sizes = rms(true)
    typical = typical_sizes(sizes) if typical is None else typical
    scales = denominators(sizes, typical, own_points and true.shape[1] < FEWEST_POINTS)
    return mean_known(by_output(rms(misses(predicted, true)) / scales, components), axis=1)


def by_output(errors: Array, components: Sequence[int]) -> Array:
    """Return the (n, outputs) means of (n, c) errors over each output's components."""
    parts = np.split(errors, np.cumsum(components, dtype=int)[:-1], axis=1)
    return np.stack([mean_known(x, axis=1) for x in parts], axis=1)


def relative_errors(predicted: Array, true: Array) -> Array:
    """Return `relative_l2` for one scalar output, given in any shape with samples first."""
    return relative_l2(predicted.reshape(len(true), -1, 1), true.reshape(len(true), -1, 1))


def misses(predicted: Array, true: Array) -> Array:
    """Return predicted − true: NaN where the truth is unknown, infinite where prediction fails."""
    with np.errstate(all="ignore"):
        difference = predicted - true
    if np.isnan(difference).any():
        difference[np.isnan(difference) & ~np.isnan(true)] = np.inf
    return difference


def rms(values: Array) -> Array:
    """Return the (n, c) root mean squares over the known points, or NaN where none is known."""
    with np.errstate(over="ignore"):
        squares = np.einsum("nqc,nqc->nc", values, values) / values.shape[1]
        return np.sqrt(mean_known(values**2, axis=1) if np.isnan(squares).any() else squares)


def typical_sizes(sizes: Array) -> Array:
    """Return each channel's size over all samples, from their (n, c) `rms`. It is never zero.

    A component that holds only zeros or rounding takes the size of the largest. So give the
    channels of one output at a time, unless all are in units of their own size.
    """
    typical = np.nan_to_num(np.sqrt(mean_known(sizes**2, axis=0)))
    return np.where(typical > ROUNDING * typical.max(), typical, typical.max() or 1.0)


def denominators(sizes: Array, typical: Array | float, vague: bool = False) -> Array:
    """Return max(sizes, FLOOR · typical), or the typical size for zero and for `vague` sizes."""
    usable = (sizes > ROUNDING * typical) & (not vague)
    return np.where(usable, np.maximum(sizes, FLOOR * typical), typical)


def mean_known(values: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Return the mean of the entries that are not NaN, or NaN, with no warning, if none is."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(values.sum(axis, where=known) / known.sum(axis))


def normal_half_width(coverage: float) -> float:
    """Return the half-width that holds this share of a standard normal error."""
    return NormalDist().inv_cdf((1 + coverage) / 2)
