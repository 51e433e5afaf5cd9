"""Readings with gaps, or from other sensors, brought to a model's own sensors."""

from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.model.domain import Box
from branchwork.model.inputs.admissible import Admissible
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.inputs.statistics import InputStatistics
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, check_finite
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import on_grid
from branchwork.numerics.scattered import transfer

DRAWS = 8  # So many draws of a filling's error give its effect on the output.
OVERHANG = 0.1  # Readings further than this share of the sensors' span outside it are a mistake.


def conditioned(
    name: str, spec: InputSpec, readings: Array, sensors: Array, domain: Box
) -> tuple[Array, Array]:
    """Return a fitted model's (n, *shape) readings, and (DRAWS, n, *shape) draws of their error.

    The (n, count, components) readings, NaN where missing, condition a Gaussian with the training
    inputs' mean and covariance (kriging). What that leaves unexplained is interpolated, so a
    reading at one of the model's own sensors is kept as it is.
    """
    own, prior = spec.sensors, spec.statistics
    assert own is not None
    assert prior is not None
    periods = domain.periods_of(own)
    usable = _within_reach(name, own, sensors, periods)
    readings, sensors = readings[:, usable], sensors[usable]
    conditioner = _Conditioner(prior, own, sensors, periods)
    values = np.empty((len(readings), len(prior.mean)))
    doubts = np.empty((DRAWS, *values.shape), np.float32)
    known = np.asarray(~np.isnan(readings).any(axis=2))
    groups: dict[bytes, list[int]] = {}
    for sample, pattern in enumerate(known):
        groups.setdefault(pattern.tobytes(), []).append(sample)
    for rows in groups.values():
        if not known[rows[0]].any():
            raise BranchworkError(f"No reading of {name!r} lies among the model's sensors.")
        values[rows], doubts[:, rows] = conditioner.fill(readings[rows], known[rows[0]])
    return values.reshape(-1, *spec.shape), doubts.reshape(DRAWS, -1, *spec.shape)


class _Conditioner:
    """Conditions the Gaussian `prior` at the `own` sensors on readings at other `sensors`."""

    def __init__(self, prior: InputStatistics, own: Array, sensors: Array, periods: Array) -> None:
        self.prior, self.sensors, self.periods = prior, sensors, periods
        self.read = transfer(own, sensors, 5, periods)
        self.back = transfer(sensors, own, 3, periods)
        self.basis = prior.modes.T * np.sqrt(prior.variances)
        random = np.random.default_rng(0)
        self.normals = [random.normal(size=(size, DRAWS)) for size in self.basis.shape]

    def fill(self, readings: Array, known: Array) -> tuple[Array, Array]:
        """The (n, m) values and their (DRAWS, n, m) errors, for samples with the same gaps."""
        read, back = self.read[np.flatnonzero(known)], self.back
        if not known.all():
            back = back @ transfer(self.sensors[known], self.sensors, 1, self.periods)
        given = readings[:, known].reshape(len(readings), -1).T

        def unexplained(fields: Array) -> Array:
            return fields - _apply(back, _apply(read, fields))

        seen = _apply(read, self.basis)
        left, singular, right = np.linalg.svd(seen, full_matrices=len(seen) < seen.shape[1])
        away = given - _apply(read, self.prior.mean[:, None])
        along = left.T @ away
        noise = self._noise(singular, along, ((away - left @ along) ** 2).sum(axis=0), len(away))
        gains = singular[:, None] / (singular[:, None] ** 2 + noise)
        guess = self.prior.mean[:, None] + self.basis @ (right[: len(along)].T @ (gains * along))
        values = _apply(back, given) + unexplained(guess)
        low = np.minimum(given.min(axis=0), self.prior.low)[:, None]
        high = np.maximum(given.max(axis=0), self.prior.high)[:, None]
        values = values.T.clip(low, high)

        singular = np.r_[singular, np.zeros(len(right) - len(singular))]
        doubts = np.empty((DRAWS, *values.shape))
        for level in np.unique(noise):
            parts = np.sqrt(level / (singular**2 + level))[:, None] * self.normals[1]
            fields = self.basis @ (right.T @ parts) + np.sqrt(level) * self.normals[0]
            doubts[:, noise == level] = unexplained(fields).T[:, None]
        # A draw beyond the range, such as a negative permeability, would overstate the effect.
        return values, doubts.clip(low - values, high - values)

    def _noise(self, singular: Array, along: Array, outside: Array, count: int) -> Array:
        """For each sample, the likeliest variance of what the modes cannot show in its readings."""
        variance = self.prior.deviation**2 + 1e-200
        levels = self.prior.rest + variance * np.logspace(-14, 0, 15)
        totals = singular**2 + levels[:, None]
        logs = np.log(totals).sum(axis=1) + (count - len(singular)) * np.log(levels)
        misfits = (1 / totals) @ along**2 + outside / levels[:, None]
        return levels[np.argmin(misfits + logs[:, None], axis=0)]


def _apply(matrix: Any, fields: Array) -> Array:
    """A map between sensors, for columns that hold each sensor's components together."""
    mapped = matrix @ fields.reshape(matrix.shape[1], fields.size // matrix.shape[1])
    return mapped.reshape(len(fields) // matrix.shape[1] * len(mapped), fields.shape[1])


def _within_reach(name: str, own: Array, sensors: Array, periods: Array) -> Array:
    """Which sensors lie within one spacing of the model's own. Those far beyond are refused."""
    low, high = own.min(axis=0), own.max(axis=0)
    spacing = np.array([np.diff(np.unique(x)).max(initial=0) for x in own.T])
    beyond = np.maximum(low - sensors, sensors - high)
    if (far := beyond > np.maximum(spacing, OVERHANG * (high - low)) * 1.001).any():
        sensor, axis = np.argwhere(far)[0]
        raise BranchworkError(
            f"Sensor {sensor} of the input {name!r} lies at {sensors[sensor, axis]:.7g}, and the "
            f"model reads that input from {low[axis]:.7g} to {high[axis]:.7g}. Check the units "
            "of the positions, or leave the sensor out."
        )
    return ((beyond <= spacing * 1.001) | (periods > 0)).all(axis=1)


def exactly(name: str, spec: InputSpec, readings: Array, sensors: Array) -> Array:
    """Return a built model's (n, *shape) readings, if (n, count, 1) given ones fix them.

    They do if they include the model's sensors or, where the input is an interpolant, if their own
    interpolant is one that the model takes.
    """
    allowed, values = spec.admissible, None
    assert allowed is not None
    assert spec.sensors is not None
    periods = np.array([line.length * line.periodic for line in allowed.lines])
    picks = transfer(sensors, spec.sensors, 1, periods)
    averaged = any(line.kind == "average" for line in allowed.lines)
    if picks.nnz == len(spec.sensors) == len(set(picks.indices)):
        apart = np.abs(sensors[picks.indices] - spec.sensors)
        apart = np.where(periods > 0, np.minimum(apart, np.abs(apart - periods)), apart)
        included = (apart <= 1e-6 * np.array([line.length for line in allowed.lines])).all()
        if included and (len(sensors) == picks.nnz or not (allowed.interpolant or averaged)):
            values = readings[:, picks.indices]
    if values is None and allowed.interpolant:
        check_finite(readings[..., 0], f"the input {name!r}", NO_GAPS)
        values = _same_interpolant(allowed, readings, sensors)
    if values is None:
        raise BranchworkError(
            f"The model's bound does not cover readings of {name!r} at these {len(sensors)} "
            f"sensors. Read the input at the {len(spec.sensors)} of `model.sensors`, or build a "
            "model for yours with Input(..., sensors=...)."
        )
    return values.reshape(-1, *spec.shape)


NO_GAPS = (
    "A built model's bound needs every reading. Supply it, or build a model for the remaining "
    "sensors with Input(..., sensors=...)."
)


def _same_interpolant(allowed: Admissible, readings: Array, sensors: Array) -> Array | None:
    """Return readings at the model's sensors with the same interpolant as these, or None."""
    order = np.lexsort(sensors.T[::-1])
    axes = grids.axes_of(sensors[order])
    if axes is None:
        return None
    lines, tests = [], []
    for own, nodes in zip(allowed.lines, axes, strict=True):
        uneven = not np.allclose(np.diff(nodes), own.length / len(nodes), 0, 1e-6 * own.length)
        outside = max(own.low - nodes[0], nodes[-1] - own.high) > 1e-6 * own.length
        if outside or (own.kind == "fourier" and uneven):
            return None
        lines.append(line := Line(nodes, own.low, own.high, own.periodic, own.kind))
        # Two interpolants that agree twice on each piece between their breaks are the same.
        breaks = np.unique(np.r_[own.breaks, line.breaks, own.nodes, nodes])
        pieces = np.diff(breaks) > 1e-6 * own.length
        inner = breaks[:-1, None] + np.diff(breaks)[:, None] * [0.25, 0.75]
        tests.append(inner[pieces].ravel())
    given = readings[:, order].reshape(-1, *map(len, axes))
    values = on_grid(lines, given, [line.nodes for line in allowed.lines])
    ours = on_grid(allowed.lines, values, tests)
    same = np.abs(ours - on_grid(lines, given, tests)).max(initial=0) <= allowed.noise
    return values if same else None
