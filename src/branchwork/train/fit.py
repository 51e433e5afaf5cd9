"""`fit`, which starts its clock and then imports `stages`, so that `seconds` covers the imports."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from branchwork.errors import BranchworkError

if TYPE_CHECKING:
    from branchwork.data.dataset import Dataset
    from branchwork.data.trajectories import Trajectories
    from branchwork.model.deeponet import DeepONet
    from branchwork.problems.base import Problem
    from branchwork.runtime.files import PathLike
    from branchwork.train.candidate import Branch
    from branchwork.train.finalists import Finalist

FEWEST_SECONDS = 2.0  # Slow imports or reading still leave the direct branches this long.


def fit(
    data: Dataset | Trajectories | Problem | PathLike,
    seconds: float | None = None,
    seed: int = 0,
    branch: str | Branch = "auto",
    trunk: str = "auto",
    problem: Problem | PathLike | None = None,
    labels: bool = True,
    positive: bool = False,
    *,
    p: int | None = None,
    watch: Callable[[DeepONet], None] | None = None,
    compare: Callable[[list[Finalist]], None] | None = None,
    checkpoint: PathLike | None = None,
    memory: float = 2.0,
) -> DeepONet:
    """Fit a DeepONet to samples. Ctrl-C ends the training, and keeps the best model so far.

    Args:
        data: The samples. Those of one run are kept together, and few runs are cross-validated.
            Or `Trajectories`, of which one step is learned and judged by its roll-outs.
            Or a problem, its name or its TOML file, for which samples are generated.
        seconds: A budget by the clock for the whole call, imports included. Without it the effort
            is fixed, and the result on one machine depends only on the data and the seed.
        seed: Seed of the split, the first weights and the batches.
        branch: "auto" races those that suit the data. Otherwise "linear", "kernel", "mlp",
            "rational", "implicit", "unrolled" or "recurrent", or a `Branch` of your own.
        trunk: "auto" takes the branch's own. Otherwise "pod", "spline", "hat", "fourier" or "mlp".
        problem: The data's equation. A branch trained on its residual joins the race, and the
            model meets its initial and Dirichlet data.
        labels: False trains on the residual alone.
        positive: Keep predictions from being negative.
        p: The most trunk functions.
        watch: Called with each model that takes the lead. These are not calibrated, and their
            `budget.measured` is the validation error.
        compare: Called after the race with the best three branches' names, validation errors and
            milliseconds for a prediction.
        checkpoint: A folder for the state of training, from which the same call goes on.
        memory: Gigabytes for a fit to data that is too large to use whole.

    Returns:
        The model. Its `budget` estimates the mean relative L2 error on new runs.

    >>> import numpy as np
    >>> import branchwork as bw
    >>> u = np.random.default_rng(0).normal(size=(40, 3)) @ np.vander(np.linspace(0, 1, 9), 3).T
    >>> model = bw.fit(bw.Dataset(u, u.cumsum(axis=1)))
    >>> model.details["branch"], model.budget.total < 1e-6
    ('linear', True)
    """
    started = time.monotonic()
    from branchwork.train import stages

    request = stages.Request(branch, trunk, p, positive, labels, watch, compare)
    left = seconds_left(seconds, started)
    return stages.run(request, data, problem, left, seed, checkpoint, memory)


def seconds_left(seconds: float | None, started: float) -> float | None:
    """Return what remains of a budget that began at the `time.monotonic` time `started`."""
    if seconds is None:
        return None
    if not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf):
        raise BranchworkError(f"Got seconds={seconds!r}. Give a positive number, or leave it out.")
    return max(seconds - (time.monotonic() - started), min(seconds, FEWEST_SECONDS))
