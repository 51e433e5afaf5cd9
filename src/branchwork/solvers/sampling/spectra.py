"""The modes of Gaussian fields, and their amplitudes."""

import functools
import math

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.numerics.bases import fourier_waves
from branchwork.problems import checks, fields
from branchwork.solvers.functions import WaveBasis

# The most wavenumbers along each axis of a field in one to four coordinates.
MOST = (4096, 256, 48, 16)


@functools.lru_cache(maxsize=16)
def modes(
    field: fields.RandomField, axes: tuple[Axis, ...], sensors: tuple[int, ...]
) -> tuple[dict[str, WaveBasis], Array]:
    """Return a field's waves along each axis, constant first, and each product's amplitude.

    A rough field keeps the wavenumbers that its `sensors` can tell apart.
    """
    if isinstance(field, fields.Periodic):
        waves, amplitudes = _laplacian(field, axes, sensors)
    elif isinstance(field, fields.Rbf):
        waves, amplitudes = _stationary(field, axes, sensors)
    else:
        waves = [_waves(axis.length * (1 if axis.periodic else 1.5), 6) for axis in axes]
        turns = [k / k[1] for k, _ in waves]
        amplitudes = np.exp(-np.maximum(sum(j**2 for j in np.ix_(*turns)) - 1, 0) / 12)
    bases = {}
    for axis, (k, phases), along in zip(axes, waves, np.ix_(*(k for k, _ in waves)), strict=True):
        typical = math.sqrt(((amplitudes * along) ** 2).sum() / (amplitudes**2).sum())
        bases[axis.name] = WaveBasis(k, phases, axis.low, 1 / max(typical, 1 / axis.length))
    return bases, amplitudes


def _waves(period: float, count: int, sines: bool = True) -> tuple[Array, Array]:
    """The wavenumbers and phases of the constant and of `count` harmonics."""
    return fourier_waves((1 + sines) * count + 1, period if sines else period / 2, sines)


def _doubling(waves: list[tuple[Array, Array]]) -> Array:
    """Each wave but the constant stands for two wavenumbers, k and −k."""
    return math.prod(np.ix_(*(1.0 + (k > 0) for k, _ in waves)))  # type: ignore[return-value]


def _laplacian(
    field: fields.Periodic, axes: tuple[Axis, ...], sensors: tuple[int, ...]
) -> tuple[list, Array]:
    cosine, most = isinstance(field, fields.Cosine), MOST[len(axes) - 1]
    if field.modes is not None:
        checks.whole("modes", field.modes, 1, most)
    waves = []
    for axis, count in zip(axes, sensors, strict=True):
        if cosine and axis.periodic:
            raise BranchworkError(
                f'A cosine field is not periodic, and the {axis.name} axis is. Use "periodic".'
            )
        harmonics = field.modes or min(max((count - 1) // (2 - cosine), 1), most)
        waves.append(_waves(axis.length * (1 + cosine), harmonics, sines=not cosine))
    scaled = [k * axis.length for (k, _), axis in zip(waves, axes, strict=True)]
    eigenvalues = sum((k**2 for k in np.ix_(*scaled)), np.array(field.tau**2))
    eigenvalues.flat[0] = 1
    amplitudes = eigenvalues ** (-field.alpha / 2) * np.sqrt(_doubling(waves))
    amplitudes.flat[0] = 0
    if amplitudes.max() < 1e-150:
        raise checks.got("alpha", field.alpha, "smaller, or the field vanishes")
    return waves, amplitudes


def _stationary(
    field: fields.Rbf, axes: tuple[Axis, ...], sensors: tuple[int, ...]
) -> tuple[list, Array]:
    """Unit variance, on a period long enough that the two ends of an open axis are independent."""
    lengths = field.length or tuple(0.2 * axis.length for axis in axes)
    lengths *= len(axes) if len(lengths) == 1 else 1
    if len(lengths) != len(axes):
        names = ", ".join(axis.name for axis in axes)
        raise checks.got("length", field.length, f"one number, or one for each of {names}")
    waves, most, slow_decay = [], MOST[len(axes) - 1], isinstance(field, fields.Matern)
    for axis, length, count in zip(axes, lengths, sensors, strict=True):
        period = axis.length + (0 if axis.periodic else 6 * length)
        harmonics = math.ceil(7 / length * period / (2 * np.pi))
        if harmonics > most:
            raise checks.got("length", length, f"at least {1.2 * axis.length / most:.2g} here")
        if slow_decay:
            harmonics = max(harmonics, min(int((count - 1) / 2 * period / axis.length), most))
        waves.append(_waves(period, harmonics))
    scaled = [k * length for (k, _), length in zip(waves, lengths, strict=True)]
    squares = sum(k**2 for k in np.ix_(*scaled))
    if isinstance(field, fields.Matern):
        density = (1 + squares / (2 * field.nu)) ** -(field.nu + len(axes) / 2)
    else:
        density = np.exp(-squares / 2)
    return waves, np.sqrt(density * _doubling(waves) / density.sum())
