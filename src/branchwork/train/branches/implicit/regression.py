"""First weights by linear regression on the known outputs, which needs no solve."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import along
from branchwork.numerics.simplices import Simplices
from branchwork.train.branches.implicit.descent import MOST_RIGIDITY, Weights
from branchwork.train.branches.implicit.equation import FIRST_RIGIDITY, STRONG
from branchwork.train.domain import GridDomain

HELD = 2e-3  # A part whose values the inputs explain to this relative error is Dirichlet.
# A wall lies beyond a part's nodes if their slopes explain all but this share of what is left.
WALL_LEFT = 0.35
TESTS = 20  # test functions along each axis, which are wide enough to average out noise
# The share of the second derivatives that an elliptic equation may leave. Coarse Darcy flow leaves
# 0.2, and Burgers' equation or an integral 0.5 or more.
MOST_LEFT = 0.4
MESH_TESTS = 96  # test functions on a mesh, in all
ISOTROPIC, DIAGONAL, FULL = range(3)  # The kinds of diffusion tensor.
RESOLVED = 0.04  # A smaller share may be the error of the differences themselves.
TENSOR_GAIN = 0.7  # A tensor is worth a trial if it leaves this share of the residual.


def conditions(
    features: Array, parts: Array, values: Array, robin: Array, fluxes: Array | None = None
) -> Weights:
    """Return each part's first condition: Dirichlet if regression shows that, and else `robin`.

    The arrays are (n, k, nodes) features, (n, parts, nodes) weights and (n, nodes) outputs.
    `fluxes` are the outputs' ∂u/∂n times those weights. With them, regression also finds a wall
    that lies a distance δ beyond the nodes, as it does beyond cell centres: u + δ ∂u/∂n = γ.
    """
    rigidity = np.clip(robin / (1 + robin), FIRST_RIGIDITY, MOST_RIGIDITY)
    data, known = np.zeros((len(robin), features.shape[1])), features.transpose(0, 2, 1)
    alone = (parts > 0) & (np.sum(parts > 0, 1, keepdims=True) == 1)  # A corner may obey either.
    for part, nodes in enumerate(np.moveaxis(alone, 1, 0)):
        fitted = np.linalg.lstsq(known[nodes], values[nodes])[0]
        if nodes.sum() <= 2 * len(fitted):
            continue
        if (left := np.std(known[nodes] @ fitted - values[nodes])) < HELD:
            rigidity[part], data[part] = 1, fitted
        elif fluxes is not None:
            table = np.column_stack([-fluxes[nodes] / parts[:, part][nodes], known[nodes]])
            fitted = np.linalg.lstsq(table, values[nodes])[0]
            if fitted[0] > 0 and np.std(table @ fitted - values[nodes]) < WALL_LEFT * left:
                rigidity[part] = min(1 / (1 + fitted[0]), MOST_RIGIDITY)
                data[part] = rigidity[part] * fitted[1:]
    return {
        "rigidity": rigidity[:, None],
        "boundary/one": data[:, :1],
        "boundary/inputs": data[:, 1:],
    }


@dataclass(frozen=True, eq=False)
class WeakForm:
    """The terms of the equation at known outputs, integrated against smooth bumps.

    A term's arrays are (components, features, samples, bumps). The first feature is 1.

    Attributes:
        bends: ∂ᵢ(z ∂ⱼu) for each feature z, with i and j in place of the components.
        terms: The "source" −z, the "reaction" z u and the "velocity" z ∂ⱼu.
        stretchy: Whether the simplest form has a factor for each axis, as it does on a grid.
    """

    bends: Array
    terms: dict[str, Array]
    stretchy: bool

    @classmethod
    def on_grid(
        cls, grid: GridDomain, features: Array, values: Array, inside: Array, exponents: bool
    ) -> WeakForm:
        """Return it for (n, k, nodes) features and (n, nodes) outputs, by finite differences.

        With `exponents`, the features stand for log a. Dividing the equation by a then leaves
        ∂ᵢz ∂ⱼu in the place of ∂ᵢ(z ∂ⱼu).
        """
        length = max(line.length for line in grid.lines)
        z, u = (x.reshape(*x.shape[:-1], *grid.shape) for x in (features.swapaxes(0, 1), values))
        # Differences are one-sided or wrong within two nodes of the boundary.
        reach = [1 + 4 * (count > 6) for count in grid.shape]
        clear = minimum_filter(inside.reshape(grid.shape), reach, mode="constant")

        def slope(x: Array, axis: int) -> Array:
            return np.asarray(np.gradient(x, grid.lines[axis].nodes / length, axis=axis + 1))

        def tested(x: Array) -> Array:
            x = x * clear
            for axis, count in enumerate(grid.shape):
                skipped, width = reach[axis] // 2, max(count / TESTS, 1)
                centres = np.linspace(skipped, count - 1 - skipped, min(TESTS, count - 2 * skipped))
                bumps = np.exp(-(((np.arange(count) - centres[:, None]) / width) ** 2) / 2)
                x = along(bumps / bumps.sum(1, keepdims=True), x, axis + 1)
            return x.reshape(len(x), -1)

        axes = range(grid.dimension)
        slopes = [slope(u, k) for k in axes]

        def bend(i: int, j: int, k: int) -> Array:
            """Return ∂ᵢ(zₖ ∂ⱼu), or ∂ᵢzₖ ∂ⱼu for an exponent, averaged by the test functions."""
            if exponents and k:  # The first feature is the constant 1.
                return tested(slope(z[k], i) * slopes[j])
            return tested(slope(z[k] * slopes[j], i))

        bends = np.array([[[bend(i, j, k) for k in range(len(z))] for j in axes] for i in axes])
        factors: dict[str, list] = {"source": [-1.0], "reaction": [u], "velocity": slopes}
        terms = {k: np.array([[tested(x * y) for x in z] for y in v]) for k, v in factors.items()}
        return cls(bends, terms, True)

    @classmethod
    def on_meshes(
        cls, meshes: Sequence[Simplices], length: float, features: Array, values: Array
    ) -> WeakForm:
        """Return it for a mesh for each sample. The bumps vanish on the boundary."""
        first, found = meshes[0], []
        count = min(MESH_TESTS, len(first.nodes))
        centres = first.nodes[np.random.default_rng(0).permutation(len(first.nodes))[:count]]
        width = (first.volumes.sum() / count) ** (1 / first.dimension)
        for mesh, z, u in zip(meshes, features, values, strict=True):
            depth = KDTree(mesh.nodes[np.unique(mesh.facets)]).query(mesh.nodes)[0] / width
            bumps = np.exp(-cdist(mesh.nodes, centres, "sqeuclidean") / (2 * width**2))
            bumps *= np.tanh(depth)[:, None]
            hats, corners = mesh.gradients.T * length, mesh.cells.T
            z, slopes = z[:, corners].mean(1) * mesh.volumes, np.sum(hats * u[corners], 1)
            products = np.r_[[-np.ones(z.shape[1]), u[corners].mean(0)], slopes][:, None] * z
            where = np.indices(corners.shape)[1].ravel(), corners.ravel()
            tests = [
                csr_array((x.ravel(), where)) for x in (0 * hats[0] + 1 / len(corners), *-hats)
            ]
            flat = products.reshape(-1, z.shape[1])
            tested = np.array([flat @ x @ bumps[: x.shape[1]] for x in tests])
            found.append(tested.reshape(len(tests), *products.shape[:2], count))
        table = np.stack(found, 3)
        terms = {"source": table[0, :1], "reaction": table[0, 1:2], "velocity": table[0, 2:]}
        return cls(table[1:, 2:], terms, False)

    def left(self, transport: bool = True, tensor: int = FULL, centred: bool = True) -> float:
        """Return the share of the second derivatives that regression on these terms leaves."""
        return self._fit(transport, tensor, centred)[1]

    @property
    def plausible(self) -> bool:
        """Whether the outputs come near to obeying an elliptic equation in the inputs."""
        return min(self.left(), self.left(centred=False)) < MOST_LEFT

    @property
    def needs_transport(self) -> bool:
        """Whether advection and reaction halve the residual."""
        return self.left() < self.left(transport=False) / 2

    @property
    def needs_position(self) -> bool:
        """Whether a source that all samples share would halve a large residual."""
        return self.left(centred=False) > max(2 * self.left(), MOST_LEFT / 4)

    def needs_tensor(self, beyond: int) -> bool:
        """Whether a full tensor leaves much less than an `ISOTROPIC` or a `DIAGONAL` one."""
        return max(self.left(), RESOLVED) < TENSOR_GAIN * self.left(tensor=beyond)

    def weights(self, transport: bool) -> Weights:
        """Return the weights of the source, and perhaps those of the reaction and the velocity."""
        found = self._fit(transport, FULL, self.needs_position)[0]
        return {
            f"{k}/{group}": x.reshape(-1, self.bends.shape[2])[:, part] / STRONG
            for k, x in found.items()
            if k in self.terms
            for group, part in (("one", [0]), ("inputs", slice(1, None)))
        }

    def tensor(self) -> Weights:
        """Return the weights of a constant K, whose diagonal has a mean of 1."""
        found, (i, j) = self._fit(True, FULL, True)[0], np.triu_indices(len(self.bends), 1)
        axes = np.maximum(1 - found["axes"] + found["axes"].mean(), 0.01)
        shear = -found["shear"].reshape(len(i), -1)[:, 0] / np.sqrt(axes[i] * axes[j])
        shear = np.arctanh(shear.clip(-0.99, 0.99))
        return {"axes/one": np.log(axes)[:, None], "shear/one": shear[:, None]}

    def _fit(self, transport: bool, tensor: int, centred: bool) -> tuple[Weights, float]:
        """Regress Δu on the terms, and return their coefficients and the share that is `left`.

        If `centred`, the samples' mean is taken from every term, and with it any fixed source.
        """
        count, shape = len(self.bends), self.bends.shape[3:]
        straight, (i, j) = self.bends[range(count), range(count)], np.triu_indices(count, 1)
        target = straight[:, 0].sum(0)
        terms = {k: x for k, x in self.terms.items() if transport or k == "source"}
        terms["diffusion"] = straight[:, 1:].sum(0) if tensor == ISOTROPIC else straight[:, 1:]
        if count > 1 and (self.stretchy or tensor > ISOTROPIC):
            terms["axes"] = straight[:, 0] - target / count
        if tensor == FULL:
            terms["shear"] = self.bends[i, j] + self.bends[j, i]
        columns = [x.reshape(-1, *shape) for x in terms.values()]
        table = np.vstack([target[None], straight[:, 0], *columns])
        table = (table - centred * table.mean(1, keepdims=True)).reshape(len(table), -1)
        matrix, size = table[1 + count :].T, np.linalg.norm(table[1 : 1 + count])
        solution = np.linalg.lstsq(matrix, table[0], rcond=1e-7)[0]
        pieces = np.split(solution, np.cumsum(list(map(len, columns))))
        left = np.linalg.norm(matrix @ solution - table[0]) / size if size else np.inf
        return dict(zip(terms, pieces, strict=False)), float(left)
