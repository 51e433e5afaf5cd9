"""The set of inputs for which a built model's bound holds, and the test of readings against it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, slices
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along, along_axes

NOISE = 2.0**-22  # This share of an input's size lets readings pass that were rounded to float32.
OVERSAMPLING = 32  # A trigonometric interpolant is tested on a grid this much finer.
# With three such axes that soon fills the memory, so it is lowered to give so many points.
MOST_TESTED, LEAST_OVERSAMPLING = 2**18, 4
_AT_ENDS = (
    "It must meet the data next to it, or the solution would jump there. If that is at t = 0, a "
    "model that starts later takes any values."
)


class OutOfRange(BranchworkError):
    """An admissible input took a gadget outside its range."""


@dataclass(frozen=True)
class Admissible:
    """Bounds on an input and its first two derivatives along each axis, and its mean.

    If `interpolant` is set, the input is the interpolant of its readings on `lines`. Otherwise it
    is any function within the bounds, and its readings are tested for what they can show. A scalar
    has no lines. `ends` fixes the value at either end of an interval. `gradient` names the two
    inputs, this one among them, that must be the x and y derivatives of one function.
    """

    lines: tuple[Line, ...]
    low: float
    high: float
    slope: float = math.inf
    curvature: float = math.inf
    mean: float | None = None
    interpolant: bool = False
    radius: float = 0.0  # over which each sensor takes a mean
    ends: tuple[float | None, float | None] | None = None
    gradient: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of sensors along each axis."""
        return tuple(len(line.nodes) for line in self.lines)

    @property
    def largest(self) -> float:
        """The bound on the input's absolute value."""
        return max(-self.low, self.high)

    @property
    def noise(self) -> float:
        """The error in a reading that the tests put down to rounding."""
        return NOISE * self.largest

    @property
    def pinned(self) -> dict[int, float]:
        """The readings that `ends` fixes, by their index."""
        return {k: end for k, end in zip((0, -1), self.ends or (), strict=False) if end is not None}

    @property
    def mean_slack(self) -> float:
        """How far the interpolant's mean may lie from `mean`."""
        rules = (self._quadrature_error(line) for line in self.lines if not self.interpolant)
        return sum(rules) + (self.radius and len(self.lines) * self.slope * self.radius)

    def widened(self) -> "Admissible":
        """Return bounds that hold for the interpolant of whatever `check` lets through.

        A bound on the error starts from these. The slope and the curvature are those of the
        interpolant itself if it is trigonometric, and otherwise its divided differences.
        """
        waves = sum(line.kind == "fourier" for line in self.lines)
        # Between the test points a trigonometric polynomial rises by no more (Bernstein, Szegő).
        growth = math.cos(math.pi / (2 * self._oversampling)) ** -waves
        step = min((line.least_step for line in self.lines), default=math.inf)
        middle, half = (self.low + self.high) / 2, (self.high - self.low) / 2
        half = (half + 2 * self.noise) * growth
        return replace(
            self,
            low=middle - half,
            high=middle + half,
            slope=(self.slope + 2 * self.noise / step) * growth,
            curvature=(self.curvature + 4 * self.noise / step**2) * growth,
        )

    def check(self, name: str, readings: Array, first: int = 0) -> None:
        """Refuse (n, *shape) readings that lie outside the set. Samples count from `first`."""
        for what, values, low, high, slack in self._tests(readings):
            excess = np.maximum(low - values, values - high).reshape(len(values), -1)
            if excess.size and (outside := excess.max(axis=1) > slack).any():
                sample = int(np.argmax(outside))
                value = values[sample].flat[np.argmax(excess[sample])]
                limit = f"{low:g}" if low == high else f"between {low:g} and {high:g}"
                raise BranchworkError(
                    f"Sample {first + sample} of {name!r} is outside the admissible set: its "
                    f"{what} is {value:.7g}, and the model was built for a {what} {limit}. "
                    f"{_AT_ENDS if 'end' in what else 'Build a model with wider bounds.'}"
                )

    def outside(self, readings: Array) -> Array:
        """Return for each of the (n, *shape) samples whether `check` would refuse it."""
        tests = self._tests(readings)
        beyond = (np.maximum(low - x, x - high) > slack for _, x, low, high, slack in tests)
        return np.any([x.reshape(len(x), -1).any(axis=1) for x in beyond], axis=0)

    def pulled_in(self, readings: Array) -> Array:
        """Return (n, *shape) readings with the right mean, flattened until they lie in the set."""
        own = self._mean(readings)
        level = np.clip(own, self.low, self.high) if self.mean is None else self.mean + 0 * own
        if pinned := self.pinned:
            part = (self.lines[0].nodes - self.lines[0].nodes[0]) / np.ptp(self.lines[0].nodes)
            shapes = [1 - part, part] if len(pinned) == 2 else [np.ones(len(part))]
            own = readings[:, list(pinned)] @ shapes
            level = np.array(list(pinned.values())) @ shapes
        level = np.broadcast_to(level, readings.shape)
        readings, factor = readings - own + level, np.ones(len(readings))
        tests = zip(self._tests(readings), self._tests(level), strict=True)
        for (_, values, low, high, _), (_, calm, *_) in tests:
            centre = calm.reshape(len(calm), -1)
            change = values.reshape(len(values), -1) - centre
            room = np.maximum(np.where(change > 0, high - centre, centre - low), 0)
            over = abs(change) > room + 1e-6 * self.noise
            ratios = np.divide(room, abs(change), out=np.ones(change.shape), where=over)
            factor = np.minimum(factor, ratios.min(axis=1, initial=1))
        return level + (readings - level) * factor.reshape(-1, *[1] * len(self.lines))

    def _mean(self, readings: Array) -> Array:
        means = (
            line.integrals(np.array([line.low, line.high])) / line.length for line in self.lines
        )
        return along_axes(means, readings)

    def _tests(self, readings: Array) -> Iterator[tuple[str, Array, float, float, float]]:
        """Each quantity, its values, its limits and the room left for rounding."""
        yield "value", self._derivative(readings, 0, 0), self.low, self.high, self.noise
        for order, what, limit in (1, "slope", self.slope), (2, "curvature", self.curvature):
            for axis, line in enumerate(self.lines if limit < math.inf else ()):
                slack = self.noise * (2 / line.least_step) ** order
                yield what, self._derivative(readings, axis, order), -limit, limit, slack
        if self.mean is not None:
            yield "mean", self._mean(readings), self.mean, self.mean, self.mean_slack + self.noise
        for k, value in self.pinned.items():
            yield f"{('left', 'right')[k]} end value", readings[:, k], value, value, self.noise

    @property
    def _oversampling(self) -> int:
        counts = [len(line.nodes) for line in self.lines if line.kind == "fourier"]
        if len(counts) < 3:
            return OVERSAMPLING
        fitting = int((MOST_TESTED / math.prod(counts)) ** (1 / len(counts)))
        return min(max(fitting, LEAST_OVERSAMPLING), OVERSAMPLING)

    def _derivative(self, readings: Array, axis: int, order: int) -> Array:
        for k, line in enumerate(self.lines):
            spectral = partial(_spectral, oversampling=self._oversampling)
            differentiate = spectral if line.kind == "fourier" else _divided
            slopes = differentiate(line, np.moveaxis(readings, k + 1, -1), order * (k == axis))
            readings = np.moveaxis(slopes, -1, k + 1)
        return readings

    def _quadrature_error(self, line: Line) -> float:
        """How far the interpolant's mean along a line lies from that of the input."""
        if line.kind == "average":
            return 0.0
        step = np.diff(line.breaks).max()
        return min(self.high - self.low, self.slope * step / 4, self.curvature * step**2 / 12)


def _spectral(line: Line, values: Array, order: int, oversampling: int) -> Array:
    """Return a derivative of the trigonometric interpolant along the last axis, on a finer grid."""
    count = len(line.nodes)
    modes = np.fft.rfft(values) * (1j * line.wavenumbers) ** order
    if count % 2 == 0:
        modes[..., -1] /= 2  # on the finer grid the highest wave has a conjugate of its own
    return np.fft.irfft(modes, oversampling * count) * oversampling


def _divided(line: Line, values: Array, order: int) -> Array:
    """order! times the divided differences, which the derivative takes somewhere."""
    nodes, numbers = line.extended(0, order)
    values = values[..., numbers] if line.periodic and order else values
    for k in range(1, order + 1):
        values = k * np.diff(values) / (nodes[k:] - nodes[:-k])
    return values


def curled(sets: Mapping[str, Admissible | None], batch: Mapping[str, Array]) -> Array:
    """Return for each sample whether inputs that must form a gradient have a curl."""
    flags = np.zeros(len(next(iter(batch.values()))), bool)
    pair = next((found.gradient for found in sets.values() if found and found.gradient), ())
    if parts := [found for name in pair if (found := sets[name])]:
        for rows in slices(len(flags), math.prod(parts[0].shape), 2**16):
            u, v = (batch[name][rows] for name in pair)
            flags[rows] = _circulation(parts[0].lines, u, v) > _curl_slack(parts)
    return flags


def check_gradient(
    sets: Mapping[str, Admissible | None], batch: Mapping[str, Array], first: int = 0
) -> None:
    """Refuse readings that must form a gradient and do not. Samples count from `first`."""
    if (flags := curled(sets, batch)).any():
        raise BranchworkError(
            f"Sample {first + np.argmax(flags)} is outside the admissible set: its initial field "
            "has a curl, and the model holds only for gradients. Give the x and y derivatives of "
            "one potential, with x along the first axis, or use `fit`."
        )


def check_answered(values: Array, first: int = 0) -> None:
    """Refuse a sample for which a built network gave NaN, as a gadget does outside its range."""
    if not (finite := np.isfinite(values)).all():
        sample = np.unravel_index(np.argmin(finite), finite.shape)[0]
        raise OutOfRange(
            f"Sample {first + sample} takes a value inside the network outside the range of its "
            "gadget, where the budget does not hold. Build the model again with wider bounds, or "
            "use `solve` for this input."
        )


def _circulation(lines: tuple[Line, ...], u: Array, v: Array) -> Array:
    """Each sample's largest circulation round a strip one cell wide, over the strip's width."""
    x, y = (np.append(line.nodes, line.nodes[0] + line.length) for line in lines)
    across, up = along(lines[0].integrals(x), u, 1), along(lines[1].integrals(y), v, 2)
    cells = np.roll(up, -1, 1) - up - np.roll(across, -1, 2) + across
    return abs(cells.cumsum(axis=2) / np.diff(x)[:, None]).max(axis=(1, 2))


def _curl_slack(parts: list[Admissible]) -> float:
    """What rounding, and the trapezoid rule between the sensors, can make of no curl."""
    slack = 0.0
    for found in parts:
        slack += 2 * found.noise * max(found.shape)
        for line in () if found.interpolant else found.lines:
            step = line.least_step
            slack += min(found.slope * step / 2, found.curvature * step**2 / 8)
    return slack


def sensors_of(lines: tuple[Line, ...]) -> Array | None:
    """Return the sensors of some lines as (m, d), or None for a scalar."""
    return grids.flatten([line.nodes for line in lines]) if lines else None
