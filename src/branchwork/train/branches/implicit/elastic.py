"""The form of linear elasticity on a mesh: d coupled channels, read out through their gradients."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire, wire
from branchwork.train.branches.implicit.descent import MOST_RIGIDITY, Weights
from branchwork.train.branches.implicit.equation import LearnedEquation, linear
from branchwork.train.branches.implicit.mesh import TINY, MeshScheme

PASSES = 3  # of the series that inverts the mass matrix, whose terms the data weighs


def outputs(equation: LearnedEquation, scheme: MeshScheme, positive: Sequence[bool]) -> Wire:
    """Return (nodes, channels) outputs of the displacements u that solve −∇·σ(u) = f.

    A `positive` channel is a norm of the stress, as von Mises's is. Any other is linear in the
    stress and in u. Values at the cells' corners reach the nodes by L2 projection.
    """
    moved, stress = _solved(equation, scheme)
    count, found = scheme.domain.dimension, []
    stress = rec.stack([stress[i, j] for i in range(count) for j in range(i + 1)])
    for k, norm in enumerate(positive):
        name = f"readout {k}"
        if norm:
            mixed = rec.weight(f"{name}/norm", np.eye(stress.shape[0]) / 2) @ stress
            corners, direct = rec.sqrt(rec.square(mixed).sum(0) + 1e-12)[None], 0 * moved[0]
        else:
            corners = linear(name, {"stress": stress}, 1)
            direct = rec.weight(f"{name}/displacement", np.eye(count)[k % count]) @ moved
        shares = (corners + (count + 1) * corners.mean(1)[:, None]) * scheme.volumes
        series = [
            scheme.assembled(shares) / wire((count + 1) * (count + 2) * scheme.weights + TINY)
        ]
        for _ in range(PASSES * scheme.corrected):
            series.append(scheme.roughness(series[-1]) / (count + 2) / (count + 1))
        values = series[0]
        if scheme.corrected:
            outer = wire(scheme.parts) / wire(scheme.parts + TINY)
            outer = rec.concatenate(
                [outer, rec.relu(outer.sum(0) - 1)[None]]
            )  # Corners are singular.
            terms = {
                "mass": rec.concatenate(series[1:]),
                "outer": outer * values,
                "bent": outer * series[1],
            }
            values = values + linear(name, terms, 1)
        found.append(values[0] + direct)
    return rec.stack(found, 1)


def load_cases(parts: int, dimension: int) -> Iterator[tuple[Weights, str, int]]:
    """Yield starts: the weights that clamp one part, and the name and the part of a load to add."""
    loads = ["pressure/one", *(f"displacement {k}/boundary/one" for k in range(dimension))]
    for held, load, loaded in itertools.product(range(parts), loads, range(parts)):
        rigidity = MOST_RIGIDITY * np.eye(parts)[held][:, None]
        if held != loaded:
            yield {f"displacement {k}/rigidity": rigidity for k in range(dimension)}, load, loaded


def _solved(equation: LearnedEquation, scheme: MeshScheme) -> tuple[Wire, Wire]:
    """Return the (d, nodes) displacements and the (d, d, corners, cells) stress."""
    inputs, count, hats = equation.inputs, scheme.domain.dimension, wire(scheme.hats)
    additive, eye = {"one": equation.ones, "inputs": inputs.plain}, np.eye(count)
    shear = 1 + 0 * scheme.on_sites(equation.ones)[0]
    if inputs.logs is not None:
        shear = rec.exp(linear("modulus", {"inputs": scheme.on_sites(inputs.logs)}, 1)[0])
    lame = rec.exp(rec.weight("lame", np.zeros(1)))  # λ / μ

    def stress_of(slopes: Wire) -> Wire:
        """σ = μ (∇u + ∇uᵀ) + λ (∇·u) I, with the two axes of the tensors first."""
        identity = eye.reshape(count, count, *[1] * (slopes.ndim - 2))
        swapped = slopes.transpose(1, 0, *range(2, slopes.ndim))
        return (slopes + swapped + lame * (slopes * identity).sum(0).sum(0) * identity) * shear

    sides = [equation.boundary(f"displacement {k}", additive, {}) for k in range(count)]
    robin, load = (rec.stack(x) for x in zip(*sides, strict=True))
    shares = wire(scheme.parts) / wire(scheme.parts.sum(0) + TINY)
    pressure = (linear("pressure", additive, shares.shape[0]) * shares).sum(0)
    load = load + pressure * scheme.assembled(hats * scheme.volumes)  # That is ∫ n · hat.
    load = load + linear("body force", additive, count) * scheme.weights
    unit = stress_of(eye[:, None, :, None, None] * hats[None, :, None])  # of each hat and direction
    local = rec.einsum("ijmbc,jac->caibm", unit, hats * scheme.volumes)
    diagonal = (robin + (1 - scheme.domain.real[0])).transpose()

    def solve(forces: Wire) -> Wire:
        return rec.element_solve(
            local, scheme.domain.cells[0], diagonal, forces.transpose()
        ).transpose()

    moved = solve(load)
    if scheme.corrected:
        gains = rec.stack(
            [
                scheme.slopes(moved[k]).mean(1)[:, None] - scheme.linear_slopes(moved[k])
                for k in range(count)
            ]
        )
        defect = (stress_of(gains) * hats).sum(1) * scheme.volumes
        factor = linear("defect", {"bubble": rec.stack([scheme.real, scheme.outer])}, 1)
        moved = solve(load - scheme.assembled(defect * factor))
    return moved, stress_of(rec.stack([scheme.slopes(moved[k]) for k in range(count)]))
