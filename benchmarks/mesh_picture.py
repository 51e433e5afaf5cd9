"""Draw docs/images/mesh.png: a fit to 40 runs of `wake`, each on its own mesh, on 10 new ones.

python benchmarks/mesh_picture.py [FOLDER]

The runs, the model and the predictions stay in FOLDER, for a look in ParaView.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import meshio
import numpy as np
import tasks

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "images" / "mesh.png"


def write_runs(folder, task, output, count, seed):
    """Save runs of a mesh task as a simulator would: a VTU file each, and a table of scalars."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for k in range(count):
        run, name = task(np.random.default_rng([seed, k])), f"run_{k:02}.vtu"
        fields = {key: x for key, x in run.inputs.items() if np.ndim(x)} | {output: run.output}
        points = np.pad(run.points, [(0, 0), (0, 1)])
        meshio.Mesh(points, [("triangle", run.cells)], fields).write(folder / name)
        rows.append({"file": name} | {key: x for key, x in run.inputs.items() if not np.ndim(x)})
    with (folder / "parameters.csv").open("w", newline="") as table:
        writer = csv.DictWriter(table, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def main(folder):
    write_runs(folder / "runs", tasks.wake, "temperature", 40, seed=0)
    write_runs(folder / "new", tasks.wake, "temperature", 10, seed=1)
    for command in (
        ["fit", "runs", "--branch", "implicit", "--seconds", "90", "-o", "wake.bw"],
        ["evaluate", "wake.bw", "new", "--plot", PICTURE],
        ["predict", "wake.bw", "new", "-o", "results"],
    ):
        subprocess.run([sys.executable, "-m", "branchwork", *command], cwd=folder, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
