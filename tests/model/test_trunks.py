import numpy as np
import pytest
from plain import assert_is_relu_network

from branchwork.model.trunks import nodal as trunks
from branchwork.model.trunks.trunk import Trunk
from branchwork.numerics import grids
from branchwork.numerics.axes import Line

UNEVEN = np.array([0.0, 0.1, 0.35, 0.5, 0.9, 1.0])
LINES = {
    "even": Line.even(6, 0, 1, False, "linear"),
    "uneven": Line(UNEVEN, 0, 1),
    "periodic": Line.even(5, 0, 1, True, "linear"),
    "uneven periodic": Line(UNEVEN[1:-1], 0, 1, True),
}


def functions(trunk, lines, points):
    """Every function of a nodal trunk at the points, as (q, p)."""
    count = int(np.prod([len(line.nodes) for line in lines]))
    return Trunk(trunk, count).combine(np.eye(count)[..., None], points)[..., 0].T


def random_points(lines):
    corners = grids.flatten([np.array([0.0, 1.0])] * len(lines))
    return np.r_[corners, np.random.default_rng(0).random((200, len(lines)))]


@pytest.mark.parametrize("name", LINES)
def test_hats_in_1d_are_linear_interpolation_in_one_relu_layer(name):
    line, points = LINES[name], random_points([0])
    trunk, period = trunks.hats([line]), 1 if line.periodic else None
    truth = [np.interp(points[:, 0], line.nodes, e, period=period) for e in np.eye(len(line.nodes))]
    np.testing.assert_allclose(functions(trunk, [line], points), np.transpose(truth), atol=1e-14)
    assert_is_relu_network(trunk, [points], np.transpose(truth))
    assert trunk.depth == 1


@pytest.mark.parametrize("names", [("even", "uneven"), ("uneven periodic", "even", "periodic")])
def test_hats_on_simplices_interpolate_and_sum_to_one(names):
    lines = [LINES[name] for name in names]
    trunk, points = trunks.hats(lines), random_points(lines)
    nodes, values = grids.flatten([x.nodes for x in lines]), functions(trunk, lines, points)
    np.testing.assert_allclose(functions(trunk, lines, nodes), np.eye(len(nodes)), atol=1e-14)
    np.testing.assert_allclose(values.sum(axis=1), 1)
    np.testing.assert_allclose(values @ nodes[:, 1], points[:, 1], atol=1e-14)
    assert (values > 1e-14).sum(axis=1).max() == len(lines) + 1
    assert_is_relu_network(trunk, [points], values)


def test_piecewise_cubics_are_exact_for_cubics():
    lines = [LINES["uneven"], LINES["even"]]
    points, nodes = random_points(lines), grids.flatten([x.nodes for x in lines])
    modes = (nodes**3).prod(axis=1, keepdims=True)
    trunk = trunks.combined(trunks.piecewise(lines), modes)
    np.testing.assert_allclose(trunk.run([points])[0][:, 0], (points**3).prod(axis=1), atol=1e-13)


@pytest.mark.parametrize("degree", [1, 3, 5])
def test_order_of_periodic_polynomial_trunks(degree):
    points, errors = np.linspace(0, 1, 1001)[:, None], []
    for count in 16, 32:
        lines = [Line.even(count, 0, 1, True, "linear")]
        found = functions(trunks.piecewise(lines, degree), lines, points)
        errors.append(
            abs(found @ np.sin(2 * np.pi * lines[0].nodes) - np.sin(2 * np.pi * points[:, 0])).max()
        )
    assert np.log2(errors[0] / errors[1]) == pytest.approx(degree + 1, abs=0.1)
