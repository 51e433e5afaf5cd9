"""The unrolled branch learns an operator that is not local, in each mesh's own modes."""

import numpy as np
import pytest
import skfem
from exercises import error
from skfem.models import laplace, mass

import branchwork as bw

pytestmark = pytest.mark.filterwarnings("ignore:The input.* unlike the training")


def screened(meshes, seed):
    """u − Δu / 10 = strength · f with no flux, by scikit-fem."""
    random, sources, outputs = np.random.default_rng(seed), [], []
    strength = random.uniform(1, 3, len(meshes))
    for mesh, factor in zip(meshes, strength, strict=True):
        basis, waves = skfem.Basis(mesh, mesh.elem()), random.normal(size=(3, mesh.dim() + 1))
        sources.append(np.cos(3 * waves[:, 1:] @ mesh.p + 9 * waves[:, :1]).sum(axis=0))
        masses = mass.assemble(basis)
        load = factor * (masses @ sources[-1])
        outputs.append(skfem.solve(masses + laplace.assemble(basis) / 10, load))
    own = [bw.Mesh(x.p.T, x.t.T) for x in meshes]
    return bw.Dataset({"f": sources, "strength": strength}, outputs, mesh=own)


def rectangles(count, seed, nodes=8):
    widths = np.random.default_rng(seed).uniform(1, 1.5, count)
    return [
        skfem.MeshTri.init_tensor(np.linspace(0, x, nodes + k % 3), np.linspace(0, 1, nodes))
        for k, x in enumerate(widths)
    ]


@pytest.fixture(autouse=True)
def one_fit(rounds, monkeypatch):
    """So many runs are held out that no fold is needed."""
    rounds(1.0)
    monkeypatch.setattr("branchwork.train.prepare.split.MANY", 60)


def test_meshes_that_differ_and_finer_ones(tmp_path):
    data = screened(rectangles(70, 0), 0)
    bw.fit(data, branch="unrolled").save(tmp_path / "m.bw")
    model = bw.load(tmp_path / "m.bw")
    linear = model.details["validation_errors"]["linear"]
    assert error(model, screened(rectangles(6, 1), 1)) < linear / 3
    assert error(model, screened(rectangles(6, 1, nodes=11), 1)) < linear / 2


def test_one_mesh_of_tetrahedra():
    cube = skfem.MeshTet.init_tensor(*[np.linspace(0, 1, 5)] * 3)
    model = bw.fit(screened([cube] * 70, 0), branch="unrolled")
    assert error(model, screened([cube] * 8, 1)) < model.details["validation_errors"]["linear"] / 2


def test_one_mesh_without_an_input_field_is_refused():
    data = screened(rectangles(1, 0) * 8, 0)
    data = bw.Dataset(data.inputs["strength"], data.outputs, mesh=data.mesh)
    with pytest.raises(bw.BranchworkError, match="no input is a field on the mesh"):
        bw.fit(data, branch="unrolled")
