from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli import display
from branchwork.cli.model_options import MeshPath, read_mesh
from branchwork.cli.options import Json, ModelFile


def run(
    model: ModelFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The file to write; by default the model's, as .onnx."),
    ] = None,
    mesh: MeshPath = None,
    json: Json = False,
) -> None:
    """Write a model as ONNX, and check the file against ONNX Runtime."""
    from branchwork.model.deeponet import load

    network, output = load(model), output or model.with_suffix(".onnx")
    with display.working():
        result = network.export(output, read_mesh(network, mesh))
    display.show({"output": str(output)} | result, json)
