"""What a data file may hold, and the errors for files that are too large or damaged."""

import contextlib
import itertools
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from branchwork.errors import BranchworkError

T = TypeVar("T")

MEMORY_BYTES = 16 * 2**30
DISK_BYTES = 2**40
CHUNK_BYTES = 2**30
HEADER_BYTES = 2**24
TABLE_BYTES = 2**30
TABLE_CELLS = 10**8
MESH_BYTES = 2**32
CELLS = 2 * 10**7
BOUNDARIES = 256
SAMPLE_VALUES = 2**26
SAMPLES = 10**8
ARRAYS = 100_000
CATEGORIES = 256
TEXTS = 10**7
EXPANSION = 500
EXPANSION_FREE_BYTES = 2**28


def check(amount: int, limit: int, what: str, remedy: str = "Split it, or thin it.") -> None:
    """Refuse an `amount` of `what` that passes its limit."""
    if amount > limit:
        raise BranchworkError(f"Found {amount:,} {what}, and the limit is {limit:,}. {remedy}")


def check_samples(shape: tuple[int, ...], what: object) -> None:
    """Refuse an array, with its samples first, that has too many samples or too large ones."""
    check(shape[0], SAMPLES, f"samples in {what}")
    check(math.prod(shape[1:]), SAMPLE_VALUES, f"values in a sample of {what}")


def walked(nodes: Iterator[T], path: Path) -> list[T]:
    """Return the nodes of a walk through a file, which is cut short and refused if too long."""
    found = list(itertools.islice(nodes, ARRAYS + 1))
    check(len(found), ARRAYS, f"or more entries in {path}", "Stack the samples.")
    return found


def check_memory(size: int, what: object) -> None:
    """Refuse to bring `size` bytes into memory if that passes the limit."""
    remedy = "Keep large data in HDF5, which is read in batches."
    check(size, MEMORY_BYTES, f"bytes to load from {what}", remedy)


def check_stored(size: int, chunk: int, what: str) -> None:
    """Refuse an array on disk if it, or one of its chunks, has too many bytes."""
    check(size, DISK_BYTES, f"bytes in {what}")
    check(chunk, CHUNK_BYTES, f"bytes in a chunk of {what}", "Use smaller ones.")


def most_unpacked(path: Path) -> int:
    """Return the most bytes that a compressed file may unpack to."""
    return max(EXPANSION_FREE_BYTES, EXPANSION * path.stat().st_size)


def check_expansion(size: int, path: Path) -> None:
    """Refuse a compressed file that unpacks to `size` bytes, if no real data would."""
    check_memory(size, path)
    remedy = "If that is right, save it uncompressed."
    check(size, most_unpacked(path), f"bytes packed into {path}", remedy)


def check_archive(path: Path) -> None:
    """Check a zip file's directory. No member is unpacked beyond the size stated there."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check(len(archive.infolist()), ARRAYS, f"entries in {path}")
            check_expansion(sum(member.file_size for member in archive.infolist()), path)


@contextlib.contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever another library raises on a damaged file into one error that names it."""
    try:
        yield
    except (BranchworkError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in a Rust extension is no Exception.
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        raise BranchworkError(
            f"Cannot read {path} as {kind} ({reason}). "
            "Check that the file is whole and that its suffix is right."
        ) from None
