"""The linear branch as a step in time, where a few runs cannot fix a full matrix.

A change of state u(t+1) − u(t) is regressed on the step's inputs in one of three forms: by a
convolution on a periodic grid, by a stencil of each node's own, or by the usual full matrix. The
form and its damping are chosen by rolling each out on a training run that is set aside.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire
from branchwork.data.pairs import Pairs
from branchwork.numerics.arrays import Array
from branchwork.numerics.resampling import distinct
from branchwork.train import trunks
from branchwork.train.branches import linear
from branchwork.train.candidate import Branch, Brief, Effort, Surrogate
from branchwork.train.prepare.geometry import is_even
from branchwork.train.prepare.task import Task

NEIGHBOURS = {1: (3, 7, 17), 2: (9, 21), 3: (7, 19)}  # the nodes of a stencil, by dimension
DAMPINGS = 1e-12, 1e-7, 1e-4, 1e-2  # relative to the mean square of the features
MOST_PRODUCTS, FEWEST_ROWS = 2**32, 64  # of all the normal equations; and the samples always used
# A later form has more weights and holds for fewer states, so it must be clearly better.
TIE, EXACT = 1.1, 1e-6
BLOCK_VALUES = 2**22  # of the features that are held at a time

Form = Callable[[Task, Sequence[float]], list[Surrogate]]
"""Fits one form to a task's training rows, with each of some dampings."""


class LinearStep(Branch):
    """The affine step whose roll-outs are best."""

    name, direct, floor = "linear", True, 0.0

    def start(self, task: Task, brief: Brief) -> Choice:
        if isinstance(brief.raced, Choice):
            return replace(brief.raced, task=task)
        return Choice.among([*local_forms(task), lambda task, _: [linear.solve(task)]], task)


BRANCH = LinearStep()


@dataclass(eq=False)
class Choice:
    """A form, and its best damping."""

    form: Form
    damping: float
    task: Task
    finished: bool = True

    @classmethod
    def among(cls, forms: list[Form], task: Task) -> Choice:
        """Return the choice that rolls out best on a fifth of the training runs, left out."""
        inner = replace(task.split, validation=task.split.training[:0]).folds()[0]
        trial = task.with_split(inner) if len(inner.training) else task
        rows = inner.validation[:FEWEST_ROWS]
        errors = [[x.error(trial, rows) for x in form(trial, DAMPINGS)] for form in forms]
        least = np.array(list(map(min, errors)))
        best = int(np.argmax(least <= TIE * least.min() + EXACT))
        return cls(forms[best], DAMPINGS[np.argmin(errors[best])], task)

    def advance(self, effort: Effort, /) -> Surrogate:
        """Return the fit to all the training rows."""
        return self.form(self.task, [self.damping])[0]


def local_forms(task: Task) -> list[Form]:
    """Return the forms that need few runs, if the outputs lie on a grid or a mesh."""
    if not (task.on_grid or task.on_mesh):
        return []
    points, periods, forms = task.points, None, list[Form]()
    if task.on_grid:
        lines, shape = task.domain.lines, np.array(task.domain.shape)
        wraps = [
            x.periodic and is_even(x.nodes) and len(distinct(x)) == len(x.nodes) for x in lines
        ]
        points = np.indices(task.domain.shape).reshape(len(shape), -1).T
        periods, forms = np.where(wraps, shape, 3 * shape), [_convolution] * all(wraps)
    tree = KDTree(points, boxsize=periods)
    for count in NEIGHBOURS.get(points.shape[1], ()):
        near = tree.query(points, list(range(1, min(count, len(points)) + 1)))[1]
        forms.append(partial(_stencils, near))
    return forms


class _Features:
    """The inputs at unit size, as fields (batch, nodes, f) and as numbers (batch, s) with a 1."""

    def __init__(self, task: Task, width: int) -> None:
        assert isinstance(task.data, Pairs)
        self.task, self.states = task, len(task.data.layout.states)
        self.on_nodes = [x.shape[1] == len(task.points) for x in task.inputs]
        known = [x[task.probe] for x in task.inputs]
        self.means = [x.mean(axis=(0, 1)) for x in known]
        self.sizes = [np.where(np.ptp(x, (0, 1)) > 0, x.std((0, 1)), np.inf) for x in known]
        products = len(task.points) * (width * sum(x.shape[2] for x in known)) ** 2
        rows = task.split.training[: max(MOST_PRODUCTS // products, FEWEST_ROWS)]
        given = [x[rows] for x in task.inputs]
        self.fields, self.numbers = self.of(np.concatenate, given)
        self.changes = task.values[rows] - self.present(np.concatenate, given)

    def of(self, join: Callable[..., Any], inputs: list[Any]) -> tuple[Any, Any]:
        """The fields and the numbers, from arrays or from wires with their own `join`."""
        fields, numbers = list[Any](), [0 * inputs[0][:, 0, :1] + 1]
        for x, mean, size, nodal in zip(inputs, self.means, self.sizes, self.on_nodes, strict=True):
            x = (x - mean) * (1 / size)
            fields, numbers = ([*fields, x], numbers) if nodal else (fields, [*numbers, x[:, 0]])
        return join(fields, 2), join(numbers, 1)

    def present(self, join: Callable[..., Any], inputs: list[Any]) -> Any:
        return join(inputs[: self.states], 2) * (1 / self.task.scales)

    def stepping(self, form: str, change: Callable[[Wire, Wire], Wire]) -> Surrogate:
        """The model that adds `change(fields, numbers)` to the present state."""

        def branch(*inputs: Wire) -> Wire:
            features = self.of(rec.concatenate, list(inputs))
            return self.present(rec.concatenate, list(inputs)) + change(*features)

        return Surrogate("linear", branch, trunks.splines(self.task), details={"form": form})


def _regressions(
    features: Callable[[slice], Array], targets: Array, dampings: Sequence[float]
) -> Array:
    """Solve a least-squares problem at each place, and return (dampings, places, f, c) weights.

    `features` gives (places, n, f) for some of the places, and `targets` are (places, n, c).
    """
    size, found = max(BLOCK_VALUES // features(slice(1)).size, 1), []
    for start in range(0, len(targets), size):
        x = features(block := slice(start, start + size))
        gram, along = x.conj().mT @ x, x.conj().mT @ targets[block]
        unit = x.shape[1] * np.eye(x.shape[2])
        found.append([np.linalg.solve(gram + damping * unit, along) for damping in dampings])
    return np.concatenate(found, axis=1)


def _stencils(near: Array, task: Task, dampings: Sequence[float]) -> list[Surrogate]:
    """Each node's change, from the fields at its (nodes, k) nearest nodes."""
    known = _Features(task, near.shape[1])

    def features(nodes: slice) -> Array:
        local = known.fields[:, near[nodes]].reshape(len(known.fields), len(near[nodes]), -1)
        numbers = np.broadcast_to(known.numbers, (local.shape[1], *known.numbers.shape))
        return np.concatenate([local.transpose(1, 0, 2), numbers], axis=2)

    def change(weights: Array, fields: Wire, numbers: Wire) -> Wire:
        local = fields[:, near.ravel()].reshape(fields.shape[0], len(near), -1)
        own, shared = np.split(weights, [local.shape[2]], axis=1)
        return rec.einsum("bqf,qfc->bqc", local, own) + rec.einsum("bs,qsc->bqc", numbers, shared)

    form = f"stencils of {near.shape[1]} nodes"
    found = _regressions(features, known.changes.transpose(1, 0, 2), dampings)
    return [known.stepping(form, partial(change, weights)) for weights in found]


def _convolution(task: Task, dampings: Sequence[float]) -> list[Surrogate]:
    """Each wave's change, from the same wave of the fields."""
    known, shape = _Features(task, 1), task.domain.shape
    axes = list(range(1, len(shape) + 1))

    def waves(values: Array) -> Array:
        spectrum = np.fft.rfftn(values.reshape(len(values), *shape, -1), axes=axes, norm="ortho")
        return spectrum.reshape(len(values), -1, values.shape[2]).transpose(1, 0, 2)

    fields, root = waves(known.fields), np.sqrt(len(task.points))
    numbers = np.broadcast_to(known.numbers, (len(fields), *known.numbers.shape))
    features = np.concatenate([fields, numbers], axis=2)

    def change(weights: Array, fields: Wire, numbers: Wire) -> Wire:
        batch, count = fields.shape[0], fields.shape[2]
        spectrum = rec.rfft(fields.reshape(batch, *shape, count), axes)
        # Multiplying by a + ib takes the parts (x, y) to (ax − by, bx + ay).
        parts = np.stack([weights.real, weights.imag], axis=-1)
        turned = np.stack([parts, parts[..., ::-1] * [-1, 1]], axis=2)[:, :count]
        flat = spectrum.reshape(batch, len(weights), 2 * count)
        found = rec.einsum("bkf,kfc->bkc", flat, turned.reshape(*flat.shape[1:], -1))
        shared = root * parts[:, count:].reshape(len(weights), numbers.shape[1], -1)
        found = found + rec.einsum("bs,ksc->bkc", numbers, shared)
        found = found.reshape(*spectrum.shape[:-2], task.channels, 2)
        return rec.irfft(found, shape[-1], axes).reshape(batch, -1, task.channels)

    found = _regressions(features.__getitem__, waves(known.changes), dampings)
    return [known.stepping("convolution", partial(change, weights)) for weights in found]
