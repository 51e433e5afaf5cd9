"""The steps of `training.py`, taken by XLA, which needs about a third of PyTorch's time on a CPU.

This shortens our wait and changes nothing for the peer. The number of steps still comes from the
library's own pace, and its own network is initialised and tested. The gradient of the transcribed
loss is compared with the library's before the first step and after the last.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

from peers.data import COMMON
from peers.networks import Gino, PodDeepOnet, Transolver
from peers.training import BETAS, DECAY, Training
from peers.transcribed import LOSSES

CACHED_POINTS = 4096  # A batch is taken in parts of so many points, which stay in the cache.
TOLERANCE = 1e-2  # of the largest gradient compared. One near a minimum is largely rounding.


def as_real(tensor):
    """Return a NumPy view of a weight. A spectral one is laid out as `transcribed.py` reads it."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor).movedim((0, 1), (-3, -1))
    return tensor.detach().numpy()


class CompiledTraining(Training):
    """A `Training` whose steps run outside PyTorch."""

    largest = 0.0  # the norm of the largest gradient that was compared

    def run(self, _):
        """Take all the steps, and leave the weights in the library's network."""
        with jax.enable_x64(False):
            runs = {key: jnp.array(x.numpy()) for key, x in self.runs.items() if key not in COMMON}
            views = {name: as_real(x) for name, x in self.peer.named_parameters()}
            weights, gradient = jax.tree.map(jnp.array, views), jax.jit(self.gradient)
            batches, rates = self.batches.numpy().astype("i4"), self.rates.numpy()
            self.compare(gradient(weights, runs, batches[0]))
            state = weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in BETAS)
            update = jax.jit(adam_step, donate_argnums=0)
            for k, (rows, rate) in enumerate(zip(batches, rates, strict=True)):
                state = update(state, gradient(state[0], runs, rows), rate, np.float32(k + 1))
            for name, view in views.items():
                view[...] = state[0][name]
            self.compare(gradient(state[0], runs, batches[0]))
        yield

    def gradient(self, weights, runs, rows):
        """Return the gradient of the batch's mean loss, as the mean over equal parts of it."""
        of_part = jax.grad(partial(LOSSES[type(self.peer).__name__], self.peer))
        size = max(k for k in range(1, self.part_size(runs) + 1) if len(rows) % k == 0)
        if size == len(rows):
            return of_part(weights, runs, rows)

        def add(total, part):
            found = of_part(weights, runs, part)
            return jax.tree.map(lambda a, b: a + b * (size / len(rows)), total, found), None

        zeros = jax.tree.map(jnp.zeros_like, weights)
        return jax.lax.scan(add, zeros, rows.reshape(-1, size))[0]

    def part_size(self, runs):
        """Return the most runs in a part of a batch.

        GINO's kernel and POD-DeepONet's large matrices serve a whole batch, so theirs is not cut.
        """
        if isinstance(self.peer, Gino | PodDeepOnet):
            return self.peer.batch
        if isinstance(self.peer, Transolver):
            return 1
        return max(CACHED_POINTS // runs["y"].shape[-2], 1)

    def compare(self, found):
        """Raise unless the library gives the same gradient on the first batch."""
        self.peer.zero_grad()
        self.peer.loss(self.runs, self.batches[0]).backward()
        true = {name: as_real(x.grad) for name, x in self.peer.named_parameters()}
        true, ours = (np.concatenate([np.ravel(x[name]) for name in true]) for x in (true, found))
        self.largest = max(self.largest, np.linalg.norm(true))
        miss = np.linalg.norm(ours - true) / self.largest
        print(f"  the gradients differ by {miss:.0e}", flush=True)
        if not miss <= TOLERANCE:
            raise RuntimeError("The transcription differs from the library: leave out --compiled.")


def adam_step(state, gradient, rate, count):
    """Return the weights and both moments after PyTorch's AdamW step on the clipped gradient."""
    (weights, means, squares), (first, second) = state, BETAS
    norm = jnp.sqrt(sum(jnp.sum(x * x) for x in gradient.values()))
    gradient = jax.tree.map(lambda x: x * jnp.minimum(1 / (norm + 1e-6), 1), gradient)
    means = jax.tree.map(lambda m, g: first * m + (1 - first) * g, means, gradient)
    squares = jax.tree.map(lambda v, g: second * v + (1 - second) * g * g, squares, gradient)

    def moved(weight, mean, square):
        step = mean / (1 - first**count) / (jnp.sqrt(square / (1 - second**count)) + 1e-8)
        return weight - rate * (step + DECAY * weight)

    return jax.tree.map(moved, weights, means, squares), means, squares
