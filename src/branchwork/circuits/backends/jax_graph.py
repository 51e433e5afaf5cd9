"""A graph read as a JAX function of one sample, in true arithmetic or with its gadgets fused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from branchwork.circuits.graph import Graph, Wire, realise
from branchwork.circuits.ops import OPS
from branchwork.circuits.relu import ranges

# For trained networks in float32: the fused library kernels are slower on products this small.
COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
# Operations that JAX does better, or differently, than their plain array code.
_SPECIAL = {
    "detach": jax.lax.stop_gradient,
    "window": lambda x, starts, width: jax.vmap(
        lambda start: jax.lax.dynamic_slice_in_dim(x, start, width, allow_negative_indices=False)
    )(starts),
    "item": lambda results, index: results[index],
}


def evaluate(
    graph: Graph,
    inputs: Sequence[Any],
    weights: Mapping[str, Any] | None = None,
    gadgets: bool = False,
) -> list[jax.Array]:
    """The outputs for one sample, in the precision of the inputs. Safe under jit, vmap and grad.

    `weights` replaces trainable leaves by name. With `gadgets`, each node that has a ReLU gadget
    gives the gadget's value, or NaN if an operand is outside the gadget's range.
    """
    weights = weights or {}
    leaves = {x: weights[x.attrs["name"]] for x in graph.nodes if x.attrs.get("name") in weights}
    return evaluate_with(graph, inputs, leaves, gadgets)


def evaluate_with(
    graph: Graph,
    inputs: Sequence[Any],
    leaves: Mapping[Wire, Any],
    gadgets: bool,
    loop_dtype: Any = None,
) -> list[jax.Array]:
    """As `evaluate`, with any of the constants given, which keeps them out of compiled code."""
    reading = _Reading(jnp.result_type(float, *inputs), gadgets, loop_dtype)
    with jax.default_matmul_precision("highest"):
        outputs = reading.run(graph, [reading.cast(x) for x in inputs], leaves)
    return [jnp.asarray(x) for x in outputs]


def compiled(
    graph: Graph, gadgets: bool, rough: bool = False
) -> Callable[[list[Any], list[Any]], list[Any]]:
    """From a batch of inputs, and some more that all samples share, to float64 NumPy outputs.

    A `rough` program takes the samples in turn, and runs its loops in float32.
    """
    leaves = [x for x in graph.nodes if x.array is not None]
    with jax.enable_x64(True):
        arrays = jax.device_put([realise(x.array) for x in leaves])

    def one(arrays: list[Any], inputs: list[Any], shared: list[Any]) -> list[jax.Array]:
        given = dict(zip(leaves, arrays, strict=True))
        return evaluate_with(graph, inputs + shared, given, gadgets, "float32" if rough else None)

    def in_turn(arrays: list[Any], inputs: list[Any], shared: list[Any]) -> list[jax.Array]:
        return jax.lax.map(lambda sample: one(arrays, sample, shared), inputs)

    together = jax.vmap(one, in_axes=(None, 0, None))
    many = jax.jit(in_turn, compiler_options=COMPILER_OPTIONS) if rough else jax.jit(together)

    def run(inputs: list[Any], shared: list[Any]) -> list[Any]:
        with jax.enable_x64(True):
            return list(map(np.asarray, many(arrays, inputs, shared)))

    return run


@dataclass(frozen=True)
class _Reading:
    dtype: Any
    gadgets: bool
    loop_dtype: Any = None
    last_turn: Any = None  # inside a loop: whether this turn is its last

    def cast(self, array: Any) -> jax.Array:
        return jnp.asarray(array, self.dtype if jnp.result_type(array).kind == "f" else None)

    def run(self, graph: Graph, inputs: Sequence[Any], leaves: Mapping[Wire, Any]) -> list[Any]:
        values = dict(zip(graph.inputs, inputs, strict=True))
        for x in graph.nodes[len(inputs) :]:
            if x.array is not None:
                values[x] = self.cast(leaves[x] if x in leaves else realise(x.array))
            else:
                values[x] = self.apply(x, [values[arg] for arg in x.args])
        return [values[x] for x in graph.outputs]

    def apply(self, x: Wire, args: list[Any]) -> Any:
        if x.op == "number":
            return x.attrs["value"]
        if x.body and x.op == "loop" and self.loop_dtype:
            inner = _Reading(self.loop_dtype, self.gadgets)
            return list(map(self.cast, inner.loop(x.body, list(map(inner.cast, args)), **x.attrs)))
        if x.body and x.op == "loop":
            return self.loop(x.body, args, **x.attrs)
        if x.body and self.gadgets:
            if limits := ranges.of_gadget(x.body):  # Marked afterwards, XLA computes it twice.
                args = [*args[:-1], jnp.where(_outside(args[-1], limits), jnp.nan, args[-1])]
            return replace(self, last_turn=None).run(x.body, args, {})[0]
        if x.op in _SPECIAL:
            return _SPECIAL[x.op](*args, **x.attrs)  # type: ignore[operator]
        value = OPS[x.op].value(jnp, *args, **x.attrs)
        return self.guarded(x, args, value) if self.gadgets else value

    def guarded(self, x: Wire, args: list[Any], value: Any) -> Any:
        """The value, with NaN where the node is outside its range or has been given a NaN.

        XLA's fused kernels drop a NaN in a maximum, and so in the clip of a broken line.
        """
        if x.op == "sawtooth":
            lost = _outside(args[0], ranges.of_sawtooth(**x.attrs))
        elif x.op == "polyline":
            lost = jnp.isnan(args[0])
            if self.last_turn is not None:  # Later sweeps mend an overshoot of the early ones.
                limits = ranges.of_table(args[1], ranges.TABLE_LEEWAY)
                lost |= self.last_turn & _outside(args[0], limits)
        elif x.op == "maximum":
            lost = jnp.isnan(args[0]) | jnp.isnan(args[1])
        elif x.op == "max":
            lost = jnp.isnan(args[0].sum(**x.attrs))
        else:
            return value
        return jnp.where(lost, jnp.nan, value)

    def loop(
        self, body: Graph, args: list[Any], length: int, states: int, sliced: int
    ) -> list[Any]:
        def step(state: list[Any], turn: Any) -> tuple[list[Any], list[Any]]:
            rows, last = turn
            inputs = [*state, *rows, *args[states + sliced :]]
            results = replace(self, last_turn=last).run(body, inputs, {})
            return [jnp.asarray(x, self.dtype) for x in results[:states]], results[states:]

        start = [jnp.asarray(x, self.dtype) for x in args[:states]]
        last = np.arange(length) == length - 1 if self.gadgets else None
        final, collected = jax.lax.scan(step, start, (args[states : states + sliced], last), length)
        return [*final, *collected]


def _outside(operand: Any, limits: ranges.Range) -> Any:
    return (operand < limits[0]) | (operand > limits[1])
