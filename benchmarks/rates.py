"""The table of docs/theory/rates.md and the README's figure, from `branchwork study --paper -o
FOLDER`.

python benchmarks/rates.py FOLDER [docs/images/rates.png]
"""

import json
import sys
from pathlib import Path

from branchwork.studies.output import figures
from branchwork.studies.output.table import Record, row

# For each panel: its title, the variable, and the problem and method of each curve.
PANELS = (
    ("Burgers", "m", [("burgers", "paper"), ("burgers", "shared-exp")]),
    (
        "Advection and diffusion in 1D",
        "size",
        [("drift-1d", "paper"), ("drift-1d", "integrating-factor")],
    ),
    (
        "Bochner–Riesz trunk",
        "p",
        [(f"bochner-riesz, {kind} outputs", "paper") for kind in ("kinked", "analytic")],
    ),
)


def table(sweeps):
    print("| Case | Method | Sweep | Claimed | Measured | 95 % interval | Verdict |")
    print("|---|---|---|---|---|---|---|")
    for topic in dict.fromkeys(sweep.figure for sweep in sweeps):
        for sweep in (x for x in sweeps if x.figure == topic and x.claimed):
            problem, method, quantity, variable, *cells = row(sweep)
            what = variable if quantity == "error" else f"{quantity} in {variable}"
            print(f"| {' | '.join([problem, method, what, *cells])} |")


def picture(sweeps, path):
    panels = []
    for title, variable, curves in PANELS:
        found = {(x.problem, x.method): x for x in sweeps if x.variable == variable}
        chosen = [found[key] for key in curves]
        panels.append(figures.curves(chosen, chosen, title))
    Path(path).write_bytes(figures.png(figures.figure_of(panels), dpi=100))


if __name__ == "__main__":
    results = json.loads((Path(sys.argv[1]) / "results.json").read_text())
    errors, growth = (list(map(Record, results[key])) for key in ("sweeps", "growth"))
    table(errors + growth)
    if sys.argv[2:]:
        picture(errors, sys.argv[2])
