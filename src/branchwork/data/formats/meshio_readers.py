"""meshio's readers, held to the limits of `limits` and kept from printing, exiting or hanging."""

import contextlib
import io
import lzma
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock
from xml.etree import ElementTree

import meshio
import numpy as np
from meshio.xdmf.main import XdmfReader

from branchwork.data import limits
from branchwork.data.formats import hdf5
from branchwork.errors import BranchworkError
from branchwork.runtime import files

TEXT_STREAMS = "abaqus", "avsucd", "nastran", "obj", "off", "permas", "su2", "tecplot"
BYTE_STREAMS = "ansys", "gmsh", "mdpa", "ply"
MOST_EMPTY_READS = 100
VTU_SPELLINGS = {  # What VTK and FEniCS write, and how meshio takes it. Text becomes its bytes.
    rb"""(<VTKFile\b[^<>]{0,999}\sversion=["'])2\.\d""": rb"\g<1>1.0",
    rb'(\soffset=") *(\d+) +"': rb'\1\2"',
    rb"<(/?)Array\b": rb"<\1DataArray",
    rb'type="String"': rb'type="UInt8"',
}


def read(path: Path, kind: str) -> meshio.Mesh:
    """Read a file in the format that meshio calls `kind`."""
    limits.check(path.stat().st_size, limits.MESH_BYTES, f"bytes in {path}", "Coarsen the mesh.")
    with limits.parsing(path, "a mesh"), quietly():
        try:
            return _read(path, kind)
        except MemoryError:
            raise ValueError("it declares more than fits in memory") from None
        except ImportError as error:
            raise BranchworkError(f"Reading {path} needs: pip install {error.name}") from None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drop the remarks that meshio prints."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def _read(path: Path, kind: str) -> meshio.Mesh:
    """`meshio.read` is passed by, since it ends the process on a damaged file."""
    if kind == "xdmf":
        return Xdmf(path).read()
    if kind == "vtu":
        return _vtu(path)
    if hdf5.h5py.is_hdf5(path):
        hdf5.check_whole(path)
    if kind == "abaqus" and b"\n*INCLUDE" in b"\n" + path.read_bytes().upper():
        raise BranchworkError(f"{path} includes other files. Copy their lines into it.")
    if kind not in TEXT_STREAMS + BYTE_STREAMS:
        return meshio._helpers.reader_map[kind](str(path))
    with io.BufferedReader(_Finite(path)) as stream:
        if kind == "gmsh":  # Fluent's meshes have the same suffix, and open with a bracket.
            fluent = stream.peek(1).lstrip().startswith(b"(")
            if fluent:
                return meshio.ansys.read(stream)
            mesh = _gmsh(stream)
            _check_order_of_values(path)
            return mesh
        text = io.TextIOWrapper(stream, errors="replace") if kind in TEXT_STREAMS else stream
        return meshio._helpers.reader_map[kind](text)


def _vtu(path: Path) -> meshio.Mesh:
    """Read a VTU file, or a copy of it with the `VTU_SPELLINGS`."""
    given, *appended = path.read_bytes().partition(b"<AppendedData")
    if b"vtkLZ4DataCompressor" in given:
        raise BranchworkError(f"{path} is compressed by LZ4. Save it with ZLib, or uncompressed.")
    text = given
    for pattern, spelling in VTU_SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    with _bounded_unpacking(path), tempfile.TemporaryDirectory() as folder:
        if text != given:
            (path := Path(folder) / path.name).write_bytes(b"".join([text, *appended]))
        return meshio.vtu.read(path)


def _gmsh(stream: Any) -> meshio.Mesh:
    """meshio 5.3 miscounts the cells of version 2 files, and wants values on the facets too."""

    def by_block(cells: list[Any], fields: dict[str, Any]) -> dict[str, Any]:
        blocks = [meshio.CellBlock(*x) if isinstance(x, tuple) else x for x in cells]
        dimensions = np.repeat([x.dim for x in blocks], sizes := [len(x) for x in blocks])
        for name, values in fields.items():
            if len(values) < len(dimensions):
                fields[name] = np.full((len(dimensions), *values.shape[1:]), np.nan)
                fields[name][dimensions == dimensions.max()] = values
        return {name: np.split(x, np.cumsum(sizes)[:-1]) for name, x in fields.items()}

    with (
        mock.patch.object(meshio.gmsh._gmsh22, "cell_data_from_raw", by_block),
        mock.patch.object(meshio.gmsh._gmsh41, "cell_data_from_raw", by_block),
    ):
        return meshio.gmsh.main.read_buffer(stream)


def _check_order_of_values(path: Path) -> None:
    """Refuse a Gmsh text file whose values are not in the order of its nodes or cells.

    meshio drops the tag before each value, and would put such values in the wrong places.
    """
    sections = re.findall(rb"^\$(\w+)\s*?\n(.*?)^\$End\1", path.read_bytes(), re.S | re.M)
    version, binary, *_ = dict(sections)[b"MeshFormat"].split()
    places: dict[bytes, dict[bytes, int]] = {}
    for name, text in sections if binary == b"0" else ():
        lines = [words for line in text.splitlines() if (words := line.split())]
        if name in (b"Nodes", b"Elements"):
            tags, row = [x[0] for x in lines[1:]], 1
            if not version.startswith(b"2"):  # The tags come in blocks, each with a header.
                tags = []
                while row < len(lines):
                    count = int(lines[row][3])
                    tags += [x[0] for x in lines[row + 1 : row + 1 + count]]
                    row += 1 + count * (2 if name == b"Nodes" and version != b"4.0" else 1)
            places[name[:-1] + b"Data"] = {tag: k for k, tag in enumerate(tags)}
        elif name in places:
            for _ in range(3):  # Skip the counted lists of text, real and whole numbers.
                lines = lines[1 + int(lines[0][0]) :]
            if (np.diff([places[name][x[0]] for x in lines]) <= 0).any():
                raise BranchworkError(
                    f"The ${name.decode()} of {path} is not in the order of its mesh. Open the "
                    "file in Gmsh, and save it again."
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


def _bounded_unpacking(path: Path) -> Any:
    """Give the VTU reader decompressors that stop at the limit for a file of this size."""
    total, most = 0, limits.most_unpacked(path)

    def bounded(start: Any) -> SimpleNamespace:
        def decompress(block: bytes) -> bytes:
            nonlocal total
            unpacker = start()
            unpacked = unpacker.decompress(block, most - total + 1)
            limits.check_expansion(total := total + len(unpacked), path)
            if not unpacker.eof:
                raise EOFError("a compressed block ends too early")
            return unpacked

        return SimpleNamespace(decompress=decompress)

    stand_ins: Any = {"zlib": bounded(zlib.decompressobj), "lzma": bounded(lzma.LZMADecompressor)}
    return mock.patch.multiple(meshio.vtu._vtu, **stand_ins)


class Xdmf(XdmfReader):
    """This takes arrays only from HDF5 files in its own folder, and joins grids on one mesh.

    FEniCS writes the mesh and each field as grids of their own, even for a steady problem.
    """

    def read(self) -> meshio.Mesh:
        self.tree, self.stores = ElementTree.parse(self.filename).getroot(), dict[Path, Any]()
        if len({x.get("Value") for x in self.tree.iter("Time")}) > 1:
            raise BranchworkError(
                f"{self.filename} holds several times. Give --states, or save one."
            )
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
                joined.extend(grid.findall("Attribute") + grid.findall("Information"))
        return self.read_xdmf3(root)

    def _read_data_item(self, item: Any, root: Any = None) -> Any:
        if "Reference" in item.attrib or item.get("Format") == "XML":
            return super()._read_data_item(item, self.tree)
        name, _, key = item.text.strip().partition(":")
        store = self.filename.parent / name
        if item.get("Format") != "HDF" or Path(name).anchor or ".." in Path(name).parts:
            raise BranchworkError(
                f"{self.filename} points to {name!r}. Keep its arrays in an HDF5 file beside it."
            )
        if store not in self.stores:
            hdf5.check_whole(files.reading(store))
            self.stores[store] = hdf5.entries(store, ())
        return np.asarray(self.stores[store][key.strip("/")].usable(key).values)
