"""The operators that a problem file may name. `solvers.operators` evaluates them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from branchwork.problems import checks
from branchwork.problems.formulas import parse


@dataclass(frozen=True)
class Antiderivative:
    """This operator integrates u, or the formula `transform` in u, from the left end."""

    periodic = False
    transform: str | None = None

    def __post_init__(self) -> None:
        if self.transform is not None:
            parse(str(self.transform), ("u",))

    @property
    def linear(self) -> bool:
        """Return whether the operator is linear, as it is without a transform."""
        return self.transform is None


@dataclass(frozen=True)
class Poisson:
    """This operator solves −w″ = u, with w = 0 at both ends."""

    linear = True
    periodic = False


@dataclass(frozen=True)
class Heat:
    """This operator solves w_t = diffusion·w_xx on a circle, from w = u up to `time`."""

    linear = True
    periodic = True
    diffusion: float = 1.0
    time: float = 1.0

    def __post_init__(self) -> None:
        diffusion = checks.positive("diffusion", self.diffusion)
        checks.settle(self, diffusion=diffusion, time=checks.positive("time", self.time))


BUILTIN = {"antiderivative": Antiderivative, "poisson": Poisson, "heat": Heat}


def builtin(function: Any) -> Antiderivative | Poisson | Heat:
    """Return the operator for a name, or for a table of `name` and parameters."""
    keys = dict(function) if isinstance(function, Mapping) else {"name": function}
    name = checks.choice("built-in operator", keys.pop("name", None), BUILTIN)
    return checks.call(BUILTIN[name], keys, f"{name} operator")
