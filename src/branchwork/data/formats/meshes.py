"""Mesh files: the mesh, its boundary groups and its fields, and the same file with fields added."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from branchwork.data import limits
from branchwork.data.meshed import renumbering
from branchwork.data.units import printable
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.cells import KINDS
from branchwork.numerics.mesh import Mesh
from branchwork.runtime import files

_SUFFIXES = {  # Formats that hold results come first.
    "pvtu": "pvtu", "vtu": "vtu", "vtk": "vtk", "xdmf": "xdmf xmf", "exodus": "e exo ex2",
    "med": "med", "tecplot": "tec", "avsucd": "avs", "hmf": "hmf", "h5m": "h5m", "gmsh": "msh",
    "ply": "ply", "abaqus": "inp", "medit": "mesh meshb", "nastran": "bdf nas fem", "su2": "su2",
    "cgns": "cgns", "mdpa": "mdpa", "netgen": "vol", "flac3d": "f3grid", "permas": "post dato",
    "ugrid": "ugrid", "obj": "obj", "off": "off", "stl": "stl",
}  # fmt: skip
FORMATS = {f".{suffix}": kind for kind, text in _SUFFIXES.items() for suffix in text.split()}
GEOMETRY_ONLY = list(FORMATS)[list(FORMATS).index(".inp") :]
WRITERS: dict[str, dict[str, Any]] = {
    "vtu": {"file_format": "vtu"},
    "vtk": {"file_format": "vtk42"},
    "xdmf": {"file_format": "xdmf", "data_format": "XML"},  # One file can be replaced atomically.
    "gmsh": {"file_format": "gmsh22"},
}
WIDTHS = {"gmsh": (1, 3, 9), "xdmf": (1, 2, 3, 6, 9), "vtk": (1, *range(3, 10))}  # of a field
CORNERS = {kind.name: corners for (_, corners), kind in KINDS.items()}
TWINS = 1e-3  # Nodes coincide if they are closer than this share of the shortest edge.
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
        rows: The mesh's index of each of the file's nodes, and of each of its cells, or -1.
        fields: Values on the mesh's nodes or cells, and single numbers, by name.
    """

    path: Path
    source: Any
    mesh: Mesh
    nodes: Array
    cells: Array
    rows: tuple[Array, Array]
    fields: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, mesh: Mesh, name: str = "on the model's mesh") -> MeshFile:
        """Return the file that would hold this mesh and nothing else."""
        import meshio

        points = mesh.points
        for column, value in sorted(mesh.dropped.items()):
            points = np.insert(points, column, value, axis=1)
        source = meshio.Mesh(points, list(zip(mesh.kinds, mesh.blocks, strict=True)))
        nodes, cells = np.arange(len(points)), np.arange(len(mesh.centres))
        return cls(Path(name), source, mesh, nodes, cells, (nodes, cells))

    def on(self, mesh: Mesh) -> MeshFile:
        """Return the file in another mesh's numbering, if that has the same nodes and cells."""
        nodes, cells = (renumbering(self.mesh.places(x), mesh.places(x)) for x in (False, True))
        if nodes is None or cells is None:
            return self
        rows = (
            np.r_[np.argsort(nodes), -1][self.rows[0]],
            np.r_[np.argsort(cells), -1][self.rows[1]],
        )
        moved = MeshFile(self.path, self.source, mesh, self.nodes[nodes], self.cells[cells], rows)
        return moved.holding(self.path, self.source)

    def holding(self, path: Path, source: Any) -> MeshFile:
        """Return another file that has this one's nodes and cells, with its own fields."""
        numbers = source.field_data.items()
        found = {k: x.flat[0] for k, x in numbers if isinstance(x, np.ndarray) and x.size == 1}
        found |= {k: np.concatenate(x)[self.cells] for k, x in source.cell_data.items()}
        found |= {k: x[self.nodes] for k, x in source.point_data.items()}
        fields = {
            printable(name.replace("%20", " ")): x.reshape(len(x), -1).squeeze()
            if x.ndim > 1
            else x
            for name, x in found.items()
            if x.dtype.kind in "biuf" and not _BOOKKEEPING.match(name)
        }
        return replace(self, path=path, source=source, fields=fields)

    def write(self, path: Path, added: Mapping[str, Array], on_cells: bool) -> None:
        """Write the file with more fields. One of its own that has such a name gains `_given`."""
        import meshio

        source, kind = self.source, FORMATS[path.suffix.lower()]
        ends = np.cumsum([len(block) for block in source.cells])
        tables: list[Any] = [
            {k + "_given" * (k in added): x for k, x in table.items() if k != "gmsh:dim_tags"}
            for table in (source.point_data, source.cell_data)
        ]
        for name, values in added.items():
            whole = np.concatenate([values, np.full_like(values[:1], np.nan)])[self.rows[on_cells]]
            tables[on_cells][name] = np.split(whole, ends[:-1]) if on_cells else self._spread(whole)
        for tag in ("gmsh:physical", "gmsh:geometrical") if kind == "gmsh" else ():
            tables[1].setdefault(tag, [np.zeros(len(block), int) for block in source.cells])
        on_nodes = dict(_storable(kind, *item) for item in tables[0].items())
        in_cells = {
            _storable(kind, name, blocks[0])[0]: [_storable(kind, name, x)[1] for x in blocks]
            for name, blocks in tables[1].items()
        }
        points = np.pad(source.points, [(0, 0), (0, 3 - source.points.shape[1])])
        groups = source.field_data if kind == "gmsh" else None
        mesh = meshio.Mesh(points, source.cells, on_nodes, in_cells, groups)
        meshio.write(path, mesh, **WRITERS[kind])

    def _spread(self, values: Array) -> Array:
        """Give the nodes of cells of higher order the values of a linear fit to their corners."""
        points = self.source.points
        for block in (x for x in self.source.cells if x.dim == self.mesh.dimension):
            corners, others = np.split(block.data, [_corners(block)], axis=1)
            if others.size:
                centres = points[corners].mean(axis=1, keepdims=True)
                fit = np.linalg.pinv(points[corners] - centres, rtol=1e-6)
                weights = (points[others] - centres) @ fit + 1 / corners.shape[1]
                values[others] = np.einsum("coi,ci...->co...", weights, values[corners])
        return values


def _storable(kind: str, name: str, values: Array) -> tuple[str, Array]:
    """A field's name as this format spells it, and its values filled up to a width that it has."""
    name = {"vtk": name.replace(" ", "%20"), "vtu": escape(name, {'"': "&quot;"})}.get(kind, name)
    if values.ndim > 1:
        values = values.reshape(len(values), -1)
        width = next((n for n in WIDTHS.get(kind, ()) if n >= values.shape[1]), values.shape[1])
        values = np.pad(values, [(0, 0), (0, width - values.shape[1])])
    return name, values[:, 0] if values.shape[1:] == (1,) else values


def result_name(path: Path) -> Path:
    """Return the name of a file with results added: its own, if its format is one of `WRITERS`."""
    return path if FORMATS[path.suffix.lower()] in WRITERS else path.with_suffix(".vtu")


def read(path: Path, earlier: MeshFile | None = None, source: Any = None) -> MeshFile:
    """Read a mesh file. If it has the nodes and cells of an `earlier` one, they share a `Mesh`.

    `source` is its content, if that has been read already.
    """
    from branchwork.data.formats import meshio_readers

    with limits.parsing(path, "a mesh"):
        try:
            source = source or meshio_readers.read(
                files.reading(path), FORMATS[path.suffix.lower()]
            )
            file = (
                earlier if earlier and _same_cells(source, earlier.source) else _file(path, source)
            )
        except BranchworkError as error:
            named = str(error) if str(path) in str(error) else f"Cannot use {path}. {error}"
            raise BranchworkError(named) from None
        return file.holding(path, source)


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


def _file(path: Path, source: Any) -> MeshFile:
    """A file's mesh, which is its cells of the highest dimension, without any fields."""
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
    kept, cells, cell_index = [], np.empty(0, int), np.full(start, -1)
    for block, places in zip(corners, map(np.concatenate, rows.values()), strict=True):
        # Gmsh 2 lists a cell once for each of its groups, and parallel codes repeat ghost cells.
        once, inverse = np.unique(_last_copies(index[block]), return_inverse=True)
        cell_index[places], cells = len(cells) + inverse, np.r_[cells, places[once]]
        kept.append(index[block[once]])
    mesh = Mesh(source.points[nodes], kept)
    groups = {printable(k): np.unique(index[x]) for k, x in _groups(source, dimension).items()}
    outer = np.unique(mesh.outline.facets)
    groups = {k: x for k, x in groups.items() if len(x) >= dimension and np.isin(x, outer).all()}
    mesh = mesh.with_boundaries(groups) if groups else mesh
    return MeshFile(path, source, mesh, nodes, cells, (index, cell_index))


def _last_copies(cells: Array) -> Array:
    """For each cell, the last one with the same nodes. Gmsh's values belong to that."""
    nodes = np.sort(cells, axis=1)
    order = np.lexsort(nodes.T)
    ends = np.flatnonzero(np.r_[np.diff(nodes[order], axis=0).any(axis=1), True])
    last = np.empty_like(order)
    last[order] = np.repeat(order[ends], np.diff(ends, prepend=-1))
    return last


def _first_twins(points: Array, blocks: list[Array]) -> Array:
    """For each node, the first one at its place if the mesh is in pieces, and else itself.

    Parallel codes write a piece for each process, and deal.II one for each cell. A crack has twin
    nodes too, but leaves the mesh in one piece.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    def pieces(ends: Array) -> Array:
        links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(points),) * 2)
        return np.asarray(connected_components(links, directed=False)[1])

    ends = np.hstack([[np.repeat(x[:, 0], x.shape[1]), x.ravel()] for x in blocks])
    if not np.ptp(pieces(ends)[ends[0]]):
        return np.arange(len(points))
    edges = np.linalg.norm(points[ends[0]] - points[ends[1]], axis=1)
    used = np.unique(ends)
    pairs = KDTree(points[used]).query_pairs(TWINS * edges[edges > 0].min(), output_type="ndarray")
    labels = pieces(used[pairs].T)
    return np.unique(labels, return_index=True)[1][labels]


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
    names |= {tag: ", ".join(x) for tag, x in getattr(source, "cell_tags", {}).items()}  # MED's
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
