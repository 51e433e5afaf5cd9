"""Samples of one function, and how their array lines up with its coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.data.lazy import LazyArray, Values, reshaped, view
from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, as_numbers
from branchwork.numerics.fills import without_fills
from branchwork.numerics.mesh import Mesh

MOST_AXES = 4
MOST_COMPONENTS = 9
Meshes = Mesh | tuple[Mesh, ...]


@dataclass(frozen=True, eq=False)
class Field:
    """A `Field` holds the samples of one input or output, together with their coordinates.

    Attributes:
        values: As they were given, samples first. Large ones may be on disk.
        points: (q, d), or (n, q, d) where each sample has its own. None for a scalar parameter.
        axes: The increasing axes of the grid that flattens to `points`, if there is one.
        defaulted: The coordinates that nobody gave, which are `linspace(0, 1, s)`.
        mesh: The mesh on which the values lie, or one for each sample. In the second case shorter
            samples repeat their first values and points up to the common length q.
        on_cells: Whether `points` are the centres of the mesh's cells, and not its nodes.
    """

    values: Values
    points: Array | None = None
    axes: tuple[Array, ...] | None = None
    defaulted: tuple[int, ...] = ()
    mesh: Meshes | None = None
    on_cells: bool = False

    @property
    def scalar(self) -> bool:
        """Return whether each sample is one number that lies at no place."""
        return self.points is None

    @property
    def scattered_by_sample(self) -> bool:
        """Return whether each sample has its own points."""
        return self.points is not None and self.points.ndim == 3

    @property
    def count(self) -> int:
        """Return the number of points in a sample; 1 for a scalar."""
        return 1 if self.points is None else self.points.shape[-2]

    @property
    def components(self) -> int:
        """Return the number of values at each point: more than 1 for a vector field."""
        return math.prod(self.values.shape[1:]) // self.count

    @property
    def flat(self) -> Array:
        """Return the values as float64, shaped (n, q) or (n, q, c), with NaN for a fill value."""
        return self._shaped((self.count,))

    @property
    def gridded(self) -> Array:
        """Return the values as `flat` does, but with the grid's shape if there is a grid."""
        return self._shaped(tuple(map(len, self.axes)) if self.axes else (self.count,))

    def take(self, rows: slice | Array) -> Field:
        """Return some of the samples."""
        points = self.points[rows] if self.scattered_by_sample else self.points  # type: ignore[index]
        mesh = self.mesh
        if isinstance(mesh, tuple):
            mesh = mesh[rows] if isinstance(rows, slice) else tuple(mesh[k] for k in rows)
        return replace(self, values=view(self.values, rows), points=points, mesh=mesh)

    def trimmed(self, values: Any) -> Any:
        """Cut (n, q, ...) values to a list of each sample's own, if each has its own mesh."""
        if not isinstance(self.mesh, tuple):
            return values
        pairs = zip(np.asarray(values), self.mesh, strict=True)
        return [sample[: len(mesh.places(self.on_cells))] for sample, mesh in pairs]

    def loaded(self) -> Field:
        """Return the field in memory.

        Values on disk are checked for infinity now, as they arrive.
        """
        if not isinstance(self.values, LazyArray):
            return self
        values = np.asarray(self.values)
        _refuse_infinity(values, f"{self.values.key!r} of {self.values.path}", self.values.rows)
        return replace(self, values=_floating(values, self.values.key))

    def _shaped(self, shape: tuple[int, ...]) -> Array:
        vector = (self.components,) if self.components > 1 else ()
        values = np.asarray(self.loaded().values, float).reshape(len(self.values), *shape, *vector)
        return values if self.scalar else without_fills(values)


def as_samples(values: Any, what: str) -> Values:
    """Return a user's array as floating-point samples, checked unless it is on disk."""
    values = values if isinstance(values, LazyArray) else _floating(values, what)
    if values.ndim == 0 or values.size == 0:
        raise BranchworkError(
            f"Got shape {values.shape} for {what}. Give at least one sample, with samples first."
        )
    limits.check_samples(values.shape, what)
    if not isinstance(values, LazyArray):
        _refuse_infinity(values, what, range(len(values)))
    return values


def parameters(values: Values) -> Field:
    """Return a field of numbers that lie at no place, held as components at a single sensor."""
    origin = np.zeros(1)
    return Field(reshaped(values, (1, math.prod(values.shape[1:]))), origin[:, None], (origin,))


def locate(values: Values, coordinates: Any, what: str, keyword: str) -> Field:
    """Line `values` up with `coordinates`, which the user gave as `keyword` or left out."""
    shape = values.shape[1:]
    lengths = [length for length in shape if length > 1] or [1]
    if coordinates is None:
        coordinates = (None,) * len(lengths)
    vectors = [(length,) for length in shape]
    if isinstance(coordinates, list) and list(map(np.shape, coordinates)) == vectors:
        coordinates = tuple(coordinates)
    defaulted: tuple[int, ...] = ()
    if isinstance(coordinates, tuple):
        if len(coordinates) > MOST_AXES and all(x is None or np.ndim(x) for x in coordinates):
            raise BranchworkError(
                f"Got shape {values.shape} for {what}, and a grid has at most {MOST_AXES} axes. "
                f"If the last axis holds a vector's components, give `{keyword}`."
            )
        defaulted = tuple(k for k, x in enumerate(coordinates[: len(lengths)]) if x is None)
        coordinates = tuple(
            grids.axis(0, 1, lengths[k]) if k in defaulted else x for k, x in enumerate(coordinates)
        )
    points = _as_points(coordinates, values.shape, keyword)
    axes = grids.axes_of(points) if points.ndim == 2 else None
    factors = coordinates if isinstance(coordinates, tuple) and points.ndim == 2 else axes
    _check_match(values.shape, points, factors, what, keyword)
    increasing = axes is not None and all((np.diff(x) > 0).all() for x in axes)
    return Field(values, points, axes if increasing else None, defaulted)


def grid_order(points: Array) -> Array | None:
    """Return the order that turns (q, d) points into a grid with increasing axes, if any does.

    Points from `np.meshgrid` with its default indexing are such a grid in disguise.
    """
    order = np.lexsort(points.T[::-1])
    return None if grids.axes_of(points[order]) is None else order


def _refuse_infinity(values: Array, what: str, rows: Array | range) -> None:
    """`rows` are the numbers by which the user knows the samples."""
    infinite = np.isinf(values)
    if infinite.any():
        row, *entry = map(int, np.unravel_index(np.argmax(infinite), infinite.shape))
        place = f", entry {', '.join(map(str, entry))}" if entry else ""
        raise BranchworkError(
            f"Found an infinite value in {what} at sample {rows[row]}{place}. "
            "Replace it, or mark it as missing with NaN."
        )


def _floating(values: Any, what: str) -> Array:
    """Single precision stays, to save memory. All else becomes float64, or its complex kin."""
    if np.ma.isMaskedArray(values):
        values = np.where(np.ma.getmaskarray(values), np.nan, _floating(values.data, what))
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        return as_numbers(values, what)  # This says why it is no array.
    return array if array.dtype == np.float32 or np.iscomplexobj(array) else as_numbers(array, what)


def _as_points(coordinates: Any, shape: tuple[int, ...], keyword: str) -> Array:
    """As `grids.as_points`, and also in the forms that only the shape of the values explains."""
    if not isinstance(coordinates, tuple):
        coordinates = as_numbers(coordinates, f"the {keyword}")
        given: Any = coordinates.shape if coordinates.size else ()
        own = len(given) == 3 and given[:2] == shape[:2] and math.prod(shape[2:]) <= MOST_COMPONENTS
        if len(given) > 2 and given[:-1] == shape[1 : len(given)] and not own:
            coordinates = coordinates.reshape(-1, given[-1])  # a mesh, as (*grid shape, d)
        elif len(given) == 2 and given == shape[:2] and given[1] > MOST_AXES:
            coordinates = coordinates[..., None]  # each sample's own points in 1D
        elif len(given) == 2 and given[0] <= MOST_AXES < given[1] and given[0] != shape[0]:
            coordinates = coordinates.T  # one row for each coordinate
    points = grids.as_points(coordinates, what=keyword)
    if points.size == 0:
        raise BranchworkError(f"The {keyword} are empty. Give some, or leave them out.")
    shared = points.ndim == 3 and len(points) == shape[0] and (points == points[0]).all()
    return points[0] if shared else points


def _check_match(
    shape: tuple[int, ...], points: Array, axes: tuple[Array, ...] | None, what: str, keyword: str
) -> None:
    """A sample has a value at each point, or a vector there on its last axis.

    `axes` are the factors of which the points are the product, if there are any.
    """
    count = points.shape[-2]
    lengths = [length for length in shape[1:] if length > 1]
    grid = [len(x) for x in axes or () if np.ndim(x) and len(x) > 1]
    vector = math.prod(lengths) != count and math.prod(lengths[-1:]) <= MOST_COMPONENTS
    spanned = lengths[:-1] if vector else lengths
    if points.ndim == 3 and len(points) != shape[0]:
        remedy = f"There are {keyword} for {len(points)} samples, and values for {shape[0]}."
    elif points.shape[-1] > MOST_AXES:
        remedy = f"The axes look swapped: give the {keyword} as (count, d)."
    elif len(grid) > 1 and spanned != grid and sorted(spanned) == sorted(grid):
        remedy = (
            f"The axes look swapped: the grid is {'×'.join(map(str, grid))}, and coordinate k "
            "belongs to array axis k. Transpose the values, or reorder the coordinates."
        )
    elif math.prod(spanned) == count:
        return
    elif count in (shape[0], math.prod(shape[:-1])):
        remedy = "The axes look swapped: samples come first. Transpose the values."
    elif count == math.prod(lengths[1:]) and lengths[0] <= MOST_COMPONENTS:
        remedy = "The axes look swapped: a vector's components come last. Move them there."
    else:
        remedy = (
            f"Each sample needs a value, or a vector of up to {MOST_COMPONENTS}, at each of the "
            f"{count} {keyword}."
        )
    raise BranchworkError(
        f"Got shape {shape} for {what}, and {points.shape} for the {keyword}. {remedy}"
    )
