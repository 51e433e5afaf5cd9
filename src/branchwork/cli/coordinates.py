"""The options that say where, and how accurately, to solve."""

import re
from typing import Annotated, Any

import typer

Points = Annotated[
    str | None,
    typer.Option(
        metavar="COUNTS|LIST|FILE",
        help="Where to solve: a grid's node counts (128, or 65x49), coordinates (0.1,0.5,0.9; with "
        "several axes, '0.1,0.2;0.5,0.5'), or a file of them.",
    ),
]
Tolerance = Annotated[float | None, typer.Option(help="The error allowed, relative to max|u|.")]


def read_points(text: str | None, problem: Any) -> Any:
    """Return the points that the option describes; without it, the problem's own grid."""
    from branchwork.data.io import model_inputs
    from branchwork.errors import BranchworkError
    from branchwork.problems import checks
    from branchwork.solvers.targets import default_grid

    if text is None:
        return default_grid(problem, problem.sampling.points)
    if re.fullmatch(r"\d{1,9}(x\d{1,9})*", text):
        return default_grid(problem, [int(count) for count in text.split("x")])
    dimension = len(problem.output_axes)
    if not re.fullmatch(r"[-+\d.,;\seE]+", text):
        return model_inputs.read_points(text, dimension)
    numbers = [checks.number("--points", one) for one in re.findall(r"[^,;\s]+", text)]
    if len(numbers) % dimension:
        raise BranchworkError(f"Each point has {dimension} coordinates, and --points gives {text}.")
    return [numbers[k : k + dimension] for k in range(0, len(numbers), dimension)]
