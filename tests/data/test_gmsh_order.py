"""Values in a Gmsh text file belong to the nodes that their tags name."""

import pytest

import branchwork as bw
from branchwork.data.formats import meshio_readers

MESHES = {
    "2.2": "$Nodes\n3\n1 0 0 0\n2 1 0 0\n3 0 1 0\n$EndNodes\n"
    "$Elements\n1\n1 2 2 1 1 1 2 3\n$EndElements\n",
    "4.1": "$Nodes\n1 3 1 3\n2 1 0 3\n1\n2\n3\n0 0 0\n1 0 0\n0 1 0\n$EndNodes\n"
    "$Elements\n1 1 1 1\n2 1 2 1\n1 1 2 3\n$EndElements\n",
}


@pytest.mark.parametrize("version", MESHES)
def test_values_in_another_order_than_the_nodes_are_refused(tmp_path, version):
    def read(tags):
        rows = "".join(f"{tag} {10 * tag}\n" for tag in tags)
        values = f'$NodeData\n1\n"u"\n1\n0.0\n3\n0\n1\n3\n{rows}$EndNodeData\n'
        text = f"$MeshFormat\n{version} 0 8\n$EndMeshFormat\n{MESHES[version]}{values}"
        (tmp_path / "run.msh").write_text(text)
        return meshio_readers.read(tmp_path / "run.msh", "gmsh")

    assert read([1, 2, 3]).point_data["u"].tolist() == [10, 20, 30]
    with pytest.raises(bw.BranchworkError, match="not in the order"):
        read([2, 1, 3])
