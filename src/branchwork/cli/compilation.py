"""How the command line sets up JAX: a bounded cache of compiled programs, and a shared GPU."""

import os
import shutil
from pathlib import Path

MOST_CACHE_BYTES = 2**29
DAMAGED = "persistent compilation cache entry"  # JAX's warning on an entry that it cannot use


def configure() -> None:
    """Set JAX's environment variables, unless the user has. Call this before importing JAX."""
    # JAX would take three quarters of a GPU at once, and leave no room for a second command.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and _made(_folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_folder())
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MOST_CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


def repaired(warning: str) -> bool:
    """Empty our cache if `warning` says that it is damaged, and return whether it did.

    JAX compiles anew where an entry was cut short, but never replaces the entry.
    """
    if DAMAGED not in warning or os.environ.get("JAX_COMPILATION_CACHE_DIR") != str(_folder()):
        return False
    shutil.rmtree(_folder(), ignore_errors=True)
    return _made(_folder())


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "branchwork"


def _made(folder: Path) -> bool:
    """Make a folder that is private to the user, and return whether that could be done."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return True
