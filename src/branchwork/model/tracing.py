"""A model as a JAX function of one sample."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from branchwork.circuits import direct
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.graph import Graph
from branchwork.errors import BranchworkError
from branchwork.model.inputs.specs import by_name
from branchwork.model.meshes.fixing import trunk_of_points
from branchwork.model.parts import ModelParts
from branchwork.model.precision import split_after_scaling
from branchwork.model.trunks.trunk import combine_at_point
from branchwork.numerics.arrays import Array


def traced(model: ModelParts, inputs: Any, points: Any) -> Any:
    """Return the outputs at the points, or on the model's grid, in the inputs' precision.

    A model that has its `experience` is differentiated within the span of its training fields.
    """
    where, shape = _points(model, points)
    readings = _readings(model, inputs)
    for k, (x, (name, spec)) in enumerate(zip(readings, model.inputs.items(), strict=True)):
        if isinstance(x, jax.core.Tracer) and spec.statistics and model.experience:
            if ("span", name) not in model.cache:
                model.cache["span", name] = spec.statistics.span(model.budget.total)
            span = model.cache["span", name]
            readings[k] = x if span is None else _varying_within(span, x)
    values = _contracted(model, readings, where)
    values = values.reshape(*shape, values.shape[1])
    return model.as_given(values.clip(min=0) if model.positive else values)


def channels(model: ModelParts, inputs: Any, points: Any) -> jax.Array:
    """Return branch times trunk at (q, d) points as (q, c), with derivatives in every direction."""
    return _contracted(model, _readings(model, inputs), points)


def located(model: ModelParts, points: Array) -> Array:
    """Return (q, d) points as the trunk takes them."""
    if not model.meshing:
        return np.asarray(model.domain.wrapped(points))
    if np.array_equal(points, model.points):
        return model.meshing.elements.located_nodes[: len(points)]
    return model.meshing.elements.locate(points)[0]


def _as_array(given: Any) -> Any:
    """A JAX array if any part is one, and otherwise a NumPy array, which keeps all its digits."""
    in_jax = any(isinstance(x, jax.Array) for x in jax.tree.leaves(given))
    return jnp.asarray(given) if in_jax else np.asarray(given)


def _readings(model: ModelParts, inputs: Any) -> list[Any]:
    readings = []
    for name, given in by_name(model.inputs, inputs).items():
        shape = model.inputs[name].shape
        given = _as_array(model.legend.real_input(name, given, shape))
        if given.size != math.prod(shape):
            raise BranchworkError(
                f"The input {name!r} has shape {given.shape}, and calling a model takes one sample "
                f"of shape {shape}. For a batch, use predict() or jax.vmap."
            )
        readings.append(given.reshape(shape))
    return readings


def _varying_within(modes: Array, readings: jax.Array) -> jax.Array:
    """The same readings, whose changes are projected on the (r, m) orthonormal modes."""

    def projected(change: Any, *_: Any) -> jax.Array:
        basis = jnp.asarray(modes.astype(change.dtype))
        scores = jnp.dot(basis, change.ravel(), precision="highest")
        return jnp.dot(scores, basis, precision="highest").reshape(change.shape)

    same = jax.custom_jvp(lambda x: x)
    same.defjvps(projected)
    return same(readings)


def _contracted(model: ModelParts, readings: list[Any], points: Any) -> jax.Array:
    """NumPy inputs are scaled, and NumPy points go through the trunk, before any cast."""
    dtype = jnp.result_type(float, *readings)
    plain = tuple(k for k, x in enumerate(readings) if isinstance(x, np.ndarray))
    if ("call", plain) not in model.cache:
        scaling, branch = split_after_scaling(model.branch.graph, plain)
        trunk = Runner(model.trunk.graph, gadgets=False)
        trunk.expect(0)  # NumPy runs it, since JAX has no float64 inside a transformation.
        # As one program, a call outside jit does not compile every operation on its own.
        model.cache["call", plain] = scaling, trunk, jax.jit(partial(_product, model, branch))
    scaling, trunk, product = model.cache["call", plain]
    scaled = direct.values(scaling, [readings[k].astype(float) for k in plain])
    given = [*scaled, *(x for k, x in enumerate(readings) if k not in plain)]
    if isinstance(points, np.ndarray):
        values, *indices = trunk([located(model, points.astype(float))])
        points = values.astype(dtype), *(x.astype(np.int32) for x in indices)
    return product([x.astype(dtype) for x in given], points)


def _product(model: ModelParts, branch: Graph, readings: list[jax.Array], points: Any) -> jax.Array:
    """`points` are (q, d), located on a mesh, or the tuple of the trunk's outputs at them."""
    dtype = jnp.result_type(float, *readings)
    coefficients = evaluate(branch, readings)[0].reshape(model.p, -1)

    if not isinstance(points, tuple):
        trunk = model.trunk.graph
        if points.ndim == 2:
            trunk, points = trunk_of_points(model), model.domain.wrapped(points.astype(dtype))
        points = jax.vmap(lambda x: evaluate(trunk, [x]))(points)
    return jax.vmap(combine_at_point, (None, 0))(coefficients, points)


def _points(model: ModelParts, points: Any) -> tuple[Any, tuple[int, ...]]:
    """The points as (q, d), and the shape that their values take. A bare number has none."""
    dimension = model.domain.dimension
    if points is None:
        return model.points, model.grid
    if isinstance(points, tuple) and all(_as_array(nodes).ndim == 1 for nodes in points):
        xp: Any = jnp if any(isinstance(nodes, jax.Array) for nodes in points) else np
        points = xp.stack(xp.meshgrid(*points, indexing="ij"), axis=-1)
    points = _as_array(points)
    dropped = list(model.meshing.mesh.dropped) if model.meshing else []
    if dropped and points.shape[-1:] == (dimension + len(dropped),):
        points = points[..., np.delete(np.arange(points.shape[-1]), dropped)]
    if points.shape[-1:] != (dimension,) and (dimension > 1 or points.ndim > 1):
        raise BranchworkError(
            f"The points have shape {points.shape}. Give them as (count, {dimension})."
        )
    return points.reshape(-1, dimension), (points.size // dimension,) if points.ndim else ()
