"""The first meshes for a problem, and the finer ones that follow from a solution's tails."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.numerics import polynomials, roots
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import SPACE, Axis, Line
from branchwork.numerics.elements import SpectralMesh
from branchwork.problems.boundaries import SIDES, Dirichlet
from branchwork.problems.equations import Burgers
from branchwork.problems.scales import layer_width
from branchwork.solvers.functions import ProblemBatch, Series, SlotFunction

DEGREES = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26)
# By the dimension: the nodes along an axis that a first mesh aims at, the most elements for which
# it keeps degree 4 and degree 2, and the most that moving fronts may ask for.
FIRST = {1: (128, 64, math.inf, 64), 2: (24, 12, 48, 8), 3: (16, 10, 24, 4)}
# By the dimension: the most breaks of an input that elements follow, and of a rough diffusion.
FOLLOWED = {1: (256, math.inf), 2: (12, 160), 3: (6, 40)}


def first_meshes(batch: ProblemBatch, tol: float, first_output: float) -> tuple[SpectralMesh, ...]:
    """Return meshes that end at the data's breaks, resolve its features and narrow in layers."""
    problem, meshes = batch.problem, []
    flat, (nodes, quartic, quadratic, _) = problem.dimension == 1, FIRST[problem.dimension]
    scans = {name: scan(batch, name) for name in problem.slots if _shapes_layers(name)}
    # Factoring costs the square of the degree, and in 1D a flow calls for it.
    top = np.clip(3.8 * math.log10(1 / tol), 8, 20 if flat else 15)
    if flat and "velocity" in scans and scans["velocity"].any():
        top = max(0.55 * top, 8)
    for axis in problem.space:
        wishes = [_layers(batch, axis, scans, first_output)]
        wishes += [function.edges(axis, tol) for function in batch.functions.values()]
        edges = merged(aligned(batch, axis, tol), wishes)
        count = len(edges) - 1
        least = 4 if count <= quartic else 2 if count <= quadratic else 1
        wanted = max(min(nodes / count, top), least)
        degree = max(degree for degree in DEGREES if degree <= wanted)
        meshes.append(SpectralMesh.of(edges, degree, axis.periodic))
    return tuple(meshes)


def finer(
    batch: ProblemBatch, meshes: Sequence[SpectralMesh], tails: Sequence[Array], tol: float
) -> tuple:
    """Raise every degree, and split the elements whose tails would still be above `tol`."""
    worst = max(tail.max() for tail in tails)
    result = []
    for axis, mesh, tail in zip(batch.problem.space, meshes, tails, strict=True):
        top = DEGREES[-1] if len(meshes) == 1 or len(mesh.widths) <= 2 else 15
        if len(meshes) == 3 and 10 * tail.max() < tol < worst:  # The other axes need the nodes.
            top = min(top, 15)
        higher = [degree for degree in DEGREES if mesh.degree < degree <= top]
        degree = higher[0] if higher else mesh.degree
        if degree > mesh.degree:
            split = (tail.clip(max=1) ** (degree / mesh.degree) > 10 * tol) & (mesh.degree > 3)
        else:
            split = tail >= min(tol, worst / 10)
        split &= mesh.widths > 1e-7 * axis.length
        middles = _middles(mesh, split, _breaks(batch.functions.values(), axis))
        result.append(SpectralMesh.of(np.union1d(mesh.edges, middles), degree, mesh.periodic))
    return tuple(result)


def aligned(batch: ProblemBatch, axis: Axis, tol: float) -> Array:
    """Return the ends of an axis, and the breaks that elements or time steps must end at.

    An input with many sensors need not be followed, since its exact moments stand in for it. That
    fails for a rough diffusion, whose mean does not tell how it conducts.
    """
    few, most = FOLLOWED[batch.problem.dimension]
    few = few if batch.problem.end is None else min(few, 48)

    def matters(name: str, function: SlotFunction) -> bool:
        count = len(function.breaks(axis.name))
        if axis.name == "t" or not isinstance(function, Series) or not count:
            return True
        if count <= (min(few, 16) if name in ("source", "forcing", "initial") else few):
            return True
        if name != "diffusion" or count > most:
            return False
        bends = np.diff(function.weights, 2, axis=list(function.bases).index(axis.name) + 1)
        level = getattr(function.bases[axis.name], "level", False)
        return level or np.abs(bends).max() > math.sqrt(tol) * function.weights.min()

    return _breaks([f for name, f in batch.functions.items() if matters(name, f)], axis)


def merged(edges: Array, wishes: Sequence[Array]) -> Array:
    """Add further sets of edges, leaving out those that one nearby can stand in for."""
    for wish in sorted(wishes, key=len, reverse=True):
        inner, room = wish[1:-1], np.minimum(np.diff(wish)[1:], np.diff(wish)[:-1])
        after = np.searchsorted(edges, inner).clip(1, len(edges) - 1)
        gap = np.minimum(edges[after] - inner, inner - edges[after - 1])
        edges = np.union1d(edges, inner[gap > 0.4 * room])
    return edges


def scan(batch: ProblemBatch, name: str) -> Array:
    """Return a slot's values on a coarse grid, as (samples, x[, y[, z]], t)."""
    count = 64 if batch.problem.dimension == 1 else 12
    inner = np.linspace(1e-6, 1 - 1e-6, count)
    axes = {"t": inner[:1]} | {a.name: a.low + a.length * inner for a in batch.problem.axes}
    return batch[name].on(**{k: axes[k] for k in SPACE + "t" if k in axes})


def _shapes_layers(name: str) -> bool:
    return name not in ("nonlinearity", "source", "cut", *list(SIDES)[2:])


def _layers(batch: ProblemBatch, axis: Axis, scans: dict[str, Array], first_output: float) -> Array:
    """Edges close enough for moving fronts, which narrow by threes towards boundary layers."""
    problem, k = batch.problem, SPACE.index(axis.name)
    if isinstance(problem, Burgers):
        sizes = {name: np.abs(values).max() for name, values in scans.items()}
        speed = sizes.pop("forcing") * problem.end / 2 + max(sizes.values())
        diffusion, rate, outward = problem.viscosity, 0.0, [speed, speed]
        front = 40 * diffusion / speed
    else:
        diffusion, rate = scans["diffusion"].min(), max(scans["reaction"].max(), 0)
        flow = scans[problem.velocities[k]]
        outward = [-flow.take(0, k + 1).min(), flow.take(-1, k + 1).max()]
        front = 3.5 * np.sqrt(diffusion * axis.length / np.abs(flow).max())
    longest = np.fmax(front if problem.end else np.inf, axis.length / FIRST[problem.dimension][3])
    edges = polynomials.subdivide(np.array([axis.low, axis.high]), longest)
    for side, (along, end) in SIDES.items():
        if along != k or side not in problem.sides or diffusion <= 0:
            continue
        outflow = outward[end] if isinstance(problem.sides[side], Dirichlet) else 0.0
        distance = max(12 * layer_width(diffusion, outflow, rate, first_output), 1e-6 * axis.length)
        while distance < 0.3 * axis.length:
            wish = (axis.low, axis.high)[end] + (1 - 2 * end) * distance * np.arange(3)
            edges, distance = merged(edges, [np.sort(wish)]), 3 * distance
    return edges


def _breaks(functions: Any, axis: Axis) -> Array:
    places = [np.empty(0), *(function.breaks(axis.name) for function in functions)]
    return roots.distinct(np.concatenate(places), axis.low, axis.high)


def _middles(mesh: SpectralMesh, split: Array, breaks: Array) -> Array:
    """Where to cut elements: in the middle, or at a break of the data near it."""
    middles = (mesh.edges[:-1] + mesh.widths / 2)[split]
    nearest = Line(breaks, breaks[0], breaks[-1], kind="constant").matrix(middles) @ breaks
    return np.where(np.abs(nearest - middles) < 0.4 * mesh.widths[split], nearest, middles)
