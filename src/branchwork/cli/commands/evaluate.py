from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli import display
from branchwork.cli.data_options import NO_OPTIONS, DataOptions
from branchwork.cli.model_options import Extrapolate
from branchwork.cli.options import Json, ModelFile
from branchwork.runtime import files


def run(
    model: ModelFile,
    data: Annotated[Path, typer.Argument(help="A data set that the model was not fitted to.")],
    choice: DataOptions = NO_OPTIONS,
    coverage: Annotated[
        float | None, typer.Option(help="Test the error bars at this coverage, not at 0.95.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the median and the worst sample: .png, .pdf or .svg.")
    ] = None,
    extrapolate: Extrapolate = False,
    include_training: Annotated[
        bool, typer.Option("--include-training", help="Keep samples that the model was fitted to.")
    ] = False,
    json: Json = False,
) -> None:
    """Measure a model's errors, and the coverage of its error bars, on a data set."""
    from branchwork.model.deeponet import load
    from branchwork.model.scoring.evaluation import evaluate

    network = load(model)
    if plot:
        from branchwork.model.scoring import plots

        plots.check_format(files.check_writable(plot))
    found = choice.read(data, network)
    network.branch.run.expect(len(found))
    with display.working():
        result = evaluate(network, found, coverage, extrapolate, include_training)
        if plot and network.stepping:
            from branchwork.model.scoring.forecast_plots import draw_frames

            draw_frames(plot, network, found, result)
        elif plot:
            plots.draw_samples(plot, network, found, result, extrapolate)
    summary, text = result.summary(), str(result)
    for kind in ("median", "worst") if getattr(found, "files", None) else ():
        summary[f"{kind}_file"] = name = found.files[sample := summary[f"{kind}_sample"]]
        text = text.replace(f"(sample {sample})", f"({name})")
    display.show(summary, json, text)
