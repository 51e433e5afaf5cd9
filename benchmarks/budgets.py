"""Seeded problems, each built at the default tolerance and searched for its worst input.

    python benchmarks/budgets.py [--seeds 0:340] [--workers N] [--limit SECONDS] [--json FILE]

A problem ends as one of:

held        it was built, and no input that was found breaks the budget
refused     within 10 CPU seconds, with a remedy; a tolerance that it names is built and searched
breach      an admissible input errs by more than the budget and the truth's own doubt
unanswered  the model refused an admissible input
unhelpful   the refusal was slow, or named no remedy, or one that does not work
crash       any other exception, or the death of the process
hang        building passed the limit of CPU seconds
undecided   the search passed the limit, or the truth could not be computed

It exits with 1 unless nine in ten held and the rest were refused.
"""

import argparse
import json
import multiprocessing
import re
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from queue import SimpleQueue

import budget_problems
from budget_search import Search, Unanswered

import branchwork as bw

REFUSAL_SECONDS = 10
REMEDY = re.compile(
    r"\b(give|use|make|narrow|widen|start|ask|fix|try|leave|needs|can be met)\b", re.I
)
NAMED_TOLERANCE = re.compile(r"can be met is about (\S+?)\.?$", re.M)
# The size of the first generation and the count of later ones, by the dimension and by whether the
# problem has time. The truth is dearer with each.
EFFORT = {(1, False): (64, 8), (1, True): (24, 3), (2, False): (12, 2), (2, True): (8, 1)}
EFFORT |= {(3, False): (8, 1), (3, True): (6, 1)}


class OutOfTime(BaseException):
    """Not an Exception, so that the code under trial cannot catch it."""


def trial(seed, effort=None):
    """What became of one seed's problem, as plain values."""
    family, problem = budget_problems.drawn(seed)
    row = {"seed": seed, "family": family, "problem": budget_problems.described(problem)}
    try:
        if model := _built(problem, row):
            _searched(problem, model, row, effort or EFFORT[problem.dimension, bool(problem.end)])
    except Unanswered as error:
        row |= {"outcome": "unanswered", "message": str(error)}
    except (OutOfTime, Exception) as error:
        outcome = "hang" if isinstance(error, OutOfTime) else "crash"
        if "method" in row and isinstance(error, OutOfTime | bw.BranchworkError):
            outcome = "undecided"
        frames = [x for x in traceback.extract_tb(error.__traceback__) if "site-" not in x.filename]
        places = " > ".join(f"{Path(x.filename).stem}:{x.lineno}" for x in frames[2:])
        row |= {"outcome": outcome, "message": f"{error!r} in {places}"}
    return row


def _built(problem, row):
    """The model at the default tolerance, or else at the one that the refusal names, or None."""
    start, model = time.process_time(), None
    try:
        model, row["outcome"] = bw.build(problem), "held"
    except bw.BranchworkError as error:
        row["message"] = str(error)
    row["seconds"] = round(time.process_time() - start, 2)
    if model is None:
        helpful = REMEDY.search(row["message"]) and "broke its budget" not in row["message"]
        row["outcome"] = "refused" if helpful and row["seconds"] <= REFUSAL_SECONDS else "unhelpful"
        if named := NAMED_TOLERANCE.search(row["message"]):
            try:
                model = bw.build(problem, tol=float(named[1]))
            except bw.BranchworkError as error:
                row |= {"outcome": "unhelpful", "message": f"{row['message']}\nThen: {error}"}
    return model


def _searched(problem, model, row, effort):
    budget, start = model.budget, time.process_time()
    row |= {"method": model.method, "size": model.size, "budget": budget.total, "kind": budget.kind}
    row["note"] = budget.note
    worst = Search(problem, model, row["seed"]).run(*effort)
    row |= {"checked": budget.measured, "error": worst.error, "doubt": worst.doubt}
    row["search seconds"] = round(time.process_time() - start, 2)
    if not worst.error - worst.doubt <= budget.total:
        row |= {"outcome": "breach", "readings": worst.readings}


def limited(seed, seconds):
    """A trial in a worker. One that is stuck in compiled code is killed at twice its CPU time."""

    def interrupt(*_):
        raise OutOfTime

    hard = resource.getrlimit(resource.RLIMIT_CPU)[1]
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time() + 2 * seconds) + 5, hard))
    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return trial(seed)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def trials(seeds, workers, seconds):
    """The rows in order. Each worker has a pool of its own, so that a death costs one seed only."""

    def pool():
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=25)

    def run(seed):
        worker = idle.get()
        try:
            return worker.submit(limited, seed, seconds).result()
        except BrokenProcessPool:
            worker, (family, problem) = pool(), budget_problems.drawn(seed)
            row = {"seed": seed, "family": family, "problem": budget_problems.described(problem)}
            return row | {"outcome": "crash", "message": "the process died"}
        finally:
            idle.put(worker)

    idle = SimpleQueue()
    for _ in range(workers):
        idle.put(pool())
    with ThreadPoolExecutor(workers) as threads:
        yield from threads.map(run, seeds)


def line(row):
    text = f"{row['seed']:>4} {row['family']:<17}{row['outcome']:<11}{row.get('seconds', 0):5.1f} s"
    if "error" in row:
        shares = (f"{key} {row[key] / row['budget']:.2f}" for key in ("checked", "error", "doubt"))
        text += " + {search seconds:4.1f} s  {method}, {kind}: ".format_map(row) + ", ".join(shares)
    text += ", raised" * ("first estimate" in row.get("note", ""))
    if row["outcome"] != "held":
        text += "".join(f"\n       {row[key]}" for key in ("problem", "message") if key in row)
    return text


def seed_range(text):
    """A seed, or a range such as 0:300 or 3:300:20."""
    return range(*map(int, text.split(":"))) if ":" in text else [int(text)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", nargs="+", type=seed_range, default=[range(340)], metavar="A:B")
    parser.add_argument("--workers", type=int, default=1, help="processes")
    parser.add_argument("--limit", type=float, default=90, help="CPU seconds for each problem")
    parser.add_argument("--json", type=Path, help="gets one row for each problem, as they finish")
    options, rows = parser.parse_args(), []
    seeds = [seed for part in options.seeds for seed in part]
    for row in trials(seeds, options.workers, options.limit):
        print(line(row), flush=True)
        rows.append(row)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    counts = Counter(row["outcome"] for row in rows)
    worst = max((row["error"] / row["budget"] for row in rows if "error" in row), default=0)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    print(f"The largest error is {worst:.2f} of its budget.")
    sys.exit(counts["held"] < 0.9 * len(rows) or counts["held"] + counts["refused"] < len(rows))


if __name__ == "__main__":
    main()
