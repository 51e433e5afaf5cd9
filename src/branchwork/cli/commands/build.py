from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli import display, summary
from branchwork.cli.options import Json, Overrides, ProblemName
from branchwork.runtime import files


def run(
    problem: ProblemName,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The model file to write (.bw).")
    ] = None,
    tol: Annotated[
        float | None,
        typer.Option(help="The absolute error allowed. [default: 1 % of the solution's size]"),
    ] = None,
    method: Annotated[str, typer.Option(help="auto, paper, or a construction's name.")] = "auto",
    m: Annotated[int | None, typer.Option("--m", "-m", help="The number of sensors.")] = None,
    p: Annotated[int | None, typer.Option("--p", "-p", help="The trunk's size.")] = None,
    levels: Annotated[int | None, typer.Option(help="The gadgets' sawtooth levels.")] = None,
    trunk: Annotated[str | None, typer.Option(help="The kind of trunk.")] = None,
    paths: Annotated[int | None, typer.Option(help="Paths, for Monte Carlo methods.")] = None,
    overrides: Overrides = None,
    count: Annotated[bool, typer.Option("--count", help="Only count: make no weights.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the check against the solver (.png, .pdf, .svg).")
    ] = None,
    json: Json = False,
) -> None:
    """Build a ReLU DeepONet with an error bound, with no training."""
    if count and (output or plot):
        raise typer.BadParameter("--count makes no model. Leave out -o and --plot.")
    for path in filter(None, (output, plot)):
        files.check_writable(path)
    from branchwork.construct import build
    from branchwork.problems.loading import as_problem

    if plot:
        from branchwork.construct import picture
        from branchwork.model.scoring import plots

        plots.check_format(plot)
    stated = as_problem(problem, overrides)
    if count:
        counted = build.count(stated, tol, method, m, p, levels, trunk, paths)
        display.show(counted.summary(), json, str(counted))
        return
    with display.working():
        request = build.as_request(stated, tol, m, p, levels, trunk, paths)
        model, comparison = build.checked(request, method)
    if output:
        model.save(output)
    if plot:
        picture.draw(comparison, model.budget, plot)
    facts = model.summary()
    saved = f"Saved to {output}." if output else "Not saved: give -o FILE to keep it."
    display.show(facts, json, f"{summary.describe(facts)}\n{saved}")
