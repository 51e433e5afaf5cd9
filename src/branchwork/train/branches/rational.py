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
from jax.flatten_util import ravel_pytree

from branchwork.circuits import direct
from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.graph import Wire
from branchwork.numerics import gauss_newton
from branchwork.numerics.arrays import Array
from branchwork.train import trunks
from branchwork.train.branches.latent import LatentGrid, why_unsuitable
from branchwork.train.candidate import Branch, Brief, Effort, Surrogate
from branchwork.train.optimise.loop import COMPILER_OPTIONS
from branchwork.train.prepare.task import Task

MOST_NODES, MOST_TIMES = 512, 128  # of the latent grid; a prediction costs times · nodes²
TOLERANCE = 1e-6  # of the latent grid, which is tight since the branch may be exact
FEWEST_SOURCES = 64  # A coarser grid is refined to this many, so that the sums are integrals.
EXAMPLES = 1536  # output values that are fitted: some tens for each weight
MOST_HEADS = 2  # weighted means; Cole–Hopf needs one, and a second takes up part of what it misses
PER_ENTRY = 4e-8  # nominal seconds to linearise one node of one example's window for one head
PATIENCE, GAIN = 8, 0.8  # The fit has settled if that many steps leave this share of the cost.
EXACT = 1e-4  # an error that needs no second head
# The gains at wavenumber k, for a domain of length 1. The first two make Cole–Hopf exact. The
# others are a blur and a slope, damped on short waves to a size of about 1.
FILTERS: tuple[Callable[[Array], Array], ...] = (
    lambda k: -1j * k / np.maximum(k, 1) ** 2,  # the antiderivative, less the mean's share
    lambda k: 1 + 0 * k,
    lambda k: 1 / (1 + (k / 12) ** 2),
    lambda k: 1j * k / 30 / (1 + (k / 60) ** 2),
)
NEGLIGIBLE = 1e-10  # Sources whose share of a mean stays below this are cut from its window.


class RationalBranch(Branch):
    """The rational branch, for one scalar output and inputs along one space axis."""

    name, scalable = "rational", False

    def why_unsuitable(self, task: Task) -> str | None:
        """Return why the data does not have the form of a scalar flow in 1D, or else None."""
        if reason := why_unsuitable(task):
            return reason
        space = tuple(k for k in range(task.domain.dimension) if k != task.time)
        if len(space) > 1 or task.channels > 1 or any(x.shape[2] > 1 for x in task.inputs):
            return "it needs one scalar output over one space axis, with or without time"
        if not all(x and x.axes == space for x in task.placements):
            return "every input must lie along the outputs' space axis"
        return None

    def start(self, task: Task, brief: Brief) -> "RationalFit":
        """Return the candidate, with one head that blurs the inputs."""
        return RationalFit(task, brief.baseline)


BRANCH = RationalBranch()


class RationalFit:
    """The branch's Gauss–Newton fit. A head is added if one beats the baseline but is not exact."""

    def __init__(self, task: Task, baseline: float) -> None:
        self.task, self.baseline, self.finished = task, baseline, False
        self.windows = _Windows(task)
        self.weights = _first_weights(len(task.inputs), self.windows.times.shape[1], 1.0)

    def advance(self, effort: Effort) -> Surrogate:
        """Iterate until the error settles or the effort is spent, and return the result."""
        with jax.enable_x64(True):
            error, settled = self._improve(effort)
        surrogate = self._surrogate()
        heads = len(self.weights["exponent"])
        self.finished = settled and (heads == MOST_HEADS or not EXACT < error < self.baseline)
        if settled and not self.finished:
            more = _first_weights(len(self.task.inputs), self.windows.times.shape[1], 0.01)
            self.weights |= {k: np.r_[x, more[k]] for k, x in self.weights.items() if k != "skip"}
        return surrogate

    def _improve(self, effort: Effort) -> tuple[float, bool]:
        """Iterate. Returns the error on the examples, and whether it has stopped falling."""
        start, unpacked = ravel_pytree(self.weights)
        steps = gauss_newton.iterates(self._linearisation(unpacked), np.asarray(start))
        x, cost = next(steps)
        costs, used, settled = [cost], effort.meter(), True
        each = PER_ENTRY * self._examples[0][:, 0].size * len(self.weights["exponent"])
        for x, cost in steps:  # noqa: B007
            costs.append(cost)
            if len(costs) > PATIENCE and cost > GAIN * costs[-PATIENCE]:
                break
            if used(len(costs) * each) >= 1:
                settled = False
                break
        self.weights = jax.tree.map(np.asarray, unpacked(jax.numpy.asarray(x)))
        return float(np.sqrt(cost / EXAMPLES)), settled

    @cached_property
    def _examples(self) -> tuple[Array, Array, Array, Array]:
        """Random outputs: each one's window of features, time terms, value and sample's norm."""
        task, windows = self.task, self.windows
        (features,) = eager.run(windows.features, [x[task.probe] for x in task.inputs])
        outputs = np.moveaxis(windows.grid.outputs, windows.axis + 1, -1)
        outputs = outputs.reshape(len(outputs), len(windows.times), -1)
        random = np.random.default_rng(task.seed)
        sample, time, node = random.integers(outputs.shape, size=(EXAMPLES, 3)).T
        if task.has_gaps:
            known = np.moveaxis(windows.grid.known, windows.axis + 1, -1).reshape(outputs.shape)
            cells = np.argwhere(known >= 0.99 * known.max())
            sample, time, node = random.choice(cells, EXAMPLES).T
        near = features[sample[:, None], :, windows.indices(windows.reach)[node]].transpose(0, 2, 1)
        norms = task.norms[task.probe]
        return near, windows.times[time], outputs[sample, time, node], norms[sample]

    def _example(self, near: Wire, times: Wire) -> tuple[Wire, Wire]:
        offsets = self.windows.offsets(self.windows.reach)
        return _means(self.weights, near[None], lambda x: x[:, :, None], times[None], offsets)

    def _linearisation(self, unpacked: Callable[[Any], Any]) -> gauss_newton.Linearisation:
        graph = rec.trace(self._example, *(x.shape[1:] for x in self._examples[:2]))

        def residual(x: Any, example: Any) -> Any:
            near, times, value, norm = example
            found = evaluate(graph, [near, times], unpacked(x))[0]
            return (found.reshape(()) - value) / norm

        def linearise(x: Any, examples: Any) -> Any:
            each = partial(jax.value_and_grad(residual), x)
            return jax.lax.map(each, examples, batch_size=64)

        compiled = jax.jit(linearise, compiler_options=COMPILER_OPTIONS)
        return partial(compiled, examples=jax.device_put(self._examples))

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


class _Windows:
    """Source nodes that reach one length of the domain beyond each end, and the inputs on them.

    Beyond a boundary the inputs are mirrored, with a change of sign if the outputs vanish there.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.axis = task, 1 if task.time == 0 else 0
        axes = range(task.domain.dimension)
        limits = [([k], MOST_TIMES if k == task.time else MOST_NODES) for k in axes]
        self.grid = LatentGrid.of(task, TOLERANCE, limits).evenly(self.axis)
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
            sign = -1 if min(self.grid.domain.robin[self.axis]) > 1 else 1
            period = np.r_[period, sign * period[-2:0:-1]]
        spectrum, count = np.fft.rfft(period, axis=0), len(period) * self.refinement
        spectrum[-1] /= 2 if len(period) % 2 == 0 and self.refinement > 1 else 1
        k = 2 * np.pi * self.reach / count * np.arange(len(spectrum))[:, None]
        sources = np.arange(-self.reach, 2 * self.reach + 1)
        filters = np.stack([np.fft.irfft(spectrum * gain(k), count, axis=0) for gain in FILTERS])
        stacked = filters[:, sources % count] * self.refinement
        stacked[0] += np.outer(sources / self.reach - 0.5, period.mean(axis=0))
        return stacked
