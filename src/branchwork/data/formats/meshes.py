"""Mesh files: the mesh, its boundary groups and its fields, and the same file with fields added."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.data.units import printable
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.cells import KINDS
from branchwork.numerics.mesh import Mesh
from branchwork.runtime import files

_SUFFIXES = {  # Formats that hold results come first.
    "vtu": "vtu", "vtk": "vtk", "xdmf": "xdmf xmf", "exodus": "e exo ex2", "med": "med",
    "tecplot": "tec", "avsucd": "avs", "hmf": "hmf", "h5m": "h5m", "gmsh": "msh", "ply": "ply",
    "abaqus": "inp", "medit": "mesh meshb", "nastran": "bdf nas fem", "su2": "su2", "cgns": "cgns",
    "mdpa": "mdpa", "netgen": "vol", "flac3d": "f3grid", "permas": "post dato", "ugrid": "ugrid",
    "obj": "obj", "off": "off", "stl": "stl",
}  # fmt: skip
FORMATS = {f".{suffix}": kind for kind, text in _SUFFIXES.items() for suffix in text.split()}
WRITERS: dict[str, dict[str, Any]] = {
    "vtu": {"file_format": "vtu"},
    "vtk": {"file_format": "vtk42"},
    "xdmf": {"file_format": "xdmf", "data_format": "XML"},  # One file can be replaced atomically.
    "gmsh": {"file_format": "gmsh22"},
}
CORNERS = {kind.name: corners for (_, corners), kind in KINDS.items()} | {"pixel": 4, "voxel": 8}
_BOOKKEEPING = re.compile(
    r"(gmsh|skfem|medit|su2|nastran|netgen|avsucd|ugrid|obj):|vtk|(cell|point)_tags"
)


@dataclass(frozen=True, eq=False)
class MeshFile:
    """A `MeshFile` is a mesh as read from a file, which may hold more nodes and cells than it does.

    Attributes:
        source: The whole file, as a `meshio.Mesh`.
        mesh: Its cells of the highest dimension, by their corners.
        nodes: The file's index of each of the mesh's nodes.
        cells: The same for cells, counted through all the file's blocks.
        fields: Values on the mesh's nodes or cells, and single numbers, by name.
    """

    path: Path
    source: Any
    mesh: Mesh
    nodes: Array
    cells: Array
    fields: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, mesh: Mesh) -> MeshFile:
        """Return the file that would hold this mesh and nothing else."""
        import meshio

        points = mesh.points
        for column, value in sorted(mesh.dropped.items()):
            points = np.insert(points, column, value, axis=1)
        source = meshio.Mesh(points, list(zip(mesh.kinds, mesh.blocks, strict=True)))
        nodes, cells = np.arange(len(points)), np.arange(len(mesh.centres))
        return cls(Path("on the model's mesh"), source, mesh, nodes, cells)

    def write(self, path: Path, added: Mapping[str, Array], on_cells: bool) -> None:
        """Write the file with more fields. One of its own that has such a name gains `_given`."""
        import meshio

        from branchwork.data.formats.meshio_readers import quietly

        source, kind = self.source, FORMATS[path.suffix.lower()]
        ends = np.cumsum([len(block) for block in source.cells])
        tables: list[Any] = [
            {k + "_given" * (k in added): x for k, x in table.items() if k != "gmsh:dim_tags"}
            for table in (source.point_data, source.cell_data)
        ]
        for name, values in added.items():
            if kind == "gmsh" and values.shape[1:] not in ((), (3,), (9,)):  # It knows no others.
                values = np.pad(
                    values, [(0, 0), (0, (3, 9)[values.shape[1] > 3] - values.shape[1])]
                )
            whole = np.full(
                (ends[-1] if on_cells else len(source.points), *values.shape[1:]), np.nan
            )
            whole[self.cells if on_cells else self.nodes] = values
            tables[on_cells][name] = np.split(whole, ends[:-1]) if on_cells else self._spread(whole)
        if kind == "vtk":  # Its names end at a space, so VTK escapes them.
            tables = [{k.replace(" ", "%20"): x for k, x in table.items()} for table in tables]
        points = np.pad(source.points, [(0, 0), (0, 3 - source.points.shape[1])])
        groups = source.field_data if kind == "gmsh" else None
        with quietly():
            meshio.write(path, meshio.Mesh(points, source.cells, *tables, groups), **WRITERS[kind])

    def _spread(self, values: Array) -> Array:
        """Give the nodes that the mesh lacks the value of a twin, or of a fit to their corners."""
        points = self.source.points
        if len(self.nodes) < len(points):
            twin = np.unique(points, axis=0, return_inverse=True)[1].ravel()
            known = np.full_like(values, np.nan)
            known[twin[self.nodes]] = values[self.nodes]
            values = np.where(np.isnan(values), known[twin], values)
        for block in (x for x in self.source.cells if x.dim == self.mesh.dimension):
            corners, others = np.split(block.data, [_corners(block)], axis=1)
            if others.size:
                centres = points[corners].mean(axis=1, keepdims=True)
                fit = np.linalg.pinv(points[corners] - centres, rtol=1e-6)
                weights = (points[others] - centres) @ fit + 1 / corners.shape[1]
                values[others] = np.einsum("coi,ci...->co...", weights, values[corners])
        return values


def result_name(path: Path) -> Path:
    """Return the name of a file with results added: its own, if its format is one of `WRITERS`."""
    return path if FORMATS[path.suffix.lower()] in WRITERS else path.with_suffix(".vtu")


def read(path: Path, earlier: MeshFile | None = None, source: Any = None) -> MeshFile:
    """Read a mesh file. If it has the nodes and cells of an `earlier` one, they share a `Mesh`.

    `source` is its content, if that has been read already.
    """
    from branchwork.data.formats import meshio_readers

    source = source or meshio_readers.read(files.reading(path), FORMATS[path.suffix.lower()])
    with limits.parsing(path, "a mesh"):
        try:
            if earlier and _same_cells(source, earlier.source):
                mesh, nodes, cells = earlier.mesh, earlier.nodes, earlier.cells
            else:
                mesh, nodes, cells = _mesh(source)
        except BranchworkError as error:
            raise BranchworkError(f"Cannot use {path}. {error}") from None
        found = {k: np.ravel(x)[0] for k, x in source.field_data.items() if np.size(x) == 1}
        found |= {k: np.concatenate(x)[cells] for k, x in source.cell_data.items()}
        found |= {k: x[nodes] for k, x in source.point_data.items()}
    fields = {
        printable(name.replace("%20", " ")): x.reshape(len(x), -1).squeeze() if x.ndim > 1 else x
        for name, x in found.items()
        if x.dtype.kind in "biuf" and not _BOOKKEEPING.match(name)
    }
    return MeshFile(path, source, mesh, nodes, cells, fields)


def _same_cells(source: Any, other: Any) -> bool:
    ours, theirs = ([x.points, *(block.data for block in x.cells)] for x in (source, other))
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def _corners(block: Any) -> int:
    """The number of a cell's nodes that are corners. They come first."""
    name = block.type.lower().removeprefix("vtk_lagrange_").replace("curve", "line")
    known = [count for kind, count in CORNERS.items() if name.startswith(kind)]
    if not known and (block.type != "polygon" or block.data.shape[1] > 4):
        raise BranchworkError(
            f"It has cells of the kind {block.type!r}. Split them into triangles or tetrahedra, as "
            "ParaView's Tetrahedralize filter does."
        )
    return known[0] if known else block.data.shape[1]


def _mesh(source: Any) -> tuple[Mesh, Array, Array]:
    """The mesh of a file's cells of the highest dimension, and its nodes and cells in the file."""
    limits.check(sum(map(len, source.cells)), limits.CELLS, "cells", "Coarsen the mesh.")
    dimension = max((block.dim for block in source.cells if len(block)), default=0)
    if not dimension:
        raise BranchworkError("It has no cells. Save the mesh with its points.")
    blocks, rows, start = defaultdict(list), defaultdict(list), 0
    for block in source.cells:
        if block.dim == dimension and len(block):
            count = _corners(block)
            blocks[count].append(block.data[:, :count].astype(int))
            rows[count].append(start + np.arange(len(block)))
        start += len(block)
    corners = [np.concatenate(x) for x in blocks.values()]
    if min(x.min() for x in corners) < 0:
        raise BranchworkError("A cell has a negative node. Save the file again.")
    twin = _first_twins(source.points, corners)
    nodes = np.flatnonzero(np.bincount(twin[np.concatenate(corners, axis=None)]))
    index = np.full(len(twin), -1)
    index[nodes] = np.arange(len(nodes))
    index = index[twin]
    spanned = np.count_nonzero((x := np.ptp(source.points[nodes], axis=0)) > 1e-12 * x.max())
    facets = [x.data[:, : _corners(x)] for x in source.cells if 0 < x.dim == dimension - 1]
    if spanned > dimension or any((index[x] < 0).any() for x in facets):
        raise BranchworkError(
            f"It has mixed dimensions: some cells do not fill the {spanned}D space of its points, "
            "nor bound others that do. Save a plane region, or a solid one."
        )
    mesh = Mesh(source.points[nodes], [index[x] for x in corners])
    groups = {printable(k): np.unique(index[x]) for k, x in _groups(source, dimension).items()}
    outer = np.unique(mesh.outline.facets)
    groups = {k: x for k, x in groups.items() if len(x) >= dimension and np.isin(x, outer).all()}
    cells = np.concatenate([x for pieces in rows.values() for x in pieces])
    return mesh.with_boundaries(groups) if groups else mesh, nodes, cells


def _first_twins(points: Array, blocks: list[Array]) -> Array:
    """For each node, the first one at its place if the mesh is in pieces, and else itself.

    Parallel codes write a piece for each process, and deal.II one for each cell. A crack has twin
    nodes too, but leaves the mesh in one piece.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.hstack([[np.repeat(x[:, 0], x.shape[1]), x.ravel()] for x in blocks])
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(points),) * 2)
    if not np.ptp(connected_components(links, directed=False)[1][ends[0]]):
        return np.arange(len(points))
    _, first, inverse = np.unique(points, axis=0, return_index=True, return_inverse=True)
    return first[inverse.ravel()]


def _groups(source: Any, dimension: int) -> dict[str, Array]:
    """The nodes of each named set of facets or nodes, or else of the facets with each tag."""
    facets = [
        (k, x.data[:, : _corners(x)]) for k, x in enumerate(source.cells) if _bounds(x, dimension)
    ]
    found = defaultdict(list, {name: [nodes] for name, nodes in source.point_sets.items()})
    for name, chosen in source.cell_sets.items():
        if not _BOOKKEEPING.match(name):
            found[name] += [
                x[chosen[k]] for k, x in facets if chosen[k] is not None and len(chosen[k])
            ]
    pairs = ((name, x) for name, x in source.field_data.items() if np.shape(x) == (2,))
    names = {x[0]: name for name, x in pairs if x[1] == dimension - 1}
    tagged = [x for k, x in source.cell_data.items() if x[0].dtype.kind in "iu" and "geom" not in k]
    if facets and tagged and not any(found.values()):
        tags = np.unique(np.concatenate([tagged[0][k] for k, _ in facets]))
        # One tag without a name tells nothing, and very many number the facets.
        for tag in tags if (names or len(tags) > 1) and len(tags) <= limits.BOUNDARIES else ():
            chosen = [x[tagged[0][k].ravel() == tag] for k, x in facets]
            found[names.get(tag, f"boundary {tag}")] += chosen
    return {k: np.concatenate(x, axis=None).astype(int) for k, x in found.items() if x}


def _bounds(block: Any, dimension: int) -> bool:
    return 0 < block.dim == dimension - 1 and len(block) > 0
