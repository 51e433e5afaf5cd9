"""The JAX backend: a graph as a function of one sample, in true arithmetic or with its gadgets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Graph, Wire, realise
from branchwork.circuits.ops import OPS, elementwise
from branchwork.circuits.relu import ranges
from branchwork.circuits.walker import Walker

# For trained networks in float32: the fused library kernels are slower on products this small.
COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}


def evaluate(
    graph: Graph,
    inputs: Sequence[Any],
    weights: Mapping[str, Any] | None = None,
    gadgets: bool = False,
) -> list[jax.Array]:
    """Return the outputs for one sample, in the inputs' precision. Safe under jit, vmap and grad.

    `weights` replaces trainable leaves by name. With `gadgets`, each node that has a ReLU gadget
    gives the gadget's value, or NaN if an operand is outside the gadget's range.
    """
    graph, weights = rec.sized(graph, map(np.shape, inputs)), weights or {}
    leaves = {x: weights[x.attrs["name"]] for x in graph.nodes if x.attrs.get("name") in weights}
    return _JaxWalker(jnp.result_type(float, *inputs), leaves, gadgets).run(graph, inputs)


def compiled(
    graph: Graph, gadgets: bool, rough: bool = False
) -> Callable[[list[Any], list[Any]], list[Any]]:
    """Compile a function from a batch of inputs, and some that all share, to float64 outputs.

    A `rough` program takes the samples in turn, and runs its loops in float32.
    """
    leaves = [x for x in graph.nodes if x.array is not None]
    with jax.enable_x64(True):
        arrays = jax.device_put([realise(x.array) for x in leaves])

    def one(arrays: list[Any], inputs: list[Any], shared: list[Any]) -> list[jax.Array]:
        given = dict(zip(leaves, arrays, strict=True))
        walker = _JaxWalker(jnp.float64, given, gadgets, jnp.float32 if rough else None)
        return walker.run(graph, inputs + shared)

    def in_turn(arrays: list[Any], inputs: list[Any], shared: list[Any]) -> list[jax.Array]:
        return jax.lax.map(lambda sample: one(arrays, sample, shared), inputs)

    together = jax.vmap(one, in_axes=(None, 0, None))
    many = jax.jit(in_turn, compiler_options=COMPILER_OPTIONS) if rough else jax.jit(together)

    def run(inputs: list[Any], shared: list[Any]) -> list[Any]:
        with jax.enable_x64(True):
            return list(map(np.asarray, many(arrays, inputs, shared)))

    return run


@dataclass(frozen=True)
class _JaxWalker(Walker):
    dtype: Any
    leaves: Mapping[Wire, Any]  # values in place of stored ones, which keeps them out of the code
    gadgets: bool = False
    loop_dtype: Any = None
    last_turn: Any = None  # inside a loop: whether this turn is its last

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[jax.Array]:
        with jax.default_matmul_precision("highest"):
            return list(map(jnp.asarray, self.walk(graph, list(map(self.cast, inputs)))))

    def cast(self, array: Any) -> jax.Array:
        return jnp.asarray(array, self.dtype if jnp.result_type(array).kind == "f" else None)

    def leaf(self, x: Wire) -> Any:
        value = self.leaves[x] if x in self.leaves else super().leaf(x)
        return value if x.op == "number" else self.cast(value)

    def gadget(self, circuit: Graph, args: list[Any]) -> Any:
        if limits := ranges.of_gadget(circuit):  # Marked afterwards, XLA computes it twice.
            args = [
                *args[:-1],
                jnp.where(elementwise.outside(args[-1], *limits), jnp.nan, args[-1]),
            ]
        return replace(self, last_turn=None).walk(circuit, args)[0]

    def apply(self, x: Wire, args: list[Any]) -> Any:
        op = OPS[x.op]
        value = (op.jax or op.value)(jnp, *args, **x.attrs)
        if self.gadgets and op.guard:
            return jnp.where(op.guard(jnp, self.last_turn, *args, **x.attrs), jnp.nan, value)
        return value

    def loop(self, step: Graph, length: int, state: list, sliced: list, fixed: list) -> list[Any]:
        if self.loop_dtype:
            inner = replace(self, dtype=self.loop_dtype, loop_dtype=None)
            args = (list(map(inner.cast, group)) for group in (state, sliced, fixed))
            return list(map(self.cast, inner.loop(step, length, *args)))

        def turn(now: list[Any], given: Any) -> tuple[list[Any], list[Any]]:
            rows, last = given
            results = replace(self, last_turn=last).walk(step, [*now, *rows, *fixed])
            return [jnp.asarray(x, self.dtype) for x in results[: len(now)]], results[len(now) :]

        start = [jnp.asarray(x, self.dtype) for x in state]
        last = np.arange(length) == length - 1 if self.gadgets else None
        final, collected = jax.lax.scan(turn, start, (sliced, last), length)
        return [*final, *collected]
