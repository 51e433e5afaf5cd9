"""The implicit branch against closed forms and scikit-fem, which owe nothing to its schemes."""

import numpy as np
import pytest
from onnx_runs import in_onnx
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay

import branchwork as bw
from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.circuits.direct import values
from branchwork.train.branches.implicit import BRANCH
from branchwork.train.branches.implicit.setting import Setting
from branchwork.train.candidate import Brief, Effort
from branchwork.train.clock import Clock
from branchwork.train.prepare.sources import source_of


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
    for (found,) in values(graph, [side]), in_onnx(graph, [side[None]]):
        assert np.allclose(matrix @ found.ravel(), side.ravel())


def _triangles(n):
    fem = pytest.importorskip("skfem")
    return fem, fem.MeshTri.init_tensor(*[np.linspace(0, 1, n)] * 2)


def _searched(data, work=np.inf):
    """Return the form and the validation error of the search alone, without cross-validation."""
    task = source_of(data, 0, Clock(None), 1).task
    assert BRANCH.why_unsuitable(task) is None
    model = BRANCH.start(task, Brief()).advance(Effort(work))
    return model.details["form"], model.error(task, task.split.validation)


def test_quadratic_elements_and_a_projected_stress_agree_with_scikit_fem():
    from skfem.helpers import div, sym_grad
    from skfem.models.elasticity import linear_elasticity

    fem, mesh = _triangles(5)
    basis = fem.Basis(mesh, fem.ElementVector(fem.ElementTriP2()), intorder=2)
    top, bottom = (mesh.facets_satisfying(lambda x, y=y: x[1] == y) for y in (1, 0))
    load = fem.LinearForm(lambda v, w: v[1]).assemble(basis.boundary(top))
    load += fem.LinearForm(lambda v, w: v[0]).assemble(basis)
    matrix = linear_elasticity(1.0, 1.0).assemble(basis)
    moved = basis.interpolate(fem.solve(*fem.condense(matrix, load, D=basis.get_dofs(bottom))))
    stress = basis.with_element(fem.ElementTriP1()).project(2 * sym_grad(moved)[1, 1] + div(moved))

    sides = {name: np.unique(mesh.facets[:, x]) for name, x in (("top", top), ("bottom", bottom))}
    shape = bw.Mesh(mesh.p.T, mesh.t.T, sides)
    data = bw.Dataset({"load": np.arange(8.0)}, np.outer(np.arange(8), stress), mesh=shape)
    task = source_of(data, 0, Clock(None), 1).task
    held, pulled = (np.array([[1.0 * (x == k)] for x in shape.parts]) for k in ("bottom", "top"))
    weights = {
        "displacement 0/rigidity": held,
        "displacement 1/rigidity": held,
        "pressure/one": -pulled,
        "body force/one": np.array([[1.0], [0]]),
        "readout 0/stress": np.array([[0, 0, 1.0]]),
        "readout 0/displacement": np.zeros(2),
    }
    network = Setting(task).network(frozenset(["elasticity", "quadratic"]), 0)
    found = eager.run(network, task.arguments(np.arange(1)), weights)[0]
    assert np.allclose(found.ravel(), stress, atol=1e-3)


def test_a_mesh_start_crosses_resonance_and_finds_a_rotated_tensor():
    """−∇·K∇u − 64 u = f, by linear elements with lumped masses."""
    fem, mesh = _triangles(13)
    basis, tensor = fem.Basis(mesh, fem.ElementTriP1()), np.array([[1.5, 0.6], [0.6, 0.8]])
    form = fem.BilinearForm(lambda u, v, w: np.einsum("i...,ij,j...", u.grad, tensor, v.grad))
    mass, inner = fem.LinearForm(lambda v, w: v).assemble(basis), mesh.interior_nodes()
    matrix = (form.assemble(basis).toarray() - 64 * np.diag(mass))[np.ix_(inner, inner)]
    rng = np.random.default_rng(0)
    f = np.cos(4 * rng.normal(size=(14, 6, 2)) @ mesh.p + rng.uniform(0, 7, (14, 6, 1))).sum(1)
    u = np.zeros_like(f)
    u[:, inner] = np.linalg.solve(matrix, (f * mass)[:, inner].T).T
    form, error = _searched(bw.Dataset(f, u, mesh=bw.Mesh(mesh.p.T, mesh.t.T)), work=0.1)
    assert {"transport", "anisotropy"} <= {*form}
    assert error < 2e-3


def test_a_masked_wall_is_learned_in_kelvin():
    """−u″ = f on the nodes up to x = 0.75, with u = 300 at both ends of those."""
    x, k = np.linspace(0, 1, 129), np.pi * np.arange(1, 5) / 0.75
    amplitudes, waves = np.random.default_rng(0).normal(size=(14, 4)), np.sin(np.outer(k, x))
    u = np.where(x < 0.75, 300 + 50 * amplitudes / k**2 @ waves, np.nan)
    form, error = _searched(bw.Dataset(1e6 * amplitudes @ waves, u, x, x))
    assert "direct solve" in form
    assert error < 3e-3 * np.nanstd(u) / 300


def test_a_source_and_a_sink_follow_their_coordinates():
    """−Δu = two Gaussians on a 2 × 1 rectangle with u = 0 round it, by a sine series."""
    rng, k = np.random.default_rng(0), np.pi * np.arange(1, 40)
    x, y = np.linspace(0, 2, 27), np.linspace(0, 1, 15)
    a, b, c, d = rng.uniform(0.3, 0.7, (4, 20)) * [[2], [1], [2], [1]]
    rate, squares = rng.uniform(1, 3, 20), (k[:, None] / 2) ** 2 + k**2

    def spot(p, q):
        return np.sin(np.outer(p, k / 2))[:, :, None] * np.sin(np.outer(q, k))[:, None]

    series = (rate[:, None, None] * spot(a, b) - spot(c, d)) * np.exp(-squares / 200) / squares
    u = np.sin(np.outer(x, k / 2)) @ series @ np.sin(np.outer(k, y))
    points = np.stack(np.meshgrid(x, y, indexing="ij"), -1).reshape(-1, 2)
    inputs = {"x in mm": 1e3 * a, "y": b, "sink x": c, "sink y": d, "rate": rate}
    form, error = _searched(bw.Dataset(inputs, u.reshape(20, -1), points=points), work=0.1)
    assert "placed source" in form
    assert error < 1e-2


def test_a_laser_on_cooled_meshes_of_several_sizes_agrees_with_scikit_fem(tmp_path, monkeypatch):
    from skfem.models.poisson import laplace, mass

    rng, meshes, u = np.random.default_rng(0), [], []
    ranges = {"at": (0.25, 0.75), "width": (0.1, 0.2), "transfer": (1, 5)}
    inputs = {name: rng.uniform(*x, 24) for name, x in ranges.items()}
    for k, (at, width, transfer) in enumerate(zip(*inputs.values(), strict=True)):
        fem, mesh = _triangles(15 + k % 2)
        basis = fem.Basis(mesh, fem.ElementTriP1())
        top = basis.boundary(mesh.facets_satisfying(lambda x: x[1] == 1))
        beam = fem.LinearForm(lambda v, w: v * np.exp(-(((w.x[0] - w.at) / w.width) ** 2)))
        matrix = laplace.assemble(basis) + transfer * mass.assemble(basis.boundary())
        u.append(fem.solve(matrix, beam.assemble(top, at=at, width=width)))
        meshes.append(bw.Mesh(mesh.p.T, mesh.t.T))
    data = bw.Dataset(inputs, u, mesh=meshes)
    model = bw.fit(data[:20], branch="implicit")
    assert "placed source" in model.details["form"]
    assert bw.evaluate(model, data[20:], extrapolate=True).relative_l2 < 1e-2
    assert model.export(tmp_path / "m.onnx", meshes[0])["difference"] < 1e-8
    monkeypatch.setattr("branchwork.circuits.ops.mesh.ONNX_STEPS", 2)
    with pytest.raises(bw.BranchworkError, match=r"gave NaN.*by iteration"):
        model.export(tmp_path / "short.onnx", meshes[0])
    assert not (tmp_path / "short.onnx").exists()


@pytest.mark.parametrize(("last", "time"), [(1.0, None), (0.5, 0)], ids=["fixed", "insulated"])
def test_a_fixed_wall_is_not_taken_for_the_start_of_time(last, time):
    """−Δu = f with u = 0 at x = 0, and either u = 0 or no flux at x = 1."""
    x, k = np.linspace(0, 1, 25), np.arange(3)
    along, across = np.pi * (k + last), np.pi * k
    amplitudes = np.random.default_rng(0).normal(size=(14, 3, 3))
    f, u = (
        np.sin(np.outer(x, along)) @ a @ np.cos(np.outer(across, x))
        for a in (amplitudes, amplitudes / np.add.outer(along**2, across**2))
    )
    assert source_of(bw.Dataset(f, u), 0, Clock(None), 1).task.time == time
    assert _searched(bw.Dataset(f, u), work=3)[1] < 2e-3
    with pytest.raises(bw.BranchworkError, match="state time_axis='none'"):
        bw.fit(bw.Dataset(f, u, time_axis=0), branch="implicit")


def _cell_centred_flow(permeability, inlet):
    """Solve ∇·(a∇p) = 0 on square cells, with p = `inlet` and 0 at two ends and closed sides."""
    n, a = len(permeability), permeability.ravel()
    steps = sparse.diags([-1.0, 1.0], [0, 1], (n - 1, n))
    jumps = sparse.vstack([sparse.kron(steps, sparse.eye(n)), sparse.kron(sparse.eye(n), steps)])
    walls, side = np.zeros((2, n, n))
    walls[[0, -1]] = 2 * permeability[[0, -1]]
    side[0] = walls[0] * inlet
    matrix = jumps.T @ sparse.diags(2 / (abs(jumps) @ (1 / a))) @ jumps
    return spsolve((matrix + sparse.diags(walls.ravel())).tocsc(), side.ravel()).reshape(n, n)


def _smooth_fields(count, n):
    """Return (count, n, n) random fields whose deviation is 1."""
    waves = np.cos(np.outer((np.arange(n) + 0.5) / n, np.pi * np.arange(4)))
    fields = waves @ np.random.default_rng(0).normal(size=(count, 4, 4)) @ waves.T
    return fields / fields.std()


def test_finite_volumes_on_cell_centres_are_learned_with_a_wall_value():
    a, inlet = np.exp(_smooth_fields(14, 16) / 2), np.linspace(1, 3, 14)
    p = np.array(list(map(_cell_centred_flow, a, inlet)))
    assert _searched(bw.Dataset({"a": a, "inlet": inlet}, p), work=3)[1] < 1e-3


def test_the_logarithm_of_a_wide_ranging_coefficient_is_taken_for_elliptic():
    z = 2 * _smooth_fields(14, 32)
    p = np.array([_cell_centred_flow(np.exp(x), 1.0) for x in z])
    task = source_of(bw.Dataset(z, p, time_axis="none"), 0, Clock(None), 1).task
    assert BRANCH.why_unsuitable(task) is None
