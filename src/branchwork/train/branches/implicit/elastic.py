"""The form of linear elasticity on a mesh: d coupled channels, read out through their gradients.

The elements are linear or quadratic. A quadratic element has A = k (k + 1) / 2 functions: the hats
λᵢ of its k corners, and a bubble 4 λᵢ λⱼ for each edge. Stresses are taken at k Gauss points.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire, wire
from branchwork.numerics.arrays import Array
from branchwork.train.branches.implicit.descent import MOST_RIGIDITY, Weights
from branchwork.train.branches.implicit.equation import QUADRATIC, LearnedEquation, linear
from branchwork.train.branches.implicit.mesh import TINY, MeshScheme

EDGE_GEOMETRY = "pairs", "cell_pairs", "pair_areas"


def load_cases(parts: int, dimension: int) -> Iterator[tuple[Weights, str, Array]]:
    """Yield starts: the weights that clamp one part, and the name and the value of a unit load."""
    names = ["pressure/one", *(f"displacement {k}/boundary/one" for k in range(dimension))]
    units = np.eye(parts)[:, :, None]
    for held, unit in enumerate(units):
        clamp = {f"displacement {k}/rigidity": MOST_RIGIDITY * unit for k in range(dimension)}
        yield from ((clamp, *x) for x in itertools.product(names, np.delete(units, held, 0)))
        yield from ((clamp, "body force/one", x) for x in np.eye(dimension)[:, :, None])


@dataclass(frozen=True, eq=False)
class ElasticBody:
    """The problem −∇·σ = f of one sample, where σ = μ (∇u + ∇uᵀ) + λ (∇·u) I."""

    equation: LearnedEquation
    scheme: MeshScheme

    def outputs(self, norms: Sequence[bool], units: Array) -> Wire:
        """Return the (nodes, channels) outputs.

        A channel in `norms` is a norm of the stress, as von Mises's is. Any other is linear in the
        stress and in u, which it takes in its own `units`.
        """
        count, found = self.scheme.domain.dimension, []
        own = rec.gather(self._displacements(), self._unknowns, -1)
        moved = self.scheme.averaged(own[:, : count + 1])
        slopes = (own[:, None, :, None] * self._slopes).sum(2)
        pressure = self._lame * (slopes * np.eye(count)[:, :, None, None]).sum(0).sum(0)
        lower = zip(*np.tril_indices(count), strict=True)
        stress = [slopes[i, j] + slopes[j, i] + pressure * float(i == j) for i, j in lower]
        for k, norm in enumerate(norms):
            name, first = f"readout {k}", np.eye(count)[k % count] * (not norm)
            measure = partial(_measured, name, norm)
            recovered = self._recovered(name, rec.stack(stress) * self._shear, measure)
            found.append(recovered + rec.weight(f"{name}/displacement", first) @ moved * units[k])
        return rec.stack(found, 1)

    def _recovered(self, name: str, stress: Wire, measure: Callable[[Wire], Wire]) -> Wire:
        """Carry a measure of the (components, points, cells) stress to the nodes.

        It is the L2 projection, blended as the data asks with the other recoveries in common use.
        """
        scheme, points = self.scheme, self._points
        count = len(points)
        stress = rec.broadcast_to(stress, (stress.shape[0], count, *scheme.volumes.shape))
        moments = scheme.assembled((points @ measure(stress)[0] * (scheme.volumes / count))[None])
        mass = wire(scheme.volumes)[:, None, None] * (1 + np.eye(count)) / (count * (count + 1))
        projected = scheme.domain.solve(mass[None], 0 * wire(scheme.weights)[None], moments)
        corners = rec.along(np.linalg.inv(points), stress, 1)
        others = [
            moments / wire(scheme.weights + TINY),
            scheme.averaged(measure(corners)),
            measure(scheme.averaged(corners)),
        ]
        return (projected + linear(name, {"recovery": rec.concatenate(others) - projected}, 1))[0]

    def _displacements(self) -> Wire:
        """The (d, unknowns) coefficients of the displacement."""
        scheme, equation, count = self.scheme, self.equation, self.scheme.domain.dimension
        additive = {"one": equation.ones, "inputs": equation.inputs.plain}
        sides = [self._boundary(f"displacement {k}", additive) for k in range(count)]
        robin, load = (rec.stack(x) for x in zip(*sides, strict=True))
        force = scheme.on_sites(linear("body force", additive, count))
        shares = force * self._values.mean(1)[:, None] + self._pressed(additive)
        shares = rec.concatenate([shares * scheme.volumes, (0 * shares[0] + scheme.real)[None]])
        totals = rec.segment_sum(shares.transpose(1, 2, 0), self._unknowns, robin.shape[1])
        padding = rec.relu(1 - 2 * totals[:, count:])

        weighted = self._slopes * (scheme.volumes / self._slopes.shape[2])
        pairs = rec.einsum("iaqc,jbqc->aibjc", weighted, self._slopes)  # ∫ ∂ᵢφₐ ∂ⱼφᵦ
        eye = np.eye(count)[:, None, :, None]
        laplace = (pairs * eye).sum(3).sum(1)[:, None, :, None] * eye
        local = (laplace + pairs.transpose(0, 3, 2, 1, 4) + self._lame * pairs) * self._shear
        return rec.element_solve(
            local.transpose(4, 0, 1, 2, 3),
            self._unknowns.transpose(),
            robin.transpose() + padding,
            load.transpose() + totals[:, :count],
        ).transpose()

    def _boundary(self, name: str, additive: dict[str, Any]) -> tuple[Wire, Wire]:
        """The springs and the loads of one component, at the unknowns."""
        domain, (springs, loads) = self.scheme.domain, self.equation.conditions(name, additive, {})
        nodal = (springs * self.scheme.parts).sum(0), (loads * self.scheme.parts).sum(0)
        if QUADRATIC not in self.equation.form:
            return nodal
        ends, count = wire(domain.pairs[0].transpose()), domain.dimension
        areas = domain.pair_areas[0] * (4 / (count * (count + 1)) / domain.length ** (count - 1))
        springs, loads = (
            rec.gather(x * self.equation.ones, ends, -1).mean(1) for x in (springs, loads)
        )
        # A held edge stays straight, so its bubble takes a traction but no given displacement.
        edges = (springs * areas).sum(0), (loads / (1 + springs) * areas).sum(0)
        is_node = rec.relu(1.0 - (ends[1] - ends[0]))
        robin, load = (rec.gather(x, ends[0]) * is_node for x in nodal)
        return robin + edges[0], load + edges[1]

    def _pressed(self, additive: dict[str, Any]) -> Wire:
        """The (d, A, cells) loads of a pressure on each part, per unit of a cell's volume.

        The facet opposite corner j has the inward normal d V ∇λⱼ, as long as the facet is large.
        """
        scheme, count = self.scheme, self.scheme.domain.dimension
        corners = scheme.corners(scheme.parts / wire(scheme.parts + TINY))
        on_part = rec.relu(corners.sum(1)[:, None] - corners - (count - 1))
        pressures = scheme.on_sites(linear("pressure", additive, scheme.parts.shape[0]))
        shares = 1 - np.eye(count + 1)
        i, j = np.triu_indices(count + 1, 1)
        shares = np.r_[shares, shares[i] * shares[j] * 4 / (count + 1)][: len(self._values)]
        return rec.along(shares, (on_part * pressures).sum(0) * scheme.hats, 1)

    @cached_property
    def _shear(self) -> Any:
        """μ in each cell."""
        return rec.exp(linear("modulus", self._material, 1)[0, 0]) if self._material else 1.0

    @cached_property
    def _lame(self) -> Wire:
        """λ / μ in each cell."""
        one = self.scheme.on_sites(self.equation.ones)
        return rec.exp(linear("lame", {"one": one, **self._material}, 1)[0, 0])

    @cached_property
    def _material(self) -> dict[str, Any]:
        inputs = self.equation.inputs
        if inputs.logs is None:
            return {}
        return {"inputs": self.scheme.on_sites(inputs.logs), "variation": self.equation.variation}

    @cached_property
    def _unknowns(self) -> Wire:
        """The (A, cells) numbers of each cell's functions."""
        domain, quadratic = self.scheme.domain, QUADRATIC in self.equation.form
        return wire((domain.cell_pairs if quadratic else domain.cells)[0].transpose())

    @cached_property
    def _points(self) -> Array:
        """The symmetric (k, k) barycentric coordinates of points that integrate quadratics."""
        count = self.scheme.domain.dimension + 1
        own = (count + 1) ** -0.5
        return own * np.eye(count) + (1 - own) / count

    @cached_property
    def _values(self) -> Array:
        """The (A, points) values of a cell's functions."""
        hats, (i, j) = self._points, np.triu_indices(len(self._points), 1)
        return np.r_[hats, 4 * hats[i] * hats[j]] if QUADRATIC in self.equation.form else hats

    @cached_property
    def _slopes(self) -> Wire:
        """The (d, A, points, cells) gradients of the functions. Linear elements need one point."""
        if QUADRATIC not in self.equation.form:
            return wire(self.scheme.hats)[:, :, None]
        hats, (i, j) = self._points, np.triu_indices(len(self._points), 1)
        eye = np.eye(len(hats))[:, :, None] + 0 * hats
        table = np.r_[eye, 4 * (eye[i] * hats[j, None] + eye[j] * hats[i, None])]  # ∂φₐ / ∂λₖ
        return rec.einsum("akq,dkc->daqc", table, self.scheme.hats)


def _measured(name: str, norm: bool, stress: Wire) -> Wire:
    """Return a learned norm or sum of the components of the stress, as (1, ...)."""
    if not norm:
        return linear(name, {"stress": stress}, 1)
    mixed = rec.weight(f"{name}/norm", np.eye(stress.shape[0]) / 2) @ stress
    return rec.sqrt(rec.square(mixed).sum(0) + 1e-12)[None]
