"""How large a model's error is, and where it comes from."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from branchwork.numerics.arrays import Array, require

STANDARD_ERRORS = 2.3  # from the mean to the low end of its range
SKEW = 1.5  # The high end lies this much further, since few runs miss the rare large errors.
LEAST_RANGE = 0.05  # in the logarithm, since the folds' models are not the final one
STEEPEST = 2.0  # An error seldom falls faster than this power of the number of runs.


@dataclass(frozen=True)
class Budget:
    """The parts of the error, which add up to `total`.

    `norm` is "sup", "l1" or "relative_l2". The parts named in `proved` are bounds that hold for
    every admissible input; the others are estimates. `measured` is the error found on samples: the
    worst for a built model, and the mean for a fitted one. That mean comes from `runs` held-out
    groups of samples, and the mean error on new ones is expected within `range`, (low, high).
    """

    parts: dict[str, float]
    norm: str = "sup"
    proved: tuple[str, ...] = ()
    measured: float | None = None
    note: str = ""
    range: tuple[float, float] | None = None
    runs: int | None = None

    def __post_init__(self) -> None:
        require(self.range is None or len(self.range) == 2, "the ends of the budget's range")

    @property
    def total(self) -> float:
        """The sum of the parts."""
        return float(sum(self.parts.values()))

    @property
    def kinds(self) -> dict[str, str]:
        """Whether each part is "proved" or "estimated"."""
        return {name: "proved" if name in self.proved else "estimated" for name in self.parts}

    @property
    def kind(self) -> str:
        """The word "proved" if every part is proved, and otherwise "estimated"."""
        return "estimated" if "estimated" in self.kinds.values() else "proved"

    def summary(self) -> dict[str, Any]:
        """Return the budget as plain values."""
        names = "total", "kind", "norm", "parts", "kinds", "measured", "note", "range", "runs"
        return {name: getattr(self, name) for name in names}

    def measured_on(self, errors: Array, groups: Array, share: float = 1.0) -> Budget:
        """Return the budget with its parts scaled to the mean of held-out errors, and its range.

        The range is a confidence interval for the logarithm of that mean, in which a group counts
        once. It reaches further down if the errors are those of models that trained on only a
        `share` of what the final one did.
        """
        mean, numbers = float(errors.mean()), np.unique(groups, return_inverse=True)[1]
        runs, span = int(numbers.max()) + 1, None
        if runs > 1 and math.isfinite(mean):
            standard = np.linalg.norm(np.bincount(numbers, errors - mean)) / (errors.sum() or 1.0)
            # The last factor stands for Student's t, which few groups need.
            width = math.hypot(STANDARD_ERRORS * standard * (1 + 3 / (runs - 1)), LEAST_RANGE)
            span = mean * math.exp(-width) * share**STEEPEST, mean * math.exp(SKEW * width)
        parts = {name: x * mean / (self.total or 1.0) for name, x in self.parts.items()}
        return replace(self, parts=parts, measured=mean, range=span, runs=runs)

    def __str__(self) -> str:
        # How a fitted model's error is shared out is a rough guess, so its parts get one digit.
        digits = 2 if self.runs is None else 0
        rows = [(name, f"{self.parts[name]:.{digits}e}", kind) for name, kind in self.kinds.items()]
        rows.append(("total", f"{self.total:.{digits or 1}e}", self.kind))
        if self.runs is not None:
            span = "{:.1e} to {:.1e}".format(*self.range) if self.range else "unknown"
            rows.append(("range", span, f"from {self.runs:,} held-out run{'s' * (self.runs > 1)}"))
        elif self.measured is not None:
            rows.append(("measured", f"{self.measured:.2e}", ""))
        lines = [f"  {name:<15} {value:<8}  {kind}".rstrip() for name, value, kind in rows]
        return "\n".join([f"Error budget ({self.norm} norm)", *lines, self.note]).rstrip()
