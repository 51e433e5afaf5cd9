import dataclasses

import numpy as np
import onnxruntime
import pytest
import toys
from onnx import helper
from scipy import sparse

import branchwork as bw
from branchwork.circuits import gadgets
from branchwork.circuits import recording as rec
from branchwork.circuits.backends import onnx_graph
from branchwork.circuits.backends.interpreter import Interpreter
from branchwork.circuits.backends.jax_graph import compiled
from branchwork.circuits.backends.onnx_arrays import Arrays, Tensor
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.graph import node, wire
from branchwork.circuits.ops import OPS
from branchwork.model import export

RANDOM = np.random.default_rng(0)
OWN_NODES = set(OPS)  # before the manual's example adds one
KNOTS = np.array([-1.0, -0.3, 0.1, 0.2, 0.9])
TABLE = RANDOM.normal(size=(3, 5, 2))


def every_operation(x):
    """From a (4, 3) input in (−1, 1). Tables and indices come both constant and varying."""
    cells = rec.locate(x, KNOTS)
    final, collected = rec.loop(lambda s, row: (rec.tanh(s + row) * x[0], s), [np.ones(3)], [x])
    return (
        rec.gelu(rec.tanh(x)).transpose()[::-1, 1:].cumsum(0),
        rec.cos(40 * x) + rec.log(2 + x) / rec.sqrt(rec.exp(x)) + rec.square(rec.relu(x)),
        rec.maximum(rec.detach(x), x[:, 0, None]).max(0) + x.sum(0) + x[1, 1],
        rec.broadcast_to(x[0], (2, 3)) + rec.broadcast_to(1.5, (2, 3)),
        rec.pad(x, 1, 2, axis=1),
        rec.window(x.reshape(-1), np.array([0, 7, 3]), 4),
        rec.window(x.reshape(-1), cells[0], 4),
        wire(TABLE)[:, cells],
        x[cells],
        x.transpose()[:, cells[0]],
        x[:, [2, 0]],
        rec.einsum("ab,bcd->dac", x, TABLE),
        rec.einsum("aB,aB->a", x, x),
        x[0] @ x[1],
        rec.along(sparse.random_array((6, 4), density=0.5, rng=0), x),
        rec.polyline(2 * x, KNOTS, KNOTS**2),
        rec.polyline(x, np.linspace(-0.5, 0.5, 9), np.arange(9.0) ** 2),
        node("sawtooth", 2 * x, levels=3),
        final,
        collected,
        gadgets.ShallowExp(12)(x - 1) + gadgets.DeepExp(4, 5)(x - 1),
        gadgets.Quotient.at(1, 3, 1, 8)(x, x + 2) + gadgets.Product(1, 1, 3)(x, x[0]),
        gadgets.Cos(9, 3, 7)(9 * x),
        wire(TABLE) * 2,
        rec.sin(40 * x) + rec.softplus(800 * x) + rec.sigmoid(800 * x),
        rec.gather(x, cells[0], 1),
        rec.segment_sum(x, cells - 1, 2),
        rec.segment_sum(x, np.array([2, -1, 2, 9]), 3),
        rec.segment_sum(TABLE, cells[0], 4),
        rec.rfft(x, (0, 1)),
        rec.rfft(x, [0]),
        rec.irfft(x[:, :, None] * TABLE[:, 0], 5, (0, 1)),
        rec.irfft(x[:, :, None] * TABLE[:, 0], 6, (1, 0)),
        node("sparse", x[0], x, cells),
        node("polyline", x, KNOTS, x.reshape(-1)[:5], spacing="any"),
    )


@pytest.mark.parametrize("one_by_one", [0, 10**6])
def test_every_operation_has_the_same_value_in_onnx(monkeypatch, one_by_one):
    monkeypatch.setattr(onnx_graph, "ONE_BY_ONE", one_by_one)
    # ONNX has no guards, and its values beyond the gadgets' ranges are compared too.
    monkeypatch.setattr("branchwork.circuits.ops.elementwise.outside", lambda *_: False)
    graph, xp = rec.trace(every_operation, (4, 3)), Arrays()
    # ONNX refuses the sparse solves, and the tests of the implicit branch export that on a grid.
    assert {x.op for x in graph.nodes} >= OWN_NODES - {"solve", "element_solve", "grid_solve"}
    given = Tensor(xp, "x", (4, 3), True)
    outputs = [onnx_graph.declared(x) for x in onnx_graph.write(xp, graph, [given])]
    written = helper.make_graph(
        xp.nodes, "all", [onnx_graph.declared(given)], outputs, xp.constants
    )
    opsets = [helper.make_opsetid("", export.OPSET)]
    model = helper.make_model(written, opset_imports=opsets, ir_version=export.IR_VERSION)
    x = RANDOM.uniform(-1, 1, (5, 4, 3))
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for theirs, ours in zip(found, Runner(graph)([x]), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-12, strict=True)


def test_every_operation_has_the_same_value_in_numpy_and_in_jax():
    def all_and_more(x):
        rows = rec.loop(lambda s, a, b: s * a + b, [x[0]], [TABLE[:, :3, 0], x[1:]])
        return (*every_operation(x), *rows, rec.einsum("a,b->ba", x[0], KNOTS))

    graph, x = rec.trace(all_and_more, (4, 3)), RANDOM.uniform(-1, 1, (5, 4, 3))
    for ours, theirs in zip(Interpreter(graph)([x]), compiled(graph, False)([x], []), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-12)


def run(path, *arrays):
    session = onnxruntime.InferenceSession(path)
    names = [x.name for x in session.get_inputs()]
    return names, session.run(None, dict(zip(names, arrays, strict=True)))


@pytest.mark.parametrize(("count", "points"), [(1, 1), (7, 33)])
def test_several_inputs_and_outputs_with_free_counts(tmp_path, count, points):
    model = dataclasses.replace(toys.several(), positive=True)
    model.export(tmp_path / "m.onnx")
    inputs, where = toys.plume(count, 5).inputs, RANDOM.uniform(0, [2000, 3600], (points, 2))
    names, (depth, flux) = run(tmp_path / "m.onnx", *inputs.values(), where)
    expected = model.predict(inputs, where, extrapolate=True)
    assert names == ["inflow", "rate", "points"]
    np.testing.assert_allclose(depth, expected["depth"], rtol=1e-9, strict=True)
    np.testing.assert_allclose(flux, expected["flux"], rtol=1e-9, strict=True)


def test_a_built_model_exports_with_its_gadgets(tmp_path):
    model = toys.built()
    model.export(tmp_path / "b.onnx")
    u, points = np.sin(model.sensors.T + np.arange(3)[:, None]), np.linspace(-np.pi, np.pi, 17)
    _, (found,) = run(tmp_path / "b.onnx", u, points[:, None])
    assert np.abs(found - model.predict(u, points)).max() < 1e-10
    assert np.abs(found - model.predict(u, points, extrapolate=True)).max() > 1e-6


def test_names_that_collide_are_kept_apart(tmp_path):
    u = toys.waves(50, 0)
    model = toys.linear(bw.Dataset({"points": u, "u": u[::-1]}, {"u": u}))
    result = model.export(tmp_path / "m.onnx")
    assert [*result["inputs"], *result["outputs"]] == ["points_", "u", "points", "u_"]


def test_a_file_that_fails_its_check_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Arrays, "einsum", lambda xp, spec, a, b, f=Arrays.einsum: f(xp, spec, a, b) * 2
    )
    with pytest.raises(bw.BranchworkError, match="differ from the model's"):
        toys.fitted().export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
