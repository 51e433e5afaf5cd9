"""The `branchwork` command: arguments, tables, progress and exit codes, with no numerics."""

import dataclasses
import importlib
import inspect
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

from branchwork.cli import cluster, commands, compilation
from branchwork.errors import BranchworkError
from branchwork.runtime import files

app = typer.Typer(
    help="DeepONets whose error is known: build them with a bound, or fit them to data.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("branchwork"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


def _command(run: Callable[..., None]) -> Callable[..., None]:
    """Make a subcommand the only writer of its outputs, and keep it from writing over a source.

    A parameter whose type is a dataclass is a group of options, with one for each of its fields.
    """
    groups: dict[str, tuple[Any, Any]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(run).parameters.items():
        if dataclasses.is_dataclass(kind := parameter.annotation) and isinstance(kind, type):
            groups[name] = kind, inspect.signature(kind).parameters
        parameters += groups[name][1].values() if name in groups else [parameter]

    def command(**given: Any) -> None:
        for name, (group, fields) in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields})
        outputs = [given[name] for name in ("output", "plot") if given.get(name)]
        with files.producing(outputs if cluster.leads(given.get("process")) else []):
            run(**given)

    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in parameters]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    command.__doc__ = run.__doc__
    return command


for _module in pkgutil.iter_modules(commands.__path__):
    _run = importlib.import_module(f"{commands.__name__}.{_module.name}").run
    app.command(_module.name)(_command(_run))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if not compilation.repaired(str(message)):
        typer.echo(f"Warning: {message}", err=True)


def main() -> None:
    """Run the command line. What a user can mend ends with one message and exit code 1."""
    compilation.configure()
    warnings.showwarning = _show_warning
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # On Windows a pipe has no code for "−" or "κ".
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="branchwork")
    except BranchworkError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}.")
    except MemoryError:
        sys.exit("Error: out of memory. Ask for fewer samples or points, or a looser tolerance.")
    except RuntimeError as error:
        from jax.errors import JaxRuntimeError

        if not isinstance(error, JaxRuntimeError):
            raise
        sys.exit(
            f"Error: the device failed ({str(error).partition(os.linesep)[0]}). If its memory is "
            "full, free it or ask for fewer samples or points. JAX_PLATFORMS=cpu runs without it."
        )
