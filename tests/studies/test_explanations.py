"""The reasons that docs/theory/rates.md gives for orders that differ from the expected ones."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve


def order(cells, errors):
    return -np.polyfit(np.log(cells), np.log(errors), 1)[0]


def second_differences(cells, length):
    return (
        sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(cells - 1,) * 2)
        * (cells / length) ** 2
    )


def test_a_staircase_disc_has_order_one():
    """So the networks' order 2 there comes from cutting the links at the edge."""

    def error(cells):
        x, line = np.linspace(-1, 1, cells + 1)[1:-1], second_differences(cells, 2)
        exact = (0.81 - np.add.outer(x**2, x**2)).ravel()
        inside = np.flatnonzero(exact > 0)
        matrix = sparse.kronsum(line, line, "csr")[inside][:, inside]
        return abs(spsolve(matrix, np.full(len(inside), 4.0)) - exact[inside]).max()

    cells = [16, 32, 64, 128]
    assert order(cells, list(map(error, cells))) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("averaged", "expected"), [(False, 1), (True, 2)])
def test_a_jump_costs_an_order_only_where_it_is_read_at_points(averaged, expected):
    """−u″ + a·u = 1, where a jumps from 0 to 9 at x = 1/3, which no node meets."""
    # u = αx − x²/2 before the jump, and (1 − cosh 3(1 − x))/9 + β·sinh 3(1 − x) after it.
    joins = [[1 / 3, -np.sinh(2)], [1, 3 * np.cosh(2)]]
    alpha, beta = np.linalg.solve(joins, [1 / 18 + (1 - np.cosh(2)) / 9, (1 + np.sinh(2)) / 3])

    def error(cells):
        x = np.linspace(0, 1, cells + 1)[1:-1]
        a = 9 * (((x - 1 / 3) * cells + 0.5).clip(0, 1) if averaged else x > 1 / 3)
        u = spsolve((second_differences(cells, 1) + sparse.diags_array(a * 1.0)).tocsr(), x**0)
        after = (1 - np.cosh(3 - 3 * x)) / 9 + beta * np.sinh(3 - 3 * x)
        return abs(u - np.where(x < 1 / 3, alpha * x - x**2 / 2, after)).max()

    cells = [16, 64, 256, 1024]
    assert order(cells, list(map(error, cells))) == pytest.approx(expected, abs=0.1)
