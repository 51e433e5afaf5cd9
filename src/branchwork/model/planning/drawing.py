"""Random inputs like those that a model was fitted to, or admissible ones for a built model.

A fitted model keeps the inputs of some runs. Their parameters and each field's leading principal
scores are drawn from a `Copula`. A field is then a random combination Σ wᵢ uᵢ of the runs' fields,
with weights that give those scores and parameters. So it keeps the runs' covariance and whatever
linear conditions they all meet. A draw that the guards would flag is drawn again.
"""

import math
import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from branchwork.errors import BranchworkError
from branchwork.model.inputs import guards
from branchwork.model.inputs.embedding import nearest_rows
from branchwork.model.inputs.experience import FEW_SETTINGS, LEADING
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.inputs.statistics import MOST_PARAMETERS, kept_count
from branchwork.model.parts import ModelParts
from branchwork.model.planning.copula import Copula
from branchwork.numerics.arrays import Array, slices
from branchwork.numerics.principal import principal_axes

MOST_VALUES = 2**29  # in all the draws, which is 4 GiB
AT_ONCE = 2**21  # values of the draws, or of their weights
# Each attempt keeps this share of a draw's distance from the nearest run. The last always counts.
ATTEMPTS = 1, 1, 1, 1, 0.7, 0.5, 0.5, 0.3, 0.3, 0.1
MOST_PHASES = 8  # A field with no more values in any run consists of phases.


def draw(model: ModelParts, count: int, seed: int) -> Any:
    """Return `count` inputs in the form that `predict` takes."""
    check_whole("n", count, 1, MOST_VALUES // max(model.m, 1))
    check_whole("seed", seed, 0, math.inf)
    check_steady(model)
    if model.meshing and model.meshing.own and (model.meshing.fields or not model.inputs):
        raise BranchworkError(
            "The model's runs had meshes of their own, and it cannot make up a mesh or the fields "
            "on one. Make the candidates as you made the runs, and give them with their meshes."
        )
    random = np.random.default_rng(seed)
    if all(spec.statistics for spec in model.inputs.values()):
        drawn = _like_the_runs(model, count, random)
    else:
        drawn = _admissible(model, count, random)
    given = {}
    for name, spec in model.inputs.items():
        values = drawn[name] if spec.masked is None else np.where(spec.masked, np.nan, drawn[name])
        given[name] = model.legend.given_input(name, values)
    return given if len(given) > 1 else given.popitem()[1]


def check_whole(name: str, value: Any, least: int, most: float) -> None:
    """Refuse an argument that is not a whole number from `least` to `most`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= value <= most:
        limits = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise BranchworkError(f"Got {name}={value!r}. Give a whole number {limits}.")


def check_steady(model: ModelParts) -> None:
    """Refuse a model of trajectories, whose inputs are frames and not runs."""
    if model.stepping:
        raise BranchworkError(
            "This model steps trajectories, so its inputs are frames and not whole runs. To plan "
            "runs, fit a Dataset from each run's parameters or first frame to a later frame."
        )


@dataclass(frozen=True, eq=False)
class _FieldMixer:
    """Combines the (n, m) `runs` of one field, in the form in which it is most nearly Gaussian."""

    spec: InputSpec
    runs: Array

    @cached_property
    def free(self) -> Array:
        """The readings that differ between the runs."""
        return np.asarray(np.ptp(self.runs, axis=0) > 0)

    @cached_property
    def phases(self) -> bool:
        """Whether each run takes a few values, in regions that move from run to run."""
        most = max(len(np.unique(x)) for x in self.runs)
        regions = len(np.unique(np.cos(np.arange(len(self.runs)) ** 2.0) @ self.runs))
        return self.spec.components == 1 and most <= min(MOST_PHASES, regions / 3)

    @cached_property
    def logarithmic(self) -> bool:
        """Whether the field is positive, and fewer modes hold its logarithm than itself."""
        if self.runs.min() <= 0 or self.phases:
            return False
        sizes = [_principal(x, len(x))[1] for x in (np.log(self.runs), self.runs)]
        logged, plain = (x.sum() / (np.linalg.norm(x) + 1e-300) for x in sizes)
        return bool(logged < plain)

    @cached_property
    def latent(self) -> Array:
        """The form that is combined. Phases are blurred, so that their borders come out smooth."""
        if self.phases and (sensors := self.spec.sensors) is not None:
            places = sensors / (np.ptp(sensors, axis=0) + 1e-300)
            near = KDTree(places).query(places, int(np.clip(len(places) / 25, 3, 81)))[1]
            return np.asarray(sum(self.runs[:, x] for x in near.T))
        return np.log(self.runs) if self.logarithmic else self.runs

    def scores(self) -> Array:
        """Return the runs' (n, k) leading principal scores."""
        return np.asarray(self.latent @ _principal(self.latent, LEADING)[0].T)

    def mixed(self, weights: Array, nearest: Array) -> tuple[Array, Array]:
        """Return the combinations with (count, n) weights, and whether each is within range.

        Phases take the values of the `nearest` run, in the order of the combination's.
        """
        values, free = weights @ self.latent, self.free
        values = np.exp(values) if self.logarithmic else values
        if self.phases:
            ranks = values[:, free].argsort(axis=1).argsort(axis=1)
            values[:, free] = np.sort(self.runs[:, free], axis=1)[nearest[:, None], ranks]
        values[:, ~free] = self.runs[0, ~free]
        possible, (low, high) = np.ones(len(values), bool), (self.runs.min(), self.runs.max())
        for sign, limit in (-1, -low), (1, high):
            # A limit that many runs reach, such as 0, is one at which the field is cut off.
            if np.mean((sign * self.runs).max(axis=1) > limit - 1e-3 * (high - low)) < 1 / 3:
                possible &= (sign * values).max(axis=1) <= limit
        return values.clip(low, high), possible


class _Population:
    """The distribution of a fitted model's inputs, taken together."""

    def __init__(self, model: ModelParts) -> None:
        self.specs, self.categories = model.inputs, model.legend.categories
        runs = {
            k: _runs(x, k in self.categories, seed)
            for seed, (k, x) in enumerate(self.specs.items())
        }
        count = min(map(len, runs.values()))
        self.fields: dict[str, _FieldMixer] = {}
        columns = {}
        for name, values in ((k, x[:count]) for k, x in runs.items()):
            if name in self.categories:
                columns[name] = values.argmax(axis=1)[:, None].astype(float)
            elif values.shape[1] <= MOST_PARAMETERS:
                columns[name] = values
            else:
                self.fields[name] = _FieldMixer(self.specs[name], values)
                columns[name] = self.fields[name].scores()
        self.owners = np.repeat(list(columns), [x.shape[1] for x in columns.values()])
        table = np.hstack(list(columns.values()))
        few = np.array([len(np.unique(x)) <= min(FEW_SETTINGS, count / 2) for x in table.T])
        self.copula = Copula(table, few | np.isin(self.owners, list(self.categories)))

    def sample(
        self, count: int, novelty: float, random: np.random.Generator
    ) -> tuple[dict[str, Array], Array]:
        """Return (count, *shape) readings of each input, and whether each draw is possible."""
        copula, table = self.copula, self.copula.runs
        units = table.std(axis=0) + 1e-300
        values, weights = np.empty((count, len(units))), np.zeros((count, len(table)))
        picked = random.integers(len(table), size=count)
        for rows in copula.clusters:
            own = np.flatnonzero(np.isin(picked, rows))
            normal = random.normal(size=(len(own), len(rows)))
            values[own] = copula.mixed(rows, normal)
            if self.fields:
                plain = (normal - normal.mean(axis=1, keepdims=True)) / len(rows) ** 0.5
                plain += 1 / len(rows)
                inverse = np.linalg.pinv((table[rows] - table[rows].mean(axis=0)) / units, 0.03)
                change = (values[own] - plain @ table[rows]) / units @ inverse
                weights[own[:, None], rows] = plain + change
        if self.fields or novelty < 1:
            picked = nearest_rows((values - table[0]) / units, (table - table[0]) / units, 1)[1][
                :, 0
            ]
            values += (1 - novelty) * (table[picked] - values)
            weights *= novelty
            weights[np.arange(count), picked] += 1 - novelty
        values = copula.snapped(values)
        drawn, possible = {}, copula.possible(values)
        values = values.clip(table.min(axis=0), table.max(axis=0))
        for name, spec in self.specs.items():
            found = values[:, self.owners == name]
            if name in self.categories:
                found = (found == np.arange(spec.shape[-1])).astype(float)
            elif name in self.fields:
                found, inside = self.fields[name].mixed(weights, picked)
                possible &= inside
            drawn[name] = found.reshape(count, *spec.shape)
        return drawn, possible


def _like_the_runs(model: ModelParts, count: int, random: np.random.Generator) -> dict[str, Array]:
    if "population" not in model.cache:
        model.cache["population"] = _Population(model)
    population = model.cache["population"]
    experience = model.experience if model.guarded.keys() == model.inputs.keys() else None
    drawn = {name: np.empty((count, *spec.shape)) for name, spec in model.inputs.items()}
    for part in slices(count, max(model.m, len(population.copula.runs)), AT_ONCE):
        rows = np.arange(*part.indices(count))
        for novelty in ATTEMPTS:
            found, possible = population.sample(len(rows), novelty, random)
            for name, values in found.items():
                drawn[name][rows] = values
            rows = rows[~possible | guards.unfamiliar(model.inputs, found, experience)]
            if not len(rows):
                break
    return drawn


def _runs(spec: InputSpec, category: bool, seed: int) -> Array:
    """Return an input's (n, m) kept runs. For a file of version 1, make some from its moments."""
    known, random = spec.statistics, np.random.default_rng(seed)
    assert known is not None
    if known.samples is not None:
        return known.samples
    count, width = kept_count(len(known.mean)), known.high - known.low
    if category:
        return random.multinomial(1, known.mean / known.mean.sum(), count).astype(float)
    if len(known.mean) == 1 and width:
        # The beta distribution on the range, with the same mean and variance.
        mean = (known.mean[0] - known.low) / width
        total = max(mean * (1 - mean) * (width / known.deviation) ** 2 - 1, 1e-3)
        return known.low + width * random.beta(mean * total, (1 - mean) * total, (count, 1))
    made = spec.examples(2 * count, random)
    order = np.argsort(guards.unfamiliar({"": spec}, {"": made}), kind="stable")
    return made[order[:count]].reshape(count, -1)


def _admissible(model: ModelParts, count: int, random: np.random.Generator) -> dict[str, Array]:
    """Draw a built model's inputs: uniform scalars, and smooth functions within their bounds."""
    drawn, gradient = {}, tuple[str, ...]()
    for name, spec in model.inputs.items():
        if (allowed := spec.admissible) and not spec.shape:
            drawn[name] = random.uniform(allowed.low, allowed.high, count)
        else:
            drawn[name] = spec.examples(count, random)
        gradient = (allowed and allowed.gradient) or gradient
    if gradient:
        # The derivatives of one potential, which shrinks until both are admissible.
        allowed, modes = model.inputs[gradient[0]].admissible, np.fft.fft2(drawn[gradient[0]])
        assert allowed is not None
        level = allowed.mean if allowed.mean is not None else (allowed.low + allowed.high) / 2
        orders = np.meshgrid(*(np.fft.fftfreq(k, 1 / k) for k in allowed.shape), indexing="ij")
        waves = [k / line.length for k, line in zip(orders, allowed.lines, strict=True)]
        modes *= np.hypot(*orders) < min(allowed.shape) / 2
        parts = [np.fft.ifft2(1j * k * modes / (np.hypot(*waves) + 1e-300)).real for k in waves]
        sizes = np.ones((count, 1, 1))
        for _ in range(40):
            drawn |= {name: level + sizes * x for name, x in zip(gradient, parts, strict=True)}
            if not (outside := guards.unfamiliar(model.inputs, drawn)).any():
                break
            sizes[outside] *= 0.7
    return drawn


def _principal(runs: Array, most: int) -> tuple[Array, Array]:
    return principal_axes(runs - runs.mean(axis=0), most, quick=True)
