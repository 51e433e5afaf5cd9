"""Each sparse solver against a known solution."""

import numpy as np
import pytest
from scipy import sparse

from branchwork.numerics import sparse_solvers


def transport(side, dimension, speed, unknowns=1):
    """Finite differences with rows of very different scales, and extra ties as in elements."""
    line = sparse.diags_array([-1 - speed, 2, speed - 1], offsets=[-1, 0, 1], shape=(side, side))
    mass = sparse.diags_array([0.1, 0.8, 0.1], offsets=[-1, 0, 1], shape=(side, side))
    matrix = sparse.kronsum(line, line)
    if dimension == 3:
        matrix = sparse.kron(matrix, mass) + sparse.kron(sparse.eye_array(side**2), line)
    matrix = matrix + sparse.diags_array(1e6 * (np.arange(side**dimension) < side))
    return sparse.csr_array(sparse.kron(matrix, np.eye(unknowns) + 0.3))


@pytest.mark.parametrize(
    ("side", "dimension", "speed", "unknowns", "route"),
    [
        (12, 2, 0.3, 2, "solver_of"),
        (70, 2, 0.3, 1, "_superlu"),
        (12, 3, 0.3, 1, "_multigrid"),
        (10, 3, 0.1, 3, "_multigrid"),
        (10, 3, 30.0, 1, "_multigrid"),  # The iteration fails, and LU takes over.
    ],
)
def test_solves_and_their_transposes(monkeypatch, side, dimension, speed, unknowns, route):
    monkeypatch.setattr(sparse_solvers, "SOLID_BAND", 0)
    if unknowns > 1:  # Otherwise a system this small is not iterated.
        monkeypatch.setattr(sparse_solvers, "LAST_RESORT", 0)
    matrix = transport(side, dimension, speed, unknowns)
    x = np.random.default_rng(0).normal(size=(matrix.shape[0], 3)) * [1, 0, 1e-30]
    solve = sparse_solvers.solver_of(matrix, unknowns, 1e-9)[0]
    assert solve.__qualname__.startswith(route)
    for transpose, sides in (False, matrix @ x), (True, matrix.T @ x):
        assert (abs(solve(sides, transpose) - x) <= 1e-6 * abs(x).max(axis=0)).all()


def test_a_failed_iteration_too_large_for_lu_gives_nan(monkeypatch):
    monkeypatch.setattr(sparse_solvers, "SOLID_BAND", 0)
    monkeypatch.setattr(sparse_solvers, "LAST_RESORT", 0)
    solve = sparse_solvers.solver_of(transport(10, 3, 30.0), 1, 1e-9)[0]
    assert np.isnan(solve(np.ones((1000, 1)), False)).all()


@pytest.mark.parametrize("band", [0, 2**18])
def test_a_singular_matrix_gives_nan(monkeypatch, band):
    monkeypatch.setattr(sparse_solvers, "PLANAR_BAND", band)
    solve = sparse_solvers.solver_of(sparse.csr_array(np.ones((2, 2))), 1, 1e-9)[0]
    assert np.isnan(solve(np.ones((2, 1)), False)).all()
