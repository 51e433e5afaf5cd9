"""The branch that is trained on the residual. Its coefficients are values on a spectral grid."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.graph import Wire
from branchwork.model.equations.residual import Residual, Terms
from branchwork.model.equations.terms import imposed
from branchwork.numerics.arrays import Array
from branchwork.train.branches.layers import drawn, perceptron, with_ones
from branchwork.train.optimise import devices
from branchwork.train.optimise.descent import step_cost
from branchwork.train.optimise.loop import Loop, State
from branchwork.train.prepare.components import Components
from branchwork.train.prepare.task import Task

WIDTH, DEPTH, MOST_SCORES = 48, 4, 48  # A step of this size costs about as much as its residual.
BATCH, RATE, MOST_STEPS = 48, 3e-3, 60_000
# The residual carries the training, so labels are few and light. They correct its discretisation.
LABELLED_BATCH, LABEL_WEIGHT, LABELLED_SAMPLES = 8, 0.3, 1024
LABELLED_POINTS, OWN_POINTS = 256, 32  # Of a sample: if all share their points, and if not.
# The corrections that end a network where flow dominates: the most, the lengths that are tried, the
# share of the residual that two must leave at most, and the residual of the grid's own size.
MOST_CORRECTIONS, LENGTHS, GAINING, SETTLED = 24, (0.3, 0.5, 0.7, 1.0), 0.9, 3e-4
TRIED = 96  # inputs on which the lengths are chosen
KNOTS, KNOT_RANGE = 513, 2.0  # of the nonlinearity's table, and its reach over the values seen
PER_NODE_PRODUCT = 2.5e-10  # nominal seconds for a node of the grid and a node of one of its axes


class ResidualNetwork:
    """An affine map of the inputs' scores, plus an MLP for what that leaves.

    The affine map is one correction of the residual from rest, fitted by least squares. The initial
    and Dirichlet data are put in place afterwards, so they hold whatever the weights are.
    """

    def __init__(self, residual: Residual, readings: Mapping[str, Array], seed: int) -> None:
        self.residual, self.readings, self.seed = residual, readings, seed
        some = {name: x[:1024] for name, x in readings.items()}
        self.components = Components.of(_columns(some)).leading(MOST_SCORES, 1e-5)
        terms, scores = residual.terms(some), self.scores(some)
        features = np.c_[scores, np.ones(len(scores))]
        first = residual.first_guess(terms)
        self.affine = np.linalg.lstsq(features, first.reshape(len(first), -1), rcond=1e-6)[0]
        first = residual.imposed((features @ self.affine).reshape(first.shape), terms)
        self.size = float(np.sqrt(np.mean(residual.norms(first) ** 2)))
        left = float(np.mean(residual.norms(residual.correction(np, first, terms))))
        self.gain = min(max(left, 1e-4 * self.size), self.size)

    def scores(self, readings: Mapping[str, Array]) -> Array:
        """Return the principal scores of some readings, as (n, k)."""
        return eager.run(self.components.scores, _columns(readings))[0]

    def free(self, scores: Wire) -> Wire:
        """Return the (batch, *grid) values before the data are put in place."""
        shape, biased = self.residual.shape, with_ones(scores)
        lift = drawn("lift", (1, biased.shape[1], WIDTH), 0.4, self.seed)[0]
        hidden = with_ones(perceptron("branch", biased @ lift, DEPTH, self.seed))
        slices = math.prod(shape[:-1]) if len(shape) > 1 else 1
        readout = drawn("readout", (slices, WIDTH + 1, shape[-1]), 0.01, self.seed)
        learned = rec.einsum("nh,shx->nsx", hidden * self.gain, readout)
        return (biased @ self.affine).reshape(-1, *shape) + learned.reshape(-1, *shape)

    def __call__(self, readings: Mapping[str, Wire]) -> Wire:
        """Return the (batch, *grid) values on the spectral grid."""
        residual = self.residual
        data = {
            k: residual.equation.on_grid(k, readings, residual.grid, rec.along)
            for k in residual.faces
        }
        return imposed(self.free(self.components.scores(*_columns(readings))), residual.faces, data)

    def corrected(self, weights: Mapping[str, Array]) -> Callable[[Mapping[str, Wire]], Wire]:
        """Return the network followed by steps u ← u − ω P⁻¹r(u), if the flow dominates.

        Flow carries each feature of the inputs to a place that depends on the velocity, which an
        MLP learns poorly. Each length ω is the one that lowers the residual most.
        """
        residual, flow = self.residual, self.residual.flow
        if not flow:
            return self
        some = {name: x[-TRIED:] for name, x in self.readings.items()}
        terms, (free,) = residual.terms(some), eager.run(self.free, [self.scores(some)], weights)
        values = residual.imposed(free, terms)
        knots = KNOT_RANGE * np.abs(values).max() * np.linspace(-1, 1, KNOTS)
        if not (lengths := _lengths(residual, values, terms)):
            return self

        def nonlinearity(u: Wire) -> Wire:
            table = residual.problem.slots["nonlinearity"](u=knots)
            known = np.isfinite(table)
            return rec.polyline(u, knots[known], table[known])

        def network(readings: Mapping[str, Wire]) -> Wire:
            terms = residual.terms(readings, rec.along)

            def step(u: Wire, length: Wire) -> Wire:
                misfit = residual.misfit(u, terms, nonlinearity, rec.along)
                return u - flow(misfit, rec.along) * length

            return rec.loop(step, [self(readings)], [np.array(lengths)])[0]

        return network

    def loop(self, labels: Task | None) -> Loop:
        """Return the loop that lowers the mean relative residual, and the error on any `labels`."""
        residual, terms = self.residual, _single(self.residual.terms(self.readings))
        shared = {name: x for name, x in terms.items() if len(x) == 1}
        data = {name: x for name, x in terms.items() if name not in shared}
        scores = _single(self.scores(self.readings))
        share = devices.share(BATCH)
        graph = rec.trace(self.free, (share + LABELLED_BATCH * bool(labels), scores.shape[1]))
        known = _Labelled(self, labels) if labels else None

        def loss(weights: Mapping[str, Any], batch: Any, step: Any) -> Any:
            scores, terms = batch[0], shared | batch[1]
            if known:
                rows = (step * LABELLED_BATCH + jnp.arange(LABELLED_BATCH)) % len(known.scores)
                scores = jnp.concatenate([scores, known.scores[rows]])
            (found,) = evaluate(graph, [scores], weights)
            values = residual.imposed(found[:share], terms)
            with jax.default_matmul_precision("highest"):
                errors = residual.norms(residual.correction(jnp, values, terms) / self.size)
                sizes = jax.lax.stop_gradient(residual.norms(values / self.size))
                misfit = known.error(found[share:], rows) if known else 0
            return jnp.mean(errors / sizes.clip(0.1, 3)) + LABEL_WEIGHT * misfit

        grid_cost = PER_NODE_PRODUCT * BATCH * math.prod(residual.shape) * sum(residual.shape)
        grid_cost += PER_NODE_PRODUCT * BATCH * (residual.flow.entries if residual.flow else 0) / 4
        state, cost = State.of(graph.weights), step_cost(graph) + grid_cost
        return Loop(loss, (scores, data), state, BATCH, RATE, cost, MOST_STEPS, self.seed)


class _Labelled:
    """Some training samples at some of their points. The residual looks after the rest."""

    def __init__(self, network: ResidualNetwork, task: Task) -> None:
        residual, problem = network.residual, network.residual.equation.problem
        self.residual, self.size = residual, network.size
        rows, own = task.split.training[:LABELLED_SAMPLES], task.output.scattered_by_sample
        picks = np.random.default_rng(0).permutation(task.output.count)
        picks = picks[: OWN_POINTS if own else LABELLED_POINTS]
        points = task.points[rows][:, picks] if own else task.points[None, picks]
        if points.shape[-1] < len(problem.axes):
            points = np.dstack([points, np.full(points.shape[:2], problem.end or math.nan)])
        readings = {name: x[rows] for name, x in zip(task.fields, task.inputs, strict=True)}
        terms, values = residual.terms(readings), task.values[np.ix_(rows, picks)] * task.scales
        matrices = [
            nodes.matrix(x.ravel()).reshape(*x.shape, -1)
            for nodes, x in zip(residual.nodes, np.moveaxis(points, -1, 0), strict=True)
        ]
        arrays = network.scores(readings), values[..., 0], matrices
        self.scores, self.values, self.matrices = jax.device_put(_single(arrays))
        self.data = jax.device_put(_single({name: terms[name] for name in residual.faces}))

    def error(self, found: Any, rows: Any) -> Any:
        """Return the mean relative L2 error of some rows' (batch, *grid) free values."""

        def pick(x: Any) -> Any:
            return x[rows] if len(x) > 1 else x

        values = self.residual.imposed(found, jax.tree.map(pick, self.data))
        first, *others = map(pick, self.matrices)
        values = jnp.einsum("nqi,ni...->nq...", first, values)
        values = functools.reduce(
            functools.partial(jnp.einsum, "nqi...,nqi->nq..."), others, values
        )
        misses, true = (values - self.values[rows]) / self.size, self.values[rows] / self.size
        squares = (jnp.mean(x**2, axis=1) for x in (misses, true))
        return jnp.mean(jnp.sqrt((next(squares) + 1e-20) / next(squares).clip(0.01)))


def _lengths(residual: Residual, values: Array, terms: Terms) -> list[float]:
    """Return the lengths of the corrections that lower the relative residuals' root mean square."""
    sizes = residual.norms(values)
    sizes = sizes.clip(min=0.1 * sizes.mean())

    def measured(values: Array) -> tuple[float, Array, Array]:
        with np.errstate(all="ignore"):
            change = residual.correction(np, values, terms)
            left = np.sqrt(np.mean((residual.norms(change) / sizes) ** 2))
        return float(np.fmin(left, np.inf)), values, change

    left, values, change = measured(values)
    lengths, history = list[float](), [math.inf, left]
    while len(lengths) < MOST_CORRECTIONS and left > SETTLED:
        trials = {x: measured(values - x * change) for x in LENGTHS}
        length = min(trials, key=lambda x: trials[x][0])
        left, values, change = trials[length]
        if not left < min(history[-1], GAINING * history[-2]):
            break
        lengths.append(length)
        history.append(left)
    return lengths


def _columns(readings: Mapping[str, Any]) -> list[Any]:
    return [x.reshape(x.shape[0], -1, 1) for x in readings.values()]


def _single(arrays: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(np.float32), arrays)
