"""A series of frames on a mesh: ParaView's .pvd, or XDMF with several times."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from branchwork.data import limits
from branchwork.data.formats import meshes, meshio_readers
from branchwork.data.formats.meshes import MeshFile
from branchwork.errors import BranchworkError
from branchwork.runtime import files


def frames(path: Path) -> Iterator[tuple[float, MeshFile]]:
    """Yield each time with its mesh and fields, in the order of time."""
    if not files.reading(path).is_file():
        raise BranchworkError(f"{path} does not exist. Give the path of a data file.")
    limits.check(path.stat().st_size, limits.MESH_BYTES, f"bytes in {path}")
    listing, file = path.suffix.lower() == ".pvd", None
    parts: dict[float, list[Any]] = defaultdict(list)
    with limits.parsing(path, "a series of meshes"):
        tree = ElementTree.parse(path).getroot()
        for item in tree.iter("DataSet" if listing else "Grid"):
            if listing or item.find("Time[@Value]") is not None:
                text = item.get("timestep") if listing else item.findall("Time")[0].get("Value")
                parts[float(text or "")].append(item)
    if not parts:
        raise BranchworkError(f"{path} lists no times. Save a series with a frame for each.")
    xdmf = meshio_readers.Xdmf(path)
    xdmf.tree, xdmf.stores = tree, {}
    for time, items in sorted(parts.items()):
        if listing:
            file = meshes.read(_listed(path, items), file)
        else:
            with limits.parsing(path, "a series of meshes"), meshio_readers.quietly():
                source = xdmf.joined([x for item in items for x in item.iter("Grid")])
            file = meshes.read(path, file, source)
        yield time, file


def _listed(path: Path, items: list[Any]) -> Path:
    """The one mesh file of a time, which must lie in or below the folder of the .pvd."""
    name = Path(items[0].get("file", "").replace("\\", "/"))
    if len(items) > 1 or name.suffix.lower() not in meshes.FORMATS:
        raise BranchworkError(
            f"{path} has frames in several parts, or in no mesh format ({name}). Save one .vtu for "
            "each time, as ParaView does after Merge Blocks."
        )
    if name.anchor or ".." in name.parts or not (path.parent / name).is_file():
        raise BranchworkError(f"{path} lists {name}, which is not in its folder. Copy it there.")
    return path.parent / name
