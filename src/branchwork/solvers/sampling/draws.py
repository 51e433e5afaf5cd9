"""Random inputs. Sample i takes its numbers from its own stretch of the seed's stream."""

import functools
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from branchwork.errors import BranchworkError
from branchwork.numerics import interpolation
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.problems import fields
from branchwork.problems.base import Problem
from branchwork.problems.equations import Burgers
from branchwork.problems.formulas import Formula, parse
from branchwork.problems.inputs import Input
from branchwork.problems.slots import Slot
from branchwork.solvers.functions import BumpSum, Series, SlotFunction, Transformed, WaveBasis, peak
from branchwork.solvers.sampling import spectra

Lines = Mapping[str, tuple[Line, ...]]
Uniforms = Callable[[int], Array]


def admissible(problem: Problem, lines: Lines, n: int, seed: int = 0) -> dict[str, Array]:
    """Draw random readings on `lines` whose interpolants keep within each Input's bounds.

    They are (n, *sensor counts) by name, or (n,) for a scalar. Each Input's `field` is ignored.
    """
    bare = {name: replace(spec, field=None) for name, spec in problem.inputs.items()}
    functions = draw(problem.substitute(**bare), lines, seed, range(n), interpolate=True)
    return {
        name: read(function, problem.slots[name], lines) for name, function in functions.items()
    }


def draw(
    problem: Problem, lines: Lines, seed: int, rows: range, interpolate: bool = False
) -> dict[str, SlotFunction]:
    """Return the samples `rows` of every input.

    One with sensors of its own, or any if `interpolate` is set, is the interpolant of its readings.
    """
    names = list(problem.inputs)
    paired = isinstance(problem, Burgers) and problem.dimension == 2
    functions: dict[str, SlotFunction] = {}
    for group in [names] if paired else [[name] for name in names]:
        slots = [problem.slots[name] for name in group]
        field = fields.as_field(slots[0].value.field)
        uniforms = functools.partial(_uniforms, seed, group[0], rows)
        raw = [_raw(slots[0], field, lines.get(group[0], ()), uniforms)]
        if paired:
            raw = _gradient(raw[0], slots, field)
        held = [interpolate or slot.value.sensors is not None for slot in slots]
        if isinstance(field, fields.Bounded) and slots[0].input_axes:
            raw = [_held(f, s, lines) if h else f for f, s, h in zip(raw, slots, held, strict=True)]
            raw = _within_bounds(raw, slots, _uniforms(seed, f"size of {group[0]}", rows, 2))
        for function, slot, hold in zip(raw, slots, held, strict=True):
            function = _finished(function, field, slot)
            functions[slot.name] = _held(function, slot, lines) if hold else function
    return functions


def read(function: SlotFunction, slot: Slot, lines: Lines) -> Array:
    """Return a function's readings at an input's sensors."""
    names, own = [axis.name for axis in slot.input_axes], lines.get(slot.name, ())
    if isinstance(function, Series) and tuple(function.bases.values()) == tuple(own):
        return function.weights
    return function.on(**{name: line.nodes for name, line in zip(names, own, strict=True)})


def _held(function: SlotFunction, slot: Slot, lines: Lines) -> Series:
    names = [axis.name for axis in slot.input_axes]
    bases = dict(zip(names, lines.get(slot.name, ()), strict=True))
    return Series(bases, read(function, slot, lines))


def _uniforms(seed: int, name: str, rows: range, count: int) -> Array:
    stream = np.random.PCG64([zlib.crc32(name.encode()), seed]).advance(rows.start * count)
    return np.random.Generator(stream).random((len(rows), count)).clip(2**-54)


def _raw(
    slot: Slot, field: fields.RandomField, lines: Sequence[Line], uniforms: Uniforms
) -> SlotFunction:
    axes = slot.input_axes
    if not axes or isinstance(field, fields.Uniform | fields.LogUniform):
        if axes:
            raise BranchworkError(f'{slot.name} is drawn as one number. Give it over="scalar".')
        return Series({}, _scalars(slot, field, uniforms(1)[:, 0]))
    if isinstance(field, fields.Bumps):
        return _bumps(axes, field, uniforms)
    bases, amplitudes = spectra.modes(field, axes, tuple(len(line.nodes) for line in lines))
    if not isinstance(field, fields.Bounded):
        normals = ndtri(uniforms(amplitudes.size)).reshape(-1, *amplitudes.shape)
        return Series(bases, normals * amplitudes)
    numbers = uniforms(amplitudes.size + 1)
    sharpness = (4 ** numbers[:, 0]).reshape(-1, *[1] * len(axes))
    normals = ndtri(numbers[:, 1:]).reshape(-1, *amplitudes.shape)
    return Series(bases, normals * amplitudes**sharpness)


def _scalars(slot: Slot, field: fields.RandomField, numbers: Array) -> Array:
    low, high = _range(slot.value)
    if isinstance(field, fields.LogUniform):
        if slot.value.low is None or slot.value.high is None or low <= 0:
            raise BranchworkError(f"A log-uniform {slot.name} needs 0 < low ≤ high. Give both.")
        return (low * (high / low) ** numbers).clip(low, high)
    if not isinstance(field, fields.Bounded | fields.Uniform):
        raise BranchworkError(
            f'{slot.name} is one number, so its field must be "uniform" or "log-uniform". '
            'For data that vary in time, pass over="time".'
        )
    if slot.value.mean is not None:
        low = high = slot.value.mean
    return low + (high - low) * numbers


def _bumps(axes: Sequence[Axis], field: fields.Bumps, uniforms: Uniforms) -> BumpSum:
    numbers = uniforms(field.count * (len(axes) + 2))
    width, height, *places = np.split(numbers, len(axes) + 2, axis=1)
    widths = field.width or (0.05 * axes[0].length, 0.15 * axes[0].length)
    centres = {a.name: a.low + a.length * place for a, place in zip(axes, places, strict=True)}
    heights = np.interp(height, [0, 1], field.height)
    periods = {axis.name: axis.length for axis in axes if axis.periodic}
    return BumpSum(centres, np.interp(width, [0, 1], widths), heights, periods)


def _gradient(
    potential: SlotFunction, slots: Sequence[Slot], field: fields.RandomField
) -> list[SlotFunction]:
    """2D Burgers is solved for gradients, so the first component's field is their potential."""
    if (
        len(slots) != 2
        or not isinstance(potential, Series)
        or field.transform
        or not potential.bases
    ):
        raise BranchworkError(
            "The initial field of 2D Burgers must be a gradient. Make both components Inputs, "
            "with a Gaussian field and no transform, or with bounds alone."
        )
    if slots[0].value.sensors is not None:  # Faster waves would alias, and show a curl.
        pairs: Any = zip(potential.bases.values(), slots[0].lines(), strict=True)
        kept = (w.wavenumbers * line.length < np.pi * (len(line.nodes) - 0.5) for w, line in pairs)
        potential = replace(potential, weights=potential.weights * np.outer(*kept))
    components: list[SlotFunction] = []
    for k, (name, waves) in enumerate(potential.bases.items()):
        assert isinstance(waves, WaveBasis)
        bases = {**potential.bases, name: replace(waves, phases=waves.phases - np.pi / 2)}
        slopes = potential.weights * np.expand_dims(waves.wavenumbers, 1 - k)
        components.append(Series(bases, slopes))
    return components


def _finished(function: SlotFunction, field: fields.RandomField, slot: Slot) -> SlotFunction:
    """Apply the field's scale, mean and transform."""
    if isinstance(function, Series):
        if (field.scale, field.mean) != (1, 0):
            function = _affine(function, field.scale, field.mean)
    else:
        affine = Formula(("u", field.scale, ("mul", 0, 1), field.mean, ("add", 2, 3)))
        function = Transformed(function, affine)
    if field.transform is None:
        return function
    axes = slot.input_axes
    return Transformed(function, parse(field.transform, ("u", *(a.name for a in axes))), axes)


def _affine(series: Series, scale: Any, shift: Any) -> Series:
    """scale·series + shift, for numbers or for one of each per sample."""
    per_sample = (-1, *[1] * len(series.bases))
    weights = series.weights * np.reshape(scale, per_sample)
    if any(isinstance(basis, WaveBasis) for basis in series.bases.values()):
        weights = np.ascontiguousarray(weights)
        weights.reshape(len(weights), -1)[:, 0] += shift
    else:
        weights += np.reshape(shift, per_sample)
    return replace(series, weights=weights)


def _range(spec: Input) -> tuple[float, float]:
    """`low` and `high`; a missing one lies 1 beyond the mean, or else 2 beyond the other."""
    if spec.mean is not None:
        middle = spec.mean
    elif spec.low is not None:
        middle = spec.low + 1
    else:
        middle = 0 if spec.high is None else spec.high - 1
    low = middle - 1 if spec.low is None else spec.low
    return low, middle + 1 if spec.high is None else spec.high


def _within_bounds(draws: list[Any], slots: Sequence[Slot], numbers: Array) -> list[SlotFunction]:
    """Scale draws by one factor, to 40–100 % of what their bounds allow, and shift them inside."""
    measured = list(map(_measure, draws, (slot.input_axes for slot in slots)))
    rooms = []
    for (_, below, above, slope, curvature), slot in zip(measured, slots, strict=True):
        spec = slot.value
        low, high = _range(spec)
        limits = [(high - low, above + below), (spec.slope, slope), (spec.curvature, curvature)]
        if spec.mean is not None:
            limits += [(high - spec.mean, above), (spec.mean - low, below)]
        rooms += [limit / used for limit, used in limits if limit is not None]
    scale = np.min(rooms, axis=0) * (0.4 + 0.6 * numbers[:, 0])
    placed: list[SlotFunction] = []
    for series, slot, (mean, below, above, *_) in zip(draws, slots, measured, strict=True):
        low, high = _range(slot.value)
        free = low + scale * below + (high - low - scale * (above + below)) * numbers[:, 1]
        level = free if slot.value.mean is None else slot.value.mean
        placed.append(_affine(series, scale, level - scale * mean))
    return placed


def _measure(series: Series, axes: Sequence[Axis]) -> tuple[Array, ...]:
    """The mean; the reach below and above it; and the slope and curvature, summed over the axes."""
    lines, margin = [], 1.0
    for axis, basis in zip(axes, series.bases.values(), strict=True):
        if isinstance(basis, WaveBasis) or basis.kind == "fourier":
            count = (256, 64, 32, 24)[len(axes) - 1]
            basis, margin = Line.even(count, *axis[1:], "linear"), 1 + 300 / count**2 + 0.01
        lines.append(basis)
    values = series.on(**{axis.name: line.nodes for axis, line in zip(axes, lines, strict=True)})
    mean, slopes, curvatures = values, [], []
    for k, line in enumerate(lines, start=1):
        mean = interpolation.along(line.integrals(np.array([line.low, line.high])), mean, k)
        x, index = line.extended(0, 2)
        slope = np.diff(np.moveaxis(values, k, -1)[..., index]) / np.diff(x)
        slopes.append(peak(slope))
        curvatures.append(peak(2 * np.diff(slope) / (x[2:] - x[:-2])))
    mean = mean.ravel() / math.prod(line.length for line in lines)
    flat = values.reshape(len(values), -1)
    below, above = mean - flat.min(axis=1), flat.max(axis=1) - mean
    sizes = below, above, np.hypot.reduce(slopes), sum(curvatures)
    floors = 1.0, 1.0, 1 / lines[0].length, 1 / lines[0].length ** 2
    return mean, *(margin * np.maximum(a, 1e-6 * b) for a, b in zip(sizes, floors, strict=True))
