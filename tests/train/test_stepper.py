"""The stepper, on systems whose solutions come from formulas or from SciPy's integrator."""

import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import branchwork as bw
from branchwork.circuits.backends import eager
from branchwork.train.branches import recurrent
from branchwork.train.branches.recurrent import algebra, mesh_basis
from branchwork.train.candidate import Brief, Effort
from branchwork.train.prepare.mesh_task import task_for
from branchwork.train.prepare.split import split

X = 2 * np.pi * np.arange(48) / 48
K = np.arange(25)


def waves(count, x=X, seed=0):
    a = np.random.default_rng(seed).normal(size=(2, count, 4)) / np.arange(2, 6)
    angles = np.outer(np.arange(1, 5), x)
    return a[0] @ np.cos(angles) + a[1] @ np.sin(angles)


def slope(u, order=1):
    return np.fft.irfft((1j * K) ** order * np.fft.rfft(u))


def solved(rate, start, times):
    """The frames of u_t = rate(t, u), as (runs, frames, ...)."""
    found = solve_ivp(
        lambda t, u: rate(t, u.reshape(start.shape)).ravel(),
        (0, times[-1]),
        start.ravel(),
        "DOP853",
        times,
        rtol=1e-9,
        atol=1e-10,
    )
    return np.moveaxis(found.y.reshape(*start.shape, -1), -1, 1)


def stepped(data):
    """The stepper's error on the held-out samples, and its equation."""
    task = task_for(data, split(data, 0), 0)
    model = recurrent.BRANCH.start(task, Brief(0.5)).advance(Effort(20.0))
    rows = task.split.validation
    return task.errors(model.predict(task, rows), rows).mean(), model.details.get("equation")


def coefficients(line):
    terms = re.findall(
        r"(-?) ?(\d[\d.]*(?:e[-+]\d+)?) ?(.*?)(?= [-+] |,|$)", re.split("=|, where", line)[1]
    )
    return {words: float(sign + size) for sign, size, words in terms}


def test_phi_functions_are_their_integrals_on_arrays_and_on_wires():
    z = np.array([0, 1e-9, 0.3j, -0.49, 0.51, -3 + 4j, -40])
    s, weights = np.polynomial.legendre.leggauss(60)
    s, weights = (s + 1) / 2, weights / 2
    exact = np.exp(np.outer(z, 1 - s)) @ (weights * s**2 / 2)
    np.testing.assert_allclose(algebra.phi_functions(z)[3], exact, rtol=1e-11)

    def recorded(x, y):
        third = algebra.phi_functions(algebra.ComplexWire(x, y))[3]
        return third.real, third.imag

    real, imaginary = eager.run(recorded, [z.real[None], z.imag[None]])
    np.testing.assert_allclose(real[0] + 1j * imaginary[0], exact, rtol=1e-11)


def test_fit_finds_the_equation_in_the_users_units_and_the_file_keeps_it(tmp_path):
    times, nu = np.arange(13) * 0.1, np.linspace(0.15, 0.28, 8)[[0, 7, 2, 5, 1, 6, 3, 4]]

    def rate(t, u):
        return (
            nu[:, None] * slope(u, 2) - 0.02 * slope(u, 3) - u * slope(u) / 50 + 20 * np.cos(2 * X)
        )

    runs = solved(rate, 50 * waves(8), times)
    data = bw.Trajectories({"w": runs[:6]}, times, X, inputs={"nu": nu[:6]})
    bw.fit(data, branch="recurrent").save(tmp_path / "m.bw")
    model = bw.load(tmp_path / "m.bw")
    found = coefficients(model.equation.splitlines()[0])
    truth = {"nu w_xx": 1, "w_xxx": -0.02, "w w_x": -0.02, "f(x)": 20}
    assert found == pytest.approx(truth, rel=1e-3), model.equation
    forecast = model.rollout({"w": runs[6:, :1]}, 12, inputs={"nu": nu[6:]}).values
    assert np.abs(forecast - runs[6:, 1:]).max() < 1e-4 * runs.std()


def test_noise_in_the_frames_does_not_bias_the_coefficients():
    times = np.arange(21) * 0.1
    runs = solved(lambda t, u: 0.1 * slope(u, 2) - u * slope(u), waves(10), times)
    runs += 0.01 * runs.std() * np.random.default_rng(1).normal(size=runs.shape)
    found = coefficients(stepped(bw.Trajectories(runs, times, X).pairs())[1].splitlines()[0])
    assert found == pytest.approx({"u_xx": 0.1, "u u_x": -1}, rel=0.03)


def test_heat_in_a_box_with_a_periodic_axis_and_two_kinds_of_wall():
    x, y, z = np.arange(8) / 8, (np.arange(10) + 0.5) / 10, np.linspace(0, 1, 9)
    times, k = np.arange(6) * 0.1, np.arange(1, 4)
    factors = (
        np.exp(2j * np.pi * np.outer(k, x)),
        np.cos(np.pi * np.outer(k, y)),
        np.sin(np.pi * np.outer(k, z)),
    )
    rates = -0.03 * np.pi**2 * (4 * k[:, None, None] ** 2 + k[:, None] ** 2 + k**2)
    rates = rates - 0.6j * np.pi * k[:, None, None]
    a = np.random.default_rng(0).normal(size=(6, 1, 3, 3, 3, 2)) @ [1, 1j]
    a = a * np.exp(times[:, None, None, None] * rates)
    runs = np.einsum("ntijk,ix,jy,kz->ntxyz", a, *factors, optimize=True).real
    data = bw.Trajectories(runs, times, (x, y, z), periodic=(True, False, False))
    error, equation = stepped(data.pairs())
    truth = {"u_x": -0.3, "u_xx": 0.03, "u_yy": 0.03, "u_zz": 0.03}
    assert error < 1e-5
    assert coefficients(equation.splitlines()[0]) == pytest.approx(truth, 1e-3)


@pytest.mark.parametrize("all_frames", [False, True])
def test_plain_pairs_lead_from_an_initial_value_and_a_forcing_to_later_frames(all_frames):
    times, start, force = np.linspace(0, 1, 9), waves(30), waves(30, seed=1)
    runs = solved(lambda t, u: 0.2 * slope(u, 2) - u * slope(u) + force, start, times)
    outputs, points = (runs.transpose(0, 2, 1), (X, times)) if all_frames else (runs[:, -1], X)
    error, equation = stepped(bw.Dataset({"f": force, "start": start}, {"u": outputs}, points, X))
    truth = {"f": 1, "u_xx": 0.2, "u u_x": -1}
    assert error < 1e-5
    assert coefficients(equation.splitlines()[0]) == pytest.approx(truth, 1e-3)


def test_pairs_that_no_evolution_relates_get_no_equation_and_little_work():
    start = waves(60)
    data = bw.Dataset(start, np.sort(start, axis=1) * np.sin(X), X, X)
    candidate = recurrent.BRANCH.start(task_for(data, split(data, 0), 0), Brief(0.05))
    assert "equation" not in candidate.advance(Effort(30.0)).details
    assert candidate.finished
    assert candidate.search.work < 2
    stopped = recurrent.BRANCH.start(candidate.task, Brief(0.05, stopped=lambda: True))
    assert stopped.search.work < candidate.search.work / 4


def test_an_inflow_that_changes_in_time_is_held_at_its_wall():
    x, times = np.linspace(0, 1, 41), np.arange(17) * 0.05
    phases, starts = np.random.default_rng(0).uniform(0, 6, (2, 8))

    def inflow(t):
        return 1 + 0.3 * np.sin(4 * t + phases) + 0.1 * np.sin(7 * t + starts)

    def rate(t, u):
        whole = np.c_[inflow(t), u, u[:, -2]]
        return 0.05 * np.diff(whole, 2) * 40**2 - 0.7 * (whole[:, 2:] - whole[:, :-2]) * 20 - u * u

    given = np.array(list(map(inflow, times))).T
    inside = solved(rate, given[:, :1] + 0.3 * waves(8, x[1:]) * x[1:], times)
    data = bw.Trajectories(np.dstack([given, inside]), times, x, inputs={"inflow": given})
    error, equation = stepped(data.pairs())
    assert error < 2e-3
    found = coefficients(equation.splitlines()[0])
    assert [found["u_x"], found["u_xx"]] == pytest.approx([-0.7, 0.05], rel=0.05)


def test_kinetics_that_are_no_polynomial_go_to_the_correction_and_are_not_printed():
    times = np.arange(13) * 0.1
    runs = solved(lambda t, u: 0.05 * slope(u, 2) + np.sin(3 * u), 2 * waves(8), times)
    error, equation = stepped(bw.Trajectories(runs, times, X).pairs())
    assert error < np.linalg.norm(np.diff(runs, axis=1)) / np.linalg.norm(runs) / 20
    assert equation is None


def test_an_earlier_frame_stands_in_for_a_hidden_velocity():
    times, k = np.arange(16) * 0.2, np.arange(1, 5)
    a = np.random.default_rng(0).normal(size=(2, 6, 1, 4, 2)) @ [1, 1j]
    a = a[0] * np.cos(np.outer(times, k)) + a[1] * np.sin(np.outer(times, k))
    data = bw.Trajectories((a @ np.exp(1j * np.outer(k, X))).real, times, X)
    error, equation = stepped(data.pairs(2))
    assert error < 1e-4
    assert equation is None


def growth_on_a_disc(held, refinements=3):
    fem = pytest.importorskip("skfem")
    from skfem.models import laplace, mass

    mesh = fem.MeshTri.init_circle(refinements)
    basis, times = fem.Basis(mesh, fem.ElementTriP1()), np.arange(9) * 0.1
    free = ~np.isin(np.arange(basis.N), mesh.boundary_nodes() if held else [])
    matrix = laplace.assemble(basis).toarray() / np.asarray(mass.assemble(basis).sum(axis=1))
    start = 0.5 + 0.3 * waves(6, mesh.p[0]) * waves(6, mesh.p[1], seed=1)
    runs = solved(lambda t, u: free * (2 * u * (1 - u) - 0.05 * u @ matrix.T), start, times)
    return bw.Trajectories(runs, times, mesh=bw.Mesh(mesh.p.T, mesh.t.T))


@pytest.mark.parametrize("held", [False, True])
def test_growth_and_diffusion_on_a_mesh(held):
    error, equation = stepped(growth_on_a_disc(held).pairs())
    assert error < 1e-5
    truth = {"u": 2, "u²": -2, "Δu": 0.05}
    assert coefficients(equation.splitlines()[0]) == pytest.approx(truth, 1e-3)


def test_a_large_mesh_keeps_its_lowest_modes_and_the_rest_at_its_nodes(monkeypatch):
    monkeypatch.setattr(mesh_basis, "SMALL", 500)
    monkeypatch.setattr(mesh_basis, "LOWEST", 100)
    error, equation = stepped(growth_on_a_disc(True, 4).pairs())
    assert error < 2e-3
    found = coefficients(equation.splitlines()[0])
    assert [found["u²"], found["Δu"]] == pytest.approx([-2, 0.05], rel=0.05)


def test_means_of_cells_do_not_bias_the_coefficients():
    times, start = np.arange(13) * 0.1, 1 + np.stack([waves(8), waves(8, seed=1)], 1) / 2
    runs = solved(lambda t, y: 0.1 * slope(y, 2) + y[:, :1] * y[:, 1:] * [[-1], [1]], start, times)
    u, v = np.moveaxis(np.fft.irfft(np.fft.rfft(runs) * np.sinc(K / 48)), 2, 0)
    error, equation = stepped(bw.Trajectories({"u": u, "v": v}, times, X).pairs())
    assert error < 2e-6
    truth = {"u_xx": 0.1, "u v": -1}
    assert coefficients(equation.splitlines()[0]) == pytest.approx(truth, 1e-3)


def test_depth_and_velocity_in_a_basin_mirror_differently():
    x, times = X + X[1] / 2, np.arange(13) * 0.04

    def rate(t, y):
        h, u = y[:, 0], y[:, 1]
        return np.stack([-slope(h * u), 0.05 * slope(u, 2) - u * slope(u) - 9.81 * slope(h)], 1)

    depths = 1 + 0.05 * np.random.default_rng(0).normal(size=(8, 3)) @ np.cos(np.outer(K[:3], x))
    runs = solved(rate, np.stack([depths, 0 * depths], 1), times)[..., :24]
    data = bw.Trajectories({"h": runs[:, :, 0], "u": runs[:, :, 1]}, times, x[:24])
    error, equation = stepped(data.pairs())
    assert error < 1e-5
    first, second = map(coefficients, equation.splitlines()[:2])
    assert first == pytest.approx({"h u_x": -1, "u h_x": -1}, 1e-3)
    assert second == pytest.approx({"h_x": -9.81, "u_xx": 0.05, "u u_x": -1}, 1e-3)


def test_a_wall_that_loses_heat_gets_a_flux():
    x, times = (np.arange(32) + 0.5) / 32, np.arange(13) * 0.1

    def rate(t, u):
        return 0.02 * 32**2 * np.diff(np.c_[0.8 * u[:, 0] + 0.2, u, u[:, -1]], 2) - u * u

    runs = solved(rate, 1 + 0.5 * waves(8, 2 * x), times)
    error, equation = stepped(bw.Trajectories(runs, times, x).pairs())
    assert error < 2e-4
    assert "fluxes through the boundary" in equation
    found = coefficients(equation.splitlines()[0])
    assert [found["u²"], found["u_xx"]] == pytest.approx([-1, 0.02], rel=0.02)


def test_a_pressure_in_single_precision_is_measured_from_its_level():
    times = np.arange(13) * 0.1
    runs = solved(lambda t, u: 0.1 * slope(u, 2) - u * slope(u), waves(8), times)
    data = bw.Trajectories({"p": np.float32(1e5 + 200 * runs)}, 1e-6 * times, 1e-4 * X)
    error, equation = stepped(data.pairs())
    assert error < 2e-7
    truth = {"p_xx": 1e-3, "(p − 100000) p_x": -0.5}
    assert coefficients(equation.splitlines()[0]) == pytest.approx(truth, 1e-3)
