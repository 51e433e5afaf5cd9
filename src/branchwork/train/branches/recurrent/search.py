"""The search for a stepper: its terms, their coefficients, and the scheme that integrates them.

Regression gives the start. Each iteration then proposes terms, takes a Gauss–Newton step that also
drops those which do not pay, and tries other schemes. The equation's own terms come first, and the
correction's only once those have stalled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from branchwork.data.pairs import Pairs
from branchwork.numerics.arrays import Array
from branchwork.train.branches.recurrent import library
from branchwork.train.branches.recurrent.bases import BoxBasis
from branchwork.train.branches.recurrent.evidence import Evidence
from branchwork.train.branches.recurrent.integrator import BLUR, Integrator, Term
from branchwork.train.branches.recurrent.mesh_basis import MeshBasis
from branchwork.train.branches.recurrent.regression import Regression, balancing
from branchwork.train.branches.recurrent.transitions import Evolution, Transitions

STEPS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128  # the inner steps that are tried
DEAR, DEAREST = 0.05, 0.4  # nominal seconds of a step: too many for a polish, and the most
ITERATION, POLISH = 1.0, 3.0  # nominal seconds, which set the number of samples
FEWEST, USUAL = 10, 48  # samples of an iteration; the correction has more terms, and takes more
MOST_ITERATIONS = 12  # for the equation, and as many again for the correction
EXACT = 3e-7  # the rounding error of data in single precision, over a step
STALL, BETTER = 0.8, 0.9  # of the error after an iteration, and of its square with another scheme
# The inner steps' share of the error: in the search, in the end, and where the error is noise,
# which a roll-out does not add up.
ROUGHLY, CLOSELY, BELOW_NOISE = 0.2, 0.1, 1e-3
SCHEME = "basis", "steps", "order", "real_weights", "dealiased"  # what a refit takes over
KEPT, SHOWN = 0.03, 0.5  # of the squared error: what a term must explain to stay, and to be shown
NEGLIGIBLE, NEAR = (
    1e-4,
    0.03,
)  # of the change: a term that is never shown, and an error that is small
FINER = 0.6  # of the squared error, which a finer grid must reach to repay its cost
SETTLED = 0.995  # of the squared error; a step that promises no less is not worth taking
FEW = 6  # new terms
MOST_EMPHASIS = 100.0  # on a state that hardly changes, and so may show little but rounding
REPEATS = 3  # further steps with one Jacobian
DAMPINGS = 0.0, 1e-4, 1e-2, 1.0
NUDGE = 1e-7  # of a coefficient, for its column of the Jacobian
CHUNK = 2**15  # values of a field that are stepped at once, so that they stay in the cache


class Search:
    """The fit of an `Integrator` to some rows of a task. Iterating over `run()` carries it out.

    Attributes:
        best: The result so far.
        error: Its mean error over one step, relative to the typical size of the states.
        equation: The terms that matter most, from before any correction was added.
        emphasis: The weight of each state's errors, under which their changes are equally large.
        raced: An earlier search on other rows, whose monomials and scheme are the only ones tried.
    """

    def __init__(self, evolution: Evolution, rows: Array, raced: Search | None = None) -> None:
        steps, chains = evolution.transitions(rows)
        self.raced, self.error, self._stepped = raced, math.inf, 0.0
        self.best = self.equation = evolution.integrator(steps)
        if raced and isinstance(raced.best.basis, MeshBasis):  # Its modes are dear to find again.
            same = len(raced.best.boundary) == len(self.best.boundary)
            self.best = replace(self.best, basis=raced.best.basis) if same else self.best
        self.evidence = Evidence(self.best, steps, chains)
        self.steps, c = self.evidence.steps, len(self.best.channels)
        change = np.stack(steps.after[:c]) - np.stack(steps.before[:c])
        self._hardest = np.unique(
            [_sizes(x).argsort()[-2:] for x in (change, np.stack(steps.after[:c]))]
        )
        self._change, sizes = _error(change), _sizes(change.swapaxes(0, 1)) + 1e-30
        self.emphasis = np.minimum(sizes.max() / sizes, MOST_EMPHASIS)
        variables, basis = self.best.variables, self.best.basis
        self.library = library.equation_terms(variables, basis.derivatives)
        if isinstance(evolution.task.data, Pairs) or evolution.task.time is not None:
            self.library += library.flux_terms(variables, basis.derivatives[0], basis.edges)
        if raced:
            used = {x.factors for _, x in raced.best.terms} | {()}
            self.library = [x for x in self.library if x.factors in used]

    @property
    def work(self) -> float:
        """The nominal seconds spent so far."""
        return self._stepped + self.evidence.work

    def missed(self, integrator: Integrator, steps: Transitions) -> Array:
        """Return the true new states less those of an integrator, as (c, steps, *shape)."""
        count, size = len(steps.before[0]), max(CHUNK // math.prod(integrator.basis.shape), 1)
        parts = [steps.some(slice(k, k + size)) for k in range(0, count, size)]
        self._stepped += sum(integrator.cost(len(x.before[0])) for x in parts)
        with np.errstate(all="ignore"):
            found = np.concatenate([integrator.advance(*x) for x in parts], axis=1)
        missed = np.stack(steps.after[: len(found)]) - found
        return np.asarray(np.nan_to_num(missed, nan=1e6).clip(-1e6, 1e6))

    def run(self, stopped: Callable[[], bool] = bool) -> Iterator[None]:
        """Improve `best`, and yield wherever the search may be paused.

        The start has no pauses, but tries no further regression once it is `stopped`.
        """
        bare, evidence = self.best, self.evidence
        self._start(stopped)
        if isinstance(bare.basis, MeshBasis) and bare.basis.alternative and not self.raced:
            first = self.error, self.best, evidence
            self.best = replace(bare, basis=bare.basis.alternative)
            self.evidence = Evidence(self.best, evidence.steps, evidence.chains)
            self._start(stopped)
            self.evidence.noise, self._stepped = evidence.noise, self._stepped + evidence.work
            if first[0] < self.error:
                self.error, self.best, self.evidence = first
        yield from self._converge(varying=True)
        if self.error < EXACT:
            return
        noisy = self.evidence.is_noise(self.error)
        explained = noisy or self.error < NEGLIGIBLE * self._change
        if self.raced.is_corrected if self.raced else not explained:
            self.library += library.correction_terms(
                bare.variables, bare.basis.derivatives, self.steps.before
            )
            self._start_with_past()
            yield from self._converge(varying=False)
        if self.best.cost(1) < DEAR:
            self.best = self._resolved(self.best, BELOW_NOISE if noisy else CLOSELY)[0]
            fit = _Iteration(self, self._count(POLISH, len(self.steps.before[0])))
            yield from fit.descend([])
            self._simplify(fit)
        if not noisy and (not self.raced or self.raced.best.filters):
            self._filter()

    @property
    def is_corrected(self) -> bool:
        """Whether `best` has terms that are no part of an equation."""
        return any(x.corrects for _, x in self.best.terms)

    def _start(self, stopped: Callable[[], bool]) -> None:
        """Take the best of some regressions by stepping them, as the frames may be far apart."""
        bare, least = self.best, math.inf
        if self.raced and len(self.raced.best.boundary) == len(bare.boundary):
            bare = replace(bare, **{name: getattr(self.raced.best, name) for name in SCHEME})
            bare = replace(bare, gains=_cuts(self.raced.best))
        elif all(bare.basis.periodic):
            bare = replace(bare, dealiased=True)
        inside = [x for x in self.library if not x.flux]
        plain = [x for x in inside if x.is_reaction_or_diffusion(bare.variables)]
        starts = [(inside, 0.15), (plain, 0.01), (inside, 0.02), ([], 0.0)]
        if len(inside) < len(self.library):  # High derivatives would stand in for the fluxes.
            low = [x for x in self.library if all(sum(y.orders) <= 2 for y in x.factors)]
            starts.insert(2, (low, 0.02))
        for monomials, worth in starts:
            terms = self.evidence.first_terms(monomials, worth) if monomials else {}
            found = replace(bare, terms=terms)
            while term := found.ill_posed(self.steps.before):
                found = found.without(term)
            found = found if self.raced else self._resolved(found, ROUGHLY, 24)[0]
            error = _error(self.missed(found, self.steps.some(slice(FEWEST))))
            if (score := error * 1.02 ** len(terms)) < least:
                self.best, self.error, least = found, error, score
            if self.error < 0.1 * self._change or stopped():
                return

    def _start_with_past(self) -> None:
        """Start afresh from terms that are constant over a step, for which regression is exact."""
        roles = [x.role for x in self.best.variables]
        if "past" in roles:
            constant = [
                x
                for x in self.library
                if all(roles[y.variable] not in ("state", "past") for y in x.factors)
            ]
            terms = self.evidence.first_terms(constant, KEPT, lone=True)
            found, steps = (
                replace(self.equation, terms=terms, gains={}),
                self.steps.some(slice(USUAL)),
            )
            if (error := _error(self.missed(found, steps))) < self.error:
                self.best, self.error = found, error

    def _resolved(
        self, integrator: Integrator, share: float, most: int = STEPS[-1]
    ) -> tuple[Integrator, float]:
        """Add inner steps until they cause only a share of the error on the hardest samples."""
        hardest = self.steps.some(self._hardest)
        missed = self.missed(integrator, hardest)
        for steps in (k for k in STEPS if integrator.steps < k <= most and integrator.order == 4):
            finer = replace(integrator, steps=steps)
            if finer.cost(1) > DEAREST:
                break
            other = self.missed(finer, hardest)
            if _error(missed) < 10 and _error(other - missed) < share * _error(other) + EXACT / 3:
                break
            integrator, missed = finer, other
        return integrator, _error(missed)

    def _count(self, seconds: float, most: int) -> int:
        """The samples on which an iteration takes about so long."""
        each = [x.cost(9) / 9 for x in (self.best, _cheap(self.best))]
        count = seconds / (4 * each[0] + (len(self.best.terms) + 3) * each[1])
        return min(max(int(count), FEWEST), most, len(self.steps.before[0]))

    def _converge(self, varying: bool) -> Iterator[None]:
        """Iterate until the error stalls: twice running, if it is still large."""
        stuck, fit = False, None
        for _ in range(MOST_ITERATIONS):
            yield
            fit = _Iteration(self, self._count(ITERATION, USUAL if varying else 5 * USUAL), fit)
            first, fine = self.error, self.best.basis.fine
            yield from fit.descend(self._proposals(fit.missed, stuck or not varying))
            for trial in self._variants(self.error > STALL * first) if varying else ():
                fit.try_scheme(trial)
                yield
            if not self.raced or self.error > STALL * first:  # Gains would absorb a coefficient.
                fit.tune_gains()
            self._simplify(fit)
            stalled = self.error > STALL * first and self.best.basis.fine == fine
            enough = self.error < NEAR * self._change and self.best.cost(FEWEST) > DEAR / 2
            if self.error < EXACT or (stalled and (stuck or enough)):
                return
            stuck = stalled

    def _proposals(self, missed: Array, stuck: bool) -> list[Term]:
        """New terms. Where regression is a poor guide, all are tried if that is cheap."""
        best, found = self.best, list[Term]()
        whole = [(k, x) for k in best.channels for x in self.library if (k, x) not in best.terms]
        if stuck and len(whole) * best.cost(missed.shape[1]) < POLISH:
            found += whole
        found += [x for x in whole if best.is_linear(x) and x[1].is_diffusion]
        if self.raced:
            used = {(k, x.factors, x.flux) for k, x in self.raced.best.terms}
            found += [(k, x) for k, x in whole if (k, x.factors, x.flux) in used]
        for k in best.channels:
            found += self.evidence.proposals(best, k, missed[k], self.library)
        if isinstance(best.basis, BoxBasis) and not all(map(best.is_linear, best.terms)):
            found += [BLUR] * (not self.raced or BLUR in self.raced.best.terms)
        return found

    def _simplify(self, fit: _Iteration) -> None:
        """Take for `equation` the terms that matter, as long as there is no correction."""
        if not self.is_corrected:
            worth = KEPT if self.evidence.is_noise(self.error) else SHOWN / len(fit.missed)
            worth = max(worth, (NEGLIGIBLE * self._change / (self.error + 1e-30)) ** 2)
            self.equation = fit.stepped(self.best, fit.missed, worth=worth)

    def _variants(self, stalled: bool) -> Iterator[Integrator]:
        """Yield other schemes for `best`, which may change between them."""

        def plain(**changes: object) -> Integrator:
            return replace(self.best, **{"gains": _cuts(self.best)} | changes)  # type: ignore[arg-type]

        if self.raced:
            return
        if (finer := self._resolved(self.best, ROUGHLY)[0]) is not self.best:
            yield finer
        basis = self.best.basis
        if self.best.steps <= 8:  # Data from another code may hold the error of its own scheme.
            yield plain(order=2, steps=1, real_weights=False)
            if np.iscomplexobj(self.best.linear(0, self.steps.before)):
                yield plain(order=2, steps=1, real_weights=True)
        if self.best.order == 2:
            yield plain(order=4, steps=4, real_weights=False)
        if basis.fine == 1 and basis.held is None and any(basis.periodic):
            yield plain(dealiased=not self.best.dealiased, gains={})
        if isinstance(basis, BoxBasis) and (other := basis.alternative):
            yield plain(basis=other, gains={})
        if stalled and (finest := self.best.basis.finer) and not self.evidence.is_noise(self.error):
            fine = plain(basis=finest, gains={}, order=4, real_weights=False)
            if fine.cost(1) < DEAREST:
                yield self._resolved(replace(fine, dealiased=all(basis.periodic)), ROUGHLY)[0]

    def _filter(self) -> None:
        """Add linear filters of the frames, or take them alone, if that helps on other steps."""
        count = max(int(POLISH / 2 / self.best.cost(8) * 8), 2 * FEWEST)
        steps = self.steps.some(slice(count))
        if (cut := 3 * len(steps.before[0]) // 4) < FEWEST:
            return
        least = math.inf
        for start in self.best, replace(self.best, terms={}, steps=1, basis=self.evidence.basis):
            missed = self.missed(start, steps)
            least = min(least, _error(missed[:, cut:]))
            trial = replace(start, filters=self.evidence.filters(missed[:, :cut]))
            if (error := _error(self.missed(trial, steps.some(slice(cut, None))))) < STALL * least:
                self.best = replace(start, filters=self.evidence.filters(missed))
                self.error = least = error


class _Iteration:
    """One Jacobian on some samples, and the changes to a search's `best` that it serves.

    Attributes:
        best: The search's best, as this iteration left it.
        missed: What that misses of those samples. The `last` iteration may know it already.
    """

    def __init__(self, search: Search, count: int, last: _Iteration | None = None) -> None:
        self.search, self.steps = search, search.steps.some(slice(count))
        known = last and last.best is search.best and last.missed.shape[1] == count
        self.missed: Array = (
            last.missed if last and known else search.missed(search.best, self.steps)
        )
        self.best: Integrator = search.best
        self.jacobian: dict[Term, Array] = {}
        self.weights, search.error = balancing(self._amplitudes(self.missed)), _error(self.missed)

    def _amplitudes(self, missed: Array) -> Array:
        pairs = zip(missed, self.search.emphasis, strict=True)
        return np.hstack([self.search.evidence.amplitudes(x) * weight for x, weight in pairs])

    def _weighted(self, missed: Array) -> Array:
        return np.asarray(self._amplitudes(missed) * self.weights)

    def _adopt(self, trial: Integrator, share: float = 1.0) -> bool:
        """Make a trial the best, if it lowers the weighted sum of squares below this share."""
        missed = self.search.missed(trial, self.steps)
        new, old = (np.linalg.norm(self._weighted(x)) ** 2 for x in (missed, self.missed))
        if new < share * old:
            self.best = self.search.best = trial
            self.search.error, self.missed = _error(missed), missed
        return bool(new < share * old)

    def _step(self, trial: Integrator, share: float) -> bool:
        """Adopt other coefficients likewise, but step them only if the Jacobian promises a gain."""
        terms, old = self.search.best.terms, self._weighted(self.missed)
        moves = ((trial.terms.get(k, 0) - terms.get(k, 0)) * x for k, x in self.jacobian.items())
        promised = (np.linalg.norm(old - sum(moves)) / (np.linalg.norm(old) + 1e-300)) ** 2
        return bool(promised < min(share, SETTLED)) and self._adopt(trial, share)

    def stepped(
        self, start: Integrator, missed: Array, damping: float = 0.0, worth: float | None = None
    ) -> Integrator:
        """Return the end of a Gauss–Newton step, less the terms that do not earn their place."""
        own, values = list(start.terms), np.array(list(start.terms.values()))
        columns = np.array([self.jacobian[x] for x in own])
        regression = Regression(columns, self._weighted(missed), worth or KEPT / len(missed))
        barred: list[int] = []
        while True:
            found = regression.pruned(range(len(own)), values, damping, barred)
            end = replace(start, terms={own[k]: x for k, x in found.items()})
            if not (term := end.ill_posed(self.steps.before)):
                return end
            barred.append(own.index(term))

    def descend(self, new: list[Term]) -> Iterator[None]:
        """Find the Jacobian of the terms and some new ones by differences, and step along it."""
        search, best, missed = self.search, self.search.best, self.missed
        cheap, terms = _cheap(best), {x: best.terms.get(x, 0.0) for x in (*best.terms, *new)}
        if not terms:
            return
        base = missed if cheap is best else search.missed(cheap, self.steps)
        for term, coefficient in terms.items():
            nudge = NUDGE * (1 + abs(coefficient))
            nudged = replace(cheap, terms={**cheap.terms, term: coefficient + nudge})
            self.jacobian[term] = self._weighted(base - search.missed(nudged, self.steps)) / nudge
            yield
        # Among many new terms, some stand in for each other. So the most useful few come first.
        pool, columns = list(terms), np.array(list(self.jacobian.values()))
        useful = Regression(columns, self._weighted(missed), KEPT).grown(
            range(len(best.terms)), FEW
        )
        few = replace(best, terms={pool[k]: terms[pool[k]] for k in useful})
        if len(terms) > len(best.terms) + FEW:
            self._step(self.stepped(few, missed), 1.0)
        trials = (self.stepped(replace(best, terms=terms), missed, x) for x in DAMPINGS)
        any(self._step(x, 1.0 if search.best is best else BETTER) for x in trials)
        for _ in range(REPEATS):
            yield
            if not self._step(self.stepped(search.best, self.missed), BETTER):
                return

    def try_scheme(self, trial: Integrator) -> None:
        """Adopt another scheme if it is better, once its coefficients have been adjusted."""
        share = BETTER if trial.basis.fine == self.search.best.basis.fine else FINER
        if self.search.error > EXACT:
            missed = self.search.missed(trial, self.steps)
            if _error(missed) < 10 * self.search.error:
                any(self._adopt(x, share) for x in (self.stepped(trial, missed), trial))

    def tune_gains(self) -> None:
        """Fit the free gains and the coefficients in turn."""
        search, basis = self.search, self.search.best.basis
        for _ in range(REPEATS * (basis.fine == 1 and basis.held is None and not basis.own_walls)):
            gained = replace(search.best, gains=search.evidence.gains(search.best, self.missed))
            if search.error < EXACT or not self._adopt(gained, BETTER):
                return
            self._adopt(self.stepped(search.best, self.missed))


def _cuts(integrator: Integrator) -> dict[int, Array]:
    """The gains as 0 or 1: which modes are cut off is part of a scheme, and no weight."""
    return {k: (x > 0.5) * 1.0 for k, x in integrator.gains.items()}


def _cheap(integrator: Integrator) -> Integrator:
    """The same terms on the frames' own grid, which allows longer steps."""
    if integrator.basis.fine == 1:
        return integrator
    steps = math.ceil(integrator.steps / integrator.basis.fine)
    return replace(integrator, basis=integrator.basis.coarse, steps=steps)


def _sizes(x: Array) -> Array:
    """The root mean square of each sample of (c, samples, *shape) values."""
    return np.sqrt(np.mean(x.swapaxes(0, 1).reshape(x.shape[1], -1) ** 2, axis=1))


def _error(missed: Array) -> float:
    return float(_sizes(missed).mean())
