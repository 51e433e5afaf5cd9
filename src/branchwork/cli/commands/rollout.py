"""`branchwork rollout`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from branchwork.cli import display
from branchwork.cli.data_options import NO_OPTIONS, DataOptions
from branchwork.cli.model_options import Extrapolate
from branchwork.cli.options import Json, ModelFile
from branchwork.errors import BranchworkError
from branchwork.runtime import files


def run(
    model: ModelFile,
    start: Annotated[Path, typer.Argument(help="The frames so far, and the other inputs.")],
    steps: Annotated[int, typer.Option(min=1, help="The number of steps to take.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="An .h5 or .npz; on a mesh also a .pvd.")
    ],
    history: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Start after the first N frames, not after all."),
    ] = None,
    every: Annotated[int, typer.Option(min=1, metavar="K", help="Keep every K-th step.")] = 1,
    coverage: Annotated[float, typer.Option(help="The coverage of the error bars.")] = 0.95,
    choice: DataOptions = NO_OPTIONS,
    extrapolate: Extrapolate = False,
    json: Json = False,
) -> None:
    """Step a model of trajectories forward in time, and write the forecast with its error bars."""
    from branchwork.data.io import dataset_file
    from branchwork.model import rollout
    from branchwork.model.deeponet import load
    from branchwork.model.forecast_file import write_forecast

    network = load(model)
    rollout.stepping_of(network)
    (files.check_writable if output.suffix.lower() == ".pvd" else dataset_file.check_destination)(
        output
    )
    data: Any = choice.read(start, network)
    if (history or data.frames) > (shortest := data.lengths.min()):
        raise BranchworkError(
            f"A run in {start} has only {shortest} frames. Give --history {shortest} or less."
        )
    with display.working():
        options = {"coverage": coverage, "every": every, "extrapolate": extrapolate}
        result = write_forecast(output, network, data[:, :history], steps, data.inputs, **options)
    arrays = ", ".join(f"{name} {tuple(shape)}" for name, shape in result["shapes"].items())
    lines = [f"Wrote {result['output']}: {arrays}"]
    for name, text in (
        ("extrapolated_from", "the error bars are extrapolated"),
        ("useless_from", "the forecast is likely to be no better than the mean"),
    ):
        if result[name] and result[name] <= steps:
            lines.append(f"From step {result[name]:,} {text}.")
    display.show(result, json, "\n".join(lines))
