"""Fits on one mesh, on meshes that share their cells, and on a mesh for each sample."""

import jax
import numpy as np
import pytest
import skfem
from skfem.models import laplace, mass

import branchwork as bw
from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.numerics.simplices import Simplices
from branchwork.train import Solved, Surrogate, trunks
from branchwork.train.prepare.sources import prepare

pytestmark = pytest.mark.filterwarnings("ignore:The input.* unlike the training")


def ring(inner=0.4, rings=5, around=24, quads=False):
    """An annulus of outer radius 1."""
    r, t = np.meshgrid(np.linspace(inner, 1, rings), np.arange(around) / around, indexing="ij")
    points = np.c_[(r * np.cos(2 * np.pi * t)).ravel(), (r * np.sin(2 * np.pi * t)).ravel()]
    k = np.arange(rings * around).reshape(rings, around)
    turned = np.roll(k, -1, axis=1)
    cells = np.stack([k[:-1], k[1:], turned[1:], turned[:-1]], -1).reshape(-1, 4)
    return bw.Mesh(points, cells if quads else np.r_[cells[:, :3], cells[:, [0, 2, 3]]])


def source(points, z):
    return z[0] + z[1] * points[:, 0] + z[2] * points[:, 1] ** 2


def answer(points, z):
    """Linear in the source at the same place, and in the scalar z[3]."""
    return 2 * source(points, z) + z[3] * points[:, 1] + 3


def samples(meshes, seed=0, inputs_on_cells=False, outputs_on_cells=False):
    zs = np.random.default_rng(seed).uniform(-1, 1, (len(meshes), 4))
    pairs = list(zip(meshes, zs, strict=True))
    inputs = {"f": [source(x.places(inputs_on_cells), z) for x, z in pairs], "s": zs[:, 3]}
    outputs = [answer(x.places(outputs_on_cells), z) for x, z in pairs]
    return bw.Dataset(inputs, outputs, mesh=meshes), zs


def rings(count, seed=0, **more):
    random = np.random.default_rng(seed)
    return [ring(random.uniform(0.3, 0.5), **{"rings": 4 + k % 3} | more) for k in range(count)]


def one(data, row=0):
    return {name: x[row] for name, x in data.inputs.items()}


@pytest.fixture(scope="module")
def shared():
    return bw.fit(samples([ring()] * 24)[0], branch="linear")


@pytest.fixture(scope="module")
def own():
    return bw.fit(samples(rings(24))[0], branch="linear")


@pytest.mark.parametrize("reference", [skfem.MeshTri().refined(3), skfem.MeshTet().refined(1)])
def test_weights_and_modes_are_those_of_scikit_fem(reference):
    mesh = bw.Mesh(reference.p.T, reference.t.T)
    elements, basis = Simplices(mesh, tuple(mesh.parts)), skfem.Basis(reference, reference.elem())
    lumped = mass.assemble(basis).toarray().sum(axis=1)
    values, vectors = elements.modes(6)
    assert np.allclose(elements.weights, lumped)
    assert np.allclose(laplace.assemble(basis) @ vectors.T, lumped[:, None] * vectors.T * values)
    left = elements.parts.index("left")
    assert np.allclose(elements.part_weights.sum(axis=1), 1)
    assert np.allclose(
        elements.distances[left], mesh.points[:, 0], atol=0.1 * (mesh.dimension - 2) + 1e-9
    )
    assert np.allclose(elements.directions[left, 0], 1, atol=0.02)


def test_a_padded_batch_has_each_meshs_own_slopes_modes_and_solves():
    task = prepare(samples(rings(6))[0], 0)
    geometry, rows = task.geometry("cells", "volumes", "gradients", modes=4), np.arange(3)

    def function(*wires):
        domain, _ = geometry.opened(*wires)
        x, modes = domain.nodes[..., 0], domain.modes(4)
        local = rec.einsum("bcid,bcjd->bcij", domain.gradients, domain.gradients)
        local = local * domain.volumes[..., None, None]
        wave = domain.eigenvectors[:, 2]
        side = (1 + domain.eigenvalues[:, 2:3]) * wave * domain.weights
        misses = domain.solve(local, domain.weights, side) - wave
        return domain.slopes(3 * x)[0], misses, modes.synthesise(modes.analyse(wave)) - wave

    arrays = geometry.arrays(rows)
    batch = eager.run(
        lambda *xs: [y[None] for y in function(*(x[0] for x in xs))], [x[None] for x in arrays]
    )
    for slope, solved, projected in (eager.run(function, arrays), [x[0] for x in batch]):
        assert np.allclose(slope, 3 * arrays[geometry.names.index("real")])
        assert np.abs([solved, projected]).max() < 1e-6


def test_one_mesh_predicts_inside_and_on_a_finer_mesh_within_its_bars(shared):
    data, zs = samples([fine := ring(rings=9, around=40)] * 3, seed=1)
    found = shared.predict(data.inputs, mesh=fine)
    low, high = shared.interval(data.inputs, mesh=fine)
    assert np.abs(found - data.outputs).max() < 0.06
    assert np.mean((low <= data.outputs) & (data.outputs <= high)) > 0.8
    assert bw.evaluate(shared, data).relative_l2 < 5e-3
    coarse, point = samples([ring()] * 3, seed=1)[0], np.array([[0.5, 0.3]])
    assert np.allclose(shared.predict(coarse.inputs), coarse.outputs, atol=1e-6)
    assert np.allclose(shared.predict(one(coarse), point), answer(point, zs[0]), atol=0.03)
    with pytest.raises(bw.BranchworkError, match="in a hole"):
        shared.predict(coarse.inputs, [[0.1, 0.2]])
    with pytest.raises(bw.BranchworkError, match="another shape"):
        shared.predict(coarse.inputs, mesh=ring(0.6))


def test_own_meshes_give_lists_and_survive_the_file(own, tmp_path):
    own.save(tmp_path / "m.bw")
    model, (data, zs) = bw.load(tmp_path / "m.bw"), samples(rings(4, seed=1, around=48), seed=1)
    found, (low, high) = (f(data.inputs, mesh=data.mesh) for f in (model.predict, model.interval))
    for k, truth in enumerate(data.outputs):
        assert np.allclose(found[k], truth, atol=0.15)
        assert np.all(low[k] < found[k]) and np.all(found[k] < high[k])  # noqa: PT018
    point = np.array([[0.6, 0.3]])
    at_point = model.predict(one(data), point, mesh=data.mesh[0])
    assert np.allclose(at_point, answer(point, zs[0]), atol=0.1)
    errors = [
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, data.outputs, strict=True)
    ]
    assert np.allclose(bw.evaluate(model, data).errors, errors)
    with pytest.raises(bw.BranchworkError, match="hole of the mesh of sample 0"):
        model.predict(data.inputs, [[0.0, 0.1]], mesh=data.mesh)
    with pytest.raises(bw.BranchworkError, match="Pass mesh="):
        model.predict(data.inputs)
    with pytest.raises(bw.BranchworkError, match="its mesh has 240 nodes"):
        model.predict(one(data), mesh=data.mesh[1])


def test_a_new_shape_is_unfamiliar_but_a_finer_mesh_is_not(own):
    meshes = [ring(0.4, 9, 64), ring(0.62)]
    inputs = {"f": [source(x.points, [0.1, 0.3, 0.2]) for x in meshes], "s": 0.0}
    assert own.unfamiliar(inputs, mesh=meshes).tolist() == [False, True]
    huge = bw.Mesh(1000 * meshes[0].points, meshes[0].cells)
    with pytest.raises(bw.BranchworkError, match="far outside"):
        own.predict(inputs | {"f": inputs["f"][0]}, mesh=huge)


def test_shared_cells_take_the_shape_as_the_only_input():
    meshes = rings(26, rings=5, quads=True)
    data = bw.Dataset({}, [x.points @ [1, 2] + 4 for x in meshes], mesh=meshes)
    model = bw.fit(data[:22], branch="linear")
    result = bw.evaluate(model, data)
    assert (result.left_out, result.relative_l2 < 1e-8) == (22, True)
    low, high = model.interval({}, [[0.6, 0.3]], mesh=meshes[-1])
    assert np.allclose([low, high], 5.2)
    with pytest.raises(bw.BranchworkError, match="other cells"):
        model.predict({}, mesh=ring(rings=6))


@pytest.mark.parametrize(("same", "tolerance"), [(True, 1e-6), (False, 0.04)])
def test_data_on_cells(same, tolerance):
    data = samples([ring()] * 14 if same else rings(14), 0, True, True)[0]
    model, new = bw.fit(data[:12], branch="linear"), data[12:]
    found = model.predict(new.inputs, mesh=new.mesh)
    assert np.abs(found[1] - new.outputs[1]).mean() < 3 * tolerance
    assert bw.evaluate(model, new).relative_l2 < tolerance


@pytest.mark.parametrize("kind", ["shared", "own"])
def test_gradients_inversion_and_onnx_on_a_fixed_mesh(kind, request, tmp_path):
    model, mesh = request.getfixturevalue(kind), ring()
    data, zs = samples([mesh], seed=2)
    inputs, point = one(data), np.array([[0.3, 0.6]])
    assert np.allclose(model(inputs, mesh=mesh), model.predict(inputs, mesh=mesh), atol=1e-4)
    by_s = jax.grad(lambda s: model(inputs | {"s": s}, point, mesh)[0])(0.1)
    by_x = jax.grad(lambda x: model(inputs, x, mesh)[0])(point)[0, 0]
    assert np.allclose([by_s, by_x], [0.6, 2 * zs[0, 1]], atol=0.15)
    found = model.invert("f", data.outputs[0], known={"s": zs[0, 3]}, noise=0.05, mesh=mesh)
    assert np.abs(found.mean - inputs["f"]).mean() < 0.05
    assert model.export(tmp_path / "m.onnx", mesh)["difference"] < 1e-9
    if kind == "own":
        with pytest.raises(bw.BranchworkError, match="one fixed mesh"):
            model.export(tmp_path / "m.onnx")


def test_a_geometric_branch_on_shared_cells_takes_any_mesh():
    class Height(bw.Branch):
        name, direct = "height", True

        def start(self, task, brief):
            geometry = task.geometry()

            def branch(*wires):
                return geometry.opened(*wires)[0].nodes[..., 1:] / task.scales

            return Solved(
                lambda _: Surrogate("height", branch, trunks.splines(task), geometry=geometry)
            )

    meshes, fine = rings(6, rings=4), ring(rings=7)
    model = bw.fit(bw.Dataset({}, [x.points[:, 1] for x in meshes], mesh=meshes), branch=Height())
    assert np.allclose(model.predict({}, mesh=fine), fine.points[:, 1])


def test_study_sweeps_the_samples_on_differing_meshes():
    found = bw.study(samples(rings(32, around=12))[0], methods=["linear"], seeds=1)
    assert [x.variable for x in found.sweeps] == ["samples"]


def test_scattered_points_that_move_with_the_parameters_are_fitted_on_their_mean(tmp_path):
    shifts = np.random.default_rng(0).uniform(-0.5, 0.5, (30, 2))
    points = ring(rings=7).points + shifts[:, None]

    def truth(places, shift):
        return np.cos(2 * (places - shift)[..., 0]) * (2 + shift[..., 1])

    data = bw.Dataset(shifts, truth(points, shifts[:, None]), points)
    bw.fit(data[:25], branch="linear").save(tmp_path / "m.bw")
    model, place = bw.load(tmp_path / "m.bw"), shifts[-1] + [[0.5, 0.4]]
    assert bw.evaluate(model, data).relative_l2 < 1e-8
    low, high = model.interval(shifts[-1], place)
    assert high[0] - 0.1 < low[0] < truth(place, shifts[-1])[0] < high[0]
    inside = np.abs(np.linalg.norm(model.points - shifts[-1], axis=1) - 0.7) < 0.25
    misses = model.predict(shifts[-1]) - truth(model.points, shifts[-1])
    assert np.abs(misses[inside]).max() < 0.02
    with pytest.raises(bw.BranchworkError, match="in a hole"):
        model.predict(shifts[-1], shifts[-1:])


@pytest.mark.parametrize("moving", [False, True])
def test_every_branch_that_suits_shared_cells_can_race(moving, rounds):
    rounds(0.1)
    random = np.random.default_rng(0)
    meshes = [ring(inner) for inner in random.uniform(0.3, 0.5, 40)] if moving else [ring()] * 40
    data = samples(meshes)[0]
    noisy = np.array(list(data.outputs)) * random.normal(1, 0.01, (40, len(meshes[0].points)))
    data = bw.Dataset(data.inputs, noisy, mesh=meshes)
    model = bw.fit(data[:30])
    assert {"mlp", "unrolled", "implicit"} <= model.details["validation_errors"].keys()
    assert bw.evaluate(model, data[30:], extrapolate=True).relative_l2 < 0.02
