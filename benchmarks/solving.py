"""`bw.generate` beside other solvers, per sample and at equal accuracy, warm and in float64.

    python benchmarks/solving.py [burgers] [plane] [box] [reaction] [commands]

Our time covers drawing the inputs, solving, checking by refinement and making the data set. A peer
is handed its inputs, and only solves. Errors are the mean relative L2 distance from a solution at
least a thousand times tighter, and each peer has about the cheapest grid and step for its error.
`commands` times 1,200 samples of each named problem as a whole command.
"""

import json
import subprocess
import sys
import tempfile
import time

import numpy as np
import scipy.sparse as sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import spsolve

import branchwork as bw
from branchwork.cli.display import table
from branchwork.problems.loading import as_problem, named

SAMPLES = 1000
CHECKED = 50


def timed(run, count, repeats=3, clock=time.perf_counter):
    """A warm function's result, and its least time in milliseconds per sample."""
    result, times = run(), []
    for _ in range(repeats):
        start = clock()
        run()
        times.append(clock() - start)
    return result, 1e3 * min(times) / count


def error(values, truth):
    count = min(len(values), len(truth))
    values, truth = (np.reshape(a[:count], (count, -1)) for a in (values, truth))
    return np.mean(np.linalg.norm(values - truth, axis=1) / np.linalg.norm(truth, axis=1))


def ours(problem, tol, repeats=3):
    """Our error and time, and the truth."""
    data, cost = timed(lambda: bw.generate(problem, SAMPLES, tol=tol), SAMPLES, repeats)
    truth = bw.generate(problem, CHECKED, tol=min(tol / 1000, 1e-8))
    return (error(data.outputs, truth.outputs), cost), truth


def burgers():
    import exponax
    import jax

    jax.config.update("jax_enable_x64", True)
    for name, nodes, steps, count in (
        ("burgers-fno", 160, 64, 500),
        ("burgers-fno", 128, 40, 500),
        ("burgers-sharp", 1536, 400, 50),
    ):
        mine, truth = ours(name, 1e-7, repeats=20)
        stepper = exponax.stepper.Burgers(
            1, 2 * np.pi, nodes, 1 / steps, diffusivity=as_problem(name).viscosity, order=4,
            dealiasing_fraction=1.0, conservative=True, single_channel=True,
        )  # fmt: skip
        march = jax.jit(jax.vmap(exponax.repeat(stepper.step_fourier, steps)))
        inputs = bw.generate(name, count).inputs

        def run(march=march, inputs=inputs, nodes=nodes):
            modes = np.zeros((len(inputs), 1, nodes // 2 + 1), complex)
            modes[:, 0, :65] = np.fft.rfft(inputs) * nodes / 128
            every = -(-nodes // 128)
            values = np.fft.irfft(np.asarray(march(modes))[:, 0], 128 * every)[:, ::every]
            return values * 128 * every / nodes

        values, cost = timed(run, count)
        yield name, f"exponax, {nodes}×{steps}", error(values, truth.outputs), cost, *mine


def plane():
    """−Δu + a·∇u + r·u = f with mild random coefficients, on 63×63 unknowns."""
    import pyamg

    flow = bw.Input(field={"kind": "rbf", "length": 0.2})
    reaction = bw.Input(field={"kind": "rbf", "length": 0.2, "mean": 5})
    source = "10*sin(pi*x)*sin(pi*y)"
    problem = bw.AdvectionDiffusion(((0, 1), (0, 1)), 1, (flow, flow), reaction, source)
    mine, truth = ours(as_problem(problem, ["sampling.points=65"]), 1e-4)
    wave, h = np.sin(np.pi * np.linspace(0, 1, 65)[1:-1]), 1 / 64
    right, offsets = 10 * h**2 * np.outer(wave, wave).ravel(), [63, 1, 0, -1, -63]

    def diagonals(i):
        a, b, r = (truth.inputs[k][i, 1:-1, 1:-1] for k in ("velocity_x", "velocity_y", "reaction"))
        up, down = -1 + h * b / 2, -1 - h * b / 2
        up[:, -1] = down[:, 0] = 0
        rows = -1 + h * a / 2, up, 4 + h**2 * r, down, -1 - h * a / 2
        return np.stack([np.roll(row.ravel(), k) for row, k in zip(rows, offsets, strict=True)])

    def matrix(i):
        return sparse.dia_array((diagonals(i), offsets), shape=(63**2, 63**2))

    def banded(i):
        band = np.zeros((63**2, 190)).T
        band[126 - np.array(offsets)] = diagonals(i)
        return lapack.dgbsv(63, 63, band, right, overwrite_ab=True)[2]

    def multigrid(i):
        return pyamg.ruge_stuben_solver(matrix(i).tocsr()).solve(right, tol=1e-4)

    peers = {
        "SciPy spsolve": lambda i: spsolve(matrix(i).tocsc(), right, "MMD_AT_PLUS_A"),
        "banded LAPACK": banded,
        "PyAMG": multigrid,
    }
    for name, solve in peers.items():
        values, cost = timed(lambda solve=solve: [solve(i) for i in range(CHECKED)], CHECKED)
        yield "2D, 63×63", name, error(values, truth.outputs[:, 1:-1, 1:-1]), cost, *mine


def box():
    """The same equation in a cube, on 32³ unknowns. Both sides are timed in CPU seconds."""
    import pyamg

    flow = bw.Input(field={"kind": "rbf", "length": 0.2})
    reaction = bw.Input(field={"kind": "rbf", "length": 0.2, "mean": 5})
    source = "30*sin(pi*x)*sin(pi*y)*sin(pi*z)"
    problem = bw.AdvectionDiffusion([(0, 1)] * 3, 1, flow, reaction, source)
    count, h, inner = 8, 1 / 33, np.s_[:, 1:-1, 1:-1, 1:-1]
    truth = bw.generate(problem, count, points=34, tol=1e-7)
    data, cost = timed(
        lambda: bw.generate(problem, 100, points=34, tol=1e-2), 100, 2, time.process_time
    )
    mine = error(data.outputs, truth.outputs), cost

    def along(k, matrix):
        return sparse.kron(sparse.kron(sparse.eye(32**k), matrix), sparse.eye(32 ** (2 - k)), "csr")

    second = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (32, 32)) / h**2
    first = sparse.diags([-1.0, 1.0], [-1, 1], (32, 32)) / (2 * h)
    laplacian, slopes = sum(along(k, second) for k in range(3)), [along(k, first) for k in range(3)]
    right = 30 * np.einsum("i,j,k", *[np.sin(np.pi * h * np.arange(1, 33))] * 3).ravel()
    names, operands = [*problem.velocities, "reaction"], [*slopes, sparse.eye(32**3)]
    tables = [truth.inputs[name][inner].reshape(count, -1) for name in names]
    matrices = [
        sum((sparse.diags(x) @ y for x, y in zip(sample, operands, strict=True)), laplacian).tocsr()
        for sample in zip(*tables, strict=True)
    ]
    shared = pyamg.ruge_stuben_solver(laplacian).aspreconditioner()
    peers = {
        "PyAMG, classical": lambda a: pyamg.ruge_stuben_solver(a).solve(right, tol=1e-3),
        "PyAMG, aggregation": lambda a: pyamg.smoothed_aggregation_solver(a).solve(right, tol=1e-3),
        "PyAMG, one hierarchy for all": lambda a: pyamg.krylov.gmres(a, right, tol=1e-3, M=shared)[
            0
        ],
    }
    for name, solve in peers.items():
        values, cost = timed(lambda f=solve: list(map(f, matrices)), count, 1, time.process_time)
        yield "3D, 32³", name, error(values, truth.outputs[inner]), cost, *mine


def reaction():
    """Our loosest error is 1e-6. The script runs at that error, and on the output grid."""
    mine, truth = ours("diffusion-reaction", 1e-3, repeats=5)
    for cells, steps in (15, 4), (1, 1):
        finer = as_problem("diffusion-reaction", [f"sampling.sensors={99 * cells + 1}"])
        sources = bw.generate(finer, 100).inputs
        values, cost = timed(lambda: _crank_nicolson(sources, cells, steps), 100, 2)  # noqa: B023
        name = f"batched SciPy, {99 * cells}×{99 * steps}"
        yield "diffusion-reaction", name, error(values, truth.outputs), cost, *mine
    yield "diffusion-reaction", "py-pde, 99 cells", *_py_pde(), *mine


def _crank_nicolson(sources, cells, steps):
    """Second-order differences, with Adams–Bashforth for the square and one factorisation."""
    f, dt = sources[:, 1:-1].copy(), 1 / (99 * steps)
    ratio = 0.01 * dt * (99 * cells) ** 2 / 2
    factors = lapack.dpttrf(np.full(f.shape[1], 1 + 2 * ratio), np.full(f.shape[1] - 1, -ratio))[:2]
    u, before, result = np.zeros_like(f), np.zeros_like(f), np.zeros((100, len(f), 100))
    f *= dt
    for step in range(1, 99 * steps + 1):
        square = 0.005 * dt * u * u
        u = lapack.dpttrs(*factors, (2 * u + f + 3 * square - before).T, overwrite_b=True)[0].T - u
        before = square
        if step % steps == 0:
            result[step // steps, :, 1:-1] = u[:, cells - 1 :: cells]
    return result.transpose(1, 2, 0)


def _py_pde():
    """Runge–Kutta compiled once, with the source as a second field, on py-pde's cell centres."""
    import pde

    grid = pde.CartesianGrid([[0, 1]], 99)
    centres = grid.axes_coords[0]
    problem = as_problem("diffusion-reaction", [f"sampling.sensors={centres.tolist()}"])
    truth = bw.generate(problem, 20, points=(centres, np.linspace(0, 1, 100)), tol=1e-8)
    equation = pde.PDE({"u": "0.01*laplace(u) + 0.01*u**2 + f", "f": "0"}, bc={"value": 0})
    state = pde.FieldCollection([pde.ScalarField(grid), pde.ScalarField(grid)])
    stepper = pde.RungeKuttaSolver(equation, adaptive=False).make_stepper(state, 1 / 198)

    def run():
        result = np.zeros((20, 99, 100))
        for values, source in zip(result, truth.inputs, strict=True):
            state.data[:] = 0 * source, source
            for k in range(99):
                stepper(state, k / 99, (k + 1) / 99)
                values[:, k + 1] = state.data[0]
        return result

    values, cost = timed(run, 20)
    return error(values, truth.outputs), cost


def commands():
    with tempfile.TemporaryDirectory() as folder:
        for name in named():
            arguments = "generate", name, "-n", "1200", "-o", f"{folder}/{name}.h5", "--json"
            start = time.perf_counter()
            text = subprocess.check_output([sys.executable, "-m", "branchwork", *arguments])
            yield name, time.perf_counter() - start, json.loads(text)["accuracy"]


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (burgers, plane, box, reaction)}
    chosen = sys.argv[1:] or [*jobs, "commands"]
    if rows := [row for name in chosen if name != "commands" for row in jobs[name]()]:
        header = ["problem", "peer", "its error", "its ms", "our error", "our ms", "ratio"]
        print(table(header, [[*row, row[3] / row[5]] for row in rows]))
    if "commands" in chosen:
        print(table(["problem", "seconds", "accuracy"], list(commands())))
