"""The implicit branch against solutions in closed form, which owe nothing to its schemes."""

import numpy as np
import pytest
from scipy.spatial import Delaunay

import branchwork as bw
from branchwork.circuits import recording as rec
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.direct import values


def test_a_reaction_beyond_resonance_is_learned_on_cell_centres(tmp_path):
    """−u″ − 25 u = f, with walls half a cell beyond the outer values."""
    x, k = (np.arange(64) + 0.5) / 64, np.pi * np.arange(1, 6)
    amplitudes, waves = np.random.default_rng(0).normal(size=(20, 5)), np.sin(np.outer(k, x))
    data = bw.Dataset(amplitudes @ waves, amplitudes / (k**2 - 25) @ waves)
    model = bw.fit(data[:10], branch="implicit")
    assert "transport" in model.details["form"]
    assert bw.evaluate(model, data[10:]).relative_l2 < 2e-3
    model.save(tmp_path / "m.bw")
    expected = model.predict(data.inputs[:2])
    assert np.allclose(bw.load(tmp_path / "m.bw").predict(data.inputs[:2]), expected)
    runtime = pytest.importorskip("onnxruntime")
    model.export(tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    given = session.get_inputs()
    kind = np.float32 if "float" in given[0].type else float
    feed = dict(zip((x.name for x in given), (data.inputs[:2], model.points), strict=False))
    found = session.run(None, {name: x.astype(kind) for name, x in feed.items()})[0]
    assert np.allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_a_source_and_a_wall_value_are_learned_on_changing_meshes():
    """u = level + heat · x (L − x) / 2 on strips of length L, whose long sides are insulated."""
    rng, meshes, outputs = np.random.default_rng(0), [], []
    level, heat, lengths = rng.uniform(1, 2, (3, 12)) * [[0.2], [3], [1]]
    for k, length in enumerate(lengths):
        x, y = np.meshgrid(np.linspace(0, length, 25 + k % 3), np.linspace(0, 1, 9))
        points = np.c_[x.ravel(), y.ravel()]
        meshes.append(bw.Mesh(points, Delaunay(points).simplices))
        outputs.append(level[k] + heat[k] * points[:, 0] * (length - points[:, 0]) / 2)
    data = bw.Dataset({"level": level, "heat": heat}, outputs, mesh=meshes)
    model = bw.fit(data[:8], branch="implicit")
    assert bw.evaluate(model, data[8:]).relative_l2 < 2e-3


def test_a_shift_is_not_taken_for_an_elliptic_problem():
    x, rng = np.linspace(0, 1, 64), np.random.default_rng(0)
    amplitudes, k = rng.normal(size=(20, 12)), np.arange(3, 39, 3)[:, None]
    data = bw.Dataset(amplitudes @ np.cos(k * x), amplitudes @ np.cos(k * (x - 0.4)))
    with pytest.raises(bw.BranchworkError, match="no elliptic equation"):
        bw.fit(data, branch="implicit")


def test_the_grid_solve_and_its_adjoint_agree_with_a_dense_matrix():
    import jax

    rng, shape = np.random.default_rng(0), (4, 5)
    bands, side = -rng.uniform(1, 2, (5, *shape)), rng.normal(size=shape)
    bands[0] *= -1
    eye = np.eye(20).reshape(*shape, 20)
    moves = [np.roll(eye, by, axis) - eye for axis in (0, 1) for by in (1, -1)]
    matrix = np.sum(bands[..., None] * np.array([eye, *moves]), 0).reshape(20, 20)
    solve = lambda b: rec.grid_solve(bands, b, np.ones((3, *shape)), [np.eye(4), np.eye(5)], 1e-7)  # noqa: E731
    graph = rec.trace(solve, shape)
    assert np.allclose(matrix @ values(graph, [side])[0].ravel(), side.ravel(), atol=1e-5)
    slopes = jax.grad(lambda b: (evaluate(graph, [b])[0] * side).sum())(side)
    assert np.allclose(matrix.T @ slopes.ravel(), side.ravel(), atol=1e-4)


def test_the_element_solve_agrees_with_a_dense_matrix():
    rng, cells = np.random.default_rng(0), np.array([[0, 1], [1, 2]])
    local, side = rng.normal(size=(2, 2, 2, 2, 2)), rng.normal(size=(3, 2))
    matrix = 9 * np.eye(6)
    matrix[:4, :4] += local[0].reshape(4, 4)
    matrix[2:, 2:] += local[1].reshape(4, 4)
    graph = rec.trace(lambda b: rec.element_solve(local, cells, 0 * b + 9, b), (3, 2))
    assert np.allclose(matrix @ values(graph, [side])[0].ravel(), side.ravel())
