"""Pieces that the trained networks share."""

import zlib

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire


def drawn(name: str, shape: tuple[int, ...], size: float, seed: int) -> Wire:
    """A stack of random matrices to train. Its values depend on the name and the seed alone."""
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return rec.weight(name, size * generator.standard_normal(shape))


def gated(value: Wire, gate: Wire) -> Wire:
    """A product near zero, which grows only linearly far from it, so that depth stays stable."""
    return value * (1 + rec.tanh(gate))


def with_ones(rows: Wire) -> Wire:
    """(batch, k) with a column of ones added, which gives the next matrix a bias."""
    return rec.concatenate([rows, np.ones((rows.shape[0], 1))], axis=1)


def perceptron(name: str, state: Wire, depth: int, seed: int) -> Wire:
    """Residual layers of gated products on a (batch, width) state."""
    width = state.shape[1]
    values, gates = (
        drawn(f"{name} {part}", (depth, width + 1, width), width**-0.5, seed)
        for part in ("values", "gates")
    )
    outward = drawn(f"{name} outward", (depth, width, width), 0.3 * width**-0.5, seed)

    def layer(state: Wire, value: Wire, gate: Wire, back: Wire) -> Wire:
        biased = with_ones(state)
        opening = 0.5 * (biased @ gate)
        return state + (gated(opening, opening) * (biased @ value)) @ back

    return rec.loop(layer, [state], [values, gates, outward])[0]
