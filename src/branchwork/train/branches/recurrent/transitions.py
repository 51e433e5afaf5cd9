"""A task as the stepper sees it: variables on a box, at the two ends of each step between frames.

The task may be a step of trajectories. It may also be plain pairs, in which an initial value or a
forcing leads to one later frame, or to a row of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire, placeholder
from branchwork.data.pairs import Pairs
from branchwork.numerics.arrays import Array
from branchwork.train.branches.latent import LatentGrid
from branchwork.train.branches.recurrent.bases import HELD, BoxBasis, Wall, Walls, best_mirrors
from branchwork.train.branches.recurrent.integrator import Basis, Integrator, boundary_features
from branchwork.train.branches.recurrent.library import Variable
from branchwork.train.branches.recurrent.mesh_basis import MeshBasis
from branchwork.train.prepare.geometry import is_even
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import Task

FEWEST_NODES, MOST_NODES = 8, 2048  # of an axis, whose transform may be a dense matrix
MOST_MESH_NODES = 2**17  # A larger mesh could keep too few of its modes.
MOST_VARIABLES = 16  # The library grows with the cube of the number of states.
MOST_STEPS, MOST_VALUES = 256, 2**22  # of the steps that are learned from, and of a variable in all
LONE_VALUES = 2**19  # the same for plain pairs without time, most of which are steady problems
ALIKE = 0.1  # the least correlation of an initial value with the frame that it leads to
FAR_FROM_ZERO = 30  # standard deviations; a state that is further is measured from its mean
# A held node's unexplained square is below this share of that two nodes further in. A field that is
# zero half a cell beyond the node has 1/25.
PRESCRIBED = 0.025


class Transitions(NamedTuple):
    """Each variable at the start and at the end of some steps, as (steps, *shape or ones)."""

    before: list[Array]
    after: list[Array]

    def some(self, rows: Any) -> Transitions:
        """Return some of the steps."""
        return Transitions(*([x[rows] for x in side] for side in self))


def why_unsuitable(task: Task) -> str | None:
    """Say why a task has no fields that an equation could step, or return None."""
    if sum(x.shape[2] for x in task.inputs) > MOST_VARIABLES:
        return f"it takes at most {MOST_VARIABLES} fields and scalars"
    if task.on_mesh:
        small = not (task.own_meshes or task.has_gaps) and task.values.shape[1] <= MOST_MESH_NODES
        reason = f"it needs trajectories on one mesh, at its nodes, of at most {MOST_MESH_NODES:,}"
        return None if small and isinstance(task.data, Pairs) else reason
    if not task.on_grid or task.masked is not None:
        return "it needs outputs on a whole grid"
    lines = task.domain.lines
    sizes = [len(line.nodes) for k, line in enumerate(lines) if k != task.time]
    if not 1 <= len(sizes) <= 3 or min(sizes) < FEWEST_NODES or max(sizes) > MOST_NODES:
        return f"it needs one to three space axes of {FEWEST_NODES} to {MOST_NODES:,} nodes"
    if not all(is_even(line.nodes) for line in lines):
        return "it needs evenly spaced points"
    if not (isinstance(task.data, Pairs) or all(task.placements)):
        return "every input must be a scalar, or lie along axes of the outputs"
    if not (isinstance(task.data, Pairs) or task.placed_axes):
        return "it needs an input field, as an initial value or a forcing"
    return None


@dataclass(frozen=True, eq=False)
class Evolution:
    """A task's inputs and outputs as variables that evolve. Fields are (batch, times, *shape).

    Plain pairs do not say which input is the initial value. The one most like the outputs is taken,
    or else a fixed frame. Each higher `guess` passes over one more of them.
    """

    task: Task
    guess: int = 0

    @cached_property
    def space(self) -> list[int]:
        """The axes of the task's domain that are not time."""
        return [k for k in range(self.task.domain.dimension) if k != self.task.time]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each of them, or of a mesh."""
        if self.task.on_mesh:
            return self.task.values.shape[1:2]
        return tuple(self.task.domain.shape[k] for k in self.space)

    @property
    def interval(self) -> float | None:
        """The time between two frames in the user's units, if it is known."""
        if isinstance(self.task.data, Pairs):
            return self.task.data.layout.interval
        if self.task.time is None:
            return None
        return float(np.diff(self.task.domain.lines[self.task.time].nodes).mean())

    def _inputs(self, *inputs: Wire) -> list[tuple[str, str, Wire]]:
        """The name, the role and the field of each component of the inputs, in the user's units."""
        task, data, found = self.task, self.task.data, []
        for k, (name, x) in enumerate(zip(task.fields, inputs, strict=True)):
            if isinstance(data, Pairs):
                source, frame = data.layout.sources[k]
                role, pair = "fixed" if frame is None else "state", [x]
                if source in data.layout.driven:
                    if frame:
                        continue
                    role, pair = "driven", [x, inputs[k + 1]]
                elif frame:
                    role, pair = "past", [x, inputs[k - len(data.layout.states)]]
                name = name if role == "past" else source
                shape = self.shape if x.shape[1] > 1 else [1] * len(self.shape)
                x = rec.stack(pair, 1).transpose(0, 3, 1, 2)
                x = x.reshape(*x.shape[:3], *shape)
            else:
                x = self._time_first(LatentGrid(task, task.domain.lines).placed(k, x))
                role = "driven" if x.shape[2] > 1 else "fixed"
                if max(x.shape[3:]) > 1:
                    x = rec.broadcast_to(x, (*x.shape[:3], *self.shape))
            found += [(own, role, x[:, j]) for j, own in enumerate(_names(name, x.shape[1]))]
        past = [(name, x) for name, role, x in found if role == "past"]
        found += [(f"δ{name}", "trend", x[:, 1:] - x[:, :1]) for name, x in past]
        return found + [
            (f"{name}(t)", "frozen", x) for name, role, x in found if past and role == "state"
        ]

    def _time_first(self, x: Any) -> Any:
        """Turn (batch, c, *domain's shape) into (batch, c, times, *shape)."""
        if self.task.time is None:
            return x[:, :, None]
        return x.transpose(0, 1, 2 + self.task.time, *(2 + k for k in self.space))

    def _read(self, rows: Array) -> tuple[list[Array], Array]:
        """Some samples' `_inputs`, and their scaled outputs as (n, c, times, *shape)."""
        inputs = [x[rows] for x in self.task.inputs]
        fields = eager.run(lambda *xs: [x for *_, x in self._inputs(*xs)], inputs)
        outputs = self.task.values[rows].transpose(0, 2, 1)
        shape = self.shape if self.task.time is None else self.task.domain.shape
        return fields, self._time_first(outputs.reshape(*outputs.shape[:2], *shape))

    @cached_property
    def _sources(self) -> list[tuple[Variable, Any]]:
        """Each variable, with its number among `_inputs`, or a fixed initial frame in its place.

        A positive scalar also comes as its reciprocal, whose number is negative.
        """
        task, (fields, outputs) = self.task, self._read(self.task.probe[:64])
        labels = self._inputs(*(placeholder((1, *x.shape[1:])) for x in task.inputs))
        free = dict(enumerate(fields))
        names = [x for k, v in task.data.output_fields.items() for x in _names(k, v.components)]
        found: list[tuple[Variable, Any]] = []
        for channel, (name, scale) in enumerate(zip(names, task.scales, strict=True)):
            first, source = outputs[:, channel, :1], channel
            if not isinstance(task.data, Pairs):
                likeness = {k: _likeness(x, first) for k, x in free.items()}
                ranked = sorted(likeness, key=likeness.__getitem__, reverse=True)
                source = next(iter(ranked[self.guess :]), -1)
                if likeness.get(source, 0) < ALIKE:
                    source = first.mean(axis=0) * scale * (task.time is not None)
            state, values = Variable(name, float(scale), "state"), outputs[:, channel] * scale
            found.append((_centred(state, values), source))
            free.pop(source if isinstance(source, int) else -1, None)
        for k, x in free.items():
            (name, role, _), uniform = labels[k], x.shape[2:] != self.shape
            if uniform and np.ptp(x) == 0:
                continue
            variable = Variable(name, float(np.sqrt(np.mean(x**2))) or 1.0, role, uniform)
            found.append((_centred(variable, x), k))
            if uniform and role == "fixed" and x.max() > 2 * x.min() > 0:
                found.append((Variable(f"(1/{name})", float(np.mean(1 / x)), role, True), ~k))
        return found

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The states, and then the other variables."""
        return tuple(variable for variable, _ in self._sources)

    @property
    def has_initial_value(self) -> bool:
        """Whether an input gives the first state."""
        return isinstance(self._sources[0][1], int)

    def _scaled(self, fields: Sequence[Any]) -> list[Any]:
        """The field of each variable, from those of `_inputs`."""
        found = []
        for variable, source in self._sources:
            if isinstance(source, int):
                x = fields[source] if source >= 0 else 1 / fields[~source]
            else:
                x = fields[0][:, :1] * 0.0 + source
            found.append((x - variable.level if variable.level else x) / variable.scale)
        return found

    def transitions(self, rows: Array) -> tuple[Transitions, Array]:
        """Return some steps of these samples in a random order, and (k, 2) successive ones."""
        task, random = self.task, np.random.default_rng(self.task.seed)
        most = int(np.clip(MOST_VALUES // np.prod(self.shape), 8, MOST_STEPS))
        steps = 1 if task.time is None else task.domain.shape[task.time] - 1
        chains = (
            task.data.chains(rows, 2) if isinstance(task.data, Pairs) else np.empty((0, 2), int)
        )
        if len(chains):
            chains = random.permutation(chains)[: most // 2]
            rows, chains = np.unique(chains, return_inverse=True)
        else:
            count, room = max(most // steps, 16), max(LONE_VALUES // math.prod(self.shape), 3)
            lone = task.time is None and not isinstance(task.data, Pairs)
            rows = random.permutation(rows)[: min(count, room) if lone else count]
        fields, outputs = self._read(rows)
        fields, numbers = self._scaled(fields), np.arange(len(rows) * steps)
        for k, (frames, state) in enumerate(
            zip(outputs.swapaxes(0, 1), self.variables, strict=False)
        ):
            frames = (frames * task.scales[k] - state.level) / state.scale
            fields[k] = np.concatenate([fields[k], frames], axis=1)[:, -steps - 1 :]
            fields[k][:, 0] = frames[:, 0] if steps > 1 else fields[k][:, 0]
        if steps > 1:
            chains = random.permutation(numbers[numbers % steps < steps - 1])[: most // 2, None]
            numbers, chains = np.unique(chains + np.arange(2), return_inverse=True)
        order = random.permutation(len(numbers))
        row, step = np.divmod(numbers[order], steps)
        sides = ([x[row, (step + end) % x.shape[1]] for x in fields] for end in (0, 1))
        return Transitions(*sides), np.argsort(order)[chains.reshape(-1, 2)]

    def integrator(self, steps: Transitions) -> Integrator:
        """Return a step without terms, under the boundary conditions that these steps show.

        Nodes are held where what is known at them explains their change, and not their neighbours'.
        """
        task, c = self.task, self.task.channels
        features = np.broadcast_arrays(*boundary_features(self.variables, *steps))
        change = np.stack(steps.after[:c], -1) - np.stack(steps.before[:c], -1)
        boundary = np.zeros((*self.shape, len(features), c))

        def unexplained(*nodes: Any) -> Array:
            x = np.moveaxis(np.stack([x[:, *nodes] for x in features], -1), 0, -2)
            y = np.moveaxis(change[:, *nodes], 0, -2)
            boundary[nodes] = weights = np.linalg.pinv(x, 1e-6) @ y
            return np.asarray(np.mean((x @ weights - y).reshape(-1, c) ** 2, axis=0))

        def walls(axis: int, end: int) -> list[Wall]:
            outer, inner = ((*[slice(None)] * axis, ~depth if end else depth) for depth in (0, 2))
            if (held := unexplained(*outer) < PRESCRIBED * unexplained(*inner)).any():
                return [HELD._replace(odd=bool(x)) for x in held]
            traces = (np.moveaxis(x, axis + 1, 0) for x in steps.after[:c])
            return best_mirrors([x[::-1] if end else x for x in traces])

        if isinstance(task, MeshTask):
            elements, held = task.elements[0], np.zeros(self.shape)
            for part in (x > 0 for x in elements.part_weights if x.any()):
                near = np.unique(elements.cells[part[elements.cells].any(axis=1)])
                held[part] += unexplained(part).sum() < PRESCRIBED * unexplained(near).sum()
            basis: Basis = MeshBasis(elements, held.clip(max=1) if held.any() else None)
        else:
            lines = tuple(task.domain.lines[k] for k in self.space)
            ends = [None if x.periodic else (walls(k, 0), walls(k, 1)) for k, x in enumerate(lines)]
            own: list[Walls] = [tuple(x and (x[0][k], x[1][k]) for x in ends) for k in range(c)]
            shared = tuple(x and (_shared(x[0]), _shared(x[1])) for x in ends)
            basis = BoxBasis(lines, shared, own_walls=tuple(own) if len(set(own)) > 1 else ())
        factors = [] if basis.held is None else list(np.moveaxis(boundary, (-1, -2), (0, 1)))
        return Integrator(self.variables, basis, boundary=factors)

    def branch(self, integrator: Integrator, *inputs: Wire) -> Wire:
        """Return the (batch, nodes, c) outputs of the task, by one step or by a row of them."""
        fields, c = self._scaled([x for *_, x in self._inputs(*inputs)]), self.task.channels
        batch, time = inputs[0].shape[0], self.task.time
        start = [x[:, 0] for x in fields]
        if time is None:
            states = rec.stack(integrator.advance(start, [x[:, -1] for x in fields]), -1)
            return self._as_outputs(states.reshape(batch, -1, c))

        def step(*arguments: Wire) -> list[Wire]:
            *states, frame = arguments
            before, after = (
                [*states, *(rec.gather(x, frame + end, 1) for x in fields[c:])] for end in (0, 1)
            )
            return 2 * integrator.advance(before, after)

        later = rec.loop(step, start[:c], [np.arange(self.task.domain.shape[time] - 1.0)])[c:]
        frames = rec.concatenate([rec.stack(start[:c], -1)[None], rec.stack(later, -1)])
        order = 1 + np.argsort([time, *self.space])
        frames = frames.transpose(1, 0, *range(2, frames.ndim))
        frames = frames.transpose(0, *order.tolist(), len(order) + 1)
        return self._as_outputs(frames.reshape(batch, -1, c))

    def _as_outputs(self, states: Wire) -> Wire:
        """Turn (..., c) states from their own units into the task's."""
        scales, levels = np.array(
            [(x.scale, x.level) for x in self.variables[: states.shape[-1]]]
        ).T
        return (states * scales + levels) / self.task.scales if levels.any() else states


def _shared(walls: list[Wall]) -> Wall:
    """The wall for what belongs to no single state: held if any is, and else even if any is."""
    return HELD if HELD in walls else min(walls)


def _centred(variable: Variable, values: Array) -> Variable:
    """Measure a variable from a round level if it hardly varies, as a pressure in pascals does.

    Its powers would otherwise be too alike for a regression to tell apart.
    """
    mean, spread = float(values.mean()), float(values.std())
    if not 0 < FAR_FROM_ZERO * spread < abs(mean) or variable.uniform:
        return variable
    return variable._replace(scale=spread, level=round(mean, -int(np.floor(np.log10(spread)))))


def _names(name: str, components: int) -> list[str]:
    return [name] if components == 1 else [f"{name}[{k}]" for k in range(components)]


def _likeness(field: Array, frame: Array) -> float:
    """The correlation of a field with a frame over the samples, or 0 if their shapes differ."""
    if field.shape != frame.shape or np.ptp(frame, axis=0).max() < 1e-9:
        return 0.0
    a, b = (x - x.mean(axis=0) for x in (field, frame))
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-300))
