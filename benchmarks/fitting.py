"""`bw.fit` with all defaults beside DeepXDE and FNO: test error against wall time.

    python benchmarks/fitting.py [--tasks ...] [--methods ...] [--seeds ...] [--public FOLDER]

Each run has a process of its own, so compilation counts and imports do not. A finished run is kept
in the results folder and never repeated. The tables and fitting.png cover all the kept runs, so the
work can be done in pieces; `--methods` with no name only reports.

Our curve is the test error of each model as it takes the lead on validation. A peer's final error
is that of its last step. Times and errors are medians over the seeds.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from kept import RESULTS

import branchwork as bw
from branchwork.cli.display import table
from branchwork.runtime import files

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
PUBLIC = {
    "antiderivative-public": "antiderivative_aligned_{}.npz",
    "burgers-16": "burgers_{}_16.pt",
    "darcy-16": "darcy_{}_16.pt",
}
# The peers are told these periodic axes. `fit` is not.
PERIODIC = {"burgers-fno": [0], "burgers-sharp": [0], "burgers-stirred": [0], "burgers-16": [1]}
PEERS = {"deepxde": "DeepXDE", "pod": "DeepXDE POD", "fno": "FNO"}
LABELS = {"branchwork": "Branchwork", **PEERS}


def samples(task, options):
    """The training and test sets. Those of a named problem are generated once, and kept."""
    for seed, part in enumerate(("train", "test")):
        if task in PUBLIC:
            yield bw.read(options.public / PUBLIC[task].format(part)).loaded()
            continue
        path = options.results / f"{task}-{part}.h5"
        if not path.exists():
            count = 200 if part == "test" else 500 if task == "river" else 1000
            bw.generate(task, count, seed=seed).save(path)
        yield bw.read(path).loaded()


def run(task, method, seed, options):
    train, test = samples(task, options)
    if method == "branchwork":
        return ours(train, test, seed, options.results / f"{task}.bw")
    import peers

    settings = {"seconds": options.limit, "seed": seed, "periodic": PERIODIC.get(task, [])}
    if method == "fno":
        return {"curve": peers.fno(train, test, **settings)}
    return {"curve": peers.deeponet(train, test, pod=method == "pod", **settings)}


def ours(train, test, seed, path):
    fit, leaders = bw.fit, []
    start = time.perf_counter()

    def watch(model):
        leaders.append((time.perf_counter() - start, model))

    model = fit(train, seed=seed, watch=watch)
    watch(model)
    if seed == 0:
        model.save(path)
    curve = [(when, bw.evaluate(x, test, extrapolate=True).relative_l2) for when, x in leaders]
    return {"curve": curve, "branch": model.details["branch"]}


def kept(folder):
    """The finished runs, by task and then by method."""
    runs = {}
    for path in sorted(folder.glob("*.json")):
        task, method, _ = path.stem.rsplit("_", 2)
        runs.setdefault(task, {}).setdefault(method, []).append(json.loads(path.read_text()))
    return {task: runs[task] for task in sorted(runs, key=[*TARGETS, *runs].index)}


def final(runs):
    """The median of each number at the curves' ends."""
    return np.median([x["curve"][-1] for x in runs], axis=0).tolist()


def time_to(runs, error):
    reached = ([when for when, found in x["curve"] if found <= error] for x in runs)
    return float(np.median([min(times, default=np.inf) for times in reached]))


def error_at(runs, seconds):
    known = ([np.inf, *(found for when, found in x["curve"] if when <= seconds)] for x in runs)
    return float(np.median([errors[-1] for errors in known]))


def report(results):
    alone, beside = [], []
    for task, methods in results.items():
        if not (own := methods.get("branchwork")):
            continue
        seconds, error = final(own)
        branches = "/".join(sorted({x["branch"] for x in own}))
        target = f"{TARGETS[task]:.1e}" if TARGETS.get(task) else ""
        alone.append([task, len(own), branches, f"{error:.2e}", target, f"{seconds:.1f}"])
        for peer in (name for name in PEERS if name in methods):
            seconds, error, steps = final(methods[peer])
            reached, then = time_to(own, error), error_at(own, seconds)
            theirs = [PEERS[peer], f"{steps:.0f}", f"{seconds:.0f}", f"{error:.1e}"]
            gains = (
                f"{reached:.1f}",
                f"{seconds / reached:.1f}",
                f"{then:.1e}",
                f"{error / then:.2g}",
            )
            beside.append([task, *theirs, *gains])
    print(table(["task", "seeds", "branch", "error", "target", "seconds"], alone), end="\n\n")
    header = "task", "peer", "steps", "seconds", "error"
    print(table([*header, "we reach it at", "times sooner", "ours then", "times less"], beside))


def plot(results, path):
    from matplotlib.figure import Figure

    columns = min(len(results), 4)
    rows = -(-len(results) // columns)
    figure, lines = Figure((3.4 * max(columns, 2), 2.7 * rows + 0.5), layout="constrained"), {}
    for k, (task, methods) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, k, title=task, xscale="log", yscale="log")
        for method, runs in methods.items():
            style = {"color": f"C{list(LABELS).index(method)}", "marker": ".", "alpha": 0.8}
            style["drawstyle"] = "default" if method in PEERS else "steps-post"
            for x in runs:
                (lines[LABELS[method]],) = axes.plot(*np.transpose(x["curve"])[:2], **style)
        if TARGETS.get(task):
            lines["target"] = axes.axhline(TARGETS[task], color="grey", linestyle=":")
    figure.supxlabel("wall time (s)")
    figure.supylabel("mean relative L2 test error")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines))
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", help="named problems, or public sets")
    parser.add_argument("--methods", nargs="*", choices=LABELS, default=list(LABELS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--limit", type=float, help="the most seconds that a peer may train")
    parser.add_argument("--public", type=Path, help=f"holds {', '.join(PUBLIC.values())}")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    tasks = options.tasks or [x for x in TARGETS if options.public or x not in PUBLIC]
    if PUBLIC.keys() & tasks and not options.public:
        parser.error("a public set needs --public FOLDER")
    folder = options.results / "fitting"
    folder.mkdir(parents=True, exist_ok=True)
    jobs = [(task, x, seed) for seed in options.seeds for task in tasks for x in options.methods]
    for job in jobs:
        path = folder / "{}_{}_{}.json".format(*job)
        if path.exists():
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(run, *job, options).result()
        with files.atomic(path) as draft:
            draft.write_text(json.dumps(result))
        print("{} {} seed {}: {:.1f} s, {:.2e}".format(*job, *result["curve"][-1]), flush=True)
    if results := kept(folder):
        report(results)
        plot(results, options.results / "fitting.png")


if __name__ == "__main__":
    main()
