"""What a fitted model remembers of its training inputs, taken together.

An input of a few numbers is a set of parameters. Each may be within its range while their
combination is new, or lie between the only settings that were tried. A field may be no rougher
than the training fields in all, and yet vary where they hardly did. An optimiser finds such fields,
because the model's response to them is least known.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from branchwork.model.inputs.embedding import nearest_rows, squared_distances
from branchwork.model.inputs.specs import InputSpec, Readings, Specs
from branchwork.model.inputs.statistics import MOST_PARAMETERS, NOISE, InputStatistics
from branchwork.model.meshes.meshing import SHAPE
from branchwork.numerics.arrays import Array, require

MOST_TRIED = 1000  # The file keeps at most so many combinations.
DECADES = 1.5  # A positive parameter that spans more may be judged by its logarithm.
THINNEST = 0.02  # Whitening assumes this much deviation, so that rounding never leaves a line.
NEAR = 0.3  # Within so many standard deviations of a tried combination, none is new.
FEW_SETTINGS = 7  # Between up to so many repeated settings of a parameter, nothing is known.
WIDE_GAP = 0.15  # Nor is it in a gap wider than this share of the range.
TAIL, TAIL_GAP = 8, 0.5  # Among so many outermost values, chance leaves gaps up to this share.
AT_SETTING = 0.02  # This share of a gap, at each end, still counts as the setting.
LEADING = 3  # So many scores of each field take part in the ties between inputs.
TIED = 0.03  # A tie leaves less than this share of the variance.
COARSE_MODES = 32  # A field's fine detail lies beyond a third as many modes as runs, or this many.
FINE_MARGIN = 1.5  # Fine detail is new from this many times the most that a held-out run had.
SAME_DIGITS, SAME_PLACE = 3e-6, 1e-4  # Rounding, relative to a reading and to an input's deviation.


@dataclass(frozen=True, eq=False)
class Combinations:
    """The tried values of k parameters, of which those marked in `logs` are taken as logarithms.

    Attributes:
        tried: (count, k) combinations, less `centre` and times `whitening`.
        radius: The distance from all of those beyond which a combination is new.
        gaps: Rows (parameter, low, high), for each wide interval in which no value was tried.
    """

    logs: Array
    centre: Array
    whitening: Array
    tried: Array
    radius: float
    gaps: Array

    def __post_init__(self) -> None:
        (k,) = self.logs.shape
        shapes = self.centre.shape, self.whitening.shape, self.tried.shape[1:], self.gaps.shape[1:]
        require(shapes == ((k,), (k, k), (k,), (3,)), "the tried combinations")

    @classmethod
    def of(cls, values: Array, groups: Array | None) -> Self:
        """Record (n, k) parameters. The radius follows from distances between unrelated samples."""
        logs = np.array([_logarithmic(x) for x in values.T])
        gaps = [(k, *gap) for k, x in enumerate(values.T) for gap in _gaps(x, logs[k])]
        rows = np.unique(values, axis=0, return_index=True)[1]
        rows = np.random.default_rng(0).permutation(rows)[:MOST_TRIED]
        values, count = _logged(values[rows], logs), len(rows)
        centre, whitening = values.mean(axis=0), _whitening(values)
        tried = (values - centre) @ whitening
        # Samples that share a rare value are frames of one run, or a sweep of the other parameters.
        related = np.eye(count, dtype=bool)
        for column in [*values.T, *([] if groups is None else [groups[rows]])]:
            same = column[:, None] == column
            related |= same & (same.sum(axis=1) <= count / 4)
        nearest = np.sqrt(np.where(related, np.inf, squared_distances(tried, tried)).min(axis=1))
        # Few samples show less of the tail, and lie closer after their own whitening.
        margin = (1.5 + 5 / count) * count / max(count - len(logs), 1)
        radius = max(NEAR, margin * float(np.quantile(nearest, 0.98, method="higher")))
        return cls(logs, centre, whitening, tried, radius, np.reshape(gaps, (-1, 3)))

    def new(self, values: Array) -> Array:
        """Return for (n, k) parameters whether each row is far from every tried combination."""
        places = (_logged(values, self.logs) - self.centre) @ self.whitening
        return nearest_rows(places, self.tried, 1)[0][:, 0] > self.radius**2


@dataclass(frozen=True, eq=False)
class Experience:
    """The training inputs, taken together.

    Attributes:
        fingerprints: A few numbers for each sample, by which it is known again.
        combinations: Those of the parameters, if there are any.
        ties: Columns t for which |(features, 1) · t| < 1 held with room to spare in training. The
            features are the parameters and each field's leading scores.
        detail: A row (modes, limit) for each field. Its fine detail is the root mean square of
            what so many leading modes leave out, and is new above the limit. 0 modes mean no test.
    """

    fingerprints: Array
    combinations: Combinations | None = None
    ties: Array | None = None
    detail: Array | None = None

    @classmethod
    def of(cls, specs: Specs, batches: Iterable[Readings], groups: Array | None) -> Self:
        """Record all the samples of a fit, for inputs that have their statistics."""
        # Where meshes differ, a field is read at the nearest nodes, so its detail is the mesh's.
        fields = {} if SHAPE in specs else _fields(specs)
        parts = [
            (
                _fingerprints(specs, batch),
                *_features(specs, batch),
                *(_coordinates(x, batch[name], _fine_modes(x)) for name, x in fields.items()),
            )
            for batch in batches
        ]
        prints, *blocks = map(np.vstack, zip(*parts, strict=True))
        end = len(blocks) - len(fields)
        blocks, spectra = blocks[:end], blocks[end:]
        combinations = Combinations.of(blocks[0], groups) if blocks[0].size else None
        detail = [_detail(*pair, groups) for pair in zip(fields.values(), spectra, strict=True)]
        return cls(prints, combinations, _ties(blocks), np.array(detail) if detail else None)

    def recognises(self, specs: Specs, batch: Readings) -> Array:
        """Return for each sample whether it is, but for rounding, a training sample."""
        new = _fingerprints(specs, batch)
        found = np.zeros(len(new), bool)
        known = self.fingerprints[np.argsort(self.fingerprints.sum(axis=1))]
        window = new.sum(axis=1) + np.array([[-1], [1]]) * new.shape[1]
        starts, ends = np.searchsorted(known.sum(axis=1), window)
        for k in np.flatnonzero(ends > starts):
            found[k] = (np.abs(known[starts[k] : ends[k]] - new[k]) <= 1).all(axis=1).any()
        return found

    def signs(self, specs: Specs, batch: Readings) -> dict[str, Array]:
        """Return each joint sign of novelty in words, with flags for the samples that show it."""
        signs = dict[str, Array]()
        if self.detail is not None:
            for (name, known), (modes, limit) in zip(
                _fields(specs).items(), self.detail, strict=False
            ):
                if modes:
                    fine = _coordinates(known, batch[name], int(modes))[:, -1]
                    signs[f"{name!r} has fine detail that they lacked"] = fine > limit
        if self.combinations is None and self.ties is None:
            return signs
        blocks = _features(specs, batch)
        if tried := self.combinations:
            names = [
                k for k, x in specs.items() if _is_parameters(x) for _ in range(math.prod(x.shape))
            ]
            for k, low, high in tried.gaps:
                values = blocks[0][:, int(k)]
                sign = f"{names[int(k)]!r} lies between tried settings"
                signs[sign] = signs.get(sign, False) | ((low < values) & (values < high))
            if len(names) > 1:
                listed = ", ".join(map(repr, dict.fromkeys(names)))
                signs[f"no such combination of {listed} was tried"] = tried.new(blocks[0])
        if self.ties is not None:
            broken = np.abs(np.hstack(blocks) @ self.ties[:-1] + self.ties[-1]) > 1
            signs["they always varied together, and here do not"] = broken.any(axis=1)
        return signs


def _statistics(spec: InputSpec) -> InputStatistics:
    assert spec.statistics is not None
    return spec.statistics


def _is_parameters(spec: InputSpec) -> bool:
    return math.prod(spec.shape) <= MOST_PARAMETERS


def _fields(specs: Specs) -> dict[str, InputStatistics]:
    return {name: _statistics(spec) for name, spec in specs.items() if not _is_parameters(spec)}


def _features(specs: Specs, batch: Readings) -> list[Array]:
    """All the parameters as one (n, k) block, and then the leading scores of each field."""
    flat = {k: batch[k].reshape(-1, math.prod(spec.shape)) for k, spec in specs.items()}
    none = next(iter(flat.values()))[:, :0]
    fields = _fields(specs)
    return [
        np.hstack([none, *(x for name, x in flat.items() if name not in fields)]),
        *((flat[name] - x.mean) @ x.modes[:LEADING].T for name, x in fields.items()),
    ]


def _fine_modes(known: InputStatistics) -> int:
    """Return how many modes `_detail` needs: none if the field's own tests reach far enough."""
    return len(known.modes) if known.tested < min(COARSE_MODES, len(known.modes)) else 0


def _coordinates(known: InputStatistics, readings: Array, modes: int) -> Array:
    """Return (n, modes + 1): the scores on the leading modes, and the length of what is left.

    All are divided by the root of the number of readings, so a length is a root mean square.
    """
    away = readings.reshape(-1, len(known.mean)) - known.mean
    scores = away @ known.modes[:modes].T
    rest = np.einsum("nm,nm->n", away, away) - np.sum(scores**2, axis=1)
    return np.c_[scores, np.sqrt(rest.clip(min=0))] / math.sqrt(len(known.mean))


def _detail(known: InputStatistics, coordinates: Array, groups: Array | None) -> tuple[int, float]:
    """Return a field's number of coarse modes, and the limit on what lies beyond them.

    Half of the runs give the modes, and the other half show how much those leave out.
    """
    rows = np.unique(np.float32(coordinates[:, :1]), axis=0, return_index=True)[1]
    runs = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
    modes = min((int(runs.max()) + 1) // 3, COARSE_MODES, coordinates.shape[1] - 1)
    if modes <= known.tested:
        return 0, 0.0
    most = 0.0
    for half in runs % 2 == 0, runs % 2 == 1:
        seen, new = coordinates[rows[half], :-1], coordinates[rows[~half]]
        away = new[:, :-1] - seen.mean(axis=0)
        axes = np.linalg.svd(seen - seen.mean(axis=0), full_matrices=False)[2][:modes]
        left = np.linalg.norm(np.c_[away - away @ axes.T @ axes, new[:, -1]], axis=1)
        most = max(most, left.max())
    return modes, max(FINE_MARGIN * most, NOISE * known.deviation)


def _fingerprints(specs: Specs, batch: Readings) -> Array:
    """Two weighted sums of each input, scaled so that rounding moves them by less than 1.

    The sum of the readings tells samples apart however large their common offset is. That of some
    logarithms does so however small they are.
    """
    sums = []
    for name, spec in specs.items():
        known, values = _statistics(spec), batch[name].reshape(-1, math.prod(spec.shape))
        weights = np.cos(np.arange(values.shape[1]) ** 2.0)
        plain = (values - known.mean) @ weights / np.linalg.norm(weights)
        some = np.abs(values[:, :: -(-len(weights) // 64)])
        floor = 1e-300 + (0 if _is_parameters(spec) else 1e-6 * some.max(axis=1, keepdims=True))
        weights = weights[: some.shape[1]]
        logs = np.log(some + floor) @ weights / np.linalg.norm(weights)
        sums += [plain / (SAME_PLACE * known.deviation or 1), logs / SAME_DIGITS]
    return np.stack(sums, axis=1)


def _logarithmic(values: Array) -> bool:
    """Whether positive values span decades, and their logarithms are the more evenly spread."""
    low, middle, high = np.quantile(np.unique(values), [0, 0.5, 1])
    if low <= 0 or high <= 10**DECADES * low:
        return False
    plain, logged = (middle - low) / (high - low), np.log(middle / low) / np.log(high / low)
    return bool(abs(logged - 0.5) < abs(plain - 0.5))


def _gaps(values: Array, log: bool) -> list[tuple[float, float]]:
    """The intervals between a few repeated settings, or wider than chance would leave empty."""
    settings = np.unique(values)
    places = np.log(settings) if log else settings
    widths = np.diff(places)
    few = len(settings) <= min(FEW_SETTINGS, len(values) / 2)
    below = np.searchsorted(np.sort(values), settings[1:])
    share = np.where(np.minimum(below, len(values) - below) <= TAIL, TAIL_GAP, WIDE_GAP)
    wide = few | (widths > np.ptp(places) * np.maximum(share, 8 / len(settings)))
    ends = np.c_[places[:-1] + AT_SETTING * widths, places[1:] - AT_SETTING * widths][wide]
    return [(low, high) for low, high in (np.exp(ends) if log else ends)]


def _ties(blocks: list[Array]) -> Array | None:
    """The linear relations between blocks of features, by canonical correlation."""
    features = np.hstack(blocks)
    starts = np.cumsum([0, *(x.shape[1] for x in blocks)])
    whitening, judged = np.zeros((features.shape[1],) * 2), 0
    for start, end, block in zip(starts, starts[1:], blocks, strict=False):
        # With few distinct values, a block would be tied to the others by chance.
        if block.size and len(np.unique(block, axis=0)) >= 4 * features.shape[1]:
            whitening[start:end, start:end], judged = _whitening(block), judged + 1
    if judged < 2:
        return None
    centre = features.mean(axis=0)
    places = (features - centre) @ whitening
    variances, directions = np.linalg.eigh(places.T @ places / len(places))
    tied = directions[:, variances < TIED]
    ties = whitening @ tied / (2 * np.abs(places @ tied).max(axis=0) + NEAR)
    return np.r_[ties, -centre[None] @ ties] if ties.any() else None


def _whitening(values: Array) -> Array:
    """The matrix that gives (n, k) centred values unit covariance. Constant columns are dropped."""
    deviations = values.std(axis=0)
    varies = deviations > 1e-12 * np.abs(values).max(axis=0)
    units = varies / np.where(varies, deviations, 1)
    scaled = (values - values.mean(axis=0)) * units
    variances, directions = np.linalg.eigh(scaled.T @ scaled / len(values))
    return np.asarray(units[:, None] * directions / np.sqrt(variances.clip(min=THINNEST**2)))


def _logged(values: Array, logs: Array) -> Array:
    return np.where(logs, np.log(values.clip(min=1e-300)), values)
