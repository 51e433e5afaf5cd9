from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli import display, model_options
from branchwork.cli.data_options import Split
from branchwork.cli.model_options import Extrapolate, InputNames, PointsFile, SensorFiles
from branchwork.cli.options import Json, ModelFile


def run(
    model: ModelFile,
    readings: Annotated[Path, typer.Argument(help="A file of inputs, with one sample a row.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="The file to write: .npy, .npz, .h5, .csv, .nc or .zarr."
        ),
    ],
    points: PointsFile = None,
    sensors: SensorFiles = None,
    inputs: InputNames = None,
    split: Split = None,
    interval: Annotated[bool, typer.Option("--interval", help="Add 95 % error bars.")] = False,
    coverage: Annotated[float | None, typer.Option(help="Add error bars of this coverage.")] = None,
    simultaneous: Annotated[
        bool, typer.Option("--simultaneous", help="Add error bars that hold for whole outputs.")
    ] = False,
    residual: Annotated[
        bool, typer.Option("--residual", help="Add each sample's check against the equation.")
    ] = False,
    extrapolate: Extrapolate = False,
    json: Json = False,
) -> None:
    """Predict the outputs for a file of inputs. An empty cell or NaN is a missing reading."""
    from branchwork.data.io import writing
    from branchwork.data.io.model_inputs import read_points
    from branchwork.model.deeponet import load
    from branchwork.model.streaming import Stream

    network = load(model)
    if coverage is None and (interval or simultaneous):
        coverage = 0.95
    count = len(network.outputs) * (1 if coverage is None else 3) + residual
    writing.check_destination(output, count)
    given = model_options.read_readings(network, readings, inputs, sensors, split)
    where = read_points(points, network.domain.dimension, network.legend) if points else None
    network.branch.run.expect(len(given))
    stream = Stream(network, given, where, coverage, simultaneous, extrapolate, residual)
    with display.working():
        places = network.points if where is None else where
        writing.write_results(
            output, stream, len(given), places, given.labels, stream.legend, given.dimension
        )
    result = {
        "output": str(output),
        "samples": len(given),
        "shapes": stream.shapes,
        "coverage": coverage,
        "unfamiliar": stream.unfamiliar,
    }
    arrays = ", ".join(f"{name} {tuple(shape)}" for name, shape in stream.shapes.items())
    display.show(result, json, f"Wrote {output}: {arrays}")
