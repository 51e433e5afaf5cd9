"""Roll-outs of `fit` with its defaults, from 5 or 10 runs: error, coverage and time.

    python benchmarks/trajectories.py [--tasks ks kdv] [--seeds 0 1 2] [--cache DIR] [--json FILE]

The error is the relative L2 error on new runs, averaged over the scored steps: geometrically for
APEBench's `kdv` and `ks`. The coverage is that of the 95 % bars, at its worst step within the
horizon. `ks` also takes 10,000 steps, and its spectrum is compared with that of the true solver.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tasks
from kept import add_record_option, record_ours

import branchwork as bw

NOISE = 0.01  # of the frames' size, in training alone
LONG, SPECTRUM_FLOOR = 10_000, 1e-3  # steps; and the amplitudes that count, relative to the largest


class Case(NamedTuple):
    """`make(runs, seed)` gives the arrays by name. Scoring starts from frame `first`."""

    make: Callable[[int, int], dict[str, np.ndarray]]
    runs: int
    target: float
    first: int = 0
    geometric: bool = False
    noise: float = 0.0


def flow(solver: Any, runs: int, seed: int) -> dict[str, np.ndarray]:
    return {"u": solver(runs, seed)}


def ape(name: str, runs: int, seed: int) -> dict[str, np.ndarray]:
    return {"u": tasks.ape(name, runs, seed, 100 if seed else 50)}


def gray_scott(runs: int, seed: int) -> dict[str, np.ndarray]:
    states, feed = tasks.gray_scott(runs, seed)
    return states | {"feed": feed}


CASES = {
    "vorticity": Case(partial(flow, tasks.vorticity), 5, 1e-5, first=10),
    "vorticity-noisy": Case(partial(flow, tasks.vorticity), 5, 1e-3, first=10, noise=NOISE),
    "turbulence": Case(partial(flow, tasks.turbulence), 10, 4e-2, first=10),
    "kdv": Case(partial(ape, "kdv"), 5, 1e-3, geometric=True),
    "ks": Case(partial(ape, "ks"), 5, 1e-4, geometric=True),
    "gray_scott": Case(gray_scott, 10, 2e-2),
}


def runs_of(name: str, count: int, seed: int, cache: Path | None) -> bw.Trajectories:
    """Return a task's runs. Those of seed 0 train, and have the task's noise."""
    case, file = CASES[name], cache and cache / f"{name.split('-')[0]}-{count}-{seed}.npz"
    arrays = dict(np.load(file)) if file and file.exists() else case.make(count, seed)
    if file and not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, **arrays)
    states = {k: x for k, x in arrays.items() if x.ndim > 1}
    if case.noise and not seed:
        noise = np.random.default_rng(0).normal(size=states["u"].shape)
        states["u"] = states["u"] + case.noise * states["u"].std() * noise
    return bw.Trajectories(states, inputs={k: x for k, x in arrays.items() if x.ndim == 1})


def long_run(model: bw.DeepONet, history: np.ndarray) -> dict[str, float]:
    """Return the peak over the true one, and the worst relative error of the mean spectrum."""
    true = tasks.ape("ks", len(history), 2, LONG)[:, 1:]
    found = model.rollout(history, LONG, extrapolate=True).values
    ours, theirs = (
        np.sqrt(np.mean(np.abs(np.fft.rfft(x)) ** 2, (0, 1)))[1:] for x in (found, true)
    )
    counted = theirs > SPECTRUM_FLOOR * theirs.max()
    return {
        "long_peak": float(np.abs(found).max() / np.abs(true).max()),
        "long_spectrum": float(np.abs(ours / theirs - 1)[counted].max()),
    }


def measure(name: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    case = CASES[name]
    training = runs_of(name, case.runs, 0, options.cache)
    test = runs_of(name, options.tests, 1, options.cache)
    wall, cpu = time.perf_counter(), time.process_time()
    model = bw.fit(training, options.seconds, seed, options.branch)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    past = model.details["past_frames"]
    result = bw.evaluate(model, test[:, max(case.first + 1 - past, 0) :])
    errors = result.by_step
    row = {
        "task": name,
        "seed": seed,
        "error": float(np.exp(np.log(errors).mean()) if case.geometric else errors.mean()),
        "target": case.target,
        "estimate": model.budget.total,
        "coverage": float(result.coverage_by_step[: model.details["horizon"]].min()),
        "seconds": wall,
        "cpu_seconds": cpu,
        "branch": model.details["branch"],
        "past_frames": past,
        "equation": model.equation,
        "race": model.details["validation_errors"],
    }
    if name == "ks":
        try:
            row |= long_run(model, test.fields["u"][:, :past])
        except bw.BranchworkError as error:
            row["long_failure"] = str(error)
    return row | {"by_step": errors.tolist(), "coverage_by_step": result.coverage_by_step.tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tests", type=int, default=10, help="the number of test runs")
    parser.add_argument("--branch", default="auto")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the generated runs")
    parser.add_argument("--json", type=Path, help="a file for all the figures")
    add_record_option(parser)
    options, rows = parser.parse_args(), []
    for name in options.tasks:
        for seed in options.seeds:
            rows.append(row := measure(name, seed, options))
            shown = {k: x for k, x in row.items() if not isinstance(x, list | dict)}
            print(
                *(f"{k} {x:.3g}" if isinstance(x, float) else f"{k} {x}" for k, x in shown.items()),
                sep=", ",
            )
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1))
        median = np.median([x["error"] for x in rows if x["task"] == name])
        print(f"{name}: median error {median:.2e}, target {CASES[name].target:.0e}")
        if options.record:
            seconds = np.median([x["seconds"] for x in rows if x["task"] == name])
            record_ours(f"trajectories/{name}", CASES[name].runs, row["branch"], seconds, median)


if __name__ == "__main__":
    main()
