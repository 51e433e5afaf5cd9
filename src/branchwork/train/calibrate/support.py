"""A fitted model's `Support`, read from its training outputs.

The trunk's error between points is estimated by leaving each point out in turn. The gap that this
opens is wider than any that a user meets, so each error is divided by the point's `remoteness` from
the others. On a grid the quotient is the fourth divided difference in the error formula of a cubic.
"""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from branchwork.model.domain import Cloud
from branchwork.model.trunks import nodal as trunks
from branchwork.model.trust.support import ORDER, Support, TrunkError, remoteness
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import along
from branchwork.numerics.patches import on_a_line
from branchwork.numerics.scattered import transfer
from branchwork.train.prepare.task import Task, order_of, spread
from branchwork.train.trunks import TrunkBasis

SAMPLES, MOST_VALUES = (12, 128), 2**19  # from which the errors are estimated
QUANTILES, POOLED_SCORES = 401, 2**15  # kept in the model file, and the errors they are read from
# The error formula holds for smooth functions. The ratio of the errors left out by quintics and by
# cubics is below 0.6 for those, 0.9 for kinks and 1.07 for jumps, whose errors are larger by these
# factors. They follow from the stencils' gains for the spectra k⁻⁴ and k⁻².
ROUGHNESS, GAINS = (0.0, 0.6, 0.9, 1.07), (1.0, 1.3, 2.1, 4.5)
MOST_SURPRISE = 5  # the most by which the others are taken to understate a typical error
WORST_MARGIN = 2.5  # The largest error between the points may exceed the largest at any of them.
NEIGHBOURS = 8, 32, 128, 512  # The first count whose points spread over an area sets the reach.
MOST_POOLED = 20_000  # of the points of samples that each have their own
REACH, POOLED_REACH = 1.1, 2.0  # with which a hole is seldom found among random points


def support_of(task: Task, trunk: TrunkBasis) -> Support:
    """Return the masked cells, the holes, and the error of `trunk` between the points."""
    if task.on_mesh:  # The mesh itself shows the holes, and the error between its nodes.
        return Support(task.masked)
    if task.output.scattered_by_sample:  # The held-out errors are already those at new points.
        pooled = task.points.reshape(-1, task.points.shape[-1])
        some = np.random.default_rng(0).permutation(len(pooled))[:MOST_POOLED]
        return Support(cloud=_cloud(pooled[some], POOLED_REACH))
    order = order_of(task.data.output)
    given = slice(None) if order is None else np.argsort(order)  # the user's order of the points
    return Support(
        None if task.masked is None else task.masked[given],
        None if task.on_grid else _cloud(task.points, REACH),
        _interpolation(task, trunk, given),
    )


def _cloud(points: Array, factor: float) -> Cloud | None:
    """Each point reaches as far as its neighbours, or further where those lie on a line.

    An axis along which all the points repeat, as time may, has no holes and is left out.
    """

    def count(x: Array) -> int:
        return len(np.unique(x, axis=0))

    total = count(points)
    free = [count(x) * count(np.delete(points, k, 1)) > total for k, x in enumerate(points.T)]
    if sum(free) < 2:
        return None
    stretch = free / np.where(free, np.ptp(points, axis=0), 1)
    centres = np.unique(points * stretch, axis=0)
    tree, reach, rows = KDTree(centres), np.zeros(len(centres)), np.arange(len(centres))
    for most in NEIGHBOURS:
        flat = []
        for some in np.array_split(rows, 1 + len(rows) * most // MOST_VALUES):
            distances, near = tree.query(centres[some], min(most + 1, len(centres)))
            reach[some] = distances[:, -1]
            flat.append(some[on_a_line(centres[near] - centres[some, None])[0]])
        rows = np.concatenate(flat)
    return Cloud(centres, stretch, factor * reach)


def _interpolation(task: Task, trunk: TrunkBasis, given: Array | slice) -> TrunkError | None:
    training = task.split.training
    count = int(np.clip(MOST_VALUES // task.values[0].size, *SAMPLES))
    rows = training[spread(len(training), count)]
    if len(rows) < 2 or not task.domain.lines:
        return None
    values = task.values[rows]
    terms = _on_grid(task, values) if task.on_grid else [_scattered(task, values)]
    if trunk.name not in ("pod", "spline"):
        terms = list(map(np.hypot, terms, _departures(task, trunk, rows)))
    inside = np.ones(values.shape[1:], bool) if task.masked is None else ~task.masked
    near = None if task.on_grid else _neighbours(task.domain.unit(task.points))
    rates, scores = zip(*(_scored(x, inside, near) for x in terms), strict=True)
    pooled, levels = np.hstack(scores), np.linspace(0, 1, QUANTILES)
    if not pooled.size:
        return None
    some = pooled[:, spread(pooled.shape[1], POOLED_SCORES // len(rows))]
    return TrunkError(
        task.on_grid,
        np.stack(rates)[:, given] * task.scales,
        np.quantile(some, levels),
        WORST_MARGIN * np.quantile(pooled.max(axis=1), levels),
        np.ptp(values, axis=(0, 1)) * task.scales,
    )


def _scored(errors: Array, inside: Array, near: Array | None) -> tuple[Array, Array]:
    """The (q, c) root mean square of (n, q, c) errors, and each one's ratio to the others'.

    The others are the other samples or, since it varies from one scattered point to the next, the
    `near` points. A new point too has only its neighbours to go by.
    """
    squares, count = errors**2, len(errors)
    means = squares.mean(axis=0)
    if near is None:
        others = (count * means - squares) / (count - 1)
    else:
        others = np.sqrt(means)[near].mean(axis=1) ** 2
    counted = inside & (means > 0)
    others = np.maximum(others, means / MOST_SURPRISE**2)
    return np.sqrt(means), np.sqrt(squares[:, counted] / others[..., counted])


def _neighbours(points: Array) -> Array:
    return np.asarray(KDTree(points).query(points, range(2, min(len(points), 4) + 1))[1])


def _on_grid(task: Task, values: Array) -> list[Array]:
    """For each axis, the (n, q, c) errors for a remoteness of 1."""
    axes, terms = task.output.axes or (), []
    gridded = values.reshape(len(values), *map(len, axes), -1)
    for axis, nodes in enumerate(axes, 1):
        nodes = (nodes - nodes[0]) / (np.ptp(nodes) or 1)
        matrix, products = _left_out(nodes, min(ORDER, len(nodes) - 1))
        errors = along(matrix, gridded, axis) * (len(nodes) > 1)
        gains = np.full(task.channels, GAINS[len(nodes) > ORDER])
        if len(nodes) > 2 * ORDER:
            finer = along(_left_out(nodes, ORDER + 2)[0], gridded, axis)
            inner = (np.moveaxis(x, axis, 0)[3:-3] for x in (finer, errors))
            high, low = (np.linalg.norm(x.reshape(-1, task.channels), axis=0) for x in inner)
            gains = np.interp(high / (low + 1e-300), ROUGHNESS, GAINS)
        errors = along(sparse.diags_array(1 / products).tocsr(), errors, axis)
        terms.append(errors.reshape(values.shape) * gains)
    return terms


def _left_out(nodes: Array, count: int) -> tuple[sparse.csr_array, Array]:
    """The map from values to each node's error by the polynomial through `count` neighbours.

    The second result is the product of each node's distances to those neighbours.
    """
    each = np.arange(len(nodes))
    first = (each - count // 2).clip(0, len(nodes) - count - 1)
    near = first[:, None] + np.arange(count + 1)
    products = (nodes[near][:, :, None] - nodes[near][:, None] + np.eye(count + 1)).prod(axis=2)
    own = products[each, each - first]
    entries = (own[:, None] / products).ravel(), near.ravel(), np.r_[each, len(nodes)] * (count + 1)
    return sparse.csr_array(entries, (len(nodes),) * 2), np.abs(own)


def _scattered(task: Task, values: Array) -> Array:
    patches = task.patches
    matrix, distances = patches.left_out()
    errors = along(matrix, patches.merged(values, 1), 1) / distances[:, None]
    return errors[:, patches.numbers]


def _departures(task: Task, trunk: TrunkBasis, rows: Array) -> list[Array]:
    """How far another trunk lies from the usual interpolant, halfway to each point's neighbour."""
    points, axes, domain = task.points, task.output.axes, task.domain.box
    coefficients = trunk.coefficients(task, rows)

    def at(places: Array) -> Array:
        return along(trunk.matrix(places, coefficients.shape[1]), coefficients, 1)

    own, periods = at(points), (domain.high - domain.low) * domain.periodic
    if axes is None:
        patches = task.patches
        near = KDTree(patches.centres).query(patches.centres, [2])[1][patches.numbers, 0]
        halfway = (points + patches.low + patches.centres[near] * patches.sides) / 2
        misses = at(halfway) - trunks.interpolated(patches, own, halfway)
        return [misses / remoteness(points, halfway, None)[0][:, None]]
    found = []
    for k, nodes in enumerate(axes):
        middles = (nodes[1:] + nodes[:-1]) / 2 if len(nodes) > 1 else nodes
        middles = np.r_[middles, middles[-1]][: len(nodes)]
        halfway = grids.flatten([*axes[:k], middles, *axes[k + 1 :]])
        misses = at(halfway) - along(transfer(points, halfway, 3, periods), own, 1)
        found.append(misses / remoteness(points, halfway, periods)[k][:, None])
    return found
