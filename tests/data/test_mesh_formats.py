"""Mesh files as solvers write them, where meshio alone would misread them."""

import zlib

import meshio
import netCDF4
import numpy as np
import pytest
from meshing import triangles

import branchwork as bw
from branchwork.data.formats import meshes

GMSH = {
    "2.2": "$Nodes\n3\n1 0 0 0\n2 1 0 0\n5 0 1 0\n$EndNodes\n"
    "$Elements\n3\n1 1 2 3 1 1 2\n2 2 2 1 1 1 2 5\n4 2 2 2 1 1 2 5\n$EndElements\n",
    "4.1": "$Nodes\n1 3 1 5\n2 1 0 3\n1\n2\n5\n0 0 0\n1 0 0\n0 1 0\n$EndNodes\n"
    "$Elements\n2 2 1 4\n1 1 1 1\n1 1 2\n2 1 2 1\n4 1 2 5\n$EndElements\n",
}


@pytest.mark.parametrize("version", GMSH)
def test_gmsh_values_belong_to_their_tags(tmp_path, version):
    text = f"$MeshFormat\n{version} 0 8\n$EndMeshFormat\n{GMSH[version]}"
    for kind, tags in ("Node", [5, 1, 2]), ("Element", [4]):
        rows = "".join(f"{tag} {10 * tag}\n" for tag in tags)
        text += f'${kind}Data\n1\n"{kind}"\n1\n0.0\n3\n0\n1\n{len(tags)}\n{rows}$End{kind}Data\n'
    (tmp_path / "run.msh").write_text(text)
    fields = meshes.read(tmp_path / "run.msh").fields
    np.testing.assert_equal(fields, {"Node": [10, 20, 50], "Element": [40]})


@pytest.mark.parametrize("packed", [False, True])
def test_a_vtu_in_pieces_with_raw_arrays_of_equal_size(tmp_path, packed):
    raw = bytearray()

    def array(name, values, width=1):
        data = np.array(values, "f8").tobytes()
        block = zlib.compress(data) if packed else data
        header, offset = [1, len(data), 0, len(block)] if packed else [len(data)], len(raw)
        raw.extend(np.array(header, "u4").tobytes() + block)
        form = f'NumberOfComponents="{width}" format="appended" offset="{offset}"'
        return f'<DataArray type="Float64" Name="{name}" {form}/>'

    def piece(left):  # One pixel, whose corners are in the order of a grid.
        points = np.array([[x + left, y, 0] for y in (0, 1) for x in (0, 1)])
        fields = "".join(array(f"f{k}", k + points[:, 0]) for k in range(6))
        cells = array("connectivity", range(4)) + array("offsets", [4]) + array("types", [8])
        return (
            f'<Piece NumberOfPoints="4" NumberOfCells="1"><PointData>{fields}</PointData>'
            f"<Points>{array('', points, 3)}</Points><Cells>{cells}</Cells></Piece>"
        )

    compressor = 'compressor="vtkZLibDataCompressor"' * packed
    grid = f"<UnstructuredGrid>{piece(0)}{piece(1 + 1e-9)}</UnstructuredGrid>"
    head = f'<VTKFile {compressor}>{grid}<AppendedData encoding="raw">_'
    (tmp_path / "a.vtu").write_bytes(head.encode() + raw + b"\n</AppendedData></VTKFile>")
    (tmp_path / "a.pvtu").write_text('<VTKFile><Piece Source="a.vtu"/></VTKFile>')
    for name in "a.vtu", "a.pvtu":
        file = meshes.read(tmp_path / name)
        assert (len(file.nodes), file.mesh.volumes.sum()) == (6, pytest.approx(2))
        assert all(np.allclose(file.fields[f"f{k}"], k + file.mesh.points[:, 0]) for k in range(6))


def test_exodus_gives_its_last_time_or_all_of_them(tmp_path):
    points, cells = triangles(2, 2)
    path = tmp_path / "a.e"
    meshio.Mesh(np.c_[points, [0] * 9], {"triangle": cells}, {"u": np.zeros(9)}).write(path)
    with netCDF4.Dataset(path, "a") as store:
        store["time_whole"][:3] = [0, 0.5, 1]
        store["vals_nod_var1"][:3] = values = np.outer(range(3), points[:, 0])
    assert np.array_equal(meshes.read(path).fields["u"], values[-1])
    data = bw.read(path, states="u")
    np.testing.assert_equal((data.fields["u"][0], data.interval), (values, 0.5))


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf", ".msh"])
def test_tensors_and_odd_names_are_written_in_every_format(tmp_path, capfd, suffix):
    file = meshes.MeshFile.of(bw.Mesh(*triangles(2, 2)))
    values = np.arange(32.0).reshape(8, 4)
    file.write(tmp_path / f"a{suffix}", {"R&D <stress>": values}, on_cells=True)
    found = meshes.read(tmp_path / f"a{suffix}").fields["R&D <stress>"]
    assert np.array_equal(found[:, :4], values)
    assert capfd.readouterr() == ("", "")
