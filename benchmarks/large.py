"""`bw.fit` with all defaults on 50 large runs, and on runs with about a tenth of their nodes.

    python benchmarks/large.py [TASK ...] [--cache FOLDER] [--json]

A task is a kind and a number of nodes: `mesh-100000` has one unstructured mesh of a plate with a
hole, `meshes-100000` a plate with another hole for each run, and `grid-262144` a cube. `tets` are a
cube's tetrahedra, and are run only if named.

Each run obeys −∇·(a∇u) = f with u = 0 on the boundary. The fields a and u are random formulas, and
f follows from their derivatives, so the truth owes nothing to a solver. The
inputs are a and f. That equation lies among the implicit branch's forms.

Each fit has a process of its own, whose peak memory includes the data. The targets are 600 seconds,
4,000 MB, and 15 times the time for ten times the nodes.
"""

import argparse
import json
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from kept import RESULTS
from scipy.spatial import Delaunay

import branchwork as bw
from branchwork.cli.display import table
from branchwork.model.inputs.guards import UnfamiliarInput
from branchwork.runtime import files

SIZES = {"mesh": (10_000, 100_000), "meshes": (10_000, 100_000), "grid": (30**3, 64**3)}
RUNS, TEST_RUNS = 50, 5
WAVES, STEP = 12, 1e-4  # in a random field, and of the differences


def field(rng, dimension):
    """A random function of (nodes, d) points, of size 1, with its gradient and its Laplacian."""
    k, phases = rng.normal(0, 5, (dimension, WAVES)), rng.uniform(0, 2 * np.pi, WAVES)
    sizes = rng.normal(size=WAVES) * (2 / WAVES) ** 0.5

    def at(x):
        cos, sin = (f(x @ k + phases) * sizes for f in (np.cos, np.sin))
        return cos.sum(axis=1), -sin @ k.T, -cos @ (k**2).sum(axis=0)

    return at


def run(rng, x, bubble):
    """The (3, nodes) a, f and u = bubble · (1 + 0.3 · a random field)."""
    (log_a, slopes, _), (w, dw, ddw) = (field(rng, x.shape[1])(x) for _ in range(2))
    w, dw, ddw, a, b = 1 + 0.3 * w, 0.3 * dw, 0.3 * ddw, np.exp(0.5 * log_a), bubble(x)
    up, down = (np.array([bubble(x + s * e) for e in np.eye(x.shape[1])]).T for s in (STEP, -STEP))
    db, ddb = (up - down) / (2 * STEP), (up + down - 2 * b[:, None]).sum(axis=1) / STEP**2
    du, ddu = w[:, None] * db + b[:, None] * dw, w * ddb + 2 * (db * dw).sum(axis=1) + b * ddw
    return np.float32([a, -a * (ddu + 0.5 * (slopes * du).sum(axis=1)), b * w])


def box(x):
    return np.prod(4 * x * (1 - x), axis=1)


def lattice(nodes, dimension):
    side = np.linspace(0, 1, round(nodes ** (1 / dimension)))
    return np.stack(np.meshgrid(*[side] * dimension, indexing="ij"), -1).reshape(-1, dimension)


def plate(rng, nodes):
    """The points and triangles of a square with a random hole, and a function that is 0 on both."""
    centre, radius = rng.uniform(0.4, 0.6, 2), rng.uniform(0.1, 0.2)
    x = lattice(nodes / (1 - np.pi * radius**2), 2)
    gap = x[1, 1]
    x += rng.uniform(-0.25, 0.25, x.shape) * gap * (box(x) > 0)[:, None]
    angles = np.linspace(0, 2 * np.pi, round(2 * np.pi * radius / gap), endpoint=False)
    rim = centre + radius * np.c_[np.cos(angles), np.sin(angles)]
    x = np.r_[rim, x[np.linalg.norm(x - centre, axis=1) > radius + gap / 2]]
    cells = Delaunay(x).simplices

    def bubble(x):
        return box(x) * (1 - radius**2 / ((x - centre) ** 2).sum(axis=1))

    return x, cells[(cells >= len(rim)).any(axis=1)], bubble


def tetrahedra(side):
    """Kuhn's six tetrahedra in each cube of a lattice."""
    corners = np.arange(side**3).reshape(side, side, side)[:-1, :-1, :-1].reshape(-1, 1, 1)
    orders = [(i, j, 3 - i - j) for i in range(3) for j in range(3) if i != j]
    return (corners + np.cumsum(np.c_[[0] * 6, side ** np.array(orders)], 1)).reshape(-1, 4)


def generate(kind, nodes, folder):
    """Keep each run in a file, with its mesh unless that is the last run's."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, x, bubble = np.random.default_rng(0), lattice(nodes, 3), box
    for k in range(RUNS + TEST_RUNS):
        mesh = {}
        if kind == "meshes" or (kind == "mesh" and not k):
            x, cells, bubble = plate(rng, nodes)
            mesh = {"points": x, "cells": cells}
        elif kind == "tets" and not k:
            mesh = {"points": x, "cells": tetrahedra(round(nodes ** (1 / 3)))}
        with files.atomic(folder / f"{k}.npz") as draft, draft.open("wb") as stream:
            np.savez(stream, fields=run(rng, x, bubble), **mesh)


def samples(kind, folder, rows):
    runs = [np.load(folder / f"{k}.npz") for k in rows]
    a, f, u = map(list, zip(*(x["fields"] for x in runs), strict=True))
    if kind == "grid":
        a, f, u = (np.reshape(x, (-1, *[round(len(a[0]) ** (1 / 3))] * 3)) for x in (a, f, u))
        return bw.Dataset({"a": a, "f": f}, u)
    holders = runs if kind == "meshes" else [np.load(folder / "0.npz")]
    meshes = [bw.Mesh(x["points"], x["cells"]) for x in holders]
    return bw.Dataset({"a": a, "f": f}, u, mesh=meshes if kind == "meshes" else meshes[0])


def measured(kind, folder):
    warnings.simplefilter("ignore", UnfamiliarInput)
    train = samples(kind, folder, range(RUNS))
    start, used = time.perf_counter(), time.process_time()
    model = bw.fit(train)
    seconds, used = time.perf_counter() - start, time.process_time() - used
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    test = samples(kind, folder, range(RUNS, RUNS + TEST_RUNS))
    found = bw.evaluate(model, test, extrapolate=True)
    return {
        "branch": model.details["branch"],
        "error": found.relative_l2,
        "budget": model.budget.total,
        "coverage": found.coverage,
        "seconds": seconds,
        "CPU seconds": used,
        "MB": peak,
    }


def in_a_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    usual = [f"{kind}-{nodes}" for kind, sizes in SIZES.items() for nodes in sizes]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=usual, help=", ".join(usual))
    parser.add_argument("--cache", type=Path, default=RESULTS, help="keeps the generated data")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each task")
    options, rows, first = parser.parse_args(), [], {}
    for task in options.tasks:
        (kind, _, nodes), folder = task.rpartition("-"), options.cache / f"large-{task}"
        if kind not in (*SIZES, "tets") or not nodes.isdigit():
            parser.error(f"a task is a kind and a number of nodes: {', '.join(usual)}")
        if not (folder / f"{RUNS + TEST_RUNS - 1}.npz").exists():
            in_a_process(generate, kind, int(nodes), folder)
        row = {"task": task} | in_a_process(measured, kind, folder)
        rows.append(row | {"time ratio": row["seconds"] / first.setdefault(kind, row["seconds"])})
        if options.json:
            print(json.dumps(rows[-1]), flush=True)
    if not options.json:
        print(table(list(rows[0]), [list(row.values()) for row in rows]))


if __name__ == "__main__":
    main()
