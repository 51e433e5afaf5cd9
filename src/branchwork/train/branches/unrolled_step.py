"""The unrolled branch as a step in time.

The network learns what the best local linear step leaves, so that waves too short for its own grid
still decay as they should. It trains on single steps first, which is cheap, and then through
several, so that it learns to mend its own errors and not to let them grow.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.graph import Wire
from branchwork.data.pairs import Pairs
from branchwork.numerics.arrays import Array
from branchwork.train.branches import linear_step, unrolled
from branchwork.train.candidate import Branch, Brief, Effort, Surrogate
from branchwork.train.optimise import devices
from branchwork.train.optimise.descent import relative_error, step_cost
from branchwork.train.optimise.loop import Loop
from branchwork.train.prepare.task import Task

STEPS = 4  # that are trained through
SHARE, RATE = 0.4, 0.25  # for those: of each round but the first, and of the usual step size
MOST_VALUES = 2**25  # in the stretches of so many steps


class UnrolledStep(Branch):
    """A linear step, and the unrolled network for the rest."""

    name = "unrolled"

    def why_unsuitable(self, task: Task) -> str | None:
        """Return why the network has no domain, or else None."""
        scattered = None if linear_step.local_forms(task) else "it needs a grid or a mesh"
        return unrolled.BRANCH.why_unsuitable(task) or scattered

    def start(self, task: Task, brief: Brief) -> ChainedDescent:
        return ChainedDescent(task, brief)


BRANCH = UnrolledStep()


class ChainedDescent:
    """The candidate, which ends each round but its first by training through several steps."""

    def __init__(self, task: Task, brief: Brief) -> None:
        self.task, self.finished, self.rounds = task, False, 0
        self.choice: linear_step.Choice
        if isinstance(brief.raced, ChainedDescent):
            self.choice = replace(brief.raced.choice, task=task)
        else:
            self.choice = linear_step.Choice.among(linear_step.local_forms(task), task)
        self.linear = self.choice.advance(Effort())
        self.rest = _with_outputs(task, task.truth - self.linear.predict(task, slice(None)))  # type: ignore[arg-type]
        self.single = unrolled.BRANCH.start(self.rest, Brief(work=brief.work))

    def branch(self, *inputs: Wire) -> Wire:
        """Return the next state, scaled, as (batch, nodes, c)."""
        return self.linear.branch(*inputs) + self.single.design.branch(*inputs) * self.rest.scales

    def advance(self, effort: Effort, /) -> Surrogate:
        """Train for one round, and return the result so far."""
        chained = self.chained if self.rounds else None
        share, end = SHARE * bool(chained), effort.deadline
        sooner = end and end - share * (end - devices.now())
        first = replace(effort, work=(1 - share) * effort.work, deadline=sooner)
        weights, self.rounds = self.single.advance(first).weights, self.rounds + 1
        if chained:
            chained.state = self.single.loop.state
            weights = chained.run(replace(effort, work=share * effort.work))
        return replace(
            self.linear, name="unrolled", branch=self.branch, weights=weights, details={}
        )

    @cached_property
    def chained(self) -> Loop | None:
        """The minimisation of the error over `STEPS` steps, if the runs are that long."""
        task, loop = self.task, self.single.loop
        assert isinstance(task.data, Pairs)
        chains = task.data.chains(task.split.training, STEPS)
        most = max(MOST_VALUES // (STEPS * task.data.values_per_sample), loop.batch)
        chains = np.random.default_rng(task.seed).permutation(chains)[:most]
        if len(chains) < loop.batch:
            return None
        count, held = (k * len(task.data.layout.states) for k in (1, task.data.layout.past))
        ends = np.cumsum([x.shape[2] for x in task.inputs[: count - 1]], dtype=int).tolist()

        def traced(batch: int) -> Any:
            return rec.trace(self.branch, *((batch, *x.shape[1:]) for x in task.inputs))

        graph, scales = traced(devices.share(loop.batch)), task.scales.astype(np.float32)

        def loss(weights: Mapping[str, Any], batch: Any, _: Any) -> Any:
            def step(history: list[Any], given: Any) -> tuple[list[Any], Any]:
                others, truth, known, norms = given
                (state,) = evaluate(graph, [*history, *others], weights)
                history = [*jnp.split(state * scales, ends, axis=2), *history][:held]
                return history, relative_error((state - truth) * known, norms)

            later = jax.tree.map(lambda x: x.swapaxes(0, 1), batch[1])
            return jax.lax.scan(step, batch[0], later)[1].mean()

        others, known = [x[chains] for x in task.inputs[held:]], ~np.isnan(task.truth[chains])
        first = [x[chains[:, 0]] for x in task.inputs[:held]]
        data = first, (others, task.values[chains], known, task.norms[chains])
        return replace(
            loop,
            loss=loss,
            data=jax.tree.map(lambda x: x.astype(np.float32), data),
            rate=RATE * loop.rate,
            cost=STEPS * step_cost(traced(loop.batch)),
        )


def _with_outputs(task: Task, values: Array) -> Task:
    """The task with other (n, q, c) outputs, on the same domain."""
    data, fields = copy.copy(task.data), task.data.output_fields
    parts = np.split(values, np.cumsum([x.components for x in fields.values()])[:-1], axis=2)
    data.input_fields = task.fields
    data.output_fields = {
        name: replace(task.output, values=x[:, : task.output.count])
        for name, x in zip(fields, parts, strict=True)
    }
    rest = replace(task, data=data, origin=None)
    fixed = {"fixed_domain": task.domain, "fixed_placements": task.placements}
    return replace(rest, **fixed) if task.on_grid else rest  # type: ignore[arg-type]
