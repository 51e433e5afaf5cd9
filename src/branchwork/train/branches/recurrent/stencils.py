"""The stepper's form for outputs over time that no equation of its library explains.

Once for each sample, a small network reads the inputs near each node and gives the first state, a
stencil, a source and gains for the inputs that change with time. Each step applies these, and a
gated product of further stencils. Training runs through all the steps.

Fields are kept as (channels, *space, batch), so that a stencil's shifts move whole blocks.
"""

import math

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array
from branchwork.train import trunks
from branchwork.train.branches.latent import LatentGrid
from branchwork.train.branches.layers import drawn, gated
from branchwork.train.branches.sizing import growth
from branchwork.train.candidate import Brief
from branchwork.train.optimise.descent import BranchDesign
from branchwork.train.prepare.task import Task

# Limits on the latent grid, by the number of space axes: training runs through every node and step.
MOST_NODES, MOST_STEPS = {1: 128, 2: 1024}, 64
REACH = {1: 6, 2: 2}  # the cells that a step can carry a front, which gives 13 or 25 taps
GRID_SHARE, GRID_ERRORS = 1 / 200, (2e-5, 3e-3)  # The grid's error stays far below the baseline's.
WIDTH, DEPTH, HIDDEN = 24, 2, 6  # of the reading network, and the products in a step
RATE, EPOCHS, BATCH = 5e-3, 400, {1: 8, 2: 2}  # One sample already holds thousands of targets.
# Differences of smooth fields are small. These bring orders 1, 2, ... back to a size near 1.
SPACE_GAINS, TIME_GAINS = (3, 5), (3, 8, 15)
SMALL = 2.0  # over the number of steps: the scale of sources, growth and products
DRIVE, FREE = 0.2, 0.05  # the scales of the gains, and of a stencil's free correction
SHARP = 0.5  # the first blur's decay with the squared offset
BOUND = 3.0  # The state is clipped at this times the largest output seen, so it cannot blow up.


def suits(task: Task) -> bool:
    """Say whether the outputs lie over time and one or two space axes."""
    return task.time is not None and task.domain.dimension - 1 in MOST_NODES


def design(task: Task, brief: Brief) -> BranchDesign:
    """Return the stepper on a grid that suits the error of the best branch so far."""
    assert task.time is not None
    space = [k for k in range(task.domain.dimension) if k != task.time]
    limits = [(space, MOST_NODES[len(space)]), ([task.time], MOST_STEPS)]
    tolerance = float(np.clip(GRID_SHARE * brief.baseline, *GRID_ERRORS))
    grid = LatentGrid.of(task, tolerance, limits).evenly(task.time)
    stepper = _Stepper(grid, space, task.time)
    return BranchDesign(
        "recurrent",
        stepper.encode,
        stepper.network,
        stepper.decode,
        stepper.target,
        trunks.splines(task),
        batch=BATCH[len(space)],
        rate=RATE,
        epochs=round(EPOCHS * growth(task, brief)),
    )


class _Stepper:
    def __init__(self, grid: LatentGrid, space: list[int], time: int) -> None:
        self.grid, self.space, self.time, self.seed = grid, space, time, grid.task.seed
        self.shape, self.steps = tuple(grid.shape[k] for k in space), grid.shape[time]
        self.nodes, self.channels = math.prod(self.shape), grid.task.channels
        self.reach = min(REACH[len(space)], min(self.shape) - 1)
        self.offsets = np.array(list(np.ndindex(*[2 * self.reach + 1] * len(space)))) - self.reach
        self.places = grid.places(space).reshape(-1, 1, self.nodes)
        self.signs = [[-1.0 if beta > 1 else 1.0 for beta in grid.domain.robin[k]] for k in space]
        self.order = [time, len(grid.shape), *space]
        known = grid.outputs.reshape(-1, self.channels)
        mean, pinned = known.mean(axis=0), np.min(self.signs) < 0
        self.level = mean * (np.abs(mean) > 2 * known.std(axis=0)) * (not pinned)
        self.size = np.sqrt(np.mean((known - self.level) ** 2, axis=0)) + 1e-12
        self.bound = BOUND * float(np.abs((known - self.level) / self.size).max())
        varies = (grid.spread > 0).transpose(*self.order)
        self.varies = varies.reshape(self.steps, -1, self.nodes).astype(float)

    def encode(self, *inputs: Wire) -> tuple[Wire, ...]:
        """Steady fields (batch, k, nodes), and those that change (batch, k, steps, nodes or 1)."""
        steady: list[Wire] = []
        changing: list[Wire] = []
        for x in self.grid.fields(*inputs):
            x = x.transpose(0, 1, 2 + self.time, *(2 + k for k in self.space))
            x = rec.broadcast_to(x, (*x.shape[:3], *self.shape)).reshape(*x.shape[:3], self.nodes)
            (changing if x.shape[2] > 1 else steady).append(x)
        first = [x[:, :, 0] for x in steady + changing]
        return tuple(rec.concatenate(xs, axis=1) for xs in (first, changing) if xs)

    def network(self, steady: Wire, changing: Wire | None = None) -> Wire:
        """The states, as (batch, steps, channels, nodes)."""
        batch, c, taps = steady.shape[0], self.channels, len(self.offsets)
        drives = [] if changing is None else [self._drives(changing)]
        driven, small = drives[0].shape[1] if drives else 0, SMALL / self.steps
        hidden = self._read(steady)
        products = self.grid.task.sized(HIDDEN)
        sizes = [taps * c, taps * c, c, c, c, c, driven * c, products, products]
        emitted = drawn("emitted", (sum(sizes), hidden.shape[0]), 0.01, self.seed) @ hidden
        logits, free, first, growth, before, after, gains, *shifts = (
            emitted[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)
        )
        stencil = self._stencil(logits.reshape(taps, c, -1), free.reshape(taps, c, -1))
        stencil = stencil * (1 + small * growth)
        inward = drawn("stencils", (2, products, taps * c + driven), 0.1, self.seed)
        outward = drawn("products", (c, products), 0.1, self.seed) * small

        def step(state: Wire, *drive: Wire) -> tuple[Wire, Wire]:
            near = self._neighbours(state + small * before, batch)
            local = rec.concatenate([near.reshape(taps * c, -1), *drive])
            value, gate = (inward[k] @ local + shifts[k] for k in range(2))
            new = (stencil * near).sum(axis=0) + small * after + outward @ (value * rec.tanh(gate))
            if drive:
                new = new + (DRIVE * gains.reshape(driven, c, -1) * drive[0][:, None]).sum(axis=0)
            new = rec.clip(new, -self.bound, self.bound)
            return new, new

        _, later = rec.loop(step, [first], drives, self.steps - 1)
        states = rec.concatenate([first[None], later]).reshape(self.steps, c, self.nodes, batch)
        return states.transpose(3, 0, 1, 2) * self.varies

    def _stencil(self, logits: Wire, free: Wire) -> Wire:
        """Weights that sum to 1: a positive blur, which is stable, and a small free correction."""
        blur = -SHARP * np.sum(self.offsets**2, axis=1)[:, None, None]
        powers = rec.exp(rec.minimum(logits + blur, 30))
        return powers * (1 / powers.sum(axis=0)) + FREE * (free - free.mean(axis=0))

    def _read(self, steady: Wire) -> Wire:
        """Features of the inputs around each node, as (count, nodes · batch)."""
        batch = steady.shape[0]
        fields, space = steady.transpose(1, 0, 2), self.grid.domain.over(self.space)
        spans = [fields]
        for axis, slope in enumerate(space.slopes(fields, per_cell=True)):
            spans += [SPACE_GAINS[0] * slope, SPACE_GAINS[1] * space.slopes(slope, True)[axis]]
        places = rec.broadcast_to(self.places, (len(self.places), batch, self.nodes))
        given = rec.concatenate([*spans, places]).transpose(0, 2, 1).reshape(-1, self.nodes * batch)
        count, width = given.shape[0], self.grid.task.sized(WIDTH)
        state = drawn("lift", (width, count), count**-0.5, self.seed) @ given
        inward = drawn("inward", (2 * DEPTH, width, width), width**-0.5, self.seed)
        outward = drawn("outward", (DEPTH, width, width), 0.3 * width**-0.5, self.seed)
        for k in range(DEPTH):
            value, gate = inward[2 * k] @ state, 0.5 * inward[2 * k + 1] @ state
            state = state + outward[k] @ gated(value, gate)
        return rec.concatenate([state, given])

    def _drives(self, changing: Wire) -> Wire:
        """The changing inputs before and after each step, as (steps − 1, k, nodes · batch)."""
        eye = np.eye(self.steps)
        change = np.diff(eye, axis=0)
        bend = np.gradient(change, axis=0)
        orders = np.stack([change, bend, np.gradient(bend, axis=0)], axis=1)
        weights = np.hstack([eye[1:, None], orders * np.array(TIME_GAINS)[:, None]])
        x = rec.einsum("tjs,bksn->tjknb", weights, changing)
        return x.reshape(self.steps - 1, 4 * changing.shape[1], -1)

    def _neighbours(self, state: Wire, batch: int) -> Wire:
        """The state at each offset, as (offsets, channels, nodes · batch). Boundaries mirror it."""
        x, r = state.reshape(self.channels, *self.shape, batch), self.reach
        for j, axis in enumerate(self.space):
            lead = (slice(None),) * (j + 1)
            if self.grid.lines[axis].periodic:
                ends = [x[(*lead, slice(-r, None))], x[(*lead, slice(r))]]
            else:
                mirrored = x[(*lead, slice(r, 0, -1))], x[(*lead, slice(-2, -r - 2, -1))]
                ends = [end * sign for end, sign in zip(mirrored, self.signs[j], strict=True)]
            x = rec.concatenate([ends[0], x, ends[1]], axis=j + 1)
        shifts = [x[:, *map(slice, r + offset, r + offset + self.shape)] for offset in self.offsets]
        return rec.stack(shifts).reshape(len(shifts), *state.shape)

    def decode(self, states: Wire) -> Wire:
        values = states.reshape(-1, self.steps, self.channels, *self.shape)
        values = values.transpose(0, *(1 + np.argsort(self.order)).tolist())
        values = values * self.size + self._base
        return self.grid.up(values.reshape(states.shape[0], -1, self.channels))

    def target(self, values: Wire) -> Wire:
        values = self.grid.down(values).reshape(-1, *self.grid.mean.shape) - self._base
        states = (values / self.size).transpose(0, *(1 + k for k in self.order))
        return states.reshape(-1, *self.varies.shape)

    @property
    def _base(self) -> Array:
        """What the state is measured from. Outputs that never vary keep their known values."""
        return np.where(self.grid.spread > 0, self.level, self.grid.mean)
