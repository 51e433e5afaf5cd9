"""The rational branch, which has the shape of the Cole–Hopf formula.

The output at x is a sum of a few weighted means over the nodes y near it,

    Σ_y softmax_y(z(y) + b(y − x)) · (v(y) + c(y − x)),

and of a linear term. z and v are learned filters of the inputs, and the kernels b and c may change
with time. There are only tens of weights, so Gauss–Newton finds them to many digits.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import direct, eager
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.graph import Wire
from branchwork.numerics import gauss_newton
from branchwork.numerics.arrays import Array
from branchwork.train import trunks
from branchwork.train.branches import latent as inner
from branchwork.train.branches.latent import LatentGrid
from branchwork.train.candidate import Effort, Surrogate
from branchwork.train.optimise.loop import COMPILER_OPTIONS
from branchwork.train.prepare.task import Task

MOST_NODES, FEWEST_SOURCES, MOST_TIMES, EXAMPLES, MOST_HEADS = 512, 64, 128, 1536, 2
PER_ENTRY = 4e-8  # nominal seconds to linearise one node of one example's window for one head
PATIENCE = 8  # steps without a real gain
EXACT = 1e-4  # an error that needs no second head
FILTERS: tuple[Callable[[Array], Array], ...] = (
    lambda k: -1j * k / np.maximum(k, 1) ** 2,  # the antiderivative, less the mean's share
    lambda k: 1 + 0 * k,
    lambda k: 1 / (1 + (k / 12) ** 2),
    lambda k: 1j * k / 30 / (1 + (k / 60) ** 2),
)
NEGLIGIBLE = 1e-10  # a weight in a mean


def obstacle(task: Task) -> str | None:
    if reason := inner.why_unsuitable(task):
        return reason
    space = tuple(k for k in range(task.domain.dimension) if k != task.time)
    if len(space) > 1 or task.channels > 1 or any(x.shape[2] > 1 for x in task.inputs):
        return "it needs one scalar output over one space axis, with or without time"
    if not all(x and x.axes == space for x in task.placements):
        return "every input must lie along the outputs' space axis"
    return None


def enter(task: Task, baseline: float) -> "Rational":
    return Rational(task, baseline)


class Rational:
    """Starts with one head. A second is added if the first beats the baseline and is not exact."""

    def __init__(self, task: Task, baseline: float) -> None:
        self.task, self.baseline, self.finished = task, baseline, False
        self.windows = _Windows(task)
        self.weights = _first_weights(len(task.inputs), self.windows.times.shape[1], 1.0)

    def advance(self, allowance: Effort) -> Surrogate:
        with jax.enable_x64(True):
            error, settled = self._improve(allowance)
        surrogate = self._surrogate()
        heads = len(self.weights["exponent"])
        self.finished = settled and (heads == MOST_HEADS or not EXACT < error < self.baseline)
        if settled and not self.finished:
            more = _first_weights(len(self.task.inputs), self.windows.times.shape[1], 0.01)
            self.weights |= {k: np.r_[x, more[k]] for k, x in self.weights.items() if k != "skip"}
        return surrogate

    def _improve(self, allowance: Effort) -> tuple[float, bool]:
        """Iterate. Returns the error on the examples, and whether it has stopped falling."""
        steps = gauss_newton.iterates(self._linearisation(), _packed(self.weights))
        x, cost = next(steps)
        costs, used, settled = [cost], allowance.meter(), True
        each = PER_ENTRY * self._examples[0][:, 0].size * len(self.weights["exponent"])
        for x, cost in steps:  # noqa: B007
            costs.append(cost)
            if len(costs) > PATIENCE and cost > 0.8 * costs[-PATIENCE]:
                break
            if used(len(costs) * each) >= 1:
                settled = False
                break
        self.weights = _unpacked(x, self.weights)
        return float(np.sqrt(cost / EXAMPLES)), settled

    @cached_property
    def _examples(self) -> tuple[Array, Array, Array, Array]:
        """Random outputs: each one's window of features, time terms, value and sample's norm."""
        task, windows = self.task, self.windows
        (features,) = eager.run(windows.features, [x[task.probe] for x in task.inputs])
        outputs = np.moveaxis(windows.grid.outputs, windows.axis + 1, -1)
        outputs = outputs.reshape(len(outputs), len(windows.times), -1)
        sample, time, node = (
            np.random.default_rng(task.seed).integers(outputs.shape, size=(EXAMPLES, 3)).T
        )
        if task.has_gaps:
            known = np.moveaxis(windows.grid.known, windows.axis + 1, -1).reshape(outputs.shape)
            cells = np.argwhere(known >= 0.99 * known.max())
            sample, time, node = np.random.default_rng(task.seed).choice(cells, EXAMPLES).T
        near = features[sample[:, None], :, windows.indices(windows.reach)[node]].transpose(0, 2, 1)
        return (
            near,
            windows.times[time],
            outputs[sample, time, node],
            task.norms[task.probe][sample],
        )

    def _example(self, near: Wire, times: Wire) -> tuple[Wire, Wire]:
        offsets = self.windows.offsets(self.windows.reach)
        return _means(self.weights, near[None], lambda x: x[:, :, None], times[None], offsets)

    def _linearisation(self) -> gauss_newton.Linearisation:
        graph = rec.trace(self._example, *(x.shape[1:] for x in self._examples[:2]))

        def residual(x: Any, example: Any) -> Any:
            near, times, value, norm = example
            found = evaluate(graph, [near, times], _unpacked(x, self.weights))[0]
            return (found.reshape(()) - value) / norm

        def linearise(x: Any, examples: Any) -> Any:
            each = partial(jax.value_and_grad(residual), x)
            return jax.lax.map(each, examples, batch_size=64)

        compiled, examples = (
            jax.jit(linearise, compiler_options=COMPILER_OPTIONS),
            jax.device_put(self._examples),
        )
        return lambda x: compiled(x, examples)

    def _surrogate(self) -> Surrogate:
        """The branch, with its window cut to the nodes that count."""
        windows, weights = self.windows, dict(self.weights)
        near, times, *_ = self._examples
        offsets = windows.offsets(windows.reach)
        graph = rec.trace(self._example, near.shape[1:], times.shape[1:])
        latest = windows.times[-1]
        shares = [direct.values(graph, [x, latest])[1] for x in near[:: EXAMPLES // 48]]
        counted = np.max(shares, axis=0).reshape(-1, len(offsets)).max(axis=0) > NEGLIGIBLE
        farthest = np.abs(offsets[counted]).max(initial=0.05)
        reach = min(windows.reach, int(1.5 * farthest * windows.reach) + 2)

        def branch(*inputs: Wire) -> Wire:
            cut, indices = windows.offsets(reach), windows.indices(reach)
            found, _ = _means(
                weights, windows.features(*inputs), lambda x: x[:, :, indices], windows.times, cut
            )
            found = found.transpose(0, 2, 1) if windows.axis == 0 else found
            return windows.grid.up(found.reshape(found.shape[0], -1, 1))

        trunk = replace(
            trunks.splines(self.task), project=lambda x: windows.grid.up(windows.grid.down(x))
        )
        return Surrogate("rational", branch, trunk)


def _means(
    weights: dict[str, Array],
    features: Wire,
    window: Callable[[Wire], Wire],
    times: Any,
    offsets: Array,
) -> tuple[Wire, Wire]:
    """The outputs (batch, times, nodes), and the weights of their means.

    `features` are (batch, filters, sources), and `window` takes (batch, k, sources) to
    (batch, k, nodes, offsets). `times` are polynomials in time, as (times, terms).
    """
    w = {name: rec.weight(name, x) for name, x in weights.items()}
    local = features[:, features.shape[1] // len(FILTERS) :]
    z = window(rec.einsum("hf,bfs->bhs", w["exponent"], features))
    v = window(rec.einsum("hf,bfs->bhs", w["value"], local))
    shape = rec.einsum("hkr,tr->kht", w["kernels"], times)[..., None]
    variance, drift, bend, gain, slope, curve = (shape[k] for k in range(6))
    distance = offsets - drift
    squares = rec.square(distance)
    b = squares * (bend * squares - 0.5 / rec.sqrt(rec.square(variance) + 1e-16))
    shares = rec.softmax(z[:, :, None] + b[:, :, None])
    c = distance * slope + squares * curve
    means = (shares * (v[:, :, None] * (1 + gain[:, :, None]) + c[:, :, None])).sum().sum(axis=1)
    skip = rec.einsum("fr,tr->ft", w["skip"], times)
    here = window(local)[..., len(offsets) // 2]
    return means + rec.einsum("ft,bfx->btx", skip[1:], here) + skip[0][:, None], shares


def _first_weights(inputs: int, terms: int, value: float) -> dict[str, Array]:
    """One head that blurs the inputs, more as time goes on."""
    local = (len(FILTERS) - 1) * inputs
    kernels = np.zeros((1, 6, terms))
    kernels[0, 0, :2] = [2.5e-3] if terms == 1 else [2e-4, 5e-3]
    kernels[0, 0] /= np.sqrt(value)
    return {
        "exponent": np.zeros((1, local + inputs)),
        "value": value * (np.arange(local) < inputs)[None] / inputs,
        "kernels": kernels,
        "skip": np.zeros((local + 1, terms)),
    }


def _packed(weights: dict[str, Array]) -> Array:
    return np.concatenate([x.ravel() for x in weights.values()])


def _unpacked(x: Any, like: dict[str, Array]) -> dict[str, Any]:
    ends = np.cumsum([w.size for w in like.values()])
    return {
        k: x[end - w.size : end].reshape(w.shape)
        for (k, w), end in zip(like.items(), ends, strict=True)
    }


class _Windows:
    """Source nodes that reach one length of the domain beyond each end, and the inputs on them.

    Beyond a boundary the inputs are mirrored, with a change of sign if the outputs vanish there.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.axis = task, 1 if task.time == 0 else 0
        limits = [
            ([k], MOST_TIMES if k == task.time else MOST_NODES)
            for k in range(task.domain.dimension)
        ]
        self.grid = LatentGrid.of(task, 1e-6, limits).evenly(self.axis)
        self.line = self.grid.lines[self.axis]
        cells = len(self.line.nodes) - (not self.line.periodic)
        self.refinement = -(-FEWEST_SOURCES // cells)
        self.reach = cells * self.refinement
        nodes = np.zeros(1) if task.time is None else self.grid.lines[task.time].nodes
        self.times = np.vander((nodes - nodes[0]) / (np.ptp(nodes) or 1), min(len(nodes), 3), True)
        self.sizes = [np.sqrt(np.mean(x[task.probe] ** 2)) or 1.0 for x in task.inputs]

    def offsets(self, reach: int) -> Array:
        """y − x over a window, in lengths of the domain."""
        return np.arange(-reach, reach + 1) / self.reach

    def indices(self, reach: int) -> Array:
        """The sources in each output node's window."""
        centres = self.reach + self.refinement * np.arange(len(self.line.nodes))
        return centres[:, None] + np.arange(-reach, reach + 1)

    def features(self, *inputs: Wire) -> Wire:
        """Each filter of each input at the sources, as (batch, filters · inputs, sources)."""
        fields = [self.grid.placed(k, x / self.sizes[k]) for k, x in enumerate(inputs)]
        joined = rec.concatenate(fields, axis=1).reshape(inputs[0].shape[0], len(inputs), -1)
        filtered = rec.einsum("bin,fsn->bfis", joined, self._filters)
        return filtered.reshape(joined.shape[0], -1, self._filters.shape[1])

    @cached_property
    def _filters(self) -> Array:
        """From values at the nodes to each filter of their trigonometric interpolant."""
        period = np.eye(len(self.line.nodes))
        if not self.line.periodic:
            period = np.r_[
                period, (-1 if min(self.grid.robin(self.axis)) > 1 else 1) * period[-2:0:-1]
            ]
        spectrum, count = np.fft.rfft(period, axis=0), len(period) * self.refinement
        spectrum[-1] /= 2 if len(period) % 2 == 0 and self.refinement > 1 else 1
        k = 2 * np.pi * self.reach / count * np.arange(len(spectrum))[:, None]
        sources = np.arange(-self.reach, 2 * self.reach + 1)
        filters = [
            np.fft.irfft(spectrum * gain(k), count, axis=0)[sources % count] for gain in FILTERS
        ]
        stacked = np.stack(filters) * self.refinement
        stacked[0] += np.outer(sources / self.reach - 0.5, period.mean(axis=0))
        return stacked
