import jax
import numpy as np
import pytest
from scipy import sparse

from branchwork.numerics import grids
from branchwork.numerics.axes import Axis, Line
from branchwork.numerics.elements import SpectralMesh
from branchwork.numerics.interpolation import along, at_points, lagrange_matrix, on_grid
from branchwork.numerics.scattered import radial_matrix, transfer
from branchwork.numerics.spectral import SpectralNodes
from branchwork.numerics.stencils import rowwise_kron

RANDOM = np.random.default_rng(0)
UNEVEN = np.linspace(0, 1, 12) ** 1.5


def test_a_periodic_line_is_extended_by_its_images_and_another_is_not():
    nodes = np.array([0.1, 0.5, 0.7])
    places, numbers = Line(nodes, 0, 1, True).extended(1, 4)
    np.testing.assert_allclose(places, [-0.3, 0.1, 0.5, 0.7, 1.1, 1.5, 1.7, 2.1])
    assert numbers.tolist() == [2, 0, 1, 2, 0, 1, 2, 0]
    assert Line(nodes, 0, 1).extended(2)[1].tolist() == [0, 1, 2]


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_lagrange_interpolation_reproduces_polynomials_of_its_degree(degree):
    x = np.linspace(0, 1, 57)
    matrix = lagrange_matrix(Line(UNEVEN, 0, 1), x, degree)
    np.testing.assert_allclose(matrix @ (UNEVEN - 0.3) ** degree, (x - 0.3) ** degree, atol=1e-13)


@pytest.mark.parametrize("both_ends", [False, True])
def test_periodic_cubics_are_of_fourth_order_in_every_period(both_ends):
    x, errors = np.linspace(-1, 2, 1001), []
    for count in 16, 32:
        nodes = np.arange(count + both_ends) / count
        found = lagrange_matrix(Line(nodes, 0, 1, True), x, 3) @ np.sin(2 * np.pi * nodes + 1)
        errors.append(np.abs(found - np.sin(2 * np.pi * x + 1)).max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("shape", [(3, 5), (5, 1), (2, 5, 9), (2, 5, 3, 4), (0, 5, 2)])
def test_a_matrix_along_an_axis_is_the_same_dense_sparse_and_in_jax(shape):
    matrix, values, axis = RANDOM.normal(size=(4, 5)), RANDOM.normal(size=shape), shape.index(5)
    expected = np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
    for form in matrix, sparse.csr_array(matrix):
        np.testing.assert_allclose(along(form, values, axis - len(shape)), expected, atol=1e-13)
    np.testing.assert_allclose(
        jax.jit(lambda x: along(matrix, x, axis))(values), expected, atol=1e-5
    )


def test_each_row_of_a_rowwise_product_is_a_kronecker_product():
    a, b = (RANDOM.normal(size=(9, k)) * (RANDOM.random((9, k)) < 0.4) for k in (3, 4))
    found = rowwise_kron(sparse.csr_array(a), sparse.csr_array(b)).toarray()
    np.testing.assert_allclose(found, list(map(np.kron, a, b)))


@pytest.mark.parametrize("dense", [False, True])
def test_any_two_bases_interpolate_on_their_tensor_grid(dense):
    spectral, mesh = SpectralNodes.of(Axis("y", 0, 1), 4), SpectralMesh(np.array([0.0, 1.0]), 3)
    bases = Line(UNEVEN, 0, 1), spectral if dense else mesh
    values = np.outer(1 + UNEVEN, spectral.x**3)[None]
    x, y = RANDOM.random((2, 6))
    np.testing.assert_allclose(on_grid(bases, values, (x, y))[0], np.outer(1 + x, y**3))
    np.testing.assert_allclose(at_points(bases, values, np.c_[x, y])[0], (1 + x) * y**3)


def test_transfer_finds_a_shuffled_grid():
    source, targets = RANDOM.permutation(grids.flatten([UNEVEN] * 2)), RANDOM.random((20, 2))
    found = transfer(source, targets, 3, np.zeros(2)) @ (source**3).prod(axis=1)
    np.testing.assert_allclose(found, (targets**3).prod(axis=1), atol=1e-13)


def test_radial_interpolation_reproduces_planes_in_any_units():
    centres, points = (RANDOM.random((k, 2)) * [1e4, 1e-3] for k in (30, 10))
    found = radial_matrix(centres, points) @ (1 + centres @ [1e-4, 2e3])
    np.testing.assert_allclose(found, 1 + points @ [1e-4, 2e3], rtol=1e-4)
