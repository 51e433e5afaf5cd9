"""Fourier trunks, made of cosine gadgets."""

import itertools

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import Cos
from branchwork.circuits.graph import Wire
from branchwork.circuits.network import Network
from branchwork.numerics.arrays import Array


def waves(origin: Array, wavenumbers: Array, phases: Array, cos: Cos) -> Network:
    """Return the trunk of the p functions Π cos(k·(y − origin) + phase) over the axes.

    `wavenumbers` and `phases` have the shape (p, d). A product of cosines is a mean of plane waves,
    so it needs no product gadget.
    """
    signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=len(origin) - 1)])

    def trunk(point: Wire) -> Wire:
        angles = (wavenumbers[:, None] * signs) @ (point - origin) + phases @ signs.T
        return cos(angles).mean()

    graph = rec.trace(trunk, origin.shape)
    return Network(graph, graph)
