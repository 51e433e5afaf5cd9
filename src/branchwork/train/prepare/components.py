"""The inputs' principal components, on which the unstructured branches work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.model.inputs.embedding import reading_scales
from branchwork.numerics.arrays import Array
from branchwork.numerics.principal import enough, principal_axes

MOST = 1024  # scores of one input; the linear branch's solve grows with their square


@dataclass(frozen=True, eq=False)
class Components:
    """The principal component analysis of each input: scores = (readings − mean) · map.

    `means` are (m, c), `maps` are (m·c, k), and `sizes` are the (k,) scores' root mean squares.
    The scores keep their relative sizes, and those of each input have a mean square norm of 1.
    """

    means: list[Array]
    maps: list[Array]
    sizes: list[Array]

    @classmethod
    def of(cls, inputs: Sequence[Array]) -> Components:
        """Find the components from (n, m, c) readings of each input."""
        means, maps, sizes = [], [], []
        for readings in inputs:
            mean = readings.mean(axis=0)
            units = reading_scales(np.sqrt(np.mean((readings - mean) ** 2, axis=0)), mean)
            centred = ((readings - mean) * units).reshape(len(readings), -1)
            axes, size = principal_axes(centred, MOST)
            total = np.linalg.norm(size) or 1.0
            means.append(mean)
            maps.append(axes.T * units.reshape(-1, 1) / total)
            sizes.append(size / total)
        return cls(means, maps, sizes)

    def leading(self, most: int, tolerance: float) -> Components:
        """Keep at most `most` scores of each input, and no more than meet a relative tolerance."""
        counts = [min(most, enough(sizes, tolerance)) for sizes in self.sizes]
        maps = [x[:, :count] for x, count in zip(self.maps, counts, strict=True)]
        sizes = [x[:count] for x, count in zip(self.sizes, counts, strict=True)]
        return Components(self.means, maps, sizes)

    def each(self, *inputs: Wire) -> tuple[Wire, ...]:
        """Return each input's (batch, k) scores, from its (batch, m, c) readings."""
        parts = zip(inputs, self.means, self.maps, strict=True)
        return tuple((x - mean).reshape(x.shape[0], -1) @ matrix for x, mean, matrix in parts)

    def scores(self, *inputs: Wire) -> Wire:
        """Return the scores of all the inputs side by side, as (batch, total)."""
        return rec.concatenate(self.each(*inputs), axis=1)
