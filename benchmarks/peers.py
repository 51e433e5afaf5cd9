"""DeepXDE's DeepONets and neuraloperator's FNO, trained on any Branchwork data set.

Each function trains for `steps`, with its schedule hastened if that would take over `seconds`, and
returns a curve of (wall seconds, test error, steps). The error is the mean relative L2 error. The
clock starts after the imports, covers preparing the training data and the network, and stops while
the error is measured.
"""

import os
import time
from itertools import combinations

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde
import numpy as np
import torch
from neuralop.models import FNO
from scipy.spatial import KDTree

from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along

WIDTH = 128
POD_MODES = 32
FNO_SIZES = {1: (32, 32), 2: (16, 24), 3: (8, 20)}  # modes on each axis, and channels
FNO_BATCH = 16

# PyTorch imports much of itself when the first optimiser steps, which must not be timed.
torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()


def deeponet(train, test, *, steps=20_000, seconds=None, seed=0, periodic=(), pod=False):
    """`DeepONetCartesianProd`, or `PODDeepONet`, by full-batch Adam with inverse-time decay.

    The inputs are standardised one by one and concatenated. The trunk sees the coordinates on
    [-1, 1], and two harmonics of those whose index is in `periodic`.
    """
    clock = _Clock(steps, seconds)
    dde.config.set_random_seed(seed)
    scales = [_standardiser(field.flat) for field in train.input_fields.values()]

    def branch_input(data):
        parts = zip(scales, data.input_fields.values(), strict=True)
        return np.hstack([scale(f.flat).reshape(len(data), -1) for scale, f in parts], dtype="f4")

    outputs = _outputs(train)
    mean, spread = outputs.mean(axis=0), _spread(outputs - outputs.mean(axis=0))
    target = ((outputs - mean) / spread).reshape(len(train), -1).astype("f4")
    x = branch_input(train), _trunk_input(train, outputs.shape[-1], periodic)
    branch = [x[0].shape[1], *[WIDTH] * 3]
    if pod:
        modes = np.linalg.svd(target, full_matrices=False)[2][:POD_MODES].T
        basis = modes * np.float32(np.sqrt(len(modes) / modes.shape[1]))
        net = dde.nn.PODDeepONet(basis, [*branch, basis.shape[1]], "tanh", "Glorot normal")
    else:
        trunk = [x[1].shape[1], *[WIDTH] * 3]
        net = dde.nn.DeepONetCartesianProd([*branch, WIDTH], trunk, "tanh", "Glorot normal")
    model = dde.Model(dde.data.TripleCartesianProd(x, target, x, target), net)
    model.compile("adam", lr=1e-3, verbose=0)

    def step(done):
        model.opt.param_groups[0]["lr"] = 1e-3 / (1 + 0.5 * done / 0.2)
        model.train_step(x, target, None)

    def predict():
        values = model.predict((branch_input(test), x[1]))
        return values.reshape(len(test), *mean.shape) * spread + mean

    return clock.run(step, predict, _outputs(test))


def fno(train, test, *, steps=2_000, seconds=None, seed=0, periodic=None):
    """FNO by AdamW on the relative L2 error, with a step size that falls linearly from 5e-3.

    The inputs are standardised and brought to the output grid as channels. If `periodic` is given,
    the axes that are not in it are padded by an eighth.
    """
    clock = _Clock(steps, seconds)
    torch.manual_seed(seed)
    shape = tuple(map(len, train.output.axes))
    scales = [_standardiser(field.flat) for field in train.input_fields.values()]

    def channels(data):
        parts = zip(scales, data.input_fields.values(), strict=True)
        stack = [_on_output_grid(scale(f.flat), f, data.output) for scale, f in parts]
        return torch.tensor(np.concatenate(stack, axis=1), dtype=torch.float32)

    outputs = _outputs(train)
    mean, spread = outputs.mean(axis=0), _spread(outputs - outputs.mean(axis=0))
    x, unit = channels(train), abs(outputs).max() or 1.0
    target, shift, gain = (torch.tensor(a / unit, dtype=x.dtype) for a in (outputs, mean, spread))
    modes, width = FNO_SIZES[len(shape)]
    padding = [0 if periodic is None or k in periodic else 0.125 for k in range(len(shape))]
    net = FNO(
        n_modes=tuple(min(modes, length) for length in shape),
        in_channels=x.shape[1],
        out_channels=outputs.shape[-1],
        hidden_channels=width,
        domain_padding=padding if any(padding) else None,
    )
    optimiser = torch.optim.AdamW(net.parameters(), lr=5e-3, weight_decay=1e-4)
    batches = _batches(len(train))

    def forward(batch):
        return net(batch).flatten(2).mT * gain + shift

    def step(done):
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 - done)
        rows = next(batches)
        errors = (forward(x[rows]) - target[rows]).flatten(1).norm(dim=1)
        optimiser.zero_grad()
        (errors / target[rows].flatten(1).norm(dim=1).clamp(min=1e-12)).mean().backward()
        optimiser.step()

    @torch.no_grad()
    def predict():
        return unit * torch.cat([forward(part) for part in channels(test).split(50)]).numpy()

    return clock.run(step, predict, _outputs(test))


class _Clock:
    """Runs training steps until the budget is spent, and measures the error along the way."""

    MARKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.0)

    def __init__(self, steps, seconds):
        self.steps, self.seconds, self.start = steps, seconds, time.perf_counter()

    def elapsed(self):
        return time.perf_counter() - self.start

    def run(self, step, predict, truth):
        """`step` gets the fraction of the budget that is spent."""
        curve, taken, done = [], 0, 0.0
        for mark in self.MARKS:
            if done >= mark:
                continue
            while done < mark:
                step(done)
                taken += 1
                done = max(taken / self.steps, self.elapsed() / (self.seconds or np.inf))
            now = self.elapsed()
            norms = np.linalg.norm(np.stack([predict() - truth, truth]), axis=(2, 3))
            curve.append((now, float(np.mean(norms[0] / norms[1])), taken))
            self.start += self.elapsed() - now
        return curve


def _batches(count):
    while True:
        order = torch.randperm(count)
        yield from order[: max(count - count % FNO_BATCH, min(count, FNO_BATCH))].split(FNO_BATCH)


def _outputs(data):
    """All outputs and their components, as (n, q, c)."""
    return np.dstack([field.flat for field in data.output_fields.values()])


def _spread(values):
    """The root mean square of each component of (n, q, c) values."""
    spread = np.sqrt(np.mean(values**2, axis=(0, 1)))
    return np.where(spread > 0, spread, 1)


def _standardiser(values):
    mean = values.mean(axis=(0, 1))
    spread = _spread(values - mean)
    return lambda other: (other - mean) / spread


def _trunk_input(data, components, periodic):
    """Features of each point. Several outputs count as one, with their index as a coordinate."""
    features = []
    for k, x in enumerate(data.points.T):
        unit = (x - x.min()) / (np.ptp(x) or 1)
        if k in periodic:
            angle = 2 * np.pi * unit * (1 - 1 / len(np.unique(x)))
            features += [wave(j * angle) for j in (1, 2) for wave in (np.cos, np.sin)]
        else:
            features.append(2 * unit - 1)
    features = np.repeat(np.column_stack(features), components, axis=0)
    which = np.tile(np.eye(components), (len(data.points), 1))
    return np.hstack([features, which] if components > 1 else [features], dtype="f4")


def _on_output_grid(values, field, output):
    """An input's (n, m[, c]) values as (n, c, *output grid), constant along the axes it lacks."""
    shape = tuple(map(len, output.axes))
    values = np.moveaxis(values.reshape(len(values), field.count, -1), -1, 1)
    if field.scalar:
        values = values.reshape(len(values), 1, *[1] * len(shape))
    elif field.axes is None:
        nearest = KDTree(field.points).query(output.points[:, : field.points.shape[1]])[1]
        values = values[:, :, nearest].reshape(*values.shape[:2], *shape)
    else:
        values = values.reshape(*values.shape[:2], *map(len, field.axes))
        places = _matching_axes(field, output)
        for k, (nodes, place) in enumerate(zip(field.axes, places, strict=True)):
            wanted = output.axes[place]
            if k in field.defaulted or place in output.defaulted:
                wanted = np.interp(wanted, wanted[[0, -1]], nodes[[0, -1]])
            values = along(Line(nodes, nodes[0], nodes[-1]).matrix(wanted), values, k + 2)
        values = np.expand_dims(values, [k + 2 for k in range(len(shape)) if k not in places])
    return np.broadcast_to(values, (*values.shape[:2], *shape))


def _matching_axes(field, output):
    """The output axes, in order, whose ranges and then whose lengths are most like the input's."""

    def mismatch(places):
        pairs = [(nodes, output.axes[k]) for nodes, k in zip(field.axes, places, strict=True)]
        gap = sum(abs(a[[0, -1]] - b[[0, -1]]).sum() / np.ptp(b) for a, b in pairs)
        return round(gap * 4), sum(len(a) != len(b) for a, b in pairs)

    return min(combinations(range(len(output.axes)), len(field.axes)), key=mismatch)
