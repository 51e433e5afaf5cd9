"""Scattered points that move with the parameters, as the nodes of a deforming mesh do.

Such outputs are smooth in the parameters point by point, though not place by place. So the model is
fitted on the points' mean positions, and a place is carried back there before the trunk sees it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from branchwork.model.inputs.statistics import MOST_PARAMETERS
from branchwork.numerics.arrays import Array, require
from branchwork.numerics.principal import principal_axes
from branchwork.numerics.scattered import cubic_radial, radial_coefficients

FEWEST_SAMPLES, FEWEST_POINTS, MOST_CENTRES, MOST_MODES = 10, 50, 400, 64
# In spacings of the points: how far they must move, and how well the parameters must tell where.
LEAST_MOVE, MOST_DOUBT = 0.5, 0.05
ROUNDING = 1e-6  # of the largest coordinate, as in single precision


@dataclass(frozen=True, eq=False)
class Drift:
    """The displacements of q points, as a cubic radial interpolant in k parameters.

    Attributes:
        units: The (2, k) origins and scales of the parameters.
        centres: The scaled parameters of some training samples.
        coefficients: Those of `cubic_radial`, for the amplitude of each of the (r, q·d) `modes`.
        doubt: The distance within which a given point is taken for the moved one.
    """

    units: Array
    centres: Array
    coefficients: Array
    modes: Array
    doubt: float

    def __post_init__(self) -> None:
        count, k = self.centres.shape
        wanted = (2, k), (count + 1 + k, len(self.modes))
        require((self.units.shape, self.coefficients.shape) == wanted, "the drift's arrays")

    @classmethod
    def found(cls, inputs: Sequence[Array], points: Array) -> Self | None:
        """Return the drift of (n, q, d) points, if a fifth of the samples bear out the others'."""
        from scipy.spatial import KDTree

        count, size, _ = points.shape
        given, mean = _parameters(inputs)[:MOST_CENTRES], points.mean(axis=0)
        if count < FEWEST_SAMPLES or size < FEWEST_POINTS or not np.ptp(given, axis=0).any():
            return None
        units = np.array([given.mean(axis=0), np.ptp(given, axis=0) + 1e-300])
        centres, moves = (given - units[0]) / units[1], points[:MOST_CENTRES] - mean
        moves, spacing = moves.reshape(len(given), -1), KDTree(points[0]).query(points[0], [2])[0]
        held = np.random.default_rng(0).permutation(len(given)) % 5 == 0
        coefficients = radial_coefficients(centres[~held], moves[~held])
        doubt = np.abs(cubic_radial(centres[held], centres[~held]) @ coefficients - moves[held])
        if not doubt.max() / MOST_DOUBT < np.median(spacing) < moves.std(axis=0).max() / LEAST_MOVE:
            return None
        modes = principal_axes(moves, MOST_MODES)[0]
        reach = 3 * doubt.max() + ROUNDING * np.abs(mean).max()
        return cls(units, centres, radial_coefficients(centres, moves @ modes.T), modes, reach)

    def pulled_back(self, inputs: Sequence[Array], own: Array, points: Array) -> Array | None:
        """Return where (q, d) or (n, q, d) points lie among the model's `own`, as (n, q, d).

        The result is None if they are those very points, as each sample has moved them.
        """
        from scipy.interpolate import LinearNDInterpolator, NearestNDInterpolator

        scaled = (_parameters(inputs) - self.units[0]) / self.units[1]
        moves = cubic_radial(scaled, self.centres) @ self.coefficients @ self.modes
        moves = moves.reshape(-1, *own.shape)
        if points.shape[-2:] == own.shape and np.all(np.abs(own + moves - points) <= self.doubt):
            return None
        found = np.array(np.broadcast_to(points, (len(moves), *points.shape[-2:])))
        for places, move in zip(found, moves, strict=True):
            shifts = LinearNDInterpolator(own + move, move)(places)
            outside = np.isnan(shifts[:, 0])
            shifts[outside] = NearestNDInterpolator(own + move, move)(places[outside])
            places -= shifts
        return found


def _parameters(inputs: Sequence[Array]) -> Array:
    """The inputs of a few numbers each, side by side."""
    flat = [np.reshape(x, (len(x), -1)) for x in inputs]
    return np.hstack([x[:, : MOST_PARAMETERS * (x.shape[1] <= MOST_PARAMETERS)] for x in flat])
