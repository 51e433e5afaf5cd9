"""Transport with no diffusion along its paths, and shocks by finite volumes."""

import numpy as np
import pytest

import branchwork as bw
from branchwork.solvers.solve import solve_batch

X = np.linspace(0, 1, 41)
CHANNEL = {"left": "dirichlet", "right": "neumann"}


def carried(velocity, domain=(0, 1), **more):
    return bw.AdvectionDiffusion(domain, diffusion=0, velocity=velocity, **more)


def test_a_jump_goes_round_a_ring_unchanged():
    problem = carried(1, initial="(x < 0.5)*(1 + x)", source="0.5", time=2.25, boundary="periodic")
    feet, u = (X - 0.25) % 1, bw.solve(problem, X)
    off_the_jumps = abs(feet % 0.5 - 0.25) < 0.24
    assert abs(u - 1.125 - (feet < 0.5) * (1 + feet))[off_the_jumps].max() < 1e-11


@pytest.mark.parametrize("outflow", ["neumann", "dirichlet"])
@pytest.mark.parametrize("conservative", [False, True])
def test_an_inflow_meets_the_initial_value_at_a_kink(conservative, outflow):
    sides = {"left": bw.Dirichlet("sin(3*t)"), "right": outflow}
    problem = carried(
        "1 + x", reaction=0.5, initial="x", time=(0, 1), boundary=sides, conservative=conservative
    )
    x, t = np.meshgrid(X, X, indexing="ij")
    age = np.minimum(t, np.log(1 + x))
    start = np.where(age < t, np.sin(3 * (t - age)), (1 + x) * np.exp(-t) - 1)
    exact = start * np.exp(-(0.5 + conservative) * age)
    assert abs(bw.solve(problem, (X, X)) - exact.ravel()).max() < 1e-8


def test_a_neumann_inflow_keeps_its_value():
    problem = carried(-1, initial="x^2", time=0.3, boundary="neumann")
    assert abs(bw.solve(problem, X) - np.minimum(X + 0.3, 1) ** 2).max() < 1e-11


def test_a_manufactured_solution_enters_a_square_through_two_sides():
    u = "sin(x + 2*y - t)"
    source = f"(-1 + (1 + y*t) + 2*(-0.5 - x))*cos(x + 2*y - t) + x*{u}"
    problem = carried(
        ("1 + y*t", "-0.5 - x"),
        [(0, 1), (0, 1)],
        reaction="x",
        source=source,
        initial="sin(x + 2*y)",
        time=0.6,
        boundary=bw.Dirichlet(u),
    )
    exact = np.sin(X[::4, None] + 2 * X[::4] - 0.6)
    assert abs(bw.solve(problem, (X[::4], X[::4])) - exact.ravel()).max() < 1e-8


@pytest.mark.parametrize("kind", ["linear", "fourier"])
def test_a_source_that_is_an_input_is_integrated_along_the_paths(kind):
    source = bw.Input(sensors=8, interpolation=kind)
    problem = carried(1, source=source, time=0.5, boundary="periodic")
    (line,) = lines = problem.slots["source"].lines(None)
    readings = np.random.default_rng(0).normal(size=(60, 8))  # More than one chunk.
    values, _ = solve_batch(problem, {"source": readings}, {"source": lines}, X, 1e-5)
    exact = np.array([(line.integrals(np.array([x - 0.5, x])) @ readings.T)[0] for x in X]).T
    assert abs(values - exact).max() < 1e-5 * abs(exact).max()


def test_a_network_for_transport_keeps_its_budget():
    problem = carried("1 + x", initial=bw.Input(0, 1, slope=3), time=(0, 0.5), boundary=CHANNEL)
    model = bw.build(problem, tol=0.1)

    def initial(x):
        return np.minimum(3 * x, abs(1.9 - 3 * x)).clip(0, 1)

    points = np.random.default_rng(0).uniform(0, [1, 0.5], (2000, 2))
    exact = initial(((1 + points[:, 0]) * np.exp(-points[:, 1]) - 1).clip(0))
    error = model.predict(initial(model.sensors[:, 0]), points) - exact
    assert model.method == "linear"
    assert abs(error).max() <= model.budget.total <= 0.1


def test_a_flux_need_not_exist_beyond_the_initial_values():
    problem = bw.ConservationLaw(("u^1.5", "u"), 0.1, "0.501 + 0.5*sin(x)", [(0, "2*pi")] * 2)
    u = bw.solve(problem, (6 * X, [1.0]))
    assert abs(u - 0.501 - 0.5 * np.sin(6 * X - 0.15 * np.sqrt(u))).max() < 1e-12


@pytest.mark.parametrize("flux", ["u^2/2", "u^3", "abs(u)", "sin(3*u)"])
def test_shocks_in_the_plane_keep_their_mass_and_make_no_new_extremum(flux):
    initial = "sign(sin(2*pi*x))*(y < 0.5) + 0.5*(y >= 0.5)"
    problem = bw.ConservationLaw((flux, f"-({flux})/2"), 0.1, initial, [(0, 1), (0, 1)])
    x = np.arange(256) / 256
    u = bw.solve(problem, (x, x), tol=0.05)
    assert abs(u).max() <= 1 + 1e-5
    assert u.mean() == pytest.approx(0.25, abs=1e-5)


def test_each_sample_of_a_block_has_its_own_range_and_speed():
    initial = bw.Input(sensors=2, interpolation="average")
    problem = bw.ConservationLaw(("u^2/2", "0"), 0.2, initial, [(0, 1), (0, 1)])
    heights, levels = np.array([[1.0], [-0.5], [1e-3], [0]]), np.array([[0], [0], [0], [0.3]])
    readings = np.stack([heights + levels, levels], 1).repeat(2, 2)
    x, lines = (np.arange(400) + 0.5) / 400, {"initial": problem.slots["initial"].lines(None)}
    values, _ = solve_batch(problem, {"initial": readings}, lines, (x, [0.3]), 0.03)
    y = np.where(heights > 0, x, (0.5 - x) % 1)  # A fan from y = 0, and a shock from y = 1/2.
    exact = np.sign(heights) * np.minimum(y / 0.2, abs(heights)) * (y < 0.5 + 0.1 * abs(heights))
    assert (abs(values - exact - levels).mean(axis=1) <= 0.03 * abs(heights[:, 0]) + 1e-12).all()


def test_each_sample_follows_its_own_flow():
    velocity = bw.Input(sensors=3)
    problem = carried(velocity, initial="x^2", time=0.2, boundary=CHANNEL)
    rates, lines = np.array([[0.5], [2.0]]), {"velocity": problem.slots["velocity"].lines(None)}
    values, _ = solve_batch(problem, {"velocity": rates * [1, 1.5, 2]}, lines, X, 1e-4)
    assert abs(values - ((1 + X) * np.exp(-0.2 * rates) - 1).clip(0) ** 2).max() < 1e-4
