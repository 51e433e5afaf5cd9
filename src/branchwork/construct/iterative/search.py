"""A search on coarse grids for the inputs on which the scheme does worst. They join the probes."""

import itertools
from contextlib import suppress

import numpy as np

from branchwork.construct.iterative import trials
from branchwork.construct.iterative.discretisation import sweeps
from branchwork.construct.iterative.discretisation.computing import Numbers
from branchwork.construct.iterative.discretisation.scheme import Diverges, Readings, Scheme
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev
from branchwork.construct.iterative.errors import joined
from branchwork.construct.iterative.survey import Survey
from branchwork.construct.planning.estimation import SEED, remembered
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress

ROUNDS, CHILDREN = 4, 24  # of the search, which so takes well under a second
KEPT = 2  # inputs for each kind of error, as the worst on a coarse grid may not be so on a fine one
SWEEPS = 16  # after which a flow that settles slowly stands out
MOST_NODES = 2**11  # of a grid on which the search takes about a second


def hardened(survey: Survey) -> Survey:
    """The survey with the worst inputs that the search finds among its probes."""
    return remembered(survey.problem, (hardened, survey), lambda: _hardened(survey))


def _hardened(survey: Survey) -> Survey:
    progress.report("Searching for the worst inputs")
    problem, rng = survey.problem, np.random.default_rng(SEED)
    pool = trials.together(survey.probes, trials.starts(problem, survey.probes, rng))
    scores = _scores(survey, pool)
    for _ in range(ROUNDS if survey.pilot.unknowns <= MOST_NODES else 0):
        parents = trials.picked(pool, rng.choice(_worst(scores), CHILDREN))
        children = trials.varied(problem, parents, pool, rng)
        pool, scores = trials.together(pool, children), np.c_[scores, _scores(survey, children)]
    known = trials.count(survey.probes)
    if not len(new := np.setdiff1d(_worst(scores), np.arange(known))):
        return survey
    return Survey(problem, survey.spacing, trials.together(survey.probes, trials.picked(pool, new)))


def _worst(scores: Array) -> Array:
    return np.unique(np.argsort(-scores, axis=1, kind="stable")[:, :KEPT])


def _scores(survey: Survey, inputs: Readings) -> Array:
    """The (kinds, samples) sizes of the solution, of its errors, and of its response to a push."""
    pilot, times = survey.pilot, survey.pilot.steps + 1
    grid = pilot.stencils.grid
    inside = grid.inside.reshape(grid.shape)

    def solved(scheme: Scheme, push: float = 0.0) -> Array:
        numbers = survey.numbers(scheme, push=push)
        return sweeps.on_nodes(scheme, numbers, numbers.frames(inputs), times)

    u = solved(pilot)
    parts = [u[inside], np.zeros((1, u.shape[-1]))]
    if survey.pilot_cells % (2 * survey.spacing.unit) == 0:
        shared = np.s_[::2,] * inside.ndim
        coarse = survey.scheme(survey.pilot_cells // 2, pilot.steps)
        with suppress(Diverges):
            parts[1] = (solved(coarse) - u[shared])[inside[shared]] if coarse.unknowns else parts[1]
        parts.append((joined(u, grid.lines) - u)[inside])
    if pilot.steps:
        parts.append((solved(survey.scheme(survey.pilot_cells, 2 * pilot.steps)) - u)[inside])
    if pilot.bend:
        parts.append((solved(pilot, survey.push) - u)[inside])
    if pilot.drift and not pilot.steps and pilot.radius < 1:
        parts += [_unsettled(pilot, inputs, shares) for shares in ((0.6, 0.5), (0.15, 0.15))]
    sizes = [abs(x).max(axis=tuple(range(x.ndim - 1)), initial=0) for x in parts]
    return np.array(np.broadcast_arrays(*sizes, np.zeros(trials.count(inputs)))[:-1])


def _unsettled(scheme: Scheme, inputs: Readings, shares: tuple[float, float]) -> Array:
    """What the last of some sweeps still changes."""
    numbers = Numbers(scheme, Chebyshev.around(scheme, *shares))
    stage = sweeps.steady_stage(scheme, numbers, inputs)
    start = scheme.solve(stage.load(scheme, numbers))
    with suppress(Diverges):
        iterates = numbers.iterates(stage.sweep(scheme, numbers), start)
        return np.subtract(*next(itertools.islice(iterates, SWEEPS, None)))
    return 0 * start
