"""Which samples train, which choose between candidates, and which measure the error.

The samples of a group always stay on one side. Many groups can spare some for calibration. Few are
cross-validated instead, so that the model learns from all of them in the end.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.grouping import dealt, numbered
from branchwork.train.prepare.groups import FEWEST, equal_rows, groups_of

FOLDS = 5  # Of few groups, one in this many validates.
MANY = 300  # groups, of which a tenth measure the error well and are hardly missed in training
MOST_MEASURED = 2000  # Held-out rows of one fold. More would not sharpen its mean error.
NO_ROWS = np.empty(0, int)


@dataclass(frozen=True, eq=False)
class Split:
    """Three sets of row numbers, and the group of every row of the data.

    Calibration samples take no part in training or selection, and there are none if the groups are
    few. Each set goes round its groups in turn, so that its first rows stand for all of it.
    """

    training: Array
    validation: Array
    calibration: Array
    groups: Array

    PARTS = "training", "validation", "calibration"

    @classmethod
    def whole(cls, count: int) -> Split:
        """Return the split in which `count` independent samples all train."""
        return cls(np.arange(count), NO_ROWS, NO_ROWS, np.arange(count))

    @property
    def held_out(self) -> Array:
        """The rows that measure the error: those for calibration, or else for validation."""
        return self.calibration if len(self.calibration) else self.validation

    def count(self, rows: Array | None = None) -> int:
        """Return the number of groups among these rows, or among all."""
        return len(np.unique(self.groups if rows is None else self.groups[rows]))

    def with_validation_trained_on(self) -> Split:
        """Return the split in which the validation rows train too."""
        rows = self._dealt(np.r_[self.training, self.validation])
        return replace(self, training=rows, validation=NO_ROWS)

    def with_all_trained_on(self) -> Split:
        """Return the split in which no row is held out."""
        rows = self._dealt(np.r_[self.training, self.validation, self.calibration])
        return Split(rows, NO_ROWS, NO_ROWS, self.groups)

    def with_share_trained_on(self, share: float) -> Split:
        """Return the split in which only this share of the training groups is left."""
        numbers = numbered(self.groups[self.training])
        return replace(self, training=self.training[numbers < round(share * (numbers.max() + 1))])

    def folds(self, count: int = FOLDS) -> list[Split]:
        """Return splits in which each group validates once. The first of `FOLDS` is this one."""
        rows = np.r_[self.validation, self.training]
        numbers = numbered(self.groups[rows])
        parts = np.array_split(np.arange(numbers.max() + 1), min(count, numbers.max() + 1))
        outs = (np.isin(numbers, part) for part in parts)
        return [replace(self, training=self._dealt(rows[~x]), validation=rows[x]) for x in outs]

    def _dealt(self, rows: Array) -> Array:
        return rows[dealt(self.groups[rows])]


def split(data: Dataset, seed: int, groups: Array | None = None) -> Split:
    """Return a random split of the `groups`, which are by default the data's own or those found.

    A sample that repeats another exactly is dropped.
    """
    data = data.loaded()
    groups = groups_of(data) if groups is None else numbered(groups)
    arrays = [x.values for x in (*data.input_fields.values(), *data.output_fields.values())]
    arrays += [data.points] if data.output.scattered_by_sample else []
    rows = np.unique(equal_rows(arrays), return_index=True)[1]
    kept = numbered(groups[rows])
    count = kept.max() + 1
    if count < FEWEST:
        raise _too_few(data, count)
    if count < MANY:
        validation, calibration = math.ceil(count / FOLDS), 0
    else:
        validation, calibration = np.clip(count // 20, 16, 200), min(count // 10, 500)
    places = np.argsort(np.random.default_rng(seed).permutation(count))[kept]
    rows, places = rows[order := np.argsort(places, kind="stable")], places[order]
    ends = np.searchsorted(places, [count - validation - calibration, count - calibration])
    training, *held_out = (part[dealt(groups[part])] for part in np.split(rows, ends))
    return Split(training, held_out[0], held_out[1], groups)


def described(data: Dataset, parts: Split) -> str:
    """Return the number of samples and of their groups, as in "3,000 samples in 60 groups"."""
    if parts.count() == len(data):
        return f"{len(data):,} independent samples"
    source = "given" if data.groups is not None else "found from the inputs"
    return f"{len(data):,} samples in {parts.count():,} groups, {source}"


def _too_few(data: Dataset, count: int) -> BranchworkError:
    if data.groups is not None:
        return BranchworkError(
            f"Too few groups: the samples come from {count}, and fit needs at least {FEWEST} to "
            "tell the error on a new one. Give more runs, or label long stretches of each run as "
            "groups of their own."
        )
    repeats = f" (the other {len(data) - count} repeat them)" if count < len(data) else ""
    return BranchworkError(
        f"Too few samples: found {count} different inputs{repeats}, and fit needs at least "
        f"{FEWEST}. Give more samples, along the first axis."
    )
