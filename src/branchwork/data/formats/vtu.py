"""VTK's XML files of unstructured grids: .vtu, and the .pvtu that lists a parallel code's pieces.

The arrays are decoded here because meshio 5.3 swaps appended arrays of equal size, and keeps only
the cells of a file's last piece, both without an error.
"""

import base64
import itertools
import lzma
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import meshio
import numpy as np
from meshio._vtk_common import vtk_cells_from_data

from branchwork.data import limits
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime import files

UNPACKERS: dict[str, Any] = {
    "vtkZLibDataCompressor": zlib.decompressobj,
    "vtkLZMADataCompressor": lzma.LZMADecompressor,
}
# VTK's numbers for the kinds of cell that meshio takes. Its pixel and voxel become a quadrilateral
# and a hexahedron, with their corners in this order.
CELL_TYPES = [1, 3, 5, 7, 9, 10, 12, 13, 14, 21, 22, 23, 24, 25, 28, 29, 32, 35, *range(68, 75)]
BOXES = {8: (9, [0, 1, 3, 2]), 11: (12, [0, 1, 3, 2, 4, 5, 7, 6])}


def read(paths: list[Path]) -> meshio.Mesh:
    """Return the pieces of some .vtu files as one mesh. The nodes that they share stay apart."""
    documents = [VtuDocument(path) for path in paths]
    points, blocks, pieces = np.empty((0, 3)), [], []
    for document in documents:
        for piece in document.root.iterfind("UnstructuredGrid/Piece"):
            if int(piece.get("NumberOfCells", 0)):
                cells, on_cells = _blocks(
                    *(document.arrays(piece, x) for x in ("Cells", "CellData"))
                )
                blocks += [meshio.CellBlock(x.type, x.data + len(points)) for x in cells]
                points = np.vstack([points, *document.arrays(piece, "Points").values()])
                pieces.append((document.arrays(piece, "PointData"), on_cells))
    on_nodes, on_cells = pieces[0] if pieces else ({}, {})
    on_nodes = {name: np.concatenate([x[name] for x, _ in pieces]) for name in on_nodes}
    on_cells = {name: [block for _, x in pieces for block in x[name]] for name in on_cells}
    numbers = documents[0].arrays(documents[0].root, "UnstructuredGrid/FieldData")
    return meshio.Mesh(points, blocks, on_nodes, on_cells, numbers)


def _blocks(cells: dict[str, Array], fields: dict[str, Array]) -> Any:
    """One piece's blocks of cells, and each field's values in them."""
    nodes, ends, types = (cells[x].astype(int) for x in ("connectivity", "offsets", "types"))
    for box, (kind, order) in BOXES.items():
        starts = ends[types == box, None] - len(order)
        nodes[starts + np.sort(order)], types[types == box] = nodes[starts + order], kind
    if others := np.setdiff1d(types, CELL_TYPES).tolist():
        raise BranchworkError(
            f"It has cells of VTK's type {others[0]}. Split them into triangles or tetrahedra, as "
            "ParaView's Tetrahedralize filter does."
        )
    return vtk_cells_from_data(nodes, ends, types, fields)


class VtuDocument:
    """A file's XML tree, and the bytes of each array that is appended to it, by its offset."""

    def __init__(self, path: Path) -> None:
        head, _, tail = files.reading(path).read_bytes().partition(b"<AppendedData")
        tag, _, tail = tail.rpartition(b"</AppendedData")[0].partition(b"_")
        self.root = ElementTree.fromstring(head + b"</VTKFile>" * bool(tag))
        self.path, self.raw, self.unpacked = path, b"raw" in tag, 0
        offsets = sorted({int(x.attrib["offset"]) for x in self.root.iterfind(".//*[@offset]")})
        self.appended = {a: tail[a:b] for a, b in itertools.pairwise([*offsets, len(tail)])}
        self.compressor = self.root.get("compressor")
        if self.compressor and self.compressor not in UNPACKERS:
            raise BranchworkError(
                f"It needs {self.compressor}. Save it with ZLib, or uncompressed."
            )

    def arrays(self, parent: Any, section: str) -> dict[str, Array]:
        """Return the arrays of numbers in one section, by name."""
        found = {}
        for item in parent.iterfind(f"{section}/DataArray"):
            if (kind := item.get("type")) not in ("String", "Bit"):
                values = self._values(item, kind)
                width = int(item.get("NumberOfComponents") or 1)
                found[item.get("Name", "")] = values.reshape(-1, width) if width > 1 else values
        return found

    def _values(self, item: Any, kind: str) -> Array:
        text = "".join([item.text or "", *(child.tail or "" for child in item)])
        if (form := item.get("format", "ascii")) == "ascii":
            return np.fromstring(text.strip(), kind.lower(), sep=" ")
        data = self.appended[int(item.get("offset"))] if form == "appended" else text.encode()
        if form != "appended" or not self.raw:  # The header may be encoded and padded by itself.
            data = b"".join(base64.b64decode(part + b"==") for part in data.split(b"="))
        order: Any = ">" if self.root.get("byte_order") == "BigEndian" else "<"
        size = np.dtype(self.root.get("header_type", "UInt32").lower()).newbyteorder(order)
        (count,) = np.frombuffer(data, size, 1).tolist()
        data = (
            self._unpacked(data, size, count) if self.compressor else data[size.itemsize :][:count]
        )
        return np.frombuffer(data, np.dtype(kind.lower()).newbyteorder(order)).astype(kind.lower())

    def _unpacked(self, data: bytes, size: np.dtype[Any], count: int) -> bytes:
        """Unpack `count` blocks, and stop at once if one is longer than its header states."""
        _, full, last, *packed = np.frombuffer(data, size, 3 + count).tolist()
        lengths = [full] * (count - 1) + [last or full] * bool(count)
        self.unpacked += sum(lengths)
        limits.check_expansion(self.unpacked, self.path)
        spans = itertools.pairwise(np.cumsum([(3 + count) * size.itemsize, *packed]))
        start = UNPACKERS[str(self.compressor)]
        blocks = zip(spans, lengths, strict=True)
        return b"".join(start().decompress(data[a:b], n + 1) for (a, b), n in blocks)
