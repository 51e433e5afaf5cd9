"""Scalar conservation laws along their characteristics, exact but for rounding and interpolation.

In 1D with a convex or concave flux, the Lax–Oleinik principle chooses among characteristics that
cross. With any other flux, or in 2D, they serve until the first two meet.
"""

import itertools
from collections.abc import Callable

import numpy as np

from branchwork.numerics import polynomials, roots
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems.features import even_count
from branchwork.solvers.functions import KnownFunction, ProblemBatch, SlotFunction, midpoints, peak
from branchwork.solvers.refinement import Level, Levels
from branchwork.solvers.targets import Targets

Speed = Callable[[Array], Array]
MAX_CROSSINGS = 2**24  # Of characteristics with the targets, at one time.
ROUNDING = 1e-14  # Of max|u|: the accuracy of a root.


def suffice(batch: ProblemBatch, targets: Targets) -> bool:
    """Return whether the characteristics give the entropy solution of every sample."""
    samples = (batch.take(np.array([i])) for i in range(batch.count))
    return all(_curvature(one) or not _cross(one, targets.times.max()) for one in samples)


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield solutions along ever more closely spaced characteristics."""
    values = np.zeros((batch.count, len(targets.points)))
    for level in range(7):
        for i in range(batch.count):
            one = batch.take(np.array([i]))
            if not (sign := _curvature(one)):
                values[i] = values[i] if level else _traced(one, targets)
                continue
            (axis,), (speed,) = batch.problem.space, speeds(one)
            y, u = _graph(one["initial"], axis, tol, 1024 * 4**level)
            laps = np.abs(np.diff(speed(u))).sum() * targets.later[-1] / axis.length
            if not laps * len(targets.points) / len(targets.later) <= MAX_CROSSINGS:
                return
            for time, columns, x in targets.by_time():
                values[i, columns] = _least_action(y + time * speed(u), u, sign, x[:, 0], axis)
        keep = yield Level(values, peak(values), doubt=ROUNDING * peak(values))
        batch, values = batch.take(keep), values[keep]


def fluxes(batch: ProblemBatch) -> list[SlotFunction]:
    """Return the flux along each axis of space."""
    return [batch[name] for name in batch.problem.slots if name.startswith("flux")]


def speeds(one: ProblemBatch) -> list[Speed]:
    """Return the derivative of one sample's flux along each axis."""

    def speed(flux: SlotFunction) -> Speed:
        if isinstance(flux, KnownFunction):
            slope = KnownFunction(flux.slot.derivative("u"))
            return lambda u: np.broadcast_to(slope.at(u=u)[0], u.shape)
        axis = next(s.axes[0] for name, s in one.problem.slots.items() if name.startswith("flux"))
        step = 1e-6 * axis.length

        def secant(u: Array) -> Array:
            inner = u.ravel().clip(axis.low + step, axis.high - step)
            rise = flux.at(u=inner + step) - flux.at(u=inner - step)
            return np.broadcast_to(rise[0] / (2 * step), inner.shape).reshape(u.shape)

        return secant

    return [speed(flux) for flux in fluxes(one)]


def _scan(one: ProblemBatch) -> Array:
    """One sample's initial values on a fine grid."""
    space = one.problem.space
    count = 2048 if len(space) == 1 else 192
    values = one["initial"].on(**{axis.name: midpoints(axis, count) for axis in space})[0]
    return np.broadcast_to(values, (count,) * len(space))


def _range(one: ProblemBatch) -> tuple[float, float]:
    """One sample's least and greatest initial value, on the scan and at narrow features."""
    values = [_scan(one).ravel()]
    for found in one["initial"].features:
        centres = {axis.name: found.along(axis.name)[0] for axis in one.problem.space}
        values.append(one["initial"].at(**centres)[0])
    return min(map(np.min, values)), max(map(np.max, values))


def _curvature(one: ProblemBatch) -> int:
    """In 1D, 1 if the flux is convex over the initial values and −1 if concave. Otherwise 0."""
    if one.problem.dimension == 2:
        return 0
    speed = speeds(one)[0](np.linspace(*_range(one), 2048))
    rises, noise = np.diff(speed), 1e-8 * np.abs(speed).max()
    return 1 if rises.min() >= -noise else -1 if rises.max() <= noise else 0


def _cross(one: ProblemBatch, time: float) -> bool:
    """Whether characteristics may meet by `time`. At a jump they are taken to, either way."""
    u, stretch = _scan(one), 1.0
    if not any(np.ptp(speed(np.linspace(*_range(one), 2048))) for speed in speeds(one)):
        return False
    if any(2 * even_count(one.features, axis) > len(u) for axis in one.problem.space):
        return True
    for k, (axis, speed) in enumerate(zip(one.problem.space, speeds(one), strict=True)):
        if np.abs(np.roll(u, -1, k) - u).max() > 10 * np.ptp(u) / len(u) ** 0.75 / 2:
            return True
        stretch += time * (np.roll(speed(u), -1, k) - speed(u)) * len(u) / axis.length
    return np.min(stretch) < 0.05


def _traced(one: ProblemBatch, targets: Targets) -> Array:
    """The one root of u = u₀(x − t·f′(u)) at each target, to rounding."""
    from scipy.optimize.elementwise import find_root  # It is slow to import.

    (low, high), velocity = _range(one), speeds(one)
    size, u = max(abs(low), abs(high), 1e-290), np.full(len(targets.points), np.nan)

    def excess(u: Array, times: Array, *places: Array) -> Array:
        feet = {
            axis.name: axis.low + (x - times * speed(u) - axis.low) % axis.length
            for axis, x, speed in zip(one.problem.space, places, velocity, strict=False)
        }
        return u - one["initial"].at(**feet)[0]

    close = dict.fromkeys(["xatol", "fatol"], ROUNDING * size)
    # The scan can miss the top of a peak, but the flux need not exist far beyond its range.
    for room in np.array([0, 1e-4, 0.02, 1]) * size:
        if (lost := np.isnan(u)).any():
            where = targets.times[lost], *targets.points[lost].T
            u[lost] = find_root(excess, (low - room, high + room), args=where, tolerances=close).x
    return u


def _graph(initial: SlotFunction, axis: Axis, tol: float, count: int) -> tuple[Array, Array]:
    """A path along the graph of u₀ over one period, which climbs its jumps in small steps."""
    cuts = roots.distinct(np.r_[initial.edges(axis, tol), initial.breaks("x")], *axis[1:3])
    parts = np.maximum(np.diff(cuts) / axis.length * count, max(count // (4 * len(cuts)), 1))
    hair = 4 * np.spacing(np.abs(cuts).max()) + 1e-14 * axis.length
    spans = zip(itertools.pairwise(cuts), parts.astype(int), strict=True)
    y = np.concatenate([np.linspace(a + hair, b - hair, n + 1) for (a, b), n in spans])
    u = np.broadcast_to(initial.on(x=y)[0], y.shape)
    y, u = np.r_[y, y[0] + axis.length], np.r_[u, u[0]]
    climbed = np.r_[0, np.cumsum(np.abs(np.diff(u)))]
    # Only a jump is long enough to be cut, since the slopes between are already finely divided.
    steps = np.where(np.diff(y) < 4 * hair, np.diff(climbed) * count / (climbed[-1] + 1e-300), 0)
    along = np.r_[0, np.ceil(steps).clip(1).cumsum()]
    every = polynomials.subdivide(along[[0, -1]], 1)
    return np.interp(every, along, y), np.interp(every, along, u)


def _least_action(x: Array, u: Array, sign: int, targets: Array, axis: Axis) -> Array:
    """Of the folds of the carried graph (x, u) above each target, take that of least ∫u dx.

    Exactly on a shock two folds tie, and the result is their mean.
    """
    action = np.r_[0, np.cumsum(np.diff(x) * (u[1:] + u[:-1]) / 2)]
    order = np.argsort(targets)
    turns = np.arange((x.min() - axis.high) // axis.length, (x.max() - axis.low) // axis.length + 2)
    images = (targets[order] + axis.length * turns[:, None]).ravel()
    passed = np.searchsorted(images, x)
    counts = np.diff(passed).clip(0)
    link = np.repeat(np.arange(len(counts)), counts)
    image = passed[link] + np.arange(len(link)) - (counts.cumsum() - counts)[link]
    gone = images[image] - x[link]
    value = u[link] + gone / (x[link + 1] - x[link]) * (u[link + 1] - u[link])
    turn, target = np.divmod(image, len(targets))
    cost = sign * (action[link] + gone * (u[link] + value) / 2 - turns[turn] * action[-1])
    least = np.full(len(targets), np.inf)
    np.minimum.at(least, target, cost)
    best = cost <= least[target] + 1e-11 * axis.length * np.abs(u).max()
    totals, ties = (np.bincount(target[best], w, len(targets)) for w in (value[best], None))
    return (totals / ties)[np.argsort(order)]
