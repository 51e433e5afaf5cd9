"""`bw.fit` with all defaults on many samples on grids: the named problems, and public sets.

    python benchmarks/fitting.py [--tasks ...] [--seeds ...] [--public FOLDER] [--record]

Each fit has a process of its own, so compilation counts and imports do not. Times and errors are
medians over the seeds. The model of seed 0 is kept in the results folder, for other benchmarks.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from kept import RESULTS, add_record_option, record_ours

import branchwork as bw
from branchwork.cli.display import table

TARGETS = {
    "burgers-fno": 1e-4,
    "burgers-sharp": 5e-4,
    "advection-1d": 3e-4,
    "diffusion-reaction": 5e-4,
    "darcy": 1.5e-2,
    "river": 3e-3,
    "fisher-kpp": None,
    "burgers-stirred": None,
    "transport-2d": None,
    "antiderivative-public": 4e-3,
    "burgers-16": 8e-4,
    "darcy-16": 8e-2,
}
TEST_SAMPLES = 200
PUBLIC = {
    "antiderivative-public": "antiderivative_aligned_{}.npz",
    "burgers-16": "burgers_{}_16.pt",
    "darcy-16": "darcy_{}_16.pt",
}


def samples(task, options):
    """The training and test sets. Those of a named problem are generated once, and kept."""
    for seed, part in enumerate(("train", "test")):
        if task in PUBLIC:
            yield bw.read(options.public / PUBLIC[task].format(part)).loaded()
            continue
        path = options.results / f"{task}-{part}.h5"
        if not path.exists():
            count = TEST_SAMPLES if part == "test" else 500 if task == "river" else 1000
            bw.generate(task, count, seed=seed).save(path)
        yield bw.read(path).loaded()


def measured(task, seed, options):
    """Return the branch that won, the number of samples, the seconds and the test error."""
    train, test = samples(task, options)
    start, model = time.perf_counter(), bw.fit(train, seed=seed)
    seconds = time.perf_counter() - start
    if seed == 0:
        model.save(options.results / f"{task}.bw")
    error = bw.evaluate(model, test, extrapolate=True).relative_l2
    return model.details["branch"], len(train), seconds, error


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", help="named problems, or public sets")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--public", type=Path, help=f"holds {', '.join(PUBLIC.values())}")
    parser.add_argument("--results", type=Path, default=RESULTS)
    add_record_option(parser)
    options, rows = parser.parse_args(), []
    tasks = options.tasks or [x for x in TARGETS if options.public or x not in PUBLIC]
    if PUBLIC.keys() & tasks and not options.public:
        parser.error("a public set needs --public FOLDER")
    options.results.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        fits = []
        for seed in options.seeds:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                fits.append(pool.submit(measured, task, seed, options).result())
        branches, counts, times, errors = zip(*fits, strict=True)
        branch, seconds, error = "/".join(sorted({*branches})), np.median(times), np.median(errors)
        rows.append([task, branch, f"{error:.2e}", TARGETS.get(task) or "", f"{seconds:.1f}"])
        if options.record:
            record_ours(f"fitting/{task}", counts[0], branch, seconds, error)
    print(table(["task", "branch", "error", "target", "seconds"], rows))


if __name__ == "__main__":
    main()
