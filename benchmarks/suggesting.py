"""How much lower the error is after suggested runs than after as many random ones.

    python benchmarks/suggesting.py [TASK ...] [--seeds 3] [--batches 2] [--branch kernel]

Each seed fits 30 random runs, and adds 30 more: at random, or in batches that `suggest` chooses
among 2,000 random candidates. The gain is the ratio of the two mean relative L2 errors on 1,000 new
inputs, as a geometric mean over the seeds. It exits with 1 if the gain is below 2 on a task whose
difficulty is uneven, or below 1 on another. The method was tuned on other tasks than these.
"""

import argparse
import sys
import time
import warnings

import numpy as np
from scipy.special import expit

import branchwork as bw
from branchwork.cli.display import table
from branchwork.model.scoring.metric import relative_errors

X = np.linspace(0, 1, 32)
FIRST, MORE, CANDIDATES, TESTED = 30, 30, 2000, 1000


def scalars(**columns):
    return {name: x[:, 0] for name, x in columns.items()}


def layer(a, b, *_):
    """Steady advection and diffusion. The boundary layer changes sides as the flow reverses."""
    velocity, diffusivity = 2 * a - 1, 0.02 * 4**b
    peclet = velocity / diffusivity
    profile = np.expm1(peclet * X) / np.expm1(peclet)
    return scalars(velocity=velocity, diffusivity=diffusivity), 1 + profile


def plume(a, b, c, *_):
    """A Gaussian plume over a background, along a street that most winds miss."""
    angle, speed, spread = 2.4 * a - 1.6, 2 + 4 * b, 0.15 + 0.1 * c
    along, across = (1 + X) * np.cos(angle), (1 + X) * np.sin(angle)
    width = spread * (0.5 + abs(along))
    values = 1 + 4 / (speed * width) * np.exp(-((across / width) ** 2) / 2)
    return scalars(angle=angle, speed=speed, spread=spread), values


def buckling(a, b, c, *_):
    """An imperfect column, whose deflection w solves w³ + (1 − P/P꜀) w = ε."""
    load, stiffness, flaw = 1.4 * a, 0.9 + 0.2 * b, 0.002 + 0.008 * c
    w = np.full(a.shape, 2.0)
    for _ in range(40):
        w -= (w**3 + (1 - load / stiffness) * w - flaw) / (3 * w**2 + 1 - load / stiffness)
    values = (w + 0.2) * np.sin(np.pi * X) + 0.1 * load * X
    return scalars(load=load, stiffness=stiffness, flaw=flaw), values


def ignition(a, b, *_):
    """An autocatalytic reaction along a tube, which lights only if it is hot and slow enough."""
    temperature, residence = 500 + 300 * a, 0.5 + 1.5 * b
    rate = 8 * np.exp(9000 * (1 / 750 - 1 / temperature))
    values = 1 + expit(rate * residence * X - 5)
    return scalars(temperature=temperature, residence=residence), values


def flood(a, b, c, d, *_):
    """A hydrograph fills a reservoir, which spills only in the wettest cases."""
    inflow = 1.5 * a + 0.3 + 0.4 * b * np.sin(np.pi * X) + 0.3 * c * X + 0.1 * d * np.cos(5 * X)
    stored = inflow.cumsum(axis=1) / len(X)
    return {"inflow": inflow}, 0.3 + 0.1 * stored + np.logaddexp(0, 25 * (stored - 1.3)) / 8


def cooling(a, b, c, d, *_):
    """The heat equation on a rod, with three modes."""
    time, first, second, wall = 0.01 + 0.05 * a, 1 + b, 2 * c - 1, d
    modes = [np.exp(-((k * np.pi) ** 2) * time) * np.sin(k * np.pi * X) for k in (1, 2, 3)]
    values = wall * X + first * modes[0] + second * modes[1] + first * second * modes[2]
    return scalars(time=time, first=first, second=second, wall=wall), values


def well(*u):
    """Thiem's flow to a well from six parameters, as one number."""
    radius, reach, head = 0.05 + 0.1 * u[0], 100 * 50 ** u[1], 200 + 200 * u[2]
    upper, lower, loss = 6e4 + 6e4 * u[3], 60 + 60 * u[4], 1e3 + 1e3 * u[5]
    resistance = np.log(reach / radius) * (1 + upper / lower) + loss * upper / 1e4 / radius**2 / 50
    inputs = scalars(radius=radius, reach=reach, head=head, upper=upper, lower=lower, loss=loss)
    return inputs, 2 * np.pi * upper * head / resistance


def seepage(*u):
    """Darcy's law in 1D, through a smooth conductivity of six modes."""
    k = np.exp(sum((2 * x - 1) * np.cos(np.pi * j * X) / j for j, x in enumerate(u, 1)))
    return {"conductivity": k}, (1 / k).cumsum(axis=1) / (1 / k).sum(axis=1, keepdims=True)


UNEVEN, EVEN = (layer, plume, buckling, ignition, flood), (cooling, well, seepage)
TASKS = {task.__name__: task for task in UNEVEN + EVEN}


def trial(task, seed, batches, branch):
    """Return the errors after random and after suggested runs, and the seconds of one call."""
    random = np.random.default_rng(seed)

    def runs(count):
        return bw.Dataset(*task(*random.uniform(size=(6, count, 1))))

    def error(data):
        found = bw.fit(data, branch=branch).predict(test.inputs, extrapolate=True)
        return relative_errors(found, test.outputs).mean()

    test, first, others = runs(TESTED), runs(FIRST), runs(MORE)
    data = first
    for batch in np.array_split(np.arange(MORE), batches):
        model, candidates = bw.fit(data, branch=branch), runs(CANDIDATES)
        start = time.process_time()
        rows = model.suggest(candidates.inputs, len(batch))
        seconds, data = time.process_time() - start, data + candidates[rows]
    return error(first + others), error(data), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--batches", type=int, default=2)
    parser.add_argument("--branch", default="kernel")
    options, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for name in options.tasks or TASKS:
        task, seeds = TASKS[name], range(options.seeds)
        found = np.array([trial(task, k, options.batches, options.branch) for k in seeds])
        plain, suggested, seconds = np.exp(np.log(found).mean(axis=0))
        gain, each = plain / suggested, " ".join(f"{x:.1f}" for x in found[:, 0] / found[:, 1])
        kind, target = ("uneven", 2) if task in UNEVEN else ("even", 1)
        verdict = "met" if gain >= target else "MISSED"
        rows.append([name, kind, plain, suggested, gain, each, seconds, verdict])
        print(name, f"{gain:.2f}", file=sys.stderr)
    titles = "task", "kind", "random", "suggested", "gain", "by seed", "seconds a call", "target"
    print(table(titles, rows))
    sys.exit(any(row[-1] != "met" for row in rows))


if __name__ == "__main__":
    main()
