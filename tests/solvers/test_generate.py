import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from reference import with_readings
from scipy.integrate import cumulative_simpson, cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.sparse import diags_array, kron
from scipy.sparse.linalg import spsolve

import branchwork as bw
from branchwork.problems.loading import as_problem, from_table
from branchwork.solvers import refinement
from branchwork.solvers.sampling import draws
from branchwork.solvers.solve import solve_batch

SHAPES = {
    "burgers-fno": (128,),
    "burgers-sharp": (128,),
    "burgers-wang": (101, 101),
    "advection-1d": (128,),
    "diffusion-reaction": (100, 100),
    "darcy": (29, 29),
    "antiderivative": (100,),
    "river": (65, 49),
    "fisher-kpp": (128,),
    "burgers-stirred": (128,),
    "transport-2d": (33, 33),
}


@pytest.mark.parametrize("name", SHAPES)
def test_benchmark_problems(name):
    data, problem = bw.generate(name, 3, seed=4), as_problem(name)
    assert data.outputs.shape == (3, *SHAPES[name])
    assert 0 < data.metadata["accuracy"] <= problem.sampling.tol
    assert (from_table(data.metadata["problem"]), data.metadata["seed"]) == (problem, 4)
    if name in ("darcy", "transport-2d"):
        return
    # Splines through the recorded inputs must lead to the recorded outputs.
    values = {}
    for key, field in data.input_fields.items():
        spline = None if field.scalar else CubicSpline(field.points[:, 0], field.values[2])
        values[key] = float(field.values[2]) if spline is None else spline
    again = bw.solve(problem.substitute(**values), data.points[::7], 1e-4)
    gap = np.abs(again - data.outputs[2].ravel()[::7]).max() / np.abs(data.outputs[2]).max()
    assert gap < {"river": 1e-2, "burgers-sharp": 1e-2}.get(name, 2e-4)


def test_the_antiderivative_is_the_integral():
    data = bw.generate("antiderivative", 5)
    integral = cumulative_simpson(data.inputs, x=data.sensors[:, 0], initial=0)
    np.testing.assert_allclose(data.outputs, integral, atol=1e-6)


def test_darcy_is_the_five_point_solution():
    problem = as_problem("darcy", ["sampling.nodes=29", "sampling.tol=1e-9"])
    data = bw.generate(problem, 2)
    a = data.inputs[1]
    assert set(a.ravel()) == {3, 12}
    step = diags_array([28.0, -28.0], offsets=[0, -1], shape=(28, 27))
    same = diags_array([1.0], offsets=[0], shape=(27, 27))
    faces = (a[1:, 1:-1] + a[:-1, 1:-1]) / 2, (a[1:-1, 1:] + a[1:-1, :-1]) / 2
    slopes = kron(step, same), kron(same, step)
    matrix = sum(d.T @ diags_array(face.ravel()) @ d for d, face in zip(slopes, faces, strict=True))
    exact = spsolve(matrix.tocsc(), np.ones(27**2))
    np.testing.assert_allclose(data.outputs[1, 1:-1, 1:-1].ravel(), exact, atol=1e-10)


def test_a_sample_depends_only_on_the_seed_and_its_index():
    many = bw.generate("advection-1d", 120, seed=3)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        fewer = bw.generate("advection-1d", 57, seed=3, executor=pool)
    np.testing.assert_array_equal(fewer.inputs, many.inputs[:57])
    np.testing.assert_array_equal(fewer.outputs, many.outputs[:57])
    assert len(np.unique(many.inputs[:, 0])) == 120
    assert not np.isin(bw.generate("advection-1d", 57, seed=4).inputs, many.inputs).any()


def test_points_may_be_scattered_or_each_samples_own():
    points = np.random.default_rng(0).uniform(0, 1, (3, 7, 1))
    own, shared = (bw.generate("advection-1d", 3, points=p) for p in (points, points[1, :, 0]))
    assert (own.points.shape, shared.points.shape) == ((3, 7, 1), (7, 1))
    np.testing.assert_allclose(own.inputs, shared.inputs, atol=1e-13)
    np.testing.assert_allclose(own.outputs[1], shared.outputs[1], atol=1e-7)


def _input(low=-1, high=1, **keys):
    return bw.Input(low, high, slope=4, **keys)


SQUARE = ((0, 1), (0, 1))
SIDES = {"left": bw.Robin(2, _input(over="time", sensors=5)), "right": bw.Dirichlet(bw.Input(0, 1))}
WITH_SENSORS = [
    bw.Burgers(0.02, (0, 1), _input(sensors=9, interpolation="average")),
    bw.Burgers(
        0.1,
        0.3,
        _input(sensors=8, interpolation="fourier"),
        _input(over="space-time", sensors=(6, 3)),
    ),
    bw.Burgers(0.3, 0.5, (_input(sensors=16, interpolation="fourier"),) * 2),
    bw.ConservationLaw("u^2/2", 2, _input(sensors=12)),
    bw.AdvectionDiffusion((0, 1), _input(1, 9, sensors=7, interpolation="constant"), source=1),
    bw.AdvectionDiffusion((0, 1), 0.1, _input(sensors=4), boundary=SIDES, time=0.3),
    bw.AdvectionDiffusion(SQUARE, _input(1, 3, sensors=4), (_input(sensors=3), 1), source=1),
    bw.AdvectionDiffusion(SQUARE, source=_input(1, 2, sensors=5), mask="x + y < 1.5"),
    bw.Operator(lambda u, points: u(points) ** 2, _input(sensors=5), (0, 1)),
]


@pytest.mark.parametrize("problem", WITH_SENSORS)
def test_an_input_with_sensors_is_their_interpolant(problem):
    tol = 1e-2 if getattr(problem, "mask", None) else 1e-3
    data = bw.generate(problem, 2, points=9, tol=tol)
    readings = {name: field.values[1] for name, field in data.input_fields.items()}
    lines = {name: problem.slots[name].lines() for name in readings}
    alone = bw.solve(with_readings(problem, readings, lines), data.points, tol / 2)
    assert np.abs(data.outputs[1].reshape(alone.shape) - alone).max() < tol * np.abs(alone).max()


def test_each_samples_thresholds_are_followed():
    # With no source the flux is constant, so u is the integral of the diffusion's reciprocal.
    field = {"kind": "rbf", "length": 0.05, "transform": "where(u > 0, 100, 1)"}
    sides = {"left": "dirichlet", "right": bw.Dirichlet(1)}
    problem = bw.AdvectionDiffusion((0, 1), bw.Input(field=field), boundary=sides)
    data = bw.generate(as_problem(problem, ["sampling.sensors=50001"]), 6, points=11)
    exact = cumulative_trapezoid(1 / data.inputs, initial=0)[:, ::5000]
    np.testing.assert_allclose(data.outputs, exact / exact[:, -1:], atol=2e-4)
    assert data.metadata["accuracy"] < 1e-9


def test_a_batch_too_large_for_memory_is_solved_in_parts(monkeypatch):
    whole = bw.generate("advection-1d", 9)
    monkeypatch.setattr(refinement, "MAX_HELD", 20_000)
    np.testing.assert_allclose(bw.generate("advection-1d", 9).outputs, whole.outputs, atol=1e-7)


def test_a_batch_with_thousands_of_rough_readings():
    # With a piecewise constant diffusion and no source, u is the integral of its reciprocal.
    sides = {"left": "dirichlet", "right": bw.Dirichlet(1)}
    spec = bw.Input(interpolation="constant")
    problem = bw.AdvectionDiffusion((0, 1), spec, boundary=sides)
    readings = np.random.default_rng(0).uniform(1, 100, (3, 2000))
    lines, x = {"diffusion": problem.slots["diffusion"].lines(2000)}, np.arange(1, 11) / 10
    values, accuracy = solve_batch(problem, {"diffusion": readings}, lines, x, 1e-8)
    exact = np.cumsum(1 / readings, axis=1)[:, 199::200]
    assert np.abs(values - exact / exact[:, -1:]).max() < 1e-8
    assert accuracy <= 1e-8


def test_a_batch_of_burgers_with_different_means():
    problem = bw.Burgers(0.002, 1, bw.Input(-2, 2, slope=3))
    lines, x = {"initial": problem.slots["initial"].lines(300)}, np.linspace(-3, 3, 300)
    readings = draws.admissible(problem, lines, 8)
    values, _ = solve_batch(problem, readings, lines, x, 1e-9)
    for reading, row in zip(readings["initial"][::3], values[::3], strict=True):
        alone = bw.solve(with_readings(problem, {"initial": reading}, lines), x[::30], 1e-10)
        np.testing.assert_allclose(row[::30], alone, atol=2e-9)


@pytest.mark.parametrize(
    ("problem", "keys", "message"),
    [
        (bw.Burgers(0.1, 1, "sin(x)"), {}, "no Input"),
        (bw.AdvectionDiffusion((0, 1), bw.Input(field={"kind": "rbf"}), source=1), {}, "diffusion"),
        (
            bw.Burgers(0.1, 1, bw.Input(field={"kind": "rbf", "transform": "log(u)"})),
            {},
            "transform",
        ),
        (bw.Burgers(0.1, 1, (bw.Input(), 0)), {}, "gradient"),
        ("burgers", {"n": 0}, "n=0"),
        ("burgers", {"n": 10**8}, "GiB"),
        ("burgers", {"seed": -1}, "seed"),
        ("burgers", {"tol": 0}, "tol"),
        ("burgers", {"points": 10**9}, "points"),
    ],
)
def test_bad_requests_are_named(problem, keys, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.generate(problem, **{"n": 2} | keys)
