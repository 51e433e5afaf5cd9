"""Data sets joined sample after sample, and trajectories run after run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.data import lazy, ragged, units
from branchwork.data.field import Field
from branchwork.data.io.dataset_file import Storable
from branchwork.data.times import UNEVEN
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


def runs(parts: Sequence[Any], names: Sequence[object], more: dict[str, tuple[Array, str]]) -> Any:
    """Return the runs of several `Trajectories`, whose `names` are for errors.

    `more` has further inputs of all the runs, each with its unit. Arrays on disk stay there.
    """
    first, frames, moved = parts[0], max(x.frames for x in parts), []
    for name, part in zip(names, parts, strict=True):
        try:
            moved.append(part := part.on(first.mesh).in_units(first.units))
        except BranchworkError as error:
            raise BranchworkError(f"{name} does not fit {names[0]}. {error}") from None
        differences = {
            "nodes": not np.array_equal(part.frame().points, first.frame().points),
            "names": (part.inputs.keys(), part.fields.keys())
            != (first.inputs.keys(), first.fields.keys()),
            "units": any(units.differ(x, part.units.get(k, "")) for k, x in first.units.items()),
            "steps": part.frames > 1 and not np.isclose(part.interval, first.interval, UNEVEN, 0),
        }
        for what in filter(differences.get, differences):
            raise BranchworkError(f"{name} has other {what} than {names[0]}. Give all the same.")
    driven = {name for x in parts for name in x.driven}

    def of_run(part: Any, name: str, run: int) -> lazy.Values:
        values = lazy.view((part.fields | part.inputs)[name], run)
        if name in driven and name not in part.driven:
            return lazy.stacked([values] * frames)
        if part.frames == frames or name not in (*driven, *first.fields):
            return values
        held = [lazy.view(values, k) for k in range(part.frames)]
        after = held[-1] if name in driven else np.full(values.shape[1:], np.nan, np.float32)
        return lazy.stacked(held + [after] * (frames - part.frames))

    arrays = {
        name: lazy.stacked([of_run(x, name, run) for x in moved for run in range(len(x))])
        for name in first.fields | first.inputs
    }
    return type(first)(
        {k: arrays[k] for k in first.fields} if first.states is first.fields else arrays["u"],
        max((x.times for x in moved), key=len),
        first.points,
        inputs={k: x for k, (x, _) in more.items()}
        | {k: first.unambiguous(arrays[k], k in driven) for k in first.inputs},
        mesh=first.mesh,
        units=first.units | {k: unit for k, (_, unit) in more.items()},
        past=first.past,
        **first.structure,
    )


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
