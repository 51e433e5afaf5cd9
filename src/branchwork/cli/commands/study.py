from pathlib import Path
from typing import Annotated, Any

import typer

from branchwork.cli import display, options
from branchwork.cli.cluster import Cluster
from branchwork.cli.data_options import NO_OPTIONS, TrainingDataOptions
from branchwork.errors import BranchworkError


def _flag(name: str, description: str) -> Any:
    return typer.Option(name, help=description)


def _names(*names: str, description: str) -> Any:
    return typer.Option(*names, metavar="NAMES", help=description)


def run(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[PROBLEM|DATA]", help="A named problem, a TOML file, or data."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The folder for the results. It keeps finished points."
        ),
    ] = None,
    paper: Annotated[bool, _flag("--paper", "Study every theorem of the paper.")] = False,
    trained: Annotated[bool, _flag("--trained", "Train on samples of the problem.")] = False,
    methods: Annotated[
        list[str] | None,
        _names(
            "--method", "--branch", description="Constructions, branches, or topics of --paper."
        ),
    ] = None,
    variables: Annotated[
        list[str] | None,
        _names("--variable", description="Only these: m, p, size, paths, samples."),
    ] = None,
    norm: Annotated[str | None, typer.Option(help="sup, or q for L^q, as in 2 or L2.")] = None,
    smoothness: Annotated[bool, _flag("--smoothness", "Study inputs with kinks too.")] = False,
    target: Annotated[float | None, typer.Option(help="Say what this error would take.")] = None,
    seed: options.Seed = 0,
    seeds: Annotated[int, typer.Option(help="How often each fit is repeated.")] = 3,
    effort: Annotated[float, typer.Option(help="Nominal seconds of work for each fit.")] = 1.5,
    overrides: options.Overrides = None,
    choice: TrainingDataOptions = NO_OPTIONS,
    cluster: Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Measure how the error falls with the sensors, the trunk, the branch and the samples."""
    from branchwork.problems.loading import as_problem, is_problem
    from branchwork.runtime import workers
    from branchwork.studies.study import study

    given: Any = None
    samples = choice.samples
    if source is not None and not is_problem(source):
        if overrides:
            raise BranchworkError(f"--set changes a problem, and {source} is data. Leave it out.")
        given, samples = choice.read(source), None
    elif choice.given - {"samples"}:
        raise BranchworkError("There is no data here. Leave out the options that choose data.")
    elif source is not None:
        given = as_problem(source, overrides)
    elif overrides:
        raise BranchworkError("--set changes a problem. Name one, or leave it out.")
    with display.working(), workers.cluster(cluster) as executor:
        result = study(
            given,
            output,
            paper=paper,
            trained=trained,
            methods=methods or (),
            variables=variables or (),
            norm=norm,
            smoothness=smoothness,
            target=target,
            seed=seed,
            seeds=seeds,
            effort=effort,
            samples=samples,
            name=source and Path(source).stem,
            executor=executor,
        )
    saved = f"Wrote {output / 'report.html'}" if output else "Not saved: give -o DIR to keep it."
    display.show(result, as_json, f"{result}\n\n{saved}")
