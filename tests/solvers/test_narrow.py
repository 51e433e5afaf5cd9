"""Data with features that lie between the nodes of any first grid."""

import numpy as np
import pytest
from scipy.special import erf

import branchwork as bw

SQUARE = ((0, 1000), (0, 1000))
ACROSS = {"left": bw.Dirichlet(0), "right": bw.Dirichlet(1), "top": "neumann", "bottom": "neumann"}
X = np.linspace(0.05, 0.95, 10)


def gaussian(name, centre, width):
    """A formula of unit integral."""
    return f"exp(-(({name} - {centre})/{width})^2)/({width}*sqrt(pi))"


def green(x, y, source):
    """Green's function of −Δ on the unit square with zero sides, by its sine series in x."""
    k, (low, high) = np.pi * np.arange(1, 60), sorted((y, source[1]))
    decay = np.sinh(k * low) * np.sinh(k * (1 - high)) / (k * np.sinh(k))
    return 2 * np.sum(np.sin(k * x) * np.sin(k * source[0]) * decay)


@pytest.mark.parametrize(
    "source",
    [
        gaussian("x", 0.3371, 1e-6),
        "(abs(x - 0.3371) < 1e-7)/2e-7",
        bw.Piecewise([0.2], [0, gaussian("x", 0.3371, 1e-6)]),
    ],
)
def test_a_point_source_on_a_rod(source):
    found = bw.solve(bw.AdvectionDiffusion((0, 1), source=source), X, tol=1e-6)
    np.testing.assert_allclose(found, np.minimum(X * (1 - 0.3371), 0.3371 * (1 - X)), atol=1e-6)


def test_a_thin_film_in_a_rod_adds_its_resistance():
    sides = {"left": bw.Dirichlet(0), "right": bw.Dirichlet(1)}
    diffusion = f"1/(1 + {gaussian('x', 0.41, 1e-6)})"
    found = bw.solve(bw.AdvectionDiffusion((0, 1), diffusion, boundary=sides), X, tol=1e-6)
    np.testing.assert_allclose(found, (X + (X > 0.41)) / 2, atol=2e-6)


@pytest.mark.parametrize("pulse", [gaussian("t", 0.4173, 1e-6), "(abs(t - 0.4173) < 1e-6)/2e-6"])
def test_a_short_pulse(pulse):
    problem = bw.AdvectionDiffusion((0, 1), 0.1, source=f"sin(pi*x)*{pulse}", time=1)
    truth = np.sin(np.pi * X) * np.exp(-0.1 * np.pi**2 * (1 - 0.4173))
    np.testing.assert_allclose(bw.solve(problem, X, tol=1e-6), truth, atol=2e-6)


def test_a_short_pulse_through_a_side():
    sides = {"left": bw.Neumann(gaussian("t", 0.0417, 1e-6)), "right": "neumann"}
    found = bw.solve(bw.AdvectionDiffusion((0, 1), boundary=sides, time=3), X, tol=1e-4)
    np.testing.assert_allclose(found, 1, atol=2e-4)


def test_a_spike_in_the_initial_value():
    problem = bw.AdvectionDiffusion((0, 1), 0.01, initial=gaussian("x", 0.4713, 1e-6), time=0.1)
    truth = np.exp(-((X - 0.4713) ** 2) / 0.004) / np.sqrt(0.004 * np.pi)
    np.testing.assert_allclose(bw.solve(problem, X, tol=1e-5), truth, atol=2e-4)


def test_a_spike_in_burgers_becomes_the_single_hump():
    problem = bw.Burgers(0.1, 0.2, gaussian("x", 0.3371, 1e-7))
    z, growth = (X - 0.3371) / np.sqrt(0.08), np.expm1(5)
    truth = np.sqrt(0.5 / np.pi) * growth * np.exp(-(z**2)) / (1 + growth * (1 - erf(z)) / 2)
    np.testing.assert_allclose(bw.solve(problem, X, tol=1e-6), truth, atol=1e-5)


def test_a_spike_in_a_conservation_law_becomes_a_triangle():
    problem = bw.ConservationLaw("u^2/2", 0.5, "1e3*(abs(x - 0.1) < 5e-6)", domain=(0, 1))
    x = np.array([0.05, 0.15, 0.19, 0.25])
    np.testing.assert_allclose(bw.solve(problem, x, tol=1e-4), [0, 0.1, 0.18, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("source", "tol"),
    [
        ("((x - 337.3)^2 + (y - 461.7)^2 < 1.5^2)/(pi*1.5^2)", 1e-2),
        (lambda x, y: (np.hypot(x - 337.3, y - 461.7) < 3) / (9 * np.pi), 1e-2),
        (f"{gaussian('x', 337.3, 0.1)}*{gaussian('y', 461.7, 0.1)}", 1e-3),
        ("(abs(x - 337.3) < 0.01)*(abs(y - 461.7) < 0.01)/0.02^2", 1e-2),
    ],
)
def test_a_small_source_in_a_plate(source, tol):
    found = bw.solve(bw.AdvectionDiffusion(SQUARE, source=source), [[200, 300]], tol=tol)
    assert found[0] == pytest.approx(green(0.2, 0.3, (0.3373, 0.4617)), rel=tol)


def test_a_small_well():
    r = "sqrt((x - 506.5)^2 + (y - 503.5)^2)"
    sides = dict.fromkeys(ACROSS, bw.Dirichlet(f"log({r}/5)"))
    found = bw.solve(bw.AdvectionDiffusion(SQUARE, mask=f"{r} - 5", boundary=sides), [[600, 500]])
    assert found[0] == pytest.approx(np.log(np.hypot(93.5, 3.5) / 5), rel=1e-2)


def test_a_thin_slanted_wall():
    diffusion = "where(0 < x + 0.1*y - 550 < 2, 1e-6, 1)"
    problem = bw.AdvectionDiffusion(SQUARE, diffusion, boundary=ACROSS)
    np.testing.assert_allclose(bw.solve(problem, [[400, 500], [600, 500]]), [0, 1], atol=1e-2)


def test_a_narrow_inlet_in_a_side():
    sides = dict.fromkeys(ACROSS, "dirichlet") | {
        "bottom": bw.Dirichlet(gaussian("x", 0.3371, 1e-4))
    }
    found = bw.solve(
        bw.AdvectionDiffusion(((0, 1), (0, 1)), boundary=sides), [[0.5, 0.3]], tol=1e-7
    )
    k = np.pi * np.arange(1, 60)
    truth = 2 * np.sum(np.sin(0.5 * k) * np.sin(0.3371 * k) * np.sinh(0.7 * k) / np.sinh(k))
    assert found[0] == pytest.approx(truth, rel=1e-2)


def test_generate_sees_a_narrow_transform():
    field = {"mean": 1, "scale": 0, "transform": f"u*{gaussian('x', 0.3371, 1e-6)}"}
    data = bw.generate(bw.AdvectionDiffusion((0, 1), source=bw.Input(field=field)), 2, points=X)
    np.testing.assert_allclose(data.outputs[1], np.minimum(X * 0.6629, 0.3371 * (1 - X)), atol=1e-6)


@pytest.mark.parametrize(
    ("problem", "place"),
    [
        (bw.AdvectionDiffusion((0, 1), source=gaussian("x", 0.3371, 1e-11)), "x = 0.3371"),
        (
            bw.AdvectionDiffusion(SQUARE, "where(abs(x - y) < 0.01, 1e-9, 1)", boundary=ACROSS),
            "y =",
        ),
        (bw.AdvectionDiffusion(SQUARE, source=1, mask="abs(x + y - 900) > 0.1"), "mask"),
        (bw.Burgers(0.1, 1, (gaussian("x", 0.3371, 1e-5), 0)), "x = 0.3371"),
    ],
)
def test_what_cannot_be_resolved_is_refused_with_its_place(problem, place):
    with pytest.raises(bw.BranchworkError, match="narrow") as caught:
        bw.solve(problem, np.full((1, problem.dimension), 0.5))
    assert place in str(caught.value)


@pytest.mark.parametrize(
    "source",
    [
        "sin(pi*x)*y*(1 - y)*exp(-t)",
        "(x - 0.5)^2 + (y - 0.5)^2 < 0.25",
        "((x - 0.3)^2 + (y - 0.5)^2 < 0.04) | ((x - 0.7)^2 + (y - 0.5)^2 < 0.04)",
        "(0.2 < y < 0.17 + 0.3*x) & (x < 0.9)",
        "(x + y < 0.7) + 2*(x + y >= 0.7)",
        "x + y + 0.004*(x*x + y*y < 0.5)",
        "tanh((x + y - 1)/0.001)",
        "y^(1/7)*(1 + x)",
        "x^-0.5",
        "(1 - cos(x))/x^2",
    ],
)
def test_ordinary_data_have_no_narrow_features(source):
    assert not bw.AdvectionDiffusion(((0, 1), (0, 1)), source=source, time=1).features


@pytest.mark.parametrize("mask", ["({0} > 0) & ({1} > 0)", "min({0}, {1})"])
def test_a_well_next_to_the_shore_is_found(mask):
    mask = mask.format("1 - x - 0.9*y", "(x - 0.549)^2 + (y - 0.5)^2 - 1e-8")
    (found,) = bw.AdvectionDiffusion(((0, 1), (0, 1)), mask=mask).features
    assert np.allclose(found.centres.T, [0.549, 0.5], atol=1e-4)


def test_a_thin_layer_among_many_pieces():
    layers = bw.Piecewise([*np.linspace(10, 400, 70), 550, 550.1], [1] * 71 + [1e-4, 1])
    sides = ACROSS | {"cut": "neumann"}
    problem = bw.AdvectionDiffusion(SQUARE, layers, boundary=sides, mask="x + y > -1")
    np.testing.assert_allclose(bw.solve(problem, [[400, 500], [600, 500]]), [0.2, 0.8], atol=1e-2)


def test_a_feature_outside_the_mask_does_not_count():
    source = "exp(-((x - 0.9)^2 + (y - 0.9)^2)/1e-8)"
    assert not bw.AdvectionDiffusion(((0, 1), (0, 1)), source=source, mask="x + y < 1").features
