"""How the error of a fit falls when it is given ten times the effort.

    python benchmarks/scaling.py [--tasks ...] [--efforts 30 300] [--branch NAME] [--seed 0]

By default each effort is the `seconds` of a whole `bw.fit`. With `--branch`, that branch trains
alone for one round of so many nominal seconds, which does not depend on the machine or its load.
Errors are mean relative L2 errors on test samples.
"""

import argparse
import time
from pathlib import Path

import fitting
import numpy as np
from kept import RESULTS

import branchwork as bw
from branchwork.cli.display import table
from branchwork.train.branches.catalogue import BRANCHES
from branchwork.train.candidate import Brief, Effort
from branchwork.train.prepare.split import Split, split
from branchwork.train.prepare.task import Task

TASKS = "darcy85", "burgers-stirred", "transport-2d"


def samples(task, options):
    """Yield the training and test sets. "darcy85" is `tasks.darcy`, and others are `fitting`'s."""
    if task != "darcy85":
        yield from fitting.samples(task, options)
        return
    for seed, (part, count) in enumerate({"train": 1000, "test": 100}.items()):
        path = options.results / f"{task}-{part}.npz"
        if not path.exists():
            import tasks

            bw.Dataset(*tasks.darcy(count, seed)).save(path)
        yield bw.read(path).loaded()


def alone(train, test, branch, work, seed):
    """Return the test error of one branch that trains on the usual share of the training set."""
    both = bw.Dataset(
        {
            name: np.concatenate([field.values, test.input_fields[name].values])
            for name, field in train.input_fields.items()
        },
        np.concatenate([train.outputs, test.outputs]),
        train.output.axes,
        {name: field.axes for name, field in train.input_fields.items()},
    )
    rows, tested = split(train, seed), np.arange(len(train), len(both))
    task = Task(both, Split(rows.training, rows.validation, tested, np.arange(len(both))), seed)
    return BRANCHES[branch].start(task, Brief(work=work)).advance(Effort(work)).error(task, tested)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--efforts", nargs="+", type=float, default=[30, 300])
    parser.add_argument("--branch", choices=BRANCHES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=RESULTS, help="where the data are kept")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    rows = []
    for task in options.tasks:
        (train, test), errors = samples(task, options), []
        for effort in options.efforts:
            start = time.process_time()
            if options.branch:
                errors.append(alone(train, test, options.branch, effort, options.seed))
            else:
                model = bw.fit(train, effort, seed=options.seed)
                errors.append(bw.evaluate(model, test, extrapolate=True).relative_l2)
            seconds, gain = time.process_time() - start, errors[0] / errors[-1]
            rows.append([task, f"{effort:g}", f"{seconds:.0f}", f"{errors[-1]:.2e}", f"{gain:.1f}"])
            print(*rows[-1], flush=True)
    print(table(["task", "effort", "CPU seconds", "error", "times less"], rows))


if __name__ == "__main__":
    main()
