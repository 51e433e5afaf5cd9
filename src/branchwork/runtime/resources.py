"""The cores and memory that this process may use, which a container or Slurm may limit."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

BATCH_VALUES = 2**21  # 16 MB in float64: large enough to hide Python's overhead
MOST_THREADS = 8  # Beyond this, array work waits for memory or for Python's lock.
CONTROL_GROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    """Return the number of cores that the affinity mask and the CPU quota leave to this process."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    """Return the bytes that this process can still take, on the host and under its own limit."""
    import psutil

    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(max(x - held, 0) for (x,) in limits)])


def _limits(controller: str, *names: str) -> list[tuple[int, ...]]:
    """Return the numbers in the named files, for each Linux control group above this process.

    `controller` is "" for version 2 of control groups. A group with no limit is left out.
    """
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    memberships = (line.split(":", 2) for line in lines)
    groups = [Path(path) for _, kinds, path in memberships if controller in kinds.split(",")]
    found = []
    for group in (x for own in groups for x in (own, *own.parents)):
        folder = CONTROL_GROUPS / controller / str(group).lstrip("/")
        with contextlib.suppress(OSError, ValueError):  # No limit reads "max", or has no file.
            words = [word for name in names for word in (folder / name).read_text().split()]
            found.append(tuple(map(int, words)))
    return [numbers for numbers in found if min(numbers) > 0]


def threads() -> int:
    """Return how many threads to share array work among."""
    return min(cores(), MOST_THREADS)


def batch_size(values_per_sample: int, values: int = BATCH_VALUES) -> int:
    """Return how many samples, and at least one, make a batch of about so many `values`."""
    return max(1, values // values_per_sample)


_lock, _holders, _restore = threading.Lock(), 0, contextlib.ExitStack()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread, which is quicker at our sizes and rounds alike on every machine.

    OpenBLAS has one limit for the whole process. So blocks that overlap in several threads share
    it, and the last one to end lifts it. A thread of its own sets and lifts it, as threadpoolctl
    lets only the thread that set a limit lift it.
    """
    global _holders
    with _lock:
        if not _holders:
            keeper, limit = _keeper(os.getpid()), contextlib.ExitStack()
            keeper.submit(lambda: limit.enter_context(_blas().limit(limits=1))).result()
            _restore.callback(lambda: keeper.submit(limit.close).result())
        _holders += 1
    try:
        with _blas().limit(limits=1):  # for a BLAS that has a limit for each thread
            yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _restore.close()


@functools.cache
def _keeper(process: int) -> ThreadPoolExecutor:
    """Return the thread that sets the limit. A forked process needs one of its own."""
    return ThreadPoolExecutor(1)


@functools.cache
def _blas() -> Any:
    """Return the controller of NumPy's and SciPy's BLAS, which takes milliseconds to find."""
    import scipy.linalg  # noqa: F401 (Only libraries that are loaded are found.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
