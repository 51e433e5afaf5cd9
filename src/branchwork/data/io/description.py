"""The account that `read` gives of a data set."""

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.data.formats.entry import MOST_LISTED
from branchwork.data.units import labelled, printable


def described(data: Dataset) -> dict[str, str]:
    """Return the number of samples, and each input and output with its shape, place and unit."""
    outputs = (
        f"{labelled(name, data.units.get(name, ''))} {data.given_output(name).shape[1:]}"
        + ", complex" * (name in data.legend.complex_outputs)
        for name in data.output_fields
    )
    found = {
        "samples": f"{len(data):,}" + (", read from disk in batches" if data.on_disk else ""),
        "inputs": "; ".join(_input(data, name) for name in data.input_fields) or "the shape",
        "outputs": ", ".join(outputs),
        "points": _place(data, data.output, "points"),
    }
    if mesh := data.output.mesh:
        found["boundaries"] = ", ".join(
            map(printable, (mesh[0] if isinstance(mesh, tuple) else mesh).parts)
        )
    return found | ({} if data.groups is None else {"groups": f"{len(np.unique(data.groups)):,}"})


def _input(data: Dataset, name: str) -> str:
    if labels := data.legend.categories.get(name):
        return f"{name}, one of {', '.join(map(printable, labels[:MOST_LISTED]))}"
    scalar = not data.given_input(name).shape[1:]
    place = "a scalar" if scalar else _place(data, data.input_fields[name], name)
    kind = ", complex" * (name in data.legend.complex_inputs)
    return f"{labelled(name, data.units.get(name, ''))}, {place}{kind}"


def _place(data: Dataset, field: Field, of: str) -> str:
    assert field.points is not None
    units = data.legend.axis_units(field.points.shape[-1], of)
    spans = (
        f"[{x.min():g}, {x.max():g}] {unit}".strip() + " (default)" * (k in field.defaulted)
        for k, (x, unit) in enumerate(zip(field.points.T, units, strict=True))
    )
    count = "×".join(str(len(x)) for x in field.axes) if field.axes else f"{field.count} scattered"
    if field.mesh:
        meshes = field.mesh if isinstance(field.mesh, tuple) else [field.mesh]
        sizes = [len(mesh.places(field.on_cells)) for mesh in meshes]
        count = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
        count += f" {'cells' if field.on_cells else 'nodes'} of a mesh"
    return f"{count}{' for each sample' * field.scattered_by_sample} on {' × '.join(spans)}"
