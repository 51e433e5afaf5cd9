"""The MLP branch: gated residual layers on the inputs' scores.

Several inputs meet in a product, as in MIONet (Jin, Meng and Lu 2022). The trunk is the outputs'
POD, or an MLP that trains along with the branch if each sample has its own points.
"""

import operator
from functools import reduce

import numpy as np

from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array
from branchwork.numerics.principal import enough
from branchwork.train import neural_trunk, trunks
from branchwork.train.branches.layers import drawn, perceptron, with_ones
from branchwork.train.branches.linear import ridge
from branchwork.train.optimise.descent import Descent, Design
from branchwork.train.prepare.task import Task

DEPTH, MOST_SCORES, MOST_MODES = 5, 64, 64


def obstacle(task: Task) -> str | None:
    return None


def enter(task: Task, baseline: float) -> Descent:
    return Descent(design(task, baseline), task)


def design(task: Task, baseline: float) -> Design:
    components, rows = (
        task.components.leading(MOST_SCORES, min(baseline / 300, 1e-4)),
        task.split.training,
    )
    joint = task.output.scattered_by_sample
    if joint:
        trunk, count = neural_trunk.untrained(task), neural_trunk.FUNCTIONS
        level, size = np.zeros((count, task.channels)), 1.0
    else:
        count = min(enough(task.pod[1], min(baseline / 300, 1e-4)), MOST_MODES)
        trunk = trunks.pod(task, count)
        targets = trunk.coefficients(task, rows)
        level = targets.mean(axis=0)
        size = float(np.sqrt(np.sum(targets.var(axis=0)))) or 1.0
    few = max(count * task.channels, sum(map(len, components.sizes))) <= 48
    width = task.sized(32 if few else 48)

    def hidden(*scores: Wire) -> Wire:
        factors = [
            1 + with_ones(x) @ drawn(f"lift {k}", (1, x.shape[1] + 1, width), 0.2, task.seed)[0]
            for k, x in enumerate(scores)
        ]
        return perceptron("branch", reduce(operator.mul, factors) - 1, DEPTH, task.seed)

    def network(*scores: Wire) -> Wire:
        readout = drawn("readout", (1, width + 1, level.size), 0.01, task.seed)[0]
        return (with_ones(hidden(*scores)) @ readout).reshape(-1, *level.shape)

    def least_squares(weights: dict[str, Array]) -> dict[str, Array]:
        """Correct the last layer. Damping pulls towards the trained one, so this does no harm."""
        inputs = [x[rows] for x in task.inputs]
        (features,) = eager.run(lambda *xs: hidden(*components.each(*xs)), inputs, weights)
        (readout,) = weights["readout"]
        misses = (
            (targets - level).reshape(len(rows), -1) / size - features @ readout[:-1] - readout[-1]
        )
        matrix, offset = ridge(features, misses, np.sqrt(task.norms[rows] * _lengths(misses)))
        return weights | {"readout": (readout + np.r_[matrix, offset[None]])[None]}

    return Design(
        "mlp",
        components.each,
        network,
        lambda found: found * size + level,
        lambda values: (trunk.project(values) - level) / size,
        trunk,
        batch=max(64, 256 // task.output.count) if joint else 64,
        rate=3e-3,
        epochs=4000,
        polish=None if joint or task.has_missing else least_squares,
    )


def _lengths(misses: Array) -> Array:
    """Dividing squares by these turns their sum into the sum of the lengths."""
    return np.linalg.norm(misses, axis=1) + 1e-12
