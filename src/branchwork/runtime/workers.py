"""Tasks run on any executor, or on a Dask cluster, so that a dead worker costs only its task."""

import collections
import contextlib
import itertools
import logging
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from typing import TypeVar

from branchwork.errors import BranchworkError
from branchwork.runtime import progress

Task = TypeVar("Task")
Result = TypeVar("Result")

AHEAD = 256
ATTEMPTS = 3  # for one task, before it is taken to be what kills the workers
CONNECT_SECONDS = 10


def results(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    executor: Executor | None = None,
    ahead: int = AHEAD,
) -> Generator[Result, None, None]:
    """Yield `function` of each task, in order, with at most `ahead` tasks in flight.

    A task whose worker died is submitted again. Where the executor is None, or is a pool that one
    death has broken for good, tasks run in this process. The function's own errors are raised.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise BranchworkError(
            f"Got executor={executor!r}. Give a concurrent.futures.Executor, or leave it out."
        )

    def submit(task: Task) -> Future[Result] | None:
        nonlocal executor
        try:
            return None if executor is None else executor.submit(function, task)
        except BrokenExecutor:
            warnings.warn("A worker died and broke its pool, so the rest runs here.", stacklevel=2)
            executor = None
            return None

    def result(task: Task, future: Future[Result] | None) -> Result:
        for attempt in range(ATTEMPTS):
            future = submit(task) if attempt else future
            if future is None:
                return function(task)
            with contextlib.suppress(BrokenExecutor):
                return future.result()
        raise _kills_workers()

    waiting = iter(tasks)
    pending: collections.deque[tuple[Task, Future[Result] | None]] = collections.deque()
    try:
        while True:
            pending.extend((x, submit(x)) for x in itertools.islice(waiting, ahead - len(pending)))
            if not pending:
                return
            yield result(*pending.popleft())
    finally:
        for _, future in pending:
            if future:
                future.cancel()


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[Executor | None]:
    """Yield an executor on the Dask scheduler at `address`, or None without an address."""
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise BranchworkError("A cluster needs Dask: pip install 'branchwork[cluster]'.") from None
    try:
        if not address:  # Dask would start a cluster of its own.
            raise ValueError("the address is empty")
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BranchworkError(
            f"Found no Dask scheduler at {address!r} ({error}). Start one with `dask scheduler`, "
            "and give the address that it prints, as tcp://HOST:PORT."
        ) from None
    # Dask would log a traceback for each failure that is reported here in one line.
    with distributed.utils.silence_logging_cmgr(logging.CRITICAL), client:
        if not client.nthreads():
            progress.report(f"Waiting for `dask worker {address}`")
            client.wait_for_workers(1)
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker:
            raise _kills_workers() from None
        except (CancelledError, distributed.client.ClosedClientError):
            raise BranchworkError(
                f"Lost the Dask scheduler at {address}. Start it, and run the same command again."
            ) from None


def _kills_workers() -> BranchworkError:
    return BranchworkError(
        "One task has killed every worker that took it. Give the workers more memory, and check "
        "that they have this version of Branchwork."
    )
