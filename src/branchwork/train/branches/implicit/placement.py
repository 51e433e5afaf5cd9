"""Sources that scalar inputs place: Gaussian bumps in the domain, or on a part of its boundary.

Their start needs no solve. The discrete −Δu of a known output is its source, and at the boundary
its flux. Gaussians are fitted to that in each run, matched between the runs, and regressed on the
scalars. If they do not follow the scalars there are no bumps, and the term is not tried.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array

MOST_BUMPS = 4  # in the domain, and on each part
PLACING_ROWS = 5, 32  # The first so many runs must show peaks, and at most so many are read.
PEAKED = 0.25  # A peak explains this share of what is left of the squared density,
HEAVY = 0.02  # and holds this share of all that enters and leaves the domain.
WIDEST = 0.6  # The domain spans 2, so a wider source is a task for polynomials.
FOLLOWED = 0.7  # In this share of the runs a bump must have a peak within its width.
REFINEMENTS = 6  # Gauss–Newton steps on the peaks of one run
FLOWING = 2.0  # A Péclet number above this is worth a start with transport.
# Some bump's centre must deviate between the runs by this share of its width, and by so many times
# the usual miss of its regression.
MOVING, MISSES = 0.5, 6
RESOLVED = 0.7  # A bump that is narrower than so many spacings starts as a point load.
CENTRINGS = 3  # passes that bring the centre of a point load's nodal values to its place
PENALTY = 8.0  # A scalar enters a regression on n runs if it lowers n log(misfit²) by this much.


@dataclass(frozen=True, eq=False)
class Bump:
    """A Gaussian of centre c, width σ and total s·exp(g), which a "shape" stretches along the axes.

    The nodes cannot resolve a point load. So as the weight "point" goes from 0 to 1, the total and
    the centre become those of the values at the nodes.

    Attributes:
        part: The part of the boundary on which it is a flux, or None for a source in the domain.
        first: The first weights. The "centre" c and the "strength" s are affine in the scalars,
            and the "gain" g and log σ, the "width", in their logarithms.
    """

    part: int | None
    first: dict[str, Array]

    def density(self, name: str, places: Wire, region: Any, plain: Wire, logs: Wire) -> Wire:
        """Return its (nodes,) values, given a region's weights and (1 + k, 1) ones and scalars."""
        weights = {k: rec.weight(f"{name}/{k}", x) for k, x in self.first.items()}
        width, count = weights["width"] @ logs, places.shape[0] - (self.part is not None)
        scale, point = rec.exp(-width - weights["shape"]), weights["point"]
        shifted = centre = weights["centre"] @ plain
        for _ in range(CENTRINGS):
            bump = rec.exp(-rec.square((places - shifted) * scale).sum(0) / 2)
            mass = (bump * region).sum() + 1e-12
            shifted += point * (centre - (places * (bump * region)).sum()[:, None] / mass)
        exact = count * (width + np.log(np.pi / 2) / 2)  # The places span 2, and the weights 1.
        gain = weights["gain"] @ logs - point * rec.log(mass) - (1 - point) * exact
        return (weights["strength"] @ plain * rec.exp(gain) * bump)[0]


@dataclass(frozen=True, eq=False)
class KnownLoads:
    """One output channel in n runs, with the loads that give it if −Δu is the whole equation.

    Attributes:
        places: The (n, d, nodes) coordinates, as the scheme has them.
        sides: The (d, 1) factors that bring those to one unit of length.
        regions: The (n, 1 + parts, nodes) quadrature weights of the domain and of each part.
        values: The (n, 1 + d, nodes) outputs and their gradients.
        loads: The stiffness matrix of −Δ times the outputs.
        plain: The (n, 1 + k) ones and scalars.
        logs: The same, with positive scalars as logarithms.
    """

    places: Array
    sides: Array
    regions: Array
    values: Array
    loads: Array
    plain: Array
    logs: Array

    def placed(
        self, held: Array
    ) -> tuple[list[Bump], dict[int, tuple[Array, float]], Array | None]:
        """Return the bumps, or none unless one moves, and the conditions and velocity beside them.

        Parts that are `held` by a Dirichlet condition are left out. The others have a flux of
        β (level − u), for which come the weights of log β on `logs`, and the level. The
        velocity, if there is one, comes as weights on `plain`.
        """
        bumps, robin, velocity, moving = [], {}, None, False
        for part in [None, *np.flatnonzero(~held).tolist()]:
            runs = [self._peaks(k, part) for k in range(min(PLACING_ROWS[0], len(self.values)))]
            most = MOST_BUMPS * (np.mean([np.isfinite(x[0][0, 0]) for x in runs]) > 0.5)
            runs += [self._peaks(k, part, most) for k in range(len(runs), len(self.values))]
            peaks, rest = map(np.array, zip(*runs, strict=True))
            while most and (track := _followed(peaks, self.plain)):
                found, peaks[track] = peaks[track], np.nan
                bumps.append(self._bump(part, track[0], found))
                centres = self.sides * bumps[-1].first["centre"] @ self.plain[track[0]].T
                noise = MISSES * np.median(abs(centres - found[:, 2:].T), 1)
                moving |= any(centres.std(1) > np.maximum(MOVING * np.median(found[:, 1]), noise))
            if part is None and np.median(np.linalg.norm(rest[:, 2:], axis=1)) > FLOWING:
                velocity = np.array([_sparse(self.plain, -x) for x in rest[:, 2:].T])
            cooled = np.flatnonzero(rest[:, 1] < 0)
            if part is not None and len(cooled) > FOLLOWED * len(rest):
                flux, beta = rest[cooled, 0], -rest[cooled, 1]
                robin[part] = _sparse(self.logs[cooled], np.log(beta)), np.median(flux / beta)
        return (bumps, robin, velocity) if moving else ([], {}, None)

    def _bump(self, part: int | None, rows: Array, peaks: Array) -> Bump:
        """Regress one peak of each run on the scalars. Its total may be a sum or a product."""
        plain, logs, (totals, widths, *centres) = self.plain[rows], self.logs[rows], peaks.T
        weights = self.regions[0, 0 if part is None else part + 1]
        spacing = 2 * np.median(weights[weights > 0]) ** (1 / (len(centres) - (part is not None)))
        one, size = np.eye(plain.shape[1])[0], np.abs(totals).mean()
        sign, power = np.sign(totals.mean()), _sparse(logs, np.log(np.abs(totals)))
        strength, gain = min(
            [(_sparse(plain, totals / size), np.log(size) * one), (sign * one, power)],
            key=lambda x: np.linalg.norm(plain @ x[0] * np.exp(logs @ x[1]) - totals),
        )
        first = {"strength": strength, "gain": gain, "width": _sparse(logs, np.log(widths))}
        centre = np.array([_sparse(plain, x) for x in centres]) / self.sides
        first["point"] = np.array([1.0 * (np.median(widths) < RESOLVED * spacing)])
        first = {k: x[None] for k, x in first.items()}
        return Bump(part, first | {"centre": centre, "shape": -np.log(self.sides)})

    def _peaks(self, row: int, part: int | None, most: int = MOST_BUMPS) -> tuple[Array, Array]:
        """Fit Gaussians and c₀ + c₁u, in the domain + c·∇u too, to a run's density of load.

        Return the total, the width and the centre of each, padded with NaN, and then the c.
        """
        weights, count = self.regions[row, 0 if part is None else part + 1], len(self.sides)
        nodes = (weights > 0) & (np.sum(self.regions[row, 1:] > 0, 0) == (part is not None))
        x, root = (self.places[row] * self.sides)[:, nodes], np.sqrt(weights[nodes])
        known = np.vstack([root, root * self.values[row, : None if part is None else 1][:, nodes]])
        peaks, count = np.full((MOST_BUMPS, 2 + count), np.nan), count - (part is not None)
        if len(root) < 2 * peaks.shape[1] or not count:
            return peaks, np.zeros(len(known))
        target, shapes = self.loads[row, nodes] / root, np.zeros((0, 1 + len(x)))
        least = np.quantile(root, 0.1) ** (2 / count)  # half a spacing, as places span 2
        fitted = np.linalg.lstsq(known.T, target)[0]
        misfit = np.sum((target - fitted @ known) ** 2)
        left = target - root * np.median(target / root)  # c₁u would hide a peak, being like one.
        for k in range(1, most + 1):
            shapes = np.vstack([shapes, _best_shape(x, root, left, least)])
            shapes, bumps = _refined(shapes, x, root, target, known, least)
            found = np.linalg.lstsq(np.vstack([bumps, known]).T, target)[0]
            left = target - found @ np.vstack([bumps, known])
            totals = found[:k] * (bumps @ root)
            light = abs(totals).min() <= HEAVY * np.abs(self.loads[row]).sum()
            if light or left @ left > (1 - PEAKED) * misfit or shapes[:, 0].max() > WIDEST:
                break
            peaks[:k], fitted, misfit = np.c_[totals, shapes], found[k:], left @ left
        return peaks, fitted


def _best_shape(places: Array, root: Array, left: Array, least: float) -> Array:
    """Return the width and the centre of the best Gaussian, of a few at the largest misfits.

    Here and below, all values carry the `root` of the quadrature weights.
    """
    tops, widths = np.argsort(-np.abs(left / root))[:6], np.geomspace(least, WIDEST / 2, 6)
    squares = np.sum((places[:, None] - places[:, tops, None]) ** 2, 0)
    bumps = root * np.exp(-squares / (2 * widths[:, None, None] ** 2))
    width, top = divmod(np.argmax((bumps @ left) ** 2 / np.sum(bumps**2, -1)), len(tops))
    return np.asarray(np.r_[widths[width], places[:, tops[top]]])


def _refined(
    shapes: Array, places: Array, root: Array, target: Array, known: Array, least: float
) -> tuple[Array, Array]:
    """Return the shapes after Gauss–Newton steps beside `known` rows, and their values."""
    basis, steps = np.linalg.qr(known.T)[0], np.zeros_like(shapes)
    for _ in range(REFINEMENTS):
        shapes = shapes + shapes[:, :1] * steps
        shapes[:, 0] = np.maximum(shapes[:, 0], least)
        offsets = (places - shapes[:, 1:, None]) / shapes[:, :1, None]
        squares = np.sum(offsets**2, 1, keepdims=True)
        bumps = root * np.exp(-squares / 2)
        slopes = np.hstack([bumps, bumps * squares, bumps * offsets]).reshape(-1, len(root))
        found = np.linalg.lstsq((slopes - slopes @ basis @ basis.T).T, target, rcond=5e-3)[0]
        found = found.reshape(len(shapes), -1)
        steps = np.clip(found[:, 1:] / (found[:, :1] + 1e-30), -0.4, 0.4)
    return shapes, bumps[:, 0]


def _followed(peaks: Array, plain: Array) -> tuple[Array, Array] | None:
    """Return the runs, and one peak of each, whose coordinates each follow one scalar or stay put.

    Any peaks of two runs propose a line for each axis and scalar, and the other runs judge it.
    """
    runs, centres = np.arange(len(peaks)), np.nan_to_num(peaks[..., 2:], nan=1e9)
    reach, best, track = np.nan_to_num(peaks[..., 1], nan=1), np.inf, None
    for a, b in itertools.combinations(runs[:6], 2):
        spans = plain[b] - plain[a]
        shares = (plain - plain[a]) / np.where(spans, spans, np.inf)
        for one, two in itertools.product(
            *(centres[k, np.isfinite(peaks[k, :, 0])] for k in (a, b))
        ):
            misses = abs((one + shares[..., None] * (two - one))[:, :, None] - centres[:, None])
            scalars = np.minimum(misses / reach[:, None, :, None], 1).min(2).mean(0).argmin(0)
            far = (
                np.linalg.norm([misses[:, s, :, k] for k, s in enumerate(scalars)], axis=0) / reach
            )
            cost, near = np.minimum(far.min(1), 1).mean(), far.min(1) < 1
            if cost < best and near.sum() >= max(FOLLOWED * len(runs), PLACING_ROWS[0]):
                best, track = cost, (runs[near], far.argmin(1)[near])
    return track


def _sparse(features: Array, values: Array) -> Array:
    """Regress (n,) values on the first of (n, k) features, and on at most three others."""
    (rows, count), best, weights = features.shape, np.inf, np.zeros(features.shape[1])
    for size in range(min(4, max(rows // 2, 1))):
        for chosen in ([0, *x] for x in itertools.combinations(range(1, count), size)):
            found = np.linalg.lstsq(features[:, chosen], values)[0]
            misfit = np.mean((features[:, chosen] @ found - values) ** 2) + 1e-6
            if (score := rows * np.log(misfit) + PENALTY * size) < best:
                best, weights = score, found @ np.eye(count)[chosen]
    return weights
