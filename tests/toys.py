"""Small fitted models made by least squares, so that tests of a model's use need no training."""

import functools

import numpy as np

import branchwork as bw
from branchwork.circuits import recording as rec
from branchwork.circuits.network import Network
from branchwork.model.budget import Budget
from branchwork.model.domain import Box
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.trunks import nodal as trunks
from branchwork.model.trust.calibration import calibrated
from branchwork.numerics import grids
from branchwork.numerics.axes import Line

X = np.linspace(0, 1, 40)


def waves(count, seed, x=X):
    """Smooth random functions, which are the same at whatever x they are read."""
    k = np.arange(12)
    weights = np.random.default_rng(seed).normal(size=(count, 12)) * np.exp(-((k / 5) ** 2))
    return weights @ np.cos(np.outer(2.3 * k, x) + k[:, None] ** 2)


def operator(u, gain=1.0):
    """A mildly nonlinear running integral."""
    return np.cumsum(u + 0.003 * u**2, axis=-1) / u.shape[-1] * np.asarray(gain)[..., None]


def samples(count, seed):
    u = waves(count, seed)
    return bw.Dataset({"u": u}, {"s": operator(u)}, X, X).unwrapped()


def linear(training, held_out=None, periodic=False, **extra):
    """The affine least-squares model of data on a grid, calibrated."""
    fields, count = training.input_fields, len(training)
    features = np.hstack(
        [*(x.flat.reshape(count, -1) for x in fields.values()), np.ones((count, 1))]
    )
    outputs = np.concatenate([np.atleast_3d(x.flat) for x in training.output_fields.values()], 2)
    scale = np.abs(features).max(axis=0).clip(1e-300)
    matrix = np.linalg.lstsq(features / scale, outputs.reshape(count, -1), rcond=1e-4)[0]
    ports = {
        k: InputSpec(x.gridded.shape[1:] * (not x.scalar), x.points) for k, x in fields.items()
    }

    def branch(*inputs):
        joined = rec.concatenate([*(x.reshape(-1) for x in inputs), np.ones(1)])
        return (joined @ rec.weight("map", matrix / scale[:, None])).reshape(*outputs.shape[1:])

    axes = training.output.axes
    lines = [Line(x, x[0], x[-1] + periodic * (x[1] - x[0]), periodic) for x in axes]
    model = bw.DeepONet(
        Network(rec.trace(branch, *(port.shape for port in ports.values()))),
        trunks.piecewise(lines),
        ports,
        Box.of(lines),
        grids.flatten(axes),
        tuple(map(len, axes)),
        Budget({"optimisation": 0.003}, "relative_l2"),
        {k: (x.components,) * (x.components > 1) for k, x in training.output_fields.items()},
        "linear",
        **extra,
    )
    return calibrated(model, training, held_out)


@functools.cache
def fitted():
    return linear(samples(300, 0), samples(60, 1))


def plume(count, seed):
    """Two inputs in SI units, and a scalar and a vector output over space and time."""
    x, t = np.linspace(0, 2000, 9), np.linspace(0, 3600, 6)
    inflow = 1e-6 * (3 + waves(count, seed))
    rate = np.random.default_rng(seed + 100).uniform(5, 50, count)
    depth = np.exp(-x / 900)[:, None] * inflow[:, None, ::7] * (1 + rate[:, None, None] / 500)
    flux = np.stack([depth * 1e3, np.cos(t / 2000) * rate[:, None, None] + 0 * depth], axis=-1)
    inputs, outputs = {"inflow": inflow, "rate": rate}, {"depth": depth, "flux": flux}
    return bw.Dataset(inputs, outputs, (x, t), {"inflow": 3600 * X})


@functools.cache
def several():
    return linear(plume(200, 0), plume(40, 1))


@functools.cache
def built(sensors=None, interpolation="linear"):
    initial = bw.Input(-1, 1, 2, 4, 0, sensors=sensors, interpolation=interpolation)
    return bw.build(bw.Burgers(1.0, 1.0, initial), tol=0.1)
