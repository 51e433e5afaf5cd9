"""The weights and layers that the trained networks share."""

import zlib

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire


def drawn(name: str, shape: tuple[int, ...], size: float, seed: int) -> Wire:
    """Return a weight to train, of any shape, that starts as normal draws of deviation `size`.

    The draws depend on the name and the seed alone. Weights of one name are the same weight.
    """
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return rec.weight(name, size * generator.standard_normal(shape))


def gated(value: Wire, gate: Wire) -> Wire:
    """Return value · (1 + tanh(gate)), entry by entry.

    Near zero it holds the product of its arguments. Far from zero it grows only linearly, so that
    deep networks stay stable.
    """
    return value * (1 + rec.tanh(gate))


def with_ones(rows: Wire) -> Wire:
    """Return (batch, k) rows with a column of ones added, which gives the next matrix a bias."""
    return rec.concatenate([rows, np.ones((rows.shape[0], 1))], axis=1)


def perceptron(name: str, state: Wire, depth: int, seed: int) -> Wire:
    """Return a (batch, width) state z after `depth` residual layers of gated products.

    A layer is z ← z + (σ([z, 1] G / 2) ⊙ [z, 1] V) B, where σ(x) = x (1 + tanh x).
    """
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
