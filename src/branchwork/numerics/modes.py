"""A line's own basis: the eigenfunctions of −d²/dx² under its boundary conditions."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh_tridiagonal

from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.bases import fourier_waves

RIGID = 1e3  # a Robin coefficient, in units of one over the spacing, that pins the end to zero


@dataclass(frozen=True, eq=False)
class LineModes:
    """`values @ analysis` are the amplitudes, and `amplitudes @ synthesis` the values again.

    `slopes` holds each mode's derivative over its wavenumber. Wavenumbers count half waves.
    """

    wavenumbers: Array
    analysis: Array
    synthesis: Array
    slopes: Array


def modes(line: Line, count: int, robin: tuple[float, float]) -> LineModes:
    """The lowest modes: Fourier if the line is periodic, else with ∂u/∂n + βu = 0 at each end.

    `robin` gives each β times the spacing there, so 0 gives cosines and `RIGID` sines.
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
    stiffness = np.r_[robin[0] / gaps[0], 1 / gaps] + np.r_[1 / gaps, robin[1] / gaps[-1]]
    roots = np.sqrt(masses)
    squares, vectors = eigh_tridiagonal(stiffness / masses, -1 / (gaps * roots[1:] * roots[:-1]))
    wavenumbers = np.sqrt(squares[:count].clip(min=0)) / np.pi
    synthesis = vectors[:, :count].T / roots
    slopes = np.gradient(synthesis, x, axis=1) / (np.pi * np.maximum(wavenumbers, 1))[:, None]
    for end, outward, beta in ((0, -1, robin[0]), (-1, 1, robin[1])):
        if beta < 1:
            slopes[:, end] = -outward * beta / gaps[end] * synthesis[:, end]
            slopes[:, end] /= np.pi * np.maximum(wavenumbers, 1)
    return LineModes(np.minimum(wavenumbers, len(x)), (synthesis * masses).T, synthesis, slopes)
