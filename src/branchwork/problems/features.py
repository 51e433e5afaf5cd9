"""Narrow features of a problem's data, such as a small source, a thin wall or a short pulse.

A grid can miss one altogether, and so can the next finer grid, and then the two agree on a wrong
solution. Features are therefore found from the data alone, before any grid is chosen.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems import intervals
from branchwork.problems.formulas import Formula
from branchwork.problems.peaks import CELLS, NARROW, Peaks, PeakSearch

# Of an axis. In thinner cells, rounding of the coordinates spoils the solution.
NARROWEST = 1e-9
LONG = 300  # Steps of a formula, beyond which fewer boxes are kept to bound the work.
MAX_PARTS = 32  # Regions of one formula that are searched by themselves.
MAX_CELLS = 2**13  # Along one axis, in a mesh graded towards features.


@dataclass(frozen=True, eq=False)
class Features:
    """These are the narrow features of the slot `name`. Each array is (axes, features).

    A width is infinite along an axis on which the feature is not narrow. A feature covers all
    within `extents` of its centre, and a long thin one is given as a chain of short ones.
    """

    name: str
    axes: tuple[Axis, ...]
    centres: Array
    widths: Array
    extents: Array

    @classmethod
    @functools.lru_cache(maxsize=256)
    def of_formula(
        cls, name: str, formula: Formula, axes: tuple[Axis, ...], **fixed: float
    ) -> Features:
        """Search between the nodes too, by interval arithmetic."""

        def search(part: Formula) -> PeakSearch:
            def enclose(low: Array, high: Array) -> intervals.Interval:
                near, far = _named(axes, low), _named(axes, high)
                return intervals.enclose(part, **{k: (near[k], far[k]) for k in near}, **fixed)

            function, effort = functools.partial(part, **fixed), min(LONG / len(part.steps), 1)
            return _search(name, function, axes, enclose=enclose, effort=effort)

        parts = [part for part in formula.regions() if part.variables.difference(fixed)]
        parts = sorted(parts, key=lambda part: len(part.steps))[: MAX_PARTS * (len(parts) > 1)]
        return cls._scaled(name, axes, search(formula).peaks(list(map(search, parts))))

    @classmethod
    def of_function(
        cls, name: str, function: Callable[..., Array], axes: tuple[Axis, ...], nodes: int = 0
    ) -> Features:
        """Sample a function of coordinates by name, at no fewer than `nodes` along an axis."""
        return cls._scaled(name, axes, _search(name, function, axes, nodes=nodes).peaks())

    @classmethod
    def of_layers(cls, name: str, axis: Axis, breaks: Sequence[float]) -> Features:
        """Return the thin pieces between breaks along one axis."""
        edges = np.r_[axis.low, breaks, axis.high][None]
        widths = np.diff(edges)
        layers = cls(name, (axis,), edges[:, :-1] + widths / 2, widths, widths / 2)
        return layers[layers.shares[0] < NARROW[2] / CELLS[2]]

    @classmethod
    def _scaled(cls, name: str, axes: tuple[Axis, ...], peaks: Peaks) -> Features:
        low, length = np.array([(axis.low, axis.length) for axis in axes]).T[..., None]
        centres, widths, extents = (length * part for part in peaks)
        return cls(name, axes, low + centres, widths, extents)

    def __len__(self) -> int:
        return self.centres.shape[1]

    def __getitem__(self, kept: Array) -> Features:
        parts = {key: getattr(self, key)[:, kept] for key in ("centres", "widths", "extents")}
        return replace(self, **parts)

    def __str__(self) -> str:
        """The narrowest feature, in words."""
        k, i = np.unravel_index(self.shares.argmin(), self.widths.shape)
        place = zip(self.axes, self.centres[:, i], strict=True)
        return (
            f"{self.name} has a narrow feature near "
            f"{', '.join(f'{axis.name} = {x:.6g}' for axis, x in place)}, about "
            f"{self.widths[k, i]:.2g} wide in {self.axes[k].name}"
        )

    @property
    def shares(self) -> Array:
        """Return the widths as shares of their axes."""
        return self.widths / np.array([axis.length for axis in self.axes])[:, None]

    def along(self, name: str) -> tuple[Array, Array, Array]:
        """Return the centres, widths and extents along an axis, infinite if it is unused."""
        for k, axis in enumerate(self.axes):
            if axis.name == name:
                return self.centres[k], self.widths[k], self.extents[k]
        return np.zeros(len(self)), np.full(len(self), np.inf), np.full(len(self), np.inf)

    def between(self, name: str, edges: Array) -> Array:
        """Return whether each feature fills one cell between the `edges`, which so follow it."""
        centres, widths, _ = self.along(name)
        cell = np.diff(edges)[(np.searchsorted(edges, centres) - 1).clip(0, len(edges) - 2)]
        return (cell > 0.8 * widths) & (cell < 1.2 * widths)

    def refusal(self) -> BranchworkError:
        """Return the error that says that the narrowest feature cannot be resolved."""
        return BranchworkError(
            f"The {self}, which is more than a grid within the limits can resolve. Widen it (keep "
            "its total strength or resistance), solve on a smaller domain or time around it, or "
            "give it straight sides along the axes with tests such as 0.3 < x < 0.301."
        )


def narrowest(features: Iterable[Features]) -> Features | None:
    """Return the set that holds the narrowest feature of all, if there is any."""
    return min(filter(len, features), key=lambda found: found.shares.min(), default=None)


def even_count(features: Iterable[Features], axis: Axis) -> int:
    """Return the fewest equal cells along an axis of which none is wider than a feature."""
    widths = (found.along(axis.name)[1].min() for found in features)
    return math.ceil(axis.length / min(widths, default=math.inf))


def graded(
    edges: Array, name: str, features: Iterable[Features], across: float = 2, growth: float = 1
) -> Array:
    """Halve cells along the axis `name` until `across` of them span each feature.

    Away from it, cells may be wider by `growth` times their distance. A feature that the given
    edges already follow is left as it is.
    """
    given = edges
    for found in features:
        unfollowed = found[np.isfinite(found.along(name)[1]) & ~found.between(name, given)]
        centres, widths, extents = unfollowed.along(name)
        if widths.min(initial=np.inf) < NARROWEST * (edges[-1] - edges[0]):
            raise unfollowed.refusal()
        low, high = edges[:-1, None], edges[1:, None]
        while len(widths) and len(low):
            distance = np.maximum(low - centres, centres - high) - extents
            wide = (high - low > widths / across + growth * distance.clip(0)).any(axis=1)
            middles = (low[wide] + high[wide]) / 2
            low, high = np.r_[low[wide], middles], np.r_[middles, high[wide]]
            edges = np.union1d(edges, middles)
            if len(edges) > MAX_CELLS:
                raise unfollowed.refusal()
    return edges


def missed(features: Iterable[Features], edges: Mapping[str, Array]) -> Features | None:
    """Return the narrowest features that are thinner than the cells of a grid around them, if any.

    `edges` holds the cells' edges by the name of the axis. Axes left out are not checked.
    """
    unseen = []
    for found in features:
        coarse = np.zeros(len(found), bool)
        for name, cuts in edges.items():
            centres, widths, _ = found.along(name)
            cell = (np.searchsorted(cuts, centres) - 1).clip(0, len(cuts) - 2)
            coarse |= np.diff(cuts)[cell] > 1.2 * widths
        unseen.append(found[coarse])
    return narrowest(unseen)


def _search(
    name: str, function: Callable[..., Array], axes: tuple[Axis, ...], **keys: Any
) -> PeakSearch:
    def values(points: Array) -> Array:
        return np.broadcast_to(function(**_named(axes, points)), points.shape[1:])

    keys["timed"] = len(axes) > 2 and axes[-1].name == "t"
    # A diffusion acts through its reciprocal too, so a dip matters however small the values.
    return PeakSearch(values, len(axes), local=name == "diffusion", **keys)


def _named(axes: tuple[Axis, ...], points: Array) -> dict[str, Array]:
    """Points of the unit cube as coordinates."""
    return {a.name: a.low + a.length * x for a, x in zip(axes, points, strict=True)}
