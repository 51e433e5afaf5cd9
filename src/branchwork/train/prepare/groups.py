"""Finding the samples that belong together, such as the frames of one run.

A model meets new runs, so a sample must not be tested while a close relative trains. Relatives are
found by exact equality, and by lying far closer to each other than to the samples of other groups.
Samples that fill one curve or surface are a sweep of parameters, and each is a group of its own.
Time and memory grow about in proportion to the number of samples.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from branchwork.data.dataset import Dataset
from branchwork.model.inputs.embedding import PARAMETERS, Embedding
from branchwork.numerics.arrays import Array
from branchwork.numerics.grouping import numbered

FEWEST = 5  # groups that a fit needs
MANY = 20  # A field that takes fewer values beside other fields is a setting, and marks no runs.
DIMENSIONS, NEIGHBOURS = 16, 12  # of the graph of near samples
PROBES, MOST_CENTRES = 128, 400  # samples and groups on which a grouping is judged
# For each (k, c), samples are linked within c times the distance to their k-th neighbours. All of
# these connect random points on a surface, and between them they suit groups of any size.
REACHES = (1, 4.0), (2, 2.5), (4, 1.5), (4, 3.0), (4, 6.0)
GAIN = 3.0  # how much farther other groups must lie than a sample's nearest neighbour
JUMP = 2.5  # A step this much longer than the one before or after it starts a new run.
SETTLING = 10.0  # how much faster the fastest frames move than the slowest, in runs that settle
TIGHT = 5.0  # Groups that lie this many of their own widths apart are repeats.


def groups_of(data: Dataset) -> Array:
    """Return each sample's group as a number from 0: from `data.groups`, or else as found."""
    if data.groups is not None:
        return numbered(data.groups)
    inputs = [x.flat.reshape(len(data), -1) for x in data.input_fields.values()]
    equal = equal_rows(inputs)
    first = np.unique(equal, return_index=True)[1]
    if len(first) < 2 * FEWEST:
        return equal
    distinct = inputs if len(first) == len(data) else [x[first] for x in inputs]
    groups = numbered(_sharing_an_input(distinct))
    points, fields = _coordinates(distinct), any(x.shape[1] > PARAMETERS for x in inputs)
    if groups.max() + 1 >= 2 * FEWEST:
        groups = _near(_centres(points, groups), fields)[groups]
    chained = _merged(groups[equal], _successive(data, inputs))
    return chained if _enough(chained) else numbered(groups[equal])


def equal_rows(arrays: Sequence[Any]) -> Array:
    """Return numbers from 0 that are the same for samples that are equal in all the arrays."""
    digests = [
        # Adding zero turns −0 into 0.
        hashlib.sha1(b"".join((x[row] + 0.0).tobytes() for x in arrays)).digest()
        for row in range(len(arrays[0]))
    ]
    return numbered(np.array(digests))


def _enough(groups: Array) -> bool:
    """Whether there are enough groups to split, and none of them holds most of the samples."""
    sizes = np.bincount(groups)
    return len(sizes) >= FEWEST and sizes.max() <= 0.4 * len(groups)


def _linked(count: int, first: Array, second: Array) -> Array:
    """Return the connected components of the graph with these edges."""
    edges = sparse.coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return csgraph.connected_components(edges, directed=False)[1]


def _merged(first: Array, second: Array) -> Array:
    """Return the finest grouping that keeps the groups of both together."""
    offset = first.max() + 1
    return numbered(_linked(offset + second.max() + 1, first, offset + second)[first])


def _coordinates(inputs: Sequence[Array]) -> Array:
    count = len(inputs[0])
    some = np.random.default_rng(0).permutation(count)[:MOST_CENTRES]
    embedding = Embedding.of([x[some] for x in inputs], DIMENSIONS)
    step = max(2**21 // len(embedding.mean), 1)
    parts = [embedding([x[k : k + step] for x in inputs]) for k in range(0, count, step)]
    return np.vstack(parts)[:, :-1]


def _centres(points: Array, groups: Array) -> Array:
    return np.stack([np.bincount(groups, x) / np.bincount(groups) for x in points.T], axis=1)


def _successive(data: Dataset, inputs: Sequence[Array]) -> Array:
    """Group samples of which one's output is another's input, as in pairs of frames."""
    count, groups = len(data), np.arange(len(data))
    for output in data.output_fields.values():
        for x in inputs:
            if x.shape[1] == output.count * output.components > 1:
                both = equal_rows([[*x, *output.flat.reshape(count, -1)]])
                # A state that many samples share, such as rest, says nothing of their runs.
                rows = np.flatnonzero(np.bincount(both)[both] == 2)
                chains = _linked(3 * count, rows % count, count + both[rows])[:count]
                groups = _merged(groups, chains)
    return groups


def _sharing_an_input(inputs: Sequence[Array]) -> Array:
    """Group samples that share a field, its shape or several parameters, while the rest varies."""
    count = len(inputs[0])
    parts = [y for x in inputs for y in (x.T[..., None] if x.shape[1] <= PARAMETERS else [x])]
    for by_shape in (False, True) if len(parts) > 1 else (True,):
        classes = [
            equal_rows([_shape(x) if by_shape else x]) if x.shape[1] > 1 else numbered(x[:, 0])
            for x in parts
        ]
        for groups in sorted(classes, key=np.max):
            first = np.unique(groups, return_index=True)[1]
            if len(first) > 0.9 * count or not _enough(groups):
                continue
            fixed = [np.array_equal(x, x[first][groups]) for x in classes]
            shared = [x[first] for x, same in zip(parts, fixed, strict=True) if same]
            shared = [_unit(x) if by_shape and x.shape[1] > 1 else x for x in shared]
            scalars = all(same or x.shape[1] == 1 for x, same in zip(parts, fixed, strict=True))
            if (scalars or len(first) >= MANY) and not _on_a_curve(_coordinates(shared)):
                return groups
    return np.arange(count)


def _shape(field: Array) -> Array:
    """Return a few numbers that are the same for multiples of a field, even in single precision."""
    sums = np.nan_to_num(field) @ np.random.default_rng(0).normal(size=(field.shape[1], 8))
    shapes = _unit(sums)
    # Fields with a large offset all have about one shape.
    return np.round(shapes, 4) if shapes.std(axis=0).max() > 0.05 else sums


def _unit(rows: Array) -> Array:
    return rows / (np.linalg.norm(np.nan_to_num(rows), axis=1, keepdims=True) + 1e-300)


def _near(points: Array, fields: bool) -> Array:
    """Group (n, k) points that form runs in their order, or clusters in any order.

    `fields` says that they stand for more than a few parameters, whose grids have an order too.
    """
    cloud, alone = _Cloud(points), np.arange(len(points))
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    regular, uneven = _equal_runs(steps), _unequal_runs(steps)
    if fields and _enough(regular) and not cloud.is_swept_by(regular):
        return regular
    in_order = np.mean(np.abs(cloud.distances.argmin(axis=1) - cloud.probes) == 1) > 0.3
    if in_order and np.quantile(cloud.gains(uneven), 0.8) > JUMP:
        return uneven
    if not cloud.is_clumped():
        return alone
    if (groups := cloud.clusters()) is not None:
        return groups
    # Runs that settle into one state meet there. They are told apart where they move fastest.
    spacing = cloud.neighbours[0][:, 1]
    settling = np.quantile(spacing, 0.9) > SETTLING * np.quantile(spacing, 0.1)
    for share in (0.5, 0.25) if fields and settling and not _on_a_curve(points) else ():
        moving = points[spacing >= np.quantile(spacing, 1 - share)]
        if len(moving) > MANY * FEWEST and (groups := _Cloud(moving).clusters()) is not None:
            return groups[KDTree(moving).query(points, eps=1)[1]]
    return alone


def _equal_runs(steps: Array) -> Array:
    """Group points into runs of one length, if a long step comes that regularly, else into one."""
    count = len(steps) + 1
    long = (steps > 1.2 * np.r_[np.inf, steps[:-1]]) & (steps > np.r_[steps[1:], 0])
    for length in range(2, count // FEWEST + 1):
        ends = long[length - 1 :: length]
        # A quarter of the steps between independent samples are long, so a few prove nothing.
        if count % length == 0 and ends.mean() >= 0.85 and ends.sum() >= 2 * FEWEST:
            return np.arange(count) // length
    return np.zeros(count, int)


def _unequal_runs(steps: Array) -> Array:
    """Group points into runs that end where a step is far longer than those beside it."""
    beside = np.stack([np.r_[steps[1], steps[:-1]], np.r_[steps[1:], steps[-2]]])
    jumps = (steps > JUMP * beside.min(axis=0)) & (steps >= beside.max(axis=0))
    # A jump within a run, as after a pause, is short beside those between runs.
    jumps &= steps > 0.2 * np.median(steps[jumps]) if jumps.any() else False
    return np.r_[0, np.cumsum(jumps)]


class _Cloud:
    """(n, k) points, and the distances from a few probes among them to all the others."""

    def __init__(self, points: Array) -> None:
        self.points = points
        self.probes = np.random.default_rng(0).permutation(len(points))[:PROBES]
        self.distances = cdist(points[self.probes], points) + 1e-12
        self.distances[np.arange(len(self.probes)), self.probes] = np.inf

    @cached_property
    def neighbours(self) -> tuple[Array, Array]:
        """The distances to each point's nearest others, and their numbers."""
        count = min(NEIGHBOURS + 1, len(self.points))
        distances, others = KDTree(self.points).query(self.points, count, eps=0.5)
        return distances[:, 1:], others[:, 1:]

    def is_clumped(self) -> bool:
        """Whether the distance to the k-th neighbour ever grows faster with k than on a surface.

        If not, there are no clusters, and the search for them would be slow in many dimensions.
        """
        ranked = np.median(np.sort(self.distances, axis=1)[:, :-1], axis=0)
        ranks = np.arange(1, len(ranked) // 4 + 1)
        return bool(
            np.max(ranked[np.minimum(8 * ranks, len(ranked)) - 1] / ranked[ranks - 1]) > GAIN
        )

    def clusters(self) -> Array | None:
        """Return the best grouping by near neighbours, if any is good."""
        (distances, others), judged = self.neighbours, []
        for k, factor in REACHES:
            reach = factor * distances[:, k - 1]
            rows, columns = np.nonzero(distances <= np.minimum(reach[:, None], reach[others]))
            groups = _linked(len(self.points), rows, others[rows, columns])
            # Among few points, and between few groups, wide gaps also come by chance.
            chance = 1 + MANY / len(groups) + (FEWEST / (groups.max() + 1)) ** 2
            if np.median(gains := self.gains(groups)) >= GAIN * chance:
                # The ends of the pieces of a run gain little. Joining whole runs is not rewarded.
                judged.append((np.mean(np.minimum(gains, 2 * GAIN)), groups))
        good = [groups for score, groups in judged if score >= 0.97 * max(x for x, _ in judged)]
        return min(good, key=lambda x: np.sum(np.bincount(x) ** 2), default=None)

    def gains(self, groups: Array) -> Array:
        """How much farther each probe's nearest point of another group is than its nearest of all.

        They are 1 for a grouping that is of no use, or that only cuts up a sweep.
        """
        if not _enough(groups):
            return np.ones(1)
        own = groups[self.probes, None] == groups
        foreign = self.distances.min(axis=1, where=~own, initial=np.inf)
        widths = self.distances.max(axis=1, where=own & np.isfinite(self.distances), initial=0)
        tight = np.mean((widths > 0) & (foreign > TIGHT * widths)) > 0.7
        if not (tight and groups.max() >= 2 * FEWEST) and self.is_swept_by(groups):
            return np.ones(1)
        return foreign / self.distances.min(axis=1)

    def is_swept_by(self, groups: Array) -> bool:
        """Whether the points are one family of one or two parameters, which the groups cut up."""
        if self.points.shape[1] <= 2 or _on_a_curve(self.points, stray=0):
            return True
        if not _on_a_curve(_centres(self.points, groups)):
            return False
        # Runs that all decay in one way have their centres on a line, but not their starts.
        ordered = np.all(np.diff(groups) >= 0)
        return not ordered or _on_a_curve(self.points[np.unique(groups, return_index=True)[1]])


def _on_a_curve(points: Array, stray: float = 0.04) -> bool:
    """Whether the shortest tree through the points is a path that seldom turns back.

    A share `stray` of the points may be loose ends. On a surface a fifth of them are.
    """
    points = points[np.random.default_rng(0).permutation(len(points))[:MOST_CENTRES]]
    tree = csgraph.minimum_spanning_tree(sparse.csr_array(cdist(points, points) + 1e-12))
    tree = sparse.csr_array(tree + tree.T)
    degrees = np.diff(tree.indptr)
    if np.sum(degrees == 1) > 3 + stray * len(points):
        return False
    inner = np.flatnonzero(degrees == 2)
    before, after = (points[tree.indices[tree.indptr[inner] + k]] - points[inner] for k in (0, 1))
    lengths = np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1) + 1e-300
    cosines = np.sum(before * after, axis=1) / lengths
    return bool(cosines.mean() < (0.1 if np.sum(degrees == 1) == 2 else -0.5))
