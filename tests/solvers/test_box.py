"""Advection and diffusion in 3D, against closed forms. See also test_manufactured.py."""

import numpy as np
import pytest
from scipy.special import erf

import branchwork as bw
from branchwork.problems.loading import as_problem, from_table, to_table

CUBE = [(0, 1)] * 3
INSULATED = dict.fromkeys(["left", "right", "bottom", "top", "front", "back"], "neumann")
SPOT = "exp(-((x - 0.37)^2 + (y - 0.52)^2 + (z - 0.61)^2)/(2*0.004^2))/(2*pi*0.004^2)^1.5"


def test_a_wave_is_carried_and_fades_within_1e_7():
    u = "sin(2*pi*(x - t))*cos(pi*y)*exp(z - (pi^2/2 - 0.1 + 1/2)*t)"
    sides = INSULATED | {"left": "periodic", "right": "periodic"}
    sides |= {"front": bw.Robin(1), "back": bw.Dirichlet(u)}
    problem = bw.AdvectionDiffusion(CUBE, 0.1, (1, 0, 0.5), boundary=sides, initial=u, time=0.1)
    x, y, z = points = np.random.default_rng(0).random((3, 100))
    truth = np.sin(2 * np.pi * (x - 0.1)) * np.cos(np.pi * y) * np.exp(z - np.pi**2 / 20 - 0.04)
    assert abs(bw.solve(problem, points.T, 1e-7) - truth).max() < 1e-7 * abs(truth).max()


def test_a_thin_wall_across_z_has_its_resistance():
    sides = INSULATED | {"front": bw.Dirichlet(1), "back": "dirichlet"}
    wall = bw.AdvectionDiffusion(CUBE, "where(0.4 < z < 0.401, 1e-3, 1)", boundary=sides)
    assert bw.solve(wall, [[0.3, 0.6, 0.2]]) == pytest.approx(1 - 0.2 / 1.999, abs=1e-7)


def test_a_small_source_is_found_and_falls_off_as_in_free_space():
    r = np.array([0.004, 0.02])
    u = bw.solve(
        bw.AdvectionDiffusion(CUBE, source=SPOT), np.c_[[0.37] * 2, 0.52 + r, [0.61] * 2], 1e-3
    )
    free = erf(r / 0.004 / np.sqrt(2)) / (4 * np.pi * r)
    assert u[0] - u[1] == pytest.approx(free[0] - free[1], rel=2e-3)


def test_a_short_pulse_in_a_small_spot_is_found_among_four_axes():
    flash = bw.AdvectionDiffusion(CUBE, source=f"{SPOT}*exp(-((t - 0.3)/0.002)^2)", time=1)
    (found,) = flash.features
    assert abs(found.centres.T - [0.37, 0.52, 0.61, 0.3]).max() < 2e-3


def test_a_ball_of_source_is_solved_by_cells():
    """With u = 1/(4πr)·volume on the sides, the centre has R²/2."""
    r = "sqrt((x - 0.5)^2 + (y - 0.5)^2 + (z - 0.5)^2)"
    ball = bw.AdvectionDiffusion(CUBE, source=f"{r} < 0.3", boundary=bw.Dirichlet(f"0.009/{r}"))
    assert bw.solve(ball, [[0.5] * 3]) == pytest.approx(0.045, rel=1e-2)


def test_the_third_component_and_the_new_sides_can_be_set_and_stored():
    problem = as_problem("reaction-3d", ["velocity_z=2", "back=1", "reaction=0", "source=0"])
    assert problem.velocity == (0, 0, 2)
    assert problem.slots["back"].fixed == {"z": 1}
    assert from_table(to_table(problem)) == problem


def test_generated_samples_meet_their_equation():
    rate = bw.Input(0, 10, over="scalar")
    data = bw.generate(as_problem("reaction-3d").substitute(reaction=rate), 3, points=5)
    truth = 30 / (3 * np.pi**2 + np.ravel(data.inputs))
    assert data.outputs[:, 2, 2, 2] == pytest.approx(truth, rel=1e-4)
