from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli import display, options
from branchwork.cli.coordinates import Points, Tolerance
from branchwork.errors import BranchworkError
from branchwork.runtime import files


def run(
    problem: options.ProblemName,
    points: Points = None,
    tol: Tolerance = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the values: .npy, .npz or .csv.")
    ] = None,
    overrides: options.Overrides = None,
    as_json: options.Json = False,
) -> None:
    """Solve a problem that has no inputs, refining until the tolerance is met."""
    import numpy as np

    from branchwork.cli.coordinates import read_points
    from branchwork.data.io import writing
    from branchwork.numerics import grids
    from branchwork.problems.loading import as_problem
    from branchwork.solvers.solve import solve_batch

    if output and files.check_writable(output).suffix not in (".npy", ".npz", ".csv"):
        raise BranchworkError(f"Cannot save values as {output}. End it in .npy, .npz or .csv.")
    stated = as_problem(problem, overrides)
    where = read_points(points, stated)
    with display.working():
        (values,), accuracy = solve_batch(stated, {}, {}, where, tol)
    where = grids.as_points(where, len(stated.output_axes))
    header = [*(axis.name for axis in stated.output_axes), *"uv"[: stated.components]]
    if output is None:
        rows = np.column_stack([where, values])
        text = display.table(header, ([f"{value:.10g}" for value in row] for row in rows))
        result = {"points": where, "values": values, "accuracy": accuracy}
        return display.show(result, as_json, f"{text}\naccuracy {accuracy:.1e} of max|u|")
    writing.write_solution(output, header, where, values)
    return display.show({"file": str(output), "points": len(where), "accuracy": accuracy}, as_json)
