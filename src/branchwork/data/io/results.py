"""Predictions as an `xarray.Dataset`, and as NetCDF or Zarr, with their names and units."""

import contextlib
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data.formats.labelled import library
from branchwork.data.legend import Legend
from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.runtime import files

SUFFIXES = ".nc", ".nc4", ".zarr"


def check_destination(path: files.PathLike) -> Path:
    """Refuse a file or a store that cannot be written, before any work is spent on it."""
    store = Path(path).suffix.lower() == ".zarr"
    for name in "xarray", "zarr" if store else "netCDF4":
        library(name)
    if store and Path(path).exists():
        raise BranchworkError(
            f"{path} exists, and a store is never replaced. Remove it, or write to another."
        )
    return files.check_writable(path)


def write(path: files.PathLike, dataset: Any) -> None:
    """Write the whole of an `xarray.Dataset`, or nothing."""
    path = check_destination(path)
    slashed = {name for name in {*dataset.variables, *dataset.dims} if "/" in name}
    dataset = dataset.rename({x: x.replace("/", "_") for x in slashed})  # A slash means a group.
    if path.suffix.lower() == ".zarr":
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".branchwork-") as folder:
            dataset.to_zarr(Path(folder) / path.name, consolidated=False)
            (Path(folder) / path.name).rename(path)
        return
    with files.atomic(path) as draft:
        try:
            dataset.to_netcdf(draft, engine="netcdf4", auto_complex=True)
        except (RuntimeError, ValueError) as error:
            raise BranchworkError(
                f"Cannot write {path} ({error}). Check the room on the disk, or write .h5 or .npz."
            ) from None


def labelled(
    arrays: Mapping[str, Array],
    points: Array,
    legend: Legend,
    labels: Sequence[str] = (),
    sample: str = "sample",
) -> Any:
    """Make an `xarray.Dataset` of arrays with a value or a vector at each point, or one a sample.

    Points that form a grid give one dimension for each axis, with any scattered part as "point".
    """
    count, dimension = points.shape[-2:]
    stated = legend.axis_names(dimension)
    distinct = len({*stated, sample, *arrays} - {""}) == dimension + 1 + len(arrays)
    names = stated if distinct else [f"coordinate{k}" for k in range(dimension)]
    axes, rest = _factored(points)
    sizes = dict(zip(names, map(len, axes), strict=False))
    coordinates: dict[str, Any] = {name: (name, x) for name, x in zip(names, axes, strict=False)}
    if rest.size:
        sizes["point"] = rest.shape[-2]
        along = (sample, "point")[3 - rest.ndim :]
        coordinates |= {name: (along, rest[..., k]) for k, name in enumerate(names[len(axes) :])}
    if labels:
        coordinates[sample] = sample, _as_numbers(labels)
    variables = {}
    for name, values in arrays.items():
        components = math.prod(values.shape[1:]) // count
        vector = {f"component{components}": components} if components > 1 else {}
        own = sizes | vector if values.ndim > 1 or count == 1 else {}
        variables[name] = (sample, *own), values.reshape(len(values), *own.values())
    dataset = library("xarray").Dataset(variables, coordinates)
    units = legend.units | dict(zip(names, legend.axis_units(dimension), strict=True))
    for name, variable in dataset.variables.items():
        variable.attrs.update({"units": units[name]} if units.get(name) else {})
    return dataset


def predictions(
    given: Any, outputs: Mapping[str, tuple[int, ...]], points: Array, legend: Legend
) -> Any:
    """Return what a model with these `outputs` predicted at `points`, as an `xarray.Dataset`."""
    given = given if isinstance(given, Mapping) else dict.fromkeys(outputs, given)
    arrays = {}
    for name, values in given.items():
        parts = 2 if name in legend.complex_outputs else 1
        size = points.shape[-2] * math.prod(outputs.get(name, ())) // parts
        if np.size(values) % size:
            raise BranchworkError(
                f"Got shape {np.shape(values)} for {name!r} at {points.shape[-2]} points. "
                "Give the `points` at which it was predicted."
            )
        arrays[name] = np.reshape(values, (-1, size))
    return labelled(arrays, points, legend)


def _factored(points: Array) -> tuple[tuple[Array, ...], Array]:
    """The leading coordinates that are axes of a grid, and the scattered points of the others."""
    if points.ndim == 3:
        return (), points
    if axes := grids.axes_of(points):
        return axes, np.empty((0, 0))
    run = int(np.argmax(points[:, 0] != points[0, 0]))
    first, rest = points[:: run or 1, 0], points[:run, 1:]
    tiled = run > 1 and len(first) * run == len(points)
    if tiled and np.array_equal(grids.flatten([first, rest]), points):
        axes, rest = _factored(rest)
        return (first, *axes), rest
    return (), points


def _as_numbers(labels: Sequence[str]) -> Array:
    """Labels that were numbers in their file become numbers again."""
    for kind in int, float:
        with contextlib.suppress(ValueError, OverflowError):
            numbers = np.array([kind(label) for label in labels], dtype=kind)
            if list(map(str, numbers.tolist())) == list(labels):
                return numbers
    return np.array(labels, dtype=object)
