import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import branchwork as bw
from branchwork.numerics import interpolation
from branchwork.numerics.axes import KINDS
from branchwork.solvers.sampling import draws


def sample(spec, n=6000, domain=(0, 1), boundary="dirichlet", sensors=33):
    problem = bw.AdvectionDiffusion(domain, reaction=1, source=spec, boundary=boundary)
    lines = {"source": problem.slots["source"].lines(sensors)}
    function = draws.draw(problem, lines, 0, range(n))["source"]
    return draws.read(function, problem.slots["source"], lines), lines["source"]


@pytest.mark.parametrize(
    ("field", "covariance"),
    [
        ({"kind": "rbf", "length": 0.2}, lambda r: np.exp(-(r**2) / 0.08)),
        (
            {"kind": "matern", "length": 0.3, "nu": 1.5},
            lambda r: (1 + r * 3**0.5 / 0.3) * np.exp(-r * 3**0.5 / 0.3),
        ),
    ],
)
def test_stationary_fields_have_their_covariance(field, covariance):
    values, (line,) = sample(bw.Input(field=field | {"scale": 2, "mean": 5}))
    expected = 4 * covariance(np.abs(line.nodes[:, None] - line.nodes))
    assert np.abs(np.cov(values.T) - expected).max() < 0.25
    assert np.abs(values.mean(axis=0) - 5).max() < 0.1


def test_each_axis_may_have_its_own_length():
    spec = bw.Input(field={"kind": "rbf", "length": [0.2, 0.6]})
    values, _ = sample(spec, 3000, ((0, 1), (0, 1)), sensors=6)
    assert (values[:, 1:] * values[:, :-1]).mean() == pytest.approx(np.exp(-1 / 2), abs=0.05)
    assert (values[..., 1:] * values[..., :-1]).mean() == pytest.approx(np.exp(-1 / 18), abs=0.05)


def test_the_periodic_field_has_the_amplitudes_of_its_operator():
    spec = bw.Input(field={"kind": "periodic", "scale": 25, "modes": 5})
    values, _ = sample(spec, domain=(0, 7), boundary="periodic", sensors=32)
    amplitudes = np.fft.rfft(values).real.std(axis=0) / 16
    k = np.arange(1, 6)
    np.testing.assert_allclose(amplitudes[k], 2**0.5 * 25 / ((2 * np.pi * k) ** 2 + 25), rtol=0.04)
    assert max(amplitudes[0], *amplitudes[6:]) < 1e-14


def test_the_cosine_field_has_the_variance_of_its_operator():
    values, _ = sample(bw.Input(field={"kind": "cosine", "tau": 3}))
    expected = (2 / ((np.pi * np.arange(1, 33)) ** 2 + 9) ** 2).sum()
    assert values[:, 0].var() == pytest.approx(expected, rel=0.06)


def test_transforms_bumps_and_scalars():
    values, _ = sample(bw.Input(field={"kind": "rbf", "transform": "where(u > 0, 12, 3)"}))
    assert set(values.ravel()) == {3, 12}
    assert values.mean() == pytest.approx(7.5, abs=0.2)
    bumps = {"kind": "bumps", "count": 2, "width": 0.05, "height": [1, 3]}
    values, _ = sample(bw.Input(field=bumps), boundary="periodic")
    assert values.mean() == pytest.approx(2 * 2 * 0.05 * np.sqrt(2 * np.pi), rel=0.04)
    values, _ = sample(bw.Input(1, 100, over="scalar", field={"kind": "log-uniform"}))
    np.testing.assert_allclose(np.quantile(np.log10(values), [0, 0.5, 1]), [0, 1, 2], atol=0.05)


@given(
    st.sampled_from(KINDS),
    st.sampled_from(["periodic", "dirichlet"]),
    st.integers(1, 40),
    st.sampled_from([None, 0.5, 3.0]),
    st.sampled_from([None, 0.0, 2.5]),
    st.sampled_from([None, 0.3, 50.0]),
)
def test_admissible_readings_keep_their_bounds(kind, boundary, count, slope, mean, curvature):
    spec = bw.Input(-1, 3, slope, curvature, mean, interpolation=kind)
    problem = bw.AdvectionDiffusion((2, 5), reaction=1, source=spec, boundary=boundary)
    (line,) = lines = problem.slots["source"].lines(count)
    readings = draws.admissible(problem, {"source": lines}, 20)["source"]
    x = np.linspace(2, 5, 601) if kind == "fourier" else line.nodes
    values = interpolation.on_grid(lines, readings, (x,))
    assert -1 <= values.min() <= values.max() <= 3
    for order, bound in (1, slope), (2, curvature):
        if bound and len(x) > order:
            assert np.abs(np.diff(values, order)).max() <= bound * (x[1] - x[0]) ** order * (
                1 + 1e-9
            )
    if mean is not None:
        np.testing.assert_allclose(
            line.integrals(np.array([2, 5])) @ readings.T / 3, mean, atol=1e-9
        )
