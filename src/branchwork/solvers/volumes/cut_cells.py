"""The five-point scheme (seven-point in 3D), for masks and for jumps that no mesh line follows.

It is the Galerkin scheme of degree 1, with coefficients averaged over each cell, the diffusion
raised just enough to keep a flow from oscillating, and the cells that a mask cuts corrected.
"""

import itertools
from functools import cached_property, reduce
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.elements import SpectralMesh
from branchwork.problems import masks
from branchwork.problems.boundaries import Dirichlet
from branchwork.solvers.elements.galerkin import Galerkin, Terms
from branchwork.solvers.functions import ProblemBatch, Series

# The weight of what lies outside a mask with a Neumann or Robin edge.
VOID = 1e-7


class FivePoint(Galerkin):
    """This is the Galerkin form of degree 1, whose diffusion is quicker to apply by differences."""

    def linear(self, terms: Terms, u: Array) -> Array:
        if terms.flow or any(mesh.periodic for mesh in self.meshes):
            return super().linear(terms, u)
        total = (terms.reaction + terms.boundary) * u
        for k, mesh in zip(self.axes, self.meshes, strict=True):
            flux, diffusion = np.diff(u, axis=k), terms.diffusion[k]
            flux *= diffusion[_part(k, 0, None, 2)] + diffusion[_part(k, 1, None, 2)]
            flux *= (mesh.widths**-2).reshape(-1, *[1] * (-1 - k))
            total[_part(k, 1, None)] += flux
            total[_part(k, -1)] -= flux
        return total


class CutCells(FivePoint):
    """This is the five-point scheme, corrected in the cells that a mask or a jump cuts."""

    def __init__(self, batch: ProblemBatch, meshes: tuple[SpectralMesh, ...]) -> None:
        super().__init__(batch, meshes)
        cut = self.problem.sides.get("cut")
        self.pinned = isinstance(cut, Dirichlet)
        self.beta = None if cut is None or isinstance(cut, Dirichlet) else cut.beta

    @cached_property
    def weights(self) -> Array:
        weights = super().weights
        if self.beta is None:
            return weights
        x, y = (_half_cell_samples(mesh, 4) for mesh in self.meshes)
        return weights * masks.open_fraction(self.problem, x, y).clip(VOID)

    @cached_property
    def free(self) -> Array:
        return super().free & (self._inside | (not self.pinned))

    def sample(self, name: str, times: Array, side: str | None = None) -> Array:
        if side is not None or isinstance(self.batch[name], Series):
            return super().sample(name, times, side)
        return self._halves(self._subsamples(name, times))

    def finished(self, u: Array) -> Array:
        """Continue u linearly past a Dirichlet edge, so that the cut cells interpolate well."""
        if not self.pinned:
            return u
        total, shares = np.zeros_like(u), np.zeros(self.shape)
        for inner, outer, _, part in self._crossings:
            beyond = u[..., *outer] + (u[..., *outer] - u[..., *inner]) * (1 - part) / part
            np.add.at(total.T, outer[::-1], (part * beyond).T)
            np.add.at(shares, outer, part)
        known = self._inside | (shares > 0)
        u = np.where(shares > 0, total / shares.clip(1e-9), u)
        # A cell with one corner inside still lacks the opposite one.
        x, y = (mesh.index for mesh in self.meshes)
        for (near, far), (low, high) in itertools.product((x.T, x.T[::-1]), (y.T, y.T[::-1])):
            i, j = np.nonzero(self._inside[np.ix_(near, low)] & ~known[np.ix_(far, high)])
            sides = u[..., near[i], high[j]] + u[..., far[i], low[j]]
            u[..., far[i], high[j]] = sides - u[..., near[i], low[j]]
        return u

    def largest(self, u: Array) -> Array:
        return super().largest(u * self._inside)

    def _terms(self, times: Array, *_: str) -> Terms:
        terms, fine = super()._terms(times), self._subsamples("diffusion", times)
        for k, mesh in zip(self.axes, self.meshes, strict=True):
            # Along a link conductances add in series, and across it in parallel.
            series = self._halves(1 / _pooled(1 / fine, 4, k), but=k)
            share = self.weights if self.beta is None else self._apertures(k)
            if terms.flow and self.beta is not None:
                terms.flow[k] = self.assemble(share * self.sample(self.flows[k], times), but=k)
            diffusion = self.assemble(share * _twice(series, k), but=k)
            if terms.flow:
                widths = mesh.widths.repeat(2).reshape(-1, *[1] * (-1 - k))
                drift = np.abs(_links(terms.flow[k], k)) * widths / 2 + 1e-9 * diffusion + 1e-300
                diffusion = drift / np.tanh(drift / diffusion)
            if self.pinned:
                link, part = self._crossings[k][2:]
                stretch = np.ones(_pooled(diffusion[0, 0], 2, k).shape)
                stretch[link] = 1 / part
                diffusion = diffusion * _twice(stretch, k)
                if terms.flow and not self.conservative:
                    terms.flow[k] = terms.flow[k] * _twice(stretch, k)
            terms.diffusion[k] = diffusion
        if self.beta is None:
            return terms
        edge = self.beta * self.diffusion(times) * np.hypot(*self._normals)
        if self.conservative:
            for name, normal in zip(self.flows, self._normals, strict=False):
                edge = edge + self.sample(name, times) * normal
        return terms._replace(boundary=terms.boundary + self.assemble(edge))

    def _inflow(self, times: Array, *_: str) -> Any:
        if self.beta is None:
            return super()._inflow(times)
        edge = self.diffusion(times) * self.sample("cut", times) * np.hypot(*self._normals)
        return super()._inflow(times) + self.assemble(edge)

    def _held_values(self, times: Array, *_: str) -> Array:
        sides = super()._held_values(times)
        if not self.pinned or self.batch.is_zero("cut"):
            return sides * (self._inside[~self.free] | (not self.pinned))
        places = np.stack(np.meshgrid(*self._nodes, indexing="ij"))
        for k, (inner, outer, link, part) in enumerate(self._crossings):
            # A node outside holds the value at the edge, where its link is cut.
            reach = np.where(inner[k] == link[k], part, 1 - part) * self.meshes[k].widths[link[k]]
            places[k][outer] = self.meshes[k].edges[link[k]] + reach
        x, y = places[:, ~self.free]
        edge = [self.batch["cut"].at(x=x, y=y, t=np.full(len(x), time)) for time in times]
        return np.where(self._inside[~self.free], sides, np.stack(edge, axis=1))

    def _subsamples(self, name: str, times: Array) -> Array:
        pairs = zip(self.problem.space, self.meshes, strict=True)
        places = {axis.name: _half_cell_samples(mesh, 2).ravel() for axis, mesh in pairs}
        return self.batch[name].on(t=times, **places)

    def _halves(self, values: Array, but: int | None = None) -> Array:
        """The means of subsamples over each half of a cell, along every axis `but` one."""
        return reduce(lambda x, k: x if k == but else _pooled(x, 2, k), self.axes[::-1], values)

    @cached_property
    def _nodes(self) -> list[Array]:
        return [
            np.r_[mesh.local[0], mesh.edges[1:-1], mesh.local[-1]][: mesh.size]
            for mesh in self.meshes
        ]

    @cached_property
    def _inside(self) -> Array:
        if self.problem.mask is None:
            return np.ones(self.shape, bool)
        return self.problem.inside(*np.ix_(*self._nodes))

    @cached_property
    def _crossings(self) -> list[tuple[Any, Any, Any, Array]]:
        """The links that the mask cuts along each axis: inner and outer node, link, part kept."""
        crossings = []
        for k, mesh in enumerate(self.meshes):
            near, far = (self._inside.take(mesh.index[:, end], k) for end in (0, 1))
            link = np.nonzero(near != far)
            start = np.array([nodes[at] for nodes, at in zip(self._nodes, link, strict=True)])
            stride = np.outer(np.eye(2)[k], mesh.widths[link[k]])
            part = masks.crossing(self.problem, start, stride, 12)
            inner, outer = list(link), list(link)
            inner[k] = mesh.index[link[k], far[link].astype(int)]
            outer[k] = mesh.index[link[k], near[link].astype(int)]
            part = np.where(near[link], part, 1 - part).clip(1e-3)
            crossings.append((tuple(inner), tuple(outer), link, part))
        return crossings

    def _apertures(self, k: int) -> Array:
        """The weights of the links along an axis, by how much of the face halfway along is open.

        With these the flows through a cut cell's faces and through its edge balance exactly.
        """
        widths, across = self.meshes[k].weights[:, None], self.meshes[-3 - k].weights
        openings = np.maximum(self._openings[k][1::2], VOID * across)
        return np.moveaxis(widths * openings.repeat(2, axis=0), 0, k)

    @cached_property
    def _normals(self) -> list[Array]:
        """The outward normal times the length of the mask's edge, around each local node."""
        return [np.moveaxis(-np.diff(one, axis=0), 0, k) for k, one in enumerate(self._openings)]

    @cached_property
    def _openings(self) -> list[Array]:
        """For each axis, the open length of the faces across it, at the nodes and halfway."""
        openings = []
        for k, (mesh, other) in enumerate((self.meshes, self.meshes[::-1])):
            faces = _halved(mesh).clip(*mesh.local[[0, -1]])
            places = faces[:, None], _half_cell_samples(other, 16)
            shares = masks.open_fraction(self.problem, *places[:: 1 - 2 * k])
            openings.append(np.moveaxis(shares, k, 0) * other.weights)
        return openings


def _part(axis: int, *bounds: int | None) -> Any:
    """The index of a slice along an axis counted from the end."""
    return ..., slice(*bounds), *[slice(None)] * (-1 - axis)


def _halved(mesh: SpectralMesh) -> Array:
    """Return the edges of the cells together with their midpoints."""
    return np.interp(np.arange(mesh.index.size + 1) / 2, range(len(mesh.edges)), mesh.edges)


def _half_cell_samples(mesh: SpectralMesh, count: int) -> Array:
    """Return `count` evenly spread points in each half of each cell, as (halves, count)."""
    return masks.cell_samples(_halved(mesh), count)


def _pooled(values: Array, count: int, axis: int) -> Array:
    """The means of runs of `count` along an axis counted from the end, unless its length is 1."""
    if values.shape[axis] == 1:
        return values
    runs = (values[_part(axis, j, None, count)] for j in range(count))
    return sum(runs, np.zeros(())) / count


def _twice(values: Array, axis: int) -> Array:
    return values if values.shape[axis] == 1 else values.repeat(2, axis)


def _links(values: Array, axis: int) -> Array:
    """Local values replaced by their mean over each link."""
    return _twice(_pooled(values, 2, axis), axis)
