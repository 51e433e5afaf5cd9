"""The equations. Each holds physics only, and is checked when it is made."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array, as_numbers
from branchwork.numerics.axes import Axis, Line
from branchwork.problems import checks, operators
from branchwork.problems.base import Problem, scan
from branchwork.problems.boundaries import Dirichlet
from branchwork.problems.features import Features
from branchwork.problems.inputs import Input
from branchwork.problems.slots import Interpolant, Slot, as_value

CIRCLE = (-math.pi, math.pi)


@dataclass(frozen=True)
class Burgers(Problem):
    """This is the viscous Burgers equation, u_t + (u·∇)u = viscosity·Δu + forcing.

    A slot takes a number, a formula, a function, a `Piecewise` or an `Input`.
    In 2D the equation is periodic and unforced, and its initial field must be a gradient.

    Args:
        viscosity: A positive number.
        time: The time of the output, or a pair (t0, t1) for an output over space and time.
        initial: The slot for u at t = 0. In 2D it is a pair.
        forcing: The slot for the right-hand side.
        domain: An interval (a, b), or in 2D a pair of intervals.
        boundary: One condition for both sides, or a dict by side. "open" makes a 1D domain a
            window of the line, beyond which the data stay level.

    Example:
        >>> import branchwork as bw
        >>> wave = bw.Burgers(0.1, time=1, initial="-sin(x)")
        >>> bw.solve(wave, [-1.0, 1.0]).round(1)
        array([ 0.9, -0.9])
    """

    equation = "burgers"
    viscosity: float
    time: Any
    initial: Any
    forcing: Any = 0.0
    domain: Any = CIRCLE
    boundary: Any = "periodic"

    def __post_init__(self) -> None:
        if checks.number("viscosity", self.viscosity) <= 0:
            rule = 'positive. For inviscid flow, use ConservationLaw("u^2/2", ...)'
            raise checks.got("viscosity", self.viscosity, rule)
        checks.settle(self, viscosity=checks.positive("viscosity", self.viscosity))
        _evolving(self, self.initial)
        self._settle(("forcing",), ("initial",))
        if self.dimension == 2 and (
            self.sides or self._is_open or self.slots["forcing"].constant != 0
        ):
            raise BranchworkError(
                "Burgers in 2D is periodic and unforced. Leave out `boundary` and `forcing`."
            )

    @property
    def components(self) -> int:
        return self.dimension

    @property
    def _is_open(self) -> bool:
        return isinstance(self.boundary, str) and self.boundary == "open"

    def _interior_slots(self) -> list[Slot]:
        return self._slots("initial", self.space, t=0.0) + self._slots("forcing", self.axes)


@dataclass(frozen=True)
class ConservationLaw(Problem):
    """This is the periodic conservation law u_t + div flux(u) = 0, with its entropy solution.

    A slot takes a number, a formula, a function, a `Piecewise` or an `Input`.

    Args:
        flux: The slot for the flux, a function of u. In 2D it is a pair. As an `Input`, it is a
            function over the range of the initial values.
        time: The time of the output, or a pair (t0, t1) for an output over space and time.
        initial: The slot for u at t = 0.
        domain: An interval (a, b), or in 2D a pair of intervals.

    Example:
        >>> import branchwork as bw
        >>> traffic = bw.ConservationLaw("u*(1 - u)", time=1, initial=bw.Input(0, 1, slope=1))
        >>> list(traffic.inputs)
        ['initial']
    """

    equation = "conservation-law"
    boundary = "periodic"
    flux: Any
    time: Any
    initial: Any
    domain: Any = CIRCLE

    def __post_init__(self) -> None:
        _evolving(self, self.flux)
        self._settle(("initial",), ("flux",))

    def _interior_slots(self) -> list[Slot]:
        (initial,) = self._slots("initial", self.space, t=0.0)
        values = scan(initial)
        fluxes = self.flux if isinstance(self.flux, tuple) else (self.flux,)
        if np.isfinite(values).all():
            low, high = float(values.min()), float(values.max())
        elif any(isinstance(flux, Input) for flux in fluxes):
            raise BranchworkError("A flux that is an Input needs `low` and `high` on `initial`.")
        else:
            low, high = -1.0, 1.0
        return [*self._slots("flux", (Axis("u", low, high if high > low else low + 1),)), initial]


@dataclass(frozen=True)
class AdvectionDiffusion(Problem):
    """This is the steady or evolving equation of advection, diffusion and reaction.

    [u_t] − ∇·(diffusion ∇u) + velocity·∇u + reaction·u + nonlinearity(u) = source

    A slot takes a number, a formula, a function, a `Piecewise` or an `Input`.

    Args:
        domain: An interval (a, b), or one for each axis of a rectangle or of a box in 3D.
        diffusion: A slot, which must be positive.
        velocity: A slot. In 2D and 3D it is one for each axis.
        reaction: A slot.
        source: A slot.
        nonlinearity: A formula in u, or a function of u.
        boundary: One condition for all sides, or a dict with "left" and "right" (the low and high
            ends of x), "bottom" and "top" (of y), and "front" and "back" (of z).
        initial: The slot for u at t = 0, which is 0 by default.
        time: The time of the output, or a pair (t0, t1) for an output over space and time.
            Without it the problem is steady.
        conservative: Whether the flow term is ∇·(velocity u).
        mask: A formula, a function or an image. It keeps the part of a 2D domain where it is
            positive, and its edge is the side "cut".

    Example:
        >>> import branchwork as bw
        >>> rod = bw.AdvectionDiffusion((0, 1), source=8)  # u = 4x(1 − x)
        >>> bw.solve(rod, [0.25, 0.5]).round(6)
        array([0.75, 1.  ])
    """

    equation = "advection-diffusion"
    most_dimensions = 3
    domain: Any
    diffusion: Any = 1.0
    velocity: Any = 0.0
    reaction: Any = 0.0
    source: Any = 0.0
    nonlinearity: Any = None
    boundary: Any = "dirichlet"
    initial: Any = None
    time: Any = None
    conservative: bool = False
    mask: Any = None

    def __post_init__(self) -> None:
        checks.settle(self, conservative=checks.flag("conservative", self.conservative))
        if self.time is None and self.initial is not None:
            raise BranchworkError("`initial` is given without `time`. Give both, or neither.")
        if self.time is not None:
            initial = 0.0 if self.initial is None else self.initial
            checks.settle(self, initial=as_value("initial", initial))
        if self.nonlinearity is not None:
            checks.settle(self, nonlinearity=as_value("nonlinearity", self.nonlinearity))
        self._settle(("diffusion", "reaction", "source"), ("velocity",))
        if isinstance(self.nonlinearity, Input) or isinstance(self.mask, Input):
            raise BranchworkError("`nonlinearity` and `mask` cannot be Inputs. Give formulas.")
        if self.mask is not None and not (scan(self.region, 2**16) > 0).any():
            raise BranchworkError("The mask leaves nothing. It must be true inside the domain.")
        if (least := scan(self.slots["diffusion"]).min()) > -math.inf:
            self.check_diffusion(least)
        if self.time is None and self._floats():
            raise BranchworkError(
                "A steady problem with only Neumann or periodic sides and no reaction has no "
                "unique solution. Add a reaction, or make a side Dirichlet or Robin."
            )

    def check_diffusion(self, least: float) -> None:
        """Refuse the least value that the diffusion takes, if it is not physical."""
        if least < 0 or (least == 0 and self.time is None):
            raise BranchworkError(
                f"The diffusion reaches {least:g}. It must be positive: zero or negative diffusion "
                "makes the problem ill-posed."
            )

    def inside(self, x: Array, y: Array) -> Array:
        """Return whether points lie in the part of the domain that the mask keeps."""
        return self.region(x=x, y=y) > 0

    @property
    def features(self) -> tuple[Features, ...]:
        """Return the narrow features of the mask, and of the data within what it keeps."""
        if self.mask is None:
            return super().features
        kept = [found[self._reaches_inside(found)] for found in super().features]
        return (*filter(len, kept), *self.region.features)

    def _reaches_inside(self, found: Features) -> Array:
        """Whether features meet the kept part or, if they belong to the data on it, its edge."""
        if not {"x", "y"} <= {axis.name for axis in found.axes}:
            return np.ones(len(found), bool)
        (x, _, across), (y, _, up) = found.along("x"), found.along("y")
        steps = np.linspace(-1, 1, 5)[:, None]
        inside = self.inside(*np.broadcast_arrays((x + across * steps)[:, None], y + up * steps))
        share = inside.mean(axis=(0, 1))
        return (share > 0) & ((share < 1) | (found.name != "cut"))

    @cached_property
    def region(self) -> Slot:
        """Return the mask as a function that is positive inside."""
        if self.dimension != 2:
            raise BranchworkError(
                "A mask needs a 2D domain, as cut cells exist only in the plane. In 1D, shorten "
                "the interval. In 3D, give an insulating part a small diffusion."
            )
        if not checks.is_sequence(self.mask):
            return Slot("mask", as_value("mask", 1 if self.mask is None else self.mask), self.space)
        image = as_numbers(self.mask, "the mask")
        if image.ndim != 2 or not image.size:
            raise checks.got("mask", self.mask, "a formula, a function or a 2D array")
        cells = zip(image.shape, self.space, strict=True)
        lines = tuple(Line.even(count, *axis[1:], "constant") for count, axis in cells)
        return Slot("mask", Interpolant(("x", "y"), lines, image), self.space)

    def _floats(self) -> bool:
        """Whether a constant can be added to any solution."""
        flows = [self.slots[name] for name in self.velocities]
        return (
            not any(isinstance(side, Dirichlet) or side.beta for side in self.sides.values())
            and self.slots["reaction"].constant == 0
            and self.nonlinearity is None
            and not (self.conservative and self.sides and any(flow.variables for flow in flows))
        )

    def _interior_slots(self) -> list[Slot]:
        names = "diffusion", "velocity", "reaction", "source"
        return [
            *(slot for name in names for slot in self._slots(name, self.axes)),
            *self._slots("nonlinearity", (Axis("u", -1.0, 1.0),)),
            *self._slots("initial", self.space, t=0.0),
        ]


@dataclass(frozen=True)
class Operator(Problem):
    """This is any operator G that a Python function, or a built-in one, can evaluate.

    Args:
        function: `function(u, points)` gets the input as a function of arrays x[, y], and points
            as (count, d), and returns one value for each. It may also be "antiderivative",
            "poisson" or "heat", or a table of that `name` and its parameters.
        input: The slot for u, which is usually an `Input`.
        domain: An interval (a, b), or in 2D a pair of intervals.
        linear: Whether G is linear.
        holder: A pair (C, α) that promises ‖G(u) − G(v)‖ ≤ C‖u − v‖^α.
        periodic: Whether the domain wraps round.

    Example:
        >>> import branchwork as bw
        >>> integral = bw.Operator("antiderivative", "2*x", (0, 1))
        >>> bw.solve(integral, [0.5]).round(6)
        array([0.25])
    """

    equation = "operator"
    time = None
    boundary = "periodic"
    function: Any
    input: Any
    domain: Any
    linear: bool = False
    holder: tuple[float, float] | None = None
    periodic: bool = False

    def __post_init__(self) -> None:
        for name in ("linear", "periodic"):
            checks.flag(name, getattr(self, name))
        if self.holder is not None:
            if not checks.is_sequence(self.holder) or len(self.holder) != 2:
                raise checks.got("holder", self.holder, "a pair (C, alpha)")
            constant, exponent = (checks.positive("holder", one) for one in self.holder)
            if exponent > 1:
                raise checks.got("holder", self.holder, "(C, alpha) with 0 < alpha ≤ 1")
            checks.settle(self, holder=(constant, exponent))
        if not callable(self.function):
            builtin = operators.builtin(self.function)
            checks.settle(self, linear=self.linear or builtin.linear)
            checks.settle(self, periodic=self.periodic or builtin.periodic)
        self._settle(("input",))
        if not callable(self.function) and self.dimension == 2:
            raise BranchworkError("The built-in operators are 1D. Give the domain as (a, b).")

    @property
    def _is_open(self) -> bool:
        return not self.periodic

    def _interior_slots(self) -> list[Slot]:
        return self._slots("input", self.space)


def _evolving(problem: Burgers | ConservationLaw, vector: Any) -> None:
    """Require a time, and take the default interval as a square if `vector` is a pair."""
    if problem.time is None:
        raise checks.got("time", None, "a positive number or a pair (t0, t1)")
    if checks.is_sequence(vector) and problem.domain is CIRCLE:
        checks.settle(problem, domain=(CIRCLE, CIRCLE))
