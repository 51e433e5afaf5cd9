"""Finite volumes on a tensor grid. Site (k, i) is the edge from node i to the next along axis k."""

from __future__ import annotations

import itertools
import operator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.circuits.ops.grid_solve import MOST_STEPS
from branchwork.numerics.arrays import Array
from branchwork.train.branches.implicit.scheme import Coefficients
from branchwork.train.domain import GridDomain

BLUR = 0.03  # of the domain. The preconditioner follows log a on longer scales, but not its jumps.
# Scaling helps if the blur misses less of the range of log a than the first of these. At jumps it
# does great harm, so it is left out beyond the second.
SMOOTH, JUMPY = 0.4, 0.6
LEAST_EIGENVALUE = 1.0  # is added to the preconditioner's, which may hold 0. The next is near π².
# This weight is the logarithm of the factor by which the outermost cells are widened.
OUTER_WIDTH = "outer width"


@dataclass(frozen=True, eq=False)
class GridScheme:
    """The `Scheme` of a grid.

    Attributes:
        domain: The grid.
        tolerance: About the relative error at which the iteration ends. With None, sparse LU takes
            its place. Only that follows a mask, or the mixed derivatives of a tensor.
        inside: Which nodes lie in the domain, if some do not. Their rim is one more boundary part.
        steps: The most steps of the iteration, after which its result is NaN.
    """

    domain: GridDomain
    tolerance: float | None
    inside: Array | None = None
    steps: int = MOST_STEPS

    @cached_property
    def length(self) -> float:
        """The unit of length, which is the longest side."""
        return max(line.length for line in self.domain.lines)

    @cached_property
    def weights(self) -> Array:
        weights = self.domain.weights / self.length**self.domain.dimension
        return weights if self.inside is None else weights * self.inside

    @cached_property
    def parts(self) -> Array:
        parts = np.array([x.weights for x in self.domain.boundaries.values()])
        parts = parts.reshape(-1, len(self.weights)) / self.length ** (self.domain.dimension - 1)
        if self.inside is None:
            return parts
        faces = np.array([area for k in self._axes for area in [self._areas(k).ravel()] * 2])
        rim = np.sum(faces * ~self.inside[self._neighbours], 0)
        return np.vstack([parts * self.inside, rim])

    @cached_property
    def places(self) -> Array:
        return np.asarray(2 * self.domain.unit(self.domain.nodes).T[list(self.domain.active)] - 1)

    @cached_property
    def robin(self) -> Array:
        """The β of each part, as the domain has it from the outputs' traces."""
        ends = (
            x[[0, -2]]
            for x, wraps in zip(self._gaps, self.domain.periodic, strict=True)
            if not wraps
        )
        return np.array([x.robin for x in self.domain.boundaries.values()]) / np.hstack([[], *ends])

    def on_sites(self, fields: Wire) -> Wire:
        return rec.stack([fields + self._moved(fields, k, 1) for k in self._axes], 1) / 2

    def variation(self, fields: Wire | None) -> Wire | None:
        """The axis, and mirror-invariant features of the 4 × 3 (× 3) nodes round an edge."""
        count = self.domain.dimension
        unit = np.eye(count)[1:, :, None] - 1 / count  # They sum to 0, as a's scale is not free.
        axes = rec.broadcast_to(unit, (count - 1, count, len(self.weights)))
        if fields is None:
            return axes if count > 1 else None
        edges = []
        for axis in self._axes:
            before, after, beyond = (self._moved(fields, axis, k) for k in (-1, 1, 2))
            mean, outer = (fields + after) / 2, (before + beyond) / 2
            along = rec.concatenate([after - fields, beyond - before]) / 2
            even, found = rec.concatenate([mean, outer]), [outer - mean, rec.square(along)]
            if across := [k for k in self._axes if k != axis]:
                both, size = rec.concatenate([even, along]), even.shape[0]
                sides = [(self._moved(both, k, -1), self._moved(both, k, 1)) for k in across]
                bends = _total((a + b) / 2 - both for a, b in sides)
                found += [bends[:size], rec.square(bends[size:] + along)]
                found += [_total(rec.square((a - b) / 2) for a, b in sides)]
            edges.append(rec.concatenate(found))
        return rec.concatenate([axes, rec.stack(edges, 1)])

    def roughness(self, fields: Wire) -> Wire:
        return _total(self._moved(fields, k, by) - fields for k in self._axes for by in (-1, 1))

    def slopes(self, field: Wire) -> Wire:
        """An edge carries the slope along itself alone, which is all that its flux needs."""
        steps = [
            (self._moved(field[None], k, 1) - field).reshape(*self.domain.shape) for k in self._axes
        ]
        slopes = rec.stack([x / self._along(self._gaps[k], k) for k, x in enumerate(steps)])
        return slopes.reshape(len(steps), -1) * np.eye(len(steps))[:, :, None]

    def loads(self, values: Array) -> Array:
        """Return the stiffness matrix of −Δ, with no boundary flux, times (nodes,) values."""
        steps = values - values[self._neighbours]
        if self.inside is not None:
            steps = steps * (self.inside & self.inside[self._neighbours])
        conductances = [
            (self._areas(k) / self._along(np.roll(self._gaps[k], by), k)).ravel()
            for k in self._axes
            for by in (1, 0)
        ]
        return np.asarray(np.sum(steps * conductances, 0))

    def solve(self, problem: Coefficients, name: str, fields: Wire | None) -> Wire:
        """Assemble the finite-volume equations of the problem, and return their solution.

        A node on a wall has half a cell, and a cell centre beside a wall has a whole one. The
        weight `OUTER_WIDTH` learns which, and scales those cells' volumes and faces.
        """
        shape, bands, ends = self.domain.shape, [], _total(self._ends)
        widening = rec.weight(OUTER_WIDTH, np.zeros(1))
        for k in self._axes:
            linked = (np.arange(shape[k]) < shape[k] - 1) | self.domain.periodic[k]
            area = self._areas(k) * self._along(linked, k)
            area = area * rec.exp(widening * (ends - self._ends[k]))
            diffusion = problem.diffusion[k]
            if problem.tensor is not None:
                diffusion = diffusion * problem.tensor[k, k, k]
            conducted = diffusion.reshape(*shape) * (area / self._along(self._gaps[k], k))
            carried: Any = 0.0
            if problem.velocity is not None:
                carried = problem.velocity[k, k].reshape(*shape) * (area / 2)
            if (factors := problem.upwinding) is not None:
                fading = rec.sqrt(rec.square(conducted) + rec.square(carried) + 1e-30) - conducted
                conducted = conducted + factors[0] * abs(carried) + factors[1] * fading
            bands += [rec.roll(-conducted - carried, 1, k), carried - conducted]
        volumes = self.weights * rec.exp(widening * ends.ravel())
        faces = rec.exp(widening * np.maximum(ends.ravel() - 1, 0))
        diagonal, side = problem.robin * faces, problem.source * volumes + problem.inflow * faces
        if problem.reaction is not None:
            diagonal = diagonal + problem.reaction * volumes
        if self.tolerance is None:
            return self._factorised(
                problem, rec.stack(bands).reshape(len(bands), -1), diagonal, side
            )
        matrix, side = rec.stack([diagonal.reshape(*shape), *bands]), side.reshape(*shape)
        scales, vectors = rec.detach(self._scales(problem)), [x[1] for x in self._modes]
        return rec.grid_solve(matrix, side, scales, vectors, self.tolerance, self.steps).reshape(-1)

    def _factorised(self, problem: Coefficients, bands: Wire, diagonal: Wire, side: Wire) -> Wire:
        """Solve by sparse LU. A masked node takes the mean of its neighbours, which ignore it."""
        own, near, shape = np.arange(len(self.weights)), self._neighbours, self.domain.shape
        if self.inside is not None:
            bands = bands * (self.inside & self.inside[near]) - 1.0 * ~self.inside
            near = np.where(self.inside & ~self.inside[near], own, near)
        entries: list[Any] = [(diagonal, own, own), (bands, own, near), (-bands, own, own)]
        if problem.tensor is not None:  # ∫ a Kᵢⱼ ∂ᵢφ ∂ⱼw, by centred differences at the nodes
            tensor = (problem.tensor * problem.diffusion).mean(2) * self.weights
            ends = near.reshape(-1, 2, len(own))
            gaps = [np.broadcast_to(self._along(x, k), shape) for k, x in enumerate(self._gaps)]
            spans = np.array(
                [
                    (x.flat[a] * (a != own) + x.ravel() * (b != own))
                    for x, (a, b) in zip(gaps, ends, strict=True)
                ]
            )
            slopes = np.array([[-1], [1]]) / np.where(spans > 0, spans, np.inf)[:, None]
            for i, j in itertools.permutations(self._axes, 2):
                values = tensor[i, j] * (slopes[i, :, None] * slopes[j])
                entries.append((values, ends[i, :, None], ends[j]))
        values = rec.concatenate([x[0].reshape(-1) for x in entries])
        rows, columns = (
            np.hstack([np.broadcast_to(x[k], x[0].shape).ravel() for x in entries]) for k in (1, 2)
        )
        return rec.solve(values, rows, columns, side)

    @cached_property
    def _neighbours(self) -> Array:
        """The (2d, nodes) nodes before and after each along each axis, or itself at an end."""
        numbers = np.arange(len(self.weights)).reshape(self.domain.shape)
        found = (
            numbers.take(np.arange(n) + by, k, mode="wrap" if self.domain.periodic[k] else "clip")
            for k, n in enumerate(self.domain.shape)
            for by in (-1, 1)
        )
        return np.array([x.ravel() for x in found])

    @cached_property
    def _ends(self) -> list[Array]:
        """For each axis, 1 at its first and last nodes unless it is periodic, and 0 elsewhere."""
        pairs = enumerate(zip(self.domain.shape, self.domain.periodic, strict=True))
        return [
            self._along(np.isin(np.arange(n), [] if wraps else [0, n - 1]) * 1.0, k)
            for k, (n, wraps) in pairs
        ]

    def _areas(self, axis: int) -> Array:
        """The area of each node's faces across an axis."""
        widths = self._along(self._widths[axis], axis)
        return np.asarray(self.weights.reshape(self.domain.shape) / widths)

    def _scales(self, problem: Coefficients) -> Wire:
        """Scale the Laplacian to fit a (Concus and Golub 1973), β and the mean r."""
        shape, logs = self.domain.shape, rec.log(problem.diffusion).mean(0)
        blurred = logs.reshape(*shape)
        for k, gaps in enumerate(self._gaps):
            x = np.cumsum(gaps) - gaps
            blur = np.exp(-0.5 * ((x[:, None] - x) / BLUR) ** 2)
            blurred = rec.along(blur / blur.sum(1, keepdims=True), blurred, k)
        blurred = blurred.reshape(-1)
        rough, whole = (x.max() - x.min() for x in (logs - blurred, logs))
        trust = rec.clip((JUMPY - rough / (whole + 1e-9)) / (JUMPY - SMOOTH), 0.0, 1.0)
        inverse = rec.exp(-0.5 * (trust * blurred + (1 - trust) * blurred.mean()))
        inner = (
            _total(self._along(2 / x**2, k) for k, x in enumerate(self._gaps)).ravel()
            * self.weights
        )
        rows = (inner + self.robin @ self.parts) / (inner + problem.robin * rec.square(inverse))
        eigenvalues = _total(self._along(x[0], k) for k, x in enumerate(self._modes)).ravel()
        eigenvalues = eigenvalues + LEAST_EIGENVALUE + 0 * inverse[:1]
        if problem.reaction is not None:
            eigenvalues += rec.relu((problem.reaction * rec.square(inverse)).mean())
        return rec.stack([inverse * rows, 1 / eigenvalues, inverse]).reshape(3, *shape)

    @cached_property
    def _modes(self) -> list[tuple[Array, Array]]:
        """The eigenpairs of −d²/dx² on each axis, under the domain's conditions."""
        found, robin = [], iter(self.robin)
        for gaps, widths, wraps in zip(self._gaps, self._widths, self.domain.periodic, strict=True):
            eye, edges = np.eye(len(gaps)), slice(None if wraps else -1)
            steps = ((np.roll(eye, 1, 1) - eye) / np.sqrt(gaps)[:, None])[edges]
            matrix = steps.T @ steps
            matrix[[0, -1], [0, -1]] += 0 if wraps else [next(robin), next(robin)]
            values, vectors = np.linalg.eigh(matrix / np.sqrt(np.outer(widths, widths)))
            found.append((values, vectors / np.sqrt(widths)[:, None]))
        return found

    @cached_property
    def _gaps(self) -> list[Array]:
        """The length of each node's edge. The last node's, if it has none, is its neighbour's."""
        ends = (
            x.nodes[0] + x.length if x.periodic else 2 * x.nodes[-1] - x.nodes[-2]
            for x in self.domain.lines
        )
        return [
            np.diff(x.nodes, append=end) / self.length
            for x, end in zip(self.domain.lines, ends, strict=True)
        ]

    @cached_property
    def _widths(self) -> list[Array]:
        return [self.domain.over([k]).weights / self.length for k in self._axes]

    @property
    def _axes(self) -> range:
        return range(self.domain.dimension)

    def _along(self, values: Array, axis: int) -> Any:
        return values.reshape([-1 if k == axis else 1 for k in self._axes])

    def _moved(self, fields: Wire, axis: int, by: int) -> Wire:
        """The (k, nodes) fields so many nodes on along an axis. They stay level past an end."""
        x, lead = fields.reshape(-1, *self.domain.shape), (slice(None),) * (axis + 1)
        if self.domain.periodic[axis]:
            return rec.roll(x, -by, axis + 1).reshape(*fields.shape)
        if by > 0:
            pieces = [x[(*lead, slice(by, None))], *[x[(*lead, slice(-1, None))]] * by]
        else:
            pieces = [*[x[(*lead, slice(1))]] * -by, x[(*lead, slice(by))]]
        return rec.concatenate(pieces, axis + 1).reshape(*fields.shape)


def _total(terms: Any) -> Any:
    return reduce(operator.add, terms)
