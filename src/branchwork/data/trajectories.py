"""`Trajectories`: runs of a system in time, and the pairs of frames that `fit` learns from."""

from __future__ import annotations

import bisect
import copy
import math
import numbers
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from branchwork.data import joining, meshed, ragged
from branchwork.data.dataset import Dataset
from branchwork.data.lazy import BATCH_VALUES, LazyArray, Values, batch_size, by_sample, view
from branchwork.data.pairs import Pairs, StepLayout
from branchwork.data.times import even_times
from branchwork.data.units import convert, differ
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime.files import PathLike

MOST_COMPONENTS = 3  # Without coordinates, a last axis this short holds a vector's components.
FEWEST_STRETCHES = 5  # that `fit` needs, to hold each out in turn
LONGEST = 1000  # frames of a stretch, which bounds the time that calibrating the bars takes
GAP_SHARE = 0.05  # of a stretch: the frames left out before the next, so that the two are unlike


class Trajectories:
    """Runs of a system in time: the fields that evolve, and what else acts on them.

    Args:
        states: (runs, frames, *space) values, or a dict of them by name. The components of a vector
            field come last. On a mesh, *space is the number of nodes. Runs of unequal length
            come as a list, or with NaN after their ends.
        times: The (frames,) or (runs, frames) times, evenly spaced. By default they are 0, 1, 2, …
            A first or last frame that is out of step is left out, with a warning.
        points: Where the states lie, in the forms that `Dataset` takes.
        inputs: By name: a number for each run as (runs,), one that changes as (runs, frames), a
            field as (runs, *space), or one that changes as (runs, frames, *space).
        mesh: The one `Mesh` on whose nodes all the runs lie.
        periodic: For each axis of space, whether it wraps round. By default `fit` guesses.
        boundaries: The conditions at the ends of each axis, as for `Dataset`.
        units: The unit of each state and input by name, of time as "t", and of coordinate k as
            "points[k]".
        past: The number of frames that a step reads. By default `fit` finds it.

    `data[3:5]` selects runs, and `data[:, 10:]` frames. `fields` has the states by name.
    `data + other` has the runs of both.

    Example:
        >>> import numpy as np
        >>> import branchwork as bw
        >>> t, x = np.arange(21)[:, None] / 10, np.arange(32) / 32
        >>> waves = [np.sin(2 * np.pi * (x - t + shift)) for shift in (0, 0.1, 0.5)]
        >>> bw.Trajectories({"u": waves}, t[:, 0], x)[:2, 10:]
        <Trajectories: 2 runs of 11 frames, 0.1 apart: u (32,)>
    """

    def __init__(
        self,
        states: Any,
        times: Any = None,
        points: Any = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        mesh: Any = None,
        periodic: Any = None,
        boundaries: Any = None,
        units: Mapping[str, str] | None = None,
        past: int | None = None,
    ) -> None:
        self._by_name = isinstance(states, Mapping)
        named = states if self._by_name else {"u": states}
        self.fields = {k: _array(x, f"the state {k!r}") for k, x in named.items()}
        _check_states(self.fields)
        frames, (self.times, kept) = self.frames, even_times(times, len(self), self.frames)
        self.fields = {name: view(x, slice(None), kept) for name, x in self.fields.items()}
        if isinstance(mesh, list | tuple):
            raise BranchworkError("The runs must all lie on one mesh. Give that Mesh, not a list.")
        if past is not None and not (isinstance(past, numbers.Integral) and past >= 1):
            raise BranchworkError(f"Got past={past!r}. Give a number of frames, at least 1.")
        space = min((x.shape[2:] for x in self.fields.values()), key=len)
        if points is None and mesh is None:
            vector = len(space) > 1 and space[-1] <= MOST_COMPONENTS < min(space[:-1])
            points = (None,) * sum(length > 1 for length in space[: len(space) - vector])
        self.points, self.mesh, self.past = points, mesh, past
        self.units = {name: unit for name, unit in (units or {}).items() if unit}
        self.structure = {"periodic": periodic, "boundaries": boundaries}
        self.description: dict[str, str] = {}
        self.inputs: dict[str, Values] = {}
        self.driven: tuple[str, ...] = ()
        nodes = self.frame().output.count
        self.space = next(
            space[:k] for k in range(1, len(space) + 1) if math.prod(space[:k]) == nodes
        )
        spaces = [self.space, *([(len(mesh.points),), (len(mesh.centres),)] if mesh else [])]
        if inputs is not None and not isinstance(inputs, Mapping):
            raise BranchworkError('Give `inputs` as a dict by name, as in {"viscosity": values}.')
        for name, given in (inputs or {}).items():
            if name in self.fields:
                raise BranchworkError(f"{name!r} is both a state and an input. Rename one of them.")
            values = _array(given, f"the input {name!r}", repeat=True)
            values, changes = _classified(name, values, len(self), frames, spaces)
            self.inputs[name] = view(values, slice(None), kept) if changes else values
            self.driven += (name,) * changes

    @property
    def states(self) -> Any:
        """The states as they were given: an array, or a dict of arrays by name."""
        return self.fields if self._by_name else next(iter(self.fields.values()))

    @property
    def frames(self) -> int:
        """The number of frames in the longest run."""
        return int(next(iter(self.fields.values())).shape[1])

    @property
    def lengths(self) -> Array:
        """The number of frames in each run, up to those at its end that hold only NaN."""
        values = next(iter(self.fields.values()))

        def blank(frame: int, first: int, count: int = 1) -> Any:
            found = np.asarray(view(values, slice(first, first + count), frame))
            return np.isnan(found).reshape(len(found), -1).all(axis=1)

        size, frames = batch_size(math.prod(values.shape[2:])), range(self.frames)
        short = np.hstack([blank(-1, first, size) for first in range(0, len(self), size)])
        lengths = np.full(len(self), self.frames)
        for run in np.flatnonzero(short).tolist():
            lengths[run] = bisect.bisect(frames, False, key=partial(blank, first=run))
        return lengths

    @property
    def interval(self) -> float:
        """The time between two frames."""
        return float(np.ptp(self.times) / max(self.frames - 1, 1))

    @property
    def values_per_sample(self) -> int:
        """The number of values in one run."""
        return sum(math.prod(x.shape[1:]) for x in (*self.fields.values(), *self.inputs.values()))

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))

    def __getitem__(self, key: Any) -> Trajectories:
        """Select runs, and then perhaps a slice of the frames. Nothing is read from disk."""
        runs, frames = key if isinstance(key, tuple) else (key, slice(None))
        if not isinstance(frames, slice) or (frames.step or 1) < 1:
            raise BranchworkError("Select frames by a slice that runs forwards: data[:, 10:].")
        runs = runs if isinstance(runs, slice) else np.atleast_1d(np.arange(len(self))[runs])
        part = copy.copy(self)
        part.fields = {name: view(x, runs, frames) for name, x in self.fields.items()}
        part.inputs = {
            name: view(x, runs, frames) if name in self.driven else view(x, runs)
            for name, x in self.inputs.items()
        }
        part.times = self.times[frames]
        return part

    def __add__(self, other: Trajectories) -> Trajectories:
        if not isinstance(other, Trajectories):
            return NotImplemented
        return joining.runs([self, other], ["The first set of runs", "The second set of runs"], {})

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {x.shape[2:]}" for name, x in self.fields.items())
        given = f", with {', '.join(self.inputs)}" if self.inputs else ""
        runs = f"{len(self):,} run{'s' * (len(self) != 1)} of {self.frames:,} frames"
        return f"<Trajectories: {runs}, {self.interval:g} apart: {shapes}{given}>"

    def frame(self) -> Dataset:
        """Return the very first frame as the outputs of one sample, which says where they lie."""
        return self[:1, :1]._samples({}, np.zeros(1, int), Dataset)

    def changed(self, stride: Any = 1, **structure: Any) -> Trajectories:
        """Return the runs at every `stride`-th node of a grid, with what is stated of its axes."""
        part, strides = copy.copy(self), np.ravel(stride)
        part.structure = self.structure | {k: x for k, x in structure.items() if x is not None}
        if (strides != 1).any():
            axes = self.frame().output.axes
            if not axes or len(strides) not in (1, len(self.space)) or strides.min() < 1:
                raise BranchworkError(
                    f"Got stride={stride!r} for frames of shape {self.space}. Only a grid can be "
                    "thinned: give one positive number, or one for each axis."
                )
            cuts = [slice(None, None, int(k)) for k in np.resize(strides, len(self.space))]

            def thinned(name: str, x: Values) -> Values:
                lead = [slice(None)] * (1 + (name in self.fields or name in self.driven))
                return view(x, *lead, *cuts) if x.ndim > len(lead) else x

            part.fields = {name: thinned(name, x) for name, x in self.fields.items()}
            part.inputs = {name: thinned(name, x) for name, x in self.inputs.items()}
            given = self.points if isinstance(self.points, tuple) else axes
            pairs = zip(given, cuts, strict=False)
            part.points = tuple(x if x is None else np.asarray(x)[cut] for x, cut in pairs)
            part.space = next(iter(part.fields.values())).shape[2 : 2 + len(cuts)]
        part.frame()
        return part

    def on(self, mesh: Any) -> Trajectories:
        """Return the runs on a mesh that has the same nodes and cells, perhaps in another order."""
        if self.mesh is None or mesh is None or self.mesh.same_as(mesh):
            return self
        part = copy.copy(self)

        def moved(values: Values, axis: int) -> Values:
            if values.ndim <= axis:
                return values
            on_cells = values.shape[axis] != len(self.mesh.points)
            order = meshed.renumbering(self.mesh.places(on_cells), mesh.places(on_cells))
            if order is not None:
                return view(values, *[slice(None)] * axis, order)
            raise BranchworkError(
                f"The runs lie on another mesh ({self.mesh}) than they must ({mesh}). A step is "
                "learned on one fixed mesh: interpolate the frames to it."
            )

        part.fields = {name: moved(x, 2) for name, x in self.fields.items()}
        part.inputs = {name: moved(x, 1 + (name in self.driven)) for name, x in self.inputs.items()}
        part.mesh = mesh
        return part

    def in_units(self, wanted: Mapping[str, str]) -> Trajectories:
        """Return the runs with their times, states and inputs in these units, if they state any."""
        part = copy.copy(self)

        def converted(name: str, values: Values) -> Any:
            found, unit = self.units.get(name, ""), wanted.get(name, "")
            if not differ(found, unit):
                return values
            part.units = part.units | {name: unit}
            return by_sample(values, partial(convert, source=found, target=unit, name=name))

        part.fields = {name: converted(name, x) for name, x in self.fields.items()}
        part.inputs = {name: converted(name, x) for name, x in self.inputs.items()}
        part.times = converted("t", self.times)
        return part

    def unambiguous(self, values: Values, changing: bool) -> Values:
        """Return an input's values in a form that tells a series from a field of its length."""
        unsure = values.ndim == 2 and values.shape[1:] == self.space
        return np.expand_dims(values, 1 + changing) if unsure else values

    def loaded(self) -> Trajectories:
        """Return the runs with all their values in memory."""
        return _joined([self])

    def batches(self) -> Iterator[Trajectories]:
        """Yield the runs in order, about 64 MB at a time in memory. A larger run stays on disk."""
        size = BATCH_VALUES // self.values_per_sample
        for start in range(0, len(self), size or 1):
            yield self[start : start + size].loaded() if size else self[start : start + 1]

    def save(self, path: PathLike) -> None:
        """Write the runs as HDF5 (.h5) or as .npz, for `read` to take back."""
        from branchwork.data.io import trajectory_file

        trajectory_file.write(path, self)

    def stretches(self, most_values: int, seed: int) -> Trajectories:
        """Return in memory the runs that `fit` holds out in turn, with about `most_values` values.

        Fewer than `FEWEST_STRETCHES` runs are cut in time, with a gap after each piece. Of more
        than fits, a random share is taken. Of more runs that differ in length, each gives a piece
        of the length that keeps the most frames, and shorter ones are left out.
        """
        lengths, few = self.lengths, len(self) < FEWEST_STRETCHES
        sizes = np.sort(lengths)[::-1]
        kept = (sizes * np.arange(1, len(self) + 1))[FEWEST_STRETCHES - 1 :]
        frames = int(sizes[0 if few else FEWEST_STRETCHES - 1 + kept.argmax()]) or 1
        enough = (
            k for k in range(1, FEWEST_STRETCHES) if sum(sizes * k // frames) >= FEWEST_STRETCHES
        )
        fitting = most_values * self.frames // self.values_per_sample // FEWEST_STRETCHES
        cuts = max(next(enough, FEWEST_STRETCHES), -(-frames // int(np.clip(fitting, 8, LONGEST))))
        stride = frames // cuts
        length, needed = stride - int(GAP_SHARE * stride) * (cuts > 1), (self.past or 1) + 1
        if length < needed:
            raise BranchworkError(
                f"Too few frames: found {len(self)} × {self.frames}, and fit needs "
                f"{FEWEST_STRETCHES} runs, or stretches of runs, of {needed} frames each. "
                "Give more runs or longer ones."
            )
        # Pieces of one run are relatives, so each run gives one piece if there are enough runs.
        random = np.random.default_rng(seed)
        pieces = [
            (run, stride * cut)
            for run, room in enumerate(lengths * cuts // frames)
            if room
            for cut in (range(room) if few else [run % room])
        ]
        count = max(most_values * self.frames // self.values_per_sample // length, FEWEST_STRETCHES)
        taken = [pieces[k] for k in np.sort(random.permutation(len(pieces))[:count])]
        return _joined([self[run : run + 1, start : start + length] for run, start in taken])

    def pairs(self, past: int = 1) -> Pairs:
        """Return every step of every run as a sample, grouped by run."""
        fixed = tuple(name for name in self.inputs if name not in self.driven)
        layout = StepLayout(tuple(self.fields), past, self.interval, self.driven, fixed)
        present, runs = np.arange(past - 1, self.frames - 1), np.arange(len(self))
        pairs = self._samples(
            dict(zip(layout.inputs, layout.sources, strict=True)), present + 1, Pairs
        )
        assert isinstance(pairs, Pairs)
        pairs.layout, pairs.groups = layout, np.repeat(runs, len(present))
        pairs.frames = (self.frames * runs[:, None] + present).ravel()
        return pairs

    def _samples(
        self, sources: Mapping[str, tuple[str, int | None]], frames: Array, kind: type[Dataset]
    ) -> Dataset:
        """Samples whose outputs are the states at these `frames`, each a step after the present."""
        arrays = {name: np.asarray(x) for name, x in (self.fields | self.inputs).items()}

        def at(name: str, offset: int | None) -> Array:
            if offset is None:
                return np.repeat(arrays[name], len(frames), axis=0)
            return arrays[name][:, frames - 1 + offset].reshape(-1, *arrays[name].shape[2:])

        inputs = {key: at(*source) for key, source in sources.items()} or {"none": frames}
        units = {k: self.units[name] for k, (name, _) in sources.items() if name in self.units}
        units |= {k: x for k, x in self.units.items() if k in self.fields or k.startswith("points")}
        outputs = {name: at(name, 1) for name in self.fields}
        where: dict[str, Any] = {"points": self.points, "sensors": self.points, "time_axis": "none"}
        where = where if self.mesh is None else {"mesh": self.mesh}
        data = kind(inputs, outputs, units=units, **where, **self.structure)
        data.legend.units.update({"t": self.units["t"]} if "t" in self.units else {})
        return data


def _joined(parts: list[Trajectories]) -> Trajectories:
    """The runs of parts that have the same number of frames, in memory."""
    whole = copy.copy(parts[0])
    whole.fields = {k: np.concatenate([x.fields[k] for x in parts]) for k in whole.fields}
    whole.inputs = {k: np.concatenate([x.inputs[k] for x in parts]) for k in whole.inputs}
    return whole


def _array(values: Any, what: str, repeat: bool = False) -> Values:
    if isinstance(values, LazyArray):
        return values
    values = ragged.filled(values, what, repeat)
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
    try:
        return np.asarray(values)
    except ValueError:
        raise BranchworkError(f"The frames of {what} differ in shape. Use one grid.") from None


def _check_states(fields: Mapping[str, Values]) -> None:
    shapes = ", ".join(f"{name!r} {x.shape}" for name, x in fields.items()) or "nothing"
    if not fields or any(x.ndim < 3 or not x.size for x in fields.values()):
        raise BranchworkError(
            f"Got {shapes} for the states. Give each as (runs, frames, *space). One run needs the "
            "first axis too, as in states[None]."
        )
    if len({x.shape[:2] for x in fields.values()}) > 1:
        raise BranchworkError(f"Got {shapes} for the states. All need the same runs and frames.")


def _classified(
    name: str, values: Values, runs: int, frames: int, spaces: list[tuple[int, ...]]
) -> tuple[Values, bool]:
    """An input with a time axis only if it changes in time, and whether it does."""
    shape, space, depth = values.shape[1:], spaces[0], len(spaces[0])

    def is_field(shape: tuple[int, ...]) -> bool:
        return shape[:depth] in spaces and math.prod(shape[depth:]) <= MOST_COMPONENTS

    fixed = not shape or is_field(shape)
    changing = shape[:1] == (frames,) and (not shape[1:] or is_field(shape[1:]))
    if values.shape[:1] == (runs,):
        if shape == (frames, 1):
            return view(values, slice(None), slice(None), 0), True
        if shape[:1] == (1,) and (not shape[1:] or is_field(shape[1:])):
            return view(values, slice(None), 0), False
        if fixed != changing:
            return values, changing
        if fixed:
            raise BranchworkError(
                f"The input {name!r} has shape {values.shape}, so it may run over the frames or "
                f"over space. Give it as ({runs}, {frames}, 1) for time, or ({runs}, 1, {frames})."
            )
    forms = (runs,), (runs, frames), (runs, *space), (runs, frames, *space)
    raise BranchworkError(
        f"The input {name!r} has shape {values.shape}. Give one of {', '.join(map(str, forms))}."
    )
