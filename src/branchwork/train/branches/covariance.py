"""The kernel branch's family of covariances, with their derivatives in their own settings.

A sample is a row x of scalar parameters and of functions' principal scores. With w its warped and
standardised form, the covariance of two samples is

    K = (z · z′) φ(|u − u′|²) + w · w′ + 1,      u = r ⊙ (I + M) w,      z = Π x^p [1, b ⊙ x].

- A wide parameter, one that is positive and varies by a large factor, is warped to (x^λ − 1) / λ.
  This is the transformation of Box and Cox, and the logarithm at λ = 0.
- The profile φ sets the smoothness, and the rates r are inverse lengths.
- M mixes the parameters. Between logarithms, it forms groups such as a Péclet number.
- The powers p of the wide parameters scale the output.
- The output is linear in an input whose factor b is large and whose rate is 0, as it is in a load.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from branchwork.numerics.arrays import Array

FLOOR = 0.1  # of a wide parameter's least value. Below that it is held, to keep its logarithm.
OFFSET = 2.0  # Deviations from 0, beyond which a linear input is measured from its mean.
STEP = 1e-20j  # The imaginary part of f(λ + STEP) gives f′(λ) with no cancellation.
START_RATE, START_FACTOR, START_POWER = 0.3, 0.2, 1e-6  # The last avoids dividing by λ = 0.
# For each kind of setting, the change that one unit of the search makes, and the most units.
UNITS = {
    "scale": (1.0, 4.0),  # log r of all the columns
    "inputs": (1.0, 8.0),  # log r of each parameter and each function
    "scores": (1.0, 4.0),  # log r of each score
    "factors": (1.0, 8.0),  # log b
    "warps": (1.0, 2.0),  # λ
    "powers": (0.3, 8.0),  # p
    "mixing": (0.3, 8.0),  # M
}

Profile = Callable[[Any, Any], tuple[Any, Any]]
"""From squared distances s and an array module to 1 − φ(s), which keeps more digits, and φ′(s)."""


def _inverse_quadratic(squares: Any, xp: Any) -> tuple[Any, Any]:
    values = 1 / (1 + squares)
    return squares * values, -values * values


def _gaussian(squares: Any, xp: Any) -> tuple[Any, Any]:
    values = xp.exp(-squares)
    return 1 - values, -values


def _matern(order: int, squares: Any, xp: Any) -> tuple[Any, Any]:
    """Smoothness ν = order / 2. At long lengths it tends to the polyharmonic spline r^order."""
    r = xp.sqrt(order * xp.maximum(squares, 1e-16))
    decay, second = xp.exp(-r), 1 + r * (1 + r / 3)
    if order == 3:
        return 1 - (1 + r) * decay, -3 / 2 * decay
    if order == 5:
        return 1 - second * decay, -5 / 6 * (1 + r) * decay
    return 1 - (second + r * r * (1 + r) / 15) * decay, -7 / 10 * second * decay


PROFILES: dict[str, Profile] = {
    "inverse quadratic": _inverse_quadratic,
    "Gaussian": _gaussian,
    **{f"Matérn {order}/2": partial(_matern, order) for order in (7, 5, 3)},
}


@dataclass(frozen=True, eq=False)
class Columns:
    """The samples on which a covariance is tuned, and what their columns are.

    Attributes:
        known: The (n, D) samples: wide parameters, then other parameters, then scores.
        owners: For each column, the number of its parameter or function, from 0.
        wide: The number of wide parameters.
        parameters: The number of parameters, wide or not.
    """

    known: Array
    owners: Array
    wide: int
    parameters: int

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The number of settings of each kind. A lone input needs no factor and no own rate."""
        inputs = self.owners.max() + 1 if self.owners.any() else 0
        scores = len(self.owners) - self.parameters
        counts = 1, inputs, scores, inputs, self.wide, self.wide, self.parameters**2
        return dict(zip(UNITS, counts, strict=True))

    @cached_property
    def units(self) -> Array:
        """The change of each setting for a unit of the search. Few samples give scores one rate."""
        units = {kind: unit for kind, (unit, _) in UNITS.items()}
        units["scores"] *= min(1.0, len(self.known) / (2 * self.sizes["scores"] + 200))
        return np.repeat(list(units.values()), list(self.sizes.values()))

    @cached_property
    def plain(self) -> tuple[Array, Array]:
        """The origins and factors that give the parameters, together, a variance of 1."""
        factors, count = np.ones(len(self.owners)), self.parameters
        factors[:count] = 1 / (self.known[:, :count].std(axis=0) * count**0.5)
        return self.known.mean(axis=0), factors

    @cached_property
    def linear(self) -> tuple[Array, Array]:
        """The origins and factors that give each input a mean square of 1, for use in z."""
        mean = self.known.mean(axis=0)
        origins = mean * (np.abs(mean) > OFFSET * self.known.std(axis=0))
        squares = np.bincount(self.owners, np.mean((self.known - origins) ** 2, axis=0))
        return origins, 1 / np.sqrt(np.where(squares, squares, 1))[self.owners]

    def logarithms(self, x: Any, xp: Any = np) -> Any:
        """Return those of the wide parameters in (n, D) samples, over their geometric means."""
        known = self.known[:, : self.wide]
        typical = np.exp(np.log(known).mean(axis=0))
        return xp.log(xp.maximum(x[:, : self.wide] / typical, FLOOR * known.min(axis=0) / typical))

    def warped(self, logarithms: Any, warps: Array, xp: Any = np) -> Any:
        """Return (x^λ − 1) / λ, at the mean and the variance of `plain`."""

        def box_cox(logs: Any, xp: Any) -> Any:  # eᵗ − 1 = (eᵗ + 1) tanh(t/2) loses no digits.
            return (xp.exp(logs * warps) + 1) * xp.tanh(logs * (warps / 2)) / warps

        known = box_cox(self.logarithms(self.known), np)
        mean = known.mean(axis=0)
        size = np.sqrt(np.mean((known - mean) ** 2, axis=0) * self.parameters)
        return (box_cox(logarithms, xp) - mean) / size


@dataclass(frozen=True, eq=False)
class Covariance:
    """One member of the family. `search` holds all its settings, in the units of `UNITS`."""

    columns: Columns
    profile: str
    search: Array

    @classmethod
    def first(cls, columns: Columns, profile: str, warp: float) -> Covariance:
        """Return the member with equal rates and one λ for all, from which a search can start."""
        warps = np.repeat([kind == "warps" for kind in UNITS], list(columns.sizes.values()))
        return cls(columns, profile, warp * warps)

    @cached_property
    def settings(self) -> dict[str, Array]:
        """The settings by kind."""
        ends = np.cumsum(list(self.columns.sizes.values()))[:-1]
        return dict(zip(UNITS, np.split(self.search * self.columns.units, ends), strict=True))

    @cached_property
    def rates(self) -> Array:
        """The (D,) inverse lengths r."""
        own, logs = self.settings, np.zeros(len(self.columns.owners))
        logs[self.columns.parameters :] = own["scores"]
        logs += own["inputs"][self.columns.owners] if len(own["inputs"]) else 0
        return START_RATE * np.exp(own["scale"] + logs)

    @cached_property
    def mixing(self) -> Array:
        """The (D, D) matrix that takes rows w to rows u."""
        matrix, count = np.eye(len(self.rates)), self.columns.parameters
        matrix[:count, :count] += self.settings["mixing"].reshape(count, count)
        return matrix * self.rates

    def features(self, x: Any, xp: Any = np) -> tuple[Any, Any, Any]:
        """Return w, u and z for (n, D) samples. These are arrays, or wires with `xp=rec`."""
        columns, own = self.columns, self.settings
        w, z = (x - columns.plain[0]) * columns.plain[1], x[:, :1] * 0 + 1
        if len(own["factors"]):
            factors = START_FACTOR * np.exp(own["factors"])
            linear = (x - columns.linear[0]) * (columns.linear[1] * factors[columns.owners])
            z = xp.concatenate([z, linear], axis=1) / np.sqrt(1 + np.sum(factors**2))
        if columns.wide:
            logs = columns.logarithms(x, xp)
            rest = [w[:, columns.wide :]] if columns.wide < len(self.rates) else []
            w = xp.concatenate(
                [columns.warped(logs, own["warps"] + START_POWER, xp), *rest], axis=1
            )
            z = z * xp.exp(logs @ own["powers"][:, None])
        return w, w @ self.mixing if columns.parameters else w * self.rates, z

    def gram(self, x: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Return K between (n, D) samples, and the map from ∂f/∂K to the gradient in `search`."""
        w, u, z = self.features(x)
        drops, slopes = PROFILES[self.profile](cdist(u, u, "sqeuclidean"), np)
        values, products = 1 - drops, z @ z.T

        def gradient(by_gram: Array) -> Array:
            columns, own, by_gram = self.columns, self.settings, by_gram + by_gram.T
            count, pairs = columns.parameters, by_gram * products * slopes
            by_u = 2 * (pairs.sum(axis=1)[:, None] * u - pairs @ u)
            by_rate, by_log_z = np.sum(by_u * u, axis=0), ((by_gram * values) @ z) * z
            by: dict[str, Any] = dict.fromkeys(UNITS, np.empty(0))
            by["scale"], by["scores"] = by_rate.sum(), by_rate[count:]
            by["mixing"] = (w[:, :count].T @ by_u[:, :count] * self.rates[:count]).ravel()
            if len(own["factors"]):
                shares = (START_FACTOR * np.exp(own["factors"])) ** 2
                by["inputs"] = np.bincount(columns.owners, by_rate)
                by["factors"] = np.bincount(columns.owners, by_log_z[:, 1:].sum(axis=0))
                by["factors"] -= by_log_z.sum() * shares / (1 + shares.sum())
            if wide := columns.wide:
                logs, by_w = columns.logarithms(x), by_gram @ w + by_u @ self.mixing.T
                changes = columns.warped(logs, own["warps"] + START_POWER + STEP).imag / STEP.imag
                by["warps"] = np.sum(by_w[:, :wide] * changes, axis=0)
                by["powers"] = by_log_z.sum(axis=1) @ logs
            return np.asarray(np.hstack(list(by.values())) * columns.units)

        return products * values + w @ w.T + 1, gradient

    def at(self, search: Array) -> Covariance:
        """Return the member with these settings."""
        return replace(self, search=search)
