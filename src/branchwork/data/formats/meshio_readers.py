"""Mesh files as `meshio.Mesh`, kept from ending the process, hanging or reading other folders."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import meshio
import numpy as np
from meshio.xdmf.main import XdmfReader

from branchwork.data import limits
from branchwork.data.formats import gmsh, hdf5, vtu
from branchwork.errors import BranchworkError
from branchwork.runtime import files

TEXT_STREAMS = "abaqus", "avsucd", "nastran", "obj", "off", "permas", "su2", "tecplot"
BYTE_STREAMS = "ansys", "mdpa", "ply"
MOST_EMPTY_READS = 100


def read(path: Path, kind: str) -> meshio.Mesh:
    """Read a file in the format that meshio calls `kind`."""
    limits.check(path.stat().st_size, limits.MESH_BYTES, f"bytes in {path}", "Coarsen the mesh.")
    with limits.parsing(path, "a mesh"):
        try:
            return _read(path, kind)
        except MemoryError:
            raise ValueError("it declares more than fits in memory") from None
        except ImportError as error:
            raise BranchworkError(f"It needs: pip install {error.name}") from None


def beside(path: Path, name: str) -> Path:
    """Return a file that another one lists, which must lie in or below that one's folder."""
    listed = Path(name.strip().replace("\\", "/"))
    if listed.anchor or ".." in listed.parts or not (path.parent / listed).is_file():
        raise BranchworkError(f"{path} lists {name!r}, which is not beside it. Copy it there.")
    return files.reading(path.parent / listed)


def _read(path: Path, kind: str) -> meshio.Mesh:
    """`meshio.read` is passed by, since it ends the process on a damaged file."""
    if kind == "xdmf":
        return Xdmf(path).read()
    if kind == "pvtu":
        pieces = ElementTree.parse(path).iter("Piece")
        return vtu.read([beside(path, piece.attrib["Source"]) for piece in pieces])
    if kind == "vtu":
        return vtu.read([path])
    if kind == "exodus":
        return next(exodus_frames(path, slice(-1, None)))[1]
    if kind == "gmsh":
        if not (content := path.read_bytes()).lstrip().startswith(b"("):
            return gmsh.read(content)
        kind = "ansys"  # Fluent's meshes have the same suffix, and open with a bracket.
    if hdf5.h5py.is_hdf5(path):
        hdf5.check_whole(path)
    if kind == "abaqus" and b"\n*INCLUDE" in b"\n" + path.read_bytes().upper():
        raise BranchworkError("It includes other files. Copy their lines into it.")
    reader = getattr(meshio, kind).read
    if kind not in TEXT_STREAMS + BYTE_STREAMS:
        return reader(str(path))
    with io.BufferedReader(_Finite(path)) as stream:
        return reader(
            io.TextIOWrapper(stream, errors="replace") if kind in TEXT_STREAMS else stream
        )


class _Finite(io.FileIO):
    """A file that fails if it is read on and on at its end, as some readers do if it is cut off."""

    empty_reads = 0

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self.empty_reads = 0 if count else self.empty_reads + 1
        if self.empty_reads > MOST_EMPTY_READS:
            raise EOFError("it ends too early")
        return count


def exodus_frames(path: Path, steps: slice = slice(None)) -> Iterator[tuple[float, meshio.Mesh]]:
    """Yield an Exodus file's times with their fields. meshio gives only the first, the start."""
    import netCDF4

    if hdf5.h5py.is_hdf5(path):
        hdf5.check_whole(path)
    first = meshio.exodus.read(path)
    with netCDF4.Dataset(path) as store:
        store.set_auto_mask(False)
        arrays, blocks = store.variables, range(1, len(first.cells) + 1)
        names: list[Any] = [
            netCDF4.chartostring(arrays[key][:]).tolist() if key in arrays else []
            for key in ("name_nod_var", "name_elem_var")
        ]
        times = list(enumerate(arrays["time_whole"][:]))
        for step, time in times[steps] if len(times) > 1 else ():
            on_nodes = {x: arrays[f"vals_nod_var{k}"][step] for k, x in enumerate(names[0], 1)}
            for vector in first.point_data.keys() - on_nodes.keys():  # meshio joins X, Y and Z.
                keys = (vector + end for end in ("X", "Y", "_R", "Z", "_Z"))
                on_nodes[vector] = np.column_stack([on_nodes[x] for x in keys if x in on_nodes])
            on_cells = {
                name: [arrays[f"vals_elem_var{k}eb{block}"][step] for block in blocks]
                for k, name in enumerate(names[1], 1)
            }
            yield (
                time,
                meshio.Mesh(first.points, first.cells, on_nodes, on_cells, {}, first.point_sets),
            )
    if len(times) < 2:
        yield 0.0, first


class Xdmf(XdmfReader):
    """This takes arrays only from HDF5 files in its own folder, and joins grids on one mesh.

    FEniCS writes the mesh and each field as grids of their own, even for a steady problem.
    """

    def __init__(self, path: Path) -> None:
        self.filename, self.tree, self.stores = path, ElementTree.parse(path), dict[Path, Any]()

    def read(self) -> meshio.Mesh:
        if len({x.get("Value") for x in self.tree.iter("Time")}) > 1:
            raise BranchworkError("It holds several times. Give --states, or save one.")
        return self.joined(list(self.tree.iter("Grid")))

    def joined(self, grids: list[Any]) -> meshio.Mesh:
        """Return the fields of some grids on the first of their meshes, or else of the file's."""
        root = ElementTree.Element("Xdmf")
        joined = ElementTree.SubElement(ElementTree.SubElement(root, "Domain"), "Grid")
        for tag in "Topology", "Geometry":
            joined.append(next(x for grid in (*grids, self.tree) for x in grid.iter(tag)))
        for grid in grids:
            cells = grid.find("Topology/DataItem")
            if cells is None or cells.get("Dimensions") == joined[0][0].get("Dimensions"):
                fields = (x for x in grid.findall("Attribute") if x.get("Center") != "Grid")
                joined.extend([*fields, *(x for x in grid.findall("Information") if x.text)])
        return self.read_xdmf3(root)

    def _read_data_item(self, item: Any, root: Any = None) -> Any:
        if "Reference" in item.attrib or item.get("Format") == "XML":
            return super()._read_data_item(item, self.tree)
        if item.get("Format") != "HDF":
            raise BranchworkError("Its arrays are neither text nor plain HDF5. Save it as .vtu.")
        name, _, key = item.text.strip().partition(":")
        if (store := beside(self.filename, name)) not in self.stores:
            hdf5.check_whole(store)
            self.stores[store] = hdf5.entries(store, ())
        return np.asarray(self.stores[store][key.strip("/")].usable(key).values)
