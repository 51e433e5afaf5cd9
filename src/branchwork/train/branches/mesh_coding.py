"""The way into and out of a branch that maps fields to fields in a mesh's own modes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire, wire
from branchwork.numerics.arrays import Array
from branchwork.train.branches import latent
from branchwork.train.mesh_domain import MeshDomain, MeshGeometry
from branchwork.train.prepare.components import Components
from branchwork.train.prepare.mesh_task import MeshTask

MODES = 32  # From 24 to 96, their number made no difference on a plate with a hole.
REACHES = 0.04, 0.25  # of the mesh's extent, over which a boundary part's influence fades
MOST_SCORES = 16  # of an input that is not a field on the mesh
MOST_NODES = 20_000  # beyond which the usual effort gives too few steps to learn from
MOST_NODES_IN_ALL = 2**19  # of meshes that differ, whose modes and slopes then take a gigabyte


def why_unsuitable(task: MeshTask) -> str | None:
    """Say why a branch cannot work in the modes of these meshes, or return None."""
    runs, nodes, _ = task.truth.shape
    if not (task.own_meshes or any(task.nodal)):
        return "no input is a field on the mesh, and the mesh never changes"
    if nodes > MOST_NODES:
        return f"a mesh has more than {MOST_NODES:,} nodes"
    if task.own_meshes and runs * nodes > MOST_NODES_IN_ALL:
        return f"the meshes have more than {MOST_NODES_IN_ALL:,} nodes in all"
    return None


@dataclass(frozen=True, eq=False)
class TabulatedModes:
    """The lowest K modes of b meshes, where b is 1 if all samples share one.

    Dense products with these tables are several times quicker than differences on the cells.

    Attributes:
        shares: (b, N) quadrature weights that sum to 1.
        wavenumbers: (b, K) half waves across a typical mesh.
        values: (b, K, N) the modes φ.
        slopes: (b, d, K, N) their gradients, each over its wavenumber.
    """

    shares: Wire
    wavenumbers: Wire
    values: Wire
    slopes: Wire

    def analyse(self, fields: Wire, slope: int | None = None) -> Wire:
        """Return the (f, batch, K) means of (f, batch, N) fields times φ, or a slope of φ."""
        return self._product("n", "k", fields * self.shares, slope)

    def synthesise(self, amplitudes: Wire, slope: int | None = None) -> Wire:
        """Return the (f, batch, N) sums of (f, batch, K) amplitudes times φ, or a slope of φ."""
        return self._product("k", "n", amplitudes, slope)

    def _product(self, old: str, new: str, x: Wire, slope: int | None) -> Wire:
        table = self.values if slope is None else self.slopes[:, slope]
        if table.shape[0] == 1:
            return rec.einsum(f"fb{old},kn->fb{new}", x, table[0])
        return rec.einsum(f"fb{old},bkn->fb{new}", x, table)


@dataclass(frozen=True, eq=False)
class MeshCoding:
    """Turns a task's inputs and meshes into fields, and fields into the task's outputs.

    It is to meshes what `FieldCoding` is to grids. The fields of position are the coordinates, and
    for each part of the boundary its nearness, the direction from it and its curvature.
    """

    task: MeshTask

    @cached_property
    def geometry(self) -> MeshGeometry:
        """The arrays of each mesh that `encode` takes after the inputs."""
        names = "cells", "volumes", "gradients", "distances", "directions"
        return self.task.geometry(*names, modes=MODES)

    @property
    def channels(self) -> int:
        """The number of fields that a network must find."""
        return self.task.channels

    @cached_property
    def top_wavenumber(self) -> float:
        """The half waves of the last mode across a typical mesh."""
        return float(self.geometry.of(0).modes(MODES).wavenumbers.max())

    def encode(self, *wires: Wire) -> tuple[Wire, ...]:
        """Return the (batch, k, N) input fields and, if meshes differ, each one's tables."""
        task, (domain, inputs) = self.task, self.geometry.opened(*wires)
        fields, others = [], []
        for x, known, nodal, _ in zip(inputs, task.inputs, task.nodal, task.fields, strict=False):
            if nodal:
                fields.append(latent.standardised(x, known[task.probe]).transpose(0, 2, 1))
            else:
                others.append(x)
        fields += [x[..., None] * domain.real[:, None] for x in self._components.each(*others)]
        ones = rec.broadcast_to(domain.real[:, None], (wires[0].shape[0], 1, domain.real.shape[1]))
        return rec.concatenate([ones, *fields], axis=1), *(self._tables(domain) * task.own_meshes)

    def opened(self, fields: Wire, *tables: Wire) -> tuple[TabulatedModes, Wire]:
        """Return a batch's modes and its (k, batch, N) fields: inputs, then positions."""
        places, *modes = tables or map(wire, self._shared_tables)
        places = rec.broadcast_to(places, (fields.shape[0], *places.shape[1:]))
        return TabulatedModes(*modes), rec.concatenate([fields, places], 1).transpose(1, 0, 2)

    def result(self, found: Wire) -> Wire:
        """Turn (channels, batch, N) fields into a network's (batch, channels, N) result."""
        return found.transpose(1, 0, 2)

    def decode(self, result: Wire) -> Wire:
        """Turn a result into (batch, N, c) scaled outputs."""
        return result.transpose(0, 2, 1) * self._levels[1] + self._levels[0]

    def target(self, values: Wire) -> Wire:
        """Return the result that `decode` turns into (batch, N, c) scaled outputs."""
        return ((values - self._levels[0]) / self._levels[1]).transpose(0, 2, 1)

    @cached_property
    def _levels(self) -> tuple[Array, float]:
        """The outputs' mean, node by node on one shared mesh, and their size about it."""
        values = self.task.values[self.task.probe]
        mean = values.mean(axis=(0, 1) if self.task.own_meshes else 0)
        return mean, float(np.std(values - mean)) or 1.0

    @cached_property
    def _components(self) -> Components:
        task = self.task
        others = [x for x, nodal in zip(task.inputs, task.nodal, strict=True) if not nodal]
        return Components.of([x[task.split.training] for x in others]).leading(MOST_SCORES, 1e-3)

    @cached_property
    def _shared_tables(self) -> list[Array]:
        return eager.run(lambda _: self._tables(self.geometry.of(0)), [np.zeros((1, 1))])

    def _tables(self, domain: MeshDomain) -> tuple[Wire, ...]:
        """The (b, k, N) fields of position, and then the arrays of `TabulatedModes`."""
        length, axes = self.geometry.length, range(domain.dimension)
        directions: list[Any] = [wire(domain.directions[:, :, k]).transpose(1, 0, 2) for k in axes]
        curvature = sum(domain.slopes(directions[k])[k] for k in axes) * (REACHES[0] * length)
        places = [wire((domain.nodes - self.geometry.centre) * (3 / length)).transpose(2, 0, 1)]
        for reach in REACHES:
            near = 2 * rec.exp(domain.distances / -(reach * length)).transpose(1, 0, 2)
            places += [near, *(near * x for x in (*directions, 2 * rec.tanh(curvature)))]
        values, sizes = wire(domain.eigenvectors), rec.sqrt(domain.eigenvalues + length**-2)
        slopes = domain.slopes((values / sizes[..., None]).transpose(1, 0, 2))
        return (
            rec.concatenate(places).transpose(1, 0, 2),
            wire(domain.weights / domain.weights.sum(-1)[:, None]),
            sizes * (length / np.pi),
            values,
            rec.stack(slopes).transpose(2, 0, 1, 3),
        )
