"""`bw.fit` with all defaults on steady problems: few runs, meshes, changing shapes and 3D.

    python benchmarks/steady.py [TASK ...] [--seeds ...] [--branch NAME] [--public FOLDER] [--json]

A task is a source of data and a number of training runs, as in `aquifer-40`. Any other number
works too. Generated data comes from `tasks.py` and `other_tasks.py`, with seed 0 for training and
seed 1 for testing, and is kept in `--cache`. `--seeds` are those of `fit`, and each figure is the
median over them.

Each fit has a process of its own, so compilation counts. A prediction is timed for one new run,
whose mesh the model has not seen, beside the time in which the generator makes one run.
"""

import argparse
import json
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from kept import RESULTS, add_record_option, record_ours

import branchwork as bw
from branchwork.cli.display import table
from branchwork.model.inputs.guards import UnfamiliarInput
from branchwork.runtime import files

TARGETS = {
    "darcy-1000": 3.2e-3,
    "darcy-20": 4e-3,
    "darcy16-1000": 6.5e-2,
    "darcy16-20": 7.5e-2,
    "heat_3d-50": 1.5e-3,
    "aquifer-40": 4e-3,
    "wake-40": 4e-3,
    "plate-200": 1.2e-2,
    "graetz-160": 2e-4,
    "elastic_block-400": 2e-2,
    "holed_poisson-36": 5e-4,
    "mould-40": None,
    "arrival-40": None,
    "horn-40": None,
}
PUBLIC = "darcy16", "graetz", "elastic_block", "holed_poisson"
OTHER = "mould", "arrival", "horn"
TEST_RUNS = {"darcy": 100, "heat_3d": 20} | dict.fromkeys(("aquifer", "wake", "plate", *OTHER), 50)
TIMED = 7  # runs, of whose times the median is taken


def generated(name, count, seed, cache):
    """The first runs of a generator. Each is kept in a file, with the seconds that it took."""
    import other_tasks
    import tasks

    folder = cache / f"{name}-seed{seed}"
    make = getattr(other_tasks if name in OTHER else tasks, name)
    paths = [folder / f"{k}.npz" for k in range(count)]
    on_grid = name in ("darcy", "heat_3d")

    def keep(path, seconds, **arrays):
        with files.atomic(path) as draft, draft.open("wb") as stream:
            np.savez(stream, seconds=seconds, **arrays)

    folder.mkdir(parents=True, exist_ok=True)
    if on_grid and not paths[-1].exists():  # These draw all their runs from one stream.
        start = time.process_time()
        pairs = make(count, seed)
        seconds = (time.process_time() - start) / count
        for path, a, u in zip(paths, *pairs, strict=True):
            keep(path, seconds, a=a, output=u)
    for k, path in enumerate(paths):
        if not path.exists():
            start = time.process_time()
            points, cells, inputs, output = make(np.random.default_rng([seed, k]))
            seconds = time.process_time() - start
            keep(path, seconds, points=points, cells=cells, output=output, **inputs)
    runs = [dict(np.load(path)) for path in paths]
    columns = {key: [run[key] for run in runs] for key in runs[0]}
    seconds, outputs = float(np.median(columns.pop("seconds"))), columns.pop("output")
    if on_grid:
        return bw.Dataset(np.array(columns["a"]), np.array(outputs)), seconds
    meshes = list(map(bw.Mesh, columns.pop("points"), columns.pop("cells")))
    inputs = {key: x if x[0].ndim else np.array(x) for key, x in columns.items()}
    return bw.Dataset(inputs, outputs, mesh=meshes), seconds


def public(name, count, folder):
    """The first runs of a public set, and its test runs: another file's, or else the rest."""
    if name == "darcy16":
        train, test = (bw.read(folder / f"darcy_{x}_16.pt").loaded() for x in ("train", "test"))
        return train[:count], test
    if name == "holed_poisson":
        import torch

        held = torch.load(folder / "holed_poisson.pt", weights_only=True)
        order = np.random.default_rng(0).permutation(len(held["mu"]))
        x, y, u = (held[key].numpy().T[order] for key in "xyu")
        meshes = [bw.Mesh(points, held["triang"].numpy()) for points in np.stack([x, y], -1)]
        data = bw.Dataset({"mu": held["mu"].numpy()[order]}, list(u), mesh=meshes)
    else:
        held = np.load(folder / f"{name}.npz")
        mesh, values = bw.Mesh(held["coords"].T, held["triangles"]), held["snapshots"]
        if name == "elastic_block":  # One component follows the other.
            values = values.reshape(len(values), 2, -1).transpose(0, 2, 1)
        data = bw.Dataset({"params": held["params"]}, values, mesh=mesh)
    return data[:count], data[count:]


def samples(task, options):
    """The training set, the test set, and the generator's seconds for a run if there is one."""
    name, count = task.rsplit("-", 1)
    if name in PUBLIC:
        return *public(name, int(count), options.public), np.nan
    train, seconds = generated(name, int(count), 0, options.cache)
    return train, generated(name, TEST_RUNS[name], 1, options.cache)[0], seconds


def prediction_seconds(model, test):
    times = []
    for k in range(TIMED):
        run = test[k : k + 1]
        on_own_mesh = {"mesh": run.mesh} if isinstance(run.mesh, list | tuple) else {}
        start = time.process_time()
        model.predict(run.inputs, extrapolate=True, **on_own_mesh)
        times.append(time.process_time() - start)
    return float(np.median(times))


def measured(task, seed, options):
    warnings.simplefilter("ignore", UnfamiliarInput)
    train, test, generating = samples(task, options)
    start, used = time.perf_counter(), time.process_time()
    model = bw.fit(train, options.seconds, seed, options.branch)
    seconds, used = time.perf_counter() - start, time.process_time() - used
    predicting = prediction_seconds(model, test)  # This comes first, while the meshes are new.
    found = bw.evaluate(model, test, extrapolate=True)
    return {
        "branch": model.details["branch"],
        "error": found.relative_l2,
        "budget": model.budget.total,
        "coverage": np.nan if found.coverage is None else found.coverage,
        "seconds": seconds,
        "CPU seconds": used,
        "predict ms": 1e3 * predicting,
        "generator ms": 1e3 * generating,
    }


def summary(task, runs):
    """One row: the branches that won, and the median of each figure."""
    row = {"task": task, "branch": "/".join(sorted({x["branch"] for x in runs}))}
    medians = {key: np.median([x[key] for x in runs]) for key in runs[0] if key != "branch"}
    known = {key: float(x) if np.isfinite(x) else None for key, x in medians.items()}
    return row | {"target": TARGETS.get(task)} | known


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", help=", ".join(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--branch", default="auto")
    parser.add_argument("--seconds", type=float, help="a budget by the clock for each fit")
    parser.add_argument("--cache", type=Path, default=RESULTS, help="keeps the generated data")
    parser.add_argument("--public", type=Path, help="holds the public files")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each task")
    add_record_option(parser)
    options, rows = parser.parse_args(), []
    tasks = options.tasks or [x for x in TARGETS if options.public or not x.startswith(PUBLIC)]
    for name, _, count in (task.rpartition("-") for task in tasks):
        if name not in (*PUBLIC, *TEST_RUNS) or not count.isdigit():
            parser.error(f"a task is a name and a number of runs: {', '.join(TARGETS)}")
        if name in PUBLIC and not options.public:
            parser.error(f"{name} needs --public FOLDER")
    for task in tasks:
        runs = []
        for seed in options.seeds:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                runs.append(pool.submit(measured, task, seed, options).result())
        rows.append(row := summary(task, runs))
        if options.record:
            name, count = task.rsplit("-", 1)
            record_ours(f"steady/{name}", count, row["branch"], row["seconds"], row["error"])
        if options.json:
            print(json.dumps(rows[-1]), flush=True)
    if not options.json:
        print(table(list(rows[0]), [["" if x is None else x for x in r.values()] for r in rows]))


if __name__ == "__main__":
    main()
