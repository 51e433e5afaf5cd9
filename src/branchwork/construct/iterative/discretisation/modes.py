"""The inverse of a reference operator in 3D, where a general one would be too slow to factor.

The operator is T ⊗ I + diag(a) ⊗ L. T acts along one *main* axis, and may hold a flow and layers.
a is the diffusion along that axis, and L the Laplacian across it. In the eigenvectors of L, with
eigenvalues μ, it falls apart into the tridiagonal systems T + μ·diag(a). The changes of basis take
4n⁴ weights for n nodes along each axis.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.construct.iterative.discretisation.stencils import Stencils, diagonal
from branchwork.problems.base import Problem, scan
from branchwork.problems.boundaries import SIDES


def main_axis(problem: Problem) -> int:
    """Return the axis of a layered diffusion, or else that of the largest mean flow × length."""
    layers = set() if "diffusion" in problem.inputs else problem.slots["diffusion"].variables
    ranks = []
    for axis, name in zip(problem.space, problem.velocities, strict=True):
        flow = scan(problem.slots[name])
        ranks.append((layers == {axis.name}, abs(flow.min() + flow.max()) * axis.length))
    return ranks.index(max(ranks))


def has_robin_across(problem: Problem) -> bool:
    """Tell whether a side that runs along the main axis has a Robin coefficient."""
    main = main_axis(problem)
    return any(SIDES[k][0] != main and getattr(x, "beta", 0) for k, x in problem.sides.items())


class CrossModes:
    """A separable (unknowns, unknowns) matrix, in its modes across the main axis.

    `matrix` holds all the tridiagonal systems. `index` is (unknowns, 1), and lays their lines end
    to end, so far apart that no box of a nested dissection holds parts of two.
    """

    def __init__(self, stencils: Stencils, matrix: Any) -> None:
        nodes = [np.unique(index) for index in stencils.cells.index]
        self.shape, main = tuple(map(len, nodes)), main_axis(stencils.problem)
        numbers = np.moveaxis(np.arange(matrix.shape[0]).reshape(self.shape), main, -1)
        line, self.bases, spectra = numbers[0, 0], {}, []
        diffusion = np.zeros(len(line))  # a up to a factor, from the links that leave the line
        for k, across in zip(sorted({0, 1, 2} - {main}), (numbers[:, 0], numbers[0]), strict=True):
            # Through the first node, and less that node's own entry, the matrix is a₀·(L − L₀₀).
            own = matrix[across[:, 0]][:, across[:, 0]].toarray()
            own -= own[0, 0] * np.eye(len(own))
            root = np.sqrt(np.diff(stencils.grid.edges()[k])[nodes[k]])[:, None]
            values, vectors = np.linalg.eigh(root * own / root.T)
            self.bases[k] = (vectors * root).T, vectors / root
            spectra.append(values)
            diffusion += abs(matrix[line][:, across[1:].ravel()]).sum(axis=1)
        spectrum = np.add.outer(*spectra).ravel()
        shifts = np.outer(spectrum, diffusion / (diffusion[0] or 1)).ravel()
        lines = sparse.kron(sparse.eye_array(len(spectrum)), matrix[line][:, line], "csr")
        order = np.argsort(numbers.ravel())
        self.matrix = (lines + diagonal(shifts))[order][:, order]
        gap = 4 ** math.ceil(math.log(nodes[main][-1] + 2, 4))
        self.index = np.add.outer(gap * np.arange(len(spectrum)), nodes[main]).reshape(-1, 1)[order]

    def around(self, solve: Callable[[Any], Any], along: Callable[..., Any]) -> Callable[..., Any]:
        """Return the solver on the nodes, from that of `matrix` and `along(matrix, x, axis)`."""

        def changed(values: Any, back: bool) -> Any:
            grid = values.reshape(*self.shape, -1)
            for k, pair in self.bases.items():
                grid = along(pair[back], grid, k)
            return grid.reshape(*values.shape)

        return lambda load: changed(solve(changed(load, False)), True)
