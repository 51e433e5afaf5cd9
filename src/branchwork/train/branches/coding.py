"""The way into and out of a branch that maps fields to fields on a `Domain`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array
from branchwork.numerics.principal import enough, principal_axes
from branchwork.train.branches.latent import LatentGrid
from branchwork.train.domain import Domain
from branchwork.train.prepare.task import Task

MOST_FOLDED = 20  # principal components of the folded axes; more would widen every layer


@dataclass(frozen=True, eq=False)
class FieldCoding:
    """Turns a task's inputs into fields on a domain, and fields on it into the task's outputs.

    The domain has the axes along which some input lies. The outputs' other axes and their channels
    are folded into a few principal components, so that u(x, t) = mean + Σ field(x) · column(t)
    for an input that lies along x alone. All fields are scaled to a size of about 1.

    A branch is `decode(network(*encode(*inputs)))`. Its network calls `opened` on its arguments,
    works on the fields over that domain, and returns `result` of what it finds.

    Attributes:
        grid: The grid that the fields lie on, with the folded axes too.
        columns: The principal components, as (channels, folded nodes · output channels).
        size: The root mean square of the first component's field, in the scaled outputs.
    """

    grid: LatentGrid
    columns: Array
    size: float

    @classmethod
    def of(cls, task: Task, tolerance: float, most_nodes: int) -> FieldCoding:
        """Return the coding with the fewest nodes and channels that meet a relative tolerance."""
        grid = LatentGrid.of(task, tolerance, [(task.placed_axes, most_nodes)])
        known = _folded(grid, grid.outputs - grid.mean)
        columns, sizes = principal_axes(known.reshape(-1, known.shape[-1]), MOST_FOLDED)
        count = max(enough(sizes, tolerance), task.channels)
        return cls(grid, columns[:count], float(sizes[0]) or 1.0)

    @property
    def domain(self) -> Domain:
        """The domain, from which to size a network. Inside one, take the domain from `opened`."""
        return self.grid.domain.over(self.grid.task.placed_axes)

    @property
    def channels(self) -> int:
        """The number of fields that a network must find."""
        return len(self.columns)

    def encode(self, *inputs: Wire) -> tuple[Wire, ...]:
        """Turn (batch, m, c) inputs into the features of a network. This step has no weights."""
        axes, fields = self.grid.task.placed_axes, []
        for x in self.grid.fields(*inputs):
            x = x.reshape(*x.shape[:2], *(x.shape[2 + axis] for axis in axes))
            x = rec.broadcast_to(x, (*x.shape[:2], *(self.grid.shape[axis] for axis in axes)))
            fields.append(x.reshape(*x.shape[:2], -1))
        return (rec.concatenate(fields, axis=1),)

    def opened(self, *features: Wire) -> tuple[Domain, Wire]:
        """Return a batch's domain and its (k, batch, nodes) fields: inputs, then positions."""
        (fields,), places = features, self.grid.places(self.grid.task.placed_axes)
        shape = len(places), fields.shape[0], fields.shape[2]
        positions = rec.broadcast_to(places.reshape(len(places), 1, -1), shape)
        return self.domain, rec.concatenate([fields.transpose(1, 0, 2), positions])

    def result(self, found: Wire) -> Wire:
        """Turn (channels, batch, nodes) fields into a network's (batch, channels, nodes) result.

        It is 0 at nodes where no sample departs from the mean, such as those of a fixed boundary.
        """
        return found.transpose(1, 0, 2) * (
            _folded(self.grid, self.grid.spread[None])[0].any(1) * 1.0
        )

    def decode(self, result: Wire) -> Wire:
        """Turn a result into (batch, nodes, c) scaled outputs on the task's own domain."""
        grid, order = self.grid, _order(self.grid)
        values = result.transpose(0, 2, 1) @ (self.columns * self.size)
        values = values.reshape(-1, *(grid.mean.shape[k] for k in order))
        values = values.transpose(0, *(1 + np.argsort(order)).tolist()) + grid.mean
        return grid.up(values.reshape(result.shape[0], -1, grid.task.channels))

    def target(self, values: Wire) -> Wire:
        """Return the result that `decode` brings nearest to (batch, nodes, c) scaled outputs."""
        values = self.grid.down(values).reshape(-1, *self.grid.mean.shape) - self.grid.mean
        return (_folded(self.grid, values) @ (self.columns.T / self.size)).transpose(0, 2, 1)


def _order(grid: LatentGrid) -> list[int]:
    """The axes of one (*grid, c) sample, with those of the domain first."""
    axes = grid.task.placed_axes
    return [*axes, *(k for k in range(len(grid.shape) + 1) if k not in axes)]


def _folded(grid: LatentGrid, values: Any) -> Any:
    """(batch, *grid, c) as (batch, nodes, the other axes and the channels)."""
    nodes = math.prod(grid.shape[k] for k in grid.task.placed_axes)
    return values.transpose(0, *(1 + k for k in _order(grid))).reshape(values.shape[0], nodes, -1)
