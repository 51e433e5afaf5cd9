"""The MLP trunk, for scattered points."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.graph import Wire
from branchwork.circuits.network import Network
from branchwork.numerics.principal import enough
from branchwork.train.branches.layers import drawn, perceptron, with_ones
from branchwork.train.candidate import Effort
from branchwork.train.optimise import devices
from branchwork.train.optimise.descent import step_cost
from branchwork.train.optimise.loop import Loop, State
from branchwork.train.prepare.task import Task
from branchwork.train.trunks import TrunkBasis

FUNCTIONS, DEPTH = 48, 2  # the width and the layers, which are paid for at every point
WAVES = 4  # for each axis, as the first features; from raw coordinates detail is learned slowly
BATCH, STEPS, RATE = 128, 3000, 3e-3  # of the training to a POD, in points, which takes seconds


def functions(task: Task, points: Wire) -> Wire:
    """Return (batch, FUNCTIONS) values at (batch, d) points, periodic along a periodic axis."""
    return _in_unit_box(task, task.domain.unit(points))


def _in_unit_box(task: Task, unit: Wire) -> Wire:
    periodic = task.domain.box.periodic
    order = np.arange(2 * WAVES)
    rates = np.pi * np.outer(1 + periodic, order // 2 + 1)
    waves = rec.cos(unit[:, :, None] * rates - order % 2 * np.pi / 2) / (order // 2 + 1)
    features = with_ones(waves.reshape(unit.shape[0], -1))
    lift = drawn("trunk lift", (features.shape[1], FUNCTIONS), 0.5, task.seed)
    return perceptron("trunk", features @ lift, DEPTH, task.seed)


def untrained(task: Task) -> TrunkBasis:
    """Return the trunk with random weights, to be trained along with a branch."""
    graph = eager.for_one(lambda x: functions(task, x) / FUNCTIONS**0.5, [task.domain.corner.shape])
    return TrunkBasis("mlp", Network(graph), lambda values: values)


def trained(task: Task, most: int | None, effort: Effort) -> TrunkBasis:
    """Return the trunk trained to span the outputs' POD, with a last layer by least squares."""
    gridded = task.on_grid or task.output.scattered_by_sample
    points = task.domain.nodes if gridded else task.points
    axes, sizes = task.pod
    count = min(enough(sizes, 1e-6), most or FUNCTIONS, FUNCTIONS)
    wanted = axes[:count].T * sizes[:count] / (sizes[0] or 1.0) * len(points) ** 0.5

    def network(batch: Wire) -> Wire:
        readout = drawn("trunk readout", (FUNCTIONS, count), 0.01, task.seed)
        return _in_unit_box(task, batch) @ readout

    batch = min(BATCH, len(points))
    graph = rec.trace(network, (devices.share(batch), points.shape[1]))

    def loss(weights: Mapping[str, Any], batch: Any, step: Any) -> Any:
        return jnp.sum((evaluate(graph, batch[:1], weights)[0] - batch[1]) ** 2)

    data = [x.astype(np.float32) for x in (task.domain.unit(points), wanted)]
    state = State.of(graph.weights)
    weights = Loop(loss, data, state, batch, RATE, step_cost(graph), STEPS, task.seed).run(effort)
    (features,) = eager.run(lambda x: functions(task, x), [points], weights)
    readout = np.linalg.lstsq(features, axes[:count].T, rcond=1e-5)[0]
    modes = features @ readout
    inverse = np.linalg.pinv(modes, 1e-4)
    graph = eager.for_one(lambda x: functions(task, x) @ readout, [points.shape[1:]])
    trunk = TrunkBasis(
        "mlp", Network(graph.with_weights(weights)), lambda x: rec.along(inverse, x, 1), gridded
    )
    return trunk if task.output.scattered_by_sample else replace(trunk, modes=modes)
