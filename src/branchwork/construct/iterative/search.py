"""A search on coarse grids for the inputs on which the scheme does worst. They join the probes."""

import itertools
from contextlib import suppress

import numpy as np

from branchwork.construct.iterative import probes
from branchwork.construct.iterative.discretisation import sweeps
from branchwork.construct.iterative.discretisation.arithmetic import ArrayArithmetic
from branchwork.construct.iterative.discretisation.scheme import (
    BatchReadings,
    Diverges,
    SplitScheme,
)
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev
from branchwork.construct.iterative.errors import joined
from branchwork.construct.iterative.runs import SchemeRuns
from branchwork.construct.planning.adversary import Adversary
from branchwork.construct.planning.probes import SEED, ProbeSet
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress

ROUNDS, CHILDREN = 4, 24  # of the search, which so takes well under a second
KEPT = 2  # inputs for each kind of error, as the worst on a coarse grid may not be so on a fine one
SWEEPS = 16  # after which a flow that settles slowly stands out
MOST_NODES = 2**11  # of a grid on which the search takes about a second


def with_worst_inputs(runs: SchemeRuns) -> SchemeRuns:
    """Return the runs with the worst inputs that an evolutionary search finds as further probes."""
    progress.report("Searching for the worst inputs")
    known, rng = runs.probes, np.random.default_rng(SEED)
    # Waves that beat with the coarse grid say nothing of the final one, so none are asked for.
    adversary = Adversary(known.sets, dict.fromkeys(known.sets, ()), rng)
    scores = _scores(runs, pool := probes.starts(runs.problem, known, adversary))
    for _ in range(ROUNDS if runs.coarse.unknowns <= MOST_NODES else 0):
        children = adversary.variations(pool[_worst(scores)], CHILDREN)
        pool, scores = pool + children, np.c_[scores, _scores(runs, children)]
    new = np.setdiff1d(_worst(scores), np.arange(len(known)))
    return SchemeRuns(runs.problem, runs.spacing, known + pool[new]) if len(new) else runs


def _worst(scores: Array) -> Array:
    """Return the samples that are among the `KEPT` worst in some row of the scores."""
    return np.unique(np.argsort(-scores, axis=1, kind="stable")[:, :KEPT])


def _scores(runs: SchemeRuns, pool: ProbeSet) -> Array:
    """Measure the solution, its errors and its response to the source, as (kinds, samples)."""
    coarse, times, inputs = runs.coarse, runs.coarse.steps + 1, probes.as_batch(pool)
    inside = coarse.stencils.grid.kept

    def solved(scheme: SplitScheme, push: float = 0.0) -> Array:
        numbers = runs.numbers(scheme, push=push)
        return sweeps.on_nodes(scheme, numbers, numbers.frames(inputs), times)

    u = solved(coarse)
    parts = [u[inside], np.zeros((1, u.shape[-1]))]
    if runs.coarse_cells % (2 * runs.spacing.unit) == 0:
        shared = np.s_[::2,] * inside.ndim
        halved = runs.scheme(runs.coarse_cells // 2, coarse.steps)
        with suppress(Diverges):
            parts[1] = (solved(halved) - u[shared])[inside[shared]] if halved.unknowns else parts[1]
        parts.append((joined(u, coarse.stencils.grid.lines) - u)[inside])
    if coarse.steps:
        parts.append((solved(runs.scheme(runs.coarse_cells, 2 * coarse.steps)) - u)[inside])
    if coarse.nonlinear:
        parts.append((solved(coarse, runs.push) - u)[inside])
    if coarse.drift and not coarse.steps and coarse.radius < 1:
        parts += [_unsettled(coarse, inputs, shares) for shares in ((0.6, 0.5), (0.15, 0.15))]
    sizes = [abs(x).max(axis=tuple(range(x.ndim - 1)), initial=0) for x in parts]
    return np.array(np.broadcast_arrays(*sizes, np.zeros(len(pool)))[:-1])


def _unsettled(scheme: SplitScheme, inputs: BatchReadings, shares: tuple[float, float]) -> Array:
    """Return what the last of `SWEEPS` sweeps still changes, as (unknowns, samples)."""
    numbers = ArrayArithmetic(scheme, Chebyshev.around(scheme, *shares))
    stage = sweeps.steady_stage(scheme, numbers, inputs)
    start = scheme.solve(stage.load(scheme, numbers))
    with suppress(Diverges):
        iterates = numbers.iterates(stage.sweep(scheme, numbers), start)
        return np.subtract(*next(itertools.islice(iterates, SWEEPS, None)))
    return 0 * start
