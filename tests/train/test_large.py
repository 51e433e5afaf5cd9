"""A large task is searched on few of its nodes. The limits are lowered, so that these are small."""

import numpy as np
import pytest
from scipy.spatial import Delaunay

import branchwork as bw
from branchwork.numerics.simplices import Simplices
from branchwork.train.branches import implicit
from branchwork.train.candidate import Brief, Effort
from branchwork.train.prepare import decimation
from branchwork.train.prepare.sources import prepare

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(decimation, "MESH_NODES", 100)
    monkeypatch.setattr(decimation, "GRID_NODES", 20)


def square(side, without=lambda x, y: x < 0):
    """The unit square's mesh, less the triangles whose centres meet a condition."""
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1).reshape(-1, 2)
    cells = Delaunay(points).simplices
    cells = cells[~without(*points[cells].mean(axis=1).T)]
    used, numbers = np.unique(cells, return_inverse=True)
    return bw.Mesh(points[used], numbers.reshape(cells.shape))


def coarse(mesh, ratio):
    return decimation.decimated_mesh(Simplices(mesh, tuple(mesh.parts)), ratio)


def test_a_coarse_mesh_keeps_a_hole_and_the_parts_of_the_boundary():
    mesh = square(61, lambda x, y: np.maximum(abs(x - 0.5), abs(y - 0.5)) < 0.2)
    picks, small = coarse(mesh, 16)
    assert len(picks) < len(mesh.points) / 7
    np.testing.assert_array_equal(small.nodes, mesh.points[picks])
    assert small.volumes.sum() == pytest.approx(1 - 0.4**2, rel=0.01)
    assert sorted(small.part_weights.sum(axis=1)) == pytest.approx([1, 1, 1, 1, 1.6], rel=0.05)


def test_a_coarse_mesh_never_closes_a_slit():
    mesh = square(61, lambda x, y: (abs(x - 0.51) < 0.008) & (y < 0.7))
    found = coarse(mesh, 40)
    assert found is None or found[1].mesh.outline.areas.sum() == pytest.approx(5.4, rel=0.05)


def test_inputs_that_the_coarse_nodes_would_miss_keep_all_the_nodes():
    mesh, random = square(25), np.random.default_rng(0)
    smooth = random.normal(size=(8, 2)) @ mesh.points.T
    rough = random.normal(size=smooth.shape)
    tasks = (prepare(bw.Dataset(x, smooth, mesh=mesh), 0) for x in (smooth, rough))
    assert [decimation.decimated(x) is None for x in tasks] == [False, True]


def test_deferred_correction_reaches_the_accuracy_of_the_fine_mesh():
    """Linear elements miss the shortest of these waves by 0.2 %, and on the coarse mesh by 5 %."""
    mesh, k = square(61), np.pi * np.array([[1, 1], [1, 2], [2, 1], [2, 2]])
    waves = np.sin(k[:, None] * mesh.points).prod(axis=2)
    sizes = np.random.default_rng(0).normal(size=(10, 4))
    data = bw.Dataset(sizes * (k**2).sum(axis=1) @ waves, sizes @ waves, mesh=mesh)
    task = prepare(data, 0)
    candidate = implicit.BRANCH.start(task, Brief())
    assert candidate.search.task.truth.shape[1] < 250
    assert candidate.advance(Effort()).error(task, task.split.validation) < 1e-3


def test_a_large_grid_is_fitted_through_a_coarse_one():
    x, k = np.linspace(0, 1, 400), np.pi * np.arange(1, 4)[:, None]
    sizes = np.random.default_rng(0).normal(size=(14, 3))
    data = bw.Dataset(sizes @ ((k**2 + 4) * np.sin(k * x)), sizes @ np.sin(k * x), x, x)
    assert decimation.decimated(prepare(data[:10], 0)).picks.shape[1] < 30
    model = bw.fit(data[:10], branch="implicit")
    assert bw.evaluate(model, data[10:], extrapolate=True).relative_l2 < 5e-4


def test_runs_with_meshes_of_their_own_and_outputs_on_cells_are_decimated_each():
    meshes = [square(side) for side in range(18, 24)]
    outputs = [mesh.centres[:, 0] * k for k, mesh in enumerate(meshes, 1)]
    task = prepare(bw.Dataset({"k": np.arange(1.0, 7)}, outputs, mesh=meshes), 0)
    small = decimation.decimated(task).task
    for k, (truth, elements) in enumerate(zip(small.truth, small.elements, strict=True), 1):
        known = ~np.isnan(truth[:, 0])
        assert 40 < known.sum() < len(elements.nodes) < 250
        wanted = k * elements.nodes[np.flatnonzero(known), 0]
        np.testing.assert_allclose(truth[known, 0] * task.scales, wanted)
