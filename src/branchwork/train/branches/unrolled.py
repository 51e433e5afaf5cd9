"""The unrolled branch, which has the shape of an iterative solver.

Each residual step filters every channel in the grid's own basis, as a Green's function would, and
then mixes channels and inputs node by node through gated products. A filter is a smooth function of
the wavenumber, with few weights. Output axes along which no input lies become channels.

Fields are kept as (channels, batch · nodes), so that every step is a plain matrix product.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array
from branchwork.numerics.modes import modes
from branchwork.numerics.principal import enough, principal_axes
from branchwork.train import trunks
from branchwork.train.branches import latent as inner
from branchwork.train.branches.latent import LatentGrid
from branchwork.train.branches.layers import drawn, gated
from branchwork.train.optimise.descent import Descent, Design
from branchwork.train.prepare.task import Task

# The usual limit on the inner grid's nodes, and the limit if the outputs need more.
MOST_NODES = {1: (256, 512), 2: (1100, 4096), 3: (2000, 8192), 4: (4096, 8192)}
MOST_MODES = {1: 128, 2: 24, 3: 12, 4: 8}
DEPTH, WIDTH = {1: 6, 2: 7}, {1: 12, 2: 8}  # on one axis, and on more
DIFFERENCED = 4  # channels whose slopes a step sees
TERMS, FREE_WAVES = 10, 16  # of a filter: polynomials, and waves with a gain of their own
MOST_FOLDED = 20
RATE, BATCH = 1e-2, 8

obstacle = inner.obstacle


def enter(task: Task, baseline: float) -> Descent:
    return Descent(design(task, baseline), task)


def design(task: Task, baseline: float) -> Design:
    axes = task.placed_axes
    tolerance = float(np.clip(baseline / (200 if len(axes) == 1 else 40), 2e-5, 3e-3))
    needed = inner.nodes_for_outputs(task, axes, baseline / 10)
    most = int(np.clip(needed, *MOST_NODES[len(axes)]))
    solver = _Solver(LatentGrid.of(task, tolerance, [(axes, most)]), axes, tolerance)
    nodes = math.prod(solver.shape)
    return Design(
        "unrolled",
        solver.encode,
        solver.network,
        solver.decode,
        solver.target,
        trunks.splines(task),
        batch=BATCH if nodes <= 128 else BATCH // 2 if nodes <= 640 else BATCH // 4,
        rate=RATE,
        epochs=400,
    )


class _Solver:
    def __init__(self, grid: LatentGrid, axes: list[int], tolerance: float) -> None:
        self.grid, self.axes, self.seed = grid, axes, grid.task.seed
        self.shape = tuple(grid.shape[axis] for axis in axes)
        self.order = [*axes, *(k for k in range(len(grid.shape) + 1) if k not in axes)]
        self.places = grid.places(axes).reshape(-1, 1, math.prod(self.shape))
        self.modes = [modes(grid.lines[k], MOST_MODES[len(axes)], grid.robin(k)) for k in axes]
        known = self._folded(grid.outputs - grid.mean)
        columns, sizes = principal_axes(known.reshape(-1, known.shape[-1]), MOST_FOLDED)
        self.columns = columns[: max(enough(sizes, tolerance), grid.task.channels)]
        self.size = float(sizes[0]) or 1.0
        self.varies = self._folded(grid.spread[None])[0].any(axis=1) * 1.0
        self.depth, usual = DEPTH[min(len(axes), 2)], WIDTH[min(len(axes), 2)]
        functions = sum(x.shape[2] for x in grid.task.inputs if x.shape[1] > 1)
        self.width = grid.task.sized(max(usual, len(self.columns) + 4, min(6 + 2 * functions, 12)))

    def encode(self, *inputs: Wire) -> tuple[Wire]:
        batch = inputs[0].shape[0]
        fields = []
        for x in self.grid.fields(*inputs):
            x = x.reshape(batch, x.shape[1], *(x.shape[2 + axis] for axis in self.axes))
            fields.append(rec.broadcast_to(x, (*x.shape[:2], *self.shape)))
        joined = rec.concatenate(fields, axis=1)
        return (joined.reshape(*joined.shape[:2], -1),)

    def network(self, fields: Wire) -> Wire:
        """From (batch, inputs, nodes) to (batch, outputs, nodes)."""
        batch, _, nodes = fields.shape
        places = rec.broadcast_to(self.places, (len(self.places), batch, nodes))
        given = rec.concatenate([fields.transpose(1, 0, 2), places]).reshape(-1, batch * nodes)
        count, width, depth, flat = given.shape[0], self.width, self.depth, len(self.shape) == 1
        hidden, differenced = -(-3 * width // 2), 0 if flat else min(DIFFERENCED, width)
        seen = 2 * width + count + differenced * len(self.shape)
        terms = drawn("filters", (depth, width * (1 + flat), len(self._terms)), 0.3, self.seed)
        inward = drawn("inward", (2 * depth, hidden, seen), seen**-0.5, self.seed)
        inward = inward.reshape(depth, 2 * hidden, seen) * np.repeat([[1], [0.5]], hidden, axis=0)
        outward = drawn("outward", (depth, width, hidden), 0.3 * hidden**-0.5, self.seed)

        def step(state: Wire, gains: Wire, mixing: Wire, back: Wire) -> Wire:
            smooth = self._filtered(state, gains)
            slopes = [] if flat else self._slopes(2 * smooth[:differenced] + state[:differenced])
            mixed = mixing @ rec.concatenate([state, smooth, given, *slopes])
            return state + back @ gated(mixed[:hidden], mixed[hidden:])

        state = drawn("lift", (1, width, count), count**-0.5, self.seed)[0] @ given
        (last,) = rec.loop(step, [state], [terms @ self._terms, inward, outward])
        found = drawn("readout", (1, len(self.columns), last.shape[0]), 0.05, self.seed)[0] @ last
        return found.reshape(-1, batch, nodes).transpose(1, 0, 2) * self.varies

    def decode(self, found: Wire) -> Wire:
        values = found.transpose(0, 2, 1) @ (self.columns * self.size)
        full = (*self.grid.shape, self.grid.task.channels)
        values = values.reshape(-1, *(full[k] for k in self.order))
        values = values.transpose(0, *(1 + np.argsort(self.order)).tolist()) + self.grid.mean
        return self.grid.up(values.reshape(found.shape[0], -1, full[-1]))

    def target(self, values: Wire) -> Wire:
        values = self.grid.down(values).reshape(-1, *self.grid.mean.shape) - self.grid.mean
        return (self._folded(values) @ (self.columns.T / self.size)).transpose(0, 2, 1)

    def _folded(self, values: Any) -> Any:
        """(batch, *grid, c) as (batch, nodes, the other axes and the channels)."""
        moved = values.transpose(0, *(1 + k for k in self.order))
        return moved.reshape(values.shape[0], math.prod(self.shape), -1)

    @cached_property
    def _terms(self) -> Array:
        """The functions of the wavenumbers that filters are sums of, as (terms, modes)."""
        each = np.meshgrid(*(x.wavenumbers for x in self.modes), indexing="ij")
        radius = np.sqrt(sum(k**2 for k in each)).ravel()

        def polynomials(k: Array, count: int) -> Array:
            return chebvander(2 * np.log1p(k.ravel()) / np.log1p(k.max()) - 1, count - 1).T

        by_axis = [polynomials(k, 4)[1:] for k in each if len(each) > 1]
        # Waves that travel or disperse turn their phase faster than a polynomial can follow.
        travelling = len(each) == 1 and self.grid.lines[self.axes[0]].periodic
        by_wave = 0.5 * (radius == 2 * np.arange(FREE_WAVES * travelling)[:, None])
        return np.vstack([polynomials(radius, TERMS), *by_axis, by_wave]) / (1 + radius / 4)

    def _filtered(self, state: Wire, gains: Wire) -> Wire:
        """Each channel with its modes scaled. In 1D a second gain scales their slopes."""
        x, counts = state, [len(basis.wavenumbers) for basis in self.modes]
        for axis in reversed(range(len(counts))):
            x = x.reshape(-1, self.shape[axis]) @ self.modes[axis].analysis
            if len(counts) > 1:
                others = math.prod(self.shape[:axis]) * math.prod(counts[axis + 1 :])
                x = x.reshape(-1, others, counts[axis]).transpose(0, 2, 1)
        total = math.prod(counts)
        x = x.reshape(self.width, -1, 1, total) * gains.reshape(self.width, 1, -1, total)
        if len(counts) == 1:
            waves = np.r_[self.modes[0].synthesis, self.modes[0].slopes]
            return (x.reshape(-1, 2 * total) @ waves).reshape(*state.shape)
        for axis, basis in enumerate(self.modes):
            others = math.prod(self.shape[:axis]) * math.prod(counts[axis + 1 :])
            x = x.reshape(-1, counts[axis], others).transpose(0, 2, 1)
            x = x.reshape(-1, counts[axis]) @ basis.synthesis
        return x.reshape(*state.shape)

    def _slopes(self, fields: Wire) -> list[Wire]:
        """The slopes along each axis, per two cells."""
        x = fields.reshape(-1, *self.shape)
        *others, last = (2 * self.grid.slopes(axis) for axis in self.axes)
        slopes = [*(rec.along(matrix, x, j) for j, matrix in enumerate(others, 1)), x @ last.T]
        return [slope.reshape(*fields.shape) for slope in slopes]
