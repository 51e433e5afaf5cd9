"""Boundary conditions, with n the outward normal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from branchwork.errors import BranchworkError
from branchwork.problems import checks
from branchwork.problems.slots import as_value

# Each side's axis, and its end of that axis.
SIDES = {
    "left": (0, 0), "right": (0, 1),
    "bottom": (1, 0), "top": (1, 1),
    "front": (2, 0), "back": (2, 1),
}  # fmt: skip


@dataclass(frozen=True)
class Dirichlet:
    """This condition prescribes the value on a side: u = value.

    Args:
        value: A number, a formula, a function, a `Piecewise` or an `Input`.

    Example:
        >>> import branchwork as bw
        >>> sides = {"left": bw.Dirichlet(1), "right": bw.Dirichlet(3)}
        >>> bw.solve(bw.AdvectionDiffusion((0, 1), boundary=sides), [0.5]).round(6)
        array([2.])
    """

    value: Any = 0.0

    def __post_init__(self) -> None:
        checks.settle(self, value=as_value("value", self.value))


@dataclass(frozen=True)
class Neumann:
    """This condition prescribes the outward slope on a side: ∂u/∂n = value.

    The value is a slope, so divide a heat flux by the diffusion.

    Args:
        value: A number, a formula, a function, a `Piecewise` or an `Input`.

    Example:
        >>> import branchwork as bw
        >>> sides = {"left": "dirichlet", "right": bw.Neumann(2)}
        >>> bw.solve(bw.AdvectionDiffusion((0, 1), boundary=sides), [1.0]).round(6)
        array([2.])
    """

    value: Any = 0.0
    beta = 0.0

    def __post_init__(self) -> None:
        checks.settle(self, value=as_value("value", self.value))


@dataclass(frozen=True)
class Robin:
    """This condition is ∂u/∂n + beta·u = value, with n the outward normal.

    Args:
        beta: A number. For a cooled wall it is the heat transfer coefficient over the diffusion.
        value: A number, a formula, a function, a `Piecewise` or an `Input`.

    Example:
        >>> import branchwork as bw
        >>> sides = {"left": bw.Dirichlet(1), "right": bw.Robin(1)}
        >>> bw.solve(bw.AdvectionDiffusion((0, 1), boundary=sides), [1.0]).round(6)
        array([0.5])
    """

    beta: float
    value: Any = 0.0

    def __post_init__(self) -> None:
        beta = checks.number("beta", self.beta)
        checks.settle(self, beta=beta, value=as_value("value", self.value))


Condition = Dirichlet | Neumann | Robin
_NAMED: dict[str, Condition | None] = {
    "periodic": None,
    "dirichlet": Dirichlet(),
    "neumann": Neumann(),
}


def by_side(boundary: Any, dimension: int, masked: bool = False) -> dict[str, Condition]:
    """Return the condition on each side that is not periodic. A mask's edge is the side "cut"."""
    names = list(SIDES)[: 2 * dimension]
    if not isinstance(boundary, Mapping):
        boundary = dict.fromkeys(names + ["cut"] * masked, boundary)
    for name in boundary:
        checks.choice("side", name, names + ["cut"] * masked)
    if missing := [name for name in names if name not in boundary]:
        raise BranchworkError(
            f"The boundary has no condition for {', '.join(missing)}. Give one for every side."
        )
    given = {name: _condition(boundary[name]) for name in names}
    for near, far in zip(names[::2], names[1::2], strict=True):
        if (given[near] is None) != (given[far] is None):
            raise BranchworkError(f"Only one of {near} and {far} is periodic. Make both so.")
    if masked:
        given["cut"] = _condition(boundary.get("cut", "dirichlet")) or Dirichlet()
    return {name: condition for name, condition in given.items() if condition}


def _condition(value: Any) -> Condition | None:
    if isinstance(value, Condition):
        return value
    if isinstance(value, str):
        return _NAMED[checks.choice("boundary", value, _NAMED)]
    rule = '"periodic", "dirichlet", "neumann", or a condition such as Dirichlet(1) or Robin(2)'
    raise checks.got("boundary", value, rule)
