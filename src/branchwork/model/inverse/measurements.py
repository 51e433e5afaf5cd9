"""Measured outputs, with their noise and the model's own error where they were taken."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.data.io.model_inputs import read_columns, read_points, without_columns
from branchwork.data.legend import parts as complex_parts
from branchwork.data.units import convert, convert_points
from branchwork.errors import BranchworkError, unknown
from branchwork.model.meshes.hats import Hats
from branchwork.model.parts import ModelParts
from branchwork.numerics.arrays import Array, as_numbers
from branchwork.numerics.grids import as_points
from branchwork.numerics.simplices import Simplices

FIRST_LEVEL = 0.03  # the noise from which an estimate starts
LEAST_ERROR = 1e-7  # of the outputs' size
SMOOTH_MODES, SMOOTH_SHARE = 32, 0.8  # of a mesh, and the share of an error's variance in them
TOO_LARGE = 100  # times the training outputs' size


@dataclass(frozen=True, eq=False)
class Measurements:
    """One sample's k `values`, which are the entries `picks` of its (q, c) outputs at `points`.

    The model's error there is a standard normal mix of the rows of `modes`, plus independent errors
    of deviation `error`. The noise is `unit` if `level` is None, and else is estimated as `level`
    times that.
    """

    points: Array
    picks: Array
    values: Array
    modes: Array
    error: Array
    unit: Array
    level: float | None

    @property
    def noise(self) -> Array:
        """The (k,) standard deviations of the noise."""
        return self.unit * (self.level or 1)

    @property
    def deviation(self) -> Array:
        """The (k,) standard deviations of the noise and the independent errors together."""
        return np.hypot(self.noise, self.error)


def measurements(
    model: ModelParts, observed: Any, points: Any, noise: Any
) -> tuple[list[Measurements], bool]:
    """Return each sample's measurements without NaN, and whether they had no leading axis."""
    points = model.meshing.in_plane(points) if model.meshing else points
    places = model.points if points is None else as_points(points, model.domain.dimension)
    if not model.meshing:
        model.domain.check(places)
    elif points is not None:  # This refuses a point outside the mesh.
        Hats.of(model.meshing, None, places, [], len(places), extrapolate=False)
    values, single = _channels(model, observed, places.shape[-2], "the measurements")
    if places.ndim == 3 and len(places) != len(values):
        raise BranchworkError(
            f"Got points for {len(places)} samples and measurements for {len(values)}."
        )
    sizes = model.calibration.sizes if model.calibration else np.nanmax(abs(values), axis=(0, 1))
    if (np.abs(values) > TOO_LARGE * sizes).any():
        raise BranchworkError(
            f"The measurements reach {np.nanmax(np.abs(values)):.3g}, and the training outputs "
            f"were of size {sizes.max():.3g}. Check their units."
        )
    units = np.broadcast_to(sizes, values.shape) if noise is None else _noise(model, noise, values)
    sets = []
    for k, (sample, unit) in enumerate(zip(values, units, strict=True)):
        where, picks = places[k] if places.ndim == 3 else places, np.flatnonzero(~np.isnan(sample))
        if not len(picks):
            raise BranchworkError(f"Sample {k} has no measurements. Give at least one.")
        modes, error = _model_error(model, where, sizes)
        chosen = sample.ravel()[picks], modes[:, picks], error[picks], unit.ravel()[picks]
        sets.append(Measurements(where, picks, *chosen, FIRST_LEVEL if noise is None else None))
    return sets, single


def _channels(model: ModelParts, given: Any, count: int, what: str) -> tuple[Array, bool]:
    """Values by output as (n, count, c), with NaN for an output that is left out."""
    if not isinstance(given, Mapping):
        if len(model.outputs) > 1:
            raise BranchworkError(f"Give {what} as a dict by output: {', '.join(model.outputs)}.")
        given = dict.fromkeys(model.outputs, given)
    for name in given.keys() - model.outputs.keys():
        raise unknown("output", name, model.outputs)
    parts, single = [], True
    for name, vector in model.outputs.items():
        values = given.get(name, np.full((count, *vector), np.nan))
        values = as_numbers(
            complex_parts(np.asarray(values))
            if np.iscomplexobj(values) and name in model.legend.complex_outputs
            else values,
            what,
        )
        forms = [(count, *vector), (*model.grid, *vector) * (count == len(model.points))]
        forms = [form for form in forms if math.prod(form) == count * math.prod(vector)]
        alone = values.shape in forms or values.size == math.prod(forms[0]) == 1
        if not (alone or values.shape[1:] in forms) or np.isinf(values).any() or not values.size:
            raise BranchworkError(
                f"Got shape {values.shape} for {what} of {name!r}. Give finite values of shape "
                f"{forms[0]}, one for each point, or several such samples."
            )
        parts.append(values.reshape(-1, count, math.prod(vector)))
        single &= alone
    samples = max(map(len, parts))
    if any(len(part) not in (1, samples) for part in parts):
        raise BranchworkError(f"The outputs among {what} differ in their number of samples.")
    return np.dstack([np.broadcast_to(x, (samples, *x.shape[1:])) for x in parts]), single


def _noise(model: ModelParts, noise: Any, values: Array) -> Array:
    count = values.shape[1]
    by_name = noise if isinstance(noise, Mapping) else dict.fromkeys(model.outputs, noise)
    full = {
        name: np.full((count, *model.outputs.get(name, ())), x) if np.ndim(x) == 0 else x
        for name, x in by_name.items()
    }
    units = _channels(model, full, count, "the noise")[0]
    if len(units) not in (1, len(values)) or not ((units >= 0) | np.isnan(values)).all():
        raise BranchworkError(
            "`noise` is the measurements' standard deviation. Give one number that is not "
            "negative, or one for each measurement."
        )
    return np.broadcast_to(units, values.shape)


def _model_error(model: ModelParts, points: Array, sizes: Array) -> tuple[Array, Array]:
    """The error's modes at the points as (k, q·c), and the deviation of the rest as (q·c,)."""
    shape, calibration = (len(points), len(sizes)), model.calibration
    floor = LEAST_ERROR * np.nan_to_num(sizes, nan=1) + 1e-300
    if calibration is None or not len(calibration.worst):
        error = model.budget.total * sizes
        if model.built:
            error = np.full(len(sizes), model.budget.measured or model.budget.total)
        return np.empty((0, math.prod(shape))), np.broadcast_to(error + floor, shape).ravel()
    modes = calibration.modes.astype(float)
    if model.meshing and len(calibration.scale) == 1:
        modes = _smooth_modes(model.meshing.elements, calibration.scale[0])
    rest = np.sqrt(np.maximum(calibration.scale**2 - (modes**2).sum(axis=0), 0))
    fields = model.region.interpolate(np.hstack([rest, *modes]), points)
    fields = np.broadcast_to(fields, (len(points), fields.shape[1])).reshape(shape[0], -1, shape[1])
    rest, *parts = fields.transpose(1, 0, 2)
    return np.reshape(parts, (len(parts), rest.size)), (rest + floor).ravel()


def _smooth_modes(elements: Simplices, scale: Array) -> Array:
    """(k, q, c) stand-ins for the modes of an error of size (c,), which differing meshes lack.

    A model errs smoothly. Taken as independent, its errors would seem to average out.
    """
    shares = 1 / np.arange(1, SMOOTH_MODES + 1)
    waves = elements.modes(SMOOTH_MODES)[1][:, : elements.count]
    waves = waves * np.sqrt(shares)[:, None]
    waves *= np.sqrt(SMOOTH_SHARE) / np.linalg.norm(waves, axis=0)
    return np.einsum("kq,cd->kcqd", waves, np.diag(scale)).reshape(-1, elements.count, len(scale))


def read_measurements(
    model: ModelParts, output: str, path: str, points: str | None
) -> tuple[Array, Array | None]:
    """Read one output's values in its unit, and their points unless those are the model's own."""
    (values, (names, stated)), legend = read_columns(path), model.legend
    dimension, vector = model.domain.dimension, model.outputs[output]
    vector = vector[:-1] if output in legend.complex_outputs else vector
    on_grid = (*model.grid, *vector) in (values.shape, values.shape[1:])
    where, dropped = None, model.meshing.mesh.dropped if model.meshing else ()
    if points is None and not on_grid:
        width = dimension + math.prod(vector)
        values, (names, stated) = without_columns(values, (names, stated), width, dropped)
    if points is not None:
        where = read_points(points, dimension, legend, dropped=dropped)
        alone = values.size == where.shape[-2] * math.prod(vector)
        values = values.reshape(-1, *vector) if alone else values
    elif values.ndim == 2 and values.shape[1] == dimension + math.prod(vector) and not on_grid:
        found = names[:dimension], stated[:dimension]
        wanted = legend.axis_names(dimension), legend.axis_units(dimension)
        where = convert_points(values[:, :dimension].real, found, wanted, path)
        values, stated = values[:, dimension:].reshape(-1, *vector), stated[dimension:]
    unit, *others = set(stated) - {""} or {""}
    if others:
        raise BranchworkError(
            f"{path} has {output!r} in {unit!r} and in {others[0]!r}. Use one unit."
        )
    return convert(values, unit, legend.units.get(output, ""), output), where
