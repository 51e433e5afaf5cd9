"""The best branches of a race, with the time that each takes to predict.

Times depend on the clock, so they are only reported. Nothing in a model depends on them.
"""

import time
from typing import NamedTuple

import numpy as np

from branchwork.model.scoring import comparison
from branchwork.train.prepare.sources import Assemble, Source
from branchwork.train.race import Race

MOST = 3  # finalists
CALLS = 3  # The first also prepares the model, so the quickest counts.


class Finalist(NamedTuple):
    """A branch's validation error, and its milliseconds for one sample at all of its points."""

    branch: str
    error: float
    milliseconds: float


def finalists(race: Race, source: Source, assemble: Assemble) -> list[Finalist]:
    """Return the branches with the least validation errors, the best first."""
    found, split = list[Finalist](), race.task.split
    samples = [source.samples(row[None]).loaded() for row in np.resize(split.training, CALLS)]
    for entrant in sorted(race.contenders, key=lambda x: x.error)[:MOST]:
        if entrant.error == np.inf or (found and race.clock.is_up()):
            break
        model, times = assemble(race.task, entrant.best), []
        for sample in samples:
            start = time.perf_counter()
            next(comparison.compared(model, sample, extrapolate=True))
            times.append(time.perf_counter() - start)
        found.append(Finalist(entrant.branch.name, entrant.error, 1e3 * min(times)))
    return found
