import numpy as np
import pytest
from scipy.optimize import brentq

from branchwork.numerics.axes import Axis
from branchwork.numerics.bases import fourier_waves, robin_modes
from branchwork.numerics.spectral import SpectralNodes

# cos(kx) meets u′ + 2u = 0 at x = 1 where k·tan(k) = 2.
ROBIN = [brentq(lambda k: k * np.tan(k) - 2, j * np.pi, (j + 0.499) * np.pi) for j in range(3)]


@pytest.mark.parametrize("periodic", [False, True])
def test_fourier_waves_are_orthogonal(periodic):
    x = 3 * (np.arange(64) + 0.5) / 64
    rates, phases = fourier_waves(7, 3, periodic)
    waves = np.cos(np.outer(x, rates) - phases)
    np.testing.assert_allclose(waves.T @ waves / 32, np.diag([2, 1, 1, 1, 1, 1, 1]), atol=1e-13)


@pytest.mark.parametrize(
    ("ends", "wavenumbers"),
    [
        ((None, None), np.pi * np.arange(1, 4)),
        ((0, 0), np.pi * np.arange(3)),
        ((None, 0), np.pi * (np.arange(3) + 0.5)),
        ((0, 2), np.array(ROBIN)),
    ],
)
def test_modes_have_the_exact_eigenvalues_and_are_orthonormal(ends, wavenumbers):
    nodes = SpectralNodes.of(Axis("x", 0, 1), 20)
    eigenvalues, modes = robin_modes(nodes.slope, nodes.weights, nodes.weights, ends)
    np.testing.assert_allclose(eigenvalues[:3], wavenumbers**2, atol=1e-8)
    np.testing.assert_allclose(modes.T * nodes.weights @ modes, np.eye(len(modes.T)), atol=1e-12)
