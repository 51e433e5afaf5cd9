import numpy as np
import pytest
from plain import assert_is_relu_network, run_layers

from branchwork.circuits import direct
from branchwork.circuits import recording as rec
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.gadgets import (
    Cos,
    DeepExp,
    Product,
    Quotient,
    ShallowExp,
    Square,
    exp_within,
    levels_for,
)
from branchwork.circuits.network import Network

# The grid holds the worst points of the coarse gadgets; the random points serve the fine ones.
UNIT = np.c_[
    np.mgrid[-1:1:65j, -1:1:65j].reshape(2, -1), np.random.default_rng(0).uniform(-1, 1, (2, 3000))
]
X, Y = UNIT
Z = -np.r_[0, np.geomspace(1e-6, 1e3, 3000), np.linspace(0, 8, 3000)]
D = 0.02 * 200 ** ((Y + 1) / 2)
CASES = [
    *[(Square(3, n), [3 * X], 9 * X**2, 1.01) for n in (1, 4)],
    *[(Product(2, 5, n), [2 * X, 5 * Y], 10 * X * Y, 1.01) for n in (1, 4)],
    (Product(2, 5, 24), [2 * X, 5 * Y], 10 * X * Y, 100),
    *[(Quotient.within(0.02, 4, 3, e), [3 * X * D, D], 3 * X, 10) for e in (1e-2, 1e-9)],
    *[(ShallowExp(q), [Z], np.exp(Z), 1.05) for q in (2, 150)],
    *[(DeepExp(s, n), [Z], np.exp(Z), 10) for s, n in ((3, 8), (5, 5), (12, 20))],
    *[(Cos.within(40, e), [40 * X], np.cos(40 * X), 10) for e in (1e-1, 1e-5)],
]


@pytest.mark.parametrize(
    ("gadget", "inputs", "truth", "looseness"), CASES, ids=lambda x: str(x)[:50]
)
def test_bound_holds_fused_and_expanded_and_is_not_loose(gadget, inputs, truth, looseness):
    graph = rec.trace(gadget, *[()] * len(inputs))
    network = Network(graph, graph)
    for values in network.run(inputs)[0], run_layers(network.layers(), np.transpose(inputs))[:, 0]:
        assert gadget.error / looseness <= abs(values - truth).max() <= gadget.error
    assert_is_relu_network(network, inputs)
    np.testing.assert_allclose(Runner(graph, gadgets=False)(inputs)[0], truth, atol=1e-13)


def test_a_square_in_closed_form_follows_the_layers_outside_its_range_too():
    graph = rec.trace(Square(1, 5), ())
    (values,) = direct.values(graph, [3 * X], gadgets=True)
    assert_is_relu_network(Network(graph, graph), [3 * X], values)


def test_a_level_costs_eight_weights():
    graphs = [rec.trace(Square(1, levels), ()) for levels in (5, 6)]
    assert np.diff([Network(graph, graph).size for graph in graphs]) == 8


def test_chords_of_the_shallow_exp_stay_within_the_constant():
    # The proof covers k > 100. A chord is farthest from exp where their slopes agree.
    k = np.arange(1, 101)
    slope = (2 * k + 1) / (2 * np.log1p(1 / k))
    assert (k**2 + slope * (np.log(slope) - 2 * np.log(k)) - slope).max() < 0.51


@pytest.mark.parametrize("error", [0.1, 1e-3, 1e-6, 1e-8])
def test_gadgets_are_chosen_to_meet_an_error(error):
    product = Product(2, 3, levels_for(error / 6))
    for gadget in exp_within(error), product, Quotient.within(0.1, 2, 5, error):
        assert error / 10 < gadget.error <= error


def test_a_quotient_with_too_few_levels_claims_nothing():
    assert Quotient.at(1e-6, 1, 1, levels=4).error == np.inf
