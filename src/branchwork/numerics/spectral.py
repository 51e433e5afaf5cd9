"""Spectral nodes along one axis. On their tensor grid, each derivative is one small matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line


@dataclass(frozen=True, eq=False)
class SpectralNodes:
    """The nodes `x` of one spectral element that spans an axis.

    They are even on a periodic axis, Radau nodes in time, and otherwise Lobatto nodes. The (count,)
    `weights` integrate over the axis, and the (count, count) `slope` differentiates the
    interpolant.
    """

    axis: Axis
    x: Array
    weights: Array
    slope: Array

    @classmethod
    def of(cls, axis: Axis, count: int) -> Self:
        """Return `count` nodes on the axis, or one more to make a periodic count odd."""
        if axis.periodic:
            count |= 1  # An even count has a highest wave with no slope.
            unit, weights = np.arange(count) / count, np.full(count, 1 / count)
            rates = 2j * np.pi * np.arange(count // 2 + 1)[:, None]
            slope = np.fft.irfft(rates * np.fft.rfft(np.eye(count), axis=0), count, axis=0)
        else:
            if axis.name == "t":
                unit = polynomials.radau(count - 1)
                weights = np.r_[0, polynomials.to_legendre(unit[1:])[0]]
            else:
                unit, weights = polynomials.lobatto(count - 1)
            slope = polynomials.differentiation(unit)
        return cls(axis, axis.low + axis.length * unit, axis.length * weights, slope / axis.length)

    def matrix(self, x: Array) -> Array:
        """Return the dense (len(x), count) map from nodal values to their interpolant at `x`."""
        _, low, high, periodic = self.axis
        if periodic:
            return np.asarray(Line(self.x, low, high, True, "fourier").matrix(x))
        return polynomials.interpolation((self.x - low) / (high - low), (x - low) / (high - low))

    def tails(self, values: Array, axis: int) -> Array:
        """Return for each k the share of the values' norm that k nodes along `axis` cannot show."""
        curves = np.moveaxis(values, axis, 0).reshape(len(self.x), -1)
        if self.axis.periodic:
            energies = np.repeat((np.abs(np.fft.rfft(curves, axis=0)) ** 2).sum(axis=1), 2)[1:]
        else:
            series = polynomials.to_legendre((self.x - self.axis.low) / self.axis.length) @ curves
            energies = (series**2).sum(axis=1) / (2 * np.arange(len(series)) + 1)
        return np.sqrt(energies[::-1].cumsum()[::-1] / (energies.sum() or 1))
