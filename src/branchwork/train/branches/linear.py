"""The linear branch: least squares from the inputs' scores, damped to suit groups left out."""

import numpy as np

from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.numerics import grouping
from branchwork.numerics.arrays import Array
from branchwork.train import trunks
from branchwork.train.branches import local
from branchwork.train.candidate import Branch, Brief, Solved, Surrogate
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import Task

CUT_OFFS = np.logspace(-11, 1, 37)  # relative to the largest singular value
MOST_OF_A_GROUP, MOST_GROUPED = 24, 4096  # samples, on which the damping is chosen


class LinearBranch(Branch):
    """The affine map from the inputs' principal scores to the outputs' POD coefficients."""

    name, direct, floor = "linear", True, 0.0

    def why_unsuitable(self, task: Task) -> None:
        """It suits every task. On differing meshes it is linear in each node's own features."""

    def start(self, task: Task, brief: Brief) -> Solved:
        if isinstance(task, MeshTask) and not task.aligned:
            return Solved(lambda _: local.solve(task))
        return Solved(lambda _: solve(task))


BRANCH = LinearBranch()


def solve(task: Task) -> Surrogate:
    """Return the linear branch's fit to the training rows."""
    rows, trunk = task.split.training, trunks.pod(task)
    components = task.components.leading(task.sized(max(map(len, task.components.sizes))), 0)
    (scores,) = eager.run(components.scores, [x[rows] for x in task.inputs])
    targets = trunk.coefficients(task, rows)
    flat, groups = targets.reshape(len(rows), -1), task.split.groups[rows]
    matrix, offset = ridge(scores, flat, task.norms[rows], groups)

    def branch(*inputs: Wire) -> Wire:
        return (components.scores(*inputs) @ matrix + offset).reshape(-1, *targets.shape[1:])

    return Surrogate("linear", branch, trunk)


def ridge(
    features: Array, targets: Array, norms: Array, groups: Array | None = None
) -> tuple[Array, Array]:
    """Return the matrix and offset with the least mean relative error on groups left out in turn.

    Without `groups`, each sample is a group of its own.
    """
    whole = _LeastSquares(features, targets, norms)
    if groups is None or len(np.unique(groups)) == len(groups):
        return whole.solution(whole.best_cut_off(np.arange(len(norms))))
    rows = grouping.dealt(groups, MOST_OF_A_GROUP)[:MOST_GROUPED]
    some = _LeastSquares(features[rows], targets[rows], norms[rows])
    return whole.solution(some.best_cut_off(groups[rows]))


class _LeastSquares:
    """The singular value decomposition of a weighted, centred least-squares problem."""

    def __init__(self, features: Array, targets: Array, norms: Array) -> None:
        self.norms, self.weights = norms, 1 / np.maximum(norms, 0.3 * np.median(norms))[:, None]
        self.shares = self.weights**2 / np.sum(self.weights**2)
        self.centre, self.level = (np.sum(self.shares * x, axis=0) for x in (features, targets))
        weighted = (features - self.centre) * self.weights
        self.left, self.sizes, self.right = np.linalg.svd(weighted, full_matrices=False)
        self.wanted = (targets - self.level) * self.weights
        self.along = self.left.T @ self.wanted

    def solution(self, cut_off: float) -> tuple[Array, Array]:
        matrix = self.right.T @ ((self.sizes / self._damped(cut_off))[:, None] * self.along)
        return matrix, self.level - self.centre @ matrix

    def best_cut_off(self, groups: Array) -> float:
        # The choice needs only the size of each residual, which a few random sums of columns keep.
        count, blocks = self.wanted.shape[1], grouping.blocks(groups)
        random = np.random.default_rng(0)
        sketch = random.standard_normal((count, 32)) if count > 32 else np.eye(count)
        wanted, along = self.wanted @ sketch, self.along @ sketch

        def left_out(cut_off: float) -> float:
            kept = self.sizes**2 / self._damped(cut_off)
            basis = np.c_[np.sqrt(self.shares), self.left * np.sqrt(kept)]
            residuals = wanted - self.left @ (kept[:, None] * along)
            misses = np.linalg.norm(grouping.left_out_residuals(basis, residuals, blocks), axis=1)
            return float(np.mean(misses / self.weights[:, 0] / self.norms))

        return float(min(CUT_OFFS, key=left_out))

    def _damped(self, cut_off: float) -> Array:
        return self.sizes**2 + (cut_off * (self.sizes[0] or 1.0)) ** 2
