"""Kinds of data with closed forms, on which a fit's stated error is set against its true one.

Each kind gives `groups` independent runs from a seed. Their outputs can be read at any points.
"""

import numpy as np

import branchwork as bw

X = np.linspace(0, 1, 33)
BETWEEN = (X[1:] + X[:-1]) / 2
FRAMES, NOISE, LAND = 8, 0.06, (0.3, 0.45)


def field(amplitudes, x):
    k = np.arange(1, amplitudes.shape[-1] + 1)[:, None]
    return amplitudes @ (np.cos(np.pi * k * x) / k**1.5)


def response(amplitudes, x):
    """A nonlinear, non-local response to the field a: 2 + tanh(a)/2 + exp(∫a)."""
    k = np.arange(1, amplitudes.shape[-1] + 1)[:, None]
    integral = amplitudes @ (np.sin(np.pi * k * x) / (np.pi * k**2.5))
    return 2 + np.tanh(field(amplitudes, x)) / 2 + np.exp(np.tanh(integral))


def independent(random, groups, x):
    amplitudes = random.normal(size=(groups, 6))
    return field(amplitudes, X), response(amplitudes, x)


def grouped(random, groups, x):
    """Frames of a slowly diffusing field, shuffled and with no labels."""
    times = np.linspace(0, 0.004, FRAMES)[:, None]
    amplitudes = random.normal(size=(groups, 1, 6)) * np.exp(
        -times * np.arange(1, 7) ** 2 - 20 * times
    )
    amplitudes = random.permutation(amplitudes.reshape(-1, 6))
    return field(amplitudes, X), response(amplitudes, x)


def noisy(random, groups, x):
    inputs, outputs = independent(random, groups, x)
    return inputs, outputs + NOISE * random.normal(size=outputs.shape)


def heavy_tailed(random, groups, x):
    """Each field's strength follows Student's t with three degrees of freedom."""
    amplitudes = random.normal(size=(groups, 6)) / np.sqrt(random.chisquare(3, (groups, 1)))
    return field(amplitudes, X), response(amplitudes, x)


def masked(random, groups, x):
    """A stretch of land in every sample, and one cell in thirty missing at random."""
    inputs, outputs = independent(random, groups, x)
    missing = (random.random(outputs.shape) < 1 / 30) | ((LAND[0] < x) & (x < LAND[1]))
    return inputs, np.where(missing, np.nan, outputs)


def moving_well(random, groups, x):
    """The head around a well whose place, width and rate vary, so that the error moves with it."""
    place, width, rate = random.uniform([0.2, 0.06, 1], [0.8, 0.15, 3], (groups, 3)).T[..., None]
    return np.hstack([place, width, rate]), 4 - rate / np.sqrt(1 + ((x - place) / width) ** 2)


KINDS = {x.__name__: x for x in (independent, grouped, noisy, heavy_tailed, masked, moving_well)}


def samples(kind, groups, seed, x=X):
    """The same seed gives the same inputs at any `x`."""
    return bw.Dataset(*KINDS[kind](np.random.default_rng(seed), groups, x), x)
