from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from branchwork.cli import display, model_options
from branchwork.cli.data_options import Split
from branchwork.cli.model_options import Extrapolate, InputNames, PointsFile, SensorFiles
from branchwork.cli.options import Json, ModelFile
from branchwork.errors import BranchworkError

if TYPE_CHECKING:
    from branchwork.model.mesh_results import MeshResults

MOST_NAMED = 10
NEEDS_MESHES = (
    "The model was fitted to runs with meshes of their own. Give a folder with a mesh file for "
    "each new run, and write to a folder, as in: branchwork predict MODEL new/ -o results/"
)


def run(
    model: ModelFile,
    readings: Annotated[
        Path, typer.Argument(help="A file with one sample a row, or a folder of runs.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="A .npy, .npz, .h5, .csv, .nc or .zarr; or a folder of meshes."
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
    """Predict the outputs for a file of inputs. An empty cell or NaN is a missing reading.

    For a folder of runs, each mesh file is written again with the outputs and their bars added.
    """
    from branchwork.data.formats.meshes import FORMATS
    from branchwork.data.io import runs, writing
    from branchwork.data.io.model_inputs import read_points
    from branchwork.model.deeponet import load
    from branchwork.model.mesh_results import MeshResults
    from branchwork.model.streaming import Stream

    network = load(model)
    if coverage is None and (interval or simultaneous):
        coverage = 0.95
    to_meshes = output.suffix.lower() in ("", *FORMATS) and network.meshing
    if runs.holds_runs(readings) or to_meshes:
        if points or sensors or residual:
            raise BranchworkError("Results on meshes take no --points, --sensors or --residual.")
        results = MeshResults(network, output, coverage, simultaneous, extrapolate)
        return _on_meshes(results, readings, inputs, split, json)
    if network.meshing and network.meshing.own:
        raise BranchworkError(NEEDS_MESHES)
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


def _on_meshes(
    results: "MeshResults", readings: Path, inputs: str | None, split: str | None, json: bool
) -> None:
    """Write a mesh file for each run or row, with bars of 95 % unless others were asked for."""
    from branchwork.data.io.runs import holds_runs
    from branchwork.data.layouts.roles import assignments
    from branchwork.model.trust import bars

    model = results.model
    if not model.meshing:
        raise BranchworkError(
            f"The model was not fitted on a mesh, so it cannot take {readings}. Give a file of "
            "arrays or a table, or fit to a folder of runs."
        )
    remarks = []
    try:
        bars.check_available(model, 0.95)
        results.coverage = 0.95 if results.coverage is None else results.coverage
    except BranchworkError as error:
        remarks += [] if results.coverage else [f"There are no error bars. {error}"]
    with display.working():
        if holds_runs(readings):
            named = assignments((inputs or "").split(","))
            results.of_runs(readings, {k or ", ".join(model.inputs): x for k, x in named})
        elif model.meshing.own:
            raise BranchworkError(NEEDS_MESHES)
        else:
            results.of_readings(model_options.read_readings(model, readings, inputs, None, split))
    if odd := results.unfamiliar:
        names = ", ".join(odd[:MOST_NAMED]) + ", ..." * (len(odd) > MOST_NAMED)
        remarks.append(f"Unlike the training runs, so the error may exceed the bars: {names}")
    for remark in remarks:
        typer.echo(f"Warning: {remark}", err=True)
    count = len(results.written)
    result = {
        "output": str(results.output),
        "samples": count,
        "files": list(map(str, results.written)),
        "fields": results.fields,
        "coverage": results.coverage,
        "unfamiliar": odd,
    }
    where = f"{count:,} files in {results.output}" if count > 1 else results.written[0]
    display.show(result, json, f"Wrote {where}, with {', '.join(results.fields)}")
