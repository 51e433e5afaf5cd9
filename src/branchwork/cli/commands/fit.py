"""`branchwork fit`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from branchwork.cli import cluster, display, options
from branchwork.cli.data_options import NO_OPTIONS, TrainingDataOptions
from branchwork.errors import BranchworkError
from branchwork.runtime import files

BRANCHES = "auto, linear, kernel, mlp, rational, implicit, unrolled or recurrent."
AROUND = 0.6  # The seconds in which Python starts, and in which it writes the model and ends.


def run(
    data: Annotated[
        Path, typer.Argument(help="The training data; or a problem to generate it from.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    seconds: Annotated[
        float | None, typer.Option(help="For the whole command. By default, a fixed effort.")
    ] = None,
    seed: options.Seed = 0,
    branch: Annotated[str, typer.Option(help=BRANCHES)] = "auto",
    trunk: Annotated[str, typer.Option(help="auto, pod, spline, hat, fourier or mlp.")] = "auto",
    p: Annotated[int | None, typer.Option("--p", min=1, help="The most trunk functions.")] = None,
    positive: Annotated[bool, typer.Option("--positive", help="Never predict below 0.")] = False,
    problem: Annotated[
        str | None, typer.Option(help="The data's equation, whose residual joins the loss.")
    ] = None,
    labels: Annotated[bool, typer.Option(help="--no-labels trains on the residual alone.")] = True,
    overrides: options.Overrides = None,
    choice: TrainingDataOptions = NO_OPTIONS,
    memory: Annotated[float, typer.Option(help="Gigabytes for a fit to a large file.")] = 2.0,
    coordinator: cluster.Coordinator = None,
    process: cluster.Process = None,
    as_json: options.Json = False,
) -> None:
    """Fit a DeepONet to data, and say where its error comes from. Ctrl-C keeps the best so far."""
    started = time.monotonic() - AROUND
    from branchwork.cli.summary import describe
    from branchwork.problems.loading import as_problem, is_problem
    from branchwork.runtime import checkpoints
    from branchwork.train.finalists import Finalist
    from branchwork.train.fit import fit, seconds_left

    files.check_writable(output)
    if is_problem(data):
        if choice.given:
            raise BranchworkError(f"{data} is a problem. Leave out the options that choose data.")
        training: Any = as_problem(str(data), overrides)
    elif overrides and not problem:
        raise BranchworkError("--set changes a problem. Name one with --problem.")
    else:
        training = choice.read(data)
    equation = as_problem(problem, overrides) if problem else None
    leading, kept = cluster.join(coordinator, process), checkpoints.beside(output)
    chosen = seconds_left(seconds, started), seed, branch, trunk, equation, labels, positive
    best: list[Finalist] = []
    with display.working():
        model = fit(training, *chosen, p=p, compare=best.extend, checkpoint=kept, memory=memory)
    if not leading:
        return
    model.save(output)
    checkpoints.clear(kept)
    rows = [(x.branch, f"{x.error:.1e}", f"{x.milliseconds:.1f}") for x in best]
    table = display.table(["finalist", "validation error", "ms for a prediction"], rows)
    text = [table + "\n"] * bool(best) + [describe(model.summary()), f"Wrote {output}"]
    display.show(model.summary(), as_json, "\n".join(text))
