"""Training without labels, beside DeepXDE's physics-informed DeepONet.

    python benchmarks/physics.py [--peer-seconds 60] [TASK ...]

DeepXDE runs on `diffusion-reaction` alone, for which its residual is written out here.
"""

import argparse
import os
import time

import numpy as np

import branchwork as bw
from branchwork.cli.display import table
from branchwork.model.scoring.metric import relative_errors

TASKS = "diffusion-reaction", "advection-1d", "burgers-wang", "fisher-kpp", "transport-2d", "river"
WIDTH, FUNCTIONS, BATCH, POINTS, RATE = 128, 1000, 50, 500, 1e-3


def deepxde(test, seconds):
    """With its quickest derivatives (zero coordinate shift), and the zero data built in."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde
    import torch

    def residual(x, u, source):
        slopes = dde.zcs.LazyGrad(x, u)
        return slopes.compute((0, 1)) - 0.01 * slopes.compute((2, 0)) - 0.01 * u**2 - source

    def constrained(inputs, u):
        x, t = inputs[1].T
        return u * t * torch.tanh(15 * x) * torch.tanh(15 * (1 - x))

    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()  # It imports much on first use.
    start = time.perf_counter()
    dde.config.set_random_seed(0)
    box = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))
    equation = dde.data.TimePDE(box, residual, [], num_domain=POINTS)
    sources, sensors = dde.data.GRF(length_scale=0.2, N=300), test.sensors
    data = dde.zcs.PDEOperatorCartesianProd(equation, sources, sensors, FUNCTIONS, [0], 1, BATCH)
    layers = [len(sensors), *[WIDTH] * 3], [2, *[WIDTH] * 3]
    net = dde.nn.DeepONetCartesianProd(*layers, "tanh", "Glorot normal")
    net.apply_feature_transform(lambda points: 4 * points - 2)
    net.apply_output_transform(constrained)
    model = dde.zcs.Model(data, net)
    model.compile("adam", lr=RATE, verbose=0)
    while (spent := time.perf_counter() - start) < seconds:
        model.opt.param_groups[0]["lr"] = RATE * (1 - spent / seconds)
        model.train_step(*data.train_next_batch())
    with torch.no_grad():
        found = net([torch.tensor(x, dtype=torch.float32) for x in (test.inputs, test.points)])
    return spent, np.mean(relative_errors(found.numpy().reshape(test.outputs.shape), test.outputs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--peer-seconds", type=float, default=60, help="0 leaves DeepXDE out")
    options, rows = parser.parse_args(), []
    for task in options.tasks:
        test, start = bw.generate(task, 100, seed=1), time.perf_counter()
        model = bw.fit(task, labels=False)
        seconds = time.perf_counter() - start
        rows.append([task, "Branchwork", seconds, bw.evaluate(model, test).relative_l2])
        if task == "diffusion-reaction" and options.peer_seconds:
            rows.append([task, "DeepXDE", *map(float, deepxde(test, options.peer_seconds))])
    print(table(["task", "by", "seconds", "error"], rows))


if __name__ == "__main__":
    main()
