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
from branchwork.train.branches import sizing
from branchwork.train.branches.layers import drawn, perceptron, with_ones
from branchwork.train.branches.linear import ridge
from branchwork.train.candidate import Branch, Brief
from branchwork.train.optimise.descent import BranchDesign, Descent
from branchwork.train.prepare.task import Task

# The sizes at the usual effort. The narrow width takes more steps, and serves where the scores and
# the coefficients are each no more than the wide one.
NARROW, WIDE, DEPTH, BATCH = 32, 48, 5, 64
MOST_COMPONENTS = 64  # of each input and of the outputs; the layers could not carry many more
TOLERANCE = 1e-5  # the share of the data left out of the components: below training's own floor
POINTS = 256  # the fewest in a batch, where each sample has only a few of its own
RATE, EPOCHS = 3e-3, 4000  # After so many passes the validation error has stopped falling.


class MLPBranch(Branch):
    """A perceptron from the inputs' principal scores x_k to the trunk's coefficients.

    The coefficients are [perceptron(Π_k (1 + [x_k, 1] A_k) − 1), 1] W. It suits any data.
    """

    name = "mlp"

    def start(self, task: Task, brief: Brief) -> Descent:
        """Return the untrained network, sized for the brief."""
        return Descent(design(task, brief), task)


BRANCH = MLPBranch()


def design(task: Task, brief: Brief) -> BranchDesign:
    """Return the network for a task. Its width and depth grow with `sizing.growth`."""
    growth, rows = sizing.growth(task, brief), task.split.training
    most = round(MOST_COMPONENTS * growth**0.2)
    components = task.components.leading(most, TOLERANCE)
    joint = task.output.scattered_by_sample and not task.on_mesh  # Meshes share their nodes here.
    if joint:
        trunk, count = neural_trunk.untrained(task), neural_trunk.FUNCTIONS
        level, size = np.zeros((count, task.channels)), 1.0
    else:
        count = min(enough(task.pod[1], TOLERANCE), most)
        trunk = trunks.pod(task, count)
        targets = trunk.coefficients(task, rows)
        level = targets.mean(axis=0)
        size = float(np.sqrt(np.sum(targets.var(axis=0)))) or 1.0
    few = max(count * task.channels, sum(map(len, components.sizes))) <= WIDE
    width = task.sized(round((NARROW if few else WIDE) * growth**0.2))
    depth = round(DEPTH * growth**0.1)

    def hidden(*scores: Wire) -> Wire:
        factors = [
            1 + with_ones(x) @ drawn(f"lift {k}", (x.shape[1] + 1, width), 0.2, task.seed)
            for k, x in enumerate(scores)
        ]
        return perceptron("branch", reduce(operator.mul, factors) - 1, depth, task.seed)

    def network(*scores: Wire) -> Wire:
        readout = drawn("readout", (width + 1, level.size), 0.01, task.seed)
        return (with_ones(hidden(*scores)) @ readout).reshape(-1, *level.shape)

    def least_squares(weights: dict[str, Array]) -> dict[str, Array]:
        """Correct the last layer. Damping pulls towards the trained one, so this does no harm."""
        inputs = [x[rows] for x in task.inputs]
        (features,) = eager.run(lambda *xs: hidden(*components.each(*xs)), inputs, weights)
        readout = weights["readout"]
        misses = (
            (targets - level).reshape(len(rows), -1) / size - features @ readout[:-1] - readout[-1]
        )
        # Dividing each square by its length turns the sum of squares into the sum of the errors.
        lengths = np.linalg.norm(misses, axis=1) + 1e-12
        matrix, offset = ridge(features, misses, np.sqrt(task.norms[rows] * lengths))
        return weights | {"readout": readout + np.r_[matrix, offset[None]]}

    return BranchDesign(
        "mlp",
        components.each,
        network,
        lambda found: found * size + level,
        lambda values: (trunk.project(values) - level) / size,
        trunk,
        batch=max(BATCH, POINTS // task.output.count) if joint else BATCH,
        rate=RATE,
        epochs=round(EPOCHS * growth),
        polish=None if joint or task.has_missing else least_squares,
    )
