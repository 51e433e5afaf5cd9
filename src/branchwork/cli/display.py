"""What the subcommands print: results on standard output, progress on standard error."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import typer

from branchwork.runtime import progress


def show(result: Mapping[str, Any], as_json: bool, text: str | None = None) -> None:
    """Print a result as JSON, as the given text, or else as indented `name  value` lines."""
    if as_json:
        typer.echo(json.dumps(result, indent=2, default=lambda value: value.tolist()))
    else:
        typer.echo("\n".join(_lines(result)) if text is None else text)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return rows as text, in columns that are aligned under a header."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


@contextlib.contextmanager
def working() -> Iterator[None]:
    """Show the library's progress: as a bar on a terminal, and one line per stage elsewhere."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("", total=1)

    def listen(stage: str, fraction: float | None) -> None:
        if bar.disable and stage != bar.tasks[0].description:
            typer.echo(f"{stage}...", err=True)
        bar.update(task, description=stage, completed=fraction or 0)

    with bar, progress.listening(listen):
        yield


def _lines(result: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    width = max(map(len, result), default=0)
    for name, value in result.items():
        label = indent + name.replace("_", " ").ljust(width)
        if isinstance(value, Mapping):
            yield label.rstrip()
            yield from _lines(value, indent + "  ")
        elif value is not None:
            yield f"{label}  {_cell(value)}"


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(str(x) if type(x) is int else _cell(x) for x in value)}]"
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
