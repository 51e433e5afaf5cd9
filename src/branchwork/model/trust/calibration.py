"""Giving a fitted model what its guards and error bars need.

The bars are conformal: errors on held-out groups are divided by their typical size, and ranked.
Whatever goes into that size is found without the group itself, as it is for a new one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import nnls

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.model import prediction
from branchwork.model.deeponet import DeepONet
from branchwork.model.inputs.embedding import Embedding
from branchwork.model.inputs.experience import Experience
from branchwork.model.inputs.specs import InputSpec, Specs
from branchwork.model.inputs.statistics import InputStatistics
from branchwork.model.scoring import comparison, metric
from branchwork.model.scoring.evaluation import ErrorSums
from branchwork.model.trust import difficulty
from branchwork.model.trust.conformal import Calibration
from branchwork.model.trust.difficulty import Difficulty
from branchwork.numerics import grouping
from branchwork.numerics.arrays import Array
from branchwork.numerics.principal import principal_axes
from branchwork.runtime.resources import batch_size

FALSE_ALARMS = 0.015  # The guards may call this share of ordinary samples unfamiliar.
MOST_ERRORS, MOST_SAMPLES, MOST_OF_A_GROUP = 2**22, 2000, 32  # held-out values, and samples
FEWEST_KEPT = 40  # groups, which are scored however large their samples
MOST_KEPT, DIMENSIONS = 1024, 32  # inputs that the model keeps to measure distances, and their size
ERROR_MODES = 24  # Inversion takes the errors' correlation from so many modes.
MODE_VALUES = 2**18  # that the model keeps for the errors' modes, and for the linear map
GROUPS_PER_TERM, MOST_TERMS = 5, 16  # of the linear map
LEAST_GAP = 0.95  # of the folds' disagreement with that map, which the final model must show too
POOLED_SCORES = 2**18  # So many random scores make the ranks' sampling noise negligible.
LEVELLING = 0.05  # of the mean square error, added everywhere so that no scale vanishes
# What the weights of the signs of difficulty are before any error is seen, and how far they vary.
EXPECTED_WEIGHTS, WEIGHT_VARIANCE = np.array([0.5, 0.3, 0.2, 0.3]), 0.25
# The signs tell only part of the difficulty, so fitted weights leave the hardest inputs short of
# coverage and the easiest with too much. Weights this much larger even that out.
STRETCH = 1.15
MOVING_SHARES = 0.0, 0.3, 0.6, 0.8, 0.9  # These are tried for `Difficulty.moving`.
FOLDS = 20  # of the groups, for weights that have not seen a group


@dataclass(frozen=True, eq=False)
class HeldOutFold:
    """A model with samples that it did not train on, and a label for each sample's group.

    `unseen` are the rows of the final model's training samples that this one lacked.
    """

    model: DeepONet
    samples: Dataset
    groups: Array
    unseen: Array | tuple[()] = ()


def calibrated(model: DeepONet, training: Dataset, held_out: Dataset | None = None) -> DeepONet:
    """Return the model with its inputs' statistics, and the errors of the held-out samples.

    Those must have taken no part in training the model or in choosing it.
    """
    if held_out is None:
        return cross_calibrated(model, training, [])
    groups = np.arange(len(held_out)) if held_out.groups is None else held_out.groups
    return cross_calibrated(model, training, [HeldOutFold(model, held_out, groups)])


def cross_calibrated(model: DeepONet, training: Dataset, folds: Sequence[HeldOutFold]) -> DeepONet:
    """Return the model with its inputs' statistics, and the errors of models fitted as it was.

    An input that has statistics keeps them. No group is in more than one fold. Each output's own
    errors go into `details["outputs"]`.
    """
    fields = comparison.matched(model.inputs, training.input_fields, "input")
    model = replace(model, inputs=with_statistics(model.inputs, fields), calibration=None)
    sizes = _sizes(model, training)
    if sum(len(np.unique(x.groups)) for x in folds) < 2:
        scale, none = np.zeros((1, len(sizes))), np.empty(0)
        return replace(model, calibration=Calibration(sizes, scale, scale[None][:0], none, none))
    held = _HeldOutErrors(model, training, folds)
    model = replace(model, calibration=_calibration(held, sizes))
    outputs = held.sums.outputs(model)
    details: dict[str, Any] = {"outputs": {name: asdict(x) for name, x in outputs.items()}}
    for name, x in outputs.items():
        rms = f"{x.rms:.1e} {x.unit}".rstrip()
        details[f"error of {name}"] = (
            f"relative {x.relative_l2:.1e}, RMS {rms} (predicting the mean: {x.rms_of_mean:.1e})"
        )
    return replace(model, details=model.details | details)


def with_statistics(specs: Specs, fields: Mapping[str, Field]) -> dict[str, InputSpec]:
    """Return the input specs, each with the statistics of its field unless it has some."""
    share = FALSE_ALARMS / max(sum(bool(spec.shape) for spec in specs.values()), 1)
    return {
        name: x
        if x.statistics
        else replace(x, statistics=InputStatistics.of_field(fields[name], share))
        for name, x in specs.items()
    }


def with_experience(model: DeepONet, data: Dataset, groups: Array | None = None) -> DeepONet:
    """Return the calibrated model with its record of `data`: all the samples that `fit` was given.

    `groups` labels the samples that belong together.
    """
    step = batch_size(max(model.m, 1))
    batches = (comparison.gathered(model, data[k : k + step]) for k in range(0, len(data), step))
    return replace(model, experience=Experience.of(model.guarded, batches, groups))


def _sizes(model: DeepONet, data: Dataset) -> Array:
    """Return the (c,) root mean square of each output channel, from up to about 200 samples."""
    part = next(comparison.batches(data[:: max(1, len(data) // 200)]))
    fields = comparison.matched(model.outputs, part.output_fields, "output").values()
    return np.hstack([metric.typical_sizes(metric.rms(np.atleast_3d(x.flat))) for x in fields])


class _HeldOutErrors:
    """The folds' (n, q, c) `values` and `errors`, and where their inputs lie.

    `final` are the final model's values for the same inputs.
    An error is NaN where the truth is unknown. `mapped` says that the points are the model's.
    On differing meshes, `patterns` has each batch's guess at where its errors lie.
    """

    def __init__(self, model: DeepONet, training: Dataset, folds: Sequence[HeldOutFold]) -> None:
        size = sum(math.prod(x.shape) for x in model.guarded.values())
        most = int(np.clip(MOST_ERRORS // size, FEWEST_KEPT, MOST_KEPT))
        kept = np.unique(np.linspace(0, len(training) - 1, most).astype(int))
        inputs = list(comparison.gathered(model, training[kept]).values())
        self.embedding = Embedding.of(inputs, DIMENSIONS)
        self.trained, self.mapped = self.embedding(inputs), True
        room = int(np.clip(MOST_ERRORS // training.values_per_sample, FEWEST_KEPT, MOST_SAMPLES))
        self.sums = ErrorSums(folds[0].samples.output.scattered_by_sample)
        self.patterns: list[Array] = []
        total, parts = sum(len(x.samples) for x in folds), []
        for fold in folds:
            count = max(room * len(fold.samples) // total, 1)
            rows = np.sort(grouping.dealt(fold.groups, MOST_OF_A_GROUP)[:count])
            seen = self.trained[~np.isin(kept, fold.unseen)]
            tried = replace(fold.model, inputs=model.inputs, support=model.support)
            for found, truth in comparison.compared(tried, fold.samples[rows], extrapolate=True):
                self.sums.add(found.values, truth)
                groups = fold.groups[rows[found.batch.first :][: len(truth)]]
                points = self.embedding(list(found.batch.values.values()))
                distances = difficulty.distance(points, seen)
                final = found
                if len(fold.unseen) and found.points is None:
                    final = prediction.predict(model, found.batch, None, True, as_fitted=True)
                errors = truth - found.values
                parts.append((final.values, found.values, errors, groups, points, distances))
                self.mapped &= found.points is None
                if found.hats and model.branch.graph.free:
                    patterns = found.hats.carried(found.hats.patterns())
                    self.patterns.append(np.where(np.isnan(truth), np.nan, patterns))
        joined = [np.concatenate(x) for x in zip(*parts, strict=True)]
        self.final, self.values, self.errors, groups, self.points, self.distances = joined
        self.groups = grouping.numbered(groups)
        self.counts = np.bincount(self.groups)


def _calibration(held: _HeldOutErrors, sizes: Array) -> Calibration:
    """Fit the typical error of each sample and point, and rank the errors divided by it."""
    errors, groups = held.errors, held.groups
    levels = _levels(errors, sizes)
    linear, gaps = _linear_map(held)
    gap_levels, pattern = difficulty.disagreement(gaps, sizes, len(errors))
    shares = MOVING_SHARES if gaps is not None else MOVING_SHARES[:1]
    variation = np.sqrt(np.nan_to_num(held.values).var(axis=0).mean(axis=0))
    del gaps, held.values, held.final  # Each is as large as all the errors.
    nearby = difficulty.errors_nearby(held.points, held.points, levels, groups)
    signs = difficulty.signs(held.points, held.distances, nearby, gap_levels)
    least = np.quantile(signs, 0.05, axis=0)
    weights, factors = _error_model(np.maximum(signs, least), levels, groups)
    errors /= factors[:, None, None]
    scale, others = _scales(errors, groups, held.mapped, sizes)
    moving = min(shares, key=lambda x: _misfit(errors, difficulty.blended(others, pattern, x)))
    kept = grouping.dealt(groups)[:MOST_KEPT]
    found = Difficulty(
        held.embedding,
        held.trained,
        held.points[kept],
        levels[kept],
        weights,
        least,
        farthest=float(held.distances.max()),
        ceiling=max(np.median(variation / np.sqrt(np.mean(scale**2, axis=0))), factors.max()),
        linear=linear,
        moving=moving,
    )
    scores = np.abs(errors) / difficulty.blended(others, pattern, moving)
    modes = _modes(np.nan_to_num(errors[: len(errors) * held.mapped], copy=False), scale)
    return Calibration(sizes, scale, modes, *_ranked(scores, groups), found)


def _levels(errors: Array, sizes: Array) -> Array:
    """Return the logarithm of each sample's error, with every channel at its own typical error."""
    each = metric.rms(errors) + 1e-15 * sizes
    relative = each / np.nan_to_num(metric.mean_known(each, axis=0), nan=1.0)
    return np.nan_to_num(np.log(metric.mean_known(relative, axis=1)))


def _linear_map(held: _HeldOutErrors) -> tuple[Array, Array | None]:
    """Fit a linear map to the predictions. Return it, and what it misses of groups left out."""
    count, shape = len(held.values), held.values.shape[1:]
    none = np.empty((0, 1, shape[1])), None
    if not held.mapped:
        return none[0], np.concatenate(held.patterns) if held.patterns else None
    most = min(len(held.counts) // GROUPS_PER_TERM, MOST_TERMS, MODE_VALUES // held.values[0].size)
    terms = np.c_[np.ones(count), held.points[:, : min(most, held.points.shape[1] - 1)]]
    # The slight damping keeps the fit defined when one group alone moves along an axis.
    damping = 1e-4 * np.eye(terms.shape[1])[1:] * np.sqrt(count)
    basis, triangle = np.linalg.qr(np.vstack([terms, damping]))
    basis, blocks = basis[:count], grouping.blocks(held.groups)

    def fitted(values: Array) -> tuple[Array, Array]:
        values = np.nan_to_num(values).reshape(count, -1)
        along = basis.T @ values
        values -= basis @ along
        return along, grouping.left_out_residuals(basis, values, blocks).reshape(count, *shape)

    final_gaps = metric.rms(fitted(held.final)[1])
    along, gaps = fitted(held.values)
    # The folds of a nearly linear model differ from the map by their own errors. That would tell
    # on the held-out samples alone, and so make the bars of new ones too narrow.
    if np.median((final_gaps + 1e-300) / (metric.rms(gaps) + 1e-300)) < LEAST_GAP:
        return none
    return np.linalg.solve(triangle, along).reshape(-1, *shape), gaps


def _error_model(signs: Array, levels: Array, groups: Array) -> tuple[Array, Array]:
    """Fit the weights of the signs, and return them with each sample's factor from other groups.

    This is a Bayesian linear regression in which a group counts once. The factors have a mean of 1.
    """
    counts = 1 / np.bincount(groups)[groups]

    def fitted(rows: Array, variance: float) -> Array:
        centre, level = (np.average(x[rows], 0, counts[rows]) for x in (signs, levels))
        root, prior = np.sqrt(counts[rows]), np.sqrt(variance / WEIGHT_VARIANCE + 1e-12)
        matrix = np.vstack([(signs[rows] - centre) * root[:, None], prior * np.eye(len(centre))])
        weights = nnls(matrix, np.r_[(levels[rows] - level) * root, prior * EXPECTED_WEIGHTS])[0]
        return np.r_[level - STRETCH * centre @ weights, STRETCH * weights]

    terms, every = np.c_[np.ones(len(signs)), signs], np.arange(len(signs))
    variance = float(np.var(levels - terms @ fitted(every, float(np.var(levels)))))
    weights, logs = fitted(every, variance), np.empty(len(signs))
    for fold in np.unique(groups % FOLDS):
        out = groups % FOLDS == fold
        logs[out] = terms[out] @ fitted(every[~out], variance)
    shift = np.log(np.mean(np.exp(logs)))
    return np.r_[weights[0] - shift, weights[1:]], np.exp(logs - shift)


def _scales(errors: Array, groups: Array, mapped: bool, sizes: Array) -> tuple[Array, Array]:
    """Return the root mean square error, and for each sample that of the other groups.

    It is found point by point if the points are the model's, and each group counts once.
    """
    squares = errors**2
    means = np.nan_to_num(metric.mean_known(squares, axis=1))[:, None]
    squares = np.where(np.isnan(squares), means, squares) + LEVELLING * means if mapped else means
    by_group = np.empty((groups.max() + 1, *squares.shape[1:]))
    for rows in grouping.blocks(groups):
        by_group[groups[rows[:, 0]]] = squares[rows].mean(axis=1) + (1e-15 * sizes) ** 2
    total = by_group.sum(axis=0)
    others = np.maximum(total - by_group, 1e-15 * total) / (len(by_group) - 1)
    return np.sqrt(total / len(by_group)), np.sqrt(others)[groups]


def _misfit(errors: Array, scales: Array) -> float:
    """Return minus the log-likelihood of Laplace errors in proportion to the scales."""
    logs = np.where(np.isnan(errors), np.nan, np.log(scales))
    scores = metric.mean_known(np.abs(errors) / scales) + 1e-300
    return float(metric.mean_known(logs) + np.log(scores))


def _ranked(scores: Array, groups: Array) -> tuple[Array, Array]:
    """Return the ranked scores of whole samples and of single values, with one for each group."""
    random, worst, drawn = np.random.default_rng(0), [], []
    scores, draws = scores.reshape(len(scores), -1), -(-POOLED_SCORES // (groups.max() + 1))
    for rows in (x for block in grouping.blocks(groups) for x in block):
        own = scores[rows]
        if (known := ~np.isnan(own)).any():
            worst.append(random.choice(np.nanmax(own[known.any(axis=1)], axis=1), draws))
            drawn.append(random.choice(own[known], draws))
    return _mean_ranked(np.array(worst)), _mean_ranked(np.array(drawn))


def _mean_ranked(draws: Array) -> Array:
    """The k-th smallest score of a column, averaged over the columns by its place among all scores.

    A column holds one score of each group, so its scores are exchangeable with a new one, though
    those within a group are not. Averaging places, not values, keeps the mean coverage.
    """
    pooled = np.sort(draws, axis=None)
    return pooled[np.searchsorted(pooled, np.sort(draws, axis=0)).mean(axis=1).round().astype(int)]


def _modes(errors: Array, scale: Array) -> Array:
    """The errors' leading modes, scaled down to the share that they explain in unseen samples."""
    if len(errors) < 2 or scale.size > MODE_VALUES:
        return np.empty((0, *scale.shape))
    scaled = (errors / scale).reshape(-1, scale.size)
    most = min(ERROR_MODES, MODE_VALUES // scale.size)
    modes, sizes = principal_axes(scaled, most, quick=True)
    halves = scaled[::2], scaled[1::2]
    explained = sum(
        np.sum((new @ principal_axes(known, most, quick=True)[0].T) ** 2)
        for known, new in (halves, halves[::-1])
    )
    sizes = sizes * min(explained / (len(scaled) * sizes @ sizes + 1e-300), 1) ** 0.5
    modes = (modes * sizes[:, None]).reshape(len(modes), *scale.shape) * scale
    return modes.astype(np.float32)
