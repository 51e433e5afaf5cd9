"""Linear finite elements on simplices, with a defect correction towards quadratic ones.

The sites are the cells. A field on them is (..., 1, cells), or (..., k, cells) if it differs
between the k corners.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire, wire
from branchwork.numerics.arrays import Array
from branchwork.train.branches.implicit.equation import linear
from branchwork.train.branches.implicit.scheme import Coefficients
from branchwork.train.mesh_domain import MeshDomain

GEOMETRY = "cells", "volumes", "gradients", "part_weights"
RECOVERIES = 2  # passes that mend the mean of the cells' gradients, which is biased at a boundary
LEVEL = 1e-6  # A field of unit size with less variance in a cell is level there.
TINY = 1e-30  # keeps the padding from dividing by zero


@dataclass(frozen=True, eq=False)
class MeshScheme:
    """The `Scheme` of one mesh.

    Attributes:
        domain: The mesh.
        centre: The middle of a typical mesh.
        corrected: Whether each solve has a second step, for the defect correction.
        cellwise: Whether some input was given on the cells.
        centred: Whether the outputs were, so that the lowest node of each simplex is such a centre.
    """

    domain: MeshDomain
    centre: Array
    corrected: bool
    cellwise: bool
    centred: bool

    @cached_property
    def weights(self) -> Any:
        return self.domain.weights[0] / self.domain.length**self.domain.dimension

    @cached_property
    def parts(self) -> Any:
        return self.domain.part_weights[0] / self.domain.length ** (self.domain.dimension - 1)

    @cached_property
    def places(self) -> Any:
        return (self.domain.nodes[0] - self.centre).transpose() * (2 / self.domain.length)

    @cached_property
    def volumes(self) -> Any:
        """The (cells,) volumes."""
        return self.domain.volumes[0] / self.domain.length**self.domain.dimension

    @cached_property
    def hats(self) -> Any:
        """The (d, k, cells) gradients of the corners' hats."""
        return self.domain.gradients[0].transpose() * self.domain.length

    def corners(self, fields: Any) -> Wire:
        """Return the (..., k, cells) values of nodal fields at each cell's corners."""
        return rec.gather(fields, self._cells, -1)

    def assembled(self, shares: Any) -> Wire:
        """Add up (m, k, cells) shares at the nodes, as (m, nodes)."""
        shares = rec.broadcast_to(shares, (shares.shape[0], *self._cells.shape)).transpose(1, 2, 0)
        return rec.segment_sum(shares, self._cells, self.weights.shape[0]).transpose()

    def averaged(self, values: Wire) -> Wire:
        """Return the (m, nodes) means of (m, k, cells) values over the cells at each node."""
        return self.assembled(values * self.real) * self._shares

    def on_sites(self, fields: Wire) -> Wire:
        return self.corners(fields).mean(1)[:, None]

    def variation(self, fields: Wire | None) -> Wire | None:
        """Each field's variance in a cell, and by how much its mean there exceeds the corners'."""
        if fields is None:
            return None
        found = [rec.square(_centred(self.corners(fields))).mean(1)]
        if self.cellwise:
            found.append(self._own_excess(fields, found[0]))
        for k in range(fields.shape[0] * self.corrected):
            bulge = (self._offsets * _centred(self.quadratic_slopes(fields[k]))).sum(0).sum(0)
            found.append(bulge[None] / (-2 * (self._count + 1)))
        return rec.concatenate(found)[:, None]

    def _own_excess(self, fields: Wire, variances: Wire) -> Wire:
        """By how much each cell's own value exceeds the mean of its corners.

        Values on cells reach the branch as means at the nodes, which blur an interface. A corner
        that touches a level cell lies within one material, and has kept that material's value.
        """
        if self.centred:
            return rec.gather(fields, wire(self._cells).min(0), -1) - self.corners(fields).mean(1)
        purity = self.corners(self.averaged(1 / (variances[:, None] + LEVEL)))
        return (_centred(self.corners(fields)) * purity).sum(1) / (purity.sum(1) + TINY)

    def roughness(self, fields: Wire) -> Wire:
        """The consistent mass matrix over the lumped one, less 1, up to a factor."""
        shares = -_centred(self.corners(fields)) * self.volumes
        return self.assembled(shares) / wire(self.weights + TINY)

    def slopes(self, field: Wire) -> Wire:
        return self.quadratic_slopes(field) if self.corrected else self.linear_slopes(field)

    def quadratic_slopes(self, field: Wire) -> Wire:
        """Return the (d, k, cells) gradients, at the corners, of quadratics through nodal values.

        Their curvature comes from the gradient recovered at the nodes. If D is its departure from
        its mean in a cell, and X that of the position, the mean gradient gains −½ Σ (X·D) ∇hat.
        """
        slopes = flat = self.linear_slopes(field)
        for _ in range(RECOVERIES):
            bends = _centred(self.corners(self.averaged(slopes)))
            gain = ((self._offsets * bends).sum(0) * self.hats).sum(1)[:, None]
            slopes = flat - gain / 2 + bends
        return slopes

    def solve(self, problem: Coefficients, name: str, fields: Wire | None) -> Wire:
        hats, count, conductance = wire(self.hats), self._count, problem.diffusion * self.volumes
        fluxes = hats if problem.tensor is None else (problem.tensor * hats).sum(1)
        tests = fluxes * conductance  # What each corner's equation takes from a cell's gradient.
        load = problem.source * self.weights + problem.inflow
        if (velocity := problem.velocity) is not None:
            mean = velocity.mean(1)[:, None]
            tests = tests + (mean + (velocity - mean) / (count + 1)) * (self.volumes / count)
            if problem.upwinding is not None:
                leaning = self._leaning(mean, problem.diffusion, problem.upwinding)
                tests = tests + leaning * mean
                load = load + self.assembled(leaning * self.on_sites(problem.source[None]))[0]
        local = (tests[:, :, None] * hats[:, None]).sum(0).transpose(2, 0, 1)[None]
        diagonal = problem.robin
        if problem.reaction is not None:
            diagonal = diagonal + problem.reaction * self.weights
        first = self.domain.solve(local, diagonal[None], load[None])[0]
        if not self.corrected:
            return first

        # What the equations lack if the solution is quadratic. The data sets each term's factor.
        slopes = self.quadratic_slopes(first)
        bends, gain = _centred(slopes), slopes.mean(1)[:, None] - self.linear_slopes(first)
        defects = {"bubble": (tests * gain).sum(0)[None]}
        defects["boundary bubble"] = defects["bubble"] * self.outer
        if velocity is not None:
            defects["carried"] = (bends * mean).sum(0)[None] * (
                self.volumes / (count * (count + 1))
            )
        if problem.reaction is not None:
            defects["mass"] = (
                -_centred(self.corners((problem.reaction * first)[None])) * self.volumes
            )
        if fields is not None:
            covariance = (_centred(self.corners(fields))[:, None] * bends).mean(2) / (count + 1)
            defects["covariance"] = (covariance[:, :, None] * hats).sum(1) * conductance
        load = load - self.assembled(linear(f"{name}/defect", defects, 1))[0]
        return self.domain.solve(local, diagonal[None], load[None])[0]

    def _leaning(self, velocity: Wire, diffusion: Wire, factors: Wire) -> Wire:
        """The (k, cells) integrals of τ v·∇hat, which lean the test functions upstream (SUPG).

        Full upwinding has 1/τ = 2|v|/h, which is Σ |v·∇hat|. The fading kind counts 12 a/h² too.
        """
        along = (velocity * self.hats).sum(0)
        advective = rec.square(abs(along).sum(0)) + 1.0
        diffusive = rec.square(3 * diffusion[0] * rec.square(self.hats).sum(0).sum(0))
        time = factors[0] / rec.sqrt(advective) + factors[1] / rec.sqrt(advective + diffusive)
        return along * (time * self.volumes)

    def linear_slopes(self, field: Wire) -> Wire:
        """Return the (d, 1, cells) gradients of the linear interpolant."""
        return (self.corners(field) * self.hats).sum(1)[:, None]

    @property
    def _count(self) -> int:
        return self.domain.dimension + 1

    @cached_property
    def _cells(self) -> Any:
        return self.domain.cells[0].transpose()

    @cached_property
    def _offsets(self) -> Wire:
        return _centred(self.corners(self.places)) / 2

    @cached_property
    def real(self) -> Wire:
        """1 for a cell, and 0 for padding."""
        return self.volumes / wire(self.volumes + TINY)

    @cached_property
    def _shares(self) -> Wire:
        """1 over the number of cells at each node."""
        return 1 / rec.maximum(self.assembled(self.real[None, None]), 1.0)

    @cached_property
    def outer(self) -> Wire:
        """The share of each cell's corners that lie on the boundary."""
        outer = wire(self.parts.sum(0))
        return self.corners(outer / (outer + TINY)).mean(0)


def _centred(corners: Wire) -> Wire:
    """Subtract each cell's mean from (..., k, cells) values."""
    return corners - corners.mean(-2)[..., None, :]
