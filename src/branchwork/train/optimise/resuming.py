"""Rounds of training that outlive their process.

A fit that starts again repeats its cheap steps, and each round takes up the state that it had
reached. A round is known by its settings, its data and its loss's first gradient, so it does not
take up the state of another fit. The last two count to a few digits only, as another processor
rounds them differently.
"""

import contextlib
import time
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from branchwork.runtime.checkpoints import Checkpoint
from branchwork.runtime.files import PathLike
from branchwork.train.optimise import devices

Tree = TypeVar("Tree")

INTERVAL = 2.0  # seconds of work that a killed process may lose

_folder: ContextVar[PathLike | None] = ContextVar("folder", default=None)


@contextlib.contextmanager
def keeping(folder: PathLike | None) -> Iterator[None]:
    """Keep the rounds that run inside the block in `folder`. None changes nothing."""
    token = _folder.set(_folder.get() if folder is None else folder)
    try:
        yield
    finally:
        _folder.reset(token)


def signature(arrays: Any) -> str:
    """Return the shapes of a tree of arrays, and a weighted sum of each to four digits."""
    leaves = map(np.asarray, jax.tree.leaves(arrays))
    return " ".join(f"{x.shape}{np.cos(np.arange(x.size)) @ x.ravel():.3e}" for x in leaves)


class Round(Generic[Tree]):
    """The kept state of the round that `identity` fixes. Only the first process uses the disk."""

    def __init__(self, *identity: Any) -> None:
        folder = _folder.get() if devices.leading() else None
        self._kept = Checkpoint(folder, jax.tree.leaves(identity))
        self._saved = time.monotonic()

    def resumed(self, first: Tree) -> Tree:
        """Return the state that an earlier run reached, or else `first`."""
        leaves, structure = jax.tree.flatten(first)
        return devices.agreed(jax.tree.unflatten(structure, self._kept.load("state") or leaves))

    def keep(self, state: Tree, last: bool) -> None:
        """Save the round's last state, and others now and then. A full disk does not end a fit."""
        if last or time.monotonic() - self._saved > INTERVAL:
            try:
                self._kept.save("state", jax.tree.leaves(state))
            except OSError as error:
                warnings.warn(f"Going on without checkpoints: {error.strerror}.", stacklevel=2)
            self._saved = time.monotonic()
