"""The one training loop: SOAP on mini-batches, in rounds that each end with a step size of zero."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from branchwork.circuits.backends.jax_graph import COMPILER_OPTIONS
from branchwork.numerics.arrays import Array
from branchwork.train.candidate import Effort
from branchwork.train.optimise import devices, resuming, soap, stacks

Loss = Callable[[Mapping[str, Any], Any, Any], Any]
"""From the weights, one device's `share` of a batch and the number of the step, to one number."""

CHUNK = 20  # steps in one compiled call
WARM_UP = 60  # steps


class State(NamedTuple):
    """All that a loop needs to go on. The batches follow from the seed and `steps`."""

    weights: dict[str, Any]
    moments: list[soap.Moments]
    steps: int

    @classmethod
    def of(cls, weights: Mapping[str, Array]) -> State:
        single = {name: np.asarray(x, np.float32) for name, x in weights.items()}
        return cls(single, [soap.start(stacks.shape(single, x)) for x in stacks.groups(single)], 0)


class _Place(NamedTuple):
    """How far a round has come."""

    steps: int
    fraction: float
    seconds_left: float


@dataclass(eq=False)
class Loop:
    """Minimises `loss` over `data`, a tree of arrays with samples first, in single precision.

    `cost` is the work of one step. Without a deadline, a round takes at most `most_steps`.
    """

    loss: Loss
    data: Any
    state: State
    batch: int
    rate: float
    cost: float
    most_steps: int
    seed: int
    _identity: str = field(default="", init=False)  # of the data and the very first gradient

    def run(self, allowance: Effort) -> dict[str, Array]:
        """Train for one round, and return the weights."""
        lengths = self._advance(self.rate * CHUNK / WARM_UP / 2)  # The first call compiles.
        self._identity = self._identity or resuming.signature([self.data, np.asarray(lengths)[:1]])
        clocked = allowance.deadline is not None
        settings = self.batch, self.rate, self.cost, self.most_steps, clocked or allowance.work
        kept = resuming.Round[tuple[State, _Place]](
            (*settings, self.seed), self._identity, self.state.steps
        )
        self.state, start = kept.resumed((self.state, _Place(CHUNK, 0.0, math.inf)))
        for place in self._rest(allowance, start):
            kept.keep((self.state, place), last=place.fraction >= 1)
        return {name: np.asarray(x, float) for name, x in self.state.weights.items()}

    def _rest(self, allowance: Effort, place: _Place) -> Iterator[_Place]:
        """Train from `place` to the round's end, and yield each place on the way."""
        steps, begun, end = place.steps, 0.0, allowance.deadline
        if end is not None:
            begun, end = place.fraction, min(end, devices.now() + place.seconds_left)
        start = devices.now()
        used = replace(allowance, deadline=end).meter(self.most_steps * self.cost)
        while (share := used(steps * self.cost)) < 1:
            steps, fraction = steps + CHUNK, begun + (1 - begun) * share
            self._advance(self.rate * min(1, steps / WARM_UP) * (1 - fraction))
            yield _Place(steps, fraction, math.inf if end is None else (end - start) * (1 - share))
        if not allowance.cancelled.is_set():
            yield _Place(steps, 1.0, 0.0)

    def _advance(self, rate: float) -> Any:
        """Take one chunk of steps, and return the length of each step's gradient."""
        steps = self.state.steps
        with jax.enable_x64(False):
            arguments = self._arguments(rate)
            (weights, moments), lengths = jax.block_until_ready(self._compiled(*arguments))
        if steps < 10 * CHUNK or steps % (2 * CHUNK) == 0:
            moments = [soap.refreshed(x) for x in moments]
        self.state = State(weights, moments, steps + CHUNK)
        return lengths

    def _arguments(self, rate: float) -> tuple[Any, ...]:
        weights, moments, steps = self.state
        numbers = np.arange(steps + 1, steps + CHUNK + 1, dtype=np.int32)
        return weights, moments, self._on_device, self._rows(steps), numbers, np.float32(rate)

    def _rows(self, steps: int) -> Array:
        """The next chunk's batches, from shuffled passes over the samples."""
        count = len(jax.tree.leaves(self.data)[0])
        epochs, places = np.divmod(steps * self.batch + np.arange(CHUNK * self.batch), count)
        passes = range(epochs[0], epochs[-1] + 1)
        orders = np.stack(
            [np.random.default_rng([self.seed, k]).permutation(count) for k in passes]
        )
        return orders[epochs - epochs[0], places].reshape(CHUNK, -1).astype(np.int32)

    @cached_property
    def _on_device(self) -> Any:
        devices.check_alike([self.data, self.state])
        return devices.Sharing(self.batch).replicated(self.data)

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        groups, sharing = stacks.groups(self.state.weights), devices.Sharing(self.batch)

        def gradients(picks: Any, common: Any) -> list[Any]:
            weights, data, number = common
            found = jax.grad(self.loss)(weights, jax.tree.map(lambda x: x[picks], data), number)
            return [stacks.joined(found, names) for names in groups]

        def chunk(weights: Any, moments: Any, data: Any, rows: Any, numbers: Any, rate: Any) -> Any:
            def step(carried: Any, given: Any) -> tuple[Any, Any]:
                (weights, moments), (picks, number) = carried, given
                raw = sharing.averaged(gradients)(picks, (weights, data, number))
                joined, length = _normalised(raw)
                moves, moments = zip(
                    *map(soap.update, joined, moments, repeat(number)), strict=True
                )
                for names, move in zip(groups, moves, strict=True):
                    parts = stacks.parted(move, weights, names)
                    weights = weights | {name: weights[name] - rate * parts[name] for name in names}
                return (weights, list(moments)), length

            return jax.lax.scan(step, (weights, moments), (rows, numbers))

        # Compiling ahead gives one program, whether an argument is on the host or on the devices.
        placed = jax.jit(chunk, in_shardings=sharing.whole, out_shardings=sharing.whole)
        return placed.lower(*self._arguments(0)).compile(COMPILER_OPTIONS)


def _normalised(gradients: list[Any]) -> tuple[list[Any], Any]:
    """Gradients of unit length, so that no batch outweighs the rest. One that overflows is zero."""
    length = jnp.sqrt(sum(jnp.sum(x * x) for x in gradients)) + 1e-30
    return [jnp.where(jnp.isfinite(length), x / length, 0) for x in gradients], length
