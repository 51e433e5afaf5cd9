"""Descriptions of the random fields that `generate` draws: one class for each `kind`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from branchwork.problems import checks
from branchwork.problems.formulas import parse


@dataclass(frozen=True, kw_only=True)
class RandomField:
    """This is the base of the random fields.

    A draw g becomes u = mean + scale·g, and then `transform`, a formula in u, x, y, z and t.
    """

    mean: float = 0.0
    scale: float = 1.0
    transform: str | None = None

    def __post_init__(self) -> None:
        mean, scale = checks.number("mean", self.mean), checks.number("scale", self.scale)
        checks.settle(self, mean=mean, scale=scale)
        if self.transform is not None:
            if not isinstance(self.transform, str):
                raise checks.got("transform", self.transform, 'a formula in u, such as "exp(u)"')
            parse(self.transform)


@dataclass(frozen=True, kw_only=True)
class Bounded(RandomField):
    """This field is a smooth random function within the Input's own bounds."""


@dataclass(frozen=True, kw_only=True)
class Rbf(RandomField):
    """This field is Gaussian with covariance exp(−r²/2ℓ²). `length` is ℓ, for all axes or each."""

    length: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.length is not None:
            lengths = self.length if checks.is_sequence(self.length) else [self.length]
            checks.settle(self, length=tuple(checks.positive("length", one) for one in lengths))


@dataclass(frozen=True, kw_only=True)
class Matern(Rbf):
    """This field is Gaussian with the Matérn covariance of smoothness `nu`."""

    nu: float = 2.5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(self, nu=checks.positive("nu", self.nu))


@dataclass(frozen=True, kw_only=True)
class Periodic(RandomField):
    """This field is Gaussian with covariance (−Δ + tau²)^−alpha on the periodic unit box.

    The constant mode is left out, and so are those above `modes` along any axis.
    """

    tau: float = 5.0
    alpha: float = 2.0
    modes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        tau, alpha = checks.number("tau", self.tau, 0), checks.number("alpha", self.alpha, 0)
        checks.settle(self, tau=tau, alpha=alpha)
        if self.modes is not None:
            checks.settle(self, modes=checks.whole("modes", self.modes, 1, 4096))


@dataclass(frozen=True, kw_only=True)
class Cosine(Periodic):
    """This field has the covariance of `Periodic` with Neumann sides, so its modes are cosines."""


@dataclass(frozen=True, kw_only=True)
class Bumps(RandomField):
    """This field sums `count` bumps height·exp(−r²/2·width²), with uniform heights and widths."""

    count: int = 3
    width: Any = None
    height: Any = (0.0, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        count = checks.whole("count", self.count, 1, 1000)
        checks.settle(self, count=count, height=_range("height", self.height))
        if self.width is not None:
            checks.settle(self, width=_range("width", self.width))
            checks.positive("width", self.width[0])


@dataclass(frozen=True, kw_only=True)
class Uniform(RandomField):
    """This field is one number, uniform between the Input's `low` and `high`."""


@dataclass(frozen=True, kw_only=True)
class LogUniform(RandomField):
    """This field is one number whose logarithm is uniform between those of `low` and `high`."""


KINDS = {
    "bounded": Bounded,
    "rbf": Rbf,
    "matern": Matern,
    "periodic": Periodic,
    "cosine": Cosine,
    "bumps": Bumps,
    "uniform": Uniform,
    "log-uniform": LogUniform,
}


def as_field(table: Mapping[str, Any] | None) -> RandomField:
    """Return the description in an Input's `field`."""
    if table is not None and not isinstance(table, Mapping):
        raise checks.got("field", table, 'a table such as {"kind": "rbf", "length": 0.2}')
    keys = dict(table or {})
    kind = checks.choice("kind of field", keys.pop("kind", "bounded"), KINDS)
    return checks.call(KINDS[kind], keys, f"{kind} field")


def _range(name: str, value: Any) -> tuple[float, float]:
    ends = [checks.number(name, end) for end in (value if checks.is_sequence(value) else [value])]
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise checks.got(name, value, "a number or a pair (least, most)")
    return ends[0], ends[-1]
