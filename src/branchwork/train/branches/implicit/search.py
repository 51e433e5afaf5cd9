"""The implicit branch in the race: it tries the forms from the simplest up, and keeps what pays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from branchwork.circuits.backends import eager
from branchwork.numerics.arrays import Array
from branchwork.train import trunks
from branchwork.train.branches.implicit import deferred, descent
from branchwork.train.branches.implicit.descent import Linearisation, Sample, Weights
from branchwork.train.branches.implicit.elastic import load_cases
from branchwork.train.branches.implicit.equation import (
    ANISOTROPY,
    CORRECTION,
    DIRECT,
    ELASTIC,
    NONLINEAR,
    PLACED,
    POSITION,
    POTENTIAL,
    QUADRATIC,
    TRANSPORT,
    UPWIND,
    Form,
)
from branchwork.train.branches.implicit.regression import DIAGONAL, ISOTROPIC
from branchwork.train.branches.implicit.setting import Setting, is_field
from branchwork.train.candidate import Branch, Brief, Candidate, Effort, Surrogate
from branchwork.train.optimise import devices
from branchwork.train.prepare.task import Task

# The terms in the order in which they are tried, and the share of the error that each may leave.
TERMS = {
    PLACED: 0.7,
    ELASTIC: 0.6,
    QUADRATIC: 0.8,
    ANISOTROPY: 0.7,
    TRANSPORT: 0.9,
    UPWIND: 0.5,
    POTENTIAL: 0.8,
    POSITION: 0.85,
    NONLINEAR: 0.8,
    CORRECTION: 0.98,
}
MOST_CHANNELS, MOST_INPUTS = 4, 16  # Beyond these the weights are too many for Gauss–Newton.
LONGEST_AXIS = 2048  # nodes, whose transform is a dense matrix
SEARCHED_VALUES, POLISHED_VALUES = (
    2**17,
    2**21,
)  # of the samples that choose a form, and end its fit
MOST_QUADRATIC = {1: 0, 2: 2**13, 3: 2**9}  # nodes, beyond which their factors take seconds
SEARCHED_ROWS = 6, 16
TRIAL_STEPS, MOST_STEPS, POLISHING_STEPS = 4, 40, 5
STALLED = 3, 0.965  # A fit ends when so many steps leave more than this share of the error.
TOLERANCE = 2e-5  # of iterative solves in training, and about the least that single precision gives
SLOW_ITERATION = 60  # steps, beyond which sparse LU is quicker, and other inputs may need far more
SMALL_ERROR = 5e-4  # Below this no richer form is tried, as each takes longer than all before it.
OUTDONE = (
    5.0  # On a grid the search ends if the first form errs this much more than a direct branch.
)
NOT_SCALAR, FAR = (
    0.03,
    1.2,
)  # Above this error elasticity is tried, if it starts within this factor.
ELEMENTS = 4e-3  # On a usual mesh, a smaller error is that of linear elements, and not of the form.
NEARLY_ELASTIC = 0.25  # Elasticity is kept only below this error.
STABILISED = 1e-2  # Upwinding that matters changes a solution by more than this.
STRUCTURE = PLACED, ELASTIC, QUADRATIC, ANISOTROPY, TRANSPORT, UPWIND, POTENTIAL
COMPILING_WORK = 2.0  # nominal seconds for each form after the first
STEP_WORK = 0.15  # nominal seconds, whatever the size, so that a large task gets as many steps


class ImplicitBranch(Branch):
    """Local maps give the coefficients of an elliptic problem, whose solution is the output."""

    name = "implicit"
    floor = 1e-4

    def why_unsuitable(self, task: Task) -> str | None:
        inputs = task.inputs[: len(task.fields)]
        fields = [k for k in range(len(inputs)) if is_field(task, k)]
        count = sum(x[0, : 1 if k in fields else None].size for k, x in enumerate(inputs))
        if task.channels > MOST_CHANNELS or count > MOST_INPUTS:
            return f"it takes at most {MOST_INPUTS} inputs and {MOST_CHANNELS} output channels"
        if task.on_mesh:
            return None
        if not task.on_grid:
            return "it needs outputs on a mesh or a grid"
        shape = task.domain.shape
        if not 0 < len(shape) <= 3 or not 4 <= min(shape) <= max(shape) <= LONGEST_AXIS:
            return f"it needs a grid of one to three axes, each of 4 to {LONGEST_AXIS:,} nodes"
        if task.time is not None and not self._may_be_steady(task, fields):
            return (
                "it is for steady problems, and these outputs have an axis of time "
                "(if they have none, state time_axis='none')"
            )
        if not all((x := task.placements[k]) and x.lines for k in fields):
            return "it needs inputs that are scalars, or lie on a grid along the outputs' axes"
        if not (task.inside.all() or Setting(task).factorisable):
            return "this grid is too large for the sparse LU that masked cells need"
        if not Setting(task).plausible(task.split.training[: _searched(task)]):
            return "regression finds no elliptic equation between the inputs and the outputs"
        return None

    def _may_be_steady(self, task: Task, fields: list[int]) -> bool:
        """Say whether the axis of time is only a guess, which a fixed wall would give too.

        A field over the whole grid may be a coefficient, and so may scalars that place a source.
        """
        if task.data.structure.time_axis is not None:
            return False
        if fields:
            axes = task.domain.dimension
            return any((x := task.placements[k]) and len(x.axes) == axes for k in fields)
        return Setting(task).factorisable and bool(Setting(task).placed[0])

    def start(self, task: Task, brief: Brief) -> Candidate:
        return deferred.started(task, brief, self._search)

    def _search(self, task: Task, brief: Brief) -> FormSearch:
        if isinstance(raced := brief.raced, FormSearch):
            return FormSearch(task, raced.setting, raced.compiled, list(raced.terms))
        return FormSearch(task, Setting(task), baseline=brief.baseline)


@dataclass(eq=False)
class FormSearch:
    """A fit that adds one term at a time, and keeps it if it lowers the error on other samples.

    Attributes:
        task: The samples.
        setting: Their scheme and their inputs.
        compiled: The forms that have been compiled, which all fits to this data share.
        given: The terms that the race chose, if this is a fit to other rows.
        baseline: The error that the simplest forms must beat on a grid.
        coarse: Whether the task stands in for a finer one, so that no term should mend its scheme.
        terms: The terms that have been kept.
    """

    task: Task
    setting: Setting
    compiled: dict[Form, Linearisation] = field(default_factory=dict)
    given: list[str] | None = None
    baseline: float = math.inf
    coarse: bool = False
    terms: list[str] = field(default_factory=list, init=False)
    weights: Weights = field(default_factory=dict, init=False)
    error: float = field(default=1.0, init=False)
    finished: bool = field(default=False, init=False)
    _steps: Iterator[float] | None = field(default=None, init=False)
    _slowest: float = field(default=0.0, init=False)  # seconds between two pauses

    def advance(self, effort: Effort, /) -> Surrogate:
        """Search on. The fit of a given form is short, so only the clock or Ctrl-C stops it.

        Compiling cannot be stopped, so a new form waits if the slowest step would end too late.
        """
        used, self._steps = effort.meter(), self._steps or self._search()
        forms, last = len(self.compiled), devices.now()
        for done in itertools.accumulate(self._steps):
            now, compiling = devices.now(), len(self.compiled) > max(forms, 1)
            self._slowest, forms, last = max(self._slowest, now - last), len(self.compiled), now
            late = compiling and now + self._slowest > (effort.deadline or math.inf)
            if used(done if self.given is None else 0) >= 1 or late:
                break
        else:
            self.finished = True
        return self.surrogate(self.setting)

    def surrogate(self, setting: Setting) -> Surrogate:
        """Return the present form and weights on the search's own setting, or on a finer one."""
        terms = [x for x in self.terms if x != DIRECT or setting.factorisable]
        network = setting.network(Form(terms), min(self.error / 10, 1e-3))
        details = {"form": ["diffusion"] * (ELASTIC not in terms) + terms}
        trunk, geometry = trunks.splines(setting.task), setting.geometry_of(terms)
        return Surrogate("implicit", network, trunk, self.weights, details, geometry)

    def _search(self) -> Iterator[float]:
        task, rows = self.task, self.task.split.training
        size, count = task.truth[0].size, _searched(task)
        rows = rows[: max(POLISHED_VALUES // size, 2 * count)]
        count = min(count, len(rows) - (len(rows) // 4 if self.given is None else 0))

        def fitting(*more: str) -> list[Sample]:
            terms = [*self.terms, *more]  # Quadratic elements have few weights, and dear solves.
            few = max(count // 2, min(count, SEARCHED_ROWS[0])) if QUADRATIC in terms else count
            return self.setting.samples(task, rows[:few], terms)

        def checked(terms: list[str], weights: Weights) -> float:
            others = rows[count : 2 * count] if len(rows) > count else rows
            return self._checked(terms, weights, self.setting.samples(task, others, terms))

        self.terms, self.weights = self._start(rows[:count])
        yield from self._fitted(None, fitting())
        # Upwinding gets a second trial, as a later term may be what gives the velocity.
        for term in [*TERMS, UPWIND] if self.given is None else self.given:
            if term in self.terms:
                continue
            if term == POTENTIAL and self.error > OUTDONE * self.baseline and not task.on_mesh:
                return
            if self.given is not None:
                self.terms.append(term)
                yield from self._fitted(None, fitting())
            elif self._may_help(term):
                terms, weights, error = yield from self._tried(term, fitting)
                bar = TERMS[term] * checked(self.terms, self.weights)
                if error < TERMS[term] * self.error and checked(terms, weights) < bar:
                    self.terms, self.weights, self.error = terms, weights, error
        if QUADRATIC in self.terms:
            rows = rows[: 2 * count * (self.error > SMALL_ERROR)]
        if len(rows) > count:
            samples = self.setting.samples(task, rows, self.terms)
            yield from self._fitted(None, samples, POLISHING_STEPS)

    def _start(self, rows: Array) -> tuple[list[str], Weights]:
        """Return the first terms and weights. A given form starts with what regression can set."""
        if self.given and ELASTIC in self.given:
            terms = list(self.given) if self._is_vector else [ELASTIC]
            return terms, self._load_case(self.setting.samples(self.task, rows[:1])[0])[0]
        terms, weights = self.setting.start(self.task, rows)
        if self.given is not None:
            first = PLACED, TRANSPORT, POSITION, ANISOTROPY, DIRECT
            terms = [x for x in self.given if x in first]
            weights = self.setting.placed[1] if PLACED in terms else weights
        return terms, weights

    def _tried(
        self, term: str, fitting: Callable[..., list[Sample]]
    ) -> Generator[float, None, tuple[list[str], Weights, float]]:
        """Return the fit with one more term. Elasticity shuts out all others, so it must fit well.

        Linear elements are too stiff in bending, so displacements are judged on quadratic ones.
        """
        present = self.terms, self.weights, self.error
        found = yield from self._fitted(term, fitting(term))
        if term != ELASTIC:
            return found
        if NEARLY_ELASTIC < found[2] < self.error and self._is_vector:
            self.terms, self.error = found[0], found[2]
            self.weights = self._load_case(fitting()[0])[0]
            if self._may_help(QUADRATIC):
                found = yield from self._fitted(QUADRATIC, fitting(QUADRATIC))
            self.terms, self.weights, self.error = present
        return found if found[2] < NEARLY_ELASTIC else present

    @property
    def _is_vector(self) -> bool:
        return self.task.channels == self.task.domain.dimension

    def _may_help(self, term: str) -> bool:
        if self.error < SMALL_ERROR or (ELASTIC in self.terms) != (term == QUADRATIC):
            return False
        if self.coarse and term in (QUADRATIC, CORRECTION, UPWIND):
            return False
        if term == PLACED:
            return self.error > ELEMENTS and bool(self.setting.placed[0])
        if term == QUADRATIC:
            return self.task.truth.shape[1] <= MOST_QUADRATIC[self.task.domain.dimension]
        if term == ANISOTROPY:
            return self.error > ELEMENTS and self._shows_tensor(ISOTROPIC)
        if term == ELASTIC:  # A scalar equation for each displacement can come close.
            enough = self.task.on_mesh and len(self.setting.usual_parts) > 1
            return enough and self.error > (ELEMENTS if self._is_vector else NOT_SCALAR)
        if term == NONLINEAR and PLACED in self.terms:  # The bumps' many weights can hide it.
            return True
        if term in (POSITION, NONLINEAR) and self.task.on_mesh:
            return self.error > ELEMENTS
        if term in (POTENTIAL, UPWIND):
            return TRANSPORT in self.terms and self.error > (
                STABILISED if term == UPWIND else ELEMENTS
            )
        return True

    def _fitted(
        self, term: str | None, samples: Sequence[Sample], most: int = MOST_STEPS
    ) -> Generator[float, None, tuple[list[str], Weights, float]]:
        """Fit the present form, or try it with one more term. A poor trial is cut short."""
        terms, start, errors = [*self.terms, *filter(None, [term])], self.weights, []
        if term in (POSITION, NONLINEAR) and TRANSPORT not in terms:
            terms.append(TRANSPORT)  # These two may reveal a velocity or a reaction.
        if term == ANISOTROPY and self._iterates(terms) and self._shows_tensor(DIAGONAL):
            terms.append(DIRECT)
        if term == PLACED:  # Without its sources, the fit so far is no guide.
            start = self.setting.placed[1]
            flowing = any("/velocity" in k for k in start) or not self.setting.usual_parts.size
            terms = [PLACED, *[TRANSPORT] * flowing, *[DIRECT] * (DIRECT in terms)]
        if term == ELASTIC:
            terms, (start, error) = [term], self._load_case(samples[0])
            if error > FAR * self.error:
                return terms, start, error
        # On a mesh the error says little until the structure is found, so that is all one round.
        # The same holds on a grid until placed sources have had their trial.
        early = self.task.on_mesh or bool(self.setting.placed[0])
        counted = not (early and (term in STRUCTURE or self.error == 1))
        known = len(self.compiled)
        model = self._model(terms, samples[0])
        if len(self.compiled) > known and self.error < 1:
            yield COMPILING_WORK * counted
        frozen = [k for k in model.graph.weights if "/velocity" in k or "/reaction" in k]
        frozen *= TRANSPORT not in terms
        for weights, error in descent.steps(model, start, samples, frozen):
            errors.append(error)
            if term is None:
                self.weights, self.error = weights, error
            yield STEP_WORK * counted
            stalled = len(errors) > STALLED[0] and error > STALLED[1] * errors[-1 - STALLED[0]]
            poor = term and len(errors) >= TRIAL_STEPS and error > TERMS[term] * self.error
            if stalled or poor or len(errors) > most or error < TOLERANCE:
                break
        if self._outgrows_iteration(terms, weights, samples):
            before = self.terms, self.weights
            self.terms, self.weights = [*self.terms, DIRECT], weights
            terms, weights, error = yield from self._fitted(term, samples, most)
            if term is not None:
                self.terms, self.weights = before
        return terms, weights, error

    def _shows_tensor(self, beyond: int) -> bool:
        weak = self.setting.weak_forms(self.task, self.task.split.training[: _searched(self.task)])
        return any(x.needs_tensor(beyond) for x in weak)

    def _iterates(self, terms: list[str]) -> bool:
        """Say whether this form iterates on a grid where sparse LU could serve."""
        return not self.task.on_mesh and DIRECT not in terms and self.setting.factorisable

    def _outgrows_iteration(
        self, terms: list[str], weights: Weights, samples: Sequence[Sample]
    ) -> bool:
        """Say whether a grid's iteration is slow at these weights."""
        if not self._iterates(terms):
            return False
        network = self.setting.network(Form(terms), TOLERANCE, SLOW_ITERATION)
        inputs = [np.stack(x) for x in zip(*(sample[0] for sample in samples[:3]), strict=True)]
        return not np.isfinite(eager.run(network, inputs, weights)[0]).all()

    def _load_case(self, sample: Sample) -> tuple[Weights, float]:
        """Return the best start for elasticity with one part clamped and one load, and its error.

        The squared error is quadratic in the load s: e² = c − 2bs + as², which two loads determine.
        """
        assert self.setting.geometry
        parts, found = len(self.setting.usual_parts), []
        # A small component of a vector counts as small, since linear elements get it wrong.
        sample = sample[0], sample[1], sample[2] / self.setting.units.astype(np.float32)
        c = float(np.sum((sample[1] * sample[2]) ** 2))
        for weights, name, unit in load_cases(parts, self.setting.geometry.of(0).dimension):
            one, two = (
                self._checked([ELASTIC], weights | {name: s * unit}, [sample]) ** 2 for s in (1, 2)
            )
            a = (two - 2 * one + c) / 2
            if 0 < a < math.inf:
                b = (c + a - one) / 2
                found.append((weights | {name: b / a * unit}, math.sqrt(abs(c - b * b / a))))
        return min(found, key=lambda x: x[1], default=({}, math.inf))

    def _checked(self, terms: list[str], weights: Weights, samples: Sequence[Sample]) -> float:
        model = self._model(terms, samples[0])
        return model(model.flat(weights), samples)[0]

    def _model(self, terms: list[str], sample: Sample) -> Linearisation:
        """A form without transport is the one with it at rest, which saves compiling it."""
        form = Form([*terms, TRANSPORT] if not {CORRECTION, ELASTIC} & {*terms} else terms)
        if form not in self.compiled:
            graph = eager.for_one(
                self.setting.network(form, TOLERANCE), [x.shape for x in sample[0]]
            )
            self.compiled[form] = Linearisation(graph)
        return self.compiled[form]


def _searched(task: Task) -> int:
    """Return the number of samples on which forms are fitted."""
    return int(np.clip(SEARCHED_VALUES // task.truth[0].size, *SEARCHED_ROWS))


BRANCH = ImplicitBranch()
