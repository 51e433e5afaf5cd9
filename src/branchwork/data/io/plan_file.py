"""The inputs of runs that are still to be made, written in a form that `read` takes back."""

import csv
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data.io import writing
from branchwork.data.legend import Legend
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime import files

SUFFIXES = ".csv", ".npz", ".h5", ".hdf5"
MOST_COLUMNS = 2**14  # A spreadsheet holds no more.


@dataclass(frozen=True)
class Plan:
    """The inputs of n runs.

    Attributes:
        values: Each input in the user's form, with the runs first.
        sensors: The (m, d) places of each input that is a function.
        legend: The units of those.
        names: A column that names the runs, by its title, if there is one.
    """

    values: Mapping[str, Array]
    sensors: Mapping[str, Array]
    legend: Legend
    names: Mapping[str, Array]

    def write(self, path: Path) -> None:
        """Write a table with a row for each run, or a file of arrays, whole or not at all."""
        with files.atomic(path) as draft:
            (self.write_table if path.suffix.lower() == ".csv" else self._write_arrays)(draft)

    def write_table(self, path: Path) -> None:
        """Write a CSV file. Whole numbers have no decimals, and text can never run as a formula."""
        columns = dict(self.names)
        for name, values in writing.real_parts(self.values).items():
            owner = name if name in self.values else name.rpartition("_")[0]
            unit = f" [{self.legend.units[owner]}]" if self.legend.units.get(owner) else ""
            flat = values.reshape(len(values), -1)
            titles = (f"{name}{x}{unit}" for x in self._places(owner, flat.shape[1]))
            columns |= zip(titles, flat.T, strict=True)
        if len(columns) > MOST_COLUMNS:
            raise BranchworkError(
                f"The inputs need {len(columns):,} columns, which no spreadsheet holds. Write to "
                ".h5 or .npz."
            )
        with path.open("w", newline="", encoding="utf-8") as stream:
            rows = [columns, *zip(*(x.tolist() for x in columns.values()), strict=True)]
            csv.writer(stream).writerows(map(_cell, row) for row in rows)

    def _places(self, name: str, size: int) -> list[str]:
        """What follows the name in each of an input's titles, as in `v(x=250 m)` or `u2(0.5)`."""
        if name not in self.sensors:
            return [""]
        sensors = self.sensors[name]
        forms = [
            f"{axis}=" * axis.isalpha() + "{}" + f" {unit}" * unit.isalpha()
            for axis, unit in zip(*self.legend.axes(sensors.shape[1], name), strict=True)
        ]
        parts = [""] if size == len(sensors) else range(1, size // len(sensors) + 1)
        places = (", ".join(forms).format(*map(_cell, x)) for x in sensors.tolist())
        return [f"{part}({place})" for place in places for part in parts]

    def _write_arrays(self, path: Path) -> None:
        arrays = {**self.values, **{f"{name}_sensors": x for name, x in self.sensors.items()}}
        hdf5 = path.suffix.lower() != ".npz"
        with writing.creating(path) as create:
            for name, values in (arrays | dict(self.names)).items():
                if hdf5 and values.dtype.kind == "U":
                    values = np.strings.encode(values, "utf-8")
                made = create(writing.key(name), values.shape, values.dtype)
                made[:] = values
                if hdf5 and (unit := self.legend.units.get(name)):
                    made.array.attrs["units"] = unit


def _cell(value: Any) -> Any:
    if isinstance(value, float) and math.isnan(value):
        return ""
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return int(value) if whole else writing.as_cell(value)
