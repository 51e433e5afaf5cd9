"""Run other libraries' models on the benchmark tasks, and report them beside `fit`.

    cd benchmarks
    python -m peers pace --public FOLDER    # on the two quiet cores that timed `fit`
    python -m peers train --public FOLDER   # anywhere; add --device cuda for a GPU
    python -m peers report
    python -m peers plot steady/aquifer steady/darcy -o runs.png

A peer has our runs and our time on two cores, and then ten times both. `pace` times a training step
of each setting, and `train` takes as many steps as fit into the time. Preparing data is free.

Each of a peer's settings has the whole time on four fifths of the runs, and the rest choose among
them. The chosen one is trained again on all runs, and only then tested. A network keeps that
setting in its tenfold job. Results are added to peer_results.csv, and are never run again.
Our own rows come from the other benchmarks' `--record`. They set the peers' time, so a task that
lacks one is left out.
"""

import argparse
import multiprocessing
import os
import time
from fnmatch import fnmatch
from pathlib import Path

from kept import COLUMNS, RECORD, RESULTS, US, rows

from peers import report
from peers.cases import CASES

PUBLIC = "*/darcy16", "*/graetz", "*/elastic_block", "*/holed_poisson", "*-public", "*/burgers-16"


def selected(options):
    """Yield each case and peer that was asked for, in the order of the patterns and of `CASES`."""
    ours = {(x["task"], int(x["our_runs"])): x for x in rows(options.results) if x["peer"] == US}
    cases = (
        case
        for pattern in options.tasks
        for case in CASES
        if fnmatch(case.task, pattern) or fnmatch(f"{case.task}-{case.runs}", pattern)
    )
    for case in dict.fromkeys(cases):
        readable = options.public or not any(fnmatch(case.task, x) for x in PUBLIC)
        if readable and (case.task, case.runs) in ours:
            seconds = float(ours[case.task, case.runs]["seconds"])
            for peer in case.peers:
                if peer in (options.peers or case.peers):
                    yield case._replace(seconds=seconds), peer


def pace(options):
    from peers import jobs

    for case, peer in selected(options):
        jobs.pace(case, peer, options)


def train(options):
    """Make the data in some processes and run the jobs in others, until all end or time is up."""
    from peers import data, jobs

    end = time.time() + options.limit
    # The generators stay off the GPU, and each keeps to one core. A GPU may run 32 streams.
    os.environ.update(JAX_PLATFORMS="cpu", OMP_NUM_THREADS="1", CUDA_DEVICE_MAX_CONNECTIONS="32")
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    options.together = options.together or (10 if options.device == "cuda" else 1)
    if not options.results.exists():
        options.results.write_text(COLUMNS + "\n")
    results, context = rows(options.results), multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(options.generators) as generators:
        queue, wanted = manager.Queue(), {}
        for case, peer in selected(options):
            key = case.task, str(case.runs), peer
            done = {int(x["times"]): x for x in results if (*x.values(),)[:3] == key}
            if left := sorted({*options.times} - done.keys()):
                queue.put((case, peer, done))
                for count in map(case.runs_at, left):
                    wanted[data.path_of(case, count, options.cache)] = case, count, options
        for path, arguments in wanted.items():
            failed = path.with_suffix(".failed")
            failed.unlink(missing_ok=True)

            def fail(error, failed=failed):
                print(f"{failed.stem}: {error!r}", flush=True)
                failed.touch()

            generators.apply_async(data.keep, arguments, error_callback=fail)
        arguments = queue, options
        workers = [
            context.Process(target=jobs.work, args=arguments) for _ in range(options.processes)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(max(end - time.time(), 0))
            worker.kill()


def main():
    parser = argparse.ArgumentParser(
        "python -m peers", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("command", choices=["pace", "train", "report", "plot"])
    add("tasks", nargs="*", default=["*"], help="such as steady/darcy-20, or 'fitting/*'")
    add("--peers", nargs="+", choices=sorted({peer for case in CASES for peer in case.peers}))
    add("--public", type=Path, help="holds the public files; without it their tasks are left out")
    add("--cache", type=Path, default=RESULTS, help="keeps the generated data")
    add("--results", type=Path, default=RECORD)
    add("--paces", type=Path, default=RECORD.with_name("peer_paces.csv"))
    add("--times", nargs="+", type=int, choices=[1, 10], default=[1, 10], help="our allowance")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--processes", type=int, default=1, help="that train, each on one core")
    add("--together", type=int, help="jobs at a time in each process: 10 on a GPU, and else 1")
    add("--generators", type=int, default=1, help="processes that make data")
    add("--limit", type=float, default=1e6, help="seconds after which unfinished jobs are dropped")
    add("--compiled", action="store_true", help="let XLA take the same steps sooner, on a CPU")
    add("--eager", action="store_true", help="use no CUDA graphs")
    add("--steps", type=int, help="a rehearsal of so many steps, into other --results")
    add("-o", "--output", type=Path, default=RESULTS / "runs.png", help="the plot's file")
    options = parser.parse_args()
    if options.steps and options.results == RECORD:
        parser.error("a rehearsal is no fair run: give it other --results")
    if options.compiled and options.device != "cpu":
        parser.error("--compiled is for the CPU: leave it out, or leave out --device")
    if options.command == "plot" and not {*options.tasks} <= {x.task for x in CASES}:
        parser.error("name the tasks to plot, such as steady/aquifer")
    options.cache.mkdir(parents=True, exist_ok=True)
    if options.command == "report":
        print(*report.tables(rows(options.results)), sep="\n\n")
    elif options.command == "plot":
        report.plot(rows(options.results), options.tasks, options.output)
    else:
        {"pace": pace, "train": train}[options.command](options)


if __name__ == "__main__":
    main()
