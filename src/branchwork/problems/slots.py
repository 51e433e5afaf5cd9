"""Slots: the places in an equation that take a number, a function or an Input."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics import interpolation, roots
from branchwork.numerics.arrays import Array, as_numbers
from branchwork.numerics.axes import Axis, Line
from branchwork.problems import checks
from branchwork.problems.features import Features
from branchwork.problems.formulas import Formula, parse
from branchwork.problems.inputs import Input, make_lines

MAX_BREAKS = 10_000
FOLLOWED_BREAKS = 64  # Along an axis. Grids beyond 1D do not all have a line at each of more.


@dataclass(frozen=True)
class Piecewise:
    """This value of a slot is given piece by piece, so that the solvers can follow its jumps.

    Args:
        breaks: Increasing places inside the domain.
        pieces: One more than the breaks. `pieces[k]` holds from `breaks[k-1]` up to `breaks[k]`,
            and is a number, a formula, a function or another `Piecewise`.
        along: The name of the coordinate of the breaks. By default it is the slot's first.

    Example:
        >>> import branchwork as bw
        >>> sides = {"left": bw.Dirichlet(1), "right": "dirichlet"}
        >>> wall = bw.AdvectionDiffusion((0, 1), bw.Piecewise([0.5], [1, 3]), boundary=sides)
        >>> bw.solve(wall, [0.5]).round(6)
        array([0.25])
    """

    breaks: tuple[float, ...]
    pieces: tuple[Any, ...]
    along: str | None = None

    def __post_init__(self) -> None:
        if checks.is_sequence(self.breaks) and len(self.breaks) > MAX_BREAKS:
            raise BranchworkError(
                f"A Piecewise has {len(self.breaks):,} breaks, and the limit is {MAX_BREAKS:,}. "
                "Use a formula or a function."
            )
        breaks = checks.increasing("breaks", self.breaks)
        if not checks.is_sequence(self.pieces) or len(self.pieces) != len(breaks) + 1:
            raise checks.got("pieces", self.pieces, f"{len(breaks) + 1}, one more than the breaks")
        pieces = tuple(as_value("pieces", piece) for piece in self.pieces)
        if any(isinstance(piece, Input) for piece in pieces):
            raise BranchworkError("A piece cannot be an Input. Make the whole slot an Input.")
        checks.settle(self, breaks=breaks, pieces=pieces)


@dataclass(frozen=True, eq=False)
class Interpolant:
    """This is the function of the coordinates `names` that has these readings on these lines."""

    names: tuple[str, ...]
    lines: tuple[Line, ...]
    readings: Array

    def __call__(self, *coordinates: Array) -> Array:
        arrays = np.broadcast_arrays(*coordinates)
        points = np.stack(arrays, axis=-1).reshape(-1, len(arrays))
        values = interpolation.at_points(self.lines, self.readings[None], points)
        return values.reshape(arrays[0].shape)


def as_value(name: str, value: Any) -> Any:
    """Check that `value` is of a type that a slot takes."""
    if checks.is_number(value):
        return checks.number(name, value)
    if isinstance(value, str | Piecewise | Input) or callable(value):
        return value
    raise checks.got(name, value, "a number, a formula, a function, a Piecewise or an Input")


@dataclass(frozen=True)
class Slot:
    """A slot is one coefficient or datum, which varies along `axes` and has `fixed` coordinates."""

    name: str
    value: Any
    axes: tuple[Axis, ...]
    fixed: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.value, Piecewise):
            axis = self._along
            interior = all(axis.low < place < axis.high for place in self.value.breaks)
            if not interior and axis.name != "u":
                inside = f"interior, with {axis.low:g} < {axis.name} < {axis.high:g}"
                raise checks.got(f"{self.name}'s breaks", self.value.breaks, inside)
        elif isinstance(self.value, Input) and self.value.sensors is not None:
            self.lines()
        _ = self.variables

    def __call__(self, **coordinates: Any) -> Array:
        """The values at coordinates given by name, in the shape that those broadcast to."""
        shape = np.broadcast_shapes(*map(np.shape, coordinates.values()))
        known = {k: np.asarray(v, float) for k, v in {**coordinates, **self.fixed}.items()}
        if isinstance(self.value, Input):
            raise BranchworkError(
                f"{self.name} is an Input, so it has no values. Give it a number or a formula "
                f"(--set {self.name}=...), or draw samples with `generate`."
            )
        if isinstance(self.value, Piecewise):
            return self._piecewise({k: np.broadcast_to(v, shape) for k, v in known.items()})
        if self.formula:
            return np.broadcast_to(self.formula(**known), shape)
        arguments = np.broadcast_arrays(*(np.atleast_1d(known[k]) for k in self._arguments))
        with np.errstate(all="ignore"):
            values = as_numbers(self.value(*arguments), f"what the function {self.name} returns")
        wanted = arguments[0].shape if arguments else ()
        if values.shape not in (wanted, ()):
            raise BranchworkError(
                f"The function for {self.name} returned shape {values.shape} for coordinates of "
                f"shape {wanted}. It must return one value for each point."
            )
        return np.broadcast_to(values, shape or (1,)).reshape(shape)

    @cached_property
    def formula(self) -> Formula | None:
        """Return the value as a `Formula`, which JAX can trace, if it is one or a number."""
        if isinstance(self.value, float):
            return Formula((self.value,))
        if isinstance(self.value, Formula):
            return self.value
        return parse(self.value, self._names) if isinstance(self.value, str) else None

    @cached_property
    def constant(self) -> float | None:
        """Return the one value of a slot that varies with nothing, and otherwise None."""
        return None if self.variables or isinstance(self.value, Input) else float(self())

    @cached_property
    def variables(self) -> frozenset[str]:
        """Return the names of the coordinates that the value varies with."""
        if isinstance(self.value, Input):
            return frozenset(axis.name for axis in self.input_axes)
        if isinstance(self.value, Piecewise):
            return frozenset({self._along.name}).union(*(one.variables for one in self._pieces))
        names = self.formula.variables if self.formula else frozenset(self._arguments)
        return names.difference(self.fixed)

    def derivative(self, name: str) -> Slot:
        """Return the derivative between breaks. That of a Python function is by differences."""
        if isinstance(self.value, Piecewise):
            pieces = tuple(one.derivative(name).value for one in self._pieces)
            return replace(self, value=replace(self.value, pieces=pieces))
        if self.formula:
            return replace(self, value=_Derivative(self._names, self.formula.derivative(name)))

        def difference(**at: Array) -> Array:
            step = 4e-6 * (np.abs(at[name]).max(initial=0) or 1)
            before, after = (self(**at | {name: at[name] + shift}) for shift in (-step, step))
            return (after - before) / (2 * step)

        return replace(self, value=_Derivative(self._names, difference))

    @cached_property
    def features(self) -> tuple[Features, ...]:
        """Return the narrow peaks, dips and ridges of the value.

        Of a mask, those of what it keeps.
        """
        axes = tuple(axis for axis in self.axes if axis.name in self.variables)
        if not axes or isinstance(self.value, Input) or "u" in self.variables:
            return ()
        if isinstance(self.value, Piecewise):
            name, breaks = self._along.name, self.value.breaks
            found = [
                one[(np.searchsorted(breaks, x) == k) | np.isinf(extents)]
                for k, piece in enumerate(self._pieces)
                for one in piece.features
                for x, _, extents in [one.along(name)]
            ]
            if len(breaks) > FOLLOWED_BREAKS and {"x", "y"} <= set(self._names):
                found.append(Features.of_layers(self.name, self._along, breaks))
        elif formula := self.formula:
            formula = formula.positive() if self.name == "mask" else formula
            found = [Features.of_formula(self.name, formula, axes, **self.fixed)]
        else:
            function = self if self.name != "mask" else lambda **at: 1.0 * (self(**at) > 0)
            nodes = max(np.shape(getattr(self.value, "readings", [])))
            found = [Features.of_function(self.name, function, axes, nodes=nodes)]
        return tuple(filter(len, found))

    def breaks(self, name: str) -> Array:
        """Return the jumps and kinks that are known to lie across the inside of the axis `name`."""
        if name not in self.variables or isinstance(self.value, Input):
            return np.empty(0)
        axis = next(axis for axis in self.axes if axis.name == name)
        found: list[Any] = [[]]
        if isinstance(self.value, Piecewise):
            found += [one.breaks(name) for one in self._pieces]
            found += [self.value.breaks] * (self._along == axis)
        elif isinstance(self.value, Interpolant):
            found.append(self.value.lines[self.value.names.index(name)].breaks)
        elif self.formula:
            # Both sides of a narrow feature may lie in one cell of the scan, so it needs a node.
            inner = np.concatenate([[], *(one.along(name)[0] for one in self.features)])
            inner = inner.clip(axis.low, axis.high)
            for switch in self.formula.switches():
                if switch.variables.difference(self.fixed) == {name}:
                    level = _of(switch, name, self.fixed)
                    found.append(roots.sign_changes(level, axis.low, axis.high, also=inner))
        else:
            # A function's break counts if it lies at the same place along two different cuts.
            others = [other for other in self.axes if other != axis]
            cuts = ({a.name: a.low + part * a.length for a in others} for part in (0.382, 0.707))
            one, two = (roots.jumps(_of(self, name, cut), axis.low, axis.high) for cut in cuts)
            found.append(one[(abs(one[:, None] - two) < 1e-9 * axis.length).any(axis=1)])
        return roots.distinct(np.concatenate(found), axis.low, axis.high)[1:-1]

    @property
    def input_axes(self) -> tuple[Axis, ...]:
        """Return the axes that an Input lives on, which are none for a scalar."""
        over = self.value.over
        axes = tuple(a for a in self.axes if ("time" if a.name == "t" else "space") in over)
        if "time" in over and not any(axis.name == "t" for axis in axes):
            raise BranchworkError(
                f'{self.name} cannot vary in time here, so over="{over}" does not apply to it. '
                'Use over="space".'
            )
        if not axes and {self.value.sensors, self.value.slope, self.value.radius} != {None}:
            raise BranchworkError(
                f"The Input {self.name} is a single number, with no sensors, slope or radius. "
                'Remove those, or pass over="time" for data that vary in time.'
            )
        return axes

    def lines(self, counts: Any = None) -> tuple[Line, ...]:
        """Return an Input's own sensors, or else `counts` even ones (for all axes or for each)."""
        axes, sensors = self.input_axes, self.value.sensors
        if sensors is None and np.ndim(counts) == 1 and len(counts) == len(axes) == 1:
            counts = counts[0]
        chosen = counts if sensors is None else sensors
        return make_lines(axes, chosen, self.value.interpolation) if axes else ()

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(sorted({*self.fixed, *(axis.name for axis in self.axes)}, key="xyztu".index))

    @cached_property
    def _arguments(self) -> tuple[str, ...]:
        """The coordinates that a function takes: by their names if it uses ours, else in order."""
        if isinstance(self.value, Interpolant | _Derivative):
            return self.value.names
        wanted = _parameters(self.value)
        if wanted is not None and set(wanted) <= set(self._names):
            return wanted
        free, space = tuple(a.name for a in self.axes), tuple(k for k in self._names if k != "t")
        for names in (free, self._names, space):
            if names and (wanted is None or len(wanted) == len(names)):
                return names
        raise BranchworkError(
            f"The function for {self.name} takes ({', '.join(wanted or ())}). "
            f"It must take ({', '.join(self._names)})."
        )

    @property
    def _along(self) -> Axis:
        axes = {axis.name: axis for axis in self.axes}
        if not axes:
            raise checks.got(self.name, self.value, "a number, as it has nothing to vary along")
        return axes[checks.choice("axis", self.value.along or self.axes[0].name, axes)]

    @cached_property
    def _pieces(self) -> list[Slot]:
        return [replace(self, value=piece) for piece in self.value.pieces]

    def _piecewise(self, known: dict[str, Array]) -> Array:
        axis = self._along
        owner = np.searchsorted(self.value.breaks, known[axis.name], side="right")
        values = np.empty(np.shape(owner))
        for k in np.unique(owner):
            own = owner == k
            values[own] = self._pieces[k](**{name: at[own] for name, at in known.items()})
        return values


@dataclass(frozen=True)
class _Derivative:
    names: tuple[str, ...]
    function: Callable[..., Array]

    def __call__(self, *coordinates: Array) -> Array:
        return self.function(**dict(zip(self.names, coordinates, strict=True)))


def _of(function: Callable[..., Array], name: str, fixed: Mapping[str, float]) -> Callable:
    return lambda values: function(**fixed, **{name: values})


def _parameters(function: Callable[..., Any]) -> tuple[str, ...] | None:
    """The names of a function's required arguments, or None if it takes any number."""
    if isinstance(function, np.ufunc):
        return ("_",) * function.nin
    try:
        parameters = inspect.signature(getattr(function, "pyfunc", function)).parameters.values()
    except ValueError:
        return None
    if any(one.kind is one.VAR_POSITIONAL for one in parameters):
        return None
    positional = (one for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)
    names = tuple(one.name for one in positional if one.default is one.empty or one.name == "t")
    # An interpolator calls its argument x whatever it was made from, so that name says nothing.
    return ("_",) if names == ("x",) and not inspect.isfunction(function) else names
