"""Recovering an input from measurements of the output, with its uncertainty."""

import collections
import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from branchwork.errors import BranchworkError, unknown
from branchwork.model import prediction
from branchwork.model.inputs import guards
from branchwork.model.inputs.statistics import InputStatistics
from branchwork.model.inverse.measurements import Measurements, measurements
from branchwork.model.parts import ModelParts
from branchwork.model.tracing import channels, located
from branchwork.numerics import gauss_newton
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress

MOST_STEPS = 200  # Gauss–Newton takes at most so many steps for one noise level.
MOST_ENTRIES = 2**26  # The Jacobian may take 512 MB.
NOISE_ROUNDS = 8  # The noise is estimated again at most so many times.
POOR_FIT = 3.0  # A misfit of more standard deviations gives a warning.
# The share of an error's variance that looks like a change of the input: as a rule, and where the
# best fit leaves less than `VISIBLE` of that variance to be seen.
MIMICKED, UNSEEN, VISIBLE = 0.125, 0.5, 0.05


@dataclass(frozen=True, eq=False)
class Recovery:
    """An input as the measurements show it. With several sets of them, each has a first axis.

    Attributes:
        mean: The most probable readings at `sensors`.
        std: Their standard deviation, from the model linearised there.
        noise: The measurements' standard deviation, as given or as estimated.
        misfit: The root mean square of what is left unexplained, in units of the noise and the
            model's error together. It is about 1 or less if the measurements suit the model.
    """

    mean: Array
    std: Array
    sensors: Array | None
    noise: Any
    misfit: Any


def invert(
    model: ModelParts, name: str, observed: Any, points: Any, known: Any, noise: Any, sensors: Any
) -> Recovery:
    """Minimise ‖(G(u) − observed)/σ‖² + ‖z‖² over u = mean + z · modes, by Gauss–Newton.

    The arguments are those of `DeepONet.invert`.
    """
    if name not in model.inputs:
        raise unknown("input", name, model.inputs)
    if known is not None and (not isinstance(known, Mapping) or name in known):
        raise BranchworkError(f"`known` is a dict of the inputs other than {name!r}, by name.")
    spec, prior = model.inputs[name], _prior(model, name)
    sets, single = measurements(model, observed, points, noise)
    start = {name: prior.mean.reshape(spec.shape)}
    batch = prediction.gather(model, {**(known or {}), **start}, sensors)
    others = {k: x for k, x in model.inputs.items() if k != name}
    guards.refuse(others, batch.values)
    guards.warn(others, batch.values)
    if len(batch) not in (1, len(sets)):
        raise BranchworkError(
            f"Got known inputs for {len(batch)} samples and measurements for {len(sets)}. Give "
            "one set of known inputs, or one for each set of measurements."
        )
    found = []
    for k, measured in enumerate(sets):
        progress.report("Inverting", k / len(sets))
        inputs = {key: batch.values[key][k % len(batch)] for key in others}
        found.append(_recover(model, name, prior, inputs, measured))
    mean, std, levels, misfit = map(np.array, zip(*found, strict=True))
    mean, std = (x.reshape(len(sets), *spec.shape) for x in (mean, std))
    _check(model, name, mean, misfit)
    if single:
        return Recovery(mean[0], std[0], spec.sensors, float(levels[0]), float(misfit[0]))
    return Recovery(mean, std, spec.sensors, levels, misfit)


def _prior(model: ModelParts, name: str) -> InputStatistics:
    """Return the training inputs' statistics or, for a built model, those of admissible inputs."""
    spec = model.inputs[name]
    if spec.statistics:
        return spec.statistics
    if spec.admissible is None:
        raise BranchworkError(f"The model holds no statistics of {name!r}. Fit it again.")
    samples = spec.examples(512).reshape(512, -1)
    return InputStatistics.unlimited(samples, np.c_[samples.min(axis=1), samples.max(axis=1)], 0)


def _recover(
    model: ModelParts,
    name: str,
    prior: InputStatistics,
    known: dict[str, Array],
    measured: Measurements,
) -> tuple[Array, Array, float, float]:
    """Return one input's mean and deviation, the noise and the misfit.

    The unknowns are standard normal weights: of the input's modes, then of the model error's.
    """
    kept = prior.variances > 1e-12 * prior.variances.max(initial=0)
    basis = np.sqrt(prior.variances[kept])[:, None] * prior.modes[kept]
    count, total = len(basis), len(basis) + len(measured.modes)
    if not count:
        raise BranchworkError(f"{name!r} never varied in training, so it cannot be recovered.")
    if total * len(measured.values) > MOST_ENTRIES:
        raise BranchworkError(
            f"Got {len(measured.values):,} measurements, and the limit for this input is "
            f"{MOST_ENTRIES // total:,}. Thin or average them."
        )
    forward = _forward(model, name, len(measured.values) < count)
    where = located(model, measured.points), measured.picks

    def unweighted(z: Array) -> tuple[Array, Array]:
        with jax.enable_x64(True):
            slopes, values = forward(z[:count], prior.mean, basis, known, *where)
        misses = np.asarray(values) + z[count:] @ measured.modes - measured.values
        return misses, np.c_[slopes, measured.modes.T]

    def linearise(z: Array) -> tuple[Array, Array]:
        misses, slopes = unweighted(z)
        scale = measured.deviation
        return np.r_[misses / scale, z], np.r_[slopes / scale[:, None], np.eye(total)]

    z = np.zeros(total)
    for _ in range(NOISE_ROUNDS):
        steps = itertools.islice(gauss_newton.iterates(linearise, z, 1e-3, 1e-7), MOST_STEPS)
        z = collections.deque(steps, 1)[0][0]
        misses, slopes = unweighted(z)
        if measured.level is None:
            break
        level = _likeliest_noise(measured, slopes @ z - misses, slopes)
        if 0.8 < level / measured.level < 1.25:
            break
        measured = replace(measured, level=level)
    root = np.asarray(np.linalg.qr(linearise(z)[1], mode="r"))
    factors = np.linalg.solve(root.T, np.r_[basis, np.zeros((total - count, basis.shape[1]))])
    mean, variance = prior.mean + z[:count] @ basis, (factors**2).sum(axis=0)
    if not (model.calibration and len(model.calibration.modes)):
        hidden = _mimicked(measured, slopes[:, :count], misses - z[count:] @ measured.modes)
        variance += hidden * ((basis**2).sum(axis=0) - variance)
    return (
        mean.clip(min=0) if prior.low >= 0 else mean,
        np.sqrt(variance + prior.rest),
        math.sqrt(np.mean(measured.noise**2)),
        math.sqrt(np.mean((misses / measured.deviation) ** 2)),
    )


def _mimicked(measured: Measurements, slopes: Array, misses: Array) -> float:
    """Return the share of the prior's variance that the model's error hides from any measurements.

    A surrogate errs much as if its input were slightly wrong, and that part of its error does not
    average out over the points. Measured modes of the error hold it, and guessed ones do not.
    If the `misses` show no error beside the noise, it may well all be of that kind.
    """
    errors = measured.error**2 + np.sum(measured.modes**2, axis=0)
    seen = np.mean((misses**2 - measured.noise**2) / errors)
    share = MIMICKED if seen > VISIBLE else UNSEEN
    return share / max(float(np.mean(np.sum(slopes**2, axis=1) / errors)), share)


def _forward(model: ModelParts, name: str, backwards: bool) -> Callable[..., Any]:
    """The compiled Jacobian and values of the measured outputs, in the weights of the modes."""

    def measure(z: Any, mean: Any, basis: Any, known: Any, points: Any, picks: Any) -> Any:
        values = channels(model, known | {name: mean + z @ basis}, points)
        return (jnp.ravel(values)[picks],) * 2

    differentiate = jax.jacrev if backwards else jax.jacfwd
    compiled = jax.jit(differentiate(measure, has_aux=True))
    return model.cache.setdefault(("inversion", name, backwards), compiled)


def _likeliest_noise(measured: Measurements, signal: Array, slopes: Array) -> float:
    """The noise level under which the linearised model makes the measurements most probable."""

    def surprise(level: float) -> float:
        scale = replace(measured, level=level).deviation
        left, singular, _ = np.linalg.svd(slopes / scale[:, None], full_matrices=False)
        along = left.T @ (signal / scale)
        misfit = np.sum((signal / scale - left @ along) ** 2) + along**2 @ (1 / (1 + singular**2))
        return float(misfit + np.log1p(singular**2).sum() + 2 * np.log(scale).sum())

    # Of the levels that the measurements cannot tell apart, the largest is the safe one.
    levels = np.logspace(0, -6, 37)
    surprises = np.array(list(map(surprise, levels)))
    return float(levels[np.argmax(surprises <= surprises.min() + 1)])


def _check(model: ModelParts, name: str, mean: Array, misfit: Array) -> None:
    """Refuse a recovered input far out of range, and warn of a poor fit or an unfamiliar one."""
    spec = {name: replace(model.inputs[name], admissible=None)}
    try:
        guards.refuse(spec, {name: mean})
    except BranchworkError:
        raise BranchworkError(
            f"The measurements call for an input {name!r} far outside its training range. Check "
            "their units, and the known inputs."
        ) from None
    if misfit.max() > POOR_FIT:
        message = (
            f"The measurements of sample {np.argmax(misfit)} miss the best fit by "
            f"{misfit.max():.3g} times their noise, so `std` is too small. Check `noise`, the "
            "units and the known inputs."
        )
        warnings.warn(message, guards.UnfamiliarInput, stacklevel=4)
    elif guards.unfamiliar(spec, {name: mean}).any():
        message = f"The recovered {name!r} is unlike the training inputs. Trust it less."
        warnings.warn(message, guards.UnfamiliarInput, stacklevel=4)
