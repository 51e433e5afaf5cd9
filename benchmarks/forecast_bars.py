"""The coverage of a roll-out's 95 % bars on small systems in 1D, each fitted to five runs.

    python benchmarks/forecast_bars.py [SYSTEM ...] [--seeds 0 1 2] [--branch recurrent]

Each seed draws new training runs and 60 test runs. Coverage is that of the worst step: of all test
runs, and of those not yet flagged as unfamiliar. The front is the tenth of the points that change
most in a step. The width is relative to the 95 % quantile of the true errors, at the median step.
"""

import argparse
import warnings

import numpy as np
import tasks

import branchwork as bw
from branchwork.cli.display import table

RUNS, TESTS, FRAMES, WAVES = 5, 60, 31, np.arange(33)


def slope(u, order=1):
    return np.fft.irfft((2j * np.pi * WAVES) ** order * np.fft.rfft(u))


def system(rate, first, interval, inner=4):
    """Return a generator of runs of u_t = rate(u), from `first` of a smooth random field."""

    def runs(count, seed):
        waves = np.random.default_rng(seed).normal(size=(count, 33, 2)) @ [12, 12j]
        states, h = [first(np.fft.irfft(waves * (WAVES < 5)))], interval / inner
        for _ in range((FRAMES - 1) * inner):
            a = rate(u := states[-1])
            c = rate(u + h / 2 * (b := rate(u + h / 2 * a)))
            states.append(u + h / 6 * (a + 2 * b + 2 * c + rate(u + h * c)))
        return np.stack(states[::inner], axis=1)

    return runs


SYSTEMS = {
    "ks": lambda count, seed: tasks.ape("ks", count, seed, 50),
    "kdv": lambda count, seed: tasks.ape("kdv", count, seed, 50),
    "fronts": system(lambda u: 4e-4 * slope(u, 2) + np.sin(np.pi * u) / 2, np.tanh, 0.15),
    "uptake": system(lambda u: 2e-3 * slope(u, 2) - 0.3 * slope(u) - u / (0.2 + u), np.exp, 0.03),
    "floods": system(
        lambda u: 4e-3 * slope(u, 2) - slope(u**1.5), lambda x: 1 + np.tanh(x) / 3, 0.01
    ),
    "ignition": system(
        lambda u: 1e-3 * slope(u, 2) + (1 - u) * np.exp(6 * (u - 1)), lambda x: 0.4 + x / 8, 0.15
    ),
}


def measured(name, seed, branch):
    runs = np.asarray(SYSTEMS[name](RUNS + TESTS, 1000 + seed))
    model = bw.fit(bw.Trajectories(runs[:RUNS], past=1), seed=seed, branch=branch)
    first, true = runs[RUNS:, :1], runs[RUNS:, 1:]
    result = bw.evaluate(model, bw.Trajectories(runs[RUNS:]), extrapolate=True)
    found = model.rollout(first, true.shape[1], extrapolate=True)
    inside, change = (found.low <= true) & (true <= found.high), abs(np.diff(runs[RUNS:], axis=1))
    front = change >= np.quantile(change, 0.9, axis=2, keepdims=True)
    needed = np.quantile(abs(found.values - true), 0.95, axis=(0, 2))
    return {
        "system": name,
        "seed": seed,
        "error": result.relative_l2,
        "budget": model.budget.total,
        "high end": model.budget.range[1],
        "flagged": int(result.unfamiliar.sum()),
        "mean": result.coverage,
        "worst step": result.coverage_by_step.min(),
        "not flagged": np.nanmin(inside.mean(axis=2).mean(axis=0, where=~found.unfamiliar)),
        "front": inside[front].mean(),
        "width": np.median((found.high - found.values).mean(axis=(0, 2)) / needed),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", nargs="*", default=list(SYSTEMS), help=", ".join(SYSTEMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--branch", default="recurrent")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = [measured(x, seed, options.branch) for x in options.systems for seed in options.seeds]
    print(table(list(rows[0]), [list(x.values()) for x in rows]))


if __name__ == "__main__":
    main()
