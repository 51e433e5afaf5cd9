"""The time and peak memory of every verb, beside the limits that Branchwork sets itself.

    python benchmarks/timing.py [PART ...] [--verbs VERB ...] [--sizes SIZE ...] [--folder FOLDER]

verbs       each verb through Python and the command line, cold and warm, at three sizes
meshes      the same for fit and predict on a folder of mesh files, at two sizes
rollout     the same for a roll-out
suggest     the same for the choice of the next runs
budget      whether fit keeps to --seconds, on a grid, a folder of meshes and trajectories
shapes      whether a new batch size or point count compiles again
busy        a default fit alone, and beside a process that keeps a core busy
prediction  predicting.py: the benchmark models beside FNO and beside our own solver;
            those that --models lacks are fitted first

The problems here serve no other benchmark. Cold is a first call in Python, imports included, and a
command with an empty compilation cache. Run it on an idle machine. It exits with 1 on a miss.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import kept
import processes

from branchwork.cli.display import table

PROBLEMS = {
    "rod.toml": """
        equation = "advection-diffusion"
        domain = [0, 2]
        diffusion = "0.05 + 0.02*x"
        velocity = 0.3
        nonlinearity = "u^3"
        source = { field = { kind = "rbf", length = 0.3 } }
        sampling = { points = 96, sensors = 96, tol = 1e-5 }
    """,
    "front.toml": """
        equation = "burgers"
        viscosity = 0.15
        time = 0.8
        initial = { low = -0.8, high = 0.8, slope = 1.5, curvature = 3, mean = 0 }
    """,
}
SIZES = "small", "usual", "large"
SAMPLES, POINTS = (100, 1000, 10_000), (96, 960, 9600)
GROWTH, BUSY = 12, 2.5  # the most that ten times the input, and a busy neighbour, may cost
CALL = """
import functools, json, time, warnings
times = [time.perf_counter()]
import numpy as np, branchwork as bw
warnings.simplefilter("ignore")
loaded = functools.cache(lambda path: bw.load(path))
for _ in range(2):
    {}
    times.append(time.perf_counter())
print(json.dumps(np.diff(times).tolist()))
"""


class Job(NamedTuple):
    """A verb as Python and as a command, in which N stands for each of the `amounts` in turn.

    A job with no Python is slow, and runs once. `limit` is for the warm command of usual size.
    """

    name: str
    amounts: tuple
    python: str
    command: str
    scales: bool = True
    limit: float | None = None


MODEL, READ = "loaded('model.bw')", "bw.read('samples-N.h5')"
JOBS = (
    Job("help", (None, "", None), "", "--help", False, 0.3),
    Job("info", (None, "", None), f"{MODEL}.summary()", "info model.bw", False, 1.0),
    Job(
        "solve, points",
        (1000, 10_000, 100_000),
        "bw.solve(bw.Burgers(0.15, 0.8, 'sin(x)'), np.linspace(-3, 3, N))",
        "solve front.toml --set initial=sin(x) --points N -o out.npy",
    ),
    Job(
        "generate, samples",
        SAMPLES,
        "bw.generate('rod.toml', N)",
        "generate rod.toml -n N -o out.h5",
    ),
    Job(
        "generate, points",
        POINTS,
        "bw.generate('rod.toml', 200, points=N)",
        "generate rod.toml -n 200 --points N -o out.h5",
    ),
    Job(
        "build, tolerance",
        (0.1, 0.01, 0.001),
        "bw.build('front.toml', N)",
        "build front.toml --tol N -o out.bw",
        False,
    ),
    Job(
        "fit kernel, samples",
        SAMPLES,
        f"bw.fit({READ}, branch='kernel')",
        "fit samples-N.h5 --branch kernel -o out.bw",
    ),
    Job(
        "fit kernel, points",
        POINTS,
        "bw.fit(bw.read('points-N.h5'), branch='kernel')",
        "fit points-N.h5 --branch kernel -o out.bw",
    ),
    Job("fit, samples", SAMPLES, "", "fit samples-N.h5 -o out.bw"),
    Job(
        "predict, samples",
        SAMPLES,
        f"{MODEL}.predict({READ}.inputs)",
        "predict model.bw samples-N.h5 -o out.npy",
        limit=1.5,
    ),
    Job(
        "predict, points",
        POINTS,
        f"{MODEL}.predict(bw.read('points-96.h5').inputs, np.linspace(0, 2, N))",
        "predict model.bw points-96.h5 --points points-N.h5 -o out.npy",
        limit=1.5,
    ),
    Job(
        "evaluate, samples",
        SAMPLES,
        f"bw.evaluate({MODEL}, {READ})",
        "evaluate model.bw samples-N.h5",
    ),
    Job(
        "invert, points",
        (10, 100, 1000),
        f"x, u = np.load('seen-N.npy').T; {MODEL}.invert('source', u, x, noise=0.01)",
        "invert model.bw seen-N.npy --noise 0.01 -o out.npz",
    ),
    Job(
        "study kernel, samples",
        SAMPLES,
        f"bw.study({READ}, methods='kernel', variables='samples', seeds=1)",
        "study samples-N.h5 --branch kernel --variable samples --seeds 1",
    ),
    Job("export", (None, "", None), f"{MODEL}.export('out.onnx')", "export model.bw", False),
)
FIELDS = "inputs='k,load', outputs='T'", "--inputs k,load --outputs T"
NODES = 400, None, 10_000
SECTIONS = {
    "verbs": JOBS,
    "meshes": (
        Job(
            "fit kernel, mesh nodes",
            NODES,
            f"bw.fit(bw.read('runs-N', {FIELDS[0]}), branch='kernel')",
            f"fit runs-N {FIELDS[1]} --branch kernel -o mesh-N.bw",
        ),
        Job(
            "predict, mesh nodes",
            NODES,
            f"x = bw.read('runs-N', {FIELDS[0]}); "
            "loaded('mesh-N.bw').predict(x.inputs, mesh=x.mesh)",
            "predict mesh-N.bw runs-N -o results-N",
        ),
    ),
    "rollout": (
        Job(
            "rollout, steps",
            (100, None, 3000),
            "loaded('ring.bw').rollout(np.load('ring.npz')['c'][:2], N)",
            "rollout ring.bw ring.npz --samples 2 --steps N -o out.h5",
        ),
    ),
    "suggest": (
        Job(
            "suggest, candidates",
            (100, None, 10_000),
            f"loaded('few.bw').suggest({READ}.inputs, 10)",
            "suggest few.bw samples-N.h5 --count 10 -o out.npz",
        ),
    ),
}
BUDGETED = "samples-1000.h5", f"runs-400 {FIELDS[1]}", "ring.npz --states c"
BUDGETS, OVERRUN = (10, 20), 1.1  # seconds, and the most that a fit may take of them
PREPARE = f"""
from pathlib import Path
import meshio, numpy as np, skfem as fem, branchwork as bw
data = bw.generate("rod.toml", {max(SAMPLES)})
for count in {SAMPLES}:
    data[:count].save(f"samples-{{count}}.h5")
for count in {POINTS}:
    bw.generate("rod.toml", 200, points=count).save(f"points-{{count}}.h5")
for x in (np.linspace(0.1, 1.9, count) for count in (10, 100, 1000)):
    np.save(f"seen-{{len(x)}}.npy", np.c_[x, np.interp(x, data.points[:, 0], data.outputs[-1])])
bw.fit(data[-30:], branch="kernel").save("few.bw")

# Thirty runs on one mesh, in which heat passes through a plate of varying conductivity.
random = np.random.default_rng(0)
for count in filter(None, {NODES}):
    line = np.linspace(0, 1, round(count**0.5))
    basis = fem.Basis(mesh := fem.MeshTri.init_tensor(line, line), fem.ElementTriP1())
    conduction = fem.BilinearForm(lambda u, v, w: w.k * (u.grad * v.grad).sum(axis=0))
    (folder := Path(f"runs-{{count}}")).mkdir(exist_ok=True)
    rows, heat = ["file,load"], fem.LinearForm(lambda v, w: v).assemble(basis)
    for run, load in enumerate(random.uniform(1, 2, 30)):
        k = np.exp(0.5 * np.sin(random.normal(0, 3, 2) @ mesh.p + run))
        matrix = conduction.assemble(basis, k=basis.interpolate(k))
        fields = dict(k=k, T=fem.solve(*fem.condense(matrix, load * heat, D=basis.get_dofs())))
        points = np.c_[mesh.p.T, 0 * k]
        meshio.Mesh(points, dict(triangle=mesh.t.T), fields).write(folder / f"{{run}}.vtu")
        rows.append(f"{{run}}.vtu,{{load}}")
    (folder / "parameters.csv").write_text("\\n".join(rows))

# Eight runs of waves that travel and spread round a ring.
x, t, k = np.arange(256) * np.pi / 128, np.arange(40) / 10, np.arange(1, 9)
waves = random.normal(size=(8, 1, 8, 2)) @ [1, 1j] * np.exp(-np.outer(t, 1j * k + 1e-3 * k**2))
np.savez("ring.npz", c=(waves / k @ np.exp(1j * np.outer(k, x))).real, t=t, x=x)
bw.fit(bw.read("ring.npz", states="c"), branch="recurrent").save("ring.bw")
bw.fit(bw.generate("rod.toml", 1000, seed=1), seconds=6, branch="unrolled").save("model.bw")
"""
SHAPES = """
import jax.monitoring, numpy as np, branchwork as bw
model, inputs = bw.load("model.bw"), bw.read("samples-1000.h5").inputs
compiled, random = [], np.random.default_rng(0)
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
)
for _ in range(2):
    compiled.clear()
    for count, points in np.exp(random.uniform(0, 6.9, (20, 2))).astype(int):
        model.predict(inputs[:count], random.uniform(0, 2, points))
print(sum(compiled))
"""


class Bench:
    """A folder with the inputs, and the checks made so far as (what, found, limit)."""

    def __init__(self, folder):
        self.folder, self.checks, self.seconds = Path(folder).resolve(), [], {}
        for name, text in PROBLEMS.items():
            (self.folder / name).write_text(text)
        if not (self.folder / "model.bw").exists():
            processes.python("-c", PREPARE, cwd=folder)

    def commands(self, text, repeats):
        """Runs of one command, of which the first finds no compiled programs."""
        with tempfile.TemporaryDirectory() as cache:
            options = {"cwd": self.folder, "env": os.environ | {"XDG_CACHE_HOME": cache}}
            runs = [processes.branchwork(*text.split(), **options) for _ in range(repeats)]
        self.seconds[text] = runs[0].seconds
        return runs

    def measure(self, job, amount):
        python, command = (text.replace("N", str(amount)) for text in (job.python, job.command))
        runs = self.commands(command, 2 if python or job.limit else 1)
        row = dict.fromkeys(["Python cold s", "Python warm s", "Python MB"], "")
        if python:
            run = processes.python("-c", CALL.format(python), cwd=self.folder)
            row = dict(zip(row, [*json.loads(run.output), round(run.megabytes)], strict=True))
        warm = runs[1].seconds if runs[1:] else ""
        return row | {
            "CLI cold s": runs[0].seconds,
            "CLI warm s": warm,
            "CLI MB": round(runs[0].megabytes),
        }

    def verbs(self, options, jobs):
        lines = []
        for job in jobs:
            if options.verbs and job.name.replace(",", " ").split()[0] not in options.verbs:
                continue
            rows = {}
            for size, amount in zip(SIZES, job.amounts, strict=True):
                if amount is not None and size in options.sizes:
                    rows[size] = self.measure(job, amount)
                    print(job.name, amount, file=sys.stderr)
                    lines.append({"verb": job.name, "size": amount} | rows[size])
            self._check(job, rows.get("usual"), rows.get("large"))
        if lines:
            print(table(list(lines[0]), [list(line.values()) for line in lines]), end="\n\n")

    def _check(self, job, usual, tenfold):
        if usual and job.limit:
            self.checks.append((f"{job.name}: warm command, s", usual["CLI warm s"], job.limit))
        if usual and tenfold and job.scales:
            time = "Python warm s" if job.python else "CLI cold s"
            for what, key in ("time", time), ("memory", "CLI MB"):
                ratio = tenfold[key] / usual[key]
                self.checks.append((f"{job.name}: {what} for ten times as many", ratio, GROWTH))

    def budget(self, options):
        for data, seconds in itertools.product(BUDGETED, BUDGETS):
            (run,) = self.commands(f"fit {data} --seconds {seconds} -o out.bw", 1)
            self.checks.append((f"fit {data.split()[0]}, s", run.seconds, OVERRUN * seconds))

    def shapes(self, options):
        count = int(processes.python("-c", SHAPES, cwd=self.folder).output)
        self.checks.append(("predict: compilations in 20 more new shapes", count, 2))

    def busy(self, options):
        command = "fit samples-1000.h5 -o out.bw"
        alone = self.seconds.get(command) or self.commands(command, 1)[0].seconds
        with contextlib.ExitStack() as stack:
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(neighbour.kill)
            ratio = self.commands(command, 1)[0].seconds / alone
        self.checks.append(("fit: time beside a busy process", ratio, BUSY))

    def prediction(self, options):
        import predicting

        tasks = "burgers-fno", "advection-1d", "diffusion-reaction", "darcy"
        rows = [predicting.timings(x, kept.fitted(x, options.models), self.folder) for x in tasks]
        print(table(list(rows[0]), [list(row.values()) for row in rows]), end="\n\n")
        for task, row in zip(tasks, rows, strict=True):
            self.checks.append((f"{task}: info, s", row["info s"], 1.0))
            self.checks.append((f"{task}: predict, s", row["predict s"], 1.5))
            if row["FNO ms"]:
                self.checks.append(
                    (f"{task}: batch over FNO's", row["batch ms"] / row["FNO ms"], 0.2)
                )
            else:
                self.checks.append((f"{task}: one sample, ms", row["one ms"], 1.0))


def main():
    parts = *SECTIONS, "budget", "shapes", "busy", "prediction"
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--verbs", nargs="+", metavar="VERB", help="by default, all")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--folder", help="an existing folder that keeps the inputs between runs")
    parser.add_argument("--models", type=Path, default=kept.RESULTS, help="holds TASK.bw")
    options = parser.parse_args()
    if not set(options.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.folder or folder)
        for part in options.parts or parts:
            if part in SECTIONS:
                bench.verbs(options, SECTIONS[part])
            else:
                getattr(bench, part)(options)
    rows = [(*check, "met" if check[1] <= check[2] else "MISSED") for check in bench.checks]
    print(table(["check", "found", "at most", ""], rows))
    sys.exit(any(row[-1] != "met" for row in rows))


if __name__ == "__main__":
    main()
