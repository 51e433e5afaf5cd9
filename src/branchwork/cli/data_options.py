"""The options that choose a data set from a file, shared by the commands that read one."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from branchwork.data.dataset import Dataset
    from branchwork.model.deeponet import DeepONet


def _text(metavar: str, description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=description)


Inputs = Annotated[str | None, _text("NAMES", "The input arrays or columns, with commas between.")]
Outputs = Annotated[str | None, _text("NAMES|FILE", "The output arrays or columns, or their file.")]
Points = Annotated[
    str | None, _text("NAMES|FILE", "The outputs' coordinates: one array, or one for each axis.")
]
Sensors = Annotated[
    str | None, _text("NAMES|FILE", "The inputs' coordinates; INPUT=NAME for one input.")
]
Groups = Annotated[
    str | None, _text("NAME|FILE", "The array or column that labels samples which belong together.")
]
Split = Annotated[str | None, _text("NAME", "train, test or val, in a file that holds several.")]
Stride = Annotated[
    str | None, _text("K[,K]", "Keep every K-th node of the grids, or one K for each axis.")
]
Samples = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Use only the first N samples.")
]


def read_data(
    path: Path | str,
    inputs: str | None = None,
    outputs: str | None = None,
    points: str | None = None,
    sensors: str | None = None,
    split: str | None = None,
    stride: str | None = None,
    samples: int | None = None,
    default_split: str = "train",
    groups: str | None = None,
    model: DeepONet | None = None,
) -> Dataset:
    """Read a data set as the options say, and tell on standard error what was taken.

    Where neither the options nor the file say which array is which, a `model`'s own names do.
    """
    from branchwork.data.io.reading import read, read_for_model

    try:
        steps = [int(step) for step in str(stride or 1).split(",")]
    except ValueError:
        raise typer.BadParameter(
            "give whole numbers, as in 4 or 2,8.", param_hint="--stride"
        ) from None
    options: dict[str, Any] = {"points": points, "sensors": sensors, "groups": groups}
    options |= {"stride": steps, "split": split, "default_split": default_split}
    if model is None or inputs or outputs:
        data = read(path, inputs, outputs, **options)
    else:
        names = [*model.inputs], [*model.outputs]
        data = read_for_model(path, *names, model.legend, model.domain.dimension, **options)
    if samples and samples < len(data):
        data = data[:samples]
        data.description = data.description | {"samples": f"the first {samples:,}"}
    lines = [f"  {name:<16}  {text}" for name, text in data.description.items()]
    typer.echo("\n".join([f"Read {path}", *lines]), err=True)
    return data
