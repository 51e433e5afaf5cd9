import time
from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli import display, options
from branchwork.cli.cluster import Cluster
from branchwork.cli.coordinates import Points, Tolerance


def run(
    problem: options.ProblemName,
    output: Annotated[Path, typer.Option("--output", "-o", help="The data set: .h5 or .npz.")],
    n: Annotated[int, typer.Option("--samples", "-n", min=1, help="How many samples.")] = 1200,
    seed: options.Seed = 0,
    points: Points = None,
    tol: Tolerance = None,
    overrides: options.Overrides = None,
    cluster: Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Draw random inputs of a problem, solve each, and save the data set.

    If the command is stopped, the same one goes on from where it was.
    """
    from branchwork.cli.coordinates import read_points
    from branchwork.data.io import dataset_file
    from branchwork.problems.loading import as_problem
    from branchwork.runtime import workers
    from branchwork.solvers.sampling.generate import GenerationPlan
    from branchwork.solvers.sampling.saving import save

    started = time.perf_counter()
    dataset_file.check_destination(output)
    stated = as_problem(problem, overrides)
    plan = GenerationPlan.of(stated, n, seed, read_points(points, stated), tol)
    with display.working(), workers.cluster(cluster) as executor:
        accuracy = save(plan, output, executor)
    result = {
        "file": str(output),
        "samples": n,
        "seed": seed,
        "inputs": {name: (n, *shape) for name, shape in plan.input_shapes.items()},
        "outputs": (n, *plan.output_shape),
        "accuracy": accuracy,
        "seconds": time.perf_counter() - started,
    }
    display.show(result, as_json)
