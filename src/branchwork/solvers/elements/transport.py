"""Ever finer solutions of transport: advection, diffusion, reaction, and Burgers in 1D."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from branchwork.numerics import interpolation, polynomials, roots
from branchwork.numerics.arrays import Array
from branchwork.numerics.elements import SpectralMesh
from branchwork.problems import checks, features
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import SIDES, Dirichlet
from branchwork.problems.slots import FOLLOWED_BREAKS
from branchwork.solvers.elements import meshing
from branchwork.solvers.elements.galerkin import Galerkin
from branchwork.solvers.elements.steady import steady
from branchwork.solvers.functions import ProblemBatch, peak
from branchwork.solvers.refinement import FADED, BatchTooLarge, Level, Levels, Stalled, WorkLimit
from branchwork.solvers.stepping import exponential
from branchwork.solvers.stepping.adaptive import Stepper
from branchwork.solvers.stepping.radau import Radau
from branchwork.solvers.targets import Targets
from branchwork.solvers.volumes.cut_cells import CutCells, FivePoint

MAX_LEVELS = 24
CORNER_CELL = 1 / 250  # Of an axis: the first grid's cells at a singular corner.
MAX_CORNERS = 4  # Grading towards more of them would use up the nodes.
# The most nodes, by the dimension.
MAX_STEADY = (2**18, 530**2, 110**3)
MAX_EVOLVING = (2**16, 270**2, 66**3)
MAX_CUT = 72**3  # Cut cells sample the data 4 times along each axis of a cell.
MAX_FIXED = 1025**2  # Of a grid that `sampling.nodes` fixes.


class _Solution(NamedTuple):
    """`nodal` is (samples, 1, *nodes), at the last time."""

    meshes: tuple[SpectralMesh, ...]
    nodal: Array
    values: Array
    scale: Array
    tails: list[Array]


def spectral(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield spectral-element solutions, refined in degree and where their tails are large."""
    first_output = targets.later[0]
    return _levels(Galerkin, meshing.first_meshes(batch, tol, first_output), batch, targets, tol)


def cut_cells(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield five-point solutions on grids that halve, from one that sees every narrow feature."""
    plain, corners = {}, mixed_corners(batch.problem)
    limit, dimension = _limit(batch, CutCells), batch.problem.dimension
    # Lines at all the breaks of a detailed image cost no more than grading towards its features.
    most = FOLLOWED_BREAKS * (2 if batch.features and batch.problem.end is None else 1)
    for axis in batch.problem.space:
        breaks = meshing.aligned(batch, axis, tol)
        if batch.problem.mask is not None:
            breaks = np.r_[breaks, batch.problem.region.breaks(axis.name)]
        followed = breaks if len(breaks) <= most + 2 else breaks[:0]
        breaks = roots.distinct(followed, axis.low, axis.high)
        edges = polynomials.subdivide(breaks, axis.length / (64 >> dimension))
        plain[axis] = features.graded(edges, axis.name, [corners], across=1, growth=2)
    # Cells across a feature, and the halvings that must then fit, from the most to the least.
    for across, halvings in (4, 3), (2, 2), (1, 1):
        graded = {a: features.graded(x, a.name, batch.features, across) for a, x in plain.items()}
        meshes = tuple(SpectralMesh.of(x, 1, axis.periodic) for axis, x in graded.items())
        if math.prod(len(mesh.widths) * 2**halvings + 1 for mesh in meshes) <= limit:
            break
    if batch.features:
        meshes = _filled(meshes, limit)
    return _levels(CutCells, meshes, batch, targets, tol)


def _filled(meshes: tuple[SpectralMesh, ...], limit: int) -> tuple[SpectralMesh, ...]:
    """Halve the widest cells, until the last level that fits has nearly `limit` nodes."""
    room = 0.99 * (limit / math.prod(len(mesh.widths) for mesh in meshes)) ** (1 / len(meshes))
    spare = 2 ** (math.log2(max(room, 1)) % 1) - 1
    widest = (np.argsort(-x.widths, kind="stable")[: int(spare * len(x.widths))] for x in meshes)
    return tuple(map(_halved, meshes, widest))


def _halved(mesh: SpectralMesh, cells: Array | slice) -> SpectralMesh:
    middles = (mesh.edges[:-1] + mesh.widths / 2)[cells]
    return SpectralMesh.of(np.union1d(mesh.edges, middles), 1, mesh.periodic)


def mixed_corners(problem: Problem) -> features.Features:
    """Find where a mask's open edge meets a Dirichlet side, as the slope can blow up there."""
    places = [np.empty((problem.dimension, 0))]
    is_open = not isinstance(problem.sides.get("cut", Dirichlet()), Dirichlet)
    for side, (k, end) in SIDES.items():
        if is_open and isinstance(problem.sides.get(side), Dirichlet):
            normal, along = problem.space[k], problem.space[1 - k]
            level = (normal.low, normal.high)[end]

            def inside(x: Array, k: int = k, level: float = level) -> Array:
                return problem.inside(*(level, x)[:: 1 - 2 * k])

            x = roots.sign_changes(inside, along.low, along.high)
            places.append(np.stack([np.full_like(x, level), x][:: 1 - 2 * k]))
    centres = np.hstack(places)
    centres = centres if centres.shape[1] <= MAX_CORNERS else places[0]
    widths = 0 * centres + [[CORNER_CELL * axis.length] for axis in problem.space]
    return features.Features("mask", problem.space, centres, widths, 0 * widths)


def _limit(batch: ProblemBatch, scheme: type[Galerkin]) -> int:
    most = (MAX_STEADY if batch.problem.end is None else MAX_EVOLVING)[batch.problem.dimension - 1]
    return min(most, MAX_CUT) if scheme is CutCells else most


def five_point(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield the plain five-point solution on the problem's `nodes`.

    Only the iteration is refined.
    """
    count = batch.problem.sampling.nodes
    assert count is not None
    if count**batch.problem.dimension > MAX_FIXED:
        raise checks.got("nodes", count, f"so few that the grid has at most {MAX_FIXED:,} in all")
    meshes = tuple(
        SpectralMesh.of(np.linspace(axis.low, axis.high, count + axis.periodic), 1, axis.periodic)
        for axis in batch.problem.space
    )
    space, last = FivePoint(batch, meshes), None
    for tightening in (3, 10, 100):
        last = _steady(space, targets, tol / tightening, last)
        yield Level(last.values, last.scale)


def _levels(
    scheme: type[Galerkin],
    meshes: tuple[SpectralMesh, ...],
    batch: ProblemBatch,
    targets: Targets,
    tol: float,
) -> Levels:
    is_steady = batch.problem.end is None
    last: _Solution | None = None
    stalls: list[Stalled] = []
    for level in range(MAX_LEVELS):
        if (nodes := math.prod(mesh.size for mesh in meshes)) > _limit(batch, scheme):
            break
        per_node = 10 * meshes[0].degree if len(meshes) == 1 else 30
        BatchTooLarge.check(batch.count, nodes * per_node * (1 if is_steady else 8))
        try:
            if is_steady:
                last = _steady(scheme(batch, meshes), targets, max(tol / 30, 1e-15), last)
            else:
                last = _evolving(scheme(batch, meshes), targets, tol, level, last)
        except WorkLimit:
            break
        except Stalled as stall:
            # Too coarse a mesh can fail where the equation does not, so a finer one must agree.
            if len(stalls) > 2 or (stalls and stall.agrees_with(stalls[-1])):
                raise stall.explained() from None
            stalls.append(stall)
            tails = [np.ones(len(mesh.widths)) for mesh in meshes]
        else:
            keep = yield Level(last.values, last.scale, slow=scheme is CutCells)
            batch, tails, stalls = batch.take(keep), last.tails, []
            last = last._replace(nodal=last.nodal[keep], scale=last.scale[keep])
        if scheme is CutCells:
            meshes = tuple(_halved(mesh, slice(None)) for mesh in meshes)
        elif meshes == (meshes := meshing.finer(batch, meshes, tails, tol)):
            break
    if stalls:
        raise stalls[-1].explained()


def _steady(space: Galerkin, targets: Targets, tol: float, last: _Solution | None) -> _Solution:
    guess = None
    if last is not None:
        nodes = [mesh.local[np.unique(mesh.index, return_index=True)[1]] for mesh in space.meshes]
        guess = interpolation.on_grid(last.meshes, last.nodal[:, 0], nodes)[:, None]
    u = steady(space, guess, tol)
    scale = space.largest(u)
    values = _at_targets(space, iter([u]), targets)
    return _Solution(space.meshes, u, values, scale, space.tails(u, scale))


def _evolving(
    space: Galerkin, targets: Targets, tol: float, level: int, last: _Solution | None
) -> _Solution:
    """Each level has a tighter step tolerance, and with elements another number of stages."""
    batch, time = space.batch, space.problem.axes[-1]
    wishes = [function.edges(time, tol) for function in batch.functions.values()]
    cuts = meshing.merged(meshing.aligned(batch, time, tol), wishes)
    cuts = np.r_[cuts[cuts < targets.later[-1] * (1 - 1e-10)], targets.later[-1]]
    stages = max(round(0.5 - 0.7 * math.log10(tol)), 4) + level * (type(space) is Galerkin)
    if any(np.isfinite(found.along("t")[1]).any() for found in batch.features):
        # The stepper counts on a step's error to fade, but a short pulse's integral stays.
        cuts = polynomials.subdivide(cuts, np.inf, least=1 + level)
    stages = stages if stages <= 8 else 8 - stages % 2
    faded = FADED * peak(space.initial())
    floor = np.maximum(faded, _driven(space, cuts) / 4) if last is None else last.scale

    def march(scheme: type[Stepper]) -> _Solution:
        stepper = scheme(space, targets.later, stages, max(tol * 0.45**level, 1e-14), floor)
        values = _at_targets(space, stepper.run(cuts), targets)
        scale = np.maximum(stepper.largest, FADED * stepper.highest)
        return _Solution(space.meshes, stepper.u, values, scale, stepper.tails)

    if type(space) is Galerkin and exponential.suits(space, tol):
        with contextlib.suppress(WorkLimit, Stalled):
            return march(exponential.Exponential)
    return march(Radau)


def _driven(space: Galerkin, cuts: Array) -> Array:
    """A guess at the size that the source and the sides give the solution."""
    times = polynomials.panels(cuts, 3)[0].ravel()
    times = times[:: 1 + len(times) // 24]
    load = np.abs(space.load(times)).sum(axis=tuple(space.axes)) / space.mass.sum()
    crossing = min(np.ptp(mesh.edges) for mesh in space.meshes) ** 2 / space.diffusion(times).max()
    return peak(load) * min(cuts[-1], crossing / 8) + peak(space.held_values(times))


def _at_targets(space: Galerkin, blocks: Iterator[Array], targets: Targets) -> Array:
    """Interpolate blocks (samples, times, *nodes) that hold the targets' later times in order.

    Outside a mask, the values are the edge's Dirichlet data, or else 0.
    """
    dimension, blocks = len(space.meshes), map(space.finished, blocks)
    if targets.grid is not None:
        nodal = np.concatenate(list(blocks), axis=1)
        if len(targets.grid) > dimension:
            nodal = nodal[:, np.searchsorted(targets.later, targets.grid[-1])]
        nodal, grid = np.moveaxis(nodal, 1, -1), targets.grid[:dimension]
        values = interpolation.on_grid(space.meshes, nodal, grid).reshape(len(nodal), -1)
    else:
        values = np.zeros((space.batch.count, len(targets.points)))
        frames = (block[:, j] for block in blocks for j in range(block.shape[1]))
        for frame, (_, columns, points) in zip(frames, targets.by_time(), strict=True):
            values[:, columns] = interpolation.at_points(space.meshes, frame, points)
    values[:, targets.start] = 0
    if cut := space.problem.sides.get("cut"):
        outside = np.flatnonzero(~space.problem.inside(*targets.points.T[:2]))
        held = isinstance(cut, Dirichlet) and len(outside)
        values[:, outside] = targets.sample(space.batch["cut"], outside) if held else 0
    return values
