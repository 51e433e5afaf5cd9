"""Arithmetic that serves both NumPy arrays and wires, so that the stepper is written once.

The fit runs it on arrays, which needs no compiling when its form changes. The model records it on
wires, which are real, so that complex amplitudes are pairs of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft
from scipy.special import factorial

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array

SERIES = 12  # terms of φ₃'s Taylor series, which reach rounding error for |z| < 1/2


@dataclass(frozen=True, eq=False)
class ComplexWire:
    """A complex array in a graph. Its imaginary part is None where it is known to be zero."""

    real: Any
    imag: Any = None

    __array_ufunc__ = None

    def __add__(self, other: Any) -> ComplexWire:
        real, imag = _parts(other)
        return ComplexWire(self.real + real, _sum(self.imag, imag))

    def __mul__(self, other: Any) -> ComplexWire:
        (a, b), (c, d) = _parts(self), _parts(other)
        if b is None and d is None:
            return ComplexWire(a * c)
        if b is None or d is None:
            return ComplexWire(a * c, a * d if b is None else b * c)
        return ComplexWire(a * c - b * d, a * d + b * c)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> ComplexWire:
        return self + other * -1.0


def _parts(z: Any) -> tuple[Any, Any]:
    if isinstance(z, ComplexWire):
        return z.real, z.imag
    return (z.real, z.imag if z.imag.any() else None) if np.iscomplexobj(z) else (z, None)


def _sum(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else a + b


def as_complex(x: Any) -> Any:
    """Return real values in a form that complex arrays can multiply."""
    return ComplexWire(x) if isinstance(x, Wire) else x


def tanh(x: Any) -> Any:
    """Return the hyperbolic tangent of an array or a wire."""
    return rec.tanh(x) if isinstance(x, Wire) else np.tanh(x)


def clip(x: Any, low: float, high: float) -> Any:
    """Limit an array or a wire to [low, high]."""
    return rec.clip(x, low, high) if isinstance(x, Wire) else np.clip(x, low, high)


def side_by_side(a: Any, b: Any) -> Any:
    """Join two real (batch, k) arrays or wires along their last axis."""
    return rec.concatenate([a, b], 1) if isinstance(a, Wire) else np.hstack([a, b])


def along(matrix: Any, x: Any, axis: int) -> Any:
    """Apply a real matrix along one axis of real values."""
    if isinstance(x, Wire):
        return rec.along(matrix, x, axis)
    if axis == x.ndim - 1:
        return (x.reshape(-1, x.shape[-1]) @ matrix.T).reshape(*x.shape[:-1], -1)
    product = matrix @ x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    return product.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


def to_waves(x: Any, axes: Sequence[int]) -> Any:
    """Return the Fourier amplitudes of real values along some axes, which may be none."""
    if not axes:
        return as_complex(x)
    if not isinstance(x, Wire):
        return fft.rfftn(x, axes=axes)
    spectrum = rec.rfft(x, axes)
    return ComplexWire(spectrum[..., 0], spectrum[..., 1])


def from_waves(z: Any, axes: Sequence[int], shape: Sequence[int]) -> Any:
    """Invert `to_waves`, for values whose shape after the first axis is `shape`."""
    if not axes:
        return z.real
    if not isinstance(z, ComplexWire):
        return fft.irfftn(z, [shape[axis - 1] for axis in axes], axes)
    return rec.irfft(rec.stack([z.real, z.imag], -1), shape[axes[-1] - 1], axes)


def repeated(step: Callable[[list[Any], Any], list[Any]], states: list[Any], times: Array) -> Any:
    """Return the amplitudes after `states = step(states, t)` for each of the times."""
    if not isinstance(states[0], ComplexWire) or len(times) == 1:
        for time in times:
            states = step(states, time)
        return states
    count = 1 if states[0].imag is None else 2

    def flat(zs: list[Any]) -> list[Wire]:
        return [part for z in zs for part in (z.real, z.imag)[:count]]

    def paired(xs: Sequence[Wire]) -> list[Any]:
        return [ComplexWire(*xs[k : k + count]) for k in range(0, len(xs), count)]

    return paired(rec.loop(lambda *xs: flat(step(paired(xs[:-1]), xs[-1])), flat(states), [times]))


def phi_functions(z: Any) -> list[Any]:
    """Return φ₀(z) = eᶻ to φ₃(z), where z φₖ₊₁ = φₖ − 1/k!.

    That recurrence runs upwards for large z, and downwards from a series for small z.

    >>> [float(phi.round(6)) for phi in phi_functions(np.array(0.0))]
    [1.0, 1.0, 0.5, 0.166667]
    """
    if isinstance(z, ComplexWire):
        x, y = z.real, z.imag
        square = x * x if y is None else x * x + y * y
        near = rec.clip(rec.detach(1e15 * (0.25 - square)), 0, 1)
        inverse = ComplexWire(x, y if y is None else -y) * ((1 - near) / (square + near))
        turn = ComplexWire(1.0) if y is None else ComplexWire(rec.cos(y), rec.sin(y))
        phis = [turn * rec.exp(x)]
    else:
        near = (np.abs(z) < 0.5) * 1.0
        inverse, phis = (1 - near) / (z + near), [np.exp(z)]
    for k in range(3):
        phis.append((phis[k] - 1 / math.factorial(k)) * inverse)
    small, factors = z * near, 1 / factorial(np.arange(SERIES + 3, 3, -1))
    (series,) = repeated(lambda x, factor: [small * x[0] + factor], [small * 0.0], factors)
    for k in 3, 2, 1:
        series = small * series + 1 / math.factorial(k)
        phis[k] = phis[k] + series * near
    return phis
