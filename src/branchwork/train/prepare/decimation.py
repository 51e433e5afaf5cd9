"""A large task on a few thousand of its nodes, where a branch can afford to search.

A grid keeps every k-th node. A mesh keeps one node of each leaf of a k-d tree, which preserves its
grading, and these are joined by a Delaunay triangulation. Fields keep their values at those nodes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import Delaunay, KDTree, QhullError, cKDTree

from branchwork.data import ragged
from branchwork.data.field import Field
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh
from branchwork.numerics.simplices import Simplices
from branchwork.train.prepare.coarsening import Coarsening
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import Task

MESH_NODES, GRID_NODES = 2_000, 10_000  # Solves with so many nodes take about the same time.
SAVING = 4  # A coarse task pays only if it has this many times fewer nodes.
MOST_LOST = 0.25  # The share of an input's variance that the nearest coarse node may miss.
TESTED_ROWS = 4  # on which that share is measured
FEWEST_NODES = 8  # of each stretch of the boundary, so that a small hole stays a hole
MOST_CHANGE = 0.15  # in the size of a part of the boundary. With more, a slit or a hole has closed.
JITTER = 0.3  # of the fine spacing, in 3D. Nodes of a lattice would give tetrahedra with no volume.
FLAT = 1e-4  # A simplex with less volume, in units of its longest edge, lies in the boundary.


@dataclass(frozen=True, eq=False)
class Decimated:
    """A coarse task, and for each sample the numbers that its nodes have in the fine one."""

    task: Task
    picks: Array


def decimated(task: Task) -> Decimated | None:
    """Return the coarsest task that keeps the shape and resolves the inputs, if that pays."""
    count = MESH_NODES if task.on_mesh else GRID_NODES
    while (ratio := task.truth.shape[1] / count) > SAVING:
        found = _on_meshes(task, ratio) if isinstance(task, MeshTask) else _on_grid(task, ratio)
        if found:
            return found
        count *= SAVING
    return None


def _on_grid(task: Task, ratio: float) -> Decimated | None:
    coarse = Coarsening.by_stride(task, round(ratio ** (1 / task.domain.dimension)))
    for k, (field, readings) in enumerate(zip(task.fields.values(), task.inputs, strict=True)):
        rows = task.probe[:TESTED_ROWS]
        if coarse.grids[k] and not _resolved(field.points, coarse.picked(k), readings[rows]):
            return None
    kept = np.arange(task.truth.shape[1])[coarse.picked(-1)]
    picks = np.broadcast_to(kept, (len(task.data), len(kept)))
    small = coarse.task(coarse.of(task.data), task.split)
    return Decimated(replace(small, fixed_scales=task.scales, capacity=task.capacity), picks)


def _on_meshes(task: MeshTask, ratio: float) -> Decimated | None:
    fields = [x for x, nodal in zip(task.inputs, task.nodal, strict=True) if nodal]
    fields = fields[: len(task.meshing.fields)]
    found: dict[Simplices, tuple[Array, Simplices]] = {}
    for place, (row, fine) in enumerate(_training_first(task)):
        if not (coarse := found.get(fine) or decimated_mesh(fine, ratio)):
            return None
        found[fine], own = coarse, (x[row, None, : len(fine.nodes)] for x in fields)
        if place < TESTED_ROWS and not all(_resolved(fine.nodes, coarse[0], x) for x in own):
            return None
    kept, elements = zip(*(found[x] for x in task.elements), strict=True)
    picks, meshes = ragged.padded(kept, "the nodes"), tuple(x.mesh for x in elements)
    points, rows = ragged.padded([x.nodes for x in elements], "the nodes"), np.c_[: len(picks)]
    ends = np.cumsum([x.components for x in task.data.output_fields.values()])
    outputs = np.split(task.truth[rows, picks] * task.scales, ends[:-1], axis=2)
    values = dict(zip(task.data.output_fields.values(), outputs, strict=True))
    inputs = zip(task.data.input_fields.values(), task.inputs, strict=False)
    values |= {field: x[rows, picks] for field, x in inputs if field.mesh}
    where: Any = (points, None, (), meshes) if task.own_meshes else (points[0], None, (), meshes[0])
    data = task.data.mapped(lambda x: Field(values[x], *where) if x in values else x)
    small = replace(task, data=data, origin=None, fixed_scales=task.scales)
    return Decimated(replace(small, fixed_elements=list(elements)), picks)


def _training_first(task: MeshTask) -> list[tuple[int, Simplices]]:
    rows = dict.fromkeys([*task.split.training, *range(len(task.data))])
    return [(row, task.elements[row]) for row in rows]


def decimated_mesh(fine: Simplices, ratio: float) -> tuple[Array, Simplices] | None:
    """Return about one in `ratio` of the nodes and their mesh, unless its boundary is another."""
    picks, inner = _picked(fine, ratio)
    points, dimension = fine.nodes[picks], fine.dimension
    spacing = KDTree(points).query(points, [2])[0] * ratio ** (-1 / dimension)
    noise = np.random.default_rng(0).uniform(-JITTER, JITTER, points.shape) * (dimension == 3)
    points = points + noise * spacing * inner[:, None]
    try:
        cells = Delaunay(points).simplices if dimension > 1 else _segments(points)
        edges = points[cells[:, 1:]] - points[cells[:, :1]]
        flat = abs(np.linalg.det(edges)) < FLAT * np.linalg.norm(edges, axis=2).max(1) ** dimension
        # A new `Simplices` searches, so that the task's own does not keep the search tree.
        inside = Simplices(fine.mesh).locate(points[cells].mean(axis=1))[1]
        cells = cells[inside & (inner[cells].any(axis=1) | ~flat)]
        used, numbers = np.unique(cells, return_inverse=True)
        parts = {
            f"part {k}": np.isin(picks[used], fine.facets[rows])
            for k, rows in enumerate(fine.part_facets)
        }
        coarse = Simplices(Mesh(points[used], numbers.reshape(cells.shape), parts), tuple(parts))
    except (BranchworkError, QhullError):
        return None
    sizes = [[x.mesh.outline.areas[rows].sum() for rows in x.part_facets] for x in (coarse, fine)]
    return (picks[used], coarse) if np.allclose(sizes[0], sizes[1], MOST_CHANGE, 0) else None


def _segments(points: Array) -> Array:
    order = np.argsort(points[:, 0])
    return np.c_[order[:-1], order[1:]]


def _picked(fine: Simplices, ratio: float) -> tuple[Array, Array]:
    """Return the nodes that stay, and whether each lies inside.

    The inside, and each face, edge and corner of the boundary, is thinned by itself.
    """
    nodes, outer = fine.nodes, np.unique(fine.facets)
    named, smooth = (
        np.array([np.isin(outer, fine.facets[rows]) for rows in parts])
        for parts in (fine.part_facets, fine.mesh.outline.parts.values())
    )
    stretches = np.unique(np.r_[named, smooth], axis=1, return_inverse=True)[1].ravel()
    dimensions = fine.dimension - np.maximum(named.sum(axis=0), smooth.sum(axis=0))
    # Outputs on cells are known at the first `count` nodes alone.
    sets = [(np.setdiff1d(np.arange(fine.count), outer), len(nodes) / ratio)]
    for on in (stretches == k for k in range(stretches.max() + 1)):
        sets.append((outer[on], on.sum() / ratio ** (dimensions[on][0] / fine.dimension)))
    picks = np.hstack([x[_spread_out(nodes[x], max(n, FEWEST_NODES))] for x, n in sets if len(x)])
    return picks, ~np.isin(picks, outer)


def _spread_out(points: Array, count: float) -> Array:
    """Return the rows of about so many points: those amid the leaves of a k-d tree."""
    tree = cKDTree(points, max(int(2**0.5 * len(points) / count), 1))

    def middles(node: Any) -> list[Array]:
        if node.lesser is None:
            return [node.data_points.mean(axis=0)]
        return middles(node.lesser) + middles(node.greater)

    return np.unique(tree.query(middles(tree.tree))[1])


def _resolved(points: Any, picks: Any, values: Array) -> bool:
    """Whether (n, nodes, c) values are much like those at the nearest of the picked points."""
    lost = values - values[:, picks][:, KDTree(points[picks]).query(points)[1]]
    return bool(np.all(np.mean(lost**2, axis=(0, 1)) <= MOST_LOST * values.var(axis=(0, 1))))
