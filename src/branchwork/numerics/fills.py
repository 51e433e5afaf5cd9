"""Fill values: numbers such as -9999 and 1e20 that stand for cells with no value."""

import numpy as np

from branchwork.numerics.arrays import Array

NINES = np.array([999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999, 32767, 32768])
# Powers of ten, NetCDF's default and the largest number of single precision.
HUGE = np.r_[10.0 ** np.arange(20, 39), 9.969209968386869e36, 3.4028234663852886e38]
SINGLE = 1.2e-7  # the relative rounding of a code that was stored in single precision


def without_fills(values: Array) -> Array:
    """Return (n, ...) real samples with NaN for fill values, as a copy if they have any.

    A number is a fill only if it is one of the customary codes and stands apart from the data.
    """
    for sign, extreme in (-1, np.fmin), (1, np.fmax):
        code = float(extreme.reduce(values, axis=None, initial=0))
        if abs(code) < NINES[0]:
            continue
        if _is_among(sign * code, np.r_[NINES, HUGE]) and _stands_apart(code, values):
            return without_fills(np.where(values == code, np.nan, values))
        if code < -NINES[0] and len(values) > 1:  # A mask's code may lie amid negative data.
            first = values[0] == values[-1]
            first[first] = _is_among(-values[0][first], NINES)
            if first.any() and (values[:, first] == values[0][first]).all():
                return without_fills(np.where(first, np.nan, values))
    return values


def _is_among(numbers: Array | float, codes: Array) -> Array:
    return np.asarray((np.abs(np.divide.outer(numbers, codes) - 1) < SINGLE).any(axis=-1))


def _stands_apart(code: float, values: Array) -> bool:
    """Whether the extreme value `code` cannot be one of the others' kind."""
    others = values[(values != code) & ~np.isnan(values)]
    if not others.size:
        return False
    low, high = others.min(), others.max()
    if abs(code) >= HUGE[0] / 2:  # A field of just 0 and 1e20 may be a doping profile.
        return bool(low < high and max(-low, high) < 1e-8 * abs(code))
    return bool(low > 0.99 * code if code < 0 else 0 < 3 * (high - low) < code - high)
