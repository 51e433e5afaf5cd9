"""First weights by linear regression on the known outputs, which needs no solve."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import along
from branchwork.train.branches.implicit.descent import MOST_RIGIDITY, Weights
from branchwork.train.branches.implicit.equation import FIRST_RIGIDITY, STRONG
from branchwork.train.domain import GridDomain

HELD = 2e-3  # A part whose values the inputs explain to this relative error is Dirichlet.
TESTS = 20  # test functions along each axis, which are wide enough to average out noise
# The share of the second derivatives that an elliptic equation may leave. Coarse Darcy flow leaves
# 0.2, and Burgers' equation or an integral 0.5 or more.
MOST_LEFT = 0.4


def conditions(features: Array, parts: Array, values: Array, robin: Array) -> Weights:
    """Return each part's first condition: Dirichlet if regression shows that, and else `robin`.

    The arrays are (n, k, nodes) features, (n, parts, nodes) weights and (n, nodes) outputs.
    """
    rigidity = np.clip(robin / (1 + robin), FIRST_RIGIDITY, MOST_RIGIDITY)
    data, known = np.zeros((len(robin), features.shape[1])), features.transpose(0, 2, 1)
    alone = (parts > 0) & (np.sum(parts > 0, 1, keepdims=True) == 1)  # A corner may obey either.
    for part, nodes in enumerate(np.moveaxis(alone, 1, 0)):
        fitted = np.linalg.lstsq(known[nodes], values[nodes])[0]
        if nodes.sum() > 2 * len(fitted) and np.std(known[nodes] @ fitted - values[nodes]) < HELD:
            rigidity[part], data[part] = 1, fitted
    return {
        "rigidity": rigidity[:, None],
        "boundary/one": data[:, :1],
        "boundary/inputs": data[:, 1:],
    }


@dataclass(frozen=True, eq=False)
class WeakForm:
    """The terms of the equation at known outputs on a grid, integrated against smooth bumps.

    Attributes:
        grid: The grid.
        features: The (n, k, nodes) features, of which the first is 1 and the others are inputs.
        values: One channel of the outputs, as (n, nodes).
    """

    grid: GridDomain
    features: Array
    values: Array

    @property
    def plausible(self) -> bool:
        """Whether the outputs come near to obeying an elliptic equation in the inputs."""
        return min(self._fit(True, centred)[1] for centred in (False, True)) < MOST_LEFT

    @property
    def needs_transport(self) -> bool:
        """Whether advection and reaction halve the residual."""
        return self._fit(True, centred=True)[1] < self._fit(False, centred=True)[1] / 2

    @property
    def needs_position(self) -> bool:
        """Whether a source that all samples share would halve a large residual."""
        return self._fit(True)[1] > max(2 * self._fit(True, centred=True)[1], MOST_LEFT / 4)

    def weights(self, transport: bool) -> Weights:
        """Return the weights of the source, and perhaps those of the reaction and the velocity."""
        found = self._fit(transport, centred=self.needs_position)[0]
        pairs = (
            (k, x.reshape(-1, self.features.shape[1]) / STRONG)
            for k, x in found.items()
            if k != "diffusion"
        )
        return {
            f"{k}/{group}": x[:, part]
            for k, x in pairs
            for group, part in (("one", [0]), ("inputs", slice(1, None)))
        }

    def _fit(self, transport: bool, centred: bool = False) -> tuple[Weights, float]:
        """Return each term's coefficients, and the share of the second derivatives that is left.

        If `centred`, the samples' mean is taken from every term, and with it any fixed source.
        """
        target, terms = self._terms
        bends = terms["diffusion"][:, 0] + target / self.grid.dimension
        terms = {k: x for k, x in terms.items() if transport or k in ("source", "diffusion")}
        columns = [x.reshape(-1, len(target)) for x in terms.values()]
        table = np.vstack([target, bends, *columns])
        table = table.reshape(len(table), len(self.values), -1)
        table = (table - centred * table.mean(1, keepdims=True)).reshape(len(table), -1)
        matrix, size = table[1 + len(bends) :].T, np.linalg.norm(table[1 : 1 + len(bends)])
        solution = np.linalg.lstsq(matrix, table[0], rcond=1e-7)[0]
        pieces = np.split(solution, np.cumsum(list(map(len, columns))))
        left = np.linalg.norm(matrix @ solution - table[0]) / size if size else np.inf
        return dict(zip(terms, pieces, strict=False)), float(left)

    @cached_property
    def _terms(self) -> tuple[Array, dict[str, Array]]:
        """Δu, and the (components, features, tests) terms whose sum should equal it."""
        z, u = self._shaped(self.features.swapaxes(0, 1)), self._shaped(self.values)
        slopes = [self._slope(u, k) for k in range(self.grid.dimension)]
        bends = np.array(
            [[self._tested(self._slope(x * s, k)) for x in z] for k, s in enumerate(slopes)]
        )
        laplacian = bends[:, 0].sum(0)
        bends[:, 0] -= laplacian / len(bends)  # What remains of these is anisotropy.
        factors: dict[str, list] = {"source": [-1.0], "reaction": [u], "velocity": slopes}
        terms = {
            k: np.array([[self._tested(x * y) for x in z] for y in v]) for k, v in factors.items()
        }
        return laplacian, terms | {"diffusion": bends}

    def _shaped(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], *self.grid.shape)

    def _slope(self, x: Array, axis: int) -> Array:
        length = max(line.length for line in self.grid.lines)
        return np.asarray(np.gradient(x, self.grid.lines[axis].nodes / length, axis=axis + 1))

    def _tested(self, x: Array) -> Array:
        """Integrate (n, *grid) values against bumps, without the one-sided outer differences."""
        for axis, count in enumerate(self.grid.shape, 1):
            nodes, skipped = np.arange(count), 2 * (count > 6)
            inner = (nodes >= skipped) & (nodes < count - skipped)
            centres = np.linspace(skipped, count - 1 - skipped, min(TESTS, inner.sum()))
            bumps = np.exp(-(((nodes - centres[:, None]) / max(count / TESTS, 1)) ** 2) / 2) * inner
            x = along(bumps / bumps.sum(1, keepdims=True), x, axis)
        return x.ravel()
