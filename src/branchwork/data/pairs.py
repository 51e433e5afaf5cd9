"""Pairs of frames: the `Dataset` from which a step in time is learned."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.numerics.arrays import Array


@dataclass(frozen=True)
class StepLayout:
    """What the inputs of one step are. Its outputs are the `states` one frame later.

    Attributes:
        states: The names of the fields that evolve.
        past: The number of frames of each state that a step reads.
        interval: The time between two frames, in the user's units.
        driven: The names of the inputs that change in time. A step reads them at both its ends.
        fixed: The names of the inputs that are the same all through a run.

    >>> StepLayout(("u",), past=2, driven=("f",), fixed=("nu",)).inputs
    ['u(t)', 'u(t-1)', 'f(t)', 'f(t+1)', 'nu']
    """

    states: tuple[str, ...]
    past: int = 1
    interval: float = 1.0
    driven: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()

    @property
    def sources(self) -> list[tuple[str, int | None]]:
        """For each input, the user's name and the frame, counted from the present or None."""
        frames = [(name, -lag) for lag in range(self.past) for name in self.states]
        ends = [(name, end) for name in self.driven for end in (0, 1)]
        return [*frames, *ends, *((name, None) for name in self.fixed)]

    @property
    def inputs(self) -> list[str]:
        """The names of a step's inputs. The present states come first, in the outputs' order."""
        return [x if k is None else f"{x}(t{k:+})" if k else f"{x}(t)" for x, k in self.sources]


class Pairs(Dataset):
    """Samples of one step in time, in any order. A branch finds them as its `task.data`.

    Attributes:
        layout: Which inputs are which frames.
        frames: For each sample, a number that rises by 1 from a step to the next of the same run,
            and by more between runs.
    """

    layout: StepLayout
    frames: Array

    def __getitem__(self, rows: Any) -> Pairs:
        part = super().__getitem__(rows)
        assert isinstance(part, Pairs)
        part.frames = np.atleast_1d(self.frames[rows])
        return part

    def chains(self, rows: Array, length: int) -> Array:
        """Return all the stretches of `length` successive steps among `rows`, as (k, length)."""
        rows = rows[np.argsort(self.frames[rows])]
        if len(rows) < length:
            return np.empty((0, length), int)
        windows = np.lib.stride_tricks.sliding_window_view(rows, length)
        return windows[self.frames[windows[:, -1]] - self.frames[windows[:, 0]] == length - 1]

    def windows(self, length: int) -> list[Array]:
        """Return the rows of each run in order, cut into pieces of at most `length` steps."""
        rows = np.argsort(self.frames)
        runs = np.split(rows, np.flatnonzero(np.diff(self.frames[rows]) != 1) + 1)
        return [piece for run in runs for piece in np.array_split(run, -(-len(run) // length))]
