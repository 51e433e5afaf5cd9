from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli import display, model_options
from branchwork.cli.model_options import InputNames, MeshPath, PointsFile, SensorFiles
from branchwork.cli.options import Json, ModelFile
from branchwork.errors import BranchworkError, unknown
from branchwork.runtime import files

OBSERVED = (
    "The measurements: a table of coordinates and then values, with one point a row; or values "
    "alone, at --points or on the model's grid."
)


def run(
    model: ModelFile,
    observed: Annotated[str, typer.Argument(help=OBSERVED)],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="Where `mean` and `std` go: .npz, .h5, .csv, .nc, .zarr or .vtu."
        ),
    ],
    name: Annotated[
        str | None, typer.Option("--name", "--input", help="The input to recover, of several.")
    ] = None,
    known: Annotated[Path | None, typer.Option(help="A file with the other inputs.")] = None,
    noise: Annotated[
        float | None,
        typer.Option(min=0, help="The measurements' standard deviation. By default, estimated."),
    ] = None,
    measured: Annotated[
        str | None, typer.Option(help="The output that was measured, of several.")
    ] = None,
    points: PointsFile = None,
    sensors: SensorFiles = None,
    inputs: InputNames = None,
    mesh: MeshPath = None,
    json: Json = False,
) -> None:
    """Recover an input, with its uncertainty, from measurements of the output."""
    from branchwork.data.formats.meshes import MeshFile
    from branchwork.data.io import writing
    from branchwork.model.deeponet import load
    from branchwork.model.inverse.measurements import read_measurements
    from branchwork.model.meshes.fixing import on_mesh

    network = load(model)
    network = on_mesh(network, model_options.read_mesh(network, mesh), "Inversion")
    name = _one(name, network.inputs, "input", "--name")
    measured = _one(measured, network.outputs, "output", "--measured")
    meshing = network.meshing
    to_mesh = meshing if meshing and name in meshing.fields and output.suffix == ".vtu" else None
    files.check_writable(output) if to_mesh else writing.check_destination(output, arrays=2)
    values, where = read_measurements(network, measured, observed, points)
    others, places = None, None
    if len(network.inputs) > 1:
        if known is None:
            raise BranchworkError(f"Give the inputs other than {name!r} with --known FILE.")
        readings = model_options.read_readings(network, known, inputs, sensors, without=name)
        others, places = next(readings.batches(len(readings))), readings.sensors
    with display.working():
        found = network.invert(name, {measured: values}, where, others, noise, places)
    shape = (-1, *network.inputs[name].shape)
    arrays = {"mean": found.mean.reshape(shape), "std": found.std.reshape(shape)}
    legend = network.legend.for_arrays(dict.fromkeys(arrays, name), of=name)
    if to_mesh:
        several = len(arrays["mean"]) > 1
        fields = {k + f"_{row}" * several: x for k in arrays for row, x in enumerate(arrays[k])}
        with files.atomic(output) as draft:
            MeshFile.of(to_mesh.mesh).write(draft, fields, to_mesh.fields[name])
    else:
        writing.write_results(output, [arrays], len(arrays["mean"]), found.sensors, legend=legend)
    result = {"output": str(output), "input": name, "noise": found.noise, "misfit": found.misfit}
    display.show(result | {"mean_std": float(found.std.mean())}, json)


def _one(chosen: str | None, choices: dict, kind: str, option: str) -> str:
    if chosen is None and len(choices) > 1:
        raise BranchworkError(f"Choose an {kind} with {option}: {', '.join(choices)}.")
    if chosen is not None and chosen not in choices:
        raise unknown(kind, chosen, choices)
    return chosen or next(iter(choices))
