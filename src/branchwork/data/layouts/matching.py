"""The second step in matching a file's dimensions: which coordinates lie along which axes.

Each array of coordinates is a factor that spans some neighbouring axes of a sample, as times span
the first axis of (times, nodes) values and a list of points the second. It may also have an axis
for the samples, and one for its d coordinates. Axes are matched by name where the format has names,
and else by length. An axis that no factor spans holds components, or takes default coordinates.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from branchwork.data import lazy
from branchwork.data.field import MOST_AXES, MOST_COMPONENTS
from branchwork.data.formats.entry import Entries, Entry
from branchwork.data.layouts import roles
from branchwork.data.layouts.roles import Named
from branchwork.data.lazy import Values
from branchwork.data.legend import from_blocks
from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array, as_numbers

FEW_COMPONENTS = 3  # A longer axis beside those of a grid is taken for another of its axes.
CLEARLY = 1.5  # The ratio of two roughnesses from which the values show their orientation.
PROBED = 64  # Lines along each axis on which the roughness is measured.


@dataclass(frozen=True, eq=False)
class _Factor:
    """Coordinates for the axes `span` of a sample. `order` puts them as ([n,] *span, [d])."""

    name: str
    entry: Entry
    span: range
    order: tuple[int, ...]
    by_sample: bool
    dimension: int

    @cached_property
    def points(self) -> Array:
        """(count, d), or (n, count, d) if they differ from sample to sample."""
        if self.entry.written and not self.by_sample:
            raise BranchworkError(f"Part of {self.name!r} was never written. Write it in full.")
        values = lazy.transposed(self.entry.values, self.order)
        if self.by_sample and not _all_alike(values):
            values = as_numbers(np.asarray(values), repr(self.name))
            return values.reshape(len(values), -1, self.dimension)
        one = np.asarray(values[0] if self.by_sample else values)
        return as_numbers(one, repr(self.name)).reshape(-1, self.dimension)

    @property
    def auxiliary(self) -> bool:
        """Return whether the format marks it as a coordinate, but not as that of a dimension."""
        return self.entry.declared and roles.short(self.name) not in self.entry.dimensions

    @property
    def monotone(self) -> bool:
        steps = np.diff(self.points, axis=-2)
        return bool((steps > 0).all() or (steps < 0).all())


def of_output(entry: Entry, named: Named, spare: Entries) -> Entry:
    """Return an output with the coordinates that were `named`, or else found among the `spare`."""
    if named:
        return _at_named(entry, named)
    if entry.coordinates is not None:
        return _at_own(entry)
    if given := [(k, e) for k, e in spare.items() if roles.short(k).lower() == "points"][:1]:
        return _at_named(entry, given)
    candidates = _candidates(entry, spare)
    _check_time(entry, candidates)
    return _at_found(entry, candidates, gridded=len(entry.shape) > 2)


def of_input(
    name: str, entry: Entry, named: Named, spare: Entries, output: tuple[Entry, Entry] | None = None
) -> Entry:
    """Return an input with its sensors. By default, one of the output's shape lies as that does.

    `output` is the first output, before and after `of_output`.
    """
    if output and entry.dimensions:
        entry = in_order(entry, output[0].dimensions)
    if named:
        return _at_named(entry, named)
    if entry.coordinates is not None or len(entry.shape) < 2:
        return _at_own(entry)
    name = roles.short(name)
    for key in f"sensors/{name}", f"sensors_{name}", f"{name}_sensors", "sensors":
        if key in spare and (key != "sensors" or any(_factors(key, spare[key], entry))):
            return _at_named(entry, [(key, spare[key])])
    candidates = _candidates(entry, spare)
    if output and not entry.dimensions:
        other, where = output
        usual = [k for k in where.sources if k in spare and (roles.letter(k) or roles.is_mesh(k))]
        if entry.shape == other.shape and usual and len(usual) == len(where.axes[0]):
            return _at_named(entry, [(key, spare[key]) for key in usual])
        # A length that space has too is not taken for time.
        times = {spare[key].values.size for key in usual if roles.letter(key) == "t"}
        doubtful = {s for s in other.shape[1:] if other.shape[1:].count(s) > (s in times)}
        for key in [k for k in candidates if roles.letter(k) == "t" and entry.shape != other.shape]:
            if (key in usual and key in roles.TIME_FIRST) or spare[key].values.size in doubtful:
                del candidates[key]
    rank = max(len(entry.shape), len(output[0].shape) if output else 0)
    return _at_found(entry, candidates, gridded=rank > 2)


def support(named: Named, spare: Entries, entry: Entry) -> int:
    """Return how many axes of an output its coordinates span.

    Those that were named count double.
    """
    given = [(name, x) for name, x in named if x] or _candidates(entry, spare).items()
    spans = (next(_factors(name, x, entry), None) for name, x in given)
    spanned = {(factor.name, k) for factor in spans if factor for k in factor.span}
    return len(spanned) * (2 if named else 1)


def in_order(entry: Entry, dimensions: Sequence[str], first: int = 1) -> Entry:
    """Sort an array's axes from `first` on into the order of these names, with any others last."""
    ranks = [[*dimensions, name].index(name) for name in entry.dimensions]
    rest = sorted(range(first, len(ranks)), key=ranks.__getitem__)
    return entry.with_axes([*range(first), *rest]) if ranks else entry


def _at_own(entry: Entry) -> Entry:
    header = entry.tabular and entry.coordinates is not None
    return replace(entry.with_first(0), sources=("the header",) * header)


def _at_named(entry: Entry, named: Named) -> Entry:
    """Where nothing matches, the arrays go on as they are, and `Dataset` says what is wrong."""
    given = [(name, x.usable(name)) for name, x in named if x]
    if not given and len(entry.shape) <= 2:  # Only dashes: a lone axis is no vector's.
        return replace(entry, coordinates=None, axes=(entry.dimensions[1:], ()))
    for shaped in _unflattened(entry, [x for _, x in given]):
        factors: list[_Factor] = []
        dashes: list[int] = []
        for name, coordinates in named:
            taken = {*dashes, *(k for factor in factors for k in factor.span)}
            if coordinates is None:
                dashes.append(min(set(range(len(taken) + 1)) - taken))
            elif factor := _placed(_factors(name, coordinates, shaped), factors, *dashes):
                factors.append(factor)
        if len(factors) == len(given):
            return _located(shaped, factors, entry, named=not dashes)
    arrays = [as_numbers(np.asarray(x.values), repr(name)) for name, x in given]
    plain = arrays[0] if len(arrays) == 1 else tuple(map(np.ravel, arrays))
    return replace(entry, coordinates=plain, axes=((), ()), sources=tuple(x for x, _ in given))


def _at_found(entry: Entry, candidates: Entries, gridded: bool) -> Entry:
    """Take each of the candidates that fits. On a grid, rising vectors are axes and no points."""
    lists = [e for name, e in candidates.items() if roles.is_mesh(name) and len(e.lengths) > 1]
    for shaped in _unflattened(entry, lists[:1]):
        factors: list[_Factor] = []
        for name, coordinates in candidates.items():
            options = _factors(name, coordinates, shaped)
            if factor := _placed((x for x in options if _joins(x, factors, gridded)), factors):
                factors.append(factor)
        if factors := [factor for factor in factors if _is_credible(factor, factors)]:
            return _located(shaped, factors, entry, named=False)
    return replace(entry, axes=(entry.dimensions[1:], ()))


def _candidates(entry: Entry, spare: Entries) -> Entries:
    """The arrays that may be coordinates, with the likeliest first, and x before y."""

    def rank(name: str) -> tuple[int, int]:
        own = roles.short(name) in entry.dimensions
        kind = 0 if own else 1 if roles.is_mesh(name) else 2 if name in roles.TIME_FIRST else 3
        return kind, "xyzt ".index(roles.letter(name) or " ")

    found = {
        name: e
        for name, e in spare.items()
        if e.numeric and not e.tabular and (roles.letter(name) or roles.is_mesh(name) or e.declared)
    }
    for name in [name for name, e in found.items() if e.dimensions == (roles.short(name),)]:
        # A dimension's own coordinate yields to others along it if it merely numbers the nodes.
        (dimension,), nodes = found[name].dimensions, np.asarray(found[name].values)
        rivals = any(k != name and dimension in e.dimensions for k, e in found.items())
        counts = np.array_equal(nodes - nodes[:1], np.arange(len(nodes)))
        if counts and not roles.letter(name) and (rivals or len(nodes) <= FEW_COMPONENTS):
            del found[name]
    return {name: found[name] for name in sorted(found, key=rank)}


def _factors(name: str, coordinates: Entry, entry: Entry) -> Iterator[_Factor]:
    """Each way in which an array can span axes of the samples in `entry`, the likeliest first."""
    if not coordinates.values.size:
        return
    coordinates = coordinates.with_axes(coordinates.long_axes)
    if name == "t-coordinate" and [coordinates.shape] == [(s + 1,) for s in entry.shape[1:2]]:
        coordinates = replace(coordinates, values=np.asarray(coordinates.values)[:-1])  # PDEBench
    by_name = bool(coordinates.dimensions and entry.dimensions)
    coordinates = in_order(coordinates, entry.dimensions, 0) if by_name else coordinates
    theirs, ours = (
        list(zip(x.shape, x.dimensions if by_name else x.shape, strict=True))
        for x in (coordinates, entry)
    )
    d_ends: tuple[int | None, ...] = (None, -1, 0) if roles.letter(name) else (-1, None, 0)
    d_ends = (-1, 0, None) if roles.is_mesh(name) else d_ends
    for d_end, sample_end in itertools.product(d_ends, (None, 0, -1)):
        body = list(range(len(theirs)))
        if len(body) <= (d_end is not None) + (sample_end is not None):
            continue
        sample = [] if sample_end is None else [body.pop(sample_end)]
        d = [] if d_end is None else [body.pop(d_end)]
        dimension = math.prod(coordinates.shape[k] for k in d)
        if dimension > MOST_AXES or any(theirs[k] != ours[0] for k in sample):
            continue
        keys = [theirs[k] for k in body]
        for start, stop in itertools.combinations(range(1, len(ours) + 1), 2):
            flat = not by_name and keys == [(math.prod(entry.shape[start:stop]),) * 2]
            if flat or keys == ours[start:stop]:
                span, order = range(start - 1, stop - 1), (*sample, *body, *d)
                yield _Factor(name, coordinates, span, order, bool(sample), dimension)


def _placed(options: Iterator[_Factor], factors: list[_Factor], *skipped: int) -> _Factor | None:
    """The first option on free axes, or else one beside another factor, as y is beside x."""
    listed, taken = list(options), {*skipped, *(k for factor in factors for k in factor.span)}
    free = [option for option in listed if taken.isdisjoint(option.span)]
    beside = [x for factor in factors[::-1] for x in listed if x.span == factor.span]
    return next(iter(free + beside), None)


def _joins(option: _Factor, factors: list[_Factor], gridded: bool) -> bool:
    """Whether a found array adds a coordinate, rather than restating one."""
    letter = roles.letter(option.name)
    restated = any(roles.letter(factor.name) == letter for factor in factors)
    if letter and (restated or (option.dimension > 1 and letter != "x")):
        return False
    for factor in (factor for factor in factors if factor.span == option.span):
        letters = letter, roles.letter(factor.name)
        auxiliary = option.auxiliary and factor.auxiliary and not any(letters)
        if factor.dimension > 1 or not (all(letters) or auxiliary):
            return False
        vector = len(option.span) == 1
        if vector and ("t" in letters or (gridded and option.monotone and factor.monotone)):
            return False
    return True


def _is_credible(factor: _Factor, factors: list[_Factor]) -> bool:
    """A lone x or y that fills a whole sample, and follows no order, is just another field."""
    dimension = sum(other.dimension for other in factors if other.span == factor.span)
    if dimension < len(factor.span):
        return False
    marked = roles.is_mesh(factor.name) or factor.entry.declared or factor.entry.counts is not None
    return marked or dimension > 1 or factor.points.ndim == 2 or factor.monotone


def _check_time(entry: Entry, candidates: Entries) -> None:
    """Refuse a time that two axes could have, unless all vectors of that length are the same."""
    for name, time in candidates.items():
        free = roles.letter(name) == "t" and name not in roles.TIME_FIRST and not entry.dimensions
        if free and len(time.lengths) == 1 and entry.shape[1:].count(time.values.size) > 1:
            alike = [np.ravel(e.values) for e in candidates.values() if e.lengths == time.lengths]
            if len(alike) < 2 or not all(np.array_equal(alike[0], other) for other in alike):
                raise BranchworkError(
                    f"Cannot tell which axis of the outputs, of shape {entry.shape}, belongs to "
                    f"{name!r}. Name the coordinates in the order of the axes, as in --points "
                    f"{name},x (points= in Python), with - for an axis that has none."
                )


def _unflattened(entry: Entry, coordinates: list[Entry]) -> Iterator[Entry]:
    """The samples as they are, and then with their last axis split: into a grid, or components."""
    yield entry
    if len(entry.shape) < 2 or not coordinates or entry.dimensions:
        return
    *others, size = entry.shape[1:]
    grid = [x.values.size for x in coordinates]
    splits = [grid] * (math.prod(grid) == size and len(grid) > 1)
    components = (c for c in range(2, MOST_COMPONENTS + 1) if size % c == 0)
    splits += [[size // c, c] for c in components if size > c * MOST_AXES]
    lengths = {length for x in coordinates for length in x.shape}
    for split in (split for split in splits if split[0] in lengths):
        yield replace(entry, values=lazy.reshaped(entry.values, (*others, *split)), written=())


def _located(entry: Entry, factors: list[_Factor], original: Entry, named: bool) -> Entry:
    """Put the axes in the order of the coordinates, with any components last."""
    shape, values = entry.shape[1:], entry.values
    spans = list(dict.fromkeys(factor.span for factor in factors))
    free = [k for k in range(len(shape)) if not any(k in span for span in spans)]
    listed = len(factors) > len(spans) or any(factor.dimension > 1 for factor in factors)
    movable = bool(named or listed or entry.dimensions)
    most = MOST_COMPONENTS if named or listed else FEW_COMPONENTS
    vector = [k for k in free if k == len(shape) - 1 and shape[k] <= most]
    vector = vector or [k for k in free if movable and shape[k] <= FEW_COMPONENTS][:1]
    defaults = [range(k, k + 1) for k in free if k not in vector]
    spans = spans if named and not defaults else sorted(spans + defaults, key=min)
    parts: list[Any] = []
    names, units = list[str](), list[str]()
    for span in spans:
        own = [factor for factor in factors if factor.span == span]
        parts.append(_side_by_side([factor.points for factor in own]) if own else None)
        names += [roles.short(x.name) * (x.dimension == 1) for x in own for _ in range(x.dimension)]
        units += [x.entry.unit for x in own for _ in range(x.dimension)]
        if not own:
            names.append(entry.dimensions[span[0] + 1] if entry.dimensions else "")
            units.append("")
    split = len(entry.shape) > len(original.shape) and bool(vector)
    last = next((factor for factor in factors if len(shape) - 2 in factor.span), None)
    blocks = split and last is not None and not _interleaved(values, parts[spans.index(last.span)])
    if blocks:
        values = lazy.by_sample(original.values, partial(from_blocks, shape[-1]))
    values = lazy.transposed(values, [0, *(k + 1 for span in (*spans, vector) for k in span)])
    counts = [math.prod(shape[k] for k in span) for span in spans]
    if len(spans) > 1:
        values = lazy.reshaped(values, (*counts, *(shape[k] for k in vector)))
    located = replace(original, values=values, coordinates=_product(parts, counts), blocks=blocks)
    return replace(located, axes=(names, units), sources=tuple(x.name for x in factors))


def _side_by_side(columns: list[Array]) -> Array:
    """Coordinates of the same points, as (count, d) or (n, count, d)."""
    shape = np.broadcast_shapes(*(x.shape[:-1] for x in columns))
    return np.concatenate([np.broadcast_to(x, (*shape, x.shape[-1])) for x in columns], axis=-1)


def _product(parts: list[Any], counts: list[int]) -> Any:
    """The factors as `Dataset` takes them. Where one differs by sample, they are multiplied out."""
    if len(parts) == 1:
        return parts[0]
    own = [x for x in parts if x is not None and x.ndim == 3]
    if not own and any(x is None or x.shape[1] == 1 for x in parts):
        return tuple(x[:, 0] if x is not None and x.shape[1] == 1 else x for x in parts)
    indices = np.indices(counts).reshape(len(counts), -1)
    defaults = (grids.axis(0, 1, count)[:, None] for count in counts)
    factors = zip(parts, defaults, indices, strict=True)
    return _side_by_side([(default if x is None else x)[..., k, :] for x, default, k in factors])


def _interleaved(values: Values, points: Array) -> bool:
    """Whether (n, ..., q, c) values are clearly smoother so than if they were c blocks of q."""
    from scipy.spatial import KDTree

    points = points.reshape(-1, *points.shape[-2:])[0]
    some = np.arange(0, len(points), 1 + len(points) // PROBED**2)
    nearest = KDTree(points).query(points[some], 2)[1][:, 1]
    first = np.nan_to_num(np.asarray(lazy.view(values, slice(8)))) * 1.0
    blocks = from_blocks(first.shape[-1], first.reshape(*first.shape[:-2], -1))
    mixed, apart = (np.abs(x[..., some, :] - x[..., nearest, :]).mean() for x in (first, blocks))
    return bool(CLEARLY * mixed < apart)


def _all_alike(values: Values) -> bool:
    """Whether all samples are the same. A mesh stored for each may be larger than memory."""
    first, size = np.asarray(values[0]), lazy.batch_size(values[0].size)
    return all((values[k : k + size] == first).all() for k in range(0, len(values), size))
