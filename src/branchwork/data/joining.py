"""The arrays of two data sets joined, sample after sample, in the form that `Dataset` takes."""

from typing import Any

import numpy as np

from branchwork.data import ragged, units
from branchwork.data.field import Field
from branchwork.data.io.dataset_file import Storable
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array


def inputs(first: Storable, second: Storable) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the inputs of both, and the sensors that they share."""
    _check_alike(first, second)
    values, sensors = {}, {}
    for name, own in first.input_fields.items():
        other = second.input_fields[name]
        if not (own.mesh and other.mesh) and not _same_points(own, other):
            raise BranchworkError(
                f"The input {name!r} has different sensors in the two data sets. Interpolate the "
                "readings to one set of sensors."
            )
        more = _in_units(second.given_input(name), first, second, name)
        values[name] = _joined(own, first.given_input(name), other, more, name)
        sensors[name] = None if own.mesh or name in first.legend.categories else own.points
    return values, sensors


def outputs(first: Storable, second: Storable) -> tuple[dict[str, Any], Any]:
    """Return the outputs of both, and their points: each sample's own, if they differ."""
    values = {}
    for name, own in first.output_fields.items():
        other = second.output_fields[name]
        more = _in_units(second.given_output(name), first, second, name)
        values[name] = _joined(own, first.given_output(name), other, more, name)
    if own.mesh or _same_points(own, other):
        return values, None if own.mesh else own.points
    return values, [*_own(own, own.points, True), *_own(other, other.points, True)]


def _check_alike(first: Storable, second: Storable) -> None:
    def form(data: Storable) -> str:
        output = next(iter(data.output_fields.values()))
        where = f"on the {'cells' if output.on_cells else 'nodes'} of a mesh" * bool(output.mesh)
        names = (", ".join(sorted(x)) for x in (data.input_fields, data.output_fields))
        dimension = np.shape(output.points)[-1]  # type: ignore[arg-type]
        return f"{' -> '.join(names)} {where or 'at points'} in {dimension}D"

    if form(first) != form(second):
        raise BranchworkError(
            f"Cannot join the data sets: one has {form(first)}, and the other {form(second)}. Give "
            "both the same names and the same kind of place."
        )
    for key, unit in first.legend.units.items():
        if key.endswith("]") and units.differ(unit, other := second.legend.units.get(key, "")):
            raise BranchworkError(
                f"The coordinate {key} is in {unit} in one data set, and in {other} in the other. "
                "Convert it."
            )


def _same_points(own: Field, other: Field) -> bool:
    return not own.scattered_by_sample and np.array_equal(own.points, other.points)  # type: ignore[arg-type]


def _in_units(values: Any, first: Storable, second: Storable, name: str) -> Array:
    found, wanted = (data.legend.units.get(name, "") for data in (second, first))
    return units.convert(np.asarray(values), found, wanted, name)


def _joined(own: Field, values: Any, other: Field, more: Array, name: str) -> Any:
    values = np.asarray(values)
    if own.components != other.components and values.dtype.kind != "U":
        raise BranchworkError(
            f"{name!r} has {own.components} components in one data set, and {other.components} in "
            "the other. Give both the same."
        )
    if (values.dtype.kind == "c") != (more.dtype.kind == "c"):
        raise BranchworkError(f"{name!r} is complex in only one data set. Make both complex.")
    if _same_points(own, other):
        return np.concatenate([values, more.reshape(-1, *values.shape[1:])])
    return [*_own(own, values), *_own(other, more)]


def _own(field: Field, values: Any, points: bool = False) -> list[Array]:
    """Each sample's values, or its `points`, without the padding that evens out their lengths."""
    count = len(field.values)
    if points:
        values = np.broadcast_to(values, (count, *values.shape[-2:]))
    else:
        vector = values.size > count * field.count
        values = values.reshape(count, field.count, *[-1] * vector)
    if field.mesh or not field.scattered_by_sample:
        return list(field.trimmed(values))
    return [x[~padding] for x, padding in zip(values, ragged.repeats(field.points), strict=True)]  # type: ignore[arg-type]
