"""Gauss–Newton descent through a solve, with an exact gradient and a sketched curvature.

A full Jacobian J costs a solve for each weight and each sample. But for random signs z, the mean
of (Jᵀz)(Jᵀz)ᵀ is JᵀJ, and each Jᵀz is one adjoint solve. About as many of them as there are
weights, over all samples together, make a good Newton step (Pilanci and Wainwright 2016).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from branchwork.circuits.graph import Graph
from branchwork.numerics.arrays import Array

Weights = dict[str, Array]
Sample = tuple[list[Array], Array, Array]
"""A graph's inputs, its true output, and the factors that make the misses a relative error."""

MOST_PROBES = 32  # of one sample in one step
SPARE_PROBES = 30  # of all samples in one step, beyond one for each weight
MEMORY = 0.5  # The share of the curvature that is kept from earlier steps.
CAUTION = 1.25  # The inverse of a sketched curvature is too large by about this factor.
EVIDENCE = 30  # Independent observations that a sample is worth, as its errors are smooth.
SMALL = 0.15  # The width of the prior. A weight that matters is near 1.
FIRST_DAMPING = 0.03  # in units of the error
LENGTHS = (1.0, 0.2), (0.4, 1.5), (0.12, 5.0)  # of a step, in turn, and the factor on the damping
# Each form is compiled for a few steps only. These halve that time, and the steps are as quick.
QUICK_COMPILING: dict[str, int] = {"xla_cpu_parallel_codegen_split_count": 1}
if version("jaxlib").startswith("0.10."):  # Later versions have only the new emitters.
    QUICK_COMPILING["xla_cpu_use_fusion_emitters"] = False
MOST_RIGIDITY = 1 - 1e-4  # Nearer to 1, rounding hides its gradient. One that starts at 1 stays.


class Linearisation:
    """A graph's error on one sample and its derivatives, compiled once for all fits."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._ends = np.cumsum([x.size for x in graph.weights.values()])

    def flat(self, weights: Mapping[str, Any]) -> Array:
        """Return the weights as one vector. Those not given have their first values.

        So do the last columns of a matrix whose group of features has grown with the form.
        """
        whole = {k: np.array(x, float) for k, x in self.graph.weights.items()}
        for name in whole.keys() & weights.keys():
            corner: Any = *map(slice, np.shape(weights[name])), ...
            whole[name][corner] = weights[name]
        return np.hstack([x.ravel() for x in whole.values()])

    def named(self, flat: Any) -> Weights:
        """Invert `flat`."""
        pairs = zip(self.graph.weights.items(), self._ends, strict=True)
        return {k: flat[end - x.size : end].reshape(x.shape) for (k, x), end in pairs}

    def __call__(
        self, flat: Array, samples: Sequence[Sample], probes: int = -1, seed: int = 0
    ) -> tuple[float, Array, Array]:
        """Return the mean relative error e, its gradient, and its curvature, the mean of JᵀJ / e.

        Each sample gets so many `probes`. With −1 even the gradient is left out.
        """
        x, gradient, sketches = flat.astype(np.float32), np.zeros(len(flat)), []
        errors = np.zeros(len(samples))
        for k, sample in enumerate(samples):
            size, rows = map(np.asarray, self._compiled(x, *sample, probes + 1, seed + k))
            errors[k] = error = max(float(size), 1e-12)
            if not (math.isfinite(error) and np.isfinite(rows).all()):
                return math.inf, gradient, np.eye(len(flat))
            gradient += rows[0] / error
            sketches.append(rows[1 : probes + 1].astype(float) / math.sqrt(error * max(probes, 1)))
        sketch = np.vstack(sketches)
        return float(errors.mean()), gradient / len(samples), sketch.T @ sketch / len(samples)

    @cached_property
    def _compiled(self) -> Any:
        import jax
        import jax.numpy as jnp

        from branchwork.circuits.backends.jax_graph import COMPILER_OPTIONS, evaluate

        def one(flat: Any, inputs: Any, truth: Any, factors: Any, count: Any, seed: Any) -> Any:
            def misses(flat: Any) -> Any:
                return (evaluate(self.graph, inputs, self.named(flat))[0] - truth) * factors

            def probe(k: Any, rows: Any) -> Any:
                signs = _signs(jnp, residual.size, seed * (MOST_PROBES + 1) + k)
                return rows.at[k].set(pull(jnp.where(k, signs.reshape(truth.shape), residual))[0])

            residual, pull = jax.vjp(misses, flat)
            rows = jnp.zeros((MOST_PROBES + 1, len(flat)), flat.dtype)
            return jnp.linalg.norm(residual), jax.lax.fori_loop(0, count, probe, rows)

        return jax.jit(one, compiler_options=COMPILER_OPTIONS | QUICK_COMPILING)


def _signs(xp: Any, count: int, seed: Any) -> Any:
    """Random ±1 by a multiplicative hash, which compiles far sooner than JAX's generator."""
    x = xp.arange(count, dtype=xp.uint32) + seed.astype(xp.uint32) * xp.uint32(0x9E3779B1)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        x = (x ^ x >> 15) * xp.uint32(factor)
    return xp.where(x >> 31, 1.0, -1.0)


def steps(
    model: Linearisation, start: Weights, samples: Sequence[Sample], frozen: Collection[str] = ()
) -> Iterator[tuple[Weights, float]]:
    """Yield the best weights so far and their mean relative error, after each damped step.

    A Cauchy prior about their first values holds the weights that the data does not fix, and
    prefers one large weight to many small ones. Its strength follows the error, which stands for
    the noise, so an exact form is fitted exactly.
    """
    names, x = model.graph.weights, model.flat(start)
    bounded = model.flat({k: k.endswith("/rigidity") for k in names}) > 0
    low, high = np.where(bounded, 0, -np.inf), np.where(bounded, MOST_RIGIDITY, np.inf)
    loose = (model.flat({k: k not in frozen for k in names}) > 0) & ~(bounded & (x == 1))
    probes = min(math.ceil((loose.sum() + SPARE_PROBES) / len(samples)), MOST_PROBES)
    centre, damping, curvature, kept = model.flat({}), FIRST_DAMPING, np.zeros(()), 0.0
    # Near 1, a small change of a rigidity is a large change of the wall's distance, so the
    # damping measures its steps on a finer scale.
    step_scales = np.where(bounded, np.clip((1 - x) / SMALL, 0.05, 1), 1)
    for seed in itertools.count(0, len(samples)):
        error, gradient, sketched = model(x, samples, probes, seed)
        if error == math.inf:
            yield model.named(x), error
            return
        curvature = kept * curvature + (1 - kept) * sketched
        prior = error / (EVIDENCE * len(samples)) / (SMALL**2 + (x - centre) ** 2)
        bend = CAUTION * curvature + np.diag(prior + damping * error / step_scales**2)
        step = _bounded_step(bend, gradient + prior * (x - centre), loose, low - x, high - x)
        for length, change in LENGTHS:
            trial, move = model(x + length * step, samples)[0], length * step
            if trial + (prior * move) @ (x - centre + move / 2) < error:
                kept = MEMORY * min(trial / error, 1)  # A long step outdates the curvature.
                x, error, damping = x + move, trial, damping * change
                break
        else:
            kept, damping = MEMORY, max(30 * damping, FIRST_DAMPING)
        yield model.named(x), error


def _bounded_step(bend: Array, slope: Array, free: Array, low: Array, high: Array) -> Array:
    """Newton's step in the free weights. One that would pass a bound stops, and the rest adapt."""
    step, stopped = np.zeros(len(slope)), free
    while stopped.any():
        step[free] = 0
        step[free] = -np.linalg.solve(bend[np.ix_(free, free)], (slope + bend @ step)[free])
        stopped = free & ((step < low) | (step > high))
        step, free = np.clip(step, low, high) * (free | (step != 0)), free & ~stopped
    return step
