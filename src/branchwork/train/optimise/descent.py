"""A branch that is trained by the loop: its design, its loss on data, and its candidate."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.graph import Graph, Wire
from branchwork.circuits.network import Network
from branchwork.model.precision import split_after_scaling
from branchwork.model.trunks.trunk import combine_at_point
from branchwork.numerics.arrays import Array
from branchwork.train.candidate import Effort, Surrogate
from branchwork.train.mesh_domain import MeshGeometry
from branchwork.train.optimise import devices, soap
from branchwork.train.optimise.loop import Loop, Loss, State
from branchwork.train.prepare.task import Task
from branchwork.train.trunks import TrunkBasis

POINTS_PER_STEP = 1024  # over a batch, where the trunk is evaluated at scattered points
FEWEST_STEPS = 400  # that `epochs` allows, since SOAP needs about 200 to learn its bases
# The cost model, in nominal seconds: for a unit of a graph's work, a node, and a product in SOAP.
PER_WORK, PER_NODE, PER_PRODUCT = 6.8e-10, 5e-7, 9e-11


@dataclass(frozen=True, eq=False)
class BranchDesign:
    """A branch to be trained by gradient descent: `decode(network(*encode(*inputs)))`.

    Each function takes and returns wires whose first axis counts samples.

    Args:
        name: The name of its `Branch`.
        encode: Turns the (batch, m, c) inputs into a tuple of features. It runs once for each
            sample, before training, and so has no weights.
        network: Turns the features into one array, the result. Its weights may have any shapes.
        decode: Turns the result into the trunk's (batch, p, c) coefficients, with no weights.
        target: Gives the right result from (batch, q, c) outputs where the trunk reads them.
        trunk: The p functions of position.
        batch: The samples in one step on a CPU. An accelerator takes several times as many.
        rate: The largest step size, which is about how far a step moves each weight.
        epochs: The passes over the samples beyond which a round without a deadline ends.
        polish: Improves the weights at the end of a round, if it is given.
        momentum: The decay of the running mean of the gradients.
        geometry: On meshes, the arrays of each sample's that `encode` takes after the inputs.
    """

    name: str
    encode: eager.Batched
    network: eager.Batched
    decode: Callable[[Wire], Wire]
    target: Callable[[Wire], Wire]
    trunk: TrunkBasis
    batch: int
    rate: float
    epochs: int
    polish: Callable[[dict[str, Array]], dict[str, Array]] | None = None
    momentum: float = soap.MOMENTUM
    geometry: MeshGeometry | None = None

    def branch(self, *inputs: Wire) -> Wire:
        """Return the (batch, p, c) coefficients for (batch, m, c) inputs."""
        return self.decode(self.network(*self.encode(*inputs)))


class Descent:
    """The `Candidate` that trains a `BranchDesign` on a task's mean relative L2 error.

    The loss compares the network's result with its target where it can, as that saves decoding.
    Outputs with gaps are compared at their known cells, and scattered ones at their points.
    """

    def __init__(self, design: BranchDesign, task: Task) -> None:
        self.design, self.task, self.finished = design, task, False
        rows = task.split.training
        features = eager.run(design.encode, task.arguments(rows, design.geometry))
        # Faster devices put the square root of their speed into the batch, as a power of two.
        batch = min(design.batch << math.ceil(math.log2(devices.speedup()) / 2), len(rows))
        share = devices.share(batch)

        def traced(function: eager.Batched, count: int) -> Graph:
            return rec.trace(function, *((count, *x.shape[1:]) for x in features))

        def whole(*xs: Wire) -> Wire:
            return design.decode(design.network(*xs))

        data: dict[str, Any] = {"features": features, "norms": task.norms[rows]}
        trunk, modes = design.trunk.network.graph, design.trunk.modes
        at_nodes = modes is not None or (design.trunk.nodal and (task.on_grid or task.on_mesh))
        # A POD leaves masked points out by itself, but no other gaps.
        if at_nodes and not (task.has_missing if modes is not None else task.has_gaps):
            graph = traced(design.network, batch)
            data["targets"] = eager.run(design.target, [design.trunk.known(task)[rows]])[0]
            loss, cost = _loss_on_targets(traced(design.network, share)), step_cost(graph)
        elif at_nodes:

            def at_points(*xs: Wire) -> Wire:
                return whole(*xs) if modes is None else rec.along(modes, whole(*xs), 1)

            graph = traced(at_points, batch)
            data |= {"targets": task.values[rows], "counted": _counted(task.truth[rows])}
            loss, cost = _loss_on_targets(traced(at_points, share)), step_cost(graph)
        else:
            graph, shape = traced(whole, batch), (len(rows), task.values.shape[1])
            scaling, trunk = split_after_scaling(trunk, [0])
            points = task.points[rows] if task.points.ndim == 3 else task.points[None]
            scaled = Runner(scaling)([points.reshape(-1, points.shape[-1])])
            data["points"] = [
                np.broadcast_to(x.reshape(-1, shape[1], *x.shape[1:]), shape + x.shape[1:])
                for x in scaled
            ]
            data |= {"values": task.values[rows], "counted": _counted(task.truth[rows])}
            count = min(shape[1], max(POINTS_PER_STEP // batch, 1))
            loss = _loss_at_points(traced(whole, share), trunk, count)
            cost = step_cost(graph) + step_cost(trunk, batch * count)
        data = jax.tree.map(lambda x: x.astype(np.float32), data)
        state = State.of(graph.weights | trunk.weights)
        most = max(design.epochs * len(rows) // batch, FEWEST_STEPS)
        self.loop = Loop(
            loss, data, state, batch, design.rate, cost, most, task.seed, design.momentum
        )

    def advance(self, effort: Effort) -> Surrogate:
        """Train for one round, and return the branch and trunk with their weights so far."""
        design, loop = self.design, self.loop
        weights = loop.run(effort)
        self.finished = effort.deadline is None and effort.work >= loop.most_steps * loop.cost
        trunk = replace(design.trunk, project=lambda values: design.decode(design.target(values)))
        if trunk.network.graph.weights:
            trunk = replace(trunk, network=Network(trunk.network.graph.with_weights(weights)))
        weights = design.polish(weights) if design.polish else weights
        return Surrogate(design.name, design.branch, trunk, weights, geometry=design.geometry)


def step_cost(graph: Graph, repeats: int = 1) -> float:
    """Return the nominal seconds of a step that differentiates `repeats` evaluations of a graph."""
    arithmetic = PER_WORK * repeats * graph.work + PER_PRODUCT * soap.multiplications(graph.weights)
    return arithmetic / devices.speedup() + PER_NODE * _nodes(graph)


def _nodes(graph: Graph) -> int:
    return sum(x.attrs["length"] * _nodes(x.body) if x.body else 1 for x in graph.nodes if x.args)


def relative_error(difference: Any, norms: Any) -> Any:
    """Return the mean of rms(difference) / norm over (batch, ...) errors and (batch,) norms."""
    squares = jnp.mean(difference.reshape(len(norms), -1) ** 2, axis=1)
    return jnp.mean(jnp.sqrt(squares + 1e-20) / norms)


def _counted(truth: Array) -> Array:
    """Return factors for (n, q, c) errors that make their mean square that of the known cells."""
    known = ~np.isnan(truth)
    return np.asarray(known / np.sqrt(known.mean(axis=(1, 2), keepdims=True)))


def _loss_on_targets(network: Graph) -> Loss:
    def loss(weights: Mapping[str, Any], batch: Any, step: Any) -> Any:
        (found,) = evaluate(network, batch["features"], weights)
        return relative_error((found - batch["targets"]) * batch.get("counted", 1), batch["norms"])

    return loss


def _loss_at_points(branch: Graph, trunk: Graph, count: int) -> Loss:
    """Return the loss at `count` of each sample's points, which change from step to step.

    `trunk` takes a point as the list of arrays that its scaling gave, in float64, beforehand.
    """

    def loss(weights: Mapping[str, Any], batch: Any, step: Any) -> Any:
        def at(coefficients: Any, point: Any) -> Any:
            return combine_at_point(coefficients, evaluate(trunk, point, weights))

        total = batch["values"].shape[1]
        some = (step + jnp.arange(count) * (total // count)) % total
        (coefficients,) = evaluate(branch, batch["features"], weights)
        points = [x[:, some] for x in batch["points"]]
        found = jax.vmap(jax.vmap(at, (None, 0)))(coefficients, points)
        misses = (found - batch["values"][:, some]) * batch["counted"][:, some]
        return relative_error(misses, batch["norms"])

    return loss
