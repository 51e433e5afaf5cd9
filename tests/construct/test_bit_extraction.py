import numpy as np
import pytest
from plain import assert_is_relu_network, run_layers

import branchwork as bw
from branchwork.circuits import recording as rec
from branchwork.circuits.network import Network
from branchwork.construct.operators.bit_extraction import DRIFT, RAMP, SHIFT, PackedTable


def zigzag(x):
    """Two outputs of (n, m) points, with Lipschitz constant 1 in the sup norm, and many kinks."""
    turns = 7.3 * x.mean(axis=1) + 0.2
    return np.c_[abs(turns - np.round(turns)) / 7.3, abs(x - 0.37).max(axis=1)]


def network_of(m, cells, function):
    centres = (np.indices([cells] * m).reshape(m, -1).T + 0.5) / cells
    packed = PackedTable(m, cells, 2, lambda: function(centres))
    graph = rec.trace(packed, (m,))
    return packed, Network(graph, graph)


def on_the_ramps(m, cells, count=1500):
    """Readings that put some copy on or beside a ramp, along every axis at once."""
    rng = np.random.default_rng(m)
    places = rng.integers(0, cells + 1, (count, m)) - SHIFT * rng.integers(1, m + 2, (count, m))
    places += RAMP * rng.choice([-3, -2.5, -1, -0.999, -0.5, -1e-6, 0, 1, 2.5], (count, m))
    return (places / (cells - SHIFT * (m + 2))).clip(0, 1)


@pytest.mark.parametrize(("m", "cells"), [(1, 1), (1, 37), (1, 40000), (2, 31), (3, 6), (4, 5)])
def test_the_plain_layers_keep_the_bound_on_the_ramps_too(m, cells):
    _, network = network_of(m, cells, zigzag)
    x = np.r_[on_the_ramps(m, cells), np.random.default_rng(0).random((500, m))]
    assert abs(run_layers(network.layers(), x) - zigzag(x)).max() <= (1.5 + DRIFT) / cells


def test_all_the_digits_of_float64_are_read_alike_by_the_layers_and_the_fused_graph():
    packed, network = network_of(2, 256, zigzag)
    x = np.random.default_rng(0).random((300, 2))
    assert packed.digits == 53
    assert_is_relu_network(network, [x], atol=1e-12)
    assert abs(network.run([x])[0] - zigzag(x)).max() <= (1.5 + DRIFT) / 256


@pytest.mark.parametrize(("m", "grids"), [(1, (1024, 16384)), (2, (32, 128))])
def test_the_error_falls_at_twice_the_exponent_of_a_table(m, grids):
    def rough(x):
        scales = 2.0 ** np.arange(24)
        return np.stack(
            [np.cos(np.pi * np.outer(y, scales)) @ scales**-0.5 for y in x.T[[0, -1]]], 1
        )

    x = np.random.default_rng(0).random((3000, m))
    networks = [network_of(m, cells, rough)[1] for cells in grids]
    errors = [abs(run_layers(one.layers(), x) - rough(x)).max() for one in networks]
    order = np.log(errors[0] / errors[1]) / np.log(networks[1].size / networks[0].size)
    assert order == pytest.approx(2 * 0.5 / m, rel=0.2)


def test_beyond_float64_it_is_counted_at_a_fixed_width_and_not_built():
    small, large = (bw.count("holder", method="paper", m=cells, p=9) for cells in (10**3, 10**5))
    assert large.size / small.size == pytest.approx(100, rel=0.05)
    assert large.width == pytest.approx(small.width, rel=0.02)  # 63 or 64 runs a stage
    assert "exact arithmetic only" in small.budget.note
    with pytest.raises(bw.BranchworkError, match="65,536 rows"):
        bw.build("holder", method="paper", m=10**3, p=9)
