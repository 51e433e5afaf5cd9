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
    from branchwork.data.io import runs, writing
    from branchwork.data.io.model_inputs import read_points, saved_meshes
    from branchwork.model.deeponet import load
    from branchwork.model.mesh_results import MeshResults, holds_arrays
    from branchwork.model.streaming import Stream

    network = load(model)
    if coverage is None and (interval or simultaneous):
        coverage = 0.95
    meshing, where = network.meshing, None
    if points:
        dropped = meshing.mesh.dropped if meshing else ()
        where = read_points(points, network.domain.dimension, network.legend, dropped=dropped)
    on_meshes = runs.holds_runs(readings) or bool(meshing and meshing.own)
    if meshing and not on_meshes:
        saved = dict.fromkeys(saved_meshes(readings, network.inputs))
        on_meshes = not all(map(meshing.mesh.same_as, saved))
    if on_meshes or (meshing and not holds_arrays(output)):
        if sensors or residual or (points and not holds_arrays(output)):
            raise BranchworkError(
                "Runs on meshes take no --sensors or --residual, and --points only with an output "
                "such as .csv or .h5."
            )
        results = MeshResults(network, output, coverage, simultaneous, extrapolate, where)
        return _on_meshes(results, readings, on_meshes, inputs, split, json)
    count = len(network.outputs) * (1 if coverage is None else 3) + residual
    writing.check_destination(output, count)
    given = model_options.read_readings(network, readings, inputs, sensors, split)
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
    results: "MeshResults",
    readings: Path,
    own: bool,
    inputs: str | None,
    split: str | None,
    json: bool,
) -> None:
    """Predict for each run or row. Mesh files get bars of 95 % unless others were asked for.

    `own` says that the readings come with meshes of their own.
    """
    from branchwork.data.io.runs import holds_runs
    from branchwork.data.layouts.roles import assignments
    from branchwork.model.mesh_results import holds_arrays
    from branchwork.model.trust import bars

    model = results.model
    if not model.meshing:
        raise BranchworkError(
            f"The model was not fitted on a mesh, so it cannot take {readings}. Give a file of "
            "arrays or a table, or fit to a folder of runs."
        )
    remarks = []
    try:
        if results.coverage is None and not holds_arrays(results.output):
            bars.check_available(model, 0.95)
            results.coverage = 0.95
    except BranchworkError as error:
        remarks.append(f"There are no error bars. {error}")
    named = {k or ", ".join(model.inputs): x for k, x in assignments((inputs or "").split(","))}
    with display.working():
        if holds_runs(readings):
            results.of_runs(readings, named)
        elif own:
            results.of_arrays(readings, named, split)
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
        "samples": results.samples,
        "files": list(map(str, results.written)),
        "fields": results.fields,
        "coverage": results.coverage,
        "unfamiliar": odd,
    }
    where = f"{count:,} files in {results.output}" if count > 1 else results.written[0]
    display.show(result, json, f"Wrote {where}, with {', '.join(results.fields)}")
