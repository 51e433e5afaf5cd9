"""Trunks with one function for each node or point, whose coefficient is the value there.

All are local in the sense of `trunk.Trunk`. The nodes of an axis come as a `Line`, and reach both
ends unless the axis is periodic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire, node, wire
from branchwork.circuits.network import Network
from branchwork.model.trunks.trunk import Trunk
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along, lagrange_nodes

if TYPE_CHECKING:
    from branchwork.numerics.patches import Patches

AT_CENTRE = 1e-11  # of the domain: a point this near a scattered centre lies on it


def hats(lines: Sequence[Line]) -> Network:
    """Return exact ReLU hats: in 2D on squares cut along their rising diagonal, and so in any d."""
    corners = np.indices([2] * len(lines)).reshape(len(lines), -1).T

    def lookup(point: Wire) -> tuple[Wire, Wire]:
        parts, nodes = zip(*(_cell(line, point[k], 1) for k, line in enumerate(lines)), strict=True)
        z = rec.stack([part for part, _ in parts]) - corners.astype(float)
        return rec.relu(1 - rec.relu(z.max()) - rec.relu(-z.min())), _flat_indices(lines, nodes)

    def circuit(point: Wire) -> Wire:
        return _hinged_hats(lines[0], point) if len(lines) == 1 else _simplex_hats(lines, point)

    return Network(rec.trace(lookup, [len(lines)]), rec.trace(circuit, [len(lines)]))


def piecewise(lines: Sequence[Line], degree: int = 3) -> Network:
    """Return the products of Lagrange polynomials through each axis's degree + 1 nearest nodes.

    Degree 1 gives multilinear hats. These trunks are not ReLU networks.
    """

    def lookup(point: Wire) -> tuple[Wire, Wire]:
        values, nodes = [], []
        for k, line in enumerate(lines):
            order = degree if line.periodic else min(degree, len(line.nodes) - 1)
            (part, cell), near = _cell(line, point[k], order)
            table = wire(_lagrange_table(line, order))[cell]
            values.append(reduce(lambda v, j: v * part + table[j], range(1, order + 1), table[0]))
            nodes.append(near)
        products = reduce(lambda a, b: (a[:, None] * b).reshape(-1), values)
        return products, _flat_indices(lines, nodes)

    return Network(rec.trace(lookup, [len(lines)]))


def scattered(patches: Patches) -> Network:
    """Return the trunk with one cardinal function for each centre of `patches`.

    At a centre the values are set to exactly 1 and 0, since close centres would otherwise cost
    digits. The slopes there stay those of the interpolant.
    """

    def lookup(point: Wire) -> tuple[Wire, Wire]:
        x = (point - patches.low) / patches.sides
        lifted, cell = rec.concatenate([x, np.ones(1)]), wire(np.zeros(1, np.int32))[0]
        for planes in patches.cuts:
            side = rec.locate((wire(planes)[cell] * lifted).sum(), np.array([-1.0, 0.0, 1.0]))
            cell = cell + cell + side
        near, radius = wire(patches.stencils)[cell], wire(patches.radii)[cell]
        squares = rec.square(wire(patches.centres)[near] - x).sum()
        local = squares / rec.square(radius) + 1e-30
        plane = (x - wire(patches.origins)[cell]) / radius
        radial = rec.concatenate([local * rec.sqrt(local), np.ones(1), plane])
        vectors = wire(patches.vectors)[cell]
        values = (vectors @ (radial @ vectors / wire(patches.eigenvalues)[cell]))[: near.size]
        hits = rec.clip(2 - squares / AT_CENTRE**2, 0, 1)
        return values + rec.detach(hits / rec.maximum(hits.sum(), 1) - hits.max() * values), near

    return Network(rec.trace(lookup, patches.centres.shape[1:]))


def mesh_hats(dimension: int) -> Network:
    """Return the hats of any mesh of simplices, at a point that `Simplices.locate` has located."""
    return Network(rec.trace(lambda x: (x[0], node("integer", x[1])), (2, dimension + 1)))


def combined(nodal: Network, modes: Array) -> Network:
    """Return the trunk whose p functions have the values (nodes, p) at a nodal trunk's nodes."""

    def trunk(point: Wire) -> Wire:
        values, indices = rec.call(nodal.graph, point)
        return values @ wire(modes)[indices]

    return Network(rec.trace(trunk, nodal.graph.inputs[0].shape))


def interpolated(patches: Patches, values: Array, points: Array) -> Array:
    """Carry (n, q, c) values at the points of `patches` to (count, d) others, as (n, count, c)."""
    matrix = Trunk(scattered(patches), len(patches.centres)).matrix(points)
    return along(matrix, patches.merged(values, 1), 1)


def _cell(line: Line, x: Wire, degree: int) -> tuple[tuple[Wire, Wire], Wire]:
    """How far x lies into its cell and which cell that is, and the numbers of the nearest nodes."""
    knots = line.extended(1)[0]
    cell = rec.locate(x, knots)
    part = (x - wire(knots)[cell]) / wire(np.diff(knots))[cell]
    return (part, cell), wire(lagrange_nodes(line, degree)[1])[cell]


def _lagrange_table(line: Line, degree: int) -> Array:
    """Return the polynomials' coefficients as (cell, falling power of the place, nearest node)."""
    knots = line.extended(1)[0]
    places = (lagrange_nodes(line, degree)[0] - knots[:-1, None]) / np.diff(knots)[:, None]
    return np.linalg.inv(places[..., None] ** np.arange(degree, -1, -1))


def _flat_indices(lines: Sequence[Line], nodes: Sequence[Wire]) -> Wire:
    flat = nodes[0]
    for line, near in zip(lines[1:], nodes[1:], strict=True):
        flat = (flat[:, None] * len(line.nodes) + near).reshape(-1)
    return flat


def _folding(line: Line) -> sparse.csr_array:
    """Adds the hats of a periodic node's images."""
    numbers = line.extended(1)[1]
    return sparse.csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers)))))


def _hinged_hats(line: Line, point: Wire) -> Wire:
    """One layer: a hat is the second difference of the hinges ρ(y − knot) around it."""
    knots = line.extended(1)[0]
    knots = np.r_[2 * knots[0] - knots[1], knots, 2 * knots[-1] - knots[-2]]
    slopes, count = 1 / np.diff(knots), len(knots) - 2
    bands = [slopes[:-1], -slopes[:-1] - slopes[1:], slopes[1:]]
    differences = sparse.diags_array(bands, offsets=[0, 1, 2], shape=(count, count + 2))
    return rec.along(_folding(line) @ differences, rec.relu(point - knots))


def _simplex_hats(lines: Sequence[Line], point: Wire) -> Wire:
    """ρ(1 − max(0, z) + min(0, z)), with z the point's distance from the node in cells."""
    above, below = [], []
    for k, line in enumerate(lines):
        knots = line.extended(1)[0]
        steps = np.arange(len(knots), dtype=float)
        z = (rec.polyline(point[k], knots, steps) - steps).reshape(-1, *[1] * (len(lines) - 1 - k))
        above.append(rec.relu(z))
        below.append(rec.relu(-z))
    values = rec.relu(1 - reduce(rec.maximum, above) - reduce(rec.maximum, below))
    for k, line in enumerate(lines):
        values = rec.along(_folding(line), values, k) if line.periodic else values
    return values.reshape(math.prod(len(line.nodes) for line in lines))
