"""A generated data set streamed to its file, by a command that may be killed and run again."""

import contextlib
import shutil
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Executor

from branchwork.data import limits
from branchwork.data.dataset import Dataset
from branchwork.data.io import dataset_file
from branchwork.errors import BranchworkError
from branchwork.problems.loading import to_table
from branchwork.runtime import checkpoints, files, progress
from branchwork.runtime.checkpoints import Checkpoint
from branchwork.solvers.sampling.generate import Chunk, GenerationPlan, run

INTERVAL, PIECE_VALUES = 1.0, 2**23  # Chunks are kept after so many seconds, or so many values.


def save(plan: GenerationPlan, path: files.PathLike, executor: Executor | None = None) -> float:
    """Write a plan's samples, and return their accuracy. Its problem may hold no Python function.

    Until the file is whole, finished chunks are kept beside it if the disk has room for both.
    """
    path, size = dataset_file.check_destination(path), 8 * plan.n * plan.values_per_sample
    if path.suffix.lower() == ".npz":
        limits.check(size, limits.MEMORY_BYTES, "bytes for an .npz file", "Write an .h5 file.")
    folder, accuracy = checkpoints.beside(path), 0.0
    checkpoints.tidy(folder)
    free = shutil.disk_usage(path.parent).free
    if size > free:
        raise BranchworkError(
            f"{path} needs {size:,} bytes, and its disk has {free:,} free. Make room, or ask for "
            "fewer samples or points."
        )
    settings = to_table(plan.batch.problem), plan.n, plan.seed, plan.tol, plan.points, plan.size
    kept = Checkpoint(folder, *settings)

    def datasets() -> Generator[Dataset, None, None]:
        nonlocal accuracy
        with contextlib.closing(_chunks(plan, executor, kept, keep=2 * size < free)) as chunks:
            for chunk in chunks:
                accuracy = max(accuracy, chunk.accuracy)
                yield plan.dataset(chunk._replace(accuracy=accuracy))

    # A draft that a killed command leaves is in the folder, where the next one finds it.
    folder.mkdir(exist_ok=True)
    try:
        with contextlib.closing(datasets()) as stream:
            dataset_file.write(folder / path.name, stream, plan.n)
        files.publish(folder / path.name, path)
        checkpoints.clear(folder)
    finally:
        checkpoints.tidy(folder)
    return accuracy


def _chunks(
    plan: GenerationPlan, executor: Executor | None, kept: Checkpoint, keep: bool
) -> Generator[Chunk, None, None]:
    """All chunks in order: those of earlier runs, and then new ones."""
    start = 0
    while piece := kept.load(start):
        progress.report("Taking up an earlier run", start / plan.n)
        yield from (Chunk(*fields) for fields in piece)
        start += len(piece) * plan.size
    # A failure to keep a piece must stop the threads at once, and not when Python exits.
    with contextlib.closing(run(plan, range(start, plan.n, plan.size), executor)) as new:
        yield from _kept(new, kept, PIECE_VALUES // plan.values_per_sample) if keep else new


def _kept(chunks: Iterable[Chunk], kept: Checkpoint, most_samples: int) -> Iterator[Chunk]:
    piece: list[Chunk] = []
    saved = time.monotonic()
    for chunk in chunks:
        piece.append(chunk)
        if time.monotonic() - saved > INTERVAL or len(piece) * len(chunk.outputs) > most_samples:
            kept.save(piece[0].start, piece)
            piece, saved = [], time.monotonic()
        yield chunk
