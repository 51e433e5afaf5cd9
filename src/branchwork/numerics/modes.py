"""A line's own basis: the eigenfunctions of −d²/dx² under its boundary conditions."""

from dataclasses import dataclass

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.bases import fourier_waves, robin_modes

RIGID = 1e3  # a Robin coefficient, in units of one over the spacing, that pins the end to zero


@dataclass(frozen=True, eq=False)
class LineModes:
    """The k lowest modes of a line with m nodes.

    The amplitudes are `values @ analysis`, and `amplitudes @ synthesis` gives the values again. The
    (k, m) `slopes` are each mode's derivative over its wavenumber, and the (k,) `wavenumbers` count
    half waves.
    """

    wavenumbers: Array
    analysis: Array
    synthesis: Array
    slopes: Array


def modes(line: Line, count: int, robin: tuple[float, float]) -> LineModes:
    """Return the lowest modes: Fourier on a periodic line, else with ∂u/∂n + βu = 0 at the ends.

    `robin` gives each β times the spacing there, so 0 gives cosines and `RIGID` sines. This is
    `bases.robin_modes` for linear elements, whose tridiagonal matrix allows thousands of nodes.
    """
    x = (line.nodes - line.nodes[0]) / line.length
    count = min(count, len(x))
    if line.periodic:
        rates, phases = fourier_waves(count + (count < len(x) and count % 2 == 0), 1, True)
        angles = np.outer(rates, x) - phases[:, None]
        waves, slopes = np.cos(angles), -np.sin(angles) * (rates > 0)[:, None]
        return LineModes((rates / np.pi).round(), np.linalg.pinv(waves), waves, slopes)
    gaps = np.diff(x)
    masses = (np.r_[0, gaps] + np.r_[gaps, 0]) / 2
    slope = np.diff(np.eye(len(x)), axis=0) / gaps[:, None]
    squares, vectors = robin_modes(slope, gaps, masses, list(robin / gaps[[0, -1]]))
    wavenumbers, synthesis = np.sqrt(squares[:count].clip(min=0)) / np.pi, vectors[:, :count].T
    slopes = np.gradient(synthesis, x, axis=1)
    for end, outward, beta in ((0, -1, robin[0]), (-1, 1, robin[1])):
        if beta < 1:
            slopes[:, end] = -outward * beta / gaps[end] * synthesis[:, end]
    slopes /= np.pi * np.maximum(wavenumbers, 1)[:, None]
    return LineModes(np.minimum(wavenumbers, len(x)), (synthesis * masses).T, synthesis, slopes)
