"""Layer widths, jumps and the geometry of masks, against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import branchwork as bw
from branchwork.problems import masks
from branchwork.problems.scales import jumps, layer_width


@pytest.mark.parametrize(("speed", "rate"), [(3, 0), (0, 900)])
def test_a_layer_falls_by_e_over_its_width(speed, rate):
    sides = {"left": "dirichlet", "right": bw.Dirichlet(1)}
    problem = bw.AdvectionDiffusion((0, 1), 0.1, speed, rate, boundary=sides)
    assert_allclose(bw.solve(problem, [1 - layer_width(0.1, speed, rate)]), 1 / math.e, rtol=1e-6)
    assert layer_width(0.1, -speed) == math.inf


@pytest.mark.parametrize(("conservative", "expected"), [(False, [0.3]), (True, [0.3, 0.6])])
def test_only_a_conservative_flow_adds_its_jumps(conservative, expected):
    diffusion, velocity = bw.Piecewise([0.3], [1, 2]), bw.Piecewise([0.6], [1, 2])
    problem = bw.AdvectionDiffusion((0, 1), diffusion, velocity, conservative=conservative)
    assert_allclose(jumps(problem, problem.space[0]), expected)


def test_a_disc_has_its_area_and_its_radius():
    disc = bw.AdvectionDiffusion(((-1, 1), (-1, 1)), mask="x^2 + y^2 < 0.49")
    samples = masks.cell_samples(np.linspace(-1, 1, 9), 32)
    assert_allclose(4 * masks.open_fraction(disc, samples, samples).mean(), math.pi * 0.49, 2e-3)
    rays = np.array([[1, 0.6], [0, -0.8]])
    assert_allclose(masks.crossing(disc, 0 * rays, rays, 30), 0.7)
    assert_allclose(masks.crossing(disc, rays, -rays, 30), 0.3)
