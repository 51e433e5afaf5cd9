"""Roll-outs of `fit`, with 10 runs and its defaults, on three systems made up after the branches.

    python benchmarks/other_systems.py [hidden] [walls] [mesh] [--seconds S] [--record]

The error is the mean relative L2 error of 10 new runs, over all their frames after the first four.
`walls` has since guided changes to the branches, so only the other two are blind tests.
"""

import argparse
import time

import numpy as np
import skfem as fem
import tasks
from kept import add_record_option, record_ours
from scipy.integrate import solve_ivp
from scipy.sparse import diags

import branchwork as bw

FRAMES, HISTORY, RUNS = 41, 4, 10


def solved(rate, first, interval):
    """Return the (runs, frames, ...) solution of y' = rate(t, y), from (runs, ...) values."""
    times = interval * np.arange(FRAMES)
    found = solve_ivp(
        lambda t, y: rate(t, y.reshape(first.shape)).ravel(),
        times[[0, -1]],
        first.ravel(),
        t_eval=times,
        rtol=1e-7,
        atol=1e-9,
    )
    return np.moveaxis(found.y.reshape(*first.shape, -1), -1, 1), times


def hidden(runs, seed):
    """A damped chain of pendulums, u_tt = u_xx − 0.1 u_t − sin u, whose velocity is not seen."""
    random, k = np.random.default_rng(seed), np.arange(33)
    first = np.fft.irfft(random.normal(size=(runs, 2, 33, 2)) @ [12, 12j] * (k < 5))

    def rate(_, y):
        bend = np.fft.irfft(-((2 * np.pi * k / 20) ** 2) * np.fft.rfft(y[:, 0]))
        return np.stack([y[:, 1], bend - 0.1 * y[:, 1] - np.sin(y[:, 0])], axis=1)

    states, times = solved(rate, first, 0.4)
    return bw.Trajectories(states[:, :, 0], times, np.arange(64) * 20 / 64)


def walls(runs, seed):
    """A solute in a column with Monod's uptake, a changing inflow, and a free outflow."""
    random, x = np.random.default_rng(seed), (np.arange(64) + 0.5) / 64
    tones, phases = random.uniform(2, 12, (runs, 3)), random.uniform(0, 7, (runs, 3))

    def inflow(t):
        return 1 + 0.3 * np.sin(tones * t + phases).sum(axis=1)

    def rate(t, c):
        padded = np.c_[2 * inflow(t) - c[:, 0], c, c[:, -1]]
        flux = (padded[:, 1:] + padded[:, :-1]) / 2 - 0.02 * 64 * np.diff(padded)
        return -64 * np.diff(flux) - 1.5 * c / (0.2 + c)

    bumps = random.normal(size=(runs, 4)) @ np.sin(np.pi * (np.arange(4)[:, None] + 0.5) * x)
    states, times = solved(rate, inflow(0)[:, None] * np.exp(0.3 * bumps), 0.04)
    return bw.Trajectories(states, times, x, inputs={"inflow": np.array([*map(inflow, times)]).T})


def mesh(runs, seed):
    """A population that spreads and grows logistically round an island, by linear elements."""
    region = tasks.holed(np.random.default_rng(0), np.array([0.5, 0.5]), 0.15, 0.5, n=18, around=24)
    basis, random = fem.Basis(region, fem.ElementTriP1()), np.random.default_rng(seed)
    spread = diags(2e-3 / tasks.UNIT.assemble(basis)) @ tasks.LAPLACE.assemble(basis)
    first = [1 / (1 + np.exp(3 - 1.5 * tasks.smooth_field(random)(region.p))) for _ in range(runs)]
    states, times = solved(lambda _, u: u * (1 - u) - (spread @ u.T).T, np.array(first), 0.1)
    return bw.Trajectories(states, times, mesh=bw.Mesh(region.p.T, region.t.T))


SYSTEMS = {"hidden": hidden, "walls": walls, "mesh": mesh}


def runs_of(name, count):
    """Return the first of a system's 100 training runs, and its test runs."""
    return SYSTEMS[name](100, 0)[:count], SYSTEMS[name](10, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--seconds", type=float, help="a budget by the clock for each fit")
    add_record_option(parser)
    options = parser.parse_args()
    for name in options.systems:
        training, test = runs_of(name, RUNS)
        start, model = time.perf_counter(), bw.fit(training, options.seconds)
        seconds, past = time.perf_counter() - start, model.details["past_frames"]
        result, branch = bw.evaluate(model, test[:, HISTORY - past :]), model.details["branch"]
        print(
            f"{name}: error {result.relative_l2:.2e}, {branch} branch, {past} past frames, "
            f"coverage {result.coverage_by_step.min():.2f}, {seconds:.0f} seconds, "
            f"equation {model.equation}"
        )
        if options.record:
            record_ours(f"other_systems/{name}", RUNS, branch, seconds, result.relative_l2)


if __name__ == "__main__":
    main()
