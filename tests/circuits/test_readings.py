import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain import assert_is_relu_network
from scipy import sparse

from branchwork import BranchworkError
from branchwork.circuits import recording as rec
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.backends.pruning import rows_only
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.gadgets import Product
from branchwork.circuits.graph import Deferred
from branchwork.circuits.network import Network

RNG = np.random.default_rng(0)
DENSE, ROW = RNG.normal(size=(4, 4)), RNG.normal(size=3)
HOLES = np.triu(DENSE)
KNOTS, VALUES = np.array([-1, -0.2, 0, 1.5]), np.array([0.3, -1, 2, 2.5])
PICKS = np.array([2, 2, 0, 3])

# Each step maps a (4, 3) array and an earlier one to a (4, 3) array: on wires, and in NumPy.
STEPS = {
    "add": (lambda x, y: x + y,) * 2,
    "affine": (lambda x, y: 1 - 0.5 * x + ROW,) * 2,
    "mask": (lambda x, y: x * HOLES[:, :3] + HOLES[:, 1:],) * 2,
    "dense": (lambda x, y: DENSE @ x,) * 2,
    "holes": (lambda x, y: x @ HOLES[:3, :3],) * 2,
    "sparse": (lambda x, y: rec.along(sparse.csr_array(HOLES), x), lambda x, y: HOLES @ x),
    "take": (lambda x, y: x[PICKS] - y[::-1],) * 2,
    "reshape": (lambda x, y: x.transpose().reshape(4, 3),) * 2,
    "sum": (lambda x, y: y + x.sum(0) - x.mean(1)[:, None],) * 2,
    "max": (lambda x, y: x - y.max(1)[..., None] + x.min(0),) * 2,
    "cumsum": (lambda x, y: x.cumsum(0) + y.cumsum(1),) * 2,
    "abs": (lambda x, y: abs(x),) * 2,
    "maximum": (rec.maximum, np.maximum),
    "clip": (lambda x, y: rec.clip(x, -0.5, 1), lambda x, y: np.clip(x, -0.5, 1)),
    "pad": (lambda x, y: rec.pad(x[1:3], 1, 1), lambda x, y: np.pad(x[1:3], [(1, 1), (0, 0)])),
    "roll": (lambda x, y: rec.roll(x, 1, 1), lambda x, y: np.roll(x, 1, 1)),
    "polyline": (
        lambda x, y: rec.polyline(x, KNOTS, VALUES),
        lambda x, y: np.interp(x, KNOTS, VALUES),
    ),
    "window": (
        lambda x, y: rec.window(x.reshape(-1), PICKS, 3),
        lambda x, y: x.ravel()[PICKS[:, None] + np.arange(3)],
    ),
    "loop": (
        lambda x, y: rec.loop(lambda s, row: abs(s) / 2 + row - y, [x], [y])[0],
        lambda x, y: (
            abs(abs(abs(abs(x) / 2 + y[0] - y) / 2 + y[1] - y) / 2 + y[2] - y) / 2 + (y[3] - y)
        ),
    ),
    "collect": (
        lambda x, y: rec.loop(lambda s, row, c: (s + row * c,) * 2, [ROW], [x, HOLES[:, 1:]])[1],
        lambda x, y: ROW + (x * HOLES[:, 1:]).cumsum(0),
    ),
}
PROGRAMS = st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 5)), max_size=6)


def program(steps, side):
    def run(x, y):
        values = [y, x]
        for name, earlier in steps:
            values.append(STEPS[name][side](values[-1], values[earlier % len(values)]))
        return values[-1]

    return run


def check_every_reading(steps):
    graph = rec.trace(program(steps, 0), (4, 3), (4, 3))
    inputs = list(np.random.default_rng(1).normal(size=(2, 5, 4, 3)))
    truth = np.array([program(steps, 1)(x, y) for x, y in zip(*inputs, strict=True)])
    network = Network(graph, graph)
    np.testing.assert_allclose(network.run(inputs)[0], truth, atol=1e-10)
    assert_is_relu_network(network, inputs, truth)
    rows = Runner(rows_only(graph, 2))(inputs, [np.array([3, 1])])[0]
    np.testing.assert_allclose(rows, truth[:, [3, 1]], atol=1e-10)


@pytest.mark.parametrize("name", STEPS)
def test_each_node_in_every_reading(name):
    check_every_reading([(name, 0)])


@given(PROGRAMS)
def test_random_programs_in_every_reading(steps):
    check_every_reading(steps)


def test_counts_trillions_of_weights_without_making_any():
    def never():
        raise AssertionError("a weight was made")

    def network(steps):
        matrix, product = Deferred((10**5, 10**5), never), Product(1, 1, 8)
        graph = rec.trace(
            lambda x: rec.loop(lambda s: product(matrix @ s, x), [x], length=steps)[0], [10**5]
        )
        return Network(graph, graph)

    one, two, many = network(1), network(2), network(1000)
    assert many.size == one.size + 999 * (two.size - one.size) > 1e13
    assert many.depth == one.depth + 999 * (two.depth - one.depth)
    with pytest.raises(BranchworkError, match="GB of memory"):
        many.layers()


def test_weights_are_trainable_leaves_also_inside_loops():
    def net(x):
        gain = rec.weight("gain", np.array([2.0, 3.0]))
        return rec.loop(lambda s: s * gain, [x], length=3)[0].sum()

    graph, x = rec.trace(net, [2]), np.array([1.0, 2.0], dtype=np.float32)
    gradient = jax.grad(lambda w: evaluate(graph, [x], w)[0])(graph.weights)
    np.testing.assert_allclose(gradient["gain"], 3 * x * [4, 9])
    changed = evaluate(graph.with_weights({"gain": np.ones(2)}), [x])[0]
    assert (changed, changed.dtype) == (3, np.float32)


def test_only_the_wanted_rows_are_computed():
    def net(x):
        return rec.exp(rec.window(x.cumsum(), np.arange(2000), 1000) / 1e4).sum()

    runner, x = Runner(rec.trace(net, [3000])), RNG.normal(size=(3, 3000))
    assert rows_only(runner.graph, 10).work < runner.graph.work / 100
    truth = [np.exp(x.cumsum(1)[:, row : row + 1000] / 1e4).sum(1) for row in (7, 1999)]
    np.testing.assert_allclose(runner.rows([x], np.array([7, 1999])), np.transpose(truth))


def test_a_product_without_a_gadget_is_no_relu_network():
    graph = rec.trace(lambda x: x * x, [2])
    with pytest.raises(BranchworkError, match="no gadget"):
        Network(graph, graph).layers()
