import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchwork.numerics import gauss_newton
from branchwork.numerics.axes import Line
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
    gradients = (stretch @ random.normal(size=(1500, 6, 8))).astype("f4")
    optimiser = soap.scale_by_soap()
    _, moves = jax.lax.scan(
        lambda state, x: optimiser.update(x, state)[::-1], optimiser.init(gradients[0]), gradients
    )
    assert np.linalg.cond(np.hstack(moves[1000:])) < 2


def test_soap_is_adam_where_a_side_is_too_long_to_rotate():
    gradients = np.random.default_rng(0).normal(size=(50, soap.LONGEST + 1)).astype("f4")

    def moves(optimiser):
        start = optimiser.init(gradients[0])
        return jax.lax.scan(lambda state, x: optimiser.update(x, state)[::-1], start, gradients)[1]

    adam = optax.scale_by_adam(soap.MOMENTUM, soap.MEMORY)
    np.testing.assert_allclose(moves(soap.scale_by_soap()), moves(adam), atol=1e-4)


def test_joined_stacks_part_again():
    shapes = (2, 1, 3, 4), (5,), (3, 90, 80), ()
    arrays = [np.random.default_rng(0).random(x, "f4") for x in shapes]
    assert stacks.groups(arrays) == [[2], [0, 1, 3]]
    for part, x in zip(stacks.parted(stacks.joined(arrays), arrays), arrays, strict=True):
        np.testing.assert_array_equal(part, x, strict=True)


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
