"""Finite volumes on a tensor grid. Site (k, i) is the edge from node i to the next along axis k."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array
from branchwork.train.branches.implicit.scheme import Coefficients
from branchwork.train.domain import GridDomain

BLUR = 0.03  # of the domain. The preconditioner follows log a on longer scales, but not its jumps.
LEAST_EIGENVALUE = 1.0  # is added to the preconditioner's, which may hold 0. The next is near π².


@dataclass(frozen=True, eq=False)
class GridScheme:
    """The `Scheme` of a grid, whose solves end at a relative error of about `tolerance`."""

    domain: GridDomain
    tolerance: float

    @cached_property
    def length(self) -> float:
        """The unit of length, which is the longest side."""
        return max(line.length for line in self.domain.lines)

    @cached_property
    def weights(self) -> Array:
        return self.domain.weights / self.length**self.domain.dimension

    @cached_property
    def parts(self) -> Array:
        parts = np.array([x.weights for x in self.domain.boundaries.values()])
        return parts.reshape(-1, len(self.weights)) / self.length ** (self.domain.dimension - 1)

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

    def solve(self, problem: Coefficients, name: str, fields: Wire | None) -> Wire:
        shape, bands = self.domain.shape, []
        for k in self._axes:
            gaps, widths = self._gaps[k], self._widths[k]
            linked = (np.arange(shape[k]) < shape[k] - 1) | self.domain.periodic[k]
            area = self.weights.reshape(shape) * self._along(linked / widths, k)
            conducted = problem.diffusion[k].reshape(*shape) * (area / self._along(gaps, k))
            carried: Any = 0.0
            if problem.velocity is not None:
                carried = problem.velocity[k, k].reshape(*shape) * (area / 2)
            bands += [rec.roll(-conducted - carried, 1, k), carried - conducted]
        diagonal = problem.robin
        if problem.reaction is not None:
            diagonal = diagonal + problem.reaction * self.weights
        matrix, side = rec.stack([diagonal.reshape(*shape), *bands]), problem.load.reshape(*shape)
        scales, vectors = rec.detach(self._scales(problem)), [x[1] for x in self._modes]
        return rec.grid_solve(matrix, side, scales, vectors, self.tolerance).reshape(-1)

    def _scales(self, problem: Coefficients) -> Wire:
        """Scale the Laplacian to fit a (Concus and Golub 1973), β and the mean r."""
        shape, logs = self.domain.shape, rec.log(problem.diffusion).mean(0)
        logs = logs.reshape(*shape)
        for k, gaps in enumerate(self._gaps):
            x = np.cumsum(gaps) - gaps
            blur = np.exp(-0.5 * ((x[:, None] - x) / BLUR) ** 2)
            logs = rec.along(blur / blur.sum(1, keepdims=True), logs, k)
        inverse = rec.exp(-0.5 * logs).reshape(-1)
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
