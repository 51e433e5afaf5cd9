"""The training loop: SOAP on mini-batches, in rounds whose step size falls linearly to zero.

The weights, the optimiser's state and the data stay on the devices. The host queues each chunk of
steps while the one before it runs, so the devices do not wait for it, and it is never more than
two chunks late in answering a deadline or Ctrl-C.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from branchwork.circuits.backends.jax_graph import COMPILER_OPTIONS
from branchwork.numerics.arrays import Array
from branchwork.train.candidate import Effort
from branchwork.train.optimise import devices, resuming
from branchwork.train.optimise.soap import MOMENTUM, scale_by_soap

Loss = Callable[[Any, Any, Any], Any]
"""A function from the weights, one device's share of a batch and the step's number, to a number."""

CHUNK = 20  # steps in one compiled call: enough to hide the cost of the call
WARM_UP = 60  # steps over which the step size rises, while the covariances are still unknown


def _unit_length(gradients: Any, weights: Any) -> Any:
    """Scale a gradient to length 1, so that no batch outweighs the rest. An overflow gives 0."""
    length = optax.tree.norm(gradients) + 1e-30
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(length), x / length, 0), gradients)


def _optimiser(momentum: float = MOMENTUM) -> optax.GradientTransformation:
    return optax.chain(optax.stateless(_unit_length), scale_by_soap(momentum))


class State(NamedTuple):
    """All that a loop needs to go on. The batches follow from its seed and `steps`."""

    weights: Any
    optimiser: optax.OptState
    steps: int

    @classmethod
    def of(cls, weights: Any) -> State:
        """Return the state before the first step, for any tree of arrays of any shapes."""
        single = jax.tree.map(lambda x: np.asarray(x, np.float32), weights)
        return cls(single, _optimiser().init(single), 0)


class _Progress(NamedTuple):
    """How far a round has come."""

    steps: int
    fraction: float
    seconds_left: float


@dataclass(eq=False)
class Loop:
    """A minimisation of `loss` over `data`, a tree of arrays with samples first, in float32.

    `rate` is the largest step size, and `cost` the nominal seconds of one step. A round without a
    deadline takes at most `most_steps`. `momentum` is SOAP's β₁.
    """

    loss: Loss
    data: Any
    state: State
    batch: int
    rate: float
    cost: float
    most_steps: int
    seed: int
    momentum: float = MOMENTUM
    _identity: str = field(default="", init=False)  # of the data and the very first gradient

    def run(self, effort: Effort) -> Any:
        """Train for one round, and return the tree of weights as float64 NumPy arrays."""
        lengths = np.asarray(self._queue(self.rate * CHUNK / WARM_UP / 2))  # This call compiles.
        self._identity = self._identity or resuming.signature([self.data, lengths[:1]])
        clocked = effort.deadline is not None
        settings = self.batch, self.rate, self.cost, self.most_steps, clocked or effort.work
        kept = resuming.Round[tuple[State, _Progress]](
            (*settings, self.seed), self._identity, self.state.steps
        )
        self.state, progress = kept.resumed((self.state, _Progress(CHUNK, 0.0, math.inf)))
        for rate, after in self._schedule(effort, progress):
            running = self.state
            self._queue(rate)
            kept.keep(jax.block_until_ready((running, progress)), last=False)
            progress = after
        if not effort.cancelled.is_set():
            progress = _Progress(progress.steps, 1.0, 0.0)
        kept.keep((self.state, progress), last=True)
        return jax.tree.map(lambda x: np.asarray(x, float), self.state.weights)

    def _schedule(self, effort: Effort, reached: _Progress) -> Iterator[tuple[float, _Progress]]:
        """Yield each remaining chunk's step size, and the round's progress after that chunk."""
        steps, begun, end = reached.steps, 0.0, effort.deadline
        if end is not None:
            begun, end = reached.fraction, min(end, devices.now() + reached.seconds_left)
        start = devices.now()
        used = replace(effort, deadline=end).meter(self.most_steps * self.cost)
        while (share := used(steps * self.cost)) < 1:
            steps, fraction = steps + CHUNK, begun + (1 - begun) * share
            left = math.inf if end is None else (end - start) * (1 - share)
            rate = self.rate * min(1, steps / WARM_UP) * (1 - fraction)
            yield rate, _Progress(steps, fraction, left)

    def _queue(self, rate: float) -> Any:
        """Queue one chunk of steps without waiting. Return the length of each step's gradient."""
        with jax.enable_x64(False):
            (weights, optimiser), lengths = self._compiled(*self._arguments(rate))
        self.state = State(weights, optimiser, self.state.steps + CHUNK)
        return lengths

    def _arguments(self, rate: float) -> tuple[Any, ...]:
        weights, optimiser, steps = self.state
        numbers = np.arange(steps + 1, steps + CHUNK + 1, dtype=np.int32)
        return (weights, optimiser), self._on_device, self._rows(steps), numbers, np.float32(rate)

    def _rows(self, steps: int) -> Array:
        """Return the next chunk's (CHUNK, batch) rows, from shuffled passes over the samples."""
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
        sharing = devices.Sharing(self.batch)

        @sharing.averaged
        def gradient(picks: Any, common: Any) -> Any:
            weights, data, number = common
            return jax.grad(self.loss)(weights, jax.tree.map(lambda x: x[picks], data), number)

        def chunk(start: Any, data: Any, rows: Any, numbers: Any, rate: Any) -> Any:
            def step(carried: Any, given: Any) -> tuple[Any, Any]:
                (weights, optimiser), (picks, number) = carried, given
                gradients = gradient(picks, (weights, data, number))
                directions, optimiser = _optimiser(self.momentum).update(gradients, optimiser)
                weights = optax.apply_updates(weights, optax.tree.scale(-rate, directions))
                return (weights, optimiser), optax.tree.norm(gradients)

            return jax.lax.scan(step, start, (rows, numbers))

        # Compiling ahead gives one program, whether an argument is on the host or on the devices.
        placed = jax.jit(chunk, in_shardings=sharing.whole, out_shardings=sharing.whole)
        return placed.lower(*self._arguments(0)).compile(COMPILER_OPTIONS)
