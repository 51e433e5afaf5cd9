"""Safe writing: a file is whole or left as it was, and no command writes over what it reads."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from branchwork.errors import BranchworkError

PathLike = str | os.PathLike[str]


class _Command(NamedTuple):
    """The paths that the running command will write, and those that it has read so far."""

    outputs: list[Path]
    sources: list[Path]


_command: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextlib.contextmanager
def producing(outputs: Iterable[PathLike]) -> Iterator[None]:
    """Run a command that writes `outputs`, as their only writer and without harm to its sources."""
    paths = [Path(output) for output in outputs]
    if len(set(map(_target, paths))) < len(paths):
        raise BranchworkError(f"{paths[0]} is named for two outputs. Give each its own file.")
    with contextlib.ExitStack() as stack:
        for path in paths:
            stack.enter_context(_locked(path))
        stack.callback(_command.reset, _command.set(_Command(paths, [])))
        yield


def reading(path: PathLike) -> Path:
    """Record that the running command reads a file or a store, and refuse to if it is an output."""
    if command := _command.get():
        command.sources.append(Path(path))
        for output in command.outputs:
            _check_apart(output, Path(path))
    return Path(path)


def check_writable(path: PathLike) -> Path:
    """Refuse a destination that cannot be written, before any long work is spent on it."""
    path, target = Path(path), _target(path)
    folder = target.parent if path.is_symlink() else path.parent
    if target.is_dir():
        raise BranchworkError(f"{path} is a folder. Give the name of a file to write.")
    if not folder.is_dir():
        raise BranchworkError(f"The folder {folder} does not exist. Create it first.")
    if not os.access(folder, os.W_OK):
        raise BranchworkError(f"The folder {folder} is not writable. Choose another.")
    if os.path.lexists(target) and not target.is_file():
        raise BranchworkError(f"{path} is no ordinary file. Give the name of a file to write.")
    # The mode is tested too, since the superuser has access to a file that is marked read-only.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise BranchworkError(f"{path} is read-only. Write to another file, or lift the mark.")
    for source in command.sources if (command := _command.get()) else ():
        _check_apart(path, source)
    return path


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a draft with the same file name, which replaces `path` if the block succeeds."""
    path = check_writable(path)
    with tempfile.TemporaryDirectory(dir=_target(path).parent, prefix=".branchwork-") as folder:
        draft = Path(folder) / path.name
        yield draft
        publish(draft, path)


def publish(draft: Path, path: PathLike) -> None:
    """Put a whole draft in place of `path`, or of what it links to, keeping that file's mode."""
    target = _target(check_writable(path))
    with draft.open("rb+") as written:
        os.fsync(written.fileno())
    if target.exists():
        old = target.stat()
        if os.name == "posix":
            with contextlib.suppress(PermissionError):  # Only the superuser may give a file away.
                shutil.chown(draft, group=old.st_gid)
                shutil.chown(draft, user=old.st_uid)
        draft.chmod(stat.S_IMODE(old.st_mode))
    draft.replace(target)


def _target(path: PathLike) -> Path:
    """Return the path with its symbolic links followed, whether or not it exists."""
    return Path(os.path.realpath(path))


def _check_apart(output: Path, source: Path) -> None:
    """Refuse an output that is the source under any name, or an existing file inside it."""
    if output.exists() and source.exists():
        target = _target(output)
        if any(source.samefile(place) for place in (target, *target.parents)):
            raise BranchworkError(f"{output} is also read by this command. Write to another file.")


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock beside `path`, which the operating system lifts if this process is killed."""
    from filelock import FileLock, Timeout

    target = _target(path)
    marker = target.parent / f".{target.name[:200]}.lock"
    if not os.access(target.parent, os.W_OK) or not target.parent.is_dir():
        yield  # No file can be written there either, and `check_writable` says why.
        return
    try:
        lock = FileLock(marker, blocking=False).acquire()
    except Timeout:
        raise BranchworkError(
            f"Another command is writing {path}. Wait for it to end, or write to another file."
        ) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows removes it when the lock is lifted.
                marker.unlink()
