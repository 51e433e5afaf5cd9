import numpy as np
import pytest
from meshing import box, holed, triangles

import branchwork as bw
from branchwork.numerics.mesh import matched


def shuffled(points, cells):
    order = np.random.default_rng(0).permutation(len(points))
    return points[np.argsort(order)], order[cells]


def wedges():
    points, cells = box(2, 3, 2)
    return points, np.r_[cells[:, [0, 1, 2, 4, 5, 6]], cells[:, [0, 2, 3, 4, 6, 7]]]


@pytest.mark.parametrize("mesh", [triangles(3, 4), box(3, 4), box(3, 2, 4), wedges()])
def test_cells_split_into_simplices_that_meet_face_to_face(mesh):
    mesh = bw.Mesh(*shuffled(*mesh))
    d, cells = mesh.dimension, len(mesh.cells)
    assert np.bincount(mesh.parents, mesh.volumes) == pytest.approx(np.full(cells, 1 / cells))
    assert mesh.outline.areas.sum() == pytest.approx(2 * d)  # A crack would add to it.
    assert len(mesh.parts) == 2 * d
    assert np.array_equal(mesh.boundaries["top"], np.flatnonzero(mesh.points[:, -1] == 1))
    assert np.allclose(mesh.outline.normals[mesh.parts["left"]], -np.eye(d)[0])


@pytest.mark.parametrize("order", [[0, 1, 3, 2, 4, 5, 7, 6], [0, 4, 3, 1, 7, 5, 2, 6]])
def test_hexahedra_of_other_codes_are_put_in_order(order):
    points, cells = box(2, 2, 2)
    assert bw.Mesh(points, cells[:, order]).volumes.sum() == pytest.approx(1)


def test_mixed_cells_a_dart_and_a_constant_column():
    points, quads = box(2, 2)
    points[4] = 0.9, 0.9  # The last cell is now shaped like an arrowhead.
    mesh = bw.Mesh(
        np.insert(points, 1, 7, axis=1), [np.roll(quads[1:], 1, 1), [[0, 3, 4], [0, 4, 1]]]
    )
    assert mesh.dropped == {1: 7}
    assert np.bincount(mesh.parents, mesh.volumes) == pytest.approx(
        [0.25, 0.25, 0.05, 0.225, 0.225]
    )


def test_parts_are_matched_between_meshes_whose_holes_and_corners_differ():
    points, cells = holed(7, (4, 1))
    points[(points == 1).all(axis=1)] = 0.93  # This corner is cut off.
    for mesh in matched(
        [bw.Mesh(*holed(6, (1, 3))), bw.Mesh(points, cells)] * 2 + [bw.Mesh(*holed(6, (1, 1)))]
    ):
        assert list(mesh.parts) == ["bottom", "hole", "left", "right", "top"]
        assert len(mesh.boundaries["hole"]) == 8
        assert (mesh.points[mesh.boundaries["left"], 0] == 0).all()
        assert (mesh.points[mesh.boundaries["top"], 1] > 0.9).all()


def test_given_boundaries_are_kept_and_completed():
    points, cells = triangles(3, 4)
    mesh = bw.Mesh(points, cells, {"inlet": points[:, 0] == 0})
    assert {k: len(x) for k, x in mesh.parts.items()} == {"inlet": 4, "rest": 10}
    other = bw.Mesh(*triangles(5, 6)).matched(mesh)
    assert np.array_equal(other.boundaries["inlet"], np.flatnonzero(other.points[:, 0] == 0))
    with pytest.raises(bw.BranchworkError, match="Name the boundaries of all meshes alike"):
        bw.Mesh(points, cells, {"outlet": [0, 1]}).matched(mesh)


def moved(points, node, place):
    return np.where(np.arange(len(points))[:, None] == node, place, points)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, c: (moved(x, 6, [0.8, 0.3]), c), "is inverted"),
        (lambda x, c: (x, np.r_[c, c[:1]]), "listed twice"),
        (lambda x, c: (moved(x, 6, x[7]), c), "is flat"),
        (lambda x, c: (x, c + 1), "subtract 1"),
        (lambda x, c: (x.T, c.T), "transpose"),
        (lambda x, c: (np.c_[x, x[:, 0] ** 2], c), "curved surface"),
        (lambda x, c: (np.r_[x, [[2, 2]]], c), "Node 20 .* no cell"),
        (lambda x, c: (moved(x, 3, np.nan), c), "Node 3 .* NaN"),
    ],
)
def test_faulty_meshes_are_refused(change, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.Mesh(*change(*triangles(3, 4)))
