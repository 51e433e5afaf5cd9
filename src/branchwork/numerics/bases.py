"""Bases on an interval: Fourier waves, and the modes of −d²/dx² under Robin conditions."""

from collections.abc import Sequence

import numpy as np

from branchwork.numerics.arrays import Array


def fourier_waves(count: int, length: float, periodic: bool) -> tuple[Array, Array]:
    """Return the wavenumbers k and phases φ of the `count` lowest waves cos(k·(x − low) − φ).

    On a periodic interval they are 1, cos, sin, cos, sin and so on, in whole waves. On any other
    they are the cosines of 0, 1, 2, … half waves. Both results have the shape (count,).
    """
    order = np.arange(count)
    sine = periodic & (order > 0) & (order % 2 == 0)
    return np.pi / length * (2 * ((order + 1) // 2) if periodic else order), np.pi / 2 * sine


def robin_modes(
    slope: Array, weights: Array, mass: Array, ends: Sequence[float | None]
) -> tuple[Array, Array]:
    """Solve −u″ = λu in weak form: (DᵀWD + β at the ends) u = λ·diag(mass)·u.

    Args:
        slope: The dense (points, nodes) matrix D from nodal values to slopes at quadrature points.
        weights: The (points,) quadrature weights W.
        mass: The (nodes,) lumped masses.
        ends: For each end, β in ∂u/∂n + βu = 0, or None where u = 0. A periodic line has (0, 0).

    Returns:
        The rising eigenvalues (k,), and the modes V as (nodes, k), with Vᵀ·diag(mass)·V = I.
    """
    stiffness = slope.T @ (weights[:, None] * slope)
    stiffness[[0, -1], [0, -1]] += [beta or 0 for beta in ends]
    free = slice(int(ends[0] is None), len(mass) - (ends[1] is None))
    scale = mass[free] ** -0.5
    eigenvalues, vectors = np.linalg.eigh(scale[:, None] * stiffness[free, free] * scale)
    modes = np.zeros((len(mass), len(eigenvalues)))
    modes[free] = scale[:, None] * vectors
    return eigenvalues, modes
