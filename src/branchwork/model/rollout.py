"""Rolling a model out: each predicted state is the next step's input.

A step is one `prediction.predict`, so its program is compiled once, and only the last few frames
are held, however many steps are taken.
"""

import numbers
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from branchwork.data.lazy import view
from branchwork.data.pairs import StepLayout
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError, unknown
from branchwork.model import prediction
from branchwork.model.histories import as_fitted
from branchwork.model.inputs import guards
from branchwork.model.parts import ModelParts
from branchwork.model.trust.growth import Stepping, pattern, peaks
from branchwork.numerics.arrays import Array, check_finite
from branchwork.runtime import progress, resources

# In widths of the training range: how far beyond it a value is flagged, gives a warning even if its
# bars hardly widen, and has blown up. The first allows for rounding at a bound such as zero.
MARGIN, FAR, BLOWN = 1e-3, 0.25, 100.0


@dataclass(frozen=True, eq=False)
class Rollout:
    """A forecast with its error bars. Steps count from 1.

    `values`, `low` and `high` are (n, steps, *space) arrays, or dicts of them for several states.

    Attributes:
        steps: The number of each step that was kept.
        unfamiliar: (n, steps) flags, set from the first step that reads a state or an input outside
            its training range. The bars are wider from there.
        extrapolated_from: The first step beyond those at which the bars were measured.
        useless_from: The first step at which the forecast is expected to be no better than the
            mean state, or None. Beyond `extrapolated_from` it is a rough estimate.
    """

    steps: Array = field(repr=False)
    unfamiliar: Array = field(repr=False)
    extrapolated_from: int
    useless_from: int | None
    _model: ModelParts = field(repr=False)
    _states: Array = field(repr=False)
    _widths: Array = field(repr=False)

    @property
    def values(self) -> Any:
        """The predicted states."""
        return self._shaped(self._states)

    @property
    def low(self) -> Any:
        """The lower ends of the error bars."""
        low = self._states - self._widths
        return self._shaped(low.clip(min=0) if self._model.positive else low)

    @property
    def high(self) -> Any:
        """The upper ends of the error bars."""
        return self._shaped(self._states + self._widths)

    def _shaped(self, values: Array) -> Any:
        return self._model.as_given(values.reshape(*values.shape[:2], *self._model.grid, -1))


def stepping_of(model: ModelParts) -> Stepping:
    """Return the record of a model that steps through time, or refuse any other model."""
    if model.stepping is None:
        raise BranchworkError(
            "This model was not fitted to trajectories, so it takes no steps in time. Use predict, "
            "or fit a model to `Trajectories` (in the shell, with --states)."
        )
    return model.stepping


def pieces(
    model: ModelParts,
    history: Any,
    steps: int,
    inputs: Any = None,
    coverage: float = 0.95,
    every: int = 1,
    extrapolate: bool = False,
    size: int | None = None,
) -> Iterator[Rollout]:
    """Yield a roll-out, `size` kept steps at a time. See `DeepONet.rollout` for the rest."""
    stepping = stepping_of(model)
    for name, value in ("steps", steps), ("every", every):
        if not isinstance(value, numbers.Integral) or not 1 <= value <= (steps or 0):
            raise BranchworkError(f"Got {name}={value!r}. Give a whole number from 1 to `steps`.")
    if isinstance(history, Trajectories):
        check_interval(stepping.layout, history := as_fitted(model, history))
        history, inputs = history.fields, history.inputs | dict(inputs or {})
    kept = np.arange(every, steps + 1, every)
    stepping.half_widths(kept[:1], coverage)
    run = March(model, stepping.layout, history, inputs, steps, stepping.masses)
    if not extrapolate:
        guards.refuse(model.inputs, run.readings)
    doubtful = np.zeros(len(run.state), bool)
    for some in np.split(kept, range(size or steps, len(kept), size or steps)):
        shape = len(run.strayed), len(some), len(model.points), sum(model.components)
        if 16 * np.prod(shape, dtype=float) > resources.memory():
            raise BranchworkError(
                f"{len(some):,} frames of {shape[0]:,} runs do not fit in memory. Keep fewer with "
                "`every`, or write them to a file with `branchwork rollout`."
            )
        states, widths, flags = np.empty(shape), np.empty(shape), np.empty(shape[:2], bool)
        for place, width in enumerate(stepping.half_widths(some, coverage)):
            for _ in range(every):
                progress.report("Rolling out", run.done / steps)
                states[:, place] = run.step()
                if run.blown.any():
                    raise _blown_up(run)
            flags[:, place] = run.strayed <= run.done
            widths[:, place] = run.bars(width, coverage)
            doubtful |= flags[:, place] & (run.far | (run.doubt > width).any(axis=1))
        ends = stepping.horizon + 1, stepping.useless_from
        yield Rollout(some, flags, *ends, model, states, widths)
    if not extrapolate and doubtful.any():
        warnings.warn(
            f"{doubtful.sum()} of {len(doubtful)} runs leave the training range, the first at step "
            f"{run.strayed[doubtful].min():.0f}. From there their error bars are a rough estimate. "
            "Fit to runs that reach such values.",
            guards.UnfamiliarInput,
            3,
        )


def check_interval(layout: StepLayout, data: Trajectories) -> None:
    """Refuse frames that are not one of the model's steps apart, unless they have no times."""
    timed = not np.array_equal(data.times, np.arange(data.frames))
    if timed and data.frames > 1 and abs(data.interval / layout.interval - 1) > 0.01:
        raise BranchworkError(
            f"The frames are {data.interval:g} apart, and the model's step is {layout.interval:g}. "
            "Give frames that are one step apart, as data[:, ::2] does for twice as many."
        )


class March:
    """A batch of runs on their way through time.

    Attributes:
        readings: The inputs of the next step.
        done: The number of steps taken.
        strayed: For each run, the step at which it left the training range, or infinity.
        far: For each run, whether it has been `FAR` beyond that range.
        doubt: The (n, c) root mean square errors that the runs have gained outside it.
        blown: For each run, whether it has blown up. Its values are NaN from then on.
    """

    def __init__(
        self,
        model: ModelParts,
        layout: StepLayout,
        history: Any,
        inputs: Any,
        steps: int,
        masses: Array,
    ) -> None:
        self.model, self.layout, self.masses, self.done = model, layout, masses, 0
        self.given, self.present = _checked(model, layout, history, inputs, steps)
        self.readings = prediction.gather(model, self._given(layout.inputs)).values
        self.state = np.concatenate(
            [self._flat(self.readings[name]) for name in layout.inputs[: len(layout.states)]], 2
        )
        self.mass = np.nansum(self.state * masses, axis=1, keepdims=True)
        self._before, self.strayed = self.state, np.full(len(self.state), np.inf)
        self.far, self.blown = np.zeros((2, len(self.state)), bool)
        self.doubt = np.zeros(self.state.shape[::2])

    def step(self) -> Array:
        """Take a step, and return the new states as (n, q, c)."""
        model, names, count = self.model, self.layout.inputs, len(self.layout.states)
        if self.done and self.layout.driven:
            driven = names[count * self.layout.past :][: 2 * len(self.layout.driven)]
            for name, given in self._given(driven).items():
                spec, what = model.inputs[name], f"the input {name!r} of step {self.done + 1}"
                readings = spec.batched(name, model.legend.real_input(name, given, spec.shape))[0]
                check_finite(readings, what, "Supply every value.")
                self.readings[name] = np.broadcast_to(readings, self.readings[name].shape)
        batch = prediction.InputBatch(self.readings, {}, False, 0)
        with np.errstate(all="ignore"):
            if model.stepping:
                self._note_excess(model.stepping)
            state = prediction.predict(model, batch, None, extrapolate=True).values
            if self.masses.any():
                state += self._missing_mass(state)
        self.done += 1
        new = [x.reshape(len(x), -1) for x in model.by_output(state).values()]
        held = names[: count * self.layout.past]
        for name, x in zip(held, new + [self.readings[k] for k in held], strict=False):
            spec = model.inputs[name]
            x = x.reshape(len(x), *spec.shape)
            self.readings[name] = x if spec.masked is None else spec.batched(name, x)[0]
        self.blown |= self._have_blown_up(names[:count])
        self.strayed = np.fmin(self.strayed, np.where(self.blown, self.done, np.inf))
        self._before, self.state = self.state, np.where(self.blown[:, None, None], np.nan, state)
        return self.state

    def bars(self, width: Array, coverage: float) -> Array:
        """Return the last step's (n, q, c) half-widths, from the (c,) mean one of ordinary runs."""
        half = width * pattern(self._before, self.state)
        return stepping_of(self.model).widened(half, self.doubt, coverage)

    def _note_excess(self, stepping: Stepping) -> None:
        excess = stepping.excess(peaks(self.layout, self.model.inputs, self.readings))
        if (largest := excess.max(axis=(1, 2))).any():
            self.strayed = np.fmin(self.strayed, np.where(largest > MARGIN, self.done + 1, np.inf))
            self.far, self.doubt = self.far | (largest > FAR), self.doubt + stepping.doubt(excess)

    def _missing_mass(self, state: Array) -> Array:
        """Share out the mass that a step lost in proportion to |u|, which keeps zeros and signs."""
        mass, size = (np.nansum(x * self.masses, 1, keepdims=True) for x in (state, np.abs(state)))
        return np.asarray(np.abs(state) * (self.mass - mass) / np.where(size > 0, size, 1))

    def _given(self, names: list[str]) -> dict[str, Any]:
        """What the caller gave for some of the next step's inputs."""
        sources, found = dict(zip(self.layout.inputs, self.layout.sources, strict=True)), {}
        for key in names:
            name, offset = sources[key]
            frame = () if offset is None else (slice(None), self.present + self.done + offset)
            found[key] = np.asanyarray(view(self.given[name], *frame))
        return found

    def _flat(self, readings: Array) -> Array:
        return readings.reshape(len(readings), len(self.model.points), -1)

    def _have_blown_up(self, names: list[str]) -> Array:
        """For each run, whether one of these readings is NaN, or `BLOWN` beyond its range."""
        outside = np.zeros(len(self.state), bool)
        for name in names:
            if known := self.model.inputs[name].statistics:
                middle, width = (known.low + known.high) / 2, known.high - known.low
                away = np.abs(self.readings[name] - middle).reshape(len(outside), -1).max(axis=1)
                outside |= ~(away <= (0.5 + BLOWN) * max(width, 1e-6 * abs(middle)))
        return outside


def _checked(
    model: ModelParts, layout: StepLayout, history: Any, inputs: Any, steps: int
) -> tuple[dict[str, Any], int]:
    """The states and the inputs by name, and the number of the history's last frame."""
    if not isinstance(history, Mapping):
        if len(layout.states) > 1:
            raise BranchworkError(f"Give the history as a dict with: {', '.join(layout.states)}.")
        history = {layout.states[0]: history}
    elif len(history) == len(layout.states) == 1:
        history = {layout.states[0]: next(iter(history.values()))}
    if not isinstance(inputs := inputs or {}, Mapping):
        raise BranchworkError("Give the inputs as a dict by name.")
    others = *layout.driven, *layout.fixed
    for what, named, needed in ("state", history, layout.states), ("input", inputs, others):
        for name in named.keys() - set(needed):
            raise unknown(what, name, needed)
        for name in set(needed) - named.keys():
            raise BranchworkError(f"The {what} {name!r} is missing. Give: {', '.join(needed)}.")
    given = {k: x if hasattr(x, "shape") else np.asarray(x) for k, x in (history | inputs).items()}
    frames = given[layout.states[0]].shape[1:2]
    for key, (name, offset) in zip(layout.inputs, layout.sources, strict=True):
        shape, found = model.inputs[key].shape, given[name].shape
        shape = shape[:-1] if key in model.legend.complex_inputs else shape
        if name in layout.states and (found[1:] != (*frames, *shape) or found[1] < layout.past):
            raise BranchworkError(
                f"The history of {name!r} has shape {found}. Give (n, frames, "
                f"{', '.join(map(str, shape))}), with at least {layout.past} "
                f"frame{'s' * (layout.past > 1)}: a step reads that many."
            )
        if offset == 1 and (len(found) < 2 or found[1] < frames[0] + steps):
            raise BranchworkError(
                f"The input {name!r} changes in time, and has shape {found}. Give it as (n, "
                f"{frames[0] + steps}, ...), for the {frames[0]} frames of the history and the "
                f"{steps} steps."
            )
    return given, frames[0] - 1


def _blown_up(run: March) -> BranchworkError:
    which = int(np.argmax(run.blown))
    return BranchworkError(
        f"Run {which} blew up at step {run.done}, after it left the training range at step "
        f"{run.strayed[which]:.0f}. Take fewer steps, or fit to runs that reach such states."
    )
