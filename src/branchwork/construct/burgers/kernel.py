"""The periodic heat kernel exp(−s²/width²), integrated exactly over even cells and their hats."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy.special import erfc

from branchwork.numerics.arrays import Array


def _images(offsets: Array, length: float, width: Array | float) -> Iterator[Array]:
    nearest = (offsets + length / 2) % length - length / 2
    images = math.ceil(12 * np.max(width) / length)
    return (abs(nearest + image * length) for image in range(-images, images + 1))


def over_cells(offsets: Array, length: float, width: Array | float) -> Array:
    """Return the kernel's mass in the cells with middles at (..., cells) offsets from its peak."""
    half = length / offsets.shape[-1] / 2
    # erfc keeps the tails, which erf would lose.
    masses = (
        (erfc((distance - half) / width) - erfc((distance + half) / width)) / 2
        for distance in _images(offsets, length, width)
    )
    return reduce(np.add, masses)


def over_hats(offsets: Array, length: float, width: Array | float) -> Array:
    """Return the kernel's integrals against the hats at (..., nodes) offsets from its peak.

    They are the second differences of its second antiderivative.
    """
    step = length / offsets.shape[-1]

    def tail(distance: Array) -> Array:
        a = abs(distance) / width
        return width / 2 * (np.exp(-(a**2)) / math.sqrt(math.pi) - a * erfc(a))

    masses = (
        (np.maximum(step - s, 0) + tail(s - step) - 2 * tail(s) + tail(s + step)) / step
        for s in _images(offsets, length, width)
    )
    return reduce(np.add, masses)


def slopes(masses: Array, length: float, viscosity: float) -> Array:
    """Return −2κ times the slopes of the smoothed hats, from the masses of `over_cells`."""
    return (masses - np.roll(masses, 1, axis=-1)) * (2 * viscosity * masses.shape[-1] / length)
