"""Outside its range, a gadget gives NaN for that sample alone."""

import numpy as np
import pytest

from branchwork.circuits import recording as rec
from branchwork.circuits import storage
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.gadgets import Cos, DeepExp, Product, Quotient, ShallowExp, Square

KNOTS = np.linspace(-1, 1, 9)


def reopened(graph):
    """The graph as a model file gives it back, with no gadget objects behind it."""
    encoder = storage.Encoder(lambda array: array)
    encoder.place(graph)
    return storage.decode(encoder.table, lambda array: array)[-1]


def sweeps(x):
    """It starts 3 above x, beyond the table, and its last sweep reads the table at x."""
    step = lambda u: x + 0 * rec.polyline(u, KNOTS, KNOTS**3)  # noqa: E731
    return rec.loop(step, [x + 3], length=3)[0]


@pytest.mark.parametrize(
    ("function", "inside", "outside"),
    [
        (Square(2, 6), [-2, 0, 2], [-2.01, 50]),
        (lambda x: Product(1, 3, 6)(x, 3 * x), [-1, 0.3, 1], [-1.01, 1.01]),
        (lambda x: Quotient.at(0.01, 5, 100, 12)(1.0, x), [0.01, 1, 5], [-1, 0, 0.003, 10]),
        (lambda x: Quotient.at(1, 2, 1, 8)(x, 1.5 + 0 * x), [-1.5, 1.5], [4]),
        (ShallowExp(20), [-1e6, -1, 0], [1e-3]),
        (DeepExp(5, 10), [-1e6, -1, 0], [1e-3]),
        (Cos(6, 3, 8), [-6, 0, 6], [20]),
        (sweeps, [-1, 0, 1], [-1.1, 1.1]),
    ],
)
def test_only_the_samples_outside_are_lost(function, inside, outside):
    def network(x):
        """What follows a gadget in a real network must not hide its NaN."""
        y = rec.clip(function(x), -200, 200)
        return rec.relu(rec.concatenate([y, x]).max() + 300)

    values = np.repeat(np.r_[inside, outside][:, None] * 1.0, 40, axis=1)
    values[:, 1:] = inside[0]
    (found,) = Runner(reopened(rec.trace(network, [40])))([values])
    assert np.isnan(found).tolist() == [False] * len(inside) + [True] * len(outside)


def test_a_quotient_keeps_its_whole_stated_range():
    for low in np.geomspace(1e-9, 1, 28):
        for levels in 6, 12, 18, 24:
            if (gadget := Quotient.at(low, 1, 1, levels)).steps > 1:
                assert low / 4 < Quotient.least_ratio(levels, gadget.steps) <= low
