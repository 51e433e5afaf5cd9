"""What several benchmarks share: default fits of the named problems, and the file of results."""

import csv
from importlib.metadata import version
from pathlib import Path

import branchwork as bw

RESULTS = Path(__file__).parent / "results"
RECORD = Path(__file__).parent / "peer_results.csv"
COLUMNS = "task,our_runs,peer,times,runs,setting,seconds,steps,device,validation,error,versions"
US = "Branchwork"


def rows(path):
    """Return the rows of a CSV file as dicts, or none if it does not exist."""
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def append(path, columns, **row):
    """Add a row to a CSV file in one write, so that several processes can share the file."""
    with path.open("a", newline="") as stream:
        writer = csv.DictWriter(stream, columns.split(","), lineterminator="\n")
        if not stream.tell():
            writer.writeheader()
        writer.writerow(row)


def record_ours(task, runs, branch, seconds, error):
    """Put a default fit's result beside the peers'. The last row of a task and runs counts."""
    row = {"task": task, "our_runs": runs, "peer": US, "times": 1, "runs": runs, "setting": branch}
    figures = {"seconds": f"{seconds:.0f}", "device": "cpu", "error": f"{error:.2e}"}
    append(RECORD, COLUMNS, **row, **figures, versions=f"jax {version('jax')}")


def add_record_option(parser):
    parser.add_argument("--record", action="store_true", help=f"add the results to {RECORD.name}")


def add_options(parser, tasks):
    parser.add_argument("tasks", nargs="*", default=tasks)
    parser.add_argument("--models", type=Path, default=RESULTS, help="holds TASK.bw")


def fitted(task, folder):
    """The model's file, fitted to 1,000 samples of seed 0 if it is not there yet."""
    path = folder / f"{task}.bw"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        bw.fit(task).save(path)
    return path
