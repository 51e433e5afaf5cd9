"""The options that spread a subcommand over several machines."""

import os
import re
import signal
import sys
from typing import Annotated

import typer

from branchwork.errors import BranchworkError

Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler, such as tcp://host:8786."),
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Train with other processes. Process 0 listens here."),
]
Process = Annotated[
    str | None, typer.Option(metavar="K/N", help="This is process K of N, counting from 0.")
]


def leads(process: str | None) -> bool:
    """Return whether the process that `--process` names is the one that writes the result."""
    return process is None or bool(re.fullmatch(r"0+/\d+", process))


def join(coordinator: str | None, process: str | None) -> bool:
    """Join the other processes, if there are any. Returns whether this one writes the result."""
    if coordinator is None and process is None:
        return True
    address = re.fullmatch(r".+:(\d{1,5})", coordinator or "")
    place = re.fullmatch(r"(\d{1,6})/(\d{1,6})", process or "")
    if not (address and place and 0 < int(address[1]) < 2**16 and int(place[1]) < int(place[2])):
        raise BranchworkError(
            "To train in N processes, give each the same --coordinator HOST:PORT and its own "
            "--process K/N, with K from 0 to N-1."
        )
    from branchwork.train.optimise import devices

    typer.echo(f"Joining {place[2]} processes at {address[0]}...", err=True)
    # The libraries under JAX print to standard output, which is for the result alone.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    devices.join(address[0], int(place[2]), int(place[1]))
    # One process cannot end the training early alone, and the checkpoint loses little.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_DFL)
    return devices.leading()
