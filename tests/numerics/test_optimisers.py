import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchwork.numerics import gauss_newton
from branchwork.numerics.interpolation import Line
from branchwork.numerics.modes import RIGID, modes
from branchwork.numerics.principal import enough, principal_axes
from branchwork.train.optimise import soap, stacks


def test_gauss_newton_descends_rosenbrocks_valley():
    def linearise(x):
        return [10 * (x[1] - x[0] ** 2), 1 - x[0]], [[-20 * x[0], 10], [-1, 0]]

    points, costs = zip(*gauss_newton.iterates(linearise, [-1.2, 1]), strict=True)
    np.testing.assert_allclose(points[-1], 1, atol=1e-8)
    assert list(costs) == sorted(costs, reverse=True)


def test_soap_whitens_gradients_along_any_axes():
    random = np.random.default_rng(0)
    stretch = np.linalg.qr(random.normal(size=(6, 6)))[0] * np.geomspace(1, 1e-2, 6)
    moments, moves = soap.start((1, 6, 8)), []
    for step in range(1, 1500):
        gradient = (stretch @ random.normal(size=(1, 6, 8))).astype("f4")
        move, moments = soap.update(gradient, moments, step)
        moments = soap.refreshed(moments) if step % 20 == 0 else moments
        moves.append(move[0])
    assert np.linalg.cond(np.hstack(moves[1000:])) < 2


def test_joined_stacks_part_again():
    shapes = {"a": (2, 3, 4), "b": (1, 5, 2), "c": (3, 90, 80)}
    weights = {name: np.random.default_rng(0).random(x, "f4") for name, x in shapes.items()}
    assert stacks.groups(weights) == [["c"], ["a", "b"]]
    parts = stacks.parted(stacks.joined(weights, ["a", "b"]), weights, ["a", "b"])
    assert all(np.array_equal(x, weights[name]) for name, x in parts.items())


@given(st.sampled_from([9, 40, 300]), st.sampled_from([8, 280, 320]), st.integers(1, 6))
def test_principal_axes_span_the_rows(count, length, rank):
    random = np.random.default_rng(rank)
    rows = random.normal(size=(count, rank)) @ random.normal(size=(rank, length))
    axes, sizes = principal_axes(rows, 50)
    assert enough(sizes, 1e-6) == rank
    np.testing.assert_allclose(rows @ axes[:rank].T @ axes[:rank], rows, atol=1e-8)


@pytest.mark.parametrize(
    ("robin", "lowest"),
    [((0, 0), [0, 1, 2]), ((RIGID, RIGID), [1, 2, 3]), ((RIGID, 0), [0.5, 1.5, 2.5])],
)
def test_modes_obey_their_boundary_conditions(robin, lowest):
    found = modes(Line(np.linspace(0, 7, 60), 0, 7), 3, robin)
    np.testing.assert_allclose(found.wavenumbers, lowest, atol=0.01)
    np.testing.assert_allclose(found.synthesis @ found.analysis, np.eye(3), atol=1e-10)
