"""What the numbers of a data set or a model stand for: units, axes, categories, complex parts."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.errors import BranchworkError, unknown
from branchwork.numerics.arrays import Array, as_numbers


@dataclass(frozen=True)
class Legend:
    """A legend relates a user's inputs and outputs to the real arrays that a model is trained on.

    Attributes:
        units: The unit of each input, output and coordinate that has one. Coordinates are named
            by `coordinate_key`.
        coordinates: What the file called each coordinate, as in {"points[0]": "time"}.
        categories: The labels of each input that is a category. It is held one-hot, as (1, k).
        complex_inputs: These are held with a last axis of two, the real and the imaginary part.
        complex_outputs: The same.
        blocks: The vector inputs whose flat form is one whole component after another.
    """

    units: dict[str, str] = field(default_factory=dict)
    coordinates: dict[str, str] = field(default_factory=dict)
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    complex_inputs: tuple[str, ...] = ()
    complex_outputs: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()

    def axis_names(self, dimension: int, of: str = "points") -> list[str]:
        """Return the name of each coordinate of the outputs or of an input, or "" for none."""
        return [self.coordinates.get(coordinate_key(k, of), "") for k in range(dimension)]

    def axis_units(self, dimension: int, of: str = "points") -> list[str]:
        """Return the unit of each coordinate of the outputs or of an input, or "" for none."""
        return [self.units.get(coordinate_key(k, of), "") for k in range(dimension)]

    def axes(self, dimension: int, of: str = "points") -> tuple[list[str], list[str]]:
        """Return both the names and the units of the coordinates."""
        return self.axis_names(dimension, of), self.axis_units(dimension, of)

    def named_axes(self, of: str) -> list[str]:
        """Return the names of those coordinates of an input that have one."""
        return [name for key, name in self.coordinates.items() if key.rpartition("[")[0] == of]

    def recodes(self, name: str) -> bool:
        """Return whether the input `name` is held in another form than the user's."""
        return name in self.categories or name in (*self.complex_inputs, *self.blocks)

    def real_input(self, name: str, given: Any, shape: tuple[int, ...]) -> Any:
        """Return a user's readings as real numbers.

        Real ones of the held `shape` are that already.
        """
        if not self.recodes(name):
            return given
        given = given if hasattr(given, "__array_namespace__") else np.asarray(given)
        if given.dtype.kind in "biuf" and given.shape[-len(shape) :] == shape:
            return given
        if name in self.categories:
            return one_hot(given, self.categories[name], name)
        sample = self.given_shape(name, shape)[-2:]
        if name in self.blocks and given.shape[-1:] == (math.prod(sample),):
            given = from_blocks(sample[-1], given)
        if name not in self.complex_inputs:
            return given
        if given.dtype.kind not in "fc":
            given = as_numbers(given, f"the readings of {name!r}")
        scalar = shape == (1, 2) and given.ndim < 2
        return parts(given[..., None] if scalar else given)

    def given_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape in which a user gives one sample of an input that is held in `shape`."""
        if name in self.categories or (name in self.complex_inputs and shape == (1, 2)):
            return ()
        return shape[:-1] if name in self.complex_inputs else shape

    def given_input(self, name: str, values: Array) -> Array:
        """Return an input's real samples in the user's form: labels, complex or unchanged."""
        if name in self.categories:
            return np.array(self.categories[name])[np.argmax(values[:, 0], axis=-1)]
        if name in self.complex_inputs:
            return joined(values[:, 0] if values.shape[1:] == (1, 2) else values)
        return values

    def given_output(self, name: str, values: Any) -> Any:
        """Return an output's real values in the user's form, which may be complex."""
        return joined(values) if name in self.complex_outputs else values

    def restricted(self, inputs: Collection[str], outputs: Collection[str]) -> "Legend":
        """Return the legend of some of the inputs and outputs."""
        kept = {*inputs, *outputs, "points"}
        return Legend(
            {k: x for k, x in self.units.items() if {k, k.rpartition("[")[0]} & kept},
            {k: x for k, x in self.coordinates.items() if k.rpartition("[")[0] in kept},
            {name: labels for name, labels in self.categories.items() if name in inputs},
            tuple(name for name in self.complex_inputs if name in inputs),
            tuple(name for name in self.complex_outputs if name in outputs),
            tuple(name for name in self.blocks if name in inputs),
        )

    def for_arrays(self, sources: Mapping[str, str], of: str = "points") -> "Legend":
        """Return a legend for results, which take the units of their `sources` and lie at `of`."""

        def moved(table: dict[str, str]) -> dict[str, str]:
            axes = ((key.rpartition("["), text) for key, text in table.items())
            return {f"points[{axis}": text for (name, _, axis), text in axes if name == of}

        units = {k: self.units[source] for k, source in sources.items() if source in self.units}
        return Legend(units | moved(self.units), moved(self.coordinates))

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> "Legend":
        """Restore a legend from `dataclasses.asdict`, after JSON has made lists of its tuples."""
        return cls(
            {key: str(text) for key, text in plain["units"].items()},
            {key: str(text) for key, text in plain["coordinates"].items()},
            {key: tuple(map(str, labels)) for key, labels in plain["categories"].items()},
            *(tuple(plain[key]) for key in ("complex_inputs", "complex_outputs", "blocks")),
        )


def coordinate_key(axis: int, of: str = "points") -> str:
    """Return the key in `units` for a coordinate of the outputs' points or an input's sensors."""
    return f"{of}[{axis}]"


def from_blocks(components: int, values: Any) -> Any:
    """Reshape (..., c·q) values, with one whole component after another, to (..., q, c)."""
    *others, size = values.shape
    return values.reshape(*others, components, size // components).swapaxes(-1, -2)


def parts(values: Any) -> Any:
    """Split complex NumPy or JAX values into real and imaginary parts, along a new last axis."""
    arrays = values.__array_namespace__()
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(complex), np.nan)
    imaginary = arrays.where(arrays.isnan(values), np.nan, values.imag)
    return arrays.stack([values.real, imaginary], axis=-1)


def joined(values: Any) -> Any:
    """Return the inverse of `parts`."""
    return values[..., 0] + 1j * values[..., 1]


def categories_in(values: Any, what: str) -> tuple[str, ...]:
    """Return the distinct labels if each sample is one text, unless all of them are numerals."""
    kind = getattr(values, "dtype", np.dtype(float)).kind
    if kind in "biufc" and not isinstance(values, list | tuple):
        return ()
    cells = np.asarray(values, dtype=object)
    if cells.shape[1:] not in ((), (1,)) or not any(isinstance(x, str | bytes) for x in cells.flat):
        return ()
    for row, cell in enumerate(cells.flat):
        if not isinstance(cell, str | bytes) or not cell.strip():
            raise BranchworkError(
                f"Found {cell!r} among the text of {what}, at sample {row}. Give every sample "
                "a label, or every sample a number."
            )
    labels = np.unique(_as_labels(cells)).tolist()
    words = [label for label in labels if not _is_numeral(label)]
    if words and 2 * len(words) < len(labels) > len(cells) / 2:
        raise BranchworkError(f"Found {words[0]!r} among the numbers of {what}. Write a number.")
    spellings: dict[str, str] = {}
    for word in (x for x in words if len(x) > 2):  # Short symbols, such as Co and CO, may differ.
        if (other := spellings.setdefault(word.casefold().rstrip("."), word)) != word:
            raise BranchworkError(
                f"Found both {other!r} and {word!r} in {what}. Spell them alike if they are one "
                "category, and else rename one."
            )
    remedy = "Leave it out. If it names the runs, give it as `groups`."
    limits.check(len(labels) * bool(words), limits.CATEGORIES, f"categories in {what}", remedy)
    return tuple(labels) if words else ()


def one_hot(given: Any, categories: tuple[str, ...], name: str) -> Array:
    """Encode n labels as (n, 1, k) with a 1 at each one's category, or one label as (1, k)."""
    labels = _as_labels(given)
    labels = labels.ravel() if labels.ndim else labels
    found = labels[..., None, None] == np.array(categories)
    for label in labels[~found.any(axis=(-1, -2))]:
        raise unknown(f"category of {name!r}:", str(label), categories)
    return found.astype(float)


def _as_labels(given: Any) -> Array:
    """Text without spaces around it. A table gives the label 304 as the number 304.0."""

    def label(cell: Any) -> str:
        text = f"{cell:.15g}" if isinstance(cell, float) else cell
        return (text.decode(errors="replace") if isinstance(text, bytes) else str(text)).strip()

    cells = np.asarray(given, dtype=object)
    return np.array([label(cell) for cell in cells.flat], dtype=str).reshape(cells.shape)


def _is_numeral(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
