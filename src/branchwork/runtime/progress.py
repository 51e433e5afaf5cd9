"""Progress reports from long work. The library is silent unless someone listens."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Listener = Callable[[str, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(stage: str, fraction: float | None = None) -> None:
    """Say what is being done and, where that is known, what fraction of it is finished."""
    if listener := _listener.get():
        listener(stage, fraction)


@contextlib.contextmanager
def as_stage(stage: str) -> Iterator[None]:
    """Report a stage now, and give the reports made inside the block its name."""
    report(stage, 0.0)
    outer = _listener.get()
    with listening(outer and (lambda _, fraction: outer(stage, fraction))):
        yield


@contextlib.contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the reports made inside the block to `listener`. `None` silences an inner task."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
